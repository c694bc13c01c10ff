//! A key that the snapshot lacks may be a new account. `gate` decides whether the source is asked, and this waits for it.

mod budget;
mod gate;

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use dashmap::DashMap;
use nsswarm_core::account_key::AccountKey;
use nsswarm_core::config::{self, Config};
use nsswarm_core::tables::{self, Rules};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use self::budget::Caller;
pub use self::gate::Finding;
use self::gate::{Decision, Gate, needs_fresh_answer};
use crate::metrics;
use crate::order::Order;

/// While the source is away, a process need not even ask us about each unknown id.
const OUTAGE: Outcome = Outcome::Unconfirmed {
    pause: Duration::from_millis(200),
};

pub enum Outcome {
    /// The cache has it now.
    Found,
    Absent {
        ttl: Duration,
    },
    /// The source did not say. This caller's next id will not reach it within `pause`.
    Unconfirmed {
        pause: Duration,
    },
}

struct Policy {
    refresh: config::Refresh,
    rules: Rules,
}

type End = watch::Receiver<Option<Finding>>;

pub struct Misses {
    policy: ArcSwap<Policy>,
    gate: Mutex<Gate>,
    /// Tells the callers of each question how it ended. It changes only while `gate` is locked.
    ends: DashMap<AccountKey, watch::Sender<Option<Finding>>>,
    orders: mpsc::UnboundedSender<Order>,
}

impl Misses {
    pub fn new(config: &Config, orders: mpsc::UnboundedSender<Order>) -> Self {
        Self {
            policy: ArcSwap::new(Self::policy(config)),
            gate: Mutex::default(),
            // The default is four shards to a core, and compute nodes have hundreds.
            ends: DashMap::with_shard_amount(4),
            orders,
        }
    }

    fn policy(config: &Config) -> Arc<Policy> {
        Arc::new(Policy {
            refresh: config.refresh.clone(),
            rules: Rules::of(config),
        })
    }

    /// Forgets all that the old settings found. Callers that wait ask again, under the new ones.
    pub fn reconfigure(&self, config: &Config) {
        self.policy.store(Self::policy(config));
        let mut gate = self.gate.lock();
        gate.reset();
        self.ends.clear();
    }

    pub fn timeout(&self) -> Duration {
        self.policy.load().refresh.miss_timeout
    }

    pub fn set_source_down(&self, is_down: bool) {
        self.gate.lock().is_source_down = is_down;
    }

    /// Ends within `miss_timeout`, a little early so that the reply arrives within it too.
    pub async fn resolve(&self, key: AccountKey, caller_uid: u32) -> Outcome {
        let policy = self.policy.load_full();
        if !policy.refresh.on_miss || !tables::could_serve(&key, &policy.rules) {
            return Outcome::Absent {
                ttl: policy.refresh.negative_ttl,
            };
        }
        let caller = Caller {
            uid: caller_uid,
            by_name: matches!(key, AccountKey::User(_) | AccountKey::Group(_)),
        };
        let patience = policy.refresh.miss_timeout.mul_f32(0.9);
        let (label, outcome) = timeout(patience, self.ask(key, caller, patience))
            .await
            .unwrap_or(("timeout", OUTAGE));
        metrics::miss(label);
        outcome
    }

    /// The outcome, with its label in the metrics.
    async fn ask(
        &self,
        key: AccountKey,
        caller: Caller,
        patience: Duration,
    ) -> (&'static str, Outcome) {
        let arrived = Instant::now();
        loop {
            let (decision, end) = self.decide(&key, caller, patience);
            let is_stale = matches!(decision, Decision::Join(began) if began < arrived)
                && needs_fresh_answer(caller);
            match decision {
                Decision::Absent(ttl) => return ("cached", Outcome::Absent { ttl }),
                Decision::SourceAway { .. } => return ("source_down", OUTAGE),
                Decision::Limited(wait) if needs_fresh_answer(caller) => sleep(wait).await,
                Decision::Limited(pause) => return ("limited", Outcome::Unconfirmed { pause }),
                Decision::Ask | Decision::Join(_) => match finding(end).await {
                    Some(Finding::Present) => return ("found", Outcome::Found),
                    Some(Finding::Absent) if is_stale => {}
                    Some(Finding::Absent) => {
                        return (
                            "absent",
                            Outcome::Absent {
                                ttl: self.policy.load().refresh.negative_ttl,
                            },
                        );
                    }
                    Some(Finding::Failed) => {
                        return (
                            "failed",
                            Outcome::Unconfirmed {
                                pause: Duration::ZERO,
                            },
                        );
                    }
                    // A reload dropped the question.
                    None => {}
                },
            }
        }
    }

    /// Carries the gate's decision out. Where there is a question to wait for, this also returns how to hear of its end.
    fn decide(
        &self,
        key: &AccountKey,
        caller: Caller,
        patience: Duration,
    ) -> (Decision, Option<End>) {
        let mut gate = self.gate.lock();
        let decision = gate.decide(key, caller, patience, Instant::now());
        match decision {
            Decision::Ask => {
                self.ends.insert(key.clone(), watch::Sender::new(None));
                let _ = self.orders.send(Order::Find(key.clone()));
            }
            Decision::SourceAway { nudge: true } => drop(self.orders.send(Order::Nudge)),
            _ => {}
        }
        (decision, self.ends.get(key).map(|end| end.subscribe()))
    }

    /// The source has answered the question about `key`, though its answer may not be served yet.
    pub fn answered(&self, key: &AccountKey) {
        self.gate.lock().answered(key);
    }

    /// Ends the question about `key`.
    pub fn finish(&self, key: &AccountKey, finding: Finding) {
        let mut gate = self.gate.lock();
        gate.finish(
            key,
            finding,
            self.policy.load().refresh.negative_ttl,
            Instant::now(),
        );
        if let Some((_, end)) = self.ends.remove(key) {
            end.send_replace(Some(finding));
        }
    }
}

/// How a question ended, or `None` if it was dropped.
async fn finding(end: Option<End>) -> Option<Finding> {
    *end?.wait_for(Option::is_some).await.ok()?
}
