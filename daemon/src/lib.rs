//! The `nsswarm` program. Data moves one way: `source`, `accounts`, `refresh`, `publish`, `serve`.

pub mod accounts;
pub mod bundle;
pub mod cache;
pub mod client;
pub mod commands;
pub mod config;
mod daemon;
mod doctor;
pub mod import;
mod metrics;
mod miss;
pub mod nsswitch;
pub mod paths;
mod publish;
mod refresh;
mod replace;
pub mod report;
pub mod serve;
pub mod source;
mod store;
mod sync;
mod system;
pub mod text;
mod verify;
mod worker;

pub use self::system::glibc;
