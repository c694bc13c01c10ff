//! A patch: a file with the latest deltas that led to a payload.
//!
//! The manifest names the latest patch by its hash, and each patch names the one before it. So the
//! signature covers the whole chain, and the manifest stays small however long that is. A node
//! reads backwards until it finds the delta that starts from the payload which it has.

use anyhow::{bail, ensure};
use bincode::config::Config;
use bincode::{Decode, Encode};
use nsswarm_core::{PayloadDelta, compression};

use super::payload::{Link, PayloadFile};

pub(super) const EXTENSION: &str = ".patch";
/// The head keeps no more patches of one payload than this, and a node reads no more.
pub(super) const LONGEST_CHAIN: usize = 256;

/// It is followed by a `Patch` in bincode, compressed with zstd.
const MAGIC: &[u8] = b"nsswarm-patch 2\n";
/// The most that a patch may be, packed or unpacked.
const MAX_SIZE: usize = 64 << 20;
const LEVEL: i32 = 3;
/// A patch repeats the deltas of the one before while it stays within this size. That saves
/// requests for a node that is several steps behind, and costs little for one that is not.
const GATHERED_SIZE: usize = 768;

#[derive(Encode, Decode)]
pub(super) struct Patch {
    /// The patch whose last delta comes before this one's first.
    pub earlier: Option<Link>,
    /// Oldest first.
    pub steps: Vec<PayloadDelta>,
}

/// How many bytes of patches are worth reading in place of this payload's whole file.
pub(super) fn budget(file: &PayloadFile) -> u64 {
    (file.whole.size / 2).clamp(64 << 10, MAX_SIZE as u64)
}

/// A decoded edit takes several times its bytes.
fn encoding() -> impl Config {
    bincode::config::standard().with_limit::<{ 8 * MAX_SIZE }>()
}

impl Patch {
    /// The content of the patch that ends with `step`, and goes on from the `latest` one.
    pub(super) fn after(
        latest: Option<(Link, Self)>,
        step: PayloadDelta,
    ) -> anyhow::Result<Vec<u8>> {
        let mut earlier = None;
        if let Some((link, mut gathered)) = latest {
            if link.size < GATHERED_SIZE as u64 {
                gathered.steps.push(step.clone());
                let content = gathered.encode()?;
                if content.len() <= GATHERED_SIZE {
                    return Ok(content);
                }
            }
            earlier = Some(link);
        }
        let steps = vec![step];
        Self { earlier, steps }.encode()
    }

    /// The content of one patch in the place of these, which follow each other.
    pub(super) fn gathered(patches: Vec<Self>) -> anyhow::Result<Vec<u8>> {
        let earlier = patches.first().and_then(|oldest| oldest.earlier);
        let steps = patches.into_iter().flat_map(|patch| patch.steps).collect();
        Self { earlier, steps }.encode()
    }

    fn encode(&self) -> anyhow::Result<Vec<u8>> {
        let encoded = bincode::encode_to_vec(self, encoding())?;
        ensure!(
            encoded.len() <= MAX_SIZE,
            "the change is too large for a patch"
        );
        Ok([MAGIC, &compression::compress(&encoded, LEVEL)].concat())
    }

    /// `content` has been checked against its signed link.
    pub(super) fn decode(content: &[u8]) -> anyhow::Result<Self> {
        let Some(packed) = content.strip_prefix(MAGIC) else {
            bail!("it has an unknown version");
        };
        let size = match zstd::zstd_safe::get_frame_content_size(packed) {
            Ok(Some(size)) if size <= MAX_SIZE as u64 => size,
            _ => bail!("it is too large"),
        };
        let encoded = compression::decompress(packed, size as usize)?;
        Ok(bincode::decode_from_slice(&encoded, encoding())?.0)
    }
}
