//! Keeps the edition current. The engine sends requests when they are due or asked for, hands the
//! responses to the build thread, and tells those who wait what became of them. It does all the I/O
//! with the feed, and nothing slow.

mod build_thread;
mod explain;
mod outcome;
mod peers;
mod recovery;
mod requests;
mod status;
mod watcher;

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use nsswarm_core::config::Config;
use nsswarm_core::tables::Rules;
use nsswarm_core::{AccountKey, Job, Report, Schedule, SyncKind, SyncOutcome, SyncRequest, Update};
use nsswarm_host::config_file;
use nsswarm_host::own_names::Renames;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until};

pub(crate) use self::build_thread::ThisMachine;
use self::build_thread::{Round, Task, Work};
use self::recovery::{Found, Recovery};
pub(crate) use self::requests::Requests;
use self::requests::Waiter;
use self::status::Reporter;
use self::watcher::Watcher;
use crate::bundle::{self, Head, Mirror};
use crate::clock::Clock;
use crate::command::{Command, Done};
use crate::feeds::{Feed, Response};
use crate::miss::LookupResult;
use crate::node::{News, Node, View};
use crate::outputs::{Outputs, Reach};
use crate::serve::Shared;
use crate::{metrics, threads};

/// A configuration whose secrets and keys have been read.
pub(crate) struct Setup {
    pub config: Arc<Config>,
    pub feed: Arc<Feed>,
    pub head: Option<Head>,
    peers: Vec<Arc<Mirror>>,
    /// Whether this is a head whose key has no secret.
    publishes_readable: bool,
}

impl Setup {
    pub(crate) fn load(path: &Path) -> anyhow::Result<Self> {
        let config = Arc::new(config_file::load(path)?);
        let head = config.publish.as_ref().map(Head::open).transpose()?;
        Ok(Self {
            publishes_readable: head.as_ref().is_some_and(Head::is_readable),
            head,
            peers: bundle::peers(&config)?.into_iter().map(Arc::new).collect(),
            feed: Arc::new(Feed::open(&config)?),
            config,
        })
    }
}

/// What the main thread tells the engine.
pub(crate) enum Control {
    /// The new configuration, or why it cannot be used; and the command that waits, if one does.
    Reload(Result<Box<Setup>, String>, Option<Done>),
    /// Finish the writes under way, then drop the sender.
    Stop(oneshot::Sender<()>),
}

/// The end of something that ran beside the engine.
enum Event {
    Responded(SyncRequest, Box<Response>),
    Recovered(Box<Found>),
    Peer(Box<peers::News>),
    /// The outputs have caught up or failed, so the command that waits can be told.
    Acknowledged(Option<Done>, Result<(), String>),
}

pub(crate) struct Engine {
    shared: Arc<Shared>,
    config: Arc<Config>,
    clock: Clock,
    feed: Arc<Feed>,
    peers: Vec<Arc<Mirror>>,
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
    pub(crate) fn new(
        setup: Setup,
        node: Node<ThisMachine>,
        clock: Clock,
        outputs: Outputs,
        shared: Arc<Shared>,
    ) -> std::io::Result<Self> {
        let view = Arc::new(node.view());
        let (tasks, inbox) = mpsc::channel();
        let (outbox, rounds) = unbounded_channel();
        threads::spawn("build", move || build_thread::run(node, &inbox, &outbox))?;
        let refresh = &setup.config.refresh;
        let mut engine = Self {
            schedule: Schedule::new(refresh, None, Instant::now(), fastrand::Rng::new()),
            shared,
            config: setup.config,
            clock,
            feed: setup.feed,
            peers: setup.peers,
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
        engine.reporter.publishes_readable = setup.publishes_readable;
        engine.report();
        Ok(engine)
    }

    /// Returns when told to stop.
    pub(crate) async fn run(
        mut self,
        mut commands: UnboundedReceiver<Command>,
        mut controls: UnboundedReceiver<Control>,
    ) {
        self.begin().await;
        let renames = Renames::watch();
        // The change of the verdicts that the build thread was last told of.
        let mut told = None;
        loop {
            let change = self
                .view
                .served
                .next_change
                .filter(|&time| Some(time) != told);
            let (job, due) = self.schedule.next(self.view.source.can_update);
            tokio::select! {
                Some(command) = commands.recv() => self.obey(command),
                control = controls.recv() => match control {
                    Some(Control::Reload(loaded, done)) => self.reload(loaded, done).await,
                    Some(Control::Stop(_stopped)) => return self.stop().await,
                    None => return,
                },
                Some(round) = self.rounds.recv() => self.take_round(round),
                Some(Ok(event)) = self.events.join_next() => match event {
                    Event::Responded(request, result) => self.pass_on(request, *result),
                    Event::Peer(news) => self.take_from_peer(*news),
                    Event::Recovered(found) => self.after_recovery(*found),
                    Event::Acknowledged(None, _) if !self.reporter.is_behind(&self.outputs) => {}
                    Event::Acknowledged(done, result) => self.report_and_tell(done, result),
                },
                () = Watcher::notified(&mut self.watcher) => self.take_notices(),
                () = renames.next() => drop(self.tasks.send(Task::ServeAgain)),
                () = wall_clock_reaches(change) => {
                    told = change;
                    let _ = self.tasks.send(Task::ServeAgain);
                }
                () = sleep_until(due.into()), if !self.is_busy() => self.start(job),
            }
            if !self.is_busy() && !self.requests.queued.is_empty() {
                let waiters = std::mem::take(&mut self.requests.queued);
                let is_forced = waiters.iter().any(|waiter| waiter.forces_all);
                self.send(SyncKind::Full, is_forced, waiters);
            }
        }
    }

    fn is_busy(&self) -> bool {
        self.recovery.deferred.is_some() || self.requests.is_syncing()
    }

    /// Waits until the build thread has taken the configuration in, at the start or after a reload.
    async fn begin(&mut self) {
        while let Some((view, work)) = self.rounds.recv().await {
            if matches!(work, Work::Configured) {
                self.view = Arc::new(view);
                break;
            }
        }
        let source = &self.view.source;
        let fetched = source.stored.progress.fetched.or(self.view.state.polled);
        let fetched = fetched.filter(|_| source.can_update);
        let age = fetched.map(|fetched| self.clock.now().since(fetched));
        let refresh = &self.config.refresh;
        self.schedule = Schedule::new(refresh, age, Instant::now(), fastrand::Rng::new());
        if source.refusal.is_some() && source.can_update {
            self.sync_in_full_soon(Job::Incremental);
        }
        self.recovery.is_reading = false;
        self.recovery.deferred = self.view.to_inspect.is_some().then(Vec::new);
        self.recover();
        self.follow_peers();
        self.report();
    }

    /// The requests under way are dropped, and the commands that waited for them are sent again.
    async fn reload(&mut self, loaded: Result<Box<Setup>, String>, done: Option<Done>) {
        self.reporter.reload = loaded.as_ref().err().cloned();
        if let Ok(setup) = loaded {
            self.events = JoinSet::new();
            self.requests.drop_pending();
            self.watcher = None;
            for server in self.feed.states() {
                metrics::forget_server(&server.name);
            }
            self.reporter.publishes_readable = setup.publishes_readable;
            self.feed = setup.feed;
            self.peers = setup.peers;
            self.config = setup.config;
            self.shared.misses.reconfigure(&self.config);
            let _ = self.tasks.send(Task::Reload(Arc::clone(&self.config)));
            self.begin().await;
        }
        let refusal = self.reporter.reload.clone();
        match (refusal.or(self.view.served.failure.clone()), done) {
            (None, Some(done)) => self.hand_over(Task::Confirm(done)),
            (failure, done) => self.report_and_tell(done, failure.map_or(Ok(()), Err)),
        }
    }

    /// Gives the build thread a command's task, once a head has read its own folder.
    fn hand_over(&mut self, task: Task) {
        match &mut self.recovery.deferred {
            Some(deferred) => deferred.push(task),
            None => drop(self.tasks.send(task)),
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
            Command::Admin(command, done) => self.hand_over(Task::Admin(command, done)),
            Command::Explain(key, done) => {
                let (view, feed) = (Arc::clone(&self.view), Arc::clone(&self.feed));
                let explained = explain::explain(key, view, Rules::of(&self.config), feed);
                tokio::spawn(async { done.send(explained.await) });
            }
            Command::Nudge => self.schedule.nudge(Instant::now()),
            Command::Report => self.report(),
        }
    }

    fn refresh(&mut self, user: Option<Vec<u8>>, force: bool, done: Done) {
        let key = user.clone().map(AccountKey::User);
        let waiter = Waiter {
            forces_all: force && user.is_none(),
            user,
            was_served: key.as_ref().is_some_and(|key| self.serves(key)),
            done,
        };
        match key {
            Some(key) if self.view.source.can_update && self.recovery.deferred.is_none() => {
                self.send(SyncKind::Lookup(key), force, vec![waiter]);
            }
            // Fall back to a full sync, which `--force --user` does not force.
            _ => self.requests.queued.push(waiter),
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
        let now = self.clock.now();
        let request = self.requests.open(kind, is_forced, waiters, now);
        let feed = Arc::clone(&self.feed);
        let view = Arc::clone(&self.view);
        let mut recent_users = Vec::new();
        if request.kind == SyncKind::Incremental {
            recent_users = self.shared.recent_users.lock().names(Instant::now());
        }
        self.events.spawn(async move {
            let result = feed.sync(&request, view, &recent_users).await;
            Event::Responded(request, Box::new(result))
        });
    }

    fn serves(&self, key: &AccountKey) -> bool {
        let snapshot = self.shared.cache.current();
        snapshot.is_some_and(|snapshot| snapshot.has(key))
    }

    /// The report comes first, since the command may read it as soon as it is told.
    fn report_and_tell(&mut self, done: Option<Done>, result: Result<(), String>) {
        self.report();
        if let Some(done) = done {
            let _ = done.send(result);
        }
    }

    /// Hands a response to the build thread.
    fn pass_on(&mut self, request: SyncRequest, result: Response) {
        if let SyncKind::Lookup(key) = &request.kind {
            // Most misses find nothing. They must cost next to nothing, and not wait for a build.
            match result {
                Ok(News::Entries(Update::None)) if !self.serves(key) => {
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

    fn report(&mut self) {
        let (config, view) = (&self.config, &self.view);
        let mut report = self.reporter.report(config, view, &self.outputs);
        report.server = self.feed.in_use().map(|at| self.feed.label(at).into());
        report.servers = self.feed.states();
        report.found_by = Some(self.detection());
        self.reporter
            .note_readable(&mut report, self.feed.is_readable());
        self.reporter.output_problems = self.outputs.problems().collect();
        self.reporter.log(&report, view);
        self.reporter.show_wiring(config, view);
        let report = report.as_of(SystemTime::now());
        metrics::show(&report);
        // The report is encoded once here, since any user may ask for it at any rate.
        let encode = |report: &Report| serde_json::to_vec(report).unwrap_or_default().into();
        self.shared.private_report.send_replace(encode(&report));
        self.shared.report.send_replace(encode(&report.public()));
    }
}

/// Waits for a time in seconds since 1970, or with `None` for ever.
async fn wall_clock_reaches(time: Option<u64>) {
    /// A sleep may end a little early by the wall clock.
    const MARGIN: Duration = Duration::from_millis(20);
    let Some(time) = time else {
        return std::future::pending().await;
    };
    let now = UNIX_EPOCH.elapsed().unwrap_or_default();
    sleep(
        Duration::from_secs(time)
            .saturating_sub(now)
            .saturating_add(MARGIN),
    )
    .await;
}
