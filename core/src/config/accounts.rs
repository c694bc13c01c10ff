//! `[accounts]`: the site's rules, the same for every source.

mod names;

use std::collections::BTreeMap;

use regex_lite::Regex;
use serde::{Deserialize, Serialize};

use self::names::NAME;
use super::values::{Invalid, invalid, require};

/// The key of `shell_map` that stands for every shell which has no key of its own.
const ANY_SHELL: &str = "*";

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Accounts {
    /// Bounds on a user's uid and primary gid, and on a group's gid.
    pub min_id: u32,
    pub max_id: u32,
    /// A bound on uids alone.
    pub min_uid: u32,
    pub shadow: bool,
    /// Whether users' SSH keys are fetched and served.
    pub ssh_keys: bool,
    /// For an entry with no such attribute. Only when set does it also fill an empty field of a
    /// passwd line.
    pub default_home: Option<String>,
    pub default_shell: Option<String>,
    pub override_home: Option<String>,
    pub override_shell: Option<String>,
    /// Every user's primary gid.
    pub override_gid: Option<u32>,
    /// The shell that is served for each shell that the directory gives.
    pub shell_map: BTreeMap<String, String>,
    pub exclude_users: Vec<String>,
    pub exclude_groups: Vec<String>,
    /// A regular expression. Only users and groups whose names match it are served.
    pub name_pattern: Option<String>,
    pub fold_case: bool,
    /// With `fold_case`, names match in any case but are served as the directory spells them.
    pub keep_case: bool,
    /// How the name of a user or a group is served, with `%u` for the directory's name.
    pub name_format: String,
    /// Further forms of the name that find the account.
    pub other_name_formats: Vec<String>,
    /// What is served in place of each space in a name.
    pub replace_spaces: Option<char>,
    pub list_members: bool,
    /// Whether a member name that is no directory user gives the group to a local account of that
    /// name.
    pub local_members: bool,
    /// Whether a member name gives the group only if it is the user's own name, letter for letter.
    pub exact_members: bool,
    /// Whether one of several users who share a name under one base is served, rather than none.
    pub serve_clashes: bool,
    pub private_groups: bool,
    /// Whether a user whose gid is their uid gets a private group, where the directory has no such
    /// group.
    pub hybrid_private_groups: bool,
}

impl Default for Accounts {
    fn default() -> Self {
        Self {
            min_id: 1,
            max_id: u32::MAX - 1,
            min_uid: 1,
            shadow: false,
            ssh_keys: false,
            default_home: None,
            default_shell: None,
            override_home: None,
            override_shell: None,
            override_gid: None,
            shell_map: BTreeMap::new(),
            exclude_users: Vec::new(),
            exclude_groups: Vec::new(),
            name_pattern: None,
            fold_case: false,
            keep_case: false,
            name_format: NAME.into(),
            other_name_formats: Vec::new(),
            replace_spaces: None,
            list_members: true,
            local_members: true,
            exact_members: false,
            serve_clashes: true,
            private_groups: false,
            hybrid_private_groups: false,
        }
    }
}

impl Accounts {
    pub fn has_private_groups(&self) -> bool {
        self.private_groups || self.hybrid_private_groups
    }

    /// Compiles `name_pattern` into a test of a name as the directory spells it.
    pub fn name_matcher(&self) -> impl Fn(&[u8]) -> bool + Send + Sync + use<> {
        let pattern = self.name_pattern.as_deref().map(Regex::new);
        move |name| match &pattern {
            None => true,
            Some(Ok(pattern)) => str::from_utf8(name).is_ok_and(|name| pattern.is_match(name)),
            Some(Err(_)) => false,
        }
    }

    /// The shell that is served for one that the directory gives.
    pub fn mapped_shell<'a>(&'a self, own: &'a [u8]) -> &'a [u8] {
        if self.shell_map.is_empty() || own.is_empty() {
            return own;
        }
        let by_name = self.shell_map.get(str::from_utf8(own).unwrap_or(ANY_SHELL));
        let shell = by_name.or(self.shell_map.get(ANY_SHELL));
        shell.map_or(own, String::as_bytes)
    }

    pub(super) fn validate(&self) -> Result<(), Invalid> {
        let check = |holds, key: &str, cure| require(holds, &format!("accounts.{key}"), cure);
        let cure = "must be at least 1, since id 0 is never served";
        check(self.min_id >= 1, "min_id", cure)?;
        let cure = "is below min_id; raise it or leave it out";
        check(self.max_id >= self.min_id, "max_id", cure)?;
        let is_servable = self.override_gid.is_none_or(nsswarm_proto::is_servable_id);
        let cure = "must be from 1 to 4294967294, since no other id is ever served";
        check(is_servable, "override_gid", cure)?;

        let fits = |path: &String| !path.contains([':', '\n', '\0']);
        let cure = "cannot stand in a passwd line; remove the colon, newline or NUL";
        check(self.default_home.iter().all(fits), "default_home", cure)?;
        check(self.default_shell.iter().all(fits), "default_shell", cure)?;
        check(self.override_home.iter().all(fits), "override_home", cure)?;
        check(self.override_shell.iter().all(fits), "override_shell", cure)?;
        check(self.shell_map.values().all(fits), "shell_map", cure)?;

        if let Some(Err(fault)) = self.name_pattern.as_deref().map(Regex::new) {
            let cure =
                format!("is no regular expression ({fault}); write one such as '^[a-z0-9]+$'");
            return Err(invalid("accounts.name_pattern", &cure));
        }
        let cure = "needs fold_case = true; add that, or remove this";
        check(self.fold_case || !self.keep_case, "keep_case", cure)?;
        let is_letter = self.replace_spaces.is_none_or(fits_a_name);
        let cure = r#"cannot stand in a name; choose a letter such as "_""#;
        check(is_letter, "replace_spaces", cure)?;
        let cure = r#"must hold %u once, and no other %, colon or comma; write a form such as "%u@example.org""#;
        check(is_format(&self.name_format), "name_format", cure)?;
        let are_formats = self.other_name_formats.iter().all(|form| is_format(form));
        check(are_formats, "other_name_formats", cure)
    }
}

fn fits_a_name(letter: char) -> bool {
    !letter.is_control() && letter != ':' && letter != ','
}

fn is_format(format: &str) -> bool {
    format.contains(NAME)
        && format.matches('%').count() == 1
        && format.chars().all(fits_a_name)
        && !format.starts_with(['+', '-'])
}
