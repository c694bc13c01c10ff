//! `[source]` with `kind = "ldap"`.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::values::{Invalid, require};
use super::{Kind, values};
use crate::ldap_filter::Filter;
use crate::sid::Domain;

/// Stands in `servers` for those that the SRV records of `domain` name.
pub const DISCOVERED: &str = "_srv_";

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Ldap {
    kind: Kind,
    /// Empty: the servers are found by the SRV records of `domain`.
    #[serde(default)]
    pub servers: Vec<String>,
    /// The DNS domain of the directory.
    pub domain: Option<String>,
    /// Empty: the server is asked for it.
    #[serde(default)]
    pub base: String,
    #[serde(default)]
    pub schema: Schema,
    pub bind_dn: Option<String>,
    pub bind_password_file: Option<PathBuf>,
    /// The keytab for a Kerberos bind.
    pub keytab: Option<PathBuf>,
    /// Which of the keytab's principals binds. Absent: the host's own.
    pub principal: Option<String>,
    /// A PEM file, or a folder of them. Absent: the system's authorities.
    pub ca_file: Option<PathBuf>,
    #[serde(default)]
    pub start_tls: bool,
    #[serde(default = "yes")]
    pub verify_certificate: bool,
    pub client_cert_file: Option<PathBuf>,
    pub client_key_file: Option<PathBuf>,
    /// Whether searches ask for their entries page by page.
    #[serde(default = "yes")]
    pub paging: bool,
    /// Whether a search that meets a limit of the server is made again in parts.
    #[serde(default)]
    pub split_searches: bool,
    #[serde(default)]
    pub id_mapping: bool,
    #[serde(default)]
    pub id_ranges: IdRanges,
    #[serde(default = "default_nesting")]
    pub nesting: u8,
    /// Group lists as Active Directory's `tokenGroups` gives them.
    #[serde(default)]
    pub token_groups: bool,
    #[serde(default)]
    pub users: Search<UserAttributes>,
    #[serde(default)]
    pub groups: Search<GroupAttributes>,
    #[serde(default)]
    pub netgroups: Search<NetgroupAttributes>,
    /// Where the lines of automount maps are. They are read only with an `[automount]` table.
    #[serde(default)]
    pub automount: Search<AutomountAttributes>,
}

fn yes() -> bool {
    true
}

fn default_nesting() -> u8 {
    2
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Schema {
    #[default]
    Rfc2307,
    Rfc2307bis,
    Ad,
}

/// sssd's `ldap_idmap_range_min`, `_range_max`, `_range_size` and `_default_domain_sid`.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct IdRanges {
    pub min: u32,
    pub max: u32,
    pub size: u32,
    pub default_domain_sid: Option<String>,
}

impl Default for IdRanges {
    fn default() -> Self {
        Self {
            min: 200_000,
            max: 2_000_200_000,
            size: 200_000,
            default_domain_sid: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Search<Attributes: Default> {
    /// Empty: `base`. Where two entries share a name or an id, the one under the earlier base wins.
    pub bases: Vec<String>,
    pub scope: Scope,
    /// Replaces the schema's filter.
    pub filter: Option<String>,
    pub attributes: Attributes,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    #[default]
    Subtree,
    OneLevel,
}

/// Each replaces the schema's attribute for that field.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct UserAttributes {
    pub name: Option<String>,
    pub uid: Option<String>,
    pub gid: Option<String>,
    pub gecos: Option<String>,
    pub home: Option<String>,
    pub shell: Option<String>,
    /// No schema has a default: `{crypt}` hashes are read only if this names their attribute.
    pub password: Option<String>,
    /// Public keys for SSH. They are read only with `ssh_keys = true` under `[accounts]`.
    pub ssh_key: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct GroupAttributes {
    pub name: Option<String>,
    pub gid: Option<String>,
    /// Members given by name, as in `memberUid`. Empty: none.
    pub member_name: Option<String>,
    /// Members given by DN, as in `member` and `uniqueMember`. Empty: none.
    pub member_dn: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct NetgroupAttributes {
    pub name: Option<String>,
    pub triple: Option<String>,
    pub member: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct AutomountAttributes {
    pub key: Option<String>,
    pub value: Option<String>,
}

impl Ldap {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        self.validate_servers()?;
        self.validate_credentials()?;
        self.validate_active_directory()?;
        self.validate_bases()?;
        self.validate_filters()?;
        self.validate_attributes()
    }

    fn validate_servers(&self) -> Result<(), Invalid> {
        if let Some(domain) = &self.domain {
            let cure = r#"is no DNS domain; write one such as "ad.example.org""#;
            require(is_dns_name(domain), "source.domain", cure)?;
        }
        if self.servers.is_empty() {
            let cure = "is empty or missing; list at least one ldaps:// or ldap:// URL, \
                        or set domain to find the servers in DNS";
            return require(self.domain.is_some(), "source.servers", cure);
        }
        let mut urls = self.servers.clone();
        urls.retain(|server| server != DISCOVERED);
        if urls.len() < self.servers.len() {
            let cure = r#"holds "_srv_", which needs domain; add that, or list URLs only"#;
            require(self.domain.is_some(), "source.servers", cure)?;
        }
        if urls.is_empty() {
            return Ok(());
        }
        values::urls("source.servers", &urls, &["ldaps", "ldap"])
    }

    fn validate_credentials(&self) -> Result<(), Invalid> {
        let has_dn = self.bind_dn.is_some();
        let has_password = self.bind_password_file.is_some();
        if has_dn {
            needs("source.bind_dn", has_password, "bind_password_file")?;
            let cure = "and bind_dn are two ways to bind; remove one of them";
            require(self.keytab.is_none(), "source.keytab", cure)?;
        }
        if has_password {
            needs("source.bind_password_file", has_dn, "bind_dn")?;
        }
        if let Some(keytab) = &self.keytab {
            let cure = r#"is no absolute path; write one such as "/etc/krb5.keytab""#;
            require(keytab.is_absolute(), "source.keytab", cure)?;
        }
        if self.principal.is_some() {
            needs("source.principal", self.keytab.is_some(), "keytab")?;
        }
        if self.client_cert_file.is_some() {
            let key = self.client_key_file.is_some();
            needs("source.client_cert_file", key, "client_key_file")?;
        }
        if self.client_key_file.is_some() {
            let certificate = self.client_cert_file.is_some();
            needs("source.client_key_file", certificate, "client_cert_file")?;
        }
        Ok(())
    }

    fn validate_active_directory(&self) -> Result<(), Invalid> {
        let is_ad = self.schema == Schema::Ad;
        if self.id_mapping {
            needs("source.id_mapping", is_ad, r#"schema = "ad""#)?;
        }
        if self.token_groups {
            needs("source.token_groups", is_ad, r#"schema = "ad""#)?;
        }
        if self.id_ranges != IdRanges::default() {
            needs("source.id_ranges", self.id_mapping, "id_mapping = true")?;
        }
        let IdRanges { min, max, size, .. } = self.id_ranges;
        let holds_a_slice = min > 0 && size > 0 && max.saturating_sub(min) >= size;
        let cure = "holds no slice; min and size must be above 0, and max at least min + size";
        require(holds_a_slice, "source.id_ranges", cure)?;
        if let Some(sid) = &self.id_ranges.default_domain_sid {
            let key = "source.id_ranges.default_domain_sid";
            let cure = r#"is no domain SID; write one such as "S-1-5-21-123-456-789""#;
            require(sid.parse::<Domain>().is_ok(), key, cure)?;
        }
        Ok(())
    }

    fn validate_bases(&self) -> Result<(), Invalid> {
        let is_usable = self.base.is_empty() || self.base.contains('=');
        let cure = r#"is no DN; write one such as "dc=example,dc=org""#;
        require(is_usable, "source.base", cure)?;
        for (key, bases) in [
            ("source.users.bases", &self.users.bases),
            ("source.groups.bases", &self.groups.bases),
            ("source.netgroups.bases", &self.netgroups.bases),
            ("source.automount.bases", &self.automount.bases),
        ] {
            let cure =
                r#"holds something that is no DN; write one such as "ou=people,dc=example,dc=org""#;
            require(bases.iter().all(|base| base.contains('=')), key, cure)?;
        }
        Ok(())
    }

    fn validate_filters(&self) -> Result<(), Invalid> {
        for (key, filter) in [
            ("source.users.filter", &self.users.filter),
            ("source.groups.filter", &self.groups.filter),
            ("source.netgroups.filter", &self.netgroups.filter),
            ("source.automount.filter", &self.automount.filter),
        ] {
            if let Some(filter) = filter {
                check_filter(key, filter)?;
            }
        }
        Ok(())
    }

    fn validate_attributes(&self) -> Result<(), Invalid> {
        let users = &self.users.attributes;
        let names = [
            &users.name,
            &users.uid,
            &users.gid,
            &users.gecos,
            &users.home,
            &users.shell,
            &users.password,
            &users.ssh_key,
        ];
        attribute_names("source.users.attributes", &names)?;

        let groups = &self.groups.attributes;
        attribute_names("source.groups.attributes", &[&groups.name, &groups.gid])?;
        for member in [&groups.member_name, &groups.member_dn] {
            if member.as_deref() != Some("") {
                attribute_names("source.groups.attributes", &[member])?;
            }
        }

        let netgroups = &self.netgroups.attributes;
        let names = [&netgroups.name, &netgroups.triple, &netgroups.member];
        attribute_names("source.netgroups.attributes", &names)?;

        let automount = &self.automount.attributes;
        let names = [&automount.key, &automount.value];
        attribute_names("source.automount.attributes", &names)
    }
}

pub(super) fn check_filter(key: &'static str, text: &str) -> Result<(), Invalid> {
    let cure = r#"write one such as "(objectClass=posixAccount)""#;
    match Filter::parse(text) {
        Ok(_) => Ok(()),
        Err(fault) => Err(Invalid::new(
            key,
            format!("is no LDAP filter ({fault}); {cure}"),
        )),
    }
}

/// Refuses `key`, which is set, unless the setting that it depends on is there too.
fn needs(key: &'static str, is_there: bool, setting: &str) -> Result<(), Invalid> {
    let cure = format!("needs {setting}; add that, or remove this");
    require(is_there, key, &cure)
}

fn attribute_names(key: &'static str, names: &[&Option<String>]) -> Result<(), Invalid> {
    for name in names.iter().copied().flatten() {
        let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "-;".contains(letter);
        let begins_well = name.starts_with(|first: char| first.is_ascii_alphabetic());
        let cure = r#"holds something that is no attribute name; write one such as "uidNumber""#;
        require(begins_well && name.chars().all(is_allowed), key, cure)?;
    }
    Ok(())
}

fn is_dns_name(text: &str) -> bool {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "-_".contains(letter);
    let text = text.strip_suffix('.').unwrap_or(text);
    text.split('.')
        .all(|label| !label.is_empty() && label.chars().all(is_allowed))
}
