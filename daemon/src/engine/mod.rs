//! Keeps the edition current. The engine puts questions when they are due or ordered, hands the answers to the build
//! thread, and tells those who wait what became of them. It does all the I/O with the source, and nothing slow.

mod builder;
mod explain;
mod maker;
mod outcome;
mod peer;
mod pool;
mod setup;
mod status;
mod steer;
mod watcher;

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::{Instant, SystemTime};

use nsswarm_core::account_key::AccountKey;
use nsswarm_core::config::Config;
use nsswarm_core::failure::Failure;
use nsswarm_core::fetched::Update;
use nsswarm_core::question::{Answer, Asking, Question, Serial, Verdict};
use nsswarm_core::replica::schedule::{Job, Schedule};
use nsswarm_core::report::Role;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::sleep_until;

pub use self::builder::Outlets;
use self::builder::{Progress, Served, Task};
use self::maker::Standing;
use self::peer::Reply;
use self::pool::Pool;
pub use self::setup::Setup;
use self::status::Trouble;
use self::watcher::Watcher;
use crate::bundle::Offer;
use crate::metrics;
use crate::miss::LookupResult;
use crate::order::{Done, Order};
use crate::publish::output::Subscriber;
use crate::serve::Shared;

/// What the main thread tells the engine.
pub enum Control {
    /// The new configuration, or why it cannot be used; and the command that waits for it, if one does.
    Reload(Result<Box<Setup>, String>, Option<Done>),
    /// Finish the writes under way, then drop the sender.
    Stop(oneshot::Sender<()>),
}

/// An `nsswarm refresh` that waits for a question.
struct Waiter {
    /// The name after `--user`.
    user: Option<Vec<u8>>,
    /// Whether lookups had that user when the order came.
    was_served: bool,
    done: Done,
}

/// A question whose outcome is not known yet.
struct Pending {
    asking: Asking,
    began: Instant,
    waiting: Vec<Waiter>,
    /// Whether the answer has come, and is with the build thread.
    is_answered: bool,
}

enum Event {
    Replied(Serial, Result<Reply, Failure>),
    Seed(Result<Option<Offer>, Failure>),
    /// The outputs have caught up, so these commands can be told.
    Flushed(Vec<Done>, Result<(), String>),
}

pub struct Engine {
    shared: Arc<Shared>,
    config: Arc<Config>,
    pool: Arc<Pool>,
    schedule: Schedule,
    subscribers: Vec<Arc<dyn Subscriber>>,
    tasks: mpsc::Sender<Task>,
    progress: UnboundedReceiver<Progress>,
    standing: Standing,
    served: Served,
    events: JoinSet<Event>,
    pending: BTreeMap<Serial, Pending>,
    last_serial: Serial,
    is_seeding: bool,
    /// Orders for a full fetch that has not begun, and whether one of them is forced.
    queued: Vec<Waiter>,
    is_force_queued: bool,
    watcher: Option<Watcher>,
    trouble: Trouble,
}

impl Engine {
    /// Starts the build thread, and makes the first report.
    pub fn new(
        setup: Setup,
        shared: Arc<Shared>,
        subscribers: Vec<Arc<dyn Subscriber>>,
        outlets: Outlets,
    ) -> std::io::Result<Self> {
        let saved = outlets.publisher.current().saved.clone();
        let refusal = saved.state.hold.as_ref().map(|hold| hold.cause.clone());
        let served = Served::by(&outlets.publisher);
        let (tasks, progress) = builder::spawn(outlets)?;
        let mut engine = Self {
            shared,
            pool: Arc::new(Pool::new(setup.peers, &setup.config)),
            schedule: Schedule::new(
                &setup.config.refresh,
                None,
                Instant::now(),
                fastrand::Rng::new(),
            ),
            config: setup.config,
            subscribers,
            tasks,
            progress,
            standing: Standing {
                saved,
                refusal,
                ..Standing::default()
            },
            served,
            events: JoinSet::new(),
            pending: BTreeMap::new(),
            last_serial: Serial::default(),
            is_seeding: false,
            queued: Vec::new(),
            is_force_queued: false,
            watcher: None,
            trouble: Trouble::default(),
        };
        engine.report();
        Ok(engine)
    }

    /// Returns when told to stop, or if the build thread has panicked.
    pub async fn run(
        mut self,
        mut orders: UnboundedReceiver<Order>,
        mut controls: UnboundedReceiver<Control>,
    ) {
        self.begin().await;
        loop {
            let (job, due) = self.schedule.next(self.standing.can_update);
            tokio::select! {
                Some(order) = orders.recv() => self.obey(order),
                control = controls.recv() => match control {
                    Some(Control::Reload(loaded, done)) => {
                        match loaded {
                            Ok(setup) => self.reload(*setup).await,
                            Err(cause) => self.trouble.reload = Some(cause),
                        }
                        self.report();
                        if let Some(done) = done {
                            let _ = done.send(self.trouble.reload.clone().map_or(Ok(()), Err));
                        }
                    }
                    Some(Control::Stop(_stopped)) => return self.stop().await,
                    None => return,
                },
                progress = self.progress.recv() => match progress {
                    Some(progress) => self.take_progress(progress),
                    None => return,
                },
                Some(Ok(event)) = self.events.join_next() => self.handle(event),
                () = Watcher::news(&mut self.watcher) => self.take_news(),
                () = sleep_until(due.into()), if !self.is_busy() => {
                    let question = if job == Job::Full { Question::Fetch } else { Question::Check };
                    self.schedule.began(job, Instant::now());
                    self.ask(question, false, Vec::new());
                }
            }
            if !self.queued.is_empty() && !self.is_busy() {
                let waiting = std::mem::take(&mut self.queued);
                let is_forced = std::mem::take(&mut self.is_force_queued);
                self.ask(Question::Fetch, is_forced, waiting);
            }
        }
    }

    /// Checks and full fetches run one at a time. A head first needs its seed, to measure the fetch against.
    fn is_busy(&self) -> bool {
        if self.is_seeding && self.config.publish.is_some() {
            return true;
        }
        self.pending
            .values()
            .any(|pending| !matches!(pending.asking.question, Question::Find(_)))
    }

    /// Waits until the build thread has taken the configuration in, at the start or after a reload.
    async fn begin(&mut self) {
        while let Some(progress) = self.progress.recv().await {
            if progress.is_first {
                self.standing = progress.standing;
                self.served = progress.served;
                break;
            }
        }
        // A last fetch that seems to lie in the future shows that the clock was set back, and counts as long ago.
        let fetched = self
            .standing
            .saved
            .state
            .fetched
            .filter(|_| self.standing.can_update);
        let fetched_ago =
            fetched.map(|when| when.elapsed().unwrap_or(self.config.refresh.full_interval));
        self.schedule = Schedule::new(
            &self.config.refresh,
            fetched_ago,
            Instant::now(),
            fastrand::Rng::new(),
        );
        if self.standing.refusal.is_some() && self.standing.can_update {
            self.fetch_again_soon(Job::Check);
        }
        self.seed();
        self.report();
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Find(key) if self.standing.can_update => {
                self.ask(Question::Find(key), false, Vec::new())
            }
            Order::Find(key) => self.shared.misses.finish(&key, LookupResult::Failed),
            Order::Refresh { user, force, done } => self.refresh(user, force, done),
            Order::Steer(order, done) => drop(self.tasks.send(Task::Steer(order, done))),
            Order::Explain(key, done) => self.explain(key, done),
            Order::Nudge => self.schedule.nudge(Instant::now()),
            Order::Report => self.report(),
        }
    }

    fn refresh(&mut self, user: Option<Vec<u8>>, force: bool, done: Done) {
        let key = user.clone().map(AccountKey::User);
        let was_served = key.as_ref().is_some_and(|key| self.serves(key));
        let waiter = Waiter {
            user,
            was_served,
            done,
        };
        match key {
            Some(key) if self.standing.can_update => {
                self.ask(Question::Find(key), force, vec![waiter])
            }
            // With nothing to add one user to, all are fetched. What was forced for one is not forced for all.
            Some(_) => self.queued.push(waiter),
            None => {
                self.is_force_queued |= force;
                self.queued.push(waiter);
            }
        }
    }

    /// The questions under way are dropped, and those who waited for them ask again.
    async fn reload(&mut self, setup: Setup) {
        self.events = JoinSet::new();
        self.pending.clear();
        self.is_seeding = false;
        self.watcher = None;
        for server in self.pool.states() {
            metrics::forget_server(&server.name);
        }
        self.pool = Arc::new(Pool::new(setup.peers, &setup.config));
        self.config = setup.config;
        self.trouble.reload = None;
        self.shared.misses.reconfigure(&self.config);
        let _ = self.tasks.send(Task::Reload(Arc::clone(&self.config)));
        self.begin().await;
    }

    /// The live files stay, so that lookups go on while the daemon is stopped or upgraded.
    async fn stop(mut self) {
        let _ = self.tasks.send(Task::Stop);
        while self.progress.recv().await.is_some() {}
        let flushed = self.flushed();
        drop(self);
        flushed.await;
    }

    /// Ends when every output has what was published so far, or has taken too long.
    fn flushed(&self) -> impl Future<Output = ()> + use<> {
        let flushes: Vec<_> = self
            .subscribers
            .iter()
            .map(|subscriber| subscriber.flushed())
            .collect();
        async move {
            for flush in flushes {
                flush.await;
            }
        }
    }

    /// Reads the seed, if there is one and the node has no data.
    fn seed(&mut self) {
        let may_have_seed = self.config.seed.is_some() || self.config.publish.is_some();
        if may_have_seed && self.standing.saved.edition.is_none() && !self.is_seeding {
            self.is_seeding = true;
            let config = Arc::clone(&self.config);
            self.events
                .spawn(async move { Event::Seed(setup::read_seed(&config).await) });
        }
    }

    fn ask(&mut self, question: Question, is_forced: bool, waiting: Vec<Waiter>) {
        self.last_serial.0 += 1;
        let asking = Asking {
            question,
            is_forced,
            serial: self.last_serial,
            time: SystemTime::now(),
        };
        let pending = Pending {
            asking: asking.clone(),
            began: Instant::now(),
            waiting,
            is_answered: false,
        };
        self.pending.insert(asking.serial, pending);
        let pool = Arc::clone(&self.pool);
        let saved = self.standing.saved.clone();
        self.events
            .spawn(async move { Event::Replied(asking.serial, pool.ask(&asking, &saved).await) });
    }

    fn serves(&self, key: &AccountKey) -> bool {
        self.shared
            .cache
            .current()
            .is_some_and(|snapshot| snapshot.has(key))
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Replied(serial, result) => self.pass_on(serial, result),
            Event::Seed(offer) => {
                self.is_seeding = false;
                self.trouble.note_seed(offer.as_ref().err());
                if let Ok(Some(offer)) = offer {
                    let _ = self
                        .tasks
                        .send(Task::Seed(Box::new(offer.into_seed(SystemTime::now()))));
                }
                self.report();
            }
            Event::Flushed(waiting, result) => {
                self.report();
                // On a head, a refresh is for the nodes' sake.
                let result = match self.essential_problem() {
                    Some(problem) => result.and(Err(problem)),
                    None => result,
                };
                for done in waiting {
                    let _ = done.send(result.clone());
                }
            }
        }
    }

    /// Hands an answer to the build thread.
    fn pass_on(&mut self, serial: Serial, result: Result<Reply, Failure>) {
        let mut open = self
            .pending
            .iter()
            .filter(|(_, pending)| !pending.is_answered);
        let oldest_open = open.next().map_or(serial, |(&serial, _)| serial);
        let Some(pending) = self.pending.get_mut(&serial) else {
            return;
        };
        if let Question::Find(key) = &pending.asking.question {
            // Most misses find nothing. They must cost next to nothing, and not wait behind a build.
            match result {
                Ok(Reply::Update(Update::None)) => {
                    return self.conclude(serial, Ok(Verdict::Updated), false);
                }
                Err(failure) => return self.conclude(serial, Err(failure), false),
                Ok(_) => self.shared.misses.answered(key),
            }
        }
        pending.is_answered = true;
        // Scripts make new users by the thousand, and the next check would bring those back after a crash.
        let is_urgent = pending
            .waiting
            .iter()
            .any(|waiter| waiter.user.is_none() || waiter.was_served);
        let answer = Answer {
            asking: peer::in_directorys_terms(&pending.asking, &self.config),
            oldest_open,
            newest_asked: self.last_serial,
            result,
        };
        let _ = self.tasks.send(Task::Take {
            answer: Box::new(answer),
            is_urgent,
        });
    }

    fn take_progress(&mut self, progress: Progress) {
        if self.standing.saved.state.hold.is_none() && progress.standing.saved.state.hold.is_some()
        {
            metrics::guard_trip();
        }
        let signed = progress.standing.saved.state.signed;
        if self.config.role() == Role::Node
            && signed != self.standing.saved.state.signed
            && let Some(signed) = signed
        {
            metrics::bundle_lag(signed.elapsed().unwrap_or_default());
        }
        self.standing = progress.standing;
        self.served = progress.served;
        for (serial, verdict) in progress.verdicts {
            self.conclude(serial, verdict, progress.is_changed);
        }
        self.report();
        match progress.obeyed {
            Some((done, result)) => self.tell_once_flushed(vec![done], result),
            None => self.tell_once_flushed(Vec::new(), Ok(())),
        }
    }

    /// Reports again when the outputs have caught up, since one may have failed, and then tells the commands.
    fn tell_once_flushed(&mut self, waiting: Vec<Done>, result: Result<(), String>) {
        let flushed = self.flushed();
        self.events.spawn(async move {
            flushed.await;
            Event::Flushed(waiting, result)
        });
    }
}
