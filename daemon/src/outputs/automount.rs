//! Writes the automount maps of an edition as plain files for autofs.
//!
//! autofs notices a changed indirect map at its next use. For a master map or a direct map it needs
//! SIGHUP, which the daemon may not send. So the daemon leaves a file in the live folder, and a
//! systemd path unit does that.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use anyhow::{Context, ensure};
use nsswarm_core::automount::{self, MASTER, Reference};
use nsswarm_core::config::Config;
use nsswarm_core::{Payload, PayloadId, Sidecar, kinds, paths};
use nsswarm_host::atomic::{self, TempFile};
use nsswarm_proto::Section;

use crate::node::Publication;

/// What follows the cause when the maps cannot be written.
pub(crate) const CURE: &str =
    "give the automount maps a folder of their own that the daemon's user can write to";

/// Each of our files begins with this. A file that does not is never replaced or removed.
const HEADER: &[u8] = b"# Written by nsswarm from the directory. Edits here are lost.\n";
/// The file in the live folder that asks for a reload of autofs. `nsswarm-autofs.path` names it
/// too.
const RELOAD_REQUEST: &str = "reload-autofs";

/// What was written last.
pub(crate) struct Written {
    config: Arc<Config>,
    sidecar: PayloadId,
    paths: Vec<PathBuf>,
}

/// The output that keeps `[automount] directory` up to date. Without that table, or without maps in
/// the edition, it leaves the files as they are, since autofs may still be reading them.
pub(crate) fn write(last: &mut Option<Written>, publication: &Publication) -> anyhow::Result<()> {
    let edition = publication.edition.as_ref();
    let sidecar = edition.and_then(|edition| edition.sidecar(Sidecar::Automount));
    let (Some(settings), Some(sidecar)) = (&publication.config.automount, sidecar) else {
        return Ok(());
    };
    // A reload writes the files again, since the node's own maps may have changed too.
    if let Some(last) = last
        && last.sidecar == sidecar.id
        && Arc::ptr_eq(&last.config, &publication.config)
        && last.paths.iter().all(|path| path.exists())
    {
        return Ok(());
    }
    *last = None;
    let folder = &settings.directory;
    let files = render(folder, sidecar);
    let mut needs_reload = false;
    let outcome = write_folder(folder, &files, &mut needs_reload);
    if needs_reload {
        let request = paths::live_folder().join(RELOAD_REQUEST);
        let asked = TempFile::write(&request, atomic::PUBLIC, &[]).and_then(TempFile::commit);
        asked.with_context(|| cannot_write(&request))?;
    }
    outcome?;
    *last = Some(Written {
        config: Arc::clone(&publication.config),
        sidecar: sidecar.id,
        paths: files.keys().map(|name| folder.join(name)).collect(),
    });
    Ok(())
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// The text of each file, by its name.
type Files = BTreeMap<String, Vec<u8>>;

fn render(folder: &Path, sidecar: &Payload) -> Files {
    let mut maps = BTreeMap::new();
    for record in sidecar.records(Section::Automount) {
        if automount::is_map_name(record.name()) {
            maps.insert(String::from_utf8_lossy(record.name()).into_owned(), record);
        }
    }
    let served: Vec<&str> = maps.keys().map(String::as_str).collect();
    let mut references = References {
        folder,
        served: &served,
        named: BTreeSet::new(),
    };
    let mut files = BTreeMap::new();
    for (name, &record) in &maps {
        let mut text = HEADER.to_vec();
        for line in kinds::automount::lines(record) {
            text.extend(line.render(|reference| references.spell(reference)));
        }
        files.insert(name.clone(), text);
    }
    // The node's own master map includes ours by this name, whatever the directory calls it.
    let master = automount::find_map(MASTER, &served).map_or(HEADER, |name| &files[name]);
    files.insert(MASTER.to_owned(), master.to_vec());
    // A map that is named and has no lines is an empty file, so that autofs serves it once it has
    // some.
    for name in references.named {
        files.entry(name).or_insert_with(|| HEADER.to_vec());
    }
    files
}

/// Turns the ways in which the directory names a map into paths on this node.
struct References<'a> {
    folder: &'a Path,
    served: &'a [&'a str],
    /// The files in our folder that some line leads to.
    named: BTreeSet<String>,
}

impl References<'_> {
    fn spell(&mut self, reference: &Reference) -> String {
        let path = match reference {
            Reference::BuiltIn(name) => return (*name).to_owned(),
            Reference::File(path) => path.into(),
            Reference::Name(name) => self.of_the_node(name).unwrap_or_else(|| self.ours(name)),
            Reference::Directory(name) => self.ours(name),
        };
        automount::file_reference(&path)
    }

    /// The node's own map of this name, which autofs asks before the directory's. `enable` makes it
    /// include ours.
    fn of_the_node(&self, name: &str) -> Option<PathBuf> {
        let may_be_local = automount::has_usual_name(name.as_bytes())
            || automount::find_map(name, self.served).is_none();
        let path = Path::new("/etc").join(name);
        (may_be_local && path.is_file()).then_some(path)
    }

    fn ours(&mut self, name: &str) -> PathBuf {
        let name = automount::find_map(name, self.served).unwrap_or(name);
        self.named.insert(name.to_owned());
        self.folder.join(name)
    }
}

/// Sets `needs_reload` once anything has changed that autofs does not notice by itself.
fn write_folder(folder: &Path, files: &Files, needs_reload: &mut bool) -> anyhow::Result<()> {
    make_folder(folder).with_context(|| cannot_write(folder))?;
    // A master map comes after the maps that it leads to.
    let mut in_order = Vec::from_iter(files);
    in_order.sort_by_key(|(name, _)| automount::is_master(name.as_bytes()));
    for (name, text) in in_order {
        let path = folder.join(name);
        let old = fs::read(&path).ok();
        let is_ours = |old: &Vec<u8>| old.is_empty() || old.starts_with(HEADER);
        ensure!(
            old.as_ref().is_none_or(is_ours),
            "{} was not written by nsswarm, and is not replaced",
            path.display()
        );
        if old.as_ref() != Some(text) {
            replace(&path, text).with_context(|| cannot_write(&path))?;
            *needs_reload |= old.is_none_or(|old| has_mount_points(&old)) || has_mount_points(text);
        }
    }
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let name = path.file_name().and_then(|name| name.to_str());
        if name.is_none_or(|name| !files.contains_key(name))
            && path.is_file()
            && fs::read(&path).is_ok_and(|text| text.starts_with(HEADER))
        {
            fs::remove_file(&path).with_context(|| cannot_write(&path))?;
            *needs_reload = true;
        }
    }
    Ok(())
}

/// A folder that a daemon run by root makes must still suit the packaged one, so it goes to its
/// parent's owner.
fn make_folder(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    atomic::make_folder(folder)?;
    // An unprivileged daemon cannot give it away, and need not.
    let _ = atomic::give_to_folders_owner(&fs::File::open(folder)?, folder);
    Ok(())
}

/// Whether this is a master map or a direct map with some lines. Their keys are absolute paths.
fn has_mount_points(text: &[u8]) -> bool {
    text.split(|&byte| byte == b'\n')
        .any(|line| matches!(line, [b'/', ..] | [b'"', b'/', ..]))
}

fn replace(path: &Path, text: &[u8]) -> io::Result<()> {
    let temp_file = TempFile::write(path, atomic::PUBLIC, &[text])?;
    // autofs reads a map again only if its time is in a later second than the last reading.
    let next_second = SystemTime::now() + Duration::from_secs(1);
    temp_file.file().set_modified(next_second)?;
    temp_file.commit_durably(true)
}
