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
    /// Whether it was configured in the last publication. The one that turns it off still counts,
    /// and so does the first, since an earlier daemon may have left files.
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
    /// As in `Notes`.
    fault: Option<String>,
    warnings: Vec<String>,
    writing_since: Option<Instant>,
}

/// What a write has to say, whether or not it succeeds.
#[derive(Default)]
pub(crate) struct Notes {
    pub warnings: Vec<String>,
    /// A fault in the data that keeps the output from doing its job, with the cure. It counts as
    /// the output's problem, though the write succeeds and no command fails for it.
    pub fault: Option<String>,
    /// When to write the same publication again, unless a later one comes first.
    pub write_again_after: Option<Duration>,
}

impl Background {
    /// `name` names the thread and the output. An error of `write` must give the cure.
    pub(crate) fn spawn(
        name: &'static str,
        is_essential: bool,
        is_configured: fn(&Config) -> bool,
        write: impl FnMut(&Publication, &mut Notes) -> anyhow::Result<()> + Send + 'static,
    ) -> std::io::Result<Self> {
        let inbox = Arc::new(Mutex::new(Inbox::default()));
        let (report, progress) = watch::channel(Progress::default());
        let shared = Arc::clone(&inbox);
        let thread = threads::spawn(name, move || keep_writing(&shared, &report, write))?;
        Ok(Self {
            name,
            is_essential,
            is_configured,
            was_configured: AtomicBool::new(true),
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

fn keep_writing(
    inbox: &Mutex<Inbox>,
    report: &watch::Sender<Progress>,
    mut write: impl FnMut(&Publication, &mut Notes) -> anyhow::Result<()>,
) {
    let mut repeat = None;
    loop {
        let (publication, done) = next_publication(inbox, repeat.take());
        let began = Instant::now();
        report.send_modify(|progress| progress.writing_since = Some(began));
        let mut notes = Notes::default();
        let problem = write(&publication, &mut notes).err();
        let problem = problem.map(|error| format!("{error:#}"));
        repeat = notes
            .write_again_after
            .map(|delay| (publication, began + delay));
        if let Some(problem) = &problem {
            metrics::storage_error();
            if report.borrow().problem.as_ref() != Some(problem) {
                tracing::warn!("{}", printable(problem));
            }
        }
        report.send_replace(Progress {
            done,
            problem,
            fault: notes.fault,
            warnings: notes.warnings,
            writing_since: None,
        });
        memory::give_back();
    }
}

/// Waits for a new publication, or until the one to `repeat` is due. Also gives how many have been
/// offered.
fn next_publication(
    inbox: &Mutex<Inbox>,
    mut repeat: Option<(Publication, Instant)>,
) -> (Publication, u64) {
    loop {
        let mut inbox = inbox.lock();
        let (latest, offered) = (inbox.0.take(), inbox.1);
        drop(inbox);
        let now = Instant::now();
        let due = repeat.take_if(|(_, time)| *time <= now);
        if let Some(publication) = latest.or(due.map(|(publication, _)| publication)) {
            return (publication, offered);
        }
        match &repeat {
            Some((_, time)) => thread::park_timeout(*time - now),
            None => thread::park(),
        }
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
            _ => progress.problem.clone().or_else(|| progress.fault.clone()),
        }
    }

    fn warnings(&self) -> Vec<String> {
        self.progress.borrow().warnings.clone()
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
