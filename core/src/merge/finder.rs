//! Finds the accounts that amendments name, and remembers what it has looked for. Only a change of
//! such an account can alter the amendments.

use foldhash::HashSet;
use nsswarm_proto::name::{MAX_NAME, fold};

use crate::entries::{Body, Entries, EntryKind, Packed, Terms, id_in};
use crate::packed::SourceId;
use crate::tables::Rules;

/// An entry of a replica.
#[derive(Clone, Copy)]
pub(super) struct Found<'a> {
    pub source: SourceId,
    pub entry: Packed<'a>,
}

/// The names in lower case, the anchors and the ids that were looked for.
#[derive(Default)]
pub(super) struct Sought {
    words: HashSet<Vec<u8>>,
    ids: HashSet<u32>,
}

pub(super) struct Finder<'a> {
    replicas: &'a [Option<Entries>],
    pub rules: &'a Rules,
    pub sought: Sought,
}

impl Found<'_> {
    /// Of several entries with one name in one source, the lowest is the one that is served.
    fn claim(&self) -> (bool, u32, Option<u32>, &[u8]) {
        let id = id_of(self.entry);
        (
            id.is_none(),
            self.entry.decode().rank,
            id,
            self.entry.origin(),
        )
    }
}

/// The uid of a user, or the gid of a group.
pub(crate) fn id_of(entry: Packed) -> Option<u32> {
    match entry.group_names_and_gid() {
        Some((_, group)) => id_in(group.gid?),
        None => id_in(entry.user()?.uid),
    }
}

/// Whether the account's name, or one of its aliases, passes the test.
fn has_name(entry: Packed, test: impl Fn(&[u8]) -> bool) -> bool {
    let (name, aliases) = entry.names();
    test(name) || aliases.into_iter().any(test)
}

fn anchor_of(entry: Packed<'_>) -> &[u8] {
    match entry.decode().body {
        Body::User(user) => user.anchor,
        Body::Group(group) => group.anchor,
        _ => b"",
    }
}

fn folded(name: &[u8]) -> Vec<u8> {
    fold(name, &mut [0; MAX_NAME]).unwrap_or(name).into()
}

impl Sought {
    /// Whether a search may have found this user or group.
    pub(super) fn has(&self, entry: Packed) -> bool {
        if self.words.is_empty() && self.ids.is_empty() {
            return false;
        }
        has_name(entry, |name| self.words.contains(&folded(name)))
            || id_of(entry).is_some_and(|id| self.ids.contains(&id))
            || self.words.contains(anchor_of(entry))
    }
}

impl<'a> Finder<'a> {
    pub(super) fn new(replicas: &'a [Option<Entries>], rules: &'a Rules) -> Self {
        Self {
            replicas,
            rules,
            sought: Sought::default(),
        }
    }

    /// Whether every source has been fetched. Until then, a name that is not found is no fault.
    pub(super) fn has_all_sources(&self) -> bool {
        self.replicas.iter().all(Option::is_some)
    }

    /// The entries of one kind in a source, in the order of their keys.
    pub(super) fn all(&self, source: SourceId, kind: EntryKind) -> Vec<Found<'a>> {
        let entries = self.replicas[source.0]
            .iter()
            .flat_map(|it| it.of_kind(kind));
        let mut all = Vec::from_iter(entries.map(|entry| Found { source, entry }));
        all.sort_unstable_by_key(|found| found.entry.key());
        all
    }

    /// The accounts of a source that `asked` means, as the source or a node spells the name. The one
    /// that is served comes first.
    pub(super) fn named(
        &mut self,
        source: SourceId,
        kind: EntryKind,
        asked: &[u8],
    ) -> Vec<Found<'a>> {
        let accounts = &self.rules.sources[source.0].accounts;
        let mut spellings = vec![asked.to_vec(), accounts.directory_name(asked).into()];
        spellings.extend(accounts.with_spaces(accounts.directory_name(asked)));
        self.sought
            .words
            .extend(spellings.iter().map(|name| folded(name)));
        let terms = Terms::of([]).and_names(spellings.iter().map(Vec::as_slice));
        let is_meant = |name: &[u8]| {
            spellings
                .iter()
                .any(|it| accounts.folded(it) == accounts.folded(name))
        };
        let mut found = self.matching(source, kind, &terms);
        found.retain(|found| has_name(found.entry, is_meant));
        found.sort_by(|one, other| {
            let by_alias = |found: &Found| !is_meant(found.entry.names().0);
            (by_alias(one), one.claim()).cmp(&(by_alias(other), other.claim()))
        });
        found
    }

    /// As `named`, for a name that comes without a source. In a later source it means only the
    /// accounts that `getent` finds by it, so that `ana` never passes to `ana@guests`.
    pub(super) fn called(
        &mut self,
        source: SourceId,
        kind: EntryKind,
        asked: &[u8],
    ) -> Vec<Found<'a>> {
        let accounts = &self.rules.sources[source.0].accounts;
        let spelling = accounts.folded(asked).into_owned();
        let is_found = |name: &[u8]| accounts.lookup_names(name).contains(&spelling);
        let mut found = self.named(source, kind, asked);
        found.retain(|found| source == SourceId::FIRST || has_name(found.entry, is_found));
        found
    }

    pub(super) fn with_id(&mut self, source: SourceId, kind: EntryKind, id: u32) -> Vec<Found<'a>> {
        self.sought.ids.insert(id);
        let mut found = self.matching(source, kind, &Terms::of([]).and_ids([id]));
        found.retain(|found| id_of(found.entry) == Some(id));
        found
    }

    pub(super) fn with_anchor(
        &mut self,
        source: SourceId,
        kind: EntryKind,
        anchor: &[u8],
    ) -> Vec<Found<'a>> {
        self.sought.words.insert(anchor.into());
        let mut found = self.matching(source, kind, &Terms::of([anchor]));
        found.retain(|found| anchor_of(found.entry) == anchor);
        found
    }

    fn matching(&self, source: SourceId, kind: EntryKind, terms: &Terms) -> Vec<Found<'a>> {
        let entries = self.replicas[source.0]
            .iter()
            .flat_map(|it| it.matching(terms));
        let of_kind = entries.filter(|entry| entry.kind() == kind);
        of_kind.map(|entry| Found { source, entry }).collect()
    }
}
