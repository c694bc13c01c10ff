//! The keys and values of a map, in memory.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use nsswarm_core::failure::Failure;
use nsswarm_core::fetched::MAX_FETCH_BYTES;

use super::client::Client;

/// About what it costs to make an entry of a record, beyond its bytes.
const RECORD_OVERHEAD: usize = 96;

/// Records packed end to end, in the server's order.
#[derive(Default)]
pub(crate) struct Records {
    bytes: Vec<u8>,
    /// The length of each key and of its value.
    lengths: Vec<(usize, usize)>,
}

impl Records {
    pub(crate) async fn download(
        client: &Client,
        map: &str,
        budget: &Budget,
    ) -> Result<Self, Failure> {
        let mut records = Self::default();
        let keep = |key: &[u8], value: &[u8]| {
            budget.spend(map, key.len() + value.len() + RECORD_OVERHEAD)?;
            records.push(key, value);
            Ok(())
        };
        client.all(map, keep).await?;
        Ok(records)
    }

    pub(crate) fn push(&mut self, key: &[u8], value: &[u8]) {
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value);
        self.lengths.push((key.len(), value.len()));
    }

    pub(crate) fn count(&self) -> usize {
        self.lengths.len()
    }

    /// Each key with its value.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut rest = &self.bytes[..];
        self.lengths.iter().map(move |&(key_length, value_length)| {
            let (record, after) = rest.split_at(key_length + value_length);
            rest = after;
            record.split_at(key_length)
        })
    }
}

/// The memory that the maps of one sync have taken together.
#[derive(Default)]
pub(crate) struct Budget(AtomicUsize);

impl Budget {
    fn spend(&self, map: &str, bytes: usize) -> Result<(), Failure> {
        if self.0.fetch_add(bytes, Relaxed) + bytes > MAX_FETCH_BYTES {
            let limit = MAX_FETCH_BYTES >> 20;
            return Err(Failure::rejected(format!(
                "with {map}, the maps are over the limit of {limit} MiB; trim them"
            )));
        }
        Ok(())
    }
}
