//! Logins follow the directory's latest word, whatever is held or pinned.

use super::*;
use crate::pin::{self, Departed};

const DENY: &str = "[access]\ndeny_groups = ['g1']\n";

fn edit(directory: &mut Directory, users: std::ops::Range<u8>, edit: fn(&mut directory::UserRow)) {
    for number in users {
        directory.edit_user(number, edit);
    }
}

#[test]
fn a_held_user_resolves_and_cannot_log_in() {
    let (node, _) = holding();
    assert!(node.has(99) && !node.admits(99) && node.admits(39));
}

#[test]
fn a_namesake_of_a_held_user_inherits_neither_their_uid_nor_their_groups() {
    let (mut node, mut directory) = site(100, "");
    directory.shrink_to(40);
    directory.set_members(0, &Vec::from_iter(0..40));
    node.ask(&directory, Full);
    directory.edit_user(50, |row| row.uid = 250);
    assert!(node.holds_after(&directory, Incremental));
    let snapshot = &node.edition().snapshot;
    assert_eq!(
        snapshot
            .named(nsswarm_proto::Table::Users, b"u50")
            .unwrap()
            .id(),
        1250
    );
    assert_eq!(node.count("memberships"), 99);
}

#[test]
fn held_members_satisfy_no_allow_rule() {
    let (mut node, mut directory) = site(100, "[access]\nallow_groups = ['g0']\n");
    directory.set_members(0, &[1]);
    assert!(node.holds_after(&directory, Incremental));
    assert!(node.admits(1) && !node.admits(2));
    assert_eq!(node.count("memberships"), 100);
}

#[test]
fn ordinary_events_trip_nothing() {
    let (mut node, mut directory) = site(100, SHADOW);
    edit(&mut directory, 20..100, |row| row.expiry = Some(1));
    node.ask(&directory, Incremental);
    edit(&mut directory, 20..45, |row| row.expiry = None);
    assert!(!node.holds_after(&directory, Full), "a term's grants");
    assert!(node.admits(30));
    directory.set_members(0, &Vec::from_iter(0..45));
    assert!(
        !node.holds_after(&directory, Full),
        "leavers lose their groups"
    );
    directory.shrink_to(45);
    assert!(!node.holds_after(&directory, Full), "a purge of leavers");
    assert_eq!(node.count("users"), 45);
}

#[test]
fn hidden_limits_stay_however_few_and_however_long_until_shown_or_forced() {
    let losses: [fn(&mut directory::UserRow); 2] =
        [|row| row.expiry = None, |row| row.is_disabled = false];
    for (lose, is_date) in losses.into_iter().zip([true, false]) {
        let mut directory = Directory::of(30);
        directory.edit_user(3, |row| {
            row.expiry = is_date.then_some(1);
            row.is_disabled = !is_date;
        });
        let mut node = Node::loaded(&directory, SHADOW);
        let mut hiding = directory.clone();
        lose(hiding.users.get_mut(&3).unwrap());
        for _ in 0..2 {
            assert!(node.holds_after(&hiding, Full) && !node.admits(3));
            node.let_pass(Duration::from_hours(1000));
            node.restart(node.status().stored, SHADOW);
        }
        assert!(!node.holds_after(&directory, Full) && !node.admits(3));
        node.ask(&hiding, Full);
        node.force(&hiding, Full);
        assert!(node.admits(3));
    }
}

#[test]
fn a_limit_that_a_lookup_no_longer_shows_stays_until_a_full_sync_has_looked_at_the_others() {
    for hides_all in [true, false] {
        let mut directory = Directory::of(30);
        edit(&mut directory, 0..20, |row| row.is_disabled = true);
        let mut node = Node::loaded(&directory, "");
        for number in 0..if hides_all { 20 } else { 1 } {
            directory.users.get_mut(&number).unwrap().is_disabled = false;
        }
        node.ask(&directory, Lookup(user(0)));
        assert!(!node.admits(0) && node.guard.wants_full_sync());
        node.ask(&directory, Full);
        assert_eq!(node.admits(0), !hides_all);
        assert!(!node.guard.wants_full_sync());
    }
}

#[test]
fn a_deny_group_whose_members_are_hidden_still_denies_and_an_edit_of_it_lands() {
    let mut directory = Directory::of(100);
    directory.set_members(1, &[1, 2]);
    let mut node = Node::loaded(&directory, DENY);
    let mut hiding = directory.clone();
    hiding.groups.get_mut(&1).unwrap().names.clear();
    assert!(node.holds_after(&hiding, Full) && !node.admits(1));
    assert!(!node.holds_after(&directory, Full));
    directory.set_members(1, &[]);
    assert!(!node.holds_after(&directory, Incremental) && node.admits(1));
}

#[test]
fn an_edit_that_ends_most_logins_lands_and_is_loud_until_it_is_mended() {
    let (mut node, mut directory) = site(100, "");
    for number in 0..60 {
        assert_eq!(node.guard.state.ended_logins().is_some(), number > 50);
        directory.edit_user(number, |row| row.is_disabled = true);
        node.ask(&directory, Incremental);
    }
    assert!(!node.admits(59) && !node.is_holding());
    assert_eq!(
        node.guard.state.ended_logins().unwrap(),
        "60 of 100 users have lost their login"
    );
    edit(&mut directory, 0..60, |row| row.is_disabled = false);
    node.ask(&directory, Incremental);
    assert_eq!(node.guard.state.ended_logins(), None);
}

#[test]
fn a_pin_keeps_no_withdrawn_login_and_takes_back_only_the_grants_before_it() {
    let mut directory = Directory::of(20);
    edit(&mut directory, 1..3, |row| row.is_disabled = true);
    let mut node = Node::loaded(&directory, "");
    let good = node.edition().clone();
    directory.edit_user(1, |row| row.is_disabled = false);
    directory.edit_user(3, |row| row.is_disabled = true);
    directory.edit_user(6, |row| row.uid = 200);
    node.ask(&directory, Incremental);
    let pinned = pin::without_later_grants(&good, Some(node.edition()), &node.config.access);

    directory.edit_user(2, |row| row.is_disabled = false);
    directory.delete_user(4);
    directory.delete_user(5);
    let before = node.edition().clone();
    node.ask(&directory, Full);
    let mut departed = Departed::default();
    departed.note(
        &pinned,
        &Delta::between(&before, node.edition()),
        &Default::default(),
    );
    directory.edit_user(5, |row| row.uid = 201);
    node.ask(&directory, Full);

    let latest = node.edition().clone();
    let mut admitted_under = |pinned| {
        node.judged = Some((latest.clone(), pin::applied(pinned, &departed, &latest)));
        assert_eq!(node.edition().snapshot.id, good.snapshot.id);
        Vec::from_iter((0..7).filter(|&number| node.admits(number)))
    };
    assert_eq!(admitted_under(&pinned), [0, 2, 6]);
    assert_eq!(admitted_under(&good), [0, 3, 4, 5, 6], "with --logins");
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
