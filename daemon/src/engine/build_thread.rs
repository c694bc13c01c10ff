//! The build thread, which owns the node. It takes every response that has come since it last
//! looked, and makes one edition of them. That can take seconds, which must not delay any request.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use nsswarm_core::access::Host;
use nsswarm_core::config::{Config, Source};
use nsswarm_core::{
    Base, Blocks, LineId, Moment, Payload, Sidecar, SourceId, SyncOutcomes, SyncPosition,
    SyncResponse, paths,
};
use nsswarm_host::{memory, own_names};
use tokio::sync::mpsc::UnboundedSender;

use crate::bundle::{Offer, Published};
use crate::chore::Chore;
use crate::clock::Clock;
use crate::command::Done;
use crate::node::{AdminCommand, Machine, News, Node, Publication, Served, View};
use crate::offline_blocks;
use crate::outputs::{Publisher, Reach, live};
use crate::store::{Store, StoreThread};

/// While a fold is under way, the thread looks this often whether it is done.
const FOLD_CHECK: Duration = Duration::from_millis(100);

/// The real machine, as the node sees it.
pub(crate) struct ThisMachine {
    pub clock: Clock,
    /// The host's names, and when they were found.
    pub host: Option<(Host, Instant)>,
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
        self.publisher.serve(publication)
    }

    fn make_base(
        &mut self,
        sidecar: Option<Sidecar>,
        payload: Arc<Payload>,
        config: Option<&Config>,
    ) -> Option<Chore<Option<Arc<Base>>>> {
        let file = config.and_then(|config| live::file_of(sidecar, live::settings(config)));
        Chore::start("fold", move || live::make_base(&payload, file))
    }

    fn sync_position(&self, source: &Source, sync_cookie: &str) -> SyncPosition {
        nsswarm_source::sync_position(source, sync_cookie)
    }

    fn new_line(&mut self) -> LineId {
        LineId(fastrand::u64(1..))
    }

    /// A cluster's /etc/hosts is long, so it is not read for each change.
    fn host(&mut self) -> Host {
        let own = nix::unistd::gethostname().unwrap_or_default();
        self.host
            .take_if(|(host, found)| own != *host.names[0] || found.elapsed().as_secs() >= 5);
        let find = || (own_names::find(), Instant::now());
        self.host.get_or_insert_with(find).0.clone()
    }

    fn offline_blocks(&self) -> Blocks {
        offline_blocks::read(paths::live_folder())
    }
}

pub(super) enum Task {
    Take(SourceId, Box<SyncResponse<News>>),
    Seed(Box<Offer>),
    Published(Published),
    /// The blocks and the unblocks of another head.
    Blocks(Blocks),
    /// A date has passed, or the host has another name.
    ServeAgain,
    Reload(Arc<Config>),
    Admin(AdminCommand, Done),
    /// Tell the command once the tasks before this one have reached the outputs.
    Confirm(Done),
}

/// What the build thread tells the engine after each round.
pub(super) type Round = (View, Work);

/// What a round did.
pub(super) enum Work {
    /// It took the configuration in, at the start or after a reload.
    Configured,
    /// It did something that nobody waits for, such as taking a seed.
    Other,
    Synced(SourceId, SyncOutcomes),
    /// It carried a command out, which is told once these outputs have the result.
    Obeyed(Done, Result<(), String>, Reach),
}

/// The thread. It ends when the sender of the tasks is dropped, once it has done what was sent.
pub(super) fn run(
    mut node: Node<ThisMachine>,
    inbox: &mpsc::Receiver<Task>,
    rounds: &UnboundedSender<Round>,
) {
    node.resume();
    let _ = rounds.send((node.view(), Work::Configured));
    loop {
        if node.tidy() {
            let _ = rounds.send((node.view(), Work::Other));
        }
        memory::give_back();
        let next = match node.is_folding() {
            true => inbox.recv_timeout(FOLD_CHECK),
            false => inbox.recv().map_err(RecvTimeoutError::from),
        };
        let first = match next {
            Ok(task) => task,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return,
        };
        let mut tasks = std::iter::once(first).chain(inbox.try_iter()).peekable();
        while let Some(task) = tasks.next() {
            let work = match task {
                Task::Take(source, response) => {
                    let mut responses = vec![*response];
                    let is_response =
                        |task: &Task| matches!(task, Task::Take(its, _) if *its == source);
                    while let Some(Task::Take(_, response)) = tasks.next_if(is_response) {
                        responses.push(*response);
                    }
                    Work::Synced(source, node.take(source, responses))
                }
                Task::Seed(seed) => {
                    node.take_seed(*seed);
                    Work::Other
                }
                Task::Published(published) => {
                    node.take_published(published);
                    Work::Other
                }
                Task::Blocks(blocks) => {
                    node.take_blocks(&blocks);
                    Work::Other
                }
                Task::ServeAgain => {
                    node.serve_again();
                    Work::Other
                }
                Task::Reload(config) => {
                    node.reload(config);
                    Work::Configured
                }
                Task::Admin(command, done) => {
                    let result = node.obey(&command).map_err(|error| format!("{error:#}"));
                    let reach = match command {
                        AdminCommand::Block { .. } | AdminCommand::Unblock(_) => Reach::Logins,
                        AdminCommand::Pin { .. } | AdminCommand::Unpin => Reach::All,
                    };
                    Work::Obeyed(done, result, reach)
                }
                Task::Confirm(done) => Work::Obeyed(done, Ok(()), Reach::Logins),
            };
            let _ = rounds.send((node.view(), work));
        }
    }
}
