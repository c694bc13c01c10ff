//! Puts a question to one peer after another, in the order that `Failover` gives.

use std::sync::Arc;
use std::time::{Duration, Instant};

use nsswarm_core::config::Config;
use nsswarm_core::failure::{Failure, Fault};
use nsswarm_core::question::{Asking, Question};
use nsswarm_core::report::ServerState;
use nsswarm_core::saved::Saved;
use nsswarm_source::failover::Failover;
use parking_lot::Mutex;

use super::peer::{Peer, Reply};
use crate::bundle::Offer;

/// A peer that failed is asked last for this many intervals.
const INTERVALS_OF_REST: u32 = 5;

pub struct Pool {
    peers: Vec<Peer>,
    config: Arc<Config>,
    rest: Duration,
    failover: Mutex<Failover>,
}

impl Pool {
    pub fn new(peers: Vec<Peer>, config: &Arc<Config>) -> Self {
        let rest = config.refresh.interval * INTERVALS_OF_REST;
        Self {
            failover: Mutex::new(Failover::new(peers.len(), rest)),
            peers,
            config: Arc::clone(config),
            rest,
        }
    }

    /// The first usable reply, or every peer's failure.
    pub async fn ask(&self, asking: &Asking, saved: &Saved) -> Result<Reply, Failure> {
        let is_miss = matches!(asking.question, Question::Find(_));
        let mut fault = Fault::Unreachable;
        let mut causes = Vec::new();
        let mut best_stale: Option<(usize, Offer)> = None;
        let order = self.failover.lock().order(is_miss, Instant::now());
        for place in order {
            let peer = &self.peers[place];
            let reply = match peer.ask(asking, saved, &self.config).await {
                Ok(reply) => reply,
                Err(failure) => {
                    // Any user chooses the key, so a refusal of it says nothing about the peer.
                    if !is_miss || failure.fault != Fault::Rejected {
                        self.failover.lock().failed(place, Instant::now());
                    }
                    fault = fault.max(failure.fault);
                    causes.push(format!("{}: {failure}", peer.label()));
                    continue;
                }
            };
            self.failover.lock().answered(place);
            match reply {
                // A mirror that has stopped syncing still answers, with a valid signature.
                Reply::Offer(offer) if offer.signed.elapsed().is_ok_and(|age| age > self.rest) => {
                    if best_stale
                        .as_ref()
                        .is_none_or(|(_, best)| offer.signed > best.signed)
                    {
                        best_stale = Some((place, offer));
                    }
                }
                reply => {
                    self.failover.lock().chose(place, Instant::now());
                    return Ok(reply);
                }
            }
        }
        if let Some((place, offer)) = best_stale {
            self.failover.lock().chose(place, Instant::now());
            return Ok(Reply::Offer(offer));
        }
        causes.sort();
        Err(Failure {
            fault,
            message: causes.join(" | "),
        })
    }

    /// The peer that answered last.
    pub fn in_use(&self) -> Option<&Peer> {
        let place = self.failover.lock().in_use()?;
        Some(&self.peers[place])
    }

    pub fn states(&self) -> Vec<ServerState> {
        let failover = self.failover.lock();
        let mut states = Vec::new();
        for (place, peer) in self.peers.iter().enumerate() {
            states.push(ServerState {
                name: peer.label().into(),
                up: failover.is_up(place),
            });
        }
        states.sort_by(|a, b| a.name.cmp(&b.name));
        states
    }
}
