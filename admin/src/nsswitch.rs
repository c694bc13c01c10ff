//! The real nsswitch.conf, and the two copies by which an edit is undone.

use std::fs::{self, File};
use std::path::Path;

use anyhow::Context;
use nsswarm_core::config::Config;
use nsswarm_host::nsswitch::edit::LastEdit;
use nsswarm_host::nsswitch::{Nsswitch, PATH};

use crate::files;

pub const BEFORE: &str = "/etc/nsswitch.conf.pre-nsswarm";
const AFTER: &str = "/etc/nsswitch.conf.post-nsswarm";

/// Keeps any other `enable` or `disable` waiting while it exists.
pub struct Editor {
    pub current: Nsswitch,
    pub last_edit: Option<LastEdit>,
    _lock: File,
}

impl Editor {
    pub fn open() -> anyhow::Result<Self> {
        // The file itself cannot carry the lock, since it is replaced.
        let lock = File::open("/etc").context("cannot open /etc")?;
        // A diskless node's /etc may be on a file system without locks.
        let _ = lock.lock();
        Ok(Self {
            current: Nsswitch::load()?,
            last_edit: read_last_edit(),
            _lock: lock,
        })
    }

    /// The copies are written first, so that a crash at any point leaves the way back.
    pub fn enable(&self, edit: &LastEdit) -> anyhow::Result<()> {
        write(BEFORE, &edit.before)?;
        write(AFTER, &edit.after)?;
        write(PATH, &edit.after)
    }

    pub fn disable(&self, restored: &Nsswitch) -> anyhow::Result<()> {
        if *restored != self.current {
            write(PATH, restored)?;
        }
        for path in [AFTER, BEFORE].map(Path::new) {
            if path.exists() {
                files::remove(path)?;
            }
        }
        Ok(())
    }
}

fn write(path: &str, content: &Nsswitch) -> anyhow::Result<()> {
    files::write_like(path.as_ref(), &content.to_bytes(), PATH.as_ref())
}

/// Whether shadow records can arrive under this configuration. On a bundle node the head decides.
pub fn may_serve_shadow(config: &Config) -> bool {
    config.accounts.shadow || config.bundle().is_some()
}

/// This host's file as it was before `enable`, as far as that is known.
pub(crate) fn before_enable(current: &Nsswitch) -> Nsswitch {
    current.without_warm(read_last_edit().as_ref())
}

fn read_last_edit() -> Option<LastEdit> {
    let read = |path| fs::read(path).ok().map(|bytes| Nsswitch::parse(&bytes));
    Some(LastEdit {
        before: read(BEFORE)?,
        after: read(AFTER).unwrap_or_default(),
    })
}

#[cfg(test)]
mod tests;
