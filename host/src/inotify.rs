//! Learns through inotify that files have changed.
//!
//! A network mount tells nothing of what another host writes.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io, mem};

use nix::errno::Errno;
use nix::sys::inotify::{AddWatchFlags as Mask, InitFlags, Inotify, InotifyEvent, WatchDescriptor};
use tokio::io::Interest;

use crate::readiness::{self, Watched};

/// How many symbolic links Linux follows in one path.
const MOST_LINKS: usize = 40;
const CONTENT: Mask = Mask::IN_MODIFY
    .union(Mask::IN_CLOSE_WRITE)
    .union(Mask::IN_ATTRIB);
const NAMES: Mask = Mask::IN_MOVE
    .union(Mask::IN_MOVE_SELF)
    .union(Mask::IN_CREATE)
    .union(Mask::IN_DELETE);

#[derive(Debug, PartialEq)]
pub enum Event {
    /// A change of a followed file, or of a name on the way to it.
    Path(Change),
    /// A change of the file of this name in a watched folder.
    InFolder(OsString, Change),
    /// The kernel has dropped events or a watch, so anything may have changed.
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    /// A writer has written, and may go on.
    Written,
    /// A writer has closed the file.
    Closed,
    Attributes,
    /// A name is new in a watched folder. If it is a file's, nothing may be written yet.
    Created,
    Appeared,
    Removed,
}

/// What the bits of an event mean. The first that fits counts, and any other event is a removal.
const CHANGES: [(Mask, Change); 4] = [
    (Mask::IN_MODIFY, Change::Written),
    (Mask::IN_CLOSE_WRITE, Change::Closed),
    (Mask::IN_ATTRIB, Change::Attributes),
    (Mask::IN_CREATE.union(Mask::IN_MOVED_TO), Change::Appeared),
];

pub struct Watcher {
    inotify: Inotify,
    watches: Vec<(WatchDescriptor, Target)>,
}

/// What one watch is for.
enum Target {
    File,
    /// One name in a folder.
    Name(OsString),
    /// Every file in a folder.
    Folder,
}

impl Watcher {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            inotify: Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?,
            watches: Vec::new(),
        })
    }

    /// A descriptor that is readable when there may be events. Call this within a runtime.
    pub fn readiness(&self) -> io::Result<Watched<OwnedFd>> {
        let descriptor = self.inotify.as_fd().try_clone_to_owned()?;
        readiness::watch(descriptor, Interest::READABLE)
    }

    /// Replaces all watches by ones on what `paths` now lead to. Call this before reading the
    /// files, and again after each change.
    pub fn follow(&mut self, paths: &[impl AsRef<Path>]) -> io::Result<()> {
        let earlier = mem::take(&mut self.watches);
        let result = paths
            .iter()
            .try_for_each(|path| self.add_path(path.as_ref()));
        for (watch, _) in earlier {
            if self.watches.iter().all(|(kept, _)| *kept != watch) {
                let _ = self.inotify.rm_watch(watch);
            }
        }
        result
    }

    /// Also watches the files in a folder. Call this last, since a later watch on one of its names
    /// would narrow this one.
    pub fn add_folder(&mut self, path: &Path) -> io::Result<()> {
        Ok(self.add(path, Target::Folder, CONTENT | NAMES)?)
    }

    /// The events since the last call. The kernel queues one before the writer's call returns.
    pub fn take_events(&self) -> Vec<Event> {
        let mut events = Vec::new();
        while let Ok(batch) = self.inotify.read_events() {
            events.extend(batch.into_iter().filter_map(|raw| self.interpret(raw)));
        }
        events
    }

    /// `None` for an event that concerns none of the watches.
    fn interpret(&self, raw: InotifyEvent) -> Option<Event> {
        if raw.mask.contains(Mask::IN_Q_OVERFLOW) {
            return Some(Event::Lost);
        }
        let kind = CHANGES.iter().find(|(mask, _)| raw.mask.intersects(*mask));
        let change = kind.map_or(Change::Removed, |&(_, change)| change);
        let mut watches = self.watches.iter().filter(|(watch, _)| *watch == raw.wd);
        watches.find_map(|(_, target)| match (target, &raw.name) {
            _ if raw.mask.contains(Mask::IN_IGNORED) => Some(Event::Lost),
            (Target::Folder, Some(name)) if raw.mask.contains(Mask::IN_CREATE) => {
                Some(Event::InFolder(name.clone(), Change::Created))
            }
            (Target::Folder, Some(name)) => Some(Event::InFolder(name.clone(), change)),
            (Target::Name(wanted), Some(name)) if name != wanted => None,
            _ => Some(Event::Path(change)),
        })
    }

    /// Also watches a file, its name, and the name of each symbolic link on the way to it.
    pub fn add_path(&mut self, path: &Path) -> io::Result<()> {
        let mut ahead: Vec<OsString> = path.iter().rev().map(OsString::from).collect();
        let mut folder = PathBuf::new();
        let mut links = 0;
        while let Some(name) = ahead.pop() {
            let path = folder.join(&name);
            let is_folder = || fs::symlink_metadata(&path).is_ok_and(|about| about.is_dir());
            if ahead.is_empty() || !is_folder() {
                self.add(&folder, Target::Name(name), NAMES)?;
            }
            match fs::read_link(&path) {
                Ok(target) if links < MOST_LINKS => {
                    links += 1;
                    ahead.extend(target.iter().rev().map(OsString::from));
                }
                _ if is_folder() => folder = path,
                _ => match self.add(&path, Target::File, CONTENT) {
                    // Its folder tells when it appears, and whoever reads it reports the rest.
                    Ok(()) | Err(Errno::ENOENT | Errno::EACCES | Errno::ELOOP) => break,
                    Err(error) => return Err(error.into()),
                },
            }
        }
        Ok(())
    }

    fn add(&mut self, path: &Path, target: Target, mask: Mask) -> nix::Result<()> {
        let watch = self.inotify.add_watch(path, mask)?;
        self.watches.push((watch, target));
        Ok(())
    }
}
