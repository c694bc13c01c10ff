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
const DATABASES: [&str; 17] = [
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

/// The lines of sudo and of shadow's tools, which `enable` may edit too. glibc passes over them.
pub const SUDOERS: &str = "sudoers";
pub const SUBID: &str = "subid";

/// Every database whose line is recognised.
fn known_databases() -> impl Iterator<Item = &'static str> {
    DATABASES.into_iter().chain([SUDOERS, SUBID])
}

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
        let words = before(&words, '\0').trim_start_matches(is_space);
        let (name, rest) = words.split_once(ends_name).unwrap_or_default();
        let database = known_databases().find(|database| *database == name);
        Self {
            text: text.to_vec(),
            database,
            services: services::parse(rest.trim_start_matches(ends_name)),
        }
    }

    /// The database, if it is one of glibc's.
    fn glibc_database(&self) -> Option<&'static str> {
        self.database.filter(|it| DATABASES.contains(it))
    }

    fn is_complete(&self) -> bool {
        self.text.ends_with(b"\n")
    }
}

impl Nsswitch {
    /// This host's file. With none, glibc uses its defaults, as it does with an empty one.
    pub fn load() -> anyhow::Result<Self> {
        let text = match fs::read(PATH) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read.with_context(|| format!("cannot read {PATH}"))?,
        };
        Ok(Self::parse(&text))
    }

    pub fn parse(text: &[u8]) -> Self {
        let texts = text.split_inclusive(|&byte| byte == b'\n');
        let lines = texts.map(Line::parse).collect();
        Self { lines }
    }

    /// The services on the database's own line, if it has one; of several lines, the last counts.
    /// Words after a `#` in mid-line are services too.
    pub fn line(&self, database: &str) -> Option<&[Service]> {
        let counts = |line: &&Line| line.database == Some(database) && line.is_complete();
        let line = self.lines.iter().rfind(counts)?;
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
        let backends = self.services(&format!("{}_compat", local_file(database)));
        let mut path = Vec::new();
        for mut service in self.services(database) {
            path.push(service.clone());
            if let ("compat", Some(backend)) = (service.name.as_str(), backends.first()) {
                service.name.clone_from(&backend.name);
                path.push(service);
            }
        }
        path
    }

    pub fn reaches(&self, database: &str, service: &str) -> bool {
        has(&self.path(database), service)
    }

    /// As [`path`](Self::path), on this host: without `+` lines in the local file, `compat` asks
    /// nobody.
    pub fn path_here(&self, database: &str) -> Vec<Service> {
        if with_compat_lines().contains(&local_file(database)) {
            self.path(database)
        } else {
            self.services(database)
        }
    }

    pub fn reaches_here(&self, database: &str, service: &str) -> bool {
        has(&self.path_here(database), service)
    }

    /// The databases that ask `service` and that we never serve, those of other programs included.
    pub fn other_databases_of(&self, service: &str) -> Vec<String> {
        let ours = ["passwd", "group", "shadow", "initgroups", "netgroup"];
        let mut databases = Vec::new();
        for line in &self.lines {
            let text = String::from_utf8_lossy(&line.text);
            if has(line.services.as_deref().unwrap_or_default(), service)
                && let Some((name, _)) = text.split_once(':')
                && !name.contains('#')
                && !ours.contains(&name.trim().trim_end_matches("_compat"))
            {
                databases.push(name.trim().to_owned());
            }
        }
        databases
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        Vec::from_iter(self.lines.iter().flat_map(|line| line.text.clone()))
    }

    /// The database of a last line that glibc ignores, since it has no newline.
    pub fn unfinished_line(&self) -> Option<&'static str> {
        let last = self.lines.last()?;
        last.glibc_database().filter(|_| !last.is_complete())
    }

    /// The number of the first line with a malformed `[...]`. One such line makes lookups fail in
    /// every database.
    pub fn malformed_line(&self) -> Option<usize> {
        let is_malformed = |line: &Line| line.glibc_database().is_some() && line.services.is_none();
        Some(self.lines.iter().position(is_malformed)? + 1)
    }
}

fn has(services: &[Service], name: &str) -> bool {
    services.iter().any(|service| service.name == name)
}

/// Whether this letter ends the name of a database.
fn ends_name(letter: char) -> bool {
    is_space(letter) || letter == ':'
}

/// The text up to the first `end`, or all of it.
pub(crate) fn before(text: &str, end: char) -> &str {
    text.split(end).next().unwrap_or_default()
}

/// The file in /etc that serves a database.
fn local_file(database: &str) -> &str {
    match database {
        "initgroups" => "group",
        _ => database,
    }
}

/// The databases whose local file has `+` or `-` lines.
pub fn with_compat_lines() -> Vec<&'static str> {
    let has_some = |database: &&str| {
        let text = fs::read(format!("/etc/{database}")).unwrap_or_default();
        text.split(|&byte| byte == b'\n')
            .any(|line| matches!(line.trim_ascii_start(), [b'+' | b'-', ..]))
    };
    Vec::from_iter(["passwd", "group", "shadow"].into_iter().filter(has_some))
}

#[cfg(test)]
mod tests;
