//! What real directories hold, and the answers that sites get from them today.

mod active_directory;
mod changes;
mod common;
mod data;
mod nesting;
mod netgroups;
mod odd_servers;
mod scripted;
mod settings;
mod shadow;
