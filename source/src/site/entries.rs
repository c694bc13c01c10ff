//! From the files of the cluster's own accounts to entries.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use nsswarm_core::Fetched;
use nsswarm_core::config::Config;
use nsswarm_core::config::site::SiteFile;
use nsswarm_core::entries::{Body, Entry, Group, Login, Override, Target, User};
use nsswarm_core::text::{is_same_name, printable};
use nsswarm_host::local_accounts::{self, GROUP, PASSWD};

const KEYS_UNSERVED: &str = "the cluster's own files have SSH keys, which are not served; set ssh_keys = true under [accounts]";

pub(super) struct Collector<'c> {
    config: &'c Config,
    users: Namespace,
    groups: Namespace,
    fetched: Fetched,
}

/// The users, or the groups.
struct Namespace {
    id_kind: &'static str,
    local_file: &'static str,
    /// The accounts of that file.
    locals: Vec<(Vec<u8>, u32)>,
    /// Where each name and each id was defined.
    defined: BTreeMap<String, String>,
}

/// One table of a file, such as `[users.robot]`.
struct Definition {
    key: String,
    line: usize,
    origin: String,
}

impl Namespace {
    fn new(id_kind: &'static str, local_file: &'static str) -> Self {
        Self {
            id_kind,
            local_file,
            locals: local_accounts::read(local_file),
            defined: BTreeMap::new(),
        }
    }

    fn define(&mut self, name: &str, id: u32, at: &Definition) -> Result<()> {
        for claim in [format!("the name {name}"), format!("{} {id}", self.id_kind)] {
            if let Some(earlier) = self.defined.insert(claim.clone(), at.origin.clone()) {
                bail!(
                    "line {}: {claim} is given in {earlier} too; change or remove one",
                    at.line
                );
            }
        }
        Ok(())
    }

    /// Why no account may have this name or id here. That does not break the file: a package may add
    /// a local account at any time.
    fn local_clash(&self, name: Option<&str>, id: Option<u32>) -> Option<String> {
        let is_named = |local: &[u8]| name.is_some_and(|name| is_same_name(local, name.as_bytes()));
        let (local, _) = self
            .locals
            .iter()
            .find(|(local, own)| is_named(local) || Some(*own) == id)?;
        let what = if is_named(local) {
            "name"
        } else {
            self.id_kind
        };
        let (local, file) = (printable(local), self.local_file);
        Some(format!(
            "it has the {what} of the local account {local} in {file}; choose another"
        ))
    }
}

impl<'c> Collector<'c> {
    pub(super) fn new(config: &'c Config) -> Self {
        Self {
            config,
            users: Namespace::new("uid", PASSWD),
            groups: Namespace::new("gid", GROUP),
            fetched: Fetched::default(),
        }
    }

    /// An error begins with the number of the line at fault.
    pub(super) fn add(&mut self, path: &Path, file: &SiteFile) -> Result<()> {
        let at = |table, name: &str| {
            let (path, line) = (path.display(), file.line(table, name));
            // Overrides apply in the order of their keys, and so of their files.
            let key = format!("{table} {path} {name}");
            Definition {
                key,
                line,
                origin: format!("{path}, line {line}: {table}.{name}"),
            }
        };
        for (name, user) in &file.users {
            let at = at("users", name);
            self.users.define(name, user.uid, &at)?;
            let [uid, gid] = [user.uid, user.gid].map(|id| id.to_string());
            let body = Body::User(User {
                name: name.as_bytes(),
                uid: uid.as_bytes(),
                gid: gid.as_bytes(),
                gecos: user.gecos.as_bytes(),
                home: bytes(&user.home),
                shell: bytes(&user.shell),
                login: Login {
                    expires: user.expires,
                    ..Login::default()
                },
                ssh_keys: self.keys(&user.ssh_keys),
                subid_start: user.subid_start,
                // These are a directory's means of limiting its own users.
                hosts: vec![b"*"],
                services: vec![b"*"],
                ..User::default()
            });
            self.push(
                &at,
                body,
                self.users.local_clash(Some(name), Some(user.uid)),
            )?;
        }
        for (name, group) in &file.groups {
            let at = at("groups", name);
            let mut clash = None;
            if let Some(gid) = group.gid {
                self.groups.define(name, gid, &at)?;
                clash = self.groups.local_clash(Some(name), group.gid);
            }
            let gid = text(group.gid);
            let body = Body::Group(Group {
                name: name.as_bytes(),
                gid: bytes(&gid),
                members: list(&group.members),
                member_groups: list(&group.member_groups),
                ..Group::default()
            });
            self.push(&at, body, clash)?;
        }
        for (name, change) in &file.overrides {
            let at = at("overrides", name);
            let [uid, gid] = [change.uid, change.gid].map(text);
            let body = Body::Override(Override {
                target: self.target(name, change.source.as_deref(), &at)?,
                is_of_group: false,
                name: bytes(&change.name),
                uid: bytes(&uid),
                gid: bytes(&gid),
                gecos: bytes(&change.gecos),
                home: bytes(&change.home),
                shell: bytes(&change.shell),
                ssh_keys: self.keys(&change.ssh_keys),
                subid_start: change.subid_start,
            });
            self.push(
                &at,
                body,
                self.users.local_clash(change.name.as_deref(), change.uid),
            )?;
        }
        for (name, change) in &file.group_overrides {
            let at = at("group_overrides", name);
            let gid = text(change.gid);
            let body = Body::Override(Override {
                target: self.target(name, change.source.as_deref(), &at)?,
                is_of_group: true,
                name: bytes(&change.name),
                gid: bytes(&gid),
                ..Override::default()
            });
            self.push(
                &at,
                body,
                self.groups.local_clash(change.name.as_deref(), change.gid),
            )?;
        }
        Ok(())
    }

    pub(super) fn finish(self) -> Fetched {
        self.fetched
    }

    fn keys<'k>(&mut self, keys: &'k [String]) -> Vec<&'k [u8]> {
        if !keys.is_empty() && !self.config.accounts.ssh_keys {
            self.fetched.warnings = vec![KEYS_UNSERVED.into()];
        }
        list(keys)
    }

    fn target<'t>(
        &self,
        name: &'t str,
        source: Option<&'t str>,
        at: &Definition,
    ) -> Result<Target<'t>> {
        let mut directories = self.config.directories();
        ensure!(
            source.is_none_or(|name| directories.any(|it| it.name == name)),
            "line {}: source is the name of no source in the configuration; correct it, or leave it out",
            at.line
        );
        Ok(Target::Name(name.as_bytes(), source))
    }

    /// With a `fault`, the entry is only reported.
    fn push(&mut self, at: &Definition, body: Body, fault: Option<String>) -> Result<()> {
        Ok(self.fetched.push(&Entry {
            key: at.key.as_bytes(),
            origin: at.origin.as_bytes(),
            normalised_dn: b"",
            rank: 0,
            version: 0,
            body: fault.as_deref().map_or(body, Body::Unusable),
        })?)
    }
}

fn text(id: Option<u32>) -> Option<String> {
    id.map(|id| id.to_string())
}

fn bytes(text: &Option<String>) -> Option<&[u8]> {
    text.as_deref().map(str::as_bytes)
}

fn list(texts: &[String]) -> Vec<&[u8]> {
    texts.iter().map(String::as_bytes).collect()
}
