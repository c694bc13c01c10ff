//! Keeps the gids that overrides replace. Sudo rules go by the directory's own gids, which an
//! amended entry no longer has.

use super::amendments::Draft;
use crate::entries::{Body, Object, ObjectClass};

/// A note of the account's gid in the directory, if an override has given it another.
pub(super) fn note<'a>(draft: &Draft<'a>) -> Option<Object<'a>> {
    if !draft.has("gid") {
        return None;
    }
    let (attribute, name, gid) = match (draft.found.entry.decode().body, &draft.entry.body) {
        (Body::User(own), Body::User(amended)) => ("user", amended.name, own.gid),
        (Body::Group(own), _) => ("group", own.name, own.gid.unwrap_or_default()),
        _ => return None,
    };
    Some(Object {
        class: ObjectClass::DirectoryGid,
        attributes: vec![(attribute, vec![name]), ("gid", vec![gid])],
    })
}
