//! Hears through inotify that the files have changed.
//!
//! A network mount tells nothing of what another host writes. An incremental sync still finds that.

use std::collections::BTreeSet;
use std::convert::Infallible;

use std::io;
use std::path::Path;
use std::time::Duration;

use nsswarm_core::Failure;
use nsswarm_host::inotify::{Change, Event, Watcher};

use crate::net::mount::Folder;
use crate::net::tcp::QUICK_STEP;
use crate::notifier::Notifier;

/// The pause after an event. It lets a tool that writes passwd and then group finish both.
const SETTLING: Duration = Duration::from_millis(50);
const MEANS: &str = "inotify, or by checks for what another host writes to a network mount";

/// Listens until inotify fails. `is_read` says which files matter.
pub(crate) async fn listen(
    folder: &Folder,
    is_read: fn(&[u8]) -> bool,
    notifier: &Notifier,
) -> Result<Infallible, Failure> {
    loop {
        let watcher = folder.run(QUICK_STEP, watch).await?;
        let descriptor = watcher.readiness().map_err(unwatchable)?;
        notifier.describe_means(MEANS);
        notifier.notify();
        let mut has_news = false;
        // The files that somebody has written to and not yet closed.
        let mut half_written = BTreeSet::new();
        // Whether the path may now lead to another folder, or events were lost.
        let mut is_replaced = false;
        while !is_replaced {
            let mut ready = descriptor.readable().await.map_err(unwatchable)?;
            tokio::time::sleep(SETTLING).await;
            ready.clear_ready();
            for event in watcher.take_events() {
                match event {
                    Event::Lost | Event::Path(Change::Appeared | Change::Removed) => {
                        is_replaced = true
                    }
                    Event::Path(_) => {}
                    Event::InFolder(name, change) if is_read(name.as_encoded_bytes()) => {
                        has_news = true;
                        if change == Change::Written {
                            half_written.insert(name);
                        } else if change != Change::Attributes {
                            half_written.remove(&name);
                        }
                    }
                    // The files may be links through another name, as in a Kubernetes volume.
                    Event::InFolder(_, change) => has_news |= change == Change::Appeared,
                }
            }
            if has_news && half_written.is_empty() {
                has_news = false;
                notifier.notify();
            }
        }
    }
}

fn watch(path: &Path) -> Result<Watcher, Failure> {
    let mut watcher = Watcher::new().map_err(unwatchable)?;
    // A site may replace the folder, or a link to it. This fails if the parent is unreadable.
    let is_followed = watcher.follow(&[path]).is_ok();
    match watcher.add_folder(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound || !is_followed => {
            Err(unwatchable(error))
        }
        _ => Ok(watcher),
    }
}

fn unwatchable(cause: io::Error) -> Failure {
    Failure::rejected(format!(
        "cannot watch the folder: {cause}; check its path, and the limits under fs.inotify"
    ))
}
