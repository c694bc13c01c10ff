//! The head's side: writes bundles into a folder.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::anyhow;

use super::keys::SigningKey;
use super::manifest::{self, Manifest};
use super::payload::{self, Payload};
use crate::config;

/// How long a payload outlives the last manifest that named it: time for a slow reader, a cache and a mirror.
pub const GRACE: Duration = Duration::from_mins(30);
const UNFINISHED: &str = ".nsswarm-";
/// In milliseconds. A signed time further ahead than this stems from a wrong clock, and is not carried on.
const MAX_LEAD: u64 = 10_000;

/// Its only state is the folder, so it mends whatever was removed or damaged there.
pub struct Publisher {
    directory: PathBuf,
    key: SigningKey,
}

impl Publisher {
    /// Reads the key. It leaves the folder alone, since that may be on a hung mount.
    pub fn new(config: &config::Publish) -> anyhow::Result<Self> {
        Ok(Self { directory: config.directory.clone(), key: SigningKey::load(&config.signing_key_file)? })
    }

    /// Publishes `payload`, whose hash is `id`, as having been current at `checked`. Blocks.
    pub fn publish(&self, payload: &[u8], id: &[u8; 32], checked: SystemTime) -> anyhow::Result<()> {
        self.write_bundle(payload, blake3::Hash::from_bytes(*id), manifest::milliseconds(checked)).map_err(|error| {
            let folder = self.directory.display();
            anyhow!("cannot publish to {folder}: {error}; it must have room, and be writable by the daemon's user")
        })
    }

    fn write_bundle(&self, bytes: &[u8], id: blake3::Hash, mut checked: u64) -> io::Result<()> {
        if !self.directory.exists() {
            fs::create_dir_all(&self.directory)?;
            fs::set_permissions(&self.directory, Permissions::from_mode(0o755))?;
        }
        let read = |name: &str| fs::read(self.directory.join(name)).unwrap_or_default();
        let previous = Manifest::verify(&read(manifest::FILE_NAME), &self.key.public()).ok();
        let same = previous.as_ref().and_then(|previous| previous.payload().ok()).filter(|payload| payload.id == id);
        // A miss on the head makes a new snapshot with no new check. Nodes must still see it as the later one.
        if let Some(previous) = &previous
            && (checked..checked + MAX_LEAD).contains(&previous.checked)
        {
            checked = previous.checked + u64::from(same.is_none());
        }
        let payload = match same.filter(|payload| payload.verify(&read(&payload.file_name())).is_ok()) {
            Some(intact) => intact.clone(),
            None => {
                let (payload, file) = Payload::pack(bytes, id)?;
                // A full disk may have room once the old files are gone.
                self.prune(previous.as_ref());
                self.write(&payload.file_name(), &file)?;
                payload
            }
        };
        let manifest = Manifest { checked, payloads: vec![payload] };
        if previous.as_ref() != Some(&manifest) {
            self.write(manifest::FILE_NAME, manifest.sign(&self.key).as_bytes())?;
        }
        self.prune(Some(&manifest));
        Ok(())
    }

    fn write(&self, name: &str, content: &[u8]) -> io::Result<()> {
        // tempfile's errors hold its random name, which would make each repeat of a failure look new to the log.
        let mut file =
            tempfile::Builder::new().prefix(UNFINISHED).tempfile_in(&self.directory).map_err(|it| it.kind())?;
        file.as_file_mut().write_all(content)?;
        // Who may read a bundle is for the folder's mode to say, whatever our umask.
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        file.as_file().sync_all()?;
        // Web servers make the ETag from this time, so it must not lag behind the rename by a slow sync.
        let _ = file.as_file().set_modified(SystemTime::now());
        file.persist(self.directory.join(name))?;
        // Some network file systems cannot sync a folder.
        let _ = fs::File::open(&self.directory).and_then(|folder| folder.sync_all());
        Ok(())
    }

    /// A payload went out of use when the next one was written. Files that are not ours are left alone.
    fn prune(&self, current: Option<&Manifest>) {
        let in_use: Vec<_> = current.iter().flat_map(|manifest| &manifest.payloads).map(Payload::file_name).collect();
        let is_old = |time: SystemTime| time.elapsed().is_ok_and(|age| age > GRACE);
        let (mut payloads, mut doomed) = (Vec::new(), Vec::new());
        for entry in fs::read_dir(&self.directory).into_iter().flatten().flatten() {
            let written = entry.metadata().and_then(|file| file.modified());
            let (Ok(name), Ok(written)) = (entry.file_name().into_string(), written) else { continue };
            if payload::is_file_name(&name) {
                payloads.push((in_use.contains(&name), written, name));
            } else if name.starts_with(UNFINISHED) && is_old(written) {
                doomed.push(name);
            }
        }
        payloads.sort();
        let replaced = payloads.iter().zip(payloads.iter().skip(1));
        doomed.extend(replaced.filter(|(old, next)| !old.0 && is_old(next.1)).map(|(old, _)| old.2.clone()));
        for path in doomed.iter().map(|name| self.directory.join(name)) {
            if let Err(error) = fs::remove_file(&path) {
                tracing::warn!("cannot remove {}: {error}; remove it by hand", path.display());
            }
        }
    }
}
