//! What nsswarm 0.1.0 did keeps working. `scripts/tool` builds that release from the repository's history, and these
//! tests run it beside today's build. The upgrade of its packages is tested in `package/upgrade.rs`.

mod commands;
mod configuration;
mod directory;
mod durable;
mod fleet;
mod metrics;
mod module;
mod version;
