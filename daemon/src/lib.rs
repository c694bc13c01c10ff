//! The `nsswarm` program. `docs/architecture.md` describes its parts, and the one way in which they import each other.

pub mod bundle;
pub mod commands;
mod daemon;
mod engine;
mod history;
mod metrics;
pub mod miss;
pub mod order;
pub mod publish;
pub mod serve;
