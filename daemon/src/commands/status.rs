//! `nsswarm status`.

use std::io;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use nsswarm_admin::{client, pam};
use nsswarm_core::config::SITE_SOURCE;
use nsswarm_core::{
    Detection, Edition, Health, Report, Role, ServerState, Sidecars, SourceReport, paths,
};
use nsswarm_host::files;

/// Show what is served, how old it is, and what went wrong
///
/// Exits 0 if healthy; 1 if a refresh or a write failed, a block may be lost, most logins have
/// ended, or the data is older than stale_after; 2 with no daemon or no data.
#[derive(clap::Args)]
pub(super) struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut report = client::report().unwrap_or_else(|error| without_daemon(&error));
    // The daemon may not read the old tool's settings.
    let stacks = pam::Stacks::load().unwrap_or_default();
    report
        .warnings
        .extend(pam::old_modules::ended_bypasses(&stacks));
    report.warnings.extend(pam::old_modules::lock_outs(&stacks));
    if report.role == Role::Node {
        report
            .warnings
            .extend(nsswarm_source::site::ignored_on_bundle_node());
    }
    if args.json {
        super::say_json(&report)?;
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
    let mut report = Report {
        last_error: Some(format!("{error:#}")),
        ..Report::default()
    };
    if let Ok(Some(live)) = files::read(paths::live_snapshot()) {
        report.snapshot_id = Some(live.id.to_string());
        report.snapshot_bytes = live.size();
        report.counts = Edition::new(Arc::new(live), Sidecars::new()).counts;
    }
    report
}

fn print_source(source: &SourceReport) -> io::Result<()> {
    let mut state = match source.health {
        Health::Healthy => format!("healthy, {} users", source.users),
        Health::Degraded => format!("degraded, {} users", source.users),
        _ if source.last_full_fetch.is_some() => "waits for an earlier source's first fetch".into(),
        _ => "not fetched yet".into(),
    };
    if let Some(age) = source.age_seconds.filter(|_| source.name != SITE_SOURCE) {
        state += &format!(
            ", age {}",
            humantime::format_duration(Duration::from_secs(age))
        );
    }
    say!("source      {}: {state}", source.name);
    print_servers(
        "  ",
        &source.servers,
        source.server.as_ref(),
        source.found_by.as_ref(),
    )
}

fn print_servers(
    indent: &str,
    servers: &[ServerState],
    in_use: Option<&String>,
    found_by: Option<&Detection>,
) -> io::Result<()> {
    let label = |text: &str| format!("{indent}{text}");
    for server in servers {
        let mark = match server.up {
            false => " (down)",
            true if in_use == Some(&server.name) => " (in use)",
            true => "",
        };
        say!("{:11} {}{mark}", label("server"), server.name);
    }
    if let Some(found_by) = found_by {
        say!("{:11} {}", label("edits by"), found_by.changes);
        say!("{:11} by {}", label("deletions"), found_by.deletions);
    }
    Ok(())
}

fn print(report: &Report) -> anyhow::Result<()> {
    let health = match report.health {
        Health::Healthy => "healthy",
        Health::Degraded if report.is_stale(SystemTime::now()) => {
            "degraded: the data is older than stale_after"
        }
        Health::Degraded => "degraded",
        Health::NoData => "no data yet",
        Health::NoDaemon if report.snapshot_id.is_some() => {
            "no daemon; lookups are answered from its last snapshot"
        }
        Health::NoDaemon => "no daemon",
    };
    say!("state       {health}");
    match report.role {
        Role::Head => say!("role        head; it publishes bundles"),
        Role::Node => say!("role        bundle node"),
        Role::Direct => {}
    }
    if let Some(id) = &report.snapshot_id {
        for (counter, count) in report.counts.iter() {
            if count > 0 {
                say!("{:11} {count}", counter.replace('_', " "));
            }
        }
        if report.health != Health::NoDaemon {
            say!(
                "admitted    {} users may log in here by SSH",
                report.admitted_users
            );
        }
        let size = report.snapshot_bytes.div_ceil(1024);
        say!("snapshot    {id:.12}, {size} KiB");
    }
    if let Some(age) = report.age_seconds.map(Duration::from_secs) {
        say!("age         {}", humantime::format_duration(age));
    }
    match &report.sources[..] {
        [] | [_] => print_servers(
            "",
            &report.servers,
            report.server.as_ref(),
            report.found_by.as_ref(),
        )?,
        sources => sources.iter().try_for_each(print_source)?,
    }
    if report.referrals > 0 {
        say!("referrals   {} not followed", report.referrals);
    }
    if let Some(error) = &report.last_error {
        say!("last error  {error}");
    }
    if let Some(waiting) = &report.waiting {
        say!("waiting     {}", waiting.summary);
        for change in &waiting.listed {
            say!("            {change}");
        }
    }
    let waiting = if report.pinned_logins {
        "all changes, of logins too,"
    } else {
        "changes of names"
    };
    if let Some(id) = &report.pinned {
        say!("pinned      edition {id:.12}; {waiting} wait for `nsswarm unpin`");
    }
    if let Some(id) = &report.pinned_by_head {
        say!(
            "pinned      edition {id:.12} (on the head); {waiting} wait for `nsswarm unpin` there"
        );
    }
    for block in &report.blocks {
        say!("blocked     {} ({})", block.user, block.circumstances());
    }
    for warning in &report.warnings {
        if report.last_error.as_ref() != Some(warning) {
            say!("warning     {warning}");
        }
    }
    for skipped in &report.skipped {
        say!("skipped     {}: {}", skipped.entry, skipped.reason);
    }
    if let more @ 1.. = report.skipped_count.saturating_sub(report.skipped.len()) {
        say!("skipped     and {more} more");
    }
    Ok(())
}
