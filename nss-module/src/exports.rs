//! glibc's entry points.
//!
//! Each relies on the contract of NSS: a name is a C string, `buffer` is writable for `size` bytes, and every other
//! pointer is valid and used by nobody else during the call.

#![allow(unsafe_code)]

use core::ffi::{CStr, c_char, c_int, c_long};
use core::slice;

use libc::{gid_t, group, passwd, spwd, uid_t};
use nsswarm_proto::name::MAX_NAME;
use nsswarm_proto::record::Record;
use nsswarm_proto::{Key, Table};

use crate::fill::{self, Buffer};
use crate::netgroup::Walk;
use crate::{Error, Result, enumerate, resolve, sys};

/// `enum nss_status`.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    TryAgain = -2,
    Unavailable = -1,
    NotFound = 0,
    Success = 1,
    Return = 2,
}

/// Runs `work` and leaves errno as it was. A failure's code goes to `error` last, since that is usually errno itself.
///
/// # Safety
/// `error` is null or valid for writing.
#[inline]
unsafe fn conclude(error: *mut c_int, work: impl FnOnce() -> Result<()>) -> Status {
    let errno = sys::errno();
    let result = work();
    sys::set_errno(errno);
    let (status, code) = match result {
        Ok(()) => return Status::Success,
        Err(Error::NotFound) => (Status::NotFound, libc::ENOENT),
        Err(Error::TooSmall) => (Status::TryAgain, libc::ERANGE),
        Err(Error::NoMemory) => (Status::TryAgain, libc::ENOMEM),
        Err(Error::Unavailable) => (Status::Unavailable, libc::ENOENT),
    };
    if !error.is_null() {
        // SAFETY: by this function's contract.
        unsafe { error.write(code) };
    }
    status
}

/// # Safety
/// `start` is null or valid for writing `size` bytes.
unsafe fn borrow<'a>(start: *mut c_char, size: usize) -> &'a mut Buffer {
    if start.is_null() {
        return &mut [];
    }
    // SAFETY: by this function's contract; the bytes may be uninitialised, as the type allows.
    unsafe { slice::from_raw_parts_mut(start.cast(), size.min(isize::MAX as usize)) }
}

/// Some callers pass a name that lies in the buffer, as in `getpwnam(getpwuid(uid)->pw_name)` with one buffer, so it is
/// copied. `None` if no account can have it.
///
/// # Safety
/// `name` is null or a C string.
unsafe fn copy_name(name: *const c_char, copy: &mut [u8; MAX_NAME]) -> Option<&[u8]> {
    // SAFETY: by this function's contract.
    let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) })?.to_bytes();
    let copy = copy.get_mut(..name.len())?;
    copy.copy_from_slice(name);
    Some(copy)
}

enum Wanted {
    Name(*const c_char),
    Id(u32),
    Next,
}

/// What the `get*_r` functions share.
///
/// # Safety
/// The contract of NSS.
#[inline]
unsafe fn get<T>(
    (table, fill): (Table, impl Fn(Record, &mut Buffer) -> Result<T>),
    wanted: Wanted,
    (out, buffer, size, error): (*mut T, *mut c_char, usize, *mut c_int),
) -> Status {
    let work = || {
        let mut name_copy;
        let key = match wanted {
            Wanted::Name(name) => {
                name_copy = [0; MAX_NAME];
                // SAFETY: by this function's contract.
                Some(Key::Name(unsafe { copy_name(name, &mut name_copy) }.ok_or(Error::NotFound)?))
            }
            Wanted::Id(id) => Some(Key::Id(id)),
            Wanted::Next => None,
        };
        // SAFETY: by this function's contract, and the name is no longer borrowed.
        let buffer = unsafe { borrow(buffer, size) };
        let entry = match key {
            Some(key) => resolve::lookup(table, key, size, |record| fill(record, buffer)),
            None => enumerate::next(table, |record| fill(record, buffer)),
        }?;
        // SAFETY: by this function's contract.
        unsafe { out.write(entry) };
        Ok(())
    };
    // SAFETY: by this function's contract.
    unsafe { conclude(error, work) }
}

fn reset(table: Table) -> Status {
    let errno = sys::errno();
    enumerate::reset(table);
    sys::set_errno(errno);
    Status::Success
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _nss_warm_getpwnam_r(
    name: *const c_char,
    out: *mut passwd,
    buffer: *mut c_char,
    size: usize,
    error: *mut c_int,
) -> Status {
    // SAFETY: the contract of NSS.
    unsafe { get((Table::Users, fill::passwd), Wanted::Name(name), (out, buffer, size, error)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _nss_warm_getpwuid_r(
    uid: uid_t,
    out: *mut passwd,
    buffer: *mut c_char,
    size: usize,
    error: *mut c_int,
) -> Status {
    // SAFETY: the contract of NSS.
    unsafe { get((Table::Users, fill::passwd), Wanted::Id(uid), (out, buffer, size, error)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _nss_warm_getpwent_r(
    out: *mut passwd,
    buffer: *mut c_char,
    size: usize,
    error: *mut c_int,
) -> Status {
    // SAFETY: the contract of NSS.
    unsafe { get((Table::Users, fill::passwd), Wanted::Next, (out, buffer, size, error)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _nss_warm_getgrnam_r(
    name: *const c_char,
    out: *mut group,
    buffer: *mut c_char,
    size: usize,
    error: *mut c_int,
) -> Status {
    // SAFETY: the contract of NSS.
    unsafe { get((Table::Groups, fill::group), Wanted::Name(name), (out, buffer, size, error)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _nss_warm_getgrgid_r(
    gid: gid_t,
    out: *mut group,
    buffer: *mut c_char,
    size: usize,
    error: *mut c_int,
) -> Status {
    // SAFETY: the contract of NSS.
    unsafe { get((Table::Groups, fill::group), Wanted::Id(gid), (out, buffer, size, error)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _nss_warm_getgrent_r(
    out: *mut group,
    buffer: *mut c_char,
    size: usize,
    error: *mut c_int,
) -> Status {
    // SAFETY: the contract of NSS.
    unsafe { get((Table::Groups, fill::group), Wanted::Next, (out, buffer, size, error)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _nss_warm_getspnam_r(
    name: *const c_char,
    out: *mut spwd,
    buffer: *mut c_char,
    size: usize,
    error: *mut c_int,
) -> Status {
    // SAFETY: the contract of NSS.
    unsafe { get((Table::Shadow, fill::shadow), Wanted::Name(name), (out, buffer, size, error)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _nss_warm_getspent_r(
    out: *mut spwd,
    buffer: *mut c_char,
    size: usize,
    error: *mut c_int,
) -> Status {
    // SAFETY: the contract of NSS.
    unsafe { get((Table::Shadow, fill::shadow), Wanted::Next, (out, buffer, size, error)) }
}

#[unsafe(no_mangle)]
extern "C" fn _nss_warm_setpwent() -> Status {
    reset(Table::Users)
}

#[unsafe(no_mangle)]
extern "C" fn _nss_warm_endpwent() -> Status {
    reset(Table::Users)
}

#[unsafe(no_mangle)]
extern "C" fn _nss_warm_setgrent() -> Status {
    reset(Table::Groups)
}

#[unsafe(no_mangle)]
extern "C" fn _nss_warm_endgrent() -> Status {
    reset(Table::Groups)
}

#[unsafe(no_mangle)]
extern "C" fn _nss_warm_setspent() -> Status {
    reset(Table::Shadow)
}

#[unsafe(no_mangle)]
extern "C" fn _nss_warm_endspent() -> Status {
    reset(Table::Shadow)
}

/// Appends the user's groups but `skip` to a malloc'ed array, of which `used` of `capacity` places are taken. A `limit`
/// above zero caps its length.
#[unsafe(no_mangle)]
unsafe extern "C" fn _nss_warm_initgroups_dyn(
    user: *const c_char,
    skip: gid_t,
    used: &mut c_long,
    capacity: &mut c_long,
    array: &mut *mut gid_t,
    limit: c_long,
    error: *mut c_int,
) -> Status {
    let limit = if limit > 0 { limit } else { c_long::MAX };
    let work = || {
        let name_copy = &mut [0; MAX_NAME];
        // SAFETY: the contract of NSS.
        let name = unsafe { copy_name(user, name_copy) }.ok_or(Error::NotFound)?;
        // `used` moves only at the end, since a read of the mapping may be discarded.
        *used = resolve::lookup(Table::Members, Key::Name(name), usize::MAX, |record| {
            let mut end = *used;
            for gid in record.gids().filter(|&gid| gid != skip) {
                if end >= limit {
                    break;
                }
                if end >= *capacity {
                    let larger = (end + 1).saturating_mul(2).min(limit);
                    // SAFETY: the array came from malloc, and the caller frees whichever one we leave it.
                    let moved = unsafe { libc::realloc(array.cast(), larger as usize * size_of::<gid_t>()) };
                    if moved.is_null() {
                        return Err(Error::NoMemory);
                    }
                    (*array, *capacity) = (moved.cast(), larger);
                }
                // SAFETY: `end` is below the array's capacity.
                unsafe { array.add(end as usize).write(gid) };
                end += 1;
            }
            Ok(end)
        })?;
        Ok(())
    };
    // SAFETY: the contract of NSS.
    unsafe { conclude(error, work) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _nss_warm_setnetgrent(name: *const c_char, walk: &mut Walk) -> Status {
    let name_copy = &mut [0; MAX_NAME];
    // SAFETY: the contract of NSS. This call has no place for an error code.
    unsafe {
        let name = copy_name(name, name_copy);
        conclude(core::ptr::null_mut(), || walk.begin(name.ok_or(Error::NotFound)?))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _nss_warm_getnetgrent_r(
    walk: &mut Walk,
    buffer: *mut c_char,
    size: usize,
    error: *mut c_int,
) -> Status {
    let mut more = true;
    // SAFETY: the contract of NSS.
    let status = unsafe {
        let buffer = borrow(buffer, size);
        conclude(error, || walk.step(buffer).map(|stepped| more = stepped))
    };
    // Only RETURN makes glibc go on to the nested netgroups.
    if more { status } else { Status::Return }
}

#[unsafe(no_mangle)]
extern "C" fn _nss_warm_endnetgrent(walk: &mut Walk) -> Status {
    walk.end();
    Status::Success
}
