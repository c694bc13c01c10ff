//! The `files` source: a folder with passwd and group, and perhaps shadow and netgroup.

mod parse;

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::blocking::Folder;
use super::net::{QUICK_STEP, SLOW_STEP};
use super::stamps::Stamps;
use super::{Failure, Fetched, Held, Key, MAX_FETCH_BYTES, Server, Update};
use crate::config;

const ATTEMPTS: u32 = 5;
const PAUSE: Duration = Duration::from_millis(50);

pub fn servers(config: &config::Files, shadow: bool) -> anyhow::Result<Vec<Arc<dyn Server>>> {
    let label = config.directory.display().to_string();
    Ok(vec![Arc::new(Files { label, folder: Folder::new(&config.directory), shadow })])
}

struct Files {
    label: String,
    folder: Folder,
    shadow: bool,
}

impl Files {
    async fn stamps(&self) -> Result<Stamps, Failure> {
        let shadow = self.shadow;
        self.folder.run(QUICK_STEP, move |folder| stamps(folder, shadow)).await
    }

    async fn read(&self, mut before: Stamps, held: &Held) -> Result<Update, Failure> {
        let (shadow, marker) = (self.shadow, held.marker.clone());
        let job = move |folder: &Path| {
            for _ in 0..ATTEMPTS {
                let texts = parse::Texts {
                    passwd: read(folder, "passwd")?,
                    group: read(folder, "group")?,
                    netgroup: read(folder, "netgroup")?,
                    shadow: shadow.then(|| read(folder, "shadow")).transpose()?,
                };
                if stamps(folder, shadow)? == before {
                    return Ok(Update::All(Fetched { marker: Some(before.marker(&marker)), ..texts.entries()? }));
                }
                std::thread::sleep(PAUSE);
                before = stamps(folder, shadow)?;
            }
            Err(Failure::busy("the files keep changing while they are read; write each anew and rename it into place"))
        };
        self.folder.run(SLOW_STEP, job).await
    }
}

#[async_trait::async_trait]
impl Server for Files {
    fn label(&self) -> &str {
        &self.label
    }

    async fn fetch(&self, held: &Held, _force: bool) -> Result<Update, Failure> {
        self.read(self.stamps().await?, held).await
    }

    async fn check(&self, held: &Held) -> Result<Update, Failure> {
        let stamps = self.stamps().await?;
        if stamps.call_for_fetch(&held.marker) { self.read(stamps, held).await } else { Ok(Update::None) }
    }

    async fn find(&self, _key: &Key, held: &Held) -> Result<Update, Failure> {
        self.check(held).await
    }
}

/// Opens each file rather than asking by its path, since only that makes NFS drop the attributes it has cached.
fn stamps(folder: &Path, shadow: bool) -> Result<Stamps, Failure> {
    let (mut text, mut newest) = (Vec::new(), 0);
    for name in ["passwd", "group", "netgroup"].into_iter().chain(shadow.then_some("shadow")) {
        if let Some((_, file)) = open(folder, name)? {
            let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
            text.push(format!(
                "{name}={},{},{}",
                file.ino(),
                file.size(),
                times.map(|time| time.to_string()).join(",")
            ));
            newest = newest.max(file.ctime());
        }
    }
    Ok(Stamps::new(text.join(" "), newest.cast_unsigned()))
}

/// `None` for an optional file that is absent.
fn open(folder: &Path, name: &str) -> Result<Option<(File, Metadata)>, Failure> {
    match File::open(folder.join(name)).and_then(|file| Ok((file.metadata()?, file))) {
        Ok((metadata, _)) if !metadata.is_file() => {
            Err(Failure::rejected(format!("{name} is not a regular file; put one in its place")))
        }
        Ok((metadata, _)) if metadata.size() > MAX_FETCH_BYTES as u64 => {
            Err(Failure::rejected(format!("{name} is over the limit of {} MiB; shorten it", MAX_FETCH_BYTES >> 20)))
        }
        Ok((metadata, file)) => Ok(Some((file, metadata))),
        Err(error) if error.kind() == io::ErrorKind::NotFound && matches!(name, "shadow" | "netgroup") => Ok(None),
        Err(error) => Err(unreadable(name, &error)),
    }
}

fn read(folder: &Path, name: &str) -> Result<Vec<u8>, Failure> {
    let Some((file, metadata)) = open(folder, name)? else { return Ok(Vec::new()) };
    let mut bytes = Vec::with_capacity(metadata.size() as usize);
    file.take(metadata.size()).read_to_end(&mut bytes).map_err(|error| unreadable(name, &error))?;
    Ok(bytes)
}

fn unreadable(name: &str, error: &io::Error) -> Failure {
    match error.kind() {
        // At boot, the mount may be yet to come.
        io::ErrorKind::NotFound => Failure::unreachable(format!(
            "{name} is missing; the folder must hold passwd and group, so check `directory` and its mount"
        )),
        _ => Failure::rejected(format!("cannot read {name}: {error}; let the daemon's user read it")),
    }
}

#[cfg(test)]
mod tests;
