use std::time::UNIX_EPOCH;

use super::*;
use crate::fetched::SyncPosition;

const DAY: u64 = 86_400;

/// A moment at which the wall clock shows `wall` seconds, after `uptime` seconds of running.
fn at(wall: u64, uptime: i64) -> Moment {
    Moment {
        wall: UNIX_EPOCH + Duration::from_secs(wall),
        uptime: Uptime(uptime * 1000),
    }
}

fn bundle(line: u64, number: u64, checked: Moment, content: &str) -> BundleInfo {
    BundleInfo {
        revision: Revision {
            line: LineId(line),
            number,
            follows: None,
            checked,
            position: SyncPosition::new(),
        },
        edition: EditionId::of(blake3::hash(content.as_bytes()), []),
        pinned: None,
        forced: None,
        is_bind_refused: false,
        leads: Default::default(),
    }
}

fn holding(info: BundleInfo) -> HeldBundle {
    let now = Moment {
        uptime: Uptime(0),
        ..info.revision.checked
    };
    HeldBundle::first(info, Blocks::default(), now)
}

fn admits(held: &HeldBundle, offered: &BundleInfo) -> bool {
    held.admit(offered, Uptime(0)).is_ok()
}

#[test]
fn within_a_line_the_number_decides_whatever_the_clock_did() {
    let held = holding(bundle(1, 10, at(DAY, 0), "a"));
    assert!(admits(&held, &bundle(1, 11, at(0, 60), "b")));
    assert!(!admits(&held, &bundle(1, 9, at(2 * DAY, 0), "b")));
}

#[test]
fn between_lines_the_sync_position_decides_and_else_the_signed_time() {
    let placed = |mut info: BundleInfo, position| {
        info.revision.position.insert("csn".into(), position);
        info
    };
    let held = holding(placed(bundle(1, 10, at(100, 0), "a"), 5));
    assert!(!admits(&held, &placed(bundle(2, 99, at(200, 0), "b"), 4)));
    assert!(admits(&held, &placed(bundle(2, 1, at(50, 0), "b"), 6)));
    assert!(admits(&held, &bundle(2, 1, at(200, 0), "b")));
    assert!(!admits(&held, &placed(bundle(2, 99, at(50, 0), "b"), 5)));
}

#[test]
fn a_rebuilt_head_goes_on_from_the_bundle_in_its_folder() {
    let mut rebuilt = bundle(2, 1, at(50, 0), "b");
    rebuilt.revision.follows = Some((LineId(1), 10));
    assert!(admits(&holding(bundle(1, 10, at(100, 0), "a")), &rebuilt));
    assert!(!admits(&holding(bundle(1, 11, at(100, 0), "a")), &rebuilt));
    assert!(!admits(&holding(rebuilt), &bundle(1, 10, at(100, 0), "a")));
}

#[test]
fn another_head_brings_no_edition_back_that_the_node_has_just_left() {
    let held = holding(bundle(1, 10, at(100, 0), "a"));
    let now = at(110, 10);
    let held = held.then(bundle(1, 11, now, "b"), Blocks::default(), now);
    let lagging = bundle(2, 1, at(120, 0), "a");
    assert!(held.admit(&lagging, at(120, 20).uptime).is_err());
    assert!(held.admit(&lagging, at(4000, 3900).uptime).is_ok());
    assert!(admits(&held, &bundle(1, 12, at(120, 20), "a")));
}

#[test]
fn the_age_follows_the_heads_checks_when_its_clock_is_stepped() {
    for stepped in [DAY + 60, 3 * DAY + 60] {
        let held = holding(bundle(1, 10, at(2 * DAY, 500), "a"));
        let now = at(2 * DAY + 65, 65);
        let held = held.then(bundle(1, 11, at(stepped, 560), "a"), Blocks::default(), now);
        assert_eq!(now.since(held.checked), Duration::from_secs(5));
    }
}

#[test]
fn a_bundle_from_the_future_ages_from_when_it_first_came() {
    let info = bundle(1, 10, at(DAY, 0), "a");
    let held = HeldBundle::first(info.clone(), Blocks::default(), at(100, 0));
    let held = held.then(info, Blocks::default(), at(DAY, DAY as i64 - 100));
    assert_eq!(held.checked, at(100, 0));
}
