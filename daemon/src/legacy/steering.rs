//! The file `steering`: after its first line, at most one line `pin ID`, and a line `block NAME`
//! for each blocked user. The pinned edition itself is the one in `snapshot`.

use anyhow::{bail, ensure};
use nsswarm_core::{EditionId, text};
use nsswarm_proto::name::MAX_NAME;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Steering {
    pub pin: Option<EditionId>,
    pub blocks: Vec<Vec<u8>>,
}

pub(super) fn decode(bytes: &[u8]) -> anyhow::Result<Steering> {
    let text = text::decode(bytes);
    let lines = text.split(|&byte| byte == b'\n');
    let mut lines = lines.map(|line| line.strip_suffix(b"\r").unwrap_or(line));
    ensure!(
        lines.next() == Some(b"nsswarm steering 1"),
        "it has a format that this release does not know"
    );
    let mut steering = Steering::default();
    for (number, line) in (2..).zip(lines) {
        if let Some(name) = line.strip_prefix(b"block ")
            && (1..=MAX_NAME).contains(&name.len())
        {
            steering.blocks.push(name.into());
        } else if let Some(id) = line.strip_prefix(b"pin ").and_then(EditionId::parse) {
            steering.pin = Some(id);
        } else if !line.is_empty() {
            bail!("line {number} is neither a pin nor a block");
        }
    }
    ensure!(text.ends_with(b"\n"), "it is cut short");
    Ok(steering)
}
