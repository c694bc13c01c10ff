//! The replica against a made-up directory.

mod directory;
mod history;
mod loopholes;
mod mass_change;

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use self::directory::Directory;
use super::*;
use crate::account_key::AccountKey;
use crate::failure::Failure;
use crate::fetched::Update;
use crate::question::{Answer, Asking, Question, Verdict};

const SHADOW: &str = "[accounts]\nshadow = true\n";

struct Node {
    replica: Replica,
    serial: Serial,
    open: Vec<Serial>,
    wall: SystemTime,
    steady: Instant,
}

/// An answer as of the moment when its question was put.
struct Held(Asking, Result<Update, Failure>);

fn config(extra: &str) -> Config {
    let source = "[source]\nkind = 'ldap'\nservers = ['ldap://a']\nbase = 'o=x'\n";
    Config::parse(&format!("{source}{extra}")).unwrap()
}

fn user(number: u8) -> AccountKey {
    AccountKey::User(format!("u{number}").into())
}

impl Node {
    fn loaded(directory: &Directory, extra: &str) -> Self {
        let steady = Instant::now();
        let replica = Replica::new(&config(extra), Saved::default(), steady, Vec::with_capacity);
        let mut node = Self {
            replica,
            serial: Serial(0),
            open: Vec::new(),
            wall: UNIX_EPOCH,
            steady,
        };
        assert_eq!(node.ask(directory, Question::Fetch), Verdict::Whole);
        node
    }

    fn put(&mut self, directory: &Directory, question: Question, is_forced: bool) -> Held {
        self.serial.0 += 1;
        self.open.push(self.serial);
        let update = directory.answer(&question, &self.replica.saved().basis.unwrap_or_default());
        Held(
            Asking {
                question,
                is_forced,
                serial: self.serial,
                time: self.wall,
            },
            Ok(update),
        )
    }

    fn take_together(&mut self, answers: Vec<Held>) -> Vec<Result<Verdict, Failure>> {
        let answers = answers.into_iter().map(|Held(asking, result)| {
            let oldest_open = self.open[0];
            self.open.retain(|&serial| serial != asking.serial);
            Answer {
                asking,
                oldest_open,
                newest_asked: self.serial,
                result,
            }
        });
        let answers = answers.collect();
        self.replica
            .take(answers, self.steady)
            .into_iter()
            .map(|(_, verdict)| verdict)
            .collect()
    }

    fn take(&mut self, answer: Held) -> Verdict {
        self.take_together(vec![answer]).remove(0).unwrap()
    }

    fn ask(&mut self, directory: &Directory, question: Question) -> Verdict {
        let answer = self.put(directory, question, false);
        self.take(answer)
    }

    fn force(&mut self, directory: &Directory, question: Question) -> Verdict {
        let answer = self.put(directory, question, true);
        self.take(answer)
    }

    fn reconfigure(&mut self, extra: &str) {
        self.replica.reload(&config(extra), self.steady);
    }

    fn edition(&self) -> &Edition {
        self.replica.edition().unwrap()
    }

    fn count(&self, name: &str) -> usize {
        self.edition()
            .counts
            .iter()
            .find(|(kind, _)| kind.name == name)
            .unwrap()
            .1
    }

    fn has(&self, number: u8) -> bool {
        self.edition().snapshot.has(&user(number))
    }

    fn is_holding(&self) -> bool {
        self.replica.state.hold.is_some()
    }
}

/// A node with 100 users, whose source has just shrunk to 40.
fn holding() -> (Node, Directory) {
    let mut directory = Directory::of(100);
    let mut node = Node::loaded(&directory, "");
    for number in 40..100 {
        directory.delete_user(number);
    }
    assert_eq!(node.ask(&directory, Question::Fetch), Verdict::Refused);
    (node, directory)
}

#[test]
fn a_fetch_begun_before_a_miss_keeps_what_the_miss_found() {
    let mut directory = Directory::of(3);
    let mut node = Node::loaded(&directory, "");
    let slow_fetch = node.put(&directory, Question::Fetch, false);
    directory.add_user(9);
    directory.set_members(0, &[0, 1, 2, 9]);
    node.ask(&directory, Question::Find(user(9)));
    assert_eq!(node.take(slow_fetch), Verdict::Whole);
    assert!(node.has(9));
    assert_eq!(node.count("memberships"), 4);
}

#[test]
fn a_fetch_begun_before_a_deletion_does_not_bring_the_user_back() {
    let mut directory = Directory::of(3);
    let mut node = Node::loaded(&directory, "");
    let slow_fetch = node.put(&directory, Question::Fetch, false);
    directory.delete_user(1);
    node.ask(&directory, Question::Find(user(1)));
    assert!(!node.has(1));
    node.take(slow_fetch);
    assert!(!node.has(1));
}

#[test]
fn a_refused_fetch_changes_nothing_and_later_changes_still_land() {
    let mut node = Node::loaded(&Directory::of(100), "");
    let before = node.edition().snapshot.id;
    let mut directory = Directory::of(40).unstamped();
    directory.add_user(200);
    assert_eq!(node.ask(&directory, Question::Fetch), Verdict::Refused);
    assert_eq!(node.edition().snapshot.id, before);

    directory.add_user(201);
    assert_eq!(node.ask(&directory, Question::Fetch), Verdict::Refused);
    assert_eq!(
        [99, 200, 201].map(|number| node.has(number)),
        [true, false, true]
    );

    let Held(miss, _) = node.put(&directory, Question::Find(user(200)), false);
    node.take(Held(
        miss,
        Ok(directory.answer(&Question::Fetch, &Basis::default())),
    ));
    assert!(node.has(200) && node.has(99) && node.is_holding());
}

#[test]
fn emptied_groups_in_an_update_keep_their_members_and_gain_new_ones() {
    let mut directory = Directory::of(100);
    let mut node = Node::loaded(&directory, "");
    directory.set_members(0, &[200]);
    assert_eq!(node.ask(&directory, Question::Check), Verdict::Refused);
    assert_eq!(node.count("memberships"), 101);
}

#[test]
fn hidden_expiry_dates_passwords_and_locks_are_refused_however_few() {
    for kind in ["expiry_dates", "passwords", "disabled_users"] {
        let mut directory = Directory::of(30);
        directory.edit_user(3, |row| {
            row.expiry = Some(1);
            row.password = Some("$6$x".into());
            row.is_disabled = true;
        });
        let mut node = Node::loaded(&directory, SHADOW);
        let lose = |row: &mut directory::UserRow| match kind {
            "expiry_dates" => row.expiry = None,
            "passwords" => row.password = None,
            _ => row.is_disabled = false,
        };
        let mut hiding = directory.clone();
        lose(hiding.users.get_mut(&3).unwrap());
        assert_eq!(
            node.ask(&hiding, Question::Fetch),
            Verdict::Refused,
            "{kind}"
        );
        assert_eq!(node.count(kind), 1);

        directory.edit_user(3, lose);
        assert_eq!(
            node.ask(&directory, Question::Fetch),
            Verdict::Whole,
            "{kind}"
        );
        assert_eq!(node.count(kind), 0);
    }
}

#[test]
fn the_guard_yields_to_force_and_to_settings_that_change_what_is_fetched() {
    let (mut node, directory) = holding();
    assert_eq!(node.force(&directory, Question::Fetch), Verdict::Whole);

    let (mut node, directory) = holding();
    node.reconfigure("[source.users]\nfilter = '(host=cluster)'\n");
    assert!(!node.replica.can_update());
    assert_eq!(node.ask(&directory, Question::Fetch), Verdict::Whole);
}

#[test]
fn the_guard_yields_to_time_that_passes_and_not_to_a_step_of_the_clock() {
    let (mut node, directory) = holding();
    node.wall += Duration::from_hours(24);
    assert_eq!(node.ask(&directory, Question::Fetch), Verdict::Refused);
    node.steady += Duration::from_hours(3);
    assert_eq!(node.ask(&directory, Question::Fetch), Verdict::Refused);
    node.reconfigure("");
    node.steady += Duration::from_hours(3);
    assert_eq!(node.ask(&directory, Question::Fetch), Verdict::Whole);
    assert_eq!(node.count("users"), 40);
}

#[test]
fn other_settings_do_only_what_they_say() {
    for (extra, users) in [
        ("[accounts]\nexclude_users = ['u7']\n", 99),
        ("[accounts]\nmax_id = 1079\n", 80),
        ("[refresh]\non_miss = false\n", 100),
        (
            "bind_dn = 'cn=other'\nbind_password_file = '/secret'\n",
            100,
        ),
    ] {
        let (mut node, directory) = holding();
        node.reconfigure(extra);
        assert_eq!(
            node.ask(&directory, Question::Fetch),
            Verdict::Refused,
            "{extra}"
        );
        assert_eq!(node.count("users"), users, "{extra}");
    }
}

#[test]
fn a_rule_that_leaves_most_users_out_is_no_shrinking() {
    let directory = Directory::of(100);
    let mut node = Node::loaded(&directory, "");
    node.reconfigure("[accounts]\nmax_id = 1009\n");
    assert_eq!(node.ask(&directory, Question::Fetch), Verdict::Whole);
    assert_eq!(node.count("users"), 10);
}

#[test]
fn one_user_is_removed_or_forced_while_the_guard_holds_for_the_rest() {
    let (mut node, directory) = holding();
    node.force(&directory, Question::Find(user(1)));
    assert_eq!(node.count("users"), 100);
    for number in 40..80 {
        node.ask(&directory, Question::Find(user(number)));
        assert!(!node.has(number));
    }
    assert_eq!(node.count("users"), 60);
    assert!(node.is_holding());
}

#[test]
fn a_rule_that_skips_every_user_changes_nothing_and_is_named() {
    let mut node = Node::loaded(&Directory::of(5), "");
    node.reconfigure("[accounts]\nmin_id = 200\n");
    assert_eq!(
        node.ask(&Directory::of(5), Question::Fetch),
        Verdict::Refused
    );
    let cause = node.replica.refusal().unwrap();
    assert!(
        cause.contains("u0 (gid 100 is below min_id") && cause.ends_with("and 4 more"),
        "{cause}"
    );
    assert!(node.has(0));
}

#[test]
fn an_empty_source_is_never_accepted_by_time() {
    let mut node = Node::loaded(&Directory::of(5), "");
    for _ in 0..2 {
        assert_eq!(
            node.ask(&Directory::of(0), Question::Fetch),
            Verdict::Refused
        );
        node.steady += Duration::from_hours(1000);
    }
}

#[test]
fn a_server_that_lags_undoes_no_edit_addition_or_deletion() {
    let mut provider = Directory::of(50);
    let lagging = provider.clone().named("replica");
    let mut node = Node::loaded(&provider, "");
    provider.set_members(0, &Vec::from_iter(2..50));
    provider.add_user(60);
    provider.delete_user(7);
    assert_eq!(node.ask(&provider, Question::Fetch), Verdict::Whole);
    let current = node.edition().snapshot.id;

    assert_eq!(node.ask(&lagging, Question::Fetch), Verdict::Refused);
    assert_eq!(node.edition().snapshot.id, current);
    assert!(node.replica.refusal().unwrap().contains("3 entries"));

    assert_eq!(
        node.ask(&provider.clone().named("replica"), Question::Fetch),
        Verdict::Whole
    );
    assert_eq!(node.replica.refusal(), None);
}

#[test]
fn older_copies_are_taken_by_force_and_from_a_restored_server() {
    for (server, is_forced) in [("replica", true), ("provider", false)] {
        let mut provider = Directory::of(50);
        let backup = provider.clone().named(server);
        provider.set_members(0, &Vec::from_iter(1..50));
        let mut node = Node::loaded(&provider, "");
        let answer = node.put(&backup, Question::Fetch, is_forced);
        assert_eq!(node.take(answer), Verdict::Whole);
        assert_eq!(node.count("memberships"), 50);
    }
}

#[test]
fn the_age_grows_while_the_data_may_hold_a_deleted_account() {
    let minute = Duration::from_mins(1);
    let check_later = |node: &mut Node, directory: &Directory, later| {
        node.wall += later;
        node.ask(directory, Question::Check);
        node.wall
            .duration_since(node.replica.state.checked.unwrap())
            .unwrap()
    };
    let directory = Directory::of(5);
    let mut node = Node::loaded(&directory, "");
    assert_eq!(check_later(&mut node, &directory, minute), Duration::ZERO);
    assert_eq!(
        check_later(&mut node, &directory, 39 * minute),
        10 * minute,
        "the full fetch is overdue"
    );

    let mut node = Node::loaded(&directory, "");
    let Held(fetch, _) = node.put(&directory, Question::Fetch, false);
    node.take_together(vec![Held(fetch, Err(Failure::rejected("size limit")))]);
    assert_eq!(
        check_later(&mut node, &directory, minute),
        minute,
        "the full fetch fails"
    );

    let (mut node, directory) = holding();
    assert_eq!(
        check_later(&mut node, &directory, minute),
        minute,
        "the guard holds"
    );
}

#[test]
fn no_login_is_served_from_entries_that_were_fetched_without_the_filter() {
    let serves_logins = |node: &Node| {
        node.edition()
            .snapshot
            .snapshot()
            .section(nsswarm_proto::Section::Logins)
            .unwrap()
            .is_some()
    };
    let directory = Directory::of(5);
    let mut node = Node::loaded(&directory, "");
    assert!(serves_logins(&node));
    for filter in ["(host=cluster)", "(host=another)"] {
        node.reconfigure(&format!("[access]\nfilter = '{filter}'\n"));
        assert!(!serves_logins(&node));
        node.ask(&directory, Question::Fetch);
        assert!(serves_logins(&node));
    }
}
