//! Work that takes a pass over all accounts, and that no change may wait for.

use std::sync::mpsc::{self, Receiver};

use nsswarm_host::memory;

use crate::threads;

/// Beside a job that keeps the core busy, a chore still gets a tenth of it.
const NICENESS: i32 = 10;

/// A job on a thread of its own, at low priority.
pub(crate) struct Chore<T>(Receiver<T>);

impl<T: Send + 'static> Chore<T> {
    /// `None` if no thread can be started now. In the simulation the job is done on the spot.
    pub(crate) fn start(name: &str, job: impl FnOnce() -> T + Send + 'static) -> Option<Self> {
        let (sender, result) = mpsc::channel();
        let work = move || drop(sender.send(job()));
        if cfg!(test) {
            work();
            return Some(Self(result));
        }
        let spawned = threads::spawn(name, move || {
            // On Linux this lowers the calling thread alone.
            let _ = rustix::process::nice(NICENESS);
            work();
            memory::give_back();
        });
        spawned.ok().map(|_| Self(result))
    }

    /// The result, once, when the job has ended.
    pub(crate) fn result(&self) -> Option<T> {
        self.0.try_recv().ok()
    }
}
