//! The names that the guard holds: earlier records, and items that lists have lost.

use std::collections::BTreeMap;

use bincode::{Decode, Encode};
use foldhash::HashSet;
use nsswarm_proto::record::Record;
use nsswarm_proto::{Key, Part, Section, Table};

use super::alterations::Identity;
use super::shrinking::Exceeded;
use crate::edition::{Edition, Sidecar};
use crate::kinds::{self, Counts, List};

/// The kinds of record that are names, and not permission.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum NameKind {
    Users,
    Groups,
    /// Each member's list of gids.
    Gids,
    Netgroups,
    Maps,
}

impl NameKind {
    pub(super) const ALL: [Self; 5] = [
        Self::Users,
        Self::Groups,
        Self::Gids,
        Self::Netgroups,
        Self::Maps,
    ];

    pub(super) fn place(self) -> (Option<Sidecar>, Part) {
        match self {
            Self::Users => (None, Table::Users.into()),
            Self::Groups => (None, Table::Groups.into()),
            Self::Gids => (None, Table::Members.into()),
            Self::Netgroups => (None, Table::Netgroups.into()),
            Self::Maps => (Some(Sidecar::Automount), Section::Automount.into()),
        }
    }

    /// The record whose own name this is.
    pub(super) fn find<'a>(self, edition: &'a Edition, name: &[u8]) -> Option<Record<'a>> {
        let (sidecar, part) = self.place();
        edition.payload(sidecar)?.exactly_named(part, name)
    }

    pub(super) fn list(self) -> Option<&'static List> {
        let (sidecar, part) = self.place();
        kinds::of_part(sidecar, part)?.list.as_ref()
    }

    pub(super) fn items(self, record: Option<Record<'_>>) -> Vec<&[u8]> {
        let items = self.list().zip(record).map(|(list, it)| (list.items)(it));
        items.unwrap_or_default()
    }

    /// What tells an item from the others of its list. An automount line may change its value.
    pub(super) fn key(self, item: &[u8]) -> &[u8] {
        match self {
            Self::Maps => item.split(|&byte| byte == b'\t').next().unwrap_or(item),
            _ => item,
        }
    }

    pub(super) fn keys(self, record: Option<Record<'_>>) -> HashSet<&[u8]> {
        self.items(record)
            .into_iter()
            .map(|item| self.key(item))
            .collect()
    }
}

/// What the directory has done to a held record.
#[derive(Clone, Copy, PartialEq, Encode, Decode)]
pub(super) enum Fate {
    Deleted,
    /// It has another uid, gid, home or shell.
    Altered,
    /// As `Altered`, but the name is now another person's, or nobody's.
    Replaced,
}

#[derive(Clone, PartialEq, Encode, Decode)]
pub(super) struct HeldRecord {
    pub bytes: Vec<u8>,
    pub aliases: Vec<Vec<u8>>,
    pub fate: Fate,
}

impl HeldRecord {
    pub(super) fn record(&self) -> Record<'_> {
        Record::parse(&self.bytes).expect("the bytes are those of a record")
    }
}

/// What is held of one kind, by the records' names.
#[derive(Clone, Default, PartialEq, Encode, Decode)]
pub(super) struct HeldKind {
    pub records: BTreeMap<Vec<u8>, HeldRecord>,
    /// Each item with the place that it had in its list.
    pub items: BTreeMap<Vec<u8>, Vec<(usize, Vec<u8>)>>,
}

#[derive(Clone, Default, PartialEq, Encode, Decode)]
pub(super) struct Names([HeldKind; NameKind::ALL.len()]);

impl Names {
    pub(super) fn of(&self, kind: NameKind) -> &HeldKind {
        &self.0[kind as usize]
    }

    pub(super) fn of_mut(&mut self, kind: NameKind) -> &mut HeldKind {
        &mut self.0[kind as usize]
    }

    /// How many records and items there are.
    pub(super) fn len(&self) -> usize {
        let size =
            |held: &HeldKind| held.records.len() + held.items.values().map(Vec::len).sum::<usize>();
        self.0.iter().map(size).sum()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// What these add to the counts of the latest edition.
    pub(super) fn counts(&self) -> Counts {
        let deleted = |kind| {
            let records = self.of(kind).records.values();
            records.filter(|held| held.fate == Fate::Deleted)
        };
        let items = |kind: NameKind| {
            let of_records = deleted(kind).map(|held| kind.items(Some(held.record())).len());
            of_records
                .chain(self.of(kind).items.values().map(Vec::len))
                .sum()
        };
        Counts::named(|counter| match counter {
            "users" => deleted(NameKind::Users).count(),
            "groups" => deleted(NameKind::Groups).count(),
            "memberships" => items(NameKind::Gids),
            "netgroups" => deleted(NameKind::Netgroups).count(),
            "netgroup_members" => items(NameKind::Netgroups),
            "automount_lines" => items(NameKind::Maps),
            _ => 0,
        })
    }

    /// The accounts of one kind that are held for an alteration.
    pub(super) fn altered(&self, kind: NameKind) -> impl Iterator<Item = Record<'_>> {
        let records = self.of(kind).records.values();
        records
            .filter(|held| held.fate != Fate::Deleted)
            .map(HeldRecord::record)
    }

    /// Keeps only what goes past a limit, with the memberships of the accounts among it.
    pub(super) fn retain(&mut self, exceeded: Exceeded) {
        for (kind, keeps_deleted) in [
            (NameKind::Users, exceeded.users),
            (NameKind::Groups, exceeded.groups || exceeded.memberships),
            (
                NameKind::Netgroups,
                exceeded.netgroups || exceeded.netgroup_members,
            ),
            (NameKind::Maps, exceeded.automount_lines),
        ] {
            let mut dropped = Vec::new();
            self.of_mut(kind).records.retain(|name, held| {
                let is_deleted = held.fate == Fate::Deleted;
                if is_deleted && !keeps_deleted && kind == NameKind::Users {
                    dropped.push(name.clone());
                }
                if is_deleted {
                    keeps_deleted
                } else {
                    exceeded.alterations
                }
            });
            self.forget_members(&dropped);
        }
        if !exceeded.netgroup_members {
            self.of_mut(NameKind::Netgroups).items.clear();
        }
        if !exceeded.automount_lines {
            self.of_mut(NameKind::Maps).items.clear();
        }
        if exceeded.memberships {
            return;
        }
        let [users, groups, gids, ..] = &mut self.0;
        let is_deleted = |name: &[u8]| {
            users
                .records
                .get(name)
                .is_some_and(|it| it.fate == Fate::Deleted)
        };
        let deleted_groups = groups
            .records
            .values()
            .filter(|it| it.fate == Fate::Deleted);
        let held_gids: HashSet<[u8; 4]> = deleted_groups
            .map(|it| it.record().id().to_le_bytes())
            .collect();
        gids.retain_items(|member, gid| is_deleted(member) || held_gids.contains(gid));
        groups.retain_items(|_, member| is_deleted(member));
    }

    /// Drops the memberships of people who are gone, so that no namesake inherits them.
    pub(super) fn forget_members(&mut self, names: &[Vec<u8>]) {
        if names.is_empty() {
            return;
        }
        let names: HashSet<&[u8]> = names.iter().map(Vec::as_slice).collect();
        self.of_mut(NameKind::Gids)
            .retain_items(|member, _| !names.contains(member));
        self.of_mut(NameKind::Groups)
            .retain_items(|_, member| !names.contains(member));
    }

    /// Adds what a later step has lost. What is held already is older, and stays.
    pub(super) fn extend(&mut self, later: Self) {
        for (own, later) in self.0.iter_mut().zip(later.0) {
            for (name, held) in later.records {
                own.records.entry(name).or_insert(held);
            }
            for (name, items) in later.items {
                own.items.entry(name).or_default().extend(items);
            }
        }
    }

    /// Lets go of what `latest` has again, and of what it has given to another.
    pub(super) fn release_restored(&mut self, latest: &Edition) {
        for kind in NameKind::ALL {
            // Letting go of one account may give its new id to a second, which another held.
            while self.release_records(kind, latest) {}
        }
        let held_gids = self
            .of(NameKind::Groups)
            .records
            .values()
            .map(|it| it.record().id());
        let held_gids: HashSet<u32> = held_gids.collect();
        self.of_mut(NameKind::Gids).retain_items(|_, gid| {
            let gid = u32::from_le_bytes(gid.try_into().unwrap_or_default());
            held_gids.contains(&gid) || latest.snapshot.find(Table::Groups, Key::Id(gid)).is_some()
        });
        for kind in NameKind::ALL {
            let HeldKind { records, items } = self.of_mut(kind);
            items.retain(|name, items| {
                let record = kind.find(latest, name);
                let present = kind.keys(record);
                items.retain(|(_, item)| !present.contains(kind.key(item)));
                let has_list =
                    record.is_some() || records.contains_key(name) || kind == NameKind::Gids;
                has_list && !items.is_empty()
            });
        }
    }

    /// True if any was let go.
    fn release_records(&mut self, kind: NameKind, latest: &Edition) -> bool {
        let records = &mut self.of_mut(kind).records;
        let mut released = Vec::new();
        let mut superseded = Vec::new();
        for (name, held) in &*records {
            let (old, namesake) = (held.record(), kind.find(latest, name));
            let owner = match kind.place() {
                (_, Part::Table(table)) => latest.snapshot.find(table, Key::Id(old.id())),
                _ => None,
            };
            let is_back = namesake.is_some_and(|new| {
                held.fate == Fate::Deleted || Identity::of(kind, new) == Identity::of(kind, old)
            });
            if is_back || owner.is_some_and(|owner| !records.contains_key(owner.name())) {
                released.push(name.clone());
                let is_another = namesake.is_none_or(|new| new.id() != old.id());
                if kind == NameKind::Users && held.fate != Fate::Altered && is_another {
                    superseded.push(name.clone());
                }
            }
        }
        for name in &released {
            records.remove(name);
        }
        self.forget_members(&superseded);
        !released.is_empty()
    }
}

impl HeldKind {
    /// `keeps` takes the name of a list and one of its items.
    fn retain_items(&mut self, keeps: impl Fn(&[u8], &[u8]) -> bool) {
        self.items.retain(|name, items| {
            items.retain(|(_, item)| keeps(name, item));
            !items.is_empty()
        });
    }
}
