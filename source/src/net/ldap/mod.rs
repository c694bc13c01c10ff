//! A small LDAP client (RFC 4511): connecting, binding and searching. It knows nothing of accounts.
//!
//! An [`Endpoint`] opens a [`Connection`], which sends a [`Query`] and yields each [`Reply`]. A
//! server may send anything, even before TLS has begun. So a message's size is checked from its
//! header, its lists are counted before they are stored, and no part of the decoder calls itself.

mod ber;
mod bind;
pub(crate) mod code;
mod connection;
mod control;
mod discovery;
mod endpoint;
mod inbox;
mod record;
mod reply;
mod request;
mod server;
#[cfg(test)]
mod tests;

pub(crate) use self::connection::{Connection, SearchId};
pub use self::control::{Control, page_cookie};
pub(crate) use self::control::{PERSISTENT_SEARCH, SyncInfo, SyncState};
pub use self::endpoint::Endpoint;
pub use self::inbox::Inbox;
pub(crate) use self::record::Range;
pub use self::record::Record;
pub use self::reply::{Body, LdapResult, Message, Reply};
pub(crate) use self::request::{Query, Scope};
