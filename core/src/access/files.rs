//! Compiles a node's two access files, which `nsswarm_proto::login` reads.

use std::collections::{BTreeMap, BTreeSet};

use bincode::config::standard;
use foldhash::HashMap;
use nsswarm_proto::login::{self, Bar, EVERYBODY, Login, OTHERS, Refusal, SSHD, Services};
use nsswarm_proto::record::Record;
use nsswarm_proto::snapshot::Writer;
use nsswarm_proto::{Section, Table};

use super::{Judge, Policy};
use crate::account_key::AccountKey;
use crate::blocks::Blocks;
use crate::edition::Edition;
use crate::payload::Payload;

#[derive(Clone, Default, PartialEq)]
pub struct AccessFile {
    /// The encoded bars of each record, by its name.
    records: BTreeMap<Vec<u8>, Vec<u8>>,
    /// The bars of each user who has no record. They have no dates. If there are any, a user with no
    /// bars has an empty record.
    of_others: Vec<u8>,
}

impl AccessFile {
    /// All that the facts and the rules say against the edition's users.
    pub fn compile(edition: &Edition, policy: Policy) -> Self {
        let Some(judge) = Judge::new(edition, policy) else {
            return Self::without_data();
        };
        let users = judged(&judge, judge.users_to_check());
        let of_others = match judge.hbac() {
            [] => Vec::new(),
            _ => commonest(&users),
        };
        Self::of_bars(users, of_others)
    }

    /// The records that these users get in the file of which `excerpt` is a part.
    pub(super) fn of_users<'a>(
        judge: &Judge<'a>,
        users: impl IntoIterator<Item = Record<'a>>,
        excerpt: &Self,
    ) -> Self {
        Self::of_bars(judged(judge, users), excerpt.of_others.clone())
    }

    fn of_bars(users: Vec<UserBars>, of_others: Vec<u8>) -> Self {
        let own = users.into_iter().filter(|(_, bars)| *bars != of_others);
        Self {
            records: own.map(|(name, bars)| (name.into(), bars)).collect(),
            of_others,
        }
    }

    /// Whether a user with no record is refused anything here that `later` may not refuse.
    pub(super) fn refuses_others_unlike(&self, later: &Self) -> bool {
        !self.of_others.is_empty() && self.of_others != later.of_others
    }

    /// The same bars for the users of `snapshot`, and those of `earlier` for anybody else.
    pub(super) fn over(&self, earlier: Self, snapshot: &Payload) -> Self {
        let mut file = earlier;
        file.records.retain(|name, _| !name.starts_with(EVERYBODY));
        for user in snapshot.records(Table::Users) {
            let bars = self.of_others.clone();
            file.records.insert(user.name().into(), bars);
        }
        file.records.extend(self.records.clone());
        file
    }

    /// Refuses everybody, since nothing says who may log in.
    pub fn without_data() -> Self {
        let mut file = Self::default();
        file.add(EVERYBODY, Bar::always(Refusal::NoData));
        file
    }

    /// `None` unless the payload is that of an access file of this release.
    pub fn read(payload: &Payload) -> Option<Self> {
        let is_ours = payload.serves(Section::Bars);
        is_ours.then(|| Self::of_records(payload.records(Section::Bars)))
    }

    /// The records with these names in the payload of an access file.
    pub fn excerpt<'n>(payload: &Payload, names: impl IntoIterator<Item = &'n [u8]>) -> Self {
        let find = |name| payload.named(Section::Bars, name);
        Self::of_records(names.into_iter().chain([OTHERS]).filter_map(find))
    }

    fn of_records<'a>(records: impl Iterator<Item = Record<'a>>) -> Self {
        let mut records =
            BTreeMap::from_iter(records.map(|it| (it.name().into(), it.extra().into())));
        Self {
            of_others: records.remove(OTHERS).unwrap_or_default(),
            records,
        }
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &[u8]> {
        self.records.keys().map(Vec::as_slice)
    }

    fn add(&mut self, name: &[u8], bar: Bar) {
        encode(bar, self.records.entry(name.into()).or_default());
    }

    /// Puts the blocks before all other bars. `snapshot` tells what the people are called now.
    pub fn add_blocks(&mut self, blocks: &Blocks, snapshot: Option<&Payload>) {
        for block in blocks.iter() {
            let mut names = block.names(snapshot);
            let is_served = |uid| snapshot.is_some_and(|it| it.has(&AccountKey::Uid(uid)));
            let uids = block.identities().filter_map(|(_, uid)| uid);
            let unserved = BTreeSet::from_iter(uids.filter(|&uid| !is_served(uid)));
            names.extend(
                unserved
                    .into_iter()
                    .map(|uid| login::record_of_uid(uid).to_vec()),
            );
            for name in names {
                let others = self.records.remove(&name).unwrap_or_default();
                self.add(&name, Bar::always(Refusal::Blocked));
                self.records.entry(name).or_default().extend(others);
            }
        }
    }

    /// Refuses everybody from this time on.
    pub fn add_deadline(&mut self, from: u64) {
        let too_old = Bar::always(Refusal::TooOld);
        self.add(EVERYBODY, Bar { from, ..too_old });
    }

    fn bars(&self, name: &[u8]) -> impl Iterator<Item = Bar<'_>> {
        let bars = match self.records.get(name) {
            Some(own) => own,
            None if name == EVERYBODY => &[][..],
            None => &self.of_others,
        };
        Bar::read_all(bars).flatten()
    }

    /// What ordinary users may see at `now`: the bars in force, with no cause and no date.
    pub fn public(&self, now: u64) -> Self {
        let mut public = Self {
            records: BTreeMap::new(),
            of_others: withheld(&self.of_others, now),
        };
        for (name, bars) in &self.records {
            let bars = match name.as_slice() {
                EVERYBODY => bars.clone(),
                _ => withheld(bars, now),
            };
            if !bars.is_empty() || !public.of_others.is_empty() {
                public.records.insert(name.clone(), bars);
            }
        }
        public
    }

    /// As `public`, less the records of served users who are refused just as the others are. Those
    /// would show that a further cause applies.
    pub(super) fn public_beside(&self, snapshot: Option<&Payload>, now: u64) -> Self {
        let mut public = self.public(now);
        let is_served =
            |name: &[u8]| snapshot.is_some_and(|it| it.exactly_named(Table::Users, name).is_some());
        public
            .records
            .retain(|name, bars| *bars != public.of_others || !is_served(name));
        public
    }

    /// The next time at which a bar begins or ends.
    pub fn next_change(&self, now: u64) -> Option<u64> {
        let bars = self
            .records
            .values()
            .flat_map(|bars| Bar::read_all(bars).flatten());
        let times = bars.flat_map(|bar| [Some(bar.from), bar.until]).flatten();
        times.filter(|&time| time > now).min()
    }

    /// Why the user with this served name may not log in by SSH at `now`.
    pub fn refusal(&self, name: &[u8], now: u64) -> Option<Refusal> {
        let service = SSHD.as_bytes();
        let mut bars = self.bars(name).chain(self.bars(EVERYBODY));
        bars.find(|bar| bar.applies(Login { service, now }))
            .map(|bar| bar.refusal)
    }

    /// How many users of the snapshot may log in by SSH at `now`.
    pub fn admitted(&self, snapshot: &Payload, now: u64) -> usize {
        self.admitted_with(self.exceptions(snapshot, now), snapshot, now)
    }

    /// As `admitted`, in an excerpt of a file that has so many `exceptions`.
    pub(super) fn admitted_with(&self, exceptions: usize, snapshot: &Payload, now: u64) -> usize {
        if self.refusal(EVERYBODY, now).is_some() {
            0
        } else if self.bars_ssh(OTHERS, now) {
            exceptions
        } else {
            snapshot.snapshot().count(Table::Users) - exceptions
        }
    }

    /// How many users of the snapshot get another verdict for SSH at `now` than one with no record.
    pub(super) fn exceptions(&self, snapshot: &Payload, now: u64) -> usize {
        let bars_others = self.bars_ssh(OTHERS, now);
        let differs = |name: &&[u8]| self.bars_ssh(name, now) != bars_others;
        let is_served = |name: &&[u8]| snapshot.exactly_named(Table::Users, name).is_some();
        self.names().filter(differs).filter(is_served).count()
    }

    fn bars_ssh(&self, name: &[u8], now: u64) -> bool {
        let service = SSHD.as_bytes();
        let mut bars = self.bars(name);
        bars.any(|bar| bar.applies(Login { service, now }))
    }

    pub(super) fn to_writer(&self) -> Writer {
        let mut writer = Writer::default();
        writer.declare(Section::Bars);
        let records = self.records.iter();
        let mut records = Vec::from_iter(records.map(|(name, bars)| (name.as_slice(), bars)));
        if !self.of_others.is_empty() {
            let place = records.partition_point(|&(name, _)| name < OTHERS);
            records.insert(place, (OTHERS, &self.of_others));
        }
        for (name, bars) in records {
            writer.record(Section::Bars, name, 0, bars);
        }
        writer
    }

    pub fn to_payload(&self) -> Payload {
        Payload::of(&self.to_writer()).expect("the bars are smaller than the facts behind them")
    }
}

/// A user's served name, and their encoded bars.
type UserBars<'a> = (&'a [u8], Vec<u8>);

fn judged<'a>(judge: &Judge<'a>, users: impl IntoIterator<Item = Record<'a>>) -> Vec<UserBars<'a>> {
    let mut all = Vec::new();
    for user in users {
        let mut bars = Vec::new();
        for cause in judge.causes(user) {
            encode(cause.bar(), &mut bars);
        }
        all.push((user.name(), bars));
    }
    all
}

/// The bars without dates that most users have. There may be none.
fn commonest(users: &[UserBars]) -> Vec<u8> {
    let mut counts: HashMap<&[u8], usize> = HashMap::default();
    for (_, bars) in users {
        *counts.entry(bars).or_default() += 1;
    }
    let has_date = |bar: Bar| bar.from > 0 || bar.until.is_some();
    counts.retain(|bars, _| !Bar::read_all(bars).flatten().any(has_date));
    let most = counts
        .into_iter()
        .max_by_key(|&(bars, count)| (count, bars));
    most.map_or_else(Vec::new, |(bars, _)| bars.into())
}

/// Those of the bars that are in force at `now`, with no cause and no date.
fn withheld(bars: &[u8], now: u64) -> Vec<u8> {
    let in_force = Bar::read_all(bars)
        .flatten()
        .filter(|bar| bar.is_in_force(now));
    let mut lists = Vec::from_iter(in_force.map(|bar| bar.services));
    if lists.contains(&Services::ALL) {
        lists = vec![Services::ALL];
    }
    let mut public = Vec::new();
    for services in lists {
        let bar = Bar::always(Refusal::Withheld);
        encode(Bar { services, ..bar }, &mut public);
    }
    public
}

fn encode(bar: Bar, bars: &mut Vec<u8>) {
    bincode::encode_into_std_write(bar, bars, standard()).expect("writing to memory cannot fail");
}
