//! An output whose writes may be slow or hang. It has a thread of its own, which skips to the
//! latest publication when it falls behind.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nsswarm_core::config::Config;
use nsswarm_core::text::printable;
use nsswarm_host::memory;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Acknowledgement, Output};
use crate::node::Publication;
use crate::{metrics, threads};

/// A write that takes longer counts as failed, until it ends.
const PATIENCE: Duration = Duration::from_secs(15);

pub(crate) struct Background {
    name: &'static str,
    is_essential: bool,
    is_configured: fn(&Config) -> bool,
    /// Whether it was configured in the last publication. The one that turns it off still counts.
    was_configured: AtomicBool,
    inbox: Arc<Mutex<Inbox>>,
    thread: JoinHandle<()>,
    progress: watch::Receiver<Progress>,
}

/// The publication that has not been begun, and how many have been offered in all.
type Inbox = (Option<Publication>, u64);

#[derive(Default)]
struct Progress {
    /// How many publications have been written or skipped.
    done: u64,
    /// Why the last write failed.
    problem: Option<String>,
    writing_since: Option<Instant>,
}

impl Background {
    /// `name` names the thread and the output, and `cure` follows the cause when a write fails.
    pub(crate) fn spawn(
        name: &'static str,
        cure: &'static str,
        is_essential: bool,
        is_configured: fn(&Config) -> bool,
        mut write: impl FnMut(&Publication) -> anyhow::Result<()> + Send + 'static,
    ) -> std::io::Result<Self> {
        let inbox = Arc::new(Mutex::new(Inbox::default()));
        let (report, progress) = watch::channel(Progress::default());
        let shared = Arc::clone(&inbox);
        let thread = threads::spawn(name, move || {
            loop {
                let mut inbox = shared.lock();
                let (publication, done) = (inbox.0.take(), inbox.1);
                drop(inbox);
                let Some(publication) = publication else {
                    thread::park();
                    continue;
                };
                let began = Instant::now();
                report.send_modify(|progress| progress.writing_since = Some(began));
                let problem = write(&publication).err();
                let problem = problem.map(|error| format!("{error:#}; {cure}"));
                drop(publication);
                if let Some(problem) = &problem {
                    metrics::storage_error();
                    if report.borrow().problem.as_ref() != Some(problem) {
                        tracing::warn!("{}", printable(problem));
                    }
                }
                report.send_replace(Progress {
                    done,
                    problem,
                    writing_since: None,
                });
                memory::give_back();
            }
        })?;
        Ok(Self {
            name,
            is_essential,
            is_configured,
            was_configured: AtomicBool::new(false),
            inbox,
            thread,
            progress,
        })
    }

    fn too_slow(&self) -> String {
        let (name, seconds) = (self.name, PATIENCE.as_secs());
        format!("the {name} files are not written after {seconds} s; see whether their mount hangs")
    }
}

impl Output for Background {
    fn offer(&self, publication: &Publication) {
        let is_configured = (self.is_configured)(&publication.config);
        if !self.was_configured.swap(is_configured, Relaxed) && !is_configured {
            return;
        }
        let mut latest = self.inbox.lock();
        *latest = (Some(publication.clone()), latest.1 + 1);
        self.thread.thread().unpark();
    }

    fn problem(&self) -> Option<String> {
        let progress = self.progress.borrow();
        match progress.writing_since {
            Some(since) if since.elapsed() >= PATIENCE => Some(self.too_slow()),
            _ => progress.problem.clone(),
        }
    }

    fn is_essential(&self) -> bool {
        self.is_essential
    }

    fn acknowledged(&self) -> Acknowledgement {
        let offered = self.inbox.lock().1;
        let mut progress = self.progress.clone();
        let too_slow = self.too_slow();
        Box::pin(async move {
            let written = progress.wait_for(|progress| progress.done >= offered);
            match tokio::time::timeout(PATIENCE, written).await {
                Ok(Ok(progress)) => progress.problem.clone().map_or(Ok(()), Err),
                _ => Err(too_slow),
            }
        })
    }
}
