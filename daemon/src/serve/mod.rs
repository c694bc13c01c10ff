//! The daemon's listeners. They know the snapshot, and nothing of sources.

pub mod door;
pub mod http;
pub mod nscd;
pub mod socket;
