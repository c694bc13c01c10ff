//! Reads all the maps, as one consistent whole.

use nsswarm_core::failure::Failure;
use nsswarm_core::fetched::{Fetched, Update};

use super::automount;
use super::client::Client;
use super::maps::{
    ADJUNCT, GROUP, GROUP_BY_ID, Maps, NETGROUP, NETID, Owners, PASSWD, PASSWD_BY_ID, SHADOW,
};
use super::orders::Orders;
use super::records::{Budget, Records};
use crate::Known;

const ATTEMPTS: u32 = 3;

pub(crate) async fn if_changed(
    client: &mut Client,
    orders: Orders,
    known: &Known,
) -> Result<Update, Failure> {
    if orders.timestamps.need_sync(&known.sync_cookie) {
        all(client, orders, known).await
    } else {
        Ok(Update::None)
    }
}

/// Fetches until no map was rebuilt meanwhile.
pub(crate) async fn all(
    client: &mut Client,
    mut before: Orders,
    known: &Known,
) -> Result<Update, Failure> {
    for _ in 0..ATTEMPTS {
        let maps = download(client, &mut before).await?;
        let sync_cookie = before.timestamps.sync_cookie(&known.sync_cookie);
        let after = Orders::read(client, &sync_cookie).await?;
        if after.timestamps == before.timestamps {
            let mut fetched = convert(maps, client.options.shadow).await?;
            fetched.sync_cookie = Some(sync_cookie);
            return Ok(Update::All(fetched));
        }
        before = after;
    }
    Err(Failure::busy(
        "the maps keep changing while they are read; build them less often",
    ))
}

async fn download(client: &mut Client, orders: &mut Orders) -> Result<Maps, Failure> {
    let budget = Budget::default();
    let mut maps = Maps {
        domain: client.domain.clone(),
        ..Maps::default()
    };
    if client.options.automount {
        maps.automount = automount::download(client, orders, &budget).await?;
    }

    // The server's walk through a map is the slow part, so the two large maps come beside the
    // others.
    let optional = async |map: &str| match orders.of(map) {
        Some(_) => Records::download(client, map, &budget).await.map(Some),
        None => Ok(None),
    };
    let passwd = async {
        maps.passwd = Records::download(client, PASSWD, &budget).await?;
        Ok(())
    };
    let shadow = async {
        maps.shadow = optional(SHADOW).await?;
        Ok(())
    };
    let others = async {
        maps.group = Records::download(client, GROUP, &budget).await?;
        maps.netgroup = optional(NETGROUP).await?;
        maps.adjunct = optional(ADJUNCT).await?;
        maps.netid = optional(NETID).await?;
        Ok::<(), Failure>(())
    };
    tokio::try_join!(passwd, shadow, others)?;

    maps.uid_owners = Owners::of_shared_ids(client, PASSWD_BY_ID, &maps.passwd).await?;
    maps.gid_owners = Owners::of_shared_ids(client, GROUP_BY_ID, &maps.group).await?;
    Ok(maps)
}

/// Makes the entries on another thread, so that other requests to the server go on meanwhile.
async fn convert(maps: Maps, shadow: bool) -> Result<Fetched, Failure> {
    let converted = tokio::task::spawn_blocking(move || maps.entries(shadow)).await;
    converted
        .map_err(|_| Failure::rejected("the thread that read the maps panicked; report this"))?
}
