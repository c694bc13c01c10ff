//! The cluster's own accounts: the files `*.toml` in one folder. They are read together, and if one
//! is broken, nothing is taken.

mod entries;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nsswarm_core::config::site::SiteFile;
use nsswarm_core::config::{Config, SITE_FOLDER};
use nsswarm_core::text::printable;
use nsswarm_core::{AccountKey, Failure, Fetched, Update};

use self::entries::Collector;
use crate::files::watch;
use crate::net::mount::Folder;
use crate::net::tcp::SLOW_STEP;
use crate::notifier::Notifier;
use crate::{Known, Server};

/// The most that the files may hold together. That is over 100,000 users.
const MAX_BYTES: u64 = 16 << 20;
const MOST_IGNORED_NAMED: usize = 10;
/// The endings of the copies that editors, package managers and `nsswarm init` leave, and of files
/// that are put aside on purpose.
const BACKUPS: &str = "~ # .bak .old .orig .save .swp .tmp .disabled .rpmnew .rpmorig .rpmsave \
                       .dpkg-dist .dpkg-new .dpkg-old .dpkg-tmp";

pub(crate) fn servers(config: &Config) -> Vec<Arc<dyn Server>> {
    vec![Arc::new(Site {
        folder: Folder::new(Path::new(SITE_FOLDER)),
        config: Arc::new(config.clone()),
    })]
}

struct Site {
    folder: Folder,
    config: Arc<Config>,
}

#[async_trait::async_trait]
impl Server for Site {
    fn label(&self) -> &str {
        SITE_FOLDER
    }

    async fn full_sync(&self, _: &Known, _force: bool) -> Result<Update, Failure> {
        let config = Arc::clone(&self.config);
        let fetched = self
            .folder
            .run(SLOW_STEP, move |folder: &Path| read(folder, &config));
        fetched.await.map(Update::Full)
    }

    async fn incremental_sync(&self, known: &Known) -> Result<Update, Failure> {
        self.full_sync(known, false).await
    }

    async fn lookup(&self, _: &AccountKey, known: &Known) -> Result<Update, Failure> {
        self.full_sync(known, false).await
    }

    async fn watch(&self, notifier: &Notifier) -> Failure {
        let Err(failure) = watch::listen(&self.folder, is_read, notifier).await;
        failure
    }
}

fn is_read(name: &[u8]) -> bool {
    name.ends_with(b".toml") && !name.starts_with(b".")
}

/// Whether a file that is not read is hidden or a backup, and so needs no warning.
fn is_put_aside(name: &[u8]) -> bool {
    let mut endings = BACKUPS.split(' ');
    name.starts_with(b".") || endings.any(|ending| name.ends_with(ending.as_bytes()))
}

/// The files that are read, as far as the folder can be listed.
pub fn files() -> Vec<PathBuf> {
    let folder = Path::new(SITE_FOLDER);
    let mut names = names(folder).unwrap_or_default();
    names.retain(|name| is_read(name.as_encoded_bytes()));
    names.iter().map(|name| folder.join(name)).collect()
}

/// What a bundle node must say if it has such files.
pub fn ignored_on_bundle_node() -> Option<String> {
    let warning =
        format!("a bundle node does not read {SITE_FOLDER}; move those files to its head");
    (!files().is_empty()).then_some(warning)
}

/// The entries in the folder's files. A folder that is absent has none.
pub fn read(folder: &Path, config: &Config) -> Result<Fetched, Failure> {
    let mut collector = Collector::new(config);
    let mut room = MAX_BYTES;
    let mut warnings = Vec::new();
    for name in names(folder).map_err(|error| unreadable("the folder", &error))? {
        let path = folder.join(&name);
        if !is_read(name.as_encoded_bytes()) {
            let path = printable(path.as_os_str().as_encoded_bytes());
            warnings.push(format!(
                "{path} is ignored, since only files named *.toml are read; rename or remove it"
            ));
            continue;
        }
        let name = printable(name.as_encoded_bytes());
        let bytes = read_file(&path, &mut room).map_err(|error| unreadable(&name, &error))?;
        let added = SiteFile::decode(&bytes).and_then(|file| collector.add(&path, &file));
        added.map_err(|error| Failure::rejected(format!("{name}: {error:#}")))?;
    }
    let mut fetched = collector.finish();
    fetched
        .warnings
        .extend(warnings.into_iter().take(MOST_IGNORED_NAMED));
    Ok(fetched)
}

fn names(folder: &Path) -> io::Result<Vec<std::ffi::OsString>> {
    let mut names = Vec::new();
    match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && !folder.is_symlink() => {}
        listing => {
            for entry in listing? {
                names.push(entry?.file_name());
            }
        }
    }
    names.retain(|name| !is_put_aside(name.as_encoded_bytes()));
    names.sort();
    Ok(names)
}

fn read_file(path: &Path, room: &mut u64) -> io::Result<Vec<u8>> {
    let about = fs::metadata(path)?;
    if !about.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let too_large = || {
        io::Error::other(format!(
            "the files are over the limit of {} MiB",
            MAX_BYTES >> 20
        ))
    };
    *room = room.checked_sub(about.len()).ok_or_else(too_large)?;
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn unreadable(what: &str, error: &io::Error) -> Failure {
    let cure = match error.kind() {
        io::ErrorKind::PermissionDenied => "let the daemon's user read it",
        _ => "mend it, or remove it",
    };
    Failure::rejected(format!("cannot read {what}: {error}; {cure}"))
}
