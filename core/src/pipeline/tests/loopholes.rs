//! Roundabout ways by which old data, or a loss, could get past the order or the guard.

use super::*;

/// A node whose source has just stopped showing the expiry dates of its 50 users.
fn with_hidden_dates() -> (Node, Directory) {
    let mut directory = Directory::of(50);
    let mut hiding = directory.clone();
    for row in directory.users.values_mut() {
        row.expiry = Some(1);
    }
    let mut node = Node::loaded(&directory, SHADOW);
    assert!(node.holds_after(&hiding, Full));
    hiding.edit_user(3, |row| row.unit = 1);
    (node, hiding)
}

#[test]
fn an_edit_of_a_user_lifts_no_limit_that_the_source_is_hiding() {
    let (mut node, hiding) = with_hidden_dates();
    for kind in [Incremental, Lookup(user(4)), Full] {
        node.ask(&hiding, kind);
        assert_eq!(node.count("expiring_users"), 50);
    }
}

#[test]
fn force_for_one_user_lifts_the_limits_of_that_user() {
    let (mut node, hiding) = with_hidden_dates();
    node.force(&hiding, Lookup(user(4)));
    assert_eq!(node.count("expiring_users"), 49);
}

#[test]
fn time_accepts_the_loss_that_was_held_and_no_greater_one() {
    let (mut node, mut directory) = holding();
    node.let_pass(Duration::from_hours(5));
    directory.shrink_to(5);
    assert!(node.holds_after(&directory, Full));
    node.let_pass(Duration::from_hours(5));
    assert!(node.holds_after(&directory, Full));
    node.let_pass(Duration::from_hours(1));
    assert!(!node.holds_after(&directory, Full));
}

#[test]
fn a_deletion_is_not_undone_by_the_server_that_first_gave_the_entry_nor_after_a_reload() {
    let (mut node, first) = site(50, "");
    let mut second = first.clone().named("replica");
    second.delete_user(7);
    node.ask(&second, Lookup(user(7)));
    assert!(!node.has(7));
    node.reconfigure("");
    assert_eq!(node.ask(&first, Full), Refused);
    assert!(!node.has(7));
}

#[test]
fn outdated_entries_give_no_edition_and_still_order_the_next_fetch() {
    let mut provider = Directory::of(50);
    let lagging = provider.clone().named("replica");
    provider.set_members(0, &Vec::from_iter(1..50));
    let mut node = Node::loaded(&provider, "");
    let mut stored = node.status().stored;
    provider.add_user(60);
    node.ask(&provider, Incremental);

    stored.progress.is_outdated = true;
    node.restart(stored, "");
    assert!(node.has(60) && !node.status().can_update);
    assert_eq!(node.ask(&lagging, Full), Refused);
    assert_eq!(node.count("memberships"), 49);
}

#[test]
fn lost_passwords_come_back_while_the_guard_holds() {
    let (mut node, mut directory) = site(100, SHADOW);
    directory.users.get_mut(&3).unwrap().password = Some("$6$x".into());
    directory.shrink_to(40);
    assert!(node.holds_after(&directory, Full));
    assert_eq!(node.count("passwords"), 1);
}
