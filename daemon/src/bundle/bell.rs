//! What a head and its nodes agree on for the bell.
//!
//! A node's request names a ticket, and the answer brings the manifest and the next ticket. All nodes ask for the same
//! URL, so a cache in front of the head passes one request on. And each answer leads to a new URL, which no cache has yet.

use std::time::Duration;

/// The head holds a request for `next/TICKET` while that ticket is the current one.
pub const PATH: &str = "next/";
/// The header of an answer that has the next ticket.
pub const TICKET_HEADER: &str = "nsswarm-ticket";
/// This ticket is never the current one, so it is answered at once.
pub const FIRST_TICKET: u64 = 0;
/// The head answers after this long at the latest. The manual's nginx configuration must wait for longer.
pub const LONGEST_HOLD: Duration = Duration::from_mins(5);
