//! `[source]` with `kind = "ldap"`.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::source::Kind;
use super::values;
use super::values::{Invalid, require};
use crate::ldap_filter::Filter;
use crate::sid::Domain;

/// Stands in `servers` for those that the SRV records of `domain` name.
pub const DISCOVERED: &str = "_srv_";
/// The attributes that list the hosts and the services which admit a user, under every schema.
pub const USUAL_HOST: &str = "host";
pub const USUAL_SERVICE: &str = "authorizedService";

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Ldap {
    kind: Kind,
    /// Empty: the servers are found by the SRV records of `domain`.
    #[serde(default)]
    pub servers: Vec<String>,
    /// The DNS domain of the directory.
    pub domain: Option<String>,
    /// The Active Directory site whose servers come first. Absent: a controller is asked for it.
    pub site: Option<String>,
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
    /// PEM files and folders of them, trusted together. Empty: the system's authorities.
    #[serde(default, with = "values::paths")]
    pub ca_file: Vec<PathBuf>,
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
    /// Added to each uid that the directory gives.
    pub uid_offset: Option<u32>,
    /// Added to each gid that the directory gives, for users and for groups.
    pub gid_offset: Option<u32>,
    #[serde(default = "default_nesting")]
    pub nesting: u8,
    /// Group lists as Active Directory's `tokenGroups` gives them.
    #[serde(default)]
    pub token_groups: bool,
    /// Whether a `shadowExpire` of 0 means never, as for sssd, and not the first day of 1970.
    #[serde(default)]
    pub zero_never_expires: bool,
    #[serde(default)]
    pub users: Search<UserAttributes>,
    #[serde(default)]
    pub groups: Search<GroupAttributes>,
    #[serde(default)]
    pub netgroups: Search<NetgroupAttributes>,
    /// Where the lines of automount maps are. They are read only with an `[automount]` table.
    #[serde(default)]
    pub automount: Search<AutomountAttributes>,
    /// Where `sudoRole` entries are. They are read only with a `[sudo]` table.
    #[serde(default)]
    pub sudo: Search<NoAttributes>,
    /// Where `subordinateIdEntry` entries are. They are read only with a `[subids]` table.
    #[serde(default)]
    pub subids: Search<NoAttributes>,
    /// Present: the directory is FreeIPA's, and `base` is its suffix.
    pub ipa: Option<Ipa>,
}

/// What only FreeIPA has: an ID view, and netgroups and host groups as entries of its own.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Ipa {
    /// The enrolled host whose ID view is served. Absent: this host.
    pub hostname: Option<String>,
}

/// For a search whose attributes have fixed names.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct NoAttributes {}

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
    /// The hosts and the PAM services that admit the user, for `by_host` and `by_service` under
    /// `[access]`.
    pub host: Option<String>,
    pub service: Option<String>,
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
        let is_bis = self.schema == Schema::Rfc2307bis;
        needs(
            ("ipa", self.ipa.is_some()),
            (r#"schema = "rfc2307bis""#, is_bis),
        )?;
        self.validate_searches()
    }

    fn validate_servers(&self) -> Result<(), Invalid> {
        let mut urls = self.servers.clone();
        urls.retain(|server| server != DISCOVERED);
        if let Some(domain) = &self.domain {
            let cure = r#"is no DNS domain; write one such as "ad.example.org""#;
            require(is_dns_name(domain), "source.domain", cure)?;
        } else {
            let cure = "is empty or missing; list at least one ldaps:// or ldap:// URL, \
                        or set domain to find the servers in DNS";
            require(!self.servers.is_empty(), "source.servers", cure)?;
            let cure = r#"holds "_srv_", which needs domain; add that, or list URLs only"#;
            require(urls == self.servers, "source.servers", cure)?;
        }
        if let Some(site) = &self.site {
            needs(("site", true), ("domain", self.domain.is_some()))?;
            let is_label = (1..=63).contains(&site.len()) && !site.contains('.');
            let cure = r#"is no site's name; write one such as "Default-First-Site-Name""#;
            require(is_label, "source.site", cure)?;
        }
        if urls.is_empty() {
            return Ok(());
        }
        values::urls("source.servers", &urls, &["ldaps", "ldap"])
    }

    fn validate_credentials(&self) -> Result<(), Invalid> {
        let dn = ("bind_dn", self.bind_dn.is_some());
        let password = ("bind_password_file", self.bind_password_file.is_some());
        let keytab = ("keytab", self.keytab.is_some());
        let certificate = ("client_cert_file", self.client_cert_file.is_some());
        let key = ("client_key_file", self.client_key_file.is_some());
        needs(dn, password)?;
        if self.bind_dn.is_some() {
            let cure = "and bind_dn are two ways to bind; remove one of them";
            require(self.keytab.is_none(), "source.keytab", cure)?;
        }
        needs(password, dn)?;
        if let Some(keytab) = &self.keytab {
            let cure = r#"is no absolute path; write one such as "/etc/krb5.keytab""#;
            require(keytab.is_absolute(), "source.keytab", cure)?;
        }
        needs(("principal", self.principal.is_some()), keytab)?;
        needs(certificate, key)?;
        needs(key, certificate)
    }

    fn validate_active_directory(&self) -> Result<(), Invalid> {
        let schema = (r#"schema = "ad""#, self.schema == Schema::Ad);
        let ranges = ("id_ranges", self.id_ranges != IdRanges::default());
        needs(("id_mapping", self.id_mapping), schema)?;
        needs(("token_groups", self.token_groups), schema)?;
        needs(ranges, ("id_mapping = true", self.id_mapping))?;
        let (users, groups) = (&self.users.attributes, &self.groups.attributes);
        let mut ids = [&users.uid, &users.gid, &groups.gid].into_iter().flatten();
        let has_own_ids = ids.any(|attribute| rid_domain(attribute).is_some())
            || self.uid_offset.or(self.gid_offset).is_some();
        let cure = "computes the ids itself; remove it, or else uid_offset, gid_offset and each \
                    attribute that begins with objectSid:";
        require(!(self.id_mapping && has_own_ids), "source.id_mapping", cure)?;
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

    fn validate_searches(&self) -> Result<(), Invalid> {
        let is_usable = self.base.is_empty() || self.base.contains('=');
        let cure = r#"is no DN; write one such as "dc=example,dc=org""#;
        require(is_usable, "source.base", cure)?;
        let searches = [
            ("source.users", self.users.parts()),
            ("source.groups", self.groups.parts()),
            ("source.netgroups", self.netgroups.parts()),
            ("source.automount", self.automount.parts()),
            ("source.sudo", self.sudo.parts()),
            ("source.subids", self.subids.parts()),
        ];
        for (table, (bases, ..)) in &searches {
            let are_usable = bases.iter().all(|base| base.contains('='));
            let cure =
                r#"holds something that is no DN; write one such as "ou=people,dc=example,dc=org""#;
            require(are_usable, &format!("{table}.bases"), cure)?;
        }
        for (table, (_, filter, _)) in &searches {
            check_filter(&format!("{table}.filter"), *filter)?;
        }
        for (table, (.., attributes)) in &searches {
            check_attributes(&format!("{table}.attributes"), attributes)?;
        }
        Ok(())
    }
}

impl<Attributes: Default + Serialize> Search<Attributes> {
    /// The bases, the filter and the attributes by field, in one type for every kind of entry.
    fn parts(&self) -> (&[String], Option<&str>, Value) {
        (&self.bases, self.filter.as_deref(), json!(self.attributes))
    }
}

pub(super) fn check_filter(key: &str, filter: Option<&str>) -> Result<(), Invalid> {
    let Some(Err(fault)) = filter.map(Filter::parse) else {
        return Ok(());
    };
    let cure = r#"write one such as "(objectClass=posixAccount)""#;
    let complaint = format!("is no LDAP filter ({fault}); {cure}");
    Err(values::invalid(key, &complaint))
}

/// Refuses a key of `[source]` that is set, unless the setting that it depends on is there too.
fn needs((key, is_set): (&str, bool), (setting, is_there): (&str, bool)) -> Result<(), Invalid> {
    let cure = format!("needs {setting}; add that, or remove this");
    require(is_there || !is_set, &format!("source.{key}"), &cure)
}

/// The domain in an id attribute of the form `objectSid:S-1-5-21-…`, which makes the RID the id.
pub fn rid_domain(attribute: &str) -> Option<Domain> {
    let (name, domain) = attribute.split_once(':')?;
    if !name.eq_ignore_ascii_case("objectSid") {
        return None;
    }
    domain.parse().ok()
}

fn check_attributes(key: &str, attributes: &Value) -> Result<(), Invalid> {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "-;".contains(letter);
    let cure = r#"holds something that is no attribute name; write one such as "uidNumber""#;
    for (field, name) in attributes.as_object().into_iter().flatten() {
        let name = match (field.as_str(), name.as_str()) {
            (_, None) | ("member_name" | "member_dn", Some("")) => continue,
            ("uid" | "gid", Some(name)) if name.contains(':') => {
                let cure = r#"holds an id that is neither an attribute nor of the form "objectSid:S-1-5-21-123-456-789"; correct it"#;
                require(rid_domain(name).is_some(), key, cure)?;
                continue;
            }
            (_, Some(name)) => name,
        };
        let begins_well = name.starts_with(|first: char| first.is_ascii_alphabetic());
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
