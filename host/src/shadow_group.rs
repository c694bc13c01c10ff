//! Shares a private file with the group that may read /etc/shadow.
//!
//! On Debian a screen locker checks a password through `unix_chkpwd`, which runs with that group
//! and not as root. The daemon is no member, so it cannot give its files to the group. But the
//! owner of a file may name any group in its ACL.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use xattr::FileExt;

/// The tags of a POSIX ACL's entries, and its version, as the kernel stores them.
const OWNER: u16 = 0x01;
const OWNING_GROUP: u16 = 0x04;
const NAMED_GROUP: u16 = 0x08;
const MASK: u16 = 0x10;
const OTHERS: u16 = 0x20;
const VERSION: u32 = 2;

const READ: u32 = 0o4;
const ENTER: u32 = 0o1;

/// Lets the group read a file, or enter a folder. Where there is no such group, or the file system
/// has no ACLs, it stays private.
pub fn share(file: &File) {
    let (Ok(shadow), Ok(about)) = (fs::metadata("/etc/shadow"), file.metadata()) else {
        return;
    };
    if shadow.gid() == 0 || (shadow.mode() >> 3) & READ == 0 {
        return;
    }
    let granted = if about.is_dir() { ENTER } else { READ };
    let [owner, group, others] = [6, 3, 0].map(|shift| (about.mode() >> shift) & 0o7);
    let mut acl = VERSION.to_le_bytes().to_vec();
    for (tag, permissions, id) in [
        (OWNER, owner, u32::MAX),
        (OWNING_GROUP, group, u32::MAX),
        (NAMED_GROUP, granted, shadow.gid()),
        (MASK, group | granted, u32::MAX),
        (OTHERS, others, u32::MAX),
    ] {
        acl.extend(tag.to_le_bytes());
        acl.extend((permissions as u16).to_le_bytes());
        acl.extend(id.to_le_bytes());
    }
    let _ = file.set_xattr("system.posix_acl_access", &acl);
}
