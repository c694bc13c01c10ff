//! Keeps the head's folder bounded, however often the accounts change.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use nsswarm_host::atomic;

use super::manifest::{self, Manifest};
use super::{patch, payload};
use crate::folder::{FileInfo, Folder};

/// How long a whole payload outlives the last manifest that named it: time for a slow reader, a cache and a mirror.
pub const GRACE: Duration = Duration::from_mins(30);
/// A payload has no more whole files than this, even within their grace.
pub const MOST_WHOLE_FILES: usize = 16;

/// One of our files in the folder.
struct Written {
    file: FileInfo,
    is_in_use: bool,
}

/// Whether the folder has a manifest, or any file of a bundle.
pub fn has_bundle(folder: &dyn Folder) -> bool {
    let mut names = folder.list().into_iter().map(|file| file.name);
    names.any(|name| name == manifest::FILE_NAME || payload::series(&name).is_some())
}

/// Removes what nodes are unlikely to ask for. Files that are not ours are left alone.
pub fn old_files(folder: &dyn Folder, current: &Manifest, now: SystemTime) {
    for (series, files) in list(folder, Some(current)) {
        let kept = if series.ends_with(patch::EXTENSION) {
            patches_to_keep(&files, &series, current)
        } else {
            whole_files_to_keep(&files, now)
        };
        remove(folder, &files[kept..]);
    }
    for file in folder.list() {
        if file.name.starts_with(atomic::TEMP_PREFIX) && file.modified + GRACE < now {
            let _ = folder.remove(&file.name);
        }
    }
}

/// Makes room on a full disk, by removing all of our files that the manifest does not name.
pub fn unused_files(folder: &dyn Folder, current: Option<&Manifest>) {
    for files in list(folder, current).values() {
        remove(folder, files);
    }
}

/// Our files by their series. The one in use comes first, and then the newest.
fn list(folder: &dyn Folder, current: Option<&Manifest>) -> BTreeMap<String, Vec<Written>> {
    let in_use = current.map(Manifest::file_names).unwrap_or_default();
    let mut all_series: BTreeMap<String, Vec<Written>> = BTreeMap::new();
    for file in folder.list() {
        if let Some(series) = payload::series(&file.name) {
            all_series.entry(series.into()).or_default().push(Written {
                is_in_use: in_use.contains(&file.name),
                file,
            });
        }
    }
    for files in all_series.values_mut() {
        files.sort_by_key(|written| Reverse((written.is_in_use, written.file.modified)));
    }
    all_series
}

/// A whole file went out of use when the next one of its series was written.
fn whole_files_to_keep(files: &[Written], now: SystemTime) -> usize {
    let mut replaced = SystemTime::UNIX_EPOCH;
    for (place, Written { file, is_in_use }) in files.iter().enumerate() {
        let is_old = replaced.max(file.modified) + GRACE < now;
        if place == MOST_WHOLE_FILES || (is_old && !is_in_use) {
            return place;
        }
        replaced = file.modified;
    }
    files.len()
}

/// Patches stay, at any age, for as far back as a node would read them.
fn patches_to_keep(files: &[Written], series: &str, current: &Manifest) -> usize {
    let mut budget = 0;
    for whole in &current.payloads {
        if let Some(name) = whole.patch_name()
            && payload::series(&name) == Some(series)
        {
            budget = patch::budget(whole);
        }
    }
    let mut size = 0;
    for (place, written) in files.iter().enumerate() {
        size += written.file.size;
        if place == patch::LONGEST_CHAIN || size > budget {
            return place;
        }
    }
    files.len()
}

fn remove(folder: &dyn Folder, files: &[Written]) {
    for Written { file, .. } in files.iter().filter(|written| !written.is_in_use) {
        if let Err(error) = folder.remove(&file.name) {
            let path = folder.path().join(&file.name);
            tracing::warn!(
                "cannot remove {}: {error}; remove it by hand",
                path.display()
            );
        }
    }
}
