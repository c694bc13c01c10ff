//! Which accounts must be settled together, since they claim one name or one id.

use foldhash::HashSet;
use nsswarm_proto::Table;

use super::findings::Findings;
use super::judge::Judge;
use crate::entries::{Entries, EntryKind, Group, Packed, Terms, id_in};
use crate::payload::Payload;

/// Some users and groups, with all their rivals. What is served of them depends on no other entry.
pub(super) struct Rivals<'a> {
    /// The entries after a change, and the snapshot and the findings from before it.
    entries: &'a Entries,
    snapshot: &'a Payload,
    findings: &'a Findings,
    judge: &'a Judge<'a>,
    keys: HashSet<&'a [u8]>,
    pub found: Vec<Packed<'a>>,
}

impl<'a> Rivals<'a> {
    pub(super) fn new(
        entries: &'a Entries,
        snapshot: &'a Payload,
        findings: &'a Findings,
        judge: &'a Judge<'a>,
    ) -> Self {
        Self {
            entries,
            snapshot,
            findings,
            judge,
            keys: HashSet::default(),
            found: Vec::new(),
        }
    }

    pub(super) fn has(&self, entry: Packed) -> bool {
        self.keys.contains(entry.key())
    }

    /// Adds these entries, their rivals, and theirs in turn.
    pub(super) fn add(&mut self, mut level: Vec<Packed<'a>>) {
        while !level.is_empty() {
            level.retain(|entry| self.keys.insert(entry.key()));
            self.found.extend(&level);
            level = self.of(&level);
        }
    }

    /// The entries that claim what any of these claims, and a few others.
    pub(super) fn of(&self, claimants: &[Packed]) -> Vec<Packed<'a>> {
        let mut rivals = Vec::new();
        for kind in [EntryKind::User, EntryKind::Group] {
            // A user's private group claims their name and their uid among the groups.
            let is_concerned =
                |entry: &&Packed| entry.kind() == kind || self.judge.has_private_groups;
            let mut terms = Terms::of([]);
            for &entry in claimants.iter().filter(is_concerned) {
                terms = self.with_claims(terms, entry);
            }
            let found = self.entries.matching(&terms).into_iter();
            rivals.extend(found.filter(|entry| entry.kind() == kind));
        }
        rivals
    }

    fn with_claims(&self, mut terms: Terms, entry: Packed) -> Terms {
        let (name, mut names, id) = match entry.group_names_and_gid() {
            // A group without a gid is not served, and claims nothing.
            Some((_, Group { gid: None, .. })) => return terms,
            Some((_, group)) => (group.name, group.aliases, group.gid),
            None => match entry.user() {
                Some(user) => (user.name, user.aliases, Some(user.uid)),
                None => return terms,
            },
        };
        names.push(name);
        let accounts = self.judge.of(entry).accounts;
        for name in names.iter().filter(|_| !self.judge.has_plain_names) {
            let mut forms = accounts.lookup_names(&self.judge.spelling(name));
            forms.push(self.judge.spelling(&accounts.served_name(name)).into());
            for form in &forms {
                terms = self.with_claimants_of(terms, form);
            }
        }
        terms.and_names(names).and_ids(id.and_then(id_in))
    }

    /// Adds the terms that find the entries with this form of a name. They are not indexed by
    /// those. The snapshot tells who has one, and the findings tell who has lost it.
    pub(super) fn with_claimants_of(&self, terms: Terms, form: &[u8]) -> Terms {
        let owners = [Table::Users, Table::Groups].map(|it| self.snapshot.named(it, form));
        let ids = owners.into_iter().flatten().map(|owner| owner.id());
        terms.and_ids(ids).and(self.findings.losers_of(form))
    }
}
