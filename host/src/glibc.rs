//! The C library that this program has loaded.

#![allow(unsafe_code)]

use std::ffi::CStr;

pub fn version() -> String {
    // SAFETY: glibc returns a static C string.
    let version = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) };
    version.to_string_lossy().into_owned()
}

/// Whether running programs notice an edit of nsswitch.conf.
pub fn rereads_nsswitch() -> bool {
    version()
        .split('.')
        .map(|number| number.parse().unwrap_or(0))
        .ge([2_u32, 33])
}
