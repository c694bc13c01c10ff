//! What to search for, and in which attributes: the schema's choices, then the site's.

use foldhash::HashSet;
use nsswarm_core::config::ldap::{self as config, Schema as Dialect};
use nsswarm_core::ldap_filter::enclosed;

use super::id_map::IdMap;
use super::ids::IdField;
use super::objects::Objects;
use super::{login, views};
use crate::Wanted;
use crate::net::ldap::Scope;

/// In the order of a shadow line.
pub(crate) const SHADOW: [&str; 7] = [
    "shadowLastChange",
    "shadowMin",
    "shadowMax",
    "shadowWarning",
    "shadowInactive",
    "shadowExpire",
    "shadowFlag",
];

/// A group that has this attribute is dynamic: the server finds its members by a search.
pub(crate) const MEMBER_URL: &str = "memberURL";

/// The standard attributes whose values are the DNs of members.
const DN_MEMBERS: [&str; 2] = ["member", "uniqueMember"];

const NETGROUPS: &str = "(objectClass=nisNetgroup)";
const MOUNTS: &str = "(|(objectClass=automount)(objectClass=nisObject))";
const POSIX_GROUPS: &str = "(objectClass=posixGroup)";
/// The classes of group that need no gid.
const PLAIN_GROUPS: &str =
    "(objectClass=groupOfNames)(objectClass=groupOfUniqueNames)(objectClass=groupOfMembers)";

/// What one search looks for. The number is the first byte of each entry's key, which is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Class {
    User = 0,
    Group = 1,
    Netgroup = 2,
    Automount = 3,
    /// FreeIPA's HBAC and sudo rules, with the services and commands that they name.
    IpaRule = 4,
    /// FreeIPA's hosts, host groups, netgroups and subordinate ids.
    IpaOther = 5,
    /// The overrides in the host's ID view.
    Override = 6,
    SudoRole = 7,
    /// Subordinate ids in sssd's schema.
    Subids = 8,
}

impl Class {
    /// The name of its table under `[source]`.
    pub(crate) fn table(self) -> &'static str {
        match self {
            Self::User => "users",
            Self::Group => "groups",
            Self::Netgroup => "netgroups",
            Self::Automount => "automount",
            Self::IpaRule | Self::IpaOther | Self::Override => "ipa",
            Self::SudoRole => "sudo",
            Self::Subids => "subids",
        }
    }

    /// Whether its entries are few, and each grants something for as long as a node has it.
    pub(crate) fn holds_rules(self) -> bool {
        matches!(self, Self::IpaRule | Self::SudoRole)
    }
}

/// Where and how the entries of one class are found.
pub(crate) struct Search {
    /// Empty: the source's base.
    pub bases: Vec<String>,
    pub scope: Scope,
    pub filter: String,
    /// The attribute that names an entry.
    pub name: String,
}

/// Which entries matter although they have no uid or gid.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum WithoutId {
    None,
    /// Only entries that match this filter can lack the id.
    Among(String),
    Any,
}

pub(crate) struct Schema {
    pub dialect: Dialect,
    pub id_map: Option<IdMap>,
    pub shadow: bool,
    pub zero_never_expires: bool,
    /// The classes that a sync reads.
    pub classes: Vec<Class>,
    /// In the order of [`Class`].
    searches: [Search; 9],
    pub objects: Objects,
    /// Whether there is a `[source.ipa]` table.
    pub is_ipa: bool,
    /// The ids in an override.
    pub view_uid: IdField,
    pub view_gid: IdField,
    pub access_filter: Option<String>,
    pub uid: IdField,
    pub user_gid: IdField,
    pub gecos: String,
    pub home: String,
    pub shell: String,
    pub password: Option<String>,
    pub ssh_keys: Vec<String>,
    pub host: String,
    pub service: String,
    pub group_gid: IdField,
    pub member_name: Option<String>,
    pub member_dn: Vec<String>,
    pub triple: String,
    pub member_netgroup: String,
    /// For these two, the first attribute that an entry has is used.
    pub mount_key: Vec<String>,
    pub mount_value: Vec<String>,
}

impl Schema {
    pub(crate) fn new(config: &config::Ldap, wanted: &Wanted) -> Self {
        let users = &config.users.attributes;
        let groups = &config.groups.attributes;
        let netgroups = &config.netgroups.attributes;
        let mounts = &config.automount.attributes;

        let uid = IdField::new(or(&users.uid, "uidNumber"), config.uid_offset);
        let (user_name, group_name, home, member_name): (_, _, _, &[&str]) = match config.schema {
            Dialect::Ad => ("sAMAccountName", "sAMAccountName", "unixHomeDirectory", &[]),
            _ => ("uid", "cn", "homeDirectory", &["memberUid"]),
        };
        let user_filter = match config.schema {
            Dialect::Rfc2307 | Dialect::Rfc2307bis => "(objectClass=posixAccount)",
            Dialect::Ad if config.id_mapping => "(objectClass=user)",
            // Most of a domain's accounts are not meant for Unix, and each would be reported as
            // lacking a uid.
            Dialect::Ad => &format!("(&(objectClass=user)({}=*))", uid.attribute),
        };
        let (group_filter, member_dn): (&str, &[&str]) = match config.schema {
            Dialect::Rfc2307 => (POSIX_GROUPS, &[]),
            Dialect::Rfc2307bis => (&any_group(), &DN_MEMBERS),
            Dialect::Ad => ("(objectClass=group)", &["member"]),
        };

        let member_name = one_or(&groups.member_name, member_name).pop();
        let mut member_dn = one_or(&groups.member_dn, member_dn);
        // sssd takes these for names under rfc2307, and lldap's own example has it do so.
        let is_of_dns = |name: &&String| DN_MEMBERS.iter().any(|it| it.eq_ignore_ascii_case(name));
        if member_dn.is_empty() && groups.member_dn.is_none() {
            member_dn.extend(member_name.iter().find(is_of_dns).cloned());
        }

        let mut classes = vec![Class::User, Class::Group, Class::Netgroup];
        if wanted.automount {
            classes.push(Class::Automount);
        }
        let objects = Objects::new(config, wanted);
        let of_objects = [
            Class::IpaRule,
            Class::IpaOther,
            Class::SudoRole,
            Class::Subids,
        ];
        classes.extend(of_objects.into_iter().filter(|&it| objects.needs(it)));
        // It comes after the accounts, so that none is read without an override that it had by then.
        if config.ipa.is_some() {
            classes.push(Class::Override);
        }
        let fixed = config::Search::<()>::default();
        let mut ssh_keys = Vec::new();
        if wanted.ssh_keys {
            ssh_keys = one_or(&users.ssh_key, &["sshPublicKey", "ipaSshPubKey"]);
        }
        Self {
            dialect: config.schema,
            id_map: config.id_mapping.then(|| IdMap::new(&config.id_ranges)),
            shadow: wanted.shadow,
            zero_never_expires: config.zero_never_expires,
            classes,
            searches: [
                Search::new(&config.users, user_filter, or(&users.name, user_name)),
                Search::new(&config.groups, group_filter, or(&groups.name, group_name)),
                Search::new(&config.netgroups, NETGROUPS, or(&netgroups.name, "cn")),
                Search::new(&config.automount, MOUNTS, or(&mounts.key, "automountKey")),
                Search::new(&fixed, &objects.filter(Class::IpaRule), "cn".into()),
                Search::new(&fixed, &objects.filter(Class::IpaOther), "cn".into()),
                Search::new(&fixed, views::FILTER, views::ANCHOR.into()),
                Search::new(&config.sudo, &objects.filter(Class::SudoRole), "cn".into()),
                Search::new(&config.subids, &objects.filter(Class::Subids), "cn".into()),
            ],
            objects,
            is_ipa: config.ipa.is_some(),
            view_uid: IdField::new("uidNumber".into(), config.uid_offset),
            view_gid: IdField::new("gidNumber".into(), config.gid_offset),
            access_filter: wanted.access_filter.as_deref().map(enclosed),
            uid,
            user_gid: IdField::new(or(&users.gid, "gidNumber"), config.gid_offset),
            gecos: or(&users.gecos, "gecos"),
            home: or(&users.home, home),
            shell: or(&users.shell, "loginShell"),
            password: users.password.clone().filter(|_| wanted.shadow),
            ssh_keys,
            host: or(&users.host, config::USUAL_HOST),
            service: or(&users.service, config::USUAL_SERVICE),
            group_gid: IdField::new(or(&groups.gid, "gidNumber"), config.gid_offset),
            member_name,
            member_dn,
            triple: or(&netgroups.triple, "nisNetgroupTriple"),
            member_netgroup: or(&netgroups.member, "memberNisNetgroup"),
            mount_key: one_or(&mounts.key, &["automountKey", "cn"]),
            mount_value: one_or(&mounts.value, &["automountInformation", "nisMapEntry"]),
        }
    }

    pub(crate) fn search(&self, class: Class) -> &Search {
        &self.searches[class as usize]
    }

    pub(crate) fn is_ad(&self) -> bool {
        self.dialect == Dialect::Ad
    }

    /// Whether groups hold members by DN.
    pub(crate) fn has_member_dns(&self) -> bool {
        !self.member_dn.is_empty()
    }

    /// Whether the attribute for members by name is also one for members by DN.
    pub(crate) fn has_mixed_members(&self) -> bool {
        let is_for_dns = |name: &String| {
            self.member_dn
                .iter()
                .any(|it| it.eq_ignore_ascii_case(name))
        };
        self.member_name.as_ref().is_some_and(is_for_dns)
    }

    /// Where an entry may keep an identifier that outlasts a rename. FreeIPA shows ordinary
    /// accounts only the last.
    pub(crate) fn uuids(&self) -> &'static [&'static str] {
        if self.is_ad() {
            &["objectGUID"]
        } else {
            &["entryUUID", "nsUniqueId", "ipaUniqueID"]
        }
    }

    /// The attribute that holds an entry's uid or gid as a number, if there is one.
    pub(crate) fn id_attribute(&self, class: Class) -> Option<&str> {
        let field = self
            .id_field(class)
            .filter(|field| field.domain.is_none())?;
        Some(&field.attribute)
    }

    /// Where an entry's uid or gid comes from, unless ids are mapped.
    pub(crate) fn id_field(&self, class: Class) -> Option<&IdField> {
        match class {
            Class::User if self.id_map.is_none() => Some(&self.uid),
            Class::Group if self.id_map.is_none() => Some(&self.group_gid),
            _ => None,
        }
    }

    /// The attributes that may name an entry.
    pub(crate) fn name_attributes(&self, class: Class) -> &[String] {
        match class {
            Class::Automount => &self.mount_key,
            _ => std::slice::from_ref(&self.search(class).name),
        }
    }

    /// A user with no uid is never served. A group with no gid may pass its members on to the
    /// groups that hold it.
    pub(crate) fn without_id(&self, class: Class) -> WithoutId {
        if class == Class::User || !self.has_member_dns() {
            return WithoutId::None;
        }
        if !self.group_gid.attribute.eq_ignore_ascii_case("gidNumber") {
            return WithoutId::Any;
        }
        // Each posixGroup has a gidNumber.
        let filter = &self.search(class).filter;
        if filter.eq_ignore_ascii_case(POSIX_GROUPS) {
            WithoutId::None
        } else if *filter == any_group() {
            WithoutId::Among(format!("(|{PLAIN_GROUPS})"))
        } else {
            WithoutId::Any
        }
    }

    /// The attributes that tell the entries of a class apart.
    pub(crate) fn identifying_attributes(&self, class: Class) -> Vec<&str> {
        let mut attributes = self.uuids().to_vec();
        attributes.extend(self.name_attributes(class).iter().map(String::as_str));
        attributes.extend(self.id_field(class).map(|field| field.attribute.as_str()));
        if matches!(class, Class::IpaRule | Class::IpaOther | Class::Override) {
            attributes.push("objectClass");
        }
        attributes
    }

    /// All the attributes that an entry is made from, with those that most entries have first.
    /// OpenLDAP goes down this list for each attribute of each entry, and is slow on unknown names.
    pub(crate) fn attributes(&self, class: Class) -> Vec<&str> {
        let mut attributes = self.identifying_attributes(class);
        match class {
            Class::User => attributes.extend(self.user_attributes()),
            Class::Group => {
                if self.is_ad() {
                    attributes.extend(["objectSid", "groupType"]);
                } else {
                    attributes.push(MEMBER_URL);
                }
                attributes.extend(self.member_name.as_deref());
                attributes.extend(self.member_dn.iter().map(String::as_str));
            }
            Class::Netgroup => attributes.extend([self.triple.as_str(), &self.member_netgroup]),
            Class::Automount => {
                attributes.push("nisMapName");
                attributes.extend(self.mount_value.iter().map(String::as_str));
            }
            Class::Override => {
                attributes.extend(views::ATTRIBUTES);
                if !self.ssh_keys.is_empty() {
                    attributes.push(views::SSH_KEY);
                }
            }
            Class::IpaRule | Class::IpaOther | Class::SudoRole | Class::Subids => {
                attributes.extend(self.objects.attributes(class));
            }
        }
        let other_servers_uuids = &self.uuids()[1..];
        attributes.sort_by_key(|name| other_servers_uuids.contains(name));
        let mut seen = HashSet::default();
        attributes.retain(|name| seen.insert(*name));
        attributes
    }

    fn user_attributes(&self) -> Vec<&str> {
        let mut attributes = vec!["cn", &self.gecos, &self.home, &self.shell];
        if self.id_map.is_none() {
            attributes.push(&self.user_gid.attribute);
        }
        attributes.extend(login::ATTRIBUTES);
        attributes.extend([self.host.as_str(), &self.service]);
        attributes.extend(self.password.as_deref());
        attributes.extend(self.ssh_keys.iter().map(String::as_str));
        if self.is_ad() {
            attributes.extend(["objectSid", "primaryGroupID"]);
            attributes.extend(login::AD_ATTRIBUTES);
        }
        if self.shadow {
            attributes.extend(SHADOW);
        }
        attributes
    }
}

/// The filter for groups under rfc2307bis. `posixGroup` comes last, since glauth and authentik heed
/// only the last class.
fn any_group() -> String {
    format!("(|{PLAIN_GROUPS}{POSIX_GROUPS})")
}

impl Search {
    fn new(set: &config::Search<impl Default>, usual_filter: &str, name: String) -> Self {
        Self {
            bases: set.bases.clone(),
            scope: match set.scope {
                config::Scope::Subtree => Scope::Subtree,
                config::Scope::OneLevel => Scope::OneLevel,
            },
            filter: enclosed(set.filter.as_deref().unwrap_or(usual_filter)),
            name,
        }
    }
}

/// The attribute that the site has set, or else the usual one.
fn or(set: &Option<String>, usual: &str) -> String {
    set.as_deref().unwrap_or(usual).to_owned()
}

/// The attribute that the site has set, or else the usual ones. An empty name means none.
fn one_or(set: &Option<String>, usual: &[&str]) -> Vec<String> {
    match set.as_deref() {
        Some("") => Vec::new(),
        Some(attribute) => vec![attribute.to_owned()],
        None => usual.iter().copied().map(String::from).collect(),
    }
}
