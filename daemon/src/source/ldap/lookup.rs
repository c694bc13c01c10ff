//! Single accounts, and the further entries without which a few new ones would give a wrong answer.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::dn;
use super::reader::Reader;
use super::schema::{Kind, Schema};
use super::search::equals;
use super::sid::Sid;
use crate::source::entries::{Body, Entry};
use crate::source::{Entries, Failure, Key};

/// The filters that find `key`. There are none if no entry can have it.
pub fn filters(schema: &Schema, key: &Key, held: &Entries) -> (Kind, Vec<String>) {
    let by_name = |kind, name: &[u8]| (kind, vec![equals(&schema.search(kind).name, name)]);
    let (kind, attribute, id) = match key {
        Key::User(name) => return by_name(Kind::User, name),
        Key::Group(name) => return by_name(Kind::Group, name),
        Key::Uid(uid) => (Kind::User, &schema.uid, *uid),
        Key::Gid(gid) => (Kind::Group, &schema.group_gid, *gid),
    };
    let Some(map) = &schema.id_map else { return (kind, vec![format!("({attribute}={id})")]) };
    let known = held.iter().filter_map(|entry| match entry.body {
        Body::User(user) => Sid::from_bytes(user.primary_sid),
        Body::Group(group) => Sid::from_bytes(group.sid),
        _ => None,
    });
    let mut domains = BTreeSet::from_iter(map.default_domain);
    domains.extend(known.map(|sid| sid.domain));
    let sids = domains.into_iter().filter_map(|domain| map.sid(domain, id));
    (kind, sids.map(|sid| equals("objectSid", &sid.to_bytes())).collect())
}

/// Whether to read the groups that hold each entry. A check need not: a group that gains a member has changed itself.
#[derive(Clone, Copy, PartialEq)]
pub enum Holders {
    Read,
    Leave,
}

/// Reads what the entries so far depend on, and so on until nothing new comes.
pub async fn follow(reader: &mut Reader<'_>, held: &Entries, holders: Holders) -> Result<(), Failure> {
    let mut followed = 0;
    loop {
        let read: Vec<_> = reader.fetched.entries.iter().collect();
        if read.len() == followed {
            return Ok(());
        }
        let Wanted { users, groups } = wanted(reader.schema, &read, followed, held, holders);
        followed = read.len();
        reader.read_any(Kind::User, users).await?;
        reader.read_any(Kind::Group, groups).await?;
    }
}

/// Filters.
#[derive(Default)]
struct Wanted {
    users: BTreeSet<String>,
    groups: BTreeSet<String>,
}

impl Wanted {
    /// Asks by RDN, since any server can search for many of those at once, within the site's bases and filters.
    fn add(&mut self, kind: Kind, dn: &[u8]) {
        let is_name = |text: &&str| {
            text.starts_with(|first: char| first.is_ascii_alphabetic())
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        };
        let filter =
            dn::rdn(dn).find_map(|(kind, value)| Some(equals(str::from_utf8(kind).ok().filter(is_name)?, &value)));
        if kind == Kind::User { &mut self.users } else { &mut self.groups }.extend(filter);
    }
}

fn user_names<'a>(entry: &Entry<'a>) -> Vec<&'a [u8]> {
    let Body::User(user) = &entry.body else { return Vec::new() };
    user.aliases.iter().copied().chain([user.name]).collect()
}

fn links<'a, 'b>(entry: &'b Entry<'a>) -> &'b [&'a [u8]] {
    if let Body::Group(group) = &entry.body { &group.links } else { &[] }
}

/// What `read[followed..]` depends on.
fn wanted(schema: &Schema, read: &[Entry], followed: usize, held: &Entries, holders: Holders) -> Wanted {
    let (new, mut wanted) = (&read[followed..], Wanted::default());
    let have: HashSet<_> = read.iter().map(|entry| entry.key).collect();
    let by_key: HashMap<_, _> = new.iter().map(|entry| (entry.key, entry)).collect();
    // Members that are not held are new, or have moved with their container, which leaves no stamp on them.
    let mut unknown: HashSet<_> = new.iter().flat_map(links).copied().collect();
    // Held groups with one of these members may have lost it, or may know it by a new DN.
    let (mut doubtful_links, mut doubtful_names) = (HashSet::default(), Vec::new());
    for entry in held.iter() {
        unknown.remove(entry.link);
        if let Some(now) = by_key.get(entry.key) {
            links(&entry).iter().for_each(|link| _ = unknown.remove(link));
            // Active Directory does not stamp a group when one of its members is renamed.
            doubtful_links.extend((now.link != entry.link).then_some(entry.link));
        }
    }
    read.iter().for_each(|entry| _ = unknown.remove(entry.link));
    for link in unknown {
        wanted.add(Kind::User, link);
        wanted.add(Kind::Group, link);
    }
    if holders == Holders::Read {
        for entry in new {
            doubtful_links.extend(Some(entry.link).filter(|link| !link.is_empty()));
            wanted.groups.extend(schema.member_dn.iter().map(|attribute| equals(attribute, entry.origin)));
            for name in user_names(entry) {
                doubtful_names.push(name);
                wanted.groups.extend(schema.member_name.iter().map(|attribute| equals(attribute, name)));
            }
        }
    }
    if !doubtful_links.is_empty() || !doubtful_names.is_empty() {
        for entry in held.iter().filter(|entry| !have.contains(entry.key)) {
            let Body::Group(group) = &entry.body else { continue };
            let is_doubtful = |member: &&[u8]| doubtful_names.iter().any(|name| name.eq_ignore_ascii_case(member));
            if group.links.iter().any(|link| doubtful_links.contains(link)) || group.members.iter().any(is_doubtful) {
                wanted.add(Kind::Group, entry.origin);
            }
        }
    }
    wanted
}
