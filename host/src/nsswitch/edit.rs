//! Puts `warm` into nsswitch.conf and takes it out again. Lines that need no change keep every
//! byte.

use super::services::{self, is_space};
use super::{Action, Line, NETWORK_SERVICES, Nsswitch, Service, Status, WARM};
use anyhow::bail;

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

fn position(services: &[Service], name: &str) -> Option<usize> {
    services.iter().position(|service| service.name == name)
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
            let is_restricted = position(&services, "compat").is_some()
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
        let is_followed = position(&group, WARM).is_some_and(|index| index + 1 < group.len());
        if is_followed || old.line("initgroups").is_some() {
            let mut services = with_warm(old.intended("initgroups"), group_is_restricted, |_| {
                options.keep_fallback
            });
            let warm = position(&services, WARM);
            for (index, service) in services.iter_mut().enumerate() {
                // A success of files would otherwise cost a member of any local group all their
                // directory groups.
                if Some(index) == warm {
                    *service = Service::new(WARM);
                } else if warm.is_some_and(|warm| index < warm || old.line("initgroups").is_none())
                {
                    service.set_action(Status::Success, Action::Continue);
                }
            }
            if let Some(last) = services
                .last_mut()
                .filter(|_| old.line("initgroups").is_none())
            {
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

    /// This file without `warm`. Whatever `enable` wrote and nobody has edited since gets its old
    /// bytes back.
    pub fn disabled(&self, edit: Option<&LastEdit>) -> Self {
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
                        if let Some(comment) =
                            old.comment().filter(|comment| text.ends_with(comment))
                        {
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

    /// As [`disabled`](Self::disabled), but a file that does not name `warm` stays as it is.
    pub fn without_warm(&self, edit: Option<&LastEdit>) -> Self {
        if self.names_warm() {
            self.disabled(edit)
        } else {
            self.clone()
        }
    }

    pub fn names_warm(&self) -> bool {
        self.lines.iter().any(Line::names_warm)
    }

    /// Whether the two differ only in layout and comments.
    pub fn asks_the_same(&self, other: &Self) -> bool {
        super::DATABASES
            .iter()
            .all(|database| self.line(database) == other.line(database))
    }

    /// The lines that only `self` has, with `-`, then those that only `new` has, with `+`.
    pub fn changes_to(&self, new: &Self) -> Vec<String> {
        let only = |sign, these: &Self, those: &Self| -> Vec<String> {
            let trimmed =
                |line: &Line| String::from_utf8_lossy(line.text.trim_ascii_end()).into_owned();
            let those: Vec<_> = those.lines.iter().map(trimmed).collect();
            let own = these
                .lines
                .iter()
                .map(trimmed)
                .filter(|line| !those.contains(line));
            own.map(|line| format!("{sign} {line}")).collect()
        };
        [only('-', self, new), only('+', new, self)].concat()
    }

    fn last_line(&self, database: &str) -> Option<&Line> {
        self.lines
            .iter()
            .rfind(|line| line.database == Some(database))
    }

    /// The services without what the admin took for a comment.
    fn intended(&self, database: &str) -> Vec<Service> {
        without_comment(self.services(database))
    }

    fn set(&mut self, database: &str, services: &[Service]) {
        match self
            .lines
            .iter()
            .rposition(|line| line.database == Some(database))
        {
            Some(index) if self.lines[index].services.as_deref() == Some(services) => {}
            Some(index) => {
                let old = &self.lines[index];
                let new = [old.comment(), Some(old.with_services(services))];
                self.lines.splice(
                    index..=index,
                    new.iter().flatten().map(|text| Line::parse(text)),
                );
            }
            None => {
                let is_account_line =
                    |line: &Line| matches!(line.database, Some("passwd" | "group" | "shadow"));
                let index = self.lines.iter().rposition(is_account_line);
                // It is aligned as its neighbour is.
                let column =
                    index.map_or(0, |index| self.lines[index].label().len().saturating_sub(1));
                let text = format!(
                    "{:column$} {}\n",
                    format!("{database}:"),
                    services::join(services)
                );
                self.lines.insert(
                    index.map_or(self.lines.len(), |index| index + 1),
                    Line::parse(text.as_bytes()),
                );
            }
        }
    }
}

impl Line {
    /// Also on a line that is malformed.
    fn names_warm(&self) -> bool {
        let text = String::from_utf8_lossy(&self.text);
        let mut words = text
            .split('#')
            .next()
            .unwrap_or_default()
            .split(|c| is_space(c) || ":[]".contains(c));
        self.database.is_some() && words.any(|word| word == WARM)
    }

    /// All that stands before the first service.
    fn label(&self) -> String {
        let text = String::from_utf8_lossy(&self.text);
        let text = text.trim_end_matches(['\r', '\n']);
        let services = text
            .trim_start_matches(is_space)
            .trim_start_matches(self.database.unwrap_or_default());
        text[..text.len()
            - services
                .trim_start_matches(|letter| is_space(letter) || letter == ':')
                .len()]
            .to_owned()
    }

    /// A comment in mid-line, as a line of its own. glibc takes its words for services where it is.
    fn comment(&self) -> Option<Vec<u8>> {
        let start = self.text.iter().position(|&byte| byte == b'#')?;
        Some([self.text[start..].trim_ascii_end(), b"\n"].concat())
    }

    fn with_services(&self, services: &[Service]) -> Vec<u8> {
        let end = if self.text.ends_with(b"\r\n") {
            "\r\n"
        } else {
            "\n"
        };
        let label = self.label();
        let gap = if label.ends_with(|letter| is_space(letter) || letter == ':') {
            ""
        } else {
            " "
        };
        format!("{label}{gap}{}{end}", services::join(services)).into_bytes()
    }
}

fn without_comment(mut services: Vec<Service>) -> Vec<Service> {
    if let Some(index) = services
        .iter()
        .position(|service| service.name.contains('#'))
    {
        services.truncate(index + 1);
        let last = services
            .pop()
            .and_then(|last| Some(Service::new(last.name.split_once('#')?.0)));
        services.extend(last.filter(|last| !last.name.is_empty()));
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
    let files = services
        .iter()
        .rposition(|service| matches!(service.name.as_str(), "files" | "compat"));
    let index = files
        .map(|files| files + 1)
        .or(first_network)
        .unwrap_or(services.len());
    for earlier in &mut services[..index] {
        earlier.set_action(Status::NotFound, Action::Continue);
    }
    let mut warm = Service::new(WARM);
    let kept: Vec<Service> = network
        .iter()
        .filter(|service| keeps(service))
        .cloned()
        .collect();
    if !kept.is_empty() {
        services.splice(index..index, kept);
    } else if let Some(replaced) = network.last().filter(|_| first_network == Some(index)) {
        // What followed the old service is reached, or merged, as before.
        warm = replaced.clone();
        warm.name = WARM.to_owned();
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
    let mut removed = edit
        .map(|edit| edit.before.intended(database))
        .unwrap_or_default();
    let kept = edit
        .map(|edit| edit.after.intended(database))
        .unwrap_or_default();
    removed.retain(|old| {
        position(&services, &old.name).is_none() && position(&kept, &old.name).is_none()
    });
    let mut restored = Vec::new();
    for service in services {
        if service.name == WARM {
            restored.append(&mut removed)
        } else {
            restored.push(service)
        }
    }
    // With no line glibc has a default; with an empty one, nothing resolves.
    let rest = if restored.is_empty() {
        Vec::new()
    } else {
        line.with_services(&restored)
    };
    [line.comment().unwrap_or_default(), rest].concat()
}
