//! Judges a login as `pam_warm.so` does on this node, for the commands.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use anyhow::{Context, ensure};
use nsswarm_core::{Blocks, Payload, paths};
use nsswarm_proto::login::{self, Rule, Verdict};
use nsswarm_proto::snapshot::{HEADER_SIZE, Header, Snapshot};
use nsswarm_proto::{Section, Table};

/// The node's access file.
pub fn path() -> &'static Path {
    Path::new(OsStr::from_bytes(nsswarm_proto::paths::ACCESS.to_bytes()))
}

/// Whether the user may log in now.
pub fn verdict(snapshot: Snapshot, name: &[u8]) -> Verdict {
    let payload = read().unwrap_or_default();
    login::verdict(snapshot, Snapshot::open(&payload).ok(), name, now())
}

/// The users of a snapshot who may log in now.
pub fn admitted(snapshot: &Payload) -> BTreeSet<Vec<u8>> {
    let own_rules = read().unwrap_or_default();
    let own_rules = Snapshot::open(&own_rules).ok();
    let now = now();
    let mut names = BTreeSet::new();
    for user in snapshot.records(Table::Users) {
        if login::verdict(snapshot.snapshot(), own_rules, user.name(), now) == Verdict::Admitted {
            names.insert(user.name().into());
        }
    }
    names
}

/// The time from which `max_age` refuses everybody, if it is set.
pub fn deadline() -> anyhow::Result<Option<u64>> {
    let mut deadline = None;
    for_each_rule(|rule| {
        if let Rule::Deadline(time) = rule {
            deadline = Some(time);
        }
    })?;
    Ok(deadline)
}

/// The blocks in force on this node.
pub fn blocks() -> anyhow::Result<Blocks> {
    let mut blocks = Blocks::default();
    for_each_rule(|rule| {
        if let Rule::BlockUser(name) = rule {
            blocks.insert(name);
        }
    })?;
    Ok(blocks)
}

fn for_each_rule(mut take: impl FnMut(Rule)) -> anyhow::Result<()> {
    let mut read_all = || {
        let payload = read()?;
        let rules = Snapshot::open(&payload)?.section(Section::Access)?;
        for record in rules.context("it has no rules")?.records()? {
            take(Rule::read(record?)?);
        }
        anyhow::Ok(())
    };
    read_all().with_context(|| format!("cannot use {}", path().display()))
}

/// Seconds since 1970.
pub fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// The file's payload, if the module would take the file.
fn read() -> anyhow::Result<Vec<u8>> {
    let about = fs::symlink_metadata(path())?;
    let owner = fs::metadata(paths::live_folder())?.uid();
    let is_own = about.is_file() && about.uid() == owner && about.mode() & 0o022 == 0;
    ensure!(is_own, "it is not the daemon's own");
    let mut bytes = fs::read(path())?;
    ensure!(Header::read(&bytes, bytes.len()).is_ok(), "it is damaged");
    Ok(bytes.split_off(HEADER_SIZE))
}
