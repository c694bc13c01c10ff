//! The overrides of `sss_override`. They are in no configuration file, only in sssd's cache.

use std::fs;
use std::io::ErrorKind::NotFound;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use nsswarm_core::config::{Config, DEFAULT_SOURCE, SITE_FOLDER};
use nsswarm_core::text::printable;
use toml_edit::{DocumentMut, Item, Table, Value};

use super::{Imported, NewConfig, Note};

const PROGRAM: &str = "sss_override";
/// The end of the DN of each override in a cache.
const IN_CACHE: &str = ",cn=LOCAL,cn=views,cn=sysdb";
/// A name that no directory user can have.
const NEVER_SERVED: &str = "root";
const HEADING: &str = "# What sss_override held when `nsswarm init` ran.\n";

/// The file that takes them.
pub fn path() -> String {
    format!("{SITE_FOLDER}/sss-overrides.toml")
}

/// One of the two things that can be overridden.
struct Kind {
    /// The subcommand that writes a line for each, with colons between its fields.
    export: &'static str,
    /// Our table for them.
    table: &'static str,
    /// Our key for each field after the original name.
    keys: &'static [&'static str],
}

const USERS: &str = "overrides";
const GROUPS: &str = "group_overrides";
const CERTIFICATE: &str = "certificate";
const KINDS: [Kind; 2] = [
    Kind {
        export: "user-export",
        table: USERS,
        keys: &["name", "uid", "gid", "gecos", "home", "shell", CERTIFICATE],
    },
    Kind {
        export: "group-export",
        table: GROUPS,
        keys: &["name", "gid"],
    },
];

/// The exports of users and of groups.
#[derive(Default)]
pub(crate) struct Exports(pub(super) [Vec<u8>; 2]);

impl Exports {
    /// Those of this host, if any of these domains has an override and they can be read.
    pub(crate) fn of_domains(domains: &[String]) -> Self {
        let has_any = domains.iter().any(|it| are_in_cache(it).unwrap_or(false));
        match has_any {
            true => Self::read().unwrap_or_default(),
            false => Self::default(),
        }
    }

    fn read() -> Result<Self> {
        let [users, groups] = &KINDS;
        Ok(Self([export(users)?, export(groups)?]))
    }

    /// Each account of a domain that has an override for `key`, with the value.
    fn values(&self, table: &str, domain: &str, key: &str) -> Vec<[String; 2]> {
        let mut found = Vec::new();
        for (kind, export) in KINDS.iter().zip(&self.0).filter(|it| it.0.table == table) {
            for (name, owner, values) in lines(export).filter_map(|line| parse(kind, line)) {
                let value = kind.keys.iter().zip(values).find(|(own, _)| **own == key);
                if let Some((_, value)) = value.filter(|(_, value)| !value.is_empty())
                    && owner.eq_ignore_ascii_case(domain)
                {
                    found.push([name.to_owned(), value]);
                }
            }
        }
        found
    }

    /// Notes what the overrides mean for the lists of a domain. sssd's lists go by the directory's
    /// names and gids, where ours go by those that are served.
    pub(super) fn relate_to_lists(&self, new: &mut NewConfig) {
        let Some(domain) = new.domain.clone() else {
            return;
        };
        new.access.renamed_groups = self.values(GROUPS, &domain, "name");
        let listed = [
            new.list("access.allow_groups"),
            new.list("access.deny_groups"),
        ]
        .concat();
        let mut renumbered = self.values(GROUPS, &domain, "gid");
        renumbered.retain(|[group, _]| listed.iter().any(|name| is_name_of(name, group)));
        if !listed.is_empty() {
            renumbered.extend(self.values(USERS, &domain, "gid"));
        }
        if let Some([name, _]) = renumbered.first() {
            let limit = format!(
                "{name} has another gid, and only sssd's lists go by the directory's primary groups; \
                 once `nsswarm verify` finds no login that differs, delete such overrides from sssd"
            );
            new.note(Note::Access, PROGRAM, limit);
        }
    }

    /// Takes the names that only overrides gave out of the allow lists. sssd admits nobody by them.
    fn drop_new_names(&self, new: &mut NewConfig) {
        let Ok(config) = Config::parse(&new.render("/password")) else {
            return;
        };
        let domain = new.domain.clone().unwrap_or_default();
        let is_form_of = |listed: &str, name: &str| {
            let listed = config.accounts.folded(listed.as_bytes()).into_owned();
            config
                .accounts
                .lookup_names(name.as_bytes())
                .contains(&listed)
        };
        let mut has_dropped = false;
        for (key, table) in [("allow_users", USERS), ("allow_groups", GROUPS)] {
            let path = format!("access.{key}");
            let mut list = Vec::from_iter(new.list(&path).into_iter().map(String::from));
            for [old_name, new_name] in self.values(table, &domain, "name") {
                let is_new =
                    |it: &mut String| is_form_of(it, &new_name) && !is_form_of(it, &old_name);
                for listed in list.extract_if(.., is_new) {
                    let change = format!(
                        "{listed} is left out, since it is what {PROGRAM} calls {old_name}, and sssd's \
                         lists do not go by that; add {old_name} to {path} if it should be admitted"
                    );
                    new.note(Note::Remark, format!("simple_{key}"), change);
                    has_dropped = true;
                }
            }
            if new.has(&path) {
                new.set(&path, Value::from_iter(list));
            }
        }
        let is_empty = |key| new.list(key).is_empty();
        if has_dropped && is_empty("access.allow_users") && is_empty("access.allow_groups") {
            new.set_list("access.allow_users", vec![NEVER_SERVED.into()]);
            let change = "no name is left in the allow lists, and empty lists would admit everybody; \
                access.allow_users has only root, so that no directory user may log in";
            new.note(Note::Remark, "access_provider simple", change);
        }
    }

    /// Has the lists name each renamed account by domain too, since the plain old name may find an
    /// account of another one.
    fn qualify_renamed(&self, new: &mut NewConfig) {
        let domain = new.domain.clone().unwrap_or_default();
        for (key, table) in [
            ("access.allow_users", USERS),
            ("access.deny_users", USERS),
            ("access.allow_groups", GROUPS),
            ("access.deny_groups", GROUPS),
        ] {
            let mut list = Vec::from_iter(new.list(key).into_iter().map(String::from));
            for [name, _] in self.values(table, &domain, "name") {
                let qualified = format!("{name}@{domain}");
                if list.contains(&name) && !list.contains(&qualified) {
                    list.push(qualified);
                }
            }
            new.set_list(key, list);
        }
    }

    /// Each overridden user, as `name@domain`.
    pub(crate) fn users(&self) -> impl Iterator<Item = &[u8]> {
        let [users, _groups] = &self.0;
        lines(users).filter_map(|line| line.split(|&byte| byte == b':').next())
    }
}

/// Whether a name in a list may be that of this account, whatever its case, spaces and domain.
pub(super) fn is_name_of(listed: &str, account: &str) -> bool {
    let letters = |name: &str| {
        name.to_lowercase()
            .replace(|it: char| !it.is_alphanumeric(), "")
    };
    let mut parts = listed.split(['@', '\\']);
    parts.any(|part| letters(part) == letters(account))
}

fn lines(export: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = export.split(|&byte| byte == b'\n');
    lines.filter(|line| !line.is_empty())
}

fn export(kind: &Kind) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    let file = folder.path().join(kind.export);
    let path = std::env::var("PATH").unwrap_or("/usr/bin".into());
    let status = Command::new(PROGRAM)
        .arg(kind.export)
        .arg(&file)
        .env("PATH", format!("{path}:/usr/sbin"))
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status()
        .with_context(|| format!("cannot run {PROGRAM}"))?;
    ensure!(status.success(), "`{PROGRAM} {}` fails", kind.export);
    Ok(fs::read(file)?)
}

/// Whether sssd's cache of a domain shows any override.
fn are_in_cache(domain: &str) -> std::io::Result<bool> {
    match fs::read(format!("/var/lib/sss/db/cache_{domain}.ldb")) {
        Ok(cache) => Ok(memchr::memmem::find(&cache, IN_CACHE.as_bytes()).is_some()),
        Err(error) if error.kind() == NotFound => Ok(false),
        Err(error) => Err(error),
    }
}

impl Imported {
    /// The text of the file at [`path`], if this host's sssd has overrides in the imported domains.
    pub fn import_overrides(&mut self) -> Option<String> {
        let mut has_any = false;
        for new in &mut self.sources {
            match new.domain.as_deref().map(are_in_cache) {
                Some(Ok(is_found)) => has_any |= is_found,
                Some(Err(_)) => {
                    let doubt = "only root can see whether sssd's cache holds overrides; \
                        run `nsswarm init` as root to carry them over";
                    new.note(Note::Remark, PROGRAM, doubt);
                }
                None => {}
            }
        }
        if !has_any {
            return None;
        }
        match Exports::read() {
            Ok(exports) => self.add_overrides(&exports),
            Err(error) => {
                let loss = format!(
                    "sssd's cache holds overrides, which would be lost ({error:#}); \
                     install sssd-tools, and run `nsswarm init --force`"
                );
                for new in &mut self.sources {
                    new.note(Note::Ids, PROGRAM, &loss);
                }
                None
            }
        }
    }

    pub(super) fn add_overrides(&mut self, exports: &Exports) -> Option<String> {
        let mut document = DocumentMut::new();
        for (kind, export) in KINDS.iter().zip(&exports.0) {
            let mut tables = Table::new();
            tables.set_implicit(true);
            for line in lines(export) {
                self.add_override(kind, line, &mut tables);
            }
            tables.sort_values();
            document[kind.table] = Item::Table(tables);
        }
        let text = document.to_string();
        if text.is_empty() {
            return None;
        }
        let upkeep = format!("its overrides are now in {}; make changes there", path());
        let has_several = self.sources.len() > 1;
        for new in &mut self.sources {
            new.note(Note::Remark, PROGRAM, &upkeep);
            exports.drop_new_names(new);
            exports.relate_to_lists(new);
            if has_several {
                exports.qualify_renamed(new);
            }
        }
        Some(format!("{HEADING}\n{text}"))
    }

    fn add_override(&mut self, kind: &Kind, line: &[u8], tables: &mut Table) {
        let Some((name, domain, values)) = parse(kind, line) else {
            let loss = format!(
                "`{PROGRAM} {}` wrote a line that cannot be read ({}); add that override to {} by hand",
                kind.export,
                printable(&line[..line.len().min(60)]),
                path()
            );
            return self.sources[0].note(Note::Ids, PROGRAM, loss);
        };
        let is_owner = |new: &NewConfig| {
            let own = new.domain.as_ref();
            own.is_some_and(|own| own.eq_ignore_ascii_case(domain))
        };
        let Some(place) = self.sources.iter().position(is_owner) else {
            return;
        };
        let source = self.name_of(&self.sources[place]);
        let new = &mut self.sources[place];
        let mut table = Table::new();
        for (&key, value) in kind.keys.iter().zip(values) {
            match (key, value.parse::<u32>()) {
                _ if value.is_empty() => {}
                // sssd takes this for "no change".
                ("uid" | "gid", Ok(0)) => {}
                ("uid" | "gid", Ok(id)) => table[key] = toml_edit::value(i64::from(id)),
                (CERTIFICATE, _) => {
                    let loss = format!(
                        "the certificate of {name} is not carried over; \
                         if it serves as an SSH key, add that key as ssh_keys in {}",
                        path()
                    );
                    new.note(Note::Lost, PROGRAM, loss);
                }
                _ => table[key] = toml_edit::value(value),
            }
        }
        if table.is_empty() {
            return;
        }
        // Two domains may have the name, and a table's name must be unique.
        let key = match tables.contains_key(name) {
            true => format!("{name}@{}", new.domain.as_deref().unwrap_or(domain)),
            false => name.to_owned(),
        };
        table["source"] = toml_edit::value(source.unwrap_or(DEFAULT_SOURCE.into()));
        tables[&key] = Item::Table(table);
    }
}

/// The original name in a line of an export, its domain, and a value for each of the kind's keys.
fn parse<'a>(kind: &Kind, line: &'a [u8]) -> Option<(&'a str, &'a str, Vec<String>)> {
    let (original, rest) = str::from_utf8(line).ok()?.split_once(':')?;
    let (name, domain) = original.rsplit_once('@')?;
    let mut values = Vec::from_iter(rest.split(':').map(String::from));
    let extra = values.len().checked_sub(kind.keys.len())?;
    if extra > 0 {
        // The export does not escape a colon in gecos, which is served as a space.
        let start = kind.keys.iter().position(|key| *key == "gecos")?;
        let gecos = values[start..=start + extra].join(" ");
        values.splice(start..=start + extra, [gecos]);
    }
    for (key, value) in kind.keys.iter().zip(&values) {
        if matches!(*key, "uid" | "gid") && !value.is_empty() {
            value.parse::<u32>().ok()?;
        }
    }
    Some((name, domain, values))
}
