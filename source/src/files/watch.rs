//! Hears through inotify that the files have changed.
//!
//! A network mount tells nothing of what another host writes. The periodic check still finds that.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use nsswarm_core::automount;
use nsswarm_core::detection::Detection;
use nsswarm_core::failure::Failure;
use nsswarm_host::inotify::{Change, Event, Watcher};

use crate::net::mount::Folder;
use crate::net::tcp::QUICK_STEP;
use crate::notifier::Notifier;

/// The pause after an event. It lets a tool that writes passwd and then group finish both.
const SETTLING: Duration = Duration::from_millis(50);

/// Listens until inotify fails or the folder is gone.
pub async fn listen(folder: &Folder, notifier: &Notifier) -> Result<Infallible, Failure> {
    loop {
        let mut watch = folder.run(QUICK_STEP, FolderWatch::new).await?;
        let descriptor = watch.watcher.readiness().map_err(unwatchable)?;
        notifier.describe(detection());
        notifier.notify();
        while !watch.is_replaced {
            let mut ready = descriptor.readable().await.map_err(unwatchable)?;
            tokio::time::sleep(SETTLING).await;
            ready.clear_ready();
            for event in watch.watcher.take_events() {
                watch.note(event);
            }
            if watch.has_news && watch.half_written.is_empty() {
                watch.has_news = false;
                notifier.notify();
            }
        }
    }
}

fn detection() -> Detection {
    let means = "inotify, or by checks for what another host writes to a network mount";
    Detection {
        changes: means.into(),
        deletions: means.into(),
        advice: None,
    }
}

fn unwatchable(cause: impl Display) -> Failure {
    Failure::rejected(format!(
        "cannot watch the folder: {cause}; check `directory`, and the limits under fs.inotify"
    ))
}

struct FolderWatch {
    watcher: Watcher,
    has_news: bool,
    /// The files that somebody has written to and not yet closed.
    half_written: BTreeSet<OsString>,
    /// Whether the path may now lead to another folder, or events were lost.
    is_replaced: bool,
}

impl FolderWatch {
    fn new(path: &Path) -> Result<Self, Failure> {
        let mut watcher = Watcher::new().map_err(unwatchable)?;
        // A site may replace the folder, or a link to it. This fails if the parent is unreadable.
        let _ = watcher.follow(&[path]);
        watcher.add_folder(path).map_err(unwatchable)?;
        Ok(Self {
            watcher,
            has_news: false,
            half_written: BTreeSet::new(),
            is_replaced: false,
        })
    }

    fn note(&mut self, event: Event) {
        match event {
            Event::Lost | Event::Path(Change::Appeared) => self.is_replaced = true,
            Event::Path(_) => {}
            Event::InFolder(name, change) if is_read(&name) => {
                self.has_news = true;
                if change == Change::Written {
                    self.half_written.insert(name);
                } else if change != Change::Attributes {
                    self.half_written.remove(&name);
                }
            }
            // The files may be links through another name in the folder, as in a Kubernetes volume.
            Event::InFolder(_, change) => self.has_news |= change == Change::Appeared,
        }
    }
}

/// Whether the source may read a file of this name.
fn is_read(name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    matches!(name, b"passwd" | b"group" | b"shadow" | b"netgroup")
        || automount::has_usual_name(name)
}
