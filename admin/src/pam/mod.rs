//! Places `pam_warm.so` in this host's PAM stacks, and judges the stacks. `docs/login.md` explains
//! the lines.
//!
//! The *old module* is the directory's own, pam_sss or pam_ldap. It goes on checking passwords.

pub mod audit;
pub mod debian;
pub mod edit;
pub mod fault;
mod line;
pub mod old_modules;
mod pam_files;
pub mod placing;
mod plan;
mod record;
mod scope;
pub mod self_test;
mod simulate;
mod stack;
pub(crate) mod test_stacks;

use std::path::Path;

use nsswarm_host::access::bypass::MODULE_FOLDERS;

pub(crate) use self::pam_files::outdated_copies;
pub use self::plan::Plan;
pub(crate) use self::plan::{OLD_MODULES, Treatment};
pub use self::stack::Stacks;

pub const FOLDER: &str = "/etc/pam.d";
/// Where libpam looks for a file, in order.
pub(crate) const SEARCH_PATH: [&str; 3] = [FOLDER, "/usr/lib/pam.d", "/usr/etc/pam.d"];
pub const MODULE: &str = "pam_warm.so";
/// The argument by which our module refuses a name that resolves nowhere.
const MUST_RESOLVE: &str = "must_resolve";

/// What a line must say for libpam to load our module: its name, or else its whole path. `None` if
/// it is not installed.
pub(crate) fn module_path() -> Option<String> {
    let has = |folder: &str, module| Path::new(folder).join(module).is_file();
    let installed = MODULE_FOLDERS
        .into_iter()
        .find(|folder| has(folder, MODULE))?;
    // libpam searches the folder of its own modules. Beside another, `lib` is for 32-bit programs.
    let mut searched = MODULE_FOLDERS.to_vec();
    searched.retain(|folder| has(folder, "pam_unix.so"));
    if searched
        .iter()
        .any(|folder| !folder.ends_with("/lib/security"))
    {
        searched.retain(|folder| !folder.ends_with("/lib/security"));
    }
    if searched.iter().all(|folder| has(folder, MODULE)) {
        return Some(MODULE.to_owned());
    }
    Some(format!("{installed}/{MODULE}"))
}

/// Whether libpam finds our module by this word of a line.
pub(crate) fn libpam_can_load(word: &str) -> bool {
    match word {
        MODULE => module_path().is_some_and(|found| found == MODULE),
        path => Path::new(path).is_file(),
    }
}

/// Says so if no stack judges a login by SSH, with the cure after a semicolon.
pub fn sshd_warning() -> Option<&'static str> {
    crate::sshd::skips_pam().then_some(
        "sshd does not use PAM, so neither [access] nor a block stops a key in ~/.ssh/authorized_keys; \
         set `UsePAM yes` in its configuration, and reload sshd",
    )
}

#[cfg(test)]
mod tests;
