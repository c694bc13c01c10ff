//! A source that loses accounts must not uncover those that they shadowed while its guard still
//! serves them. So their names and ids stay *reserved* until the guard has let them go, and the
//! entries of later directories that claim one are withheld. Nor do the cluster's own accounts and
//! overrides get such an id.

use std::collections::BTreeSet;

use super::amendments::{Draft, Drafts};
use super::finder::{Finder, Found, id_of};
use super::tagging::merged_key;
use super::{Merge, ReplicaChange, with_key};
use crate::entries::{Body, Entries, EntryKind, Packed};
use crate::packed::SourceId;
use crate::tables::Rules;

const WITHHELD: &str = "an earlier source has lost an account with its name or its id, which the guard still holds; see `nsswarm status`";

/// Whether it is a group, its served name and its id.
type Account = (bool, Vec<u8>, u32);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reserved(BTreeSet<Account>);

impl Reserved {
    pub(crate) fn add(&mut self, kind: EntryKind, name: &[u8], id: u32) {
        self.0.insert((kind == EntryKind::Group, name.into(), id));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The name of an account that has this id, and not this name.
    pub(super) fn other_owner(&self, kind: EntryKind, id: u32, name: &[u8]) -> Option<&[u8]> {
        let is_other = |(is_group, own_name, own_id): &&Account| {
            (*is_group, *own_id) == (kind == EntryKind::Group, id)
                && !own_name.eq_ignore_ascii_case(name)
        };
        Some(&self.0.iter().find(is_other)?.1)
    }
}

/// The entries of the directories after `owner` that claim the name or the id of its account, and
/// the cluster's own that claim the id under another name.
fn claimants<'a>(
    owner: SourceId,
    (is_group, name, id): &Account,
    finder: &mut Finder<'a>,
) -> Vec<Found<'a>> {
    let kind = if *is_group {
        EntryKind::Group
    } else {
        EntryKind::User
    };
    let rules = finder.rules;
    let mut found = Vec::new();
    for source in rules.directories().filter(|&source| source > owner) {
        let accounts = &rules.sources[source.0].accounts;
        let is_served_so = |it: &Found| {
            accounts.folded(&accounts.served_name(it.entry.names().0)) == accounts.folded(name)
        };
        found.extend(
            finder
                .named(source, kind, name)
                .into_iter()
                .filter(is_served_so),
        );
        found.extend(finder.with_id(source, kind, *id));
    }
    if let Some(site) = rules.site().filter(|&site| site != owner) {
        let own = finder.with_id(site, kind, *id).into_iter();
        found.extend(own.filter(|it| it.entry.names().0 != name));
    }
    found
}

pub(super) fn withhold<'a>(
    reserved: &[Reserved],
    finder: &mut Finder<'a>,
    drafts: &mut Drafts<'a>,
) {
    for (owner, reserved) in SourceId::all().zip(reserved) {
        for account in &reserved.0 {
            for claimant in claimants(owner, account, finder) {
                // An override may have given it a name and an id of its own.
                let accounts = &finder.rules.sources[claimant.source.0].accounts;
                let has_moved = |draft: &Draft| {
                    let (name, id) = draft.name_and_id();
                    let name = accounts.served_name(name);
                    id != Some(account.2) && accounts.folded(&name) != accounts.folded(&account.1)
                };
                if !drafts.get(claimant).is_some_and(has_moved) {
                    drafts.of(claimant).entry.body = Body::Unusable(WITHHELD);
                }
            }
        }
    }
}

impl Merge {
    /// Reserves the served accounts that a change removes or alters, if another entry may claim
    /// them. The guard has yet to judge the change.
    pub(super) fn reserve_losses(
        &mut self,
        change: &ReplicaChange,
        was_served: &dyn Fn(Packed) -> bool,
        rules: &Rules,
    ) {
        let source = change.source;
        let has_entries = |later: &Option<Entries>| later.as_ref().is_some_and(|it| !it.is_empty());
        if !self.replicas[source.0 + 1..].iter().any(has_entries) {
            return;
        }
        let is_account =
            |entry: &Packed| matches!(entry.kind(), EntryKind::User | EntryKind::Group);
        // A change of any of these fields may leave an account that cannot be served.
        let identity = |entry: Packed| {
            let user = entry.user().map(|it| {
                [Some(it.gid), Some(it.gecos), it.home, it.shell].map(|it| it.map(Vec::from))
            });
            (
                entry.key().to_vec(),
                entry.names().0.to_vec(),
                id_of(entry),
                user,
            )
        };
        let kept = BTreeSet::from_iter(change.put.packed().filter(is_account).map(identity));
        let mut finder = Finder::new(&self.replicas, rules);
        for lost in change.removed.packed().filter(is_account) {
            if kept.contains(&identity(lost)) {
                continue;
            }
            let merged = with_key(&self.entries, &merged_key(source, lost.key()));
            let Some(entry) = merged.filter(|it| is_account(it) && was_served(*it)) else {
                continue;
            };
            let Some(id) = id_of(entry) else {
                continue;
            };
            let account = (
                entry.kind() == EntryKind::Group,
                rules.served_name(entry).into(),
                id,
            );
            if self.amendments.has_sought(entry)
                || !claimants(source, &account, &mut finder).is_empty()
            {
                self.reserved[source.0].0.insert(account);
            }
        }
    }
}
