//! `[access]`: who may log in.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nsswarm_proto::login::Rule;
use nsswarm_proto::name::MAX_NAME;
use nsswarm_proto::snapshot::{Snapshot, Writer};
use nsswarm_proto::{Key, Section, Table};
use serde::{Deserialize, Serialize};

use super::ldap::check_filter;
use super::values::{self, Invalid, require};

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

/// One of the four lists: its key, its names, the table that has them, and the rule for each.
type List<'a> = (&'static str, &'a [String], Table, fn(&'a [u8]) -> Rule<'a>);

impl Access {
    fn lists(&self) -> [List<'_>; 4] {
        use Rule::{AllowGroup, AllowUser, DenyGroup, DenyUser};
        use Table::{Groups, Users};
        [
            ("allow_users", &self.allow_users, Users, AllowUser),
            ("allow_groups", &self.allow_groups, Groups, AllowGroup),
            ("deny_users", &self.deny_users, Users, DenyUser),
            ("deny_groups", &self.deny_groups, Groups, DenyGroup),
        ]
    }

    pub(super) fn validate(&self) -> Result<(), Invalid> {
        for (key, names, ..) in self.lists() {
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
        check_filter("access.filter", self.filter.as_deref())?;
        let cure = r#"would refuse everybody; write a longer time, or "never""#;
        require(self.max_age != Some(Duration::ZERO), "access.max_age", cure)
    }

    /// When `max_age` ends all logins, for data that was current at `checked`. Data of unknown age
    /// is too old. It is a whole second, as the PAM module reads it.
    pub fn logins_end(&self, checked: Option<SystemTime>) -> Option<SystemTime> {
        let max_age = self.max_age?;
        let end = checked.map_or(UNIX_EPOCH, |checked| checked + max_age);
        let seconds = end.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        Some(UNIX_EPOCH + Duration::from_secs(seconds))
    }

    /// Writes the lists and the filter as the records of `Section::Access`. Their order here makes
    /// no difference.
    pub fn write(&self, writer: &mut Writer) {
        writer.declare(Section::Access);
        for (_, names, _, rule) in self.lists() {
            for name in BTreeSet::from_iter(names) {
                rule(name.as_bytes()).write(writer);
            }
        }
        if let Some(filter) = &self.filter {
            Rule::Filter(filter.as_bytes()).write(writer);
        }
    }

    /// The lists and the filter of the node that built a snapshot. `None` if it does not say who
    /// may log in.
    pub fn of_snapshot(snapshot: Snapshot) -> Option<Self> {
        snapshot.section(Section::Logins).ok()??;
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let mut access = Self::default();
        for record in snapshot.section(Section::Access).ok()??.records().ok()? {
            match Rule::read(record.ok()?).ok()? {
                Rule::AllowUser(name) => access.allow_users.push(text(name)),
                Rule::AllowGroup(name) => access.allow_groups.push(text(name)),
                Rule::DenyUser(name) => access.deny_users.push(text(name)),
                Rule::DenyGroup(name) => access.deny_groups.push(text(name)),
                Rule::Filter(filter) => access.filter = Some(text(filter)),
                Rule::BlockUser(_) | Rule::Deadline(_) | Rule::SearchScope(_) => {}
            }
        }
        Some(access)
    }

    /// Whether these rules, or those in the snapshot, or the directory's own flags and dates, can
    /// refuse any user.
    pub fn may_refuse_anybody(&self, snapshot: Option<Snapshot>) -> bool {
        let records = |section| {
            let records = snapshot.and_then(|all| all.section(section).ok()??.records().ok());
            records.into_iter().flatten().flatten()
        };
        let can_refuse = |record| !matches!(Rule::read(record), Ok(Rule::SearchScope(_)));
        *self != Self::default()
            || records(Section::Access).any(can_refuse)
            || records(Section::Logins).next().is_some()
    }

    /// The listed names that the snapshot does not have, each after the key of its list, such as
    /// `deny_groups`.
    pub fn unserved_names(&self, snapshot: Snapshot) -> Vec<(&'static str, &str)> {
        let mut unserved = Vec::new();
        for (key, names, table, _) in self.lists() {
            for name in names {
                let found = snapshot.find(table, Key::Name(name.as_bytes()));
                if !matches!(found, Ok(Some(_))) {
                    unserved.push((key, name.as_str()));
                }
            }
        }
        unserved
    }
}
