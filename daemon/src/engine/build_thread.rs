//! The build thread, which owns the node. It takes every response that has come since it last
//! looked, and makes one edition of them. That can take seconds, which must not delay any request.

use std::sync::{Arc, mpsc};

use nsswarm_core::clock::Moment;
use nsswarm_core::config::{Config, Source};
use nsswarm_core::fetched::SyncPosition;
use nsswarm_core::revision::LineId;
use nsswarm_core::sync::{SyncOutcomes, SyncResponse};
use nsswarm_host::memory;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::bundle::{Offer, Published};
use crate::clock::Clock;
use crate::command::Done;
use crate::node::{AdminCommand, Machine, News, Node, Publication, Served, View};
use crate::outputs::Publisher;
use crate::store::{Store, StoreThread};
use crate::threads;

/// The real machine, as the node sees it.
pub(crate) struct ThisMachine {
    pub clock: Clock,
    pub store: StoreThread,
    pub publisher: Publisher,
}

impl Machine for ThisMachine {
    fn now(&self) -> Moment {
        self.clock.now()
    }

    fn with_store<T: Send + 'static>(
        &mut self,
        job: impl FnOnce(&mut Store) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        self.store.run(job)
    }

    fn serve(&mut self, publication: Publication) -> Served {
        self.publisher.publish(publication)
    }

    fn sync_position(&self, config: &Config, sync_cookie: &str) -> SyncPosition {
        // Unless it is watched, an LDAP server's position runs ahead of the deletions seen.
        if matches!(config.source, Source::Ldap(_)) && !config.watches() {
            return SyncPosition::new();
        }
        nsswarm_source::sync_position(config, sync_cookie)
    }

    fn new_line(&mut self) -> LineId {
        LineId(fastrand::u64(1..))
    }
}

pub(super) enum Task {
    Take(Box<SyncResponse<News>>),
    Seed(Box<Offer>),
    Published(Published),
    Reload(Arc<Config>),
    Admin(AdminCommand, Done),
}

/// What the build thread tells the engine after each round.
pub(super) struct Round {
    pub view: View,
    pub work: Work,
}

/// What a round did.
pub(super) enum Work {
    /// It took the configuration in, at the start or after a reload.
    Configured,
    /// It took a seed, or what a head found in its folder.
    Restored,
    Synced(SyncOutcomes),
    Obeyed(AdminCommand, Done, Result<(), String>),
}

/// Starts the thread. It ends when the sender is dropped, once it has done what was sent.
pub(super) fn spawn(
    node: Node<ThisMachine>,
) -> std::io::Result<(mpsc::Sender<Task>, UnboundedReceiver<Round>)> {
    let (tasks, inbox) = mpsc::channel();
    let (rounds, reports) = unbounded_channel();
    threads::spawn("build", move || BuildThread { node, rounds }.run(&inbox))?;
    Ok((tasks, reports))
}

struct BuildThread {
    node: Node<ThisMachine>,
    rounds: UnboundedSender<Round>,
}

impl BuildThread {
    fn run(mut self, inbox: &mpsc::Receiver<Task>) {
        self.node.resume();
        self.report(Work::Configured);
        loop {
            self.node.tidy();
            memory::give_back();
            let Ok(first) = inbox.recv() else {
                return;
            };
            let mut responses = Vec::new();
            for task in std::iter::once(first).chain(inbox.try_iter()) {
                if !matches!(task, Task::Take(_)) {
                    self.take(std::mem::take(&mut responses));
                }
                match task {
                    Task::Take(response) => responses.push(*response),
                    Task::Seed(seed) => {
                        self.node.take_seed(*seed);
                        self.report(Work::Restored);
                    }
                    Task::Published(published) => {
                        self.node.take_published(published);
                        self.report(Work::Restored);
                    }
                    Task::Reload(config) => {
                        self.node.reload(config);
                        self.report(Work::Configured);
                    }
                    Task::Admin(command, done) => {
                        let result = self
                            .node
                            .obey(&command)
                            .map_err(|error| format!("{error:#}"));
                        self.report(Work::Obeyed(command, done, result));
                    }
                }
            }
            self.take(responses);
        }
    }

    fn take(&mut self, responses: Vec<SyncResponse<News>>) {
        if !responses.is_empty() {
            let outcomes = self.node.take(responses);
            self.report(Work::Synced(outcomes));
        }
    }

    fn report(&self, work: Work) {
        let view = self.node.view();
        let _ = self.rounds.send(Round { view, work });
    }
}
