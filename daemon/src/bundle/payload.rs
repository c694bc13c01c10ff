//! The payload of a snapshot or a sidecar, compressed into a file that is named for its own hash.

use blake3::Hash;
use nsswarm_core::edition::Sidecar;
use nsswarm_core::failure::Failure;
use nsswarm_core::payload::Payload;
use nsswarm_proto::snapshot::{FORMAT, MAX_PAYLOAD};

use super::patch::{self, Link};

const EXTENSION: &str = ".zst";

/// How hard a payload is compressed. The numbers are zstd's levels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Packing {
    /// This takes a fifth of the time of `Tight`, for a file that is a seventh larger.
    Quick = 1,
    /// The highest levels would save a further tenth of the bytes, and take seconds.
    Tight = 6,
}

/// What the manifest says of one payload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PayloadFile {
    /// `None` for the snapshot.
    pub sidecar: Option<Sidecar>,
    pub format: u32,
    /// The payload's id: the hash of the unpacked bytes.
    pub id: Hash,
    pub size: u64,
    /// Lets a node refuse a forged file before the decompressor sees it.
    pub file_hash: Hash,
    pub file_size: u64,
    /// The patch whose last step leads to this payload.
    pub patch: Option<Link>,
}

/// What follows the hash in the name of a whole file or a patch, which tells the snapshot's files from each sidecar's.
/// `None` for any other name.
pub fn series(name: &str) -> Option<&str> {
    let (hash, series) = name.split_at_checked(2 * blake3::OUT_LEN)?;
    Hash::from_hex(hash).ok()?;
    if series.starts_with('.')
        && (series.ends_with(EXTENSION) || series.ends_with(patch::EXTENSION))
    {
        Some(series)
    } else {
        None
    }
}

pub(super) fn file_name(hash: Hash, sidecar: Option<Sidecar>, extension: &str) -> String {
    match sidecar {
        None => format!("{hash}{extension}"),
        Some(sidecar) => format!("{hash}.{}{extension}", sidecar.name()),
    }
}

impl PayloadFile {
    /// The description and the content of the file for `payload`.
    pub fn pack(
        sidecar: Option<Sidecar>,
        payload: &Payload,
        packing: Packing,
    ) -> std::io::Result<(Self, Vec<u8>)> {
        let content = zstd::bulk::compress(payload.bytes(), packing as i32)?;
        let file = Self {
            sidecar,
            format: FORMAT,
            id: payload.id,
            size: payload.bytes().len() as u64,
            file_hash: blake3::hash(&content),
            file_size: content.len() as u64,
            patch: None,
        };
        Ok((file, content))
    }

    pub fn file_name(&self) -> String {
        file_name(self.file_hash, self.sidecar, EXTENSION)
    }

    /// The size of the file, if it is worth downloading.
    pub fn size_to_read(&self) -> Result<usize, Failure> {
        if self.size.max(self.file_size) > MAX_PAYLOAD as u64 {
            let limit = MAX_PAYLOAD >> 20;
            return Err(Failure::rejected(format!(
                "the bundle is over the size limit of {limit} MiB once unpacked; have the head fetch less"
            )));
        }
        Ok(self.file_size as usize)
    }

    pub fn verify(&self, file: &[u8]) -> Result<(), Failure> {
        let fault = match file.len() as u64 {
            size if size < self.file_size => {
                format!("is cut short, at {size} of {} bytes", self.file_size)
            }
            _ if blake3::hash(file) != self.file_hash => {
                "was altered: its hash is not the signed one".to_owned()
            }
            _ => return Ok(()),
        };
        let name = self.file_name();
        Err(Failure::rejected(format!(
            "{name} {fault}; copy it from the head again, and purge it from any cache"
        )))
    }

    /// `file` has passed `verify`.
    pub fn unpack(&self, file: &[u8]) -> Result<Payload, Failure> {
        self.size_to_read()?;
        let fault = match zstd::bulk::decompress(file, self.size as usize).map(Payload::new) {
            Err(error) => format!(
                "does not unpack within its signed size of {} bytes ({error})",
                self.size
            ),
            Ok(Err(_)) => "holds no snapshot".to_owned(),
            Ok(Ok(payload)) if payload.id != self.id => {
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
