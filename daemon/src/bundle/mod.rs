//! Signed bundles: a head node writes its snapshot into a folder, and other nodes read it from there by any route.
//!
//! The folder holds a small signed manifest, and compressed payloads and patches that never change. Nothing between
//! the head and a node is trusted.

pub mod bell;
mod follower;
mod head;
mod http;
pub mod keys;
pub mod manifest;
mod mirror;
pub mod patch;
pub mod payload;
mod place;
mod prune;
mod step;
mod watch;

pub use self::follower::{Follower, Offer};
pub use self::head::{Head, HeadOutput, Signed};
pub use self::mirror::{Mirror, last_bundle, mirrors, seed};

#[cfg(test)]
mod tests;
