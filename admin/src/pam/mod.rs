//! Places `pam_warm.so` in this host's PAM stacks, and judges the stacks. `docs/login.md` explains
//! the lines.
//!
//! The *old module* is the directory's own, pam_sss or pam_ldap. It goes on checking passwords.

pub mod audit;
pub mod debian;
pub mod edit;
mod line;
pub mod placing;
mod plan;
mod stack;

use std::path::Path;

pub use self::plan::Plan;
pub(crate) use self::plan::{OLD_MODULES, Treatment};
pub use self::stack::Stacks;

pub(crate) use self::stack::FOLDERS;

pub const FOLDER: &str = "/etc/pam.d";
pub const MODULE: &str = "pam_warm.so";

/// Whether our module is in a folder where libpam looks.
pub(crate) fn is_installed() -> bool {
    let multiarch = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    let has_module = |folder| Path::new(folder).join("security").join(MODULE).is_file();
    has_module(multiarch.as_str()) || has_module("/usr/lib64") || has_module("/usr/lib")
}

#[cfg(test)]
mod tests;
