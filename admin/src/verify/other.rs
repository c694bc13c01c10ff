//! The service that nsswarm is compared with, asked at a pace and in a way that it can bear.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use anyhow::Result;
use nsswarm_host::nss::{Group, Record};
use nsswarm_proto::Key;

use crate::import::is_netid_authoritative;
use crate::probe::Probe;

type GroupLists = HashMap<Vec<u8>, BTreeSet<u32>>;

pub(crate) struct Other {
    pub(crate) probe: Probe,
    /// The least time between two lookups.
    gap: Duration,
    next_turn: Instant,
    /// Whether the probe asks sssd's module alone, which has ways of its own with local accounts.
    pub(crate) is_sssd: bool,
    /// Whether to leave the module's initgroups alone, and work all group lists out from one
    /// enumeration.
    scans_groups: bool,
    scanned: Option<GroupLists>,
}

impl Other {
    /// `services` are those that the probe asks, besides `files`. `rate` bounds the lookups a
    /// second, unless it is 0.
    pub(crate) fn new(probe: Probe, services: &[&str], rate: u32) -> Self {
        // Unless it may use netid.byname, libnss_nis downloads all groups for each group list, over
        // a new connection. Each of root's holds one of a few hundred reserved ports for a minute,
        // and NFS mounts need those too.
        let defaults = std::fs::read("/etc/default/nss").unwrap_or_default();
        Self {
            gap: Duration::from_secs(1).checked_div(rate).unwrap_or_default(),
            next_turn: Instant::now(),
            is_sssd: services == ["sss"] && !probe.is_of_node(),
            scans_groups: services == ["nis"] && !is_netid_authoritative(&defaults),
            scanned: None,
            probe,
        }
    }

    /// The probe, once the rate allows another lookup. Time lost to a slow answer is not made up,
    /// to spare a slow server.
    pub(crate) fn in_turn(&mut self) -> &mut Probe {
        let now = Instant::now();
        std::thread::sleep(self.next_turn.saturating_duration_since(now));
        self.next_turn = self.next_turn.max(now) + self.gap;
        &mut self.probe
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
            let groups = self.probe.list::<Group>()?;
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
