//! Whether logins may still bypass an old tool's PAM module, for our module and the commands alike.

use core::ffi::{CStr, c_int};

use nsswarm_proto::old_tool::digest::{self, Digests};
use nsswarm_proto::old_tool::record::{self, Line};
use nsswarm_proto::old_tool::{OldTool, is_for_root_alone, is_snippet};
use nsswarm_proto::paths::{BIND_REFUSED, PAM_RECORD};

use crate::files::{self, Path};
use crate::sys::{self, Fd};

/// The folders in which some distribution's libpam looks for modules.
pub const MODULE_FOLDERS: [&str; 8] = [
    "/usr/lib/x86_64-linux-gnu/security",
    "/usr/lib/aarch64-linux-gnu/security",
    "/usr/lib64/security",
    "/usr/lib/security",
    "/lib/x86_64-linux-gnu/security",
    "/lib/aarch64-linux-gnu/security",
    "/lib64/security",
    "/lib/security",
];

/// Why a bypass has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// The tool's access settings are not those that `enable` compared.
    SettingsChanged,
    /// The directory refuses our bind, or our head's, and the tool is there to be asked.
    BindRefused,
}

/// `None` while the bypass holds.
pub fn why_ended(tool: OldTool) -> Option<End> {
    if have_settings_changed(tool) {
        return Some(End::SettingsChanged);
    }
    // An old module with no daemon refuses everybody.
    let is_refused = sys::stat(BIND_REFUSED).is_some();
    (is_refused && is_installed(tool) && is_running(tool)).then_some(End::BindRefused)
}

/// A process that may not read the files, such as a screen locker, sees no change. It has asked for
/// a password, and so meets the old module anyway.
pub fn have_settings_changed(tool: OldTool) -> bool {
    let (recorded, present) = match (recorded_digest(tool), digests(tool)) {
        (Ok(recorded), Ok(present)) => (recorded, present),
        (Err(libc::EACCES), _) | (_, Err(libc::EACCES)) => return false,
        _ => return true,
    };
    if present.contains(digest::EMPTY) || recorded.is_some_and(|digest| present.contains(digest)) {
        return false;
    }
    // Removing the tool's package takes the main file away, and may leave snippets behind.
    sys::stat(tool.main_file()).is_some() || is_running(tool)
}

/// The digest of the settings that `enable` compared.
fn recorded_digest(tool: OldTool) -> Result<Option<u64>, c_int> {
    let Some((mut text, _)) = files::read(PAM_RECORD)? else {
        return Ok(None);
    };
    Ok(record::lines(text.rest()).find_map(|line| match line {
        Line::Compared(compared, digest) if compared == tool => Some(digest),
        _ => None,
    }))
}

/// The digests of the tool's present files, or the error number of a failed read.
pub fn digests(tool: OldTool) -> Result<Digests, c_int> {
    let mut digests = match files::read(tool.main_file())? {
        Some((mut text, _)) => Digests::new(tool, text.rest()),
        None => Digests::new(tool, b""),
    };
    if let Some(folder) = tool.snippet_folder() {
        add_snippets(folder, &mut digests)?;
    }
    Ok(digests)
}

fn add_snippets(folder: &CStr, digests: &mut Digests) -> Result<(), c_int> {
    let mut last = None;
    while let Some(path) = files::next_in(folder, last.as_ref(), is_snippet)? {
        if let Some((mut text, about)) = files::read(path.as_c_str())? {
            let is_private = is_for_root_alone(about.st_uid, about.st_gid, about.st_mode);
            digests.add_snippet(path.as_c_str().to_bytes(), text.rest(), is_private);
        }
        last = Some(path);
    }
    Ok(())
}

/// Whether the tool's PAM module is installed.
pub fn is_installed(tool: OldTool) -> bool {
    let Some(module) = tool.pam_module() else {
        return false;
    };
    let path = |folder: &str| Path::of(&[folder.as_bytes(), b"/", module.as_bytes()]);
    let mut paths = MODULE_FOLDERS.into_iter().map(path);
    paths.any(|path| sys::stat(path.as_c_str()).is_some())
}

/// Whether the tool's daemon listens for its PAM module, however busy it is. This does not wait.
pub fn is_running(tool: OldTool) -> bool {
    let Some(path) = tool.pam_socket() else {
        return false;
    };
    let connected = Fd::nonblocking_socket().map(|socket| socket.connect(path));
    !matches!(connected, Some(Err(libc::ENOENT | libc::ECONNREFUSED)))
}
