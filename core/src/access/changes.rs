//! Who gains or loses a login from one edition to the next.

use std::collections::{BTreeMap, BTreeSet};

use nsswarm_proto::login::{Login, SSHD};
use nsswarm_proto::{Part, Section, Table};

use super::{Judge, Policy, hbac};
use crate::delta::Delta;
use crate::edition::{Edition, Sidecar};
use crate::kinds::fields::Detail;

const ADMITTED: &str = "admitted";

#[derive(Default)]
pub struct LoginChanges {
    /// What `nsswarm changes` shows of each user.
    pub(crate) details: BTreeMap<Vec<u8>, Vec<Detail>>,
    /// How many may log in by SSH who could not.
    pub gained: usize,
    /// Who could, and no longer may.
    pub(crate) lost: Vec<Vec<u8>>,
}

/// A user's verdict in words, and the rules that name them while they are admitted.
type LoginStatus = (Option<String>, Vec<String>);

impl LoginChanges {
    /// Both editions are judged at `now`, so a date that passes is no change.
    pub fn of(old: &Edition, new: &Edition, delta: &Delta, policy: Policy, now: u64) -> Self {
        let mut changes = Self::default();
        let (Some(before), Some(after)) = (Judge::new(old, policy), Judge::new(new, policy)) else {
            return changes;
        };
        let everybody = || {
            let users = [old, new].map(|edition| edition.snapshot.records(Table::Users));
            users
                .into_iter()
                .flatten()
                .map(|user| user.name())
                .collect()
        };
        for name in concerned(&before, &after, delta).unwrap_or_else(everybody) {
            let (old_verdict, old_places) = login_status(&before, old, name, now);
            let (new_verdict, new_places) = login_status(&after, new, name, now);
            let mut details = Vec::new();
            let is_admitted = new_verdict.as_deref() == Some(ADMITTED);
            if is_admitted != (old_verdict.as_deref() == Some(ADMITTED)) {
                changes.gained += usize::from(is_admitted);
                changes.lost.extend((!is_admitted).then(|| name.into()));
                details.push(Detail::Value {
                    field: "login".into(),
                    old: old_verdict,
                    new: new_verdict,
                });
            }
            let beyond = |all: &[String], others: &[String]| {
                Vec::from_iter(all.iter().filter(|it| !others.contains(it)).cloned())
            };
            let added = beyond(&new_places, &old_places);
            let removed = beyond(&old_places, &new_places);
            if !added.is_empty() || !removed.is_empty() {
                let field = "login_on".into();
                details.push(Detail::List {
                    field,
                    added,
                    removed,
                });
            }
            if !details.is_empty() {
                changes.details.insert(name.into(), details);
            }
        }
        changes
    }

    /// How many users of the edition may log in by SSH at `now`.
    pub fn admitted(edition: &Edition, policy: Policy, now: u64) -> usize {
        super::AccessFile::compile(edition, policy).admitted(&edition.snapshot, now)
    }
}

/// The users whose verdict may differ between the two editions of a delta. `None` stands for all.
pub(super) fn concerned<'a>(
    before: &Judge<'a>,
    after: &Judge<'a>,
    delta: &'a Delta,
) -> Option<BTreeSet<&'a [u8]>> {
    let of_logins = |section: Section| delta.pairs(Some(Sidecar::Logins), section.into());
    let of_snapshot = |table| delta.pairs(None, Part::Table(table));
    if !of_logins(Section::Rules).is_empty() {
        return None;
    }
    let mut names = before.changed_roster_members(after)?;
    if before.hbac().len() != after.hbac().len() {
        return None;
    }
    for (before, after) in before.hbac().iter().zip(after.hbac()) {
        names.extend(hbac::concerned(before, after, delta)?);
    }
    names.extend(of_snapshot(Table::Users).into_keys());
    names.extend(of_logins(Section::Permits).into_keys());
    if !before.goes_by_permits() || !after.goes_by_permits() {
        names.extend(of_snapshot(Table::Members).into_keys());
    }
    Some(names)
}

fn login_status<'a>(judge: &Judge<'a>, edition: &'a Edition, name: &[u8], now: u64) -> LoginStatus {
    let Some(user) = edition.snapshot.exactly_named(Table::Users, name) else {
        return LoginStatus::default();
    };
    let service = SSHD.as_bytes();
    match judge.refusals(user, Login { service, now }).first() {
        Some(cause) => (Some(format!("refused ({cause})")), Vec::new()),
        None => (Some(ADMITTED.into()), judge.rules_naming(user)),
    }
}
