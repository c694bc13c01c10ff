//! `[source]` with `kind = "ldap"`.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::error::{Invalid, require};
use super::{Kind, values};
use crate::source::ldap::sid::Domain;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Ldap {
    kind: Kind,
    pub servers: Vec<String>,
    pub base: String,
    #[serde(default)]
    pub schema: Schema,
    pub bind_dn: Option<String>,
    pub bind_password_file: Option<PathBuf>,
    /// A PEM file, or a folder of them. Absent: the system's authorities.
    pub ca_file: Option<PathBuf>,
    #[serde(default)]
    pub start_tls: bool,
    #[serde(default = "yes")]
    pub verify_certificate: bool,
    pub client_cert_file: Option<PathBuf>,
    pub client_key_file: Option<PathBuf>,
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
#[serde(deny_unknown_fields, default)]
pub struct IdRanges {
    pub min: u32,
    pub max: u32,
    pub size: u32,
    pub default_domain_sid: Option<String>,
}

impl Default for IdRanges {
    fn default() -> Self {
        Self { min: 200_000, max: 2_000_200_000, size: 200_000, default_domain_sid: None }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, default)]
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
#[serde(deny_unknown_fields)]
pub struct UserAttributes {
    pub name: Option<String>,
    pub uid: Option<String>,
    pub gid: Option<String>,
    pub gecos: Option<String>,
    pub home: Option<String>,
    pub shell: Option<String>,
    /// No schema has a default: `{crypt}` hashes are read only if this names their attribute.
    pub password: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct GroupAttributes {
    pub name: Option<String>,
    pub gid: Option<String>,
    /// Members given by name, as in `memberUid`. Empty: none.
    pub member_name: Option<String>,
    /// Members given by DN, as in `member` and `uniqueMember`. Empty: none.
    pub member_dn: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct NetgroupAttributes {
    pub name: Option<String>,
    pub triple: Option<String>,
    pub member: Option<String>,
}

impl Ldap {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        values::urls("source.servers", &self.servers, &["ldaps", "ldap"])?;
        require(self.base.contains('='), "source.base", r#"is no DN; write one such as "dc=example,dc=org""#)?;
        for (key, value, partner, cure) in [
            ("source.bind_dn", self.bind_dn.is_some(), self.bind_password_file.is_some(), "bind_password_file"),
            ("source.bind_password_file", self.bind_password_file.is_some(), self.bind_dn.is_some(), "bind_dn"),
            (
                "source.client_cert_file",
                self.client_cert_file.is_some(),
                self.client_key_file.is_some(),
                "client_key_file",
            ),
            (
                "source.client_key_file",
                self.client_key_file.is_some(),
                self.client_cert_file.is_some(),
                "client_cert_file",
            ),
            ("source.id_mapping", self.id_mapping, self.schema == Schema::Ad, r#"schema = "ad""#),
            ("source.token_groups", self.token_groups, self.schema == Schema::Ad, r#"schema = "ad""#),
            ("source.id_ranges", self.id_ranges != IdRanges::default(), self.id_mapping, "id_mapping = true"),
        ] {
            require(!value || partner, key, &format!("needs {cure}; add that, or remove this"))?;
        }
        let IdRanges { min, max, size, .. } = self.id_ranges;
        let cure = "holds no slice; min and size must be above 0, and max at least min + size";
        require(min > 0 && size > 0 && max.saturating_sub(min) >= size, "source.id_ranges", cure)?;
        let is_domain = |text: &String| text.parse::<Domain>().is_ok();
        let cure = r#"is no domain SID; write one such as "S-1-5-21-123-456-789""#;
        require(self.id_ranges.default_domain_sid.iter().all(is_domain), "source.id_ranges.default_domain_sid", cure)?;
        self.validate_searches()
    }

    fn validate_searches(&self) -> Result<(), Invalid> {
        let UserAttributes { name, uid, gid, gecos, home, shell, password } = &self.users.attributes;
        let users = [name, uid, gid, gecos, home, shell, password];
        let GroupAttributes { name, gid, member_name, member_dn } = &self.groups.attributes;
        let [member_name, member_dn] = [member_name, member_dn].map(|set| set.clone().filter(|name| !name.is_empty()));
        let groups = [name, gid, &member_name, &member_dn];
        let NetgroupAttributes { name, triple, member } = &self.netgroups.attributes;
        for (key, attributes) in [
            ("source.users.attributes", &users[..]),
            ("source.groups.attributes", &groups),
            ("source.netgroups.attributes", &[name, triple, member]),
        ] {
            let is_name = |text: &String| {
                text.starts_with(|first: char| first.is_ascii_alphabetic())
                    && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "-;".contains(letter))
            };
            let cure = r#"holds something that is no attribute name; write one such as "uidNumber""#;
            require(attributes.iter().copied().flatten().all(is_name), key, cure)?;
        }
        for (key, bases) in [
            ("source.users.bases", &self.users.bases),
            ("source.groups.bases", &self.groups.bases),
            ("source.netgroups.bases", &self.netgroups.bases),
        ] {
            let cure = r#"holds something that is no DN; write one such as "ou=people,dc=example,dc=org""#;
            require(bases.iter().all(|base| base.contains('=')), key, cure)?;
        }
        for (key, filter) in [
            ("source.users.filter", &self.users.filter),
            ("source.groups.filter", &self.groups.filter),
            ("source.netgroups.filter", &self.netgroups.filter),
        ] {
            let parses = filter.as_ref().is_none_or(|filter| ldap3::parse_filter(filter).is_ok());
            require(parses, key, r#"is no LDAP filter; write one such as "(objectClass=posixAccount)""#)?;
        }
        Ok(())
    }
}
