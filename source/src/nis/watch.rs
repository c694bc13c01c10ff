//! Watches for rebuilt maps. NIS has no change notifications, so this asks for their ORDER each
//! second.
//!
//! No connection stays open between the rounds, since each idle one slows every answer of ypserv.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nsswarm_core::failure::Failure;

use super::Nis;
use super::client::Client;
use super::orders::Orders;
use crate::notifier::Notifier;

const PERIOD: Duration = Duration::from_secs(1);

/// Listens to the server that answers the incremental syncs, until that fails.
pub(crate) async fn listen(nis: &Nis, notifier: &Notifier) -> Result<Infallible, Failure> {
    loop {
        let domain = nis.domain()?;
        let preferred = nis.preferred.load(Relaxed);
        let servers = nis.servers(&domain)?;
        let mut server = servers[preferred % servers.len()].clone();
        let mut notified_of = None;
        while nis.preferred.load(Relaxed) == preferred {
            let mut client = Client::connect(&server, &domain, nis.options).await?;
            server = client.address();
            let sync_cookie = nis.last_sync_cookie.lock().clone();
            let timestamps = Orders::read(&mut client, &sync_cookie).await?.timestamps;
            drop(client);
            if notified_of.is_none() {
                notifier.describe_means("asking for the maps' ORDER each second");
            }
            // One notification is enough for one state of the maps, however long its sync takes or
            // however often it fails.
            let is_due = notified_of.is_none() || timestamps.need_sync(&sync_cookie);
            let state = Some((timestamps, sync_cookie));
            if is_due && state != notified_of {
                notifier.notify();
                notified_of = state;
            }
            tokio::time::sleep(PERIOD).await;
        }
    }
}
