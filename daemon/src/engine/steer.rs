//! Carries out `pin`, `unpin`, `block` and `unblock`, on the build thread. None of them needs the source.

use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use nsswarm_core::edition::Edition;
use nsswarm_core::history;
use nsswarm_core::paths;
use nsswarm_core::steering::{self, Pin, Steer, Steering};
use nsswarm_core::text::printable;
use nsswarm_proto::{Key, Section, Table};

use crate::history::log;

/// What is in force after the order. `latest` is the edition that the source gives.
pub fn obeyed(
    before: &Steering,
    order: &Steer,
    latest: Option<&Edition>,
    is_head: bool,
) -> anyhow::Result<Steering> {
    let latest = latest.context("the daemon has no data yet; `nsswarm status` says why")?;
    let mut after = before.clone();
    match order {
        Steer::Pin(prefix) => {
            let edition = history::recall(&log::read(paths::durable_folder())?, latest, prefix)?;
            after.pin = Some(Pin {
                id: edition.id(),
                edition,
            });
        }
        Steer::Unpin => after.pin = None,
        Steer::Block(name) if before.blocked.contains(name) => {}
        Steer::Block(name) => {
            let name = match own_name(name, before, latest) {
                Some(own_name) => own_name,
                // A pin may bring back a user who was removed.
                None if history::has_removal_of(&log::read(paths::durable_folder())?, name) => {
                    name.clone()
                }
                None => bail!(
                    "no user {} is served, and a local account cannot be blocked; check the name with `nsswarm explain`",
                    printable(name)
                ),
            };
            ensure!(
                !is_head || latest.snapshot.part(Section::Access.into()).is_some(),
                "the data comes from 0.1.0, and has no room for a block; run `nsswarm refresh` first"
            );
            Arc::make_mut(&mut after.blocked).insert(name);
        }
        Steer::Unblock(name) => {
            let own_name = own_name(name, before, latest).unwrap_or_else(|| name.clone());
            Arc::make_mut(&mut after.blocked)
                .retain(|blocked| blocked != name && *blocked != own_name);
            ensure!(
                is_head
                    || after.blocked != before.blocked
                    || !steering::blocked_in(&latest.snapshot).contains(&own_name),
                "the head has blocked {}; run `nsswarm unblock` there",
                printable(name)
            );
        }
    }
    if matches!(order, Steer::Pin(_) | Steer::Block(_)) {
        let earlier = earlier_names(&after, latest);
        Arc::make_mut(&mut after.blocked).extend(earlier);
    }
    Ok(after)
}

/// The names that blocked users have in the pinned edition, if they have been renamed since.
fn earlier_names(steering: &Steering, latest: &Edition) -> Vec<Vec<u8>> {
    let earlier_name = |name: &Vec<u8>| {
        let pinned = &steering.pin.as_ref()?.edition.snapshot;
        let uid = latest.snapshot.find(Table::Users, Key::Name(name))?.id();
        let earlier = pinned.find(Table::Users, Key::Id(uid))?.name();
        let is_in_use = latest
            .snapshot
            .find(Table::Users, Key::Name(earlier))
            .is_some();
        (!is_in_use).then(|| earlier.to_vec())
    };
    let mut blocked = steering::blocked_in(&latest.snapshot);
    blocked.extend(steering.blocked.iter().cloned());
    blocked.iter().filter_map(earlier_name).collect()
}

/// The name under which a user is served, who may have been asked for by an alias or in another case.
fn own_name(name: &[u8], steering: &Steering, latest: &Edition) -> Option<Vec<u8>> {
    let pinned = steering.pin.iter().map(|pin| &pin.edition);
    let mut editions = pinned.chain([latest]);
    let user = editions.find_map(|edition| edition.snapshot.find(Table::Users, Key::Name(name)))?;
    Some(user.name().into())
}

/// The journal's line for an order that was carried out.
pub fn log(order: &Steer) {
    match order {
        Steer::Pin(id) => {
            tracing::warn!("pinned to edition {id:.12}; changes wait for `nsswarm unpin`")
        }
        Steer::Unpin => tracing::info!("no edition is pinned any more"),
        Steer::Block(name) => tracing::warn!("blocked user {}", printable(name)),
        Steer::Unblock(name) => tracing::info!("unblocked user {}", printable(name)),
    }
}
