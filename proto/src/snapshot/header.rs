//! The node-local start of a snapshot file.

use core::mem::offset_of;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::FORMAT;

const MAGIC: [u8; 8] = *b"nsswarm\0";
const ON_MISS: u32 = 1;

pub const HEADER_SIZE: usize = size_of::<Header>();
/// A 32-bit word that turns non-zero once a newer file has taken this one's place.
pub const RETIRED_AT: usize = offset_of!(Header, retired);
/// A 32-bit word that turns non-zero before the payload is punched out.
pub const RECLAIMED_AT: usize = offset_of!(Header, reclaimed);

/// The first four fields keep their places in every format, so that any daemon can retire any file.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    magic: [u8; 8],
    format: U32,
    retired: U32,
    reclaimed: U32,
    flags: U32,
    miss_timeout_ms: U32,
    unused: U32,
    payload_size: U64,
    id: [u8; 32],
    spare: [u8; 56],
}

/// What the module needs of the configuration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub on_miss: bool,
    pub miss_timeout_ms: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreadable {
    Damaged,
    Format(u32),
}

impl Header {
    /// `id` is the BLAKE3 hash of the payload.
    pub fn new(settings: Settings, payload_size: usize, id: [u8; 32]) -> Self {
        Self {
            magic: MAGIC,
            format: FORMAT.into(),
            retired: U32::ZERO,
            reclaimed: U32::ZERO,
            flags: if settings.on_miss {
                ON_MISS.into()
            } else {
                U32::ZERO
            },
            miss_timeout_ms: settings.miss_timeout_ms.into(),
            unused: U32::ZERO,
            payload_size: (payload_size as u64).into(),
            id,
            spare: [0; 56],
        }
    }

    /// Reads the header that `bytes` begins with, of a file that is `file_size` long.
    pub fn read(bytes: &[u8], file_size: usize) -> Result<Self, Unreadable> {
        let (header, _) = Self::read_from_prefix(bytes).map_err(|_| Unreadable::Damaged)?;
        if header.magic != MAGIC {
            Err(Unreadable::Damaged)
        } else if header.format != FORMAT {
            Err(Unreadable::Format(header.format.get()))
        } else if header.payload_size.get().checked_add(HEADER_SIZE as u64)
            != Some(file_size as u64)
        {
            Err(Unreadable::Damaged)
        } else {
            Ok(header)
        }
    }

    pub fn bytes(&self) -> &[u8] {
        self.as_bytes()
    }

    pub fn id(&self) -> [u8; 32] {
        self.id
    }

    pub fn settings(&self) -> Settings {
        Settings {
            on_miss: self.flags.get() & ON_MISS != 0,
            miss_timeout_ms: self.miss_timeout_ms.get(),
        }
    }
}
