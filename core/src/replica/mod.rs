//! The node's copy of the directory, and what each answer of the source does to it. Nothing here does I/O or reads a
//! clock: answers and times come in, and editions and verdicts go out.
//!
//! `order` turns an answer into puts and deletes, `tables` builds the edition that they would give, and `guard` says
//! whether that edition may be served.

mod alterations;
mod changes;
mod guard;
mod harmless;
mod holding;
mod intake;
mod order;
pub mod schedule;

use std::time::{Duration, Instant, SystemTime};

use self::alterations::Alterations;
use self::order::Order;
use crate::config::{Access, Config, Refresh, Source};
use crate::edition::Edition;
use crate::question::Serial;
use crate::saved::{Basis, LoginFacts, Saved, State};
use crate::tables::{self, Allocate, Built, Rules};

enum Content {
    /// There is no edition that changes could be applied to. There may be one to serve meanwhile, from a seed or from
    /// the disk, and a basis that the present rules make nothing of.
    Waiting {
        edition: Option<Edition>,
        basis: Option<Basis>,
    },
    /// `built` is what the rules make of the basis.
    Live { basis: Basis, built: Built },
}

pub struct Replica {
    rules: Rules,
    allocate: Allocate,
    limits: Refresh,
    /// What a full fetch under these settings learns.
    login_facts: LoginFacts,
    /// Whether a check that finds no change also shows that nothing was deleted.
    checks_see_deletions: bool,
    content: Content,
    state: State,
    order: Order,
    alterations: [Alterations; 2],
    /// When `alterations` began to count.
    counted_since: SystemTime,
    is_head: bool,
    /// The latest question whose answer replaced everything.
    last_whole: Serial,
    /// When the time that the guard has held was last counted.
    last_tick: Instant,
    /// Why the last full fetch does not show the data to be current, though the guard had no objection.
    doubt: Option<Doubt>,
    /// Counts the deletions taken. No check brings one back after a crash, so each is saved at once.
    deletions: u64,
}

enum Doubt {
    FetchFailed,
    ServerBehind(String),
}

impl Replica {
    /// Goes on from what an earlier run, or the earlier configuration, left. This builds the edition anew.
    pub fn new(config: &Config, saved: Saved, now: Instant, allocate: Allocate) -> Self {
        let Saved {
            edition,
            mut basis,
            mut state,
        } = saved;
        state.pinned_by_head = None;
        let settings = config.fingerprint();
        let earlier = state.settings.replace(settings.clone());
        let is_reconfigured = earlier.as_ref() != Some(&settings);
        if is_reconfigured || basis.as_ref().is_none_or(|basis| basis.is_outdated) {
            state.fetched = None;
        }
        match earlier {
            Some(earlier) if earlier.scope != settings.scope => {
                state.baseline = None;
                state.hold = None;
                if let Some(basis) = &mut basis {
                    basis.sync_cookie.clear();
                }
            }
            Some(_) => {}
            None => state.baseline = edition.as_ref().map(|edition| edition.counts),
        }
        // The entries say who matched the filter that was in force when they were fetched, and nothing of another.
        let served_access = edition
            .as_ref()
            .and_then(|edition| Access::of_snapshot(edition.snapshot.snapshot()));
        if let Some(basis) = &mut basis
            && served_access.is_some_and(|access| access.filter != config.access.filter)
        {
            basis.logins = basis.logins.min(LoginFacts::Flags);
        }
        let has_filter = config.access.filter.is_some();
        let mut replica = Self {
            rules: Rules::of(config),
            allocate,
            limits: config.refresh.clone(),
            login_facts: if has_filter {
                LoginFacts::FlagsAndFilter
            } else {
                LoginFacts::Flags
            },
            checks_see_deletions: !matches!(config.source, Source::Ldap(_)),
            content: Content::Waiting { edition, basis },
            state,
            order: Order::default(),
            alterations: Alterations::none(),
            counted_since: SystemTime::UNIX_EPOCH,
            is_head: config.publish.is_some(),
            last_whole: Serial::default(),
            last_tick: now,
            doubt: None,
            deletions: 0,
        };
        replica.rebuild(is_reconfigured);
        replica
    }

    /// Goes on under another configuration. What is known of deletions and of the server's lag stays known.
    pub fn reload(&mut self, config: &Config, now: Instant) {
        let next = Self::new(config, self.saved(), now, self.allocate);
        let earlier = std::mem::replace(self, next);
        self.order = earlier.order;
        self.doubt = earlier.doubt;
        self.deletions = earlier.deletions;
    }

    /// Applies the present rules to the entries held. Rules that leave no user change nothing; the next fetch says why.
    fn rebuild(&mut self, is_reconfigured: bool) {
        let Content::Waiting {
            basis: Some(basis), ..
        } = &self.content
        else {
            return;
        };
        if basis.is_outdated {
            return;
        }
        let Ok(built) = tables::build(&basis.entries, &self.rules_for(basis.logins), self.allocate)
        else {
            return;
        };
        if built.edition.counts.users() == 0 {
            return;
        }
        // The guard then judges the old entries and the new under the same rules.
        if is_reconfigured && self.state.baseline.is_some() {
            self.state.baseline = Some(built.edition.counts);
        }
        self.content = Content::Live {
            basis: basis.clone(),
            built,
        };
    }

    /// Entries that lack a fact which a login depends on serve no logins at all.
    fn rules_for(&self, facts: LoginFacts) -> Rules {
        Rules {
            logins: facts >= self.login_facts,
            ..self.rules.clone()
        }
    }

    pub fn saved(&self) -> Saved {
        let basis = match &self.content {
            Content::Waiting { basis, .. } => basis.clone(),
            Content::Live { basis, .. } => Some(basis.clone()),
        };
        Saved {
            edition: self.edition().cloned(),
            basis,
            state: self.state.clone(),
        }
    }

    pub fn edition(&self) -> Option<&Edition> {
        match &self.content {
            Content::Waiting { edition, .. } => edition.as_ref(),
            Content::Live { built, .. } => Some(&built.edition),
        }
    }

    /// Whether anything short of a full fetch can be applied.
    pub fn can_update(&self) -> bool {
        matches!(self.content, Content::Live { .. }) && self.state.baseline.is_some()
    }

    /// Serves a seed until the first full fetch, unless there is data by now. A head's nodes have that data already,
    /// so its guard measures the fetch against it.
    pub fn seed(&mut self, seed: Saved) {
        if self.edition().is_none() {
            if self.is_head {
                self.state.baseline = seed.edition.as_ref().map(|edition| edition.counts);
            }
            self.content = Content::Waiting {
                edition: seed.edition,
                basis: None,
            };
            self.state.checked = seed.state.checked;
            self.state.signed = seed.state.signed;
        }
    }

    /// Why the source's last word was not taken in whole.
    pub fn refusal(&self) -> Option<&str> {
        match (&self.state.hold, &self.doubt) {
            (Some(hold), _) => Some(&hold.cause),
            (None, Some(Doubt::ServerBehind(cause))) => Some(cause),
            (None, _) => None,
        }
    }

    /// How long until a fetch like the refused one is accepted by itself.
    pub fn hold_ends_in(&self) -> Option<Duration> {
        let hold = self.state.hold.as_ref().filter(|hold| !hold.empty)?;
        Some(
            self.limits
                .accept_shrink_after?
                .saturating_sub(hold.held_for),
        )
    }

    pub fn deletions(&self) -> u64 {
        self.deletions
    }
}

#[cfg(test)]
mod tests;
