//! Counts the users whose uid, gid, home or shell has changed lately, and the groups whose gid has. A script edits one
//! account after another, and a watcher brings each edit at once, so no single response looks large.

use foldhash::HashMap;
use nsswarm_proto::Table;
use nsswarm_proto::record::Record;

use crate::delta::Delta;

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

    /// How many accounts would be altered after `delta`, or `None` if it alters no further one.
    pub fn count_after(&self, delta: &Delta) -> Option<usize> {
        let mut further = 0;
        let mut restored = 0;
        for alteration in self.made_by(delta) {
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
    pub fn note(&mut self, delta: &Delta) {
        for Alteration { name, old, new } in self.made_by(delta) {
            let first = self.first.remove(&name).unwrap_or(old);
            if first != new {
                self.first.insert(name, first);
            }
        }
    }

    fn made_by(&self, delta: &Delta) -> Vec<Alteration> {
        let mut step = Vec::new();
        for (name, pair) in delta.pairs(None, self.table.into()) {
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
