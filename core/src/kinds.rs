//! The table of the kinds of record. The counts, the guard, the metrics, `status` and `enable` all go through it.

use std::collections::BTreeMap;

use nsswarm_proto::login::AccountFlags;
use nsswarm_proto::record::NetgroupMember;
use nsswarm_proto::{Section, Table};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::edition::{Edition, Sidecar};

pub struct Kind {
    /// Its field in `status --json` and `state.json`, and its label in the metrics.
    pub name: &'static str,
    /// The line of nsswitch.conf through which it is served, if it has one of its own.
    pub database: Option<&'static str>,
    /// Whether it is a detail that only some users have. Losing the last few of those is an everyday event.
    pub is_detail: bool,
    count: fn(&Edition) -> usize,
}

pub const KINDS: [Kind; 13] = [
    Kind {
        name: "users",
        database: Some("passwd"),
        is_detail: false,
        count: |edition| records(edition, Table::Users),
    },
    Kind {
        name: "groups",
        database: Some("group"),
        is_detail: false,
        count: |edition| records(edition, Table::Groups),
    },
    Kind {
        name: "memberships",
        database: None,
        is_detail: false,
        count: memberships,
    },
    Kind {
        name: "shadow",
        database: Some("shadow"),
        is_detail: true,
        count: |edition| records(edition, Table::Shadow),
    },
    Kind {
        name: "netgroups",
        database: Some("netgroup"),
        is_detail: false,
        count: |edition| records(edition, Table::Netgroups),
    },
    Kind {
        name: "netgroup_members",
        database: None,
        is_detail: false,
        count: netgroup_members,
    },
    Kind {
        name: "expiry_dates",
        database: None,
        is_detail: true,
        count: expiry_dates,
    },
    Kind {
        name: "passwords",
        database: None,
        is_detail: true,
        count: passwords,
    },
    Kind {
        name: "disabled_users",
        database: None,
        is_detail: true,
        count: |edition| barred(edition, is_disabled),
    },
    Kind {
        name: "expiring_users",
        database: None,
        is_detail: true,
        count: |edition| barred(edition, |bars| bars.expires.is_some()),
    },
    Kind {
        name: "filtered_out_users",
        database: None,
        is_detail: true,
        count: |edition| barred(edition, |bars| bars.filtered_out),
    },
    Kind {
        name: "users_with_keys",
        database: None,
        is_detail: true,
        count: users_with_keys,
    },
    Kind {
        name: "automount_lines",
        database: None,
        is_detail: false,
        count: automount_lines,
    },
];

fn records(edition: &Edition, table: Table) -> usize {
    edition.snapshot.snapshot().count(table)
}

fn memberships(edition: &Edition) -> usize {
    let lists = edition.snapshot.records(Table::Members);
    lists
        .map(|list| list.extra().len() / size_of::<u32>())
        .sum()
}

fn netgroup_members(edition: &Edition) -> usize {
    let mut count = 0;
    for netgroup in edition.snapshot.records(Table::Netgroups) {
        let mut members = netgroup.netgroup();
        while let Ok(Some((_, rest))) = NetgroupMember::split(members) {
            count += 1;
            members = rest;
        }
    }
    count
}

fn expiry_dates(edition: &Edition) -> usize {
    /// The place of the account's last day among a shadow line's numbers.
    const EXPIRY: usize = 5;
    let lines = edition
        .snapshot
        .records(Table::Shadow)
        .filter_map(|record| record.shadow().ok());
    lines.filter(|line| line.ageing[EXPIRY] >= 0).count()
}

fn barred(edition: &Edition, counts: fn(&AccountFlags) -> bool) -> usize {
    let records = edition.snapshot.records(Section::Logins);
    let bars = records.filter_map(|record| AccountFlags::read(record).ok());
    bars.filter(counts).count()
}

/// A lock counts if only an admin can lift it. One that ends by itself comes and goes too often for the guard.
fn is_disabled(bars: &AccountFlags) -> bool {
    bars.disabled || bars.locked_until == Some(i64::MAX as u64)
}

fn passwords(edition: &Edition) -> usize {
    edition
        .sidecar(Sidecar::Hashes)
        .map_or(0, |hashes| hashes.snapshot().count(Table::Shadow))
}

fn users_with_keys(edition: &Edition) -> usize {
    edition
        .sidecar(Sidecar::SshKeys)
        .map_or(0, |keys| keys.records(Section::SshKeys).count())
}

/// Each record is one map, and its id is the number of its lines.
fn automount_lines(edition: &Edition) -> usize {
    let Some(maps) = edition.sidecar(Sidecar::Automount) else {
        return 0;
    };
    maps.records(Section::Automount)
        .map(|map| map.id() as usize)
        .sum()
}

/// How many records there are of each kind. In JSON it is an object with a field for each kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts([usize; KINDS.len()]);

impl Counts {
    pub fn of(edition: &Edition) -> Self {
        Self(KINDS.map(|kind| (kind.count)(edition)))
    }

    /// Counts by the kinds' names. A kind that is not named has none.
    pub fn named(count_of: impl Fn(&str) -> Option<usize>) -> Self {
        Self(KINDS.map(|kind| count_of(kind.name).unwrap_or(0)))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'static Kind, usize)> + use<> {
        KINDS.iter().zip(self.0)
    }

    /// The larger count of each kind.
    pub fn max(self, other: Self) -> Self {
        Self(std::array::from_fn(|place| {
            self.0[place].max(other.0[place])
        }))
    }

    pub fn users(&self) -> usize {
        self.0[0]
    }

    pub fn groups(&self) -> usize {
        self.0[1]
    }
}

impl Serialize for Counts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter().map(|(kind, count)| (kind.name, count)))
    }
}

impl<'de> Deserialize<'de> for Counts {
    /// Passes over other fields, since a report has the counts among its own.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let fields = BTreeMap::<String, serde_json::Value>::deserialize(deserializer)?;
        Ok(Self::named(|name| {
            Some(fields.get(name)?.as_u64()? as usize)
        }))
    }
}
