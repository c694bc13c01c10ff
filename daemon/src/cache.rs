//! The snapshot being served. A read takes no lock.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use nsswarm_proto::snapshot::Snapshot;
use nsswarm_proto::{Damaged, Table};
use serde::{Deserialize, Serialize};

use crate::source::Key;

#[derive(Default)]
pub struct Cache(ArcSwapOption<Generation>);

impl Cache {
    pub fn current(&self) -> Option<Arc<Generation>> {
        self.0.load_full()
    }

    pub fn replace(&self, generation: Arc<Generation>) {
        self.0.store(Some(generation));
    }
}

/// One snapshot's payload, known to be readable.
pub struct Generation {
    payload: Vec<u8>,
    pub id: [u8; 32],
    pub counts: Counts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub users: usize,
    pub groups: usize,
    pub memberships: usize,
    pub shadow: usize,
    pub netgroups: usize,
}

impl Generation {
    pub fn new(payload: Vec<u8>) -> Result<Self, Damaged> {
        let snapshot = Snapshot::open(&payload)?;
        let lists = snapshot.records(Table::Members)?;
        let counts = Counts {
            users: snapshot.count(Table::Users),
            groups: snapshot.count(Table::Groups),
            memberships: lists.map(|list| Ok(list?.gids().count())).sum::<Result<_, _>>()?,
            shadow: snapshot.count(Table::Shadow),
            netgroups: snapshot.count(Table::Netgroups),
        };
        Ok(Self { id: blake3::hash(&payload).into(), counts, payload })
    }

    pub fn payload(&self) -> &[u8] {
        &self.payload
    }

    pub fn snapshot(&self) -> Snapshot<'_> {
        Snapshot::open(&self.payload).expect("`new` opened it")
    }

    pub fn has(&self, key: &Key) -> bool {
        let (table, key) = match key {
            Key::User(name) => (Table::Users, nsswarm_proto::Key::Name(name)),
            Key::Uid(uid) => (Table::Users, nsswarm_proto::Key::Id(*uid)),
            Key::Group(name) => (Table::Groups, nsswarm_proto::Key::Name(name)),
            Key::Gid(gid) => (Table::Groups, nsswarm_proto::Key::Id(*gid)),
        };
        self.snapshot().find(table, key).is_ok_and(|found| found.is_some())
    }
}
