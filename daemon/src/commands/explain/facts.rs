//! Gathers what this node knows of one user or group, for `nsswarm explain`.

use std::fs;
use std::time::Duration;

use nsswarm_admin::client;
use nsswarm_core::payload::Payload;
use nsswarm_core::provenance::Provenance;
use nsswarm_core::report::{Report, Role};
use nsswarm_core::text::printable;
use nsswarm_host::access;
use nsswarm_host::files;
use nsswarm_proto::login::{Refusal, Rule, Verdict};
use nsswarm_proto::message::Request;
use nsswarm_proto::record::Record;
use nsswarm_proto::{Key, Section, Table};
use serde::Serialize;

/// The daemon reads all of its entries, and may ask the source.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default, Serialize)]
pub struct Explanation {
    pub name: String,
    /// "user" or "group".
    pub kind: &'static str,
    /// Whether a lookup of the name gets the directory's entry.
    pub served: bool,
    /// Why it does not.
    pub why_not: Option<String>,
    /// The passwd line, or the group line without its members.
    pub entry: Option<String>,
    pub origin: Option<String>,
    pub groups: Vec<Membership>,
    pub members: Vec<String>,
    pub login: Option<Login>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct Membership {
    pub name: Option<String>,
    pub gid: u32,
    pub primary: bool,
    /// The groups from the one that lists the user up to this one. It is empty where that is not known.
    pub path: Vec<String>,
}

#[derive(Serialize)]
pub struct Login {
    pub admitted: bool,
    /// The rule behind the verdict.
    pub reason: String,
}

pub fn explain(name: &[u8], is_group: bool) -> anyhow::Result<Explanation> {
    let snapshot = client::snapshot()?;
    let report = client::report().unwrap_or_default();
    let (kind, table, local_file) = if is_group {
        ("group", Table::Groups, "/etc/group")
    } else {
        ("user", Table::Users, "/etc/passwd")
    };
    let mut explanation = Explanation {
        name: printable(name),
        kind,
        ..Explanation::default()
    };
    let provenance = provenance(name, is_group, &report).unwrap_or_else(|note| {
        explanation.notes.push(note);
        Provenance::default()
    });
    explanation.origin.clone_from(&provenance.origin);
    explanation.notes.extend(
        provenance
            .skipped
            .iter()
            .map(|skipped| format!("skipped {skipped}")),
    );
    if let Some(id) = report.pinned.as_ref().or(report.pinned_by_head.as_ref()) {
        explanation.notes.push(format!(
            "edition {id:.12} is pinned, so the directory may say otherwise by now"
        ));
    }

    let record = snapshot.find(table, Key::Name(name));
    match record {
        Some(group) if is_group => explanation.describe_group(group)?,
        Some(user) => explanation.describe_user(user, &snapshot, &provenance, &report)?,
        None => {
            explanation.why_not = Some(
                provenance
                    .absence
                    .unwrap_or_else(|| "the edition being served has no such name".into()),
            )
        }
    }
    explanation.served = record.is_some();
    let local_lines = fs::read(local_file).unwrap_or_default();
    if local_field(&local_lines, 0, name).is_some() {
        let directory = match explanation.why_not.take() {
            Some(absence) => {
                format!("a local account in {local_file} answers; as for the directory, {absence}")
            }
            None => {
                format!("it is shadowed by a local account in {local_file}, which answers first")
            }
        };
        explanation.why_not = Some(directory);
        explanation.served = false;
        explanation.login = None;
    } else if let Some(record) = record
        && let Some(owner) = local_field(&local_lines, 2, record.id().to_string().as_bytes())
    {
        let id = record.id();
        explanation.notes.push(format!(
            "{local_file} gives the id {id} to {owner}, whom a lookup by number finds"
        ));
    }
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
        self.entry = Some(format!(
            "{name}:{password}:{}:{}:{gecos}:{home}:{shell}",
            user.uid, user.gid
        ));

        let mut gids = vec![user.gid];
        if let Some(list) = snapshot.find(Table::Members, Key::Name(record.name())) {
            gids.extend(list.gids().filter(|&gid| gid != user.gid));
        }
        for &gid in &gids {
            self.groups.push(Membership {
                name: snapshot
                    .find(Table::Groups, Key::Id(gid))
                    .map(|group| printable(group.name())),
                gid,
                primary: gid == user.gid,
                path: provenance.paths.get(&gid).cloned().unwrap_or_default(),
            });
        }

        let mut rules = rules_in(snapshot);
        let own_rules = files::read(access::path()).ok().flatten();
        rules.extend(own_rules.iter().flat_map(rules_in));
        let subject = Subject {
            record,
            gids: &gids,
            snapshot,
        };
        self.login = Some(match access::verdict(snapshot.snapshot(), record.name()) {
            Verdict::Refused(Refusal::Blocked) if !report.blocked.contains(&name) => Login {
                admitted: false,
                reason: "the user is blocked on the head; `nsswarm unblock` there lifts that"
                    .into(),
            },
            Verdict::Refused(refusal) => Login {
                admitted: false,
                reason: subject.why_refused(refusal, &rules),
            },
            Verdict::Admitted | Verdict::Unknown => Login {
                admitted: true,
                reason: subject.why_admitted(&rules),
            },
        });
        Ok(())
    }
}

fn rules_in(payload: &Payload) -> Vec<Rule<'_>> {
    payload
        .records(Section::Access)
        .filter_map(|record| Rule::read(record).ok())
        .collect()
}

/// A user whose verdict is known, to be matched against single rules.
struct Subject<'a> {
    record: Record<'a>,
    gids: &'a [u32],
    snapshot: &'a Payload,
}

impl Subject<'_> {
    fn is_called(&self, name: &[u8]) -> bool {
        let found = self.snapshot.find(Table::Users, Key::Name(name));
        found.is_some_and(|found| found.name() == self.record.name())
    }

    fn is_in(&self, group: &[u8]) -> bool {
        let found = self.snapshot.find(Table::Groups, Key::Name(group));
        found.is_some_and(|found| self.gids.contains(&found.id()))
    }

    fn why_admitted(&self, rules: &[Rule]) -> String {
        for rule in rules {
            match *rule {
                Rule::AllowUser(name) if self.is_called(name) => {
                    return "the user is in allow_users under [access]".into();
                }
                Rule::AllowGroup(name) if self.is_in(name) => {
                    return format!(
                        "the user is in {}, a group of allow_groups under [access]",
                        printable(name)
                    );
                }
                _ => {}
            }
        }
        "no rule or flag bars the user".into()
    }

    fn why_refused(&self, refusal: Refusal, rules: &[Rule]) -> String {
        for rule in rules {
            match (refusal, *rule) {
                (Refusal::DeniedGroup, Rule::DenyGroup(name)) if self.is_in(name) => {
                    return format!("{}: {}", refusal.reason(), printable(name));
                }
                (Refusal::FilteredOut, Rule::Filter(filter)) => {
                    return format!("{}: {}", refusal.reason(), printable(filter));
                }
                (Refusal::Blocked, _) => {
                    return format!("{}; `nsswarm unblock` lifts that", refusal.reason());
                }
                _ => {}
            }
        }
        refusal.reason().into()
    }
}
