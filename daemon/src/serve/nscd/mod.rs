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
mod local;
mod map_file;
mod maps;
mod output;
mod respond;
mod services;
mod socket;
mod switch;
pub mod wire;

use std::io;
use std::sync::Arc;

use crate::cache::Cache;
use nsswarm_host::inotify::Watcher;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use self::inputs::Inputs;
use self::local::Local;
pub(crate) use self::output::NscdOutput;
use self::switch::Switch;
use crate::miss::Misses;

const OFF: &str = "the nscd route is off";

type Callback = Arc<dyn Fn() + Send + Sync>;

/// Dropping it withdraws the maps and removes the socket.
struct Route(Result<Running, String>);

struct Running {
    inputs: Arc<Inputs>,
    switch: Arc<Mutex<Switch>>,
    task: JoinHandle<()>,
}

impl Route {
    /// Never fails: where the route cannot work, it stays off until it can, and
    /// [`problem`](Self::problem) says why.
    fn start(
        cache: Arc<Cache>,
        misses: Arc<Misses>,
        runtime: &Handle,
        problem_changed: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        respond::describe_metrics();
        let _context = runtime.enter();
        let running = Running::start(cache, misses, Arc::new(problem_changed))
            .map_err(|error| format!("{OFF}: {}: {error}", local::INOTIFY_CURE));
        Self(running.inspect_err(|problem| tracing::warn!("{problem}")))
    }

    /// Call this once the cache has a new payload. When it returns, no client gets an answer from
    /// the old one.
    fn snapshot_changed(&self) {
        if let Ok(running) = &self.0 {
            running.inputs.outdate_maps();
        }
    }

    /// Why the route is off or slow, with the cure.
    fn problem(&self) -> Option<String> {
        match &self.0 {
            Ok(running) => running.switch.lock().problem(),
            Err(problem) => Some(problem.clone()),
        }
    }
}

impl Running {
    fn start(
        cache: Arc<Cache>,
        misses: Arc<Misses>,
        problem_changed: Callback,
    ) -> io::Result<Self> {
        let watcher = Watcher::new()?;
        let edits = watcher.readiness()?;
        let inputs = Arc::new(Inputs::new(cache, misses, Local::new(watcher)));
        let switch = Arc::new(Mutex::new(Switch::new(&inputs, problem_changed)));
        let task = tokio::spawn(switch::operate(
            Arc::clone(&switch),
            Arc::clone(&inputs),
            edits,
        ));
        Ok(Self {
            inputs,
            switch,
            task,
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.switch.lock().close();
        self.task.abort();
    }
}
