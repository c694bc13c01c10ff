//! The name or id by which somebody asks for an account.

use super::entries::{Body, Packed};
use super::text::is_same_name;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum AccountKey {
    User(Vec<u8>),
    Uid(u32),
    Group(Vec<u8>),
    Gid(u32),
}

impl AccountKey {
    /// Whether `entry` may be this account. Case is ignored, since the account rules may fold it.
    pub fn names(&self, entry: Packed) -> bool {
        let is_called = |wanted: &[u8]| {
            let (name, aliases) = entry.names();
            is_same_name(name, wanted) || aliases.iter().any(|alias| is_same_name(alias, wanted))
        };
        match (self, entry.decode().body) {
            (Self::User(name), Body::User(_)) | (Self::Group(name), Body::Group(_)) => {
                is_called(name)
            }
            (Self::Uid(uid), Body::User(user)) => user.uid == uid.to_string().as_bytes(),
            (Self::Gid(gid), Body::Group(group)) => group.gid == Some(gid.to_string().as_bytes()),
            _ => false,
        }
    }
}
