//! The file `entries`: the magic with the version, a BLAKE3 hash of the rest, a preamble in bincode, and the entries.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use bincode::config::standard;
use nsswarm_core::entries::Entries;
use nsswarm_core::payload::PayloadId;
use nsswarm_core::saved::{Basis, LoginFacts};

use super::entries_v1;

/// The version follows it, as one byte.
const MAGIC: &[u8; 15] = b"nsswarm entries";
const VERSION: u8 = 2;

pub struct Stored {
    /// The snapshot that was built from the basis.
    pub snapshot: PayloadId,
    /// The file of password hashes that goes with it, if there is one.
    pub hashes: Option<PayloadId>,
    pub basis: Basis,
}

#[derive(bincode::Encode, bincode::Decode)]
struct Preamble {
    snapshot: [u8; 32],
    hashes: Option<[u8; 32]>,
    sync_cookie: String,
    refused: Arc<Vec<u64>>,
    logins: LoginFacts,
}

/// Writes piece by piece into an empty file, so that the entries are never in memory twice.
pub fn write(stored: &Stored, mut file: &File) -> io::Result<()> {
    let preamble = Preamble {
        snapshot: stored.snapshot.into(),
        hashes: stored.hashes.map(PayloadId::into),
        sync_cookie: stored.basis.sync_cookie.clone(),
        refused: Arc::clone(&stored.basis.refused),
        logins: stored.basis.logins,
    };
    let preamble = bincode::encode_to_vec(preamble, standard()).map_err(io::Error::other)?;
    file.write_all(&[&MAGIC[..], &[VERSION], &[0; blake3::OUT_LEN]].concat())?;
    let mut hasher = blake3::Hasher::new();
    for piece in std::iter::once(preamble).chain(stored.basis.entries.to_stored()) {
        hasher.update(&piece);
        file.write_all(&piece)?;
    }
    file.write_all_at(hasher.finalize().as_bytes(), MAGIC.len() as u64 + 1)
}

pub fn decode(bytes: &[u8]) -> anyhow::Result<Stored> {
    let rest = bytes.strip_prefix(MAGIC).context("it is damaged")?;
    let (&version, rest) = rest.split_first().context("it is cut short")?;
    let (hash, body) = rest.split_first_chunk().context("it is cut short")?;
    ensure!(
        blake3::hash(body) == *hash,
        "it is damaged: its hash does not match"
    );
    match version {
        1 => entries_v1::decode(body),
        VERSION => decode_body(body),
        _ => bail!("it has format {version}, which this release does not know"),
    }
}

fn decode_body(body: &[u8]) -> anyhow::Result<Stored> {
    let (preamble, size): (Preamble, _) = bincode::decode_from_slice(body, standard())?;
    let entries = Entries::from_stored(&body[size..])
        .context("it has an entry that this release does not know")?;
    Ok(Stored {
        snapshot: preamble.snapshot.into(),
        hashes: preamble.hashes.map(PayloadId::from),
        basis: Basis {
            entries,
            sync_cookie: preamble.sync_cookie,
            refused: preamble.refused,
            logins: preamble.logins,
            is_outdated: false,
        },
    })
}
