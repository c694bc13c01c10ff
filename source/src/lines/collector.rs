//! Makes entries of lines.

use std::collections::BTreeMap;

use nsswarm_core::entries::{Body, Entry, NO_AGEING, User};
use nsswarm_core::{Failure, Fetched};

use super::{Reason, Secret, is_id};

/// How many faulty lines of one file or map are reported one by one. The rest are only counted,
/// since the report of a line takes a hundred times the memory of a short line.
const MAX_FAULTS: usize = 1000;

/// Where a line is. Each variant begins with the name of its file or map. As text it is the entry's
/// origin and also its key, so no two lines may have the same.
#[derive(Clone, Copy)]
pub(crate) enum Origin<'a> {
    /// The file or map as a whole.
    File(&'a str),
    /// By its number, for a line whose name cannot be trusted to be one.
    Line(&'a str, usize),
    Name(&'a str, &'a [u8]),
    /// By its name and its rank, for a line after the first with that name.
    Repeat(&'a str, &'a [u8], u32),
}

impl<'a> Origin<'a> {
    fn file(self) -> &'a str {
        match self {
            Self::File(file)
            | Self::Line(file, _)
            | Self::Name(file, _)
            | Self::Repeat(file, ..) => file,
        }
    }

    pub(crate) fn to_bytes(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.write_to(&mut bytes);
        bytes
    }

    fn write_to(self, bytes: &mut Vec<u8>) {
        bytes.extend_from_slice(self.file().as_bytes());
        if let Self::Name(_, name) | Self::Repeat(_, name, _) = self {
            bytes.extend_from_slice(b": ");
            bytes.extend_from_slice(name);
        }
        match self {
            Self::Line(_, number) => bytes.extend(format!(" line {number}").bytes()),
            Self::Repeat(_, _, rank) => bytes.extend(format!(": repeat {rank}").bytes()),
            Self::File(_) | Self::Name(..) => {}
        }
    }
}

#[derive(Default)]
pub(crate) struct Collector {
    pub fetched: Fetched,
    /// Whether `shadow = true`. Expiry dates are kept either way.
    pub keeps_hashes: bool,
    /// How many faulty lines each file or map has had.
    faults: BTreeMap<String, usize>,
    /// The text of the latest origin. The buffer is kept, to save an allocation for each line.
    origin: Vec<u8>,
}

impl Collector {
    pub(crate) fn new(keeps_hashes: bool) -> Self {
        Self {
            keeps_hashes,
            ..Self::default()
        }
    }

    pub(crate) fn push(&mut self, origin: Origin, rank: u32, body: Body) -> Result<(), Failure> {
        self.origin.clear();
        origin.write_to(&mut self.origin);
        self.fetched.push(&Entry {
            key: &self.origin,
            origin: &self.origin,
            normalised_dn: b"",
            rank,
            version: 0,
            body,
        })
    }

    pub(crate) fn user(
        &mut self,
        origin: Origin,
        rank: u32,
        mut user: User,
        secret: Secret,
    ) -> Result<(), Failure> {
        user.ageing = secret.ageing;
        user.login.expires = secret.ageing.and_then(nsswarm_core::entries::expiry);
        user.login.disabled = secret.is_unreadable;
        if let Some(hash) = secret.hash().filter(|_| self.keeps_hashes) {
            user.ageing.get_or_insert(NO_AGEING);
            self.fetched.hashes.insert(origin.to_bytes(), hash.to_vec());
        }
        self.push(origin, rank, Body::User(user))
    }

    /// Reports a line, or only counts it once its file has had many.
    pub(crate) fn unusable(&mut self, origin: Origin, reason: Reason) -> Result<(), Failure> {
        if self.admits_fault(origin.file()) {
            self.push(origin, 0, Body::Unusable(reason))?;
        }
        Ok(())
    }

    /// Whether to make an entry of an account. One with no name or no id is never served. It
    /// becomes an entry only so that the account rules can say why, and counts as a fault of its
    /// file.
    pub(crate) fn admits_account(&mut self, file: &str, name: &[u8], id: &[u8]) -> bool {
        let is_sound = !name.is_empty() && is_id(id);
        is_sound || self.admits_fault(file)
    }

    /// Counts a faulty line of `file`, and says whether it is still worth an entry.
    pub(crate) fn admits_fault(&mut self, file: &str) -> bool {
        let Some(count) = self.faults.get_mut(file) else {
            self.faults.insert(file.to_owned(), 1);
            return true;
        };
        *count += 1;
        *count <= MAX_FAULTS
    }

    pub(crate) fn finish(mut self) -> Result<Fetched, Failure> {
        for (file, count) in std::mem::take(&mut self.faults) {
            if count > MAX_FAULTS {
                let reason = format!(
                    "{} more lines have a fault, and are only counted; correct the listed ones to see them",
                    count - MAX_FAULTS
                );
                self.push(Origin::File(&file), 0, Body::Unusable(&reason))?;
            }
        }
        Ok(self.fetched)
    }
}
