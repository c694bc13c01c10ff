//! Judges a login by the live files, for the PAM module and the commands alike.

use nsswarm_proto::Key;
use nsswarm_proto::login::{self, Login, Refusal, Verdict};
use nsswarm_proto::message::{Reply, Request};
use nsswarm_proto::paths::{ACCESS, LIVE_FOLDER, PRIVATE_ACCESS, SNAPSHOT};
use nsswarm_proto::snapshot::Snapshot;

use crate::mapping::Mapping;
use crate::resolve::DAEMON_WAIT_MS;
use crate::{Error, Result, client, sys};

/// A refused login waits this long for the daemon to log the cause.
const LOG_WAIT_MS: u32 = 100;

/// Whether the user may log in now through a PAM service.
///
/// A login must not be judged by old data, so the files are opened anew, and nothing stays mapped
/// afterwards.
pub fn verdict(user: Key, service: &[u8]) -> Verdict {
    let now = sys::second();
    let judge = |snapshot: Snapshot| verdict_by(snapshot, user, Login { service, now });
    // The access files are right for a snapshot from before it is put in place until it is retired.
    for _ in 0..3 {
        let Some(mapping) = Mapping::open(SNAPSHOT, LIVE_FOLDER) else {
            break;
        };
        if let Ok(verdict) = mapping.read(judge)
            && !mapping.is_retired()
        {
            return verdict;
        }
    }
    let by_socket = || match client::ask(Request::Snapshot, DAEMON_WAIT_MS)? {
        (Reply::Done, mut payload) => judge(Snapshot::open(payload.rest())?),
        _ => Err(Error::Unavailable),
    };
    by_socket().unwrap_or(Verdict::Refused(Refusal::NoData))
}

/// As `verdict`, for a caller that has the snapshot.
pub fn verdict_by(snapshot: Snapshot, user: Key, login: Login) -> Result<Verdict> {
    let private = Mapping::open(PRIVATE_ACCESS, LIVE_FOLDER);
    match private.or_else(|| Mapping::open(ACCESS, LIVE_FOLDER)) {
        Some(file) => file.read(|access| Ok(login::verdict(snapshot, Some(access), user, login))),
        None => Ok(login::verdict(snapshot, None, user, login)),
    }
}

/// Has the daemon log the cause of a refusal, which this process may not see.
pub fn have_cause_logged(user: &[u8], service: &[u8]) {
    let _ = client::ask(Request::LogRefusal { user, service }, LOG_WAIT_MS);
}
