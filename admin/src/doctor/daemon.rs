//! The module, and what the daemon says of its configuration and its data.

use std::path::Path;
use std::time::Duration;

use nsswarm_core::Report;
use nsswarm_core::config::Config;
use nsswarm_host::nss::Module;

use super::{Check, Level, REFRESH, RESTART};

/// `daemon` is the report of the daemon, if one runs.
pub(crate) fn settings(check: &mut Check, config: &Config, path: &Path, daemon: Option<&Report>) {
    let path = path.display();
    let installed = env!("CARGO_PKG_VERSION");
    match daemon.map(|report| (&report.version, &report.config_id)) {
        Some((version, _)) if version != installed => {
            let fault =
                format!("version {installed} is installed, and the daemon is still {version}");
            check.warn(fault, RESTART);
        }
        Some((_, Some(id))) if *id != config.id() => {
            let fault = format!("the daemon runs with other settings than {path} has");
            check.warn(fault, "run `systemctl reload nsswarm`");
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
            let cause = error.root_cause();
            let fault = format!("no daemon answers ({cause}), so nothing is refreshed");
            return check.fail(fault, format!("{RESTART}, and see `journalctl -u nsswarm`"));
        }
    };
    let age = match report.age_seconds.map(Duration::from_secs) {
        Some(age) => format!("{} old", humantime::format_duration(age)),
        None => "of unknown age".to_owned(),
    };
    if report.snapshot_id.is_none() {
        check.fail("the daemon has no data yet", REFRESH);
    } else if report.is_stale(std::time::SystemTime::now()) {
        let fault = format!("the data is {age}, older than stale_after");
        check.warn(fault, REFRESH);
    } else {
        let (users, groups) = (report.counts.users(), report.counts.groups());
        check.ok(format!("{users} users and {groups} groups, {age}"));
    }
    if let Some(error) = &report.last_error
        && !report.warnings.contains(error)
    {
        check.error(Level::Warning, format!("the daemon is degraded: {error}"));
    }
    for warning in &report.warnings {
        // What is not saved, such as a deletion, is lost at the next boot.
        if report.store_error.as_ref() == Some(warning) {
            check.error(Level::Failure, warning);
        } else {
            check.error(Level::Warning, warning);
        }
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
    if let count @ 1.. = report.skipped_count {
        let fault = format!("entries that are skipped or in conflict: {count}");
        let cure = "`nsswarm status` lists them with the reasons; mend them in the directory";
        check.warn(fault, cure);
    }
}
