//! A setting that cannot work.

use std::fmt::Display;

/// A value that has the right type and still cannot work.
#[derive(Debug)]
pub struct Invalid {
    pub(super) key: &'static str,
    pub(super) complaint: String,
}

impl Invalid {
    /// `key` is dotted, as in `source.base`. The complaint continues a sentence that begins with it.
    pub fn new(key: &'static str, complaint: impl Display) -> Self {
        Self {
            key,
            complaint: complaint.to_string(),
        }
    }
}

pub fn require(holds: bool, key: &'static str, complaint: &str) -> Result<(), Invalid> {
    if holds {
        Ok(())
    } else {
        Err(Invalid::new(key, complaint))
    }
}
