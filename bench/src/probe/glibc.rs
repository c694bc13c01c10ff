//! The calls into glibc.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::{mem, ptr};

use serde::{Deserialize, Serialize};

use super::question::{Answer, Call, Key};

/// About the size of a lookup's request and reply.
pub const ECHO_BYTES: usize = 64;
const LARGEST_BUFFER: usize = 1 << 28;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Database {
    Passwd,
    Group,
}

/// Room for one question and its answer. The question is loaded before the clock starts, and the
/// answer is read after it stops.
pub struct Slot {
    call: Call,
    /// Ends in a NUL.
    name: Vec<u8>,
    id: u32,
    buffer: Vec<u8>,
    gids: Vec<u32>,
    user: libc::passwd,
    group: libc::group,
    held: Known,
}

enum Known {
    /// With this errno, or 0.
    Nothing(c_int),
    /// `user` points into `buffer`.
    User,
    /// `group` points into `buffer`.
    Group,
    /// This many of `gids`.
    Ids(usize),
}

impl Slot {
    pub fn new(call: Call) -> Self {
        // Not powers of two, or the slots of a batch would all fall into the same lines of the
        // processor's cache.
        let bytes = if matches!(call, Call::GroupById | Call::GroupByName) {
            8256
        } else {
            1088
        };
        // SAFETY: both are C structures of pointers and integers, for which all zeroes is a value.
        let (user, group) = unsafe { (mem::zeroed(), mem::zeroed()) };
        // Filled with ones, so that their pages are present before anything is timed.
        let (buffer, gids) = (vec![1; bytes], vec![1; 208]);
        Self {
            call,
            name: vec![0],
            id: 0,
            buffer,
            gids,
            user,
            group,
            held: Known::Nothing(0),
        }
    }

    pub fn load(&mut self, key: &Key) {
        self.name.clear();
        self.name.extend(key.name.bytes().chain([0]));
        self.id = key.id;
    }

    /// Asks as a program would: again with more room, for as long as glibc wants more.
    pub fn ask(&mut self) {
        let (name, id) = (self.name.as_ptr().cast(), self.id);
        // SAFETY: `name` ends in a NUL, and `fill` passes a structure, a buffer with its length and
        // a result pointer that are all writable for the whole call.
        unsafe {
            match self.call {
                Call::UserById => self
                    .fill_user(|out, room, size, got| libc::getpwuid_r(id, out, room, size, got)),
                Call::UserByName => self
                    .fill_user(|out, room, size, got| libc::getpwnam_r(name, out, room, size, got)),
                Call::GroupById => self
                    .fill_group(|out, room, size, got| libc::getgrgid_r(id, out, room, size, got)),
                Call::GroupByName => {
                    self.fill_group(|out, room, size, got| {
                        libc::getgrnam_r(name, out, room, size, got)
                    });
                }
                Call::GroupsOfUser => self.list_groups(),
                Call::Echo => self.echo(),
            }
        }
    }

    /// Takes the next entry of this process's enumeration.
    pub fn next_entry(&mut self, database: Database) {
        // SAFETY: as in `ask`.
        unsafe {
            match database {
                Database::Passwd => {
                    self.fill_user(|out, room, size, got| libc::getpwent_r(out, room, size, got))
                }
                Database::Group => {
                    self.fill_group(|out, room, size, got| libc::getgrent_r(out, room, size, got))
                }
            }
        }
    }

    pub fn answer(&self) -> Answer<'_> {
        let (user, group) = (&self.user, &self.group);
        match self.held {
            // A missing module at the end of an nsswitch.conf line turns "no entry" into ENOENT.
            Known::Nothing(0 | libc::ENOENT | libc::ESRCH) => Answer::Absent,
            Known::Nothing(errno) => Answer::Failed(errno),
            Known::Ids(count) => Answer::ids(self.gids[..count].iter().copied()),
            // SAFETY: glibc filled `user` with strings in `buffer`, which nothing has touched
            // since.
            Known::User => unsafe {
                let [name, gecos, home, shell] =
                    [user.pw_name, user.pw_gecos, user.pw_dir, user.pw_shell]
                        .map(|field| bytes(field));
                Answer::User {
                    name,
                    uid: user.pw_uid,
                    gid: user.pw_gid,
                    gecos,
                    home,
                    shell,
                }
            },
            // SAFETY: likewise for `group`, whose array of members ends in a null pointer.
            Known::Group => unsafe {
                let members = (0..).take_while(|_| !group.gr_mem.is_null());
                let members = members.map(|index| group.gr_mem.add(index).read_unaligned());
                let members = members
                    .take_while(|member| !member.is_null())
                    .map(|member| bytes(member));
                Answer::group(bytes(group.gr_name), group.gr_gid, members)
            },
        }
    }

    fn fill_user(&mut self, call: impl Reentrant<libc::passwd>) {
        self.held = fill(&mut self.user, &mut self.buffer, call)
            .map_or_else(Known::Nothing, |()| Known::User);
    }

    fn fill_group(&mut self, call: impl Reentrant<libc::group>) {
        self.held = fill(&mut self.group, &mut self.buffer, call)
            .map_or_else(Known::Nothing, |()| Known::Group);
    }

    fn list_groups(&mut self) {
        self.held = loop {
            let mut count = c_int::try_from(self.gids.len()).unwrap_or(c_int::MAX);
            let (name, gids) = (self.name.as_ptr().cast(), self.gids.as_mut_ptr());
            // SAFETY: `name` ends in a NUL, and `gids` has room for `count` ids.
            let status = unsafe { libc::getgrouplist(name, self.id, gids, &mut count) };
            match usize::try_from(count).unwrap_or(0) {
                count if count > self.gids.len() => self.gids.resize(count, 1),
                _ if status < 0 => break Known::Nothing(libc::ENOMEM),
                count => break Known::Ids(count),
            }
        };
    }

    fn echo(&mut self) {
        let exchange = || -> io::Result<u32> {
            let mut message = [0; ECHO_BYTES];
            message[..4].copy_from_slice(&self.id.to_ne_bytes());
            let mut stream =
                UnixStream::connect(OsStr::from_bytes(&self.name[..self.name.len() - 1]))?;
            stream.write_all(&message)?;
            message.fill(0);
            stream.read_exact(&mut message)?;
            Ok(u32::from_ne_bytes([
                message[0], message[1], message[2], message[3],
            ]))
        };
        self.held = match exchange() {
            Ok(id) => {
                self.gids[0] = id;
                Known::Ids(1)
            }
            Err(error) => Known::Nothing(error.raw_os_error().unwrap_or(libc::EIO)),
        };
    }
}

/// The last four arguments that glibc's `_r` lookups have in common.
trait Reentrant<T>: Fn(*mut T, *mut c_char, usize, *mut *mut T) -> c_int {}

impl<T, F: Fn(*mut T, *mut c_char, usize, *mut *mut T) -> c_int> Reentrant<T> for F {}

fn fill<T>(out: &mut T, buffer: &mut Vec<u8>, call: impl Reentrant<T>) -> Result<(), c_int> {
    loop {
        let mut result = ptr::null_mut();
        match call(out, buffer.as_mut_ptr().cast(), buffer.len(), &mut result) {
            libc::ERANGE if buffer.len() < LARGEST_BUFFER => buffer.resize(buffer.len() * 2, 1),
            0 if !result.is_null() => return Ok(()),
            errno => return Err(errno),
        }
    }
}

/// # Safety
///
/// `text` is null, or a C string that outlives `'a`.
unsafe fn bytes<'a>(text: *const c_char) -> &'a [u8] {
    if text.is_null() {
        b""
    } else {
        // SAFETY: the caller's promise.
        unsafe { CStr::from_ptr(text) }.to_bytes()
    }
}
