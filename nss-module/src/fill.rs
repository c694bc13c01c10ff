//! Lays a record out in the caller's buffer. Nothing handed out points anywhere else.

use core::ffi::{c_char, c_long, c_ulong};
use core::mem::MaybeUninit;
use core::ptr::null_mut;

use nsswarm_proto::Table;
use nsswarm_proto::record::Record;
use nsswarm_reader::{Error, Result, resolve};

/// The caller's buffer: uninitialised, and at any address.
pub type Buffer = [MaybeUninit<u8>];

const POINTER: usize = size_of::<*mut c_char>();

/// A structure that glibc asks for.
pub trait Entry: Sized {
    const TABLE: Table;

    fn fill(record: Record, buffer: &mut Buffer) -> Result<Self>;
}

/// Returns where the text begins.
#[inline(always)]
fn copy(text: &[u8], buffer: &mut Buffer) -> Result<*mut c_char> {
    Ok(buffer
        .get_mut(..text.len())
        .ok_or(Error::TooSmall)?
        .write_copy_of_slice(text)
        .as_mut_ptr()
        .cast())
}

impl Entry for libc::passwd {
    const TABLE: Table = Table::Users;

    #[inline(always)]
    fn fill(record: Record, buffer: &mut Buffer) -> Result<Self> {
        let user = record.user()?;
        let text = copy(record.text(), buffer)?;
        Ok(Self {
            pw_name: text,
            pw_passwd: text.wrapping_add(user.password),
            pw_uid: user.uid,
            pw_gid: user.gid,
            pw_gecos: text.wrapping_add(user.gecos),
            pw_dir: text.wrapping_add(user.home),
            pw_shell: text.wrapping_add(user.shell),
        })
    }
}

impl Entry for libc::group {
    const TABLE: Table = Table::Groups;

    /// The text comes first and the aligned member array after it, as glibc's `[SUCCESS=merge]`
    /// lays groups out too.
    #[inline(always)]
    fn fill(record: Record, buffer: &mut Buffer) -> Result<Self> {
        let group = record.group()?;
        let (front, back) = buffer
            .split_at_mut_checked(record.text().len())
            .ok_or(Error::TooSmall)?;
        let padding = back.as_ptr().addr().wrapping_neg() % POINTER;
        let array = back
            .get_mut(padding..)
            .ok_or(Error::TooSmall)?
            .as_chunks_mut::<POINTER>()
            .0;
        let array = array
            .get_mut(..=group.members().len())
            .ok_or(Error::TooSmall)?;
        let text = copy(record.text(), front)?;
        let store = |pointer: *mut c_char| {
            pointer
                .expose_provenance()
                .to_ne_bytes()
                .map(MaybeUninit::new)
        };
        for (place, start) in array.iter_mut().zip(group.members()) {
            *place = store(text.wrapping_add(start?));
        }
        *array.last_mut().ok_or(Error::TooSmall)? = store(null_mut());
        Ok(Self {
            gr_name: text,
            gr_passwd: text.wrapping_add(group.password),
            gr_gid: group.gid,
            gr_mem: array.as_mut_ptr().cast(),
        })
    }
}

impl Entry for libc::spwd {
    const TABLE: Table = Table::Shadow;

    fn fill(record: Record, buffer: &mut Buffer) -> Result<Self> {
        let public = (record.id(), record.shadow()?.ageing);
        let (uid, ageing) = resolve::ageing(record).unwrap_or(public);
        let [changed, min, max, warn, inactive, expires, flag] = ageing;
        let mut strings =
            |record: Record| Ok((record.shadow()?.password, copy(record.text(), buffer)?));
        let (password, text) = match resolve::password_hash(record.name(), uid, &mut strings) {
            Err(Error::NotFound | Error::Unavailable) => strings(record),
            with_hash => with_hash,
        }?;
        Ok(Self {
            sp_namp: text,
            sp_pwdp: text.wrapping_add(password),
            sp_lstchg: changed as c_long,
            sp_min: min as c_long,
            sp_max: max as c_long,
            sp_warn: warn as c_long,
            sp_inact: inactive as c_long,
            sp_expire: expires as c_long,
            sp_flag: flag as c_ulong,
        })
    }
}

/// Copies each string with a NUL after it. An empty one becomes a null pointer, which is glibc's
/// wildcard.
pub fn strings(strings: [&[u8]; 3], mut buffer: &mut Buffer) -> Result<[*const c_char; 3]> {
    let mut starts = [core::ptr::null(); 3];
    for (start, string) in starts
        .iter_mut()
        .zip(strings)
        .filter(|(_, string)| !string.is_empty())
    {
        let place = buffer
            .split_off_mut(..=string.len())
            .ok_or(Error::TooSmall)?;
        place.last_mut().ok_or(Error::TooSmall)?.write(0);
        *start = copy(string, place)?;
    }
    Ok(starts)
}
