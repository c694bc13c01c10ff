//! File I/O that may never return, as on a hung mount.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use nsswarm_core::failure::Failure;
use tokio::sync::{Semaphore, oneshot};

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
            let thread = std::thread::Builder::new()
                .name("folder".to_owned())
                .spawn(move || {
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
        tokio::time::timeout(limit, outcome)
            .await
            .unwrap_or_else(|_| {
                let (path, limit) = (self.path.display(), humantime::format_duration(limit));
                Err(Failure::busy(format!(
                    "no answer from {path} within {limit}; see whether its mount hangs"
                )))
            })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::RwLock;

    use super::*;

    #[tokio::test]
    async fn a_hung_folder_holds_few_threads_and_recovers() {
        let (folder, mount) = (Folder::new(Path::new("/hung")), Arc::new(RwLock::new(())));
        let (release, released) = std::sync::mpsc::channel::<()>();
        let (hung, is_hung) = oneshot::channel();
        let held = mount.clone();
        std::thread::spawn(move || {
            let _hang = held.write();
            hung.send(()).unwrap();
            let _ = released.recv();
        });
        is_hung.await.unwrap();
        for _ in 0..5 * THREADS {
            let mount = mount.clone();
            let read = folder.run(Duration::from_millis(5), move |_| Ok(mount.read().is_ok()));
            assert!(
                read.await
                    .unwrap_err()
                    .message
                    .contains("no answer from /hung")
            );
        }
        assert_eq!(Arc::strong_count(&mount), 2 + THREADS);
        drop(release);
        assert_eq!(
            folder
                .run(Duration::from_secs(60), |_| Ok(7))
                .await
                .unwrap(),
            7
        );
    }
}
