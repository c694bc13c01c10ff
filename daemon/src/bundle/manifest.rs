//! The signed file that names the current snapshot.
//!
//! ```text
//! nsswarm-manifest 1
//! checked MILLISECONDS
//! payload FORMAT ID SIZE FILE-HASH FILE-SIZE [PATCH-HASH PATCH-SIZE]
//! annex NAME FORMAT ID SIZE FILE-HASH FILE-SIZE [PATCH-HASH PATCH-SIZE]
//! [bell]
//! [pinned EDITION]
//! signature BASE64
//! ```
//!
//! The signature covers all bytes before its line. A reader passes over lines and trailing words that it does not
//! know, so a later head may add some, and may list a payload for each of several formats.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use blake3::Hash;
use nsswarm_core::edition::Sidecar;
use nsswarm_core::failure::Failure;
use nsswarm_proto::snapshot::FORMAT;

use super::keys::{SigningKey, TrustedKeys};
use super::patch::Link;
use super::payload::PayloadFile;

pub const FILE_NAME: &str = "manifest";
pub const MAX_SIZE: usize = 16 << 10;

const MAGIC: &str = "nsswarm-manifest ";
const VERSION: u32 = 1;
const SIGNATURE: &str = "signature ";
/// The end of the year 9999, beyond which a time cannot be printed.
const LATEST: u64 = 253_402_300_799_999;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Manifest {
    /// When the head last found this snapshot current, in milliseconds since 1970.
    pub checked: u64,
    /// The files of the snapshot and of the sidecars.
    pub payloads: Vec<PayloadFile>,
    /// Whether the head holds a request until it has a newer manifest.
    pub has_bell: bool,
    /// The id of the edition that `nsswarm pin` keeps in force on the head.
    pub pinned: Option<String>,
}

pub fn milliseconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH)
        .map_or(0, |time| time.as_millis().min(LATEST.into()) as u64)
}

impl Manifest {
    pub fn time(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis(self.checked)
    }

    pub fn sign(&self, key: &SigningKey) -> String {
        let mut text = format!("{MAGIC}{VERSION}\nchecked {}\n", self.checked);
        for PayloadFile {
            sidecar,
            format,
            id,
            size,
            file_hash,
            file_size,
            patch,
        } in &self.payloads
        {
            match sidecar {
                None => text += "payload",
                Some(sidecar) => text += &format!("annex {}", sidecar.name()),
            }
            text += &format!(" {format} {id} {size} {file_hash} {file_size}");
            if let Some(link) = patch {
                text += &format!(" {} {}", Hash::from(link.hash), link.size);
            }
            text += "\n";
        }
        if self.has_bell {
            text += "bell\n";
        }
        if let Some(id) = &self.pinned {
            text += &format!("pinned {id}\n");
        }
        format!(
            "{text}{SIGNATURE}{}\n",
            BASE64_STANDARD.encode(key.sign(text.as_bytes()))
        )
    }

    pub fn verify(bytes: &[u8], keys: &TrustedKeys) -> Result<Self, Failure> {
        let (body, signature) = split(bytes).map_err(Failure::rejected)?;
        if !keys.verify(body.as_bytes(), &signature) {
            return Err(Failure::rejected(
                "the manifest's signature matches no trusted key: it was altered, or the head has another key; \
                 compare public_key_files with the head's .pub file",
            ));
        }
        parse_body(body)
    }

    /// Reads a manifest without checking its signature. The entry point for fuzzing.
    pub fn parse_unverified(bytes: &[u8]) -> Result<Self, Failure> {
        parse_body(split(bytes).map_err(Failure::rejected)?.0)
    }

    /// Whether the accounts or the pin have changed between two manifests. A change that was undone counts, since a node may have
    /// taken it. A new time, or a file that was packed anew, does not.
    pub fn has_changed_from(&self, other: &Self) -> bool {
        let content = |file: &PayloadFile| (file.sidecar, file.id, file.patch);
        let own = self.payloads.iter().map(content);
        self.pinned != other.pinned || own.ne(other.payloads.iter().map(content))
    }

    /// A sidecar, or with `None` the snapshot, if the bundle has it in the format that this version reads.
    pub fn file(&self, sidecar: Option<Sidecar>) -> Option<&PayloadFile> {
        self.payloads
            .iter()
            .find(|payload| payload.sidecar == sidecar && payload.format == FORMAT)
    }

    pub fn sidecar(&self, sidecar: Sidecar) -> Option<&PayloadFile> {
        self.file(Some(sidecar))
    }

    /// The snapshot, in the format that this version reads.
    pub fn payload(&self) -> Result<&PayloadFile, Failure> {
        self.file(None).ok_or_else(|| {
            let snapshots = self.payloads.iter().filter(|payload| payload.sidecar.is_none());
            let offered: Vec<_> = snapshots.map(|payload| payload.format).collect();
            Failure::rejected(format!(
                "the bundle has the snapshot format versions {offered:?}, and this node reads {FORMAT}; upgrade \
                 nsswarm on whichever of the head and this node is older"
            ))
        })
    }
}

/// The signed text and its signature.
fn split(bytes: &[u8]) -> Result<(&str, Vec<u8>), String> {
    let cut_short = || {
        "the manifest is cut short; copy it under another name and rename it into place".to_owned()
    };
    if MAGIC.as_bytes().starts_with(bytes) {
        return Err(cut_short());
    }
    let text = str::from_utf8(bytes)
        .ok()
        .filter(|text| text.starts_with(MAGIC) && text.len() <= MAX_SIZE);
    let text = text.ok_or(
        "what is served as the manifest is none; name the folder that the head publishes to",
    )?;
    let version = text[MAGIC.len()..]
        .split_once('\n')
        .ok_or_else(cut_short)?
        .0;
    if version.trim_end() != VERSION.to_string() {
        let version = nsswarm_core::text::printable(version);
        return Err(format!(
            "the manifest has the unknown version {version:.20}; upgrade nsswarm on this node"
        ));
    }
    let (body, last) =
        text.split_at(text.find(&format!("\n{SIGNATURE}")).ok_or_else(cut_short)? + 1);
    let signature = last[SIGNATURE.len()..]
        .split_once('\n')
        .ok_or_else(cut_short)?
        .0;
    Ok((body, BASE64_STANDARD.decode(signature).unwrap_or_default()))
}

fn parse_body(body: &str) -> Result<Manifest, Failure> {
    let malformed =
        || Failure::rejected("the manifest is malformed; run `nsswarm refresh` on the head");
    let mut checked = None;
    let mut payloads = Vec::new();
    let mut has_bell = false;
    let mut pinned = None;
    for line in body.lines() {
        match &line.split(' ').collect::<Vec<_>>()[..] {
            ["checked", time, ..] => checked = time.parse().ok().filter(|&time| time <= LATEST),
            ["payload", words @ ..] if words.len() >= 5 => {
                payloads.push(parse_file(None, words).ok_or_else(malformed)?)
            }
            ["annex", name, words @ ..] => {
                if let Some(sidecar) = Sidecar::ALL
                    .into_iter()
                    .find(|sidecar| sidecar.name() == *name)
                {
                    payloads.push(parse_file(Some(sidecar), words).ok_or_else(malformed)?);
                }
            }
            ["bell", ..] => has_bell = true,
            ["pinned", id, ..] if Hash::from_hex(id).is_ok() => pinned = Some((*id).to_owned()),
            _ => {}
        }
    }
    Ok(Manifest {
        checked: checked.ok_or_else(malformed)?,
        payloads,
        has_bell,
        pinned,
    })
}

fn parse_file(sidecar: Option<Sidecar>, words: &[&str]) -> Option<PayloadFile> {
    let [format, id, size, file_hash, file_size, rest @ ..] = words else {
        return None;
    };
    Some(PayloadFile {
        sidecar,
        format: format.parse().ok()?,
        id: Hash::from_hex(id).ok()?,
        size: size.parse().ok()?,
        file_hash: Hash::from_hex(file_hash).ok()?,
        file_size: file_size.parse().ok()?,
        patch: parse_link(rest),
    })
}

/// Words that make no link are passed over, since a node can do without a patch.
fn parse_link(words: &[&str]) -> Option<Link> {
    let [hash, size, ..] = words else {
        return None;
    };
    Some(Link {
        hash: Hash::from_hex(hash).ok()?.into(),
        size: size.parse().ok()?,
    })
}
