//! No entry goes back, though requests overlap and servers lag.

use super::*;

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
