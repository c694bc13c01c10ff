//! Where a served group comes from.

use nsswarm_proto::Section;
use nsswarm_proto::record::Record;
use nsswarm_proto::snapshot::Writer;

use crate::entries::{EntryKind, Packed};
use crate::kinds::hbac;
use crate::payload::Payload;
use crate::tables::Rules;

/// In a record the name and the id are the group's. The extra bytes are the source, and then a line
/// feed and the other name if there is one. A group with neither has no record.
#[derive(Default, PartialEq)]
pub(crate) struct GroupSource<'a> {
    /// The name of its source, unless that is the first.
    pub source: Option<&'a str>,
    /// What HBAC rules call the group, where that is not the served name. It is empty for a group
    /// that no rule can name.
    pub hbac_name: Option<&'a [u8]>,
}

impl<'a> GroupSource<'a> {
    pub(crate) fn of_entry(entry: Packed<'a>, served_name: &[u8], rules: &'a Rules) -> Self {
        Self {
            source: rules.later_source(entry.source()),
            hbac_name: hbac::other_name(entry, EntryKind::Group, served_name, rules),
        }
    }

    pub(crate) fn of(group: Record, logins: &'a Payload) -> Self {
        let Some(record) = logins.named(Section::GroupSources, group.name()) else {
            return Self::default();
        };
        let mut parts = record.extra().splitn(2, |&byte| byte == b'\n');
        let source = parts.next().filter(|name| !name.is_empty());
        Self {
            source: source.and_then(|name| str::from_utf8(name).ok()),
            hbac_name: parts.next(),
        }
    }

    pub(crate) fn write(&self, served_name: &[u8], gid: u32, writer: &mut Writer) {
        if *self != Self::default() {
            let mut parts = vec![self.source.unwrap_or_default().as_bytes()];
            parts.extend(self.hbac_name);
            writer.record(Section::GroupSources, served_name, gid, &parts.join(&b'\n'));
        }
    }
}
