//! What a comparison found. These fields are the output of `nsswarm verify --json`.

use serde::Serialize;

#[derive(Debug, Default, Serialize)]
pub struct Summary {
    pub against: String,
    /// How many of ours were compared.
    pub users: usize,
    pub groups: usize,
    pub netgroups: usize,
    /// The local accounts whose directory groups were compared.
    pub(crate) local_users: usize,
    /// Whether only some of ours were compared.
    pub sampled: bool,
    /// Whether the passwords that apply were compared, which only root can do.
    pub compared_passwords: bool,
    /// Whether the other service listed all of its own. If not, it may have more than we know of.
    pub enumerated_users: bool,
    pub enumerated_groups: bool,
    pub differences: Vec<Difference>,
    /// The differences that are kept on purpose.
    pub kept: Vec<Difference>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Difference {
    /// passwd, group, initgroups, shadow or netgroup.
    pub database: &'static str,
    /// The name or id that was asked for.
    pub key: String,
    /// `entry` where one side has none, and `error` where the other service failed.
    pub field: &'static str,
    /// `None` where that side has nothing. For `members` and `groups`, what that side alone has.
    pub warm: Option<String>,
    pub(crate) other: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
}

/// Why a difference is kept on purpose. `docs/migration.md` has a row for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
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
            Self::LocalCopy => "sssd's copy of a local account is left to the service files",
        }
    }
}

impl Difference {
    /// One line, with `against` as the other side's name.
    pub fn describe(&self, against: &str) -> String {
        let mut parts = Vec::new();
        for (side, value) in [("warm", &self.warm), (against, &self.other)] {
            let Some(value) = value else { continue };
            parts.push(match self.field {
                "error" => value.clone(),
                "entry" | "members" | "groups" => format!("only {side} has {value}"),
                "login_password" => format!("{side} has {value}"),
                _ => format!("{side} has \"{value}\""),
            });
        }
        let parts = parts.join("; ");
        match self.field {
            "entry" | "error" => format!("{} {}: {parts}", self.database, self.key),
            field => format!("{} {}: {field}: {parts}", self.database, self.key),
        }
    }
}
