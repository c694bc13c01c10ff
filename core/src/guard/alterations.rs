//! Counts the users whose uid, gid, home or shell has changed, and the groups whose gid has. A
//! script edits one account after another, and a watcher brings each edit at once, so no single
//! step looks large.

use foldhash::HashMap;
use nsswarm_proto::record::Record;

use super::held::{NameKind, Names};
use super::shrinking::ALWAYS_ALLOWED;
use crate::edition::Edition;
use crate::kinds::Counts;

/// The fields of an account that decide whose files it owns, and what runs at a login.
#[derive(PartialEq)]
pub(super) enum Identity {
    /// The uid and the gid, and the home and the shell.
    User([u32; 2], [Vec<u8>; 2]),
    /// The gid.
    Group(u32),
}

impl Identity {
    /// `None` for a record that is no account.
    pub(super) fn of(kind: NameKind, record: Record) -> Option<Self> {
        match kind {
            NameKind::Groups => Some(Self::Group(record.id())),
            NameKind::Users => {
                let user = record.user().ok()?;
                let paths = [user.home, user.shell].map(|start| record.string(start).to_vec());
                Some(Self::User([user.uid, user.gid], paths))
            }
            _ => None,
        }
    }
}

/// The accounts of one kind whose alterations have been served.
pub(super) struct Alterations {
    kind: NameKind,
    /// How many an earlier daemon has counted.
    before_start: usize,
    /// The others, each with the identity that it had at first.
    first: HashMap<Vec<u8>, Identity>,
}

impl Alterations {
    /// A count for the users and one for the groups, which go on from these.
    pub(super) fn from([users, groups]: [usize; 2]) -> [Self; 2] {
        [(NameKind::Users, users), (NameKind::Groups, groups)].map(|(kind, before_start)| Self {
            kind,
            before_start,
            first: HashMap::default(),
        })
    }

    pub(super) fn count(&self) -> usize {
        self.before_start + self.first.len()
    }

    /// Why the alterations among `waiting` may not be served as well.
    pub(super) fn objection(
        &self,
        waiting: &Names,
        peak: &Counts,
        max_percent: u8,
    ) -> Option<String> {
        let (counter, what) = match self.kind {
            NameKind::Groups => ("groups", "gid"),
            _ => ("users", "uid, gid, home or shell"),
        };
        let further = waiting
            .altered(self.kind)
            .filter(|it| !self.first.contains_key(it.name()));
        let further = further.count();
        let altered = self.count() + further;
        let all = peak.get(counter).max(altered);
        if further == 0
            || altered <= ALWAYS_ALLOWED
            || altered * 100 <= all * usize::from(max_percent)
        {
            return None;
        }
        Some(format!(
            "{altered} of {all} {counter} would get another {what}, past max_change_percent"
        ))
    }

    /// Counts those alterations among `waited` which are not `held`, and so are now served.
    pub(super) fn note(&mut self, waited: &Names, held: &Names, latest: &Edition) {
        let is_held = |old: &Record| held.of(self.kind).records.contains_key(old.name());
        for old in waited.altered(self.kind).filter(|old| !is_held(old)) {
            let first = self
                .first
                .remove(old.name())
                .or_else(|| Identity::of(self.kind, old));
            let new = self.kind.find(latest, old.name());
            if let Some((first, new)) = first.zip(new.and_then(|new| Identity::of(self.kind, new)))
                && first != new
            {
                self.first.insert(old.name().into(), first);
            }
        }
    }
}
