//! Which entries become groups.

use foldhash::{HashMap, HashSet};

use super::findings::Findings;
use super::judge::{Judge, SourceJudge};
use super::settle::{Account, name_all, served_name, settle, taken};
use super::users;
use crate::entries::Packed;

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
        match admit_one(entry, place, judge.of(entry), findings) {
            Ok(group) => groups.extend(group),
            Err(why) => findings.report(entry, why),
        }
    }
    // Serving one of two namesakes gives its members nothing that their own group lists would not.
    settle(&mut groups, "gid", |_| true, judge, findings);
    if judge.has_private_groups {
        yield_to_earlier_sources(users, &mut groups, judge, findings);
        make_way(users, &mut groups, judge, findings);
        groups.extend(private(users, &groups, judge, findings));
        groups.sort_by_key(|group| group.id);
    }
    name_all(&mut groups, judge, findings);
    groups
}

/// Whether the group is served, unless another has its name.
pub(super) fn is_servable(entry: Packed, judge: &Judge) -> bool {
    let judge = judge.of(entry);
    let group = admit_one(entry, 0, judge, &mut Findings::default());
    matches!(group, Ok(Some(group)) if served_name(&group.name, judge).is_ok())
}

/// `None` for a group that has no gid or that the site excludes, which needs no report.
fn admit_one<'a>(
    entry: Packed<'a>,
    place: usize,
    judge: &SourceJudge,
    findings: &mut Findings,
) -> Result<Option<Admitted<'a>>, String> {
    let Some((rank, raw)) = entry.group_names_and_gid() else {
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
    let mut group = Account::new(entry, rank, name, id, Some(place));
    group.aliases = judge.aliases(&raw.aliases, entry, findings);
    group.aliases.retain(|alias| !judge.excludes_group(alias));
    Ok(Some(group))
}

/// Leaves out each group whose gid or name belongs to the private group of an earlier source's user.
fn yield_to_earlier_sources(
    users: &[users::Admitted],
    groups: &mut Vec<Admitted>,
    judge: &Judge,
    findings: &mut Findings,
) {
    let Some(last) = groups.iter().map(|group| group.source).max() else {
        return;
    };
    let mut by_uid = HashMap::default();
    let mut by_name = HashMap::default();
    for user in users
        .iter()
        .filter(|it| it.source < last && it.detail.wants_private_group)
    {
        by_uid.entry(user.id).or_insert(user);
        by_name.insert((judge.name_space(user.entry), &*user.name), user);
    }
    groups.retain(|group| {
        let is_earlier = |user: &&&users::Admitted| user.source < group.source;
        let namesake = by_name.get(&(judge.name_space(group.entry), &*group.name));
        let reason = match (
            by_uid.get(&group.id).filter(is_earlier),
            namesake.filter(is_earlier),
        ) {
            (Some(user), _) => taken("gid", group.id, user.entry, judge),
            (None, Some(_)) => "a user's private group has its name; rename one".into(),
            (None, None) => return true,
        };
        findings.report(group.entry, reason);
        false
    });
}

/// Leaves out each group that keeps a user's private group from having their name, if that costs
/// nobody a gid: it lists no member, or only that user, whose primary group it was.
fn make_way(
    users: &[users::Admitted],
    groups: &mut Vec<Admitted>,
    judge: &Judge,
    findings: &mut Findings,
) {
    let owners = users
        .iter()
        .filter(|user| judge.of(user.entry).accounts.private_groups);
    let by_name = HashMap::from_iter(owners.map(|user| ((user.source, &*user.name), user)));
    let gids: HashSet<u32> = groups.iter().map(|group| group.id).collect();
    groups.retain(|group| {
        let Some(user) = by_name
            .get(&(group.source, &*group.name))
            .filter(|user| !gids.contains(&user.id))
        else {
            return true;
        };
        let raw = group.entry.group().expect("an admitted entry is a group");
        let keeps_gid = user.detail.displaced_gid == Some(group.id);
        let is_own_name = |name: &&[u8]| keeps_gid && judge.spelling(name) == user.name;
        let is_own_dn = |dn: &&[u8]| keeps_gid && *dn == user.entry.normalised_dn();
        if !raw.members.iter().all(is_own_name) || !raw.member_dns.iter().all(is_own_dn) {
            return true;
        }
        findings.report(
            group.entry,
            "a user's private group has its name; rename one",
        );
        false
    });
}

/// A group for each user who wants one, with their name and their uid as its gid, unless the
/// directory has a group with either.
fn private<'a>(
    users: &[users::Admitted<'a>],
    groups: &[Admitted],
    judge: &Judge,
    findings: &mut Findings,
) -> Vec<Admitted<'a>> {
    let mut names = HashSet::default();
    for group in groups {
        names.extend(
            group
                .names()
                .map(|name| (judge.name_space(group.entry), &**name)),
        );
    }
    let gids: HashSet<u32> = groups.iter().map(|group| group.id).collect();
    let mut private = Vec::new();
    for user in users.iter().filter(|user| user.detail.wants_private_group) {
        let with_name = names.get(&(judge.name_space(user.entry), &*user.name));
        let with_gid = gids.get(&user.id);
        let obstacle = match (with_name, with_gid) {
            (None, None) => {
                let name = user.name.clone();
                private.push(Account::new(user.entry, user.rank, name, user.id, None));
                continue;
            }
            (Some(_), Some(_)) => continue,
            // A hybrid private group only stands in for one that the directory lacks.
            (None, Some(_)) if !judge.of(user.entry).accounts.private_groups => continue,
            (Some(_), None) => "has no private group, since a group has its name; rename one",
            (None, Some(_)) => "has no private group, since a group has its uid as gid; change one",
        };
        findings.report(user.entry, obstacle);
    }
    private
}
