//! Whose files and replies the module takes.

use core::ffi::CStr;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use crate::sys;

const FIRST_LOGIN_UID: u32 = 1000;
/// How an owner from outside looks in a user namespace.
const UNMAPPED: u32 = 65534;
const NONE: u32 = u32::MAX;

/// The owner last accepted.
static OWNER: AtomicU32 = AtomicU32::new(NONE);

/// Whether `uid` owns the daemon's folder. A privileged process may later change its root to a tree
/// that a user can write, as FTP servers do, so the owner may not change to an account that a
/// person logs in to.
pub fn owns(uid: u32, folder: &CStr) -> bool {
    let known = OWNER.load(Relaxed);
    let plausible = known == NONE || uid == known || uid < FIRST_LOGIN_UID || uid == UNMAPPED;
    let owns = plausible && sys::stat(folder).is_some_and(|folder| folder.st_uid == uid);
    // An owner who is a person stays known while the hashes, in another folder, are root's.
    if owns && !(FIRST_LOGIN_UID..NONE).contains(&known) {
        OWNER.store(uid, Relaxed);
    }
    owns
}

/// The same for the process behind the socket, which may also be root. Spares the `stat` where it
/// can.
pub fn is_daemon(uid: u32, folder: &CStr) -> bool {
    if uid == 0 {
        let _ = OWNER.compare_exchange(NONE, 0, Relaxed, Relaxed);
    }
    uid == 0 || uid == OWNER.load(Relaxed) || owns(uid, folder)
}
