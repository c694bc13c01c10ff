//! Tells the daemon whose account is in use, which it cannot see: lookups go to the mapping.

use nsswarm_proto::message::{self, MAX_FRAME_START, Request};
use nsswarm_proto::paths::SOCKET;

use crate::sys::Fd;

/// Says that somebody is logging in as this user. It waits for nothing, so the message is lost if
/// the daemon is down or its queue is full.
pub fn report(user: &[u8]) {
    let mut buffer = [0; MAX_FRAME_START];
    if let Some(frame) = message::encode(Request::Used { user }, 0, &mut buffer)
        && let Some(socket) = Fd::nonblocking_socket()
        && socket.connect(SOCKET).is_ok()
    {
        let _ = socket.send(frame);
    }
}
