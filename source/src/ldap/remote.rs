//! The directory as configured, and what this node has learnt about each of its servers.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;
use nsswarm_core::config;
use nsswarm_core::sid::Domain;
use parking_lot::Mutex;

use super::notifications::Notifications;
use super::schema::{Class, Schema};
use crate::Wanted;
use crate::net::ldap::Endpoint;

pub(crate) struct Directory {
    pub schema: Schema,
    pub remotes: Vec<Remote>,
    pub paging: bool,
    pub split_searches: bool,
    /// The time between incremental syncs.
    pub interval: Duration,
    pub domains: Mutex<Domains>,
}

/// The Windows domains in which a lookup by id searches.
#[derive(Default)]
pub(crate) struct Domains {
    pub seen: BTreeSet<Domain>,
    /// Whether the domains of the entries that were stored before the daemon started are among
    /// them.
    pub is_complete: bool,
}

/// One member of `servers`.
pub(crate) struct Remote {
    pub endpoint: Endpoint,
    pub learnt: Mutex<Learnt>,
    pub notifications: Mutex<Notifications>,
}

/// What earlier requests have shown about a server. Losing it costs only a few requests.
#[derive(Default)]
pub(crate) struct Learnt {
    /// The configured base, or else the one that the server named. It is empty until the server is
    /// asked.
    pub base: String,
    pub paging: Paging,
    /// The ids at which the searches of a class were last split.
    pub cuts: HashMap<Class, BTreeSet<u32>>,
    /// How the server answered the last search for changes, if it refused that.
    pub refusal_of_changes: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Paging {
    #[default]
    Untried,
    /// The server has accepted pages of this size.
    Size(u32),
    /// It refuses pages, or loses its place among them.
    Off,
}

impl Directory {
    pub(crate) fn new(
        config: &config::Ldap,
        wanted: &Wanted,
        interval: Duration,
    ) -> anyhow::Result<Self> {
        let mut remotes = Vec::new();
        for endpoint in Endpoint::all(config)? {
            let learnt = Mutex::new(Learnt {
                base: config.base.clone(),
                ..Learnt::default()
            });
            remotes.push(Remote {
                endpoint,
                learnt,
                notifications: Mutex::default(),
            });
        }
        Ok(Self {
            schema: Schema::new(config, wanted),
            remotes,
            paging: config.paging,
            split_searches: config.split_searches,
            interval,
            domains: Mutex::default(),
        })
    }
}
