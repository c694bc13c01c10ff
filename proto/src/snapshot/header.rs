//! The node-local start of a snapshot file.

use core::mem::offset_of;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::FORMAT;

const MAGIC: [u8; 8] = *b"nsswarm\0";
const ON_MISS: u32 = 1;
/// The format of a file that holds an overlay. A module of 0.2.0 passes it over, and asks the socket.
const OVERLAY_FORMAT: u32 = 2;

/// The first half of the BLAKE3 hash of a payload's or an overlay's bytes.
pub type Checksum = [u8; 16];

/// A base lies beside its overlay, under the overlay's name with this added.
pub fn base_suffix(base: Checksum) -> [u8; 33] {
    let mut suffix = [b'.'; 33];
    let digits = base.into_iter().flat_map(|byte| [byte >> 4, byte & 15]);
    for (place, digit) in suffix.iter_mut().skip(1).zip(digits) {
        *place = b"0123456789abcdef"[usize::from(digit & 15)];
    }
    suffix
}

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
    /// Zeros in a file of 0.1.0 or 0.2.0, whose id is the hash of its bytes.
    checksum: Checksum,
    base: Checksum,
    spare: [u8; 24],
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
    /// The header of a whole payload.
    pub fn new(settings: Settings, payload_size: usize, id: [u8; 32], checksum: Checksum) -> Self {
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
            checksum,
            base: Checksum::default(),
            spare: [0; 24],
        }
    }

    /// The same header for an overlay, on the base with this checksum.
    pub fn over(self, base: Checksum) -> Self {
        Self {
            format: OVERLAY_FORMAT.into(),
            base,
            ..self
        }
    }

    /// Reads the header that `bytes` begins with, of a file that is `file_size` long.
    pub fn read(bytes: &[u8], file_size: usize) -> Result<Self, Unreadable> {
        let (header, _) = Self::read_from_prefix(bytes).map_err(|_| Unreadable::Damaged)?;
        if header.magic != MAGIC {
            Err(Unreadable::Damaged)
        } else if header.format != FORMAT && header.format != OVERLAY_FORMAT {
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

    pub fn is_retired(&self) -> bool {
        self.retired != 0 || self.is_reclaimed()
    }

    pub fn is_reclaimed(&self) -> bool {
        self.reclaimed != 0
    }

    pub fn checksum(&self) -> Checksum {
        match self.id.first_chunk() {
            Some(&of_id) if self.checksum == Checksum::default() => of_id,
            _ => self.checksum,
        }
    }

    /// The checksum of the base, if the file holds an overlay.
    pub fn base(&self) -> Option<Checksum> {
        (self.format == OVERLAY_FORMAT).then_some(self.base)
    }

    pub fn settings(&self) -> Settings {
        Settings {
            on_miss: self.flags.get() & ON_MISS != 0,
            miss_timeout_ms: self.miss_timeout_ms.get(),
        }
    }
}
