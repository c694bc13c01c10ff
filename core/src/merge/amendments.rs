//! The entries that the merge has in another form than their replicas.
//!
//! They are few, so all are made anew whenever any may have changed.

use std::collections::BTreeMap;

use super::finder::{Finder, Found, Sought, id_of};
use super::tagging::{merged_key, push_with_members};
use super::{ReplicaChange, Reserved, directory_gids, overrides, reserved, site_groups};
use crate::entries::{Body, Entries, Entry, EntryKind, Packed, id_in};
use crate::packed::SourceId;
use crate::tables::Rules;
use crate::text::printable;

#[derive(Default)]
pub(super) struct Amendments {
    /// By their keys in the merge.
    entries: BTreeMap<Vec<u8>, Amended>,
    sought: Sought,
    pub placed: Placed,
}

/// For each override that names no source, the source in which it first found its account. It stays
/// with that one, so that a leaver's uid and keys never pass to a namesake in another.
pub(crate) type Placed = BTreeMap<String, String>;

struct Amended {
    /// The entry as the merge has it, packed.
    bytes: Vec<u8>,
    fields: Vec<(&'static str, String)>,
}

/// An entry that is being amended.
pub(super) struct Draft<'a> {
    pub found: Found<'a>,
    pub entry: Entry<'a>,
    /// The merged DNs of further members of a group.
    pub more_members: Vec<Vec<u8>>,
    /// Each field that is amended, with the origin of the amendment.
    pub fields: Vec<(&'static str, String)>,
}

#[derive(Default)]
pub(super) struct Drafts<'a> {
    entries: BTreeMap<(SourceId, &'a [u8]), Draft<'a>>,
    /// Why an amendment has no effect, in whole or in part.
    faults: Vec<(Found<'a>, String)>,
}

impl<'a> Drafts<'a> {
    /// The draft of an entry, which is begun if there is none.
    pub(super) fn of(&mut self, found: Found<'a>) -> &mut Draft<'a> {
        let begun = || Draft {
            found,
            entry: found.entry.decode(),
            more_members: Vec::new(),
            fields: Vec::new(),
        };
        self.entries
            .entry((found.source, found.entry.key()))
            .or_insert_with(begun)
    }

    pub(super) fn get(&self, found: Found<'a>) -> Option<&Draft<'a>> {
        self.entries.get(&(found.source, found.entry.key()))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Draft<'a>> {
        self.entries.values()
    }

    pub(super) fn report(&mut self, found: Found<'a>, fault: impl Into<String>) {
        self.faults.push((found, fault.into()));
    }
}

impl<'a> Draft<'a> {
    /// The name and the id that an account has so far.
    pub(super) fn name_and_id(&self) -> (&'a [u8], Option<u32>) {
        match &self.entry.body {
            Body::User(user) => (user.name, id_in(user.uid)),
            Body::Group(group) => (group.name, group.gid.and_then(id_in)),
            _ => (self.found.entry.names().0, id_of(self.found.entry)),
        }
    }

    /// Whether this field is amended.
    pub(super) fn has(&self, field: &str) -> bool {
        self.fields.iter().any(|(amended, _)| *amended == field)
    }

    pub(super) fn note(&mut self, field: &'static str, by: Found) {
        self.fields.push((field, printable(by.entry.origin())));
    }
}

impl Amendments {
    pub(super) fn with_placed(placed: Placed) -> Self {
        Self {
            placed,
            ..Self::default()
        }
    }

    /// This indexes the replicas, if there is anything to look for in them.
    pub(super) fn of(
        replicas: &mut [Option<Entries>],
        reserved: &[Reserved],
        placed: &Placed,
        rules: &Rules,
    ) -> Self {
        let is_amending = |(source, replica): (SourceId, &Option<Entries>)| {
            replica
                .as_ref()
                .is_some_and(|entries| amends_others(source, entries, rules))
        };
        // Until the site's files are there, nothing tells which overrides remain.
        let has_site = rules.site().is_some_and(|site| replicas[site.0].is_some());
        let mut amendments = Self::with_placed(if has_site {
            Placed::new()
        } else {
            placed.clone()
        });
        if reserved.iter().all(Reserved::is_empty)
            && !SourceId::all().zip(&*replicas).any(is_amending)
        {
            return amendments;
        }
        replicas
            .iter_mut()
            .flatten()
            .for_each(Entries::update_index);

        let mut finder = Finder::new(replicas, rules);
        let mut drafts = Drafts::default();
        amendments
            .placed
            .extend(overrides::apply(reserved, placed, &mut finder, &mut drafts));
        site_groups::link(&mut finder, &mut drafts);
        reserved::withhold(reserved, &mut finder, &mut drafts);

        amendments.sought = finder.sought;
        for draft in drafts.entries.into_values() {
            if rules.sudo
                && let Some(note) = directory_gids::note(&draft)
            {
                amendments.add_beside(draft.found, "gid", Body::Object(note), rules);
            }
            amendments.add(draft, rules);
        }
        // A report is an entry of its own, since its subject may still be of use.
        for (number, (found, fault)) in drafts.faults.iter().enumerate() {
            amendments.add_beside(*found, &number.to_string(), Body::Unusable(fault), rules);
        }
        amendments
    }

    /// Adds an entry that speaks of `found`. `label` sets its key apart.
    fn add_beside(&mut self, found: Found, label: &str, body: Body, rules: &Rules) {
        let key = [found.entry.key(), b"\0", label.as_bytes()].concat();
        let entry = Entry {
            key: &key,
            normalised_dn: b"",
            body,
            ..found.entry.decode()
        };
        let draft = Draft {
            found,
            entry,
            more_members: Vec::new(),
            fields: Vec::new(),
        };
        self.add(draft, rules);
    }

    fn add(&mut self, draft: Draft, rules: &Rules) {
        let Found { source, entry: own } = draft.found;
        let mut packed = Entries::default();
        push_with_members(
            source,
            &draft.entry,
            own.password(),
            &draft.more_members,
            rules,
            &mut packed,
        );
        let bytes = packed
            .packed()
            .next()
            .expect("it was just added")
            .bytes()
            .into();
        let key = merged_key(source, draft.entry.key).into();
        self.entries.insert(
            key,
            Amended {
                bytes,
                fields: draft.fields,
            },
        );
    }

    /// Whether an amendment has looked for this user or group, as an override does for its new id.
    pub(super) fn has_sought(&self, entry: Packed) -> bool {
        self.sought.has(entry)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn get(&self, key: &[u8]) -> Option<Packed<'_>> {
        Some(self.entries.get(key)?.packed())
    }

    pub(super) fn fields_of(&self, key: &[u8]) -> Vec<(&'static str, String)> {
        self.entries
            .get(key)
            .map(|it| it.fields.clone())
            .unwrap_or_default()
    }

    /// Whether the change may alter them.
    pub(super) fn depend_on(&self, change: &ReplicaChange, rules: &Rules) -> bool {
        let is_sought = |entry: Packed| {
            matches!(entry.kind(), EntryKind::User | EntryKind::Group) && self.sought.has(entry)
        };
        [change.removed, change.put].into_iter().any(|entries| {
            amends_others(change.source, entries, rules) || entries.packed().any(is_sought)
        })
    }

    /// The source and the key of each entry that is not amended alike in both.
    pub(super) fn differences<'s>(
        &'s self,
        other: &'s Self,
    ) -> impl Iterator<Item = (SourceId, &'s [u8])> {
        let substance = |amendments: &'s Self, key| amendments.get(key).map(Packed::substance);
        let all = self.entries.iter().chain(&other.entries);
        all.filter(move |(key, _)| substance(self, key) != substance(other, key))
            .map(|(key, amended)| (amended.packed().source(), &key[..]))
    }
}

impl Amended {
    fn packed(&self) -> Packed<'_> {
        Packed::split_off(&mut &self.bytes[..]).expect("the bytes are one entry")
    }
}

/// Whether any of these entries of a source is an override, or one of the cluster's own accounts.
fn amends_others(source: SourceId, entries: &Entries, rules: &Rules) -> bool {
    match rules.sources[source.0].is_site {
        true => !entries.is_empty(),
        false => entries.of_kind(EntryKind::Override).next().is_some(),
    }
}
