//! Asks glibc, which goes through nsswitch.conf.

use std::collections::BTreeSet;
use std::ffi::{CString, c_char, c_int};
use std::{iter, ptr};

use anyhow::{Context, Result};
use libloading::os::unix::Library;
use nsswarm_proto::Key;

use super::{Lookups, Module, NOTFOUND, Record, SUCCESS, TRYAGAIN, Triple, bytes};

// The types of functions such as `getpwnam_r` and `getpwent_r`.
type Lookup<K, Raw> = unsafe extern "C" fn(K, *mut Raw, *mut c_char, usize, *mut *mut Raw) -> c_int;
type Next<Raw> = unsafe extern "C" fn(*mut Raw, *mut c_char, usize, *mut *mut Raw) -> c_int;

unsafe extern "C" {
    fn setnetgrent(name: *const c_char) -> c_int;
    fn getnetgrent(
        host: *mut *mut c_char,
        user: *mut *mut c_char,
        domain: *mut *mut c_char,
    ) -> c_int;
    fn endnetgrent();
}

/// Looks accounts up through glibc. A service that fails counts as "not found".
pub struct Glibc(Module);

impl Default for Glibc {
    fn default() -> Self {
        Self(Module::of("glibc", Library::this()))
    }
}

impl Lookups for Glibc {
    unsafe fn look_up<R: Record, K: Copy>(&mut self, by: &str, key: K) -> Result<Option<R>> {
        // SAFETY: that is this function's type, by the caller's promise.
        let lookup: Lookup<K, R::Raw> =
            unsafe { self.function(&format!("get{}{by}_r", R::FAMILY)) }?;
        // SAFETY: `fill` passes valid pointers.
        self.fill(|raw, buffer, size, found| unsafe { lookup(key, raw, buffer, size, found) })
    }
}

impl Glibc {
    pub fn get<R: Record>(&mut self, key: Key) -> Result<Option<R>> {
        self.by_key(key)
    }

    pub fn list<R: Record>(&mut self) -> Result<Vec<R>> {
        let family = R::FAMILY;
        // SAFETY: those are these functions' types, and the first takes no arguments.
        let next: Next<R::Raw> = unsafe {
            self.function::<unsafe extern "C" fn()>(&format!("set{family}ent"))?();
            self.function(&format!("get{family}ent_r"))?
        };
        // SAFETY: `fill` passes valid pointers.
        let next = |raw, buffer, size, found| unsafe { next(raw, buffer, size, found) };
        iter::from_fn(|| self.fill(next).transpose()).collect()
    }

    /// The gids that initgroups adds.
    pub fn groups_of(&self, user: &[u8]) -> Result<BTreeSet<u32>> {
        /// The kernel's limit, and room for the primary gid.
        const MOST_GROUPS: c_int = 65_537;
        /// No group has this gid.
        const PRIMARY: u32 = u32::MAX;
        let user = CString::new(user)?;
        let mut gids = vec![PRIMARY; MOST_GROUPS as usize];
        let mut count = MOST_GROUPS;
        // SAFETY: the name is a C string, and the array has `count` slots.
        unsafe { libc::getgrouplist(user.as_ptr(), PRIMARY, gids.as_mut_ptr(), &mut count) };
        gids.truncate(count as usize);
        Ok(gids.into_iter().filter(|&gid| gid != PRIMARY).collect())
    }

    /// glibc keeps one walk for the whole process, so only one thread may call this.
    pub fn netgroup(&mut self, name: &[u8]) -> Result<Option<BTreeSet<Triple>>> {
        let name = CString::new(name)?;
        let mut triples = BTreeSet::new();
        let [mut host, mut user, mut domain] = [ptr::null_mut(); 3];
        // SAFETY: the name is a C string. After a success the three are null or C strings, and they
        // are copied before the next call.
        let exists = unsafe {
            let exists = setnetgrent(name.as_ptr()) == 1;
            while exists && getnetgrent(&mut host, &mut user, &mut domain) == 1 {
                triples.insert([host, user, domain].map(|string| bytes(string)));
            }
            endnetgrent();
            exists
        };
        Ok(exists.then_some(triples))
    }

    /// As [`Module::fill`], for a function that returns an errno and sets a pointer to its result.
    fn fill<R: Record>(
        &mut self,
        call: impl Fn(*mut R::Raw, *mut c_char, usize, *mut *mut R::Raw) -> c_int,
    ) -> Result<Option<R>> {
        self.0.fill(|raw, buffer, size, _| {
            let mut found = ptr::null_mut();
            match call(raw, buffer, size, &mut found) {
                libc::ERANGE => {
                    nix::errno::Errno::ERANGE.set();
                    TRYAGAIN
                }
                _ if found.is_null() => NOTFOUND,
                _ => SUCCESS,
            }
        })
    }

    /// # Safety
    /// `F` is the type of the function.
    unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: by the caller's promise. glibc stays loaded.
        let symbol = unsafe { self.0.library.get::<F>(name.as_bytes()) };
        Ok(*symbol.with_context(|| format!("glibc has no {name}"))?)
    }
}
