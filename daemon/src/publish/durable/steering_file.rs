//! The file `steering`, which keeps a pin and the blocks. After its first line come at most one line `pin ID`, and a
//! line `block NAME` for each blocked user. The pinned edition itself is the one in `snapshot`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use nsswarm_core::edition::Edition;
use nsswarm_core::steering::{self, Blocked, Pin, Steering};
use nsswarm_core::{paths, text};
use nsswarm_host::atomic::{self, TempFile};
use nsswarm_proto::name::MAX_NAME;

use super::read_with;

const FIRST_LINE: &[u8] = b"nsswarm steering 1";

#[derive(Debug, Default, PartialEq)]
struct Stored {
    pinned_id: Option<String>,
    blocked: Blocked,
}

fn path() -> PathBuf {
    paths::durable_folder().join("steering")
}

/// What was in force before the start, where `edition` is what was served then. A head that has lost the file takes
/// the blocks that it wrote into that edition.
pub fn restore(edition: Option<&Edition>, is_head: bool) -> Steering {
    let stored = read_with(&path(), decode).unwrap_or_else(|error| {
        tracing::error!(
            "{error:#}; compare `nsswarm status` with it, and give the missing pin and blocks again"
        );
        None
    });
    let stored = match (stored, edition) {
        (Some(stored), _) => stored,
        (None, Some(edition)) if is_head => Stored {
            pinned_id: None,
            blocked: steering::blocked_in(&edition.snapshot),
        },
        (None, _) => Stored::default(),
    };
    let mut restored = Steering {
        pin: None,
        blocked: Arc::new(stored.blocked),
    };
    if let (Some(id), Some(edition)) = (stored.pinned_id, edition) {
        restored.pin = Some(Pin {
            id,
            edition: edition.clone(),
        });
    }
    restored
}

pub fn store(steering: &Steering) -> anyhow::Result<()> {
    let path = path();
    let content = encode(steering.pinned_id(), &steering.blocked);
    let write = || {
        atomic::make_folder(paths::durable_folder())?;
        TempFile::write(&path, atomic::PRIVATE, &[&content])?
            .owned()?
            .commit_durably(true)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

fn encode(pinned_id: Option<&str>, blocked: &Blocked) -> Vec<u8> {
    let mut content = [FIRST_LINE, b"\n"].concat();
    if let Some(id) = pinned_id {
        content.extend(format!("pin {id}\n").bytes());
    }
    for name in blocked {
        content.extend([b"block ", &name[..], b"\n"].concat());
    }
    content
}

fn decode(bytes: &[u8]) -> anyhow::Result<Stored> {
    let text = text::decode(bytes);
    let lines = text.split(|&byte| byte == b'\n');
    let mut lines = lines.map(|line| line.strip_suffix(b"\r").unwrap_or(line));
    ensure!(
        lines.next() == Some(FIRST_LINE),
        "it has a format that this release does not know"
    );
    let mut stored = Stored::default();
    for (number, line) in (2..).zip(lines) {
        if let Some(name) = line.strip_prefix(b"block ")
            && (1..=MAX_NAME).contains(&name.len())
        {
            stored.blocked.insert(name.into());
        } else if let Some(id) = line.strip_prefix(b"pin ")
            && let Ok(id) = blake3::Hash::from_hex(id)
        {
            stored.pinned_id = Some(id.to_string());
        } else if !line.is_empty() {
            bail!("line {number} is neither a pin nor a block");
        }
    }
    Ok(stored)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = include_str!("fixtures/steering-1");

    #[test]
    fn format_1_is_read_as_written_and_as_an_editor_saves_it() {
        let stored = decode(SAMPLE.as_bytes()).unwrap();
        assert_eq!(stored.blocked, [b"ana".to_vec(), b"bo b".to_vec()].into());
        assert_eq!(
            encode(stored.pinned_id.as_deref(), &stored.blocked),
            SAMPLE.as_bytes()
        );
        let edited = format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"));
        assert_eq!(decode(edited.as_bytes()).unwrap(), stored);
    }

    #[test]
    fn another_format_or_a_stray_line_is_refused() {
        assert!(decode(b"nsswarm steering 2\nblock ana\n").is_err());
        let error = decode(b"nsswarm steering 1\nblock ana\nbob\n").unwrap_err();
        assert!(error.to_string().contains("line 3"), "{error}");
    }
}
