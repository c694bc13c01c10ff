//! The payloads of a node's two access files. A change redoes only the users whom it concerns.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use nsswarm_proto::login::EVERYBODY;
use nsswarm_proto::{Part, Section, Table};

use super::changes::concerned;
use super::{AccessFile, Judge, Policy};
use crate::blocks::Blocks;
use crate::delta::Delta;
use crate::edition::Edition;
use crate::payload::slots::{Position, slots};
use crate::payload::{NewSlots, Payload};

const BARS: Part = Part::Section(Section::Bars);

type Names = BTreeSet<Vec<u8>>;

/// What refuses logins besides the edition and the rules.
#[derive(Clone, Default, PartialEq)]
pub struct Stops {
    pub blocks: Blocks,
    /// From this time on everybody is refused. In seconds since 1970.
    pub deadline: Option<u64>,
}

impl Stops {
    fn add_to(&self, file: &mut AccessFile, snapshot: Option<&Payload>) {
        file.add_blocks(&self.blocks, snapshot);
        if let Some(deadline) = self.deadline {
            file.add_deadline(deadline);
        }
    }

    /// The names of the records that they add to.
    fn names(&self, snapshot: Option<&Payload>) -> Names {
        let mut file = AccessFile::default();
        self.add_to(&mut file, snapshot);
        file.names().map(Vec::from).collect()
    }
}

pub struct CompiledAccess {
    /// That of the public file, and that of the private one.
    pub payloads: [Arc<Payload>; 2],
    /// In these seconds no bar begins or ends.
    pub valid: Range<u64>,
    /// What `AccessFile::exceptions` gives for the private file.
    exceptions: usize,
    stopped: Names,
    /// The records that may differ from those compiled before. `None` stands for all.
    redone: Option<Names>,
}

impl CompiledAccess {
    /// `file` has what the edition and the rules say.
    pub fn of(mut file: AccessFile, snapshot: Option<&Payload>, stops: &Stops, now: u64) -> Self {
        stops.add_to(&mut file, snapshot);
        Self {
            payloads: payloads_of(&file, snapshot, now),
            valid: now..file.next_change(now).unwrap_or(u64::MAX),
            exceptions: snapshot.map_or(0, |snapshot| file.exceptions(snapshot, now)),
            stopped: stops.names(snapshot),
            redone: None,
        }
    }

    /// The payloads for the edition `new`, where these are for `old` under the same policy. `None`
    /// if every user must be judged anew.
    pub fn updated(
        &self,
        [old, new]: [&Edition; 2],
        delta: &Delta,
        policy: Policy,
        stops: &Stops,
        now: u64,
    ) -> Option<Self> {
        let (before, after) = (Judge::new(old, policy)?, Judge::new(new, policy)?);
        let users = concerned(&before, &after, delta).filter(|_| self.valid.contains(&now))?;
        let stopped = stops.names(Some(&new.snapshot));
        let mut names = Names::from_iter(users.into_iter().map(Vec::from));
        names.extend(stopped.union(&self.stopped).cloned());

        let user = |name: &Vec<u8>| new.snapshot.exactly_named(Table::Users, name);
        let earlier = AccessFile::excerpt(self.private(), names.iter().map(Vec::as_slice));
        let mut file = AccessFile::of_users(&after, names.iter().filter_map(user), &earlier);
        stops.add_to(&mut file, Some(&new.snapshot));
        Some(Self {
            payloads: self.with(&file, &names, &new.snapshot, now),
            valid: now..file
                .next_change(now)
                .unwrap_or(u64::MAX)
                .min(self.valid.end),
            exceptions: self.exceptions + file.exceptions(&new.snapshot, now)
                - earlier.exceptions(&old.snapshot, now),
            stopped,
            redone: Some(names),
        })
    }

    pub fn private(&self) -> &Arc<Payload> {
        let [_public, private] = &self.payloads;
        private
    }

    /// How many users of its snapshot may log in by SSH.
    pub fn admitted(&self, snapshot: &Payload) -> usize {
        let of_all = AccessFile::excerpt(self.private(), [EVERYBODY]);
        of_all.admitted_with(self.exceptions, snapshot, self.valid.start)
    }

    /// These payloads, with the bars of the private one before them on the users whom `next` drops.
    /// Until that snapshot is in place, the one before it still resolves them.
    pub fn with_departing(&self, earlier: &Payload, next: &Payload) -> [Arc<Payload>; 2] {
        let [before, after] = [earlier, self.private()].map(|it| AccessFile::excerpt(it, []));
        if before.refuses_others_unlike(&after)
            && let Some((before, after)) =
                AccessFile::read(earlier).zip(AccessFile::read(self.private()))
        {
            let file = after.over(before, next);
            return payloads_of(&file, Some(next), self.valid.start);
        }
        let mut names = match &self.redone {
            Some(names) => Vec::from_iter(names.iter().map(Vec::as_slice)),
            None => earlier.records(BARS).map(|bars| bars.name()).collect(),
        };
        names.retain(|name| {
            self.private().named(BARS, name).is_none()
                && !name.starts_with(EVERYBODY)
                && next.exactly_named(Table::Users, name).is_none()
        });
        let departing = AccessFile::excerpt(earlier, names);
        let names = departing.names().map(Vec::from).collect();
        self.with(&departing, &names, next, self.valid.start)
    }

    /// The payloads, with what `file` says in the place of these records.
    fn with(
        &self,
        file: &AccessFile,
        names: &Names,
        snapshot: &Payload,
        now: u64,
    ) -> [Arc<Payload>; 2] {
        let [public, private] = &self.payloads;
        [
            with_bars(public, &file.public_beside(Some(snapshot), now), names),
            with_bars(private, file, names),
        ]
    }
}

fn payloads_of(file: &AccessFile, snapshot: Option<&Payload>, now: u64) -> [Arc<Payload>; 2] {
    [&file.public_beside(snapshot, now), file].map(|file| Arc::new(file.to_payload()))
}

fn with_bars(old: &Arc<Payload>, file: &AccessFile, names: &Names) -> Arc<Payload> {
    const FITS: &str = "the bars are smaller than the facts behind them";
    let writer = file.to_writer();
    let written = writer.records(BARS).expect(FITS).unwrap_or_default();
    let written = BTreeMap::from_iter(slots(BARS, written));
    let mut changed = BTreeMap::new();
    for position in names.iter().map(|name| Position::Name(&name[..])) {
        let slot = written.get(&position).copied().unwrap_or_default();
        if slot != old.slot(BARS, position) {
            changed.insert(position, Cow::Borrowed(slot));
        }
    }
    if changed.is_empty() {
        return Arc::clone(old);
    }
    let new_slots = NewSlots::from([(BARS.place(), changed)]);
    let new = old.edited(old.shape(), &new_slots).expect(FITS);
    // Bars are so small that this takes some ten thousand changes, and then a few milliseconds.
    match new.is_due_for_folding() {
        true => Arc::new(Payload::whole(new.folded())),
        false => Arc::new(new),
    }
}
