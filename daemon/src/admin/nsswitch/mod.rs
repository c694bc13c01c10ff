//! The edits that `enable` and `disable` make to nsswitch.conf.

mod edit;
pub mod file;

pub use self::edit::{Memory, Plan};

use crate::config::{Config, Source};

/// Whether shadow records can arrive under this configuration. On a bundle node that is for the head to say.
pub fn may_serve_shadow(config: &Config) -> bool {
    config.accounts.shadow || matches!(config.source, Source::Bundle(_))
}

#[cfg(test)]
mod tests;
