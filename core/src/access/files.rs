//! Compiles a node's two access files, which `nsswarm_proto::login` reads.

use std::collections::{BTreeMap, BTreeSet};

use bincode::config::standard;
use nsswarm_proto::login::{self, Bar, EVERYBODY, Login, Refusal, SSHD, Services};
use nsswarm_proto::record::Record;
use nsswarm_proto::snapshot::Writer;
use nsswarm_proto::{Section, Table};

use super::{Judge, Policy};
use crate::account_key::AccountKey;
use crate::blocks::Blocks;
use crate::edition::Edition;
use crate::payload::Payload;

/// The encoded bars of each record, by its name.
#[derive(Clone, Default, PartialEq)]
pub struct AccessFile(BTreeMap<Vec<u8>, Vec<u8>>);

impl AccessFile {
    /// All that the facts and the rules say against the edition's users.
    pub fn compile(edition: &Edition, policy: Policy) -> Self {
        let Some(judge) = Judge::new(edition, policy) else {
            return Self::without_data();
        };
        Self::of_users(&judge, judge.users_to_check())
    }

    pub(super) fn of_users<'a>(
        judge: &Judge<'a>,
        users: impl IntoIterator<Item = Record<'a>>,
    ) -> Self {
        let mut file = Self::default();
        for user in users {
            for cause in judge.causes(user) {
                file.add(user.name(), cause.bar());
            }
        }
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
        Self::of_records(names.into_iter().filter_map(find))
    }

    fn of_records<'a>(records: impl Iterator<Item = Record<'a>>) -> Self {
        Self(
            records
                .map(|it| (it.name().into(), it.extra().into()))
                .collect(),
        )
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &[u8]> {
        self.0.keys().map(Vec::as_slice)
    }

    fn add(&mut self, name: &[u8], bar: Bar) {
        let bars = self.0.entry(name.into()).or_default();
        bincode::encode_into_std_write(bar, bars, standard())
            .expect("writing to memory cannot fail");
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
                let others = self.0.remove(&name).unwrap_or_default();
                self.add(&name, Bar::always(Refusal::Blocked));
                self.0.entry(name).or_default().extend(others);
            }
        }
    }

    /// Refuses everybody from this time on.
    pub fn add_deadline(&mut self, from: u64) {
        let too_old = Bar::always(Refusal::TooOld);
        self.add(EVERYBODY, Bar { from, ..too_old });
    }

    fn bars(&self, name: &[u8]) -> impl Iterator<Item = Bar<'_>> {
        Bar::read_all(self.0.get(name).map_or(&[], Vec::as_slice)).flatten()
    }

    /// What ordinary users may see at `now`: the bars in force, with no cause and no date.
    pub fn public(&self, now: u64) -> Self {
        let withheld = Bar::always(Refusal::Withheld);
        let mut public = Self::default();
        for (name, bars) in &self.0 {
            let in_force = || {
                Bar::read_all(bars)
                    .flatten()
                    .filter(|bar| bar.is_in_force(now))
            };
            if name == EVERYBODY {
                public.0.insert(name.clone(), bars.clone());
            } else if in_force().any(|bar| bar.services == Services::ALL) {
                public.add(name, withheld);
            } else {
                for Bar { services, .. } in in_force() {
                    public.add(
                        name,
                        Bar {
                            services,
                            ..withheld
                        },
                    );
                }
            }
        }
        public
    }

    /// The next time at which a bar begins or ends.
    pub fn next_change(&self, now: u64) -> Option<u64> {
        let bars = self
            .0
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
        if self.refusal(EVERYBODY, now).is_some() {
            return 0;
        }
        snapshot.snapshot().count(Table::Users) - self.refused(snapshot, now)
    }

    /// How many users of the snapshot have a bar of their own against SSH at `now`.
    pub(super) fn refused(&self, snapshot: &Payload, now: u64) -> usize {
        let service = SSHD.as_bytes();
        let is_refused = |name: &&[u8]| {
            self.bars(name)
                .any(|bar| bar.applies(Login { service, now }))
        };
        let is_served = |name: &&[u8]| snapshot.exactly_named(Table::Users, name).is_some();
        self.names().filter(is_refused).filter(is_served).count()
    }

    pub(super) fn to_writer(&self) -> Writer {
        let mut writer = Writer::default();
        writer.declare(Section::Bars);
        for (name, bars) in &self.0 {
            writer.record(Section::Bars, name, 0, bars);
        }
        writer
    }

    pub fn to_payload(&self) -> Payload {
        Payload::of(&self.to_writer()).expect("the bars are smaller than the facts behind them")
    }
}
