//! Single accounts, and the further entries without which a few new ones would give a wrong answer.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use nsswarm_core::AccountKey;
use nsswarm_core::entries::{Body, Entries, Entry, EntryKind, Packed, Terms};
use nsswarm_core::sid::{Domain, Sid};

use super::filter::{by_rdn, equals};
use super::reader::Reader;
use super::schema::{Class, MEMBER_URL, Schema};
use super::{Directory, Result};

/// The Windows domains in which a lookup by id searches.
#[derive(Default)]
pub(crate) struct Domains {
    pub seen: BTreeSet<Domain>,
    /// Whether the domains of the entries that were stored before the daemon started are among
    /// them.
    is_complete: bool,
}

/// The filters that find `key`. There are none if no entry can have it.
pub(crate) fn filters(
    directory: &Directory,
    key: &AccountKey,
    known: &Entries,
) -> (Class, Vec<String>) {
    let schema = &directory.schema;
    let by_name = |class, name: &[u8]| (class, vec![equals(&schema.search(class).name, name)]);
    let (class, field, id) = match key {
        AccountKey::User(name) => return by_name(Class::User, name),
        AccountKey::Group(name) => return by_name(Class::Group, name),
        AccountKey::Uid(uid) => (Class::User, &schema.uid, *uid),
        AccountKey::Gid(gid) => (Class::Group, &schema.group_gid, *gid),
    };
    let Some(map) = &schema.id_map else {
        return (class, field.filters(id));
    };
    let mut domains = BTreeSet::from_iter(map.default_domain);
    domains.extend(domains_of(directory, known));
    let sids = domains.into_iter().filter_map(|domain| map.sid(domain, id));
    let filters = sids.map(|sid| equals("objectSid", &sid.to_bytes()));
    (class, filters.collect())
}

/// The domains of the known accounts. Only the first lookup by id decodes the entries for them.
fn domains_of(directory: &Directory, known: &Entries) -> BTreeSet<Domain> {
    let mut domains = directory.domains.lock();
    if !domains.is_complete {
        for entry in known.iter() {
            let sid = match entry.body {
                Body::User(user) => Sid::from_bytes(user.primary_sid),
                Body::Group(group) => Sid::from_bytes(group.sid),
                _ => None,
            };
            domains.seen.extend(sid.map(|sid| sid.domain));
        }
        domains.is_complete = true;
    }
    domains.seen.clone()
}

/// Notes as deleted each known account with the name `key` that the server no longer has. The
/// search for that name must have been made.
pub(crate) async fn note_deletions(
    reader: &mut Reader<'_>,
    class: Class,
    key: &AccountKey,
) -> Result<()> {
    let keys = &reader.results.keys;
    let mut missing = crate::entries_named(key, reader.session.known);
    missing.retain(|entry| !keys.contains(entry.key()));
    // An entry may only have lost that name.
    let filters = Vec::from_iter(missing.iter().filter_map(|entry| by_rdn(entry.origin())));
    reader.read_at_least(class, filters).await?;
    reader.note_deleted(missing);
    Ok(())
}

/// Whether to read the groups that hold each entry. An incremental sync need not: a group that
/// gains a member has changed itself.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Holders {
    Read,
    Leave,
}

/// Reads what the entries so far depend on, and so on until nothing new comes.
///
/// An edit of a user may change the members of any dynamic group, so all of those are read if there
/// are some.
pub(crate) async fn follow(
    reader: &mut Reader<'_>,
    holders: Holders,
    has_dynamic_groups: bool,
) -> Result<()> {
    let has_deletions = !reader.results.fetched.deleted.is_empty();
    let has_users = reader.results.classes.contains_key(&Class::User);
    if has_dynamic_groups && (has_deletions || has_users) {
        let is_dynamic = format!("({MEMBER_URL}=*)");
        reader.read(Class::Group, &is_dynamic).await?;
    }
    if holders == Holders::Leave && !reader.schema.has_member_dns() {
        return Ok(());
    }
    if has_deletions && reader.schema.has_member_dns() {
        let groups = holders_of_deleted(reader.session.known, &reader.results.fetched.deleted);
        reader
            .read_at_least(Class::Group, Vec::from_iter(groups))
            .await?;
    }
    let mut followed = 0;
    while followed < reader.results.fetched.entries.len() {
        let (users, groups) = needs(reader, followed, holders);
        followed = reader.results.fetched.entries.len();
        reader.read_at_least(Class::User, users).await?;
        reader.read_at_least(Class::Group, groups).await?;
    }
    Ok(())
}

/// Filters for the users and for the groups that the entries read depend on, apart from the first
/// `followed`.
fn needs(reader: &Reader, followed: usize, holders: Holders) -> (Vec<String>, Vec<String>) {
    let (known, read) = (reader.session.known, &reader.results.fetched.entries);
    let mut new = Vec::new();
    for entry in read.packed().skip(followed) {
        // A group depends on other entries only through DNs.
        if reader.schema.has_member_dns() || entry.kind() != EntryKind::Group {
            new.push(entry.decode());
        }
    }
    let mut changed = Changed::default();
    let mut users = BTreeSet::new();
    if reader.schema.has_member_dns() {
        let unknown = changed.compare_dns(known, read, &new);
        users.extend(unknown.into_iter().filter_map(by_rdn));
    }
    // A member may be of either kind.
    let mut groups = users.clone();
    if holders == Holders::Read {
        for entry in &new {
            changed.ask_for_holders(reader.schema, entry, &mut groups);
        }
    }
    let read_keys: HashSet<_> = read.packed().map(|entry| entry.key()).collect();
    let unread = changed.holders(known, &read_keys);
    groups.extend(unread.iter().filter_map(|group| by_rdn(group.origin())));
    (Vec::from_iter(users), Vec::from_iter(groups))
}

/// Filters for the known groups that hold a deleted entry. A server takes it out of them with no
/// new timestamp, and a later entry with the same DN must not inherit its place.
fn holders_of_deleted(known: &Entries, deleted: &[Vec<u8>]) -> BTreeSet<String> {
    let deleted: HashSet<_> = deleted.iter().map(Vec::as_slice).collect();
    let mut changed = Changed::default();
    for entry in known.matching(&Terms::of(deleted.iter().copied())) {
        if deleted.contains(entry.key()) {
            changed.dns.insert(entry.normalised_dn());
        }
    }
    let groups = changed.holders(known, &HashSet::default());
    BTreeSet::from_iter(groups.iter().filter_map(|group| by_rdn(group.origin())))
}

/// The known groups that hold one of these users or groups directly.
pub(crate) fn known_holders<'a>(known: &'a Entries, members: &[Packed<'a>]) -> Vec<Packed<'a>> {
    let mut changed = Changed::default();
    for member in members {
        changed.dns.insert(member.normalised_dn());
        if let Some(user) = member.user() {
            changed.names.push(user.name);
            changed.names.extend(user.aliases);
        }
    }
    changed.holders(known, &HashSet::default())
}

/// Members whose known groups must be read again: a group may have lost them, or list a new DN.
#[derive(Default)]
struct Changed<'a> {
    dns: HashSet<&'a [u8]>,
    names: Vec<&'a [u8]>,
}

impl<'a> Changed<'a> {
    /// Notes the former DNs of the new entries that were renamed, and returns the members of the
    /// new groups that are not known.
    ///
    /// A member that is not known is new, or has moved with its container, which leaves no
    /// timestamp on it. And Active Directory does not timestamp a group when one of its members is
    /// renamed.
    fn compare_dns(
        &mut self,
        known: &'a Entries,
        read: &Entries,
        new: &[Entry<'a>],
    ) -> HashSet<&'a [u8]> {
        let mut by_key = HashMap::from_iter(new.iter().map(|entry| (entry.key, entry)));
        let mut unknown = HashSet::default();
        let mut former_members = Vec::new();
        for old in known.matching(&Terms::of(by_key.keys().copied())) {
            let Some(entry) = by_key.remove(old.key()) else {
                continue;
            };
            if entry.normalised_dn != old.normalised_dn() {
                self.dns.insert(old.normalised_dn());
            }
            let former = old.group().unwrap_or_default().member_dns;
            unknown.extend(gained(&former, member_dns(entry)));
            former_members.push(former);
        }
        for entry in by_key.into_values() {
            unknown.extend(member_dns(entry));
        }
        for entry in read.packed() {
            unknown.remove(entry.normalised_dn());
        }
        if unknown.is_empty() {
            return unknown;
        }
        for entry in known.matching(&Terms::of(unknown.iter().copied())) {
            unknown.remove(entry.normalised_dn());
        }
        // A member that one of the groups had before has been looked for already.
        if !unknown.is_empty() {
            for dn in former_members.into_iter().flatten() {
                unknown.remove(dn);
            }
        }
        unknown
    }

    /// Notes `entry` as changed, and adds the filters for the groups that hold it now.
    fn ask_for_holders(
        &mut self,
        schema: &Schema,
        entry: &Entry<'a>,
        groups: &mut BTreeSet<String>,
    ) {
        if !entry.normalised_dn.is_empty() {
            self.dns.insert(entry.normalised_dn);
        }
        for attribute in &schema.member_dn {
            groups.insert(equals(attribute, entry.origin));
        }
        let Body::User(user) = &entry.body else {
            return;
        };
        for &name in user.aliases.iter().chain([&user.name]) {
            self.names.push(name);
            if let Some(attribute) = &schema.member_name {
                groups.insert(equals(attribute, name));
            }
        }
    }

    /// The known groups that hold a changed member, but for those whose keys are in `except`.
    fn holders(&self, known: &'a Entries, except: &HashSet<&[u8]>) -> Vec<Packed<'a>> {
        let Self { dns, names } = self;
        if dns.is_empty() && names.is_empty() {
            return Vec::new();
        }
        let terms = Terms::of(dns.iter().copied()).and_names(names.iter().copied());
        let names = HashSet::from_iter(names.iter().map(|name| name.to_ascii_lowercase()));
        let mut lowercase = Vec::new();
        let mut is_named = |member: &&[u8]| {
            lowercase.clear();
            lowercase.extend(member.iter().map(u8::to_ascii_lowercase));
            names.contains(&lowercase)
        };
        let mut holders = known.holding(&terms);
        holders.retain(|entry| !except.contains(entry.key()));
        holders.retain(|entry| {
            let group = entry.group().unwrap_or_default();
            group.members.iter().any(&mut is_named)
                || group.member_dns.iter().any(|dn| dns.contains(dn))
        });
        holders
    }
}

fn member_dns<'e, 'a>(entry: &'e Entry<'a>) -> &'e [&'a [u8]] {
    match &entry.body {
        Body::Group(group) => &group.member_dns,
        _ => &[],
    }
}

/// The members that are in `now` and not in `former`. Both lists are sorted.
fn gained<'a>(mut former: &[&[u8]], now: &[&'a [u8]]) -> Vec<&'a [u8]> {
    let mut gained = Vec::new();
    for &member in now {
        let mut order = Ordering::Less;
        while order == Ordering::Less
            && let Some((&first, rest)) = former.split_first()
        {
            order = first.cmp(member);
            if order != Ordering::Greater {
                former = rest;
            }
        }
        if order != Ordering::Equal {
            gained.push(member);
        }
    }
    gained
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_members_that_a_group_lacked_are_gained() {
        let list = |letters: &'static str| Vec::from_iter(letters.as_bytes().chunks(1));
        for (former, now, new) in [("bdf", "abcfg", "acg"), ("", "ab", "ab"), ("abc", "c", "")] {
            assert_eq!(gained(&list(former), &list(now)), list(new));
        }
    }
}
