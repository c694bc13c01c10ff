//! Which maps to read, and when each was built.

use std::collections::{BTreeMap, BTreeSet};

use nsswarm_core::failure::Failure;
use nsswarm_core::fetched::SyncPosition;

use super::Options;
use super::automount;
use super::client::Client;
use super::maps::{ADJUNCT, GROUP, GROUP_BY_ID, NETGROUP, NETID, PASSWD, PASSWD_BY_ID, SHADOW};
use crate::stamps::Stamps;

/// The maps that the server gives us, of those that we read.
pub struct Orders {
    built: BTreeMap<String, u32>,
    /// Every map that the server lists. It is asked only with `[automount]`.
    pub listed: BTreeSet<String>,
    pub stamps: Stamps,
}

impl Orders {
    /// `sync_cookie` is that of an earlier fetch. It names the automount maps that were found only by reading others.
    pub async fn read(
        client: &mut Client,
        options: Options,
        sync_cookie: &str,
    ) -> Result<Self, Failure> {
        let mut built = BTreeMap::new();
        let mut needed = vec![PASSWD, PASSWD_BY_ID, GROUP, GROUP_BY_ID];
        if options.netid {
            needed.push(NETID);
        }
        for map in needed {
            let order = client
                .order(map)
                .await?
                .ok_or_else(|| client.missing(map))?;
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
        let stamps = stamps(&client.domain, &built);
        Ok(Self {
            built,
            listed,
            stamps,
        })
    }

    pub fn of(&self, map: &str) -> Option<u32> {
        self.built.get(map).copied()
    }

    /// Fails if a map is older than the one that the fetch with this sync cookie read, as on a slave that missed a push.
    pub fn check_not_behind(&self, sync_cookie: &str) -> Result<(), Failure> {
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

    /// Replaces the automount maps by those that a fetch has really read.
    pub fn set_automount(&mut self, domain: &str, automount: BTreeMap<String, u32>) {
        let mut built = self.built.clone();
        built.retain(|map, _| !automount::may_be_read(map));
        built.extend(automount);
        if built != self.built {
            self.stamps = stamps(domain, &built);
            self.built = built;
        }
    }
}

/// The maps that a sync cookie names, each with the time at which it was built.
fn orders_in(sync_cookie: &str) -> impl Iterator<Item = (&str, u32)> {
    sync_cookie.split(' ').filter_map(|stamp| {
        let (map, order) = stamp.split_once('=')?;
        Some((map, order.parse().ok()?))
    })
}

/// Each map's order number, by the map's name.
pub fn sync_position(sync_cookie: &str) -> SyncPosition {
    orders_in(sync_cookie)
        .filter(|(map, _)| *map != "first-seen")
        .map(|(map, order)| (map.to_owned(), order.into()))
        .collect()
}

fn stamps(domain: &str, built: &BTreeMap<String, u32>) -> Stamps {
    let mut text = domain.to_owned();
    for (map, order) in built {
        text += &format!(" {map}={order}");
    }
    let newest = built.values().copied().max().unwrap_or_default();
    Stamps::new(text, newest.into())
}

/// The maps of hashes that the server has, and when each was built. One that it lists and withholds is a failure,
/// since going on without it would let expired accounts in.
pub async fn secure_maps(client: &mut Client) -> Result<Vec<(&'static str, u32)>, Failure> {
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
