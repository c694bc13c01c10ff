//! The store on real SQLite. The simulation covers failing disks and power cuts.

use std::fs;
use std::path::Path;

use nsswarm_core::{Delta, Moment, Payload, Sidecars, Uptime};
use nsswarm_proto::snapshot::Writer;

use super::*;

fn store_in(folder: &Path) -> Store {
    let database = Sqlite::new(&folder.join("store.db"));
    Store::new(Box::new(database), Box::new(DiskFolder::private(folder)))
}

fn edition(members: usize) -> Edition {
    let members = Vec::from_iter((0..members).map(|number| format!("user{number}")));
    let mut writer = Writer::default();
    writer.group(
        b"staff",
        500,
        &Vec::from_iter(members.iter().map(String::as_bytes)),
    );
    let snapshot = Payload::new(writer.finish().unwrap()).unwrap();
    Edition::new(Arc::new(snapshot), Sidecars::new())
}

/// Commit number `sequence`, whose edition has as many members, and which blocks ana from 3 on.
fn commit(sequence: u64) -> Commit {
    let earlier = edition(sequence as usize - 1);
    let latest = edition(sequence as usize);
    let now = Moment {
        wall: std::time::UNIX_EPOCH,
        uptime: Uptime(0),
    };
    let entry = HistoryEntry::new(
        Some(&earlier),
        &Delta::between(&earlier, &latest),
        Default::default(),
        &latest,
        now,
    );
    let mut contents = Contents {
        sequence,
        latest: Some(latest),
        ..Contents::default()
    };
    if sequence >= 3 {
        contents
            .state
            .blocks
            .block(nsswarm_core::Block::undated(b"ana", None));
    }
    let entry = LogEntry {
        sequence,
        history: Some(entry.to_stored()),
        replicas: None,
    };
    Commit {
        contents,
        log: vec![Arc::new(entry)],
        needs_checkpoint: false,
    }
}

fn filled(folder: &Path) -> Store {
    let mut store = store_in(folder);
    for sequence in 1..=4 {
        store.commit(&commit(sequence)).unwrap();
    }
    store
}

fn latest_id(opened: &Opened) -> Option<String> {
    opened
        .contents
        .latest
        .as_ref()
        .map(|latest| latest.id().to_string())
}

#[test]
fn commits_are_replayed_onto_the_checkpoint() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = filled(folder.path());
    assert_eq!(store.files.names().len(), 1);
    let opened = store_in(folder.path()).open();
    assert_eq!(latest_id(&opened), Some(edition(4).id().to_string()));
    assert!(opened.contents.state.blocks.iter().count() == 1 && !opened.is_copy);
    assert_eq!(store.history().unwrap().len(), 4);
}

#[test]
fn no_damage_gives_an_older_state_in_silence() {
    let folder = tempfile::tempdir().unwrap();
    filled(folder.path());
    let path = folder.path().join("store.db");
    let whole = fs::read(&path).unwrap();
    let used = (0..whole.len()).filter(|&at| whole[at] != 0).step_by(7);
    let flipped = used.map(|at| {
        let mut bytes = whole.clone();
        bytes[at] ^= 4;
        bytes
    });
    let cut = (0..whole.len())
        .step_by(1000)
        .map(|size| whole[..size].to_vec());
    let mut losses = 0;
    for damaged in flipped.chain(cut) {
        fs::write(&path, damaged).unwrap();
        let opened = store_in(folder.path()).open();
        let state = &opened.contents.state;
        assert!(state.loss.is_some() || state.blocks.iter().count() == 1);
        assert!(latest_id(&opened).is_none_or(|id| id == edition(4).id().as_str()));
        losses += usize::from(state.loss.is_some());
    }
    assert!(losses > 10);
}

#[test]
fn a_running_store_mends_a_folder_that_was_emptied_or_damaged() {
    let harms: [fn(&Path); 2] = [
        |folder| fs::remove_dir_all(folder).unwrap(),
        |folder| fs::write(folder.join("store.db"), [7; 5000]).unwrap(),
    ];
    for harm in harms {
        let folder = tempfile::tempdir().unwrap();
        let mut store = filled(folder.path());
        harm(folder.path());
        store.commit(&commit(5)).unwrap();
        let opened = store_in(folder.path()).open();
        assert_eq!(latest_id(&opened), Some(edition(5).id().to_string()));
        assert_eq!(opened.contents.state, commit(5).contents.state);
    }
}

#[test]
fn a_copy_of_the_database_is_known_for_one() {
    let folder = tempfile::tempdir().unwrap();
    filled(folder.path());
    let [path, copy] = ["store.db", "copy"].map(|name| folder.path().join(name));
    fs::copy(&path, &copy).unwrap();
    fs::rename(&copy, &path).unwrap();
    assert!(store_in(folder.path()).open().is_copy);
}

#[test]
fn the_history_is_bounded_and_keeps_its_newest_entries() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = store_in(folder.path());
    for sequence in 1..=8 {
        let mut commit = commit(sequence);
        commit.log = vec![Arc::new(LogEntry {
            sequence,
            history: Some(vec![0; 3 << 20]),
            replicas: None,
        })];
        if store.commit(&commit).unwrap() {
            store.checkpoint(commit.contents).unwrap();
        }
    }
    store.checkpoint(commit(8).contents).unwrap();
    let rows = store.database.rows(Table::History, 0).unwrap();
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| row.sequence)),
        [4, 5, 6, 7, 8]
    );
}
