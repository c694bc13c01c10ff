//! Which groups get a roster: those whose members, as access rules count them, cannot be read from
//! the served tables.

use std::collections::BTreeMap;

use nsswarm_proto::snapshot::{TooLarge, Writer};
use nsswarm_proto::{Part, Section};

use super::judge::Judge;
use super::membership::Outside;
use super::nesting::Nesting;
use super::records::Accounts;
use crate::access::Roster;
use crate::entries::{Group, Packed};
use crate::kinds::hbac;

/// The name of the record for a group entry. The groups' own names need not be unique.
pub(super) fn record_name(entry: Packed) -> Vec<u8> {
    blake3::hash(entry.key()).to_hex().as_bytes()[..24].into()
}

/// The spellings of the name that a group had before an override.
fn original_names(entry: Packed, judge: &Judge) -> Vec<Vec<u8>> {
    // Such a group has that name as an alias, and most have none, which is quick to see.
    let has_aliases = !entry.names().1.is_empty();
    let name = has_aliases.then(|| entry.group()?.original_name).flatten();
    name.map_or_else(Vec::new, |name| judge.of(entry).accounts.lookup_names(name))
}

/// Whether `write` may give a roster to a group that is served under a gid of its own. With
/// `token_groups`, no group that it holds lies too deep.
pub(super) fn may_be_needed_when_served(entry: Packed, group: &Group, judge: &Judge) -> bool {
    let may_be_cut_short = !group.member_dns.is_empty()
        && !judge
            .rules
            .sources
            .iter()
            .all(|it| it.token_groups || it.is_site);
    group.original_name.is_some() || may_be_cut_short || hbac::needs_roster(entry, judge.rules)
}

/// Writes a roster for each group entry that is not served, shares its gid, is renamed, or holds
/// groups below the depth that is served.
pub(super) fn write(
    entries: &[Packed],
    Accounts { users, groups, .. }: &Accounts,
    nesting: &mut Nesting,
    outside: &dyn Outside,
    judge: &Judge,
    writer: &mut Writer,
) -> Result<(), TooLarge> {
    let mut served = vec![None; entries.len()];
    for sharers in groups.chunk_by(|one, other| one.id == other.id) {
        for group in sharers {
            if let Some(place) = group.detail {
                served[place] = Some((group, sharers.len() > 1));
            }
        }
    }

    let mut wanted = BTreeMap::new();
    for (place, &entry) in entries.iter().enumerate() {
        if served[place].is_none_or(|(_, shares_gid)| shares_gid)
            || !original_names(entry, judge).is_empty()
            || nesting.is_cut_short(place)
            || hbac::needs_roster(entry, judge.rules)
        {
            wanted.entry(record_name(entry)).or_insert(place);
        }
    }
    for (record_name, place) in wanted {
        let group = entries[place]
            .group()
            .expect("only group entries are given");
        // A second name that another group has won must not make a rule mean this one.
        let own_names = match served[place] {
            Some((group, _)) => Vec::from_iter(group.names().map(|name| &**name)),
            None => [&[group.name], &group.aliases[..]].concat(),
        };
        let names = own_names
            .into_iter()
            .flat_map(|name| judge.of(entries[place]).accounts.lookup_names(name));
        let names = Vec::from_iter(names);
        let original_names = original_names(entries[place], judge);
        let mut spellings = Vec::new();
        if judge.of(entries[place]).rules.minds_case {
            spellings.extend([group.name].into_iter().chain(group.original_name));
        }
        let people = nesting.at_any_depth(place);
        let members = people
            .iter()
            .filter_map(|&person| users.get(person as usize));
        let roster = Roster {
            names: names.iter().map(Vec::as_slice).collect(),
            original_names: original_names.iter().map(Vec::as_slice).collect(),
            spellings,
            gid: group.gid.and_then(crate::entries::id_in),
            is_served: served[place].is_some(),
            source: judge.rules.later_source(entries[place].source()),
            hbac_key: hbac::key_of_group(entries[place], judge.rules),
            members: outside.roster(
                &record_name,
                members.map(|user| user.served_name()).collect(),
            ),
        };
        roster.write(&record_name, writer);
        writer.records(Part::Section(Section::Rosters))?;
    }
    Ok(())
}
