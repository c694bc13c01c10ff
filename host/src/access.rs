//! This node's two access files, and the verdict that `pam_warm.so` gives by them.

use std::io;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use anyhow::Context;
use nsswarm_core::access::AccessFile;
use nsswarm_core::text::printable;
use nsswarm_core::{Payload, paths};
use nsswarm_proto::Key;
use nsswarm_proto::login::{EVERYBODY, Refusal, Verdict};
use nsswarm_proto::snapshot::Settings;
pub use nsswarm_reader::bypass;
use nsswarm_reader::login;

use crate::layers::{KnownFiles, LiveFile};
use crate::{atomic, files, syslog};

/// Whether the user may log in now through a PAM service.
pub fn verdict(name: &[u8], service: &[u8]) -> Verdict {
    login::verdict(Key::Name(name), service)
}

/// Tells syslog of a refusal, as in `refused bob through sshd: the account has expired`.
pub fn log_refusal(name: &[u8], service: &[u8], refusal: Refusal) {
    let (name, service) = (printable(name), printable(service));
    syslog::authpriv(&format!(
        "refused {name} through {service}: {}",
        refusal.reason()
    ));
}

/// Why every directory user is refused now, if they are.
pub fn refusal_of_all() -> anyhow::Result<Option<Refusal>> {
    let [public, _] = paths::access_files();
    let payload =
        files::read(public)?.with_context(|| format!("{} is missing", public.display()))?;
    Ok(AccessFile::excerpt(&payload, [EVERYBODY]).refusal(EVERYBODY, now()))
}

/// The private file, if there is one that can be used.
pub fn read() -> Option<AccessFile> {
    AccessFile::read(&read_payload()?)
}

pub fn read_payload() -> Option<Payload> {
    let [_, private] = paths::access_files();
    files::read(private).ok()?
}

/// The public file, and the private one.
pub fn live_files() -> [LiveFile; 2] {
    let [public, private] = paths::access_files();
    [(public, atomic::PUBLIC), (private, atomic::PRIVATE)].map(|(path, mode)| LiveFile {
        path: path.into(),
        mode,
        settings: Settings::default(),
    })
}

/// Makes both files hold these payloads, unless they do. The private one comes first, so that the
/// cause of a bar can be told as soon as the bar is in force. If one fails, the other is still tried.
pub fn write(payloads: &[Arc<Payload>; 2], known: &mut KnownFiles) -> io::Result<()> {
    let mut result = Ok(());
    for (file, payload) in live_files().iter().zip(payloads).rev() {
        if let Some(prepared) = file.prepare(payload, known).transpose() {
            result = result.and(prepared.and_then(|it| it.top.commit()));
        }
    }
    result
}

/// Seconds since 1970.
pub fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
