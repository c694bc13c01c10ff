//! FreeIPA's ID views: which one this host has, and its overrides.

use std::borrow::Cow;
use std::collections::BTreeSet;

use nsswarm_core::entries::{Body, Entries, EntryKind, Override, Packed, Target, Terms};
use nsswarm_core::text::printable;
use nsswarm_core::{AccountKey, Failure};

use super::filter::{self, equals};
use super::ids::IdField;
use super::mapping::sorted;
use super::objects::shown_classes;
use super::reader::Reader;
use super::schema::{Class, Schema};
use super::session::Session;
use super::{Result, errors};
use crate::net::ldap::{Query, Record, Scope, code};

pub(crate) const FILTER: &str = "(objectClass=ipaOverrideAnchor)";
/// Names the account that an override changes, as `:IPA:DOMAIN:UNIQUE_ID` or `:SID:SID`.
pub(crate) const ANCHOR: &str = "ipaAnchorUUID";
pub(crate) const UNIQUE_ID: &str = "ipaUniqueID";
pub(crate) const ATTRIBUTES: [&str; 7] = [
    "uid",
    "cn",
    "uidNumber",
    "gidNumber",
    "gecos",
    "homeDirectory",
    "loginShell",
];
pub(crate) const SSH_KEY: &str = "ipaSshPubKey";
const ASSIGNED_VIEW: &str = "ipaAssignedIDView";

/// With `[source.ipa]`, asks which view the host has, and has the session search that.
pub(crate) async fn choose(session: &mut Session<'_>) -> Result<()> {
    let Some(ipa) = &session.directory.config.ipa else {
        return Ok(());
    };
    let names = match &ipa.hostname {
        Some(name) => vec![name.clone()],
        None => nsswarm_host::own_names::find().names,
    };
    let by_name = Vec::from_iter(names.iter().map(|name| equals("fqdn", name.as_bytes())));
    let base = format!("cn=computers,cn=accounts,{}", session.base);
    let query = Query {
        base: &base,
        scope: Scope::Subtree,
        filter: &filter::and("(objectClass=ipaHost)", &filter::any_of(&by_name)),
        attributes: &["fqdn", ASSIGNED_VIEW],
    };
    // The view of each of the names, if a host has that name.
    let mut views = vec![None; names.len()];
    let mut keep = |record: Record| {
        let fqdn = record.value("fqdn").unwrap_or_default();
        let is_named = |name: &String| name.as_bytes().eq_ignore_ascii_case(fqdn);
        if let Some(place) = names.iter().position(is_named) {
            let view = record.value(ASSIGNED_VIEW).map(String::from_utf8_lossy);
            views[place] = Some(view.map(Cow::into_owned));
        }
        Ok(())
    };
    session.restart_deadline();
    let result = session.search(query, &mut keep).await?;
    if !result.is_complete() && result.outcome.code != code::NO_SUCH_OBJECT {
        return Err(errors::stopped(&base, session.remote, &result));
    }
    let Some(view) = views.into_iter().flatten().next() else {
        let who = session.remote.endpoint.reader();
        return Err(Failure::rejected(format!(
            "the server shows {} no host {} under {base}, so its ID view is unknown; enrol this host or set hostname \
             in [source.ipa], set keytab or bind_dn in [source], and make base FreeIPA's suffix",
            who.unwrap_or("anonymous clients"),
            printable(names.join(" or "))
        )));
    };
    session.view = view;
    Ok(())
}

/// The unique id of the account that an override changes. `None` for a trusted domain's account.
pub(crate) fn anchor_in(record: &Record) -> Option<Vec<u8>> {
    let anchor = record.value(ANCHOR)?.to_ascii_lowercase();
    let mut parts = anchor
        .strip_prefix(b":ipa:")?
        .splitn(2, |&byte| byte == b':');
    parts.nth(1).filter(|id| !id.is_empty()).map(Vec::from)
}

/// Hands `push` the override in `record`.
pub(crate) fn read<T>(schema: &Schema, record: &Record, push: impl FnOnce(Body) -> T) -> Result<T> {
    let is_of_group = shown_classes(record)?.has_any_class(&["ipaGroupOverride"]);
    // The account rules report an id that is no number.
    let id = |field: &IdField| {
        let as_found = || record.value(&field.attribute).map(Cow::Borrowed);
        field.read(record).unwrap_or_else(|_| as_found())
    };
    let (uid, gid) = (id(&schema.view_uid), id(&schema.view_gid));
    let anchor = anchor_in(record);
    let mut change = Override {
        target: anchor.as_deref().map_or(Target::Nobody, Target::Anchor),
        is_of_group,
        gid: gid.as_deref(),
        ..Override::default()
    };
    if is_of_group {
        change.name = record.first("cn");
    } else {
        change.name = record.first("uid");
        change.uid = uid.as_deref();
        change.gecos = record.first("gecos");
        change.home = record.first("homeDirectory");
        change.shell = record.first("loginShell");
        if !schema.ssh_keys.is_empty() {
            change.ssh_keys = sorted(record.values(SSH_KEY));
        }
    }
    Ok(push(Body::Override(change)))
}

/// For a lookup, reads the accounts to which the view gives the name or the id in `key`. With
/// `is_served`, those to which it did so are read too, or noted as deleted.
pub(crate) async fn read_accounts_called(
    reader: &mut Reader<'_>,
    key: &AccountKey,
    is_served: bool,
) -> Result<()> {
    if reader.session.view.is_none() {
        return Ok(());
    }
    let (class, filters) = match key {
        AccountKey::User(name) => (Class::User, vec![equals("uid", name)]),
        AccountKey::Group(name) => (Class::Group, vec![equals("cn", name)]),
        AccountKey::Uid(uid) => (Class::User, reader.schema.view_uid.filters(*uid)),
        AccountKey::Gid(gid) => (Class::Group, reader.schema.view_gid.filters(*gid)),
    };
    reader.read_any(Class::Override, filters).await?;
    let read = reader.results.fetched.entries.packed();
    let mut anchors = BTreeSet::from_iter(read.filter_map(target_of).map(Vec::from));
    let known = reader.session.known;
    if let (AccountKey::User(name) | AccountKey::Group(name), true) = (key, is_served) {
        for entry in known.of_kind(EntryKind::Override) {
            if let Body::Override(change) = entry.decode().body
                && change.is_of_group == (class == Class::Group)
                && change.name.is_some_and(|it| it.eq_ignore_ascii_case(name))
            {
                anchors.extend(target_of(entry).map(Vec::from));
            }
        }
    }
    let filters = anchors.iter().map(|anchor| equals(UNIQUE_ID, anchor));
    reader.read_any(class, filters.collect()).await?;
    let mut missing = with_anchors(known, &anchors, anchor_of);
    missing.retain(|entry| entry.key().first() == Some(&(class as u8)));
    reader.note_deleted(missing);
    Ok(())
}

/// For a lookup, reads the overrides of the accounts that it has read, and notes those that are gone.
pub(crate) async fn read_overrides(reader: &mut Reader<'_>) -> Result<()> {
    if !reader.schema.is_ipa {
        return Ok(());
    }
    let read = reader.results.fetched.entries.packed();
    let anchors = BTreeSet::from_iter(read.filter_map(anchor_of).map(Vec::from));
    // The domain in an anchor need not be the one that the suffix spells.
    let ending = |id: &Vec<u8>| filter::ends_with(ANCHOR, &[b":", &id[..]].concat());
    let filters = anchors.iter().map(ending).collect();
    reader.read_any(Class::Override, filters).await?;
    reader.note_deleted(with_anchors(reader.session.known, &anchors, target_of));
    Ok(())
}

/// The known overrides of these accounts.
pub(crate) fn known_overrides<'a>(known: &'a Entries, accounts: &[Packed]) -> Vec<Packed<'a>> {
    let anchors = accounts.iter().copied().filter_map(anchor_of);
    with_anchors(known, &anchors.map(Vec::from).collect(), target_of)
}

/// The known entries in which `anchor_in` finds one of `anchors`.
fn with_anchors<'a>(
    known: &'a Entries,
    anchors: &BTreeSet<Vec<u8>>,
    anchor_in: fn(Packed<'_>) -> Option<&[u8]>,
) -> Vec<Packed<'a>> {
    let mut found = known.matching(&Terms::of(anchors.iter().map(Vec::as_slice)));
    found.retain(|&entry| anchor_in(entry).is_some_and(|anchor| anchors.contains(anchor)));
    found
}

/// The anchor of a user or group.
fn anchor_of(entry: Packed<'_>) -> Option<&[u8]> {
    let anchor = match entry.decode().body {
        Body::User(user) => user.anchor,
        Body::Group(group) => group.anchor,
        _ => return None,
    };
    (!anchor.is_empty()).then_some(anchor)
}

/// The anchor that an override names.
fn target_of(entry: Packed<'_>) -> Option<&[u8]> {
    match entry.decode().body {
        Body::Override(Override {
            target: Target::Anchor(anchor),
            ..
        }) => Some(anchor),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_anchor_of_freeipas_own_names_an_account() {
        let anchor = |value: &[u8]| anchor_in(&Record::sample("cn=a", &[(ANCHOR, value)]));
        assert_eq!(anchor(b":IPA:example.org:AB-12").unwrap(), b"ab-12");
        for value in [":SID:S-1-5-21-1-2-3-500", ":IPA:example.org:", ":IPA:", ""] {
            assert_eq!(anchor(value.as_bytes()), None);
        }
    }
}
