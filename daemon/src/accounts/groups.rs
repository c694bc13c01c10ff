//! Which entries become groups.

use foldhash::HashSet;

use super::Findings;
use super::fields::{self, Account, Judge};
use super::users::User;
use crate::source::entries::{Body, Entry};

/// The detail is the entry's place among all entries. A private group has none.
pub type Group<'a> = Account<'a, Option<usize>>;

/// In ascending order of gid.
pub fn admit<'a>(
    entries: &'a [Entry<'a>],
    users: &[User<'a>],
    judge: &Judge,
    findings: &mut Findings,
) -> Vec<Group<'a>> {
    let mut groups = Vec::new();
    for (place, entry) in entries.iter().enumerate() {
        let Body::Group(raw) = &entry.body else { continue };
        let Some(gid) = raw.gid.filter(|_| !judge.excludes_group(&judge.spelling(raw.name))) else { continue };
        match judge.name(raw.name).and_then(|name| Ok((name, judge.id("gid", gid)?))) {
            Ok((name, id)) => {
                let mut aliases = judge.aliases(&raw.aliases, entry, findings);
                aliases.retain(|alias| !judge.excludes_group(alias));
                groups.push(Group { entry, name, aliases, id, detail: Some(place) });
            }
            Err(why) => findings.report(entry, why),
        }
    }
    fields::settle(&mut groups, "gid", findings);
    if judge.rules.accounts.private_groups {
        groups.extend(private(users, &groups, findings));
        groups.sort_by_key(|group| group.id);
    }
    groups
}

/// A group for each user, with their name and their uid as its gid, unless the directory has a group with either.
fn private<'a>(users: &[User<'a>], groups: &[Group], findings: &mut Findings) -> Vec<Group<'a>> {
    let names: HashSet<&[u8]> =
        groups.iter().flat_map(|group| group.aliases.iter().chain([&group.name])).map(|name| &**name).collect();
    let gids: HashSet<u32> = groups.iter().map(|group| group.id).collect();
    let mut private = Vec::new();
    for user in users {
        match (names.contains(&*user.name), gids.contains(&user.id)) {
            (false, false) => {
                private.push(Group {
                    entry: user.entry,
                    name: user.name.clone(),
                    aliases: vec![],
                    id: user.id,
                    detail: None,
                });
            }
            (true, true) => {}
            (true, false) => {
                findings.report(user.entry, "has no private group, since a group has its name; rename one")
            }
            (false, true) => {
                findings.report(user.entry, "has no private group, since a group has its uid as gid; change one")
            }
        }
    }
    private
}
