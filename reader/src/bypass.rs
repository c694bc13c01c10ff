//! Whether logins may still bypass an old tool's PAM module, for our module and the commands alike.

use core::ffi::{CStr, c_int};

use nsswarm_proto::old_tool::{Digest, OldTool};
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
pub fn end(tool: OldTool) -> Option<End> {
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
    let (recorded, present) = match (recorded_digest(tool), digest(tool)) {
        (Ok(recorded), Ok(present)) => (recorded, present),
        (Err(libc::EACCES), _) | (_, Err(libc::EACCES)) => return false,
        _ => return true,
    };
    if present == Digest::EMPTY || Some(present) == recorded {
        return false;
    }
    // Removing the tool's package takes the main file away, and may leave snippets behind.
    sys::stat(tool.main_file()).is_some() || is_running(tool)
}

/// The digest in the line `compared TOOL DIGEST` of the record.
fn recorded_digest(tool: OldTool) -> Result<Option<u64>, c_int> {
    let Some((mut text, _)) = files::read(PAM_RECORD)? else {
        return Ok(None);
    };
    for line in text.rest().split(|&byte| byte == b'\n') {
        let mut words = line.split(|&byte| byte == b' ');
        if words.next() == Some(b"compared") && words.next().and_then(OldTool::named) == Some(tool)
        {
            let digits = str::from_utf8(words.next().unwrap_or_default());
            return Ok(digits.ok().and_then(|digits| digits.parse().ok()));
        }
    }
    Ok(None)
}

/// The digest of the tool's present files, or the error number of a failed read.
pub fn digest(tool: OldTool) -> Result<u64, c_int> {
    let mut digest = Digest::new(tool);
    if let Some((mut text, _)) = files::read(tool.main_file())? {
        digest.add_file(text.rest(), false);
    }
    if let Some(folder) = tool.snippet_folder() {
        add_snippets(folder, &mut digest)?;
    }
    Ok(digest.finish())
}

fn add_snippets(folder: &CStr, digest: &mut Digest) -> Result<(), c_int> {
    let is_snippet = |name: &[u8]| name.ends_with(b".conf") && !name.starts_with(b".");
    let mut last = None;
    while let Some(path) = files::next_in(folder, last.as_ref(), is_snippet)? {
        if let Some((mut text, mode)) = files::read(path.as_c_str())? {
            digest.add_file(text.rest(), mode & libc::S_IROTH != 0);
        }
        last = Some(path);
    }
    Ok(())
}

/// Whether the tool's PAM module is installed.
pub fn is_installed(tool: OldTool) -> bool {
    let path = |folder: &str| Path::join(folder.as_bytes(), tool.module().as_bytes());
    let mut paths = MODULE_FOLDERS.into_iter().map(path);
    paths.any(|path| sys::stat(path.as_c_str()).is_some())
}

/// Whether the tool's daemon listens, however busy it is. This does not wait.
pub fn is_running(tool: OldTool) -> bool {
    let connected = Fd::nonblocking_socket().map(|socket| socket.connect(tool.socket()));
    !matches!(connected, Some(Err(libc::ENOENT | libc::ECONNREFUSED)))
}
