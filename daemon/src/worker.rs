//! A thread for writes that may be slow or hang, where only the latest one matters.

use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use tokio::sync::watch;

use crate::sync::lock;

/// How long anybody waits for a write before going on without it.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Worker<T> {
    inbox: Arc<(Mutex<Inbox<T>>, Condvar)>,
    progress: watch::Receiver<Progress>,
}

struct Inbox<T> {
    job: Option<T>,
    submitted: u64,
    closed: bool,
}

#[derive(Default)]
struct Progress {
    done: u64,
    problem: Option<String>,
}

impl<T: Send + 'static> Worker<T> {
    /// `cure` follows the cause when a job fails. A failure is logged when it is new.
    pub fn spawn(
        name: &str,
        cure: &'static str,
        mut work: impl FnMut(T) -> anyhow::Result<()> + Send + 'static,
    ) -> Self {
        let inbox = Arc::new((Mutex::new(Inbox { job: None, submitted: 0, closed: false }), Condvar::new()));
        let (report, progress) = watch::channel(Progress::default());
        let shared = Arc::clone(&inbox);
        let next = move || {
            let inbox = shared.0.lock().ok()?;
            let mut inbox = shared.1.wait_while(inbox, |inbox| inbox.job.is_none() && !inbox.closed).ok()?;
            Some((inbox.job.take()?, inbox.submitted))
        };
        let run = move || {
            while let Some((job, done)) = next() {
                let problem = work(job).err().map(|error| format!("{error:#}; {cure}"));
                if let Some(problem) = &problem {
                    crate::metrics::storage_error();
                    if report.borrow().problem.as_ref() != Some(problem) {
                        tracing::warn!("{}", crate::text::printable(problem));
                    }
                }
                crate::system::memory::give_back();
                report.send_replace(Progress { done, problem });
            }
        };
        std::thread::Builder::new().name(name.into()).spawn(run).expect("cannot start a thread");
        Self { inbox, progress }
    }

    /// Replaces any job that has not begun.
    pub fn submit(&self, job: T) {
        self.change(|inbox| {
            inbox.job = Some(job);
            inbox.submitted += 1;
        });
    }

    /// Ends when what was submitted so far is done, or has taken too long.
    pub fn flushed(&self) -> impl Future<Output = ()> + use<T> {
        let (target, mut progress) = (self.change(|inbox| inbox.submitted), self.progress.clone());
        async move {
            let _ = tokio::time::timeout(PATIENCE, progress.wait_for(|progress| progress.done >= target)).await;
        }
    }

    /// Why the last job failed.
    pub fn problem(&self) -> Option<String> {
        self.progress.borrow().problem.clone()
    }
}

impl<T> Worker<T> {
    fn change<R>(&self, change: impl FnOnce(&mut Inbox<T>) -> R) -> R {
        let result = change(&mut lock(&self.inbox.0));
        self.inbox.1.notify_one();
        result
    }
}

impl<T> Drop for Worker<T> {
    fn drop(&mut self) {
        self.change(|inbox| inbox.closed = true);
    }
}
