//! Runs the account phase of a PAM service, as sshd does for a login by key.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::{mem, ptr};

use anyhow::{Context, Result, ensure};
use bincode::{Decode, Encode};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

const SUCCESS: c_int = 0;
const BUF_ERR: c_int = 5;
const NEW_AUTHTOK_REQD: c_int = 12;
const SILENT: c_int = 0x8000;

/// What the account phase says of a user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub enum AccountResult {
    Admitted,
    MustChangePassword,
    Refused,
}

/// libpam's `struct pam_conv`.
#[repr(C)]
struct Conversation {
    function: unsafe extern "C" fn(c_int, *const c_void, *mut *mut c_void, *mut c_void) -> c_int,
    data: *mut c_void,
}

type Start = unsafe extern "C" fn(
    *const c_char,
    *const c_char,
    *const Conversation,
    *mut *mut c_void,
) -> c_int;
/// The type of `pam_acct_mgmt` and of `pam_end`.
type Step = unsafe extern "C" fn(*mut c_void, c_int) -> c_int;

/// One login's handle. The modules of its service stay loaded while it exists.
pub struct Transaction {
    handle: *mut c_void,
    account: Step,
    end: Step,
}

impl Transaction {
    /// Reads the service's stack and loads its modules. It runs none of them.
    pub fn start(service: &str, user: &[u8]) -> Result<Self> {
        // SAFETY: libpam is made to be loaded into any process.
        let library = unsafe { Library::open(Some("libpam.so.0"), RTLD_NOW | RTLD_GLOBAL) };
        let library = mem::ManuallyDrop::new(library.context("cannot load libpam")?);
        // SAFETY: those are these functions' types, and the library is never unloaded.
        let (start, account, end) = unsafe {
            (
                *library.get::<Start>(b"pam_start")?,
                *library.get::<Step>(b"pam_acct_mgmt")?,
                *library.get::<Step>(b"pam_end")?,
            )
        };
        let (name, user) = (CString::new(service)?, CString::new(user)?);
        let conversation = Conversation {
            function: answer_nothing,
            data: ptr::null_mut(),
        };
        let mut handle = ptr::null_mut();
        // SAFETY: every pointer is valid, and libpam copies what the first three point to.
        let code = unsafe { start(name.as_ptr(), user.as_ptr(), &conversation, &mut handle) };
        ensure!(
            code == SUCCESS,
            "libpam cannot read the stack of {service} (error {code}); mend it in /etc/pam.d"
        );
        Ok(Self {
            handle,
            account,
            end,
        })
    }

    pub fn account(&self) -> AccountResult {
        // SAFETY: the handle is live.
        match unsafe { (self.account)(self.handle, SILENT) } {
            SUCCESS => AccountResult::Admitted,
            NEW_AUTHTOK_REQD => AccountResult::MustChangePassword,
            _ => AccountResult::Refused,
        }
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and is not used again.
        unsafe { (self.end)(self.handle, SUCCESS) };
    }
}

/// Takes any messages, and gives an empty response to each.
unsafe extern "C" fn answer_nothing(
    count: c_int,
    _messages: *const c_void,
    responses: *mut *mut c_void,
    _data: *mut c_void,
) -> c_int {
    /// A response is a pointer and an int.
    const RESPONSE_SIZE: usize = 2 * size_of::<usize>();
    // SAFETY: libpam gives a pointer that is valid for writing, and frees the responses.
    let empty = unsafe {
        *responses = libc::calloc(count as usize, RESPONSE_SIZE);
        *responses
    };
    if empty.is_null() { BUF_ERR } else { SUCCESS }
}

/// Whether this process has loaded a library with this file name.
pub fn is_loaded(file_name: &str) -> bool {
    unsafe extern "C" fn has_name(
        library: *mut libc::dl_phdr_info,
        _size: usize,
        ending: *mut c_void,
    ) -> c_int {
        // SAFETY: glibc describes a loaded library, whose name is a C string. `ending` points to
        // the caller's `String`.
        let (path, ending) = unsafe {
            (
                CStr::from_ptr((*library).dlpi_name),
                &*ending.cast::<String>(),
            )
        };
        path.to_bytes().ends_with(ending.as_bytes()).into()
    }
    let mut ending = format!("/{file_name}");
    // SAFETY: the callback has the type that glibc expects, and `ending` outlasts the call.
    unsafe { libc::dl_iterate_phdr(Some(has_name), (&raw mut ending).cast()) == 1 }
}
