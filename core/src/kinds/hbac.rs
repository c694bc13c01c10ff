//! FreeIPA's HBAC rules, and the hosts that they reach. `access::hbac` has the layout of the records,
//! and judges by them.
//!
//! A rule names users, groups and hosts by their DNs, whose names no ID view changes.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use nsswarm_proto::record::Record;
use nsswarm_proto::snapshot::Writer;
use nsswarm_proto::{Part, Section};

use super::fields::{Fields, Value};
use super::objects::{Account, Objects};
use super::{Count, Kind, List, Made, Shown};
use crate::access::hbac::records::{Enrolled, Listed, Rule, group_key, is_name};
use crate::change::Subject;
use crate::edition::Sidecar;
use crate::entries::{EntryKind, Object, ObjectClass, Packed};
use crate::merge::own_key;
use crate::packed::SourceId;
use crate::payload::Payload;
use crate::tables::findings::Findings;
use crate::tables::judge::Judge;
use crate::tables::{Rules, SourceRules};

pub(super) const RULES: Kind = Kind {
    sidecar: Some(Sidecar::Logins),
    is_served: |rules| rules.sources.iter().any(|source| source.hbac),
    list: Some(List::OF_LINES),
    shown: Shown::Main(Subject::HbacRule, rule_fields),
    counters: &[(
        "hbac_rules",
        Count::Matching(|record| !Rule::read(record.extra()).is_ignored),
    )],
    ..Kind::plain(
        Part::Section(Section::Hbac),
        Made::Whole(&[EntryKind::Hbac], write_rules),
    )
};

pub(super) const HOSTS: Kind = Kind {
    part: Part::Section(Section::HbacHosts),
    made: Made::Whole(&[EntryKind::Host], write_hosts),
    shown: Shown::Main(Subject::Host, host_fields),
    counters: &[("hbac_hosts", Count::Records)],
    ..RULES
};

/// The entry's source, if its HBAC rules are served.
fn source_with_hbac<'r>(entry: Packed, rules: &'r Rules) -> Option<&'r SourceRules> {
    rules.sources.get(entry.source().0).filter(|it| it.hbac)
}

/// The user or the group that an entry is, by its DN.
fn account_of(entry: Packed<'_>) -> Option<Account<'_>> {
    Account::at(own_key(entry.source(), entry.normalised_dn())?)
}

/// What the rules call a user or a group, where that is not `served_name`. It is empty if they cannot
/// name the account, as with a private group, whose entry is of another `kind`.
pub(crate) fn other_name<'a>(
    entry: Packed<'a>,
    kind: EntryKind,
    served_name: &[u8],
    rules: &Rules,
) -> Option<&'a [u8]> {
    source_with_hbac(entry, rules)?;
    match (account_of(entry), kind) {
        (Some(Account::User(name)), EntryKind::User)
        | (Some(Account::Group(name)), EntryKind::Group) => {
            Some(name).filter(|&name| name != served_name)
        }
        _ => Some(b""),
    }
}

/// The key by which the rules find a group's roster, if they can name the group.
pub(crate) fn key_of_group(entry: Packed, rules: &Rules) -> Option<Vec<u8>> {
    let source = source_with_hbac(entry, rules)?;
    match account_of(entry)? {
        Account::Group(name) => Some(group_key(source.name.as_bytes(), name)),
        Account::User(_) => None,
    }
}

/// Whether the rules cannot go by a group's gid. With private groups, those whose primary gid it was
/// hold it too.
pub(crate) fn needs_roster(group: Packed, rules: &Rules) -> bool {
    source_with_hbac(group, rules).is_some_and(|source| source.accounts.private_groups)
}

/// A host or a host group, by the name in its DN.
enum Place<'a> {
    Host(&'a [u8]),
    Group(&'a [u8]),
}

impl<'a> Place<'a> {
    /// `dn` is in normal form.
    fn at(dn: &'a [u8]) -> Option<Self> {
        let mut parts = dn.split(|&byte| byte == b',');
        let first = parts.next().filter(|first| !first.contains(&b'\\'))?;
        match (parts.next()?, parts.next()?) {
            (b"cn=computers", b"cn=accounts") => first.strip_prefix(b"fqdn=").map(Self::Host),
            (b"cn=hostgroups", b"cn=accounts") => first.strip_prefix(b"cn=").map(Self::Group),
            _ => None,
        }
    }
}

fn write_rules(entries: &[Packed], judge: &Judge, writer: &mut Writer, _: &mut Findings) {
    let objects = Objects::of(entries);
    let mut records = BTreeMap::new();
    for (entry, object) in objects.of_class(ObjectClass::HbacRule) {
        let Some(source) = source_with_hbac(entry, judge.rules) else {
            continue;
        };
        let mut name = object.value("cn").unwrap_or_default().to_vec();
        if let Some(source) = judge.rules.later_source(entry.source()) {
            name.extend(format!("@{source}").bytes());
        }
        // The name is only a label, so a rule counts even if it has no usable one of its own.
        if !is_name(&name) || records.contains_key(&name) {
            let key = blake3::hash(&[source.name.as_bytes(), b":", entry.key()].concat());
            name = key.to_hex().as_bytes()[..24].into();
        }
        let text = rule_text(object, &source.name, entry.source(), &objects);
        records.insert(name, text);
    }
    for (name, text) in records {
        writer.record(Section::Hbac, &name, 0, &text);
    }
}

fn rule_text<'a>(
    object: &Object<'a>,
    source: &str,
    id: SourceId,
    objects: &Objects<'a>,
) -> Vec<u8> {
    let listed = |category| Listed {
        is_all: object.says(category, "all"),
        ..Listed::default()
    };
    let is_in_force =
        object.says("ipaEnabledFlag", "TRUE") && object.says("accessRuleType", "allow");
    let services = services_at(object.values("memberService"), id, objects);
    let mut rule = Rule {
        source: source.as_bytes(),
        is_ignored: !is_in_force,
        users: listed("userCategory"),
        hosts: listed("hostCategory"),
        services: listed("serviceCategory"),
    };
    rule.services
        .names
        .extend(services.iter().map(Vec::as_slice));
    for dn in object.values("memberUser") {
        match Account::at(dn) {
            Some(Account::User(name)) => rule.users.names.push(name),
            Some(Account::Group(name)) => rule.users.groups.push(name),
            None => {}
        }
    }
    for dn in object.values("memberHost") {
        match Place::at(dn) {
            Some(Place::Host(name)) => rule.hosts.names.push(name),
            Some(Place::Group(name)) => rule.hosts.groups.push(name),
            None => {}
        }
    }
    rule.text()
}

/// The services at these DNs and in the groups there, in lower case. sssd finds a service's groups by
/// PAM's name for it, so a group passes on none whose name has a capital. FreeIPA makes no such name.
fn services_at<'a>(dns: &[&'a [u8]], source: SourceId, objects: &Objects<'a>) -> Vec<Vec<u8>> {
    let name_of = |object: &Object<'a>| {
        let is_service = object.class == ObjectClass::HbacService;
        object.value("cn").filter(|_| is_service)
    };
    let mut names = Vec::from_iter(objects.below(source, dns).into_iter().filter_map(name_of));
    names.retain(|name| !name.iter().any(u8::is_ascii_uppercase));
    names.extend(
        dns.iter()
            .filter_map(|dn| name_of(objects.get(source, dn)?)),
    );
    names.into_iter().map(<[u8]>::to_ascii_lowercase).collect()
}

fn write_hosts(entries: &[Packed], judge: &Judge, writer: &mut Writer, findings: &mut Findings) {
    let objects = Objects::of(entries);
    let groups = groups_of_members(&objects);
    let mut namesakes: HashMap<Vec<u8>, usize> = HashMap::default();
    let mut records = BTreeMap::new();
    for (entry, _) in objects.of_class(ObjectClass::Host) {
        let dn = entry.normalised_dn();
        let (Some(_), Some(Place::Host(host))) =
            (source_with_hbac(entry, judge.rules), Place::at(dn))
        else {
            continue;
        };
        let record_name =
            |name| Enrolled::record_name(name, judge.rules.later_source(entry.source()));
        let mut labels = host.splitn(2, |&byte| byte == b'.');
        let Some((name, short)) = record_name(host).zip(labels.next().and_then(record_name)) else {
            findings.report(entry, "the name is none that a host can have; rename it");
            continue;
        };
        *namesakes.entry(short.clone()).or_default() += 1;
        let short = Some(short).filter(|_| labels.next() == Some(&domain_of(dn)));
        let mut text = Vec::new();
        for group in groups.get(&(entry.source(), dn)).into_iter().flatten() {
            text.extend_from_slice(group);
            text.push(b'\n');
        }
        records.insert(name, (short, text));
    }
    for (name, (short, text)) in records {
        let part = writer.record(Section::HbacHosts, &name, 0, &text);
        if let Some(short) = short.filter(|short| namesakes[short] == 1) {
            writer.alias(&short, part);
        }
    }
}

/// The names of the host groups that hold each DN, at any depth.
fn groups_of_members<'a>(
    objects: &Objects<'a>,
) -> HashMap<(SourceId, &'a [u8]), BTreeSet<&'a [u8]>> {
    let mut groups: HashMap<_, BTreeSet<_>> = HashMap::default();
    for (entry, _) in objects.of_class(ObjectClass::HostGroup) {
        let dn = entry.normalised_dn();
        if let Some(Place::Group(name)) = Place::at(dn)
            && is_name(name)
        {
            let below = objects.below(entry.source(), &[dn]);
            for &member in below.iter().flat_map(|it| it.values("member")) {
                groups
                    .entry((entry.source(), member))
                    .or_default()
                    .insert(name);
            }
        }
    }
    groups
}

/// The realm's own domain, from the `dc` parts of a DN.
fn domain_of(dn: &[u8]) -> Vec<u8> {
    let parts = dn.split(|&byte| byte == b',');
    Vec::from_iter(parts.filter_map(|part| part.strip_prefix(b"dc="))).join(&b'.')
}

fn rule_fields<'a>(record: Record<'a>, _: &'a Payload) -> Option<Fields<'a>> {
    let rule = Rule::read(record.extra());
    let mut fields = Fields::new();
    if rule.is_ignored {
        fields.push(("disabled", Value::One("yes".into())));
    }
    let many = |names: Vec<&'a [u8]>| Value::Many(names.into_iter().map(Cow::Borrowed).collect());
    for (listed, [category, names, groups]) in [
        (rule.users, ["user_category", "users", "groups"]),
        (rule.hosts, ["host_category", "hosts", "host_groups"]),
        (
            rule.services,
            ["service_category", "services", "service_groups"],
        ),
    ] {
        if listed.is_all {
            fields.push((category, Value::One("all".into())));
        }
        fields.push((names, many(listed.names)));
        fields.push((groups, many(listed.groups)));
    }
    Some(fields)
}

fn host_fields<'a>(record: Record<'a>, _: &'a Payload) -> Option<Fields<'a>> {
    let groups = Enrolled(record).groups().map(Cow::Borrowed);
    Some(vec![("host_groups", Value::Many(groups.collect()))])
}
