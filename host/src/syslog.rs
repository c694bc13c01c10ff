//! Writes to syslog's `authpriv`, where admins look for refused logins.

use std::os::unix::net::UnixDatagram;

/// It never waits. A message that finds no listener, or a full queue, is lost.
pub fn authpriv(message: &str) {
    let priority = libc::LOG_AUTHPRIV | libc::LOG_NOTICE;
    let line = format!("<{priority}>nsswarm[{}]: {message}", std::process::id());
    if let Ok(socket) = UnixDatagram::unbound()
        && socket.set_nonblocking(true).is_ok()
    {
        let _ = socket.send_to(line.as_bytes(), "/dev/log");
    }
}
