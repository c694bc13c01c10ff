//! The users whom `nsswarm block` keeps out.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::text::printable;

/// The names of blocked users. No served name holds a line feed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blocks(BTreeSet<Vec<u8>>);

impl Blocks {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, name: &[u8]) -> bool {
        self.0.contains(name)
    }

    pub fn insert(&mut self, name: &[u8]) {
        self.0.insert(name.into());
    }

    /// True if the name was blocked.
    pub fn remove(&mut self, name: &[u8]) -> bool {
        self.0.remove(name)
    }

    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().map(Vec::as_slice)
    }

    pub fn printable(&self) -> Vec<String> {
        self.names().map(printable).collect()
    }

    pub fn union(&self, other: &Self) -> Self {
        self.names().chain(other.names()).collect()
    }

    /// One name to a line, as a bundle carries them.
    pub fn to_lines(&self) -> Vec<u8> {
        Vec::from_iter(self.names()).join(&b'\n')
    }

    pub fn from_lines(text: &[u8]) -> Self {
        crate::kinds::fields::lines(text).collect()
    }
}

impl<'a> FromIterator<&'a [u8]> for Blocks {
    fn from_iter<I: IntoIterator<Item = &'a [u8]>>(names: I) -> Self {
        Self(names.into_iter().map(Vec::from).collect())
    }
}
