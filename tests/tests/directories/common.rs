//! The same accounts on each source, and questions that several topics ask.

use nsswarm_lab::ldif::{BASE, Entry};
use nsswarm_lab::*;

/// The folder that a `files` source reads.
pub const ACCOUNTS: &str = "/srv/accounts";
/// Data changes only when the test orders a refresh.
pub const MANUAL: &str = "[refresh]\ninterval = \"1h\"\nfull_interval = \"2h\"\non_miss = false\n";
/// Data changes only by the periodic check.
pub const CHECKING: &str =
    "[refresh]\ninterval = \"200ms\"\nfull_interval = \"2h\"\non_miss = false\n";
/// Data changes only on a miss, which a loaded machine has time to answer.
pub const ON_MISS: &str =
    "[refresh]\ninterval = \"1h\"\nfull_interval = \"2h\"\nmiss_timeout = \"20s\"\n";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Ldap,
    Nis,
    Files,
}

pub const KINDS: [Kind; 3] = [Kind::Ldap, Kind::Nis, Kind::Files];

pub enum Source {
    Ldap(Box<Slapd>),
    Nis(Box<Ypserv>),
    Files,
}

impl Source {
    /// A source that holds these passwd and group lines. In LDAP, an empty field is a missing
    /// attribute.
    pub fn start(kind: Kind, passwd: &[impl AsRef<[u8]>], group: &[impl AsRef<[u8]>]) -> Self {
        println!("from the source {kind:?}");
        match kind {
            Kind::Ldap => {
                let user = [
                    "uid",
                    "userPassword",
                    "uidNumber",
                    "gidNumber",
                    "gecos",
                    "homeDirectory",
                    "loginShell",
                ];
                let users = entries("people", "posixAccount", &user, passwd);
                let groups = entries(
                    "groups",
                    "posixGroup",
                    &["cn", "userPassword", "gidNumber", "memberUid"],
                    group,
                );
                Self::Ldap(Slapd::start(&(ldif::skeleton() + &users + &groups)).into())
            }
            Kind::Nis => Self::Nis(Ypserv::start_with_lines(passwd, group).into()),
            Kind::Files => {
                write(format!("{ACCOUNTS}/passwd"), text(passwd));
                write(format!("{ACCOUNTS}/group"), text(group));
                Self::Files
            }
        }
    }

    /// The `[source]` table, left open.
    pub fn config(&self) -> String {
        match self {
            Self::Ldap(slapd) => slapd.source(),
            Self::Nis(ypserv) => ypserv.source(),
            Self::Files => format!("[source]\nkind = \"files\"\ndirectory = {ACCOUNTS:?}\n"),
        }
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        if let Self::Nis(ypserv) = self {
            // Each leaves files behind when it is killed, which would stop the next one.
            ypserv.stop();
            ypserv.rpcbind.terminate();
        }
    }
}

fn text(lines: &[impl AsRef<[u8]>]) -> Vec<u8> {
    lines
        .iter()
        .flat_map(|line| [line.as_ref(), b"\n"].concat())
        .collect()
}

fn entries(unit: &str, class: &str, attributes: &[&str], lines: &[impl AsRef<[u8]>]) -> String {
    let entry = |line: &[u8]| {
        let fields: Vec<_> = line.split(|&byte| byte == b':').collect();
        let name: String = fields[0]
            .iter()
            .map(|byte| format!("\\{byte:02x}"))
            .collect();
        let mut entry = Entry::new(format!("{}={name},ou={unit},{BASE}", attributes[0]))
            .with("objectClass", class);
        for (&attribute, field) in attributes.iter().zip(fields) {
            let values = field.split(|&byte| byte == b',' && attribute == "memberUid");
            entry = entry.with_all(attribute, values.filter(|value| !value.is_empty()));
        }
        entry.to_string()
    };
    lines.iter().map(|line| entry(line.as_ref())).collect()
}

/// The entries, under the usual base and units.
pub fn directory(entries: &[Entry]) -> String {
    ldif::skeleton() + &joined(entries)
}

pub fn joined(entries: &[Entry]) -> String {
    entries.iter().map(Entry::to_string).collect()
}

pub fn bis() -> SlapdOptions {
    SlapdOptions {
        bis: true,
        ..SlapdOptions::default()
    }
}

/// Empties the node, starts the daemon, and makes `warm` the only service for users and groups.
pub fn serve(config: &str) -> Daemon {
    sh("rm -rf /run/nsswarm /var/lib/nsswarm");
    let daemon = Daemon::start(config);
    nsswitch("warm");
    daemon
}

/// Runs `check` on each source in turn, serving these lines under `settings`.
pub fn on_each_source(
    passwd: &[&str],
    group: &[&str],
    settings: &str,
    check: impl Fn(Kind, &Daemon),
) {
    for kind in KINDS {
        // The servers need the local accounts.
        nsswitch("files");
        let source = Source::start(kind, passwd, group);
        check(kind, &serve(&(source.config() + MANUAL + settings)));
    }
}

/// The names in an enumeration, sorted.
pub fn names(database: &str) -> Vec<String> {
    let mut names: Vec<_> = Host::local()
        .getent_all(database)
        .iter()
        .map(|line| field(line, 0))
        .collect();
    names.sort();
    names
}

pub fn field(line: &str, index: usize) -> String {
    line.split(':')
        .nth(index)
        .unwrap_or_else(|| panic!("{line:?} has no field {index}"))
        .to_owned()
}

/// The line for a key that must be found.
#[track_caller]
pub fn found(database: &str, key: impl ToString) -> String {
    let key = key.to_string();
    getent(database, &key).unwrap_or_else(|| panic!("{key} is not in {database}"))
}

/// A group's member list, sorted, with any repeats.
#[track_caller]
pub fn members(group: &str) -> Vec<String> {
    let mut members: Vec<_> = field(&found("group", group), 3)
        .split_terminator(',')
        .map(String::from)
        .collect();
    members.sort();
    members
}

/// Demands that each of `entries` is listed by the status, and that the daemon is healthy all the
/// same.
#[track_caller]
pub fn assert_reported(daemon: &Daemon, entries: &[&str]) {
    let skipped = daemon.status()["skipped"].to_string();
    for entry in entries {
        assert!(
            skipped.contains(entry),
            "{entry} is not reported in {skipped}"
        );
    }
    assert_eq!(daemon.health(), 0);
}

/// Demands that a full fetch finds nothing to put right.
#[track_caller]
pub fn assert_equals_a_full_fetch(daemon: &Daemon) {
    let everything = || ["passwd", "group"].map(|database| Host::local().getent_all(database));
    let before = everything();
    daemon.refresh();
    assert_eq!(before, everything());
}

/// All the warnings of the status, as one text.
#[track_caller]
pub fn warnings(daemon: &Daemon) -> String {
    daemon.status()["warnings"].to_string()
}
