//! The signed file that names the current bundle. `docs/formats.md` lists its lines.
//!
//! The signature covers all bytes before its line. A reader passes over lines and trailing words
//! that it does not know, unless the line `requires` says that it must know them.
//!
//! An encrypted manifest has all its lines inside the one line `encrypted`, since their hashes
//! would confirm a guess at the content.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use blake3::Hash;
use nsswarm_core::text::printable;
use nsswarm_core::{
    BundleInfo, EditionId, Failure, Leads, LineId, Moment, Revision, Sidecar, SyncPosition, Uptime,
    compression, milliseconds,
};
use nsswarm_proto::snapshot::FORMAT;

use super::cipher::Cipher;
use super::keys::{SigningKey, TrustedKeys};
use super::payload::{Link, PayloadFile};
use super::secrets::Secrets;
use crate::legacy;

pub const FILE_NAME: &str = "manifest";
pub(crate) const MAX_SIZE: usize = 16 << 10;
pub(super) const BLOCKS_EXTENSION: &str = ".blocks";

const MAGIC: &str = "nsswarm-manifest ";
const VERSION: u32 = 2;
const SIGNATURE: &str = "signature ";
const ENCRYPTED: &str = "encrypted ";
/// The features that this release knows. A head requires those that bear on its bundle.
const FEATURES: [&str; 2] = ["blocks", "encryption"];

#[derive(Clone, Debug, PartialEq)]
pub struct Manifest {
    /// How the manifest and every file that it leads to are stored.
    pub cipher: Cipher,
    pub revision: Revision,
    /// The files of the snapshot and of the sidecars.
    pub payloads: Vec<PayloadFile>,
    /// The file of the blocks and unblocks, if there are any.
    pub blocks: Option<Link>,
    /// Whether the head holds a request until it has a newer manifest.
    pub has_long_poll: bool,
    /// The id of the edition that `nsswarm pin` keeps in force on the head.
    pub pinned: Option<EditionId>,
    /// See `BundleInfo::forced`.
    pub forced: Option<u64>,
    /// See `BundleInfo::is_bind_refused`.
    pub is_bind_refused: bool,
    pub leads: Leads,
}

impl Manifest {
    /// When the head last found the edition current.
    pub fn time(&self) -> SystemTime {
        self.revision.checked.wall
    }

    pub fn sign(&self, key: &SigningKey) -> String {
        let mut lines = self.lines().join("\n") + "\n";
        if self.cipher != Cipher::Readable {
            // Packing more than makes up for base64, and a poll should fit one packet.
            let packed = compression::compress(lines.as_bytes(), 0);
            let stored = BASE64_STANDARD.encode(self.cipher.seal(packed));
            lines = format!("requires encryption\n{ENCRYPTED}{stored}\n");
        }
        let body = format!("{MAGIC}{VERSION}\n{lines}");
        let signature = BASE64_STANDARD.encode(key.sign(body.as_bytes()));
        format!("{body}{SIGNATURE}{signature}\n")
    }

    fn lines(&self) -> Vec<String> {
        let link = |link: &Link| format!("{} {}", Hash::from(link.hash), link.size);
        let revision = &self.revision;
        let Moment { wall, uptime } = revision.checked;
        let mut lines = vec![
            format!("line {:x} {}", revision.line.0, revision.number),
            format!("checked {} {}", milliseconds(wall), uptime.0),
        ];
        if let Some((line, number)) = revision.follows {
            lines.push(format!("follows {:x} {number}", line.0));
        }
        for (key, value) in &revision.position {
            lines.push(format!("position {key} {value}"));
        }
        for file in &self.payloads {
            let mut line = match file.sidecar {
                None => "payload".to_owned(),
                Some(sidecar) => format!("sidecar {}", sidecar.name()),
            };
            let whole = link(&file.whole);
            line += &format!(" {} {} {} {whole}", file.format, file.id, file.size);
            if let Some(patch) = &file.patch {
                line += &format!(" {}", link(patch));
            }
            if file.base_id != file.id {
                line += &format!(" {}", file.base_id);
            }
            lines.push(line);
        }
        if let Some(blocks) = &self.blocks {
            lines.push("requires blocks".into());
            lines.push(format!("blocks {}", link(blocks)));
        }
        if self.has_long_poll {
            lines.push("long-poll".into());
        }
        if let Some(id) = &self.pinned {
            lines.push(format!("pinned {id}"));
        }
        if let Some(time) = self.forced {
            lines.push(format!("forced {time}"));
        }
        if self.is_bind_refused {
            lines.push("bind-refused".into());
        }
        for (source, lead) in &self.leads {
            lines.push(format!("lead {source} {}", lead.as_millis()));
        }
        lines
    }

    pub fn verify(bytes: &[u8], keys: &TrustedKeys) -> Result<Self, Failure> {
        let (lines, secrets) = signed_lines(bytes, keys)?;
        open(&lines, secrets)
    }

    /// As `verify`. If no known secret opens the manifest, their file is read again, so a node
    /// takes up a new secret without a reload.
    pub(super) async fn verify_on_node(bytes: &[u8], keys: &TrustedKeys) -> Result<Self, Failure> {
        let (lines, secrets) = signed_lines(bytes, keys)?;
        if ciphertext(&lines).is_some_and(|stored| secrets.open(&stored).is_err()) {
            secrets.read_again().await?;
        }
        open(&lines, secrets)
    }

    /// Reads a readable manifest without checking its signature. The entry point for fuzzing.
    pub fn parse_unverified(bytes: &[u8]) -> Result<Self, Failure> {
        let (body, _) = split(bytes).map_err(Failure::rejected)?;
        parse(&current_lines(body)?, Cipher::Readable)
    }

    /// Whether the accounts, the blocks, the pin or the secret differ between two manifests. A
    /// change that was undone counts, since a node may have taken it. A new time or a new packing
    /// does not.
    pub fn has_changed_from(&self, other: &Self) -> bool {
        let content = |file: &PayloadFile| (file.sidecar, file.id, file.patch);
        let own = self.payloads.iter().map(content);
        (&self.pinned, self.blocks, self.forced) != (&other.pinned, other.blocks, other.forced)
            || self.is_bind_refused != other.is_bind_refused
            || self.cipher != other.cipher
            || own.ne(other.payloads.iter().map(content))
    }

    /// A sidecar, or with `None` the snapshot, if the bundle has it in this release's format.
    pub fn file(&self, sidecar: Option<Sidecar>) -> Option<&PayloadFile> {
        let mut files = self.payloads.iter();
        files.find(|file| file.sidecar == sidecar && file.format == FORMAT)
    }

    /// The snapshot, in the format that this release reads.
    pub fn payload(&self) -> Result<&PayloadFile, Failure> {
        self.file(None).ok_or_else(|| {
            let snapshots = self.payloads.iter().filter(|file| file.sidecar.is_none());
            let offered = Vec::from_iter(snapshots.map(|file| file.format));
            Failure::rejected(format!(
                "the bundle has the snapshot format versions {offered:?}, and this node reads \
                 {FORMAT}; upgrade nsswarm on this node"
            ))
        })
    }

    pub(super) fn info(&self) -> Result<BundleInfo, Failure> {
        let sidecars = Sidecar::SHARED.map(|sidecar| self.file(Some(sidecar)));
        let sidecars = sidecars.into_iter().flatten().map(|file| file.id);
        Ok(BundleInfo {
            revision: self.revision.clone(),
            edition: EditionId::of(self.payload()?.id, sidecars),
            pinned: self.pinned.clone(),
            forced: self.forced,
            is_bind_refused: self.is_bind_refused,
            leads: self.leads.clone(),
        })
    }

    /// The name of every file that it names.
    pub(super) fn file_names(&self) -> Vec<String> {
        let blocks = self.blocks.map(|it| it.file_name(None, BLOCKS_EXTENSION));
        let mut names = Vec::from_iter(blocks);
        for file in &self.payloads {
            names.push(file.file_name());
            names.extend(file.patch_name());
        }
        names
    }
}

/// The signed text and its signature.
fn split(bytes: &[u8]) -> Result<(&str, Vec<u8>), &'static str> {
    const CUT_SHORT: &str =
        "the manifest is cut short; copy it under another name and rename it into place";
    const NO_MANIFEST: &str =
        "what is served as the manifest is none; name the folder that the head publishes to";
    if MAGIC.as_bytes().starts_with(bytes) {
        return Err(CUT_SHORT);
    }
    if !bytes.starts_with(MAGIC.as_bytes()) || bytes.len() > MAX_SIZE {
        return Err(NO_MANIFEST);
    }
    let text = str::from_utf8(bytes).map_err(|_| NO_MANIFEST)?;
    let body_size = text.find(&format!("\n{SIGNATURE}")).ok_or(CUT_SHORT)? + 1;
    let (body, last) = text.split_at(body_size);
    let (signature, _) = last[SIGNATURE.len()..].split_once('\n').ok_or(CUT_SHORT)?;
    Ok((body, BASE64_STANDARD.decode(signature).unwrap_or_default()))
}

/// The lines that a trusted key has signed, and the secrets that go with that key.
fn signed_lines<'a>(bytes: &[u8], keys: &'a TrustedKeys) -> Result<(String, &'a Secrets), Failure> {
    let (body, signature) = split(bytes).map_err(Failure::rejected)?;
    let Some(secrets) = keys.secrets_of_signer(body.as_bytes(), &signature) else {
        return Err(Failure::rejected(
            "the manifest's signature matches no trusted key: it was altered, or the head has \
             another key; compare public_key_files with the head's .pub file",
        ));
    };
    Ok((current_lines(body)?, secrets))
}

/// The lines after the first, in today's version.
fn current_lines(body: &str) -> Result<String, Failure> {
    let (version, lines) = body[MAGIC.len()..].split_once('\n').unwrap_or_default();
    match version.parse() {
        Ok(VERSION) => Ok(lines.to_owned()),
        Ok(1) => Ok(legacy::upgrade_manifest(lines)),
        _ => Err(too_new("has the unknown version", version)),
    }
}

/// Whether a manifest says that it is encrypted, whoever signed it.
pub(super) fn is_encrypted(bytes: &[u8]) -> bool {
    ciphertext(&String::from_utf8_lossy(bytes)).is_some()
}

/// What the line `encrypted` holds, if there is one.
fn ciphertext(lines: &str) -> Option<Vec<u8>> {
    let text = lines.lines().find_map(|it| it.strip_prefix(ENCRYPTED))?;
    let word = text.split(' ').next()?;
    Some(BASE64_STANDARD.decode(word).unwrap_or_default())
}

/// Parses signed lines, or those that they hold encrypted.
fn open(lines: &str, secrets: &Secrets) -> Result<Manifest, Failure> {
    let Some(stored) = ciphertext(lines) else {
        return parse(lines, Cipher::Readable);
    };
    check_features(lines)?;
    let (cipher, packed) = secrets.open(&stored)?;
    let lines = compression::decompress(&packed, MAX_SIZE).unwrap_or_default();
    parse(&String::from_utf8_lossy(&lines), cipher)
}

fn parse(lines: &str, cipher: Cipher) -> Result<Manifest, Failure> {
    check_features(lines)?;
    parse_lines(lines, cipher).ok_or_else(|| {
        Failure::rejected("the manifest is malformed; run `nsswarm refresh` on the head")
    })
}

fn check_features(lines: &str) -> Result<(), Failure> {
    let lists = lines.lines().filter_map(|it| it.strip_prefix("requires "));
    let mut required = lists.flat_map(|list| list.split(' '));
    match required.find(|feature| !FEATURES.contains(feature)) {
        Some(feature) => Err(too_new("requires the feature", feature)),
        None => Ok(()),
    }
}

fn too_new(what: &str, name: &str) -> Failure {
    let what = format!("{what} {}", printable(name));
    Failure::rejected(format!(
        "the manifest {what:.60}; upgrade nsswarm on this node"
    ))
}

fn parse_lines(lines: &str, cipher: Cipher) -> Option<Manifest> {
    let mut in_line = None;
    let mut checked = None;
    let mut follows = None;
    let mut position = SyncPosition::new();
    let mut payloads = Vec::new();
    let mut blocks = None;
    let mut has_long_poll = false;
    let mut pinned = None;
    let mut forced = None;
    let mut is_bind_refused = false;
    let mut leads = Leads::new();
    for line in lines.lines() {
        match &Vec::from_iter(line.split(' '))[..] {
            ["line", words @ ..] => in_line = Some(parse_line_and_number(words)?),
            ["follows", words @ ..] => follows = Some(parse_line_and_number(words)?),
            ["checked", wall, uptime, ..] => checked = Some(parse_moment(wall, uptime)?),
            ["position", key, value, ..] => {
                position.insert((*key).into(), value.parse().ok()?);
            }
            ["payload", words @ ..] => payloads.push(parse_file(None, words)?),
            ["sidecar", name, words @ ..] => {
                if let Some(sidecar) = Sidecar::SHARED.into_iter().find(|it| it.name() == *name) {
                    payloads.push(parse_file(Some(sidecar), words)?);
                }
            }
            ["blocks", words @ ..] => blocks = Some(parse_link(words)?),
            ["long-poll", ..] => has_long_poll = true,
            ["pinned", id, ..] => pinned = Some(EditionId::parse(id)?),
            ["forced", time, ..] => forced = Some(time.parse().ok()?),
            ["bind-refused", ..] => is_bind_refused = true,
            ["lead", source, lead, ..] => {
                leads.insert((*source).into(), Duration::from_millis(lead.parse().ok()?));
            }
            _ => {}
        }
    }
    let (line, number) = in_line?;
    let revision = Revision {
        line,
        number,
        follows,
        checked: checked?,
        position,
    };
    Some(Manifest {
        cipher,
        revision,
        payloads,
        blocks,
        has_long_poll,
        pinned,
        forced,
        is_bind_refused,
        leads,
    })
}

fn parse_line_and_number(words: &[&str]) -> Option<(LineId, u64)> {
    let [line, number] = words.first_chunk()?;
    let line = LineId(u64::from_str_radix(line, 16).ok()?);
    Some((line, number.parse().ok()?))
}

fn parse_moment(wall: &str, uptime: &str) -> Option<Moment> {
    let since_1970: u64 = wall.parse().ok()?;
    let moment = Moment {
        wall: UNIX_EPOCH + Duration::from_millis(since_1970),
        uptime: Uptime(uptime.parse().ok()?),
    };
    // `milliseconds` stops at the last time that can be printed.
    (milliseconds(moment.wall) == since_1970).then_some(moment)
}

fn parse_file(sidecar: Option<Sidecar>, words: &[&str]) -> Option<PayloadFile> {
    let ([format, id, size], links) = words.split_first_chunk()?;
    let (id, whole) = (Hash::from_hex(id).ok()?, parse_link(links)?);
    // Words that make no link or no id are passed over. The base must then be the payload itself.
    let base_id = links.get(4).and_then(|word| Hash::from_hex(word).ok());
    Some(PayloadFile {
        sidecar,
        format: format.parse().ok()?,
        id,
        base_id: base_id.unwrap_or(id),
        size: size.parse().ok()?,
        whole,
        patch: parse_link(&links[2..]),
    })
}

fn parse_link(words: &[&str]) -> Option<Link> {
    let [hash, size] = words.first_chunk()?;
    Some(Link {
        hash: Hash::from_hex(hash).ok()?.into(),
        size: size.parse().ok()?,
    })
}
