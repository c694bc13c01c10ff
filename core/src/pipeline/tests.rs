//! A node that takes a made-up directory through the pipeline and the guard. Each topic has its
//! tests in a module.

mod age;
mod directory;
mod history;
mod holds;
mod loopholes;
mod mass_change;
mod ordering;
mod permission;

use std::time::{Duration, UNIX_EPOCH};

use self::directory::Directory;
use super::*;
use crate::access::{AccessFile, Policy};
use crate::account_key::AccountKey;
use crate::clock::Uptime;
use crate::delta::Delta;
use crate::failure::Failure;
use crate::fetched::{Coverage, Fetched};
use crate::guard::{Guard, GuardState, Step as GuardStep};
use crate::sync::SyncKind::{Full, Incremental, Lookup};
use crate::sync::SyncOutcome::{Refused, Replaced, Updated};
use crate::sync::{RequestId, SyncKind, SyncOutcome, SyncRequest};
use crate::{guard, tables};

const MINUTE: Duration = Duration::from_mins(1);
const SHADOW: &str = "[accounts]\nshadow = true\n";
const HEAD: &str = "[publish]\ndirectory = '/srv'\nsigning_key_file = '/key'\n";

struct Node {
    pipeline: Pipeline,
    config: Config,
    guard: Guard,
    /// The latest edition as the guard last saw it, and the same with what it holds.
    judged: Option<(Edition, Edition)>,
    last_request: RequestId,
    open: Vec<RequestId>,
    now: Moment,
}

/// A response as of the moment when its request was sent.
struct Held(SyncRequest, Result<Update, Failure>);

fn config(extra: &str) -> Config {
    let source = "[source]\nkind = 'ldap'\nservers = ['ldap://a']\nbase = 'o=x'\n";
    Config::parse(&format!("{source}{extra}")).unwrap()
}

fn user(number: u8) -> AccountKey {
    AccountKey::User(format!("u{number}").into())
}

impl Node {
    fn empty(extra: &str) -> Self {
        let now = Moment {
            wall: UNIX_EPOCH + Duration::from_hours(240),
            uptime: Uptime(0),
        };
        Self {
            pipeline: Pipeline::new(&config(extra), Vec::new(), None, Vec::new()),
            config: config(extra),
            guard: Guard::new(GuardState::default(), Default::default(), now.uptime),
            judged: None,
            last_request: RequestId(0),
            open: Vec::new(),
            now,
        }
    }

    fn loaded(directory: &Directory, extra: &str) -> Self {
        let mut node = Self::empty(extra);
        assert_eq!(node.ask(directory, Full), Replaced);
        node
    }

    fn restart(&mut self, stored: StoredSource, extra: &str) {
        let latest = self.pipeline.edition().cloned();
        self.config = config(extra);
        self.pipeline = Pipeline::new(&self.config, vec![stored], latest, Vec::new());
        let held = guard::Held::from_stored(&self.guard.held.to_stored()).unwrap();
        self.guard = Guard::new(self.guard.state.clone(), held.into(), self.now.uptime);
        self.judge(None);
    }

    /// Has the guard judge the last step, as the daemon does.
    fn judge(&mut self, evidence: Option<&Evidence>) {
        let Some(after) = self.pipeline.edition() else {
            return;
        };
        let before = self.judged.as_ref().map_or(after, |(latest, _)| latest);
        let step = GuardStep {
            source: &self.config.sources[0].name,
            others: &Counts::default(),
            before,
            after,
            delta: &Delta::between(before, after),
            policy: Policy::default(),
            own_rules: &self.config.access,
        };
        self.guard
            .take(&step, evidence, &self.config.refresh, self.now);
        self.judged = Some((after.clone(), self.guard.held.applied_to(after)));
    }

    fn let_pass(&mut self, time: Duration) {
        self.now.wall += time;
        self.now.uptime = self.now.uptime + time;
    }

    fn status(&self) -> SourceStatus {
        self.pipeline.statuses().remove(0)
    }

    fn age(&self) -> Duration {
        let checked = self.status().stored.progress.checked.unwrap();
        self.now.wall.duration_since(checked.wall).unwrap()
    }

    fn put(&mut self, directory: &Directory, kind: SyncKind, is_forced: bool) -> Held {
        self.last_request.0 += 1;
        self.open.push(self.last_request);
        let update = directory.answer(&kind, &self.status().stored);
        let request = SyncRequest {
            id: self.last_request,
            kind,
            is_forced,
            spares_others: false,
            sent: self.now,
        };
        Held(request, Ok(update))
    }

    fn take_together(&mut self, answers: Vec<Held>) -> Vec<Result<SyncOutcome, Failure>> {
        let mut responses = Vec::new();
        for Held(request, result) in answers {
            let oldest_open = self.open[0];
            self.open.retain(|&id| id != request.id);
            responses.push(SyncResponse {
                request,
                oldest_open,
                newest_sent: self.last_request,
                result,
            });
        }
        let (outcomes, evidence) = self.pipeline.take(SourceId::FIRST, responses, self.now);
        self.judge(Some(&evidence));
        outcomes.into_iter().map(|(_, outcome)| outcome).collect()
    }

    fn take(&mut self, answer: Held) -> SyncOutcome {
        self.take_together(vec![answer]).remove(0).unwrap()
    }

    fn ask(&mut self, directory: &Directory, kind: SyncKind) -> SyncOutcome {
        let answer = self.put(directory, kind, false);
        self.take(answer)
    }

    /// Whether the guard holds after this request.
    fn holds_after(&mut self, directory: &Directory, kind: SyncKind) -> bool {
        assert_ne!(self.ask(directory, kind), Refused);
        self.is_holding()
    }

    fn force(&mut self, directory: &Directory, kind: SyncKind) -> SyncOutcome {
        let answer = self.put(directory, kind, true);
        self.take(answer)
    }

    /// Sends a request, and takes this in place of the directory's answer.
    fn ask_and_get(&mut self, kind: SyncKind, result: Result<Update, Failure>) {
        let Held(request, _) = self.put(&Directory::of(0), kind, false);
        let is_ok = result.is_ok();
        let outcomes = self.take_together(vec![Held(request, result)]);
        assert_eq!(outcomes[0].is_ok(), is_ok);
    }

    fn reconfigure(&mut self, extra: &str) {
        self.config = config(extra);
        self.pipeline.reload(&self.config, Vec::new());
        self.judge(None);
    }

    /// The edition that is served.
    fn edition(&self) -> &Edition {
        &self.judged.as_ref().unwrap().1
    }

    fn admits(&self, number: u8) -> bool {
        let file = AccessFile::compile(self.edition(), Policy::default());
        let refusal = file.refusal(format!("u{number}").as_bytes(), self.now.unix_seconds());
        self.has(number) && refusal.is_none()
    }

    fn count(&self, name: &str) -> usize {
        self.edition().counts.get(name)
    }

    fn has(&self, number: u8) -> bool {
        self.edition().snapshot.has(&user(number))
    }

    fn is_holding(&self) -> bool {
        self.guard.state.cause().is_some()
    }
}

/// A directory of so many users, and a node that has loaded it under these settings.
fn site(users: u8, extra: &str) -> (Node, Directory) {
    let directory = Directory::of(users);
    (Node::loaded(&directory, extra), directory)
}

/// A node with 100 users, whose source has just shrunk to 40.
fn holding() -> (Node, Directory) {
    let (mut node, mut directory) = site(100, "");
    directory.shrink_to(40);
    assert!(node.holds_after(&directory, Full));
    (node, directory)
}
