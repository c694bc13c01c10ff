//! A delta in an admin's terms: who was added, removed or changed.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::access::LoginChanges;
use crate::delta::{Delta, Pair};
use crate::edition::Edition;
use crate::kinds::fields::{self, Detail, FieldReader};
use crate::kinds::{KINDS, Shown};
use crate::text::printable;

/// A summary names this many of the accounts.
const MOST_NAMED: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    User,
    Group,
    Netgroup,
    Map,
    Host,
    HbacRule,
    SudoRule,
    SubidRange,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Added,
    Removed,
    Changed,
}

/// What happened to one user, group, netgroup or automount map.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub action: Action,
    pub kind: Subject,
    pub name: String,
    pub details: Vec<Detail>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Changes {
    /// One line, such as "2900 users changed (uid): ana, bob, cat and 2897 more".
    pub summary: String,
    pub count: usize,
    /// The first of them, by kind and name.
    pub listed: Vec<Change>,
}

/// How many subjects of one kind met one action, and in which fields.
#[derive(Default)]
struct Tally {
    count: usize,
    fields: BTreeSet<String>,
}

impl Changes {
    /// Counts every change in the `delta` from `old` to `new` and among `logins`, and lists
    /// `most_listed` of them.
    pub fn of(
        delta: &Delta,
        old: &Edition,
        new: &Edition,
        logins: &LoginChanges,
        most_listed: usize,
    ) -> Self {
        let mut touched: BTreeMap<_, (Action, Vec<(FieldReader, Pair)>)> = BTreeMap::new();
        for kind in KINDS {
            let (subject, read, is_main) = match kind.shown {
                Shown::Never => continue,
                Shown::Main(subject, read) => (subject, read, true),
                Shown::OfUser(read) => (Subject::User, read, false),
            };
            for (name, pair) in delta.pairs(kind.sidecar, kind.part) {
                let untouched = (Action::Changed, Vec::new());
                let (action, pairs) = touched.entry((subject, name)).or_insert(untouched);
                match (pair.old, pair.new) {
                    (None, _) if is_main => *action = Action::Added,
                    (_, None) if is_main => *action = Action::Removed,
                    _ => {}
                }
                pairs.push((read, pair));
            }
        }
        for name in logins.details.keys() {
            touched
                .entry((Subject::User, name))
                .or_insert((Action::Changed, Vec::new()));
        }

        let mut changes = Self::default();
        let mut tallies: BTreeMap<_, Tally> = BTreeMap::new();
        let mut names = Vec::new();
        for ((kind, name), (action, pairs)) in touched {
            let mut details = Vec::new();
            for (read, pair) in pairs {
                let before = pair.old.and_then(|record| read(record, &old.snapshot));
                let after = pair.new.and_then(|record| read(record, &new.snapshot));
                let before = before.unwrap_or_default();
                details.extend(fields::compare(&before, &after.unwrap_or_default()));
            }
            if kind == Subject::User {
                details.extend(logins.details.get(name).into_iter().flatten().cloned());
            }
            if action == Action::Changed && details.is_empty() {
                continue;
            }
            let tally = tallies.entry((kind, action)).or_default();
            tally.count += 1;
            if action == Action::Changed {
                let fields = details.iter().map(|detail| detail.field().into());
                tally.fields.extend(fields);
            }
            if names.len() < MOST_NAMED {
                names.push(printable(name));
            }
            changes.count += 1;
            if changes.listed.len() < most_listed {
                changes.listed.push(Change {
                    action,
                    kind,
                    name: printable(name),
                    details,
                });
            }
        }
        changes.summary = summary(&tallies, &names, changes.count);
        changes
    }
}

fn summary(tallies: &BTreeMap<(Subject, Action), Tally>, names: &[String], count: usize) -> String {
    if count == 0 {
        return "only aliases, access lists or the order changed".into();
    }
    let mut clauses = Vec::new();
    for ((subject, action), tally) in tallies {
        let plural = if tally.count == 1 { "" } else { "s" };
        let mut clause = format!("{} {subject}{plural} {action}", tally.count);
        if !tally.fields.is_empty() {
            let fields = Vec::from_iter(tally.fields.iter().cloned());
            clause += &format!(" ({})", fields.join(", "));
        }
        clauses.push(clause);
    }
    let mut line = format!("{}: {}", clauses.join(", "), names.join(", "));
    if count > names.len() {
        line += &format!(" and {} more", count - names.len());
    }
    line
}

impl Change {
    /// Leaves out the lists, which may be long.
    pub(crate) fn keep_brief(&mut self) {
        self.details
            .retain(|detail| matches!(detail, Detail::Value { .. }));
    }
}

impl fmt::Display for Change {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} {} {}", self.action, self.kind, self.name)?;
        let mut separator = ":";
        for detail in &self.details {
            write!(out, "{separator} {detail}")?;
            separator = ";";
        }
        Ok(())
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(out)
    }
}

impl fmt::Display for Action {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(out)
    }
}
