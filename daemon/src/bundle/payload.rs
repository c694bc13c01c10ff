//! A snapshot's payload, compressed into a file that is named for its own hash.

use blake3::Hash;
use nsswarm_proto::snapshot::{FORMAT, MAX_PAYLOAD, Snapshot};

use crate::source::Failure;

/// The highest levels save a tenth of the bytes, and would hold back each new account for seconds.
const LEVEL: i32 = 6;
const EXTENSION: &str = ".zst";

/// What the manifest says of one payload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Payload {
    pub format: u32,
    /// The snapshot's id: the hash of the unpacked bytes.
    pub id: Hash,
    pub size: u64,
    /// Lets a node refuse a forged file before the decompressor sees it.
    pub file_hash: Hash,
    pub file_size: u64,
}

pub fn is_file_name(name: &str) -> bool {
    name.strip_suffix(EXTENSION).is_some_and(|hash| Hash::from_hex(hash).is_ok())
}

impl Payload {
    /// The description and the content of the file for `payload`, whose hash is `id`.
    pub fn pack(payload: &[u8], id: Hash) -> std::io::Result<(Self, Vec<u8>)> {
        let file = zstd::bulk::compress(payload, LEVEL)?;
        let (size, file_size) = (payload.len() as u64, file.len() as u64);
        Ok((Self { format: FORMAT, id, size, file_hash: blake3::hash(&file), file_size }, file))
    }

    pub fn file_name(&self) -> String {
        format!("{}{EXTENSION}", self.file_hash)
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
            size if size < self.file_size => format!("is cut short, at {size} of {} bytes", self.file_size),
            _ if blake3::hash(file) != self.file_hash => "was altered: its hash is not the signed one".to_owned(),
            _ => return Ok(()),
        };
        let name = self.file_name();
        Err(Failure::rejected(format!("{name} {fault}; copy it from the head again, and purge it from any cache")))
    }

    /// `file` has passed `verify`.
    pub fn unpack(&self, file: &[u8]) -> Result<Vec<u8>, Failure> {
        self.size_to_read()?;
        let fault = match zstd::bulk::decompress(file, self.size as usize) {
            Err(error) => format!("does not unpack within its signed size of {} bytes ({error})", self.size),
            Ok(payload) if blake3::hash(&payload) != self.id => "does not unpack to the signed snapshot".to_owned(),
            Ok(payload) if Snapshot::open(&payload).is_err() => "holds no snapshot".to_owned(),
            Ok(payload) => return Ok(payload),
        };
        let name = self.file_name();
        Err(Failure::rejected(format!("{name} {fault}; remove it on the head and run `nsswarm refresh` there")))
    }
}
