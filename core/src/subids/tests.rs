use super::*;
use crate::config;
use crate::entries::{self, Body, Entries, Entry, Object, ObjectClass};
use crate::packed::SourceId;
use crate::tables::{self, Rules, SourceRules};

/// An entry of the first or of the second source.
#[derive(Clone, Copy, PartialEq)]
enum Item {
    /// The source, name, uid and `subid_start`.
    User(usize, &'static str, u32, Option<u32>),
    Group(u32),
    /// The source, the owner's name and the start.
    Range(usize, &'static str, u32),
}

fn entries(items: &[Item]) -> Entries {
    let mut entries = Entries::default();
    for &item in items {
        let (source, name, number) = match item {
            Item::User(source, name, number, _) | Item::Range(source, name, number) => {
                (source, name, number.to_string())
            }
            Item::Group(gid) => (0, "staff", gid.to_string()),
        };
        let (dn, id) = (format!("uid={name}"), number.as_bytes());
        let body = match item {
            Item::User(.., subid_start) => Body::User(entries::User {
                name: name.as_bytes(),
                uid: id,
                gid: b"100",
                subid_start,
                ..Default::default()
            }),
            Item::Group(_) => Body::Group(entries::Group {
                name: name.as_bytes(),
                gid: Some(id),
                ..Default::default()
            }),
            Item::Range(..) => Body::Object(Object {
                class: ObjectClass::Subids,
                attributes: vec![
                    ("subidRangeOwner", vec![dn.as_bytes()]),
                    ("subUidNumber", vec![id]),
                    ("subUidCount", vec![b"65536"]),
                    ("subGidNumber", vec![id]),
                    ("subGidCount", vec![b"65536"]),
                ],
            }),
        };
        let key = format!("{source} {:?} {name} {number}", body.kind());
        let mut entry = Entry::keyed(key.as_bytes(), body);
        let merged_dn = crate::merge::merged_key(SourceId(source), dn.as_bytes());
        if let Item::User(..) = item {
            entry.normalised_dn = &merged_dn;
        }
        entry.rank = source as u32;
        entries.push_merged(&entry, b"", SourceId(source));
    }
    entries
}

fn rules(first_uid: Option<u32>) -> Rules {
    Rules {
        sources: vec![SourceRules::default(); 2],
        subids: Some(config::Subids { first_uid }),
        ..Rules::default()
    }
}

fn settled(items: &[Item], first_uid: Option<u32>) -> Subids {
    let built = tables::build(&entries(items), &rules(first_uid)).unwrap();
    Subids::of(&built.edition)
}

fn starts(subids: &Subids) -> Vec<(u32, u32)> {
    let grants = subids.grants.iter();
    grants.map(|it| (it.uid, it.ranges.uids.start)).collect()
}

#[test]
fn first_uid_serves_its_window_and_names_the_others_in_one_warning() {
    let users = [("a", 4999), ("b", 5000), ("c", 37_765), ("d", 37_766)];
    let items = users.map(|(name, uid)| Item::User(0, name, uid, None));
    let subids = settled(&items, Some(5000));
    let last = u32::MAX - 3 * COUNT + 1;
    assert_eq!(starts(&subids), [(5000, 1 << 31), (37_765, last)]);
    assert_eq!(subids.warnings.len(), 1);
    assert!(subids.warnings[0].contains("leaves out a, d;"));
}

#[test]
fn a_range_belongs_to_the_user_of_its_own_source() {
    let items = [
        Item::User(0, "ana", 5000, None),
        Item::User(1, "ana", 7000, None),
        Item::Range(1, "ana", 200_000),
    ];
    assert_eq!(starts(&settled(&items, None)), []);
    assert_eq!(starts(&settled(&items[1..], None)), [(7000, 200_000)]);
}

#[test]
fn the_first_source_wins_an_overlap_and_an_override_comes_last() {
    let items = [
        Item::User(0, "ana", 5002, None),
        Item::Range(0, "ana", 200_000),
        Item::User(1, "bob", 5001, None),
        Item::Range(1, "bob", 265_535),
        Item::User(0, "cy", 5000, Some(134_465)),
        Item::User(0, "dee", 5003, Some(265_536)),
        Item::Range(0, "dee", 900_000),
    ];
    let subids = settled(&items, None);
    assert_eq!(starts(&subids), [(5002, 200_000), (5003, 265_536)]);
    assert_eq!(subids.warnings.len(), 2);
}

#[test]
fn a_step_that_changes_the_result_is_never_missed() {
    let pool = [
        Item::User(0, "ana", 5000, None),
        Item::User(0, "ana", 5004, Some(400_000)),
        Item::User(1, "bob", 5001, None),
        Item::User(0, "cy", 5002, Some(230_000)),
        Item::User(0, "5000", 5003, None),
        Item::User(0, "far", 200_001, None),
        Item::User(0, "plain", 6000, None),
        Item::Range(0, "5000", 700_000),
        Item::Group(300_000),
        Item::Range(0, "ana", 200_000),
        Item::Range(1, "bob", 250_000),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for first_uid in [None, Some(5000)] {
        let rules = rules(first_uid);
        let mut items = Vec::new();
        let mut built = tables::build(&entries(&items), &rules).unwrap();
        let mut spared = 0;
        for _ in 0..500 {
            let item = pool[random.usize(..pool.len())];
            let (mut removed, mut put) = (entries(&[item]), Entries::default());
            if items.contains(&item) {
                items.retain(|other| *other != item);
            } else {
                items.push(item);
                std::mem::swap(&mut removed, &mut put);
            }
            let all = entries(&items);
            let (next, delta) = tables::update(&built, &all, &removed, &put, &rules).unwrap();
            let [old, new] = [&built, &next].map(|it| Subids::of(&it.edition));
            assert_eq!(new.grants, settled(&items, first_uid).grants);
            if !old.is_outdated_by(&built.edition, &next.edition, &delta) {
                assert_eq!((old.grants, old.warnings), (new.grants, new.warnings));
                spared += 1;
            }
            built = next;
        }
        assert!(spared > 20, "{spared}");
    }
}
