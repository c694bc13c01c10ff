//! Has sssd fetch an account again, whatever its cache holds. Only root may.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_uint};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr;

use libloading::os::unix::{Library, RTLD_NOW};

/// sssd's `SSS_NSS_EX_FLAG_NO_CACHE`.
const NO_CACHE: u32 = 1;
const TIMEOUT_MS: c_uint = 5000;
/// sssd stores what it has fetched even if the answer does not fit.
const BUFFER_SIZE: usize = 1 << 16;

/// The type of `sss_nss_getpwnam_timeout` and its kin.
type Lookup<Raw> = unsafe extern "C" fn(
    *const c_char,
    *mut Raw,
    *mut c_char,
    usize,
    *mut *mut Raw,
    u32,
    c_uint,
) -> c_int;
type GroupList =
    unsafe extern "C" fn(*const c_char, u32, *mut u32, *mut c_int, u32, c_uint) -> c_int;

/// sssd's own client library.
pub struct SssdCache(ManuallyDrop<Library>);

impl SssdCache {
    /// `None` if sssd is not installed.
    pub fn open() -> Option<Self> {
        // SAFETY: the library is made to be loaded into any process.
        let library = unsafe { Library::open(Some("libsss_nss_idmap.so.0"), RTLD_NOW) };
        Some(Self(ManuallyDrop::new(library.ok()?)))
    }

    /// Fetches a user and their groups. Returns whether sssd knows the name.
    pub fn refresh_user(&self, name: &[u8]) -> bool {
        let Ok(name) = CString::new(name) else {
            return false;
        };
        // SAFETY: this function fills a passwd.
        let is_found = unsafe { self.look_up::<libc::passwd>("sss_nss_getpwnam_timeout", &name) };
        let (mut gid, mut count) = (0, 1);
        // SAFETY: that is this function's type, the name is a C string, and `gid` is one slot.
        unsafe {
            if let Ok(group_list) = self.0.get::<GroupList>(b"sss_nss_getgrouplist_timeout") {
                group_list(
                    name.as_ptr(),
                    gid,
                    &mut gid,
                    &mut count,
                    NO_CACHE,
                    TIMEOUT_MS,
                );
            }
        }
        is_found
    }

    pub fn refresh_group(&self, name: &[u8]) {
        if let Ok(name) = CString::new(name) {
            // SAFETY: this function fills a group.
            unsafe { self.look_up::<libc::group>("sss_nss_getgrnam_timeout", &name) };
        }
    }

    /// Returns whether the name is found.
    ///
    /// # Safety
    /// `function` has the type `Lookup<Raw>`.
    unsafe fn look_up<Raw>(&self, function: &str, name: &CStr) -> bool {
        let mut raw = MaybeUninit::<Raw>::zeroed();
        let mut buffer = vec![0; BUFFER_SIZE];
        let (raw, buffer) = (raw.as_mut_ptr(), buffer.as_mut_ptr());
        let mut found = ptr::null_mut();
        // SAFETY: by the caller's promise, and each pointer is valid for the size given.
        unsafe {
            if let Ok(lookup) = self.0.get::<Lookup<Raw>>(function.as_bytes()) {
                lookup(
                    name.as_ptr(),
                    raw,
                    buffer,
                    BUFFER_SIZE,
                    &mut found,
                    NO_CACHE,
                    TIMEOUT_MS,
                );
            }
        }
        !found.is_null()
    }
}
