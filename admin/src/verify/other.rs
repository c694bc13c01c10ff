//! The service that nsswarm is compared with, asked at a pace and in a way that it can bear.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use anyhow::Result;
use nsswarm_host::nss::{Group, Module, Record};
use nsswarm_proto::Key;

use crate::import::is_netid_authoritative;

type GroupLists = HashMap<Vec<u8>, BTreeSet<u32>>;

pub(crate) struct Other {
    pub(crate) module: Module,
    /// The least time between two lookups.
    gap: Duration,
    next_turn: Instant,
    /// sssd has ways of its own with the accounts in the local files.
    pub(crate) is_sssd: bool,
    /// Whether to leave the module's initgroups alone, and work all group lists out from one
    /// enumeration.
    scans_groups: bool,
    scanned: Option<GroupLists>,
}

impl Other {
    /// `rate` bounds the lookups a second, unless it is 0.
    pub(crate) fn load(service: &str, rate: u32) -> Result<Self> {
        // Unless it may use netid.byname, libnss_nis downloads all groups for each group list, over
        // a new connection. Each of root's holds one of a few hundred reserved ports for a minute,
        // and NFS mounts need those too.
        let defaults = std::fs::read("/etc/default/nss").unwrap_or_default();
        Ok(Self {
            module: Module::load(service)?,
            gap: Duration::from_secs(1).checked_div(rate).unwrap_or_default(),
            next_turn: Instant::now(),
            is_sssd: service == "sss",
            scans_groups: service == "nis" && !is_netid_authoritative(&defaults),
            scanned: None,
        })
    }

    /// The module, once the rate allows another lookup. Time lost to a slow answer is not made up,
    /// to spare a slow server.
    pub(crate) fn in_turn(&mut self) -> &mut Module {
        let now = Instant::now();
        std::thread::sleep(self.next_turn.saturating_duration_since(now));
        self.next_turn = self.next_turn.max(now) + self.gap;
        &mut self.module
    }

    pub(crate) fn get<R: Record>(&mut self, key: Key) -> Result<Option<R>> {
        self.in_turn().get(key)
    }

    /// The gids that initgroups adds for this user.
    pub(crate) fn groups_of(&mut self, user: &[u8]) -> Result<BTreeSet<u32>> {
        if !self.scans_groups {
            match self.in_turn().groups_of(user)? {
                Some(gids) => return Ok(gids),
                None => self.scans_groups = true,
            }
        }
        if self.scanned.is_none() {
            let groups = self.module.list::<Group>(usize::MAX)?;
            let lists = self.scanned.insert(GroupLists::new());
            for group in groups {
                for member in group.members {
                    lists.entry(member).or_default().insert(group.gid);
                }
            }
        }
        let gids = self.scanned.as_ref().and_then(|lists| lists.get(user));
        Ok(gids.cloned().unwrap_or_default())
    }
}
