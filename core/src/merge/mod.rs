//! Merges the replicas of all sources into the one set of entries that the builder reads.
//!
//! An entry of the merge says which source it is of, and its key and its DN are kept apart from
//! those of other sources. Some entries are *amended* on the way: by an override, by members that
//! the cluster adds, or because an earlier source has reserved their name. The builder then settles
//! who gets a name or an id.

mod amendments;
mod directory_gids;
mod finder;
mod overrides;
mod reserved;
mod site_groups;
mod tagging;

use std::sync::Arc;

use foldhash::HashSet;

use self::amendments::Amendments;
pub(crate) use self::amendments::Placed;
pub(crate) use self::finder::id_of;
pub use self::reserved::Reserved;
pub(crate) use self::tagging::{merged_key, own_key, push_tagged};
use crate::entries::{Entries, EntryKind, Packed, Terms};
use crate::packed::SourceId;
use crate::tables::Rules;
use crate::text::printable;

/// A copy is cheap.
#[derive(Clone)]
pub struct Merge {
    /// By `SourceId`. A source that is not served yet has `None`.
    replicas: Vec<Option<Entries>>,
    reserved: Vec<Reserved>,
    amendments: Arc<Amendments>,
    entries: Entries,
    /// Whether the first source's groups take members from others, and so need tagging too.
    first_takes_members: bool,
}

/// A change of one replica: its entries now, and the copies that went and came.
pub(crate) struct ReplicaChange<'a> {
    pub source: SourceId,
    pub entries: &'a Entries,
    pub removed: &'a Entries,
    pub put: &'a Entries,
}

/// The merge after a change, with its entries that went and came.
pub(crate) struct Merged {
    pub merge: Merge,
    pub removed: Entries,
    pub put: Entries,
}

impl Merge {
    /// A merge of no entries yet. `reserved` is by `SourceId`.
    pub(crate) fn new(rules: &Rules, mut reserved: Vec<Reserved>, placed: Placed) -> Self {
        reserved.resize_with(rules.sources.len(), Reserved::default);
        Self {
            replicas: vec![None; rules.sources.len()],
            reserved,
            amendments: Arc::new(Amendments::with_placed(placed)),
            first_takes_members: !rules.sources[0].members_from.is_empty(),
            entries: Entries::default(),
        }
    }

    pub fn entries(&self) -> &Entries {
        &self.entries
    }

    pub(crate) fn has(&self, source: SourceId) -> bool {
        self.replicas[source.0].is_some()
    }

    pub(crate) fn reserved(&self) -> &[Reserved] {
        &self.reserved
    }

    pub(crate) fn placed(&self) -> &Placed {
        &self.amendments.placed
    }

    /// Each field that was amended in an entry of the merge, with the origin of the amendment.
    pub(crate) fn amendments_of(&self, entry: Packed) -> Vec<(&'static str, String)> {
        self.amendments.fields_of(entry.key())
    }

    /// The name that an account of a replica is served under, if it is served.
    pub(crate) fn served_name(&self, source: SourceId, entry: Packed, rules: &Rules) -> Vec<u8> {
        let amended = self.amendments.get(&merged_key(source, entry.key()));
        let (name, _) = amended
            .filter(|it| it.kind() == entry.kind())
            .unwrap_or(entry)
            .names();
        rules.sources[source.0].accounts.served_name(name).into()
    }

    /// The origins of the users, or the groups, that claim this id.
    pub fn origins_with_id(&self, kind: EntryKind, id: u32) -> Vec<String> {
        let found = self
            .entries
            .matching(&Terms::of([]).and_ids([id]))
            .into_iter();
        let claimants = found.filter(|&it| it.kind() == kind && id_of(it) == Some(id));
        claimants.map(|entry| printable(entry.origin())).collect()
    }

    /// The users to whom an override has given another name since `earlier`: the old served name
    /// and the new one.
    pub(crate) fn renamed_since(&self, earlier: &Self, rules: &Rules) -> Vec<(Vec<u8>, Vec<u8>)> {
        let mut renamed = Vec::new();
        if Arc::ptr_eq(&self.amendments, &earlier.amendments) {
            return renamed;
        }
        for (_, key) in self.amendments.differences(&earlier.amendments) {
            let name = |merge: &Self| {
                let user =
                    with_key(&merge.entries, key).filter(|it| it.kind() == EntryKind::User)?;
                Some(rules.served_name(user).into_owned())
            };
            renamed.extend(
                name(earlier)
                    .zip(name(self))
                    .filter(|(old, new)| old != new),
            );
        }
        renamed
    }

    /// The merge after a change of one replica. What the change loses of the accounts that
    /// `was_served` stays reserved for its source.
    pub(crate) fn after(
        &self,
        change: &ReplicaChange,
        was_served: &dyn Fn(Packed) -> bool,
        rules: &Rules,
    ) -> Merged {
        let mut next = self.clone();
        next.replicas[change.source.0] = Some(change.entries.clone());
        next.reserve_losses(change, was_served, rules);
        let is_new = !self.has(change.source);
        if is_new || next.reserved != self.reserved || self.amendments.depend_on(change, rules) {
            next.amend(rules);
        }
        if self.is_first_replica() && next.is_first_replica() && change.source == SourceId::FIRST {
            next.entries = change.entries.clone();
            return Merged {
                merge: next,
                removed: change.removed.clone(),
                put: change.put.clone(),
            };
        }
        let mut put = Entries::default();
        for entry in change.put.packed() {
            match next.amendments.get(&merged_key(change.source, entry.key())) {
                Some(amended) => put.push_packed(amended),
                None => push_tagged(change.source, change.put, entry, rules, &mut put),
            }
        }
        let changed = change.removed.packed().chain(change.put.packed());
        let keys = changed.map(|entry| merged_key(change.source, entry.key()).into_owned());
        next.replace(&self.amendments, keys.collect(), put, rules)
    }

    /// The merge in which each source has reserved these names and ids, and no others.
    pub(crate) fn with_reserved(&self, reserved: Vec<Reserved>, rules: &Rules) -> Merged {
        let mut next = Self {
            reserved,
            ..self.clone()
        };
        next.amend(rules);
        next.replace(
            &self.amendments,
            HashSet::default(),
            Entries::default(),
            rules,
        )
    }

    /// Goes on with the same entries of a source in other memory.
    pub(crate) fn relocate(&mut self, source: SourceId, same: &Entries) {
        if let Some(replica) = &mut self.replicas[source.0] {
            replica.clone_from(same);
            if source == SourceId::FIRST && self.is_first_replica() {
                self.entries.clone_from(same);
            }
        }
    }

    /// As `Entries::tidy`.
    pub(crate) fn tidy(&mut self) -> bool {
        !self.is_first_replica() && self.entries.tidy()
    }

    /// Whether the entries are just those of the first source, as at most sites. They are then kept
    /// only once.
    fn is_first_replica(&self) -> bool {
        !self.first_takes_members
            && self.amendments.is_empty()
            && self.replicas[1..].iter().flatten().all(Entries::is_empty)
    }

    fn amend(&mut self, rules: &Rules) {
        let placed = &self.amendments.placed;
        self.amendments = Arc::new(Amendments::of(
            &mut self.replicas,
            &self.reserved,
            placed,
            rules,
        ));
    }

    /// Replaces the entries with these `keys` by `put`, and those whose amendments have changed.
    fn replace(
        mut self,
        earlier: &Arc<Amendments>,
        mut keys: HashSet<Vec<u8>>,
        mut put: Entries,
        rules: &Rules,
    ) -> Merged {
        let amendments = Arc::clone(&self.amendments);
        if !Arc::ptr_eq(earlier, &amendments) {
            for (source, key) in amendments.differences(earlier) {
                if !keys.insert(key.into()) {
                    continue;
                }
                if let Some(amended) = amendments.get(key) {
                    put.push_packed(amended);
                } else if let Some(replica) = &self.replicas[source.0]
                    && let Some(entry) = own_key(source, key).and_then(|key| with_key(replica, key))
                {
                    push_tagged(source, replica, entry, rules, &mut put);
                }
            }
        }
        let removed = self
            .entries
            .remove(&keys.iter().map(Vec::as_slice).collect());
        match &self.replicas[SourceId::FIRST.0] {
            Some(first) if self.is_first_replica() => self.entries = first.clone(),
            _ => {
                put.packed()
                    .for_each(|entry| self.entries.push_from(&put, entry));
                self.entries.update_index();
            }
        }
        Merged {
            merge: self,
            removed,
            put,
        }
    }
}

fn with_key<'a>(entries: &'a Entries, key: &[u8]) -> Option<Packed<'a>> {
    let found = entries.matching(&Terms::of([key]));
    found.into_iter().find(|entry| entry.key() == key)
}

#[cfg(test)]
mod tests;
