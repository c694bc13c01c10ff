//! Cuts the bytes that arrive into messages.

use nsswarm_core::{Failure, MAX_ENTRY_BYTES};
use tokio::io::AsyncReadExt;

use super::ber::{self, Malformed, SEQUENCE};
use super::reply::Message;
use crate::net::tcp::{self, Transport};

/// The most for one message until the bind is done. Until then the other end may be anybody.
const MAX_EARLY_BYTES: usize = 128 << 10;
/// The least room that one read is given.
const READ_BYTES: usize = 64 << 10;

/// The messages that have arrived and are not yet taken. Its memory follows what has come, never
/// what is announced.
#[derive(Default)]
pub struct Inbox {
    pub(super) bytes: Buffer,
    takes_entries: bool,
}

impl Inbox {
    /// Raises the limit on a message to that on an entry, once the bind is done.
    pub fn expect_entries(&mut self) {
        self.takes_entries = true;
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.unread().is_empty()
    }

    /// Adds bytes that have arrived somewhere else.
    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes.compacted().extend_from_slice(bytes);
    }

    /// The next message, or `None` until all of it is here.
    pub fn take(&mut self) -> Result<Option<Message>, Failure> {
        let unread = self.bytes.unread();
        if unread.first().is_some_and(|&tag| tag != SEQUENCE) {
            return Err(Malformed.into());
        }
        let Some((_, size, rest)) = ber::start(unread)? else {
            return Ok(None);
        };
        if size > MAX_EARLY_BYTES && !self.takes_entries {
            let limit = MAX_EARLY_BYTES >> 10;
            return Err(Failure::rejected(format!(
                "the answer to StartTLS or the bind is over the limit of {limit} KiB; check that the port is LDAP's"
            )));
        }
        if size > MAX_ENTRY_BYTES {
            let limit = MAX_ENTRY_BYTES >> 20;
            return Err(Failure::rejected(format!(
                "an entry is over the limit of {limit} MiB; split it"
            )));
        }
        let Some((content, rest)) = rest.split_at_checked(size) else {
            return Ok(None);
        };
        let message = Message::decode(content)?;
        self.bytes.consume(unread.len() - rest.len());
        Ok(Some(message))
    }
}

/// Bytes that are written at one end and read at the other.
#[derive(Default)]
pub(super) struct Buffer {
    bytes: Vec<u8>,
    consumed: usize,
}

impl Buffer {
    pub(crate) fn unread(&self) -> &[u8] {
        &self.bytes[self.consumed..]
    }

    pub(crate) fn consume(&mut self, count: usize) {
        self.consumed += count;
    }

    /// Reads at least one byte, and says how many. Dropping the future loses none.
    pub(crate) async fn read_from(&mut self, link: &mut impl Transport) -> Result<usize, Failure> {
        let bytes = self.compacted();
        bytes.reserve(READ_BYTES);
        match link.read_buf(bytes).await.map_err(tcp::failure)? {
            0 => Err(tcp::dropped("closed")),
            count => Ok(count),
        }
    }

    /// The unread bytes alone, to be added to.
    fn compacted(&mut self) -> &mut Vec<u8> {
        if self.consumed > 0 {
            self.bytes.drain(..self.consumed);
            self.consumed = 0;
            // One large entry must not cost a long-lived connection its size for ever.
            self.bytes.shrink_to(self.bytes.len() + 4 * READ_BYTES);
        }
        &mut self.bytes
    }
}
