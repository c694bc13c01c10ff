//! What a head and its nodes agree on for the long poll.
//!
//! A node's request names a cursor, and the answer brings the manifest and the next cursor. All
//! nodes ask for the same URL, so a cache in front of the head passes one request on. And each
//! answer leads to a new URL, which no cache has yet.

use std::time::Duration;

/// The head holds a request for `next/CURSOR` while that cursor is the current one.
pub const PATH: &str = "next/";
/// The header of an answer that has the next cursor.
pub const CURSOR_HEADER: &str = "nsswarm-ticket";
/// This cursor is never the current one, so it is answered at once.
pub const FIRST_CURSOR: u64 = 0;
/// The head answers after this long at the latest. The manual's nginx configuration must wait for
/// longer.
pub const LONGEST_HOLD: Duration = Duration::from_mins(5);
