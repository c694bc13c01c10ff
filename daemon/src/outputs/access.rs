//! The node's access file: its own `[access]` lists, the blocks, and the time at which `max_age`
//! runs out.
//!
//! These cannot be in the snapshot, which a bundle node takes from its head byte for byte.

use std::time::{SystemTime, UNIX_EPOCH};

use nsswarm_core::config::Access;
use nsswarm_core::{Blocks, Payload, paths};
use nsswarm_host::{access, atomic, files};
use nsswarm_proto::Table;
use nsswarm_proto::login::{self, Rule, Verdict};
use nsswarm_proto::snapshot::{Settings, Writer};

use super::{live, retired};

/// Makes the file hold these rules, and gives its payload. `checked` is when the data being served
/// was last known to be current.
pub(super) fn write(
    rules: &Access,
    blocks: &Blocks,
    checked: Option<SystemTime>,
) -> Result<Payload, String> {
    let mut writer = Writer::default();
    for name in blocks.names() {
        Rule::BlockUser(name).write(&mut writer);
    }
    rules.write(&mut writer);
    if let Some(end) = rules.logins_end(checked) {
        let seconds = end.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        Rule::Deadline(seconds).write(&mut writer);
    }
    let assembly = writer.assembly();
    let payload = assembly.and_then(|assembly| Payload::assemble(&assembly, Vec::with_capacity));
    let payload = payload.map_err(|_| "the lists of [access] are too long; shorten them")?;

    let path = access::path();
    let replace = || {
        atomic::make_folder(paths::live_folder())?;
        files::temp_file(path, atomic::PUBLIC, &payload, Settings::default())?.commit()
    };
    if !files::holds(path, &payload, Settings::default()) && replace().is_err() {
        retired::sweep(0);
        replace().map_err(|error| live::blame(path, &error))?;
    }
    Ok(payload)
}

/// Why no user of the snapshot may log in, if none may. `own_rules` is the access file's payload.
pub(super) fn lockout(snapshot: &Payload, own_rules: &Payload) -> Option<String> {
    let now = access::now();
    let own_rules = Some(own_rules.snapshot());
    let mut cause = None;
    for user in snapshot.records(Table::Users) {
        match login::verdict(snapshot.snapshot(), own_rules, user.name(), now) {
            Verdict::Refused(refusal) => cause = cause.or(Some(refusal.reason())),
            Verdict::Admitted | Verdict::Unknown => return None,
        }
    }
    cause.map(|cause| format!("every login is refused; for the first user, {cause}"))
}
