//! A key that the snapshot lacks may be a new account. This decides whether the source is asked, and waits for it.

mod budget;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arc_swap::ArcSwap;
use dashmap::DashMap;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};

use self::budget::Budget;
use crate::accounts::Rules;
use crate::config::{self, Config};
use crate::metrics;
use crate::refresh::Order;
use crate::source::Key;
use crate::sync::lock;

const MOST_ABSENT: usize = 16_384;
/// While the source is down, a miss asks for an early check this often at most.
const NUDGE_EVERY: Duration = Duration::from_millis(500);
/// While the source is away, a process need not even ask us about each unknown id.
const OUTAGE: Outcome = Outcome::Unconfirmed { pause: Duration::from_millis(200) };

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

/// How a question to the source ended.
#[derive(Clone, Copy)]
pub enum Finding {
    Present,
    Absent,
    Failed,
}

struct Flight {
    began: Instant,
    end: watch::Sender<Option<Finding>>,
}

struct Policy {
    refresh: config::Refresh,
    rules: Rules,
}

pub struct Misses {
    policy: ArcSwap<Policy>,
    /// Until when each key counts as absent.
    absent: DashMap<Key, Instant>,
    flights: DashMap<Key, Flight>,
    budget: Mutex<Budget>,
    source_down: AtomicBool,
    nudged: Mutex<Option<Instant>>,
    orders: mpsc::UnboundedSender<Order>,
}

impl Misses {
    pub fn new(config: &Config, orders: mpsc::UnboundedSender<Order>) -> Self {
        Self {
            policy: ArcSwap::new(Self::policy(config)),
            // The default is four shards to a core, and compute nodes have hundreds.
            absent: DashMap::with_shard_amount(4),
            flights: DashMap::with_shard_amount(4),
            budget: Mutex::default(),
            source_down: AtomicBool::new(false),
            nudged: Mutex::default(),
            orders,
        }
    }

    fn policy(config: &Config) -> Arc<Policy> {
        Arc::new(Policy { refresh: config.refresh.clone(), rules: Rules::of(config) })
    }

    /// Forgets all that the old settings found. Callers that wait ask again, under the new ones.
    pub fn reconfigure(&self, config: &Config) {
        self.policy.store(Self::policy(config));
        self.absent.clear();
        self.flights.clear();
        self.set_source_down(false);
    }

    pub fn timeout(&self) -> Duration {
        self.policy.load().refresh.miss_timeout
    }

    pub fn set_source_down(&self, down: bool) {
        self.source_down.store(down, Ordering::Relaxed);
    }

    /// Ends within `miss_timeout`, a little early so that the reply arrives within it too.
    pub async fn resolve(&self, key: Key, caller_uid: u32) -> Outcome {
        let policy = self.policy.load_full();
        if !policy.refresh.on_miss || !policy.rules.admit(&key) {
            return Outcome::Absent { ttl: policy.refresh.negative_ttl };
        }
        let limit = policy.refresh.miss_timeout.mul_f32(0.9);
        let (label, outcome) = timeout(limit, self.ask(key, caller_uid, limit)).await.unwrap_or(("timeout", OUTAGE));
        metrics::miss(label);
        outcome
    }

    async fn ask(&self, key: Key, uid: u32, limit: Duration) -> (&'static str, Outcome) {
        let (arrived, by_name) = (Instant::now(), matches!(key, Key::User(_) | Key::Group(_)));
        // Root may have made the account a moment ago, so only a question put after its own will do.
        let needs_fresh = uid == 0 && by_name;
        let remembered = self.absent.get(&key).map(|until| until.saturating_duration_since(arrived));
        if let Some(ttl) = remembered.filter(|ttl| !ttl.is_zero() && !needs_fresh) {
            return ("cached", Outcome::Absent { ttl });
        }
        loop {
            if self.is_source_away(limit) {
                return ("source_down", OUTAGE);
            }
            let (began, mut end) = match self.join_or_begin(&key, uid, by_name) {
                Ok(flight) => flight,
                Err(wait) if needs_fresh => {
                    sleep(wait).await;
                    continue;
                }
                Err(pause) => return ("limited", Outcome::Unconfirmed { pause }),
            };
            match end.wait_for(Option::is_some).await.ok().and_then(|finding| *finding) {
                Some(Finding::Present) => return ("found", Outcome::Found),
                Some(Finding::Absent) if needs_fresh && began < arrived => {}
                Some(Finding::Absent) => {
                    return ("absent", Outcome::Absent { ttl: self.policy.load().refresh.negative_ttl });
                }
                Some(Finding::Failed) => return ("failed", Outcome::Unconfirmed { pause: Duration::ZERO }),
                // A reload dropped the question.
                None => {}
            }
        }
    }

    /// A question that has outlasted its callers shows an outage before any deadline of the source does.
    fn is_source_away(&self, limit: Duration) -> bool {
        if !self.source_down.load(Ordering::Relaxed) {
            return self.flights.iter().any(|flight| flight.began.elapsed() >= limit.mul_f32(0.98));
        }
        let mut nudged = lock(&self.nudged);
        if nudged.is_none_or(|when| when.elapsed() >= NUDGE_EVERY) {
            *nudged = Some(Instant::now());
            let _ = self.orders.send(Order::Nudge);
        }
        true
    }

    fn join_or_begin(
        &self,
        key: &Key,
        uid: u32,
        by_name: bool,
    ) -> Result<(Instant, watch::Receiver<Option<Finding>>), Duration> {
        let flight = self.flights.entry(key.clone()).or_try_insert_with(|| {
            let began = Instant::now();
            lock(&self.budget).spend(uid, by_name, began)?;
            let _ = self.orders.send(Order::Find(key.clone()));
            Ok::<_, Duration>(Flight { began, end: watch::Sender::new(None) })
        })?;
        Ok((flight.began, flight.end.subscribe()))
    }

    /// Ends the question about `key`. Only absence is remembered, never a failure.
    pub fn finish(&self, key: &Key, finding: Finding) {
        if let Finding::Absent = finding {
            let now = Instant::now();
            if self.absent.len() >= MOST_ABSENT {
                self.absent.clear();
            } else if self.absent.len() % 256 == 255 {
                self.absent.retain(|_, until| *until > now);
            }
            self.absent.insert(key.clone(), now + self.policy.load().refresh.negative_ttl);
        }
        if let Some((_, flight)) = self.flights.remove(key) {
            flight.end.send_replace(Some(finding));
        }
    }
}
