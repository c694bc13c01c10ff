//! `nsswarm changes`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use nsswarm_admin::client;
use nsswarm_core::change::{Change, Subject};
use nsswarm_core::clock::{date, unix_seconds};
use nsswarm_core::text::printable;
use nsswarm_proto::{Key, Table};
use serde::Serialize;

use super::history;

/// Show who was added, removed or changed, and when this node learned of it, oldest first
#[derive(clap::Args)]
pub struct Args {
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
struct Line<'a> {
    time: String,
    timestamp: f64,
    /// The edition that brought the change.
    edition: &'a str,
    #[serde(flatten)]
    change: Change,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let entries = history::read()?;
    let start = unix_seconds(SystemTime::now()) - args.since.as_secs_f64();
    let names = args.user.map(|user| spellings(user.as_bytes()));
    let is_wanted = |change: &Change| match &names {
        Some(names) => change.kind == Subject::User && names.contains(&change.name),
        None => true,
    };

    let mut lines = Vec::new();
    for entry in entries
        .iter()
        .filter(|entry| entry.heading.timestamp >= start)
    {
        let heading = &entry.heading;
        let changes = entry.changes()?;
        if changes.len() < heading.changes {
            eprintln!(
                "Edition {:.12} brought {} changes, of which {} are kept.",
                heading.id,
                heading.changes,
                changes.len()
            );
        }
        for change in changes.into_iter().filter(is_wanted) {
            let time = date(heading.timestamp as u64);
            lines.push(Line {
                time,
                timestamp: heading.timestamp,
                edition: heading.id.as_str(),
                change,
            });
        }
    }
    if args.json {
        say!("{}", serde_json::to_string_pretty(&lines)?);
        return Ok(ExitCode::SUCCESS);
    }
    if let Some(first) = entries.first()
        && first.heading.timestamp > start
    {
        say!(
            "The record begins at {}.",
            date(first.heading.timestamp as u64)
        );
    }
    if lines.is_empty() {
        say!(
            "No change is recorded in the last {}.",
            humantime::format_duration(args.since)
        );
    }
    for line in lines {
        say!("{}  {:.12}  {}", line.time, line.edition, line.change);
    }
    Ok(ExitCode::SUCCESS)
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
