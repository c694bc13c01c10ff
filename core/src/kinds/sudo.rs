//! Sudo rules: those of every host, from sudoRole entries and from FreeIPA, in one form.
//! `crate::sudo::rule` describes the records, and each node makes its own file of them.

mod ipa;
mod netgroups;
mod source;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use nsswarm_proto::record::Record;
use nsswarm_proto::snapshot::Writer;
use nsswarm_proto::{Part, Section};

use super::fields::{Fields, Value};
use super::objects::Objects;
use super::{Count, Kind, List, Made, Shown};
use crate::change::Subject;
use crate::config::Accounts;
use crate::config::ldap::Schema;
use crate::edition::Sidecar;
use crate::entries::{EntryKind, Object, ObjectClass, Packed};
use crate::packed::SourceId;
use crate::payload::Payload;
use crate::sudo::rule::{self, Class, Rule, split_negation};
use crate::tables::SourceRules;
use crate::tables::findings::Findings;
use crate::tables::judge::Judge;

pub(super) const KIND: Kind = Kind {
    sidecar: Some(Sidecar::Sudo),
    part: Part::Section(Section::Sudo),
    is_served: |rules| rules.sudo,
    made: Made::Whole(
        &[EntryKind::Sudo, EntryKind::Host, EntryKind::Netgroup],
        write,
    ),
    list: Some(List::OF_LINES),
    shown: Shown::Main(Subject::SudoRule, fields),
    counters: &[(
        "sudo_rules",
        Count::Matching(|it| it.id() == Class::Rule as u32),
    )],
};

/// A record's name has room for this much of a rule's, besides its source and a number.
const MAX_LABEL: usize = 160;

/// The attributes that both schemas share.
const COMMON: [(&str, &str); 3] = [
    ("sudoNotBefore", rule::NOT_BEFORE),
    ("sudoNotAfter", rule::NOT_AFTER),
    ("sudoOrder", rule::ORDER),
];

fn write(entries: &[Packed], judge: &Judge, writer: &mut Writer, findings: &mut Findings) {
    let objects = Objects::of(entries);
    let mut by_source: BTreeMap<SourceId, Vec<Rule>> = BTreeMap::new();
    let of_freeipa = [ObjectClass::Host, ObjectClass::SudoRule].map(|it| objects.of_class(it));
    let freeipas = BTreeSet::from_iter(of_freeipa.into_iter().flatten().map(|(it, _)| it.source()));
    let roles = objects.of_class(ObjectClass::SudoRole);
    for (entry, object) in roles.chain(objects.of_class(ObjectClass::SudoRule)) {
        let mut rule = Rule::new(Class::Rule, object.value("cn").unwrap_or(entry.origin()));
        copy(object, &COMMON, &mut rule);
        if object.class == ObjectClass::SudoRole {
            // As with sssd. Whoever may edit any one entry there could make a role of it.
            if freeipas.contains(&entry.source()) {
                let reason =
                    "in FreeIPA only its own sudo rules count; make one with `ipa sudorule-add`";
                findings.report(entry, reason);
                continue;
            }
            read_role(object, &mut rule);
        } else if object.says("ipaEnabledFlag", "TRUE") {
            ipa::read_rule(entry, object, &objects, &mut rule, findings);
        } else {
            continue;
        }
        let rules = by_source.entry(entry.source()).or_default();
        for rule in split_defaults(rule, object) {
            for fault in crate::sudo::faults(&rule) {
                findings.report(entry, fault);
            }
            if lacks_member_lists(&rule, judge.of(entry).rules) {
                let reason = "with private_groups, a group grants only to the members that it is \
                              served with; set list_members = true";
                findings.report(entry, reason);
            }
            rules.push(rule);
        }
    }
    let mut records = BTreeMap::new();
    for (source, mut rules) in by_source {
        let settings = &judge.rules.sources[source.0];
        let mut groups = netgroups::named_by(&rules, source, entries, judge);
        groups.extend(ipa::host_groups(&rules, source, &objects));
        rules.extend(groups);
        let is_freeipa = freeipas.contains(&source);
        rules.extend(source::record(
            source,
            &settings.accounts,
            is_freeipa,
            &objects,
        ));
        for mut rule in rules {
            rule.add(rule::SOURCE, &settings.name);
            add_served_names(&mut rule, &settings.accounts);
            let label = label(&rule, judge.rules.later_source(source));
            // A section's index may fold case.
            let numbered = (2..).map(|number| format!("{label} ({number})"));
            let mut names = [label.clone()].into_iter().chain(numbered);
            let name = names.find(|name| !records.contains_key(&name.to_uppercase()));
            let name = name.expect("the numbers never end");
            records.insert(name.to_uppercase(), (name, rule));
        }
    }
    let mut records = Vec::from_iter(records.into_values());
    records.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
    for (name, rule) in records {
        writer.record(
            Section::Sudo,
            name.as_bytes(),
            rule.class as u32,
            rule.text().as_bytes(),
        );
    }
}

/// Whether the rule names a group whose members a node cannot tell from those whose primary group
/// it was. In Active Directory both count.
fn lacks_member_lists(rule: &Rule, source: &SourceRules) -> bool {
    let schema = source.search_scope.as_ref().map(|it| it.schema);
    source.accounts.private_groups
        && !source.accounts.list_members
        && schema != Some(Schema::Ad)
        && rule.values(rule::USERS).any(|it| it.starts_with('%'))
}

/// Copies the values of each attribute to its field.
fn copy(object: &Object, fields: &[(&str, &'static str)], rule: &mut Rule) {
    for (attribute, field) in fields {
        for value in object.values(attribute) {
            rule.add(field, value);
        }
    }
}

fn read_role(role: &Object, rule: &mut Rule) {
    let run_as = match role.values("sudoRunAsUser") {
        [] => "sudoRunAs",
        _ => "sudoRunAsUser",
    };
    let fields = [
        ("sudoUser", rule::USERS),
        ("sudoHost", rule::HOSTS),
        ("sudoCommand", rule::COMMANDS),
        (run_as, rule::RUN_AS_USERS),
        ("sudoRunAsGroup", rule::RUN_AS_GROUPS),
        ("sudoOption", rule::OPTIONS),
    ];
    copy(role, &fields, rule);
}

/// An entry named `defaults` holds the defaults. If it has commands, it is a rule too.
fn split_defaults(rule: Rule, object: &Object) -> Vec<Rule> {
    if !object.says("cn", "defaults") {
        return vec![rule];
    }
    let mut defaults = Rule::new(Class::Defaults, b"defaults");
    for field in [
        rule::OPTIONS,
        rule::HOSTS,
        rule::IPA_HOSTS,
        rule::HOST_GROUPS,
    ] {
        rule.values(field)
            .for_each(|value| defaults.add(field, value));
    }
    match rule.has(rule::COMMANDS) {
        true => vec![defaults, rule],
        false => vec![defaults],
    }
}

/// A node does not know the head's name formats, so the record says what they make of each name.
fn add_served_names(rule: &mut Rule, accounts: &Accounts) {
    let mut names = BTreeSet::new();
    for field in [rule::USERS, rule::RUN_AS_USERS, rule::RUN_AS_GROUPS] {
        for value in rule.values(field) {
            if let rule::Subject::Name(name) | rule::Subject::Group(name) =
                rule::Subject::of(split_negation(value).1)
            {
                names.insert(name.to_owned());
            }
        }
    }
    for name in names {
        rule.add_served_name(
            &name,
            &accounts.served_name(accounts.directory_name(name.as_bytes())),
        );
    }
}

/// What `nsswarm changes` calls a record.
fn label(rule: &Rule, later_source: Option<&str>) -> String {
    let name = &rule.name[..rule.name.floor_char_boundary(MAX_LABEL)];
    let name = match rule.class {
        Class::Netgroup | Class::HostGroup => format!("+{name}"),
        _ if name.is_empty() => "(no name)".into(),
        _ => name.into(),
    };
    match later_source {
        Some(source) => format!("{}/{name}", &source[..source.floor_char_boundary(64)]),
        None => name,
    }
}

fn fields<'a>(record: Record<'a>, _: &'a Payload) -> Option<Fields<'a>> {
    let rule = Rule::read(record)?;
    let values = |field| rule.values(field).map(|it| Cow::Owned(it.into())).collect();
    Some(
        rule::SHOWN
            .map(|field| (field, Value::Many(values(field))))
            .into(),
    )
}
