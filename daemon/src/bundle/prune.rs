//! Keeps the head's folder bounded, however often the accounts change.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use nsswarm_host::atomic;

use super::manifest::Manifest;
use super::{patch, payload};

/// How long a whole payload outlives the last manifest that named it: time for a slow reader, a cache and a mirror.
pub const GRACE: Duration = Duration::from_mins(30);
/// A payload has no more whole files than this, even within their grace.
pub const MOST_WHOLE_FILES: usize = 16;

/// One of our files in the folder.
struct Written {
    name: String,
    time: SystemTime,
    size: u64,
    is_in_use: bool,
}

/// Removes what nodes are unlikely to ask for. Files that are not ours are left alone.
pub fn old_files(folder: &Path, current: &Manifest) {
    for (series, files) in list(folder, Some(current)) {
        let kept = if series.ends_with(patch::EXTENSION) {
            patches_to_keep(&files, &series, current)
        } else {
            whole_files_to_keep(&files)
        };
        remove(folder, &files[kept..]);
    }
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        if name.to_string_lossy().starts_with(atomic::TEMP_PREFIX)
            && let Ok(time) = entry.metadata().and_then(|file| file.modified())
            && is_old(time)
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// Makes room on a full disk, by removing all of our files that the manifest does not name.
pub fn unused_files(folder: &Path, current: Option<&Manifest>) {
    for files in list(folder, current).values() {
        remove(folder, files);
    }
}

/// Our files by their series. The one in use comes first, and then the newest.
fn list(folder: &Path, current: Option<&Manifest>) -> BTreeMap<String, Vec<Written>> {
    let mut in_use = Vec::new();
    for file in current.iter().flat_map(|manifest| &manifest.payloads) {
        in_use.push(file.file_name());
        in_use.extend(file.patch.map(|link| link.file_name(file.sidecar)));
    }
    let mut all_series: BTreeMap<String, Vec<Written>> = BTreeMap::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if let Ok(name) = entry.file_name().into_string()
            && let Some(series) = payload::series(&name)
            && let Ok(about) = entry.metadata()
            && let Ok(time) = about.modified()
        {
            all_series.entry(series.into()).or_default().push(Written {
                is_in_use: in_use.contains(&name),
                size: about.len(),
                time,
                name,
            });
        }
    }
    for files in all_series.values_mut() {
        files.sort_by_key(|file| Reverse((file.is_in_use, file.time)));
    }
    all_series
}

/// A whole file went out of use when the next one of its series was written.
fn whole_files_to_keep(files: &[Written]) -> usize {
    let mut replaced = SystemTime::UNIX_EPOCH;
    for (place, file) in files.iter().enumerate() {
        if place == MOST_WHOLE_FILES || (!file.is_in_use && is_old(replaced.max(file.time))) {
            return place;
        }
        replaced = file.time;
    }
    files.len()
}

/// Patches stay, at any age, for as far back as a node would read them.
fn patches_to_keep(files: &[Written], series: &str, current: &Manifest) -> usize {
    let mut budget = 0;
    for whole in &current.payloads {
        if let Some(link) = whole.patch
            && payload::series(&link.file_name(whole.sidecar)) == Some(series)
        {
            budget = patch::budget(whole);
        }
    }
    let mut size = 0;
    for (place, file) in files.iter().enumerate() {
        size += file.size;
        if place == patch::LONGEST_CHAIN || size > budget {
            return place;
        }
    }
    files.len()
}

fn is_old(time: SystemTime) -> bool {
    time.elapsed().is_ok_and(|age| age > GRACE)
}

fn remove(folder: &Path, files: &[Written]) {
    for file in files.iter().filter(|file| !file.is_in_use) {
        let path = folder.join(&file.name);
        if let Err(error) = fs::remove_file(&path) {
            let path = path.display();
            tracing::warn!("cannot remove {path}: {error}; remove it by hand");
        }
    }
}
