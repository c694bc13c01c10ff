//! Counts the users whose uid, gid, home or shell has changed lately, and the groups whose gid has.
//! A script edits one account after another, and a watcher brings each edit at once, so no single
//! response looks large.

use foldhash::HashMap;
use nsswarm_proto::Table;
use nsswarm_proto::record::Record;

use super::limits::ALWAYS_ALLOWED;
use crate::delta::Delta;
use crate::kinds::Counts;

/// The fields of an account that decide whose files it owns, and what runs at a login.
#[derive(PartialEq)]
enum Identity {
    /// The uid and the gid, and the home and the shell.
    User([u32; 2], [Vec<u8>; 2]),
    /// The gid.
    Group(u32),
}

/// The altered accounts of one table, each with the identity that it had at first.
pub(super) struct Alterations {
    table: Table,
    first: HashMap<Vec<u8>, Identity>,
}

impl Alterations {
    /// An empty count for the users, and one for the groups.
    pub(super) fn none() -> [Self; 2] {
        [Table::Users, Table::Groups].map(|table| Self {
            table,
            first: HashMap::default(),
        })
    }

    /// How many accounts would be altered after `delta`, or `None` if it alters no further one.
    pub(super) fn count_after(&self, delta: &Delta) -> Option<usize> {
        let mut further = 0;
        let mut restored = 0;
        for (name, _, new) in self.made_by(delta) {
            match self.first.get(name) {
                None => further += 1,
                Some(first) if *first == new => restored += 1,
                Some(_) => {}
            }
        }
        (further > 0).then(|| self.first.len() + further - restored)
    }

    /// Why so many of the accounts may not be altered.
    pub(super) fn objection(
        &self,
        altered: usize,
        baseline: &Counts,
        max_percent: u8,
    ) -> Option<String> {
        let (counter, what) = match self.table {
            Table::Groups => ("groups", "gid"),
            _ => ("users", "uid, gid, home or shell"),
        };
        let all = baseline.get(counter).max(altered);
        if altered <= ALWAYS_ALLOWED || altered * 100 <= all * usize::from(max_percent) {
            return None;
        }
        Some(format!(
            "{altered} of {all} {counter} would get another {what}, past max_change_percent, so \
             the old data stays; `nsswarm status` shows what is waiting, and if it is right, run \
             `nsswarm refresh --force`"
        ))
    }

    /// Counts a step that was taken.
    pub(super) fn note(&mut self, delta: &Delta) {
        for (name, old, new) in self.made_by(delta) {
            let first = self.first.remove(name).unwrap_or(old);
            if first != new {
                self.first.insert(name.into(), first);
            }
        }
    }

    /// The name, the old identity and the new one of each account that `delta` alters.
    fn made_by<'a>(&self, delta: &'a Delta) -> Vec<(&'a [u8], Identity, Identity)> {
        let mut step = Vec::new();
        for (name, pair) in delta.pairs(None, self.table.into()) {
            if let (Some(old), Some(new)) = (self.identity(pair.old), self.identity(pair.new))
                && old != new
            {
                step.push((name, old, new));
            }
        }
        step
    }

    fn identity(&self, record: Option<Record>) -> Option<Identity> {
        let record = record?;
        if self.table == Table::Groups {
            return Some(Identity::Group(record.id()));
        }
        let user = record.user().ok()?;
        let paths = [user.home, user.shell].map(|start| record.string(start).to_vec());
        Some(Identity::User([user.uid, user.gid], paths))
    }
}
