//! Turns a new instance of 389 into the likeness of a FreeIPA server. The schema has FreeIPA's
//! names and none of its constraints.

use std::fs;
use std::path::Path;

use super::entry;
use crate::command::write;
use crate::dirsrv::Files;
use crate::ldif::{BASE, Entry};
use crate::realm;

const DN_ATTRIBUTES: &str = "memberUser memberHost memberService sourceHost memberAllowCmd \
    memberDenyCmd ipaSudoRunAs ipaSudoRunAsGroup ipaAssignedIDView ipaOwner";
const TEXT_ATTRIBUTES: &str = "ipaUniqueID fqdn ipaEnabledFlag accessRuleType accessTime \
    userCategory hostCategory serviceCategory sourceHostCategory cmdCategory externalHost \
    externalUser hostMask nisDomainName ipaAnchorUUID ipaOriginalUid ipaSudoRunAsUserCategory \
    ipaSudoRunAsGroupCategory ipaSudoRunAsExtUser ipaSudoRunAsExtUserGroup ipaSudoRunAsExtGroup \
    krbPrincipalName krbPrincipalExpiration krbPasswordExpiration ipaMigrationEnabled \
    ipaSELinuxUserMapDefault ipaSELinuxUserMapOrder";
const CASE_EXACT_ATTRIBUTES: &str = "sudoCmd ipaSudoOpt ipaSshPubKey";
const NUMBER_ATTRIBUTES: &str = "ipaSubUidNumber ipaSubUidCount ipaSubGidNumber ipaSubGidCount";
const CLASSES: &str = "ipaUserGroup ipaHost ipaHostGroup ipaNisNetgroup ipaHBACRule \
    ipaHBACService ipaHBACServiceGroup ipaSudoRule ipaSudoCmd ipaSudoCmdGrp ipaSubordinateId \
    ipaSubordinateIdEntry ipaIDView ipaOverrideAnchor ipaUserOverride ipaGroupOverride ipaGuiConfig";

/// Each top container, with those inside it.
const CONTAINERS: [(&str, &str); 6] = [
    ("accounts", "users groups computers hostgroups views subids"),
    ("hbac", "hbacservices hbacservicegroups"),
    ("sudo", "sudorules sudocmds sudocmdgroups"),
    ("alt", "ng"),
    ("etc", "ranges"),
    ("trusts", ""),
];

const BOUND_CLIENTS_READ: &str = r#"(targetattr!="userPassword")(version 3.0; acl "bound"; allow (read,search,compare) userdn="ldap:///all";)"#;
const BOUND_CLIENTS_READ_STAMPS: &str = r#"(targetattr="entryUSN || modifyTimestamp || nsAccountLock || nsUniqueId")(version 3.0; acl "stamps"; allow (read,search,compare) userdn="ldap:///all";)"#;
const ANYBODY_READS_ACCOUNTS: &str = r#"(targetattr="objectClass || cn || uid || uidNumber || gidNumber || gecos || homeDirectory || loginShell || ipaUniqueID || entryUSN || modifyTimestamp")(targetfilter="(|(objectClass=posixAccount)(objectClass=ipaUserGroup)(objectClass=nsContainer)(objectClass=domain))")(version 3.0; acl "anybody"; allow (read,search,compare) userdn="ldap:///anyone";)"#;

pub(super) fn prepare(files: &Files) {
    write(files.schema_folder.join("70ipa.ldif"), schema());
    write(&files.settings, settings(&read(&files.settings)));
    write(&files.first_entries, first_entries());
}

/// The containers that FreeIPA has from the start, as LDIF.
pub(super) fn containers() -> String {
    let mut ldif = String::new();
    for (top, inner) in CONTAINERS {
        ldif += &entry(&format!("cn={top},{BASE}"), &["nsContainer"]).to_string();
        for name in inner.split_whitespace() {
            ldif += &entry(&format!("cn={name},cn={top},{BASE}"), &["nsContainer"]).to_string();
        }
    }
    let config = format!("cn=ipaConfig,cn=etc,{BASE}");
    ldif + &entry(&config, &["nsContainer", "ipaGuiConfig"]).to_string()
}

/// The suffix and the place of the reader's account, without the sample user and group.
fn first_entries() -> String {
    let rules = [
        BOUND_CLIENTS_READ,
        BOUND_CLIENTS_READ_STAMPS,
        ANYBODY_READS_ACCOUNTS,
    ];
    let suffix = entry(BASE, &["domain"]).with_all("aci", rules);
    format!("{suffix}{}", crate::ldif::unit("services"))
}

fn schema() -> String {
    const SYNTAX: &str = "SYNTAX 1.3.6.1.4.1.1466.115.121.1";
    let mut schema = String::from("dn: cn=schema\n");
    for (names, rule, syntax) in [
        (DN_ATTRIBUTES, "distinguishedNameMatch", 12),
        (TEXT_ATTRIBUTES, "caseIgnoreMatch", 15),
        (CASE_EXACT_ATTRIBUTES, "caseExactMatch", 15),
        (NUMBER_ATTRIBUTES, "integerMatch", 27),
    ] {
        for name in names.split(' ') {
            schema += &format!(
                "attributeTypes: ( {name}-oid NAME '{name}' EQUALITY {rule} {SYNTAX}.{syntax} )\n"
            );
        }
    }
    for name in CLASSES.split(' ') {
        schema += &format!("objectClasses: ( {name}-oid NAME '{name}' SUP top AUXILIARY )\n");
    }
    schema
}

/// `cn=config` with FreeIPA's plug-ins turned on, and with hosts binding as their own entries.
fn settings(stock: &str) -> String {
    let lines = |key: &str, names: &str| -> String {
        let names = names.split(' ');
        names.map(|name| format!("\n{key}: {name}")).collect()
    };
    let mut settings = String::new();
    for record in stock.trim_end().split("\n\n") {
        let enabled = record.replace("nsslapd-pluginEnabled: off", "nsslapd-pluginEnabled: on");
        settings += &match record.lines().find_map(|line| line.strip_prefix("dn: ")) {
            Some("cn=config") => {
                let server = format!("nsslapd-localhost: {}", realm::SERVER);
                record.replace("nsslapd-localhost: localhost", &server)
                    + "\nnsslapd-accesslog-logbuffering: off\nnsslapd-entryusn-global: on"
            }
            Some("cn=USN,cn=plugins,cn=config") => enabled,
            Some("cn=MemberOf Plugin,cn=plugins,cn=config") => {
                enabled + &lines("memberofgroupattr", "memberUser memberHost")
            }
            Some("cn=referential integrity postoperation,cn=plugins,cn=config") => {
                enabled + &lines("referint-membership-attr", DN_ATTRIBUTES)
            }
            // A stock mapping could take a host's principal for a user's name.
            Some(dn) if dn.ends_with(",cn=mapping,cn=sasl,cn=config") => continue,
            _ => record.to_owned(),
        };
        settings += "\n\n";
    }
    let mapping = Entry::new("cn=hosts,cn=mapping,cn=sasl,cn=config")
        .with_all("objectClass", ["top", "nsSaslMapping"])
        .with("cn", "hosts")
        .with("nsSaslMapRegexString", r"^host/\([^@]*\).*")
        .with("nsSaslMapBaseDNTemplate", BASE)
        .with("nsSaslMapFilterTemplate", r"(fqdn=\1)");
    settings + &mapping.to_string()
}

fn read(file: &Path) -> String {
    fs::read_to_string(file).expect("the files of a new instance")
}
