//! The lines of automount maps. In both schemas a map is an entry, and each of its lines is an
//! entry right below it.

use nsswarm_core::entries::{Automount, Body};

use super::dn;
use super::schema::Schema;
use crate::net::ldap::Record;

const INCOMPLETE: &str =
    "it lacks the key or the value of an automount line; check [source.automount.attributes]";

/// Hands the line to `push`.
pub(crate) fn line<T>(schema: &Schema, record: &Record, push: impl FnOnce(Body) -> T) -> T {
    let first_of = |attributes: &[String]| {
        attributes
            .iter()
            .find_map(|attribute| record.value(attribute))
    };
    let (Some(key), Some(value)) = (first_of(&schema.mount_key), first_of(&schema.mount_value))
    else {
        return push(Body::Unusable(INCOMPLETE));
    };
    let key: &[u8] = match key {
        b"/" => b"*",
        // FreeIPA keeps its keys unique by adding the name of a direct map.
        _ if key.starts_with(b"/- ") => b"/-",
        _ => key,
    };
    let (parent_type, parent_name) = dn::parent(&record.dn).unwrap_or_default();
    // A `nisObject` names its map itself, which counts where its parent is named in another way.
    let map = match record.value("nisMapName") {
        Some(name) if !parent_type.eq_ignore_ascii_case(b"nisMapName") => name,
        _ => &parent_name,
    };
    push(Body::Automount(Automount { map, key, value }))
}

/// Whether the line is in a FreeIPA location other than the default one, and `base` does not name
/// that location.
pub(crate) fn is_of_another_location(base: &[u8], record: &Record) -> bool {
    let dn = dn::normal(&record.dn);
    let parts: Vec<_> = dn.split(|&byte| byte == b',').collect();
    let [_line, map, location, b"cn=automount", ..] = parts[..] else {
        return false;
    };
    let is_named = dn::is_under(base, &parts[2..].join(&b','));
    map.starts_with(b"automountmapname=") && location != b"cn=default" && !is_named
}
