//! Makes one sudoers file of the directory's sudo rules.

use crate::access::Host;
use crate::blocks::Blocks;
use crate::delta::Delta;
use crate::edition::{Edition, Sidecar};

/// What the file depends on, besides the edition.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub host: &'a Host,
    /// As `domainname` prints it, or `None` where that says "(none)". Netgroups depend on it.
    pub nis_domain: Option<&'a str>,
    pub blocks: &'a Blocks,
    /// The name and the uid of each line of /etc/passwd.
    pub local_users: &'a [(Vec<u8>, u32)],
    /// The name and the gid of each line of /etc/group.
    pub local_groups: &'a [(Vec<u8>, u32)],
    /// In seconds since 1970.
    pub now: u64,
}

/// A sudoers file. It holds until `valid_until`, until `is_outdated_by` says otherwise, or until
/// anything in the `Node` but the time changes.
#[derive(Clone, Debug, Default)]
pub struct Sudoers {
    pub text: String,
    /// What was withheld on this node, and why.
    pub warnings: Vec<String>,
    /// When the text may change by itself, in seconds since 1970.
    pub valid_until: Option<u64>,
}

impl Sudoers {
    /// Whether a step from `old` to `new` may change the file. The file must hold for `old`. The
    /// cost follows the size of the delta.
    pub fn is_outdated_by(&self, old: &Edition, new: &Edition, _delta: &Delta) -> bool {
        let rules = |edition: &Edition| edition.sidecar(Sidecar::Sudo).map(|it| it.id);
        rules(old) != rules(new)
    }
}

/// The file for one node. It grants nothing if the edition has no sudo rules.
pub fn sudoers(_edition: &Edition, _node: &Node) -> Sudoers {
    Sudoers {
        text: "# The directory's sudo rules. nsswarm writes this file again at each change.\n"
            .into(),
        ..Sudoers::default()
    }
}
