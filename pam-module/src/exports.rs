//! libpam's entry points.
//!
//! Each relies on the contract of PAM: the handle is live, and `argv` points to `argc` C strings.

#![allow(unsafe_code)]

use core::ffi::{CStr, c_char, c_int, c_void};

use crate::libpam::{Code, Handle};
use crate::{Locals, Task, Unresolved, bypass, cover, decide, mark_authenticated};

const PTHREAD_CANCEL_DISABLE: c_int = 1;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, old: *mut c_int) -> c_int;
}

/// Runs one phase. syslog is a cancellation point, and a cancellation must not unwind through Rust
/// frames.
///
/// # Safety
/// `raw` is the handle that libpam has passed to the running entry point.
unsafe fn run(raw: *mut c_void, phase: impl FnOnce(&Handle) -> Code) -> Code {
    let mut state = 0;
    // SAFETY: `state` is valid for writing.
    unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut state) };
    // SAFETY: by this function's contract; the handle is dropped before the call ends.
    let code = match unsafe { Handle::new(raw) } {
        Some(handle) => phase(&handle),
        None => Code::SystemError,
    };
    // SAFETY: `state` is valid for writing.
    unsafe { pthread_setcancelstate(state, &mut state) };
    code
}

/// What a line's arguments ask for.
///
/// # Safety
/// `argv` points to `argc` C strings.
unsafe fn task(argc: c_int, argv: *const *const c_char) -> Task {
    let count = usize::try_from(argc).unwrap_or(0);
    // SAFETY: by this function's contract.
    let mut arguments = (0..count).map(|index| unsafe { CStr::from_ptr(*argv.add(index)) });
    arguments
        .find_map(Task::named)
        .unwrap_or(Task::Decide(Unresolved::Ignore))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pam_sm_acct_mgmt(
    raw: *mut c_void,
    _flags: c_int,
    argc: c_int,
    argv: *const *const c_char,
) -> Code {
    // SAFETY: the contract of PAM.
    unsafe {
        match task(argc, argv) {
            Task::Decide(unresolved) => run(raw, |handle| decide(handle, unresolved)),
            Task::Bypass => run(raw, |handle| bypass(handle, Locals::ReachIt)),
            Task::Cover(tool) => run(raw, |handle| cover(handle, tool)),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pam_sm_authenticate(
    raw: *mut c_void,
    _flags: c_int,
    _argc: c_int,
    _argv: *const *const c_char,
) -> Code {
    // SAFETY: the contract of PAM.
    unsafe { run(raw, mark_authenticated) }
}

#[unsafe(no_mangle)]
extern "C" fn pam_sm_setcred(
    _raw: *mut c_void,
    _flags: c_int,
    _argc: c_int,
    _argv: *const *const c_char,
) -> Code {
    Code::Ignore
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pam_sm_open_session(
    raw: *mut c_void,
    _flags: c_int,
    argc: c_int,
    argv: *const *const c_char,
) -> Code {
    // SAFETY: the contract of PAM.
    unsafe {
        if task(argc, argv) == Task::Bypass {
            run(raw, |handle| bypass(handle, Locals::BypassIt))
        } else {
            Code::Ignore
        }
    }
}

/// libpam jumps here as it did when the session was opened, whatever this returns. But a program
/// may also close a session by a handle that did not open it.
#[unsafe(no_mangle)]
unsafe extern "C" fn pam_sm_close_session(
    raw: *mut c_void,
    flags: c_int,
    argc: c_int,
    argv: *const *const c_char,
) -> Code {
    // SAFETY: the contract of PAM.
    unsafe { pam_sm_open_session(raw, flags, argc, argv) }
}
