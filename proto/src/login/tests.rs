use alloc::vec::Vec;

use super::Refusal::*;
use super::Verdict::*;
use super::*;
use crate::snapshot::{NewUser, Writer};

const TODAY: i64 = 20_000;
const NOW: u64 = TODAY as u64 * SECONDS_IN_A_DAY + 100;

/// ana, also called anna, has staff as her primary group and is in hpc. bob has only staff.
fn accounts() -> Writer {
    let mut writer = Writer::new(true);
    for (name, uid) in [(b"bob", 5002), (b"ana", 5001)] {
        writer.user(&NewUser {
            name,
            shadowed: false,
            uid,
            gid: 5000,
            gecos: b"",
            home: b"/",
            shell: b"",
        });
    }
    writer.alias(b"anna", Table::Users.into());
    writer.group(b"staff", 5000, &[]);
    writer.group(b"hpc", 6000, &[]);
    writer.member(b"ana", &[6000]);
    writer
}

fn with_rules(mut writer: Writer, rules: &[Rule]) -> Vec<u8> {
    writer.declare(Section::Logins);
    writer.declare(Section::Access);
    for rule in rules {
        rule.write(&mut writer);
    }
    writer.finish().unwrap()
}

fn judge(snapshot: &[u8], node_rules: &[Rule], name: &str) -> Verdict {
    let node = with_rules(Writer::default(), node_rules);
    let node = Snapshot::open(&node).unwrap();
    verdict(
        Snapshot::open(snapshot).unwrap(),
        Some(node),
        name.as_bytes(),
        NOW,
    )
}

#[test]
fn a_denial_wins_and_either_allow_list_admits() {
    use Rule::*;
    let cases: [(&[Rule], Verdict, Verdict); 10] = [
        (&[], Admitted, Admitted),
        (&[AllowUser(b"ANNA")], Admitted, Refused(NotAllowed)),
        (&[AllowGroup(b"hpc")], Admitted, Refused(NotAllowed)),
        (&[AllowGroup(b"hpc"), AllowUser(b"bob")], Admitted, Admitted),
        (
            &[AllowGroup(b"gone")],
            Refused(NotAllowed),
            Refused(NotAllowed),
        ),
        (
            &[AllowGroup(b"staff"), DenyUser(b"anna")],
            Refused(DeniedUser),
            Admitted,
        ),
        (
            &[AllowUser(b"ana"), DenyGroup(b"staff")],
            Refused(DeniedGroup),
            Refused(DeniedGroup),
        ),
        (&[BlockUser(b"bob")], Admitted, Refused(Blocked)),
        (&[Deadline(NOW + 1)], Admitted, Admitted),
        (&[Deadline(NOW)], Refused(TooOld), Refused(TooOld)),
    ];
    let open = with_rules(accounts(), &[]);
    for (rules, ana, bob) in cases {
        let bound = with_rules(accounts(), rules);
        for (name, expected) in [("ana", ana), ("Anna", ana), ("bob", bob), ("eve", Unknown)] {
            assert_eq!(
                judge(&bound, &[], name),
                expected,
                "{name} under the head's {rules:?}"
            );
            assert_eq!(
                judge(&open, rules, name),
                expected,
                "{name} under the node's {rules:?}"
            );
        }
    }
}

#[test]
fn a_node_cannot_widen_what_its_head_allows() {
    let snapshot = with_rules(accounts(), &[Rule::AllowUser(b"ana")]);
    for name in ["ana", "bob"] {
        assert_eq!(
            judge(&snapshot, &[Rule::AllowUser(b"bob")], name),
            Refused(NotAllowed)
        );
    }
}

#[test]
fn the_directorys_bars_hold_for_their_time_under_every_name() {
    let none = AccountFlags::default();
    for (bars, expected) in [
        (
            AccountFlags {
                disabled: true,
                ..none
            },
            Refused(Disabled),
        ),
        (
            AccountFlags {
                filtered_out: true,
                ..none
            },
            Refused(FilteredOut),
        ),
        (
            AccountFlags {
                locked_until: Some(NOW + 1),
                ..none
            },
            Refused(Locked),
        ),
        (
            AccountFlags {
                locked_until: Some(NOW),
                ..none
            },
            Admitted,
        ),
        (
            AccountFlags {
                expires: Some(NOW),
                ..none
            },
            Refused(Expired),
        ),
        (
            AccountFlags {
                expires: Some(0),
                ..none
            },
            Refused(Expired),
        ),
        (
            AccountFlags {
                expires: Some(NOW + 1),
                ..none
            },
            Admitted,
        ),
    ] {
        let mut writer = accounts();
        bars.write(b"ana", 5001, &mut writer);
        let snapshot = with_rules(writer, &[]);
        assert_eq!(judge(&snapshot, &[], "ANNA"), expected, "{bars:?}");
        assert_eq!(judge(&snapshot, &[], "bob"), Admitted);
    }
}

#[test]
fn a_shadow_record_expires_at_the_start_of_its_day() {
    for (day, expected) in [
        (-1, Admitted),
        (TODAY + 1, Admitted),
        (TODAY, Refused(Expired)),
        (0, Refused(Expired)),
    ] {
        let mut writer = accounts();
        writer.shadow(b"ana", 5001, b"*", [-1, -1, -1, -1, -1, day, -1], b"");
        assert_eq!(
            judge(&with_rules(writer, &[]), &[], "ana"),
            expected,
            "day {day}"
        );
    }
}

#[test]
fn missing_or_unknown_login_data_refuses() {
    assert_eq!(
        judge(&accounts().finish().unwrap(), &[], "ana"),
        Refused(NoData)
    );
    for section in [Section::Logins, Section::Access] {
        let mut writer = accounts();
        writer.record(section, b"ana", 64, &[64; 24]);
        assert_eq!(judge(&with_rules(writer, &[]), &[], "ana"), Refused(NoData));
    }
    let snapshot = with_rules(accounts(), &[]);
    assert_eq!(
        verdict(Snapshot::open(&snapshot).unwrap(), None, b"ana", NOW),
        Refused(NoData)
    );
}
