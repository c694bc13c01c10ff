//! The peak of a process's private memory. The kernel keeps a peak only of all resident memory,
//! which includes mapped files, so a thread takes samples.

use std::fs;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};

const SAMPLE_EVERY: Duration = Duration::from_millis(10);

pub struct PeakMemory {
    /// Dropping this ends the thread.
    stop: Sender<()>,
    sampler: JoinHandle<Result<u64>>,
}

impl PeakMemory {
    pub fn watch(pid: u32) -> Self {
        let (stop, stopped) = mpsc::channel();
        let sampler = thread::spawn(move || {
            let mut peak = private_kib(pid)?;
            while stopped.recv_timeout(SAMPLE_EVERY) == Err(RecvTimeoutError::Timeout) {
                peak = peak.max(private_kib(pid)?);
            }
            Ok(peak)
        });
        Self { stop, sampler }
    }

    /// Ends the watch, and gives the largest sample.
    pub fn mib(self) -> Result<f64> {
        drop(self.stop);
        let kib = self.sampler.join().expect("the sampler panicked")?;
        Ok(kib as f64 / 1024.0)
    }
}

fn private_kib(pid: u32) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let field = status.lines().find_map(|it| it.strip_prefix("RssAnon:"));
    let field = field.context("the daemon has ended")?;
    Ok(field.trim_end_matches("kB").trim().parse()?)
}
