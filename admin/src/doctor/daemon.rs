//! The module, and what the daemon says of its configuration and its data.

use std::path::Path;
use std::time::Duration;

use nsswarm_core::config::Config;
use nsswarm_core::report::Report;
use nsswarm_host::nss::Module;

use super::{Check, Level};

pub(crate) fn configuration(
    check: &mut Check,
    config: &Config,
    path: &Path,
    running: Option<&Report>,
) {
    let path = path.display();
    let installed = env!("CARGO_PKG_VERSION");
    match running {
        Some(Report { version, .. }) if version != installed => {
            let fault =
                format!("version {installed} is installed, and the daemon is still {version}");
            check.warn(fault, "run `systemctl restart nsswarm`");
        }
        Some(Report {
            config_id: Some(id),
            ..
        }) if *id != config.id() => {
            check.warn(
                format!("the daemon runs with other settings than {path} has"),
                "run `systemctl reload nsswarm`",
            );
        }
        _ => check.ok(format!("{path} is valid")),
    }
}

pub(crate) fn module(check: &mut Check, has_data: bool) {
    match Module::warm() {
        Err(error) => check.error(Level::Failure, error),
        Ok(_) if !has_data => check.ok("libnss_warm.so.2 loads"),
        Ok(mut module) => match module.any_user() {
            Ok(_) => check.ok("libnss_warm.so.2 loads and answers"),
            Err(_) => check.fail(
                "libnss_warm.so.2 loads, and does not answer from the data that is there",
                "install the module that came with this program, then restart the daemon",
            ),
        },
    }
}

pub(crate) fn data(check: &mut Check, report: &anyhow::Result<Report>) {
    let report = match report {
        Ok(report) => report,
        Err(error) => {
            let fault = format!(
                "no daemon answers ({}), so nothing is refreshed",
                error.root_cause()
            );
            return check.fail(
                fault,
                "run `systemctl restart nsswarm`, and see `journalctl -u nsswarm`",
            );
        }
    };
    let has_data = report.snapshot_id.is_some();
    let age = report
        .age_seconds
        .map_or("of unknown age".to_owned(), |seconds| {
            format!(
                "{} old",
                humantime::format_duration(Duration::from_secs(seconds))
            )
        });
    if !has_data {
        check.fail(
            "the daemon has no data yet",
            "run `nsswarm refresh`, which tells why",
        );
    } else if report.is_stale(std::time::SystemTime::now()) {
        check.warn(
            format!("the data is {age}, older than stale_after"),
            "run `nsswarm refresh`, which tells why",
        );
    } else {
        check.ok(format!(
            "{} users and {} groups, {age}",
            report.counts.users(),
            report.counts.groups()
        ));
    }
    if let Some(error) = &report.last_error {
        check.error(Level::Warning, format!("the last refresh failed: {error}"));
    }
    for warning in &report.warnings {
        check.error(Level::Warning, warning);
    }
    if let Some(id) = report.pinned.as_ref().or(report.pinned_by_head.as_ref()) {
        check.warn(
            format!("edition {id:.12} is pinned, so no change arrives, and no deletion"),
            "once the directory is mended, run `nsswarm unpin` where it was pinned",
        );
    }
    if let Some(found_by) = &report.found_by
        && let Some(advice) = &found_by.advice
    {
        check.ok(format!(
            "deletions are found by {}; to hear of them at once, {advice}",
            found_by.deletions
        ));
    }
    if report.skipped_count > 0 {
        let fault = format!(
            "entries that are skipped or in conflict: {}",
            report.skipped_count
        );
        check.warn(
            fault,
            "`nsswarm status` lists them with the reasons; mend them in the directory",
        );
    }
}
