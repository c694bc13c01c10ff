//! `[access]`: who may log in.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nsswarm_proto::name::MAX_NAME;
use serde::{Deserialize, Serialize};

use super::ldap::check_filter;
use super::values::{self, Invalid, invalid, require};
use crate::access::HostList;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Access {
    pub scope: AccessScope,
    pub allow_users: Vec<String>,
    pub allow_groups: Vec<String>,
    pub deny_users: Vec<String>,
    pub deny_groups: Vec<String>,
    /// An LDAP filter that a user's own entry must match. It is put to the directory when fetching,
    /// never at login.
    pub filter: Option<String>,
    /// Whether a user's `host` values must admit this host, as with sssd's `host`.
    pub by_host: bool,
    /// Whether their `authorizedService` values must admit the PAM service.
    pub by_service: bool,
    /// Whether a lockout for wrong passwords ends every login, and not only those by password.
    pub lockout: bool,
    pub rules: Vec<AccessRule>,
    /// The name that rules know this host by, besides its own. Slurm calls it the NodeName.
    pub node_name: Option<String>,
    /// Directory users are refused once the data is older than this.
    #[serde(with = "values::duration_or_never")]
    pub max_age: Option<Duration>,
}

/// Whom a head's lists, filter and switches bind. Its `rules` always bind the hosts that they name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum AccessScope {
    /// The head and its nodes.
    #[default]
    Fleet,
    /// The head alone.
    Host,
}

/// One of `[[access.rules]]`: these people, on these hosts, through these services.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct AccessRule {
    /// Slurm's host lists, with `*` and `?`.
    pub hosts: Vec<String>,
    #[serde(default)]
    pub users: Vec<String>,
    #[serde(default)]
    pub groups: Vec<String>,
    /// Absent: all.
    pub services: Option<Vec<String>>,
}

impl Access {
    /// Each list of names, after its key. The keys of groups end in `groups`.
    pub fn lists(&self) -> Vec<(&'static str, &[String])> {
        let mut lists: Vec<(_, &[String])> = vec![
            ("allow_users", &self.allow_users),
            ("allow_groups", &self.allow_groups),
            ("deny_users", &self.deny_users),
            ("deny_groups", &self.deny_groups),
        ];
        for rule in &self.rules {
            lists.push(("rules.users", &rule.users));
            lists.push(("rules.groups", &rule.groups));
        }
        lists
    }

    pub(super) fn validate(&self) -> Result<(), Invalid> {
        for (key, names) in self.lists() {
            for name in names {
                // A name that can match nobody would deny nobody.
                let is_name = (1..=MAX_NAME).contains(&name.len())
                    && name.trim() == name
                    && !name.contains([':', '\n', '\0']);
                let complaint = format!(
                    "holds {name:?}, which no account can be called; write each name as `getent` prints it"
                );
                require(is_name, &format!("access.{key}"), &complaint)?;
            }
        }
        for rule in &self.rules {
            rule.validate()?;
        }
        check_filter("access.filter", self.filter.as_deref())?;
        let cure = r#"would refuse everybody; write a longer time, or "never""#;
        require(self.max_age != Some(Duration::ZERO), "access.max_age", cure)
    }

    /// The part that binds a head's nodes, with its names in order.
    pub(crate) fn for_nodes(&self) -> Self {
        let mut shared = match self.scope {
            AccessScope::Fleet => self.clone(),
            AccessScope::Host => Self::default(),
        };
        shared.rules.clone_from(&self.rules);
        shared.max_age = None;
        shared.node_name = None;
        shared.allow_users.sort();
        shared.allow_groups.sort();
        shared.deny_users.sort();
        shared.deny_groups.sort();
        shared
    }

    /// Whether the rules can refuse a user against whom the directory says nothing.
    pub fn has_rules(&self) -> bool {
        let has_names = self.lists().iter().any(|(_, names)| !names.is_empty());
        has_names || !self.rules.is_empty() || self.by_host || self.by_service
    }

    /// Whether a reader of these settings could tell why somebody is refused.
    pub fn is_private(&self) -> bool {
        self.has_rules() || self.filter.is_some()
    }

    /// When `max_age` ends all logins, for data that was current at `checked`. Data of unknown age
    /// is too old. It is a whole second, as the PAM module reads it.
    pub fn logins_end(&self, checked: Option<SystemTime>) -> Option<SystemTime> {
        let max_age = self.max_age?;
        let end = checked.map_or(UNIX_EPOCH, |checked| checked + max_age);
        let seconds = end.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        Some(UNIX_EPOCH + Duration::from_secs(seconds))
    }
}

impl AccessRule {
    /// A rule that names no real host or service would restrict nothing, and nobody would notice.
    fn validate(&self) -> Result<(), Invalid> {
        const HOSTS: &str = "access.rules.hosts";
        let cure = r#"is empty; name the hosts, or write ["*"] for all"#;
        require(!self.hosts.is_empty(), HOSTS, cure)?;
        for hosts in &self.hosts {
            HostList::parse(hosts)
                .map_err(|why| invalid(HOSTS, &format!("holds {hosts:?}, {why}")))?;
        }
        let Some(services) = &self.services else {
            return Ok(());
        };
        let fits = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
        let is_name = |name: &String| !name.is_empty() && name.chars().all(fits);
        let cure = r#"must list names of files in /etc/pam.d, such as ["sshd", "cron"]; leave the key out for all services"#;
        require(
            !services.is_empty() && services.iter().all(is_name),
            "access.rules.services",
            cure,
        )
    }
}
