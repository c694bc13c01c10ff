//! Each old format by itself. `tests/tests/release` opens whole folders through the program.

use nsswarm_core::config::Config;
use nsswarm_core::entries::Hashes;
use nsswarm_core::kinds::passwords::hashes_in;
use nsswarm_core::{Payload, Pipeline, Replica, StoredSource};
use nsswarm_proto::snapshot::HEADER_SIZE;

use super::*;

const CONFIG: &str =
    "[source]\nkind = 'files'\ndirectory = '/srv/accounts'\n[accounts]\nshadow = true\n";

fn sample(name: &str) -> Vec<u8> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/formats");
    std::fs::read(format!("{folder}/{name}")).unwrap()
}

fn hashes() -> Hashes {
    hashes_in(
        &Payload::new(sample("hashes-1")[HEADER_SIZE..].into()).unwrap(),
        nsswarm_core::SourceId::FIRST,
    )
}

/// The pipeline that goes on from these files.
fn resumed(entries: &str, state: &str) -> Pipeline {
    let (preamble, entries) = entries::decode(&sample(entries)).unwrap();
    let state = state::decode(&sample(state)).unwrap();
    let stored = StoredSource {
        progress: Progress {
            settings: state.settings,
            logins: preamble.logins(),
            has_baseline: state.baseline.is_some(),
            implausible: state.hold.map(|hold| hold.cause),
            ..Progress::default()
        },
        replica: Some(Replica::from(entries).with_hashes(&hashes())),
    };
    let config = Config::parse(CONFIG).unwrap();
    Pipeline::new(&config, vec![stored], None, Vec::new())
}

fn assert_holds(pipeline: &Pipeline) {
    let status = pipeline.statuses().remove(0);
    assert!(status.refusal.unwrap().starts_with("groups would shrink"));
    assert!(status.can_update);
}

#[test]
fn entries_of_format_1_give_the_snapshot_that_was_stored_and_keep_the_guard() {
    let expected = Hashes::from([(b"passwd: ana".into(), b"$6$made$up".into())]);
    assert_eq!(hashes(), expected);
    let pipeline = resumed("entries-1", "state-1.json");
    let edition = pipeline.edition().unwrap();
    let (stored, _) = entries::decode(&sample("entries-1")).unwrap();
    assert_eq!(
        in_old_layout(edition, false).unwrap().snapshot.id,
        stored.snapshot
    );
    assert_eq!(edition.skipped.len(), 1);
    assert_holds(&pipeline);
}

#[test]
fn entries_of_format_2_give_every_record_and_keep_the_guard() {
    let pipeline = resumed("entries-2", "state-2.json");
    let counts = pipeline.edition().unwrap().counts.iter();
    let counts = Vec::from_iter(counts);
    let expected = [
        ("users", 1),
        ("groups", 1),
        ("memberships", 2),
        ("netgroups", 1),
        ("passwords", 1),
    ];
    for count in expected {
        assert!(counts.contains(&count), "{counts:?}");
    }
    assert_holds(&pipeline);
}

#[test]
fn damaged_entries_are_refused() {
    for sample in ["entries-1", "entries-2"].map(sample) {
        for at in 0..sample.len() {
            let mut bytes = sample.clone();
            bytes[at] ^= 1;
            assert!(entries::decode(&bytes).is_err());
            assert!(entries::decode(&sample[..at]).is_err());
        }
    }
}

#[test]
fn steering_is_read_as_written_and_as_an_editor_saves_it() {
    let text = String::from_utf8(sample("steering-1")).unwrap();
    let steering = steering::decode(text.as_bytes()).unwrap();
    assert_eq!(steering.blocks, [&b"ana"[..], b"bo b"]);
    let pin = steering.pin.as_ref().unwrap();
    assert!(pin.as_str().starts_with("5b1f0c7e"));
    let edited = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(steering::decode(edited.as_bytes()).unwrap(), steering);
}

#[test]
fn steering_that_is_cut_or_has_a_stray_line_is_refused() {
    let file = sample("steering-1");
    assert!(steering::decode(&file[..file.len() - 3]).is_err());
    assert!(steering::decode(b"nsswarm steering 2\nblock ana\n").is_err());
    let error = steering::decode(b"nsswarm steering 1\nblock ana\nbob\n").unwrap_err();
    assert!(error.to_string().contains("line 3"), "{error}");
}

#[test]
fn a_history_of_format_1_is_read_up_to_what_a_crash_left() {
    let file = sample("history-1");
    let entries = history::parse(&file);
    let changes = entries[1].changes().unwrap();
    let lines = Vec::from_iter(changes.iter().map(ToString::to_string));
    let expected = [
        "added user ana: uid 1003; gid 100; gecos ; home /; shell /bin/sh; groups +staff",
        "removed user u0: uid was 1000; gid was 100; gecos was ; home was /; shell was /bin/sh",
        "changed group staff: members +ana",
    ];
    assert_eq!(lines, expected);
    let after_crash = history::parse(&file[..file.len() - 3]);
    assert_eq!(after_crash.len(), entries.len() - 1);
}
