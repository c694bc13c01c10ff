//! Publishes one payload as a base and the patches since.
//!
//! A change adds a patch. When the patches have grown long, a chore packs a new base.

use std::io;
use std::sync::Arc;

use anyhow::Context;
use nsswarm_core::{Payload, PayloadDelta, Sidecar, Trail};

use super::chain::Checker;
use super::patch::{self, Patch};
use super::payload::{Link, Packing, PayloadFile};
use crate::chore::Chore;
use crate::folder::one_piece;

/// A smaller payload gets a new base with each change, which costs about as much as its patch.
const LARGE_PAYLOAD: usize = 256 << 10;
/// A new base is due when a node that has nothing would need so many patches.
const LONG_CHAIN: usize = 48;
/// So many small patches in a row are gathered into one, which keeps the chain short.
const GATHERED_PATCHES: usize = 16;
const SMALL_PATCH: u64 = 2 << 10;

type PackedBase = (PayloadFile, Vec<u8>);

/// What a head remembers of one payload.
#[derive(Default)]
pub(super) struct Series {
    /// The payload published last, which saves unpacking it to make the next patch.
    published: Option<Arc<Payload>>,
    next_base: Option<Chore<io::Result<PackedBase>>>,
}

/// One payload of a bundle that is being written.
pub(super) struct NextPayload<'a> {
    pub sidecar: Option<Sidecar>,
    pub payload: &'a Arc<Payload>,
    /// What the manifest in the folder says of it.
    pub before: Option<&'a PayloadFile>,
    pub trail: &'a Trail,
}

impl Series {
    /// Writes what the folder lacks, and gives the payload's line of the manifest.
    pub(super) fn write(
        &mut self,
        next: &NextPayload,
        files: &mut Checker,
    ) -> io::Result<PayloadFile> {
        let NextPayload {
            sidecar, payload, ..
        } = *next;
        let is_large = payload.size() >= LARGE_PAYLOAD;
        let mut patched = next.before.cloned();
        let mut is_change = false;
        if let Some(file) = patched.as_mut().filter(|file| file.id != payload.id) {
            file.patch = match self.delta(next, file, files) {
                Ok(delta) => write_patch(delta, file, files)?,
                Err(error) => {
                    tracing::info!("nodes will fetch this bundle whole: {error:#}");
                    None
                }
            };
            file.id = payload.id;
            is_change = true;
        }
        let patch = patched.as_ref().and_then(|file| file.patch);
        if let Some(packed) = self.next_base.as_ref().and_then(Chore::result) {
            self.next_base = None;
            let base = write_base(packed?, files)?;
            let id = payload.id;
            let rebased = PayloadFile { id, patch, ..base };
            patched = files.chain(&rebased).map(|_| rebased).or(patched);
        }

        let patched = patched.filter(|_| is_large || !is_change);
        let file = match patched.and_then(|file| Some((files.chain(&file)?, file))) {
            Some((chain, file)) => {
                let size: u64 = chain.iter().map(|link| link.size).sum();
                let is_long = chain.len() >= LONG_CHAIN || size > patch::budget(&file) / 2;
                if is_long && self.next_base.is_none() {
                    let (payload, cipher) = (Arc::clone(payload), files.cipher);
                    let pack = move || PayloadFile::pack(sidecar, &payload, Packing::Quick, cipher);
                    self.next_base = Chore::start("pack", pack);
                }
                file
            }
            None => {
                let packing = match is_large && is_change {
                    true => Packing::Quick,
                    false => Packing::Tight,
                };
                let packed = PayloadFile::pack(sidecar, payload, packing, files.cipher)?;
                PayloadFile {
                    patch,
                    ..write_base(packed, files)?
                }
            }
        };
        self.published = Some(Arc::clone(payload));
        Ok(file)
    }

    /// The delta from what the folder has to the new payload.
    fn delta(
        &self,
        next: &NextPayload,
        before: &PayloadFile,
        files: &mut Checker,
    ) -> anyhow::Result<PayloadDelta> {
        let old = match self.published.clone().filter(|it| it.id == before.id) {
            Some(published) => published,
            None => read_back(before, files).context("the folder's earlier files are damaged")?,
        };
        Ok(next.trail.delta(next.sidecar, &old, next.payload))
    }
}

/// The payload that the folder's files make.
fn read_back(file: &PayloadFile, files: &mut Checker) -> Option<Arc<Payload>> {
    let base = file
        .unpack(&files.content(file.whole, &file.file_name())?)
        .ok()?;
    let mut steps = Vec::new();
    for link in files.chain(file)?.into_iter().rev() {
        steps.extend(files.patch(link, &file.name_of_patch(link))?.steps);
    }
    let first = steps
        .iter()
        .rposition(|step| step.start_id() == Some(base.id));
    let since_base = Vec::from_iter(&steps[first.unwrap_or(0)..]);
    PayloadDelta::apply(Some(&Arc::new(base)), &since_base).ok()?
}

fn write(name: &str, content: &[u8], files: &Checker) -> io::Result<()> {
    files.folder.write(name, one_piece(content))
}

fn write_base((file, content): PackedBase, files: &mut Checker) -> io::Result<PayloadFile> {
    write(&file.file_name(), &content, files)?;
    files.trust(file.file_name());
    Ok(file)
}

/// Writes the patch that goes on from `before` with this delta, unless it is not worth reading.
fn write_patch(
    delta: PayloadDelta,
    before: &PayloadFile,
    files: &mut Checker,
) -> io::Result<Option<Link>> {
    let chain = files.chain(before).unwrap_or_default();
    let read = |link: Link| Some((link, files.patch(link, &before.name_of_patch(link))?));
    let store = |content: anyhow::Result<Vec<u8>>| {
        let is_worth_reading = |content: &Vec<u8>| content.len() as u64 <= patch::budget(before);
        let Some(content) = content.ok().filter(is_worth_reading) else {
            return Ok(None);
        };
        let (link, stored) = Link::seal(files.cipher, content);
        write(&before.name_of_patch(link), &stored, files).map(|()| Some(link))
    };
    let mut latest = before.patch.and_then(read);
    let small = Vec::from_iter(chain.iter().take_while(|link| link.size <= SMALL_PATCH));
    if small.len() >= GATHERED_PATCHES
        && let Some(patches) = small
            .iter()
            .rev()
            .map(|&&link| Some(read(link)?.1))
            .collect()
    {
        latest = store(Patch::gathered(patches))?.and_then(read).or(latest);
    }
    store(Patch::after(latest, delta))
}
