//! An output whose writes may be slow or hang. It has a thread of its own, which skips to the
//! latest publication when it falls behind.

use std::sync::Arc;
use std::time::{Duration, Instant};

use nsswarm_core::text::printable;
use nsswarm_host::memory;
use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

use super::{Acknowledgement, Output};
use crate::node::Publication;
use crate::{metrics, threads};

/// A write that takes longer counts as failed, until it ends.
const PATIENCE: Duration = Duration::from_secs(15);

pub(crate) struct Background {
    name: &'static str,
    is_essential: bool,
    inbox: Arc<Inbox>,
    progress: watch::Receiver<Progress>,
}

#[derive(Default)]
struct Inbox {
    /// The publication that has not been begun, and how many have been offered in all.
    latest: Mutex<(Option<Publication>, u64)>,
    filled: Condvar,
}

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
    pub fn spawn(
        name: &'static str,
        cure: &'static str,
        mut write: impl FnMut(&Publication) -> anyhow::Result<()> + Send + 'static,
    ) -> std::io::Result<Self> {
        let inbox = Arc::new(Inbox::default());
        let (report, progress) = watch::channel(Progress::default());
        let shared = Arc::clone(&inbox);
        threads::spawn(name, move || {
            loop {
                let (publication, done) = shared.next();
                report.send_modify(|progress| progress.writing_since = Some(Instant::now()));
                let problem = write(&publication)
                    .err()
                    .map(|error| format!("{error:#}; {cure}"));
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
            is_essential: false,
            inbox,
            progress,
        })
    }

    pub fn essential(self) -> Self {
        Self {
            is_essential: true,
            ..self
        }
    }

    fn too_slow(&self) -> String {
        let seconds = PATIENCE.as_secs();
        format!(
            "the {} files are not written after {seconds} s; see whether their mount hangs",
            self.name
        )
    }
}

impl Inbox {
    fn next(&self) -> (Publication, u64) {
        let mut latest = self.latest.lock();
        loop {
            if let Some(publication) = latest.0.take() {
                return (publication, latest.1);
            }
            self.filled.wait(&mut latest);
        }
    }
}

impl Output for Background {
    fn offer(&self, publication: &Publication) {
        let mut latest = self.inbox.latest.lock();
        *latest = (Some(publication.clone()), latest.1 + 1);
        self.inbox.filled.notify_one();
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
        let offered = self.inbox.latest.lock().1;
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
