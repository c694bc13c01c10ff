//! What to search for, and in which attributes: the schema's choices, then the site's.

use ldap3::Scope;

use super::sid::IdMap;
use crate::config::{self, ldap as settings};

/// In the order of a shadow line.
pub const SHADOW: [&str; 7] =
    ["shadowLastChange", "shadowMin", "shadowMax", "shadowWarning", "shadowInactive", "shadowExpire", "shadowFlag"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    User,
    Group,
    Netgroup,
}

pub const KINDS: [Kind; 3] = [Kind::User, Kind::Group, Kind::Netgroup];

pub struct Search {
    pub bases: Vec<String>,
    pub scope: Scope,
    pub filter: String,
    pub name: String,
}

pub struct Schema {
    pub dialect: settings::Schema,
    pub id_map: Option<IdMap>,
    pub shadow: bool,
    searches: [Search; 3],
    pub uid: String,
    pub user_gid: String,
    pub gecos: String,
    pub home: String,
    pub shell: String,
    pub password: Option<String>,
    pub group_gid: String,
    pub member_name: Option<String>,
    pub member_dn: Vec<String>,
    pub triple: String,
    pub member_netgroup: String,
}

impl Schema {
    pub fn new(config: &config::Ldap, shadow: bool) -> Self {
        let (user_filter, group_filter, member_dn): (_, _, &[&str]) = match config.schema {
            settings::Schema::Rfc2307 => ("(objectClass=posixAccount)", "(objectClass=posixGroup)", &[]),
            settings::Schema::Rfc2307bis => (
                "(objectClass=posixAccount)",
                "(|(objectClass=posixGroup)(objectClass=groupOfNames)(objectClass=groupOfUniqueNames)\
                 (objectClass=groupOfMembers))",
                &["member", "uniqueMember"],
            ),
            settings::Schema::Ad => ("(objectClass=user)", "(objectClass=group)", &["member"]),
        };
        let ad = config.schema == settings::Schema::Ad;
        let (users, groups, netgroups) = (&config.users, &config.groups, &config.netgroups);
        let or = |set: &Option<String>, default: &str| set.as_deref().unwrap_or(default).to_owned();
        let uid = or(&users.attributes.uid, "uidNumber");
        // Most of a domain's accounts are not meant for Unix, and each would be reported as lacking a uid.
        let user_filter =
            if ad && !config.id_mapping { format!("(&{user_filter}({uid}=*))") } else { user_filter.into() };
        let name = |set, usual| or(set, if ad { "sAMAccountName" } else { usual });
        Self {
            dialect: config.schema,
            id_map: config.id_mapping.then(|| IdMap::new(&config.id_ranges)),
            shadow,
            searches: [
                Search::new(users, &config.base, &user_filter, name(&users.attributes.name, "uid")),
                Search::new(groups, &config.base, group_filter, name(&groups.attributes.name, "cn")),
                Search::new(netgroups, &config.base, "(objectClass=nisNetgroup)", or(&netgroups.attributes.name, "cn")),
            ],
            uid,
            user_gid: or(&users.attributes.gid, "gidNumber"),
            gecos: or(&users.attributes.gecos, "gecos"),
            home: or(&users.attributes.home, if ad { "unixHomeDirectory" } else { "homeDirectory" }),
            shell: or(&users.attributes.shell, "loginShell"),
            password: users.attributes.password.clone().filter(|_| shadow),
            group_gid: or(&groups.attributes.gid, "gidNumber"),
            member_name: Some(or(&groups.attributes.member_name, if ad { "" } else { "memberUid" }))
                .filter(|attribute| !attribute.is_empty()),
            member_dn: match groups.attributes.member_dn.as_deref() {
                Some("") => Vec::new(),
                Some(attribute) => vec![attribute.to_owned()],
                None => member_dn.iter().map(|&attribute| attribute.to_owned()).collect(),
            },
            triple: or(&netgroups.attributes.triple, "nisNetgroupTriple"),
            member_netgroup: or(&netgroups.attributes.member, "memberNisNetgroup"),
        }
    }

    pub fn search(&self, kind: Kind) -> &Search {
        &self.searches[kind as usize]
    }

    pub fn is_ad(&self) -> bool {
        self.dialect == settings::Schema::Ad
    }

    /// Whether groups hold members by DN.
    pub fn has_links(&self) -> bool {
        !self.member_dn.is_empty()
    }

    /// Where an entry may keep an identifier that outlasts a rename.
    pub fn uuids(&self) -> &'static [&'static str] {
        if self.is_ad() { &["objectGUID"] } else { &["entryUUID", "nsUniqueId"] }
    }

    pub fn attributes(&self, kind: Kind) -> Vec<&str> {
        let mut wanted = vec![self.search(kind).name.as_str()];
        wanted.extend(self.uuids());
        let (ad, posix_ids) = (self.is_ad(), self.id_map.is_none());
        let mut want =
            |condition: bool, attributes: &[&'static str]| wanted.extend(attributes.iter().filter(|_| condition));
        match kind {
            Kind::User => {
                want(true, &["cn"]);
                want(ad, &["objectSid", "primaryGroupID"]);
                want(self.shadow, &SHADOW);
                want(self.shadow && ad, &["accountExpires"]);
                wanted.extend(
                    [&self.gecos, &self.home, &self.shell].into_iter().chain(&self.password).map(String::as_str),
                );
                wanted.extend([self.uid.as_str(), &self.user_gid].into_iter().filter(|_| posix_ids));
            }
            Kind::Group => {
                want(ad, &["objectSid", "groupType"]);
                wanted.extend(self.member_name.iter().chain(&self.member_dn).map(String::as_str));
                wanted.extend(posix_ids.then_some(self.group_gid.as_str()));
            }
            Kind::Netgroup => wanted.extend([self.triple.as_str(), &self.member_netgroup]),
        }
        wanted.sort_unstable();
        wanted.dedup();
        wanted
    }
}

impl Search {
    fn new<Attributes: Default>(set: &settings::Search<Attributes>, base: &str, filter: &str, name: String) -> Self {
        let filter = set.filter.as_deref().unwrap_or(filter);
        Self {
            bases: if set.bases.is_empty() { vec![base.to_owned()] } else { set.bases.clone() },
            scope: match set.scope {
                settings::Scope::Subtree => Scope::Subtree,
                settings::Scope::OneLevel => Scope::OneLevel,
            },
            filter: if filter.starts_with('(') { filter.to_owned() } else { format!("({filter})") },
            name,
        }
    }
}
