//! `nsswarm history`.

use std::process::ExitCode;

use nsswarm_admin::client;
use nsswarm_core::history::lineage;
use nsswarm_core::history::log::Heading;
use nsswarm_core::paths;
use nsswarm_core::report::date;
use serde::Serialize;

use crate::history::log;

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

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let log = log::read(paths::durable_folder())?;
    let entries = log.entries();
    let pinned = client::report().ok().and_then(|report| report.pinned);
    let newest = entries.last().map(|entry| entry.heading.id.as_str());
    let mut lines = Vec::new();
    for entry in lineage(&entries, newest.unwrap_or_default()) {
        let heading = &entry.heading;
        lines.push(Line {
            heading,
            time: date(heading.timestamp as u64),
            pinned: pinned.as_ref() == Some(&heading.id),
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
