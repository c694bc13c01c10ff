//! Subordinate ids.

use nsswarm_proto::{Part, Section};

use super::{Kind, Made};
use crate::edition::Sidecar;

pub(super) const KIND: Kind = Kind {
    sidecar: Some(Sidecar::Subids),
    is_served: |_| false,
    ..Kind::plain(Part::Section(Section::Subids), Made::WithMembership)
};
