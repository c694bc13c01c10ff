//! Which of a server's maps are automount maps. NIS does not say, so this goes by their names and
//! by what names them.

use std::collections::{BTreeMap, BTreeSet};

use nsswarm_core::automount;
use nsswarm_core::failure::Failure;

use super::client::Client;
use super::orders::Orders;
use super::records::{Budget, Records};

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

pub(crate) fn may_be_read(map: &str) -> bool {
    automount::is_map_name(map.as_bytes()) && !NEVER_READ.iter().any(|start| map.starts_with(start))
}

pub(crate) fn is_always_read(map: &str) -> bool {
    automount::has_usual_name(map.as_bytes())
}

/// Reads the maps with the usual names, and each other map that one of their lines names. A map
/// that is withheld has no records. `orders` learns which maps were read.
pub(crate) async fn download(
    client: &mut Client,
    orders: &mut Orders,
    budget: &Budget,
) -> Result<Vec<(String, Option<Records>)>, Failure> {
    let candidates = orders.listed.iter().filter(|map| may_be_read(map)).cloned();
    let (mut wanted, mut others): (BTreeSet<String>, BTreeSet<String>) =
        candidates.partition(|map| is_always_read(map));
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
        let records = Records::download(client, &map, budget).await?;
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
