//! Turns the route on whenever it can work, and off whenever it cannot.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use nsswarm_host::readiness::{self, Watched};
use parking_lot::Mutex;
use tokio::io::Interest;
use tokio::task::JoinHandle;

use super::OFF;
use super::inputs::Inputs;
use super::maps::Maps;
use super::respond::respond;
use super::socket::{self, FOLDER_CURE, Identity, PATH, identity};
use crate::serve::listener::{self, Listener};

/// A starting nscd removes the path, binds it and only then listens. In between, it looks like a
/// dead one.
const LET_SETTLE: Duration = Duration::from_millis(500);
/// A killed nscd leaves no trace that inotify would report.
const RETRY_AFTER: Duration = Duration::from_secs(60);

enum State {
    On(Serving),
    Off(String),
    Closed,
}

pub(super) struct Switch {
    state: State,
    /// What was last seen at the socket's path, and when that may be replaced.
    path: (Identity, Instant),
    inputs: Arc<Inputs>,
}

impl Switch {
    /// Needs the runtime's context.
    pub(super) fn new(inputs: &Arc<Inputs>) -> Self {
        let mut switch = Self {
            state: State::Off(String::new()),
            path: (identity(), Instant::now()),
            inputs: Arc::clone(inputs),
        };
        switch.settle();
        switch
    }

    pub(super) fn problem(&self) -> Option<String> {
        match &self.state {
            State::On(serving) => serving.maps.problem(),
            State::Off(problem) => Some(problem.clone()),
            State::Closed => None,
        }
    }

    pub(super) fn close(&mut self) {
        self.state = State::Closed;
    }

    /// Returns when to look again, should nothing happen before.
    fn settle(&mut self) -> Option<Instant> {
        let now = Instant::now();
        let problem = match (&self.state, self.inputs.present().err()) {
            (State::Closed, _) => return None,
            // A real nscd takes the path without looking.
            (State::On(serving), _) if !serving.listener.is_in_place() => {
                self.turn_off(format!("another program removed {PATH}; stop nscd"));
                self.path = (identity(), now + LET_SETTLE);
                return Some(self.path.1);
            }
            (State::On(_), None) => return None,
            (State::On(_), Some(problem)) => {
                self.path = (None, now);
                problem
            }
            (State::Off(_), Some(problem)) => problem,
            (State::Off(_), None) => {
                if self.path.0 != identity() {
                    self.path = (identity(), now + LET_SETTLE);
                }
                if now < self.path.1 {
                    return Some(self.path.1);
                }
                match Serving::start(&self.inputs) {
                    Ok(serving) => {
                        tracing::info!("the nscd route is on");
                        self.state = State::On(serving);
                        self.inputs.problem_changed();
                        return None;
                    }
                    Err(error) => {
                        // Our own attempt has touched the path, and must not set off the next.
                        self.path = (identity(), now + RETRY_AFTER);
                        format!("{error:#}")
                    }
                }
            }
        };
        self.turn_off(problem);
        Some(now + RETRY_AFTER)
    }

    fn turn_off(&mut self, cause: String) {
        let problem = format!("{OFF}: {cause}");
        if !matches!(&self.state, State::Off(known) if *known == problem) {
            tracing::warn!("{problem}");
            self.state = State::Off(problem);
            self.inputs.problem_changed();
        }
    }
}

/// Runs until it is cancelled. `edits` is readable when a watched path was touched.
pub(super) async fn operate(
    switch: Arc<Mutex<Switch>>,
    inputs: Arc<Inputs>,
    edits: Watched<OwnedFd>,
) {
    // inotify is silent about a file that is mounted over another.
    let mounts = File::open("/proc/self/mountinfo")
        .and_then(|file| readiness::watch(file, Interest::READABLE));
    loop {
        let next = switch.lock().settle();
        tokio::select! {
            () = inputs.touched.notified() => {}
            Ok(mut ready) = edits.readable() => {
                ready.clear_ready();
                inputs.catch_up();
            }
            Some(mut ready) = async { mounts.as_ref().ok()?.readable().await.ok() } => {
                ready.clear_ready();
                inputs.reload();
            }
            Some(()) = async { tokio::time::sleep_until(next?.into()).await; Some(()) } => inputs.reload(),
        }
    }
}

struct Serving {
    listener: Arc<Listener>,
    maps: Arc<Maps>,
    task: JoinHandle<()>,
}

impl Serving {
    fn start(inputs: &Arc<Inputs>) -> anyhow::Result<Self> {
        // The socket comes first, since the clients of an earlier daemon's maps will ask it for new
        // ones.
        let listener = Arc::new(socket::claim()?);
        let maps = Maps::open(Arc::clone(inputs)).map_err(|error| {
            anyhow!("cannot write a map: {error}; /run must have room, and {FOLDER_CURE}")
        })?;
        inputs.feed(&maps);
        let (inputs, offered) = (Arc::clone(inputs), Arc::clone(&maps));
        let answer = move |caller| respond(caller, Arc::clone(&inputs), Arc::clone(&offered));
        let served = Arc::clone(&listener);
        Ok(Self {
            task: tokio::spawn(async move { listener::serve(&served, answer).await }),
            listener,
            maps,
        })
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.maps.close();
        self.task.abort();
        // The socket goes at once, though the task may still have the listener.
        self.listener.unlink();
    }
}
