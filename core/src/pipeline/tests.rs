//! The pipeline against a made-up directory.

mod directory;
mod history;
mod loopholes;
mod mass_change;
mod permission;

use std::time::{Duration, UNIX_EPOCH};

use self::directory::Directory;
use super::*;
use crate::access::{AccessFile, Policy};
use crate::account_key::AccountKey;
use crate::delta::Delta;
use crate::failure::Failure;
use crate::fetched::{Coverage, Fetched};
use crate::guard::{Guard, GuardState, Step as GuardStep};
use crate::sync::SyncKind::{Full, Incremental, Lookup};
use crate::sync::SyncOutcome::{Refused, Replaced, Updated};
use crate::sync::{SyncKind, SyncOutcome, SyncRequest};
use crate::{guard, tables};

const MINUTE: Duration = Duration::from_mins(1);
const SHADOW: &str = "[accounts]\nshadow = true\n";
const HEAD: &str = "[publish]\ndirectory = '/srv'\nsigning_key_file = '/key'\n";

struct Node {
    pipeline: Pipeline,
    config: Config,
    guard: Guard,
    /// The latest edition as the guard last saw it, and the same with what it holds.
    judged: Option<(Edition, Edition)>,
    last_request: RequestId,
    open: Vec<RequestId>,
    now: Moment,
}

/// A response as of the moment when its request was sent.
struct Held(SyncRequest, Result<Update, Failure>);

fn config(extra: &str) -> Config {
    let source = "[source]\nkind = 'ldap'\nservers = ['ldap://a']\nbase = 'o=x'\n";
    Config::parse(&format!("{source}{extra}")).unwrap()
}

fn user(number: u8) -> AccountKey {
    AccountKey::User(format!("u{number}").into())
}

impl Node {
    fn empty(extra: &str) -> Self {
        let now = Moment {
            wall: UNIX_EPOCH + Duration::from_hours(240),
            uptime: Uptime(0),
        };
        Self {
            pipeline: Pipeline::new(&config(extra), Vec::new(), None, Vec::with_capacity),
            config: config(extra),
            guard: Guard::new(GuardState::default(), Default::default(), now.uptime),
            judged: None,
            last_request: RequestId(0),
            open: Vec::new(),
            now,
        }
    }

    fn loaded(directory: &Directory, extra: &str) -> Self {
        let mut node = Self::empty(extra);
        assert_eq!(node.ask(directory, Full), Replaced);
        node
    }

    fn restart(&mut self, stored: StoredSource, extra: &str) {
        let latest = self.pipeline.edition().cloned();
        self.config = config(extra);
        self.pipeline = Pipeline::new(&self.config, vec![stored], latest, Vec::with_capacity);
        let held = guard::Held::from_stored(&self.guard.held.to_stored()).unwrap();
        self.guard = Guard::new(self.guard.state.clone(), held.into(), self.now.uptime);
        self.judge(None);
    }

    /// Has the guard judge the last step, as the daemon does.
    fn judge(&mut self, evidence: Option<&Evidence>) {
        let Some(after) = self.pipeline.edition() else {
            return;
        };
        let before = self.judged.as_ref().map_or(after, |(latest, _)| latest);
        let step = GuardStep {
            before,
            after,
            delta: &Delta::between(before, after),
            policy: Policy::default(),
            own_rules: &self.config.access,
        };
        self.guard
            .take(&step, evidence, &self.config.refresh, self.now);
        self.judged = Some((after.clone(), self.guard.held.applied_to(after)));
    }

    fn let_pass(&mut self, time: Duration) {
        self.now.wall += time;
        self.now.uptime = self.now.uptime + time;
    }

    fn status(&self) -> SourceStatus {
        self.pipeline.statuses().remove(0)
    }

    fn age(&self) -> Duration {
        let checked = self.status().stored.progress.checked.unwrap();
        self.now.wall.duration_since(checked.wall).unwrap()
    }

    fn put(&mut self, directory: &Directory, kind: SyncKind, is_forced: bool) -> Held {
        self.last_request.0 += 1;
        self.open.push(self.last_request);
        let update = directory.answer(&kind, &self.status().stored);
        let request = SyncRequest {
            id: self.last_request,
            kind,
            is_forced,
            sent: self.now,
        };
        Held(request, Ok(update))
    }

    fn take_together(&mut self, answers: Vec<Held>) -> Vec<Result<SyncOutcome, Failure>> {
        let mut responses = Vec::new();
        for Held(request, result) in answers {
            let oldest_open = self.open[0];
            self.open.retain(|&id| id != request.id);
            responses.push(SyncResponse {
                request,
                oldest_open,
                newest_sent: self.last_request,
                result,
            });
        }
        let (outcomes, evidence) = self.pipeline.take(SourceId::FIRST, responses, self.now);
        self.judge(Some(&evidence));
        outcomes.into_iter().map(|(_, outcome)| outcome).collect()
    }

    fn take(&mut self, answer: Held) -> SyncOutcome {
        self.take_together(vec![answer]).remove(0).unwrap()
    }

    fn ask(&mut self, directory: &Directory, kind: SyncKind) -> SyncOutcome {
        let answer = self.put(directory, kind, false);
        self.take(answer)
    }

    /// Whether the guard holds after this request.
    fn holds_after(&mut self, directory: &Directory, kind: SyncKind) -> bool {
        assert_ne!(self.ask(directory, kind), Refused);
        self.is_holding()
    }

    fn force(&mut self, directory: &Directory, kind: SyncKind) -> SyncOutcome {
        let answer = self.put(directory, kind, true);
        self.take(answer)
    }

    /// Sends a request, and takes this in place of the directory's answer.
    fn ask_and_get(&mut self, kind: SyncKind, result: Result<Update, Failure>) {
        let Held(request, _) = self.put(&Directory::of(0), kind, false);
        let is_ok = result.is_ok();
        let outcomes = self.take_together(vec![Held(request, result)]);
        assert_eq!(outcomes[0].is_ok(), is_ok);
    }

    fn reconfigure(&mut self, extra: &str) {
        self.config = config(extra);
        self.pipeline.reload(&self.config);
        self.judge(None);
    }

    /// The edition that is served.
    fn edition(&self) -> &Edition {
        &self.judged.as_ref().unwrap().1
    }

    fn admits(&self, number: u8) -> bool {
        let file = AccessFile::compile(self.edition(), Policy::default());
        let refusal = file.refusal(format!("u{number}").as_bytes(), self.now.unix_seconds());
        self.has(number) && refusal.is_none()
    }

    fn count(&self, name: &str) -> usize {
        self.edition().counts.get(name)
    }

    fn has(&self, number: u8) -> bool {
        self.edition().snapshot.has(&user(number))
    }

    fn is_holding(&self) -> bool {
        self.guard.state.cause().is_some()
    }
}

/// A directory of so many users, and a node that has loaded it under these settings.
fn site(users: u8, extra: &str) -> (Node, Directory) {
    let directory = Directory::of(users);
    (Node::loaded(&directory, extra), directory)
}

/// A node with 100 users, whose source has just shrunk to 40.
fn holding() -> (Node, Directory) {
    let (mut node, mut directory) = site(100, "");
    directory.shrink_to(40);
    assert!(node.holds_after(&directory, Full));
    (node, directory)
}

#[test]
fn a_fetch_begun_before_a_miss_keeps_what_the_miss_found() {
    let (mut node, mut directory) = site(3, "");
    let slow_fetch = node.put(&directory, Full, false);
    directory.add_user(9);
    directory.set_members(0, &[0, 1, 2, 9]);
    node.ask(&directory, Lookup(user(9)));
    assert_eq!(node.take(slow_fetch), Replaced);
    assert!(node.has(9));
    assert_eq!(node.count("memberships"), 4);
}

#[test]
fn a_fetch_begun_before_a_deletion_does_not_bring_the_user_back() {
    let (mut node, mut directory) = site(3, "");
    let slow_fetch = node.put(&directory, Full, false);
    directory.delete_user(1);
    node.ask(&directory, Lookup(user(1)));
    assert!(!node.has(1));
    node.take(slow_fetch);
    assert!(!node.has(1));
}

#[test]
fn a_held_loss_changes_no_name_and_everything_else_flows_past_it() {
    let (mut node, mut directory) = site(100, "");
    let before = node.edition().snapshot.id;
    directory.shrink_to(40);
    directory.set_members(0, &Vec::from_iter(0..40));
    assert!(node.holds_after(&directory, Full));
    assert_eq!(node.edition().snapshot.id, before);

    directory.add_user(200);
    directory.delete_user(7);
    directory.set_members(0, &Vec::from_iter(1..40));
    assert!(node.holds_after(&directory, Full));
    assert!(node.has(99) && node.has(200) && !node.has(7));
    assert_eq!(node.count("memberships"), 99);
}

#[test]
fn a_hold_ends_when_the_directory_is_mended() {
    let (mut node, directory) = site(100, "");
    let mut hiding = directory.clone();
    hiding.shrink_to(40);
    hiding.groups.clear();
    assert!(node.holds_after(&hiding, Full));
    assert_eq!((node.count("users"), node.count("groups")), (100, 1));
    assert!(!node.holds_after(&directory, Full));
    assert!(node.admits(99) && node.guard.held.is_empty());
}

#[test]
fn deletions_add_up_across_full_syncs_and_restarts() {
    let (mut node, mut directory) = site(100, "");
    for left in (50..100).rev() {
        directory.shrink_to(left);
        node.let_pass(MINUTE);
        node.ask(&directory, Full);
        node.restart(node.status().stored, "");
    }
    assert_eq!(node.count("users"), 75);
    assert!(node.is_holding() && !node.admits(60));
}

#[test]
fn emptied_groups_in_an_update_keep_their_members_and_gain_new_ones() {
    let (mut node, mut directory) = site(100, "");
    directory.set_members(0, &[200]);
    assert!(node.holds_after(&directory, Incremental));
    assert_eq!(node.count("memberships"), 101);
}

#[test]
fn a_listing_of_under_a_tenth_changes_nothing_until_it_is_forced() {
    let (mut node, mut directory) = site(100, "");
    directory.shrink_to(9);
    for _ in 0..2 {
        assert_eq!(node.ask(&directory, Full), Refused);
        assert!(node.admits(99));
        node.let_pass(Duration::from_hours(1000));
    }
    assert_eq!(node.force(&directory, Full), Replaced);
    assert_eq!(node.count("users"), 9);
}

#[test]
fn the_guard_yields_to_force_and_to_settings_that_change_what_is_fetched() {
    let (mut node, directory) = holding();
    node.force(&directory, Full);
    assert_eq!(node.count("users"), 40);

    let (mut node, directory) = holding();
    node.reconfigure("[source.users]\nfilter = '(host=cluster)'\n");
    assert!(!node.status().can_update);
    assert!(!node.holds_after(&directory, Full));
}

#[test]
fn the_guard_yields_to_time_that_passes_and_not_to_a_step_of_the_clock() {
    let (mut node, directory) = holding();
    node.now.wall += Duration::from_hours(24);
    assert!(node.holds_after(&directory, Full));
    node.let_pass(Duration::from_hours(3));
    assert!(node.holds_after(&directory, Full));
    node.reconfigure("");
    node.let_pass(Duration::from_hours(3));
    assert_eq!(node.ask(&directory, Full), Replaced);
    assert_eq!(node.count("users"), 40);
}

#[test]
fn other_settings_do_only_what_they_say() {
    for (extra, users) in [
        ("[accounts]\nexclude_users = ['u7']\n", 99),
        ("[accounts]\nmax_id = 1029\n", 90),
        ("[refresh]\non_miss = false\n", 100),
        ("bind_dn = 'cn=b'\nbind_password_file = '/secret'\n", 100),
    ] {
        let (mut node, directory) = holding();
        node.reconfigure(extra);
        assert!(node.holds_after(&directory, Full), "{extra}");
        assert_eq!(node.count("users"), users, "{extra}");
    }
}

#[test]
fn a_rule_that_leaves_most_users_out_is_no_shrinking() {
    let (mut node, directory) = site(100, "");
    node.reconfigure("[accounts]\nmax_id = 1009\n");
    assert_eq!(node.ask(&directory, Full), Replaced);
    assert_eq!(node.count("users"), 10);
}

#[test]
fn one_user_is_removed_or_forced_while_the_guard_holds_for_the_rest() {
    let (mut node, directory) = holding();
    node.force(&directory, Lookup(user(1)));
    assert_eq!(node.count("users"), 100);
    for number in 40..60 {
        node.ask(&directory, Lookup(user(number)));
        assert!(!node.has(number));
    }
    assert_eq!(node.count("users"), 80);
    assert!(node.is_holding());
}

#[test]
fn a_rule_that_skips_every_user_changes_nothing_and_is_named() {
    let (mut node, directory) = site(5, "");
    node.reconfigure("[accounts]\nmin_id = 200\n");
    assert_eq!(node.ask(&directory, Full), Refused);
    let cause = node.status().refusal.unwrap();
    assert!(cause.contains("u0 (gid 100 is below min_id"), "{cause}");
    assert!(cause.ends_with("and 4 more"), "{cause}");
    assert!(node.has(0));
}

#[test]
fn an_empty_source_is_never_accepted_by_time() {
    let (mut node, _) = site(5, "");
    for _ in 0..2 {
        assert_eq!(node.ask(&Directory::of(0), Full), Refused);
        node.let_pass(Duration::from_hours(1000));
    }
}

#[test]
fn a_server_that_lags_undoes_no_edit_addition_or_deletion() {
    let (mut node, mut provider) = site(50, "");
    let lagging = provider.clone().named("replica");
    provider.set_members(0, &Vec::from_iter(2..50));
    provider.add_user(60);
    provider.delete_user(7);
    assert_eq!(node.ask(&provider, Full), Replaced);
    let current = node.edition().snapshot.id;

    assert_eq!(node.ask(&lagging, Full), Refused);
    assert_eq!(node.edition().snapshot.id, current);
    assert!(node.status().refusal.unwrap().contains("3 entries"));

    assert_eq!(node.ask(&provider.named("replica"), Full), Replaced);
    assert_eq!(node.status().refusal, None);
}

#[test]
fn a_server_that_lags_brings_back_no_earlier_user_of_a_deleted_name() {
    let mut provider = Directory::of(50);
    let lagging = provider.clone().named("replica");
    provider.delete_user(7);
    provider.add_user(7);
    let mut node = Node::loaded(&provider, "");
    provider.delete_user(7);
    node.ask(&provider, Full);
    assert_eq!(node.ask(&lagging, Full), Refused);
    assert!(!node.has(7));

    provider.add_user(7);
    assert_eq!(node.ask(&provider.named("replica"), Full), Replaced);
    assert!(node.has(7));
}

#[test]
fn older_copies_are_taken_by_force_and_from_a_restored_server() {
    for (server, is_forced) in [("replica", true), ("provider", false)] {
        let mut provider = Directory::of(50);
        let backup = provider.clone().named(server);
        provider.set_members(0, &Vec::from_iter(1..50));
        let mut node = Node::loaded(&provider, "");
        let answer = node.put(&backup, Full, is_forced);
        assert_eq!(node.take(answer), Replaced);
        assert_eq!(node.count("memberships"), 50);
    }
}

fn nothing_new(coverage: Coverage) -> Result<Update, Failure> {
    Ok(Update::Some(Fetched {
        coverage,
        ..Fetched::default()
    }))
}

#[test]
fn the_age_grows_while_the_data_may_hold_a_deleted_account() {
    let check_later = |node: &mut Node, directory: &Directory, later| {
        node.let_pass(later);
        node.ask(directory, Incremental);
        node.age()
    };
    let (mut node, directory) = site(5, "");
    assert_eq!(check_later(&mut node, &directory, MINUTE), Duration::ZERO);
    node.let_pass(MINUTE);
    node.ask_and_get(Incremental, nothing_new(Coverage::Partial));
    assert_eq!(node.age(), MINUTE, "the listing waits for its turn");
    assert_eq!(check_later(&mut node, &directory, MINUTE), Duration::ZERO);

    let mut node = Node::loaded(&directory, "");
    node.ask_and_get(Full, Err(Failure::rejected("size limit")));
    let age = check_later(&mut node, &directory, MINUTE);
    assert_eq!(age, MINUTE, "the full fetch fails");
}

#[test]
fn a_step_of_the_clock_does_not_put_a_node_out_of_touch() {
    let (mut node, _) = site(5, "");
    node.now.wall += Duration::from_hours(24);
    node.ask_and_get(Incremental, nothing_new(Coverage::Notified));
    assert_eq!(node.age(), Duration::ZERO);
}

#[test]
fn a_head_that_was_out_of_touch_calls_nothing_current_by_notifications_alone() {
    let directory = Directory::of(5);
    let interruptions: [fn(&mut Node); 3] = [
        |node| node.restart(node.status().stored, HEAD),
        |node| node.let_pass(Duration::from_mins(10)),
        |node| node.ask_and_get(Incremental, Err(Failure::unreachable("down"))),
    ];
    for interrupt in interruptions {
        for complete_sync in [Incremental, Full] {
            let mut node = Node::loaded(&directory, HEAD);
            interrupt(&mut node);
            node.let_pass(MINUTE);
            node.ask_and_get(Incremental, nothing_new(Coverage::Notified));
            assert!(node.age() >= MINUTE && node.status().needs_full_sync);
            node.ask(&directory, complete_sync);
            node.let_pass(MINUTE);
            node.ask_and_get(Incremental, nothing_new(Coverage::Notified));
            assert!(node.age().is_zero() && !node.status().needs_full_sync);
        }
    }
}

#[test]
fn no_login_is_served_from_entries_that_were_fetched_without_the_filter() {
    let serves_logins = |node: &Node| node.admits(0);
    let (mut node, directory) = site(5, "");
    assert!(serves_logins(&node));
    for filter in ["(host=cluster)", "(host=another)"] {
        node.reconfigure(&format!("[access]\nfilter = '{filter}'\n"));
        assert!(!serves_logins(&node));
        node.ask(&directory, Full);
        assert!(serves_logins(&node));
    }
}
