//! The configuration file: its keys, their defaults and the checks that need no I/O.

mod accounts;
mod error;
pub mod ldap;
mod values;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::accounts::Accounts;
pub use self::error::Invalid;
use self::error::{Document, require};
pub use self::ldap::Ldap;

pub const DEFAULT_PATH: &str = "/etc/nsswarm/config.toml";

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config<S = Source> {
    pub source: S,
    #[serde(default)]
    pub accounts: Accounts,
    #[serde(default)]
    pub refresh: Refresh,
    #[serde(default)]
    pub serve: Serve,
    pub publish: Option<Publish>,
    pub seed: Option<Seed>,
    #[serde(default)]
    pub metrics: Metrics,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Source {
    Ldap(Box<Ldap>),
    Nis(Nis),
    Files(Files),
    Bundle(Bundle),
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Ldap,
    Nis,
    Files,
    Bundle,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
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
#[serde(deny_unknown_fields)]
pub struct Files {
    kind: Kind,
    pub directory: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Bundle {
    kind: Kind,
    pub urls: Vec<String>,
    pub public_key_files: Vec<PathBuf>,
    pub ca_file: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Refresh {
    #[serde(deserialize_with = "values::duration")]
    pub interval: Duration,
    #[serde(deserialize_with = "values::duration")]
    pub full_interval: Duration,
    #[serde(deserialize_with = "values::duration")]
    pub stale_after: Duration,
    pub max_shrink_percent: u8,
    #[serde(deserialize_with = "values::duration_or_never")]
    pub accept_shrink_after: Option<Duration>,
    pub on_miss: bool,
    #[serde(deserialize_with = "values::duration")]
    pub miss_timeout: Duration,
    #[serde(deserialize_with = "values::duration")]
    pub negative_ttl: Duration,
}

impl Default for Refresh {
    fn default() -> Self {
        Self {
            interval: Duration::from_secs(60),
            full_interval: Duration::from_mins(30),
            stale_after: Duration::from_hours(2),
            max_shrink_percent: 25,
            accept_shrink_after: Some(Duration::from_hours(6)),
            on_miss: true,
            miss_timeout: Duration::from_millis(500),
            negative_ttl: Duration::from_secs(5),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Serve {
    pub mapped: bool,
    pub nscd: bool,
}

impl Default for Serve {
    fn default() -> Self {
        Self { mapped: true, nscd: false }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Publish {
    pub directory: PathBuf,
    pub signing_key_file: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Seed {
    pub directory: PathBuf,
    pub public_key_files: Vec<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Metrics {
    #[serde(deserialize_with = "values::address_or_off")]
    pub listen: Option<SocketAddr>,
    pub textfile: Option<PathBuf>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self { listen: Some(SocketAddr::from(([127, 0, 0, 1], 19276))), textfile: None }
    }
}

impl Config {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let bytes = std::fs::read(path).map_err(|error| {
            let cure = match error.kind() {
                std::io::ErrorKind::NotFound => {
                    "write one with `nsswarm init` or from nsswarm.toml(5), or name another with --config"
                }
                _ => "make it a file that this user can read",
            };
            anyhow::anyhow!("cannot read {}: {error}; {cure}", path.display())
        })?;
        let text = crate::text::decode(&bytes);
        Self::parse(&String::from_utf8_lossy(&text)).with_context(|| path.display().to_string())
    }

    /// Equal for files that mean the same to this release, whatever their comments and layout.
    pub fn id(&self) -> String {
        format!("{:.16}", blake3::hash(format!("{self:?}").as_bytes()))
    }

    /// An error begins with the number of the line at fault.
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        struct OnlyKind {
            kind: Option<Kind>,
        }
        #[derive(Deserialize)]
        struct OnlySource {
            source: Option<OnlyKind>,
        }
        let document = Document(text);
        // Which keys [source] takes depends on its kind. A tagged enum would do this in one pass, but lose the line.
        let config = match document.read::<OnlySource>()?.source.and_then(|source| source.kind) {
            Some(Kind::Ldap) => Self::read(&document, |ldap| Source::Ldap(Box::new(ldap)))?,
            Some(Kind::Nis) => Self::read(&document, Source::Nis)?,
            Some(Kind::Files) => Self::read(&document, Source::Files)?,
            Some(Kind::Bundle) => Self::read(&document, Source::Bundle)?,
            None => {
                document.read::<Config<serde::de::IgnoredAny>>()?;
                let cure = r#"is missing; under [source], set it to "ldap", "nis", "files" or "bundle""#;
                return Err(document.locate(Invalid::new("source.kind", cure)));
            }
        };
        config.validate().map_err(|invalid| document.locate(invalid))?;
        Ok(config)
    }

    fn read<S: DeserializeOwned>(document: &Document, wrap: impl FnOnce(S) -> Source) -> anyhow::Result<Self> {
        let Config { source, accounts, refresh, serve, publish, seed, metrics } = document.read::<Config<S>>()?;
        Ok(Self { source: wrap(source), accounts, refresh, serve, publish, seed, metrics })
    }

    fn validate(&self) -> Result<(), Invalid> {
        const NO_KEY: &str = "is empty; name the .pub file that `nsswarm keygen` wrote on the head node";
        match &self.source {
            Source::Ldap(ldap) => ldap.validate()?,
            Source::Nis(nis) => {
                require(nis.domain.as_deref() != Some(""), "source.domain", "is empty; name it or leave the key out")?;
                for server in &nis.servers {
                    crate::source::net::split_address(server).map_err(|why| Invalid::new("source.servers", why))?;
                }
            }
            Source::Files(_) => {}
            Source::Bundle(bundle) => {
                values::urls("source.urls", &bundle.urls, &["https", "http", "file"])?;
                require(!bundle.public_key_files.is_empty(), "source.public_key_files", NO_KEY)?;
                let untouched = self.accounts == Accounts::default();
                require(untouched, "accounts", "has no effect on a bundle node; move these keys to its head")?;
                let cure = "needs a directory as the source; to relay a bundle, copy or cache the head's folder";
                require(self.publish.is_none(), "publish", cure)?;
            }
        }
        if let Some(seed) = &self.seed {
            require(!seed.public_key_files.is_empty(), "seed.public_key_files", NO_KEY)?;
        }
        self.accounts.validate()?;
        self.refresh.validate()
    }
}

/// The optional table that has this key, asked of the tables themselves so that no list can fall behind.
fn table_of(key: &str) -> Option<&'static str> {
    fn has<T: DeserializeOwned>(key: &str) -> bool {
        let probe = toml::Table::from_iter([(key.to_owned(), toml::Value::Boolean(true))]);
        !probe.try_into::<T>().is_err_and(|error| error.message().starts_with("unknown field"))
    }
    let tables = [
        ("accounts", has::<Accounts>(key)),
        ("refresh", has::<Refresh>(key)),
        ("serve", has::<Serve>(key)),
        ("metrics", has::<Metrics>(key)),
    ];
    tables.into_iter().find_map(|(table, has)| has.then_some(table))
}

impl Refresh {
    fn validate(&self) -> Result<(), Invalid> {
        for (key, value) in [("refresh.interval", self.interval), ("refresh.full_interval", self.full_interval)] {
            require(value >= Duration::from_millis(10), key, r#"is too short; try "60s""#)?;
        }
        require(!self.stale_after.is_zero(), "refresh.stale_after", r#"is zero; try "2h""#)?;
        require(self.max_shrink_percent <= 100, "refresh.max_shrink_percent", "must be from 0 to 100")?;
        let waits = Duration::from_millis(1)..=Duration::from_secs(30);
        let cure = "must be from 1ms to 30s; to never wait, set on_miss = false";
        require(waits.contains(&self.miss_timeout), "refresh.miss_timeout", cure)?;
        require(self.negative_ttl <= Duration::from_hours(24), "refresh.negative_ttl", "must be at most 24h")
    }
}

#[cfg(test)]
mod tests;
