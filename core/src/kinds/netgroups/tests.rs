use std::collections::BTreeMap;

use nsswarm_proto::Table;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::delta::Delta;
use crate::edition::Edition;
use crate::entries::{Body, Entries, Entry, Group, Object, ObjectClass, User};
use crate::kinds::fields::Value;
use crate::tables::{Rules, build, update};

/// An entry's DN, whose first letter gives its class, and its attributes with their values.
type Row = (String, Vec<(&'static str, Vec<String>)>);

/// `attributes` are written `name=value value`.
fn row(dn: &str, attributes: &[&'static str]) -> Row {
    let split = |text: &&'static str| {
        let (name, values) = text.split_once('=').unwrap();
        (name, values.split(' ').map(String::from).collect())
    };
    (dn.into(), attributes.iter().map(split).collect())
}

fn entries<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Entries {
    let mut entries = Entries::default();
    for (dn, attributes) in rows {
        let attributes = attributes.iter();
        let attributes =
            attributes.map(|(name, values)| (*name, values.iter().map(String::as_bytes).collect()));
        let mut object = Object {
            class: ObjectClass::Netgroup,
            attributes: attributes.collect(),
        };
        let id = format!("1{}", &dn[1..]);
        let (dn, id) = (dn.as_bytes(), id.as_bytes());
        let body = match dn[0] {
            b'u' => Body::User(User {
                name: object.value("cn").unwrap_or(dn),
                uid: id,
                gid: id,
                shell: object.value("shell"),
                ..User::default()
            }),
            b'g' => Body::Group(Group {
                name: dn,
                member_dns: object.values("member").into(),
                ..Group::default()
            }),
            letter => {
                object.attributes.push(("cn", vec![dn]));
                if letter == b'h' {
                    object.class = ObjectClass::Host;
                    object.attributes.push(("fqdn", vec![dn]));
                } else if letter == b'c' {
                    object.class = ObjectClass::HostGroup;
                }
                Body::Object(object)
            }
        };
        entries.push(&Entry {
            normalised_dn: dn,
            ..Entry::keyed(dn, body)
        });
    }
    entries
}

fn members(edition: &Edition, name: &str) -> Option<Vec<String>> {
    let record = edition.snapshot.named(Table::Netgroups, name.as_bytes())?;
    let (_, Value::Many(members)) = super::fields(record, &edition.snapshot)?.pop()? else {
        panic!("a list of members");
    };
    Some(members.iter().map(crate::text::printable).collect())
}

fn edition(rows: &[Row]) -> Edition {
    build(&entries(rows), &Rules::default()).unwrap().edition
}

#[test]
fn hosts_and_users_at_any_depth_are_paired() {
    let edition = edition(&[
        row("u1", &[]),
        row("u2", &[]),
        row("g1", &["member=g2 u9"]),
        row("g2", &["member=g1 u2"]),
        row("h1", &[]),
        row("c1", &["member=c2", "nisDomainName=d"]),
        row("c2", &["member=h1 c1"]),
        row("c3", &["member=h1", "nisDomainName=d"]),
        row(
            "n1",
            &[
                "memberUser=u1 g1",
                "memberHost=c1",
                "externalHost=x",
                "member=n2 n9",
            ],
        ),
        row("n2", &["memberUser=u1", "nisDomainName=d"]),
        row("n3", &["cn=c3", "externalHost=y"]),
    ]);
    let members = |name| members(&edition, name).map(|it| it.join(" "));
    assert_eq!(
        members("n1").unwrap(),
        "(h1,u1,) (x,u1,) (h1,u2,) (x,u2,) n2"
    );
    assert_eq!(members("n2").unwrap(), "(-,u1,d)");
    assert_eq!(members("c1").unwrap(), "(h1,-,d)");
    assert_eq!(members("c2"), None, "its source serves no netgroups");
    assert_eq!(members("c3").unwrap(), "(y,-,)", "a real netgroup wins");
    assert_eq!(*edition.skipped, []);
}

#[test]
fn a_name_cannot_become_a_wildcard_or_another_member() {
    let edition = edition(&[
        row("n1", &["externalHost=ok  a,,)(b"]),
        row("n2", &["externalHost=ok", "nisDomainName=)(,,"]),
    ]);
    assert_eq!(members(&edition, "n1").unwrap(), ["(ok,-,)"]);
    assert_eq!(members(&edition, "n2").unwrap(), [""; 0]);
    assert_eq!(edition.skipped.len(), 3);
}

#[test]
fn too_many_pairs_are_listed_apart() {
    let names = |letter| Vec::from_iter((0..400).map(|number| format!("{letter}{number}")));
    let mut rows = Vec::from_iter(names('u').iter().map(|dn| row(dn, &[])));
    let attributes = vec![("memberUser", names('u')), ("externalHost", names('x'))];
    rows.push(("n1".into(), attributes));
    let edition = edition(&rows);
    assert_eq!(members(&edition, "n1").unwrap().len(), 800);
    assert!(edition.skipped[0].reason.contains("listed apart"));
}

#[test]
fn only_an_account_that_a_netgroup_holds_has_it_written_again() {
    let rows = [
        row("u1", &[]),
        row("u2", &[]),
        row("g1", &["member=g2"]),
        row("g2", &["member=u1"]),
        row("g3", &["member=u1 u2"]),
        row("n1", &["memberUser=g1"]),
    ];
    let is_reached = |old: usize, new: Row| {
        let (before, after) = (entries([&rows[old]]), entries([&new]));
        let [before, after] = [&before, &after].map(|it| Vec::from_iter(it.packed()));
        super::is_reached(&entries(&rows), &before, &after)
    };
    assert!(is_reached(0, row("u1", &["cn=other"])));
    assert!(is_reached(3, row("g2", &["member=u2"])));
    assert!(!is_reached(0, row("u1", &["shell=/bin/zsh"])));
    assert!(!is_reached(1, row("u2", &["cn=other"])));
    assert!(!is_reached(4, row("g3", &["member=g1"])));
}

/// A DN, and the row that is put there or `None` for a deletion.
fn change() -> impl Strategy<Value = (String, Option<Row>)> {
    let dns = |pattern: &'static str| vec(pattern, 0..3);
    let values = (
        dns("[ug][1-3]"),
        dns("[hc][1-3]"),
        dns("n[1-3]"),
        "[a-c,]",
        "[nc][1-4]",
    );
    ("[ughcn][1-3]", prop::option::weighted(0.8, values)).prop_map(|(dn, values)| {
        let attributes = values.map(|(accounts, hosts, nested, word, name)| match &dn[..1] {
            "u" => vec![("cn", vec![word])],
            "g" => vec![("member", accounts)],
            "c" => vec![("member", hosts), ("nisDomainName", vec![word])],
            "n" => vec![
                ("cn", vec![name]),
                ("memberUser", accounts),
                ("memberHost", hosts),
                ("member", nested),
            ],
            _ => Vec::new(),
        });
        (dn.clone(), attributes.map(|attributes| (dn, attributes)))
    })
}

#[test]
fn an_update_gives_the_netgroups_of_a_full_build() {
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 100,
        ..Default::default()
    };
    let rules = Rules::default();
    proptest!(config, |(changes in vec(change(), 1..60))| {
        let mut rows = BTreeMap::new();
        let mut built = build(&Entries::default(), &rules).unwrap();
        for (dn, row) in changes {
            let removed = entries(&rows.remove(&dn));
            let put = entries(&row);
            rows.extend(row.map(|row| (dn, row)));
            let mut all = entries(rows.values());
            let oracle = build(&all, &rules).unwrap().edition;
            all.update_index();
            let (next, delta) = update(&built, &all, &removed, &put, &rules).unwrap();
            prop_assert!(next.edition.serves_the_same(&oracle));
            prop_assert_eq!(&next.edition.skipped, &oracle.skipped);
            prop_assert_eq!(delta, Delta::between(&built.edition, &oracle));
            built = next;
        }
    });
}
