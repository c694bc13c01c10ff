//! Puts back every file that one run of `enable` has changed.
//!
//! Our own edits all go through [`crate::files`], which saves each file here first. pam-auth-update
//! and authselect write by themselves, so their folders are saved whole beforehand.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use nsswarm_host::atomic::make_folder;

use crate::files::{self, Ownership};
use crate::systemctl;

/// The folders in which the programs that `enable` runs may change anything.
const SAVED_FOLDERS: [&str; 4] = [
    "/etc/pam.d",
    "/var/lib/pam",
    "/etc/authselect",
    "/var/lib/authselect",
];

thread_local! {
    /// What has been saved, while an [`Undo`] exists.
    static JOURNAL: RefCell<Option<Journal>> = const { RefCell::new(None) };
}

#[derive(Default)]
struct Journal {
    saved: BTreeMap<PathBuf, SavedPath>,
    /// The services that have read an edited file, and must read the restored one, each after the
    /// verb of systemctl that makes it.
    reloaded: Vec<(&'static str, String)>,
}

/// What is at a path.
#[derive(PartialEq)]
enum SavedPath {
    Nothing,
    Folder,
    Link(PathBuf),
    File(Vec<u8>, Ownership),
}

impl SavedPath {
    fn read(path: &Path) -> io::Result<Self> {
        match fs::symlink_metadata(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::Nothing),
            Err(error) => Err(error),
            Ok(about) if about.is_dir() => Ok(Self::Folder),
            Ok(about) if about.is_symlink() => Ok(Self::Link(fs::read_link(path)?)),
            Ok(_) => Ok(Self::File(fs::read(path)?, Ownership::of(path)?)),
        }
    }

    fn restore(&self, path: &Path) -> io::Result<()> {
        match (Self::read(path)?, self) {
            (now, saved) if now == *saved => return Ok(()),
            (Self::Folder, _) => fs::remove_dir_all(path)?,
            // A file or a link is replaced in one step, so that no login finds it missing.
            (Self::Nothing, _) | (_, Self::File(..) | Self::Link(_)) => {}
            _ => fs::remove_file(path)?,
        }
        match self {
            Self::Nothing => Ok(()),
            Self::Folder => make_folder(path),
            Self::Link(target) => files::put_link(path, target),
            Self::File(content, ownership) => files::replace_entry(path, content, *ownership),
        }
    }
}

/// Whether a step writes its edits, or only says what they would be.
#[derive(Clone, Copy)]
pub enum Mode<'a> {
    DryRun,
    Write(&'a Undo),
}

impl Mode<'_> {
    pub fn is_dry_run(self) -> bool {
        matches!(self, Self::DryRun)
    }
}

/// The way back from all edits that this thread makes while the value exists, whether or not the
/// writer is given it: the journal is the thread's. Dropping it keeps the edits.
pub struct Undo(());

impl Undo {
    pub fn begin() -> anyhow::Result<Self> {
        JOURNAL.set(Some(Journal::default()));
        let undo = Self(());
        for path in SAVED_FOLDERS
            .iter()
            .flat_map(|folder| tree(folder.as_ref()))
        {
            save(&path).map_err(|error| files::unreadable(&path, &error))?;
        }
        Ok(undo)
    }

    /// Puts every file back as it was at `begin`. A file that cannot be written does not keep the
    /// others from it.
    pub fn restore(&self) -> anyhow::Result<()> {
        let Some(mut journal) = JOURNAL.take() else {
            return Ok(());
        };
        for path in SAVED_FOLDERS
            .iter()
            .flat_map(|folder| tree(folder.as_ref()))
        {
            journal.saved.entry(path).or_insert(SavedPath::Nothing);
        }
        // nsswitch.conf sorts before the stacks, so no user is served whom nothing judges. New
        // files go last, when no old one leads to them.
        let (new, old): (Vec<_>, Vec<_>) = journal
            .saved
            .iter()
            .partition(|(_, entry)| **entry == SavedPath::Nothing);
        let mut result = Ok(());
        for (path, entry) in old.into_iter().chain(new) {
            let restored = entry.restore(path);
            result = result.and(restored.map_err(|error| files::cannot("restore", path, &error)));
        }
        for (verb, service) in journal.reloaded.drain(..) {
            systemctl::run(verb, &service);
        }
        JOURNAL.set(Some(journal));
        result
    }

    /// Restores the files because of `error`, and returns what to tell the admin.
    pub fn because_of(self, error: anyhow::Error) -> anyhow::Error {
        match self.restore() {
            Ok(()) => anyhow::anyhow!("{error:#}. Every file is as it was before"),
            Err(second) => anyhow::anyhow!("{error:#}. Then {second:#}"),
        }
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        JOURNAL.set(None);
    }
}

/// Saves what is at a path that is about to change, unless an earlier state of it is saved.
pub(crate) fn save(path: &Path) -> io::Result<()> {
    JOURNAL.with_borrow_mut(|journal| {
        if let Some(journal) = journal
            && !journal.saved.contains_key(path)
        {
            journal
                .saved
                .insert(path.to_owned(), SavedPath::read(path)?);
        }
        Ok(())
    })
}

/// Has a restore give this verb of systemctl to a service that has read an edited file.
pub(crate) fn repeat_on_restore(verb: &'static str, service: &str) {
    JOURNAL.with_borrow_mut(|journal| {
        if let Some(journal) = journal {
            journal.reloaded.push((verb, service.to_owned()));
        }
    });
}

/// All that a folder holds, at any depth. Links are not followed.
fn tree(folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        paths.push(entry.path());
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            paths.extend(tree(&entry.path()));
        }
    }
    paths
}
