//! Misses. A key that the snapshot lacks may be a new account, so `gate` decides whether the
//! source is asked, and this module waits for the answer.

mod budget;
mod gate;

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use nsswarm_core::AccountKey;
use nsswarm_core::config::{self, Config};
use nsswarm_core::tables::{self, Rules};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use self::budget::Caller;
pub(crate) use self::gate::LookupResult;
use self::gate::{Admission, Gate};
use crate::command::Command;
use crate::metrics;

/// While the source is away, a process need not even ask us about each unknown id.
const OUTAGE: Resolution = Resolution::Unconfirmed {
    pause: Duration::from_millis(200),
};

pub(crate) enum Resolution {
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

pub(crate) struct Misses {
    policy: ArcSwap<Policy>,
    gate: Gate,
    commands: mpsc::UnboundedSender<Command>,
}

impl Misses {
    pub(crate) fn new(config: &Config, commands: mpsc::UnboundedSender<Command>) -> Self {
        Self {
            policy: ArcSwap::new(Self::policy(config)),
            gate: Gate::new(),
            commands,
        }
    }

    fn policy(config: &Config) -> Arc<Policy> {
        Arc::new(Policy {
            refresh: config.refresh.clone(),
            rules: Rules::of(config),
        })
    }

    /// Forgets all that the old settings found. Callers that wait ask again, under the new ones.
    pub(crate) fn reconfigure(&self, config: &Config) {
        self.policy.store(Self::policy(config));
        self.gate.reset();
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.policy.load().refresh.miss_timeout
    }

    pub(crate) fn set_source_down(&self, is_down: bool) {
        self.gate.set_source_down(is_down);
    }

    /// Ends within `miss_timeout`, a little early so that the reply arrives within it too.
    pub(crate) async fn resolve(&self, key: AccountKey, caller_uid: u32) -> Resolution {
        let policy = self.policy.load_full();
        if !policy.refresh.on_miss || !tables::could_serve(&key, &policy.rules) {
            return Resolution::Absent {
                ttl: policy.refresh.negative_ttl,
            };
        }
        let caller = Caller {
            uid: caller_uid,
            by_name: matches!(key, AccountKey::User(_) | AccountKey::Group(_)),
        };
        let patience = policy.refresh.miss_timeout.mul_f32(0.9);
        let (label, resolution) = timeout(patience, self.ask(key, caller, patience))
            .await
            .unwrap_or(("timeout", OUTAGE));
        metrics::miss(label);
        resolution
    }

    /// Asks the source if the gate allows it. Also returns the label for the metrics.
    async fn ask(
        &self,
        key: AccountKey,
        caller: Caller,
        patience: Duration,
    ) -> (&'static str, Resolution) {
        let arrived = Instant::now();
        loop {
            let mut pending = match self.gate.admit(&key, caller, patience, Instant::now()) {
                Admission::Absent(ttl) => return ("cached", Resolution::Absent { ttl }),
                Admission::SourceDown { nudge } => {
                    if nudge {
                        let _ = self.commands.send(Command::Nudge);
                    }
                    return ("source_down", OUTAGE);
                }
                Admission::Limited(wait) if caller.needs_fresh_answer() => {
                    sleep(wait).await;
                    continue;
                }
                Admission::Limited(pause) => return ("limited", Resolution::Unconfirmed { pause }),
                Admission::Send(pending) => {
                    let _ = self.commands.send(Command::Lookup(key.clone()));
                    pending
                }
                Admission::Join(pending) => pending,
            };
            let is_stale = pending.began < arrived && caller.needs_fresh_answer();
            match pending.result().await {
                Some(LookupResult::Present) => return ("found", Resolution::Found),
                Some(LookupResult::Absent) if !is_stale => {
                    let ttl = self.policy.load().refresh.negative_ttl;
                    return ("absent", Resolution::Absent { ttl });
                }
                Some(LookupResult::Failed) => {
                    let pause = Duration::ZERO;
                    return ("failed", Resolution::Unconfirmed { pause });
                }
                // The answer is too old for this caller, or a reload dropped the request.
                Some(LookupResult::Absent) | None => {}
            }
        }
    }

    /// Notes that the source has answered for `key`, though its answer may not be served yet.
    pub(crate) fn answered(&self, key: &AccountKey) {
        self.gate.answered(key);
    }

    /// Ends the request for `key`, and wakes its callers.
    pub(crate) fn finish(&self, key: &AccountKey, result: LookupResult) {
        let ttl = self.policy.load().refresh.negative_ttl;
        self.gate.finish(key, result, ttl, Instant::now());
    }
}
