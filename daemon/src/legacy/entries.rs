//! The file `entries`: the magic with the version, a BLAKE3 hash of the rest, and the body. In
//! version 2 that is a preamble in bincode, and the entries as a replica still stores them.

use anyhow::{Context, bail, ensure};
use nsswarm_core::entries::Entries;
use nsswarm_core::payload::PayloadId;
use nsswarm_core::pipeline::LoginFacts;

use super::entries_v1;

/// The version follows it, as one byte.
const MAGIC: &[u8; 15] = b"nsswarm entries";

pub(super) struct OldEntries {
    /// The snapshot that was served with them.
    pub snapshot: PayloadId,
    /// The file of password hashes that goes with them, if there is one.
    pub hashes: Option<PayloadId>,
    pub entries: Entries,
    pub sync_cookie: String,
    pub refused: Vec<u64>,
    pub logins: LoginFacts,
}

#[derive(bincode::Decode)]
struct Preamble {
    snapshot: [u8; 32],
    hashes: Option<[u8; 32]>,
    sync_cookie: String,
    refused: Vec<u64>,
    logins: u32,
}

pub(super) fn decode(bytes: &[u8]) -> anyhow::Result<OldEntries> {
    let rest = bytes.strip_prefix(MAGIC).context("it is damaged")?;
    let (&version, rest) = rest.split_first().context("it is cut short")?;
    let (hash, body) = rest.split_first_chunk().context("it is cut short")?;
    ensure!(
        blake3::hash(body) == *hash,
        "it is damaged: its hash does not match"
    );
    match version {
        1 => entries_v1::decode(body),
        2 => decode_v2(body),
        _ => bail!("it has format {version}, which this release does not know"),
    }
}

fn decode_v2(body: &[u8]) -> anyhow::Result<OldEntries> {
    let (preamble, size): (Preamble, _) =
        bincode::decode_from_slice(body, bincode::config::standard())?;
    let entries = Entries::from_stored(&body[size..]);
    Ok(OldEntries {
        snapshot: preamble.snapshot.into(),
        hashes: preamble.hashes.map(PayloadId::from),
        entries: entries.context("it has an entry that this release does not know")?,
        sync_cookie: preamble.sync_cookie,
        refused: preamble.refused,
        logins: match preamble.logins {
            1 => LoginFacts::Flags,
            2 => LoginFacts::FlagsAndFilter,
            _ => LoginFacts::None,
        },
    })
}
