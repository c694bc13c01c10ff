//! Where accounts come from. A source knows its protocol, and nothing of NSS or of the account rules.

pub mod blocking;
pub mod entries;
pub mod files;
pub mod ldap;
mod lines;
pub mod net;
pub mod nis;
mod stamps;
pub mod tls;

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

pub use self::entries::{Entries, Hashes};
use crate::config::{Config, Source};

/// The most that one fetch may hold, and the most for one entry. A million users take about a fifth of the first,
/// and a group of 200,000 DNs a third of the second.
pub const MAX_FETCH_BYTES: usize = 1 << 30;
pub const MAX_ENTRY_BYTES: usize = 64 << 20;

/// The configured servers. This reads their secrets and keys, and contacts none of them.
pub fn open(config: &Config) -> anyhow::Result<Vec<Arc<dyn Server>>> {
    let shadow = config.accounts.shadow;
    match &config.source {
        Source::Ldap(settings) => ldap::servers(settings, shadow),
        Source::Nis(settings) => nis::servers(settings, shadow),
        Source::Files(settings) => files::servers(settings, shadow),
        Source::Bundle(settings) => crate::bundle::servers(settings),
    }
}

/// One server of a source. Failover, back-off and the overall deadline are the caller's; a deadline on each network
/// step is the server's. Questions may overlap, and a future may be dropped at any point.
#[async_trait::async_trait]
pub trait Server: Send + Sync {
    /// How messages and metrics name it. Holds no secret.
    fn label(&self) -> &str;

    /// All of the directory, complete or not at all. `force` is `nsswarm refresh --force`.
    async fn fetch(&self, held: &Held, force: bool) -> Result<Update, Failure>;

    /// What was added or edited since `held.marker`, as cheaply as the protocol allows. The marker may stem from
    /// another server of the same source.
    async fn check(&self, held: &Held) -> Result<Update, Failure>;

    /// One account, as `Update::Some` with no marker or `Update::None`, unless the source can only give everything.
    /// A user comes with every group that holds them now or does so in `held`, at any depth; a group with the users
    /// and groups that it links and `held` lacks.
    async fn find(&self, key: &Key, held: &Held) -> Result<Update, Failure>;
}

/// What the node has so far.
#[derive(Clone, Default)]
pub struct Held {
    pub entries: Arc<Entries>,
    /// The source's own note of how far it has read. It outlasts a restart, and is empty before the first fetch.
    pub marker: String,
    /// The id of the snapshot being served.
    pub snapshot: Option<[u8; 32]>,
    /// When that snapshot was last known to be current. On a bundle node this is the head's signed time.
    pub checked: Option<SystemTime>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    User(Vec<u8>),
    Uid(u32),
    Group(Vec<u8>),
    Gid(u32),
}

pub enum Update {
    /// Nothing has changed, or nothing was found.
    None,
    /// Entries that are new or may have changed.
    Some(Fetched),
    /// The whole directory.
    All(Fetched),
    /// A verified snapshot payload that another node built; `None` if it is the one held.
    Built { payload: Option<Vec<u8>>, checked: SystemTime, marker: String },
}

#[derive(Clone, Default)]
pub struct Fetched {
    pub entries: Entries,
    /// Only with `shadow = true`.
    pub hashes: Hashes,
    /// The next `Held::marker`; `None` keeps the present one.
    pub marker: Option<String>,
    /// Referrals that were met and not followed.
    pub referrals: u64,
}

impl Fetched {
    /// Adds an entry, within the limits on size.
    pub fn push(&mut self, entry: &entries::Entry) -> Result<(), Failure> {
        let before = self.entries.size();
        self.entries.push(entry);
        if self.entries.size() - before > MAX_ENTRY_BYTES {
            let (origin, limit) = (crate::text::printable(entry.origin), MAX_ENTRY_BYTES >> 20);
            return Err(Failure::rejected(format!("{origin} is over the limit of {limit} MiB for an entry; split it")));
        }
        if self.entries.size() > MAX_FETCH_BYTES {
            let limit = MAX_FETCH_BYTES >> 20;
            return Err(Failure::rejected(format!("the directory is over the limit of {limit} MiB; fetch less of it")));
        }
        Ok(())
    }
}

/// Why a server gave no usable answer. The message has the cause and the cure; the caller adds the server's label.
#[derive(Clone, Debug)]
pub struct Failure {
    pub fault: Fault,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// No connection was made, so trying again soon costs the server nothing.
    Unreachable,
    /// The server was slow, said that it was busy, or dropped the link.
    Busy,
    /// It answered, and the answer was a refusal or cannot be used.
    Rejected,
}

impl Failure {
    pub fn unreachable(message: impl fmt::Display) -> Self {
        Self { fault: Fault::Unreachable, message: message.to_string() }
    }

    pub fn busy(message: impl fmt::Display) -> Self {
        Self { fault: Fault::Busy, message: message.to_string() }
    }

    pub fn rejected(message: impl fmt::Display) -> Self {
        Self { fault: Fault::Rejected, message: message.to_string() }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}
