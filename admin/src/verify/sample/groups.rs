//! Passes the traits of the directory's groups on to their members. A group that differs then shows
//! in a member's list of groups, which costs the old tool less than the group's own members do.

use foldhash::HashMap;
use nsswarm_core::Payload;
use nsswarm_core::entries::EntryKind;
use nsswarm_proto::record::Record;
use nsswarm_proto::{Key, Table};
use nsswarm_source::ldap::dn;
use nsswarm_source::ldap::survey::{Listing, Surveyed};

use super::Sample;
use super::directory::{Surveyor, Types};
use super::traits::{Status, Traits, UserId, hash};

/// Deeper nesting is not told apart.
const DEEPEST: usize = 6;

#[derive(Default)]
struct Groups {
    groups: Vec<Group>,
    by_dn: HashMap<Vec<u8>, usize>,
}

#[derive(Default)]
struct Group {
    /// `None` if nsswarm does not serve it.
    gid: Option<u32>,
    /// The hashes of each aspect and its value.
    traits: Vec<(u64, u64)>,
    /// One served user among its direct members.
    member: Option<UserId>,
    /// The DNs of its members that are no users.
    other_dns: Vec<Vec<u8>>,
}

/// `users` are the directory's, by their DNs.
pub(super) fn survey(
    surveyor: &mut Surveyor,
    users: &HashMap<Vec<u8>, UserId>,
    traits: &mut Traits,
    sample: &mut Sample,
) {
    let (accounts, old, snapshot) = (surveyor.accounts, surveyor.old, traits.snapshot);
    let types = surveyor.types(EntryKind::Group);
    let mut telling = types.telling(&[], old);
    telling.retain(|name| !name.to_ascii_lowercase().contains("member"));
    let by_letters = snapshot
        .records(Table::Groups)
        .map(|group| (letters(group.name()), group));
    let by_letters = HashMap::from_iter(by_letters);
    let mut groups = Groups::default();
    surveyor.list(EntryKind::Group, Listing::Values(&telling), |entry| {
        let Some(name) = entry.names.first().map(|name| accounts.served_name(name)) else {
            return;
        };
        let ours =
            served_group(&entry, &name, snapshot).or(by_letters.get(&letters(&name)).copied());
        match ours {
            Some(ours) if ours.name() == &*name => {}
            Some(ours) if types.by_dn.contains_key(&entry.dn) => {
                sample.renamed_gids.push(ours.id())
            }
            _ => sample.unserved_groups.push(name.to_vec()),
        }
        let mut group = Group {
            gid: ours.map(|ours| ours.id()),
            ..Group::default()
        };
        let is_singled_out = ours.is_none() || old.mentions(entry.names[0]);
        group.find_traits(&entry, &types, &telling, is_singled_out);
        for &member in &entry.items {
            let user = if member.contains(&b'=') {
                let dn = dn::normal(dn::without_unique_id(member));
                let Some(&user) = users.get(&dn) else {
                    group.other_dns.push(dn);
                    continue;
                };
                user
            } else {
                traits.user(&accounts.served_name(member.trim_ascii()), Status::Unserved)
            };
            group.note_membership(user, 0, traits);
            group.member = group.member.or(traits.is_served(user).then_some(user));
        }
        groups.by_dn.insert(entry.dn, groups.groups.len());
        groups.groups.push(group);
    });
    groups.note_nesting(traits);
}

/// Our group of this name, or else the one with the entry's gid.
fn served_group<'a>(entry: &Surveyed, name: &[u8], snapshot: &'a Payload) -> Option<Record<'a>> {
    snapshot.named(Table::Groups, name).or_else(|| {
        let gid = str::from_utf8(entry.fields[0]?).ok()?.parse().ok()?;
        snapshot.find(Table::Groups, Key::Id(gid))
    })
}

/// What is left of a name however its spaces, its letter case and its domain are served.
fn letters(name: &[u8]) -> Vec<u8> {
    let bare = name.split(|&byte| byte == b'@').next().unwrap_or_default();
    let letters = bare
        .iter()
        .filter(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii());
    letters.map(u8::to_ascii_lowercase).collect()
}

impl Groups {
    /// Gives each group's traits to one member, and notes a member at each depth.
    fn note_nesting(&self, traits: &mut Traits) {
        // For each group, a member at the present depth.
        let mut members = Vec::from_iter(self.groups.iter().map(|group| group.member));
        for depth in 0..=DEEPEST {
            for (group, member) in self.groups.iter().zip(&members) {
                let Some(user) = *member else { continue };
                group.note_membership(user, depth, traits);
                if depth == 0 || group.member.is_none() {
                    for (aspect, value) in &group.traits {
                        traits.note(user, aspect, value);
                    }
                }
            }
            let through_a_subgroup = |group: &Group| {
                let mut subgroups = group.other_dns.iter().filter_map(|dn| self.by_dn.get(dn));
                subgroups.find_map(|&index| members[index])
            };
            members = self.groups.iter().map(through_a_subgroup).collect();
        }
    }
}

impl Group {
    /// With `is_singled_out`, its name is a trait too.
    fn find_traits(
        &mut self,
        entry: &Surveyed,
        types: &Types,
        telling: &[String],
        is_singled_out: bool,
    ) {
        let set = types.by_dn.get(&entry.dn);
        // Each aspect counts apart by whether we serve the group, and the old tool's search finds it.
        let status = (self.gid.is_some(), set.is_some());
        let mut add =
            |aspect: [&str; 2], value: u64| self.traits.push((hash((status, aspect)), value));
        add(["container", ""], hash(dn::without_rdn(&entry.dn)));
        add(["number of names", ""], hash(entry.names.len().min(2)));
        if is_singled_out {
            add(["name", ""], hash(entry.names[0]));
        }
        for attribute in telling {
            for value in entry.record.values(attribute) {
                add(["value of", attribute], hash(value));
            }
        }
        for (attribute, is_present) in set.iter().flat_map(|&&set| types.presence(set)) {
            add(["has", attribute], hash(is_present));
        }
    }

    fn note_membership(&self, user: UserId, depth: usize, traits: &mut Traits) {
        let holds = self.gid.map(|gid| traits.holds(user, gid));
        traits.note(user, "way into a group", (depth, holds));
    }
}
