//! The `nsswarm` program. `docs/architecture.md` describes its parts, and the one way in which they import each other.

pub mod admin;
pub mod bundle;
pub mod commands;
pub mod config;
mod daemon;
mod engine;
mod history;
pub mod host;
mod metrics;
pub mod miss;
pub mod model;
pub mod net;
pub mod publish;
mod replica;
pub mod serve;
pub mod source;
pub mod tables;
