//! `[source]`, or each `[[source]]`: where accounts come from.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::values::{self, Invalid, invalid, require};
use super::{Accounts, Ldap, Refresh, require_keys};
use crate::address::split_address;

/// The name of a source that is the only one, and is given none.
pub const DEFAULT_SOURCE: &str = "directory";
/// The name of the source that holds the cluster's own accounts, and their folder.
pub const SITE_SOURCE: &str = "site";
pub const SITE_FOLDER: &str = "/etc/nsswarm/site.d";

/// One source, with all the settings that apply to it.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceConfig {
    pub name: String,
    pub kind: Source,
    /// The other sources whose users count as members of this one's groups.
    pub members_from: Vec<String>,
    /// Whether `[sudo]` takes rules from this source.
    pub sudo_rules: bool,
    /// `[accounts]`, with the keys of `[source.accounts]` in the place of its own.
    pub accounts: Accounts,
    /// Likewise `[refresh]` and `[source.refresh]`.
    pub refresh: Refresh,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Source {
    Ldap(Box<Ldap>),
    Nis(Nis),
    Files(Files),
    Bundle(Bundle),
    /// The files in `SITE_FOLDER`. No table names them.
    Site,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    Ldap,
    Nis,
    Files,
    Bundle,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Nis {
    kind: Kind,
    /// Absent: the host's NIS domain.
    pub domain: Option<String>,
    /// `host`, or `host:port` to go without the portmapper. Empty: the host's NIS servers.
    #[serde(default)]
    pub servers: Vec<String>,
    /// Also take memberships from `netid.byname`.
    #[serde(default)]
    pub netid: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Files {
    kind: Kind,
    pub directory: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Bundle {
    kind: Kind,
    pub urls: Vec<String>,
    pub public_key_files: Vec<PathBuf>,
    pub ca_file: Option<PathBuf>,
}

impl SourceConfig {
    /// The cluster's own accounts, beside these `directories`. The rules that adapt a directory's
    /// entries do not apply to them, since an admin writes them as they are to be served.
    pub(super) fn site(directories: &[Self], accounts: &Accounts, refresh: &Refresh) -> Self {
        let or = |default: &Option<String>, forced: &Option<_>| default.clone().or(forced.clone());
        let mut refresh = refresh.clone();
        refresh.watch = Some(true);
        // The watcher finds every edit. Without a directory, the checks are what renews the age.
        if !directories.is_empty() {
            refresh.interval = refresh.full_interval;
        }
        Self {
            name: SITE_SOURCE.into(),
            kind: Source::Site,
            sudo_rules: false,
            members_from: directories.iter().map(|it| it.name.clone()).collect(),
            accounts: Accounts {
                ssh_keys: accounts.ssh_keys,
                default_home: or(&accounts.default_home, &accounts.override_home),
                default_shell: or(&accounts.default_shell, &accounts.override_shell),
                ..Accounts::default()
            },
            refresh,
        }
    }

    pub(super) fn validate(&self) -> Result<(), Invalid> {
        let fits = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
        let is_name = (1..=64).contains(&self.name.len()) && self.name.chars().all(fits);
        let cure = r#"must be up to 64 letters, digits, dots, hyphens and underscores; write one such as "campus""#;
        require(is_name, "source.name", cure)?;
        let cure = "is that of the cluster's own accounts; choose another";
        require(self.name != SITE_SOURCE, "source.name", cure)?;
        self.kind.validate()?;
        self.accounts.validate()?;
        self.refresh.validate()
    }
}

impl Source {
    fn validate(&self) -> Result<(), Invalid> {
        match self {
            Self::Ldap(ldap) => ldap.validate(),
            Self::Nis(nis) => {
                let cure = "is empty; name it or leave the key out";
                require(nis.domain.as_deref() != Some(""), "source.domain", cure)?;
                for server in &nis.servers {
                    split_address(server).map_err(|why| invalid("source.servers", &why))?;
                }
                Ok(())
            }
            Self::Bundle(bundle) => {
                values::urls("source.urls", &bundle.urls, &["https", "http", "file"])?;
                require_keys("source.public_key_files", &bundle.public_key_files)
            }
            Self::Files(_) | Self::Site => Ok(()),
        }
    }
}
