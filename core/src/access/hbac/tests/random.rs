//! Over random edits, an update equals a full build, and the access files that follow the deltas
//! give the verdicts that the lines of the tree give by themselves.

use std::collections::{BTreeMap, BTreeSet};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::realm::{HBAC, NOW, admitted_by, build, compile, config, entries};
use crate::access::{Host, Policy, Stops};
use crate::tables::{self, Rules};

const USERS: u8 = 6;
const KINDS: [&str; 8] = [
    "user", "group", "group", "host", "hosts", "services", "rule", "rule",
];

/// The words of each entry's line, by its reference.
type Tree = BTreeMap<String, Vec<String>>;

fn reference(kind: &str, number: u8) -> String {
    match kind {
        "user" => format!("user:u{}", number % USERS),
        "host" => format!("host:n{}.example.org", number % 2),
        "service" => format!("service:{}", ["sshd", "cron"][usize::from(number % 2)]),
        _ => format!("{kind}:x{}", number % 4),
    }
}

/// Puts or deletes the entry that the numbers pick.
fn edit(tree: &mut Tree, [kind, number, oddity, one, two, three, four]: [u8; 7]) {
    let kind = KINDS[usize::from(kind) % KINDS.len()];
    let either =
        |number: u8, kinds: [&str; 2]| reference(kinds[usize::from(number % 2)], number / 2);
    let or_all = |number: u8, category: &str, kinds| match number % 5 {
        0 => format!("{category}Category=all"),
        _ => either(number, kinds),
    };
    let people = ["user", "group"];
    let mut words = match kind {
        "user" => vec![
            format!("uid={}", 5000 + u32::from(number % USERS)),
            format!("gid=700{}", one % 4),
        ],
        "group" => vec![
            either(one, people),
            either(two, people),
            reference("user", three),
        ],
        "hosts" => vec![either(one, ["host", "hosts"]), reference("host", two)],
        "services" => vec![reference("service", one)],
        "rule" => vec![
            or_all(one, "user", people),
            reference("group", four),
            or_all(two, "host", ["host", "hosts"]),
            or_all(three, "service", ["service", "services"]),
        ],
        _ => Vec::new(),
    };
    match (kind, oddity % 5) {
        ("group", 0) => words.push(format!("gid=700{}", four % 4)),
        ("group", 1 | 2) => words.push(format!("gid=700{}", number % 4)),
        ("rule", 0) => words.push("ipaEnabledFlag=FALSE".into()),
        _ => {}
    }
    if kind == "group" && oddity % 7 == 0 {
        words.push(format!("cn=x{}", three % 4));
    }
    words.sort();
    words.dedup();
    match oddity % 11 {
        0 => tree.remove(&reference(kind, number)),
        _ => tree.insert(reference(kind, number), words),
    };
}

fn text<'t>(lines: impl IntoIterator<Item = (&'t String, &'t Vec<String>)>) -> String {
    let line = |(own, words): (_, &Vec<_>)| format!("{own} {}\n", words.join(" "));
    lines.into_iter().map(line).collect()
}

/// Whether the rule has the category, or reaches the entry through any groups.
fn names(tree: &Tree, rule: &str, category: &str, wanted: &str) -> bool {
    let (mut unvisited, mut met) = (vec![rule], BTreeSet::new());
    while let Some(next) = unvisited.pop() {
        if let Some(words) = tree.get(next).filter(|_| met.insert(next)) {
            unvisited.extend(words.iter().map(String::as_str));
        }
    }
    met.contains(wanted) || tree[rule].contains(&format!("{category}Category=all"))
}

fn expected(tree: &Tree, service: &str) -> String {
    let admits = |rule: &String, user: &str| {
        rule.starts_with("rule:")
            && !tree[rule].contains(&"ipaEnabledFlag=FALSE".into())
            && names(tree, rule, "user", user)
            && names(tree, rule, "host", "host:n0.example.org")
            && names(tree, rule, "service", &format!("service:{service}"))
    };
    let admitted = tree
        .keys()
        .filter(|user| tree.keys().any(|rule| admits(rule, user)));
    Vec::from_iter(admitted.filter_map(|it| it.strip_prefix("user:"))).join(" ")
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn each_edit_gives_the_verdicts_of_the_tree(first in vec(any::<[u8; 7]>(), 60), later in vec(any::<[u8; 7]>(), 30)) {
        let (rules, host) = (Rules::of(&config(HBAC)), Host::named("n0.example.org"));
        let policy = Policy { own: None, host: Some(&host) };
        let mut tree = Tree::from([0, 1].map(|it| (reference("service", it), Vec::new())));
        first.into_iter().for_each(|numbers| edit(&mut tree, numbers));
        let mut built = build(&text(&tree), HBAC);
        let mut files = compile(&built.edition, policy);
        for numbers in later {
            let earlier = tree.clone();
            edit(&mut tree, numbers);
            let beyond = |own: &Tree, other: &Tree| entries(&text(own.iter().filter(|it| other.get(it.0) != Some(it.1))));
            let (removed, put) = (beyond(&earlier, &tree), beyond(&tree, &earlier));
            let (next, delta) = tables::update(&built, &entries(&text(&tree)), &removed, &put, &rules).unwrap();
            let (old, new) = (&built.edition, &next.edition);
            prop_assert!(new.serves_the_same(&build(&text(&tree), HBAC).edition), "{}", text(&tree));
            let updated = files.updated([old, new], &delta, policy, &Stops::default(), NOW);
            files = updated.unwrap_or_else(|| compile(new, policy));
            for service in ["sshd", "cron", "su"] {
                prop_assert_eq!(admitted_by(&files, new, service), expected(&tree, service), "{}", text(&tree));
            }
            built = next;
        }
    }
}
