//! Whether this node's nsswitch.conf and PAM stacks still use nsswarm, as far as any user can tell.
//! An upgrade or a configuration manager may undo what `nsswarm enable` did. `nsswarm doctor` looks
//! much more closely.

use std::fs;

use super::nsswitch::{Nsswitch, WARM, before};

const PAM_FOLDER: &str = "/etc/pam.d";

/// Whether users or groups are looked up without nsswarm.
pub fn nsswitch_is_wrong() -> bool {
    !Nsswitch::load().is_ok_and(|file| file.reaches("passwd", WARM) && file.reaches("group", WARM))
}

pub fn has_pam_module() -> bool {
    names(&pam_files(), "pam_warm.so")
}

/// Whether pam_warm.so is missing where it is needed: beside the directory's own module, which may
/// let a barred user in while the directory is down, or wherever nsswarm `has_rules` on who may log
/// in.
pub fn pam_is_wrong(has_rules: bool) -> bool {
    let files = pam_files();
    let is_needed = has_rules || names(&files, "pam_sss.so") || names(&files, "pam_ldap.so");
    is_needed && !names(&files, "pam_warm.so")
}

/// The text of every stack. A name with a dot is a copy that some tool has left.
fn pam_files() -> String {
    let mut text = String::new();
    for file in fs::read_dir(PAM_FOLDER).into_iter().flatten().flatten() {
        if !file.file_name().as_encoded_bytes().contains(&b'.') {
            text += &String::from_utf8_lossy(&fs::read(file.path()).unwrap_or_default());
            text.push('\n');
        }
    }
    text
}

/// Whether a line of the account phase calls this module.
fn names(files: &str, module: &str) -> bool {
    files.lines().any(|line| {
        let mut words = before(line, '#').split_whitespace();
        let phase = words.next().unwrap_or_default().trim_start_matches('-');
        phase.eq_ignore_ascii_case("account")
            && words.any(|word| word.rsplit('/').next() == Some(module))
    })
}
