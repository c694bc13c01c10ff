//! The node's access file: its own `[access]` lists and blocked users, and the time at which `max_age` runs out.
//!
//! These cannot be in the snapshot, which a bundle node takes from its head byte for byte.

use std::io;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Context;
use nsswarm_core::config::Access;
use nsswarm_core::paths;
use nsswarm_core::payload::Payload;
use nsswarm_core::steering::Blocked;
use nsswarm_host::files;
use nsswarm_host::{access, atomic};
use nsswarm_proto::login::Rule;
use nsswarm_proto::snapshot::{Settings, Writer};

use super::output::{Output, Publication};

/// The output that writes the file. It does so before there is any data, so no served user ever lacks it.
pub struct AccessFile;

impl Output for AccessFile {
    fn write(&mut self, publication: &Publication) -> anyhow::Result<()> {
        let payload = payload(
            &publication.config.access,
            &publication.steering.blocked,
            publication.checked(),
        )?;
        write(&payload).with_context(|| format!("cannot write {}", access::path().display()))
    }
}

fn write(payload: &Payload) -> io::Result<()> {
    if files::holds(access::path(), payload, Settings::default()) {
        return Ok(());
    }
    atomic::make_folder(paths::live_folder())?;
    files::temp_file(access::path(), atomic::PUBLIC, payload, Settings::default())?.commit()
}

/// `checked` is when the data was last known to be current.
fn payload(
    rules: &Access,
    blocked: &Blocked,
    checked: Option<SystemTime>,
) -> anyhow::Result<Payload> {
    let mut writer = Writer::default();
    for name in blocked {
        Rule::BlockUser(name).write(&mut writer);
    }
    rules.write(&mut writer);
    if let Some(max_age) = rules.max_age {
        // Data of unknown age is too old.
        let deadline = checked.map_or(UNIX_EPOCH, |checked| checked + max_age);
        let seconds = deadline
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_secs();
        Rule::Deadline(seconds).write(&mut writer);
    }
    let bytes = writer
        .finish()
        .ok()
        .context("the lists of [access] are too long")?;
    Ok(Payload::new(bytes)?)
}
