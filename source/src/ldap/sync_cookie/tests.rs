use super::TimestampKind::{EntryCsn, ModifyTimestamp, WhenChanged};
use super::*;
use crate::ldap::timestamp::NOON;

/// The filter for the CSNs after [`NOON`].
const AFTER_NOON: &str = "(entryCSN>=20200102120000.000001Z#000000#000#000000)";

fn at(server: &str, timestamp: TimestampKind) -> Position {
    Position {
        server: server.into(),
        database: server.into(),
        timestamp,
        ..Position::default()
    }
}

fn controller(owner: &str, value: u64) -> Position {
    let mut at = at("ldap://ad", WhenChanged);
    let owner = owner.to_owned();
    at.database = owner.split(' ').next().unwrap().into();
    at.counter = Some(Counter { owner, value });
    at
}

fn replica(server: &str, timestamps: &[(u16, Time)]) -> Position {
    Position {
        providers: Some(Providers {
            suffix: "dc=org".into(),
            uuid: "one tree".into(),
            timestamps: timestamps.iter().copied().collect(),
        }),
        ..at(server, EntryCsn)
    }
}

fn directory_server(value: u64) -> Position {
    Position {
        timestamp: ModifyTimestamp,
        ..controller("ipa1", value)
    }
}

/// A pass that took no time, some seconds after noon.
fn pass(seconds: u64, newest: Option<Time>) -> Pass {
    Pass {
        began: NOON + seconds * SECOND,
        ended: NOON + seconds * SECOND,
        newest,
    }
}

fn fetched(at: Position) -> SyncCookie {
    SyncCookie::default().after_full_sync(at, pass(0, Some(NOON)), true)
}

impl SyncCookie {
    /// Makes an incremental sync that meets no entry, some seconds after noon.
    fn sync(&mut self, at: Position, seconds: u64) {
        *self = self.after_incremental_sync(at, pass(seconds, None));
    }

    #[track_caller]
    fn assert_asks(&self, at: Position, filter: &str) {
        assert_eq!(self.condition(&at), Condition::Filter(filter.into()));
    }

    #[track_caller]
    fn assert_unchanged(&self, at: Position) {
        assert_eq!(self.condition(&at), Condition::Unchanged);
    }
}

/// A server whose clock is a day behind ours, and a node that follows it.
struct World {
    at: Position,
    clock: Time,
    /// The timestamp and the version of each entry.
    entries: Vec<(Time, u32)>,
    held: Vec<u32>,
    cookie: SyncCookie,
    random: fastrand::Rng,
}

impl World {
    fn edit(&mut self) {
        self.clock += 1;
        let entry = self.random.usize(..self.entries.len());
        let timestamp = self.clock - self.clock % self.at.timestamp.resolution();
        self.entries[entry] = (timestamp, self.entries[entry].1 + 1);
    }

    /// Reads entry after entry, with edits in between if `busy`, and returns how many were sent.
    fn pass(&mut self, full: bool, busy: bool) -> usize {
        let local = |clock| clock + 86_400 * SECOND;
        let since = if full { 0 } else { self.cookie.since.unwrap() };
        let (began, mut newest, mut sent) = (local(self.clock), None, 0);
        for index in 0..self.entries.len() {
            let (timestamp, version) = self.entries[index];
            if timestamp >= since - since % self.at.timestamp.resolution() {
                (self.held[index], newest, sent) = (version, newest.max(Some(timestamp)), sent + 1);
            }
            self.clock += self.random.u64(..SECOND / 5);
            if busy && self.random.u8(..8) == 0 {
                self.edit();
            }
        }
        let pass = Pass {
            began,
            ended: local(self.clock),
            newest,
        };
        self.cookie = if full {
            self.cookie.after_full_sync(self.at.clone(), pass, true)
        } else {
            self.cookie.after_incremental_sync(self.at.clone(), pass)
        };
        sent
    }
}

#[test]
fn no_edit_is_missed_and_a_quiet_directory_settles() {
    for (seed, timestamp) in (0..2000).zip([EntryCsn, ModifyTimestamp].into_iter().cycle()) {
        let mut world = World {
            at: at("ldap://a", timestamp),
            clock: NOON,
            entries: vec![(NOON, 0); 12],
            held: vec![0; 12],
            cookie: SyncCookie::default(),
            random: fastrand::Rng::with_seed(seed),
        };
        world.pass(true, true);
        for _ in 0..world.random.u8(..6) {
            let full = world.random.u8(..4) == 0;
            world.pass(full, true);
            world.edit();
        }
        world.pass(false, false);
        let versions = Vec::from_iter(world.entries.iter().map(|entry| entry.1));
        assert_eq!(versions, world.held, "seed {seed}");
        for _ in 0..2 {
            world.clock += 2 * SECOND;
            world.pass(false, false);
        }
        assert_eq!(world.pass(false, false), 0, "seed {seed}");
        world.pass(true, false);
        assert_eq!(world.pass(false, false), 0, "seed {seed}, fetched again");
    }
}

#[test]
fn a_context_csn_spares_reading_a_bulk_load_twice() {
    let at = replica("ldap://a", &[(0, NOON)]);
    fetched(at.clone()).assert_asks(at, AFTER_NOON);
}

#[test]
fn another_server_is_asked_with_an_overlap_in_its_own_terms() {
    let other = at("ldap://b", ModifyTimestamp);
    fetched(at("ldap://a", EntryCsn)).assert_asks(other, "(modifyTimestamp>=20200102115459Z)");
}

#[test]
fn a_counter_holds_only_on_its_own_controller() {
    let cookie = fetched(controller("dc1", 70));
    cookie.assert_unchanged(controller("dc1", 70));
    cookie.assert_asks(controller("dc1", 75), "(uSNChanged>=71)");
    for other in [controller("dc2", 75), controller("dc1", 60)] {
        let mut cookie = cookie.clone();
        cookie.assert_asks(other.clone(), "(whenChanged>=20200102115459.0Z)");
        cookie.sync(other.clone(), 0);
        cookie.assert_unchanged(other);
    }
}

#[test]
fn a_stored_sync_cookie_of_version_1_is_understood() {
    let stored = r#"{"version":1,"server":"ldap://ad","stamp":"when_changed","counter":{"owner":"dc1","value":70},
        "since":1577966399000000,"pending":{"stamp":1577966400000000,"seen":1577966400000000}}"#;
    let mut expected = fetched(controller("dc1", 70));
    expected.database.clear();
    assert_eq!(SyncCookie::parse(stored), Some(expected));
    let newer = stored.replace(r#""version":1"#, r#""version":2"#);
    assert_eq!(SyncCookie::parse(&newer), None);
}

#[test]
fn each_controller_behind_one_name_keeps_its_counter() {
    let mut cookie = fetched(controller("dc1", 70));
    cookie.sync(controller("dc2", 900), 1);
    let since = cookie.since;
    cookie.assert_asks(controller("dc1", 75), "(uSNChanged>=71)");
    cookie.sync(controller("dc1", 75), 2);
    cookie.assert_asks(controller("dc2", 901), "(uSNChanged>=901)");
    assert_eq!(cookie.since, since);
}

#[test]
fn a_write_that_389_has_counted_is_asked_for_until_it_must_be_committed() {
    let mut cookie = fetched(directory_server(5000));
    cookie.sync(directory_server(5000), 60);
    cookie.assert_unchanged(directory_server(5000));
    cookie.sync(directory_server(5001), 120);
    cookie.sync(directory_server(5001), 121);
    cookie.assert_asks(directory_server(5001), "(entryUSN>=5001)");
    cookie.sync(directory_server(5001), 180);
    cookie.assert_unchanged(directory_server(5001));
}

#[test]
fn a_number_that_389_takes_back_is_asked_for_when_it_is_used_again() {
    let mut cookie = fetched(directory_server(5000));
    cookie.sync(directory_server(5000), 60);
    cookie.sync(directory_server(5001), 120);
    cookie.assert_unchanged(directory_server(5000));
    cookie.assert_asks(directory_server(5001), "(entryUSN>=5001)");
}

#[test]
fn an_edit_that_replicates_late_is_asked_for_from_its_providers_last_timestamp() {
    let lagging_by = |lag| replica("ldap://west", &[(1, NOON - lag * SECOND), (2, NOON)]);
    let mut cookie = fetched(lagging_by(60));
    let after_the_last = "(entryCSN>=20200102115900.000001Z#000000#000#000000)";
    cookie.assert_asks(lagging_by(30), after_the_last);
    cookie.sync(lagging_by(30), 1);
    cookie.assert_asks(lagging_by(30), AFTER_NOON);
}

#[test]
fn another_server_that_lacks_an_edit_is_behind_and_the_same_one_was_restored() {
    let current = [(1, NOON), (2, NOON)];
    let lagging = [(1, NOON + 5), (2, NOON - 1)];
    let cookie = fetched(replica("ldap://a", &current));
    let status = |server, timestamps| cookie.status(&replica(server, timestamps));
    let behind = Status::Behind {
        provider: 2,
        seen: NOON,
    };
    assert_eq!(status("ldap://b", &lagging), behind);
    assert_eq!(status("ldap://b", &lagging[..1]), behind);
    assert_eq!(status("ldap://a", &lagging), Status::Restored);
    assert_eq!(status("ldap://b", &current), Status::Current);
}

#[test]
fn a_provider_that_was_retired_long_ago_holds_no_server_back() {
    let cookie = fetched(replica("ldap://a", &[(0, NOON / 2), (1, NOON)]));
    let other = replica("ldap://b", &[(1, NOON)]);
    assert_eq!(cookie.status(&other), Status::Current);
}

#[test]
fn a_controller_with_a_new_invocation_id_was_restored() {
    let status = |owner| fetched(controller("dc1 first", 70)).status(&controller(owner, 60));
    assert_eq!(status("dc1 second"), Status::Restored);
    assert_eq!(status("dc2 other"), Status::Current);
}

#[test]
fn the_timestamps_of_providers_keep_their_stored_name() {
    let stored = fetched(replica("ldap://a", &[(1, 5)])).text();
    assert!(stored.contains(r#""stamps":{"1":5}"#), "{stored}");
}

#[test]
fn replicas_of_one_tree_have_positions_that_compare() {
    let position_at = |server, timestamp| {
        let at = replica(server, &[(1, timestamp)]);
        let cookie = SyncCookie::default().after_full_sync(at, pass(0, None), true);
        crate::ldap::sync_position(&cookie.text())
    };
    let ahead = position_at("ldap://a", NOON);
    let behind = position_at("ldap://b", NOON - SECOND);
    assert!(ahead.keys().eq(behind.keys()));
    assert!(ahead.values().gt(behind.values()));
}
