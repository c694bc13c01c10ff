//! What the pipeline knows of one source, and which of the stored sources that was.

use super::progress::{Currency, Doubt, LoginFacts, Progress, StoredSource};
use crate::access::Facts;
use crate::clock::{Moment, Uptime};
use crate::config::{Config, SITE_SOURCE, Source, SourceConfig};
use crate::edition::Edition;
use crate::fingerprint::Fingerprint;
use crate::replica::{Replica, Resolver, Unsaved};
use crate::sync::RequestId;

pub(super) struct SourceState {
    pub progress: Progress,
    pub replica: Option<Replica>,
    pub unsaved: Unsaved,
    /// Whether its entries carry the time of their last edit, where the server shows that.
    pub has_versions: bool,
    pub last_group_edit: Option<Uptime>,
    pub resolver: Resolver,
    pub currency: Currency,
    /// What a full sync learns under the present settings.
    pub wanted_logins: LoginFacts,
    /// The latest request whose response replaced everything.
    pub last_full: RequestId,
    /// Whether a full sync has failed or was not believed since the start.
    pub has_failed: bool,
    /// How many users the replica would give by itself, once that has been counted.
    pub users: Option<usize>,
    /// When what the edition has of the source was current, with the sync cookie. It stands while
    /// the replica is ahead of that, and waits to be served.
    served_check: (Option<Moment>, String),
}

/// What the engine must know of a source to send the next request, and to report.
#[derive(Clone, Default)]
pub struct SourceStatus {
    pub stored: StoredSource,
    /// Whether anything short of a full sync can be applied.
    pub can_update: bool,
    /// Whether a full sync must come before the data counts as current again.
    pub needs_full_sync: bool,
    /// Why the source's last word was not taken in whole.
    pub refusal: Option<String>,
    /// Whether the edition was built with its entries.
    pub is_served: bool,
    /// How many of the edition's users are its own.
    pub users: usize,
}

/// For each configured source, its place among those that were stored. A source is known by its
/// name. One that was renamed is known by its settings, by being the only one that fetches what it
/// does, or by being the only one. Two directories may differ in nothing but their servers.
pub fn stored_places(config: &Config, stored: &[Progress]) -> Vec<Option<usize>> {
    let by_name = |source: &SourceConfig| stored.iter().position(|it| it.name == source.name);
    let mut places = Vec::from_iter(config.sources.iter().map(by_name));
    let settings = Vec::from_iter(config.directories().map(|it| config.fingerprint(it)));
    let directories =
        Vec::from_iter((0..stored.len()).filter(|&at| stored[at].name != SITE_SOURCE));
    let mut pair_by = |is_like: &dyn Fn(&Fingerprint, &Fingerprint) -> bool| {
        for &place in &directories {
            let is_candidate = |id: &usize| {
                let theirs = stored[place].settings.as_ref();
                places[*id].is_none() && theirs.is_some_and(|it| is_like(&settings[*id], it))
            };
            if let [id] = Vec::from_iter((0..settings.len()).filter(is_candidate))[..]
                && !places.contains(&Some(place))
            {
                places[id] = Some(place);
            }
        }
    };
    pair_by(&|own, theirs| own == theirs);
    pair_by(&|own, theirs| own.scope == theirs.scope);
    if let ([_], &[place]) = (&settings[..], &directories[..]) {
        places[0] = Some(place);
    }
    places
}

impl SourceState {
    /// `latest` is the edition that was made under the stored settings.
    pub(super) fn new(
        source: &SourceConfig,
        config: &Config,
        stored: StoredSource,
        latest: Option<&Edition>,
    ) -> Self {
        let StoredSource {
            mut progress,
            replica,
        } = stored;
        let settings = config.fingerprint(source);
        let earlier = progress.settings.replace(settings.clone());
        if earlier.as_ref() != Some(&settings) || replica.is_none() || progress.is_outdated {
            progress.fetched = None;
        }
        match earlier {
            Some(earlier) if earlier.scope != settings.scope => {
                progress.has_baseline = false;
                progress.implausible = None;
                progress.sync_cookie.clear();
            }
            Some(_) => {}
            None => progress.has_baseline = latest.is_some() && !progress.is_added,
        }
        if replica.is_none() {
            progress.sync_cookie.clear();
        }
        // The entries say who matched the filter under which they were fetched, and no other.
        let filter = config.access.filter_for(source);
        if let Some(facts) = latest.and_then(Facts::of)
            && let Some(served) = facts
                .rules
                .source(&progress.name)
                .or(facts.rules.sources.first())
            && served.filter != filter
        {
            progress.logins = progress.logins.min(LoginFacts::Flags);
        }
        let former = std::mem::replace(&mut progress.name, source.name.clone());
        if !former.is_empty() && former != source.name && !progress.former_names.contains(&former) {
            progress.former_names.push(former);
        }
        let served_check = (progress.checked, progress.checked_cookie.clone());
        if let Some((checked, cookie)) = progress.unserved_check.take() {
            (progress.checked, progress.checked_cookie) = (Some(checked), cookie);
        }
        Self {
            served_check,
            progress,
            replica,
            unsaved: Unsaved::default(),
            has_versions: matches!(source.kind, Source::Ldap(_)),
            last_group_edit: None,
            resolver: Resolver::default(),
            currency: Currency::new(source.refresh.interval),
            wanted_logins: if filter.is_some() {
                LoginFacts::FlagsAndFilter
            } else {
                LoginFacts::Flags
            },
            last_full: RequestId::default(),
            has_failed: false,
            users: None,
        }
    }

    /// Notes that the edition is from elsewhere, and was current at `checked`.
    pub(super) fn outdate(&mut self, checked: Option<Moment>, is_baseline: bool) {
        let progress = &mut self.progress;
        progress.is_outdated = true;
        progress.is_added = false;
        progress.fetched = None;
        progress.checked = checked;
        progress.checked_cookie.clear();
        progress.has_baseline |= is_baseline;
        self.served_check = (checked, String::new());
    }

    /// The replica, if an edition may be built of it.
    pub(super) fn usable_replica(&self) -> Option<&Replica> {
        self.replica.as_ref().filter(|_| !self.progress.is_outdated)
    }

    /// Whether the served edition may have accounts of this source, while there is no usable replica
    /// to build them from.
    pub(super) fn lacks_replica_of_edition(&self) -> bool {
        self.usable_replica().is_none() && (self.progress.has_baseline || self.progress.is_outdated)
    }

    /// Leaves `can_update` and `users` to the caller.
    pub(super) fn status(&self, is_served: bool) -> SourceStatus {
        let refusal = match (&self.progress.implausible, &self.currency.doubt) {
            (Some(cause), _) | (None, Some(Doubt::ServerBehind(cause))) => Some(cause.clone()),
            (None, _) => None,
        };
        let mut progress = self.progress.clone();
        if !is_served {
            if progress.checked != self.served_check.0 {
                progress.unserved_check = progress.checked.zip(Some(progress.checked_cookie));
            }
            (progress.checked, progress.checked_cookie) = self.served_check.clone();
        }
        SourceStatus {
            stored: StoredSource {
                progress,
                replica: self.replica.clone(),
            },
            needs_full_sync: refusal.is_none()
                && matches!(self.currency.doubt, Some(Doubt::OutOfTouch)),
            refusal,
            is_served,
            ..SourceStatus::default()
        }
    }
}
