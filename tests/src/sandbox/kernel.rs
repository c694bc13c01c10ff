//! Keeps the real machine's devices, kernel settings and cgroups out of a sandbox's reach.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use nix::mount::{MsFlags, mount};
use nix::sys::stat::{Mode, SFlag, makedev, mknod};

use super::{bind, create, mount_new};

/// The only devices inside, with their major and minor numbers: no console, watchdog or disk.
const DEVICES: [(&str, u64, u64); 6] = [
    ("/dev/null", 1, 3),
    ("/dev/zero", 1, 5),
    ("/dev/full", 1, 7),
    ("/dev/random", 1, 8),
    ("/dev/urandom", 1, 9),
    ("/dev/tty", 5, 0),
];

const LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

/// The parts of /proc through which root changes the whole machine.
const SETTINGS: [&str; 4] = ["/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus"];

/// Call it first in a new mount namespace. `shared_memory_size` is that of `/dev/shm`.
pub(super) fn protect(shared_memory_size: &str) {
    mount_dev(shared_memory_size);
    mount_sys();
    for path in SETTINGS {
        if Path::new(path).exists() {
            bind(path, path);
            make_read_only(path);
        }
    }
    // If memory runs out, the kernel ends a process of the sandbox before any other.
    fs::write("/proc/self/oom_score_adj", "1000").expect("raising the OOM score");
}

fn mount_dev(shared_memory_size: &str) {
    mount_new("tmpfs", "/dev", "mode=755,size=1m");
    for (path, major, minor) in DEVICES {
        mknod(path, SFlag::S_IFCHR, Mode::empty(), makedev(major, minor))
            .unwrap_or_else(|error| panic!("cannot make {path}: {error}"));
        fs::set_permissions(path, fs::Permissions::from_mode(0o666)).expect("a device's mode");
    }
    for (link, target) in LINKS {
        symlink(target, link).unwrap_or_else(|error| panic!("cannot make {link}: {error}"));
    }
    create(Path::new("/dev/pts"));
    mount_new("devpts", "/dev/pts", "newinstance,ptmxmode=666");
    create(Path::new("/dev/shm"));
    let options = format!("mode=1777,size={shared_memory_size}");
    mount_new("tmpfs", "/dev/shm", &options);
}

/// Mounts a new sysfs. It shows the sandbox's own network, and hides what is mounted below the real
/// one: cgroups, SELinux and EFI.
fn mount_sys() {
    mount_new("sysfs", "/sys", "");
    make_read_only("/sys");
    // `nsswarm doctor` looks here, and must find the same on every machine.
    let apparmor = "/sys/module/apparmor";
    if Path::new(apparmor).exists() {
        mount_new("tmpfs", apparmor, "size=4k");
    }
}

fn make_read_only(mount_point: &str) {
    // With MS_BIND, only this mount changes, and not the file system behind it.
    let flags = MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY;
    mount(None::<&str>, mount_point, None::<&str>, flags, None::<&str>)
        .unwrap_or_else(|error| panic!("cannot make {mount_point} read-only: {error}"));
}
