//! Limits on logins that a server has begun to hide, as after a new access rule. They stay in force
//! until the server shows them again, or an admin forces a refresh.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bincode::{Decode, Encode};
use nsswarm_proto::record::Record;
use nsswarm_proto::{Section, Table};

use super::held::NameKind;
use super::shrinking::ALWAYS_ALLOWED;
use super::{Evidence, Step};
use crate::access::transfer::Permission;
use crate::access::{Facts, Judge, Policy};
use crate::config::Access;
use crate::edition::{Edition, Sidecar};
use crate::kinds::passwords::LAST_DAY;
use crate::ldap_filter;

/// Places among a shadow line's numbers.
const LAST_CHANGE: usize = 0;
const MAX_AGE: usize = 2;
const AGE_LIMITS: Range<usize> = 1..LAST_DAY;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
enum Limit {
    Disabled,
    Lock,
    Expiry,
    PasswordAge,
    Filter,
    DeniedGroup,
}

impl Limit {
    const ALL: [Self; 6] = [
        Self::Disabled,
        Self::Lock,
        Self::Expiry,
        Self::PasswordAge,
        Self::Filter,
        Self::DeniedGroup,
    ];

    fn what(self) -> &'static str {
        match self {
            Self::Disabled => "disabled users",
            Self::Lock => "locks",
            Self::Expiry => "expiry dates",
            Self::PasswordAge => "limits on a password's age",
            Self::Filter => "filtered out users",
            Self::DeniedGroup => "members of deny_groups",
        }
    }

    fn is_in(self, Permission { permit, ageing }: &Permission) -> bool {
        match self {
            Self::Disabled => permit.is_disabled,
            Self::Lock => permit.starts.or(permit.locked_until).is_some(),
            Self::Expiry => permit.expires.is_some(),
            Self::PasswordAge => ageing.is_some_and(|numbers| numbers[MAX_AGE] >= 0),
            Self::Filter => permit.is_filtered_out,
            Self::DeniedGroup => permit.hidden_group.is_some(),
        }
    }

    fn copy(self, from: &Permission, to: &mut Permission) {
        match self {
            Self::Disabled => to.permit.is_disabled = true,
            Self::Lock => {
                to.permit.starts = from.permit.starts;
                to.permit.locked_until = from.permit.locked_until;
            }
            Self::Expiry => {
                to.permit.expires = from.permit.expires;
                if let Some(earlier) = from.ageing {
                    to.ageing.get_or_insert(earlier)[LAST_DAY] = earlier[LAST_DAY];
                }
            }
            Self::PasswordAge => {
                // A password that is changed meanwhile is new, if the server still shows its date.
                if let Some(earlier) = from.ageing {
                    let numbers = to.ageing.get_or_insert(earlier);
                    numbers[AGE_LIMITS].copy_from_slice(&earlier[AGE_LIMITS]);
                    if numbers[LAST_CHANGE] < 0 {
                        numbers[LAST_CHANGE] = earlier[LAST_CHANGE];
                    }
                }
            }
            Self::Filter => to.permit.is_filtered_out = true,
            Self::DeniedGroup => to.permit.hidden_group = from.permit.hidden_group.clone(),
        }
    }
}

/// One user's hidden limit.
#[derive(Clone, PartialEq, Encode, Decode)]
struct Hidden {
    uid: u32,
    /// All that was said of the user while the server still showed it.
    earlier: Permission,
    /// It is one of a few that went outside a full sync. The next full sync shows whether the
    /// others went too.
    is_in_doubt: bool,
}

/// A limit that the latest edition no longer shows.
struct Vanished<'a> {
    user: &'a [u8],
    hidden: Hidden,
    /// Nothing shows that an edit removed it.
    is_silent: bool,
}

/// By the user's name and the kind of limit.
#[derive(Clone, Default, PartialEq, Encode, Decode)]
pub(super) struct HiddenLimits(BTreeMap<(Vec<u8>, Limit), Hidden>);

/// Reads users' limits from one edition.
struct Reader<'a> {
    facts: Facts<'a>,
    judge: Judge<'a>,
}

impl<'a> Reader<'a> {
    fn new(edition: &'a Edition, own_rules: &'a Access) -> Option<Self> {
        let policy = Policy {
            own: Some(own_rules),
            host: None,
        };
        Some(Self {
            facts: Facts::of(edition)?,
            judge: Judge::new(edition, policy)?,
        })
    }

    fn limits(&self, user: Record<'a>) -> Permission {
        let mut permit = self.facts.permit(user.name());
        permit.hidden_group = self.judge.denied_group(user);
        let ageing = self.facts.ageing(user.name());
        Permission { permit, ageing }
    }

    /// Whether no user of this source has the limit.
    fn has_none(&self, limit: Limit, source: &str) -> bool {
        let users = self.facts.snapshot.records(Table::Users);
        let mut limits = users.map(|user| self.limits(user));
        !limits.any(|own| limit.is_in(&own) && self.facts.source_of(&own.permit) == source)
    }
}

impl HiddenLimits {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn is_in_doubt(&self) -> bool {
        self.0.values().any(|hidden| hidden.is_in_doubt)
    }

    fn of_user(&self, name: &[u8]) -> impl Iterator<Item = (Limit, &Hidden)> {
        let own = (name.to_vec(), Limit::Disabled)..=(name.to_vec(), Limit::DeniedGroup);
        self.0
            .range(own)
            .map(|((_, limit), hidden)| (*limit, hidden))
    }

    /// Adds the user's hidden limits to what the latest edition says.
    pub(super) fn restore(&self, name: &[u8], permission: &mut Permission) {
        for (limit, hidden) in self.of_user(name) {
            limit.copy(&hidden.earlier, permission);
            permission.permit.has_hidden_limits = true;
        }
    }

    pub(super) fn has_user(&self, name: &[u8]) -> bool {
        self.of_user(name).next().is_some()
    }

    pub(super) fn forget(&mut self, name: &[u8]) {
        self.0.retain(|(own, _), _| own != name);
    }

    /// Lets go of the limits that `latest` shows again, and follows a user who is renamed.
    ///
    /// The limit of a user who is gone stays while `is_held`, in case they come back without it.
    pub(super) fn release_shown(
        &mut self,
        latest: &Edition,
        own_rules: &Access,
        is_held: impl Fn(&[u8]) -> bool,
    ) {
        let Some(reader) = Reader::new(latest, own_rules) else {
            return;
        };
        for ((name, limit), hidden) in std::mem::take(&mut self.0) {
            let by_uid = || {
                latest
                    .snapshot
                    .find(Table::Users, nsswarm_proto::Key::Id(hidden.uid))
            };
            match NameKind::Users.find(latest, &name).or_else(by_uid) {
                Some(user) if limit.is_in(&reader.limits(user)) => {}
                Some(user) => drop(self.0.insert((user.name().into(), limit), hidden)),
                None if is_held(&name) => drop(self.0.insert((name, limit), hidden)),
                None => {}
            }
        }
    }

    /// Notes the limits that vanish in a step with no sign of an edit: over ten of one kind, or all.
    pub(super) fn note(&mut self, step: &Step, evidence: &Evidence, loses_groups: bool, now: u64) {
        let hides_groups = evidence.is_blind || evidence.has_emptied_group || loses_groups;
        let concerned = concerned(step, hides_groups);
        if concerned.is_empty() && !self.is_in_doubt() {
            return;
        }
        let (Some(before), Some(after)) = (
            Reader::new(step.before, step.own_rules),
            Reader::new(step.after, step.own_rules),
        ) else {
            return;
        };
        let filter = after
            .facts
            .rules
            .source(step.source)
            .and_then(|it| it.filter.as_deref());
        let filter = filter.unwrap_or_default();
        let goes_by_groups = ldap_filter::has_derived_attribute(filter);
        // Hiding a user's groups can only make them match a filter that negates.
        let filter_follows_groups =
            goes_by_groups && (evidence.has_group_edit || !filter.contains('!'));
        let has_lockouts = after.judge.has_lockouts();

        let mut vanished: BTreeMap<Limit, Vec<Vanished>> = BTreeMap::new();
        for name in concerned {
            let users =
                [step.before, step.after].map(|edition| NameKind::Users.find(edition, name));
            let [Some(old), Some(new)] = users else {
                continue;
            };
            let (earlier, later) = (before.limits(old), after.limits(new));
            let is_unedited = evidence.is_blind || evidence.unedited.contains(name);
            for limit in Limit::ALL
                .into_iter()
                .filter(|it| it.is_in(&earlier) && !it.is_in(&later))
            {
                let lock = earlier.permit.locked_until.filter(|_| has_lockouts);
                let is_silent = match limit {
                    // A server clears a lockout that is over without a new timestamp.
                    Limit::Lock if lock.max(earlier.permit.starts) <= Some(now) => continue,
                    Limit::Filter if filter_follows_groups => continue,
                    Limit::DeniedGroup => hides_groups,
                    _ => is_unedited,
                };
                let hidden = Hidden {
                    uid: new.id(),
                    earlier: earlier.clone(),
                    is_in_doubt: false,
                };
                vanished.entry(limit).or_default().push(Vanished {
                    user: name,
                    hidden,
                    is_silent,
                });
            }
        }
        for limit in Limit::ALL {
            self.settle(
                limit,
                vanished.remove(&limit).unwrap_or_default(),
                evidence,
                || after.has_none(limit, step.source),
            );
        }
    }

    /// Decides which of the limits of one kind that have vanished are hidden, and so stay.
    fn settle(
        &mut self,
        limit: Limit,
        vanished: Vec<Vanished>,
        evidence: &Evidence,
        shows_none: impl FnOnce() -> bool,
    ) {
        let in_doubt = self
            .0
            .iter()
            .filter(|((_, own), it)| *own == limit && it.is_in_doubt);
        let silent = in_doubt.count() + vanished.iter().filter(|it| it.is_silent).count();
        if silent == 0 {
            return;
        }
        // Where the server shows none at all, an edited entry cannot show its own either.
        let hides_all = shows_none();
        let is_hidden = hides_all || silent > ALWAYS_ALLOWED;
        for Vanished {
            user,
            mut hidden,
            is_silent,
        } in vanished
        {
            if is_silent || hides_all {
                hidden.is_in_doubt = true;
                self.0.insert((user.into(), limit), hidden);
            }
        }
        self.0.retain(|(_, own), hidden| {
            let is_settled = *own == limit && hidden.is_in_doubt && (is_hidden || evidence.is_full);
            hidden.is_in_doubt &= !is_settled;
            !is_settled || is_hidden
        });
    }

    /// What is hidden, as in `12 expiry dates`. Limits that are in doubt are left out.
    pub(super) fn summary(&self) -> Option<String> {
        let mut counts: BTreeMap<Limit, usize> = BTreeMap::new();
        for ((_, limit), _) in self.0.iter().filter(|(_, hidden)| !hidden.is_in_doubt) {
            *counts.entry(*limit).or_default() += 1;
        }
        let counts = counts
            .iter()
            .map(|(limit, count)| format!("{} ({count})", limit.what()));
        Some(Vec::from_iter(counts).join(", ")).filter(|text| !text.is_empty())
    }
}

/// The users who may have lost a limit.
fn concerned<'a>(step: &Step<'a>, hides_groups: bool) -> BTreeSet<&'a [u8]> {
    if hides_groups {
        return step
            .before
            .snapshot
            .records(Table::Users)
            .map(|user| user.name())
            .collect();
    }
    let parts = [Section::Permits.into(), Table::Shadow.into()];
    let pairs = parts.map(|part| step.delta.pairs(Some(Sidecar::Logins), part));
    pairs.into_iter().flat_map(BTreeMap::into_keys).collect()
}
