//! Keeps the edition current. The engine sends requests when they are due or asked for, hands the
//! responses to the build thread, and tells those who wait what became of them. It does all the I/O
//! with the feed, and nothing slow.

mod build_thread;
mod explain;
mod fan_out;
mod outcome;
mod peers;
mod recovery;
mod requests;
mod source;
mod status;
mod unknown_members;
mod watcher;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::ensure;
use nsswarm_core::config::{Config, SITE_FOLDER};

use nsswarm_core::{
    AccountKey, Job, Report, RequestId, Schedule, SourceId, SyncKind, SyncOutcome, SyncRequest,
    Update,
};
use nsswarm_host::config_file;
use nsswarm_host::own_names::Renames;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until};

pub(crate) use self::build_thread::ThisMachine;
use self::build_thread::{Round, Task, Work};
use self::fan_out::{Miss, Refreshed};
use self::recovery::{Found, Recovery};
pub(crate) use self::requests::Requests;
use self::requests::Waiter;
use self::source::SourceSync;
use self::status::Reporter;
use crate::bundle::{self, Head, Mirror};
use crate::clock::Clock;
use crate::command::{Command, Done};
use crate::feeds::{Feed, Response};

use crate::node::{News, Node, View};
use crate::outputs::{Outputs, Reach};
use crate::serve::Shared;
use crate::{metrics, threads};

/// A configuration whose secrets and keys have been read.
pub(crate) struct Setup {
    pub config: Arc<Config>,
    /// By `SourceId`.
    feeds: Vec<Arc<Feed>>,
    pub head: Option<Head>,
    peers: Vec<Arc<Mirror>>,
    /// Whether this is a head whose key has no secret.
    publishes_readable: bool,
}

impl Setup {
    pub(crate) fn load(path: &Path) -> anyhow::Result<Self> {
        let config = Arc::new(config_file::load(path)?);
        ensure!(
            config.directories().next().is_some() || Path::new(SITE_FOLDER).exists(),
            "{}: there is no [source], and no {SITE_FOLDER} with accounts of the cluster's own; add either",
            path.display()
        );
        if config.bundle().is_some()
            && let Some(warning) = nsswarm_source::site::ignored_on_bundle_node()
        {
            tracing::warn!("{warning}");
        }
        let head = config.publish.as_ref().map(Head::open).transpose()?;
        let sources = SourceId::all().take(config.sources.len());
        let feeds = sources.map(|id| Feed::open(id, &config).map(Arc::new));
        Ok(Self {
            publishes_readable: head.as_ref().is_some_and(Head::is_readable),
            head,
            peers: bundle::peers(&config)?.into_iter().map(Arc::new).collect(),
            feeds: feeds.collect::<Result<_, _>>()?,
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
    Responded(SourceId, SyncRequest, Box<Response>),
    Refreshed(Box<Refreshed>),
    Recovered(Box<Found>),
    Peer(Box<peers::News>),
    /// The outputs have caught up or failed, so the command that waits can be told.
    Acknowledged(Option<Done>, Result<(), String>),
}

pub(crate) struct Engine {
    shared: Arc<Shared>,
    config: Arc<Config>,
    clock: Clock,
    /// By `SourceId`.
    sources: Vec<SourceSync>,
    /// Tells that a watcher has said something.
    notices: Arc<Notify>,
    misses: HashMap<AccountKey, Miss>,
    peers: Vec<Arc<Mirror>>,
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
        let mut engine = Self {
            sources: source_syncs(setup.feeds, &setup.config),
            notices: Arc::default(),
            misses: HashMap::new(),
            shared,
            config: setup.config,
            clock,
            peers: setup.peers,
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
            let next_job = self.next_job();
            let due = next_job.map_or_else(Instant::now, |(.., due)| due);
            tokio::select! {
                Some(command) = commands.recv() => self.obey(command),
                control = controls.recv() => match control {
                    Some(Control::Reload(loaded, done)) => self.reload(loaded, done).await,
                    Some(Control::Stop(_stopped)) => return self.stop().await,
                    None => return,
                },
                Some(round) = self.rounds.recv() => self.take_round(round),
                Some(Ok(event)) = self.events.join_next() => match event {
                    Event::Responded(id, request, result) => self.pass_on(id, request, *result),
                    Event::Refreshed(refreshed) => self.after_refresh(*refreshed),
                    Event::Peer(news) => self.take_from_peer(*news),
                    Event::Recovered(found) => self.after_recovery(*found),
                    Event::Acknowledged(None, _) if !self.reporter.is_behind(&self.outputs) => {}
                    Event::Acknowledged(done, result) => self.report_and_tell(done, result),
                },
                () = self.notices.notified() => self.take_notices(),
                () = renames.next() => drop(self.tasks.send(Task::ServeAgain)),
                () = wall_clock_reaches(change) => {
                    told = change;
                    let _ = self.tasks.send(Task::ServeAgain);
                }
                () = sleep_until(due.into()), if next_job.is_some() => {
                    if let Some((id, job, _)) = next_job {
                        self.start(id, job);
                    }
                }
            }
            self.send_queued();
        }
    }

    /// Waits until the build thread has taken the configuration in, at the start or after a reload.
    async fn begin(&mut self) {
        while let Some((view, work)) = self.rounds.recv().await {
            if matches!(work, Work::Configured) {
                self.view = Arc::new(view);
                break;
            }
        }
        for id in self.source_ids() {
            let source = self.view.source(id);
            let fetched = source.stored.progress.fetched.or(self.view.state.polled);
            let fetched = fetched.filter(|_| source.can_update);
            let age = fetched.map(|fetched| self.clock.now().since(fetched));
            let is_refused = source.refusal.is_some() && source.can_update;
            let refresh = &self.config.sources[id.0].refresh;
            self.sources[id.0].schedule =
                Schedule::new(refresh, age, Instant::now(), fastrand::Rng::new());
            if is_refused {
                self.sync_in_full_soon(id, Job::Incremental);
            }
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
            self.misses.clear();
            metrics::forget_sources(&self.reporter.last);
            let mut sources = source_syncs(setup.feeds, &setup.config);
            for (mut earlier, settings) in self.sources.drain(..).zip(&self.config.sources) {
                let place = setup
                    .config
                    .sources
                    .iter()
                    .position(|it| it.name == settings.name);
                if let Some(source) = place.map(|place| &mut sources[place]) {
                    earlier.requests.drop_pending();
                    source.requests = earlier.requests;
                    source.incremental_failure = earlier.incremental_failure;
                    source.full_failure = earlier.full_failure;
                }
            }
            self.reporter.publishes_readable = setup.publishes_readable;
            self.sources = sources;
            self.peers = setup.peers;
            self.config = setup.config;
            self.reporter.config_id = None;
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
            Command::Lookup(key) => self.look_up(key),
            Command::Refresh {
                subject,
                force,
                done,
            } => self.refresh(subject, force, done),
            Command::Admin(command, done) => self.hand_over(Task::Admin(command, done)),
            Command::Explain(key, done) => {
                let feeds = self
                    .directory_ids()
                    .map(|id| Arc::clone(&self.sources[id.0].feed));
                let (view, config) = (Arc::clone(&self.view), Arc::clone(&self.config));
                let explained = explain::explain(key, view, config, feeds.collect());
                tokio::spawn(async { done.send(explained.await) });
            }
            Command::Nudge => {
                for id in self.directory_ids() {
                    self.sources[id.0].schedule.nudge(Instant::now());
                }
            }
            Command::Report => self.report(),
        }
    }

    fn start(&mut self, id: SourceId, job: Job) {
        self.sources[id.0].schedule.began(job, Instant::now());
        let kind = match job {
            Job::Full => SyncKind::Full,
            Job::Incremental => SyncKind::Incremental,
        };
        self.send(id, kind, false, Vec::new());
    }

    fn send(
        &mut self,
        id: SourceId,
        kind: SyncKind,
        is_forced: bool,
        waiters: Vec<Waiter>,
    ) -> RequestId {
        let source = &mut self.sources[id.0];
        let request = source
            .requests
            .open(kind, is_forced, waiters, self.clock.now());
        let request_id = request.id;
        let feed = Arc::clone(&source.feed);
        let view = Arc::clone(&self.view);
        let mut recent_users = Vec::new();
        if request.kind == SyncKind::Incremental {
            recent_users = self.shared.recent_users.lock().names(Instant::now());
        }
        self.events.spawn(async move {
            let result = feed.sync(&request, view, &recent_users).await;
            Event::Responded(id, request, Box::new(result))
        });
        request_id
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
    fn pass_on(&mut self, id: SourceId, request: SyncRequest, result: Response) {
        if let SyncKind::Lookup(key) = &request.kind {
            // Most misses find nothing. They must cost next to nothing, and not wait for a build.
            match result {
                Ok(News::Entries(Update::None)) if !self.serves(key) => {
                    return self.conclude(id, request.id, Ok(SyncOutcome::Updated), false);
                }
                Err(failure) => return self.conclude(id, request.id, Err(failure), false),
                Ok(_) => self.shared.misses.answered(key),
            }
        }
        let request = request.in_directorys_terms(&self.config.sources[id.0].accounts);
        let response = self.sources[id.0].requests.respond(request, result);
        let _ = self.tasks.send(Task::Take(id, Box::new(response)));
    }

    fn report(&mut self) {
        let sources = Vec::from_iter(self.source_ids().map(|id| self.source_report(id)));
        let (config, view) = (&self.config, &self.view);
        let mut report = self.reporter.report(config, view, sources, &self.outputs);
        self.reporter
            .note_readable(&mut report, self.sources[0].feed.is_readable());
        self.reporter.output_problems = self.outputs.problems().collect();
        self.reporter.log(&report, &self.config, view);
        self.reporter.show_wiring(config, view);
        let report = report.as_of(SystemTime::now());
        metrics::show(&report);
        // The report is encoded once here, since any user may ask for it at any rate.
        let encode = |report: &Report| serde_json::to_vec(report).unwrap_or_default().into();
        self.shared.private_report.send_replace(encode(&report));
        self.reporter.last = report.public();
        self.shared.report.send_replace(encode(&self.reporter.last));
    }
}

fn source_syncs(feeds: Vec<Arc<Feed>>, config: &Config) -> Vec<SourceSync> {
    let sources = feeds.into_iter().zip(&config.sources);
    sources
        .map(|(feed, source)| SourceSync::new(feed, source))
        .collect()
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
