//! The snapshot file that the module maps.

use std::fs;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;

use nsswarm_proto::snapshot::{HEADER_SIZE, Settings};

use super::{Draft, retired};
use crate::cache::Generation;
use crate::paths;

/// Makes the live file this generation, unless it already is. Readers move to it on their next call.
pub fn publish(generation: &Generation, settings: Settings) -> io::Result<()> {
    let header = super::header(generation, settings);
    if !is_live(header.bytes(), generation.payload().len()) {
        super::make_folder(paths::live_folder())?;
        let write = || Draft::write(paths::live_snapshot(), super::PUBLIC, &[header.bytes(), generation.payload()]);
        let draft = write().or_else(|_| {
            retired::sweep(0);
            write()
        });
        let draft = draft?.owned()?;
        retired::remember_live();
        draft.commit()?;
    }
    retired::sweep(retired::KEEP_AT_MOST);
    Ok(())
}

/// Sends readers to the socket.
pub fn withdraw() -> io::Result<()> {
    retired::remember_live();
    if paths::live_snapshot().exists() {
        fs::remove_file(paths::live_snapshot())?;
    }
    retired::sweep(retired::KEEP_AT_MOST);
    Ok(())
}

/// Whether the module would take the live file, and find this header in it.
fn is_live(header: &[u8], payload_size: usize) -> bool {
    let Ok(Some((mut file, size))) = super::open_trusted(paths::live_snapshot()) else { return false };
    let owner = |about: io::Result<fs::Metadata>| about.map(|about| about.uid()).ok();
    let mut start = [0; HEADER_SIZE];
    size == HEADER_SIZE + payload_size
        && owner(file.metadata()) == owner(fs::metadata(paths::live_folder()))
        && file.read_exact(&mut start).is_ok()
        && start == header
}
