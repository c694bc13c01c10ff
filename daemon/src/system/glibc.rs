//! The C library that this program has loaded.

#![allow(unsafe_code)]

use std::ffi::CStr;

/// Whether running programs notice an edit of nsswitch.conf.
pub fn rereads_nsswitch() -> bool {
    // SAFETY: glibc returns a static C string.
    let version = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_string_lossy();
    version.split('.').map(|number| number.parse().unwrap_or(0)).ge([2_u32, 33])
}
