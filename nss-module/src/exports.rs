//! glibc's entry points.
//!
//! Each relies on the contract of NSS: a name is a C string, `buffer` is writable for `size` bytes,
//! and every other pointer is valid and used by nobody else during the call.

#![allow(unsafe_code)]

use core::ffi::{CStr, c_char, c_int, c_long};
use core::slice;

use libc::{gid_t, group, passwd, spwd, uid_t};
use nsswarm_proto::name::MAX_NAME;
use nsswarm_proto::record::Record;
use nsswarm_proto::{Key, Table};
use nsswarm_reader::{Error, Result, resolve, sys};

use crate::enumerate;
use crate::fill::{Buffer, Entry};
use crate::netgroup::Walk;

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

/// Runs `work` and leaves errno as it was.
fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    let errno = sys::errno();
    let result = work();
    sys::set_errno(errno);
    result
}

/// A failure's code goes to `error` last, since that is usually errno itself.
///
/// # Safety
/// `error` is null or valid for writing.
#[inline(always)]
unsafe fn conclude(result: Result<()>, error: *mut c_int) -> Status {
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

/// # Safety
/// `name` is null or a C string that outlives the result.
#[inline(always)]
unsafe fn bytes_of<'a>(name: *const c_char) -> &'a [u8] {
    if name.is_null() {
        return &[];
    }
    // SAFETY: by this function's contract.
    unsafe { CStr::from_ptr(name) }.to_bytes()
}

/// Where the caller wants an entry: the structure, the buffer with its size, and the error code.
type Place<T> = (*mut T, *mut c_char, usize, *mut c_int);

/// `None` for a key is the next entry of an enumeration.
///
/// # Safety
/// The contract of NSS, and `key` does not lie in the buffer.
#[inline(always)]
unsafe fn get<T: Entry>(key: Option<Key>, (out, buffer, size, error): Place<T>) -> Status {
    // SAFETY: by this function's contract.
    let buffer = unsafe { borrow(buffer, size) };
    // SAFETY: by this function's contract.
    let store = |entry| unsafe { out.write(entry) };
    // A shadow entry may take system calls for its hash.
    let quick = key.filter(|_| T::TABLE != Table::Shadow);
    let result = match quick {
        Some(key) => resolve::quickly(
            T::TABLE,
            key,
            #[inline(always)]
            |record| T::fill(record, buffer).map(store),
        ),
        None => None,
    };
    let result = result.unwrap_or_else(|| {
        let fill = &mut |record: Record| T::fill(record, buffer).map(store);
        keeping_errno(|| match key {
            Some(key) => resolve::lookup(T::TABLE, key, size, fill),
            None => enumerate::next(T::TABLE, fill),
        })
    });
    // SAFETY: by this function's contract.
    unsafe { conclude(result, error) }
}

/// # Safety
/// The contract of NSS.
#[inline(always)]
unsafe fn get_by_name<T: Entry>(name: *const c_char, place: Place<T>) -> Status {
    let (_, buffer, size, _) = place;
    // SAFETY: by this function's contract. The borrow ends before the buffer is written, if the two
    // overlap.
    let mut name = unsafe { bytes_of(name) };
    // As in `getpwnam(getpwnam(alias)->pw_name)`, where libc reuses one buffer. No account has a
    // name that is cut here.
    let mut copy;
    if name.as_ptr().addr().wrapping_sub(buffer.addr()) < size {
        copy = [0; MAX_NAME + 1];
        let length = copy
            .iter_mut()
            .zip(name)
            .map(|(to, from)| *to = *from)
            .count();
        name = copy.get(..length).unwrap_or_default();
    }
    // SAFETY: by this function's contract, and the name is outside the buffer.
    unsafe { get(Some(Key::Name(name)), place) }
}

fn reset(table: Table) -> Status {
    keeping_errno(|| enumerate::reset(table));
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
    unsafe { get_by_name(name, (out, buffer, size, error)) }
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
    unsafe { get(Some(Key::Id(uid)), (out, buffer, size, error)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _nss_warm_getpwent_r(
    out: *mut passwd,
    buffer: *mut c_char,
    size: usize,
    error: *mut c_int,
) -> Status {
    // SAFETY: the contract of NSS.
    unsafe { get(None, (out, buffer, size, error)) }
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
    unsafe { get_by_name(name, (out, buffer, size, error)) }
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
    unsafe { get(Some(Key::Id(gid)), (out, buffer, size, error)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _nss_warm_getgrent_r(
    out: *mut group,
    buffer: *mut c_char,
    size: usize,
    error: *mut c_int,
) -> Status {
    // SAFETY: the contract of NSS.
    unsafe { get(None, (out, buffer, size, error)) }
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
    unsafe { get_by_name(name, (out, buffer, size, error)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _nss_warm_getspent_r(
    out: *mut spwd,
    buffer: *mut c_char,
    size: usize,
    error: *mut c_int,
) -> Status {
    // SAFETY: the contract of NSS.
    unsafe { get(None, (out, buffer, size, error)) }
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

/// Appends the user's groups but `skip` to a malloc'ed array, of which `used` of `capacity` places
/// are taken. A `limit` above zero caps its length.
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
    // SAFETY: the contract of NSS.
    let key = Key::Name(unsafe { bytes_of(user) });
    // `used` moves only at the end, since a read of the mapping may be discarded.
    let mut end = *used;
    let mut append = |record: Record| {
        end = *used;
        for gid in record.gids().filter(|&gid| gid != skip) {
            if end >= limit {
                break;
            }
            if end >= *capacity {
                let larger = (end + 1).saturating_mul(2).min(limit);
                // SAFETY: the array came from malloc, and the caller frees whichever one we leave
                // it.
                let moved = keeping_errno(|| unsafe {
                    libc::realloc(array.cast(), larger as usize * size_of::<gid_t>())
                });
                if moved.is_null() {
                    return Err(Error::NoMemory);
                }
                (*array, *capacity) = (moved.cast(), larger);
            }
            // SAFETY: `end` is below the array's capacity.
            unsafe { array.add(end as usize).write(gid) };
            end += 1;
        }
        Ok(())
    };
    let result = resolve::quickly(Table::Members, key, &mut append).unwrap_or_else(|| {
        keeping_errno(|| resolve::lookup(Table::Members, key, usize::MAX, &mut append))
    });
    if result.is_ok() {
        *used = end;
    }
    // SAFETY: the contract of NSS.
    unsafe { conclude(result, error) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _nss_warm_setnetgrent(name: *const c_char, walk: &mut Walk) -> Status {
    // SAFETY: the contract of NSS. This call has no place for an error code.
    unsafe {
        conclude(
            keeping_errno(|| walk.begin(bytes_of(name))),
            core::ptr::null_mut(),
        )
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _nss_warm_getnetgrent_r(
    walk: &mut Walk,
    buffer: *mut c_char,
    size: usize,
    error: *mut c_int,
) -> Status {
    // SAFETY: the contract of NSS.
    match walk.step(unsafe { borrow(buffer, size) }) {
        // Only RETURN makes glibc go on to the nested netgroups.
        Ok(false) => Status::Return,
        // SAFETY: the contract of NSS.
        result => unsafe { conclude(result.map(drop), error) },
    }
}

#[unsafe(no_mangle)]
extern "C" fn _nss_warm_endnetgrent(walk: &mut Walk) -> Status {
    keeping_errno(|| walk.end());
    Status::Success
}
