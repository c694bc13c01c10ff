//! The four functions of libpam that the module calls.
//!
//! They are looked up in the libpam that the process has loaded. So the module builds without
//! libpam's headers, needs no library but glibc, and works where libpam's symbols are not global,
//! as when a program has opened it by `dlopen`.

#![allow(unsafe_code)]

use core::ffi::{CStr, c_char, c_int, c_void};
use core::mem::transmute;
use core::ptr::{NonNull, null, null_mut};

use nsswarm_proto::name::MAX_NAME;

// Before glibc 2.34, dlopen is not in libc itself.
#[link(name = "dl")]
unsafe extern "C" {}

/// The items that hold the names of the service and of the user.
const PAM_SERVICE: c_int = 1;
const PAM_USER: c_int = 2;

/// The results that the module gives, by their numbers in Linux-PAM.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum Code {
    Success = 0,
    SystemError = 4,
    PermissionDenied = 6,
    UserUnknown = 10,
    AccountExpired = 13,
    Ignore = 25,
}

type GetItem = unsafe extern "C" fn(*mut c_void, c_int, *mut *const c_void) -> c_int;
type GetData = unsafe extern "C" fn(*mut c_void, *const c_char, *mut *const c_void) -> c_int;
type SetData =
    unsafe extern "C" fn(*mut c_void, *const c_char, *mut c_void, *const c_void) -> c_int;
type Syslog = unsafe extern "C" fn(*mut c_void, c_int, *const c_char, ...);

/// One login's `pam_handle_t`, for the length of one call into the module.
pub struct Handle {
    raw: *mut c_void,
    get_item: GetItem,
    get_data: GetData,
    set_data: SetData,
    syslog: Syslog,
}

impl Handle {
    /// # Safety
    /// `raw` is the handle that libpam has passed to the running entry point, and the result does
    /// not outlive that call.
    pub unsafe fn new(raw: *mut c_void) -> Option<Self> {
        // SAFETY: the name is a C string, and with RTLD_NOLOAD nothing is loaded or run.
        let library =
            unsafe { libc::dlopen(c"libpam.so.0".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        let library = NonNull::new(library)?.as_ptr();
        // SAFETY: the library is open, and the name is a C string.
        let find = |name: &CStr| NonNull::new(unsafe { libc::dlsym(library, name.as_ptr()) });
        let found = [
            c"pam_get_item",
            c"pam_get_data",
            c"pam_set_data",
            c"pam_syslog",
        ]
        .map(find);
        // SAFETY: this drops only our own count on libpam, which stays loaded since it is our
        // caller.
        unsafe { libc::dlclose(library) };
        let [get_item, get_data, set_data, syslog] = found;
        // SAFETY: each function has the type that libpam's headers declare for it.
        unsafe {
            Some(Self {
                raw,
                get_item: transmute::<NonNull<c_void>, GetItem>(get_item?),
                get_data: transmute::<NonNull<c_void>, GetData>(get_data?),
                set_data: transmute::<NonNull<c_void>, SetData>(set_data?),
                syslog: transmute::<NonNull<c_void>, Syslog>(syslog?),
            })
        }
    }

    /// The name of the user who logs in, if the program or an earlier module has set it.
    pub fn user(&self) -> Option<&CStr> {
        self.name(PAM_USER)
    }

    /// The name of the service, such as `sshd`.
    pub fn service(&self) -> &[u8] {
        self.name(PAM_SERVICE).map_or(b"", CStr::to_bytes)
    }

    fn name(&self, item: c_int) -> Option<&CStr> {
        let mut name = null();
        // SAFETY: the handle is live, and `name` is valid for writing.
        let status = unsafe { (self.get_item)(self.raw, item, &mut name) };
        if status != Code::Success as c_int || name.is_null() {
            return None;
        }
        // SAFETY: both items are C strings, which libpam keeps until they are set again; the module
        // never sets them.
        Some(unsafe { CStr::from_ptr(name.cast()) })
    }

    /// Leaves a mark for the later phases of this login. False if libpam has no memory for it.
    pub fn set_mark(&self, name: &CStr) -> bool {
        // SAFETY: the handle is live, and libpam copies the name. There is no data, and so no
        // function to free it.
        let status = unsafe { (self.set_data)(self.raw, name.as_ptr(), null_mut(), null()) };
        status == Code::Success as c_int
    }

    pub fn has_mark(&self, name: &CStr) -> bool {
        let mut data = null();
        // SAFETY: the handle is live, the name is a C string, and `data` is valid for writing.
        let status = unsafe { (self.get_data)(self.raw, name.as_ptr(), &mut data) };
        status == Code::Success as c_int
    }

    /// Logs the refusal to syslog. The name comes from whoever logs in, so its control characters
    /// are replaced.
    pub fn log_refusal(&self, user: &[u8], reason: &str) {
        let mut shown = [0_u8; MAX_NAME + 1];
        for (place, &byte) in shown.iter_mut().zip(user).take(MAX_NAME) {
            *place = if byte.is_ascii_control() { b'?' } else { byte };
        }
        let format = c"refused %s: %.*s".as_ptr();
        // SAFETY: the handle is live, `shown` ends in a NUL, and the reason is read only up to its
        // length.
        unsafe {
            (self.syslog)(
                self.raw,
                libc::LOG_NOTICE,
                format,
                shown.as_ptr(),
                reason.len() as c_int,
                reason.as_ptr(),
            );
        }
    }
}
