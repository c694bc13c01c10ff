//! The host's own three files, kept current.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use nsswarm_host::inotify::Watcher;
use nsswarm_host::nsswitch::{self, Nsswitch};

use super::decide::Host;
use super::files::{Ambiguous, Files};
use super::services::Services;
use super::socket;

const PASSWD: &str = "/etc/passwd";
const GROUP: &str = "/etc/group";
pub(super) const INOTIFY_CURE: &str =
    "cannot watch the files in /etc; raise the limits in /proc/sys/fs/inotify";

pub(super) struct Local {
    watcher: Watcher,
    /// Of the bytes that `host` was made from.
    digests: Option<[blake3::Hash; 3]>,
    host: Result<Arc<Host>, String>,
}

impl Local {
    pub(super) fn new(watcher: Watcher) -> Self {
        let mut local = Self {
            watcher,
            digests: None,
            host: Err(String::new()),
        };
        local.reload(|| ());
        local
    }

    /// Or why the route cannot work on this host.
    pub(super) fn host(&self) -> Result<Arc<Host>, String> {
        self.host.clone()
    }

    /// Whether one of the files, or the socket's path, was touched since the last call.
    pub(super) fn was_touched(&self) -> bool {
        !self.watcher.take_events().is_empty()
    }

    /// Reads the files again. If they differ, calls `outdated` before spending any time on them.
    pub(super) fn reload(&mut self, outdated: impl FnOnce()) {
        let texts = self.read();
        let digests = texts
            .as_ref()
            .ok()
            .map(|texts| texts.each_ref().map(|text| blake3::hash(text)));
        if digests.is_none() || digests != self.digests {
            outdated();
            self.digests = digests;
            self.host = texts
                .and_then(parse)
                .map(Arc::new)
                .map_err(|error| format!("{error:#}"));
        }
    }

    fn read(&mut self) -> anyhow::Result<[Vec<u8>; 3]> {
        self.watcher
            .follow(&[nsswitch::PATH, PASSWD, GROUP, socket::PATH])
            .context(INOTIFY_CURE)?;
        Ok([read(nsswitch::PATH)?, read(PASSWD)?, read(GROUP)?])
    }
}

fn read(path: &str) -> anyhow::Result<Vec<u8>> {
    let unreadable = || format!("{path} must be a file that every user can read");
    // Otherwise libc's answer depends on who asks.
    let metadata = fs::metadata(path).with_context(unreadable)?;
    ensure!(
        metadata.is_file() && metadata.mode() & 0o004 != 0,
        unreadable()
    );
    fs::read(path).with_context(unreadable)
}

fn parse([nsswitch, passwd, group]: [Vec<u8>; 3]) -> anyhow::Result<Host> {
    let services = Services::new(&Nsswitch::parse(&nsswitch))?;
    let files = Files::parse(&passwd, &group).map_err(
        |Ambiguous {
             database,
             line,
             fault,
         }| {
            anyhow!(
                "builds of glibc disagree on line {line} of /etc/{}, which {fault}",
                database.name()
            )
        },
    )?;
    Ok(Host { services, files })
}
