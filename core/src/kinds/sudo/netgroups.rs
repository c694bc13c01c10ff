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

/// A record for each netgroup that the rules name and the source has. Where sudo would find an earlier
/// source's instead, the record has the members of both.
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
    let Some(own) = table(source, entries, judge) else {
        return Vec::new();
    };
    let earlier = SourceId::all().take(source.0);
    let earlier = Vec::from_iter(earlier.filter_map(|it| table(it, entries, judge)));
    let mut records = Vec::new();
    for name in names {
        let has_it = |table: &&Payload| table.named(Table::Netgroups, name.as_bytes()).is_some();
        if !has_it(&&own) {
            continue;
        }
        let mut record = Rule::new(Class::Netgroup, name.as_bytes());
        record.add(rule::NAME, name);
        add_triples(name, &own, &mut record);
        if let Some(served) = earlier.iter().find(has_it) {
            record.add(rule::FLAGS, rule::SHADOWED);
            add_triples(name, served, &mut record);
        }
        records.push(record);
    }
    records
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

/// Adds the triples that the netgroup holds at any depth.
fn add_triples(name: &str, table: &Payload, record: &mut Rule) {
    let mut unvisited = Vec::from_iter(table.named(Table::Netgroups, name.as_bytes()));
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
}
