//! Which maps to read, and when each was built.

use std::collections::{BTreeMap, BTreeSet};

use nsswarm_core::{Failure, SyncPosition, automount};

use super::Result;
use super::client::Client;
use super::maps::{ADJUNCT, GROUP, GROUP_BY_ID, NETGROUP, NETID, PASSWD, PASSWD_BY_ID, SHADOW};
use crate::timestamps::Timestamps;

/// How the names of the maps of accounts and secrets begin. Automount maps are published to
/// everyone.
const NEVER_READ: [&str; 8] = [
    "passwd",
    "shadow",
    "group",
    "gshadow",
    "master.passwd",
    "netgroup",
    "netid",
    "publickey",
];

/// Whether a map may be an automount map. NIS does not say, so this goes by its name.
fn may_be_read(map: &str) -> bool {
    automount::is_map_name(map.as_bytes()) && !NEVER_READ.iter().any(|start| map.starts_with(start))
}

/// The maps that the server gives us, of those that we read.
pub(crate) struct Orders {
    built: BTreeMap<String, u32>,
    /// The server's maps that may be automount maps. It is asked only with `[automount]`.
    pub candidates: BTreeSet<String>,
    pub timestamps: Timestamps,
}

impl Orders {
    /// `sync_cookie` is that of an earlier sync. It names the automount maps that were found only
    /// by reading others.
    pub(crate) async fn read(client: &mut Client, sync_cookie: &str) -> Result<Self> {
        let mut built = BTreeMap::new();
        let netid = client.netid.then_some(NETID);
        let needed = [PASSWD, PASSWD_BY_ID, GROUP, GROUP_BY_ID];
        for map in needed.into_iter().chain(netid) {
            let order = client.order(map).await?;
            built.insert(map.to_owned(), order.ok_or_else(|| client.missing(map))?);
        }
        built.extend(secure_maps(client).await?);

        let mut candidates = BTreeSet::new();
        if client.wanted.automount {
            candidates = client.maps().await?;
            candidates.retain(|map| may_be_read(map));
        }
        let earlier: BTreeSet<&str> = orders_in(sync_cookie).map(|(map, _)| map).collect();
        let mut optional = Vec::from_iter(candidates.iter().map(String::as_str));
        optional.retain(|map| automount::has_usual_name(map.as_bytes()) || earlier.contains(map));
        for map in [NETGROUP].into_iter().chain(optional) {
            if let Some(order) = client.order(map).await? {
                built.insert(map.to_owned(), order);
            }
        }
        let timestamps = timestamps(&client.domain, &built);
        Ok(Self {
            built,
            candidates,
            timestamps,
        })
    }

    pub(crate) fn of(&self, map: &str) -> Option<u32> {
        self.built.get(map).copied()
    }

    /// Fails if a map is older than the one that the sync with this sync cookie read, as on a slave
    /// that missed a push.
    pub(crate) fn check_not_behind(&self, sync_cookie: &str) -> Result<()> {
        for (map, known) in orders_in(sync_cookie) {
            if let Some(order) = self.of(map)
                && order < known
            {
                return Err(Failure::rejected(format!(
                    "its {map} was built {} s before the one that this node has; push the maps to it with yppush, or \
                     if it is right, run `nsswarm refresh --force`",
                    known - order
                )));
            }
        }
        Ok(())
    }

    /// Replaces the automount maps by those that a sync has really read.
    pub(crate) fn set_automount(&mut self, domain: &str, automount: BTreeMap<String, u32>) {
        let mut built = self.built.clone();
        built.retain(|map, _| !may_be_read(map));
        built.extend(automount);
        if built != self.built {
            self.timestamps = timestamps(domain, &built);
            self.built = built;
        }
    }
}

/// The maps that a sync cookie names, each with the time at which it was built.
fn orders_in(sync_cookie: &str) -> impl Iterator<Item = (&str, u32)> {
    sync_cookie.split(' ').filter_map(|timestamp| {
        let (map, order) = timestamp.split_once('=')?;
        Some((map, order.parse().ok()?))
    })
}

/// Each map's order number, by the map's name.
pub(crate) fn sync_position(sync_cookie: &str) -> SyncPosition {
    orders_in(sync_cookie)
        .filter(|(map, _)| *map != "first-seen")
        .map(|(map, order)| (map.to_owned(), order.into()))
        .collect()
}

fn timestamps(domain: &str, built: &BTreeMap<String, u32>) -> Timestamps {
    let mut text = domain.to_owned();
    for (map, order) in built {
        text += &format!(" {map}={order}");
    }
    let newest = built.values().copied().max().unwrap_or_default();
    Timestamps::new(text, newest.into())
}

/// The maps of hashes and dates that the server has, and when each was built. With `shadow = true`,
/// one that it lists and withholds is a failure. Without, only the shadow map is read, for its
/// dates, and a site may keep it from this host on purpose.
pub(crate) async fn secure_maps(client: &mut Client) -> Result<Vec<(String, u32)>> {
    if !client.wanted.shadow {
        let order = client.order(SHADOW).await?;
        return Ok(Vec::from_iter(
            order.map(|order| (SHADOW.to_owned(), order)),
        ));
    }
    let mut present = Vec::new();
    let mut absent = Vec::new();
    for map in [SHADOW, ADJUNCT] {
        match client.order(map).await? {
            Some(order) => present.push((map.to_owned(), order)),
            None => absent.push(map),
        }
    }
    if !absent.is_empty() {
        let listed = client.maps().await?;
        if let Some(withheld) = absent.iter().find(|&&map| listed.contains(map)) {
            return Err(client.missing(withheld));
        }
    }
    Ok(present)
}
