//! Signed bundles: a head writes its edition into a folder, and other nodes read it from there by
//! any route.
//!
//! The folder holds a small signed manifest, and files that never change: compressed payloads,
//! patches and the list of blocks. Nothing between the head and a node is trusted.

mod head;
mod http;
pub mod keys;
pub mod long_poll;
pub mod manifest;
mod mirror;
mod open;
mod patch;
pub mod payload;
pub(crate) mod place;
mod prune;
mod watch;

pub(crate) use self::head::{Bundle, Head, Signed};
pub(crate) use self::mirror::Published;
pub use self::mirror::{Held, Mirror, Offer};
pub use self::open::mirrors;
pub(crate) use self::open::{inspect_own_folder, seed};
pub(crate) use self::prune::has_bundle;

#[cfg(test)]
mod tests;
