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
use nsswarm_proto::snapshot::{Header, Settings};

use crate::atomic::{self, TempFile};
use crate::files::{self, Stamp, base_path};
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

/// The live files that were last found right. They are not opened again while their stamps stay.
#[derive(Default)]
pub struct Checked {
    files: HashMap<PathBuf, (Content, [Option<Stamp>; 2])>,
    /// Whether a path has got another base since this was last cleared.
    pub has_replaced_base: bool,
}

/// A payload's id, the hash of its base, and the settings.
type Content = (PayloadId, blake3::Hash, Settings);

pub fn is_worth_mapping(base: &Base) -> bool {
    !base.is_mapped && base.bytes().len() >= WORTH_MAPPING
}

impl LiveFile {
    /// `None` if the files hold the payload already.
    pub fn prepare(
        &self,
        payload: &Payload,
        checked: &mut Checked,
    ) -> io::Result<Option<Prepared>> {
        let content = (payload.id, payload.base().hash, self.settings);
        let base = base_path(&self.path, checksum(payload.base().hash));
        let earlier = checked.files.get(&self.path);
        checked.has_replaced_base |= earlier.is_none_or(|((_, hash, _), _)| *hash != content.1);
        let mut stamps = [None; 2];
        if let Some((_, known)) = earlier.filter(|(known, _)| *known == content) {
            stamps = [&self.path, &base].map(|path| Stamp::of(path));
            if stamps == *known && !stamps.contains(&None) {
                return Ok(None);
            }
        }
        atomic::make_folder(self.path.parent().unwrap_or(&self.path))?;
        let prepared = self.prepare_anew(payload);
        if !matches!(prepared, Ok(None)) {
            stamps = [None; 2];
        }
        checked.files.insert(self.path.clone(), (content, stamps));
        prepared
    }

    fn prepare_anew(&self, payload: &Payload) -> io::Result<Option<Prepared>> {
        let on_base = checksum(payload.base().hash);
        let (base, base_header, is_new_base) = self.keep_base(payload.base())?;
        let is_current = |header: &Header| {
            !header.is_retired() && header.settings() == self.settings && payload.id == header.id()
        };
        let is_whole = payload.overlay().is_none() && is_current(&base_header);
        let is_in_place = |(file, header): (File, Header)| match is_whole {
            true => inode(&file) == inode(&base),
            false => is_current(&header) && header.base() == Some(on_base),
        };
        if !is_new_base && open(&self.path).is_some_and(is_in_place) {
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

    /// The base's file and its header, and whether it had to be written.
    fn keep_base(&self, base: &Arc<Base>) -> io::Result<(File, Header, bool)> {
        let path = base_path(&self.path, checksum(base.hash));
        if let Some((file, header)) = open(&path)
            && header.checksum() == checksum(base.hash)
            && !header.is_reclaimed()
        {
            return Ok((file, header, false));
        }
        base.assert_intact();
        let header = files::header_of_whole(base, self.settings);
        let temp = TempFile::write(&path, self.mode, &[header.bytes(), base.bytes()])?.owned()?;
        let file = temp.file().try_clone()?;
        temp.commit()?;
        Ok((file, header, true))
    }

    /// The same base, mapped from its file.
    pub fn map_base(&self, base: &Arc<Base>) -> io::Result<Arc<Base>> {
        let (file, ..) = self.keep_base(base)?;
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

fn inode(file: &File) -> Option<u64> {
    Some(file.metadata().ok()?.ino())
}

/// The bases in a folder that neither a live file nor the daemon needs, each with the name of the
/// file that it was for.
pub fn unused_bases(folder: &Path) -> Vec<(PathBuf, PathBuf)> {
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
        if is_base && !is_claimed() && !is_needed() {
            unused.push((path, top));
        }
    }
    unused
}
