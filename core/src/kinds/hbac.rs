//! FreeIPA's HBAC rules.

use nsswarm_proto::{Part, Section};

use super::{Kind, Made};
use crate::edition::Sidecar;

pub(super) const RULES: Kind = Kind {
    sidecar: Some(Sidecar::Logins),
    is_served: |_| false,
    ..Kind::plain(Part::Section(Section::Hbac), Made::WithMembership)
};

pub(super) const HOSTS: Kind = Kind {
    part: Part::Section(Section::HbacHosts),
    ..RULES
};
