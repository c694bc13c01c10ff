//! The configuration file: its keys, their defaults and the checks that need no I/O.

mod access;
mod accounts;
mod document;
mod file;
mod hints;
pub mod ldap;
mod search_scope;
pub mod site;
mod source;
mod subids;
mod sudo;
mod values;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::access::{Access, AccessRule, AccessScope};
pub use self::accounts::Accounts;
pub use self::ldap::Ldap;
pub use self::search_scope::SearchScope;
pub use self::source::{
    Bundle, DEFAULT_SOURCE, Files, Nis, SITE_FOLDER, SITE_SOURCE, Source, SourceConfig,
};
pub use self::subids::Subids;
pub use self::sudo::Sudo;
use self::values::{Invalid, invalid, require};
use crate::fingerprint::Fingerprint;
use crate::packed::SourceId;
use crate::report::Role;

pub const DEFAULT_PATH: &str = "/etc/nsswarm/config.toml";

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Config {
    /// By `SourceId`: the directories in order of precedence, and then the cluster's own accounts.
    /// A bundle node has only its bundle.
    #[serde(skip)]
    pub sources: Vec<SourceConfig>,
    /// `shadow` and `ssh_keys` are on here if they are for any source.
    #[serde(default)]
    pub accounts: Accounts,
    #[serde(default)]
    pub access: Access,
    pub automount: Option<Automount>,
    pub sudo: Option<Sudo>,
    pub subids: Option<Subids>,
    #[serde(default)]
    pub refresh: Refresh,
    #[serde(default)]
    pub serve: Serve,
    pub publish: Option<Publish>,
    pub seed: Option<Seed>,
    #[serde(default)]
    pub metrics: Metrics,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Automount {
    /// Where the map files are written.
    pub directory: PathBuf,
}

impl Default for Automount {
    fn default() -> Self {
        Self {
            directory: "/var/lib/nsswarm/automount".into(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Refresh {
    #[serde(with = "values::duration")]
    pub interval: Duration,
    #[serde(with = "values::duration")]
    pub full_interval: Duration,
    #[serde(with = "values::duration")]
    pub stale_after: Duration,
    pub max_shrink_percent: u8,
    /// The share of users whose uid, gid, home or shell may change at once.
    pub max_change_percent: u8,
    #[serde(with = "values::duration_or_never")]
    pub accept_shrink_after: Option<Duration>,
    /// Absent: on for a head and for a bundle node. See `Config::watches`.
    pub watch: Option<bool>,
    pub on_miss: bool,
    #[serde(with = "values::duration")]
    pub miss_timeout: Duration,
    #[serde(with = "values::duration")]
    pub negative_ttl: Duration,
}

impl Default for Refresh {
    fn default() -> Self {
        Self {
            interval: Duration::from_secs(60),
            full_interval: Duration::from_mins(30),
            stale_after: Duration::from_hours(2),
            max_shrink_percent: 25,
            max_change_percent: 25,
            accept_shrink_after: Some(Duration::from_hours(6)),
            watch: None,
            on_miss: true,
            miss_timeout: Duration::from_millis(500),
            negative_ttl: Duration::from_secs(5),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Serve {
    pub mapped: bool,
    pub nscd: bool,
}

impl Default for Serve {
    fn default() -> Self {
        Self {
            mapped: true,
            nscd: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Publish {
    pub directory: PathBuf,
    pub signing_key_file: PathBuf,
    /// Where the head serves the folder, and answers long polls.
    #[serde(default, deserialize_with = "values::address_or_off")]
    pub listen: Option<SocketAddr>,
    /// The URLs of the other heads' folders, whose blocks and unblocks this head takes.
    #[serde(default)]
    pub peers: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Seed {
    pub directory: PathBuf,
    pub public_key_files: Vec<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Metrics {
    #[serde(deserialize_with = "values::address_or_off")]
    pub listen: Option<SocketAddr>,
    pub textfile: Option<PathBuf>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            listen: Some(SocketAddr::from(([127, 0, 0, 1], 19276))),
            textfile: None,
        }
    }
}

impl Config {
    pub fn role(&self) -> Role {
        match (self.bundle(), &self.publish) {
            (Some(_), _) => Role::Node,
            (_, Some(_)) => Role::Head,
            (_, None) => Role::Direct,
        }
    }

    /// The source that has precedence, or a bundle node's bundle.
    pub fn first_source(&self) -> &Source {
        &self.sources[0].kind
    }

    pub fn bundle(&self) -> Option<&Bundle> {
        match self.first_source() {
            Source::Bundle(bundle) => Some(bundle),
            _ => None,
        }
    }

    /// The sources that the file names.
    pub fn directories(&self) -> impl Iterator<Item = &SourceConfig> {
        self.sources.iter().filter(|it| it.kind != Source::Site)
    }

    /// A message about a source. It names the source if there are several directories.
    pub fn about(&self, source: SourceId, message: &str) -> String {
        match self.directories().count() {
            0 | 1 => message.into(),
            _ => {
                let message = self.with_own_cure(source, message);
                format!("source {}: {message}", self.sources[source.0].name)
            }
        }
    }

    /// The message, with any advice to force a refresh narrowed to this one of several sources.
    /// That is done when it is shown, since a stored message outlasts the source's name.
    pub fn with_own_cure(&self, source: SourceId, message: &str) -> String {
        if self.directories().count() < 2 {
            return message.into();
        }
        let own = format!("refresh --force --source {}`", self.sources[source.0].name);
        message.replace("refresh --force`", &own)
    }

    /// Whether the node asks a source for change notifications. Each node that does holds a
    /// connection.
    pub fn watches(&self, source: &SourceConfig) -> bool {
        let is_in_fleet = self.role() != Role::Direct;
        source.refresh.watch.unwrap_or(is_in_fleet)
    }

    /// A hash of the settings that bear on the data of a source.
    pub fn fingerprint(&self, source: &SourceConfig) -> Fingerprint {
        let access = &self.access;
        Fingerprint::of(&serde_json::json!({
            "source": source.kind,
            "accounts": source.accounts,
            "access": { "filter": access.filter_for(source), "hbac": access.has_hbac_for(source) },
            "automount": self.automount.is_some(),
            "sudo": self.sudo.is_some() && source.sudo_rules,
            "subids": self.subids.as_ref().is_some_and(|it| it.first_uid.is_none()),
        }))
    }

    /// A hash that is equal for files that mean the same to this release, whatever their layout.
    pub fn id(&self) -> String {
        format!("{:.16}", blake3::hash(format!("{self:?}").as_bytes()))
    }

    fn validate(&self) -> Result<(), Invalid> {
        if self.bundle().is_some() {
            // `ssh_keys` says whether this node downloads the keys.
            let untouched = Accounts {
                ssh_keys: self.accounts.ssh_keys,
                ..Accounts::default()
            };
            let cure = "has no effect on a bundle node; move these keys to its head";
            require(self.sources[0].accounts == untouched, "accounts", cure)?;
            let cure = "needs a directory as the source; to relay a bundle, copy or cache the head's folder";
            require(self.publish.is_none(), "publish", cure)?;
        }
        if let Some(publish) = self.publish.as_ref().filter(|it| !it.peers.is_empty()) {
            values::urls("publish.peers", &publish.peers, &["https", "http", "file"])?;
        }
        if let Some(seed) = &self.seed {
            require_keys("seed.public_key_files", &seed.public_key_files)?;
        }
        if !self
            .sources
            .iter()
            .any(|it| matches!(it.kind, Source::Ldap(_)))
        {
            let cure = "needs an LDAP source; on a bundle node, set it on the head";
            require(self.access.filter.is_none(), "access.filter", cure)?;
            require(!self.access.hbac, "access.hbac", cure)?;
        }
        if let Some(Automount { directory }) = &self.automount {
            // The path goes into lines of map files, where it must be one plain word.
            let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-".contains(byte);
            let bytes = directory.as_os_str().as_encoded_bytes();
            let is_usable = directory.is_absolute() && bytes.iter().all(is_plain);
            let cure = "must be an absolute path of letters, digits, dots, hyphens and underscores; choose such a folder";
            require(is_usable, "automount.directory", cure)?;
        }
        self.accounts.validate()?;
        self.refresh.validate()
    }
}

fn require_keys(key: &str, files: &[PathBuf]) -> Result<(), Invalid> {
    let cure = "is empty; name the .pub file that `nsswarm keygen` wrote on the head node";
    require(!files.is_empty(), key, cure)
}

impl Refresh {
    fn validate(&self) -> Result<(), Invalid> {
        let check = |holds, key: &str, cure| require(holds, &format!("refresh.{key}"), cure);
        let shortest = Duration::from_millis(10);
        let cure = r#"is too short; try "60s""#;
        check(self.interval >= shortest, "interval", cure)?;
        check(self.full_interval >= shortest, "full_interval", cure)?;
        let cure = r#"is zero; try "2h""#;
        check(!self.stale_after.is_zero(), "stale_after", cure)?;
        let cure = "must be from 0 to 100";
        check(self.max_shrink_percent <= 100, "max_shrink_percent", cure)?;
        check(self.max_change_percent <= 100, "max_change_percent", cure)?;
        let waits = Duration::from_millis(1)..=Duration::from_secs(30);
        let cure = "must be from 1ms to 30s; to never wait, set on_miss = false";
        check(waits.contains(&self.miss_timeout), "miss_timeout", cure)?;
        let is_short = self.negative_ttl <= Duration::from_hours(24);
        check(is_short, "negative_ttl", "must be at most 24h")
    }
}

#[cfg(test)]
mod tests;
