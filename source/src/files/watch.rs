//! Hears through inotify that the files have changed.
//!
//! A network mount tells nothing of what another host writes. An incremental sync still finds that.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use nsswarm_core::Failure;
use nsswarm_host::inotify::{Change, Event, Watcher};

use crate::net::mount::Folder;
use crate::net::tcp::QUICK_STEP;
use crate::notifier::Notifier;

/// The pause after an event. It lets a tool that writes passwd and then group finish both.
const SETTLING: Duration = Duration::from_millis(50);
const MEANS: &str = "inotify, or by checks for what another host writes to a network mount";
const UNWATCHED_LINK: &str = "inotify, but only by checks behind a link; let the daemon's user list \
                              the folders that the links lead through";

/// Listens until inotify fails. `is_read` says which files matter.
pub(crate) async fn listen(
    folder: &Folder,
    is_read: fn(&[u8]) -> bool,
    notifier: &Notifier,
) -> Result<Infallible, Failure> {
    let list_links = || folder.run(QUICK_STEP, move |path| Ok(links_in(path, is_read)));
    loop {
        let links = list_links().await?;
        let followed = links.clone();
        let (watcher, means) = folder
            .run(QUICK_STEP, move |path| watch(path, &followed))
            .await?;
        let descriptor = watcher.readiness().map_err(unwatchable)?;
        notifier.describe_means(means);
        notifier.notify();
        let mut has_news = false;
        // The files that somebody has written to and not yet closed. `None` is one behind a link.
        let mut half_written = BTreeSet::new();
        // Whether a path may now lead elsewhere, or events were lost.
        let mut is_replaced = false;
        while !is_replaced && list_links().await? == links {
            let mut ready = descriptor.readable().await.map_err(unwatchable)?;
            tokio::time::sleep(SETTLING).await;
            ready.clear_ready();
            for event in watcher.take_events() {
                let (name, change) = match event {
                    Event::Lost | Event::Path(Change::Appeared | Change::Removed) => {
                        is_replaced = true;
                        continue;
                    }
                    Event::Path(change) => (None, change),
                    Event::InFolder(name, change) if is_read(name.as_encoded_bytes()) => {
                        (Some(name), change)
                    }
                    // A source may report the files that it does not read.
                    Event::InFolder(_, change) => {
                        has_news |=
                            matches!(change, Change::Created | Change::Appeared | Change::Removed);
                        continue;
                    }
                };
                has_news |= change != Change::Created;
                match change {
                    Change::Written => drop(half_written.insert(name)),
                    Change::Attributes | Change::Created => {}
                    _ => drop(half_written.remove(&name)),
                }
            }
            if has_news && half_written.is_empty() {
                has_news = false;
                notifier.notify();
            }
        }
    }
}

/// The files that matter and are symbolic links. The folder's own watch misses their edits.
fn links_in(folder: &Path, is_read: fn(&[u8]) -> bool) -> BTreeSet<PathBuf> {
    let mut links = BTreeSet::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
        if is_link && is_read(entry.file_name().as_encoded_bytes()) {
            links.insert(entry.path());
        }
    }
    links
}

/// Also gives the means by which changes are found.
fn watch(path: &Path, links: &BTreeSet<PathBuf>) -> Result<(Watcher, &'static str), Failure> {
    let mut watcher = Watcher::new().map_err(unwatchable)?;
    // A site may replace the folder, or a link to it. This fails if the parent is unreadable.
    let is_followed = watcher.add_path(path).is_ok();
    let mut means = MEANS;
    for link in links {
        if watcher.add_path(link).is_err() {
            means = UNWATCHED_LINK;
        }
    }
    match watcher.add_folder(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound || !is_followed => {
            Err(unwatchable(error))
        }
        _ => Ok((watcher, means)),
    }
}

fn unwatchable(cause: io::Error) -> Failure {
    Failure::rejected(format!(
        "cannot watch the folder: {cause}; check its path, and the limits under fs.inotify"
    ))
}
