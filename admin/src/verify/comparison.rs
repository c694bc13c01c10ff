//! The two sides of a comparison, and the differences found so far.

use std::collections::{BTreeMap, HashMap};

use nsswarm_core::text::printable;
use nsswarm_host::nss::{Module, User};
use nsswarm_proto::Key;

use super::fields::Account;
use super::other::Other;
use super::{Difference, Reason};

/// After this many failures in a row the other service counts as down.
const PATIENCE: usize = 5;

pub(crate) struct Comparison {
    pub(crate) warm: Module,
    pub(crate) other: Other,
    pub(crate) files: Option<Module>,
    pub(crate) is_root: bool,
    /// In a row. It starts high, so that a service that has never answered is given up at once.
    failures: usize,
    /// The user behind each member name that only one side has listed.
    pub(crate) members: HashMap<Vec<u8>, Option<User>>,
    pub(crate) found: Vec<Difference>,
}

/// One lookup, under which differences are filed: a database, and a name or an id.
#[derive(Clone, Copy)]
pub(crate) struct Lookup<'a>(pub &'static str, pub &'a [u8]);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Side {
    Warm,
    Other,
}

impl Side {
    pub(crate) fn opposite(self) -> Self {
        match self {
            Self::Warm => Self::Other,
            Self::Other => Self::Warm,
        }
    }
}

/// A member of a set that only one side has.
pub(crate) struct Extra {
    pub(crate) side: Side,
    pub(crate) item: String,
    pub(crate) reason: Option<Reason>,
}

impl Comparison {
    pub(crate) fn new(warm: Module, other: Other) -> Self {
        Self {
            warm,
            other,
            files: Module::load("files").ok(),
            is_root: nix::unistd::geteuid().is_root(),
            failures: PATIENCE - 1,
            members: HashMap::new(),
            found: Vec::new(),
        }
    }

    /// `sides` are our value and the other service's.
    pub(crate) fn record(
        &mut self,
        lookup: Lookup,
        field: &'static str,
        sides: [Option<String>; 2],
        reason: Option<Reason>,
    ) {
        let Lookup(database, key) = lookup;
        let [warm, other] = sides;
        self.found.push(Difference {
            database,
            key: printable(key),
            field,
            warm,
            other,
            reason,
        });
    }

    /// Files what only one side has, as one difference for each reason.
    pub(crate) fn record_sets(&mut self, lookup: Lookup, field: &'static str, extras: Vec<Extra>) {
        let mut by_reason = BTreeMap::<_, [Vec<String>; 2]>::new();
        for extra in extras {
            by_reason.entry(extra.reason).or_default()[extra.side as usize].push(extra.item);
        }
        for (reason, sides) in by_reason {
            let sides = sides.map(|items| (!items.is_empty()).then(|| items.join(",")));
            self.record(lookup, field, sides, reason);
        }
    }

    pub(crate) fn differs_since(&self, start: usize) -> bool {
        self.found[start..]
            .iter()
            .any(|difference| difference.reason.is_none())
    }

    /// Runs `check`, and once more if it finds a difference: the directory may have changed between
    /// the two answers.
    pub(crate) fn settle(
        &mut self,
        database: &'static str,
        name: &[u8],
        check: impl Fn(&mut Self) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let start = self.found.len();
        let mut result = check(self);
        if result.is_err() || self.differs_since(start) {
            self.found.truncate(start);
            result = check(self);
        }
        let Err(error) = result else {
            self.failures = 0;
            return Ok(());
        };
        self.failures += 1;
        if self.failures >= PATIENCE {
            return Err(error);
        }
        let sides = [None, Some(error.to_string())];
        self.record(Lookup(database, name), "error", sides, None);
        Ok(())
    }

    /// The account in the local files that has this name.
    pub(crate) fn local<A: Account>(&mut self, name: &[u8]) -> Option<A> {
        self.files.as_mut()?.get(Key::Name(name)).ok()?
    }

    /// Whether the other service has answered with its copy of an account in the local files.
    pub(crate) fn is_local_copy<A: Account>(&mut self, theirs: &A) -> bool {
        self.other.is_sssd
            && self
                .local::<A>(theirs.name())
                .is_some_and(|local| theirs.is_copy_of(&local))
    }
}
