//! `nsswarm history`.

use std::fs::File;
use std::io::ErrorKind;
use std::process::ExitCode;

use anyhow::bail;
use nsswarm_admin::client;
use nsswarm_core::clock::date;
use nsswarm_core::history::{Heading, HistoryEntry, lineage};
use nsswarm_core::paths;
use serde::Serialize;

use crate::legacy;
use crate::store::Store;

/// List the editions that `pin` can go back to, newest first
#[derive(clap::Args)]
pub struct Args {
    /// Print a JSON list
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    heading: &'a Heading,
    time: String,
    pinned: bool,
}

/// The history on the disk, oldest first. It needs no daemon.
pub(super) fn read() -> anyhow::Result<Vec<HistoryEntry>> {
    let path = paths::store();
    if File::open(&path).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied) {
        bail!(
            "only root and the daemon's own user may read {}; use sudo",
            path.display()
        );
    }
    match legacy::history_in(paths::durable_folder()) {
        Some(entries) => Ok(entries),
        None => Store::on_disk().history(),
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let entries = read()?;
    let pinned = client::report().ok().and_then(|report| report.pinned);
    let lineage = entries
        .last()
        .map(|newest| lineage(&entries, &newest.heading.id));
    let mut lines = Vec::new();
    for entry in lineage.unwrap_or_default() {
        let heading = &entry.heading;
        lines.push(Line {
            heading,
            time: date(heading.timestamp as u64),
            pinned: pinned.as_deref() == Some(heading.id.as_str()),
        });
    }
    if args.json {
        say!("{}", serde_json::to_string_pretty(&lines)?);
        return Ok(ExitCode::SUCCESS);
    }
    if lines.is_empty() {
        say!("No edition is recorded yet.");
    }
    for Line {
        heading,
        time,
        pinned,
    } in lines
    {
        let mark = if pinned { "(pinned) " } else { "" };
        say!(
            "{:.12}  {time}  {:>6} users  {mark}{}",
            heading.id,
            heading.users,
            heading.summary
        );
    }
    Ok(ExitCode::SUCCESS)
}
