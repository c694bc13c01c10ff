//! The head's listener: it serves the folder of bundles over HTTP, and long polls for its manifest.

mod announcer;
mod respond;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use nsswarm_source::net::mount::Folder;
use parking_lot::Mutex;
use tokio::runtime::Builder;
use tokio::sync::{oneshot, watch};

use self::respond::Content;
use super::http;
use crate::bundle::{Signed, long_poll};
use crate::node::Publication;
use crate::outputs::Output;
use crate::threads;

/// A request may be a long poll or a slow download. A node asks for the patch on the connection that
/// brought the manifest, and then waits there again.
const LIMITS: http::Limits = http::Limits {
    most_open: 1024,
    longest_request: long_poll::LONGEST_HOLD.saturating_add(Duration::from_secs(20)),
    keep_alive: true,
};

/// Listens wherever the configuration of the latest publication says.
pub(crate) struct HeadListener {
    manifests: watch::Receiver<Option<Signed>>,
    state: Mutex<State>,
}

/// The address to listen on, and the folder to serve.
type Settings = (SocketAddr, PathBuf);

enum State {
    Off,
    Running(Running),
    /// An address may come up after us, so it is tried again at each sync.
    Failed(String),
}

/// The listener has a thread of its own, so that no download delays a lookup.
struct Running {
    settings: Settings,
    /// Dropping this ends the thread.
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl HeadListener {
    pub(crate) fn new(manifests: watch::Receiver<Option<Signed>>) -> Self {
        Self {
            manifests,
            state: Mutex::new(State::Off),
        }
    }

    fn start(&self, (address, directory): Settings) -> io::Result<Running> {
        let socket = http::bind(address)?;
        let manifests = self.manifests.clone();
        let (sender, cursors) = watch::channel(None);
        let content = Arc::new(Content {
            folder: Folder::new(&directory),
            being_sent: Default::default(),
            manifests: manifests.clone(),
            cursors,
        });
        let respond = move |request| Arc::clone(&content).respond(request);
        let (stop, stopped) = oneshot::channel();
        let serve = async move {
            tokio::select! {
                Err(error) = http::serve(socket, LIMITS, respond) => Err(error),
                () = announcer::run(manifests, sender) => Ok(()),
                _ = stopped => Ok(()),
            }
        };
        let run = move || {
            let runtime = Builder::new_current_thread().enable_all().build();
            if let Err(error) = runtime.and_then(|runtime| runtime.block_on(serve)) {
                tracing::error!("cannot serve bundles: {error}");
            }
        };
        Ok(Running {
            settings: (address, directory),
            stop,
            thread: threads::spawn("listen", run)?,
        })
    }
}

impl Output for HeadListener {
    fn offer(&self, publication: &Publication) {
        let publish = publication.config.publish.as_ref();
        let wanted = publish.and_then(|publish| Some((publish.listen?, publish.directory.clone())));
        let mut state = self.state.lock();
        if let State::Running(running) = &*state
            && Some(&running.settings) == wanted.as_ref()
            && !running.thread.is_finished()
        {
            return;
        }
        let mut logged = None;
        match std::mem::replace(&mut *state, State::Off) {
            State::Off => {}
            // The old listener must be gone before the new one can have its port.
            State::Running(running) => {
                drop(running.stop);
                let _ = running.thread.join();
            }
            State::Failed(problem) => logged = Some(problem),
        }
        let Some((address, directory)) = wanted else {
            return;
        };
        match self.start((address, directory)) {
            Ok(running) => *state = State::Running(running),
            Err(error) => {
                let problem = format!(
                    "cannot serve bundles on {address}: {error}; free that address, or change [publish] listen"
                );
                if logged.as_ref() != Some(&problem) {
                    tracing::warn!("{problem}");
                }
                *state = State::Failed(problem);
            }
        }
    }

    fn problem(&self) -> Option<String> {
        match &*self.state.lock() {
            State::Failed(problem) => Some(problem.clone()),
            State::Off | State::Running(_) => None,
        }
    }

    fn is_essential(&self) -> bool {
        true
    }
}
