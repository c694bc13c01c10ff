//! The edits that `enable` and `disable` make to nsswitch.conf.

pub mod file;

use nsswarm_core::config::{Config, Source};

pub use nsswarm_host::nsswitch::edit::{Memory, Plan};

/// Whether shadow records can arrive under this configuration. On a bundle node that is for the head to say.
pub fn may_serve_shadow(config: &Config) -> bool {
    config.accounts.shadow || matches!(config.source, Source::Bundle(_))
}

#[cfg(test)]
mod tests;
