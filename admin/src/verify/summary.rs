//! What a comparison found. These fields are the output of `nsswarm verify --json`.

use serde::Serialize;

use super::Difference;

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
    /// The PAM services through which logins were compared.
    pub services: Vec<String>,
    pub compared_keys: bool,
    pub automount_lines: usize,
    /// For how many users sudo's decisions and the subordinate ids were compared.
    pub sudo_users: usize,
    pub subid_users: usize,
    /// What could not be compared, and why.
    pub not_compared: Vec<String>,
    pub differences: Vec<Difference>,
    /// The differences that are kept on purpose. In a trial, all that no user would suffer from.
    pub kept: Vec<Difference>,
}
