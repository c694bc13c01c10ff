use nsswarm_proto::Section;
use nsswarm_proto::snapshot::Writer;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::edition::Sidecars;

fn edition(writer: Writer) -> Edition {
    let snapshot = Payload::of(&writer).unwrap();
    Edition::new(Arc::new(snapshot), Sidecars::new())
}

fn with_group(members: &[String]) -> Edition {
    let mut writer = Writer::default();
    let members = Vec::from_iter(members.iter().map(String::as_bytes));
    let part = writer.group(b"everyone", 500, &members);
    writer.alias(b"all", part);
    edition(writer)
}

/// Records in any order, with shared ids and aliases, and with or without a section.
fn any_edition() -> impl Strategy<Value = Edition> {
    let groups = vec((1..8_u32, 0..3_u8, any::<bool>(), vec(0..6_u8, 0..6)), 0..8);
    let logins = prop::option::of(vec((1..8_u32, 0..3_u8), 0..5));
    (any::<bool>(), groups, logins).prop_map(|(folds_case, groups, logins)| {
        let mut writer = Writer::new(folds_case);
        for (gid, name, has_alias, members) in groups {
            let name = format!("g{gid}-{name}");
            let members = Vec::from_iter(members.iter().map(|number| [b'a' + number]));
            let members = Vec::from_iter(members.iter().map(|member| &member[..]));
            let part = writer.group(name.as_bytes(), gid, &members);
            if has_alias {
                writer.alias(format!("alias-{name}").as_bytes(), part);
            }
            writer.member(name.as_bytes(), gid % 3, &[gid, members.len() as u32]);
        }
        if let Some(logins) = logins {
            writer.declare(Section::Permits);
            for (id, flags) in logins {
                writer.record(Section::Permits, format!("u{id}").as_bytes(), id, &[flags]);
            }
        }
        edition(writer)
    })
}

fn applied(old: &Edition, deltas: &[Delta]) -> Result<String, Mismatch> {
    Delta::apply(old, deltas).map(|edition| edition.id().to_string())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn deltas_apply_invert_and_join_for_any_payloads(a in any_edition(), b in any_edition(), c in any_edition()) {
        let first = Delta::between(&a, &b);
        let second = Delta::between(&b, &c);
        let both = [first.clone(), second.clone()];
        prop_assert_eq!(applied(&a, &both), Ok(c.id().to_string()));

        let undo = [second.inverse(), first.inverse()];
        prop_assert_eq!(applied(&c, &undo), Ok(a.id().to_string()));

        let steps = both.clone().map(Delta::into_steps).concat();
        prop_assert_eq!(Delta::joined(&a, &c, &steps), Delta::between(&a, &c));

        // On other records they fail, or give the edition that they name.
        prop_assert!(applied(&b, &both).ok().is_none_or(|id| id == c.id().to_string()));
    }
}

#[test]
fn a_delta_holds_single_members_of_a_large_group() {
    let mut members = Vec::from_iter((0..30_000).map(|number| format!("user{number}")));
    let old = with_group(&members);
    members.remove(7);
    members.insert(20_000, "newcomer".into());
    let new = with_group(&members);
    let delta = Delta::between(&old, &new);
    assert!(delta.size() < 300, "{} bytes", delta.size());
    assert_eq!(applied(&old, &[delta]), Ok(new.id().to_string()));
}

#[test]
fn a_trail_forgets_its_oldest_deltas_and_still_gives_any_delta() {
    let members = Vec::from_iter((0..100).map(|number| format!("user{number}")));
    let editions = Vec::from_iter((0..100).map(|count| with_group(&members[..count])));
    let mut trail = Trail::default();
    for pair in editions.windows(2) {
        trail.push(Arc::new(Delta::between(&pair[0], &pair[1])));
    }
    assert_eq!(trail.deltas.len(), Trail::MOST_DELTAS);
    let last = &editions[99];
    for start in [0, 90, 98] {
        let delta = trail.delta(None, &editions[start].snapshot, &last.snapshot);
        let result = applied(&editions[start], &[Delta(vec![delta])]);
        assert_eq!(result, Ok(last.id().to_string()));
    }
}
