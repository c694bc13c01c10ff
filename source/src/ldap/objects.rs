//! Where hosts, HBAC rules, sudo rules, subordinate ids and FreeIPA's netgroups are, and how a
//! record of one becomes an `Object`. No I/O here.
//!
//! FreeIPA's take two searches from the suffix, however many of their classes are wanted.

use nsswarm_core::Failure;
use nsswarm_core::config::ldap as config;
use nsswarm_core::entries::{Body, Entries, EntryKind, Object, ObjectClass};
use nsswarm_core::text::printable;

use super::mapping::sorted;
use super::schema::Class;
use super::{Result, dn, filter};
use crate::Wanted;
use crate::net::ldap::Record;

/// Gives the netgroup of a host group its domain.
const NIS_DOMAIN: &str = "nisDomainName";

/// Where the objects of one class are.
#[derive(Clone, Copy)]
struct Location {
    class: ObjectClass,
    object_class: &'static str,
    /// The search that finds them.
    search: Class,
    /// Below the search's base, in normal form. Empty: anywhere.
    container: &'static str,
}

/// The objects that a node reads.
pub(crate) struct Objects {
    locations: Vec<Location>,
    /// Whether each host group is also a netgroup.
    has_netgroups: bool,
    domain: Option<String>,
}

impl Objects {
    pub(crate) fn new(config: &config::Ldap, wanted: &Wanted) -> Self {
        use ObjectClass::*;
        let has_netgroups = config.ipa.is_some();
        let mut locations = Vec::new();
        let mut add = |search, class, object_class, container| {
            locations.push(Location {
                class,
                object_class,
                search,
                container,
            });
        };
        let (rules, others) = (Class::IpaRule, Class::IpaOther);
        if wanted.hbac || wanted.sudo || has_netgroups {
            add(others, Host, "ipaHost", "cn=computers,cn=accounts");
            add(
                others,
                HostGroup,
                "ipaHostGroup",
                "cn=hostgroups,cn=accounts",
            );
        }
        if has_netgroups {
            add(others, Netgroup, "ipaNisNetgroup", "cn=ng,cn=alt");
        }
        if wanted.hbac {
            add(rules, HbacRule, "ipaHBACRule", "cn=hbac");
            add(rules, HbacService, "ipaHBACService", "cn=hbac");
            add(rules, HbacServiceGroup, "ipaHBACServiceGroup", "cn=hbac");
        }
        if wanted.sudo {
            add(rules, SudoRule, "ipaSudoRule", "cn=sudo");
            add(rules, SudoCommand, "ipaSudoCmd", "cn=sudo");
            add(rules, SudoCommandGroup, "ipaSudoCmdGrp", "cn=sudo");
            add(Class::SudoRole, SudoRole, "sudoRole", "");
        }
        if wanted.subids {
            add(
                others,
                Subids,
                "ipaSubordinateIdEntry",
                "cn=subids,cn=accounts",
            );
            add(Class::Subids, Subids, "subordinateIdEntry", "");
        }
        Self {
            locations,
            has_netgroups,
            domain: config.domain.clone(),
        }
    }

    fn found_by(&self, search: Class) -> impl Iterator<Item = &Location> {
        self.locations.iter().filter(move |it| it.search == search)
    }

    pub(crate) fn needs(&self, search: Class) -> bool {
        self.found_by(search).next().is_some()
    }

    /// The usual filter of a search.
    pub(crate) fn filter(&self, search: Class) -> String {
        let of_class = |it: &Location| filter::equals("objectClass", it.object_class.as_bytes());
        filter::any_of(&Vec::from_iter(self.found_by(search).map(of_class)))
    }

    pub(crate) fn attributes(&self, search: Class) -> Vec<&'static str> {
        let mut attributes = Vec::new();
        for Location { class, .. } in self.found_by(search) {
            attributes.extend(class.text_attributes());
            attributes.extend(class.dn_attributes());
        }
        attributes
    }

    /// The class of a record that `search` found under `base`, which is in normal form. `None` for
    /// one outside the container of its class.
    pub(crate) fn class_of(
        &self,
        search: Class,
        base: &[u8],
        record: &Record,
    ) -> Result<Option<ObjectClass>> {
        for location in self.found_by(search) {
            if location.container.is_empty() {
                return Ok(Some(location.class));
            }
            let is_of_class = shown_classes(record)?.has_any_class(&[location.object_class]);
            let container = [location.container.as_bytes(), base].join(&b',');
            if is_of_class && dn::is_under(&dn::normal(&record.dn), &container) {
                return Ok(Some(location.class));
            }
        }
        Ok(None)
    }

    /// Hands `push` the object with every value of its attributes, however odd. What reads the
    /// object must judge those, since only it knows which of them restrict.
    pub(crate) fn read<T>(
        &self,
        class: ObjectClass,
        record: &Record,
        push: impl FnOnce(Body) -> T,
    ) -> T {
        let mut dns = Vec::new();
        for &name in class.dn_attributes() {
            dns.push((name, Vec::from_iter(record.values(name).map(dn::normal))));
        }
        let mut attributes = Vec::new();
        for &name in class.text_attributes() {
            attributes.push((name, sorted(record.values(name))));
        }
        for (name, values) in &dns {
            attributes.push((name, sorted(values.iter().map(Vec::as_slice))));
        }
        attributes.retain(|(_, values)| !values.is_empty());
        let domain;
        if class == ObjectClass::HostGroup && self.has_netgroups {
            domain = self.domain_of(record);
            attributes.push((NIS_DOMAIN, vec![domain.as_bytes()]));
        }
        push(Body::Object(Object { class, attributes }))
    }

    /// The configured DNS domain, or else the one that the record's suffix spells.
    fn domain_of(&self, record: &Record) -> String {
        if let Some(domain) = &self.domain {
            return domain.trim_end_matches('.').to_owned();
        }
        let suffix = dn::domain(&record.dn).unwrap_or_default();
        suffix.replace(",dc=", ".").replace("dc=", "")
    }

    /// What to say of a full sync that brought `entries`, if HBAC is wanted and lets nobody in.
    pub(crate) fn hbac_warning(&self, entries: &Entries, base: &str, who: &str) -> Option<String> {
        let mut locations = self.locations.iter();
        locations.find(|it| it.class == ObjectClass::HbacRule)?;
        let has = |kind, class| {
            let mut objects = entries.of_kind(kind).filter_map(|entry| entry.object());
            objects.any(|object| object.class == class)
        };
        let lacking = if !has(EntryKind::Hbac, ObjectClass::HbacRule) {
            "rule"
        } else if !has(EntryKind::Host, ObjectClass::Host) {
            "host"
        } else {
            return None;
        };
        Some(format!(
            "hbac is on, and the server shows {who} no {lacking} under {base}, so logins are refused; set keytab or \
             bind_dn in [source], and make base FreeIPA's suffix"
        ))
    }
}

/// The record, if it shows its object classes. To pass over one that does not could lose a denial.
pub(crate) fn shown_classes(record: &Record) -> Result<&Record> {
    if record.value("objectClass").is_none() {
        return Err(Failure::rejected(format!(
            "the server hides the objectClass of {}; grant read access to that attribute",
            printable(&record.dn)
        )));
    }
    Ok(record)
}

#[cfg(test)]
mod tests {
    use nsswarm_core::config::{Config, Source};

    use super::*;

    fn everything() -> Objects {
        let text = "[source]\nkind = 'ldap'\nservers = ['ldap://a']\n";
        let Source::Ldap(config) = &Config::parse(text).unwrap().sources[0].kind else {
            panic!("an LDAP source");
        };
        let wanted = Wanted {
            hbac: true,
            sudo: true,
            ..Wanted::default()
        };
        Objects::new(config, &wanted)
    }

    #[test]
    fn a_rule_counts_only_in_its_container_and_must_show_its_class() {
        let class_of = |dn, values: &[(&str, &[u8])]| {
            everything().class_of(Class::IpaRule, b"dc=org", &Record::sample(dn, values))
        };
        let rule = [("objectclass", &b"ipahbacrule"[..])];
        let found = class_of("cn=a,CN=hbac, dc=org", &rule);
        assert_eq!(found.unwrap(), Some(ObjectClass::HbacRule));
        for dn in ["cn=a,cn=sudo,dc=org", "cn=a,cn=hbac,ou=old,dc=org"] {
            assert_eq!(class_of(dn, &rule).unwrap(), None);
        }
        assert!(class_of("cn=a,cn=hbac,dc=org", &[]).is_err());
    }

    #[test]
    fn odd_values_are_passed_on_and_dns_are_normalised() {
        let values: [(&str, &[u8]); 4] = [
            ("MEMBERDENYCMD", b"CN=X, DC=org"),
            ("MEMBERDENYCMD", b"no dn"),
            ("ipasudoopt", b"\xff\n"),
            ("ipasudoopt", b""),
        ];
        let record = Record::sample("cn=a,cn=sudo,dc=org", &values);
        everything().read(ObjectClass::SudoRule, &record, |body| {
            let Body::Object(rule) = body else {
                panic!("an object");
            };
            assert_eq!(rule.values("memberDenyCmd").len(), 2);
            assert_eq!(rule.value("memberDenyCmd").unwrap(), b"cn=x,dc=org");
            assert_eq!(rule.values("ipaSudoOpt"), [&b""[..], b"\xff\n"]);
        });
    }
}
