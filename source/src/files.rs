//! The `files` source: a folder with passwd and group, and perhaps shadow, netgroup and automount
//! maps.

mod parse;
mod precedence;
mod split;
pub(crate) mod watch;

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use nsswarm_core::entries::Packed;
use nsswarm_core::{AccountKey, Failure, Fetched, MAX_FETCH_BYTES, Update, automount, config};

use self::parse::Texts;
use crate::net::mount::Folder;
use crate::net::tcp::{QUICK_STEP, SLOW_STEP};
use crate::notifier::Notifier;
use crate::timestamps::Timestamps;
use crate::{Known, Server, Wanted, lines};

const CLOSED_SHADOW: &str = "the file shadow cannot be read, so its expiry dates refuse nobody; let the daemon's user read it";
const ATTEMPTS: u32 = 5;
const PAUSE: Duration = Duration::from_millis(50);

pub(crate) fn servers(config: &config::Files, wanted: &Wanted) -> Vec<Arc<dyn Server>> {
    vec![Arc::new(Files {
        label: config.directory.display().to_string(),
        folder: Folder::new(&config.directory),
        wanted: wanted.clone(),
    })]
}

struct Files {
    label: String,
    folder: Folder,
    wanted: Wanted,
}

impl Files {
    async fn timestamps(&self) -> Result<Timestamps, Failure> {
        let wanted = self.wanted.clone();
        let job = move |folder: &Path| timestamps(folder, &wanted);
        self.folder.run(QUICK_STEP, job).await
    }

    /// Reads the files until none has changed meanwhile.
    async fn read(&self, mut before: Timestamps, known: &Known) -> Result<Fetched, Failure> {
        let wanted = self.wanted.clone();
        let sync_cookie = known.sync_cookie.clone();
        let job = move |folder: &Path| {
            for _ in 0..ATTEMPTS {
                let texts = read_all(folder, &wanted)?;
                if timestamps(folder, &wanted)? == before {
                    let mut fetched = parse::entries(&texts, wanted.shadow)?;
                    if !texts.contains_key("shadow") {
                        fetched.warnings.push(CLOSED_SHADOW.into());
                    }
                    fetched.sync_cookie = Some(before.sync_cookie(&sync_cookie));
                    return Ok(fetched);
                }
                std::thread::sleep(PAUSE);
                before = timestamps(folder, &wanted)?;
            }
            Err(Failure::busy(
                "the files keep changing while they are read; write each anew and rename it into place",
            ))
        };
        self.folder.run(SLOW_STEP, job).await
    }
}

#[async_trait::async_trait]
impl Server for Files {
    fn label(&self) -> &str {
        &self.label
    }

    async fn full_sync(&self, known: &Known, _force: bool) -> Result<Update, Failure> {
        let timestamps = self.timestamps().await?;
        self.read(timestamps, known).await.map(Update::Full)
    }

    async fn incremental_sync(&self, known: &Known) -> Result<Update, Failure> {
        let timestamps = self.timestamps().await?;
        if !timestamps.need_sync(&known.sync_cookie) {
            return Ok(Update::None);
        }
        self.read(timestamps, known).await.map(Update::Full)
    }

    async fn lookup(&self, key: &AccountKey, known: &Known) -> Result<Update, Failure> {
        let entries = lines::known_as(key, known);
        if entries.is_empty() {
            return self.incremental_sync(known).await;
        }
        // Files that have not changed may still lack this account, if their last reading was not
        // believed.
        let mut fetched = self.read(self.timestamps().await?, known).await?;
        for entry in entries {
            let has_its_key = |other: Packed| other.key() == entry.key();
            if !fetched.entries.packed().any(has_its_key) {
                fetched.deleted.push(entry.key().to_vec());
            }
        }
        Ok(Update::Full(fetched))
    }

    async fn watch(&self, notifier: &Notifier) -> Failure {
        let Err(failure) = watch::listen(&self.folder, is_read, notifier).await;
        failure
    }
}

/// Whether the source may read a file of this name.
fn is_read(name: &[u8]) -> bool {
    matches!(name, b"passwd" | b"group" | b"shadow" | b"netgroup")
        || automount::has_usual_name(name)
}

/// The names of the files to read, of which some may be absent.
fn names(folder: &Path, wanted: &Wanted) -> Result<Vec<String>, Failure> {
    let mut names = ["passwd", "group", "netgroup"].map(String::from).to_vec();
    // Where the hashes are not wanted, the file may be kept from the daemon on purpose.
    let is_closed = |error: io::Error| error.kind() == io::ErrorKind::PermissionDenied;
    if wanted.shadow || !File::open(folder.join("shadow")).is_err_and(is_closed) {
        names.push("shadow".to_owned());
    }
    let first_map = names.len();
    if wanted.automount {
        let unlisted = |error| denied("list the folder", &error);
        for entry in fs::read_dir(folder).map_err(unlisted)? {
            let entry = entry.map_err(unlisted)?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if automount::has_usual_name(name.as_bytes()) && entry.path().is_file() {
                names.push(name);
            }
        }
    }
    names[first_map..].sort();
    Ok(names)
}

/// Opens each file rather than asking by its path, since only that makes NFS drop the attributes it
/// has cached.
fn timestamps(folder: &Path, wanted: &Wanted) -> Result<Timestamps, Failure> {
    let mut text = Vec::new();
    let mut newest = 0;
    for name in names(folder, wanted)? {
        if let Some((_, file)) = open(folder, &name)? {
            let content = format!("{},{}", file.ino(), file.size());
            let written = format!("{},{}", file.mtime(), file.mtime_nsec());
            let changed = format!("{},{}", file.ctime(), file.ctime_nsec());
            text.push(format!("{name}={content},{written},{changed}"));
            newest = newest.max(file.ctime());
        }
    }
    Ok(Timestamps::new(text.join(" "), newest.cast_unsigned()))
}

/// An optional file that is absent counts as empty.
fn read_all(folder: &Path, wanted: &Wanted) -> Result<Texts, Failure> {
    let mut room = MAX_FETCH_BYTES as u64;
    let mut texts = Texts::new();
    for name in names(folder, wanted)? {
        let mut bytes = Vec::new();
        if let Some((file, metadata)) = open(folder, &name)? {
            if metadata.size() > room {
                let limit = MAX_FETCH_BYTES >> 20;
                return Err(Failure::rejected(format!(
                    "with {name}, the files are over the limit of {limit} MiB; shorten them"
                )));
            }
            room -= metadata.size();
            bytes = Vec::with_capacity(metadata.size() as usize);
            let read = file.take(metadata.size()).read_to_end(&mut bytes);
            read.map_err(|error| unreadable(&name, &error))?;
        }
        texts.insert(name, bytes);
    }
    Ok(texts)
}

/// `None` for an optional file that is absent.
fn open(folder: &Path, name: &str) -> Result<Option<(File, Metadata)>, Failure> {
    let is_optional = !matches!(name, "passwd" | "group");
    match File::open(folder.join(name)).and_then(|file| Ok((file.metadata()?, file))) {
        Ok((metadata, _)) if !metadata.is_file() => Err(Failure::rejected(format!(
            "{name} is not a regular file; put one in its place"
        ))),
        Ok((metadata, file)) => Ok(Some((file, metadata))),
        Err(error) if error.kind() == io::ErrorKind::NotFound && is_optional => Ok(None),
        Err(error) => Err(unreadable(name, &error)),
    }
}

fn unreadable(name: &str, error: &io::Error) -> Failure {
    match error.kind() {
        // At boot, the mount may be yet to come.
        io::ErrorKind::NotFound => Failure::unreachable(format!(
            "{name} is missing; the folder must hold passwd and group, so check `directory` and its mount"
        )),
        _ => denied(&format!("read {name}"), error),
    }
}

fn denied(action: &str, error: &io::Error) -> Failure {
    let cure = "let the daemon's user read it";
    Failure::rejected(format!("cannot {action}: {error}; {cure}"))
}

#[cfg(test)]
mod tests;
