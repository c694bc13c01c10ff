use super::*;

/// 2020-01-02 12:00:00 UTC.
const NOON: Time = 1_577_966_400 * SECOND;

fn at(server: &str, stamp: Stamp) -> Position {
    Position { server: server.into(), stamp, counter: None, reached: None }
}

fn controller(owner: &str, value: u64) -> Position {
    Position { counter: Some(Counter { owner: owner.into(), value }), ..at("ldap://ad", Stamp::WhenChanged) }
}

fn fetched(at: Position) -> Marker {
    Marker::after_fetch(None, at, Pass { began: NOON, ended: NOON, newest: Some(NOON) }, true)
}

/// A server whose clock is a day behind ours, and a node that follows it.
struct World {
    at: Position,
    clock: Time,
    /// The stamp and the version of each entry.
    entries: Vec<(Time, u32)>,
    held: Vec<u32>,
    marker: Option<Marker>,
    random: fastrand::Rng,
}

impl World {
    fn edit(&mut self) {
        self.clock += 1;
        let entry = self.random.usize(..self.entries.len());
        let stamp = self.clock - self.clock % self.at.stamp.resolution();
        self.entries[entry] = (stamp, self.entries[entry].1 + 1);
    }

    /// Reads entry after entry, with edits in between if `busy`, and returns how many were sent.
    fn pass(&mut self, full: bool, busy: bool) -> usize {
        let local = |clock| clock + 86_400 * SECOND;
        let since = if full { 0 } else { self.marker.as_ref().unwrap().since.unwrap() };
        let (began, mut newest, mut sent) = (local(self.clock), None, 0);
        for index in 0..self.entries.len() {
            let (stamp, version) = self.entries[index];
            if stamp >= since - since % self.at.stamp.resolution() {
                (self.held[index], newest, sent) = (version, newest.max(Some(stamp)), sent + 1);
            }
            self.clock += self.random.u64(..SECOND / 5);
            if busy && self.random.u8(..8) == 0 {
                self.edit();
            }
        }
        let pass = Pass { began, ended: local(self.clock), newest };
        self.marker = Some(match &self.marker {
            Some(marker) if !full => marker.after_check(self.at.clone(), pass),
            previous => Marker::after_fetch(previous.as_ref(), self.at.clone(), pass, true),
        });
        sent
    }
}

#[test]
fn no_edit_is_missed_and_a_quiet_directory_settles() {
    for seed in 0..2000 {
        let mut world = World {
            at: at("ldap://a", if seed % 2 == 0 { Stamp::EntryCsn } else { Stamp::ModifyTimestamp }),
            clock: NOON,
            entries: vec![(NOON, 0); 12],
            held: vec![0; 12],
            marker: None,
            random: fastrand::Rng::with_seed(seed),
        };
        world.pass(true, true);
        for _ in 0..world.random.u8(..6) {
            let full = world.random.u8(..4) == 0;
            world.pass(full, true);
            world.edit();
        }
        world.pass(false, false);
        assert!(world.entries.iter().map(|entry| entry.1).eq(world.held.iter().copied()), "seed {seed}");
        for _ in 0..2 {
            world.clock += 2 * SECOND;
            world.pass(false, false);
        }
        assert_eq!(world.pass(false, false), 0, "seed {seed}");
        world.pass(true, false);
        assert_eq!(world.pass(false, false), 0, "seed {seed}: after a full fetch");
    }
}

#[test]
fn a_context_csn_spares_reading_a_bulk_load_twice() {
    let at = Position { reached: Some(NOON), ..at("ldap://a", Stamp::EntryCsn) };
    let condition = fetched(at.clone()).condition(&at);
    assert_eq!(condition.unwrap(), "(entryCSN>=20200102120000.000001Z#000000#000#000000)");
}

#[test]
fn another_server_is_asked_with_an_overlap_in_its_own_terms() {
    let condition = fetched(at("ldap://a", Stamp::EntryCsn)).condition(&at("ldap://b", Stamp::ModifyTimestamp));
    assert_eq!(condition.unwrap(), "(modifyTimestamp>=20200102115459Z)");
}

#[test]
fn a_counter_holds_only_on_its_own_controller() {
    let marker = fetched(controller("dc1", 70));
    assert_eq!(marker.condition(&controller("dc1", 70)), None);
    assert_eq!(marker.condition(&controller("dc1", 75)).unwrap(), "(uSNChanged>=71)");
    for other in [controller("dc2", 75), controller("dc1", 60)] {
        assert_eq!(marker.condition(&other).unwrap(), "(whenChanged>=20200102115459.0Z)");
        let next = marker.after_check(other.clone(), Pass { began: NOON, ended: NOON, newest: None });
        assert_eq!(next.condition(&other), None);
    }
}

#[test]
fn a_few_stamps_from_the_future_are_ignored_and_many_are_believed() {
    let mut newest = Newest::new(NOON);
    [NOON - 5, 2 * NOON].into_iter().for_each(|stamp| newest.extend(Some(stamp)));
    assert_eq!(newest.get(), Some(NOON - 5));
    (0..MAX_OUTLIERS).for_each(|_| newest.extend(Some(2 * NOON)));
    assert_eq!(newest.get(), Some(2 * NOON));
}

#[test]
fn stamps_are_read_in_each_form() {
    assert_eq!(Stamp::EntryCsn.read(b"20200102120000.000042Z#000000#001#000000"), Some(NOON + 42));
    assert_eq!(Stamp::WhenChanged.read(b"20200102120000.0Z"), Some(NOON));
    assert_eq!(Stamp::ModifyTimestamp.read(b"20200102120001Z"), Some(NOON + SECOND));
    for bad in [&b"20200102120000+0100"[..], b"20201302120000Z", b"2020", b"\xff\xff\xff\xff0102120000Z"] {
        assert_eq!(Stamp::ModifyTimestamp.read(bad), None);
    }
}

#[test]
fn a_stored_marker_of_version_1_is_understood() {
    let stored = r#"{"version":1,"server":"ldap://ad","stamp":"when_changed","counter":{"owner":"dc1","value":70},
        "since":1577966399000000,"pending":{"stamp":1577966400000000,"seen":1577966400000000}}"#;
    assert_eq!(Marker::parse(stored), Some(fetched(controller("dc1", 70))));
    assert_eq!(Marker::parse(&stored.replace(r#""version":1"#, r#""version":2"#)), None);
}
