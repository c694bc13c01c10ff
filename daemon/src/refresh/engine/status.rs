//! What the engine tells `nsswarm status`, the metrics and the log.

use super::Engine;
use crate::metrics;
use crate::report::{MOST_SKIPPED_LISTED, Report, unix_seconds};
use crate::text::printable;

/// Why each of these last failed, if it has not succeeded since.
#[derive(Default)]
pub struct Trouble {
    pub check: Option<String>,
    pub full: Option<String>,
    pub reload: Option<String>,
    pub seed: Option<String>,
    /// The error that the log has last, so that an outage is told once.
    logged: Option<String>,
}

impl Engine {
    pub(super) fn report(&mut self) {
        let (generation, state, trouble) = (self.shared.cache.current(), &self.ledger.state, &mut self.trouble);
        let held = state.hold.as_ref().map(|hold| &hold.cause);
        let last_error = trouble.check.as_ref().or(trouble.full.as_ref()).or(held).map(printable);
        let users = generation.as_ref().map_or(0, |generation| generation.counts.users);
        match &last_error {
            unchanged if *unchanged == trouble.logged => {}
            Some(error) => tracing::warn!("{error}"),
            None => tracing::info!("up to date again, with {users} users"),
        }
        trouble.logged.clone_from(&last_error);
        let skipped = self.publisher.skipped();
        let seed_trouble = trouble.seed.clone().filter(|_| generation.is_none());
        let report = Report {
            counts: generation.as_ref().map(|generation| generation.counts).unwrap_or_default(),
            snapshot_id: generation.as_ref().map(|generation| blake3::Hash::from(generation.id).to_string()),
            snapshot_bytes: generation.as_ref().map_or(0, |generation| generation.payload().len()),
            last_success: self.publisher.checked().or(state.checked).map(unix_seconds),
            stale_after_seconds: self.config.refresh.stale_after.as_secs_f64(),
            last_error,
            guard_holding: state.hold.is_some(),
            server: self.pool.last_to_answer(),
            servers: self.pool.states(),
            referrals: self.referrals,
            warnings: self
                .publisher
                .problems()
                .chain(trouble.reload.clone())
                .chain(seed_trouble)
                .map(printable)
                .collect(),
            skipped_count: skipped.len(),
            skipped: skipped.iter().take(MOST_SKIPPED_LISTED).cloned().collect(),
            version: env!("CARGO_PKG_VERSION").into(),
            config_id: Some(self.config.id()),
            ..Report::default()
        };
        metrics::show(&report);
        // Encoded once here, since any user may ask for it at any rate.
        self.shared.report.send_replace(serde_json::to_vec(&report.as_of_now()).unwrap_or_default().into());
    }
}
