//! `nsswarm status`.

use std::process::ExitCode;
use std::time::Duration;

use crate::report::{Health, Report};
use crate::{client, paths};

/// Show what is served, how old it is, and what went wrong
///
/// Exits 0 if healthy; 1 if the last refresh failed or was refused, or the data is older than stale_after; 2 with no
/// daemon or no data.
#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let report = client::report().unwrap_or_else(|error| without_daemon(&error));
    if args.json {
        say!("{}", serde_json::to_string_pretty(&report)?);
    } else {
        print(&report)?;
    }
    Ok(ExitCode::from(match report.health {
        Health::Healthy => 0,
        Health::Degraded => 1,
        Health::NoData | Health::NoDaemon => 2,
    }))
}

/// The live file goes on answering, so its counts are still worth showing.
fn without_daemon(error: &anyhow::Error) -> Report {
    let live = crate::store::read_snapshot(paths::live_snapshot()).ok().flatten();
    Report {
        counts: live.as_ref().map(|live| live.counts).unwrap_or_default(),
        snapshot_id: live.as_ref().map(|live| blake3::Hash::from(live.id).to_string()),
        snapshot_bytes: live.map_or(0, |live| live.payload().len()),
        last_error: Some(format!("{error:#}")),
        ..Report::default()
    }
}

fn print(report: &Report) -> anyhow::Result<()> {
    let health = match report.health {
        Health::Healthy => "healthy",
        Health::Degraded if report.is_stale() => "degraded: the data is older than stale_after",
        Health::Degraded => "degraded",
        Health::NoData => "no data yet",
        Health::NoDaemon if report.snapshot_id.is_some() => "no daemon; lookups are answered from its last snapshot",
        Health::NoDaemon => "no daemon",
    };
    say!("state       {health}");
    if let Some(id) = &report.snapshot_id {
        let counts = report.counts;
        say!("users       {}", counts.users);
        say!("groups      {}, with {} memberships", counts.groups, counts.memberships);
        for (name, count) in [("shadow", counts.shadow), ("netgroups", counts.netgroups)] {
            if count > 0 {
                say!("{name:11} {count}");
            }
        }
        say!("snapshot    {id:.12}, {} KiB", report.snapshot_bytes.div_ceil(1024));
    }
    if let Some(age) = report.age_seconds {
        say!("age         {}", humantime::format_duration(Duration::from_secs(age)));
    }
    for server in &report.servers {
        let in_use = report.server.as_ref() == Some(&server.name);
        say!(
            "server      {}{}",
            server.name,
            if !server.up {
                " (down)"
            } else if in_use {
                " (in use)"
            } else {
                ""
            }
        );
    }
    if report.referrals > 0 {
        say!("referrals   {} not followed", report.referrals);
    }
    if let Some(error) = &report.last_error {
        say!("last error  {error}");
    }
    for warning in &report.warnings {
        say!("warning     {warning}");
    }
    for skipped in &report.skipped {
        say!("skipped     {}: {}", skipped.entry, skipped.reason);
    }
    if let more @ 1.. = report.skipped_count.saturating_sub(report.skipped.len()) {
        say!("skipped     and {more} more");
    }
    Ok(())
}
