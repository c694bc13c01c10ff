//! nsswitch.conf, read as glibc 2.33 and later read it.

pub mod edit;
pub mod services;

use std::{fs, io};

use anyhow::Context;

use self::services::is_space;
pub use self::services::{Action, Service, Status};

pub const PATH: &str = "/etc/nsswitch.conf";

/// Our own service.
pub const WARM: &str = "warm";

/// The services that ask a directory over the network, and that ours replaces.
pub const NETWORK_SERVICES: [&str; 3] = ["nis", "ldap", "sss"];

/// Lines for any other database belong to other programs, such as sudo, and may have another
/// syntax.
pub(crate) const DATABASES: [&str; 17] = [
    "aliases",
    "ethers",
    "group",
    "group_compat",
    "gshadow",
    "hosts",
    "initgroups",
    "netgroup",
    "networks",
    "passwd",
    "passwd_compat",
    "protocols",
    "publickey",
    "rpc",
    "services",
    "shadow",
    "shadow_compat",
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Nsswitch {
    pub lines: Vec<Line>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Line {
    /// With its newline, if it has one.
    pub text: Vec<u8>,
    pub database: Option<&'static str>,
    /// `None` if malformed.
    pub services: Option<Vec<Service>>,
}

impl Line {
    pub fn parse(text: &[u8]) -> Self {
        let words = String::from_utf8_lossy(text);
        let words = words
            .split('\0')
            .next()
            .unwrap_or_default()
            .trim_start_matches(is_space);
        let ends_name = |letter| is_space(letter) || letter == ':';
        let (name, rest) = words.split_once(ends_name).unwrap_or_default();
        let database = DATABASES.into_iter().find(|database| *database == name);
        Self {
            text: text.to_vec(),
            database,
            services: services::parse(rest.trim_start_matches(ends_name)),
        }
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.text.ends_with(b"\n")
    }
}

impl Nsswitch {
    /// This host's file. With none, glibc uses its defaults, as it does with an empty one.
    pub fn load() -> anyhow::Result<Self> {
        match fs::read(PATH) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            read => Ok(Self::parse(
                &read.with_context(|| format!("cannot read {PATH}"))?,
            )),
        }
    }

    pub fn parse(text: &[u8]) -> Self {
        Self {
            lines: text
                .split_inclusive(|&byte| byte == b'\n')
                .map(Line::parse)
                .collect(),
        }
    }

    /// The services on the database's own line, if it has one; of several lines, the last counts.
    /// Words after a `#` in mid-line are services too.
    pub fn line(&self, database: &str) -> Option<&[Service]> {
        let line = self
            .lines
            .iter()
            .rfind(|line| line.database == Some(database) && line.is_complete())?;
        Some(line.services.as_deref().unwrap_or_default())
    }

    /// The services that glibc asks for an account database: its own line, else the line that it
    /// falls back to, else the default. Where `initgroups` falls back to `group`, glibc goes on
    /// after a success, whatever the actions say.
    pub fn services(&self, database: &str) -> Vec<Service> {
        match (self.line(database), database) {
            (Some(services), _) => services.to_vec(),
            (None, "shadow") => self.services("passwd"),
            (None, "shadow_compat") => self.services("passwd_compat"),
            (None, "gshadow" | "initgroups") => self.services("group"),
            (None, "passwd_compat" | "group_compat") => vec![Service::new("nis")],
            (None, _) => vec![Service::new("files")],
        }
    }

    /// As [`services`](Self::services), with each `compat` followed by the service that its `+`
    /// lines ask.
    pub fn path(&self, database: &str) -> Vec<Service> {
        let backend = format!(
            "{}_compat",
            if database == "initgroups" {
                "group"
            } else {
                database
            }
        );
        let mut path = Vec::new();
        for service in self.services(database) {
            let behind = self
                .services(&backend)
                .into_iter()
                .next()
                .filter(|_| service.name == "compat");
            let behind = behind.map(|behind| Service {
                name: behind.name,
                ..service.clone()
            });
            path.extend([service].into_iter().chain(behind));
        }
        path
    }

    pub fn reaches(&self, database: &str, service: &str) -> bool {
        self.path(database).iter().any(|each| each.name == service)
    }

    /// As [`path`](Self::path), on this host: without `+` lines in the local file, `compat` asks
    /// nobody.
    pub fn path_here(&self, database: &str) -> Vec<Service> {
        let local = if database == "initgroups" {
            "group"
        } else {
            database
        };
        if with_compat_lines().contains(&local) {
            self.path(database)
        } else {
            self.services(database)
        }
    }

    pub fn reaches_here(&self, database: &str, service: &str) -> bool {
        self.path_here(database)
            .iter()
            .any(|each| each.name == service)
    }

    /// The databases that ask `service` and that we never serve, those of other programs included.
    pub fn other_databases_of(&self, service: &str) -> Vec<String> {
        let ours = ["passwd", "group", "shadow", "initgroups", "netgroup"];
        let asking = self.lines.iter().filter(|line| {
            line.services
                .iter()
                .flatten()
                .any(|each| each.name == service)
        });
        let texts = asking.map(|line| String::from_utf8_lossy(&line.text));
        let names = texts.filter_map(|text| Some(text.split_once(':')?.0.trim().to_owned()));
        names
            .filter(|name| !name.contains('#') && !ours.contains(&name.trim_end_matches("_compat")))
            .collect()
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.lines
            .iter()
            .flat_map(|line| &line.text)
            .copied()
            .collect()
    }

    /// The database of a last line that glibc ignores, since it has no newline.
    pub fn unfinished_line(&self) -> Option<&'static str> {
        self.lines
            .last()
            .filter(|line| !line.is_complete())?
            .database
    }

    /// The number of the first line with a malformed `[...]`. One such line makes lookups fail in
    /// every database.
    pub fn malformed_line(&self) -> Option<usize> {
        self.lines
            .iter()
            .position(|line| line.database.is_some() && line.services.is_none())
            .map(|index| index + 1)
    }
}

/// The databases whose local file has `+` or `-` lines.
pub fn with_compat_lines() -> Vec<&'static str> {
    let has_some = |database: &&str| {
        let text = fs::read(format!("/etc/{database}")).unwrap_or_default();
        text.split(|&byte| byte == b'\n')
            .any(|line| matches!(line.trim_ascii_start(), [b'+' | b'-', ..]))
    };
    ["passwd", "group", "shadow"]
        .into_iter()
        .filter(has_some)
        .collect()
}

#[cfg(test)]
mod tests;
