//! The `files` source: a folder with passwd and group, and perhaps shadow, netgroup and automount
//! maps.

mod parse;
mod split;
mod watch;

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use nsswarm_core::account_key::AccountKey;
use nsswarm_core::automount;
use nsswarm_core::config;
use nsswarm_core::entries::Packed;
use nsswarm_core::failure::Failure;
use nsswarm_core::fetched::{Fetched, MAX_FETCH_BYTES, Update};

use self::parse::Texts;
use super::lines;
use super::timestamps::Timestamps;
use crate::net::mount::Folder;
use crate::net::tcp::{QUICK_STEP, SLOW_STEP};
use crate::notifier::Notifier;
use crate::{Known, Server, Wanted};

const ATTEMPTS: u32 = 5;
const PAUSE: Duration = Duration::from_millis(50);

pub(crate) fn servers(config: &config::Files, wanted: &Wanted) -> Vec<Arc<dyn Server>> {
    vec![Arc::new(Files {
        label: config.directory.display().to_string(),
        folder: Folder::new(&config.directory),
        options: Options {
            shadow: wanted.shadow,
            automount: wanted.automount,
        },
    })]
}

struct Files {
    label: String,
    folder: Folder,
    options: Options,
}

#[derive(Clone, Copy)]
struct Options {
    shadow: bool,
    automount: bool,
}

impl Files {
    async fn timestamps(&self) -> Result<Timestamps, Failure> {
        let options = self.options;
        let job = move |folder: &Path| timestamps(folder, options);
        self.folder.run(QUICK_STEP, job).await
    }

    /// Reads the files until none has changed meanwhile.
    async fn read(&self, mut before: Timestamps, known: &Known) -> Result<Fetched, Failure> {
        let options = self.options;
        let sync_cookie = known.sync_cookie.clone();
        let job = move |folder: &Path| {
            for _ in 0..ATTEMPTS {
                let texts = read_all(folder, options)?;
                if timestamps(folder, options)? == before {
                    let mut fetched = texts.entries()?;
                    fetched.sync_cookie = Some(before.sync_cookie(&sync_cookie));
                    return Ok(fetched);
                }
                std::thread::sleep(PAUSE);
                before = timestamps(folder, options)?;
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
        self.read(self.timestamps().await?, known)
            .await
            .map(Update::All)
    }

    async fn incremental_sync(&self, known: &Known) -> Result<Update, Failure> {
        let timestamps = self.timestamps().await?;
        if timestamps.need_sync(&known.sync_cookie) {
            self.read(timestamps, known).await.map(Update::All)
        } else {
            Ok(Update::None)
        }
    }

    async fn lookup(&self, key: &AccountKey, known: &Known) -> Result<Update, Failure> {
        let entries = lines::known_as(key, known);
        if entries.is_empty() {
            return self.incremental_sync(known).await;
        }
        // Files that have not changed may still lack this account, if the guard refused their last
        // reading.
        let mut fetched = self.read(self.timestamps().await?, known).await?;
        for entry in entries {
            let has_its_key = |other: Packed| other.key() == entry.key();
            if !fetched.entries.packed().any(has_its_key) {
                fetched.deleted.push(entry.key().to_vec());
            }
        }
        Ok(Update::All(fetched))
    }

    async fn watch(&self, notifier: &Notifier) -> Failure {
        let Err(failure) = watch::listen(&self.folder, notifier).await;
        failure
    }
}

/// The names of the automount maps in the folder, sorted.
fn automount_maps(folder: &Path) -> Result<Vec<String>, Failure> {
    let unlisted = |error| {
        Failure::rejected(format!(
            "cannot list the folder: {error}; let the daemon's user read it"
        ))
    };
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).map_err(unlisted)? {
        let entry = entry.map_err(unlisted)?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if automount::has_usual_name(name.as_bytes()) && entry.path().is_file() {
            names.push(name);
        }
    }
    names.sort();
    Ok(names)
}

/// Opens each file rather than asking by its path, since only that makes NFS drop the attributes it
/// has cached.
fn timestamps(folder: &Path, options: Options) -> Result<Timestamps, Failure> {
    let mut names = ["passwd", "group", "netgroup"].map(String::from).to_vec();
    if options.shadow {
        names.push("shadow".to_owned());
    }
    if options.automount {
        names.extend(automount_maps(folder)?);
    }
    let mut text = Vec::new();
    let mut newest = 0;
    for name in names {
        if let Some((_, file)) = open(folder, &name)? {
            let written = format!("{},{}", file.mtime(), file.mtime_nsec());
            let changed = format!("{},{}", file.ctime(), file.ctime_nsec());
            text.push(format!(
                "{name}={},{},{written},{changed}",
                file.ino(),
                file.size()
            ));
            newest = newest.max(file.ctime());
        }
    }
    Ok(Timestamps::new(text.join(" "), newest.cast_unsigned()))
}

fn read_all(folder: &Path, options: Options) -> Result<Texts, Failure> {
    let mut room = MAX_FETCH_BYTES as u64;
    let mut read = |name: &str| read(folder, name, &mut room);
    let mut texts = Texts {
        passwd: read("passwd")?,
        group: read("group")?,
        netgroup: read("netgroup")?,
        ..Texts::default()
    };
    if options.shadow {
        texts.shadow = Some(read("shadow")?);
    }
    if options.automount {
        for name in automount_maps(folder)? {
            let text = read(&name)?;
            texts.automount.push((name, text));
        }
    }
    Ok(texts)
}

/// `None` for an optional file that is absent.
fn open(folder: &Path, name: &str) -> Result<Option<(File, Metadata)>, Failure> {
    match File::open(folder.join(name)).and_then(|file| Ok((file.metadata()?, file))) {
        Ok((metadata, _)) if !metadata.is_file() => Err(Failure::rejected(format!(
            "{name} is not a regular file; put one in its place"
        ))),
        Ok((metadata, file)) => Ok(Some((file, metadata))),
        Err(error)
            if error.kind() == io::ErrorKind::NotFound && !matches!(name, "passwd" | "group") =>
        {
            Ok(None)
        }
        Err(error) => Err(unreadable(name, &error)),
    }
}

/// `room` is how many more bytes the files of one sync may take.
fn read(folder: &Path, name: &str, room: &mut u64) -> Result<Vec<u8>, Failure> {
    let Some((file, metadata)) = open(folder, name)? else {
        return Ok(Vec::new());
    };
    *room = room.checked_sub(metadata.size()).ok_or_else(|| {
        let limit = MAX_FETCH_BYTES >> 20;
        Failure::rejected(format!(
            "with {name}, the files are over the limit of {limit} MiB; shorten them"
        ))
    })?;
    let mut bytes = Vec::with_capacity(metadata.size() as usize);
    file.take(metadata.size())
        .read_to_end(&mut bytes)
        .map_err(|error| unreadable(name, &error))?;
    Ok(bytes)
}

fn unreadable(name: &str, error: &io::Error) -> Failure {
    match error.kind() {
        // At boot, the mount may be yet to come.
        io::ErrorKind::NotFound => Failure::unreachable(format!(
            "{name} is missing; the folder must hold passwd and group, so check `directory` and its mount"
        )),
        _ => Failure::rejected(format!(
            "cannot read {name}: {error}; let the daemon's user read it"
        )),
    }
}

#[cfg(test)]
mod tests;
