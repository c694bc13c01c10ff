//! Which entries become groups.

use foldhash::HashMap;

use super::findings::Findings;
use super::judge::Judge;
use super::settle::{Account, name_all, served_name, settle};
use super::users;
use crate::entries::{Body, Packed};

/// The detail is the entry's place among the group entries. A private group has none.
pub(super) type Admitted<'a> = Account<'a, Option<usize>>;

/// The groups among `entries` and the users' private groups, in ascending order of gid.
pub(super) fn admit<'a>(
    entries: &[Packed<'a>],
    users: &[users::Admitted<'a>],
    judge: &Judge,
    findings: &mut Findings,
) -> Vec<Admitted<'a>> {
    let mut groups = Vec::new();
    for (place, &entry) in entries.iter().enumerate() {
        match admit_one(entry, place, judge, findings) {
            Ok(group) => groups.extend(group),
            Err(why) => findings.report(entry, why),
        }
    }
    // Serving one of two namesakes gives its members nothing that their own group lists would not.
    settle(&mut groups, "gid", true, findings);
    if judge.rules.accounts.has_private_groups() {
        groups.extend(private(users, &groups, judge, findings));
        groups.sort_by_key(|group| group.id);
    }
    name_all(&mut groups, judge, findings);
    groups
}

/// Whether the group is served, unless another has its name.
pub(super) fn is_servable(entry: Packed, judge: &Judge) -> bool {
    let group = admit_one(entry, 0, judge, &mut Findings::default());
    matches!(group, Ok(Some(group)) if served_name(&group.name, judge).is_ok())
}

/// `None` for a group that has no gid or that the site excludes, which needs no report.
fn admit_one<'a>(
    entry: Packed<'a>,
    place: usize,
    judge: &Judge,
    findings: &mut Findings,
) -> Result<Option<Admitted<'a>>, String> {
    let decoded = entry.decode();
    let Body::Group(raw) = decoded.body else {
        return Ok(None);
    };
    let Some(gid) = raw.gid else {
        return Ok(None);
    };
    if judge.excludes_group(&judge.spelling(raw.name)) {
        return Ok(None);
    }
    let name = judge.name(raw.name)?;
    let id = judge.id("gid", gid)?;
    let mut group = Account::new(entry, decoded.rank, name, id, Some(place));
    group.aliases = judge.aliases(&raw.aliases, entry, findings);
    group.aliases.retain(|alias| !judge.excludes_group(alias));
    Ok(Some(group))
}

/// A group for each user who wants one, with their name and their uid as its gid, unless the
/// directory has a group with either.
fn private<'a>(
    users: &[users::Admitted<'a>],
    groups: &[Admitted],
    judge: &Judge,
    findings: &mut Findings,
) -> Vec<Admitted<'a>> {
    let mut by_name: HashMap<&[u8], Packed> = HashMap::default();
    let mut by_gid: HashMap<u32, Packed> = HashMap::default();
    for group in groups {
        by_name.extend(group.names().map(|name| (&**name, group.entry)));
        by_gid.insert(group.id, group.entry);
    }
    let mut private = Vec::new();
    for user in users.iter().filter(|user| user.detail.wants_private_group) {
        let with_name = by_name.get(&*user.name);
        let with_gid = by_gid.get(&user.id);
        for &group in with_name.into_iter().chain(with_gid) {
            findings.contest(user.entry, group);
        }
        let obstacle = match (with_name, with_gid) {
            (None, None) => {
                let name = user.name.clone();
                private.push(Account::new(user.entry, user.rank, name, user.id, None));
                continue;
            }
            (Some(_), Some(_)) => continue,
            // A hybrid private group only stands in for one that the directory lacks.
            (None, Some(_)) if !judge.rules.accounts.private_groups => continue,
            (Some(_), None) => "has no private group, since a group has its name; rename one",
            (None, Some(_)) => "has no private group, since a group has its uid as gid; change one",
        };
        findings.report(user.entry, obstacle);
    }
    private
}
