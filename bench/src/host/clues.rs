//! Finds accounts to ask for on a host that does not enumerate them.

use std::collections::BTreeSet;
use std::fs::{self, DirEntry};
use std::os::unix::fs::MetadataExt;

use anyhow::Result;
use nix::unistd::{self, Group};
use serde::{Deserialize, Serialize};

use crate::probe::{Job, Task};

/// Entries read from any one folder.
const MOST_ENTRIES: usize = 20_000;
const MOST_GROUPS: usize = 8;

/// Runs in a probe, since `/home` may hang as well as the directory.
#[derive(Serialize, Deserialize)]
pub struct Gather;

/// Not every one of these need be an account.
#[derive(Default, Serialize, Deserialize)]
pub struct Clues {
    pub uids: BTreeSet<u32>,
    pub names: BTreeSet<String>,
    pub gids: BTreeSet<u32>,
}

impl Job for Gather {
    type Outcome = Clues;

    fn into_task(self) -> Task {
        Task::Gather(self)
    }

    fn perform(self) -> Result<Clues> {
        let mut clues = Clues::default();
        for owned in ["/proc", "/tmp", "/var/tmp"]
            .into_iter()
            .flat_map(entries)
            .flat_map(|entry| entry.metadata())
        {
            clues.uids.insert(owned.uid());
            clues.gids.insert(owned.gid());
        }
        // Only the names: looking at a home folder could make an automounter mount it.
        clues
            .names
            .extend(entries("/home").flat_map(|entry| entry.file_name().into_string()));
        for gid in unistd::getgroups()
            .unwrap_or_default()
            .into_iter()
            .take(MOST_GROUPS)
        {
            clues.gids.insert(gid.as_raw());
            clues.names.extend(
                Group::from_gid(gid)
                    .ok()
                    .flatten()
                    .into_iter()
                    .flat_map(|group| group.mem),
            );
        }
        Ok(clues)
    }
}

fn entries(folder: &str) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .take(MOST_ENTRIES)
}
