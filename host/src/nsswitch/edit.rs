//! Puts `warm` into nsswitch.conf and takes it out again. Lines that need no change keep every
//! byte.

use anyhow::bail;

use super::services::{self, is_space};
use super::{
    Action, Line, NETWORK_SERVICES, Nsswitch, Service, Status, WARM, before, ends_name, has,
};

/// The databases that get `warm`, whatever is served today. A line without it would be a trap: the
/// first user to get an expiry date has `x` as their password, and pam_unix refuses them if it
/// finds no shadow record.
const DATABASES: [&str; 4] = ["passwd", "group", "shadow", "netgroup"];

/// What `enable` is to do.
#[derive(Clone, Debug, Default)]
pub struct EditOptions {
    /// Whether the shadow records, if there are or will be any, come from nsswarm.
    pub serves_shadow: bool,
    /// Whether nsswarm has netgroups today.
    pub has_netgroups: bool,
    /// The databases whose local file has `+` or `-` lines.
    pub with_compat_lines: Vec<&'static str>,
    pub keep_fallback: bool,
}

impl EditOptions {
    /// Whether a network service stays on a line, after `warm`. It does where it may have data that
    /// nsswarm lacks.
    fn keeps(&self, database: &str, service: &Service, old: &Nsswitch) -> bool {
        match database {
            _ if self.keep_fallback => true,
            // sssd has no shadow records.
            "shadow" => !self.serves_shadow && service.name != "sss",
            // The directory of the users is ours too. Another service may have netgroups that a
            // rule denies.
            "netgroup" => !self.has_netgroups && !old.reaches("passwd", &service.name),
            _ => false,
        }
    }
}

/// The file before and after the last `enable`.
#[derive(Clone, Debug)]
pub struct LastEdit {
    pub before: Nsswitch,
    pub after: Nsswitch,
}

fn is_network(service: &Service) -> bool {
    NETWORK_SERVICES.contains(&service.name.as_str())
}

impl Nsswitch {
    /// This file, which does not name `warm`, with it.
    pub fn enabled(&self, options: &EditOptions) -> anyhow::Result<Self> {
        let mut old = self.to_bytes();
        if old.last().is_some_and(|&byte| byte != b'\n') {
            old.push(b'\n');
        }
        let old = Self::parse(&old);
        let mut new = old.clone();
        let mut group_is_restricted = false;
        for database in DATABASES {
            let (services, backend) = (old.intended(database), format!("{database}_compat"));
            // With neither of these, compat is only another name for files.
            let is_restricted = has(&services, "compat")
                && (options.with_compat_lines.contains(&database) || old.line(&backend).is_some());
            if is_restricted {
                new.set(&backend, &[Service::new(WARM)]);
            }
            group_is_restricted |= is_restricted && database == "group";
            let keeps = |service: &Service| options.keeps(database, service, &old);
            new.set(database, &with_warm(services, is_restricted, keeps));
        }

        // Without a line of its own, initgroups asks every service on the group line, even after a
        // success.
        let group = new.intended("group");
        let is_followed = group.iter().rev().skip(1).any(|each| each.name == WARM);
        let is_new = old.line("initgroups").is_none();
        if is_followed || !is_new {
            let keeps = |_: &Service| options.keep_fallback;
            let mut services = with_warm(old.intended("initgroups"), group_is_restricted, keeps);
            if let Some(warm) = services.iter().position(|each| each.name == WARM) {
                // A success of files would otherwise cost a member of any local group all their
                // directory groups.
                let end = if is_new { services.len() } else { warm };
                for service in &mut services[..end] {
                    service.set_action(Status::Success, Action::Continue);
                }
                services[warm] = Service::new(WARM);
            }
            if is_new && let Some(last) = services.last_mut() {
                *last = Service::new(&last.name);
            }
            new.set("initgroups", &services);
        }
        if let Some(number) = old.malformed_line().or(new.malformed_line()) {
            bail!(
                "line {number} has a malformed [...], which makes every lookup fail; mend it first"
            );
        }
        Ok(new)
    }

    /// Has the program that reads this line ask its files, and no directory. Without a line, it
    /// does so already.
    pub fn leave_to_files(&mut self, database: &str) {
        let mut services = self.intended(database);
        if !services.iter().any(is_network) {
            return;
        }
        services.retain(|service| !is_network(service));
        if !has(&services, "files") {
            services.insert(0, Service::new("files"));
        }
        self.set(database, &services);
    }

    /// This file without `warm`. Whatever `enable` wrote and nobody has edited since gets its old
    /// bytes back. A file that does not name `warm` stays as it is.
    pub fn without_warm(&self, edit: Option<&LastEdit>) -> Self {
        if !self.names_warm() {
            return self.clone();
        }
        if let Some(edit) = edit.filter(|edit| edit.after == *self) {
            return edit.before.clone();
        }
        let mut text = Vec::new();
        for line in &self.lines {
            match (line.database, edit) {
                (Some(database), Some(LastEdit { before, after }))
                    if after.last_line(database) == Some(line)
                        && before.last_line(database) != Some(line) =>
                {
                    if let Some(old) = before.last_line(database) {
                        // Its comment was given a line of its own, and now comes back with it.
                        let comment = old.comment();
                        if text.ends_with(&comment) {
                            text.truncate(text.len() - comment.len());
                        }
                        text.extend(old.text.strip_suffix(b"\n").unwrap_or(&old.text));
                        text.push(b'\n');
                    }
                }
                (Some(database), _) if line.names_warm() => {
                    text.extend(line_without_warm(line, database, edit))
                }
                _ => text.extend(&line.text),
            }
        }
        Self::parse(&text)
    }

    pub fn names_warm(&self) -> bool {
        self.lines.iter().any(Line::names_warm)
    }

    /// Whether the two differ only in layout and comments.
    pub fn asks_the_same(&self, other: &Self) -> bool {
        super::known_databases().all(|database| self.line(database) == other.line(database))
    }

    /// The lines that only `self` has, with `-`, then those that only `new` has, with `+`.
    pub fn changes_to(&self, new: &Self) -> Vec<String> {
        let trimmed =
            |line: &Line| String::from_utf8_lossy(line.text.trim_ascii_end()).into_owned();
        let mut changes = Vec::new();
        for (sign, these, those) in [('-', self, new), ('+', new, self)] {
            for line in these.lines.iter().map(trimmed) {
                if those.lines.iter().all(|other| trimmed(other) != line) {
                    changes.push(format!("{sign} {line}"));
                }
            }
        }
        changes
    }

    /// The index of the last line that is for one of these databases.
    fn last_index(&self, databases: &[&str]) -> Option<usize> {
        let is_wanted = |line: &Line| line.database.is_some_and(|own| databases.contains(&own));
        self.lines.iter().rposition(is_wanted)
    }

    fn last_line(&self, database: &str) -> Option<&Line> {
        Some(&self.lines[self.last_index(&[database])?])
    }

    /// The services without what the admin took for a comment.
    fn intended(&self, database: &str) -> Vec<Service> {
        without_comment(self.services(database))
    }

    fn set(&mut self, database: &str, services: &[Service]) {
        let Some(index) = self.last_index(&[database]) else {
            // A new line follows the other account lines, and is aligned as its neighbour is.
            let (index, column) = match self.last_index(&["passwd", "group", "shadow"]) {
                Some(last) => (last + 1, self.lines[last].label().len().saturating_sub(1)),
                None => (self.lines.len(), 0),
            };
            let label = format!("{database}:");
            let text = format!("{label:column$} {}\n", services::join(services));
            self.lines.insert(index, Line::parse(text.as_bytes()));
            return;
        };
        let old = &self.lines[index];
        if old.services.as_deref() != Some(services) {
            let new = Self::parse(&[old.comment(), old.with_services(services)].concat());
            self.lines.splice(index..=index, new.lines);
        }
    }
}

impl Line {
    /// Also on a line that is malformed.
    fn names_warm(&self) -> bool {
        let text = String::from_utf8_lossy(&self.text);
        let mut words = before(&text, '#').split(|c| is_space(c) || ":[]".contains(c));
        self.glibc_database().is_some() && words.any(|word| word == WARM)
    }

    /// All that stands before the first service.
    fn label(&self) -> String {
        let text = String::from_utf8_lossy(&self.text);
        let text = text.trim_end_matches(['\r', '\n']);
        let services = text
            .trim_start_matches(is_space)
            .trim_start_matches(self.database.unwrap_or_default())
            .trim_start_matches(ends_name);
        text[..text.len() - services.len()].to_owned()
    }

    /// A comment in mid-line as a line of its own, or nothing. glibc takes its words for services
    /// where it is.
    fn comment(&self) -> Vec<u8> {
        match memchr::memchr(b'#', &self.text) {
            Some(start) => [self.text[start..].trim_ascii_end(), b"\n"].concat(),
            None => Vec::new(),
        }
    }

    fn with_services(&self, services: &[Service]) -> Vec<u8> {
        let is_crlf = self.text.ends_with(b"\r\n");
        let end = if is_crlf { "\r\n" } else { "\n" };
        let label = self.label();
        let gap = if label.ends_with(ends_name) { "" } else { " " };
        format!("{label}{gap}{}{end}", services::join(services)).into_bytes()
    }
}

fn without_comment(mut services: Vec<Service>) -> Vec<Service> {
    if let Some(index) = services.iter().position(|each| each.name.contains('#')) {
        let last = Service::new(before(&services[index].name, '#'));
        services.truncate(index);
        if !last.name.is_empty() {
            services.push(last);
        }
    }
    services
}

/// Under compat's restrictions `warm` only takes a network service's place: anywhere else it would
/// let everyone in.
fn with_warm(
    old: Vec<Service>,
    is_restricted: bool,
    keeps: impl Fn(&Service) -> bool,
) -> Vec<Service> {
    let first_network = old.iter().position(is_network);
    let (network, mut services): (Vec<_>, Vec<_>) = old.into_iter().partition(is_network);
    if is_restricted && network.is_empty() {
        return services;
    }
    let is_local = |service: &Service| matches!(service.name.as_str(), "files" | "compat");
    let index = match services.iter().rposition(is_local) {
        Some(files) => files + 1,
        None => first_network.unwrap_or(services.len()),
    };
    for earlier in &mut services[..index] {
        earlier.set_action(Status::NotFound, Action::Continue);
    }
    let mut warm = Service::new(WARM);
    let mut kept = network.clone();
    kept.retain(keeps);
    if !kept.is_empty() {
        services.splice(index..index, kept);
    } else if let Some(replaced) = network.last().filter(|_| first_network == Some(index)) {
        // What followed the old service is reached, or merged, as before.
        warm.actions = replaced.actions;
    }
    services.insert(index, warm);
    services
}

/// A line that somebody else wrote or edited, with the services that `enable` removed in `warm`'s
/// place.
fn line_without_warm(line: &Line, database: &str, edit: Option<&LastEdit>) -> Vec<u8> {
    let Some(services) = line.services.clone().map(without_comment) else {
        // The line is malformed, so only the word goes, and every other byte stays.
        let word = format!(" {WARM}");
        let mut text = line.text.clone();
        while let Some(start) = memchr::memmem::find(&text, word.as_bytes()) {
            text.drain(start..start + word.len());
        }
        return text;
    };
    let mut removed = Vec::new();
    if let Some(edit) = edit {
        let kept = edit.after.intended(database);
        removed = edit.before.intended(database);
        removed.retain(|old| !has(&services, &old.name) && !has(&kept, &old.name));
    }
    let mut restored = Vec::new();
    for service in services {
        if service.name == WARM {
            restored.append(&mut removed)
        } else {
            restored.push(service)
        }
    }
    // With no line glibc has a default; with an empty one, nothing resolves.
    if restored.is_empty() {
        return line.comment();
    }
    [line.comment(), line.with_services(&restored)].concat()
}
