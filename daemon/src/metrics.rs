//! Every metric, by name. Labels come from fixed lists or from the configuration, never from a
//! directory or a caller.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use metrics::{
    Histogram, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram,
};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use nsswarm_core::{Report, Role, SourceReport};

const REFRESHES: &str = "nsswarm_refreshes_total";
const SOURCE_REFRESHES: &str = "nsswarm_source_refreshes_total";
const REFRESH_DURATION: &str = "nsswarm_refresh_duration_seconds";
const REQUEST_DURATION: &str = "nsswarm_socket_request_duration_seconds";
const MISSES: &str = "nsswarm_misses_total";
const GUARD_TRIPS: &str = "nsswarm_guard_trips_total";
const REFERRALS: &str = "nsswarm_referrals_total";
const STORAGE_ERRORS: &str = "nsswarm_storage_errors_total";
const EVICTIONS: &str = "nsswarm_socket_evictions_total";

/// Describes and sets gauges. A row is `name = value, help;`.
macro_rules! set_gauges {
    ($($name:literal = $value:expr, $help:literal;)*) => {$(
        describe_gauge!($name, $help);
        gauge!($name).set(f64::from($value));
    )*};
}

#[derive(Clone, Copy)]
pub(crate) enum RequestKind {
    Lookup,
    Enumerate,
    Miss,
    Control,
}

struct Recorder {
    handle: PrometheusHandle,
    /// By `RequestKind`.
    requests: [Histogram; 4],
    samples: AtomicU32,
}

static RECORDER: OnceLock<Recorder> = OnceLock::new();

/// Every counter exists from here on, so that `increase()` sees its first step.
pub(crate) fn install() -> anyhow::Result<()> {
    let request_buckets = [1e-5, 2.5e-5, 1e-4, 2.5e-4, 1e-3, 0.01, 0.1, 0.25, 0.5, 1.0];
    let refresh_buckets = [0.01, 0.05, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0];
    let handle = PrometheusBuilder::new()
        .set_buckets_for_metric(Matcher::Full(REQUEST_DURATION.into()), &request_buckets)?
        .set_buckets_for_metric(Matcher::Full(REFRESH_DURATION.into()), &refresh_buckets)?
        .install_recorder()?;
    let referrals = "LDAP referrals met in full fetches and not followed.";
    let storage = "Failed writes of the durable state, a bundle or the metrics textfile.";
    for (name, help) in [
        (GUARD_TRIPS, "Times that the guard began to hold."),
        (REFERRALS, referrals),
        (STORAGE_ERRORS, storage),
        (EVICTIONS, "Waiting socket connections closed to make room."),
    ] {
        describe_counter!(name, help);
        counter!(name).increment(0);
    }
    describe_counter!(REFRESHES, "Full fetches and checks for changes, by result.");
    describe_counter!(SOURCE_REFRESHES, "The same for each source.");
    let help = "Time from asking the source to publishing its answer.";
    describe_histogram!(REFRESH_DURATION, help);
    for kind in ["full", "check"] {
        let _ = histogram!(REFRESH_DURATION, "kind" => kind);
        for result in ["changed", "unchanged", "refused", "failed"] {
            counter!(REFRESHES, "kind" => kind, "result" => result).increment(0);
        }
    }
    let help = "Lookups of keys that the snapshot lacked, by outcome.";
    describe_counter!(MISSES, help);
    for outcome in [
        "found",
        "absent",
        "cached",
        "limited",
        "source_down",
        "timeout",
        "failed",
    ] {
        counter!(MISSES, "outcome" => outcome).increment(0);
    }
    let help = "Time from accept to reply on the socket. Hits in the mapping are not seen.";
    describe_histogram!(REQUEST_DURATION, help);
    let requests = ["lookup", "enumerate", "miss", "control"]
        .map(|kind| histogram!(REQUEST_DURATION, "request" => kind));
    describe_gauge!("nsswarm_build_info", "Always 1.");
    gauge!("nsswarm_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
    RECORDER.get_or_init(|| Recorder {
        handle,
        requests,
        samples: AtomicU32::new(0),
    });
    Ok(())
}

pub(crate) fn render() -> String {
    let page = RECORDER.get().map(|recorder| recorder.handle.render());
    page.unwrap_or_default()
}

/// Sets every gauge.
pub(crate) fn show(report: &Report) {
    // A label would make a new series for each snapshot. 48 bits fit a float exactly.
    let digits = report.snapshot_id.as_ref().and_then(|id| id.get(..12));
    let id = u64::from_str_radix(digits.unwrap_or("0"), 16).unwrap_or(0);
    set_gauges! {
        "nsswarm_snapshot_id" = id as f64,
            "The first 48 bits of the snapshot's id; equal on nodes with equal data.";
        "nsswarm_snapshot_bytes" = report.snapshot_bytes as f64,
            "The snapshot's size.";
        "nsswarm_skipped_entries" = report.skipped_count as f64,
            "Entries left out in whole or in part.";
        "nsswarm_last_success_timestamp_seconds" = report.last_success.unwrap_or(0.0),
            "When the data was last known to be current.";
        "nsswarm_stale_after_seconds" = report.stale_after_seconds,
            "The stale_after setting.";
        "nsswarm_degraded" = report.last_error.is_some(),
            "1 if a refresh or a write failed, a block may be lost, or most logins have ended.";
        "nsswarm_admitted_users" = report.admitted_users as f64,
            "Users who may log in to this node by SSH.";
        "nsswarm_guard_holding" = report.guard_holding,
            "1 while the guard holds.";
        "nsswarm_pinned" = report.pinned.is_some(),
            "1 while `nsswarm pin` is in force on this node.";
        "nsswarm_pinned_by_head" = report.pinned_by_head.is_some(),
            "1 on a bundle node while its head is pinned.";
        "nsswarm_blocked_users" = (report.blocked.len() + report.blocked_by_head.len()) as f64,
            "Blocks in force, this node's and its head's.";
        "nsswarm_last_full_fetch_timestamp_seconds" = report.last_full_fetch.unwrap_or(0.0),
            "When the last accepted full fetch began.";
        "nsswarm_reload_refused" = report.reload_refused,
            "1 if the last reload was refused.";
        "nsswarm_is_head" = report.role == Role::Head,
            "1 on a node that publishes bundles.";
        "nsswarm_follows_head" = report.role == Role::Node,
            "1 on a bundle node.";
    }
    for (name, help, value) in OF_SOURCE {
        describe_gauge!(name, help);
        for source in &report.sources {
            gauge!(name, "source" => source.name.clone()).set(value(source));
        }
    }
    describe_gauge!("nsswarm_entries", "Entries being served.");
    for (counter, count) in report.counts.iter() {
        gauge!("nsswarm_entries", "table" => counter).set(count as f64);
    }
    let help = "0 if this server failed lately, and has not answered since.";
    describe_gauge!("nsswarm_server_up", help);
    for server in &report.servers {
        gauge!("nsswarm_server_up", "server" => server.name.clone()).set(f64::from(server.up));
    }
}

/// A gauge of each source: the name, the help, and the value.
type SourceGauge = (&'static str, &'static str, fn(&SourceReport) -> f64);

const OF_SOURCE: [SourceGauge; 5] = [
    (
        "nsswarm_source_served",
        "0 while this source waits for its first fetch, or for an earlier source's.",
        |it| it.served.into(),
    ),
    (
        "nsswarm_source_degraded",
        "1 if this source's last sync failed or was not taken whole.",
        |it| it.last_error.is_some().into(),
    ),
    (
        "nsswarm_source_guard_holding",
        "1 while this source's guard holds.",
        |it| it.guard_holding.into(),
    ),
    (
        "nsswarm_source_users",
        "The served users who are this source's.",
        |it| it.users as f64,
    ),
    (
        "nsswarm_source_last_success_timestamp_seconds",
        "When this source's data was last known to be current.",
        |it| it.last_success.unwrap_or(0.0),
    ),
];

/// How long after the time in its manifest a node took a bundle.
pub(crate) fn bundle_lag(lag: Duration) {
    set_gauges! {
        "nsswarm_bundle_lag_seconds" = lag.as_secs_f64(),
            "How old the latest bundle was when this node took it.";
    }
}

pub(crate) fn wiring(nsswitch_is_wrong: bool, pam_is_wrong: bool) {
    let help = "1 if this file does not use nsswarm as `nsswarm enable` would have it.";
    describe_gauge!("nsswarm_wiring_wrong", help);
    gauge!("nsswarm_wiring_wrong", "file" => "nsswitch").set(f64::from(nsswitch_is_wrong));
    gauge!("nsswarm_wiring_wrong", "file" => "pam").set(f64::from(pam_is_wrong));
}

/// A series cannot be removed, and NaN matches no alert.
pub(crate) fn forget_sources(last: &Report) {
    for server in &last.servers {
        gauge!("nsswarm_server_up", "server" => server.name.clone()).set(f64::NAN);
    }
    for (name, ..) in OF_SOURCE {
        for source in &last.sources {
            gauge!(name, "source" => source.name.clone()).set(f64::NAN);
        }
    }
}

pub(crate) fn request(kind: RequestKind, took: Duration) {
    let Some(recorder) = RECORDER.get() else {
        return;
    };
    recorder.requests[kind as usize].record(took);
    // Samples pile up until they are drained. A timer for that would wake an idle node.
    if recorder.samples.fetch_add(1, Ordering::Relaxed) % 1024 == 0 {
        recorder.handle.run_upkeep();
    }
}

pub(crate) fn refresh(source: &str, kind: &'static str, result: &'static str, took: Duration) {
    counter!(SOURCE_REFRESHES, "source" => source.to_owned(), "kind" => kind, "result" => result)
        .increment(1);
    counter!(REFRESHES, "kind" => kind, "result" => result).increment(1);
    histogram!(REFRESH_DURATION, "kind" => kind).record(took);
    if let Some(recorder) = RECORDER.get() {
        recorder.handle.run_upkeep();
    }
}

pub(crate) fn miss(outcome: &'static str) {
    counter!(MISSES, "outcome" => outcome).increment(1);
}

pub(crate) fn guard_trip() {
    counter!(GUARD_TRIPS).increment(1);
}

pub(crate) fn referrals(count: u64) {
    counter!(REFERRALS).increment(count);
}

pub(crate) fn storage_error() {
    counter!(STORAGE_ERRORS).increment(1);
}

pub(crate) fn eviction() {
    counter!(EVICTIONS).increment(1);
}
