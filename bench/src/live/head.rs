//! A head with its directory, and how soon it answers with a change.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nsswarm_lab::{Daemon, Host, until_within};

use super::directories::Directory;
use super::report::ToTheHead;
use crate::live_files::{SnapshotId, snapshot_id};
use crate::output::Progress;

/// Nodes share the network, and so cannot all have the metrics' port.
pub const NO_METRICS: &str = "[metrics]\nlisten = \"off\"\n";
/// No change may take longer than this, which is less than any interval.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub struct Head {
    pub daemon: Daemon,
    pub directory: Directory,
}

/// A change that has been made in the directory.
pub struct Change {
    pub made: Instant,
    user: String,
    /// `None` for a deletion.
    shell: Option<String>,
    /// What the head served before.
    earlier: Option<SnapshotId>,
}

impl Change {
    /// Whether a lookup through glibc shows the change.
    pub fn shows_on(&self, host: &Host) -> bool {
        match (host.getent("passwd", &self.user), &self.shell) {
            (Some(line), Some(shell)) => line.ends_with(shell),
            (None, None) => true,
            _ => false,
        }
    }
}

impl Head {
    /// Returns once the head has heard of one edit, so that it is known to watch.
    pub fn start(directory: Directory, publish: &str) -> Result<Self> {
        let host = Host::node(&format!("head-{}", directory.kind.name()));
        host.nsswitch("files warm");
        let daemon = Daemon::spawn_on(&host, &(directory.source() + NO_METRICS + publish));
        until_within(Duration::from_mins(10), "the head has data", || {
            snapshot_id(&host).is_some()
        });
        let mut head = Self { daemon, directory };
        let change = head.edit();
        head.until_served(&change)?;
        Ok(head)
    }

    pub fn measure(&mut self, rounds: u32, progress: &Progress) -> Result<ToTheHead> {
        let mut figures = ToTheHead {
            directory: self.directory.kind.name(),
            limit_seconds: super::report::limit_to_the_head(self.directory.kind),
            users: self.directory.size,
            edit_seconds: Vec::new(),
            deletion_seconds: Vec::new(),
        };
        for _ in 0..rounds {
            let edit = self.edit();
            figures.edit_seconds.push(self.until_served(&edit)?);
            let deletion = self.delete();
            figures.deletion_seconds.push(self.until_served(&deletion)?);
            progress.step();
        }
        Ok(figures)
    }

    pub fn edit(&mut self) -> Change {
        self.change(|directory| {
            let (user, shell) = directory.edit();
            (user, Some(shell))
        })
    }

    pub fn delete(&mut self) -> Change {
        self.change(|directory| (directory.delete(), None))
    }

    /// The pause lets the last change settle, and makes this one fall anywhere between a watcher's
    /// polls.
    fn change(&mut self, make: impl FnOnce(&mut Directory) -> (String, Option<String>)) -> Change {
        sleep(Duration::from_millis(fastrand::u64(500..1500)));
        let earlier = snapshot_id(&self.daemon.host);
        let (user, shell) = make(&mut self.directory);
        Change {
            made: Instant::now(),
            user,
            shell,
            earlier,
        }
    }

    /// The seconds from a change to the end of the first lookup on the head that shows it.
    pub fn until_served(&self, change: &Change) -> Result<f64> {
        let host = &self.daemon.host;
        let mut tried = change.earlier;
        // A lookup costs a process, so there is only one for each new snapshot.
        let is_served = || {
            let id = snapshot_id(host);
            std::mem::replace(&mut tried, id) != id && change.shows_on(host)
        };
        seconds_until(change.made, is_served).with_context(|| {
            let status = self.daemon.nsswarm(&["status"]).text();
            format!("the head missed a change, and says:\n{status}")
        })
    }
}

/// Looks every few milliseconds until `condition` holds.
pub fn seconds_until(start: Instant, mut condition: impl FnMut() -> bool) -> Result<f64> {
    while !condition() {
        ensure!(start.elapsed() < PATIENCE, "it took over {PATIENCE:?}");
        sleep(Duration::from_millis(4));
    }
    Ok(start.elapsed().as_secs_f64())
}
