//! Turns some entries into records. A full build gives it all entries, and an update those that a
//! change touches, so each rule is written once.

use std::collections::BTreeMap;

use nsswarm_proto::Part;
use nsswarm_proto::snapshot::{TooLarge, Writer};

use super::findings::Findings;
use super::groups;
use super::judge::Judge;
use super::membership::{self, Outside};
use super::rosters;
use super::users::{self, User};
use crate::access::GroupSource;
use crate::edition::Sidecar;
use crate::entries::{Body, Entries, EntryKind, Packed};
use crate::kinds::{self, Made};
use crate::two_threads;

/// Entries, sorted by kind.
#[derive(Default)]
pub(super) struct Selection<'a> {
    by_kind: [Vec<Packed<'a>>; EntryKind::ALL.len()],
    /// All entries, if the kinds that are `Made::Linked` are to be written.
    pub linked: Option<&'a Entries>,
}

impl<'a> Selection<'a> {
    pub(super) fn add(&mut self, entries: impl Iterator<Item = Packed<'a>>) {
        for entry in entries {
            self.by_kind[entry.kind() as usize].push(entry);
        }
    }

    pub(super) fn of(entries: impl Iterator<Item = Packed<'a>>) -> Self {
        let mut selection = Self::default();
        selection.add(entries);
        selection
    }

    pub(super) fn replace(&mut self, kind: EntryKind, entries: Vec<Packed<'a>>) {
        self.by_kind[kind as usize] = entries;
    }

    pub(super) fn of_kind(&self, kind: EntryKind) -> &[Packed<'a>] {
        &self.by_kind[kind as usize]
    }

    /// The users and the groups.
    pub(super) fn accounts(&self) -> Vec<Packed<'a>> {
        [EntryKind::User, EntryKind::Group]
            .map(|kind| self.of_kind(kind))
            .concat()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Packed<'a>> {
        self.by_kind.iter().flatten().copied()
    }
}

/// The users and groups that are served of a selection.
pub(super) struct Accounts<'a> {
    /// In an update, the bystanders come last. Groups list them, and they get no records.
    pub users: Vec<users::Admitted<'a>>,
    bystanders: usize,
    pub groups: Vec<groups::Admitted<'a>>,
}

impl<'a> Accounts<'a> {
    pub(super) fn admit(
        selection: &Selection<'a>,
        judge: &Judge<'a>,
        findings: &mut Findings,
    ) -> Self {
        let users = users::admit(selection.of_kind(EntryKind::User), judge, findings);
        let groups = groups::admit(selection.of_kind(EntryKind::Group), &users, judge, findings);
        Self {
            users,
            bystanders: 0,
            groups,
        }
    }

    pub(super) fn add_bystanders(&mut self, entries: &[Packed<'a>], judge: &Judge) {
        let count = self.users.len();
        self.users.reserve_exact(entries.len());
        self.users.extend(
            entries
                .iter()
                .filter_map(|&entry| users::bystander(entry, judge)),
        );
        self.bystanders += self.users.len() - count;
    }

    /// The users who get records.
    pub(super) fn written_users(&self) -> &[users::Admitted<'a>] {
        &self.users[..self.users.len() - self.bystanders]
    }
}

/// The records for each payload. `None` is the snapshot.
pub(super) type Writers = BTreeMap<Option<Sidecar>, Writer>;

pub(super) fn write<'a>(
    selection: &Selection<'a>,
    accounts: &Accounts<'a>,
    outside: &dyn Outside,
    judge: &Judge<'a>,
    findings: &mut Findings,
) -> Result<Writers, TooLarge> {
    for &entry in selection.of_kind(EntryKind::Unusable) {
        if let Body::Unusable(reason) = entry.decode().body {
            findings.report(entry, reason);
        }
    }
    let mut later_findings = Findings::default();
    let (writers, others) = two_threads::join(
        accounts.written_users().len(),
        || write_membership(selection, accounts, outside, judge, findings),
        || write_other_kinds(selection, accounts, judge, &mut later_findings),
    );
    findings.append(later_findings);
    let mut writers = writers?;
    for (sidecar, other) in others {
        writer(&mut writers, sidecar, judge).append(other);
    }
    Ok(writers)
}

/// The groups, the members' lists of gids, and the rosters.
fn write_membership<'a>(
    selection: &Selection<'a>,
    accounts: &Accounts<'a>,
    outside: &dyn Outside,
    judge: &Judge<'a>,
    findings: &mut Findings,
) -> Result<Writers, TooLarge> {
    let mut writers = Writers::new();
    let snapshot = writer(&mut writers, None, judge);
    let groups = selection.of_kind(EntryKind::Group);
    let mut nesting = membership::write(groups, accounts, outside, judge, snapshot, findings)?;
    let logins = writer(&mut writers, Some(Sidecar::Logins), judge);
    rosters::write(groups, accounts, &mut nesting, outside, judge, logins)?;
    for group in &accounts.groups {
        let name = group.served_name();
        GroupSource::of_entry(group.entry, name, judge.rules).write(name, group.id, logins);
    }
    Ok(writers)
}

fn write_other_kinds<'a>(
    selection: &Selection<'a>,
    accounts: &Accounts<'a>,
    judge: &Judge<'a>,
    findings: &mut Findings,
) -> Writers {
    let mut writers = Writers::new();
    let mut for_each_user = Vec::new();
    for kind in kinds::served(judge.rules) {
        let writer = writer(&mut writers, kind.sidecar, judge);
        if let Part::Section(section) = kind.part {
            writer.declare(section);
        }
        match kind.made {
            Made::ForEachUser(write) => for_each_user.push((kind.sidecar, write)),
            Made::WithMembership => {}
            Made::Linked { write, .. } => {
                if let Some(entries) = selection.linked {
                    write(entries, judge, writer, findings);
                }
            }
            Made::Whole(entry_kinds, write) => {
                let entries = entry_kinds.iter().flat_map(|&it| selection.of_kind(it));
                write(&Vec::from_iter(entries.copied()), judge, writer, findings);
            }
        }
    }
    for admitted in accounts.written_users() {
        let user = User::new(admitted, judge);
        for (sidecar, write) in &for_each_user {
            write(
                &user,
                judge,
                writer(&mut writers, *sidecar, judge),
                findings,
            );
        }
    }
    writers
}

fn writer<'d>(writers: &'d mut Writers, sidecar: Option<Sidecar>, judge: &Judge) -> &'d mut Writer {
    // Only these payloads fold names. The others are looked up by a name that the snapshot
    // gave, or by one that is no account's.
    let fold = judge.folds_case && matches!(sidecar, None | Some(Sidecar::SshKeys));
    writers.entry(sidecar).or_insert_with(|| Writer::new(fold))
}
