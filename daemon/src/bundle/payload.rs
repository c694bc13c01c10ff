//! The files that a manifest names. Each is named for the hash of its bytes as they are stored.

use bincode::{Decode, Encode};
use blake3::Hash;
use nsswarm_core::{Failure, Payload, Sidecar};
use nsswarm_proto::snapshot::{FORMAT, MAX_PAYLOAD};

use super::cipher::Cipher;
use super::{manifest, patch};

const EXTENSION: &str = ".zst";

/// What names a file and vouches for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Link {
    pub hash: [u8; blake3::OUT_LEN],
    pub size: u64,
}

/// How hard a payload is compressed. The numbers are zstd's levels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Packing {
    /// This takes a quarter of the time of `Tight`, for a file that is a sixth larger.
    Quick = 1,
    /// The highest levels would save a further tenth of the bytes, and take seconds.
    Tight = 7,
}

/// What the manifest says of one payload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PayloadFile {
    /// `None` for the snapshot.
    pub sidecar: Option<Sidecar>,
    pub format: u32,
    pub id: Hash,
    /// The id of the base, which is the payload itself or an earlier one that the patches lead from.
    pub base_id: Hash,
    /// The size of the base, unpacked.
    pub size: u64,
    /// The base, compressed. A node refuses a forged one before the decompressor sees it.
    pub whole: Link,
    /// The patch whose last delta leads to this payload.
    pub patch: Option<Link>,
}

/// What follows the hash in the name of one of our files, which tells their series apart: the
/// snapshot's patches, for example. `None` for any other name.
pub fn series(name: &str) -> Option<&str> {
    let (hash, series) = name.split_at_checked(2 * blake3::OUT_LEN)?;
    Hash::from_hex(hash).ok()?;
    let extensions = [EXTENSION, patch::EXTENSION, manifest::BLOCKS_EXTENSION];
    let is_ours = extensions.iter().any(|it| series.ends_with(it));
    (is_ours && series.starts_with('.')).then_some(series)
}

impl Link {
    pub(super) fn to(content: &[u8]) -> Self {
        Self {
            hash: blake3::hash(content).into(),
            size: content.len() as u64,
        }
    }

    /// The link to the file for `content`, and the bytes to store. Every file is made by this.
    pub(super) fn seal(cipher: Cipher, content: Vec<u8>) -> (Self, Vec<u8>) {
        let stored = cipher.seal(content);
        (Self::to(&stored), stored)
    }

    pub(super) fn file_name(&self, sidecar: Option<Sidecar>, extension: &str) -> String {
        let hash = Hash::from(self.hash);
        match sidecar {
            None => format!("{hash}{extension}"),
            Some(sidecar) => format!("{hash}.{}{extension}", sidecar.name()),
        }
    }

    /// The content of the file `name`, if `stored` is what the link vouches for. Every file is read
    /// by this.
    pub(super) fn open(
        &self,
        cipher: Cipher,
        name: &str,
        stored: Vec<u8>,
    ) -> Result<Vec<u8>, Failure> {
        let fault = match stored.len() as u64 {
            size if size < self.size => format!("is cut short, at {size} of {} bytes", self.size),
            _ if Self::to(&stored) != *self => "was altered: its hash is not the signed one".into(),
            _ => return cipher.open_file(name, stored),
        };
        Err(Failure::rejected(format!(
            "{name} {fault}; restore it or copy it from the head, and purge it from any cache"
        )))
    }
}

/// The size of a file or a payload, if it is worth downloading.
pub(super) fn within_limit(size: u64) -> Result<usize, Failure> {
    if size > MAX_PAYLOAD as u64 {
        let limit = MAX_PAYLOAD >> 20;
        return Err(Failure::rejected(format!(
            "the bundle is over the size limit of {limit} MiB once unpacked; have the head fetch less"
        )));
    }
    Ok(size as usize)
}

impl PayloadFile {
    /// The description and the stored bytes of the file for `payload`.
    pub(super) fn pack(
        sidecar: Option<Sidecar>,
        payload: &Payload,
        packing: Packing,
        cipher: Cipher,
    ) -> std::io::Result<(Self, Vec<u8>)> {
        let base = payload.folded();
        let content = zstd::bulk::compress(base.bytes(), packing as i32)?;
        let (whole, stored) = Link::seal(cipher, content);
        let file = Self {
            sidecar,
            format: FORMAT,
            id: payload.id,
            base_id: payload.id,
            size: base.bytes().len() as u64,
            whole,
            patch: None,
        };
        Ok((file, stored))
    }

    pub fn file_name(&self) -> String {
        self.whole.file_name(self.sidecar, EXTENSION)
    }

    pub fn patch_name(&self) -> Option<String> {
        Some(self.name_of_patch(self.patch?))
    }

    pub(super) fn name_of_patch(&self, link: Link) -> String {
        link.file_name(self.sidecar, patch::EXTENSION)
    }

    /// The base. `content` is what `whole` has opened.
    pub fn unpack(&self, content: &[u8]) -> Result<Payload, Failure> {
        let size = within_limit(self.size)?;
        let fault = match zstd::bulk::decompress(content, size).map(Payload::new) {
            Err(error) => {
                format!("does not unpack within its signed size of {size} bytes ({error})")
            }
            Ok(Err(_)) => "holds no snapshot".to_owned(),
            Ok(Ok(payload)) if payload.id != self.base_id => {
                "does not unpack to the signed snapshot".to_owned()
            }
            Ok(Ok(payload)) => return Ok(payload),
        };
        let name = self.file_name();
        Err(Failure::rejected(format!(
            "{name} {fault}; remove it on the head and run `nsswarm refresh` there"
        )))
    }
}
