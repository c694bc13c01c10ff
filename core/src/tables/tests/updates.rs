//! An update gives the answers of a full build, under any rules and however odd the entries are.

mod rare;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::slice;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use nsswarm_proto::{Key, Part, Table};

use crate::access::{AccessFile, CompiledAccess, Policy, Stops};
use crate::blocks::{Block, Blocks};
use crate::delta::Delta;
use crate::edition::{Edition, shared_payloads};
use crate::entries::{
    Automount, Body, Entries, Entry, Group, Login, Netgroup, Override, ServerId, Target, User,
};
use crate::merge::{Merge, Merged, Placed, ReplicaChange};
use crate::packed::SourceId;
use crate::payload::Payload;
use crate::tables::reach::MemberScope;
use crate::tables::{Rules, SourceRules, build, update};

/// How many keys of each kind there are.
const SLOTS: u8 = 8;
const KEY: &[u8] =
    b"ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";

/// An account's name, and perhaps an alias.
type Names = (String, Option<String>);

/// An entry's fields. The last number of each picks its oddities.
#[derive(Clone, Debug)]
enum Row {
    /// The uid, the gid, and the slot of the primary group.
    User(Names, String, String, u8, u8),
    /// The gid, and the members by name and by DN.
    Group(Names, Option<String>, Vec<String>, Vec<String>, u8),
    /// The account that it changes, its new name and its new id.
    Override(String, Option<String>, Option<String>, u8),
    Other(u8),
}

/// Two directories, and the cluster's own accounts.
const SOURCES: usize = 3;
const SITE: SourceId = SourceId(2);

/// Few enough for a clash now and then, and some that no rule admits.
fn name(number: u8) -> String {
    match number {
        0 => "a,b".into(),
        1 => "+x".into(),
        2 => "N3".into(),
        6 => "n3@x".into(),
        7 => "n 8".into(),
        8 => "n_8".into(),
        _ => format!("n{number}"),
    }
}

/// A user and a group can be in one DN.
fn normalised_dn(slot: u8) -> String {
    format!("dn{}", if slot == SLOTS { 0 } else { slot })
}

fn change() -> impl Strategy<Value = (u8, Option<Row>)> {
    let name = || (0..40u8).prop_map(name);
    let names = || (name(), prop::option::weighted(0.2, name()));
    let id = || (0..40u8).prop_map(|id| id.to_string());
    let user = (names(), id(), id(), SLOTS..2 * SLOTS, 0..12u8)
        .prop_map(|(names, uid, gid, primary, odd)| Row::User(names, uid, gid, primary, odd));
    let gid = prop::option::weighted(0.8, id());
    let dns = vec((0..2 * SLOTS).prop_map(normalised_dn), 0..4);
    let group = (names(), gid, vec(name(), 0..8), dns, 0..6u8)
        .prop_map(|(names, gid, members, dns, odd)| Row::Group(names, gid, members, dns, odd));
    let change = (
        name(),
        prop::option::of(name()),
        prop::option::of(id()),
        0..3u8,
    )
        .prop_map(|(target, name, id, odd)| Row::Override(target, name, id, odd));
    prop_oneof![
        2 => (3 * SLOTS..4 * SLOTS, prop::option::weighted(0.8, change)),
        5 => (0..SLOTS, prop::option::weighted(0.8, user)),
        5 => (SLOTS..2 * SLOTS, prop::option::weighted(0.8, group)),
        1 => (2 * SLOTS..3 * SLOTS, prop::option::of((0..6u8).prop_map(Row::Other))),
    ]
}

/// The row as a directory would have it that lists members only by name, only by DN, or in both
/// ways. A splice is tried only in the first two.
fn in_schema(mut row: Row, schema: u8, source: SourceId) -> Row {
    match (&mut row, schema) {
        (Row::Group(..), _) if source == SITE => {}
        (Row::Group(_, _, _, dns, _), 0) => dns.clear(),
        (Row::Group(_, _, names, _, _), 1) => names.clear(),
        _ => {}
    }
    row
}

fn pack(source: SourceId, slot: u8, row: &Row, entries: &mut Entries) {
    let key = format!("key{slot}");
    let own_dn = if source == SITE {
        String::new()
    } else {
        normalised_dn(slot)
    };
    let (body, odd) = match row {
        Row::User((name, alias), uid, gid, primary, odd) => {
            let user = User {
                name: name.as_bytes(),
                aliases: alias.iter().map(String::as_bytes).collect(),
                uid: uid.as_bytes(),
                gid: gid.as_bytes(),
                shell: Some(match odd {
                    11 => b"bad:shell",
                    _ => &b"abcdefghijk"[..usize::from(*odd)],
                }),
                ageing: (*odd < 4).then_some([1; 7]),
                primary_sid: slice::from_ref(primary),
                login: Login {
                    disabled: *odd == 5,
                    ..Login::default()
                },
                ssh_keys: if odd % 4 == 1 { vec![KEY] } else { Vec::new() },
                ..User::default()
            };
            (Body::User(user), *odd)
        }
        Row::Group((name, alias), gid, members, member_dns, odd) => {
            let mut group = Group {
                name: name.as_bytes(),
                aliases: alias.iter().map(String::as_bytes).collect(),
                gid: gid.as_ref().map(String::as_bytes),
                members: members.iter().map(String::as_bytes).collect(),
                member_dns: member_dns.iter().map(String::as_bytes).collect(),
                sid: slice::from_ref(&slot),
                distribution: *odd == 5,
                ..Group::default()
            };
            if source == SITE {
                group.member_dns.clear();
                group.member_groups = group.members.split_off(group.members.len() / 2);
            }
            (Body::Group(group), *odd)
        }
        Row::Override(target, name, id, odd) => {
            let id = id.as_ref().map(String::as_bytes);
            let change = Override {
                target: Target::Name(target.as_bytes(), None),
                is_of_group: *odd == 0,
                name: name.as_ref().map(String::as_bytes),
                uid: id.filter(|_| *odd != 0),
                gid: id,
                ..Override::default()
            };
            (Body::Override(change), 1)
        }
        Row::Other(0) => (Body::Unusable("it is odd"), 1),
        Row::Other(1) => {
            let (map, key, value) = (b"auto.home", key.as_bytes(), b"nfs:/home");
            (Body::Automount(Automount { map, key, value }), 1)
        }
        Row::Other(odd) => {
            let name = if odd % 2 == 0 { b"a" } else { b"b" };
            let members = b"(,n3,) (bad";
            (Body::Netgroup(Netgroup { name, members }), 1)
        }
    };
    let origin = format!("{key} of {}", source.0);
    let entry = Entry {
        key: key.as_bytes(),
        origin: origin.as_bytes(),
        normalised_dn: own_dn.as_bytes(),
        rank: u32::from(odd % 2),
        version: 0,
        body,
    };
    let hash = if odd.is_multiple_of(3) { "$6$hash" } else { "" };
    entries.push_copy(&entry, hash.as_bytes(), ServerId::default());
}

fn entries<'a>(source: SourceId, rows: impl Iterator<Item = (&'a u8, &'a Row)>) -> Entries {
    let mut entries = Entries::default();
    for (&slot, row) in rows {
        pack(source, slot, row, &mut entries);
    }
    entries
}

fn source_rules() -> impl Strategy<Value = SourceRules> {
    (any::<[bool; 9]>(), 0..4u8, 0..3u8).prop_map(|(switches, forms, nesting)| {
        let mut rules = SourceRules {
            nesting,
            token_groups: switches[4],
            ..SourceRules::default()
        };
        let accounts = &mut rules.accounts;
        accounts.shadow = true;
        accounts.ssh_keys = true;
        accounts.exclude_users = vec![name(4)];
        accounts.exclude_groups = vec![name(5)];
        accounts.fold_case = switches[0];
        accounts.private_groups = switches[1];
        accounts.list_members = switches[2];
        accounts.local_members = switches[3];
        accounts.keep_case = switches[5] && accounts.fold_case;
        accounts.exact_members = switches[6];
        accounts.serve_clashes = switches[7];
        accounts.hybrid_private_groups = switches[8];
        if forms == 0 {
            accounts.other_name_formats = vec!["%u@x".into()];
        }
        if forms == 1 {
            accounts.name_format = "%u@X".into();
            accounts.other_name_formats = vec!["%u".into()];
            accounts.replace_spaces = Some('_');
        }
        rules
    })
}

fn rules() -> impl Strategy<Value = Rules> {
    ([source_rules(), source_rules()], any::<[bool; 4]>()).prop_map(
        |([mut first, mut second], switches)| {
            if switches[0] {
                second.clone_from(&first);
            }
            first
                .members_from
                .extend(switches[1].then_some(SourceId(1)));
            second
                .members_from
                .extend(switches[2].then_some(SourceId::FIRST));
            second.name = "second".into();
            let site = SourceRules {
                name: "site".into(),
                is_site: true,
                members_from: vec![SourceId::FIRST, SourceId(1)],
                ..SourceRules::default()
            };
            let mut rules = Rules {
                sources: vec![first, second, site],
                automount: true,
                logins: true,
                ..Rules::default()
            };
            rules.fold_case_alike();
            if switches[3] {
                rules.access.allow_groups = [10, 11, 12, 13, 14].map(name).into();
                rules.access.deny_groups = [15, 16].map(name).into();
                rules.access.allow_users = [3, 17].map(name).into();
            }
            rules
        },
    )
}

/// Accounts that no change touches. They make the base large enough to take an overlay.
fn others() -> Entries {
    let mut entries = Entries::default();
    for number in 100..140 {
        let (name, id) = (format!("other{number}"), number.to_string());
        let user = User {
            name: name.as_bytes(),
            uid: id.as_bytes(),
            gid: id.as_bytes(),
            ageing: Some([1; 7]),
            login: Login {
                disabled: true,
                ..Login::default()
            },
            ssh_keys: vec![KEY],
            ..User::default()
        };
        entries.push(&Entry::keyed(name.as_bytes(), Body::User(user)));
    }
    entries
}

fn replica(source: SourceId, rows: &BTreeMap<u8, Row>) -> Entries {
    let mut replica = if source == SourceId::FIRST {
        others()
    } else {
        Entries::default()
    };
    replica.extend(&entries(source, rows.iter()));
    replica.update_index();
    replica
}

/// A merge of these rows that has no history but for what is `placed`.
fn merged(rows: &[BTreeMap<u8, Row>; SOURCES], placed: &Placed, rules: &Rules) -> Merge {
    let mut merge = Merge::new(rules, Vec::new(), placed.clone());
    for (source, rows) in SourceId::all().zip(rows) {
        let (entries, removed) = (&replica(source, rows), &Entries::default());
        let change = ReplicaChange {
            source,
            entries,
            removed,
            put: entries,
        };
        merge = merge.after(&change, &|_| false, rules).merge;
    }
    merge
}

/// Every lookup and every enumeration gives the same from both, and a fold gives the same bytes.
fn assert_answers_alike(layered: &Payload, whole: &Payload) {
    assert_eq!(layered.id, whole.id);
    assert_eq!(layered.folded().hash, whole.folded().hash);
    let forms = |name: String| [format!("{name}@x"), name.to_uppercase(), name];
    let names = Vec::from_iter((0..40).map(name).flat_map(forms));
    for part in Part::all().filter(|&part| whole.serves(part)) {
        let keys = names.iter().map(|name| Key::Name(name.as_bytes()));
        for key in keys.chain((0..40).map(Key::Id)) {
            let find = |it: &Payload| {
                it.snapshot()
                    .find_in(part, key)
                    .unwrap()
                    .map(|it| it.bytes().to_vec())
            };
            assert_eq!(find(layered), find(whole), "{key:?} in {part:?}");
        }
        let [ours, theirs] = [layered, whole].map(|it| it.records_with_aliases(part));
        assert!(
            ours.map(|(it, more)| (it.bytes(), more))
                .eq(theirs.map(|(it, more)| (it.bytes(), more)))
        );
    }
    for table in Table::ALL {
        assert_eq!(
            layered.snapshot().count(table),
            whole.snapshot().count(table)
        );
    }
}

fn compiled(edition: &Edition, stops: &Stops) -> CompiledAccess {
    let file = AccessFile::compile(edition, Policy::default());
    CompiledAccess::of(file, Some(&edition.snapshot), stops, 0)
}

/// The changes of one step, after the number of their source.
type Batch = (usize, Vec<(u8, Option<Row>)>);

/// How often the steps took the paths that the test is about.
#[derive(Default)]
struct Seen {
    overlays: usize,
    splices: usize,
}

/// Takes the steps in every way, and compares each result with a full build.
fn check(
    rules: &Rules,
    schema: u8,
    batches: Vec<Batch>,
    seen: &mut Seen,
) -> Result<(), TestCaseError> {
    let stops = Stops {
        blocks: Blocks::from_iter([Block::new(b"n9", Some(9), 10, "")]),
        deadline: None,
    };
    let mut rows = <[BTreeMap<u8, Row>; SOURCES]>::default();
    let mut merge = merged(&rows, &Placed::new(), rules);
    let mut built = build(merge.entries(), rules).unwrap();
    let mut on_node = Delta::apply(&built.edition, &[]).unwrap();
    let mut access = compiled(&built.edition, &stops);
    let mut folding = None;
    for (step, (source, batch)) in batches.into_iter().enumerate() {
        let source = SourceId(source);
        let own = &mut rows[source.0];
        let before = own.clone();
        for (slot, row) in &batch {
            match row {
                Some(row) => own.insert(*slot, in_schema(row.clone(), schema, source)),
                None => own.remove(slot),
            };
        }
        let is_touched =
            |(slot, _): &(&u8, &Row)| batch.iter().any(|(touched, _)| touched == *slot);
        let removed = &entries(source, before.iter().filter(is_touched));
        let put = &entries(source, own.iter().filter(is_touched));
        let change = ReplicaChange {
            source,
            entries: &replica(source, own),
            removed,
            put,
        };
        let Merged {
            merge: next_merge,
            removed,
            put,
        } = merge.after(&change, &|_| false, rules);
        merge = next_merge;
        let oracle = build(merged(&rows, merge.placed(), rules).entries(), rules)
            .unwrap()
            .edition;
        let updated = |member_scope| {
            update::update(&built, merge.entries(), &removed, &put, rules, member_scope).unwrap()
        };
        let (next, delta) = updated(MemberScope::All).unwrap();
        if let Some((spliced, same_delta)) = updated(MemberScope::Concerned) {
            prop_assert_eq!(&same_delta, &delta);
            prop_assert!(spliced.edition.serves_the_same(&oracle));
            prop_assert_eq!(&spliced.edition.skipped, &oracle.skipped);
            seen.splices += usize::from(!delta.pairs(None, Table::Groups.into()).is_empty());
        }
        prop_assert_eq!(&delta, &Delta::between(&built.edition, &oracle));
        prop_assert!(next.edition.serves_the_same(&oracle));
        prop_assert_eq!(&next.edition.skipped, &oracle.skipped);
        prop_assert_eq!(&next.edition.counts, &oracle.counts);

        let whole = compiled(&oracle, &stops);
        let updated = access.updated(
            [&built.edition, &next.edition],
            &delta,
            Policy::default(),
            &stops,
            0,
        );
        access = updated.unwrap_or_else(|| compiled(&oracle, &stops));
        prop_assert_eq!(
            access.payloads.each_ref().map(|it| it.id),
            whole.payloads.each_ref().map(|it| it.id)
        );
        prop_assert_eq!(
            access.admitted(&oracle.snapshot),
            whole.admitted(&oracle.snapshot)
        );
        built = next;

        // The node folds now and then, and a few changes come before each fold is ready.
        on_node = Delta::apply(&on_node, slice::from_ref(&delta)).unwrap();
        match (step % 11, &folding) {
            (5, _) => folding = Some(on_node.snapshot.clone()),
            (8, Some(earlier)) if earlier.base().hash == on_node.snapshot.base().hash => {
                on_node.snapshot = on_node
                    .snapshot
                    .rebased(earlier, &earlier.folded())
                    .unwrap()
                    .into();
            }
            _ => {}
        }
        seen.overlays += usize::from(on_node.snapshot.overlay().is_some());
        for sidecar in shared_payloads() {
            if let Some(whole) = oracle.payload(sidecar) {
                assert_answers_alike(on_node.payload(sidecar).unwrap(), whole);
            }
        }
    }
    Ok(())
}

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` give more cases, and others.
#[test]
fn a_base_with_its_overlay_equals_a_full_build() {
    let setting =
        |name, usual: u32| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(setting("PROPTEST_RNG_SEED", 1).into()),
        failure_persistence: None,
        cases: setting("PROPTEST_CASES", 250),
        ..Default::default()
    };
    let seen = RefCell::new(Seen::default());
    let batches = vec((0..SOURCES, vec(change(), 1..3)), 1..40);
    proptest!(config, |(rules in rules(), schema in 0..3u8, sources in 1..=SOURCES, batches in batches)| {
        let batches = batches.into_iter().map(|(source, batch)| (source % sources, batch));
        check(&rules, schema, batches.collect(), &mut seen.borrow_mut())?;
    });
    let Seen { overlays, splices } = seen.into_inner();
    assert!(overlays > 2000, "only {overlays} editions had an overlay");
    assert!(splices > 800, "only {splices} splices changed a group");
}
