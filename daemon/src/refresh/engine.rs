//! Puts questions to the source when they are due or ordered, and hands the answers to the ledger and the publisher.

mod status;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use self::status::Trouble;
use super::ledger::{Edition, Ledger, Verdict};
use super::pool::Pool;
use super::schedule::{Job, Schedule};
use super::{Done, Order, Question, Setup};
use crate::config::Config;
use crate::daemon::Shared;
use crate::metrics;
use crate::miss::Finding;
use crate::publish::Publisher;
use crate::source::{Failure, Fault, Key, Update};
use crate::store::durable;
use crate::text::printable;

struct Asked {
    question: Question,
    serial: u64,
    at: SystemTime,
    began: Instant,
    /// `nsswarm refresh` commands that wait for it.
    waiting: Vec<Done>,
}

enum Event {
    Answer(Asked, Result<Update, Failure>),
    Seed(Result<Update, Failure>),
    /// The disk has caught up, so these commands can be told.
    Saved(Vec<Done>, Result<(), String>),
}

pub struct Engine {
    shared: Arc<Shared>,
    config: Config,
    pool: Arc<Pool>,
    ledger: Ledger,
    schedule: Schedule,
    publisher: Publisher,
    events: JoinSet<Event>,
    /// The serial numbers of the questions under way, and of the last one put.
    open: BTreeSet<u64>,
    serial: u64,
    /// Checks and full fetches run one at a time.
    busy: bool,
    seeding: bool,
    /// Orders for a full fetch that has not begun, each with its `force`.
    queued: Vec<(bool, Done)>,
    trouble: Trouble,
    referrals: u64,
}

impl Engine {
    /// Quick: it reads no more than the first report needs.
    pub fn new(setup: Setup, shared: Arc<Shared>, mut publisher: Publisher) -> Self {
        let Setup { config, servers, bundles } = setup;
        let state = durable::state().inspect_err(|error| tracing::warn!("{error:#}")).ok().flatten();
        let ledger = Ledger::new(&config, shared.cache.current().map(Edition::plain), state);
        publisher.configure(&config, bundles);
        let mut engine = Self {
            pool: Arc::new(Pool::new(servers, &config)),
            schedule: schedule(&config, &ledger),
            shared,
            config,
            ledger,
            publisher,
            events: JoinSet::new(),
            open: BTreeSet::new(),
            serial: 0,
            busy: false,
            seeding: false,
            queued: Vec::new(),
            trouble: Trouble::default(),
            referrals: 0,
        };
        engine.report();
        engine
    }

    pub async fn run(mut self, mut orders: UnboundedReceiver<Order>) {
        if let Some(basis) = self.shared.cache.current().and_then(|restored| durable::basis(restored.id)) {
            self.ledger.resume(basis, durable::hashes());
        }
        self.begin().await;
        loop {
            let (job, due) = self.schedule.next(self.ledger.can_update());
            tokio::select! {
                order = orders.recv() => match order {
                    Some(Order::Stop(_stopped)) => return self.publisher.close().await,
                    Some(order) => self.obey(order).await,
                    None => return,
                },
                Some(Ok(event)) = self.events.join_next() => self.handle(event).await,
                () = sleep_until(due), if !self.busy => {
                    self.ask(if job == Job::Full { Question::Fetch { force: false } } else { Question::Check }, Vec::new());
                }
            }
            if !self.busy && !self.queued.is_empty() {
                let (forces, waiting): (Vec<bool>, _) = self.queued.drain(..).unzip();
                self.ask(Question::Fetch { force: forces.contains(&true) }, waiting);
            }
        }
    }

    /// At the start, and with a new configuration.
    async fn begin(&mut self) {
        self.schedule = schedule(&self.config, &self.ledger);
        if self.ledger.state.hold.is_some() && self.ledger.can_update() {
            self.reconsider_hold(Job::Check);
        }
        self.seed();
        let _ = self.publish().await;
        self.report();
    }

    async fn obey(&mut self, order: Order) {
        match order {
            Order::Find(key) if self.ledger.can_update() => self.ask(Question::Find(key), Vec::new()),
            Order::Find(key) => self.shared.misses.finish(&key, Finding::Failed),
            Order::Refresh { user: Some(name), done, force: false } if self.ledger.can_update() => {
                self.ask(Question::Find(Key::User(name)), vec![done]);
            }
            Order::Refresh { force, done, .. } => self.queued.push((force, done)),
            Order::Nudge => self.schedule.nudge(Instant::now()),
            Order::Report => self.report(),
            Order::Reload(Ok(setup)) => self.reload(*setup).await,
            Order::Reload(Err(cause)) => {
                self.trouble.reload = Some(cause);
                self.report();
            }
            Order::Stop(_) => {}
        }
    }

    async fn reload(&mut self, Setup { config, servers, bundles }: Setup) {
        (self.events, self.open, self.busy, self.seeding) = (JoinSet::new(), BTreeSet::new(), false, false);
        self.pool.states().iter().for_each(|server| metrics::forget_server(&server.name));
        self.pool = Arc::new(Pool::new(servers, &config));
        self.ledger = std::mem::replace(&mut self.ledger, Ledger::new(&config, None, None)).reconfigured(&config);
        self.shared.misses.reconfigure(&config);
        self.publisher.configure(&config, bundles);
        (self.config, self.trouble.reload) = (config, None);
        self.begin().await;
    }

    fn seed(&mut self) {
        if let Some(seed) = self.config.seed.clone().filter(|_| self.ledger.edition.is_none() && !self.seeding) {
            self.seeding = true;
            self.events.spawn(async move { Event::Seed(crate::bundle::seed(&seed).await) });
        }
    }

    fn ask(&mut self, question: Question, waiting: Vec<Done>) {
        self.serial += 1;
        self.open.insert(self.serial);
        self.busy |= !matches!(question, Question::Find(_));
        let (pool, held) = (Arc::clone(&self.pool), self.ledger.held(&question));
        let asked = Asked { question, serial: self.serial, at: SystemTime::now(), began: Instant::now(), waiting };
        self.events.spawn(async move {
            let answer = pool.ask(&asked.question, &held).await;
            Event::Answer(asked, answer)
        });
    }

    async fn handle(&mut self, event: Event) {
        match event {
            Event::Answer(asked, answer) => self.conclude(asked, answer).await,
            Event::Seed(answer) => {
                self.seeding = false;
                let seeded = answer.map_err(|failure| failure.message).and_then(|update| self.ledger.seed(update));
                let trouble = seeded.err().map(|cause| format!("the seed is not used: {cause}"));
                if trouble != self.trouble.seed {
                    trouble.iter().for_each(|trouble| tracing::warn!("{}", printable(trouble)));
                }
                self.trouble.seed = trouble;
                let _ = self.publish().await;
                self.report();
            }
            Event::Saved(waiting, result) => {
                self.report();
                // On a head, a refresh is for the nodes' sake.
                let result = result.and(self.publisher.bundle_problem().map_or(Ok(()), Err));
                waiting.into_iter().for_each(|done| drop(done.send(result.clone())));
            }
        }
    }

    async fn conclude(&mut self, asked: Asked, answer: Result<Update, Failure>) {
        let Asked { question, serial, at, began, waiting } = asked;
        // Most misses end here, and must cost next to nothing.
        let uneventful =
            matches!(question, Question::Find(_)) && matches!(answer, Ok(Update::None)) && waiting.is_empty();
        if let Ok(Update::All(fetched)) = &answer {
            self.referrals = fetched.referrals;
            metrics::referrals(fetched.referrals);
        }
        let was_holding = self.ledger.state.hold.is_some();
        let mut verdict =
            answer.and_then(|update| self.ledger.take(&question, serial, at, update).map_err(Failure::rejected));
        self.open.remove(&serial);
        self.ledger.forget_before(self.open.first().copied().unwrap_or(u64::MAX));
        if !was_holding && self.ledger.state.hold.is_some() {
            metrics::guard_trip();
        }
        let published = if uneventful || verdict.is_err() { Ok(false) } else { self.publish().await };
        let changed = published.unwrap_or_else(|cause| {
            verdict = Err(Failure::rejected(cause));
            false
        });
        let mut result = match (&verdict, &self.ledger.state.hold) {
            (Err(failure), _) => Err(failure.message.clone()),
            (Ok(Verdict::Refused), Some(hold)) => Err(hold.cause.clone()),
            (Ok(_), _) => Ok(()),
        };
        match &question {
            Question::Find(key) => {
                let present = self.after_find(key, &verdict);
                if let (Key::User(name), false, [_, ..]) = (key, present, &waiting[..]) {
                    result = result.and_then(|()| Err(self.ledger.why_absent(name)));
                }
            }
            Question::Check => self.after_job(Job::Check, &verdict, changed, began),
            Question::Fetch { .. } => self.after_job(Job::Full, &verdict, changed, began),
        }
        if !uneventful {
            self.report();
            let flushed = self.publisher.flushed();
            self.events.spawn(async move {
                flushed.await;
                Event::Saved(waiting, result)
            });
            crate::system::memory::give_back();
        }
    }

    /// True if lookups now find the key.
    fn after_find(&mut self, key: &Key, verdict: &Result<Verdict, Failure>) -> bool {
        let present = self.shared.cache.current().is_some_and(|generation| generation.has(key));
        let finding = match verdict {
            _ if present => Finding::Present,
            Ok(_) => Finding::Absent,
            Err(_) => Finding::Failed,
        };
        match verdict {
            Ok(Verdict::Refused) => self.reconsider_hold(Job::Check),
            Err(failure) if failure.fault != Fault::Rejected => {
                self.shared.misses.set_source_down(true);
                self.schedule.nudge(Instant::now());
            }
            _ => {}
        }
        self.shared.misses.finish(key, finding);
        present
    }

    fn after_job(&mut self, job: Job, verdict: &Result<Verdict, Failure>, changed: bool, began: Instant) {
        let (now, has_data) = (Instant::now(), self.shared.cache.current().is_some());
        self.busy = false;
        let result = match verdict {
            Err(failure) => {
                self.schedule.failed(job, failure.fault, has_data, now);
                *if job == Job::Full { &mut self.trouble.full } else { &mut self.trouble.check } =
                    Some(failure.message.clone());
                // A server that refuses only the whole directory can still be asked for one account.
                self.shared.misses.set_source_down(job == Job::Check || failure.fault != Fault::Rejected);
                self.publisher.repair();
                self.seed();
                "failed"
            }
            Ok(verdict) => {
                self.schedule.answered(now);
                self.shared.misses.set_source_down(false);
                self.trouble.check = None;
                if job == Job::Full || *verdict == Verdict::Whole {
                    self.trouble.full = None;
                }
                match verdict {
                    Verdict::Refused => self.reconsider_hold(job),
                    _ if job == Job::Full || *verdict == Verdict::Whole => self.schedule.fetched(now),
                    _ => {}
                }
                if *verdict == Verdict::Refused {
                    "refused"
                } else if changed {
                    "changed"
                } else {
                    "unchanged"
                }
            }
        };
        metrics::refresh(if job == Job::Full { "full" } else { "check" }, result, began.elapsed());
    }

    fn reconsider_hold(&mut self, job: Job) {
        let accept_after = self.config.refresh.accept_shrink_after;
        let lapses_in =
            self.ledger.state.hold.as_ref().and_then(|hold| hold.time_left(accept_after, SystemTime::now()));
        self.schedule.refused(job, lapses_in, self.ledger.edition.is_some(), Instant::now());
    }

    /// True if lookups now see another snapshot.
    async fn publish(&mut self) -> Result<bool, String> {
        let Some(edition) = &self.ledger.edition else { return Ok(false) };
        self.publisher.publish(edition, self.ledger.basis.as_ref(), &self.ledger.state).await
    }
}

fn schedule(config: &Config, ledger: &Ledger) -> Schedule {
    let fetched_ago =
        ledger.state.fetched.filter(|_| ledger.can_update()).map(|when| when.elapsed().unwrap_or_default());
    Schedule::new(&config.refresh, fetched_ago, Instant::now(), fastrand::Rng::new())
}
