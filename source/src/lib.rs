//! Where accounts come from. A source knows its protocol, and nothing of NSS or of the account
//! rules.

#![warn(unreachable_pub)]

pub mod failover;
mod files;
pub mod ldap;
#[cfg(test)]
mod limit_tests;
mod lines;
pub mod net;
pub mod nis;
pub mod notifier;
pub mod site;
mod timestamps;

use std::sync::Arc;

use anyhow::bail;
use nsswarm_core::config::{Config, Source, SourceConfig};
use nsswarm_core::entries::{Entries, Packed, Terms};
use nsswarm_core::{AccountKey, Detection, Failure, Payload, SyncPosition, Update};

use crate::notifier::Notifier;

/// What a source is to fetch besides users, groups and netgroups.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    pub shadow: bool,
    pub ssh_keys: bool,
    pub automount: bool,
    pub access_filter: Option<String>,
    pub hbac: bool,
    pub sudo: bool,
    /// The directory's own ranges.
    pub subids: bool,
}

impl Wanted {
    pub fn of(source: &SourceConfig, config: &Config) -> Self {
        Self {
            shadow: source.accounts.shadow,
            ssh_keys: source.accounts.ssh_keys,
            automount: config.automount.is_some(),
            access_filter: config.access.filter_for(source),
            hbac: config.access.has_hbac_for(source),
            sudo: config.sudo.is_some() && source.sudo_rules,
            subids: config
                .subids
                .as_ref()
                .is_some_and(|it| it.first_uid.is_none()),
        }
    }
}

/// The servers of one source. This reads their secrets and keys, and contacts none of them.
pub fn open(source: &SourceConfig, config: &Config) -> anyhow::Result<Vec<Arc<dyn Server>>> {
    let wanted = Wanted::of(source, config);
    match &source.kind {
        Source::Ldap(settings) => ldap::servers(settings, &wanted, source, config),
        Source::Nis(settings) => nis::servers(settings, &wanted),
        Source::Files(settings) => Ok(files::servers(settings, &wanted)),
        Source::Site => Ok(site::servers(config)),
        Source::Bundle(_) => bail!("a bundle node has mirrors, and no source"),
    }
}

/// How far the data behind a sync cookie has come. It is empty for files, and where the cookie does
/// not say.
pub fn sync_position(source: &Source, sync_cookie: &str) -> SyncPosition {
    match source {
        Source::Nis(_) => nis::sync_position(sync_cookie),
        Source::Ldap(_) => ldap::sync_position(sync_cookie),
        Source::Files(_) | Source::Site | Source::Bundle(_) => SyncPosition::new(),
    }
}

/// One server of a source. Failover, back-off and the deadline of a whole request are the caller's;
/// the deadline of each exchange is the server's. Requests may overlap, and a future may be dropped
/// at any point.
#[async_trait::async_trait]
pub trait Server: Send + Sync {
    /// How messages and metrics name it. Holds no secret.
    fn label(&self) -> &str;

    /// All of the directory, complete or not at all. `force` is `nsswarm refresh --force`.
    async fn full_sync(&self, known: &Known, force: bool) -> Result<Update, Failure>;

    /// What was added, edited or deleted since `known.sync_cookie`, as cheaply as the protocol
    /// allows. The sync cookie may stem from another server of the same source. A response that may
    /// lack a deletion says so in `Fetched::coverage`.
    async fn incremental_sync(&self, known: &Known) -> Result<Update, Failure>;

    /// One account, as `Update::Some` with no sync cookie or `Update::None`, unless the source can
    /// only give everything. A user comes with every group that holds them now or does so in
    /// `known`, at any depth; a group with the users and groups that it names by DN and `known`
    /// lacks. An account that is known and gone comes in `Fetched::deleted`.
    async fn lookup(&self, key: &AccountKey, known: &Known) -> Result<Update, Failure>;

    /// Why the source gives no entry for this name, if it has one that the configured search passes
    /// over.
    async fn why_absent(&self, _key: &AccountKey) -> Result<Option<String>, Failure> {
        Ok(None)
    }

    /// How it finds changes while nobody watches it. `None` if each incremental sync finds all.
    fn detection(&self) -> Option<Detection> {
        None
    }

    /// Listens for changes until the connection is lost, and notifies when a sync would find one. A
    /// server that cannot be watched never notifies.
    async fn watch(&self, _notifier: &Notifier) -> Failure {
        std::future::pending().await
    }
}

/// What the node has so far.
#[derive(Clone, Default)]
pub struct Known {
    pub entries: Entries,
    /// The source's own note of how far it has read. It outlasts a restart, and is empty before the
    /// first sync.
    pub sync_cookie: String,
    /// The snapshot being served.
    pub snapshot: Option<Arc<Payload>>,
    /// For a lookup, the key as the caller gave it, which may spell the name otherwise than the
    /// directory does.
    pub asked_as: Option<AccountKey>,
    /// For an incremental sync, the names of the users who have lately logged in on this node.
    pub recent_users: Vec<Vec<u8>>,
}

impl Known {
    /// Whether lookups find this account. They do not after a miss, which spares a search of the
    /// entries.
    pub fn serves(&self, key: &AccountKey) -> bool {
        self.snapshot
            .as_ref()
            .is_some_and(|snapshot| snapshot.has(self.asked_as.as_ref().unwrap_or(key)))
    }
}

/// The entries that may be the account `key`, in any case of a name. Ids have no index.
fn entries_named<'a>(key: &AccountKey, entries: &'a Entries) -> Vec<Packed<'a>> {
    let is_named = |entry: &Packed| key.names(*entry);
    match key {
        AccountKey::User(name) | AccountKey::Group(name) => {
            let candidates = entries.matching(&Terms::of([]).and_names([&name[..]]));
            candidates.into_iter().filter(is_named).collect()
        }
        AccountKey::Uid(_) | AccountKey::Gid(_) => entries.packed().filter(is_named).collect(),
    }
}
