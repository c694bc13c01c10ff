//! Counts the users whose uid, gid, home or shell has changed lately, and the groups whose gid has. A script edits one
//! account after another, and a watcher brings each edit at once, so no single answer looks large.

use foldhash::HashMap;
use nsswarm_proto::Table;
use nsswarm_proto::record::Record;

use crate::difference;
use crate::edition::Edition;

/// The fields of an account that decide whose files it owns, and what runs at a login.
#[derive(PartialEq)]
enum Identity {
    User {
        uid: u32,
        gid: u32,
        home: Vec<u8>,
        shell: Vec<u8>,
    },
    Group {
        gid: u32,
    },
}

/// A change of one account's identity.
struct Alteration {
    name: Vec<u8>,
    old: Identity,
    new: Identity,
}

/// The altered accounts of one table, each with the identity that it had at first.
pub struct Alterations {
    pub table: Table,
    first: HashMap<Vec<u8>, Identity>,
}

impl Alterations {
    /// An empty count for the users, and one for the groups.
    pub fn none() -> [Self; 2] {
        [Table::Users, Table::Groups].map(|table| Self {
            table,
            first: HashMap::default(),
        })
    }

    /// How many accounts would be altered after the step to `next`, or `None` if it alters no further one.
    pub fn count_after(&self, served: &Edition, next: &Edition) -> Option<usize> {
        let mut further = 0;
        let mut restored = 0;
        for alteration in self.between(served, next) {
            match self.first.get(&alteration.name) {
                None => further += 1,
                Some(first) if *first == alteration.new => restored += 1,
                Some(_) => {}
            }
        }
        if further == 0 {
            return None;
        }
        Some(self.first.len() + further - restored)
    }

    /// Counts a step that was taken.
    pub fn note(&mut self, served: &Edition, next: &Edition) {
        for Alteration { name, old, new } in self.between(served, next) {
            let first = self.first.remove(&name).unwrap_or(old);
            if first != new {
                self.first.insert(name, first);
            }
        }
    }

    fn between(&self, served: &Edition, next: &Edition) -> Vec<Alteration> {
        let mut step = Vec::new();
        if served.snapshot.id == next.snapshot.id {
            return step;
        }
        for (name, pair) in
            difference::pairs(served.payload(None), next.payload(None), self.table.into())
        {
            if let (Some(old), Some(new)) = (self.identity(pair.old), self.identity(pair.new))
                && old != new
            {
                step.push(Alteration {
                    name: name.into(),
                    old,
                    new,
                });
            }
        }
        step
    }

    fn identity(&self, record: Option<Record>) -> Option<Identity> {
        let record = record?;
        if self.table == Table::Groups {
            return Some(Identity::Group { gid: record.id() });
        }
        let user = record.user().ok()?;
        Some(Identity::User {
            uid: user.uid,
            gid: user.gid,
            home: record.string(user.home).into(),
            shell: record.string(user.shell).into(),
        })
    }
}
