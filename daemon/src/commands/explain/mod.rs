//! `nsswarm explain`: what this node knows of one user or group.

mod login;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;
use std::time::Duration;

use nsswarm_admin::client;
use nsswarm_admin::pam::{Stacks, old_modules};
use nsswarm_core::access::{Host, allows_no_login};
use nsswarm_core::config::DEFAULT_SOURCE;
use nsswarm_core::text::{is_same_name, printable};
use nsswarm_core::{Edition, Payload, Provenance, Report, Role, Sidecar};
use nsswarm_host::local_accounts::{self, GROUP, PASSWD};
use nsswarm_host::wiring;
use nsswarm_proto::login::SSHD;
use nsswarm_proto::message::Request;
use nsswarm_proto::record::Record;
use nsswarm_proto::{Key, Section, Table};
use serde::Serialize;

use self::login::{Login, Question};
use crate::outputs::live;

/// The daemon reads all of its entries, and may ask the source.
const PATIENCE: Duration = Duration::from_secs(30);

/// Show where a user's entry came from, the path to each group and the verdict at login, or why the
/// name is not served
///
/// Exits 0 if the directory's entry is served under the name, else 1. Only root sees why a login is
/// refused.
#[derive(clap::Args)]
pub(super) struct Args {
    /// A name, or a uid or gid
    name: OsString,
    /// Give the verdict for this host, by the rules of the head
    #[arg(long, conflicts_with = "group", value_parser = one_host)]
    host: Option<String>,
    /// Give the verdict for this PAM service
    #[arg(long, default_value = SSHD, conflicts_with = "group")]
    service: String,
    /// The name is a group's
    #[arg(long)]
    group: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

fn one_host(text: &str) -> Result<String, &'static str> {
    let fault = "give the name of one host, and no list or pattern";
    Host::is_name(text).then(|| text.into()).ok_or(fault)
}

#[derive(Default, Serialize)]
struct Explanation {
    name: String,
    /// "user" or "group".
    kind: &'static str,
    /// Whether a lookup of the name gets the directory's entry.
    served: bool,
    /// Why it does not.
    why_not: Option<String>,
    /// The passwd line, or the group line without its members.
    entry: Option<String>,
    origin: Option<String>,
    source: Option<String>,
    /// Where each field came from.
    fields: BTreeMap<String, String>,
    groups: Vec<Membership>,
    members: Vec<String>,
    /// The users whose primary group it is.
    primary_members: Vec<String>,
    /// How many SSH keys the user has, where those are served.
    ssh_keys: Option<usize>,
    login: Option<Login>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Membership {
    name: Option<String>,
    gid: u32,
    primary: bool,
    /// The groups from the one that lists the user up to this one. It is empty where that is not
    /// known.
    path: Vec<String>,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let explanation = explain(&args)?;
    if args.json {
        super::say_json(&explanation)?;
    } else {
        print(&explanation)?;
    }
    Ok(ExitCode::from(u8::from(!explanation.served)))
}

fn print(explanation: &Explanation) -> anyhow::Result<()> {
    say!("{:11} {}", explanation.kind, explanation.name);
    if let Some(cause) = &explanation.why_not {
        say!("not served  {cause}");
    }
    if let Some(entry) = &explanation.entry {
        say!("entry       {entry}");
    }
    if let Some(origin) = &explanation.origin {
        say!("origin      {origin}");
    }
    if let Some(source) = explanation
        .source
        .as_ref()
        .filter(|it| *it != DEFAULT_SOURCE)
    {
        say!("source      {source}");
    }
    for (field, origin) in &explanation.fields {
        if Some(origin) != explanation.origin.as_ref() {
            say!("field       {}: from {origin}", field.replace('_', " "));
        }
    }
    for group in &explanation.groups {
        let name = group.name.as_deref().unwrap_or("no such group");
        let how = match group.path.as_slice() {
            _ if group.primary => ": the primary group".into(),
            [] => String::new(),
            path => format!(": {} -> {}", explanation.name, path.join(" -> ")),
        };
        say!("group       {name} ({}){how}", group.gid);
    }
    if !explanation.members.is_empty() {
        say!("members     {}", explanation.members.join(", "));
    }
    if !explanation.primary_members.is_empty() {
        say!("primary for {}", explanation.primary_members.join(", "));
    }
    match explanation.ssh_keys {
        Some(0) => say!("ssh keys    none, so no key from the directory lets the user in"),
        Some(count) => say!("ssh keys    {count}"),
        None => {}
    }
    if let Some(login) = &explanation.login {
        let verdict = if login.admitted {
            "admitted"
        } else {
            "refused"
        };
        for reason in &login.reasons {
            say!("login       {verdict}: {reason}");
        }
        say!(
            "judged for  {} on {}",
            printable(&login.service),
            printable(&login.host)
        );
    }
    Ok(super::say_each("note        ", &explanation.notes)?)
}

fn explain(args: &Args) -> anyhow::Result<Explanation> {
    let (edition, note) = match live::read_served() {
        Ok((edition, note)) => (edition, Some(note)),
        Err(_) => (client::edition()?, None),
    };
    let snapshot = &*edition.snapshot;
    let report = client::report().unwrap_or_default();
    let is_group = args.group;
    let (kind, table, local_file) = match is_group {
        true => ("group", Table::Groups, GROUP),
        false => ("user", Table::Users, PASSWD),
    };
    let mut name = args.name.as_bytes();
    if snapshot.named(table, name).is_none()
        && let Some(id) = args.name.to_str().and_then(|text| text.parse().ok())
        && let Some(owner) = snapshot.find(table, Key::Id(id))
    {
        name = owner.name();
    }
    let mut notes = Vec::new();
    let provenance = provenance(name, is_group, &report).unwrap_or_else(|note| {
        notes.push(note);
        Provenance::default()
    });
    for skipped in &provenance.skipped {
        notes.push(format!("skipped {skipped}"));
    }
    if let Some(id) = report.pinned.as_ref().or(report.pinned_by_head.as_ref()) {
        let note = format!("edition {id:.12} is pinned, so the directory may say otherwise by now");
        notes.push(note);
    }
    let mut explanation = Explanation {
        name: printable(name),
        kind,
        origin: provenance.origin.clone(),
        source: provenance.source.clone(),
        fields: provenance.fields.clone(),
        notes,
        ..Explanation::default()
    };

    let record = snapshot.find(table, Key::Name(name));
    let absence = near_miss(name, table, snapshot).or(provenance.absence.clone());
    let absence = absence.unwrap_or("the edition being served has no such name".into());
    match record {
        Some(group) if is_group => explanation.describe_group(group, snapshot)?,
        Some(user) => explanation.describe_user(user, &edition, &provenance)?,
        None => explanation.why_not = Some(absence.clone()),
    }
    if !is_group {
        let question = Question {
            user: name,
            host: args.host.as_deref(),
            service: &args.service,
        };
        explanation.login = login::explain(&question, &edition, note.as_ref())?;
        if args.host.is_some() {
            let note = "another host may also have rules, blocks and local accounts of its own";
            explanation.notes.push(note.into());
        } else if !wiring::has_pam_module()
            && explanation.login.as_ref().is_some_and(|it| !it.admitted)
        {
            let note = "this node's PAM stacks lack pam_warm.so, so nothing enforces the refusal";
            explanation.notes.push(note.into());
        } else if explanation.login.as_ref().is_some_and(|it| it.admitted) {
            explanation.notes.extend(old_module_notes());
        }
    }
    let locals = local_accounts::read(local_file);
    if locals.iter().any(|(own, _)| own == name) {
        let account = format!("a local account in {local_file}");
        explanation.why_not = Some(match record {
            Some(_) => format!("it is shadowed by {account}, which answers first"),
            None => format!("{account} answers; as for the directory, {absence}"),
        });
        explanation.login.take_if(|_| args.host.is_none());
    } else if let Some((owner, id)) = locals
        .iter()
        .find(|(_, id)| record.is_some_and(|it| it.id() == *id))
    {
        let owner = printable(owner);
        let note =
            format!("{local_file} gives the id {id} to {owner}, whom a lookup by number finds");
        explanation.notes.push(note);
    }
    explanation.served = explanation.why_not.is_none();
    Ok(explanation)
}

/// What may still refuse a user whom our module admits.
fn old_module_notes() -> Vec<String> {
    let stacks = Stacks::load().unwrap_or_default();
    let mut notes = Vec::new();
    for (_, module) in old_modules::deciding(&stacks) {
        notes.push(format!(
            "{module} also decides on this node, and may refuse"
        ));
    }
    notes.extend(old_modules::lock_outs(&stacks));
    notes
}

/// The error is a note on what is missing, and where to get it.
fn provenance(name: &[u8], group: bool, report: &Report) -> Result<Provenance, String> {
    const WHAT: &str = "the entry's origin, the paths to its groups, or why a name is left out";
    if report.role == Role::Node {
        return Err(format!(
            "this node has only its head's bundle; run `nsswarm explain` on the head for {WHAT}"
        ));
    }
    let answer = client::ask(Request::Explain { name, group }, PATIENCE);
    let answer = answer.and_then(|(_, json)| Ok(serde_json::from_slice(&json)?));
    answer.map_err(|error| format!("only the daemon knows {WHAT}, and {error:#}"))
}

/// What was likely meant by a name that is not served.
fn near_miss(name: &[u8], table: Table, snapshot: &Payload) -> Option<String> {
    if snapshot.named(table, name).is_some() {
        return None;
    }
    if let Some(other) = snapshot
        .records(table)
        .find(|it| is_same_name(it.name(), name))
    {
        let other = printable(other.name());
        return Some(format!(
            "the name is served as {other}, and letter case counts"
        ));
    }
    let (other_table, cause) = match table {
        Table::Groups => (Table::Users, "it is a user's name; leave out --group"),
        _ => (Table::Groups, "it is a group's name; add --group"),
    };
    snapshot.named(other_table, name).map(|_| cause.into())
}

impl Explanation {
    fn describe_group(&mut self, record: Record, snapshot: &Payload) -> anyhow::Result<()> {
        let group = record.group()?;
        self.entry = Some(format!("{}:*:{}", printable(record.name()), group.gid));
        for member in group.members() {
            self.members.push(printable(record.string(member?)));
        }
        for user in snapshot.records(Table::Users) {
            if user.user()?.gid == group.gid {
                self.primary_members.push(printable(user.name()));
            }
        }
        Ok(())
    }

    fn describe_user(
        &mut self,
        record: Record,
        edition: &Edition,
        provenance: &Provenance,
    ) -> anyhow::Result<()> {
        let snapshot = &edition.snapshot;
        let user = record.user()?;
        let [name, password, gecos, home, shell] =
            [0, user.password, user.gecos, user.home, user.shell]
                .map(|start| printable(record.string(start)));
        let ids = format!("{}:{}", user.uid, user.gid);
        self.entry = Some(format!("{name}:{password}:{ids}:{gecos}:{home}:{shell}"));

        let mut gids = vec![user.gid];
        if let Some(list) = snapshot.find(Table::Members, Key::Name(record.name())) {
            gids.extend(list.gids().filter(|&gid| gid != user.gid));
        }
        for &gid in &gids {
            let group = snapshot.find(Table::Groups, Key::Id(gid));
            self.groups.push(Membership {
                name: group.map(|group| printable(group.name())),
                gid,
                primary: gid == user.gid,
                path: provenance.paths.get(&gid).cloned().unwrap_or_default(),
            });
        }

        self.ssh_keys = edition.sidecar(Sidecar::SshKeys).map(|keys| {
            let lines = keys.named(Section::SshKeys, record.name());
            lines.map_or(0, |it| {
                it.extra().iter().filter(|&&byte| byte == b'\n').count()
            })
        });
        if allows_no_login(record.string(user.shell)) {
            self.notes
                .push(format!("the shell {shell} ends any session at once"));
        }
        Ok(())
    }
}
