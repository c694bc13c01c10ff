//! What the guard holds of a directory that shrinks, and what ends a hold.

use super::*;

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
