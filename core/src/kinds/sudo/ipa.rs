//! Reads FreeIPA's sudo rules as sssd does, into sudoRole's terms.

use std::collections::BTreeSet;

use super::copy;
use crate::entries::{Object, ObjectClass, Packed};
use crate::kinds::objects::{Account, Objects};
use crate::packed::SourceId;
use crate::sudo::rule::{self, Class, Rule, Subject, UNREADABLE};
use crate::tables::findings::Findings;
use crate::text::printable;

const CATEGORIES: [(&str, &str); 5] = [
    ("userCategory", rule::USERS),
    ("hostCategory", rule::HOSTS),
    ("cmdCategory", rule::COMMANDS),
    ("ipaSudoRunAsUserCategory", rule::RUN_AS_USERS),
    ("ipaSudoRunAsGroupCategory", rule::RUN_AS_GROUPS),
];

pub(super) fn read_rule<'a>(
    entry: Packed<'a>,
    object: &Object<'a>,
    objects: &Objects<'a>,
    rule: &mut Rule,
    findings: &mut Findings,
) {
    for (attribute, field) in CATEGORIES {
        if object.says(attribute, "all") {
            rule.add(field, "ALL");
        }
    }
    let verbatim = [
        ("ipaSudoOpt", rule::OPTIONS),
        ("ipaSudoRunAsExtUser", rule::RUN_AS_USERS),
        ("ipaSudoRunAsExtGroup", rule::RUN_AS_GROUPS),
    ];
    copy(object, &verbatim, rule);
    for name in object.values("ipaSudoRunAsExtUserGroup") {
        rule.add(
            rule::RUN_AS_USERS,
            [b"%", name.strip_prefix(b"%").unwrap_or(name)].concat(),
        );
    }
    for name in object.values("externalUser") {
        rule.add(
            rule::USERS,
            account(
                name.strip_prefix(b"%")
                    .map_or(Account::User(name), Account::Group),
            ),
        );
    }
    for dn in object.values("memberUser") {
        if let Some(member) = Account::at(dn) {
            rule.add(rule::USERS, account(member));
        }
    }
    // With no run-as list at all, the rule would mean root.
    for dn in object.values("ipaSudoRunAs") {
        rule.add(
            rule::RUN_AS_USERS,
            Account::at(dn).map_or(unreadable(dn), account),
        );
    }
    for dn in object.values("ipaSudoRunAsGroup") {
        let value = match Account::at(dn) {
            Some(Account::Group(name)) => account(Account::User(name)),
            _ => unreadable(dn),
        };
        rule.add(rule::RUN_AS_GROUPS, value);
    }
    for host in object
        .values("memberHost")
        .iter()
        .filter_map(|dn| objects.get(entry.source(), dn))
    {
        match host.class {
            ObjectClass::Host => copy(host, &[("fqdn", rule::IPA_HOSTS)], rule),
            ObjectClass::HostGroup => copy(host, &[("cn", rule::HOST_GROUPS)], rule),
            _ => {}
        }
    }
    for (attribute, sign) in [("memberAllowCmd", ""), ("memberDenyCmd", "!")] {
        let mut dns = object.values(attribute).to_vec();
        let mut is_complete = true;
        for found in objects.below(entry.source(), &dns) {
            dns.extend(found.values("member"));
            is_complete &=
                found.class != ObjectClass::SudoCommand || found.value("sudoCmd").is_some();
            for command in found.values("sudoCmd") {
                rule.add(rule::COMMANDS, [sign.as_bytes(), command].concat());
            }
        }
        is_complete &= dns
            .iter()
            .all(|dn| objects.get(entry.source(), dn).is_some());
        if !is_complete && sign == "!" {
            rule.add(rule::COMMANDS, "!ALL");
            let reason = "it denies a command that cannot be read, so it denies all; let nsswarm read \
                          that command, or take it out of the rule";
            findings.report(entry, reason);
        }
    }
}

/// The value for an account. A name must not read as `ALL`, a negation or any other kind of value.
fn account(account: Account) -> String {
    let (Account::User(name) | Account::Group(name)) = account;
    let text = String::from_utf8_lossy(name);
    match account {
        _ if text.starts_with('!') || Subject::of(&text) != Subject::Name(&text) => {
            unreadable(name)
        }
        Account::User(_) => text.into(),
        Account::Group(_) => format!("%{text}"),
    }
}

fn unreadable(text: &[u8]) -> String {
    format!("{UNREADABLE}{}", printable(text))
}

/// A record for each host group that the rules name, with its hosts at any depth.
pub(super) fn host_groups(rules: &[Rule], source: SourceId, objects: &Objects) -> Vec<Rule> {
    let mut names = BTreeSet::from_iter(rules.iter().flat_map(|it| it.values(rule::HOST_GROUPS)));
    let mut records = Vec::new();
    for (entry, group) in objects.of_class(ObjectClass::HostGroup) {
        for name in group.values("cn") {
            if entry.source() != source || !names.remove(&*String::from_utf8_lossy(name)) {
                continue;
            }
            let mut record = Rule::new(Class::HostGroup, name);
            record.add(rule::NAME, name);
            for host in objects.below(source, group.values("member")) {
                copy(host, &[("fqdn", rule::IPA_HOSTS)], &mut record);
            }
            records.push(record);
        }
    }
    records
}
