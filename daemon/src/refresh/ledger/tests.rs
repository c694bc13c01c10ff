use std::collections::BTreeMap;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::source::Key;
use crate::source::entries::{Body, Entry, Group, User};

const FETCH: Question = Question::Fetch { force: false };

/// A made-up source. Each row has the time of its last edit, as an LDAP entry does.
#[derive(Clone, Default)]
struct Directory {
    clock: u32,
    users: BTreeMap<String, (u32, String)>,
    groups: BTreeMap<String, (u32, String, Vec<String>)>,
}

impl Directory {
    fn of(users: u8) -> Self {
        let mut directory = Self::default();
        (0..users).for_each(|user| directory.set_user(user, user));
        directory.set_group(0, &Vec::from_iter(0..users));
        directory
    }

    fn set_user(&mut self, user: u8, uid: u8) {
        self.clock += 1;
        self.users.insert(format!("u{user}"), (self.clock, (1000 + u32::from(uid)).to_string()));
    }

    fn set_group(&mut self, group: u8, members: &[u8]) {
        self.clock += 1;
        let members = members.iter().map(|user| format!("u{user}")).collect();
        self.groups.insert(format!("g{group}"), (self.clock, (500 + u32::from(group)).to_string(), members));
    }

    fn read(&self, wanted: impl Fn(u32, &str, &[String]) -> bool) -> Fetched {
        let mut fetched = Fetched { marker: Some(self.clock.to_string()), ..Fetched::default() };
        let mut push = |key: &[u8], body| fetched.entries.push(&Entry { key, origin: key, link: b"", rank: 0, body });
        for (name, (_, uid)) in self.users.iter().filter(|(name, (when, _))| wanted(*when, name, &[])) {
            let (name, uid) = (name.as_bytes(), uid.as_bytes());
            push(name, Body::User(User { name, uid, gid: b"100", ..User::default() }));
        }
        for (name, (_, gid, members)) in
            self.groups.iter().filter(|(name, (when, _, members))| wanted(*when, name, members))
        {
            let (name, gid, members) =
                (name.as_bytes(), Some(gid.as_bytes()), members.iter().map(String::as_bytes).collect());
            push(name, Body::Group(Group { name, gid, members, ..Group::default() }));
        }
        fetched
    }

    fn answer(&self, question: &Question, held: &Held) -> Update {
        match question {
            Question::Fetch { .. } => Update::All(self.read(|_, _, _| true)),
            Question::Check => Update::Some(self.read(|when, _, _| when > held.marker.parse().unwrap())),
            Question::Find(key) => {
                let is_user = |name: &str| *key == Key::User(name.into());
                let found = self.read(|_, name, members| is_user(name) || members.iter().any(|name| is_user(name)));
                Update::Some(Fetched { marker: None, ..found })
            }
        }
    }
}

struct Node {
    ledger: Ledger,
    serial: u64,
    now: SystemTime,
}

fn config(extra: &str) -> Config {
    Config::parse(&format!("[source]\nkind = \"files\"\ndirectory = \"/x\"\n{extra}")).unwrap()
}

impl Node {
    fn loaded(directory: &Directory, extra: &str) -> Self {
        let mut node = Self { ledger: Ledger::new(&config(extra), None, None), serial: 0, now: SystemTime::UNIX_EPOCH };
        assert_eq!(node.ask(directory, FETCH), Verdict::Whole);
        node
    }

    /// The answer as of now, to be taken later.
    fn put(&mut self, directory: &Directory, question: Question) -> (Question, u64, Update) {
        self.serial += 1;
        let update = directory.answer(&question, &self.ledger.held(&question));
        (question, self.serial, update)
    }

    fn take(&mut self, (question, serial, update): (Question, u64, Update)) -> Verdict {
        let verdict = self.ledger.take(&question, serial, self.now, update).unwrap();
        self.ledger.forget_before(0);
        verdict
    }

    fn ask(&mut self, directory: &Directory, question: Question) -> Verdict {
        let answer = self.put(directory, question);
        self.take(answer)
    }

    fn generation(&self) -> &Generation {
        &self.ledger.edition.as_ref().unwrap().generation
    }

    fn has(&self, user: u8) -> bool {
        self.generation().has(&key(user))
    }
}

fn key(user: u8) -> Key {
    Key::User(format!("u{user}").into())
}

#[derive(Clone, Debug)]
enum Step {
    SetUser(u8, u8),
    SetGroup(u8, Vec<u8>),
    DeleteUser(u8),
    Put(Question),
    /// One of the open questions is answered, in any order.
    Land(prop::sample::Index),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        3 => (0..12u8, 0..12u8).prop_map(|(user, uid)| Step::SetUser(user, uid)),
        3 => (1..5u8, prop::collection::vec(0..14u8, 0..6)).prop_map(|(group, members)| Step::SetGroup(group, members)),
        1 => (1..12u8).prop_map(Step::DeleteUser),
        2 => prop_oneof![Just(Step::Put(FETCH)), Just(Step::Put(Question::Check))],
        3 => (0..14u8).prop_map(|user| Step::Put(Question::Find(key(user)))),
        4 => any::<prop::sample::Index>().prop_map(Step::Land),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 1000, ..Default::default() })]

    #[test]
    fn any_history_of_updates_ends_where_a_fresh_load_does(steps in prop::collection::vec(step(), 0..40)) {
        let mut directory = Directory::of(3);
        let mut node = Node::loaded(&directory, "[refresh]\nmax_shrink_percent = 100\n");
        let (mut open, mut deleted) = (Vec::new(), false);
        for step in steps {
            match step {
                Step::SetUser(user, uid) => directory.set_user(user, uid),
                Step::SetGroup(group, members) => directory.set_group(group, &members),
                Step::DeleteUser(user) => deleted |= directory.users.remove(&format!("u{user}")).is_some(),
                Step::Put(question) => open.push(node.put(&directory, question)),
                Step::Land(which) if !open.is_empty() => _ = node.take(open.remove(which.index(open.len()))),
                Step::Land(_) => {}
            }
        }
        for answer in open {
            node.take(answer);
        }
        node.ask(&directory, if deleted { FETCH } else { Question::Check });
        let fresh = Node::loaded(&directory, "");
        prop_assert_eq!(node.generation().payload(), fresh.generation().payload());
    }
}

#[test]
fn a_fetch_begun_before_a_miss_keeps_what_the_miss_found() {
    let mut directory = Directory::of(3);
    let mut node = Node::loaded(&directory, "");
    let slow_fetch = node.put(&directory, FETCH);
    directory.set_user(9, 9);
    directory.set_group(0, &[0, 1, 2, 9]);
    node.ask(&directory, Question::Find(key(9)));
    assert_eq!(node.take(slow_fetch), Verdict::Whole);
    assert_eq!((node.has(9), node.generation().counts.memberships), (true, 4));
}

#[test]
fn a_refused_fetch_changes_nothing_and_later_changes_still_land() {
    let mut node = Node::loaded(&Directory::of(100), "");
    let (before, mut directory) = (node.generation().id, Directory::of(40));
    directory.set_user(200, 200);
    assert_eq!((node.ask(&directory, FETCH), node.generation().id), (Verdict::Refused, before));

    directory.set_user(201, 201);
    assert_eq!(node.ask(&directory, FETCH), Verdict::Refused);
    assert_eq!([99, 200, 201].map(|user| node.has(user)), [true, false, true]);
    node.take((Question::Find(key(200)), 50, directory.answer(&FETCH, &Held::default())));
    assert!(node.has(200) && node.has(99) && node.ledger.state.hold.is_some());
}

#[test]
fn emptied_groups_in_an_update_keep_their_members_and_gain_new_ones() {
    let mut directory = Directory::of(100);
    let mut node = Node::loaded(&directory, "");
    directory.set_group(0, &[200]);
    assert_eq!(node.ask(&directory, Question::Check), Verdict::Refused);
    assert_eq!(node.generation().counts.memberships, 101);
}

#[test]
fn the_guard_yields_to_force_to_time_and_to_new_settings() {
    let held = || {
        let mut node = Node::loaded(&Directory::of(100), "");
        assert_eq!(node.ask(&Directory::of(40), FETCH), Verdict::Refused);
        node
    };
    assert_eq!(held().ask(&Directory::of(40), Question::Fetch { force: true }), Verdict::Whole);

    let mut node = held();
    node.now += Duration::from_hours(6);
    assert_eq!(node.ask(&Directory::of(40), FETCH), Verdict::Whole);
    assert_eq!((node.generation().counts.users, node.ledger.state.hold), (40, None));

    for (extra, verdict) in
        [("[accounts]\nmin_id = 2\n", Verdict::Whole), ("[refresh]\non_miss = false\n", Verdict::Refused)]
    {
        let mut node = held();
        node.ledger = node.ledger.reconfigured(&config(extra));
        assert_eq!(node.ask(&Directory::of(40), FETCH), verdict);
    }
}

#[test]
fn a_rule_that_skips_every_user_is_named() {
    let mut node = Node::loaded(&Directory::of(5), "");
    node.ledger = node.ledger.reconfigured(&config("[accounts]\nmin_id = 200\n"));
    assert_eq!(node.ask(&Directory::of(5), FETCH), Verdict::Refused);
    let cause = node.ledger.state.hold.unwrap().cause;
    assert!(cause.contains("u0 (gid 100 is below min_id") && cause.ends_with("and 4 more"), "{cause}");
}

#[test]
fn the_rule_that_keeps_a_user_out_is_named() {
    let node = Node::loaded(&Directory::of(5), "[accounts]\nmax_id = 1003\nexclude_users = [\"u1\"]\n");
    for (name, cause) in [
        ("u4", "u4: uid 1004 is above max_id"),
        ("u1", "exclude_users"),
        ("root", "never served"),
        ("u9", "no such user"),
    ] {
        let said = node.ledger.why_absent(name.as_bytes());
        assert!(said.contains(cause), "{name}: {said}");
    }
}

#[test]
fn an_empty_source_is_never_accepted_by_time() {
    let mut node = Node::loaded(&Directory::of(5), "");
    for _ in 0..2 {
        assert_eq!(node.ask(&Directory::default(), FETCH), Verdict::Refused);
        node.now += Duration::from_hours(1000);
    }
}

#[test]
fn a_key_that_a_newer_release_adds_is_no_change_of_settings() {
    let old = serde_json::json!({ "source": { "Nis": { "domain": "a" } } });
    assert!(same_settings(&old, &serde_json::json!({ "source": { "Nis": { "domain": "a", "netid": false } } })));
    assert!(!same_settings(&old, &serde_json::json!({ "source": { "Nis": { "domain": "b" } } })));
    assert!(!same_settings(&old, &serde_json::json!({ "source": { "Files": {} } })));
}
