//! Hears of rebuilt maps. NIS sends no notice, so this asks for their ORDER each second.
//!
//! No connection stays open between the rounds, since each idle one slows every answer of ypserv.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nsswarm_core::detection::Detection;
use nsswarm_core::failure::Failure;

use super::client::Client;
use super::orders::Orders;
use super::{Nis, host};
use crate::notifier::Notifier;

const PERIOD: Duration = Duration::from_secs(1);

/// Listens to the server that answers the checks, until that fails.
pub async fn listen(nis: &Nis, notifier: &Notifier) -> Result<Infallible, Failure> {
    loop {
        let domain = nis.domain()?;
        let preferred = nis.preferred.load(Relaxed);
        let mut server = match &nis.address {
            Some(address) => address.clone(),
            None => {
                let servers = host::servers(&domain)?;
                servers[preferred % servers.len()].clone()
            }
        };
        let mut rung_for = None;
        while nis.preferred.load(Relaxed) == preferred {
            let mut client = Client::connect(&server, &domain, nis.options.shadow).await?;
            server = client.address();
            let sync_cookie = nis.last_sync_cookie.lock().clone();
            let stamps = Orders::read(&mut client, nis.options, &sync_cookie)
                .await?
                .stamps;
            drop(client);
            if rung_for.is_none() {
                notifier.describe(detection());
            }
            // One ring is enough for one state of the maps, however long its fetch takes or however often it fails.
            let is_due = rung_for.is_none() || stamps.call_for_fetch(&sync_cookie);
            let state = Some((stamps, sync_cookie));
            if is_due && state != rung_for {
                notifier.notify();
                rung_for = state;
            }
            tokio::time::sleep(PERIOD).await;
        }
    }
}

fn detection() -> Detection {
    let means = "asking for the maps' ORDER each second";
    Detection {
        changes: means.into(),
        deletions: means.into(),
        advice: None,
    }
}
