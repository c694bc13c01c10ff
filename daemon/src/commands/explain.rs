//! `nsswarm explain`: what this node knows of one user or group.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;
use std::time::Duration;

use nsswarm_admin::client;
use nsswarm_core::text::printable;
use nsswarm_core::{Payload, Provenance, Report, Role};
use nsswarm_host::{access, files};
use nsswarm_proto::login::{Refusal, Rule, Verdict};
use nsswarm_proto::message::Request;
use nsswarm_proto::record::Record;
use nsswarm_proto::{Key, Section, Table};
use serde::Serialize;

/// The daemon reads all of its entries, and may ask the source.
const PATIENCE: Duration = Duration::from_secs(30);

/// Show where a user's entry came from, the path to each group and the verdict at login, or why the
/// name is not served
///
/// Exits 0 if the directory's entry is served under the name, else 1.
#[derive(clap::Args)]
pub(super) struct Args {
    name: OsString,
    /// The name is a group's
    #[arg(long)]
    group: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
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
    groups: Vec<Membership>,
    members: Vec<String>,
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

#[derive(Serialize)]
struct Login {
    admitted: bool,
    /// The rule behind the verdict.
    reason: String,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let explanation = explain(args.name.as_bytes(), args.group)?;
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
    match &explanation.login {
        Some(login) if login.admitted => say!("login       admitted: {}", login.reason),
        Some(login) => say!("login       refused: {}", login.reason),
        None => {}
    }
    Ok(super::say_each("note        ", &explanation.notes)?)
}

fn explain(name: &[u8], is_group: bool) -> anyhow::Result<Explanation> {
    let snapshot = client::snapshot()?;
    let report = client::report().unwrap_or_default();
    let (kind, table, local_file) = if is_group {
        ("group", Table::Groups, "/etc/group")
    } else {
        ("user", Table::Users, "/etc/passwd")
    };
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
        notes,
        ..Explanation::default()
    };

    let record = snapshot.find(table, Key::Name(name));
    let absence = provenance.absence.as_deref();
    let absence = absence.unwrap_or("the edition being served has no such name");
    match record {
        Some(group) if is_group => explanation.describe_group(group)?,
        Some(user) => explanation.describe_user(user, &snapshot, &provenance, &report)?,
        None => explanation.why_not = Some(absence.into()),
    }
    let local_lines = fs::read(local_file).unwrap_or_default();
    if local_field(&local_lines, 0, name).is_some() {
        let account = format!("a local account in {local_file}");
        explanation.why_not = Some(match record {
            Some(_) => format!("it is shadowed by {account}, which answers first"),
            None => format!("{account} answers; as for the directory, {absence}"),
        });
        explanation.login = None;
    } else if let Some(id) = record.map(|record| record.id().to_string())
        && let Some(owner) = local_field(&local_lines, 2, id.as_bytes())
    {
        let note =
            format!("{local_file} gives the id {id} to {owner}, whom a lookup by number finds");
        explanation.notes.push(note);
    }
    explanation.served = explanation.why_not.is_none();
    Ok(explanation)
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

/// The name on the first line of a passwd or group file that has `value` in the field at `place`.
fn local_field(lines: &[u8], place: usize, value: &[u8]) -> Option<String> {
    for line in lines.split(|&byte| byte == b'\n') {
        let fields = Vec::from_iter(line.split(|&byte| byte == b':'));
        if fields.len() > 2 && fields[place] == value {
            return Some(printable(fields[0]));
        }
    }
    None
}

impl Explanation {
    fn describe_group(&mut self, record: Record) -> anyhow::Result<()> {
        let group = record.group()?;
        self.entry = Some(format!("{}:*:{}", printable(record.name()), group.gid));
        for member in group.members() {
            self.members.push(printable(record.string(member?)));
        }
        Ok(())
    }

    fn describe_user(
        &mut self,
        record: Record,
        snapshot: &Payload,
        provenance: &Provenance,
        report: &Report,
    ) -> anyhow::Result<()> {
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

        let refusal = match access::verdict(snapshot.snapshot(), record.name()) {
            Verdict::Refused(refusal) => Some(refusal),
            Verdict::Admitted | Verdict::Unknown => None,
        };
        let reason = match refusal {
            Some(Refusal::Blocked) if !report.blocked.contains(&name) => {
                "the user is blocked on the head; `nsswarm unblock` there lifts that".into()
            }
            _ => login_reason(refusal, record, &gids, snapshot),
        };
        let admitted = refusal.is_none();
        self.login = Some(Login { admitted, reason });
        Ok(())
    }
}

/// The rule, the snapshot's or this node's own, by which a user is refused or admitted.
fn login_reason(refusal: Option<Refusal>, user: Record, gids: &[u32], data: &Payload) -> String {
    let find = |table, name: &[u8]| data.find(table, Key::Name(name));
    let is_called = |name| find(Table::Users, name).is_some_and(|one| one.name() == user.name());
    let is_in = |name| find(Table::Groups, name).is_some_and(|group| gids.contains(&group.id()));
    let reason = refusal.map_or("no rule or flag bars the user", |refusal| refusal.reason());

    let own_rules = files::read(access::path()).ok().flatten();
    let payloads = [data].into_iter().chain(&own_rules);
    for record in payloads.flat_map(|payload| payload.records(Section::Access)) {
        let Ok(rule) = Rule::read(record) else {
            continue;
        };
        return match (refusal, rule) {
            (None, Rule::AllowUser(name)) if is_called(name) => {
                "the user is in allow_users under [access]".into()
            }
            (None, Rule::AllowGroup(name)) if is_in(name) => {
                let name = printable(name);
                format!("the user is in {name}, a group of allow_groups under [access]")
            }
            (Some(Refusal::DeniedGroup), Rule::DenyGroup(name)) if is_in(name) => {
                format!("{reason}: {}", printable(name))
            }
            (Some(Refusal::FilteredOut), Rule::Filter(filter)) => {
                format!("{reason}: {}", printable(filter))
            }
            (Some(Refusal::Blocked), _) => format!("{reason}; `nsswarm unblock` lifts that"),
            _ => continue,
        };
    }
    reason.into()
}
