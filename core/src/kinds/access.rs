//! The lists of `[access]`, so that they bind the nodes of a head, and the search scope, which
//! those nodes compare with their old tool's.

use nsswarm_proto::snapshot::Writer;
use nsswarm_proto::{Part, Section};

use super::{Kind, Made, Order};
use crate::entries::Packed;
use crate::tables::findings::Findings;
use crate::tables::judge::Judge;

pub(super) const KIND: Kind = Kind {
    sidecar: None,
    part: Part::Section(Section::Access),
    is_served: |rules| rules.logins,
    made: Made::Whole(None, write),
    order: Order::ById,
    list: None,
    shown: None,
    counters: &[],
};

fn write(_entries: &[Packed], judge: &Judge, writer: &mut Writer, _findings: &mut Findings) {
    judge.rules.access.write(writer);
    if let Some(scope) = &judge.rules.search_scope {
        scope.write(writer);
    }
}
