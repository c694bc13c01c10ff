//! What the directory and `[access]` say against a login. `nsswarm_proto::login` reads these records.

use nsswarm_proto::login::AccountFlags;
use nsswarm_proto::snapshot::Writer;

use super::findings::Findings;
use super::judge::Judge;
use super::users::User;
use crate::entries::Packed;

/// Writes a record for a user who has a flag, or a time at which a lock ends or the account expires.
pub fn write_user(user: &User, writer: &mut Writer, _findings: &mut Findings) {
    let login = user.raw.login;
    // A time before 1970 is as much in the past as 1970 is.
    let seconds = |time: i64| u64::try_from(time).unwrap_or(0);
    let bars = AccountFlags {
        disabled: login.disabled,
        filtered_out: login.filtered_out,
        locked_until: login.locked_until.map(seconds),
        expires: login.expires.map(seconds),
    };
    if bars != AccountFlags::default() {
        let part = bars.write(user.name, user.uid, writer);
        user.write_aliases(part, writer);
    }
}

/// Writes the lists of `[access]`, so that they bind the nodes of a head, and the audience, which those nodes compare.
pub fn write_lists(
    _entries: &[Packed],
    judge: &Judge,
    writer: &mut Writer,
    _findings: &mut Findings,
) {
    judge.rules.access.write(writer);
    if let Some(audience) = &judge.rules.audience {
        audience.write(writer);
    }
}
