//! Asks one NSS module directly, whatever nsswitch.conf says and past any nscd.

#![allow(unsafe_code)]

mod host_name;
mod netgroup;

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char, c_int, c_long};
use std::{io, mem};

use anyhow::{Context, anyhow, bail, ensure};
use libloading::os::unix::{Library, RTLD_NOW};
use nsswarm_proto::Key;

pub use self::host_name::{HostNames, host_names};
pub use self::netgroup::Triple;
use crate::nsswitch::WARM;

const TRYAGAIN: c_int = -2;
const NOTFOUND: c_int = 0;
const SUCCESS: c_int = 1;
const LARGEST_BUFFER: usize = 1 << 30;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct User {
    pub name: Vec<u8>,
    pub password: Vec<u8>,
    pub uid: u32,
    pub gid: u32,
    pub gecos: Vec<u8>,
    pub home: Vec<u8>,
    pub shell: Vec<u8>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Group {
    pub name: Vec<u8>,
    pub password: Vec<u8>,
    pub gid: u32,
    pub members: BTreeSet<Vec<u8>>,
}

/// It has no `Debug`, so that its hash cannot be printed by accident.
pub struct Shadow {
    pub password: Vec<u8>,
    /// The day of the last change, and the min, max, warn, inactive and expire fields; -1 where
    /// absent.
    pub ageing: [c_long; 6],
}

/// What one family of entry points returns.
pub trait Record: Sized {
    /// The C struct, for which all zeroes is a valid value.
    type Raw;
    /// As in `getpwnam_r`, and the end of the entry point that takes an id.
    const FAMILY: &str;
    const BY_ID: &str;

    /// # Safety
    /// A module has filled `raw`, and the buffer that it was given is still there.
    unsafe fn copy(raw: &Self::Raw) -> Self;
}

impl Record for User {
    type Raw = libc::passwd;
    const FAMILY: &str = "pw";
    const BY_ID: &str = "uid";

    unsafe fn copy(raw: &libc::passwd) -> Self {
        let strings = [
            raw.pw_name,
            raw.pw_passwd,
            raw.pw_gecos,
            raw.pw_dir,
            raw.pw_shell,
        ];
        // SAFETY: each is null or a C string, by the caller's promise.
        let [name, password, gecos, home, shell] = strings.map(|string| unsafe { bytes(string) });
        Self {
            name,
            password,
            uid: raw.pw_uid,
            gid: raw.pw_gid,
            gecos,
            home,
            shell,
        }
    }
}

impl Record for Group {
    type Raw = libc::group;
    const FAMILY: &str = "gr";
    const BY_ID: &str = "gid";

    unsafe fn copy(raw: &libc::group) -> Self {
        // SAFETY: by the caller's promise these are C strings, and `gr_mem` is an array of them
        // that ends with a null.
        unsafe {
            let slots = (0..)
                .take_while(|_| !raw.gr_mem.is_null())
                .map(|index| *raw.gr_mem.add(index));
            let members = slots
                .take_while(|member| !member.is_null())
                .map(|member| bytes(member))
                .collect();
            Self {
                name: bytes(raw.gr_name),
                password: bytes(raw.gr_passwd),
                gid: raw.gr_gid,
                members,
            }
        }
    }
}

impl Record for Shadow {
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
        Vec::new()
    } else {
        // SAFETY: by the caller's promise.
        unsafe { CStr::from_ptr(string) }.to_bytes().to_vec()
    }
}

type Lookup<Key, Raw> =
    unsafe extern "C" fn(Key, *mut Raw, *mut c_char, usize, *mut c_int) -> c_int;
type Next<Raw> = unsafe extern "C" fn(*mut Raw, *mut c_char, usize, *mut c_int) -> c_int;
type Initgroups = unsafe extern "C" fn(
    *const c_char,
    u32,
    *mut c_long,
    *mut c_long,
    *mut *mut u32,
    c_long,
    *mut c_int,
) -> c_int;

pub struct Module {
    service: String,
    /// Never unloaded, as in glibc: a module may leave threads and exit handlers behind.
    library: mem::ManuallyDrop<Library>,
    buffer: Vec<u8>,
}

impl Module {
    /// Loads the module as glibc would, and says why if that fails, which glibc does not.
    pub fn load(service: &str) -> anyhow::Result<Self> {
        let is_name = service
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        ensure!(
            is_name,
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
        Ok(Self {
            service: service.to_owned(),
            library: mem::ManuallyDrop::new(library),
            buffer: vec![0; 1 << 16],
        })
    }

    pub fn warm() -> anyhow::Result<Self> {
        Self::load(WARM)
    }

    pub fn get<R: Record>(&mut self, key: Key) -> anyhow::Result<Option<R>> {
        let (family, by_id) = (R::FAMILY, R::BY_ID);
        match key {
            Key::Name(name) => {
                let name = CString::new(name)?;
                // SAFETY: that is this entry point's type.
                let lookup: Lookup<_, R::Raw> =
                    unsafe { self.require(&format!("get{family}nam_r")) }?;
                // SAFETY: the name outlasts the call, and `fill` passes valid pointers.
                self.fill(|raw, buffer, size, errno| unsafe {
                    lookup(name.as_ptr(), raw, buffer, size, errno)
                })
            }
            Key::Id(id) => {
                // SAFETY: that is this entry point's type.
                let lookup: Lookup<u32, R::Raw> =
                    unsafe { self.require(&format!("get{family}{by_id}_r")) }?;
                // SAFETY: `fill` passes valid pointers.
                self.fill(|raw, buffer, size, errno| unsafe {
                    lookup(id, raw, buffer, size, errno)
                })
            }
        }
    }

    /// The first `limit` records of an enumeration. A module that does not enumerate has none.
    pub fn list<R: Record>(&mut self, limit: usize) -> anyhow::Result<Vec<R>> {
        // SAFETY: those are these entry points' types.
        let (start, next, end) = unsafe {
            (
                self.function::<unsafe extern "C" fn(c_int) -> c_int>(&format!(
                    "set{}ent",
                    R::FAMILY
                )),
                self.function::<Next<R::Raw>>(&format!("get{}ent_r", R::FAMILY)),
                self.function::<unsafe extern "C" fn() -> c_int>(&format!("end{}ent", R::FAMILY)),
            )
        };
        let (Some(start), Some(next), Some(end)) = (start, next, end) else {
            return Ok(Vec::new());
        };
        // SAFETY: it takes no pointers. If it fails, so does `next`.
        unsafe { start(0) };
        let one = || {
            // SAFETY: `fill` passes valid pointers.
            self.fill(|raw, buffer, size, errno| unsafe { next(raw, buffer, size, errno) })
                .transpose()
        };
        let records = std::iter::from_fn(one).take(limit).collect();
        // SAFETY: it takes no arguments.
        unsafe { end() };
        records
    }

    /// Some user, found by enumeration and then by name.
    pub fn any_user(&mut self) -> anyhow::Result<User> {
        let first = self.list::<User>(1)?.pop();
        let found = first
            .map(|user| self.get(Key::Name(&user.name)))
            .transpose()?
            .flatten();
        found.with_context(|| {
            format!(
                "the NSS module {} finds no user; see `nsswarm status`",
                self.service
            )
        })
    }

    /// The gids that initgroups adds. `None` if the module leaves glibc to work them out from an
    /// enumeration.
    pub fn groups_of(&mut self, user: &[u8]) -> anyhow::Result<Option<BTreeSet<u32>>> {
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
            let status = initgroups(
                user.as_ptr(),
                u32::MAX,
                &mut used,
                &mut size,
                &mut gids,
                -1,
                &mut errno,
            );
            let found = (1..used as usize).map(|index| *gids.add(index)).collect();
            libc::free(gids.cast());
            (status, found)
        };
        if status < NOTFOUND {
            Err(self.failure(errno))
        } else {
            Ok(Some(gids))
        }
    }

    /// Calls an entry point with ever larger buffers until the record fits.
    fn fill<R: Record>(
        &mut self,
        call: impl Fn(*mut R::Raw, *mut c_char, usize, *mut c_int) -> c_int,
    ) -> anyhow::Result<Option<R>> {
        loop {
            // SAFETY: all zeroes is a valid `Raw`.
            let mut raw = unsafe { mem::zeroed() };
            // glibc passes the real errno, and some modules set only that.
            nix::errno::Errno::clear();
            // SAFETY: it only gives the address of this thread's errno.
            let status = call(
                &mut raw,
                self.buffer.as_mut_ptr().cast(),
                self.buffer.len(),
                unsafe { libc::__errno_location() },
            );
            match (status, nix::errno::Errno::last_raw()) {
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
        // ENOENT is only how a module says "unavailable".
        let cause = if errno == 0 || errno == libc::ENOENT {
            String::new()
        } else {
            format!(" ({})", io::Error::from_raw_os_error(errno))
        };
        anyhow!(
            "the NSS service {} gives no answer{cause}; see that its daemon runs and has data",
            self.service
        )
    }

    /// # Safety
    /// `F` is the type of the entry point.
    unsafe fn function<F: Copy>(&self, name: &str) -> Option<F> {
        // SAFETY: by the caller's promise. The pointer stays valid, since the library stays loaded.
        unsafe {
            self.library
                .get::<F>(format!("_nss_{}_{name}", self.service).as_bytes())
        }
        .ok()
        .map(|symbol| *symbol)
    }

    /// # Safety
    /// As for `function`.
    unsafe fn require<F: Copy>(&self, name: &str) -> anyhow::Result<F> {
        // SAFETY: by the caller's promise.
        match unsafe { self.function(name) } {
            Some(function) => Ok(function),
            None => bail!(
                "the NSS module {} has no {name}; name a service for users and groups",
                self.service
            ),
        }
    }
}
