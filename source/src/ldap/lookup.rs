//! Single accounts, and the further entries without which a few new ones would give a wrong answer.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use nsswarm_core::account_key::AccountKey;
use nsswarm_core::entries::{Body, Entries, Entry, Packed, Terms};
use nsswarm_core::failure::Failure;
use nsswarm_core::sid::{Domain, Sid};

use super::filter::{by_rdn, equals};
use super::reader::Reader;
use super::remote::Directory;
use super::schema::{Class, MEMBER_URL, Schema};

/// The filters that find `key`. There are none if no entry can have it.
pub(crate) fn filters(
    directory: &Directory,
    key: &AccountKey,
    known: &Entries,
) -> (Class, Vec<String>) {
    let schema = &directory.schema;
    let by_name = |class, name: &[u8]| (class, vec![equals(&schema.search(class).name, name)]);
    let (class, attribute, id) = match key {
        AccountKey::User(name) => return by_name(Class::User, name),
        AccountKey::Group(name) => return by_name(Class::Group, name),
        AccountKey::Uid(uid) => (Class::User, &schema.uid, *uid),
        AccountKey::Gid(gid) => (Class::Group, &schema.group_gid, *gid),
    };
    let Some(map) = &schema.id_map else {
        return (class, vec![format!("({attribute}={id})")]);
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
    key: &AccountKey,
    known: &Entries,
) -> Result<(), Failure> {
    let class = match key {
        AccountKey::User(_) => Class::User,
        AccountKey::Group(_) => Class::Group,
        AccountKey::Uid(_) | AccountKey::Gid(_) => return Ok(()),
    };
    let is_missing = |entry: &Packed| key.names(*entry) && !reader.results.has(entry.key());
    let missing = Vec::from_iter(known.packed().filter(is_missing));
    // An entry may only have lost that name.
    let filters = Vec::from_iter(missing.iter().filter_map(|entry| by_rdn(entry.origin())));
    reader.read_any(class, filters).await?;
    reader.results.note_deleted(missing);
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
    known: &Entries,
    holders: Holders,
    has_dynamic_groups: bool,
) -> Result<(), Failure> {
    let has_deletions = !reader.results.fetched.deleted.is_empty();
    if has_dynamic_groups && (has_deletions || reader.results.has_any(Class::User)) {
        reader
            .read(Class::Group, &format!("({MEMBER_URL}=*)"))
            .await?;
    }
    let tracer = Tracer {
        schema: reader.schema,
        known,
        holders,
    };
    if has_deletions && reader.schema.has_member_dns() {
        let groups = tracer.holders_of_deleted(&reader.results.fetched.deleted);
        reader.read_any(Class::Group, groups).await?;
    }
    let mut followed = 0;
    while followed < reader.results.fetched.entries.len() {
        let needs = tracer.needs(&reader.results.fetched.entries, followed);
        followed = reader.results.fetched.entries.len();
        reader.read_any(Class::User, needs.users).await?;
        reader.read_any(Class::Group, needs.groups).await?;
    }
    Ok(())
}

/// Filters for the entries that must be read next.
#[derive(Default)]
struct Needs {
    users: BTreeSet<String>,
    groups: BTreeSet<String>,
}

/// Members whose known groups must be read again: a group may have lost them, or list a new DN.
#[derive(Default)]
struct Changed<'a> {
    dns: HashSet<&'a [u8]>,
    names: Vec<&'a [u8]>,
}

/// A group that holds a member: its key and its DN.
type Holder<'a> = (&'a [u8], &'a [u8]);

/// Works out what entries depend on, from the known ones. No I/O here.
struct Tracer<'a> {
    schema: &'a Schema,
    known: &'a Entries,
    holders: Holders,
}

impl<'a> Tracer<'a> {
    /// What the entries of `read` depend on, apart from the first `followed`.
    fn needs(&self, read: &Entries, followed: usize) -> Needs {
        let mut needs = Needs::default();
        let mut changed = Changed::default();
        if self.holders == Holders::Leave && !self.schema.has_member_dns() {
            return needs;
        }
        let new: Vec<_> = read
            .packed()
            .skip(followed)
            .map(|entry| entry.decode())
            .collect();
        if self.schema.has_member_dns() {
            let (unknown, former) = self.compare_dns(read, &new);
            for filter in unknown.into_iter().filter_map(by_rdn) {
                needs.users.insert(filter.clone());
                needs.groups.insert(filter);
            }
            changed.dns.extend(former);
        }
        if self.holders == Holders::Read {
            for entry in &new {
                self.ask_for_holders(entry, &mut needs, &mut changed);
            }
        }
        let read_keys: HashSet<_> = read.packed().map(|entry| entry.key()).collect();
        for (key, origin) in self.known_holders(&changed) {
            if !read_keys.contains(key) {
                needs.groups.extend(by_rdn(origin));
            }
        }
        needs
    }

    /// Filters for the known groups that hold a deleted entry. A server takes it out of them with
    /// no new timestamp, and a later entry with the same DN must not inherit its place.
    fn holders_of_deleted(&self, deleted: &[Vec<u8>]) -> BTreeSet<String> {
        let deleted: HashSet<_> = deleted.iter().map(Vec::as_slice).collect();
        let mut changed = Changed::default();
        for entry in self.known.matching(&Terms::of(deleted.iter().copied())) {
            if deleted.contains(entry.key()) {
                changed.dns.insert(entry.normalised_dn());
            }
        }
        self.known_holders(&changed)
            .into_iter()
            .filter_map(|(_, origin)| by_rdn(origin))
            .collect()
    }

    /// The members of the new groups that are not known, and the former DNs of the new entries that
    /// were renamed.
    ///
    /// A member that is not known is new, or has moved with its container, which leaves no
    /// timestamp on it. And Active Directory does not timestamp a group when one of its members is
    /// renamed.
    fn compare_dns<'b>(
        &self,
        read: &Entries,
        new: &[Entry<'b>],
    ) -> (HashSet<&'b [u8]>, Vec<&'a [u8]>) {
        let new_dns: HashMap<_, _> = new
            .iter()
            .map(|entry| (entry.key, entry.normalised_dn))
            .collect();
        let mut unknown = HashSet::default();
        for entry in new {
            if let Body::Group(group) = &entry.body {
                unknown.extend(group.member_dns.iter().copied());
            }
        }
        for entry in read.packed() {
            unknown.remove(entry.normalised_dn());
        }
        let mut former = Vec::new();
        let terms = Terms::of(unknown.iter().copied()).and(new_dns.keys().copied());
        for entry in self.known.matching(&terms) {
            unknown.remove(entry.normalised_dn());
            let Some(&new_dn) = new_dns.get(entry.key()) else {
                continue;
            };
            if new_dn != entry.normalised_dn() {
                former.push(entry.normalised_dn());
            }
            // A member that the group had before has been looked for already.
            for dn in entry.group().unwrap_or_default().member_dns {
                unknown.remove(dn);
            }
        }
        (unknown, former)
    }

    fn ask_for_holders<'b>(&self, entry: &Entry<'b>, needs: &mut Needs, changed: &mut Changed<'b>) {
        if !entry.normalised_dn.is_empty() {
            changed.dns.insert(entry.normalised_dn);
        }
        for attribute in &self.schema.member_dn {
            needs.groups.insert(equals(attribute, entry.origin));
        }
        let Body::User(user) = &entry.body else {
            return;
        };
        for &name in user.aliases.iter().chain([&user.name]) {
            changed.names.push(name);
            if let Some(attribute) = &self.schema.member_name {
                needs.groups.insert(equals(attribute, name));
            }
        }
    }

    /// The known groups that hold a changed member.
    fn known_holders(&self, changed: &Changed) -> Vec<Holder<'a>> {
        if changed.dns.is_empty() && changed.names.is_empty() {
            return Vec::new();
        }
        let terms = Terms::of(changed.dns.iter().copied()).and_names(changed.names.iter().copied());
        let is_changed = |member: &&[u8]| {
            changed
                .names
                .iter()
                .any(|name| name.eq_ignore_ascii_case(member))
        };
        let mut holders = Vec::new();
        for entry in self.known.holding(&terms) {
            let group = entry.group().unwrap_or_default();
            if group.members.iter().any(is_changed)
                || group.member_dns.iter().any(|dn| changed.dns.contains(dn))
            {
                holders.push((entry.key(), entry.origin()));
            }
        }
        holders
    }
}
