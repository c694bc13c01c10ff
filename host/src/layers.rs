//! Writes a payload as live files: its base, and at the path its overlay.
//!
//! A base is named after the path and its own checksum. While a payload has no overlay, the path
//! is a second name of that file, so that a lookup opens only one.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nsswarm_core::{Base, Payload, PayloadId, checksum};
use nsswarm_proto::snapshot::{HEADER_SIZE, Header, Settings};

use crate::atomic::{self, TempFile};
use crate::files::{self, FileVersion, base_path};
use crate::mapped::{self, Claim, Mapped};

/// A smaller base stays in the daemon's own memory.
const WORTH_MAPPING: usize = 1 << 20;

/// Where and how one payload is published.
#[derive(Clone)]
pub struct LiveFile {
    pub path: PathBuf,
    pub mode: u32,
    pub settings: Settings,
}

/// The next file for a path, whose base is in place.
pub struct Prepared {
    pub top: TempFile,
    pub base: File,
    _claim: Claim,
}

/// The live files that were last found right. They are not opened again until they are touched.
#[derive(Default)]
pub struct KnownFiles {
    by_path: HashMap<PathBuf, Known>,
    /// Whether a base may be left that no file needs. Whoever removes those clears this.
    pub has_replaced_base: bool,
}

#[derive(Clone, Copy, PartialEq)]
struct Known {
    id: PayloadId,
    base_hash: blake3::Hash,
    settings: Settings,
    /// The file at the path, as it was before it was found right. `None` if it had to be written.
    top: Option<FileVersion>,
    base: Option<FileVersion>,
}

/// The file of a base.
struct BaseFile {
    file: File,
    header: Header,
    was_written: bool,
}

pub fn is_worth_mapping(base: &Base) -> bool {
    !base.is_mapped && base.bytes().len() >= WORTH_MAPPING
}

impl LiveFile {
    /// `None` if the files hold the payload already.
    pub fn prepare(
        &self,
        payload: &Payload,
        known: &mut KnownFiles,
    ) -> io::Result<Option<Prepared>> {
        let base_hash = payload.base().hash;
        let base_path = base_path(&self.path, checksum(base_hash));
        let mut found = Known {
            id: payload.id,
            base_hash,
            settings: self.settings,
            top: FileVersion::of(&self.path),
            base: FileVersion::of(&base_path),
        };
        let earlier = known.by_path.get(&self.path).copied();
        if earlier == Some(found) && found.top.and(found.base).is_some() {
            return Ok(None);
        }
        let on_same_base = earlier.filter(|it| it.base_hash == base_hash);
        known.has_replaced_base |= on_same_base.is_none();
        if on_same_base.is_none_or(|it| it.base != found.base) {
            remove_if_damaged(&base_path, payload.base())?;
        }
        atomic::make_folder(self.path.parent().unwrap_or(&self.path))?;
        let is_outdated = earlier.is_some_and(|it| it.id != found.id && it.top == found.top);
        let prepared = self.prepare_anew(payload, is_outdated);
        if !matches!(prepared, Ok(None)) {
            found.top = None;
        }
        known.by_path.insert(self.path.clone(), found);
        prepared
    }

    /// With `is_outdated`, the file at the path is known to have another payload.
    fn prepare_anew(&self, payload: &Payload, is_outdated: bool) -> io::Result<Option<Prepared>> {
        let on_base = checksum(payload.base().hash);
        let BaseFile {
            file: base,
            header: base_header,
            was_written,
        } = self.keep_base(payload.base())?;
        let is_current = |header: &Header| {
            !header.is_retired() && header.settings() == self.settings && payload.id == header.id()
        };
        let is_whole = payload.overlay().is_none() && is_current(&base_header);
        let is_in_place = |(file, header): (File, Header)| match is_whole {
            true => inode(&file) == inode(&base),
            false => is_current(&header) && header.base() == Some(on_base),
        };
        if !was_written && !is_outdated && open(&self.path).is_some_and(is_in_place) {
            return Ok(None);
        }
        let _claim = Claim::on(&base)?;
        let top = match payload.overlay() {
            _ if is_whole => TempFile::link(&self.path, &base_path(&self.path, on_base))?,
            Some(overlay) => self.write_overlay(payload, overlay)?,
            None => self.write_overlay(payload, &payload.empty_overlay())?,
        };
        Ok(Some(Prepared { top, base, _claim }))
    }

    fn write_overlay(&self, payload: &Payload, overlay: &[u8]) -> io::Result<TempFile> {
        let own = checksum(blake3::hash(overlay));
        let header = Header::new(self.settings, overlay.len(), payload.id.into(), own);
        let header = header.over(checksum(payload.base().hash));
        TempFile::write(&self.path, self.mode, &[header.bytes(), overlay])?.owned()
    }

    /// Writes the base's file, unless it is there.
    fn keep_base(&self, base: &Arc<Base>) -> io::Result<BaseFile> {
        let path = base_path(&self.path, checksum(base.hash));
        if let Some((file, header)) = open(&path)
            && header.checksum() == checksum(base.hash)
            && !header.is_reclaimed()
        {
            return Ok(BaseFile {
                file,
                header,
                was_written: false,
            });
        }
        base.assert_intact();
        let header = files::header_of_whole(base, self.settings);
        let temp = TempFile::write(&path, self.mode, &[header.bytes(), base.bytes()])?.owned()?;
        let file = temp.file().try_clone()?;
        temp.commit()?;
        Ok(BaseFile {
            file,
            header,
            was_written: true,
        })
    }

    /// The same base, mapped from its file.
    pub fn map_base(&self, base: &Arc<Base>) -> io::Result<Arc<Base>> {
        let file = self.keep_base(base)?.file;
        match Base::mapped(Mapped::of(&file)?) {
            Ok(mapped) if mapped.hash == base.hash => Ok(Arc::new(mapped)),
            _ => {
                files::remove(&base_path(&self.path, checksum(base.hash)))?;
                Err(io::Error::other("it is damaged"))
            }
        }
    }

    /// Folds the payload straight into a new base's file, and maps that.
    pub fn fold(&self, payload: &Payload) -> io::Result<Arc<Base>> {
        payload.base().assert_intact();
        let assembly = payload.folding();
        let plan = assembly.plan().map_err(|_| io::ErrorKind::FileTooLarge)?;
        let temp = TempFile::write(&self.path, self.mode, &[])?.owned()?;
        mapped::fill(temp.file(), plan.size(), |zeros| plan.write(zeros))?;
        let base = Arc::new(Base::mapped(Mapped::of(temp.file())?).map_err(io::Error::other)?);
        let header = files::header_of_whole(&base, self.settings);
        temp.file().write_all_at(header.bytes(), 0)?;
        temp.commit_as(&base_path(&self.path, checksum(base.hash)))?;
        Ok(base)
    }
}

/// The file and its header, if a module would take them.
fn open(path: &Path) -> Option<(File, Header)> {
    let (file, header) = files::open_with_header(path).ok()??;
    let owner = |about: io::Result<fs::Metadata>| about.map(|about| about.uid()).ok();
    (owner(file.metadata()) == owner(fs::metadata(path.parent()?))).then_some((file, header))
}

/// Compares the file of a small base with the daemon's own copy. A large one is checked when it is
/// mapped, and there is no other copy from then on.
fn remove_if_damaged(path: &Path, base: &Base) -> io::Result<()> {
    if base.bytes().len() < WORTH_MAPPING
        && let Some((file, _)) = open(path)
    {
        let mut bytes = vec![0; base.bytes().len()];
        if file.read_exact_at(&mut bytes, HEADER_SIZE as u64).is_err() || bytes != base.bytes() {
            files::remove(path)?;
        }
    }
    Ok(())
}

fn inode(file: &File) -> Option<u64> {
    Some(file.metadata().ok()?.ino())
}

/// A base that no live file names.
pub struct UnusedBase {
    pub path: PathBuf,
    /// The live file that it was for.
    pub used_for: PathBuf,
    /// Whether the daemon still maps it, or is about to name it.
    pub is_claimed: bool,
}

pub fn unused_bases(folder: &Path) -> Vec<UnusedBase> {
    let mut unused = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let path = entry.path();
        let top = path.with_extension("");
        let is_base = path.extension().is_some_and(|it| {
            it.len() == 32 && it.as_encoded_bytes().iter().all(u8::is_ascii_hexdigit)
        });
        let is_needed = || match files::open_with_header(&top) {
            Ok(Some((_, header))) => {
                path == base_path(&top, header.base().unwrap_or(header.checksum()))
            }
            Ok(None) => false,
            // It may only be out of descriptors.
            Err(error) => error.is::<io::Error>(),
        };
        let is_claimed = || {
            entry
                .metadata()
                .is_ok_and(|it| mapped::is_claimed(it.ino()))
        };
        // The claim is read first, since it ends only once the live file names the base.
        let is_claimed = is_base && is_claimed();
        if is_base && !is_needed() {
            unused.push(UnusedBase {
                path,
                used_for: top,
                is_claimed,
            });
        }
    }
    unused
}
