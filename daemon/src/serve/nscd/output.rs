//! Turns the route on and off as the configuration says, and tells it of each new snapshot.

use std::sync::Arc;

use nsswarm_core::payload::PayloadId;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::Route;
use crate::command::Command;
use crate::node::Publication;
use crate::outputs::Output;
use crate::serve::Shared;

pub struct NscdOutput {
    shared: Arc<Shared>,
    /// The runtime that serves the sockets.
    serving: Handle,
    /// The route, if it is on, with the snapshot that it last heard of.
    route: Mutex<Option<(Route, Option<PayloadId>)>>,
}

impl NscdOutput {
    pub fn new(shared: Arc<Shared>, serving: Handle) -> Self {
        Self {
            shared,
            serving,
            route: Mutex::default(),
        }
    }

    fn start(&self) -> Route {
        let commands = self.shared.commands.clone();
        let report = move || drop(commands.send(Command::Report));
        Route::start(
            Arc::clone(&self.shared.cache),
            Arc::clone(&self.shared.misses),
            &self.serving,
            report,
        )
    }
}

impl Output for NscdOutput {
    fn offer(&self, publication: &Publication) {
        let snapshot = self.shared.cache.current().map(|snapshot| snapshot.id);
        let mut running = self.route.lock();
        match &mut *running {
            _ if !publication.config.serve.nscd => *running = None,
            None => *running = Some((self.start(), snapshot)),
            Some((route, heard_of)) if *heard_of != snapshot => {
                *heard_of = snapshot;
                route.snapshot_changed();
            }
            Some(_) => {}
        }
    }

    fn problem(&self) -> Option<String> {
        let running = self.route.lock();
        let (route, _) = running.as_ref()?;
        route.problem()
    }

    /// Without this route, libc goes on to the module.
    fn is_essential(&self) -> bool {
        false
    }
}
