//! What a head knows of the files in its folder, so that a change need not read them again.

use std::collections::HashMap;
use std::time::SystemTime;

use nsswarm_core::PayloadId;

use super::cipher::Cipher;
use super::manifest::Manifest;
use super::patch::{self, Patch};
use super::payload::{Link, PayloadFile};
use crate::folder::Folder;

/// The files that were found intact, by name. One is read again once its size or its time differs.
#[derive(Default)]
pub(super) struct Verified(HashMap<String, (SizeAndTime, Option<PatchOutline>)>);

type SizeAndTime = (u64, SystemTime);

/// What it takes to follow a chain through a patch.
struct PatchOutline {
    earlier: Option<Link>,
    /// The payloads that its deltas start from.
    starts: Vec<Option<PayloadId>>,
}

/// Checks the files of a folder against their links.
pub(super) struct Checker<'a> {
    pub folder: &'a dyn Folder,
    pub cipher: Cipher,
    pub verified: &'a mut Verified,
}

impl Verified {
    /// Forgets all but these files.
    pub(super) fn keep_only(&mut self, names: &[String]) {
        self.0.retain(|name, _| names.contains(name));
    }
}

impl Checker<'_> {
    /// The patches that lead from the payload's base to the payload, newest first. `None` unless a
    /// node that has nothing could make the payload of the folder's files.
    pub(super) fn chain(&mut self, file: &PayloadFile) -> Option<Vec<Link>> {
        self.check(file.whole, &file.file_name(), false)?;
        let mut links = Vec::new();
        let mut next = file.patch;
        let mut has_reached_base = file.base_id == file.id;
        while !has_reached_base {
            let link = next.filter(|_| links.len() < patch::LONGEST_CHAIN)?;
            let outline = self
                .check(link, &file.name_of_patch(link), true)?
                .as_ref()?;
            has_reached_base = outline.starts.contains(&Some(file.base_id));
            next = outline.earlier;
            links.push(link);
        }
        let size: u64 = links.iter().map(|link| link.size).sum();
        (size <= patch::budget(file)).then_some(links)
    }

    /// The name of every file that a node may need for this bundle.
    pub(super) fn files_in_use(&mut self, manifest: &Manifest) -> Vec<String> {
        let mut names = manifest.file_names();
        for file in &manifest.payloads {
            let chain = self.chain(file).unwrap_or_default();
            names.extend(chain.into_iter().map(|link| file.name_of_patch(link)));
        }
        names
    }

    /// The content of a file, if it is what the link vouches for.
    pub(super) fn content(&self, link: Link, name: &str) -> Option<Vec<u8>> {
        link.open(self.cipher, name, self.folder.read(name).ok()??)
            .ok()
    }

    pub(super) fn patch(&self, link: Link, name: &str) -> Option<Patch> {
        Patch::decode(&self.content(link, name)?).ok()
    }

    /// Notes a whole file that was just written.
    pub(super) fn trust(&mut self, name: String) {
        if let Some(about) = self.folder.about(&name) {
            self.verified
                .0
                .insert(name, ((about.size, about.modified), None));
        }
    }

    fn check(&mut self, link: Link, name: &str, is_patch: bool) -> Option<&Option<PatchOutline>> {
        let about = self.folder.about(name)?;
        let stamp = (about.size, about.modified);
        if self
            .verified
            .0
            .get(name)
            .is_none_or(|known| known.0 != stamp)
        {
            let mut outline = None;
            if is_patch {
                let Patch { earlier, steps } = self.patch(link, name)?;
                let starts = steps.iter().map(|step| step.start_id()).collect();
                outline = Some(PatchOutline { earlier, starts });
            } else if Link::to(&self.folder.read(name).ok()??) != link {
                return None;
            }
            self.verified.0.insert(name.into(), (stamp, outline));
        }
        Some(&self.verified.0[name].1)
    }
}
