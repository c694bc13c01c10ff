//! One answer in which nsswarm differs from the old tool.

use nsswarm_core::text::is_same_name;
use serde::Serialize;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Difference {
    pub database: Database,
    /// The name or id that was asked for.
    pub key: String,
    #[serde(skip)]
    pub(super) raw_key: Vec<u8>,
    pub field: Field,
    /// `None` where that side has nothing. For `members` and `groups`, what that side alone has.
    pub warm: Option<String>,
    pub(crate) other: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    /// For a login, the PAM services that differ so.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) services: Vec<String>,
    /// `None` for one that is kept on purpose.
    #[serde(flatten)]
    pub cause: Option<Cause>,
}

/// What was asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Database {
    #[default]
    Passwd,
    Group,
    Initgroups,
    Shadow,
    Netgroup,
    Login,
    SshKeys,
    Automount,
    Sudo,
    Subids,
}

/// The part of the answer that differs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Field {
    /// One side has no answer at all.
    #[default]
    Entry,
    /// The other service failed.
    Error,
    Name,
    Password,
    Uid,
    Gid,
    Gecos,
    Home,
    Shell,
    Members,
    Groups,
    Keys,
    Spelling,
    Verdict,
    Decision,
    Value,
    LoginPassword,
    LastChange,
    Min,
    Max,
    Warn,
    Inactive,
    Expire,
}

/// A variant as the JSON spells it.
fn word(variant: impl Serialize) -> String {
    let json = serde_json::to_value(variant).unwrap_or_default();
    json.as_str().unwrap_or_default().to_owned()
}

/// The likely cause of a difference, and the keys of the configuration or the step that would mend
/// it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Cause {
    pub cause: &'static str,
    pub cure: &'static str,
}

/// Why a difference is kept on purpose. `docs/migration.md` has a row for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    PasswordField,
    Root,
    Unservable,
    Gecos,
    Alias,
    SharedId,
    PrimaryMember,
    UnknownMember,
    LocalCopy,
    LocalMember,
    Spelling,
    Blocked,
    Disabled,
    Barred,
    Site,
    Shadowed,
    IdTaken,
    ForeignMember,
    OldId,
    UnlistedMember,
}

impl Reason {
    pub fn explanation(self) -> &'static str {
        match self {
            Self::PasswordField => {
                "the password field is *, or x with a shadow record, and never a hash"
            }
            Self::Root => "id 0 and the name root are never served",
            Self::Unservable => "an entry that would break a passwd or group line is skipped",
            Self::Gecos => "a colon or newline in gecos becomes a space",
            Self::Alias => "an account with several names answers to all, and under one",
            Self::SharedId => "an id that several accounts share gives the same one on every node",
            Self::PrimaryMember => "a user is not added to the member list of their primary group",
            Self::UnknownMember => {
                "a member that is no account on either side gives nobody a group"
            }
            Self::LocalMember => {
                "sssd lists a local account in a group only until it looks that account up"
            }
            Self::Spelling => {
                "a mail address, a principal or another form of a domain finds no account"
            }
            Self::Disabled => {
                "Active Directory has disabled the account or let it expire, and so refuses its password already"
            }
            Self::Barred => {
                "a service that never asked the old tool will refuse the users whom that tool bars"
            }
            Self::Blocked => "`nsswarm block` has blocked the user",
            Self::Site => "the old tool does not know the cluster's own accounts",
            Self::Shadowed => "an account is not served if an earlier domain has its name",
            Self::IdTaken => "an account is not served if an earlier domain has its id",
            Self::ForeignMember => {
                "a group lists a user of another domain only with source.members_from"
            }
            Self::UnlistedMember => "sssd leaves out a member whom it gives the group all the same",
            Self::OldId => "an id that an override has replaced finds no account",
            Self::LocalCopy => "sssd's copy of a local account is left to the service files",
        }
    }
}

impl Difference {
    /// Whether the old tool's name for the account is the key in another letter case.
    pub(super) fn is_of_letter_case(&self) -> bool {
        let name = self.other.as_deref().unwrap_or_default();
        is_same_name(name.as_bytes(), self.key.as_bytes())
    }

    /// One line, with `against` as the other side's name.
    pub fn describe(&self, against: &str) -> String {
        let mut parts = Vec::new();
        for (side, value) in [("warm", &self.warm), (against, &self.other)] {
            let Some(value) = value else { continue };
            parts.push(match self.field {
                Field::Error => value.clone(),
                Field::Entry | Field::Members | Field::Groups | Field::Keys => {
                    format!("only {side} has {value}")
                }
                Field::Spelling => format!("only {side} takes it for {value}"),
                Field::Verdict | Field::Decision => format!("{side} {value}"),
                Field::LoginPassword => format!("{side} has {value}"),
                _ => format!("{side} has \"{value}\""),
            });
        }
        let parts = parts.join("; ");
        let (database, key) = (word(self.database), &self.key);
        match self.field {
            Field::Entry | Field::Error | Field::Spelling | Field::Keys | Field::Decision => {
                format!("{database} {key}: {parts}")
            }
            Field::Verdict => {
                let services = match &self.services[..] {
                    [first, more @ ..] if more.len() > 3 => {
                        format!("{first} and {} other services", more.len())
                    }
                    all => all.join(", "),
                };
                format!("{database} {key} through {services}: {parts}")
            }
            field => format!("{database} {key}: {}: {parts}", word(field)),
        }
    }
}
