//! The locks that useradd and usermod take before they edit /etc/subuid or /etc/subgid.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::ensure;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::cannot;
use crate::atomic::{self, TempFile};

/// The file of glibc's `lckpwdf`, whose own wait would need a signal handler.
const ALL_ACCOUNTS: &str = "/etc/.pwd.lock";
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct ShadowLock {
    lock_files: Vec<PathBuf>,
    _all_accounts: File,
}

impl ShadowLock {
    pub(super) fn take(files: &[&str]) -> anyhow::Result<Self> {
        let mut options = File::options();
        options.append(true).create(true).mode(atomic::PRIVATE);
        let all_accounts = options.open(ALL_ACCOUNTS);
        let all_accounts = all_accounts.map_err(|error| cannot("write", ALL_ACCOUNTS, &error))?;
        let deadline = Instant::now() + PATIENCE;
        keep_trying(ALL_ACCOUNTS.as_ref(), deadline, || try_lock(&all_accounts))?;
        let mut lock = Self {
            lock_files: Vec::new(),
            _all_accounts: all_accounts,
        };
        for file in files {
            let path = PathBuf::from(format!("{file}.lock"));
            keep_trying(&path, deadline, || try_lock_file(&path))?;
            lock.lock_files.push(path);
        }
        Ok(lock)
    }
}

impl Drop for ShadowLock {
    fn drop(&mut self) {
        for path in &self.lock_files {
            let _ = fs::remove_file(path);
        }
    }
}

fn keep_trying(
    path: &Path,
    deadline: Instant,
    attempt: impl Fn() -> io::Result<bool>,
) -> anyhow::Result<()> {
    while !attempt().map_err(|error| cannot("lock", path, &error))? {
        ensure!(
            Instant::now() < deadline,
            "another program holds {}; let it finish",
            path.display()
        );
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

fn try_lock(file: &File) -> io::Result<bool> {
    let whole_file = libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    };
    match fcntl(file, FcntlArg::F_SETLK(&whole_file)) {
        Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
        locked => Ok(locked.map(|_| true)?),
    }
}

/// A lock file holds the id of its process. One whose process is gone is removed.
fn try_lock_file(path: &Path) -> io::Result<bool> {
    let own = Pid::this();
    let new = TempFile::write(path, atomic::PRIVATE, &[format!("{own}\0").as_bytes()])?;
    match fs::hard_link(new.path(), path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        linked => return linked.map(|()| true),
    }
    let holder = fs::read_to_string(path).unwrap_or_default();
    let holder = holder.trim_end_matches(['\0', '\n']).parse().ok();
    // In a container, a daemon that was killed had the id that this one has.
    if let Some(holder) = holder.map(Pid::from_raw)
        && (holder == own || kill(holder, None) == Err(Errno::ESRCH))
    {
        fs::remove_file(path)?;
    }
    Ok(false)
}
