//! The daemon's listeners. They know the snapshot, and nothing of sources.

mod connection;
pub mod door;
pub mod exporter;
mod http;
pub mod nscd;
pub mod socket;
