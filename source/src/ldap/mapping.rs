//! From a server's record to an entry.

use std::borrow::Cow;

use nsswarm_core::Fetched;
use nsswarm_core::config::ldap::Schema as Dialect;
use nsswarm_core::entries::{Automount, Body, Entry, Group, Netgroup, ObjectClass, User};
use nsswarm_core::sid::Sid;
use nsswarm_core::text::{is_same_name, squeezed};

use super::id_map::IdMap;
use super::ids::IdField;
use super::login::{self, Lockout};
use super::schema::{Class, SHADOW, Schema};
use super::{Result, dn, timestamp, views};
use crate::net::ldap::Record;

/// The bit of `groupType` that a mailing list lacks.
const SECURITY_ENABLED: i64 = 0x8000_0000;
const NO_SID: &str = "it has no objectSid of a domain account; let bind_dn read that attribute";
const NO_ID: &str =
    "its SID falls in an id range that another has taken; raise max or size in [source.id_ranges]";
const INCOMPLETE: &str =
    "it lacks the key or the value of an automount line; check [source.automount.attributes]";

/// An entry's UUID, or else a hash of its DN.
pub(crate) type Identity = [u8; 16];
/// The class, since one entry may be both a user and a group, and then the [`Identity`].
pub(crate) type EntryKey = [u8; 17];
/// The error says why a record gives no entry that can be used.
pub(crate) type Usable<T> = Result<T, &'static str>;

/// What goes into an entry beside its record.
pub(crate) struct Extras {
    pub key: EntryKey,
    pub rank: u32,
    pub version: u64,
    pub filtered_out: bool,
    pub lockout: Lockout,
    /// For an automount line, the name in its map's entry, if that was read.
    pub map_name: Option<Vec<u8>>,
    /// For an object, which class of them.
    pub object_class: Option<ObjectClass>,
}

pub(crate) fn key(schema: &Schema, class: Class, record: &Record) -> EntryKey {
    let identity = shown_uuid(schema, record).unwrap_or_else(|| identity_by_dn(&record.dn));
    key_of(class, identity)
}

pub(crate) fn key_of(class: Class, identity: Identity) -> EntryKey {
    let mut key = [class as u8; 17];
    key[1..].copy_from_slice(&identity);
    key
}

pub(crate) fn shown_uuid(schema: &Schema, record: &Record) -> Option<Identity> {
    let shown = |attribute: &&str| uuid(record.value(attribute)?);
    schema.uuids().iter().find_map(shown)
}

pub(crate) fn identity_by_dn(dn: &[u8]) -> Identity {
    let hash = blake3::hash(&dn::normal(dn));
    *hash.as_bytes().first_chunk().expect("a hash has 32 bytes")
}

/// Reads 16 bytes, or their hex with any hyphens.
fn uuid(value: &[u8]) -> Option<[u8; 16]> {
    if let Ok(bytes) = value.try_into() {
        return Some(bytes);
    }
    let mut bytes = [0; 16];
    let mut digits = value.iter().copied().filter(|&digit| digit != b'-');
    for byte in &mut bytes {
        *byte = dn::hex_pair([digits.next()?, digits.next()?])?;
    }
    digits.next().is_none().then_some(bytes)
}

/// Adds the record's entry to `fetched`.
pub(crate) fn add(
    schema: &Schema,
    class: Class,
    record: &Record,
    extras: &Extras,
    fetched: &mut Fetched,
) -> Result<()> {
    let mut normalised_dn = Vec::new();
    let is_member = schema.has_member_dns() && matches!(class, Class::User | Class::Group);
    if is_member || extras.object_class.is_some() {
        normalised_dn = dn::normal(&record.dn);
    }
    // A body borrows from values that its maker computes, so the maker hands it on rather than
    // returning it.
    let mut push = |body: Body<'_>| {
        fetched.push(&Entry {
            key: &extras.key,
            origin: &record.dn,
            normalised_dn: &normalised_dn,
            rank: extras.rank,
            version: extras.version,
            body,
        })
    };
    let made = match class {
        Class::User => user(schema, record, extras, &mut push),
        Class::Group => group(schema, record, &mut push),
        Class::Netgroup => Ok(netgroup(schema, record, &mut push)),
        Class::Automount => automount(schema, record, extras, &mut push),
        Class::Override => Ok(views::read(schema, record, &mut push)?),
        Class::IpaRule | Class::IpaOther | Class::SudoRole | Class::Subids => {
            let class = extras.object_class.expect("a stray is not added");
            Ok(schema.objects.read(class, record, &mut push))
        }
    };
    made.unwrap_or_else(|reason| push(Body::Unusable(reason)))?;
    if class == Class::User
        && let Some(hash) = password_hash(schema, record)
    {
        fetched.hashes.insert(extras.key.to_vec(), hash.to_vec());
    }
    Ok(())
}

fn user<T>(
    schema: &Schema,
    record: &Record,
    extras: &Extras,
    push: impl FnOnce(Body) -> T,
) -> Usable<T> {
    let (name, aliases) = names(record, &schema.search(Class::User).name);
    let sid = record.value("objectSid").and_then(Sid::from_bytes);
    let primary_sid = match (sid, record.number("primaryGroupID")) {
        (Some(sid), Some(rid)) if schema.is_ad() => Some(Sid { rid, ..sid }),
        _ => None,
    };
    let id = |sid, field: &IdField| match &schema.id_map {
        Some(map) => mapped_id(map, sid).map(Cow::Owned),
        None => Ok(field.read(record)?.unwrap_or_default()),
    };
    let uid = id(sid, &schema.uid)?;
    let gid = match primary_sid {
        // A user with no primary group gets an empty gid, which the account rules report.
        None if schema.id_map.is_some() => Cow::default(),
        _ => id(primary_sid, &schema.user_gid)?,
    };
    let gecos = record.first(&schema.gecos);
    let mut login = login::read(record, extras.lockout, schema.zero_never_expires);
    login.filtered_out = extras.filtered_out;
    Ok(push(Body::User(User {
        name,
        aliases,
        uid: &uid,
        gid: &gid,
        gecos: gecos.unwrap_or_else(|| names(record, "cn").0),
        home: record.first(&schema.home),
        shell: record.first(&schema.shell),
        ageing: ageing(schema, record),
        primary_sid: &primary_sid.map(Sid::to_bytes).unwrap_or_default(),
        login,
        ssh_keys: sorted(values_of(record, &schema.ssh_keys)),
        hosts: sorted(record.values(&schema.host)),
        services: sorted(record.values(&schema.service)),
        anchor: &anchor(schema, record),
        ..User::default()
    })))
}

fn group<T>(schema: &Schema, record: &Record, push: impl FnOnce(Body) -> T) -> Usable<T> {
    let (name, aliases) = names(record, &schema.search(Class::Group).name);
    let sid = record.value("objectSid").filter(|_| schema.is_ad());
    let group_type = record.number("groupType").unwrap_or(SECURITY_ENABLED);
    let distribution = group_type & SECURITY_ENABLED == 0;
    let is_built_in = sid.is_some_and(|sid| Sid::from_bytes(sid).is_none());
    let is_hidden = distribution || (is_built_in && schema.group_gid.domain.is_none());
    let gid = match &schema.id_map {
        _ if is_hidden => None,
        Some(map) => Some(mapped_id(map, sid.and_then(Sid::from_bytes))?.into()),
        None if schema.has_member_dns() || schema.dialect != Dialect::Rfc2307 => {
            schema.group_gid.read(record)?
        }
        None => Some(schema.group_gid.read(record)?.unwrap_or_default()),
    };
    // Where one attribute holds both kinds of member, the form of each value tells them apart.
    let is_mixed = schema.has_mixed_members();
    let mut members = Vec::new();
    let mut squeezed_members = Vec::new();
    for member in values_of(record, schema.member_name.as_slice()) {
        if !(is_mixed && member.contains(&b'=')) {
            members.push(member);
            // The server's matching ignores stray spaces, and so gives that user the group.
            squeezed_members.extend(squeezed(member));
        }
    }
    members.extend(squeezed_members.iter().map(Vec::as_slice));
    let mut member_dns = dn::NormalList::default();
    for member in values_of(record, &schema.member_dn) {
        if member.contains(&b'=') {
            member_dns.push(dn::without_unique_id(member));
        }
    }
    Ok(push(Body::Group(Group {
        name,
        aliases,
        gid: gid.as_deref(),
        members: sorted(members),
        member_dns: sorted(member_dns.take()),
        sid: sid.unwrap_or_default(),
        distribution,
        anchor: &anchor(schema, record),
        ..Group::default()
    })))
}

/// What an ID view names the account by. It is empty without `[source.ipa]`.
fn anchor(schema: &Schema, record: &Record) -> Vec<u8> {
    if !schema.is_ipa {
        return Vec::new();
    }
    let id = record.value(views::UNIQUE_ID).unwrap_or_default();
    id.to_ascii_lowercase()
}

fn netgroup<T>(schema: &Schema, record: &Record, push: impl FnOnce(Body) -> T) -> T {
    let (name, _) = names(record, &schema.search(Class::Netgroup).name);
    let nested = Vec::from_iter(record.values(&schema.member_netgroup).map(netgroup_name));
    let nested = nested.iter().map(|name| &name[..]);
    let members = &sorted(record.values(&schema.triple).chain(nested)).join(&b' ');
    push(Body::Netgroup(Netgroup { name, members }))
}

/// A nested netgroup is given by its name, or, as sssd allows, by its DN.
fn netgroup_name(value: &[u8]) -> Cow<'_, [u8]> {
    let is_dn =
        value.contains(&b'=') && dn::parent(value).is_some_and(|(_, name)| !name.is_empty());
    match dn::rdn(value).next() {
        Some((_, name)) if is_dn => name,
        _ => Cow::Borrowed(value),
    }
}

/// A line of an automount map. In both schemas a map is an entry, and each of its lines is an entry
/// right below it.
fn automount<T>(
    schema: &Schema,
    record: &Record,
    extras: &Extras,
    push: impl FnOnce(Body) -> T,
) -> Usable<T> {
    let first_of = |names: &[String]| names.iter().find_map(|name| record.value(name));
    let value = first_of(&schema.mount_value).ok_or(INCOMPLETE)?;
    let key: &[u8] = match first_of(&schema.mount_key).ok_or(INCOMPLETE)? {
        b"/" => b"*",
        // FreeIPA keeps its keys unique by adding the name of a direct map.
        key if key.starts_with(b"/- ") => b"/-",
        key => key,
    };
    let (parent_type, parent_name) = dn::parent(&record.dn).unwrap_or_default();
    // A `nisObject` names its map itself, which counts where its parent is named in another way.
    let map = match record.value("nisMapName") {
        Some(name) if !parent_type.eq_ignore_ascii_case(b"nisMapName") => name,
        _ => extras.map_name.as_deref().unwrap_or(&parent_name),
    };
    Ok(push(Body::Automount(Automount { map, key, value })))
}

fn mapped_id(map: &IdMap, sid: Option<Sid>) -> Usable<Vec<u8>> {
    let id = map.id(sid.ok_or(NO_SID)?).ok_or(NO_ID)?;
    Ok(id.to_string().into_bytes())
}

fn values_of<'a>(record: &'a Record, attributes: &'a [String]) -> impl Iterator<Item = &'a [u8]> {
    attributes.iter().flat_map(|name| record.values(name))
}

pub(crate) fn sorted<'a>(values: impl IntoIterator<Item = &'a [u8]>) -> Vec<&'a [u8]> {
    let mut values = Vec::from_iter(values);
    // A long list is often in order but for its latest values, and this sort is quick on that.
    values.sort();
    values.dedup();
    values
}

/// The value that is in the RDN, or else the first, and then the others.
fn names<'a>(record: &'a Record, attribute: &str) -> (&'a [u8], Vec<&'a [u8]>) {
    if record.values(attribute).count() < 2 {
        return (record.value(attribute).unwrap_or_default(), Vec::new());
    }
    let mut values = Vec::from_iter(record.values(attribute));
    let mut chosen = None;
    for (its_type, named) in dn::rdn(&record.dn) {
        if chosen.is_none() && its_type.eq_ignore_ascii_case(attribute.as_bytes()) {
            chosen = values.iter().position(|value| is_same_name(value, &named));
        }
    }
    let name = values[chosen.unwrap_or(0)];
    values.retain(|value| *value != name);
    (name, sorted(values))
}

fn password_hash<'a>(schema: &Schema, record: &'a Record) -> Option<&'a [u8]> {
    let crypted = |value: &'a [u8]| {
        let (scheme, hash) = value.split_first_chunk::<7>()?;
        (scheme.eq_ignore_ascii_case(b"{crypt}") && !hash.is_empty()).then_some(hash)
    };
    let passwords = record.values(schema.password.as_ref()?);
    passwords.filter_map(crypted).min()
}

/// `None` for a user with no need of a shadow record.
fn ageing(schema: &Schema, record: &Record) -> Option<[i64; 7]> {
    const EXPIRY: usize = 5;
    if !schema.shadow {
        return None;
    }
    let mut fields = SHADOW.map(|attribute| record.number(attribute).unwrap_or(-1).max(-1));
    let ends = [
        login::shadow_expiry(record, schema.zero_never_expires),
        record.number("accountExpires").and_then(expiry_day),
    ];
    fields[EXPIRY] = ends.into_iter().flatten().min().unwrap_or(-1);
    if fields == [-1; 7] && password_hash(schema, record).is_none() {
        return None;
    }
    Some(fields)
}

/// From `accountExpires` to days since 1970. It rounds down, so that no account outlasts its end.
fn expiry_day(account_expires: i64) -> Option<i64> {
    let seconds = timestamp::windows(account_expires)?;
    Some((seconds / timestamp::DAY).max(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_is_the_one_in_the_rdn_or_else_the_first() {
        let (e77, ana) = (&b"e77"[..], &b"ana"[..]);
        for values in [[("uid", e77), ("UID", ana)], [("uid", ana), ("uid", e77)]] {
            let record = |dn| Record::sample(dn, &values);
            assert_eq!(names(&record("uid=E77,dc=org"), "uid"), (e77, vec![ana]));
            assert_eq!(names(&record("cn=e77,dc=org"), "uid").0, values[0].1);
        }
    }

    #[test]
    fn names_that_are_not_utf_8_are_told_apart() {
        let values = [("uid", &b"a\xe4"[..]), ("uid", b"a\xe9")];
        let record = Record::sample(r"uid=a\e9,dc=org", &values);
        assert_eq!(names(&record, "uid").0, b"a\xe9");
    }

    #[test]
    fn uuids_are_read_in_the_forms_of_three_servers() {
        let bytes = *b"0123456789abcdef";
        for form in [
            &bytes[..],
            b"30313233-3435-3637-3839-616263646566",
            b"30313233-34353637-38396162-63646566",
        ] {
            assert_eq!(uuid(form), Some(bytes));
        }
        assert_eq!(uuid(b"3031"), None);
    }

    #[test]
    fn account_expiry_becomes_a_day() {
        let noon_on_2_january_2020 = 132_224_400_000_000_000;
        assert_eq!(expiry_day(noon_on_2_january_2020), Some(18263));
        assert_eq!([0, i64::MAX, 1].map(expiry_day), [None, None, Some(1)]);
    }
}
