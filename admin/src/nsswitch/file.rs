//! The real nsswitch.conf, and the two copies by which an edit is undone.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use anyhow::{Context, anyhow};
use nsswarm_host::nsswitch::{Nsswitch, PATH};

use super::Memory;
use crate::replace::{Access, replace};

pub const BEFORE: &str = "/etc/nsswitch.conf.pre-nsswarm";
const AFTER: &str = "/etc/nsswitch.conf.post-nsswarm";

/// Keeps any other `enable` or `disable` waiting while it exists.
pub struct Editor {
    pub current: Nsswitch,
    pub memory: Option<Memory>,
    _lock: File,
}

impl Editor {
    pub fn open() -> anyhow::Result<Self> {
        // The file itself cannot carry the lock, since it is replaced.
        let lock = File::open("/etc").context("cannot open /etc")?;
        // A diskless node's /etc may be on a file system without locks.
        let _ = lock.lock();
        let current = Nsswitch::load()?;
        let memory = read_memory();
        Ok(Self {
            current,
            memory,
            _lock: lock,
        })
    }

    /// The copies are written first, so that a crash at any point leaves the way back.
    pub fn enable(&self, memory: &Memory) -> anyhow::Result<()> {
        write(BEFORE, &memory.before)?;
        write(AFTER, &memory.after)?;
        write(PATH, &memory.after)
    }

    pub fn disable(&self, restored: &Nsswitch) -> anyhow::Result<()> {
        if *restored != self.current {
            write(PATH, restored)?;
        }
        for path in [AFTER, BEFORE]
            .into_iter()
            .filter(|path| Path::new(path).exists())
        {
            fs::remove_file(path)
                .map_err(|error| anyhow!("cannot remove {path}: {error}; run as root"))?;
        }
        Ok(())
    }
}

fn write(path: &str, content: &Nsswitch) -> anyhow::Result<()> {
    let access = Access::of(PATH.as_ref()).unwrap_or(Access::PUBLIC);
    replace(path.as_ref(), &content.to_bytes(), access).map_err(|error| {
        let cure = match error.kind() {
            io::ErrorKind::PermissionDenied => "run as root, and see that the file is not immutable",
            io::ErrorKind::StorageFull => "free some room",
            _ => "where /etc or the file is mounted from elsewhere, make the edit that --dry-run shows there",
        };
        anyhow!("cannot write {path}: {error}; {cure}")
    })
}

/// This host's file as it was before `enable`, as far as that is known.
pub fn before_enable(current: &Nsswitch) -> Nsswitch {
    current.without_warm(read_memory().as_ref())
}

fn read_memory() -> Option<Memory> {
    let read = |path| fs::read(path).ok().map(|bytes| Nsswitch::parse(&bytes));
    Some(Memory {
        before: read(BEFORE)?,
        after: read(AFTER).unwrap_or_default(),
    })
}
