//! The thread that owns the store, so that a disk which hangs costs a failed commit and no more.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use anyhow::bail;
use nsswarm_core::paths;

use super::Store;
use crate::threads;

/// A job that takes longer counts as failed. It may still land.
const PATIENCE: Duration = Duration::from_secs(10);

type Job = Box<dyn FnOnce(&mut Store) + Send>;

pub(crate) struct StoreThread {
    jobs: Sender<Job>,
    /// Disconnects when the job that took too long has ended.
    overdue: Option<Receiver<()>>,
}

impl StoreThread {
    pub(crate) fn spawn(mut store: Store) -> std::io::Result<Self> {
        let (jobs, inbox) = mpsc::channel::<Job>();
        threads::spawn("store", move || {
            for job in inbox {
                job(&mut store);
            }
        })?;
        Ok(Self {
            jobs,
            overdue: None,
        })
    }

    /// Runs a job and waits for it. While an earlier job is overdue, this fails at once.
    pub(crate) fn run<T: Send + 'static>(
        &mut self,
        job: impl FnOnce(&mut Store) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let is_running = |overdue: &Receiver<()>| {
            overdue.recv_timeout(Duration::ZERO) == Err(RecvTimeoutError::Timeout)
        };
        if !self.overdue.as_ref().is_some_and(is_running) {
            let (sender, result) = mpsc::channel();
            let (running, ended) = mpsc::channel();
            let span = tracing::Span::current();
            let _ = self.jobs.send(Box::new(move |store| {
                let _running = running;
                let _ = sender.send(span.in_scope(|| job(store)));
            }));
            self.overdue = None;
            match result.recv_timeout(PATIENCE) {
                Ok(result) => return result,
                Err(_) => self.overdue = Some(ended),
            }
        }
        let folder = paths::durable_folder().display();
        bail!(
            "no answer from {folder} within {} s; see whether its disk hangs",
            PATIENCE.as_secs()
        )
    }
}
