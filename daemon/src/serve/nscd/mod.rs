//! The nscd route: libc's own nscd client reads a map that already holds every account.
//!
//! libc asks nscd before it reads nsswitch.conf, and takes the answer as final. So the route works
//! out what `files` and `warm` would say between them (`decide`), and hands all else back.
//! `docs/nscd.md` has the user's view.

mod account;
mod amend;
mod decide;
mod files;
mod fill;
mod inputs;
mod layout;
mod lifeline;
mod map_file;
mod maps;
mod respond;
mod services;
mod socket;
mod switch;
pub mod wire;

use std::io;
use std::sync::Arc;

use nsswarm_core::PayloadId;
use nsswarm_host::inotify::Watcher;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use self::inputs::{INOTIFY_CURE, Inputs};
use self::switch::Switch;
use super::Shared;
use crate::node::Publication;
use crate::outputs::Output;

/// A snapshot's id, and the address of its base. The maps must let go of a base that was replaced.
type SnapshotMark = (PayloadId, usize);

const OFF: &str = "the nscd route is off";

/// Turns the route on and off as the configuration says, and tells it of each new snapshot.
pub(crate) struct NscdOutput {
    shared: Arc<Shared>,
    /// The runtime that serves the sockets.
    serving: Handle,
    /// The route if it is configured, or why it could not start.
    route: Mutex<Option<Result<Route, String>>>,
}

impl NscdOutput {
    pub(crate) fn new(shared: Arc<Shared>, serving: Handle) -> Self {
        Self {
            shared,
            serving,
            route: Mutex::default(),
        }
    }

    fn start(&self, snapshot: Option<SnapshotMark>) -> io::Result<Route> {
        respond::describe_metrics();
        let _context = self.serving.enter();
        let watcher = Watcher::new()?;
        let edits = watcher.readiness()?;
        let inputs = Arc::new(Inputs::new(Arc::clone(&self.shared), watcher));
        let switch = Arc::new(Mutex::new(Switch::new(&inputs)));
        let operate = switch::operate(Arc::clone(&switch), Arc::clone(&inputs), edits);
        Ok(Route {
            inputs,
            switch,
            task: tokio::spawn(operate),
            snapshot,
        })
    }
}

impl Output for NscdOutput {
    /// When this returns, no client gets an answer from an older snapshot.
    fn offer(&self, publication: &Publication) {
        let snapshot = self.shared.cache.current();
        let snapshot = snapshot.map(|it| (it.id, Arc::as_ptr(it.base()).addr()));
        let mut route = self.route.lock();
        match &mut *route {
            _ if !publication.config.serve.nscd => *route = None,
            None => {
                let started = self.start(snapshot);
                let started = started.map_err(|error| format!("{OFF}: {INOTIFY_CURE}: {error}"));
                *route = Some(started.inspect_err(|problem| tracing::warn!("{problem}")));
            }
            Some(Ok(route)) if route.snapshot != snapshot => {
                route.snapshot = snapshot;
                route.inputs.outdate_maps();
            }
            Some(_) => {}
        }
    }

    /// Why the route is off or slow, with the cure.
    fn problem(&self) -> Option<String> {
        match self.route.lock().as_ref()? {
            Ok(route) => route.switch.lock().problem(),
            Err(problem) => Some(problem.clone()),
        }
    }

    /// Without this route, libc goes on to the module.
    fn is_essential(&self) -> bool {
        false
    }
}

/// A route that serves whenever it can. Dropping it withdraws the maps and removes the socket.
struct Route {
    inputs: Arc<Inputs>,
    switch: Arc<Mutex<Switch>>,
    task: JoinHandle<()>,
    /// The snapshot that it last heard of.
    snapshot: Option<SnapshotMark>,
}

impl Drop for Route {
    fn drop(&mut self) {
        self.switch.lock().close();
        self.task.abort();
    }
}
