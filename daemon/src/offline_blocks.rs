//! The blocks that `nsswarm block` gives while no daemon answers.
//!
//! The command puts them into the access files itself, and leaves them in both folders: in the
//! durable one for the next daemon, and in the live one for a daemon that was only frozen. The files
//! may stay, since merging an ended block changes nothing.

use std::fs::File;
use std::path::Path;

use anyhow::Context;
use nsswarm_core::access::{CompiledAccess, Stops};
use nsswarm_core::{Block, Blocks, Payload, paths};
use nsswarm_host::access;
use nsswarm_host::layers::KnownFiles;

use crate::folder::{DiskFolder, Folder, one_piece};

const FILE: &str = "blocks.json";

/// Those in the live folder or in the durable one.
pub(crate) fn read(folder: &Path) -> Blocks {
    let read = || {
        let bytes = DiskFolder::private(folder).read(FILE)?;
        anyhow::Ok(bytes.as_deref().map(Blocks::from_json).transpose()?)
    };
    read()
        .unwrap_or_else(|error| {
            tracing::warn!(
                "cannot use {}: {error:#}; repeat its blocks, and remove it",
                folder.join(FILE).display()
            );
            None
        })
        .unwrap_or_default()
}

/// Puts a block in force, and stores it. `known` are the node's blocks and unblocks so far.
pub(crate) fn add(
    block: Block,
    mut known: Blocks,
    snapshot: Option<&Payload>,
) -> anyhow::Result<()> {
    let folders = [paths::live_folder(), paths::durable_folder()];
    // Two commands at once must not lose each other's block.
    let turn = File::open(paths::durable_folder());
    let _turn = turn.and_then(|folder| folder.lock().map(|()| folder));
    for folder in folders {
        known.merge(&read(folder));
    }
    known.block(block);

    let mut result = Ok(());
    if let Some(file) = access::read() {
        let stops = Stops {
            blocks: known.clone(),
            deadline: None,
        };
        let compiled = CompiledAccess::of(file, snapshot, &stops, access::now());
        let written = access::write(&compiled.payloads, &mut KnownFiles::default());
        result = written.context("it is not in force: cannot write the access files");
    } else if paths::access_files().iter().any(|path| path.exists()) {
        result = Err(anyhow::anyhow!(
            "it is not in force until the daemon starts: the access files cannot be used"
        ));
    }
    for folder in folders {
        let written = DiskFolder::private(folder).write(FILE, one_piece(&known.to_json()));
        let failure = || format!("it is not stored: cannot write to {}", folder.display());
        result = result.and(written.with_context(failure));
    }
    result
}
