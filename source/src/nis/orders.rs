//! Which maps to read, and when each was built.

use std::collections::{BTreeMap, BTreeSet};

use nsswarm_core::failure::Failure;
use nsswarm_core::fetched::SyncPosition;

use super::automount;
use super::client::Client;
use super::maps::{ADJUNCT, GROUP, GROUP_BY_ID, NETGROUP, NETID, PASSWD, PASSWD_BY_ID, SHADOW};
use crate::timestamps::Timestamps;

/// The maps that the server gives us, of those that we read.
pub(crate) struct Orders {
    built: BTreeMap<String, u32>,
    /// Every map that the server lists. It is asked only with `[automount]`.
    pub listed: BTreeSet<String>,
    pub timestamps: Timestamps,
}

impl Orders {
    /// `sync_cookie` is that of an earlier sync. It names the automount maps that were found only
    /// by reading others.
    pub(crate) async fn read(client: &mut Client, sync_cookie: &str) -> Result<Self, Failure> {
        let options = client.options;
        let mut built = BTreeMap::new();
        let mut needed = vec![PASSWD, PASSWD_BY_ID, GROUP, GROUP_BY_ID];
        if options.netid {
            needed.push(NETID);
        }
        for map in needed {
            let Some(order) = client.order(map).await? else {
                return Err(client.missing(map));
            };
            built.insert(map.to_owned(), order);
        }
        if options.shadow {
            for (map, order) in secure_maps(client).await? {
                built.insert(map.to_owned(), order);
            }
        }

        let mut optional = vec![NETGROUP];
        let mut listed = BTreeSet::new();
        if options.automount {
            listed = client.maps().await?;
            let earlier: BTreeSet<&str> = orders_in(sync_cookie).map(|(map, _)| map).collect();
            for map in listed.iter().filter(|map| automount::may_be_read(map)) {
                if automount::is_always_read(map) || earlier.contains(map.as_str()) {
                    optional.push(map);
                }
            }
        }
        for map in optional {
            if let Some(order) = client.order(map).await? {
                built.insert(map.to_owned(), order);
            }
        }
        let timestamps = timestamps(&client.domain, &built);
        Ok(Self {
            built,
            listed,
            timestamps,
        })
    }

    pub(crate) fn of(&self, map: &str) -> Option<u32> {
        self.built.get(map).copied()
    }

    /// Fails if a map is older than the one that the sync with this sync cookie read, as on a slave
    /// that missed a push.
    pub(crate) fn check_not_behind(&self, sync_cookie: &str) -> Result<(), Failure> {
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
        built.retain(|map, _| !automount::may_be_read(map));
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

/// The maps of hashes that the server has, and when each was built. One that it lists and withholds
/// is a failure, since going on without it would let expired accounts in.
pub(crate) async fn secure_maps(client: &mut Client) -> Result<Vec<(&'static str, u32)>, Failure> {
    let mut present = Vec::new();
    let mut absent = Vec::new();
    for map in [SHADOW, ADJUNCT] {
        match client.order(map).await? {
            Some(order) => present.push((map, order)),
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
