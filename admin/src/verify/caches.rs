//! Has nsswarm and sssd fetch an account again, so that a difference is not just an old copy.
//! nslcd and NIS keep no copies.

use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use nsswarm_host::sssd_cache::SssdCache;
use nsswarm_proto::message::Request;

use super::difference::Database;
use crate::client;

const PATIENCE: Duration = Duration::from_secs(10);
/// After this many differences have outlasted a refresh, stale copies are not the trouble.
const MOST_FUTILE_REFRESHES: usize = 30;
/// sssd's default `entry_negative_timeout`, and a little more.
const NEGATIVE_TIMEOUT: Duration = Duration::from_secs(16);

pub(super) struct Caches {
    sssd: Option<SssdCache>,
    start: Instant,
    futile_refreshes: usize,
    has_refreshed_all: bool,
}

impl Caches {
    pub(super) fn new(has_sssd: bool) -> Self {
        Self {
            sssd: has_sssd.then(SssdCache::open).flatten(),
            start: Instant::now(),
            futile_refreshes: 0,
            has_refreshed_all: false,
        }
    }

    /// A refresh that fails leaves the answers as they were, so errors are passed over.
    pub(super) fn refresh(&mut self, database: Database, name: &[u8], is_served: bool) {
        if self.futile_refreshes >= MOST_FUTILE_REFRESHES {
            return;
        }
        match (database, &self.sssd) {
            (Database::Group, Some(sssd)) => sssd.refresh_group(name),
            (Database::Group | Database::Netgroup | Database::Automount, _) | (_, None) => {}
            (_, Some(sssd)) => refresh_user(sssd, name, is_served, self.start + NEGATIVE_TIMEOUT),
        }
        match database {
            Database::Group | Database::Netgroup | Database::Automount => self.refresh_all(),
            _ => _ = refresh_ours(Some(name)),
        }
    }

    pub(super) fn note_futile_refresh(&mut self) {
        self.futile_refreshes += 1;
    }

    /// nsswarm fetches only a user alone, and sssd's library has no call for netgroups or maps.
    fn refresh_all(&mut self) {
        if std::mem::replace(&mut self.has_refreshed_all, true) {
            return;
        }
        refresh_ours(None);
        if self.sssd.is_some() {
            let mut expire = Command::new("/usr/sbin/sss_cache");
            expire.args(["--netgroups", "--autofs-maps"]);
            let _ = expire.stdout(Stdio::null()).stderr(Stdio::null()).status();
        }
    }
}

/// Has the daemon fetch one user, or everything. Returns whether it has.
pub(super) fn refresh_ours(user: Option<&[u8]>) -> bool {
    client::ask(Request::Refresh { force: false, user }, PATIENCE).is_ok()
}

/// Nothing makes sssd forget that a name was absent. So where it lacks a user of ours, this waits
/// until `forgotten`, by when it has forgotten what it was told before the comparison began.
fn refresh_user(sssd: &SssdCache, name: &[u8], is_served: bool, forgotten: Instant) {
    while !sssd.refresh_user(name) && is_served && Instant::now() < forgotten {
        thread::sleep(Duration::from_millis(250));
    }
}
