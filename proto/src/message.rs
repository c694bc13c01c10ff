//! The Unix socket's protocol: one request for each connection, and one final reply.
//!
//! A frame is a [`Prefix`], a bincode message, and data that the message explains. A job keeps the
//! module that it loaded for months, so variants are only ever appended, and records in version 1
//! keep their layout for good.

use bincode::config::{Config, standard};
use bincode::{BorrowDecode, Decode, Encode};
use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::snapshot::MAX_PAYLOAD;
use crate::{Damaged, Key, Table};

pub const VERSION: u16 = 1;
pub const PREFIX_SIZE: usize = size_of::<Prefix>();
/// The most that a prefix and its message take together. A request has no data.
pub const MAX_FRAME_START: usize = 512;
const MAGIC: [u8; 4] = *b"warm";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, BorrowDecode)]
pub enum Request<'a> {
    /// `room` is the size of the caller's buffer: a record with more text than that is not sent.
    Lookup {
        table: Table,
        key: Key<'a>,
        room: u32,
    },
    Enumerate {
        table: Table,
    },
    /// The data is the daemon's report, in JSON.
    Status,
    /// The data is the snapshot's overlay, if it has one, and then its base.
    Snapshot,
    /// Only for root and the daemon's own user.
    Refresh {
        force: bool,
        user: Option<&'a [u8]>,
    },
    /// This and those below are also only for root and the daemon's own user.
    Reload,
    /// `id` is the beginning of an edition's id. With `logins`, who may log in goes back too.
    Pin {
        id: &'a str,
        logins: bool,
    },
    Unpin,
    /// `reason` may be empty.
    Block {
        user: &'a [u8],
        reason: &'a str,
    },
    Unblock {
        user: &'a [u8],
    },
    /// The data is what the daemon knows of the user or group, in JSON.
    Explain {
        name: &'a [u8],
        group: bool,
    },
    /// Has the daemon log why a user is refused. It is for any caller that may not see the cause.
    LogRefusal {
        user: &'a [u8],
        service: &'a [u8],
    },
    /// Somebody is logging in as this user. Anybody may say so, and gets no reply.
    Used {
        user: &'a [u8],
    },
    /// As `Refresh`, for the one source with this name.
    RefreshSource {
        force: bool,
        source: &'a str,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Reply {
    /// The data is what was asked for: a record, a table's records, or what the request describes.
    Done,
    /// The record exists, and does not fit.
    TooSmall,
    /// There is no such key, and asking again within `ttl_ms` is pointless.
    Absent { ttl_ms: u32 },
    /// The key is not in the snapshot, and the source did not say that it is absent. The daemon
    /// will not ask the source about an id for this caller within `pause_ms`.
    Unconfirmed { pause_ms: u32 },
    /// Not final: the daemon is asking the source, and another reply follows within `wait_ms`.
    Fetching { wait_ms: u32 },
    /// The daemon has no snapshot yet.
    NoData,
    /// The data is the cause, in UTF-8.
    Failed,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Prefix {
    magic: [u8; 4],
    version: U16,
    message_size: U16,
    data_size: U32,
}

/// A frame up to its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<M> {
    pub message: M,
    /// Where the data begins.
    pub data_start: usize,
    pub data_size: usize,
}

fn codec() -> impl Config {
    standard().with_limit::<{ 2 * MAX_FRAME_START }>()
}

/// Writes a frame up to its data, and returns that much of `buffer`. `None` if the message or the
/// data is too long.
pub fn encode<M: Encode>(
    message: M,
    data_size: usize,
    buffer: &mut [u8; MAX_FRAME_START],
) -> Option<&[u8]> {
    let (start, rest) = buffer.split_first_chunk_mut::<PREFIX_SIZE>()?;
    let message_size = bincode::encode_into_slice(message, rest, codec()).ok()?;
    let prefix = Prefix {
        magic: MAGIC,
        version: VERSION.into(),
        message_size: (message_size as u16).into(),
        data_size: (data_size <= MAX_PAYLOAD)
            .then_some(data_size as u32)?
            .into(),
    };
    prefix.write_to(start).ok()?;
    buffer.get(..PREFIX_SIZE + message_size)
}

/// Reads the frame that `bytes` begins with; `None` until all of its message has arrived.
pub fn decode<'a, M: BorrowDecode<'a, ()>>(bytes: &'a [u8]) -> Result<Option<Frame<M>>, Damaged> {
    let Ok((prefix, rest)) = Prefix::read_from_prefix(bytes) else {
        return Ok(None);
    };
    let message_size = usize::from(prefix.message_size.get());
    let data_size = prefix.data_size.get() as usize;
    let data_start = PREFIX_SIZE + message_size;
    if prefix.magic != MAGIC
        || prefix.version != VERSION
        || data_start > MAX_FRAME_START
        || data_size > MAX_PAYLOAD
    {
        return Err(Damaged);
    }
    let Some(encoded) = rest.get(..message_size) else {
        return Ok(None);
    };
    match bincode::borrow_decode_from_slice(encoded, codec()) {
        Ok((message, used)) if used == message_size => Ok(Some(Frame {
            message,
            data_start,
            data_size,
        })),
        _ => Err(Damaged),
    }
}
