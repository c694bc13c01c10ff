//! A patch: a file with the latest steps that led to a payload.
//!
//! The manifest names the latest patch by its hash, and each patch names the one before it. So the signature covers the
//! whole chain, and the manifest stays small however long that is. A node reads backwards until it finds the step that
//! starts from the payload which it has.

use anyhow::{Context, ensure};
use bincode::config::Config;
use bincode::{Decode, Encode};
use nsswarm_core::edition::Sidecar;

use super::payload::{self, PayloadFile};
use super::step::Step;

pub const EXTENSION: &str = ".patch";
/// The head keeps no more patches of one payload than this, and a node reads no more.
pub const LONGEST_CHAIN: usize = 256;

const MAGIC: &[u8] = b"nsswarm-patch 1\n";
const MAX_SIZE: usize = 64 << 20;
/// A patch repeats the steps of the one before while it stays within this size. That saves requests for a node that is
/// several steps behind, and costs little for one that is not.
const GATHERED_SIZE: usize = 768;

/// What names and vouches for a patch's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Link {
    pub hash: [u8; blake3::OUT_LEN],
    pub size: u64,
}

#[derive(Clone, Encode, Decode)]
pub struct Patch {
    /// The patch whose last step comes before this one's first.
    pub earlier: Option<Link>,
    /// Oldest first.
    pub steps: Vec<Step>,
}

/// How many bytes of patches are worth reading in place of this payload's whole file.
pub fn budget(whole: &PayloadFile) -> u64 {
    (whole.file_size / 2).clamp(64 << 10, MAX_SIZE as u64)
}

fn encoding() -> impl Config {
    bincode::config::standard().with_limit::<{ 2 * MAX_SIZE }>()
}

impl Link {
    pub fn to(content: &[u8]) -> Self {
        Self {
            hash: blake3::hash(content).into(),
            size: content.len() as u64,
        }
    }

    pub fn file_name(&self, sidecar: Option<Sidecar>) -> String {
        payload::file_name(self.hash.into(), sidecar, EXTENSION)
    }

    /// Decodes the file, if it is the one that the link names.
    pub fn open(&self, content: &[u8]) -> anyhow::Result<Patch> {
        ensure!(Self::to(content) == *self, "it is cut short or altered");
        let encoded = content
            .strip_prefix(MAGIC)
            .context("it has an unknown version")?;
        let (patch, _) = bincode::decode_from_slice(encoded, encoding())?;
        Ok(patch)
    }
}

impl Patch {
    /// The content of the patch that ends with `step`, and goes on from the `latest` one.
    pub fn after(latest: Option<(Link, Self)>, step: Step) -> anyhow::Result<Vec<u8>> {
        let mut earlier = None;
        if let Some((link, mut gathered)) = latest {
            gathered.steps.push(step.clone());
            let content = gathered.encode()?;
            if content.len() <= GATHERED_SIZE {
                return Ok(content);
            }
            earlier = Some(link);
        }
        let steps = vec![step];
        Self { earlier, steps }.encode()
    }

    fn encode(&self) -> anyhow::Result<Vec<u8>> {
        Ok([MAGIC, &bincode::encode_to_vec(self, encoding())?].concat())
    }
}
