//! The sync cookie. It says which entries to ask for, so that no edit is missed and a quiet
//! directory gives an empty answer. No I/O here.
//!
//! A server's update counter is the best guide, but holds on that server only. Otherwise the
//! entries' own timestamps are used. The newest timestamp seen is no safe place to go on from:
//! another edit may come in the same second, or may have hit an entry that a paged search had
//! already passed. So a timestamp is first *pending*, and the sync cookie passes it only after a
//! later search, which began when that moment was over on the server.
//!
//! An edit that replicates late has a timestamp that the sync cookie may have passed. OpenLDAP says
//! how far it has come with the edits of each provider, so the search goes back to the last
//! timestamp of any provider that has moved.

use serde::{Deserialize, Serialize};

use super::position::{Counter, Position, Providers};
use super::timestamp::{FUTURE, SECOND, Time, TimestampKind};

/// How far another server may lag or run ahead. It is the clock skew that Kerberos allows.
const FAILOVER_OVERLAP: Time = 300 * SECOND;
/// 389 Directory Server counts a write before it commits it. This is how long that may take, and
/// how many writes may be under way when a node first looks.
const COMMIT_TIME: Time = 5 * SECOND;
const UNCOMMITTED_WRITES: u64 = 1000;
const MAX_OTHER_COUNTERS: usize = 32;
const VERSION: u32 = 1;

/// One pass over the directory, in local time, and the newest timestamp that it met.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pass {
    pub began: Time,
    pub ended: Time,
    pub newest: Option<Time>,
}

/// What an incremental sync must search for.
#[derive(Debug, PartialEq)]
pub(crate) enum Condition {
    /// The server's counter shows that there is nothing.
    Unchanged,
    Filter(String),
    /// There is no way to ask for changes.
    Unknown,
}

/// How a server's data compares with what this node has seen.
#[derive(Debug, PartialEq)]
pub(crate) enum Status {
    /// Nothing shows it to be older.
    Current,
    /// It is the server that answered last, and has gone back to older data.
    Restored,
    /// It is another server, and lacks the edit that this provider made at `seen`.
    Behind { provider: u16, seen: Time },
}

/// A timestamp or a count that has been seen, and that the sync cookie has not passed yet.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Pending {
    #[serde(rename = "stamp")]
    value: u64,
    /// In local time.
    seen: Time,
}

impl Pending {
    fn new(value: u64, seen: Time) -> Self {
        Self { value, seen }
    }
}

/// How far this node has read. It is stored, so a new field needs a default. The default
/// sync cookie is that of a node which has read nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SyncCookie {
    version: u32,
    pub server: String,
    #[serde(default)]
    pub database: String,
    #[serde(rename = "stamp")]
    pub timestamp: TimestampKind,
    /// Every update up to this count has been read.
    pub counter: Option<Counter>,
    #[serde(default)]
    pending_count: Option<Pending>,
    /// The counters of the other servers that have answered since the last full sync, as behind a
    /// load balancer.
    #[serde(default)]
    other_counters: Vec<Counter>,
    /// Every edit with an earlier timestamp has been read, unless it replicated late. `None` if the
    /// entries show no timestamps.
    since: Option<Time>,
    pending: Option<Pending>,
    /// Every edit up to each provider's timestamp has been read.
    #[serde(default)]
    pub providers: Option<Providers>,
    /// Whether some group's members change with no new timestamp on the group.
    #[serde(default)]
    pub has_dynamic_groups: bool,
    /// The controller's counter at the last full sync, if it hid `uSNChanged` of some entries. No
    /// search finds their later edits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hidden_edits_from: Option<Counter>,
    /// The server's `write_count` before the last listing or full sync.
    #[serde(default)]
    pub listed_at: Option<String>,
    /// The DN of the ID view whose overrides were read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub view: Option<String>,
}

impl SyncCookie {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let sync_cookie: Self = serde_json::from_str(text).ok()?;
        (sync_cookie.version == VERSION).then_some(sync_cookie)
    }

    pub(crate) fn text(&self) -> String {
        serde_json::to_string(self).expect("a sync cookie is plain data")
    }

    /// After a full sync. `has_timestamps` says whether the entries show timestamps at all.
    pub(crate) fn after_full_sync(&self, at: Position, pass: Pass, has_timestamps: bool) -> Self {
        let newest = pass.newest.unwrap_or(0);
        // Each of the three lower bounds lies before any edit that was made during the sync.
        let duration = pass.ended.saturating_sub(pass.began);
        let mut since = newest.saturating_sub(duration + SECOND);
        if let Some(reached) = at.providers.as_ref().and_then(Providers::newest)
            && reached <= pass.began + FUTURE
        {
            since = since.max(reached + 1);
        }
        if self.server == at.server {
            since = since.max(self.since.unwrap_or(0));
        }
        since = since.min(newest + at.timestamp.resolution());

        let mut sync_cookie = self.moved_to(at, pass);
        sync_cookie.since = has_timestamps.then_some(since);
        if pass.newest >= Some(since) {
            sync_cookie.pending = Some(Pending::new(newest, pass.ended));
        }
        sync_cookie
    }

    pub(crate) fn status(&self, at: &Position) -> Status {
        let is_same_database = self.database == at.database;
        if let (Some(seen), Some(offered)) = (&self.providers, &at.providers)
            && let Some((provider, seen)) = seen.missing_from(offered)
        {
            return if is_same_database {
                Status::Restored
            } else {
                Status::Behind { provider, seen }
            };
        }
        // A domain controller that is restored from a backup keeps its name, and its counter gets a
        // new owner.
        if let (Some(then), Some(now)) = (&self.counter, &at.counter)
            && at.timestamp == TimestampKind::WhenChanged
            && is_same_database
            && then.owner != now.owner
        {
            return Status::Restored;
        }
        Status::Current
    }

    /// Whether there may be edits that only a full sync can find.
    pub(crate) fn may_lack_hidden_edits(&self, at: &Position) -> bool {
        self.hidden_edits_from.is_some() && self.hidden_edits_from != at.counter
    }

    pub(crate) fn condition(&self, at: &Position) -> Condition {
        if let Some((then, now)) = self.counted(at) {
            let attribute = match at.timestamp {
                TimestampKind::WhenChanged => "uSNChanged",
                _ => "entryUSN",
            };
            if then == now {
                return Condition::Unchanged;
            }
            return Condition::Filter(format!("({attribute}>={})", then + 1));
        }
        let Some(mut since) = self.since_on(at) else {
            return Condition::Unknown;
        };
        if let Some(providers) = &at.providers
            && let Some(earliest) = providers.earliest_edit_after(self.providers.as_ref())
        {
            since = since.min(earliest);
        }
        Condition::Filter(at.timestamp.filter(since))
    }

    /// After the search that [`condition`](Self::condition) asked for.
    pub(crate) fn after_incremental_sync(&self, at: Position, pass: Pass) -> Self {
        let resolution = at.timestamp.resolution();
        let mut since = self.since_on(&at);
        let mut pending = self
            .pending
            .filter(|pending| self.is_from(&at) && pending.seen <= pass.began);
        if let Some(newest) = pass.newest {
            let wait = resolution + resolution / 10;
            if let Some(ripe) = pending.take_if(|pending| pass.began - pending.seen >= wait) {
                // A server that has not caught up with the pending timestamp vouches only for its
                // own newest.
                since = since.max(Some(ripe.value.min(newest) + resolution));
            }
            if pending.is_none() && since <= Some(newest) {
                pending = Some(Pending::new(newest, pass.ended));
            }
        }

        let mut sync_cookie = self.moved_to(at, pass);
        sync_cookie.since = since;
        sync_cookie.pending = pending;
        sync_cookie.has_dynamic_groups = self.has_dynamic_groups;
        sync_cookie.view.clone_from(&self.view);
        sync_cookie
            .hidden_edits_from
            .clone_from(&self.hidden_edits_from);
        let own = sync_cookie.counter.as_ref().map(|own| &own.owner);
        for counter in self.counters().take(MAX_OTHER_COUNTERS) {
            if own != Some(&counter.owner) {
                sync_cookie.other_counters.push(counter.clone());
            }
        }
        sync_cookie
    }

    /// A sync cookie for the server `at` after `pass`, with nothing about the entries' timestamps
    /// yet.
    fn moved_to(&self, at: Position, pass: Pass) -> Self {
        let mut counter = at.counter.clone();
        let mut pending_count = None;
        if let Some(counter) = &mut counter
            && at.timestamp != TimestampKind::WhenChanged
        {
            (counter.value, pending_count) = self.committed(&at, counter.value, pass);
        }
        // A server that shows no timestamps of providers leaves what this node knows of them as it
        // is.
        let mut providers = at.providers;
        if providers.as_ref().and_then(Providers::newest).is_none() {
            providers = self.providers.clone().or(providers);
        }
        Self {
            version: VERSION,
            server: at.server,
            database: at.database,
            timestamp: at.timestamp,
            counter,
            pending_count,
            providers,
            ..Self::default()
        }
    }

    /// The count up to which `pass` has surely seen every write of 389 Directory Server, and the
    /// count that is pending.
    fn committed(&self, at: &Position, now: u64, pass: Pass) -> (u64, Option<Pending>) {
        let mut committed = now.saturating_sub(UNCOMMITTED_WRITES);
        let mut pending = None;
        if let Some((then, _)) = self.counted(at) {
            committed = then;
            if self.database == at.database {
                pending = self.pending_count.filter(|count| count.seen <= pass.began);
            }
        }
        if let Some(ripe) = pending.take_if(|pending| pass.began - pending.seen >= COMMIT_TIME) {
            // A write that fails gives its number back.
            committed = committed.max(ripe.value.min(now));
        }
        if pending.is_none() && committed < now {
            pending = Some(Pending::new(now, pass.began));
        }
        (committed, pending)
    }

    /// Whether a search that begins at `now` sees every write that `at` has counted.
    pub(crate) fn is_committed(&self, at: &Position, now: Time) -> bool {
        let pass = Pass {
            began: now,
            ended: now,
            newest: None,
        };
        self.moved_to(at.clone(), pass).counter == at.counter
    }

    fn counters(&self) -> impl Iterator<Item = &Counter> {
        self.counter.iter().chain(&self.other_counters)
    }

    /// The server's count then and now, if they can be compared.
    pub(crate) fn counted(&self, at: &Position) -> Option<(u64, u64)> {
        let now = at.counter.as_ref()?;
        let then = self.counters().find(|then| then.owner == now.owner)?;
        (then.value <= now.value).then_some((then.value, now.value))
    }

    fn is_from(&self, at: &Position) -> bool {
        let uncounted = self.counter.is_none() && at.counter.is_none();
        self.counted(at).is_some() || (uncounted && self.server == at.server)
    }

    fn since_on(&self, at: &Position) -> Option<Time> {
        if self.is_from(at) {
            return self.since;
        }
        Some(self.since?.saturating_sub(FAILOVER_OVERLAP))
    }
}

#[cfg(test)]
mod tests;
