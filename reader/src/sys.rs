//! System calls.
//!
//! Those that libc makes cancellation points go through `syscall`, since a cancellation must not
//! unwind through Rust frames. It also keeps preloaded I/O tracers out of the path.

#![allow(unsafe_code)]

use core::ffi::{CStr, c_int, c_long};
use core::mem::{MaybeUninit, zeroed};
use core::ptr::{null, null_mut};
use nsswarm_proto::snapshot::HUGE_PAGE;

#[cfg(panic = "abort")]
#[link(name = "c")]
unsafe extern "C" {}

/// Nothing calls this, so the linker drops it; the tests fail if the module imports `abort`.
#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: abort has no precondition.
    unsafe { libc::abort() }
}

pub fn errno() -> c_int {
    // SAFETY: the location is valid for the life of this thread.
    unsafe { *libc::__errno_location() }
}

pub fn set_errno(value: c_int) {
    // SAFETY: the location is valid for the life of this thread.
    unsafe { *libc::__errno_location() = value }
}

fn checked(result: c_long) -> Result<usize, c_int> {
    usize::try_from(result).map_err(|_| errno())
}

fn milliseconds(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is valid for writing.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1000 + time.tv_nsec as u64 / 1_000_000
}

/// Monotonic milliseconds.
pub fn now() -> u64 {
    milliseconds(libc::CLOCK_MONOTONIC)
}

/// The same, up to a tick behind. The vDSO gives this without a system call, whatever the clock
/// source.
pub fn coarse_now() -> u64 {
    milliseconds(libc::CLOCK_MONOTONIC_COARSE)
}

fn stat_at(folder: c_int, path: &CStr, flags: c_int) -> Option<libc::stat> {
    let mut stat = MaybeUninit::<libc::stat>::zeroed();
    // SAFETY: `path` is a C string, and on 64-bit Linux the kernel's stat is libc's. All zeros is a
    // valid stat.
    unsafe {
        let result = libc::syscall(
            libc::SYS_newfstatat,
            c_long::from(folder),
            path.as_ptr(),
            stat.as_mut_ptr(),
            c_long::from(flags),
        );
        (result == 0).then(|| stat.assume_init())
    }
}

pub fn stat(path: &CStr) -> Option<libc::stat> {
    stat_at(libc::AT_FDCWD, path, 0)
}

/// The wall clock's seconds since 1970, which is the cheapest clock to read.
#[inline(always)]
pub fn second() -> u64 {
    // SAFETY: a null pointer asks for the return value alone.
    unsafe { libc::time(null_mut()) as u64 }
}

/// A descriptor that is closed on exec and on drop.
pub struct Fd(c_int);

impl Fd {
    /// Opens a file for reading, unless it is a symbolic link.
    pub fn open(path: &CStr) -> Option<Self> {
        Self::open_with(path, libc::O_NOFOLLOW)
    }

    pub fn open_following_links(path: &CStr) -> Option<Self> {
        Self::open_with(path, 0)
    }

    fn open_with(path: &CStr, flags: c_int) -> Option<Self> {
        let flags = flags | libc::O_RDONLY | libc::O_CLOEXEC | libc::O_NONBLOCK | libc::O_NOCTTY;
        // SAFETY: `path` is a C string.
        let fd = unsafe {
            libc::syscall(
                libc::SYS_openat,
                c_long::from(libc::AT_FDCWD),
                path.as_ptr(),
                c_long::from(flags),
            )
        };
        checked(fd).ok().map(|fd| Self(fd as c_int))
    }

    pub fn socket() -> Option<Self> {
        Self::socket_with(0)
    }

    pub fn nonblocking_socket() -> Option<Self> {
        Self::socket_with(libc::SOCK_NONBLOCK)
    }

    fn socket_with(flags: c_int) -> Option<Self> {
        let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC | flags;
        // SAFETY: no pointers are involved.
        let fd = unsafe { libc::socket(libc::AF_UNIX, kind, 0) };
        (fd >= 0).then(|| Self(fd))
    }

    fn word(&self) -> c_long {
        self.0.into()
    }

    pub fn stat(&self) -> Option<libc::stat> {
        stat_at(self.0, c"", libc::AT_EMPTY_PATH)
    }

    pub fn read(&self, buffer: &mut [u8]) -> Result<usize, c_int> {
        // SAFETY: `buffer` is valid for writing its length.
        checked(unsafe {
            libc::syscall(
                libc::SYS_read,
                self.word(),
                buffer.as_mut_ptr(),
                buffer.len(),
            )
        })
    }

    /// Reads the next entries of a folder, as `getdents64` gives them.
    pub fn read_entries(&self, buffer: &mut [u8]) -> Result<usize, c_int> {
        // SAFETY: `buffer` is valid for writing its length.
        checked(unsafe {
            libc::syscall(
                libc::SYS_getdents64,
                self.word(),
                buffer.as_mut_ptr(),
                buffer.len(),
            )
        })
    }

    /// Maps the first `size` bytes, read-only. A large file is mapped at a multiple of the huge
    /// page size, since only then does one fault map a whole huge page.
    pub fn map(&self, size: usize) -> Option<*const u8> {
        if size < HUGE_PAGE {
            // SAFETY: the kernel picks the address, so no memory of the process is replaced.
            let start = unsafe {
                libc::mmap(
                    null_mut(),
                    size,
                    libc::PROT_READ,
                    libc::MAP_SHARED,
                    self.0,
                    0,
                )
            };
            return (start != libc::MAP_FAILED).then_some(start.cast_const().cast());
        }
        let room_size = size.checked_add(HUGE_PAGE)?;
        // SAFETY: the kernel picks the address, so no memory of the process is replaced.
        let room = unsafe {
            libc::mmap(
                null_mut(),
                room_size,
                libc::PROT_NONE,
                libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
                -1,
                0,
            )
        };
        if room == libc::MAP_FAILED {
            return None;
        }
        let lead = room.addr().wrapping_neg() % HUGE_PAGE;
        // SAFETY: the file replaces only the room that was just reserved, from `lead` to its end.
        // The lead and the part beyond `size` are then unmapped, so that what is left is exactly
        // what the caller will unmap.
        unsafe {
            let start = room.byte_add(lead);
            let flags = libc::MAP_SHARED | libc::MAP_FIXED;
            if libc::mmap(start, room_size - lead, libc::PROT_READ, flags, self.0, 0)
                == libc::MAP_FAILED
            {
                libc::munmap(room, room_size);
                return None;
            }
            libc::munmap(room, lead);
            libc::mremap(start, room_size - lead, size, 0);
            Some(start.cast_const().cast())
        }
    }

    pub fn connect(&self, path: &CStr) -> Result<(), c_int> {
        // SAFETY: all zeros is a valid address.
        let mut address: libc::sockaddr_un = unsafe { zeroed() };
        address.sun_family = libc::AF_UNIX as _;
        address
            .sun_path
            .iter_mut()
            .zip(path.to_bytes())
            .for_each(|(to, from)| *to = *from as _);
        // SAFETY: the address is valid for its size.
        checked(unsafe {
            libc::syscall(
                libc::SYS_connect,
                self.word(),
                &raw const address,
                size_of_val(&address),
            )
        })
        .map(drop)
    }

    pub fn peer_uid(&self) -> Option<u32> {
        let mut peer = libc::ucred {
            pid: 0,
            uid: u32::MAX,
            gid: u32::MAX,
        };
        let mut size = size_of_val(&peer) as libc::socklen_t;
        // SAFETY: `peer` is valid for writing `size` bytes.
        let result = unsafe {
            libc::getsockopt(
                self.0,
                libc::SOL_SOCKET,
                libc::SO_PEERCRED,
                (&raw mut peer).cast(),
                &mut size,
            )
        };
        (result == 0).then_some(peer.uid)
    }

    pub fn send(&self, bytes: &[u8]) -> Result<usize, c_int> {
        let flags = c_long::from(libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT);
        // SAFETY: `bytes` is valid for its length, and there is no address.
        checked(unsafe {
            libc::syscall(
                libc::SYS_sendto,
                self.word(),
                bytes.as_ptr(),
                bytes.len(),
                flags,
                null::<u8>(),
                0_usize,
            )
        })
    }

    pub fn receive(&self, buffer: &mut [u8], wait: bool) -> Result<usize, c_int> {
        let flags = c_long::from(if wait { 0 } else { libc::MSG_DONTWAIT });
        let none = null_mut::<u8>();
        // SAFETY: `buffer` is valid for writing its length, and no address is asked for.
        checked(unsafe {
            libc::syscall(
                libc::SYS_recvfrom,
                self.word(),
                buffer.as_mut_ptr(),
                buffer.len(),
                flags,
                none,
                none,
            )
        })
    }

    /// Bounds the next connect (`SO_SNDTIMEO`) or receive (`SO_RCVTIMEO`) to about `ms`. These
    /// timers cost less than poll's but may fire an eighth late, so the limit is set that much
    /// early. It is never zero, which means "for ever".
    pub fn limit(&self, option: c_int, ms: u64) -> Option<()> {
        let ms = (ms - ms / 8).max(1);
        let limit = libc::timeval {
            tv_sec: (ms / 1000) as _,
            tv_usec: (ms % 1000 * 1000) as _,
        };
        let size = size_of_val(&limit) as libc::socklen_t;
        // SAFETY: `limit` is valid for reading `size` bytes.
        (unsafe {
            libc::setsockopt(
                self.0,
                libc::SOL_SOCKET,
                option,
                (&raw const limit).cast(),
                size,
            )
        } == 0)
            .then_some(())
    }
}

impl Drop for Fd {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours, and nothing uses it after this.
        unsafe { libc::syscall(libc::SYS_close, self.word()) };
    }
}
