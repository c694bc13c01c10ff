//! What the engine tells `nsswarm status`, the metrics and the log.

use std::time::{Instant, SystemTime};

use nsswarm_core::failure::Failure;
use nsswarm_core::report::{CLOCK_TOLERANCE, MOST_SKIPPED_LISTED, Report, Role, unix_seconds};
use nsswarm_core::steering::blocked_in;
use nsswarm_core::text::printable;
use nsswarm_host::wiring;

use super::Engine;
use crate::metrics;

/// Why each of these last failed, if it has not succeeded since.
#[derive(Default)]
pub struct Trouble {
    pub check: Option<String>,
    pub full: Option<String>,
    pub reload: Option<String>,
    seed: Option<String>,
    wiring_read: Option<Instant>,
    /// What the log was told last, so that an outage or a warning is told once.
    logged_error: Option<String>,
    logged_warnings: Vec<String>,
}

impl Trouble {
    pub fn note_seed(&mut self, failure: Option<&Failure>) {
        let trouble = failure.map(|failure| printable(format!("the seed is not used: {failure}")));
        if let Some(trouble) = &trouble
            && self.seed.as_ref() != Some(trouble)
        {
            tracing::warn!("{trouble}");
        }
        self.seed = trouble;
    }
}

impl Engine {
    pub(super) fn report(&mut self) {
        let state = &self.standing.saved.state;
        let steering = &self.served.steering;
        let mut report = Report {
            last_success: self.served.checked.map(unix_seconds),
            stale_after_seconds: self.config.refresh.stale_after.as_secs_f64(),
            last_error: self
                .source_error()
                .or_else(|| self.essential_problem())
                .map(printable),
            guard_holding: state.hold.is_some(),
            waiting: state.hold.as_ref().and_then(|hold| hold.waiting.clone()),
            role: self.config.role(),
            pinned: steering.pinned_id().map(String::from),
            pinned_by_head: state
                .pinned_by_head
                .clone()
                .filter(|_| self.config.role() == Role::Node),
            blocked: steering.blocked.iter().map(printable).collect(),
            last_full_fetch: state.fetched.map(unix_seconds),
            reload_refused: self.trouble.reload.is_some(),
            server: self.pool.in_use().map(|peer| peer.label().into()),
            found_by: Some(self.detection()),
            servers: self.pool.states(),
            referrals: state.referrals,
            warnings: self.warnings().iter().map(printable).collect(),
            version: env!("CARGO_PKG_VERSION").into(),
            config_id: Some(self.config.id()),
            ..Report::default()
        };
        if let Some(edition) = &self.served.edition {
            if report.role == Role::Node {
                report.blocked_by_head = blocked_in(&edition.snapshot)
                    .iter()
                    .map(printable)
                    .collect();
            }
            report.counts = edition.counts;
            report.snapshot_id = Some(edition.snapshot.id.to_string());
            report.snapshot_bytes = edition.snapshot.bytes().len();
            report.skipped_count = edition.skipped.len();
            report.skipped = edition
                .skipped
                .iter()
                .take(MOST_SKIPPED_LISTED)
                .cloned()
                .collect();
        }
        self.log(&report);
        metrics::show(&report);
        self.show_wiring();
        // The report is encoded once here, since any user may ask for it at any rate.
        self.shared.report.send_replace(
            serde_json::to_vec(&report.as_of_now())
                .unwrap_or_default()
                .into(),
        );
    }

    /// Reads nsswitch.conf and the PAM stacks, about once in each interval.
    fn show_wiring(&mut self) {
        let is_fresh = |read: Instant| read.elapsed() < self.config.refresh.interval / 2;
        if self.trouble.wiring_read.is_some_and(is_fresh) {
            return;
        }
        self.trouble.wiring_read = Some(Instant::now());
        let edition = self.served.edition.as_ref();
        let snapshot = edition.map(|edition| edition.snapshot.snapshot());
        let has_rules = !self.served.steering.blocked.is_empty()
            || self.config.access.may_refuse_anybody(snapshot);
        metrics::wiring(wiring::nsswitch_is_wrong(), wiring::pam_is_wrong(has_rules));
    }

    fn source_error(&self) -> Option<String> {
        let causes = [
            &self.trouble.check,
            &self.trouble.full,
            &self.standing.refusal,
        ];
        causes.into_iter().flatten().next().cloned()
    }

    pub(super) fn essential_problem(&self) -> Option<String> {
        let mut essential = self
            .subscribers
            .iter()
            .filter(|subscriber| subscriber.is_essential());
        essential.find_map(|subscriber| subscriber.problem())
    }

    fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.served.problem.clone());
        warnings.extend(
            self.subscribers
                .iter()
                .filter_map(|subscriber| subscriber.problem()),
        );
        warnings.extend(self.trouble.reload.clone());
        if self.served.edition.is_none() {
            warnings.extend(self.trouble.seed.clone());
        }
        if self.served.checked > Some(SystemTime::now() + CLOCK_TOLERANCE) {
            warnings.push("the last check seems to lie in the future, so this node's clock was set back; check it".into());
        }
        warnings.extend(self.standing.warnings.iter().cloned());
        warnings
    }

    fn log(&mut self, report: &Report) {
        // An output logs its own problem.
        if report.last_error != self.trouble.logged_error {
            match &report.last_error {
                Some(_) if self.source_error().is_none() => {}
                Some(error) => tracing::warn!("{error}"),
                None => tracing::info!("up to date again, with {} users", report.counts.users()),
            }
            self.trouble.logged_error.clone_from(&report.last_error);
        }
        for warning in &self.standing.warnings {
            if !self.trouble.logged_warnings.contains(warning) {
                tracing::warn!("{}", printable(warning));
            }
        }
        self.trouble
            .logged_warnings
            .clone_from(&self.standing.warnings);
    }
}
