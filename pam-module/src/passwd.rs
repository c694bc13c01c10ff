//! Resolves a name through nsswitch.conf.

#![allow(unsafe_code)]

use core::ffi::CStr;
use core::mem::MaybeUninit;
use core::ptr::null_mut;

/// Room for a passwd line whose every field is as long as nsswarm allows.
const BUFFER_SIZE: usize = 256 << 10;

pub fn uid_of(name: &CStr) -> Option<u32> {
    let mut user = MaybeUninit::uninit();
    let mut found = null_mut();
    // SAFETY: the buffer has the size given, and is freed once, after its last use. `found` stays
    // null, or points to `user` once that is filled.
    unsafe {
        let buffer = libc::malloc(BUFFER_SIZE);
        if !buffer.is_null() {
            libc::getpwnam_r(
                name.as_ptr(),
                user.as_mut_ptr(),
                buffer.cast(),
                BUFFER_SIZE,
                &mut found,
            );
        }
        libc::free(buffer);
        found.as_ref().map(|user| user.pw_uid)
    }
}
