//! The two tables that say who is in which group: each group's members, and each member's groups.

use nsswarm_proto::snapshot::{MAX_PAYLOAD, TooLarge, Writer};

use super::findings::Findings;
use super::judge::{Judge, Name};
use super::nesting::{Nesting, Roll};
use super::people::{People, packed_names};
use super::records::Accounts;
use super::{groups, users};
use crate::entries::Packed;

/// The first pass keeps this many members, so that it need not be repeated. Past that it only
/// counts.
const MOST_KEPT: usize = 8_000_000;

/// What an update knows of the members from outside its selection.
pub(super) trait Outside {
    /// Names that a group of the selection may have held before the change.
    fn former_members(&self) -> &[&[u8]] {
        &[]
    }

    /// The gids that a user has from groups which this build does not look at.
    fn gids_of_user(&self, _user: &users::Admitted) -> Vec<u32> {
        Vec::new()
    }

    /// The same for a non-directory member. `None` if their list is not to be written.
    fn gids_of_name(&self, _name: &[u8]) -> Option<Vec<u32>> {
        Some(Vec::new())
    }

    /// A group's whole member list, where `found` is what this build has found of it.
    fn members<'s>(&'s self, _group: &groups::Admitted, found: Vec<&'s [u8]>) -> Vec<&'s [u8]> {
        found
    }

    /// The same for the roster whose record has this name.
    fn roster<'s>(&'s self, _record_name: &[u8], found: Vec<&'s [u8]>) -> Vec<&'s [u8]> {
        found
    }
}

/// A full build has nothing outside it.
pub(super) struct Nothing;

impl Outside for Nothing {}

/// Each person's gids, end to end.
struct Lists {
    gids: Vec<u32>,
    /// Where each person's next gid goes. Once all are in, that is where their list ends.
    ends: Vec<u32>,
}

/// Writes the groups, and then each member's list of gids. `entries` are the group entries. Gives who
/// is in which, for the rosters.
pub(super) fn write<'a>(
    entries: &[Packed<'a>],
    accounts: &Accounts<'a>,
    outside: &dyn Outside,
    judge: &Judge,
    writer: &mut Writer,
    findings: &mut Findings,
) -> Result<Nesting, TooLarge> {
    let Accounts { users, groups, .. } = accounts;
    let packed = packed_names(users);
    let mut people = People::new(users, &packed, judge);
    let mut nesting = Nesting::new(entries, &mut people, judge, findings);
    for name in outside.former_members() {
        for source in judge.rules.by_claim_to_names() {
            // A name that cannot be served had no list that would need writing again.
            let _ = people.named(name, source, judge);
        }
    }
    let people = people.into_names();

    let names = &people.listed;
    let (kept, mut lists) = measure(groups, names, &mut nesting, judge)?;
    let mut kept = kept.into_iter();
    let has_comma = |name: &[u8]| name.contains(&b',');
    let are_commas_about = names.iter().any(|name| has_comma(name));
    for group in groups {
        let list_members = judge.of_source(group.source).accounts.list_members;
        let mut roll = kept.next().unwrap_or_else(|| nesting.roll(group.detail));
        for &person in roll.holders() {
            let end = &mut lists.ends[person as usize];
            lists.gids[*end as usize] = group.id;
            *end += 1;
        }
        let mut members: Vec<&[u8]> = Vec::new();
        if list_members {
            roll.listed[roll.named..].sort_unstable_by_key(|&person| &names[person as usize]);
            members.extend(roll.listed.iter().map(|&person| &*names[person as usize]));
        }
        if are_commas_about {
            // Such a name would read as two members.
            members.retain(|name| !has_comma(name));
        }
        if list_members {
            members = outside.members(group, members);
        }
        let part = writer.group(group.served_name(), group.id, &members);
        for alias in group.served_aliases() {
            writer.alias(alias, part);
        }
    }

    for (person, user) in accounts.written_users().iter().enumerate() {
        let mut gids = outside.gids_of_user(user);
        gids.extend(user.detail.displaced_gid);
        let part = writer.member(user.served_name(), user.id, &lists.joined(person, gids));
        for alias in user.served_aliases() {
            writer.alias(alias, part);
        }
    }
    for namesakes in people.non_directory.chunk_by(|one, other| one.0 == other.0) {
        let name = &namesakes[0].0;
        let Some(mut gids) = outside.gids_of_name(name) else {
            continue;
        };
        for (_, person) in namesakes {
            gids = lists.joined(*person as usize, gids);
        }
        if !gids.is_empty() {
            writer.member(name, 0, &gids);
        }
    }
    Ok(nesting)
}

/// Nesting can multiply a small directory past any memory, so the tables are measured before a byte
/// of them is written. Returns the rolls of the first groups, and empty lists with room for every
/// gid.
fn measure(
    groups: &[groups::Admitted],
    names: &[Name],
    nesting: &mut Nesting,
    judge: &Judge,
) -> Result<(Vec<Roll>, Lists), TooLarge> {
    /// A listed name is followed by a NUL, and has a byte for its length.
    const NAME_OVERHEAD: usize = 2;
    let name_sizes: Vec<u8> = names.iter().map(|name| name.len() as u8).collect();
    let mut ends = vec![0; names.len()];
    let mut kept = Vec::new();
    let mut members = 0;
    let mut bytes = 0;
    for group in groups {
        let roll = nesting.roll(group.detail);
        for &person in roll.holders() {
            ends[person as usize] += 1;
        }
        bytes += size_of_val(roll.holders());
        if judge.of_source(group.source).accounts.list_members {
            for &person in &roll.listed {
                bytes += usize::from(name_sizes[person as usize]) + NAME_OVERHEAD;
            }
        }
        if bytes > MAX_PAYLOAD {
            return Err(TooLarge);
        }
        members += roll.listed.len().max(roll.holders().len());
        if members <= MOST_KEPT {
            kept.push(roll);
        }
    }
    // Each count turns into the place where that person's list begins.
    let mut total = 0;
    for end in &mut ends {
        let count = std::mem::replace(end, total);
        total += count;
    }
    let gids = vec![0; total as usize];
    Ok((kept, Lists { gids, ends }))
}

impl Lists {
    /// The person's gids together with `gids`, ascending and each once.
    fn joined(&self, person: usize, mut gids: Vec<u32>) -> Vec<u32> {
        let start = self.ends[..person].last().copied().unwrap_or(0);
        gids.extend_from_slice(&self.gids[start as usize..self.ends[person] as usize]);
        gids.sort_unstable();
        gids.dedup();
        gids
    }
}
