//! Asks one NSS module directly, whatever nsswitch.conf says and past any nscd. `Glibc` asks as
//! any program does.

#![allow(unsafe_code)]

mod glibc;
mod host_name;
mod netgroup;

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char, c_int, c_long};
use std::{io, iter, mem};

use anyhow::{Result, anyhow, bail, ensure};
use bincode::{Decode, Encode};
use libloading::os::unix::{Library, RTLD_NOW};
use nix::errno::Errno;
use nsswarm_proto::Key;

pub use self::glibc::Glibc;
pub use self::host_name::{HostNames, host_names};
pub use self::netgroup::Triple;
use crate::nsswitch::WARM;

const TRYAGAIN: c_int = -2;
const NOTFOUND: c_int = 0;
const SUCCESS: c_int = 1;
const LARGEST_BUFFER: usize = 1 << 30;

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct User {
    pub name: Vec<u8>,
    pub password: Vec<u8>,
    pub uid: u32,
    pub gid: u32,
    pub gecos: Vec<u8>,
    pub home: Vec<u8>,
    pub shell: Vec<u8>,
}

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct Group {
    pub name: Vec<u8>,
    pub password: Vec<u8>,
    pub gid: u32,
    pub members: BTreeSet<Vec<u8>>,
}

/// It has no `Debug`, so that its hash cannot be printed by accident.
#[derive(Encode, Decode)]
pub struct Shadow {
    pub password: Vec<u8>,
    /// The day of the last change, and the min, max, warn, inactive and expire fields; -1 where
    /// absent.
    pub ageing: [c_long; 6],
}

/// What one family of entry points returns.
///
/// # Safety
/// `Raw` is the struct that the functions of `FAMILY` fill, and `BY_ID` names one that takes an id.
pub unsafe trait Record: Encode + Decode<()> {
    /// The C struct, for which all zeroes is a valid value.
    type Raw;
    /// As in `getpwnam_r`, and the end of the entry point that takes an id.
    const FAMILY: &str;
    const BY_ID: &str;

    /// # Safety
    /// A module has filled `raw`, and the buffer that it was given is still there.
    unsafe fn copy(raw: &Self::Raw) -> Self;
}

// SAFETY: these are the struct and the names of glibc's pwd.h.
unsafe impl Record for User {
    type Raw = libc::passwd;
    const FAMILY: &str = "pw";
    const BY_ID: &str = "uid";

    unsafe fn copy(raw: &libc::passwd) -> Self {
        // SAFETY: each is null or a C string, by the caller's promise.
        let text = |string: *mut c_char| unsafe { bytes(string) };
        Self {
            name: text(raw.pw_name),
            password: text(raw.pw_passwd),
            uid: raw.pw_uid,
            gid: raw.pw_gid,
            gecos: text(raw.pw_gecos),
            home: text(raw.pw_dir),
            shell: text(raw.pw_shell),
        }
    }
}

// SAFETY: these are the struct and the names of glibc's grp.h.
unsafe impl Record for Group {
    type Raw = libc::group;
    const FAMILY: &str = "gr";
    const BY_ID: &str = "gid";

    unsafe fn copy(raw: &libc::group) -> Self {
        // SAFETY: by the caller's promise these are C strings, and `gr_mem` is an array of them
        // that ends with a null.
        unsafe {
            let mut members = BTreeSet::new();
            let mut slot = raw.gr_mem;
            while !slot.is_null() && !(*slot).is_null() {
                members.insert(bytes(*slot));
                slot = slot.add(1);
            }
            Self {
                name: bytes(raw.gr_name),
                password: bytes(raw.gr_passwd),
                gid: raw.gr_gid,
                members,
            }
        }
    }
}

// SAFETY: these are the struct and the names of glibc's shadow.h, which has no lookup by id.
unsafe impl Record for Shadow {
    type Raw = libc::spwd;
    const FAMILY: &str = "sp";
    const BY_ID: &str = "id";

    unsafe fn copy(raw: &libc::spwd) -> Self {
        // SAFETY: it is null or a C string, by the caller's promise.
        let password = unsafe { bytes(raw.sp_pwdp) };
        let ageing = [
            raw.sp_lstchg,
            raw.sp_min,
            raw.sp_max,
            raw.sp_warn,
            raw.sp_inact,
            raw.sp_expire,
        ];
        Self { password, ageing }
    }
}

/// # Safety
/// `string` is null or a C string.
unsafe fn bytes(string: *const c_char) -> Vec<u8> {
    if string.is_null() {
        return Vec::new();
    }
    // SAFETY: by the caller's promise.
    unsafe { CStr::from_ptr(string) }.to_bytes().to_vec()
}

// The types of the entry points.
type Lookup<K, Raw> = unsafe extern "C" fn(K, *mut Raw, *mut c_char, usize, *mut c_int) -> c_int;
type Start = unsafe extern "C" fn(c_int) -> c_int;
type Next<Raw> = unsafe extern "C" fn(*mut Raw, *mut c_char, usize, *mut c_int) -> c_int;
type End = unsafe extern "C" fn() -> c_int;
type Initgroups = unsafe extern "C" fn(
    *const c_char,
    u32,
    *mut c_long,
    *mut c_long,
    *mut *mut u32,
    c_long,
    *mut c_int,
) -> c_int;

/// A library that has functions such as `getpwnam_r` and `getpwuid_r`.
trait Lookups {
    /// # Safety
    /// `key` is a valid first argument of the function whose name ends in `by`.
    unsafe fn look_up<R: Record, K: Copy>(&mut self, by: &str, key: K) -> Result<Option<R>>;

    fn by_key<R: Record>(&mut self, key: Key) -> Result<Option<R>> {
        match key {
            Key::Name(name) => {
                let name = CString::new(name)?;
                // SAFETY: this function takes a C string, and the name outlasts the call.
                unsafe { self.look_up("nam", name.as_ptr()) }
            }
            // SAFETY: this function takes an id.
            Key::Id(id) => unsafe { self.look_up(R::BY_ID, id) },
        }
    }
}

pub struct Module {
    service: String,
    /// Never unloaded, as in glibc: a module may leave threads and exit handlers behind.
    library: mem::ManuallyDrop<Library>,
    buffer: Vec<u8>,
}

impl Lookups for Module {
    unsafe fn look_up<R: Record, K: Copy>(&mut self, by: &str, key: K) -> Result<Option<R>> {
        let name = format!("get{}{by}_r", R::FAMILY);
        // SAFETY: that is this entry point's type, by the caller's promise.
        let Some(lookup) = (unsafe { self.function::<Lookup<K, R::Raw>>(&name) }) else {
            let service = &self.service;
            bail!("the NSS module {service} has no {name}; name a service for users and groups");
        };
        // SAFETY: `fill` passes valid pointers.
        self.fill(|raw, buffer, size, errno| unsafe { lookup(key, raw, buffer, size, errno) })
    }
}

impl Module {
    /// Loads the module as glibc would, and says why if that fails, which glibc does not.
    pub fn load(service: &str) -> Result<Self> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        ensure!(
            service.bytes().all(is_allowed),
            "{service:?} is no NSS service; name one as nsswitch.conf does, such as sss, ldap or nis"
        );
        let file = format!("libnss_{service}.so.2");
        // SAFETY: NSS modules are made to be loaded into any process.
        let library = unsafe { Library::open(Some(&file), RTLD_NOW) }.map_err(|error| {
            let cure = match service {
                "sssd" => "sssd's service is named sss".into(),
                "nslcd" => "nslcd's service is named ldap".into(),
                "yp" | "ypbind" => "the service of NIS is named nis".into(),
                _ => format!("install {file} where `ldconfig -p` lists it"),
            };
            anyhow!("cannot load the NSS module {service}: {error}; {cure}")
        })?;
        Ok(Self::of(service, library))
    }

    fn of(service: &str, library: Library) -> Self {
        Self {
            service: service.to_owned(),
            library: mem::ManuallyDrop::new(library),
            buffer: vec![0; 1 << 16],
        }
    }

    pub fn warm() -> Result<Self> {
        Self::load(WARM)
    }

    pub fn get<R: Record>(&mut self, key: Key) -> Result<Option<R>> {
        self.by_key(key)
    }

    /// The first `limit` records of an enumeration. A module that does not enumerate has none.
    pub fn list<R: Record>(&mut self, limit: usize) -> Result<Vec<R>> {
        // SAFETY: those are these entry points' types.
        let functions = unsafe { self.enumeration::<Start, Next<R::Raw>, End>(R::FAMILY) };
        let Some((start, next, end)) = functions else {
            return Ok(Vec::new());
        };
        // SAFETY: it takes no pointers. If it fails, so does `next`.
        unsafe { start(0) };
        // SAFETY: `fill` passes valid pointers.
        let next = |raw, buffer, size, errno| unsafe { next(raw, buffer, size, errno) };
        let records = iter::from_fn(|| self.fill(next).transpose());
        let records = records.take(limit).collect();
        // SAFETY: it takes no arguments.
        unsafe { end() };
        records
    }

    /// Some user, found by enumeration and then by name.
    pub fn any_user(&mut self) -> Result<User> {
        if let Some(listed) = self.list::<User>(1)?.pop()
            && let Some(user) = self.get(Key::Name(&listed.name))?
        {
            return Ok(user);
        }
        let service = &self.service;
        bail!("the NSS module {service} finds no user; see `nsswarm status`")
    }

    /// The gids that initgroups adds. `None` if the module leaves glibc to work them out from an
    /// enumeration.
    pub fn groups_of(&mut self, user: &[u8]) -> Result<Option<BTreeSet<u32>>> {
        // SAFETY: that is this entry point's type.
        let Some(initgroups) = (unsafe { self.function::<Initgroups>("initgroups_dyn") }) else {
            return Ok(None);
        };
        let user = CString::new(user)?;
        let (mut used, mut size, mut errno) = (1, 64, 0);
        // SAFETY: the array comes from calloc, since the module may realloc it, and the module
        // leaves `used` slots of it set. It is freed once, after the last use.
        let (status, gids) = unsafe {
            let mut gids = libc::calloc(size as usize, size_of::<u32>()).cast::<u32>();
            ensure!(!gids.is_null(), "out of memory");
            // Slot 0 is the caller's own gid, which a module does not add again. No group has this
            // one.
            *gids = u32::MAX;
            let (user, own) = (user.as_ptr(), *gids);
            let status = initgroups(user, own, &mut used, &mut size, &mut gids, -1, &mut errno);
            let found = (1..used as usize).map(|index| *gids.add(index)).collect();
            libc::free(gids.cast());
            (status, found)
        };
        if status < NOTFOUND {
            return Err(self.failure(errno));
        }
        Ok(Some(gids))
    }

    /// Calls an entry point with ever larger buffers until the record fits.
    fn fill<R: Record>(
        &mut self,
        call: impl Fn(*mut R::Raw, *mut c_char, usize, *mut c_int) -> c_int,
    ) -> Result<Option<R>> {
        loop {
            // SAFETY: all zeroes is a valid `Raw`.
            let mut raw = unsafe { mem::zeroed() };
            // glibc passes the real errno, and some modules set only that.
            Errno::clear();
            // SAFETY: it only gives the address of this thread's errno.
            let errno = unsafe { libc::__errno_location() };
            let buffer = self.buffer.as_mut_ptr().cast();
            let status = call(&mut raw, buffer, self.buffer.len(), errno);
            match (status, Errno::last_raw()) {
                // SAFETY: the module has filled it, and the buffer is untouched since.
                (SUCCESS, _) => return Ok(Some(unsafe { R::copy(&raw) })),
                (TRYAGAIN, libc::ERANGE) if self.buffer.len() < LARGEST_BUFFER => {
                    self.buffer.resize(self.buffer.len() * 2, 0);
                }
                (NOTFOUND.., _) => return Ok(None),
                (_, errno) => return Err(self.failure(errno)),
            }
        }
    }

    fn failure(&self, errno: c_int) -> anyhow::Error {
        let cause = match errno {
            // ENOENT is only how a module says "unavailable".
            0 | libc::ENOENT => String::new(),
            _ => format!(" ({})", io::Error::from_raw_os_error(errno)),
        };
        let cure = "see that its daemon runs and has data";
        let service = &self.service;
        anyhow!("the NSS service {service} gives no answer{cause}; {cure}")
    }

    /// # Safety
    /// `F` is the type of the entry point.
    unsafe fn function<F: Copy>(&self, name: &str) -> Option<F> {
        let name = format!("_nss_{}_{name}", self.service);
        // SAFETY: by the caller's promise. The pointer stays valid, since the library stays loaded.
        let symbol = unsafe { self.library.get::<F>(name.as_bytes()) }.ok()?;
        Some(*symbol)
    }

    /// The entry points that start, continue and end an enumeration, if the module has all three.
    ///
    /// # Safety
    /// `S`, `N` and `E` are their types.
    unsafe fn enumeration<S: Copy, N: Copy, E: Copy>(&self, family: &str) -> Option<(S, N, E)> {
        // SAFETY: by the caller's promise.
        unsafe {
            let start = self.function(&format!("set{family}ent"))?;
            let next = self.function(&format!("get{family}ent_r"))?;
            Some((start, next, self.function(&format!("end{family}ent"))?))
        }
    }
}
