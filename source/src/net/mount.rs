//! File I/O that may never return, as on a hung mount.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use nsswarm_core::Failure;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;

/// Lets a few requests overlap, and bounds what a hung mount can hold.
const THREADS: usize = 4;

/// A folder that is touched only from threads of its own. They are not the runtime's, which it
/// would wait for at exit.
pub struct Folder {
    path: PathBuf,
    threads: Arc<Semaphore>,
}

impl Folder {
    pub fn new(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            threads: Arc::new(Semaphore::new(THREADS)),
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
            let thread = super::spawn("folder", move || {
                let _ = sender.send(job(&path));
                drop(permit);
            });
            thread.map_err(|error| {
                Failure::busy(format!(
                    "cannot start a thread: {error}; raise the task limit"
                ))
            })?;
            receiver.await.map_err(|_| {
                Failure::rejected("the thread that read the folder panicked; report this")
            })?
        };
        timeout(limit, outcome).await.map_err(|_| {
            let (path, limit) = (self.path.display(), humantime::format_duration(limit));
            Failure::busy(format!(
                "no answer from {path} within {limit}; see whether its mount hangs"
            ))
        })?
    }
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
