//! Up to which moment the data counts as current.

use super::*;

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
