//! From a server's record to an entry. The result depends on no order that the server chose.

use super::dn;
use super::record::Record;
use super::schema::{Kind, SHADOW, Schema};
use super::sid::{IdMap, Sid};
use crate::config::ldap::Schema as Dialect;
use crate::source::entries::{Body, Entry, Group, Netgroup, User};
use crate::source::{Failure, Fetched};

/// The bit of `groupType` that a mailing list lacks.
const SECURITY_ENABLED: i64 = 0x8000_0000;
const NO_SID: &str = "it has no objectSid of a domain account; let bind_dn read that attribute";
const NO_ID: &str = "its SID falls in an id range that another has taken; raise max or size in [source.id_ranges]";

/// The kind, since one entry may be both a user and a group, then the UUID or else a hash of the DN.
pub type Key = [u8; 17];

pub fn key(schema: &Schema, kind: Kind, record: &Record) -> Key {
    let mut key = [kind as u8; 17];
    match schema.uuids().iter().find_map(|attribute| uuid(record.value(attribute)?)) {
        Some(uuid) => key[1..].copy_from_slice(&uuid),
        None => key[1..].copy_from_slice(&blake3::hash(&dn::normal(&record.dn)).as_bytes()[..16]),
    }
    key
}

/// Reads 16 bytes, or their hex with any hyphens.
fn uuid(value: &[u8]) -> Option<[u8; 16]> {
    if let Ok(bytes) = value.try_into() {
        return Some(bytes);
    }
    let (mut bytes, mut digits) = ([0; 16], value.iter().copied().filter(|&digit| digit != b'-'));
    for byte in &mut bytes {
        *byte = dn::hex_pair([digits.next()?, digits.next()?])?;
    }
    digits.next().is_none().then_some(bytes)
}

/// Whether a search from FreeIPA's suffix has strayed into its second view of every account, or its staged and deleted
/// users. Netgroups are in the usual form only in that view.
pub fn is_freeipa_copy(schema: &Schema, kind: Kind, base: &[u8], record: &Record) -> bool {
    if schema.dialect != Dialect::Rfc2307bis || kind == Kind::Netgroup {
        return false;
    }
    let dn = dn::normal(&record.dn);
    let folders = [&b",cn=users,cn=compat,"[..], b",cn=groups,cn=compat,", b",cn=accounts,cn=provisioning,"];
    dn.strip_suffix(base).is_some_and(|above| folders.iter().any(|folder| above.ends_with(folder)))
}

/// Adds the record's entry to `fetched`.
pub fn add(
    schema: &Schema,
    kind: Kind,
    key: &Key,
    rank: u32,
    record: &Record,
    fetched: &mut Fetched,
) -> Result<(), Failure> {
    let link = if schema.has_links() && kind != Kind::Netgroup { dn::normal(&record.dn) } else { Vec::new() };
    let mut push = |body: Body<'_>| fetched.push(&Entry { key, origin: &record.dn, link: &link, rank, body });
    match kind {
        Kind::User => user(schema, record, &mut push)?,
        Kind::Group => group(schema, record, &mut push)?,
        Kind::Netgroup => netgroup(schema, record, &mut push)?,
    }
    if let Some(hash) = password_hash(schema, record).filter(|_| kind == Kind::User) {
        fetched.hashes.insert(key.to_vec(), hash.to_vec());
    }
    Ok(())
}

fn user<T>(schema: &Schema, record: &Record, push: impl FnOnce(Body) -> T) -> T {
    let (name, aliases) = names(record, &schema.search(Kind::User).name);
    let sid = schema.is_ad().then(|| Sid::from_bytes(record.value("objectSid")?)).flatten();
    let primary = sid.and_then(|sid| Some(Sid { rid: record.number("primaryGroupID")?, ..sid }));
    let mapped = schema.id_map.as_ref().map(|map| Ok((mapped_id(map, sid)?, mapped_id(map, primary))));
    let mapped = match mapped.transpose() {
        Ok(Some((_, Err(NO_ID)))) => return push(Body::Unusable(NO_ID)),
        Ok(ids) => ids.map(|(uid, gid)| (uid, gid.unwrap_or_default())),
        Err(reason) => return push(Body::Unusable(reason)),
    };
    let (uid, gid) = match &mapped {
        Some((uid, gid)) => (uid.as_bytes(), gid.as_bytes()),
        None => (record.value(&schema.uid).unwrap_or_default(), record.value(&schema.user_gid).unwrap_or_default()),
    };
    push(Body::User(User {
        name,
        aliases,
        uid,
        gid,
        gecos: record.value(&schema.gecos).unwrap_or_else(|| names(record, "cn").0),
        home: record.value(&schema.home),
        shell: record.value(&schema.shell),
        ageing: schema.shadow.then(|| ageing(schema, record)).flatten(),
        primary_sid: &primary.map(Sid::to_bytes).unwrap_or_default(),
    }))
}

fn group<T>(schema: &Schema, record: &Record, push: impl FnOnce(Body) -> T) -> T {
    let (name, aliases) = names(record, &schema.search(Kind::Group).name);
    let sid = record.value("objectSid");
    let distribution = record.number::<i64>("groupType").is_some_and(|bits| bits & SECURITY_ENABLED == 0);
    let built_in = sid.is_some_and(|sid| Sid::from_bytes(sid).is_none());
    let mapped;
    let gid = match &schema.id_map {
        _ if distribution || built_in => None,
        Some(map) => {
            mapped = match mapped_id(map, sid.and_then(Sid::from_bytes)) {
                Ok(gid) => gid,
                Err(reason) => return push(Body::Unusable(reason)),
            };
            Some(mapped.as_bytes())
        }
        None if schema.has_links() || schema.dialect != Dialect::Rfc2307 => record.value(&schema.group_gid),
        None => Some(record.value(&schema.group_gid).unwrap_or_default()),
    };
    let dns = schema.member_dn.iter().flat_map(|attribute| record.values(attribute)).filter(|dn| !dn.is_empty());
    let links: Vec<_> = dns.map(|dn| dn::normal(dn::without_unique_id(dn))).collect();
    push(Body::Group(Group {
        name,
        aliases,
        gid,
        members: sorted(schema.member_name.iter().flat_map(|attribute| record.values(attribute))),
        links: sorted(links.iter().map(Vec::as_slice)),
        sid: sid.unwrap_or_default(),
        distribution,
    }))
}

fn netgroup<T>(schema: &Schema, record: &Record, push: impl FnOnce(Body) -> T) -> T {
    let (name, _) = names(record, &schema.search(Kind::Netgroup).name);
    let members = sorted(record.values(&schema.triple).chain(record.values(&schema.member_netgroup))).join(&b' ');
    push(Body::Netgroup(Netgroup { name, members: &members }))
}

fn mapped_id(map: &IdMap, sid: Option<Sid>) -> Result<String, &'static str> {
    Ok(map.id(sid.ok_or(NO_SID)?).ok_or(NO_ID)?.to_string())
}

fn sorted<'a>(values: impl Iterator<Item = &'a [u8]>) -> Vec<&'a [u8]> {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    values.dedup();
    values
}

/// The value that is in the RDN, or else the least, and then the others.
fn names<'a>(record: &'a Record, attribute: &str) -> (&'a [u8], Vec<&'a [u8]>) {
    let mut values = record.values(attribute);
    if let (only, None) = (values.next(), values.next()) {
        return (only.unwrap_or_default(), Vec::new());
    }
    let mut values = sorted(record.values(attribute));
    let fold = |value: &[u8]| String::from_utf8_lossy(value).to_lowercase();
    let in_rdn = dn::rdn(&record.dn).find(|(kind, _)| kind.eq_ignore_ascii_case(attribute.as_bytes()));
    let chosen = in_rdn.and_then(|(_, named)| values.iter().position(|value| fold(value) == fold(&named)));
    (values.remove(chosen.unwrap_or(0)), values)
}

fn password_hash<'a>(schema: &Schema, record: &'a Record) -> Option<&'a [u8]> {
    let crypted = |value: &'a [u8]| {
        let (scheme, hash) = value.split_first_chunk::<7>()?;
        (scheme.eq_ignore_ascii_case(b"{crypt}") && !hash.is_empty()).then_some(hash)
    };
    record.values(schema.password.as_ref()?).filter_map(crypted).min()
}

/// `None` for a user with no need of a shadow record.
fn ageing(schema: &Schema, record: &Record) -> Option<[i64; 7]> {
    let mut fields = SHADOW.map(|attribute| record.number(attribute).unwrap_or(-1).max(-1));
    if let Some(day) = record.number("accountExpires").and_then(expiry_day) {
        fields[5] = if fields[5] > 0 { fields[5].min(day) } else { day };
    }
    (fields != [-1; 7] || password_hash(schema, record).is_some()).then_some(fields)
}

/// From tenths of a microsecond since 1601 to days since 1970. It rounds down, so that no account outlasts its end.
fn expiry_day(account_expires: i64) -> Option<i64> {
    const DAY: i64 = 24 * 3600 * 10_000_000;
    const DAYS_BEFORE_1970: i64 = 134_774;
    (1..i64::MAX).contains(&account_expires).then(|| (account_expires / DAY - DAYS_BEFORE_1970).max(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_is_the_one_in_the_rdn_in_any_order() {
        for values in [[("uid", &b"e77"[..]), ("UID", b"ana")], [("uid", b"ana"), ("uid", b"e77")]] {
            assert_eq!(names(&Record::sample("uid=E77,dc=org", &values), "uid"), (&b"e77"[..], vec![&b"ana"[..]]));
            assert_eq!(names(&Record::sample("cn=e77,dc=org", &values), "uid"), (&b"ana"[..], vec![&b"e77"[..]]));
        }
    }

    #[test]
    fn uuids_are_read_in_the_forms_of_three_servers() {
        let bytes = *b"0123456789abcdef";
        for form in [&bytes[..], b"30313233-3435-3637-3839-616263646566", b"30313233-34353637-38396162-63646566"] {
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
