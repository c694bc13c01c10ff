//! The guard against many users getting another uid, gid, home or shell.

use nsswarm_proto::{Key, Table};

use super::*;

fn renumber(directory: &mut Directory, users: std::ops::Range<u8>) {
    for number in users {
        directory.edit_user(number, |row| row.uid = number + 150);
    }
}

impl Node {
    fn renumbered(&self) -> usize {
        let users = self.edition().snapshot.records(Table::Users);
        users.filter(|user| user.id() >= 1150).count()
    }
}

#[test]
fn a_mass_change_is_held_until_forced_and_shows_what_waits() {
    for kind in [Incremental, Full] {
        let (mut node, mut directory) = site(100, "");
        renumber(&mut directory, 0..26);
        assert!(node.holds_after(&directory, kind));
        assert!(node.holds_after(&directory, Full));
        assert_eq!(node.renumbered(), 0);
        let waiting = node.guard.state.hold.clone().unwrap().waiting.unwrap();
        let summary = "26 users changed (uid): u0, u1, u10 and 23 more";
        assert_eq!(waiting.summary, summary);
        let first = waiting.listed[0].to_string();
        assert_eq!(first, "changed user u0: uid 1000 -> 1150");

        assert_eq!(node.force(&directory, Full), Replaced);
        assert_eq!(node.renumbered(), 26);
    }
}

#[test]
fn a_change_within_the_limit_lands() {
    for (users, changed, extra) in [
        (100, 25, ""),
        (10, 10, ""),
        (100, 100, "[refresh]\nmax_change_percent = 100"),
    ] {
        let (mut node, mut directory) = site(users, extra);
        renumber(&mut directory, 0..changed);
        assert_eq!(node.ask(&directory, Incremental), Updated);
        assert_eq!(node.renumbered(), usize::from(changed));
    }
}

#[test]
fn edits_that_come_one_at_a_time_add_up_and_undoing_them_ends_the_hold() {
    let (mut node, mut directory) = site(100, "");
    for number in 0..60 {
        renumber(&mut directory, number..number + 1);
        node.ask(&directory, Full);
        node.let_pass(MINUTE);
    }
    assert!(node.holds_after(&directory, Full));
    assert_eq!(node.renumbered(), 25);

    for number in 0..60 {
        directory.edit_user(number, |row| row.uid = number);
    }
    assert!(!node.holds_after(&directory, Full));
    assert_eq!(node.renumbered(), 0);
}

#[test]
fn while_a_mass_change_is_held_other_edits_land() {
    let (mut node, mut directory) = site(100, "");
    renumber(&mut directory, 0..50);
    node.ask(&directory, Incremental);
    renumber(&mut directory, 50..52);
    directory.edit_user(3, |row| row.is_disabled = true);
    directory.add_user(120);
    node.ask(&directory, Incremental);
    assert_eq!(node.renumbered(), 2);
    assert!(!node.admits(3) && node.admits(4));
    assert!(node.has(120));

    node.force(&directory, Lookup(user(7)));
    let forced = node.edition().snapshot.find(Table::Users, Key::Name(b"u7"));
    assert_eq!(forced.unwrap().id(), 1157);
    assert!(node.is_holding());
}

#[test]
fn edits_add_up_though_each_check_brings_the_whole_directory() {
    let (mut node, mut directory) = site(100, "");
    for number in 0..40 {
        renumber(&mut directory, number..number + 1);
        node.ask_and_get(Incremental, Ok(Update::Full(directory.read(|_, _| true))));
    }
    assert_eq!(node.renumbered(), 25);
    assert!(node.is_holding());
}

#[test]
fn a_mass_change_of_the_groups_gids_is_held() {
    let mut directory = Directory::of(10);
    for number in 0..40 {
        directory.set_members(number, &[1]);
    }
    let mut node = Node::loaded(&directory, "");
    for number in 0..40 {
        directory.edit_group(number, |row| row.shift = 5000);
    }
    assert!(node.holds_after(&directory, Incremental));
    let cause = node.guard.state.cause().unwrap();
    assert!(cause.starts_with("40 of 40 groups"));
    let mut groups = node.edition().snapshot.records(Table::Groups);
    assert!(groups.all(|group| group.id() < 5000));
}

#[test]
fn a_head_measures_its_first_fetch_against_its_seed() {
    let seed = Node::loaded(&Directory::of(100), "").edition().clone();
    let mut renumbered = Directory::of(100);
    renumber(&mut renumbered, 0..90);
    for (extra, directory, holds) in [
        (HEAD, Directory::of(40), true),
        (HEAD, renumbered, true),
        (HEAD, Directory::of(95), false),
        ("", Directory::of(40), false),
    ] {
        let mut node = Node::empty(extra);
        node.pipeline.adopt(seed.clone(), None, extra == HEAD);
        node.reconfigure(extra);
        assert_eq!(node.holds_after(&directory, Full), holds);
    }
}

#[test]
fn alterations_add_up_across_restarts() {
    let (mut node, mut directory) = site(100, "");
    for number in 0..40 {
        renumber(&mut directory, number..number + 1);
        node.ask(&directory, Incremental);
        node.restart(node.status().stored, "");
    }
    assert_eq!(node.renumbered(), 25);
}
