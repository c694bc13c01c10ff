//! The local account that the packaged daemon runs as.

#![allow(unsafe_code)]

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::unistd::{self, Gid, User};

use super::nss::Module;

pub const NAME: &str = "nsswarm";

/// Whether `user`, with their local groups, may read `path`. The kernel decides, so that ACLs count. Only root can ask.
pub fn can_read(user: &User, path: &Path) -> io::Result<bool> {
    let (uid, gid) = (user.uid, user.gid);
    // Not getgrouplist, which would wait for any network service that is still in nsswitch.conf.
    let local = Module::load("files").and_then(|mut files| files.groups_of(user.name.as_bytes()));
    let groups: Vec<_> = local
        .into_iter()
        .flatten()
        .flatten()
        .map(Gid::from_raw)
        .collect();
    let become_user = move || {
        Ok(unistd::setgroups(&groups)
            .and(unistd::setgid(gid))
            .and(unistd::setuid(uid))?)
    };
    let mut test = Command::new("/bin/sh");
    test.args(["-c", r#"test -r "$0""#]).arg(path);
    // SAFETY: between fork and exec this makes three system calls, and neither allocates nor takes a lock.
    unsafe { test.pre_exec(become_user) };
    Ok(test.status()?.success())
}
