//! Random histories of edits and overlapping answers, with a full build as the oracle.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::directory::user_dn;
use super::*;
use crate::entries::{Entries, EntryKind};

#[derive(Clone, Debug)]
enum Step {
    /// A user, their uid, their container, and what their password and limits are made of.
    EditUser(u8, u8, u8, Option<u8>),
    DeleteUser(u8),
    /// Members by name, users by DN, and groups by DN.
    EditGroup(u8, Vec<u8>, Vec<(u8, u8)>, Vec<u8>),
    DeleteGroup(u8),
    Put(SyncKind),
    /// Some of the open questions are answered together, in any order.
    Land(Vec<Index>),
}

fn step() -> impl Strategy<Value = Step> {
    use prop::collection::vec;
    prop_oneof![
        4 => (0..12u8, 0..16u8, 0..2u8, prop::option::of(0..3u8)).prop_map(|(number, uid, unit, secret)| Step::EditUser(number, uid, unit, secret)),
        2 => (1..12u8).prop_map(Step::DeleteUser),
        3 => (0..5u8, vec(0..14u8, 0..4), vec((0..12u8, 0..2u8), 0..4), vec(0..5u8, 0..3))
            .prop_map(|(number, names, users, groups)| Step::EditGroup(number, names, users, groups)),
        1 => (0..5u8).prop_map(Step::DeleteGroup),
        2 => prop_oneof![Just(Step::Put(Full)), Just(Step::Put(Incremental))],
        4 => (0..14u8).prop_map(|number| Step::Put(Lookup(user(number)))),
        4 => vec(any::<Index>(), 1..4).prop_map(Step::Land),
    ]
}

/// Applies a step that is an edit. True if it deleted something, which no check sees.
fn edit(directory: &mut Directory, step: Step) -> bool {
    match step {
        Step::EditUser(number, uid, unit, secret) => directory.edit_user(number, |row| {
            row.uid = uid;
            row.unit = unit;
            row.password = secret.map(|secret| format!("$6${secret}"));
            row.expiry = secret.map(i64::from).filter(|&day| day > 0);
            row.is_disabled = secret == Some(2);
        }),
        Step::EditGroup(number, names, users, groups) => directory.edit_group(number, |row| {
            row.names = names.iter().map(|number| format!("u{number}")).collect();
            let users = users.iter().map(|&(number, unit)| user_dn(number, unit));
            let groups = groups.iter().map(|number| format!("g{number}"));
            row.member_dns = users.chain(groups).collect();
        }),
        Step::DeleteUser(number) => return directory.users.remove(&number).is_some(),
        Step::DeleteGroup(number) => return directory.groups.remove(&number).is_some(),
        Step::Put(_) | Step::Land(_) => {}
    }
    false
}

fn assert_is_built_from(node: &Node, entries: &Entries) {
    let built = tables::build(entries, &node.pipeline.builder.rules);
    let oracle = built.unwrap().edition;
    assert!(node.pipeline.edition().unwrap().serves_the_same(&oracle));
    assert_eq!(node.edition().skipped, oracle.skipped);
}

fn entries(node: &Node) -> Entries {
    node.status().stored.replica.unwrap().entries
}

fn passwords(entries: &Entries) -> usize {
    let with_password = entries.packed().filter(|it| !it.password().is_empty());
    with_password.count()
}

/// Lets answers land, and checks what must hold at every moment.
fn land(node: &mut Node, answers: Vec<Held>) {
    let before = entries(node);
    let was_holding = node.is_holding();
    let is_one_fetch = matches!(&answers[..], [Held(request, _)] if request.kind == Full);
    let outcomes = node.take_together(answers);
    let after = entries(node);
    assert_is_built_from(node, &after);
    for old in before.packed() {
        if let Some(new) = after.packed().find(|new| new.key() == old.key()) {
            assert!(new.version() >= old.version(), "an older copy came back");
        }
    }
    // A refused fetch gives a user a password if the node has none, and changes nothing else.
    let is_refused = is_one_fetch && matches!(outcomes[0], Ok(Refused));
    if is_refused && !was_holding && passwords(&before) == passwords(&after) {
        assert_is_built_from(node, &before);
    }
    assert!(after.of_kind(EntryKind::User).count() > 0);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 600, ..Default::default() })]

    #[test]
    fn any_history_ends_where_a_fresh_load_does(steps in prop::collection::vec(step(), 0..50), has_versions: bool, has_guard: bool) {
        let mut directory = Directory::of(3);
        directory.hides_versions = !has_versions;
        let percent = if has_guard { 25 } else { 100 };
        let mut node = Node::loaded(&directory, &format!("{SHADOW}[refresh]\nmax_shrink_percent = {percent}\n"));
        let mut open: Vec<Held> = Vec::new();
        let mut needs_fetch = false;
        for step in steps {
            match step {
                // The engine puts one check or full fetch at a time.
                Step::Put(Full | Incremental) if open.iter().any(|Held(request, _)| !matches!(request.kind, Lookup(_))) => {}
                Step::Put(kind) => open.push(node.put(&directory, kind, false)),
                Step::Land(picks) if !open.is_empty() => {
                    let count = picks.len().min(open.len());
                    let answers = picks[..count].iter().map(|pick| open.remove(pick.index(open.len()))).collect();
                    land(&mut node, answers);
                    needs_fetch |= node.is_holding();
                }
                step => needs_fetch |= edit(&mut directory, step),
            }
        }
        for answer in open {
            land(&mut node, vec![answer]);
        }
        node.ask(&directory, Incremental);
        if needs_fetch || node.is_holding() {
            node.force(&directory, Full);
        }
        let fresh = directory.read(|_, _| true);
        assert_is_built_from(&node, &fresh.entries.completed(&fresh.hashes, None));
    }
}
