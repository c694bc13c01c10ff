//! Signed bundles: a head node writes its snapshot into a folder, and other nodes read it from there by any route.
//!
//! The folder holds a small signed manifest, and compressed payloads that never change. Nothing between the head and
//! a node is trusted.

mod http;
pub mod keys;
pub mod manifest;
mod node;
pub mod payload;
mod publisher;

pub use self::node::{seed, servers};
pub use self::publisher::Publisher;

#[cfg(test)]
mod tests;
