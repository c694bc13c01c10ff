//! The netgroups that sudo rules name, as their source has them now.

use std::collections::BTreeSet;

use nsswarm_proto::Table;
use nsswarm_proto::record::NetgroupMember;
use nsswarm_proto::snapshot::Writer;

use crate::entries::{Entries, EntryKind, Packed};
use crate::kinds::netgroups;
use crate::packed::SourceId;
use crate::payload::Payload;
use crate::sudo::rule::{self, Class, Rule, split_negation};
use crate::tables::findings::Findings;
use crate::tables::judge::Judge;

/// A record for each netgroup that the rules name and the source has.
pub(super) fn named_by(
    rules: &[Rule],
    source: SourceId,
    entries: &[Packed],
    judge: &Judge,
) -> Vec<Rule> {
    let values = rules
        .iter()
        .flat_map(|it| it.values(rule::USERS).chain(it.values(rule::HOSTS)));
    let names = BTreeSet::from_iter(values.filter_map(|it| split_negation(it).1.strip_prefix('+')));
    if names.is_empty() {
        return Vec::new();
    }
    let Some(table) = table(source, entries, judge) else {
        return Vec::new();
    };
    names
        .into_iter()
        .filter_map(|name| flattened(name, &table))
        .collect()
}

/// The netgroups of one source, as they would be served. Their faults are reported when they are.
fn table(source: SourceId, entries: &[Packed], judge: &Judge) -> Option<Payload> {
    let is_wanted = |it: &&Packed| it.source() == source && it.kind() != EntryKind::Sudo;
    let mut own = Entries::default();
    entries
        .iter()
        .filter(is_wanted)
        .for_each(|&entry| own.push_packed(entry));
    own.update_index();
    let mut writer = Writer::new(judge.rules.sources[source.0].accounts.fold_case);
    netgroups::write(&own, judge, &mut writer, &mut Findings::default());
    Payload::of(&writer).ok()
}

fn flattened(name: &str, table: &Payload) -> Option<Rule> {
    let mut record = Rule::new(Class::Netgroup, name.as_bytes());
    record.add(rule::NAME, name);
    let mut unvisited = vec![table.named(Table::Netgroups, name.as_bytes())?];
    let mut met = BTreeSet::new();
    while let Some(netgroup) = unvisited.pop() {
        let mut rest = netgroup.netgroup();
        while let Ok(Some((member, after))) = NetgroupMember::split(rest) {
            match member {
                NetgroupMember::Triple(fields) => record.add(rule::TRIPLES, fields.join(&b',')),
                NetgroupMember::Netgroup(name) if met.insert(name) => {
                    unvisited.extend(table.named(Table::Netgroups, name));
                }
                NetgroupMember::Netgroup(_) => {}
            }
            rest = after;
        }
    }
    Some(record)
}
