//! File I/O that may never return, as on a hung mount.

use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use nsswarm_core::Failure;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;

/// Lets a few requests overlap, and bounds what a hung mount can hold.
const THREADS: usize = 4;

type Job = Box<dyn FnOnce() + Send>;

/// A folder that is touched only from threads of its own. They are not the runtime's, which it
/// would wait for at exit.
pub struct Folder {
    path: PathBuf,
    threads: Arc<Semaphore>,
    /// The threads that wait for a job. Starting one costs more than reading a small file.
    idle: Mutex<Vec<mpsc::Sender<Job>>>,
}

impl Folder {
    pub fn new(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            threads: Arc::new(Semaphore::new(THREADS)),
            idle: Mutex::default(),
        }
    }

    pub async fn run<T: Send + 'static>(
        &self,
        limit: Duration,
        job: impl FnOnce(&Path) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let outcome = async {
            let permit = self.threads.clone().acquire_owned().await;
            let (path, (sender, receiver)) = (self.path.clone(), oneshot::channel());
            let idle = self.idle.lock().pop();
            let thread = idle.map_or_else(start_thread, Ok)?;
            let _ = thread.send(Box::new(move || {
                let _ = sender.send(job(&path));
                drop(permit);
            }));
            let outcome = receiver.await.map_err(|_| {
                Failure::rejected("the thread that read the folder panicked; report this")
            })?;
            self.idle.lock().push(thread);
            outcome
        };
        timeout(limit, outcome).await.map_err(|_| {
            let (path, limit) = (self.path.display(), humantime::format_duration(limit));
            Failure::busy(format!(
                "no answer from {path} within {limit}; see whether its mount hangs"
            ))
        })?
    }
}

/// Starts a thread that runs the jobs sent to it, until the sender is dropped.
fn start_thread() -> Result<mpsc::Sender<Job>, Failure> {
    let (sender, jobs) = mpsc::channel::<Job>();
    let started = super::spawn("folder", move || jobs.into_iter().for_each(|job| job()));
    started.map(|()| sender).map_err(|error| {
        Failure::busy(format!(
            "cannot start a thread: {error}; raise the task limit"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_hung_folder_holds_few_threads_and_recovers() {
        let folder = Folder::new(Path::new("/hung"));
        let mount = Arc::new(tokio::sync::RwLock::new(7));
        let read = |limit| {
            let mount = mount.clone();
            folder.run(limit, move |_| Ok(*mount.blocking_read()))
        };
        let hang = mount.write().await;
        for _ in 0..5 * THREADS {
            let failure = read(Duration::from_millis(5)).await.unwrap_err();
            assert!(failure.message.contains("no answer from /hung"));
        }
        assert_eq!(Arc::strong_count(&mount), 1 + THREADS);
        drop(hang);
        assert_eq!(read(Duration::from_secs(60)).await.unwrap(), 7);
    }
}
