//! Hears through inotify that the files have changed.
//!
//! A network mount tells nothing of what another host writes. The periodic check still finds that.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use nix::sys::inotify::{
    AddWatchFlags as Events, InitFlags, Inotify, InotifyEvent, WatchDescriptor,
};
use nsswarm_core::automount;
use nsswarm_core::detection::Detection;
use nsswarm_core::failure::Failure;
use nsswarm_host::readiness;
use tokio::io::Interest;

use crate::net::mount::Folder;
use crate::net::tcp::QUICK_STEP;
use crate::notifier::Notifier;

/// A tool writes passwd and group one after the other. This lets it go on to the next before any is read.
const SETTLING: Duration = Duration::from_millis(50);

/// Listens until inotify fails or the folder is gone.
pub async fn listen(folder: &Folder, notifier: &Notifier) -> Result<Infallible, Failure> {
    loop {
        let mut watch = folder.run(QUICK_STEP, Watch::new).await?;
        let descriptor = watch
            .inotify
            .as_fd()
            .try_clone_to_owned()
            .map_err(unwatchable)?;
        let descriptor = readiness::watch(descriptor, Interest::READABLE).map_err(unwatchable)?;
        notifier.describe(detection());
        notifier.notify();
        while !watch.is_replaced {
            let mut ready = descriptor.readable().await.map_err(unwatchable)?;
            tokio::time::sleep(SETTLING).await;
            ready.clear_ready();
            watch.take_events();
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

struct Watch {
    inotify: Inotify,
    folder: WatchDescriptor,
    /// The folder's name in its parent.
    name: Option<OsString>,
    has_news: bool,
    /// The files that somebody has written to and not yet closed.
    half_written: BTreeSet<OsString>,
    /// Whether the path may now lead to another folder, or events were lost.
    is_replaced: bool,
}

impl Watch {
    fn new(path: &Path) -> Result<Self, Failure> {
        let inotify =
            Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).map_err(unwatchable)?;
        // A site may replace the whole folder, or a link to it. Its parent need not be readable, so this may fail.
        if let Some(parent) = path.parent() {
            let _ = inotify.add_watch(parent, Events::IN_MOVED_TO | Events::IN_CREATE);
        }
        let events = Events::IN_MODIFY
            | Events::IN_CLOSE_WRITE
            | Events::IN_ATTRIB
            | Events::IN_MOVE
            | Events::IN_DELETE;
        let folder = inotify.add_watch(path, events).map_err(unwatchable)?;
        Ok(Self {
            inotify,
            folder,
            name: path.file_name().map(OsString::from),
            has_news: false,
            half_written: BTreeSet::new(),
            is_replaced: false,
        })
    }

    fn take_events(&mut self) {
        while let Ok(events) = self.inotify.read_events() {
            for event in events {
                self.take(event);
            }
        }
    }

    fn take(&mut self, event: InotifyEvent) {
        if event
            .mask
            .intersects(Events::IN_Q_OVERFLOW | Events::IN_IGNORED)
        {
            self.is_replaced = true;
        } else if event.wd != self.folder {
            self.is_replaced |= event.name == self.name;
        } else if let Some(name) = event.name.filter(|name| is_read(name)) {
            self.has_news = true;
            if event.mask.contains(Events::IN_MODIFY) {
                self.half_written.insert(name);
            } else if !event.mask.contains(Events::IN_ATTRIB) {
                self.half_written.remove(&name);
            }
        } else {
            // The files may be links that lead through another name in the folder, as in a Kubernetes volume.
            self.has_news |= event.mask.contains(Events::IN_MOVED_TO);
        }
    }
}

/// Whether the source may read a file of this name.
fn is_read(name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    matches!(name, b"passwd" | b"group" | b"shadow" | b"netgroup")
        || automount::has_usual_name(name)
}
