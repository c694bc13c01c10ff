use std::io::Seek;
use std::time::Instant;

use nsswarm_core::config::Config;
use nsswarm_core::replica::Replica;
use nsswarm_proto::snapshot::HEADER_SIZE;

use super::entries_file::Stored;
use super::*;

const CONFIG: &str =
    "[source]\nkind = 'files'\ndirectory = '/srv/accounts'\n[accounts]\nshadow = true\n";
const ENTRIES_1: &[u8] = include_bytes!("fixtures/entries-1");
const ENTRIES_2: &[u8] = include_bytes!("fixtures/entries-2");

fn hashes() -> Hashes {
    hashes_in(&Payload::new(include_bytes!("fixtures/hashes-1")[HEADER_SIZE..].into()).unwrap())
}

/// The replica that a start makes of these files, and the id of the snapshot that was stored with them.
fn resumed(entries: &[u8], state: &[u8]) -> (Replica, nsswarm_core::payload::PayloadId) {
    let Stored {
        snapshot,
        mut basis,
        ..
    } = entries_file::decode(entries).unwrap();
    basis.entries = basis.entries.completed(&hashes(), None);
    let saved = Saved {
        edition: None,
        basis: Some(basis),
        state: state_file::decode(state).unwrap(),
    };
    (
        Replica::new(
            &Config::parse(CONFIG).unwrap(),
            saved,
            Instant::now(),
            Vec::with_capacity,
        ),
        snapshot,
    )
}

#[test]
fn a_durable_folder_of_format_1_opens_whole_and_keeps_its_guard() {
    assert_eq!(
        hashes(),
        Hashes::from([(b"passwd: ana".into(), b"$6$made$up".into())])
    );
    let (replica, stored_id) = resumed(ENTRIES_1, include_bytes!("fixtures/state-1.json"));
    let edition = replica.edition().unwrap();
    assert_eq!(edition.snapshot.id, stored_id);
    assert_eq!(edition.skipped.len(), 1);
    assert!(
        replica
            .refusal()
            .unwrap()
            .starts_with("groups would shrink")
    );
    let state = replica.saved().state;
    assert_eq!(state.baseline, Some(edition.counts));
    assert!(state.checked.is_some());
    assert_eq!(state.fetched, None, "who may log in is yet to be fetched");
}

#[test]
fn a_durable_folder_of_format_2_opens_whole_and_keeps_its_guard() {
    let (replica, _) = resumed(ENTRIES_2, include_bytes!("fixtures/state-2.json"));
    let counts: Vec<_> = replica
        .edition()
        .unwrap()
        .counts
        .iter()
        .filter(|&(_, count)| count > 0)
        .map(|(kind, count)| (kind.name, count))
        .collect();
    let expected = [
        ("users", 1),
        ("groups", 1),
        ("memberships", 2),
        ("shadow", 1),
        ("netgroups", 1),
    ];
    assert_eq!(counts[..5], expected);
    assert!(counts.contains(&("passwords", 1)));
    assert!(
        replica
            .refusal()
            .unwrap()
            .starts_with("groups would shrink")
    );
    assert!(replica.saved().state.baseline.is_some());
}

#[test]
fn what_is_written_reads_back_and_holds_no_hash() {
    let mut stored = entries_file::decode(ENTRIES_1).unwrap();
    stored.basis.entries = stored.basis.entries.completed(&hashes(), None);
    let mut file = tempfile::tempfile().unwrap();
    entries_file::write(&stored, &file).unwrap();
    let mut bytes = Vec::new();
    file.rewind().unwrap();
    file.read_to_end(&mut bytes).unwrap();
    assert!(!bytes.windows(3).any(|bytes| bytes == b"$6$"));
    let read = entries_file::decode(&bytes).unwrap();
    assert_eq!(read.snapshot, stored.snapshot);
    assert!(read.basis.entries.iter().eq(stored.basis.entries.iter()));
}

#[test]
fn damaged_entries_are_refused() {
    for sample in [ENTRIES_1, ENTRIES_2] {
        for at in 0..sample.len() {
            let mut bytes = sample.to_vec();
            bytes[at] ^= 1;
            assert!(entries_file::decode(&bytes).is_err());
            assert!(entries_file::decode(&sample[..at]).is_err());
        }
    }
}
