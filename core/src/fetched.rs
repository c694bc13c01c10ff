//! What a source answers.

use std::collections::BTreeMap;

use super::entries::{Entries, Entry, Hashes};
use super::failure::Failure;

/// The most that one fetch may hold, and the most for one entry. A million users take about a fifth
/// of the first, and a group of 200,000 DNs a third of the second.
pub const MAX_FETCH_BYTES: usize = 1 << 30;
pub const MAX_ENTRY_BYTES: usize = 64 << 20;

/// How far a source's data has come, in terms that two heads can compare key by key even if they
/// read different replicas of the directory. Larger is later. Keys are short and hold no
/// whitespace.
pub type SyncPosition = BTreeMap<String, u64>;

pub enum Update {
    /// Nothing has changed, or nothing was found.
    None,
    /// Entries that are new or may have changed, and entries that are gone.
    Some(Fetched),
    /// The whole directory. An entry that it lacks is gone.
    Full(Fetched),
}

/// Which of the deletions before an incremental sync it has found.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Coverage {
    #[default]
    Complete,
    /// Those that change notifications have named, which is all while the node stays in touch.
    Notified,
    /// Others may have been missed.
    Partial,
}

#[derive(Clone, Default)]
pub struct Fetched {
    pub entries: Entries,
    /// Only with `shadow = true`.
    pub hashes: Hashes,
    /// The keys of entries that the server was seen not to have.
    pub deleted: Vec<Vec<u8>>,
    /// Whether the server itself told of every entry that is gone, by a notice or a tombstone.
    /// Entries that are only missing from a listing may be hidden instead.
    pub tells_of_deletions: bool,
    pub coverage: Coverage,
    /// The next `Known::sync_cookie`; `None` keeps the present one.
    pub sync_cookie: Option<String>,
    /// Referrals that were met and not followed.
    pub referrals: u64,
    /// What an admin should know of a full fetch. It is shown until the next one.
    pub warnings: Vec<String>,
    /// The database that answered, where that is not simply the one at the server's address.
    pub server: String,
    /// The server is known to have been restored from a backup, so that its older copies are the
    /// right ones.
    pub restored: bool,
}

impl Fetched {
    /// Adds an entry, within the limits on size.
    pub fn push(&mut self, entry: &Entry) -> Result<(), Failure> {
        let before = self.entries.size();
        self.entries.push(entry);
        if self.entries.size() - before > MAX_ENTRY_BYTES {
            let origin = crate::text::printable(entry.origin);
            let limit = MAX_ENTRY_BYTES >> 20;
            return Err(Failure::rejected(format!(
                "{origin} is over the limit of {limit} MiB for an entry; split it"
            )));
        }
        if self.entries.size() > MAX_FETCH_BYTES {
            let limit = MAX_FETCH_BYTES >> 20;
            return Err(Failure::rejected(format!(
                "the directory is over the limit of {limit} MiB; fetch less of it"
            )));
        }
        Ok(())
    }
}
