//! A run of packed entries. An entry keeps its place for good, so that an index can name it.

use std::sync::Arc;

use crate::packed::{Packed, ServerId};

/// A chunk takes no further entry once it has this many bytes, so every entry begins below it.
pub(super) const FULL: usize = 1 << 17;
/// An entry of this size gets a chunk of its own. So sets can share it, and its memory is freed as
/// soon as the last has removed it.
pub(super) const LARGE: usize = FULL / 2;

#[derive(Clone, Default)]
pub(super) struct Chunk {
    bytes: Arc<Vec<u8>>,
    /// The offsets of the entries that were removed, ascending, and the size of those.
    removed: Vec<usize>,
    pub wasted: usize,
    pub is_closed: bool,
}

impl Chunk {
    pub(super) fn size(&self) -> usize {
        self.bytes.len()
    }

    /// A chunk for one large entry, with room for about this many bytes.
    pub(super) fn with_room(size: usize) -> Self {
        Self {
            bytes: Arc::new(Vec::with_capacity(size)),
            ..Self::default()
        }
    }

    /// Lets `write` append one entry, and gives its size.
    pub(super) fn append(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> usize {
        let bytes = Arc::make_mut(&mut self.bytes);
        let start = bytes.len();
        write(bytes);
        let size = bytes.len() - start;
        if size >= LARGE || bytes.len() >= FULL {
            self.close();
        }
        size
    }

    pub(super) fn close(&mut self) {
        if let Some(bytes) = Arc::get_mut(&mut self.bytes) {
            bytes.shrink_to_fit();
        }
        self.is_closed = true;
    }

    /// Whether its bytes are this very entry, and no other.
    pub(super) fn is_only(&self, entry: Packed) -> bool {
        std::ptr::eq(self.bytes.as_slice(), entry.bytes())
    }

    pub(super) fn set_server(&mut self, server: ServerId) {
        Packed::set_server(Arc::make_mut(&mut self.bytes).as_mut_slice(), server);
    }

    /// `None` if the entry at this offset was removed.
    pub(super) fn get(&self, offset: usize) -> Option<Packed<'_>> {
        self.has(offset)
            .then(|| Packed::split_off(&mut &self.bytes[offset..]))?
    }

    pub(super) fn has(&self, offset: usize) -> bool {
        offset < self.bytes.len() && self.removed.binary_search(&offset).is_err()
    }

    pub(super) fn remove(&mut self, offset: usize) {
        self.wasted += self.get(offset).map_or(0, |entry| entry.bytes().len());
        let place = self.removed.partition_point(|&earlier| earlier < offset);
        self.removed.insert(place, offset);
        if self.wasted == self.bytes.len() {
            *self = Self {
                is_closed: true,
                ..Self::default()
            };
        }
    }

    /// Each entry from the offset `start` on, with its offset.
    pub(super) fn entries(
        &self,
        start: usize,
    ) -> impl Iterator<Item = (usize, Packed<'_>)> + Clone {
        let mut rest = self.bytes.get(start..).unwrap_or_default();
        let all = std::iter::from_fn(move || {
            Some((self.bytes.len() - rest.len(), Packed::split_off(&mut rest)?))
        });
        all.filter(|&(offset, _)| self.has(offset))
    }
}
