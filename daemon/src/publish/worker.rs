//! A thread for writes that may be slow or hang, where only the latest one matters.

use std::sync::Arc;
use std::time::{Duration, Instant};

use nsswarm_core::text::printable;
use nsswarm_host::memory;
use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

use crate::metrics;

/// How long anybody waits for a write before going on without it.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Worker<T> {
    inbox: Arc<Inbox<T>>,
    progress: watch::Receiver<Progress>,
}

struct Inbox<T> {
    tray: Mutex<Tray<T>>,
    changed: Condvar,
}

struct Tray<T> {
    job: Option<T>,
    submitted: u64,
    is_closed: bool,
}

#[derive(Default)]
struct Progress {
    done: u64,
    problem: Option<String>,
}

impl<T: Send + 'static> Worker<T> {
    /// `work` may return a time at which it wants the same job again, unless a newer one has come by then.
    /// `cure` follows the cause when a job fails.
    pub fn spawn(
        name: &str,
        cure: &'static str,
        mut work: impl FnMut(&T) -> anyhow::Result<Option<Instant>> + Send + 'static,
    ) -> Self {
        let tray = Mutex::new(Tray {
            job: None,
            submitted: 0,
            is_closed: false,
        });
        let inbox = Arc::new(Inbox {
            tray,
            changed: Condvar::new(),
        });
        let (report, progress) = watch::channel(Progress::default());
        let shared = Arc::clone(&inbox);
        let run = move || {
            let mut put_off = None;
            while let Some((job, done)) = shared.next(put_off.take()) {
                let result = work(&job);
                if let Ok(Some(due)) = result {
                    put_off = Some((job, due));
                } else {
                    drop(job);
                    memory::give_back();
                }
                let problem = problem_of(result, cure, report.borrow().problem.as_deref());
                report.send_replace(Progress { done, problem });
            }
        };
        std::thread::Builder::new()
            .name(name.into())
            .spawn(run)
            .expect("cannot start a thread");
        Self { inbox, progress }
    }

    /// Replaces any job that has not begun.
    pub fn submit(&self, job: T) {
        let mut tray = self.inbox.tray.lock();
        tray.job = Some(job);
        tray.submitted += 1;
        self.inbox.changed.notify_one();
    }

    /// Ends when what was submitted so far is done, or has taken too long.
    pub fn flushed(&self) -> impl Future<Output = ()> + use<T> {
        let target = self.inbox.tray.lock().submitted;
        let mut progress = self.progress.clone();
        async move {
            let _ = tokio::time::timeout(
                PATIENCE,
                progress.wait_for(|progress| progress.done >= target),
            )
            .await;
        }
    }

    /// Why the last job failed.
    pub fn problem(&self) -> Option<String> {
        self.progress.borrow().problem.clone()
    }
}

impl<T> Inbox<T> {
    /// Waits for a new job, or for the time of the one that was put off. Also returns how many have been submitted.
    fn next(&self, put_off: Option<(T, Instant)>) -> Option<(T, u64)> {
        let mut tray = self.tray.lock();
        let is_idle = |tray: &mut Tray<T>| tray.job.is_none() && !tray.is_closed;
        match &put_off {
            Some((_, due)) => drop(self.changed.wait_while_until(&mut tray, is_idle, *due)),
            None => self.changed.wait_while(&mut tray, is_idle),
        }
        let job = match tray.job.take() {
            Some(job) => job,
            None if tray.is_closed => return None,
            None => put_off?.0,
        };
        Some((job, tray.submitted))
    }
}

impl<T> Drop for Worker<T> {
    fn drop(&mut self) {
        self.inbox.tray.lock().is_closed = true;
        self.inbox.changed.notify_one();
    }
}

/// The problem that a write's result stands for. A failure is counted, and logged unless it is the `earlier` one.
pub fn problem_of<R>(
    result: anyhow::Result<R>,
    cure: &str,
    earlier: Option<&str>,
) -> Option<String> {
    let problem = format!("{:#}; {cure}", result.err()?);
    metrics::storage_error();
    if earlier != Some(&problem) {
        tracing::warn!("{}", printable(&problem));
    }
    Some(problem)
}
