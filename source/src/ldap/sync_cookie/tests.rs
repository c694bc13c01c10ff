use super::*;

/// 2020-01-02 12:00:00 UTC.
const NOON: Time = 1_577_966_400 * SECOND;

fn at(server: &str, timestamp: TimestampKind) -> Position {
    Position {
        server: server.into(),
        database: server.into(),
        timestamp,
        counter: None,
        providers: None,
        is_synchronizing: false,
    }
}

fn controller(owner: &str, value: u64) -> Position {
    Position {
        counter: Some(Counter {
            owner: owner.into(),
            value,
        }),
        database: owner.split(' ').next().unwrap().into(),
        ..at("ldap://ad", TimestampKind::WhenChanged)
    }
}

fn replica(server: &str, timestamps: &[(u16, Time)]) -> Position {
    Position {
        providers: Some(Providers {
            suffix: "dc=org".into(),
            uuid: "one tree".into(),
            timestamps: timestamps.iter().copied().collect(),
        }),
        ..at(server, TimestampKind::EntryCsn)
    }
}

fn directory_server(value: u64) -> Position {
    Position {
        timestamp: TimestampKind::ModifyTimestamp,
        ..controller("ipa1", value)
    }
}

fn filter(condition: Condition) -> String {
    match condition {
        Condition::Filter(filter) => filter,
        other => panic!("no filter, but {other:?}"),
    }
}

/// A pass that met no entry, some seconds after noon.
fn empty_pass(seconds: u64) -> Pass {
    Pass {
        began: NOON + seconds * SECOND,
        ended: NOON + seconds * SECOND,
        newest: None,
    }
}

fn fetched(at: Position) -> SyncCookie {
    SyncCookie::after_full_sync(
        None,
        at,
        Pass {
            began: NOON,
            ended: NOON,
            newest: Some(NOON),
        },
        true,
    )
}

/// A server whose clock is a day behind ours, and a node that follows it.
struct World {
    at: Position,
    clock: Time,
    /// The timestamp and the version of each entry.
    entries: Vec<(Time, u32)>,
    held: Vec<u32>,
    sync_cookie: Option<SyncCookie>,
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
        let since = if full {
            0
        } else {
            self.sync_cookie.as_ref().unwrap().since.unwrap()
        };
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
        self.sync_cookie = Some(match &self.sync_cookie {
            Some(sync_cookie) if !full => sync_cookie.after_incremental_sync(self.at.clone(), pass),
            previous => SyncCookie::after_full_sync(previous.as_ref(), self.at.clone(), pass, true),
        });
        sent
    }
}

#[test]
fn no_edit_is_missed_and_a_quiet_directory_settles() {
    for seed in 0..2000 {
        let mut world = World {
            at: at(
                "ldap://a",
                if seed % 2 == 0 {
                    TimestampKind::EntryCsn
                } else {
                    TimestampKind::ModifyTimestamp
                },
            ),
            clock: NOON,
            entries: vec![(NOON, 0); 12],
            held: vec![0; 12],
            sync_cookie: None,
            random: fastrand::Rng::with_seed(seed),
        };
        world.pass(true, true);
        for _ in 0..world.random.u8(..6) {
            let full = world.random.u8(..4) == 0;
            world.pass(full, true);
            world.edit();
        }
        world.pass(false, false);
        assert!(
            world
                .entries
                .iter()
                .map(|entry| entry.1)
                .eq(world.held.iter().copied()),
            "seed {seed}"
        );
        for _ in 0..2 {
            world.clock += 2 * SECOND;
            world.pass(false, false);
        }
        assert_eq!(world.pass(false, false), 0, "seed {seed}");
        world.pass(true, false);
        assert_eq!(
            world.pass(false, false),
            0,
            "seed {seed}: after a full fetch"
        );
    }
}

#[test]
fn a_context_csn_spares_reading_a_bulk_load_twice() {
    let at = replica("ldap://a", &[(0, NOON)]);
    let condition = fetched(at.clone()).condition(&at);
    assert_eq!(
        filter(condition),
        "(entryCSN>=20200102120000.000001Z#000000#000#000000)"
    );
}

#[test]
fn another_server_is_asked_with_an_overlap_in_its_own_terms() {
    let condition = fetched(at("ldap://a", TimestampKind::EntryCsn))
        .condition(&at("ldap://b", TimestampKind::ModifyTimestamp));
    assert_eq!(filter(condition), "(modifyTimestamp>=20200102115459Z)");
}

#[test]
fn a_counter_holds_only_on_its_own_controller() {
    let sync_cookie = fetched(controller("dc1", 70));
    assert_eq!(
        sync_cookie.condition(&controller("dc1", 70)),
        Condition::Unchanged
    );
    assert_eq!(
        filter(sync_cookie.condition(&controller("dc1", 75))),
        "(uSNChanged>=71)"
    );
    for other in [controller("dc2", 75), controller("dc1", 60)] {
        assert_eq!(
            filter(sync_cookie.condition(&other)),
            "(whenChanged>=20200102115459.0Z)"
        );
        let next = sync_cookie.after_incremental_sync(
            other.clone(),
            Pass {
                began: NOON,
                ended: NOON,
                newest: None,
            },
        );
        assert_eq!(next.condition(&other), Condition::Unchanged);
    }
}

#[test]
fn a_stored_sync_cookie_of_version_1_is_understood() {
    let stored = r#"{"version":1,"server":"ldap://ad","stamp":"when_changed","counter":{"owner":"dc1","value":70},
        "since":1577966399000000,"pending":{"stamp":1577966400000000,"seen":1577966400000000}}"#;
    let expected = SyncCookie {
        database: String::new(),
        ..fetched(controller("dc1", 70))
    };
    assert_eq!(SyncCookie::parse(stored), Some(expected));
    assert_eq!(
        SyncCookie::parse(&stored.replace(r#""version":1"#, r#""version":2"#)),
        None
    );
}

#[test]
fn each_controller_behind_one_name_keeps_its_counter() {
    let sync_cookie = fetched(controller("dc1", 70))
        .after_incremental_sync(controller("dc2", 900), empty_pass(1));
    let since = sync_cookie.since;
    assert_eq!(
        filter(sync_cookie.condition(&controller("dc1", 75))),
        "(uSNChanged>=71)"
    );
    let sync_cookie = sync_cookie.after_incremental_sync(controller("dc1", 75), empty_pass(2));
    assert_eq!(
        filter(sync_cookie.condition(&controller("dc2", 901))),
        "(uSNChanged>=901)"
    );
    assert_eq!(sync_cookie.since, since);
}

#[test]
fn a_write_that_389_has_counted_is_asked_for_until_it_must_be_committed() {
    let sync_cookie = fetched(directory_server(5000))
        .after_incremental_sync(directory_server(5000), empty_pass(60));
    assert_eq!(
        sync_cookie.condition(&directory_server(5000)),
        Condition::Unchanged
    );
    let sync_cookie = sync_cookie.after_incremental_sync(directory_server(5001), empty_pass(120));
    let sync_cookie = sync_cookie.after_incremental_sync(directory_server(5001), empty_pass(121));
    assert_eq!(
        filter(sync_cookie.condition(&directory_server(5001))),
        "(entryUSN>=5001)"
    );
    let sync_cookie = sync_cookie.after_incremental_sync(directory_server(5001), empty_pass(180));
    assert_eq!(
        sync_cookie.condition(&directory_server(5001)),
        Condition::Unchanged
    );
}

#[test]
fn a_number_that_389_takes_back_is_asked_for_when_it_is_used_again() {
    let sync_cookie = fetched(directory_server(5000))
        .after_incremental_sync(directory_server(5000), empty_pass(60));
    let sync_cookie = sync_cookie.after_incremental_sync(directory_server(5001), empty_pass(120));
    assert_eq!(
        sync_cookie.condition(&directory_server(5000)),
        Condition::Unchanged
    );
    assert_eq!(
        filter(sync_cookie.condition(&directory_server(5001))),
        "(entryUSN>=5001)"
    );
}

#[test]
fn an_edit_that_replicates_late_is_asked_for_from_its_providers_last_timestamp() {
    let sync_cookie = fetched(replica(
        "ldap://west",
        &[(1, NOON - 60 * SECOND), (2, NOON)],
    ));
    let later = replica("ldap://west", &[(1, NOON - 30 * SECOND), (2, NOON)]);
    assert_eq!(
        filter(sync_cookie.condition(&later)),
        "(entryCSN>=20200102115900.000001Z#000000#000#000000)"
    );
    let sync_cookie = sync_cookie.after_incremental_sync(later.clone(), empty_pass(1));
    assert_eq!(
        filter(sync_cookie.condition(&later)),
        "(entryCSN>=20200102120000.000001Z#000000#000#000000)"
    );
}

#[test]
fn another_server_that_lacks_an_edit_is_behind_and_the_same_one_was_restored() {
    let sync_cookie = fetched(replica("ldap://a", &[(1, NOON), (2, NOON)]));
    let lagging = [(1, NOON + 5), (2, NOON - 1)];
    let behind = Status::Behind {
        provider: 2,
        seen: NOON,
    };
    assert_eq!(sync_cookie.status(&replica("ldap://b", &lagging)), behind);
    assert_eq!(
        sync_cookie.status(&replica("ldap://b", &lagging[..1])),
        behind
    );
    assert_eq!(
        sync_cookie.status(&replica("ldap://a", &lagging)),
        Status::Restored
    );
    assert_eq!(
        sync_cookie.status(&replica("ldap://b", &[(1, NOON), (2, NOON)])),
        Status::Current
    );
}

#[test]
fn a_provider_that_was_retired_long_ago_holds_no_server_back() {
    let sync_cookie = fetched(replica("ldap://a", &[(0, NOON / 2), (1, NOON)]));
    assert_eq!(
        sync_cookie.status(&replica("ldap://b", &[(1, NOON)])),
        Status::Current
    );
}

#[test]
fn a_controller_with_a_new_invocation_id_was_restored() {
    let sync_cookie = fetched(controller("dc1 first", 70));
    assert_eq!(
        sync_cookie.status(&controller("dc1 second", 60)),
        Status::Restored
    );
    assert_eq!(
        sync_cookie.status(&controller("dc2 other", 60)),
        Status::Current
    );
}

#[test]
fn the_timestamps_of_providers_keep_their_stored_name() {
    let stored = fetched(replica("ldap://a", &[(1, 5)])).text();
    assert!(stored.contains(r#""stamps":{"1":5}"#), "{stored}");
}

#[test]
fn replicas_of_one_tree_have_positions_that_compare() {
    let position_at = |server, timestamp| {
        let pass = Pass {
            began: NOON,
            ended: NOON,
            newest: None,
        };
        let at = replica(server, &[(1, timestamp)]);
        crate::ldap::sync_position(&SyncCookie::after_full_sync(None, at, pass, true).text())
    };
    let ahead = position_at("ldap://a", NOON);
    let behind = position_at("ldap://b", NOON - SECOND);
    assert!(ahead.keys().eq(behind.keys()));
    assert!(ahead.values().gt(behind.values()));
}
