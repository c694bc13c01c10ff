//! What answers are made from: the snapshot and the host's own three files, kept current.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Weak};

use anyhow::{Context, ensure};
use nsswarm_host::inotify::Watcher;
use nsswarm_host::nsswitch::{self, Nsswitch};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::decide::{Host, Sources};
use super::files::Files;
use super::maps::Maps;
use super::services::Services;
use super::socket;
use crate::command::Command;
use crate::serve::Shared;

const PASSWD: &str = "/etc/passwd";
const GROUP: &str = "/etc/group";
pub(super) const INOTIFY_CURE: &str =
    "cannot watch the files in /etc; raise the limits in /proc/sys/fs/inotify";

pub(super) struct Inputs {
    pub(super) shared: Arc<Shared>,
    local: Mutex<Local>,
    maps: Mutex<Weak<Maps>>,
    /// The local files, or the socket's path, may have changed.
    pub(super) touched: Notify,
}

/// The host's own files, as they were last read.
struct Local {
    watcher: Watcher,
    /// Of the bytes that `host` was made from.
    digests: Option<[blake3::Hash; 3]>,
    /// Or why the route cannot work on this host.
    host: Result<Arc<Host>, String>,
}

impl Inputs {
    pub(super) fn new(shared: Arc<Shared>, watcher: Watcher) -> Self {
        let inputs = Self {
            shared,
            local: Mutex::new(Local {
                watcher,
                digests: None,
                host: Err(String::new()),
            }),
            maps: Mutex::default(),
            touched: Notify::new(),
        };
        inputs.reload();
        inputs
    }

    /// The inputs at this moment, or why the route cannot work on this host.
    pub(super) fn present(&self) -> Result<Sources, String> {
        let host = self.local.lock().host.clone()?;
        Ok(Sources {
            host,
            snapshot: self.shared.cache.current(),
            trail: self.shared.cache.trail(),
        })
    }

    /// Asks the engine for a new report, since the route's problem has come, gone or changed.
    pub(super) fn problem_changed(&self) {
        let _ = self.shared.commands.send(Command::Report);
    }

    /// From now on, each change outdates these maps.
    pub(super) fn feed(&self, maps: &Arc<Maps>) {
        *self.maps.lock() = Arc::downgrade(maps);
        // They may have missed one.
        maps.outdate();
    }

    pub(super) fn outdate_maps(&self) {
        self.maps.lock().upgrade().inspect(|maps| maps.outdate());
    }

    /// Takes in every edit of the local files that has been made so far. With none, it costs one
    /// system call.
    pub(super) fn catch_up(&self) {
        // Only one thread is told of an edit. The others must wait on the lock until it has read
        // the files.
        let mut local = self.local.lock();
        if !local.watcher.take_events().is_empty() {
            self.reload_locked(&mut local);
        }
    }

    pub(super) fn reload(&self) {
        self.reload_locked(&mut self.local.lock());
    }

    /// Reads the files again. If they differ, the maps are outdated before any time is spent on
    /// parsing. The lock keeps the maps from being rebuilt out of the old files.
    fn reload_locked(&self, local: &mut Local) {
        let texts = watch_and_read(&mut local.watcher);
        let hash = |texts: &[Vec<u8>; 3]| texts.each_ref().map(|text| blake3::hash(text));
        let digests = texts.as_ref().ok().map(hash);
        if digests.is_none() || digests != local.digests {
            self.outdate_maps();
            local.digests = digests;
            local.host = texts.and_then(parse).map_err(|error| format!("{error:#}"));
        }
        self.touched.notify_one();
    }
}

fn watch_and_read(watcher: &mut Watcher) -> anyhow::Result<[Vec<u8>; 3]> {
    let paths = [nsswitch::PATH, PASSWD, GROUP, socket::PATH];
    watcher.follow(&paths).context(INOTIFY_CURE)?;
    Ok([read(nsswitch::PATH)?, read(PASSWD)?, read(GROUP)?])
}

fn read(path: &str) -> anyhow::Result<Vec<u8>> {
    let unreadable = || format!("{path} must be a file that every user can read");
    // Otherwise libc's answer depends on who asks.
    let metadata = fs::metadata(path).with_context(unreadable)?;
    let is_public = metadata.mode() & 0o004 != 0;
    ensure!(metadata.is_file() && is_public, unreadable());
    fs::read(path).with_context(unreadable)
}

fn parse([nsswitch, passwd, group]: [Vec<u8>; 3]) -> anyhow::Result<Arc<Host>> {
    let services = Services::new(&Nsswitch::parse(&nsswitch))?;
    let files = Files::parse(&passwd, &group)?;
    Ok(Arc::new(Host { services, files }))
}
