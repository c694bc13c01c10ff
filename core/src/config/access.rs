//! `[access]`: who may log in.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nsswarm_proto::login::Rule;
use nsswarm_proto::name::MAX_NAME;
use nsswarm_proto::snapshot::{Snapshot, Writer};
use nsswarm_proto::{Key, Section, Table};
use serde::{Deserialize, Serialize};

use super::ldap::check_filter;
use super::values;
use super::values::{Invalid, require};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Access {
    pub allow_users: Vec<String>,
    pub allow_groups: Vec<String>,
    pub deny_users: Vec<String>,
    pub deny_groups: Vec<String>,
    /// An LDAP filter that a user's own entry must match. It is put to the directory when fetching,
    /// never at login.
    pub filter: Option<String>,
    /// Directory users are refused once the data is older than this.
    #[serde(with = "values::duration_or_never")]
    pub max_age: Option<Duration>,
}

/// One of the four lists.
struct List<'a> {
    key: &'static str,
    names: &'a [String],
    table: Table,
    rule: fn(&'a [u8]) -> Rule<'a>,
}

impl Access {
    fn lists(&self) -> [List<'_>; 4] {
        [
            List {
                key: "access.allow_users",
                names: &self.allow_users,
                table: Table::Users,
                rule: Rule::AllowUser,
            },
            List {
                key: "access.allow_groups",
                names: &self.allow_groups,
                table: Table::Groups,
                rule: Rule::AllowGroup,
            },
            List {
                key: "access.deny_users",
                names: &self.deny_users,
                table: Table::Users,
                rule: Rule::DenyUser,
            },
            List {
                key: "access.deny_groups",
                names: &self.deny_groups,
                table: Table::Groups,
                rule: Rule::DenyGroup,
            },
        ]
    }

    pub(super) fn validate(&self) -> Result<(), Invalid> {
        for list in self.lists() {
            for name in list.names {
                // A name that can match nobody would deny nobody.
                let is_name = (1..=MAX_NAME).contains(&name.len())
                    && name.trim() == name
                    && !name.contains([':', '\n', '\0']);
                let complaint = format!(
                    "holds {name:?}, which no account can be called; write each name as `getent` prints it"
                );
                require(is_name, list.key, &complaint)?;
            }
        }
        if let Some(filter) = &self.filter {
            check_filter("access.filter", filter)?;
        }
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
        for list in self.lists() {
            let mut names: Vec<&String> = list.names.iter().collect();
            names.sort_unstable();
            names.dedup();
            for name in names {
                (list.rule)(name.as_bytes()).write(writer);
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
            let table = snapshot.and_then(|snapshot| snapshot.section(section).ok()?);
            table
                .and_then(|table| table.records().ok())
                .into_iter()
                .flatten()
                .flatten()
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
        for list in self.lists() {
            for name in list.names {
                if !matches!(
                    snapshot.find(list.table, Key::Name(name.as_bytes())),
                    Ok(Some(_))
                ) {
                    unserved.push((list.key.trim_start_matches("access."), name.as_str()));
                }
            }
        }
        unserved
    }
}

#[cfg(test)]
mod tests {
    use crate::config::Config;

    #[test]
    fn a_rule_that_could_not_work_is_refused() {
        let source = "[source]\nkind = \"ldap\"\nservers = [\"ldap://localhost\"]\nbase = \"dc=example\"\n[access]\n";
        assert!(
            Config::parse(&format!(
                "{source}deny_groups = [\"domain guests\"]\nmax_age = \"never\"\n"
            ))
            .is_ok()
        );
        for (line, complaint) in [
            (
                "deny_users = [\"ana \"]".to_owned(),
                "no account can be called",
            ),
            (
                "allow_groups = [\"\"]".to_owned(),
                "no account can be called",
            ),
            (
                format!("deny_groups = [\"{}\"]", "x".repeat(256)),
                "no account can be called",
            ),
            ("filter = \"(host=a\"".to_owned(), "is no LDAP filter"),
            ("max_age = \"0s\"".to_owned(), "would refuse everybody"),
        ] {
            let error = format!(
                "{:#}",
                Config::parse(&format!("{source}{line}\n")).unwrap_err()
            );
            assert!(error.contains(complaint), "{line}: {error}");
        }
    }
}
