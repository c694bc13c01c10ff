//! Reads all the maps, as one consistent whole.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use nsswarm_core::{Failure, Fetched, MAX_FETCH_BYTES, automount};

use super::Result;
use super::client::Client;
use super::maps::{self, Maps, Owners, Records};
use super::orders::Orders;

const ATTEMPTS: u32 = 3;
/// About what it costs to make an entry of a record, beyond its bytes.
const RECORD_OVERHEAD: usize = 96;

/// Fetches until no map was rebuilt meanwhile. `known` is the sync cookie of the last sync.
pub(crate) async fn all(client: &mut Client, mut before: Orders, known: &str) -> Result<Fetched> {
    for _ in 0..ATTEMPTS {
        let maps = download(client, &mut before).await?;
        let sync_cookie = before.timestamps.sync_cookie(known);
        let after = Orders::read(client, &sync_cookie).await?;
        if after.timestamps == before.timestamps {
            // Another thread makes the entries, so that other requests go on meanwhile.
            let shadow = client.wanted.shadow;
            let converted = tokio::task::spawn_blocking(move || maps.entries(shadow)).await;
            let panicked = "the thread that read the maps panicked; report this";
            let mut fetched = converted.map_err(|_| Failure::rejected(panicked))??;
            fetched.sync_cookie = Some(sync_cookie);
            if after.of(maps::SHADOW).is_none() && client.maps().await?.contains(maps::SHADOW) {
                let cause = client.missing(maps::SHADOW).message;
                fetched
                    .warnings
                    .push(format!("expiry dates refuse nobody, since {cause}"));
            }
            return Ok(fetched);
        }
        before = after;
    }
    let message = "the maps keep changing while they are read; build them less often";
    Err(Failure::busy(message))
}

async fn download(client: &mut Client, orders: &mut Orders) -> Result<Maps> {
    let spent = AtomicUsize::new(0);
    let mut all = Maps {
        domain: client.domain.clone(),
        ..Maps::default()
    };
    if client.wanted.automount {
        all.automount = download_automount(client, orders, &spent).await?;
    }

    // The server's walk through a map is the slow part, so the two large maps come beside the
    // others.
    let optional = async |map: &str| match orders.of(map) {
        Some(_) => download_map(client, map, &spent).await.map(Some),
        None => Ok(None),
    };
    let passwd = download_map(client, maps::PASSWD, &spent);
    let others = async {
        all.group = download_map(client, maps::GROUP, &spent).await?;
        all.netgroup = optional(maps::NETGROUP).await?;
        all.adjunct = optional(maps::ADJUNCT).await?;
        all.netid = optional(maps::NETID).await?;
        Ok(())
    };
    (all.passwd, all.shadow, ()) = tokio::try_join!(passwd, optional(maps::SHADOW), others)?;

    all.uid_owners = Owners::of(client, maps::PASSWD_BY_ID, all.passwd.shared_ids()).await?;
    all.gid_owners = Owners::of(client, maps::GROUP_BY_ID, all.group.shared_ids()).await?;
    Ok(all)
}

/// `spent` is the memory that the maps of one sync have taken together.
async fn download_map(client: &Client, map: &str, spent: &AtomicUsize) -> Result<Records> {
    let mut records = Records::default();
    let keep = |key: &[u8], value: &[u8]| {
        let bytes = key.len() + value.len() + RECORD_OVERHEAD;
        if spent.fetch_add(bytes, Relaxed) + bytes > MAX_FETCH_BYTES {
            let limit = MAX_FETCH_BYTES >> 20;
            return Err(Failure::rejected(format!(
                "with {map}, the maps are over the limit of {limit} MiB; trim them"
            )));
        }
        records.push(key, value);
        Ok(())
    };
    client.all(map, keep).await?;
    Ok(records)
}

/// Reads the automount maps with the usual names, and each other map that one of their lines names.
/// A map that is withheld has no records. `orders` learns which maps were read.
async fn download_automount(
    client: &mut Client,
    orders: &mut Orders,
    spent: &AtomicUsize,
) -> Result<Vec<(String, Option<Records>)>> {
    let mut others = orders.candidates.clone();
    let is_usual = |map: &String| automount::has_usual_name(map.as_bytes());
    let mut wanted = BTreeSet::from_iter(others.extract_if(.., is_usual));
    let mut built = BTreeMap::new();
    let mut maps = Vec::new();
    while let Some(map) = wanted.pop_first() {
        let order = match orders.of(&map) {
            Some(order) => Some(order),
            None => client.order(&map).await?,
        };
        let Some(order) = order else {
            maps.push((map, None));
            continue;
        };
        let records = download_map(client, &map, spent).await?;
        for (key, value) in records.iter() {
            if let Ok(line) = automount::Line::parse(map.as_bytes(), key, value)
                && let Some(name) = line.named_map()
            {
                wanted.extend(others.extract_if(.., |other| automount::is_same_map(other, name)));
            }
        }
        built.insert(map.clone(), order);
        maps.push((map, Some(records)));
    }
    orders.set_automount(&client.domain, built);
    Ok(maps)
}
