//! Keeps the edition current. The engine sends requests when they are due or ordered, hands the
//! responses to the build thread, and tells those who wait what became of them. It does all the I/O
//! with the feed, and nothing slow.

mod build_thread;
mod explain;
mod outcome;
mod recovery;
mod requests;
mod setup;
mod status;
mod watcher;

use std::sync::{Arc, mpsc};
use std::time::{Instant, SystemTime};

use nsswarm_core::account_key::AccountKey;
use nsswarm_core::config::Config;
use nsswarm_core::failure::Failure;
use nsswarm_core::fetched::Update;
use nsswarm_core::schedule::{Job, Schedule};
use nsswarm_core::sync::{SyncKind, SyncOutcome, SyncRequest};
use nsswarm_core::tables::Rules;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::sleep_until;

pub(crate) use self::build_thread::ThisMachine;
use self::build_thread::{Round, Task, Work};
use self::recovery::{Found, Recovery};
pub(crate) use self::requests::Requests;
use self::requests::Waiter;
pub(crate) use self::setup::Setup;
use self::status::Reporter;
use self::watcher::Watcher;
use crate::clock::Clock;
use crate::command::{Command, Done};
use crate::feeds::Feed;
use crate::metrics;
use crate::miss::LookupResult;
use crate::node::{News, Node, View};
use crate::outputs::{Outputs, Reach};
use crate::serve::Shared;

/// What the main thread tells the engine.
pub(crate) enum Control {
    /// The new configuration, or why it cannot be used; and the command that waits, if one does.
    Reload(Result<Box<Setup>, String>, Option<Done>),
    /// Finish the writes under way, then drop the sender.
    Stop(oneshot::Sender<()>),
}

/// The end of something that ran beside the engine.
enum Event {
    Responded(SyncRequest, Result<News, Failure>),
    Recovered(Box<Found>),
    /// The outputs have caught up or failed, so the command that waits can be told.
    Acknowledged(Option<Done>, Result<(), String>),
}

pub(crate) struct Engine {
    shared: Arc<Shared>,
    config: Arc<Config>,
    clock: Clock,
    feed: Arc<dyn Feed>,
    watcher: Option<Watcher>,
    schedule: Schedule,
    requests: Requests,
    recovery: Recovery,
    events: JoinSet<Event>,
    tasks: mpsc::Sender<Task>,
    rounds: UnboundedReceiver<Round>,
    /// The node, as of the build thread's last round.
    view: Arc<View>,
    outputs: Outputs,
    reporter: Reporter,
}

impl Engine {
    /// Starts the build thread, and makes the first report.
    pub fn new(
        setup: Setup,
        node: Node<ThisMachine>,
        clock: Clock,
        outputs: Outputs,
        shared: Arc<Shared>,
    ) -> std::io::Result<Self> {
        let view = Arc::new(node.view());
        let (tasks, rounds) = build_thread::spawn(node)?;
        let refresh = &setup.config.refresh;
        let mut engine = Self {
            schedule: Schedule::new(refresh, None, Instant::now(), fastrand::Rng::new()),
            shared,
            config: setup.config,
            clock,
            feed: setup.feed,
            watcher: None,
            requests: Requests::default(),
            recovery: Recovery::default(),
            events: JoinSet::new(),
            tasks,
            rounds,
            view,
            outputs,
            reporter: Reporter::default(),
        };
        engine.report();
        Ok(engine)
    }

    /// Returns when told to stop.
    pub async fn run(
        mut self,
        mut commands: UnboundedReceiver<Command>,
        mut controls: UnboundedReceiver<Control>,
    ) {
        self.begin().await;
        loop {
            let (job, due) = self.schedule.next(self.view.source.can_update);
            tokio::select! {
                Some(command) = commands.recv() => self.obey(command),
                control = controls.recv() => match control {
                    Some(Control::Reload(loaded, done)) => self.reload(loaded, done).await,
                    Some(Control::Stop(_stopped)) => return self.stop().await,
                    None => return,
                },
                Some(round) = self.rounds.recv() => self.take_round(round),
                Some(Ok(event)) = self.events.join_next() => self.handle(event),
                () = Watcher::notified(&mut self.watcher) => self.take_notices(),
                () = sleep_until(due.into()), if !self.is_busy() => self.start(job),
            }
            if !self.is_busy()
                && let Some((waiters, is_forced)) = self.requests.take_queued()
            {
                self.send(SyncKind::Full, is_forced, waiters);
            }
        }
    }

    fn is_busy(&self) -> bool {
        self.recovery.holds_back() || self.requests.is_syncing()
    }

    /// Waits until the build thread has taken the configuration in, at the start or after a reload.
    async fn begin(&mut self) {
        while let Some(round) = self.rounds.recv().await {
            if matches!(round.work, Work::Configured) {
                self.view = Arc::new(round.view);
                break;
            }
        }
        let source = &self.view.source;
        let fetched = source.stored.progress.fetched.or(self.view.state.polled);
        let fetched = fetched.filter(|_| source.can_update);
        let age = fetched.map(|fetched| self.clock.now().since(fetched));
        self.schedule = Schedule::new(
            &self.config.refresh,
            age,
            Instant::now(),
            fastrand::Rng::new(),
        );
        if source.refusal.is_some() && source.can_update {
            self.sync_in_full_soon(Job::Incremental);
        }
        let reading = self.recovery.begin(&self.config, &self.view);
        self.recover(reading);
        self.report();
    }

    fn recover(&mut self, reading: Option<impl Future<Output = Found> + Send + 'static>) {
        if let Some(reading) = reading {
            self.events
                .spawn(async { Event::Recovered(Box::new(reading.await)) });
        }
    }

    /// The requests under way are dropped, and the commands that waited for them are sent again.
    async fn reload(&mut self, loaded: Result<Box<Setup>, String>, done: Option<Done>) {
        self.reporter.reload = loaded.as_ref().err().cloned();
        if let Ok(setup) = loaded {
            self.events = JoinSet::new();
            self.requests.drop_pending();
            self.watcher = None;
            for server in self.feed.pool().states() {
                metrics::forget_server(&server.name);
            }
            self.feed = setup.feed;
            self.config = setup.config;
            self.shared.misses.reconfigure(&self.config);
            let _ = self.tasks.send(Task::Reload(Arc::clone(&self.config)));
            self.begin().await;
        }
        self.report();
        if let Some(done) = done {
            let failure = self
                .reporter
                .reload
                .clone()
                .or(self.view.served.failure.clone());
            let _ = done.send(failure.map_or(Ok(()), Err));
        }
    }

    /// The live files stay, so that lookups go on while the daemon is stopped or upgraded.
    async fn stop(mut self) {
        drop(self.tasks);
        while self.rounds.recv().await.is_some() {}
        let _ = self.outputs.acknowledged(Reach::All).await;
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Lookup(key) if self.view.source.can_update => {
                self.send(SyncKind::Lookup(key), false, Vec::new());
            }
            Command::Lookup(key) => self.shared.misses.finish(&key, LookupResult::Failed),
            Command::Refresh { user, force, done } => self.refresh(user, force, done),
            Command::Admin(command, done) => {
                if let Some(task) = self.recovery.defer(Task::Admin(command, done)) {
                    let _ = self.tasks.send(task);
                }
            }
            Command::Explain(key, done) => {
                let rules = Rules::of(&self.config);
                let explained =
                    explain::explain(key, Arc::clone(&self.view), rules, Arc::clone(&self.feed));
                tokio::spawn(async { done.send(explained.await) });
            }
            Command::Nudge => self.schedule.nudge(Instant::now()),
            Command::Report => self.report(),
        }
    }

    fn refresh(&mut self, user: Option<Vec<u8>>, force: bool, done: Done) {
        let key = user.clone().map(AccountKey::User);
        let waiter = Waiter {
            user,
            was_served: key.as_ref().is_some_and(|key| self.serves(key)),
            done,
        };
        match key {
            Some(key) if self.view.source.can_update && !self.recovery.holds_back() => {
                self.send(SyncKind::Lookup(key), force, vec![waiter]);
            }
            // With nothing to add one user to, all are fetched. But not all are forced.
            Some(_) => self.requests.queue(waiter, false),
            None => self.requests.queue(waiter, force),
        }
    }

    fn start(&mut self, job: Job) {
        self.schedule.began(job, Instant::now());
        let kind = match job {
            Job::Full => SyncKind::Full,
            Job::Incremental => SyncKind::Incremental,
        };
        self.send(kind, false, Vec::new());
    }

    fn send(&mut self, kind: SyncKind, is_forced: bool, waiters: Vec<Waiter>) {
        let request = self
            .requests
            .open(kind, is_forced, waiters, self.clock.now());
        let feed = Arc::clone(&self.feed);
        let view = Arc::clone(&self.view);
        self.events.spawn(async move {
            let result = feed.sync(&request, &view).await;
            Event::Responded(request, result)
        });
    }

    fn serves(&self, key: &AccountKey) -> bool {
        let snapshot = self.shared.cache.current();
        snapshot.is_some_and(|snapshot| snapshot.has(key))
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Responded(request, result) => self.pass_on(request, result),
            Event::Recovered(found) => {
                if let Some(seed) = &found.seed {
                    self.reporter.note_seed(seed.as_ref().err());
                }
                for task in self.recovery.finish(*found) {
                    let _ = self.tasks.send(task);
                }
                self.report();
            }
            Event::Acknowledged(done, result) => {
                self.report();
                if let Some(done) = done {
                    let _ = done.send(result);
                }
            }
        }
    }

    /// Hands a response to the build thread.
    fn pass_on(&mut self, request: SyncRequest, result: Result<News, Failure>) {
        if let SyncKind::Lookup(key) = &request.kind {
            // Most misses find nothing. They must cost next to nothing, and not wait for a build.
            match result {
                Ok(News::Entries(Update::None)) => {
                    return self.conclude(request.id, Ok(SyncOutcome::Updated), false);
                }
                Err(failure) => return self.conclude(request.id, Err(failure), false),
                Ok(_) => self.shared.misses.answered(key),
            }
        }
        let request = request.in_directorys_terms(&self.config.accounts);
        let response = self.requests.respond(request, result);
        let _ = self.tasks.send(Task::Take(Box::new(response)));
    }

    fn take_notices(&mut self) {
        if let Some(watcher) = &mut self.watcher
            && watcher.pass_on(&mut self.schedule, &self.config)
        {
            self.report();
        }
    }

    fn report(&mut self) {
        let pool = self.feed.pool();
        let mut report = self
            .reporter
            .report(&self.config, &self.view, &self.outputs);
        report.server = pool.in_use().map(|place| pool.label(place).into());
        report.servers = pool.states();
        report.found_by = Some(watcher::detection(self.watcher.as_ref(), &self.config));
        self.reporter.log(&report, &self.view);
        self.reporter.show_wiring(&self.config, &self.view);
        let report = report.as_of(SystemTime::now());
        metrics::show(&report);
        // The report is encoded once here, since any user may ask for it at any rate.
        let encoded = serde_json::to_vec(&report).unwrap_or_default();
        self.shared.report.send_replace(encoded.into());
    }
}
