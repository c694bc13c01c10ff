//! What earlier releases stored opens whole in today's program, with no directory in reach.
//!
//! `tests/fixtures` holds what the releases wrote and answered.

use nsswarm_lab::release::replay::{self, assert_as_recorded, assert_none_lost};
use nsswarm_lab::release::{Release, V0_1, V0_2, V0_3};
use nsswarm_lab::rootless;

#[track_caller]
fn assert_opens_whole(release: Release, sample: &str) {
    let outputs = replay::stored(release, &rootless::host(), sample);
    assert_as_recorded(release, outputs);
}

#[test]
fn each_store_of_0_3_opens_whole() {
    for sample in ["direct", "head", "held", "node"] {
        assert_opens_whole(V0_3, sample);
    }
}

#[test]
fn a_seed_of_0_3_answers_at_the_first_boot() {
    assert_as_recorded(V0_3, replay::seed(V0_3, &rootless::host()));
}

#[test]
fn a_node_follows_a_head_of_0_3_through_a_block_an_unblock_and_a_pin() {
    assert_as_recorded(V0_3, replay::published(V0_3, &rootless::host()));
}

#[test]
fn a_direct_node_of_0_2_opens_whole() {
    assert_opens_whole(V0_2, "direct");
}

#[test]
fn a_head_of_0_2_opens_whole() {
    assert_opens_whole(V0_2, "head");
}

#[test]
fn a_node_under_guard_of_0_2_opens_whole() {
    assert_opens_whole(V0_2, "held");
}

#[test]
fn a_bundle_node_of_0_2_opens_whole() {
    assert_opens_whole(V0_2, "node");
}

#[test]
fn a_seed_of_0_2_answers_at_the_first_boot() {
    let mut outputs = replay::seed(V0_2, &rootless::host());
    // 0.2.0 enforced a seed's blocks too, but its status did not list them.
    let listed = r#""blocked_by_head":["bob","dora"]"#;
    let (_, status) = outputs
        .iter_mut()
        .find(|(name, _)| name == "seed/status")
        .unwrap();
    assert!(status.contains(listed), "{status}");
    *status = status.replace(listed, r#""blocked_by_head":[]"#);
    assert_as_recorded(V0_2, outputs);
}

#[test]
fn a_direct_node_of_0_1_opens_whole() {
    assert_opens_whole(V0_1, "direct");
}

#[test]
fn a_head_of_0_1_opens_whole() {
    assert_opens_whole(V0_1, "head");
}

#[test]
fn a_node_under_guard_of_0_1_opens_whole() {
    assert_opens_whole(V0_1, "held");
}

#[test]
fn a_bundle_node_of_0_1_opens_whole() {
    assert_opens_whole(V0_1, "node");
}

#[test]
fn a_seed_of_0_1_answers_at_the_first_boot() {
    assert_as_recorded(V0_1, replay::seed(V0_1, &rootless::host()));
}

#[test]
fn a_node_follows_a_head_of_0_2_through_a_block_an_unblock_and_a_pin() {
    assert_as_recorded(V0_2, replay::published(V0_2, &rootless::host()));
}

#[test]
fn a_node_follows_a_head_of_0_1() {
    assert_as_recorded(V0_1, replay::published(V0_1, &rootless::host()));
}

fn assert_upgraded_node_only_goes_forward(release: Release) {
    let host = rootless::host();
    let node = release.start_stored(&host, "node");
    let stored = replay::lookups(&host);
    let [older, _, newer] = release.published();
    release.publish(&host, older);
    host.nsswarm_exits("refresh", 1);
    assert_eq!(replay::lookups(&host), stored);

    release.publish(&host, newer);
    node.refresh();
    let wanted = release.read(&format!("published/{newer}/lookups"));
    assert_eq!(replay::lookups(&host), wanted);
}

#[test]
fn a_node_of_0_2_refuses_an_older_bundle_after_its_upgrade() {
    assert_upgraded_node_only_goes_forward(V0_2);
}

#[test]
fn a_node_of_0_1_refuses_an_older_bundle_after_its_upgrade() {
    assert_upgraded_node_only_goes_forward(V0_1);
}

#[test]
fn every_command_and_flag_of_0_2_is_still_there() {
    assert_none_lost(V0_2, replay::commands(&rootless::host()));
}
