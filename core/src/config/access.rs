//! `[access]`: who may log in.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nsswarm_proto::name::MAX_NAME;
use serde::{Deserialize, Serialize};

use super::ldap::check_filter;
use super::values::{self, Invalid, invalid, require};
use super::{Source, SourceConfig};
use crate::access::HostList;
use crate::follower::Leads;
use crate::ldap_filter::enclosed;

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
    /// Whether FreeIPA's HBAC rules must admit the users of an LDAP source.
    pub hbac: bool,
    pub rules: Vec<AccessRule>,
    /// The name that rules know this host by, besides its own. Slurm calls it the NodeName.
    pub node_name: Option<String>,
    /// Directory users are refused once the data is older than this.
    #[serde(with = "values::duration_or_never")]
    pub max_age: Option<Duration>,
    /// Each `[source.access]` that has any rule, by the name of its source, whose users it binds.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub by_source: BTreeMap<String, Access>,
    /// When `max_age` ends the logins that this set binds, in seconds since 1970. See `as_of`.
    #[serde(skip)]
    pub too_old_from: Option<u64>,
}

/// Whom a head's lists, filter and switches bind. Its `rules` and HBAC always bind the hosts that
/// they name.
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
    /// These rules, and then those for the users of each source, after that source's name.
    pub fn sets(&self) -> impl Iterator<Item = (Option<&str>, &Self)> {
        let by_source = self.by_source.iter();
        std::iter::once((None, self)).chain(by_source.map(|(name, set)| (Some(&**name), set)))
    }

    /// The sets that bind the users of the source with this name.
    pub fn sets_for(&self, source: &str) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.by_source.get(source))
    }

    /// The filter that the users of a source must match.
    pub fn filter_for(&self, source: &SourceConfig) -> Option<String> {
        let filters = self.sets_for(&source.name).flat_map(|set| &set.filter);
        match Vec::from_iter(filters)[..] {
            _ if !matches!(source.kind, Source::Ldap(_)) => None,
            [one, other] => Some(format!("(&{}{})", enclosed(one), enclosed(other))),
            [one] => Some(one.clone()),
            _ => None,
        }
    }

    /// Whether HBAC binds the users of a source.
    pub fn has_hbac_for(&self, source: &SourceConfig) -> bool {
        matches!(source.kind, Source::Ldap(_)) && self.sets_for(&source.name).any(|set| set.hbac)
    }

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
        self.for_nodes_within(self.scope)
    }

    fn for_nodes_within(&self, scope: AccessScope) -> Self {
        let mut shared = match scope {
            AccessScope::Fleet => self.clone(),
            AccessScope::Host => Self::default(),
        };
        for (source, set) in &self.by_source {
            shared
                .by_source
                .insert(source.clone(), set.for_nodes_within(scope));
        }
        shared.hbac = self.hbac;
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
        let has_switches =
            self.by_host || self.by_service || self.hbac || self.too_old_from.is_some();
        has_names
            || has_switches
            || !self.rules.is_empty()
            || self.by_source.values().any(Self::has_rules)
    }

    /// Whether a reader of these settings could tell why somebody is refused.
    pub fn is_private(&self) -> bool {
        self.has_rules() || self.sets().any(|(_, set)| set.filter.is_some())
    }

    /// When `max_age` ends all logins, in seconds since 1970, for data that was current at `checked`.
    /// Data of unknown age is too old. A directory that lags far behind another does not count
    /// here, but in `as_of`.
    pub fn logins_end(&self, checked: Option<SystemTime>, leads: &Leads) -> Option<u64> {
        let kept_up = leads.values().filter(|&&lead| !self.lags(lead, leads));
        self.end_of(checked, kept_up.min().copied().unwrap_or_default())
    }

    /// These rules, with an end of its own for the logins of each directory that lags.
    pub fn as_of(&self, checked: Option<SystemTime>, leads: &Leads) -> Self {
        let mut rules = self.clone();
        for (source, &lead) in leads.iter().filter(|&(_, &lead)| self.lags(lead, leads)) {
            rules
                .by_source
                .entry(source.clone())
                .or_default()
                .too_old_from = self.end_of(checked, lead);
        }
        rules
    }

    fn lags(&self, lead: Duration, leads: &Leads) -> bool {
        let is_far_ahead = |max_age| leads.values().any(|&other| other > lead + max_age / 2);
        self.max_age.is_some_and(is_far_ahead)
    }

    fn end_of(&self, checked: Option<SystemTime>, lead: Duration) -> Option<u64> {
        let max_age = self.max_age?;
        let end = checked.map_or(UNIX_EPOCH, |checked| checked + lead + max_age);
        Some(end.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs())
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
