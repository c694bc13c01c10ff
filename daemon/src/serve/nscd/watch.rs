//! Learns through inotify that what some paths lead to may have changed.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io, mem};

use nix::errno::Errno;
use nix::sys::inotify::{
    AddWatchFlags as Events, InitFlags, Inotify, InotifyEvent, WatchDescriptor,
};

const MOST_LINKS: usize = 40;

pub struct Watch {
    inotify: Inotify,
    /// Files, and folders with the one name in them that matters.
    watched: Vec<(WatchDescriptor, Option<OsString>)>,
}

impl Watch {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            inotify: Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?,
            watched: Vec::new(),
        })
    }

    /// Readable when [`changed`](Self::changed) is worth calling.
    pub fn descriptor(&self) -> io::Result<OwnedFd> {
        self.inotify.as_fd().try_clone_to_owned()
    }

    /// Call this before reading the files, and again after each change.
    pub fn follow(&mut self, paths: &[&str]) -> io::Result<()> {
        let earlier = mem::take(&mut self.watched);
        let result = paths.iter().try_for_each(|path| self.walk(Path::new(path)));
        for (watch, _) in earlier {
            if self.watched.iter().all(|(kept, _)| *kept != watch) {
                let _ = self.inotify.rm_watch(watch);
            }
        }
        result
    }

    /// Whether anything happened since the last call. The kernel queues an event before the writer's call returns.
    pub fn changed(&self) -> bool {
        let mut changed = false;
        while let Ok(events) = self.inotify.read_events() {
            changed |= events.iter().any(|event| self.concerns_us(event));
        }
        changed
    }

    fn concerns_us(&self, event: &InotifyEvent) -> bool {
        event.mask.contains(Events::IN_Q_OVERFLOW)
            || self.watched.iter().any(|(watch, name)| {
                *watch == event.wd && (event.name.is_none() || event.name == *name)
            })
    }

    /// Watches the file, its name, and the name of each symbolic link on the way to it, as authselect has one.
    fn walk(&mut self, path: &Path) -> io::Result<()> {
        let is_folder =
            |path: &Path| fs::symlink_metadata(path).is_ok_and(|metadata| metadata.is_dir());
        let mut ahead: Vec<OsString> = path.iter().rev().map(OsString::from).collect();
        let (mut folder, mut links) = (PathBuf::new(), 0);
        while let Some(name) = ahead.pop() {
            let path = folder.join(&name);
            if ahead.is_empty() || !is_folder(&path) {
                let renames = Events::IN_MOVE | Events::IN_MOVE_SELF;
                self.add(
                    &folder,
                    Some(name),
                    renames | Events::IN_CREATE | Events::IN_DELETE,
                )?;
            }
            match fs::read_link(&path) {
                Ok(target) if links < MOST_LINKS => {
                    links += 1;
                    ahead.extend(target.iter().rev().map(OsString::from));
                }
                _ if is_folder(&path) => folder = path,
                _ => {
                    return self.add(
                        &path,
                        None,
                        Events::IN_MODIFY | Events::IN_CLOSE_WRITE | Events::IN_ATTRIB,
                    );
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, path: &Path, name: Option<OsString>, events: Events) -> io::Result<()> {
        match self.inotify.add_watch(path, events) {
            Ok(watch) => self.watched.push((watch, name)),
            // Its folder tells when it appears, and whoever reads it reports the rest.
            Err(Errno::ENOENT | Errno::EACCES | Errno::ELOOP) if name.is_none() => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}
