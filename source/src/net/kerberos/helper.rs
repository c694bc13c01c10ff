//! How a daemon that may not read the keytab gets its tickets.
//!
//! For each connection to [`SOCKET`], systemd runs `nsswarm ticket` as root. The daemon sends a
//! server's name and address, and gets a ticket to the LDAP service there or the reason why not.
//! Both are JSON. The keytab and the principal come from the configuration file, which the daemon
//! cannot write.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use nsswarm_core::config::{Source, SourceConfig};
use nsswarm_core::{Failure, Fault};
use nsswarm_host::config_file;
use serde::{Deserialize, Serialize};

use super::{Identity, Target, Ticket, keytab};

/// Only root and the daemon's group may connect to this.
pub const SOCKET: &str = "/run/nsswarm-ticket.socket";

const MAX_REQUEST_BYTES: u64 = 8 << 10;
/// Room for a ticket of several hundred KiB, written as JSON.
const MAX_ANSWER_BYTES: u64 = 2 << 20;
/// Outlasts the library's own attempts on several silent KDCs.
const PATIENCE: Duration = Duration::from_secs(180);

#[derive(Deserialize, Serialize)]
enum Answer {
    Ticket(Ticket),
    /// The KDC did not answer.
    Unavailable(String),
    /// The KDC refused the client or its key.
    BindRefused(String),
    Refused(String),
}

/// The daemon's side.
pub(super) fn ask(identity: &Identity, target: &Target) -> Result<Ticket, Failure> {
    match converse(identity, target) {
        Ok(Answer::Ticket(ticket)) => Ok(ticket),
        Ok(Answer::Unavailable(message)) => Err(Failure::busy(message)),
        Ok(Answer::BindRefused(message)) => Err(Failure::rejected(message).of_bind()),
        Ok(Answer::Refused(message)) => Err(Failure::rejected(message)),
        Err(error) => Err(Failure::rejected(format!(
            "this user may not read the keytab {}, and {SOCKET} gives no ticket ({error}); run `systemctl start \
             nsswarm-ticket.socket`, and see `journalctl -u 'nsswarm-ticket*'`",
            identity.keytab.display()
        ))),
    }
}

fn converse(identity: &Identity, target: &Target) -> io::Result<Answer> {
    let mut socket = UnixStream::connect(SOCKET)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.write_all(&serde_json::to_vec(&(identity, target))?)?;
    socket.shutdown(Shutdown::Write)?;
    let mut answer = Vec::new();
    socket.take(MAX_ANSWER_BYTES).read_to_end(&mut answer)?;
    Ok(serde_json::from_slice(&answer)?)
}

/// Root's side: answers one request.
pub fn answer(config_path: &Path, input: impl Read, mut output: impl Write) -> io::Result<()> {
    let answer = match serve(config_path, input) {
        Ok(ticket) => Answer::Ticket(ticket),
        Err(failure) if failure.is_bind_refusal => Answer::BindRefused(failure.message),
        Err(failure) if failure.fault == Fault::Rejected => Answer::Refused(failure.message),
        Err(failure) => Answer::Unavailable(failure.message),
    };
    output.write_all(&serde_json::to_vec(&answer)?)?;
    output.flush()
}

fn serve(config_path: &Path, input: impl Read) -> Result<Ticket, Failure> {
    let (identity, target): (Identity, Target) =
        serde_json::from_reader(input.take(MAX_REQUEST_BYTES)).map_err(|error| {
            Failure::rejected(format!(
                "the request for a ticket is malformed ({error}); restart the daemon"
            ))
        })?;
    let config = config_file::load(config_path)
        .map_err(|error| Failure::rejected(format!("cannot get a Kerberos ticket: {error:#}")))?;
    let is_configured = |source: &SourceConfig| match &source.kind {
        Source::Ldap(ldap) => Identity::of(ldap).as_ref() == Some(&identity),
        _ => false,
    };
    if config.sources.iter().any(is_configured) {
        return keytab::ticket(&identity, &target);
    }
    let path = config_path.display();
    Err(Failure::rejected(format!(
        "nsswarm-ticket@.service reads {path}, which names no such keytab; give it the daemon's configuration"
    )))
}
