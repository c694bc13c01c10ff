//! `nsswarm history` and `nsswarm changes`.

use std::ffi::OsString;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, SystemTime};

use anyhow::bail;
use nsswarm_admin::client;
use nsswarm_core::history::{Heading, HistoryEntry, lineage};
use nsswarm_core::text::printable;
use nsswarm_core::{Change, Subject, date, paths, unix_seconds};
use nsswarm_proto::{Key, Table};
use serde::Serialize;

use super::say_json;
use crate::legacy;
use crate::store::Store;

/// List the editions that `pin` can go back to, newest first
#[derive(clap::Args)]
pub(super) struct History {
    /// Print a JSON list
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct EditionLine<'a> {
    #[serde(flatten)]
    heading: &'a Heading,
    time: String,
    pinned: bool,
}

/// The history on the disk, oldest first. It needs no daemon.
fn read() -> anyhow::Result<Vec<HistoryEntry>> {
    let path = paths::store();
    if File::open(&path).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied) {
        let path = path.display();
        bail!("only root and the daemon's own user may read {path}; use sudo");
    }
    for warning in client::report().map(|it| it.warnings).unwrap_or_default() {
        eprintln!("Warning: {warning}");
    }
    match legacy::history_in(paths::durable_folder()) {
        Some(entries) => Ok(entries),
        None => Store::on_disk().history(),
    }
}

pub(super) fn history(args: History) -> anyhow::Result<()> {
    let entries = read()?;
    let pinned = client::report().ok().and_then(|report| report.pinned);
    let mut lines = Vec::new();
    if let Some(newest) = entries.last() {
        for HistoryEntry { heading, .. } in lineage(&entries, &newest.heading.id) {
            lines.push(EditionLine {
                heading,
                time: date(heading.timestamp as u64),
                pinned: pinned.as_deref() == Some(heading.id.as_str()),
            });
        }
    }
    if args.json {
        return say_json(&lines);
    }
    if lines.is_empty() {
        say!("No edition is recorded yet.");
    }
    for line in lines {
        let (id, users, summary) = (&line.heading.id, line.heading.users, &line.heading.summary);
        let mark = if line.pinned { "(pinned) " } else { "" };
        say!("{id:.12}  {}  {users:>6} users  {mark}{summary}", line.time);
    }
    Ok(())
}

/// Show who was added, removed or changed, and when this node learned of it, oldest first
#[derive(clap::Args)]
pub(super) struct Changes {
    /// How far to look back
    #[arg(long, default_value = "24h", value_name = "DURATION", value_parser = humantime::parse_duration)]
    since: Duration,
    /// Show only this user's changes, those of their groups included
    #[arg(long, value_name = "NAME")]
    user: Option<OsString>,
    /// Print a JSON list
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct ChangeLine<'a> {
    time: String,
    timestamp: f64,
    /// The edition that brought the change.
    edition: &'a str,
    #[serde(flatten)]
    change: Change,
}

pub(super) fn changes(args: Changes) -> anyhow::Result<()> {
    let entries = read()?;
    let start = unix_seconds(SystemTime::now()) - args.since.as_secs_f64();
    let names = args.user.map(|user| spellings(user.as_bytes()));
    let is_wanted = |change: &Change| match &names {
        Some(names) => change.kind == Subject::User && names.contains(&change.name),
        None => true,
    };

    let mut lines = Vec::new();
    for entry in &entries {
        let heading = &entry.heading;
        if heading.timestamp < start {
            continue;
        }
        let changes = entry.changes()?;
        let (id, brought, kept) = (&heading.id, heading.changes, changes.len());
        if kept < brought {
            eprintln!("Edition {id:.12} brought {brought} changes, of which {kept} are kept.");
        }
        for change in changes.into_iter().filter(is_wanted) {
            lines.push(ChangeLine {
                time: date(heading.timestamp as u64),
                timestamp: heading.timestamp,
                edition: id.as_str(),
                change,
            });
        }
    }
    if args.json {
        return say_json(&lines);
    }
    let first = entries.first().map(|entry| entry.heading.timestamp);
    if let Some(first) = first.filter(|&first| first > start) {
        say!("The record begins at {}.", date(first as u64));
    }
    if lines.is_empty() {
        let since = humantime::format_duration(args.since);
        say!("No change is recorded in the last {since}.");
    }
    for line in lines {
        say!("{}  {:.12}  {}", line.time, line.edition, line.change);
    }
    Ok(())
}

/// The name as it was typed, and as it is served if it is an alias or in another case.
fn spellings(name: &[u8]) -> Vec<String> {
    let mut names = vec![printable(name)];
    if let Ok(snapshot) = client::snapshot()
        && let Some(user) = snapshot.find(Table::Users, Key::Name(name))
    {
        names.push(printable(user.name()));
    }
    names
}
