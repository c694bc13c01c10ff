//! What the engine tells `nsswarm status`, the metrics and the log.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::time::{Instant, SystemTime};

use nsswarm_core::access::Facts;
use nsswarm_core::config::Config;
use nsswarm_core::text::printable;
use nsswarm_core::{
    BlockReport, CLOCK_TOLERANCE, MOST_SKIPPED_LISTED, Moment, Report, Role, SourceId,
    SourceReport, pin, unix_seconds,
};
use nsswarm_host::{local_accounts, wiring};

use super::{Engine, unknown_members};
use crate::metrics;
use crate::node::View;
use crate::outputs::Outputs;

const READABLE: &str = "the bundle is readable by whoever reaches it, since the head's key has no \
                        secret; `nsswarm doctor` on the head gives the cure";

/// Keeps the failures that only the engine sees, and makes the report.
#[derive(Default)]
pub(super) struct Reporter {
    /// Why each of these last failed, if it has not succeeded since.
    pub reload: Option<String>,
    pub seed: Option<String>,
    /// By the peer's URL.
    pub peers: BTreeMap<String, String>,
    /// Whether this is a head whose key has no secret.
    pub publishes_readable: bool,
    pub last: Report,
    /// `Config::id`, which takes too long to work out for each report.
    pub config_id: Option<String>,
    /// What the last report said of the outputs.
    pub output_problems: Vec<String>,
    wiring_read: Option<Instant>,
    /// What the log was told last, so that an outage or a warning is told once.
    logged: Vec<String>,
    /// What the last report said of the sources.
    source_errors: Vec<String>,
    /// What it said of the members of the cluster's own groups.
    unknown_members: Vec<String>,
    was_degraded: bool,
}

impl Engine {
    /// `None` for a source of which there is nothing to tell.
    pub(super) fn source_report(&self, id: SourceId) -> Option<SourceReport> {
        let (source, status) = (&self.sources[id.0], self.view.source(id));
        let progress = self.view.state.sources.get(id.0);
        let seconds = |moment: Moment| unix_seconds(moment.wall);
        let error = source.failure().or(status.refusal.as_ref());
        let report = SourceReport {
            name: self.config.sources[id.0].name.clone(),
            users: status.users,
            last_success: progress.and_then(|it| it.checked).map(seconds),
            last_full_fetch: progress
                .map_or(self.view.state.polled, |it| it.fetched)
                .map(seconds),
            last_error: error.map(|error| printable(self.config.with_own_cure(id, error))),
            guard_holding: self.view.holds(id),
            served: status.is_served,
            server: source.feed.in_use().map(|at| source.feed.label(at).into()),
            servers: source.feed.states(),
            found_by: Some(self.detection(id)),
            ..SourceReport::default()
        };
        self.is_shown(id).then_some(report)
    }
}

impl Reporter {
    /// `sources` is by `SourceId`.
    pub(super) fn report(
        &mut self,
        config: &Config,
        view: &View,
        sources: Vec<Option<SourceReport>>,
        outputs: &Outputs,
    ) -> Report {
        self.source_errors.clear();
        for (id, source) in SourceId::all().zip(&sources) {
            let error = source.as_ref().and_then(|it| it.last_error.as_ref());
            self.source_errors
                .extend(error.map(|error| config.about(id, error)));
        }
        let sources = Vec::from_iter(sources.into_iter().flatten());
        let directories = &sources[..config.directories().count().max(1)];
        let state = &view.state;
        let bundle = state.bundle.as_ref();
        let fetches = directories
            .iter()
            .filter_map(|source| source.last_full_fetch);
        let checked = view.served.checked;
        let mut holds = state.guards.iter().flat_map(|guard| &guard.hold);
        let hold = holds.find(|hold| hold.cause.is_some());
        let mut report = Report {
            server: directories[0].server.clone(),
            servers: directories
                .iter()
                .flat_map(|it| it.servers.clone())
                .collect(),
            found_by: directories[0].found_by.clone(),
            last_success: checked.map(unix_seconds),
            stale_after_seconds: config.refresh.stale_after.as_secs_f64(),
            logins_end: config
                .access
                .logins_end(checked, &state.leads())
                .map(|end| end as f64),
            store_error: view.store_failure.as_ref().map(printable),
            guard_holding: view.is_holding(),
            waiting: hold.and_then(|hold| hold.waiting.clone()),
            admitted_users: view.served.admitted,
            role: config.role(),
            pinned: state.pin.as_ref().map(ToString::to_string),
            blocks: blocks(view),
            last_full_fetch: fetches.reduce(f64::min),
            reload_refused: self.reload.is_some(),
            referrals: state
                .sources
                .iter()
                .map(|progress| progress.referrals)
                .sum(),
            version: env!("CARGO_PKG_VERSION").into(),
            config_id: Some(self.config_id.get_or_insert_with(|| config.id()).clone()),
            ..Report::default()
        };
        if config.role() != Role::Node {
            report.sources = sources;
        }
        for block in &report.blocks {
            let names = if block.by_head {
                &mut report.blocked_by_head
            } else {
                &mut report.blocked
            };
            if !names.contains(&block.user) {
                names.push(block.user.clone());
            }
        }
        if let Some(bundle) = bundle.filter(|_| config.role() == Role::Node) {
            report.pinned_by_head = bundle.info.pinned.as_ref().map(ToString::to_string);
        }
        if let Some(edition) = &view.served.edition {
            let is_pinned = report.pinned.is_some() || report.pinned_by_head.is_some();
            report.pinned_logins = is_pinned && pin::has_logins(edition);
            report.counts = edition.counts.clone();
            report.snapshot_id = Some(edition.snapshot.id.to_string());
            report.snapshot_bytes = edition.snapshot.size();
            report.skipped_count = edition.skipped.len();
            let listed = edition.skipped.iter().take(MOST_SKIPPED_LISTED);
            report.skipped = listed.cloned().collect();
        }

        // The first of these is the error. The node's own are warnings too, so that none is hidden.
        let own = [&view.problem, &view.served.failure, &view.store_failure];
        let mut own = Vec::from_iter(own.into_iter().flatten().cloned());
        own.extend(ended_logins(config, view));
        let mut errors = self.source_errors.clone();
        errors.extend(own.clone());
        errors.extend(outputs.essential_problem());
        if view.served.admitted == 0 && report.counts.users() > 0 {
            errors.push("every login is refused; `nsswarm explain` of a user says why".into());
        }
        report.last_error = errors.first().map(printable);

        let mut warnings = own;
        warnings.extend(self.source_errors.iter().skip(1).cloned());
        warnings.extend(outputs.problems());
        warnings.extend(view.served.warning.clone());
        if report.blocks.iter().any(|block| block.has_local_account) {
            let warning = "a blocked user has an account in /etc/passwd, which no block can refuse; \
                           remove that account";
            warnings.push(warning.into());
        }
        if state.is_bind_refused && config.role() == Role::Node {
            let warning = "the directory refuses the head's bind, so no change arrives; \
                           `nsswarm status` on the head gives the cure";
            warnings.push(warning.into());
        }
        warnings.extend(self.reload.clone());
        warnings.extend(self.peers.values().cloned());
        if view.served.edition.is_none() {
            warnings.extend(self.seed.clone());
        }
        if view.served.checked > Some(SystemTime::now() + CLOCK_TOLERANCE) {
            let warning = "the last check seems to lie in the future, so this node's clock was set \
                           back; check it";
            warnings.push(warning.into());
        }
        warnings.extend(view.warnings.iter().cloned());
        self.unknown_members = unknown_members::warnings(config, view);
        warnings.extend(self.unknown_members.iter().cloned());
        report.warnings = warnings.iter().map(printable).collect();
        report
    }

    /// Whether an output has failed or recovered since the last report.
    pub(super) fn is_behind(&self, outputs: &Outputs) -> bool {
        outputs.problems().ne(self.output_problems.iter().cloned())
    }

    /// Warns if the bundle that this host publishes or follows is not encrypted.
    pub(super) fn note_readable(&self, report: &mut Report, follows_readable: bool) {
        if self.publishes_readable || follows_readable {
            report.bundle_readable = true;
            report.warnings.push(READABLE.into());
        }
    }

    /// Logs what is new. The store, the outputs and a reload log their own failures.
    pub(super) fn log(&mut self, report: &Report, config: &Config, view: &View) {
        let mut troubles = self.source_errors.clone();
        let served = &view.served;
        let others = [
            &view.problem,
            &served.failure,
            &ended_logins(config, view),
            &self.seed,
        ];
        troubles.extend(others.into_iter().flatten().chain(&view.warnings).cloned());
        troubles.extend(self.unknown_members.iter().cloned());
        if report.bundle_readable {
            troubles.push(READABLE.into());
        }
        for trouble in troubles.iter().filter(|it| !self.logged.contains(it)) {
            tracing::warn!("{}", printable(trouble));
        }
        self.logged = troubles;
        if self.was_degraded && report.last_error.is_none() {
            tracing::info!("up to date again, with {} users", report.counts.users());
        }
        self.was_degraded = report.last_error.is_some();
    }

    /// Reads nsswitch.conf and the PAM stacks for the metrics, about once in each interval.
    pub(super) fn show_wiring(&mut self, config: &Config, view: &View) {
        let is_fresh = |read: Instant| read.elapsed() < config.refresh.interval / 2;
        if self.wiring_read.is_some_and(is_fresh) {
            return;
        }
        self.wiring_read = Some(Instant::now());
        let edition = view.served.edition.as_ref();
        let has_rules = view.state.all_blocks().iter().count() > 0
            || Facts::may_refuse_anybody(edition.and_then(Facts::of).as_ref(), &config.access);
        metrics::wiring(wiring::nsswitch_is_wrong(), wiring::pam_is_wrong(has_rules));
    }
}

fn ended_logins(config: &Config, view: &View) -> Option<String> {
    let mut guards = SourceId::all()
        .zip(&view.state.guards)
        .take(config.sources.len());
    let (id, summary) = guards.find_map(|(id, guard)| Some((id, guard.ended_logins()?)))?;
    let message = format!(
        "{summary}, by the directory's word; mend the directory, overrule it with `nsswarm pin ID \
         --logins`, or if it is right, run `nsswarm refresh --force`"
    );
    Some(config.with_own_cure(id, &message))
}

/// Each block in force, under the name that its user has now.
fn blocks(view: &View) -> Vec<BlockReport> {
    let snapshot = view
        .served
        .edition
        .as_ref()
        .map(|edition| &*edition.snapshot);
    let own = view.state.blocks.iter().map(|block| (block, false));
    let heads = view.state.head_blocks.iter().map(|block| (block, true));
    let local_uids = LazyCell::new(local_accounts::uids);
    own.chain(heads)
        .map(|(block, by_head)| BlockReport::new(block, by_head, snapshot, &local_uids))
        .collect()
}
