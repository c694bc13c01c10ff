//! Keeps the head's folder bounded, however often the accounts change.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, SystemTime};

use nsswarm_host::atomic;

use super::cipher::Cipher;
use super::manifest::{self, Manifest};
use super::{patch, payload};
use crate::folder::{FileInfo, Folder};

/// How long a whole payload outlives the last manifest that named it: time for a slow reader, a
/// cache and a mirror.
pub(super) const GRACE: Duration = Duration::from_mins(30);
/// A payload has no more whole files than this, even within their grace.
pub(super) const MOST_WHOLE_FILES: usize = 16;
/// Within their grace, patches may come to this many times what a node would read.
const CHAINS_IN_GRACE: u64 = 8;

/// Whether the folder has a manifest, or any file of a bundle.
pub(crate) fn has_bundle(folder: &dyn Folder) -> bool {
    let mut names = folder.list().into_iter().map(|file| file.name);
    names.any(|name| name == manifest::FILE_NAME || payload::series(&name).is_some())
}

/// Removes what nodes are unlikely to ask for. Files that are not ours are left alone.
pub(super) fn old_files(
    folder: &dyn Folder,
    current: &Manifest,
    in_use: &[String],
    now: SystemTime,
) {
    for (series, files) in list(folder, in_use) {
        let kept = if series.ends_with(patch::EXTENSION) {
            patches_to_keep(&files, &series, current, now)
        } else {
            whole_files_to_keep(&files, in_use, now)
        };
        remove(folder, &files[kept..], in_use);
    }
    for name in folder.names() {
        let is_old = || {
            folder
                .about(&name)
                .is_some_and(|it| it.modified + GRACE < now)
        };
        if name.starts_with(atomic::TEMP_PREFIX) && is_old() {
            let _ = folder.remove(&name);
        }
    }
}

/// Makes room on a full disk, by removing all of our files that the bundle does not need.
pub(super) fn unused_files(folder: &dyn Folder, in_use: &[String]) {
    for files in list(folder, in_use).values() {
        remove(folder, files, in_use);
    }
}

/// Removes the files that an earlier secret encrypted, or none did. It reads them all.
pub(super) fn files_of_other_ciphers(folder: &dyn Folder, current: &Manifest) -> io::Result<()> {
    if current.cipher == Cipher::Readable {
        return Ok(());
    }
    let in_use = current.file_names();
    for FileInfo { name, .. } in folder.list() {
        let is_ours = payload::series(&name).is_some() || name.starts_with(atomic::TEMP_PREFIX);
        if !is_ours || in_use.contains(&name) {
            continue;
        }
        let stored = folder.read(&name).ok().flatten().unwrap_or_default();
        if current.cipher.open(stored).is_none() {
            folder.remove(&name)?;
        }
    }
    Ok(())
}

/// Our files by their series. The one in use comes first, and then the newest.
fn list(folder: &dyn Folder, in_use: &[String]) -> BTreeMap<String, Vec<FileInfo>> {
    let mut files = folder.list();
    files.sort_by_cached_key(|file| Reverse((in_use.contains(&file.name), file.modified)));
    let mut all_series: BTreeMap<String, Vec<FileInfo>> = BTreeMap::new();
    for file in files {
        if let Some(series) = payload::series(&file.name) {
            all_series.entry(series.into()).or_default().push(file);
        }
    }
    all_series
}

/// A whole file went out of use when the next one of its series was written.
fn whole_files_to_keep(files: &[FileInfo], in_use: &[String], now: SystemTime) -> usize {
    let mut replaced = SystemTime::UNIX_EPOCH;
    for (index, file) in files.iter().enumerate() {
        let is_old = replaced.max(file.modified) + GRACE < now;
        if index == MOST_WHOLE_FILES || (is_old && !in_use.contains(&file.name)) {
            return index;
        }
        replaced = file.modified;
    }
    files.len()
}

/// Patches stay, at any age, for as far back as a node would read them. More stay within their
/// grace, since an earlier manifest needs them with its base.
fn patches_to_keep(files: &[FileInfo], series: &str, current: &Manifest, now: SystemTime) -> usize {
    let mut budget = 0;
    for whole in &current.payloads {
        if let Some(name) = whole.patch_name()
            && payload::series(&name) == Some(series)
        {
            budget = patch::budget(whole);
        }
    }
    let mut size = 0;
    for (index, file) in files.iter().enumerate() {
        size += file.size;
        let is_old = file.modified + GRACE < now;
        let chains = if is_old { 1 } else { CHAINS_IN_GRACE };
        if index == patch::LONGEST_CHAIN || size > chains * budget {
            return index;
        }
    }
    files.len()
}

fn remove(folder: &dyn Folder, files: &[FileInfo], in_use: &[String]) {
    for file in files.iter().filter(|file| !in_use.contains(&file.name)) {
        if let Err(error) = folder.remove(&file.name) {
            let path = folder.path().join(&file.name).display().to_string();
            tracing::warn!("cannot remove {path}: {error}; remove it by hand");
        }
    }
}
