//! Snapshots and their bases that have been replaced. Every idle shell pins the one that it mapped,
//! which would fill /run, so their payloads are punched out after a while. They wait as hard links,
//! where a restarted daemon finds them too.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::fcntl::{FallocateFlags, fallocate};
use nsswarm_core::paths;
use nsswarm_host::{atomic, layers, mapped};
use nsswarm_proto::snapshot::{HEADER_SIZE, RECLAIMED_AT, RETIRED_AT};

const KEEP_FOR: Duration = Duration::from_mins(2);
pub(super) const KEEP_AT_MOST: usize = 2;

fn folder() -> PathBuf {
    paths::live_folder().join("retired")
}

/// Links the live file here, and gives the link. Call it before replacing or removing that file. If
/// it fails, readers still move on within a second.
pub(super) fn remember_live() -> Option<PathBuf> {
    let linked = link(paths::live_snapshot()).inspect_err(|error| {
        let folder = folder().display().to_string();
        tracing::warn!("cannot retire the old snapshot into {folder}: {error}; mend its owner");
    });
    linked.ok()?
}

fn link(path: &Path) -> io::Result<Option<PathBuf>> {
    let about = match fs::symlink_metadata(path) {
        Ok(about) if about.is_file() => about,
        _ => return Ok(None),
    };
    let link = folder().join(about.ino().to_string());
    if fs::hard_link(path, &link).is_err() && !link.exists() {
        atomic::make_folder(&folder())?;
        atomic::give_to_folders_owner(&File::open(folder())?, &folder())?;
        fs::hard_link(path, &link)?;
    }
    Ok(Some(link))
}

/// Sends the readers of a file that was just replaced on to the new one.
pub(super) fn retire_now(link: &Path) {
    // The next sweep tries again.
    let _ = retire(link, None);
}

/// Frees all that is not in use, but for the newest `keep` retired files.
pub(super) fn sweep(keep: usize) {
    remove_unused_bases();
    reclaim_beyond(keep);
}

/// True if one is left for later, since the daemon still has a claim on it.
pub(super) fn remove_unused_bases() -> bool {
    let bases = layers::unused_bases(paths::live_folder());
    for base in bases.iter().filter(|base| !base.is_claimed) {
        // Only the snapshot stays mapped between calls.
        if base.used_for == paths::live_snapshot()
            && let Ok(Some(link)) = link(&base.path)
        {
            let _ = File::open(link).and_then(|file| file.set_modified(SystemTime::now()));
        }
        let _ = fs::remove_file(&base.path);
    }
    bases.iter().any(|base| base.is_claimed)
}

/// Retires every file here but the live one, and reclaims those that are old or beyond the newest
/// `keep`.
pub(super) fn reclaim_beyond(keep: usize) {
    let live = fs::metadata(paths::live_snapshot()).map(|live| live.ino());
    let live = live.ok();
    let mut retired = Vec::new();
    for entry in fs::read_dir(folder()).into_iter().flatten().flatten() {
        let path = entry.path();
        match retire(&path, live).map_err(|error| error.raw_os_error()) {
            Ok(Some((file, when))) => retired.push((when, path, file)),
            // The next sweep tries again.
            Err(Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM)) => {}
            _ => drop(fs::remove_file(path)),
        }
    }
    retired.sort_by_key(|(when, ..)| std::cmp::Reverse(*when));
    for (rank, (when, path, file)) in retired.into_iter().enumerate() {
        if rank >= keep || when.elapsed().map_or(true, |age| age >= KEEP_FOR) {
            if let Err(error) = reclaim(&file) {
                tracing::debug!("cannot reclaim {}: {error}", path.display());
            }
            let _ = fs::remove_file(path);
        }
    }
}

/// The file and when it was retired, unless it is still in use, or too short for any module to
/// have mapped.
fn retire(path: &Path, live: Option<u64>) -> io::Result<Option<(File, SystemTime)>> {
    let file = OpenOptions::new()
        .read(true)
        .write(true)
        .custom_flags(libc::O_NOFOLLOW)
        .open(path)?;
    let about = file.metadata()?;
    if Some(about.ino()) == live || about.len() < HEADER_SIZE as u64 {
        return Ok(None);
    }
    let mut word = [0; 4];
    file.read_exact_at(&mut word, RETIRED_AT as u64)?;
    if word == [0; 4] {
        file.write_all_at(&[1], RETIRED_AT as u64)?;
    }
    // A whole snapshot may go on as a base. It comes back here when that ends.
    let is_in_use = about.nlink() > 1 || mapped::is_claimed(about.ino());
    let when = file.metadata()?.modified()?;
    Ok((!is_in_use).then_some((file, when)))
}

/// The size stays, since a reader past the end of a file dies of SIGBUS.
fn reclaim(file: &File) -> io::Result<()> {
    file.write_all_at(&[1], RECLAIMED_AT as u64)?;
    let punch = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
    let size = file.metadata()?.len();
    Ok(fallocate(file, punch, HEADER_SIZE as i64, size as i64)?)
}
