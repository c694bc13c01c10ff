//! Sudo rules.

use nsswarm_proto::{Part, Section};

use super::{Kind, Made};
use crate::edition::Sidecar;

pub(super) const KIND: Kind = Kind {
    sidecar: Some(Sidecar::Sudo),
    is_served: |_| false,
    ..Kind::plain(Part::Section(Section::Sudo), Made::WithMembership)
};
