//! This host's accounts, and the one that the packaged daemon runs as.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::unistd::{self, Gid, User};

use super::nss::Module;

pub const NAME: &str = "nsswarm";

/// The uid that a name resolves to through nsswitch.conf. The name may be in any encoding.
pub fn uid_of(name: &[u8]) -> Option<u32> {
    let name = CString::new(name).ok()?;
    let mut user = std::mem::MaybeUninit::uninit();
    let mut strings = vec![0; 1 << 20];
    let mut found = std::ptr::null_mut();
    // SAFETY: each pointer is valid for the size given. `found` stays null, or points to `user`
    // once that is filled.
    unsafe {
        let (buffer, size) = (strings.as_mut_ptr(), strings.len());
        libc::getpwnam_r(name.as_ptr(), user.as_mut_ptr(), buffer, size, &mut found);
        found.as_ref().map(|user| user.pw_uid)
    }
}

/// Whether `user`, with their local groups, may read `path`. The kernel decides, so that ACLs
/// count. Only root can ask.
pub fn can_read(user: &User, path: &Path) -> io::Result<bool> {
    passes_test(user, "-r", path)
}

/// As [`can_read`], for running a program.
pub fn can_run(user: &User, path: &Path) -> io::Result<bool> {
    passes_test(user, "-x", path)
}

/// Whether the shell's `test` with this flag succeeds for `user`.
fn passes_test(user: &User, flag: &str, path: &Path) -> io::Result<bool> {
    let (uid, gid) = (user.uid, user.gid);
    // Not getgrouplist, which would wait for any network service that is still in nsswitch.conf.
    let local = Module::load("files").and_then(|mut files| files.groups_of(user.name.as_bytes()));
    let local = local.unwrap_or_default().unwrap_or_default();
    let groups = Vec::from_iter(local.into_iter().map(Gid::from_raw));
    let become_user = move || {
        unistd::setgroups(&groups)?;
        unistd::setgid(gid)?;
        Ok(unistd::setuid(uid)?)
    };
    let mut test = Command::new("/bin/sh");
    test.args(["-c", r#"test "$0" "$1""#, flag]).arg(path);
    // SAFETY: between fork and exec this makes three system calls, and neither allocates nor takes
    // a lock.
    unsafe { test.pre_exec(become_user) };
    Ok(test.status()?.success())
}
