//! Sends a request to one server or mirror after another, in the order that `Failover` gives.

use std::time::{Duration, Instant, SystemTime};

use nsswarm_core::config::Config;
use nsswarm_core::failure::{Failure, Fault};
use nsswarm_core::report::ServerState;
use nsswarm_core::sync::{SyncKind, SyncRequest};
use nsswarm_source::failover::Failover;
use nsswarm_source::net::tcp;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tracing::Instrument;

/// One that failed is asked last for this many intervals.
const INTERVALS_OF_REST: u32 = 5;

/// The whole deadlines of a request to one server.
const SYNC_LIMIT: Duration = Duration::from_mins(15);
const LOOKUP_LIMIT: Duration = Duration::from_secs(30);

pub(crate) struct Pool {
    /// In this node's order of preference.
    labels: Vec<String>,
    rest: Duration,
    failover: Mutex<Failover>,
}

impl Pool {
    pub(super) fn new(labels: Vec<String>, config: &Config) -> Self {
        let rest = config.refresh.interval * INTERVALS_OF_REST;
        Self {
            failover: Mutex::new(Failover::new(labels.len(), rest)),
            labels,
            rest,
        }
    }

    /// The first usable response that `send` gets from a place in the pool, or every failure.
    ///
    /// `as_of` gives the time of a response, if it has one. One that is old counts only if nobody
    /// has a later one, since a mirror that has stopped syncing still answers.
    pub(super) async fn ask<T: Send + 'static, F>(
        &self,
        request: &SyncRequest,
        send: impl Fn(usize) -> F,
        as_of: impl Fn(&T) -> Option<SystemTime>,
    ) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>> + Send + 'static,
    {
        let mut fault = Fault::Unreachable;
        let mut causes = Vec::new();
        let mut best: Option<(usize, T)> = None;
        let order = self
            .failover
            .lock()
            .order(request.is_lookup(), Instant::now());
        for place in order {
            let label = &self.labels[place];
            let span = tracing::debug_span!("sync", id = request.id.0, server = label);
            let response = match within_limit(request, send(place).instrument(span)).await {
                Ok(response) => response,
                Err(failure) => {
                    // Any user chooses the key, so a refusal of it says nothing about the server.
                    if !request.is_lookup() || failure.fault != Fault::Rejected {
                        self.failover.lock().failed(place, Instant::now());
                    }
                    fault = fault.max(failure.fault);
                    causes.push(format!("{label}: {failure}"));
                    continue;
                }
            };
            self.failover.lock().answered(place);
            let time = as_of(&response);
            let is_old = time.is_some_and(|time| time + self.rest < request.sent.wall);
            if !is_old || best.as_ref().is_none_or(|(_, best)| time > as_of(best)) {
                best = Some((place, response));
            }
            if !is_old {
                break;
            }
        }
        let Some((place, response)) = best else {
            causes.sort();
            let message = causes.join(" | ");
            return Err(Failure { fault, message });
        };
        self.failover.lock().chose(place, Instant::now());
        Ok(response)
    }

    /// The place of the one that answered last.
    pub fn in_use(&self) -> Option<usize> {
        self.failover.lock().in_use()
    }

    pub fn label(&self, place: usize) -> &str {
        &self.labels[place]
    }

    pub fn states(&self) -> Vec<ServerState> {
        let failover = self.failover.lock();
        let mut states = Vec::new();
        for (place, label) in self.labels.iter().enumerate() {
            states.push(ServerState {
                name: label.clone(),
                up: failover.is_up(place),
            });
        }
        states.sort_by(|a, b| a.name.cmp(&b.name));
        states
    }
}

/// Runs the exchange in a task of its own, so that a panic in a protocol library is only a failure.
async fn within_limit<T: Send + 'static>(
    request: &SyncRequest,
    exchange: impl Future<Output = Result<T, Failure>> + Send + 'static,
) -> Result<T, Failure> {
    let (limit, what) = match request.kind {
        SyncKind::Full => (SYNC_LIMIT, "the full fetch"),
        SyncKind::Incremental => (SYNC_LIMIT, "the check"),
        SyncKind::Lookup(_) => (LOOKUP_LIMIT, "the lookup"),
    };
    let mut task = JoinSet::new();
    task.spawn(tcp::within(limit, what, exchange));
    match task.join_next().await {
        Some(Ok(response)) => response.flatten(),
        _ => Err(Failure::rejected(
            "its answer could not be read; see the daemon's log",
        )),
    }
}
