//! Makes one sudoers file of the directories' sudo rules, which `kinds::sudo` has normalised.
//!
//! Each rule is read twice. Its grants (`Effect::Allow`) get the narrowest reading that sssd or
//! sudo's own LDAP client gives it, and its denials (`Effect::Deny`) the widest. So a rule that
//! cannot be written exactly never grants more than it did.

mod accounts;
mod file;
mod groups;
mod hosts;
mod names;
mod options;
mod reading;
pub(crate) mod rule;
mod run_as;
mod source;
mod syntax;
mod users;
mod watch;

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use nsswarm_proto::{Section, Table};

use self::accounts::Accounts;
use self::file::File;
pub(crate) use self::reading::faults;
use self::rule::{Class, Rule, Subject, split_negation};
use self::users::UserLists;
use self::watch::Watch;
use crate::access::{Effect, Facts, Host};
use crate::blocks::Blocks;
use crate::delta::Delta;
use crate::edition::{Edition, Sidecar};
use crate::payload::Payload;

const HEADER: &str = "# The directory's sudo rules. nsswarm writes this file again at each change.";
const MOST_WARNINGS: usize = 10;

/// What the file depends on, besides the edition.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub host: &'a Host,
    /// As `domainname` prints it, or `None` where that says "(none)". Netgroups depend on it.
    pub nis_domain: Option<&'a str>,
    pub blocks: &'a Blocks,
    /// The name and the uid of each line of /etc/passwd.
    pub local_users: &'a [(Vec<u8>, u32)],
    /// The name and the gid of each line of /etc/group.
    pub local_groups: &'a [(Vec<u8>, u32)],
    /// In seconds since 1970.
    pub now: u64,
}

/// A sudoers file. It holds until `valid_until`, until `is_outdated_by` says otherwise, or until
/// anything in the `Node` but the time changes.
#[derive(Clone, Debug, Default)]
pub struct Sudoers {
    pub text: String,
    /// What was withheld on this node, and why.
    pub warnings: Vec<String>,
    /// Why no rule of some source grants anything, with the cure.
    pub fault: Option<String>,
    /// When the text may change by itself, in seconds since 1970.
    pub valid_until: Option<u64>,
    /// `None` if no rule is for this host.
    watch: Option<Watch>,
}

impl Sudoers {
    /// Whether a step from `old` to `new` may change the file. The file must hold for `old`. The
    /// cost follows the size of the delta.
    pub fn is_outdated_by(&self, old: &Edition, new: &Edition, delta: &Delta) -> bool {
        let rules = |edition: &Edition| edition.sidecar(Sidecar::Sudo).map(|it| it.id);
        rules(old) != rules(new)
            || self
                .watch
                .as_ref()
                .is_some_and(|it| it.is_touched(old, new, delta))
    }

    fn empty(warning: Option<&str>, watch: Option<Watch>) -> Self {
        Self {
            text: format!("{HEADER}\n"),
            warnings: warning.into_iter().map(String::from).collect(),
            fault: None,
            valid_until: None,
            watch,
        }
    }
}

/// The file for one node. It grants nothing if the edition has no sudo rules.
pub fn sudoers(edition: &Edition, node: &Node) -> Sudoers {
    let Some(sidecar) = edition.sidecar(Sidecar::Sudo) else {
        let warning =
            "the accounts come with no sudo rules; add [sudo] to the head's configuration";
        return Sudoers::empty(Some(warning), None);
    };
    let records: Option<Vec<Rule>> = sidecar.records(Section::Sudo).map(Rule::read).collect();
    let Some((records, facts)) = records.zip(Facts::of(edition)) else {
        let warning = "the sudo rules are in a form that this release cannot read, so none is in \
                       force; give the head and this node the same release";
        return Sudoers::empty(Some(warning), Some(Watch::default()));
    };
    let context = Context::new(&records, &edition.snapshot, *node);
    let is_for_host = |rule: &&Rule| match rule.class {
        Class::Rule => context.hosts(rule, Effect::Deny).is_some(),
        class => class == Class::Defaults,
    };
    let rules = Vec::from_iter(records.iter().filter(is_for_host));
    if rules.is_empty() {
        let warning = "no source has a sudo rule; check base, or bases under [source.sudo], and what the bind may read";
        return Sudoers::empty(records.is_empty().then_some(warning), None);
    }
    let accounts = Accounts::new(facts, *node, &records, &rules);
    let mut file = File {
        context: &context,
        accounts: &accounts,
        lists: UserLists::new(&context, &accounts),
        lines: Vec::new(),
        sudoers: Sudoers::default(),
    };
    let mut by_source: BTreeMap<&str, Vec<&Rule>> = BTreeMap::new();
    for rule in &rules {
        by_source.entry(rule.source()).or_default().push(rule);
    }
    for (source, rules) in by_source {
        file.add_source(source, &rules);
    }
    // No denial above binds a blocked user, who must not gain by that.
    if let Some(blocked) = file.lists.blocked() {
        file.lines
            .extend(["# Blocked".into(), format!("{blocked} {}", file::NOTHING)]);
    }
    let mut watch = context.watch(&rules, &accounts);
    watch.sources = file.lists.listed_sources;
    let mut sudoers = file.sudoers;
    sudoers.text = [vec![HEADER.into()], file.lists.aliases, file.lines]
        .concat()
        .join("\n")
        + "\n";
    sudoers.watch = Some(watch);
    if sudoers.warnings.len() > MOST_WARNINGS {
        let more = sudoers.warnings.drain(MOST_WARNINGS..).count();
        sudoers
            .warnings
            .push(format!("the sudo rules have {more} more such faults"));
    }
    sudoers
}

fn opposite(effect: Effect) -> Effect {
    match effect {
        Effect::Allow => Effect::Deny,
        Effect::Deny => Effect::Allow,
    }
}

/// The node, and the netgroups and host groups that the rules name.
struct Context<'a> {
    node: Node<'a>,
    snapshot: &'a Payload,
    /// By class, source and name.
    groups: HashMap<(Class, &'a str, &'a str), &'a Rule>,
    /// The sources whose defaults narrow what a netgroup matches.
    narrows_netgroups: HashSet<&'a str>,
}

impl<'a> Context<'a> {
    fn new(records: &'a [Rule], snapshot: &'a Payload, node: Node<'a>) -> Self {
        let mut context = Self {
            node,
            snapshot,
            groups: HashMap::default(),
            narrows_netgroups: HashSet::default(),
        };
        for record in records {
            for name in record.values(rule::NAME) {
                context
                    .groups
                    .insert((record.class, record.source(), name), record);
            }
            let narrows = |option| ["netgroup_tuple", "!use_netgroups"].contains(&option);
            if record.class == Class::Defaults && record.values(rule::OPTIONS).any(narrows) {
                context.narrows_netgroups.insert(record.source());
            }
        }
        context
    }

    fn group<'s>(&'s self, class: Class, rule: &'s Rule, name: &'s str) -> Option<&'s Rule> {
        self.groups.get(&(class, rule.source(), name)).copied()
    }

    /// The host and the user of each member of a netgroup that counts in the node's NIS domain.
    /// `None` if the rule's source has no such netgroup.
    fn triples<'s>(
        &'s self,
        rule: &'s Rule,
        name: &'s str,
    ) -> Option<impl Iterator<Item = (&'s str, &'s str)>> {
        let triples = self
            .group(Class::Netgroup, rule, name)?
            .values(rule::TRIPLES);
        Some(triples.filter_map(|triple| {
            let (host, rest) = triple.split_once(',')?;
            let (user, domain) = rest.split_once(',')?;
            let is_own = |own: &str| domain.is_empty() || own.eq_ignore_ascii_case(domain);
            self.node
                .nis_domain
                .is_none_or(is_own)
                .then_some((host, user))
        }))
    }

    /// A netgroup that is served, though the rule's source lacks it, is one that the guard or a pin
    /// keeps, or another source's. A shadowed one is not what sudo finds by that name.
    fn may_grant_by_netgroup(&self, rule: &Rule, name: &str) -> bool {
        let is_served = || {
            self.snapshot
                .named(Table::Netgroups, name.as_bytes())
                .is_some()
        };
        let is_found = |own: &Rule| own.values(rule::FLAGS).all(|flag| flag != rule::SHADOWED);
        let own = self.group(Class::Netgroup, rule, name);
        !self.narrows_netgroups.contains(rule.source())
            && own.map_or_else(|| !is_served(), is_found)
    }

    fn watch(&self, rules: &[&Rule], accounts: &Accounts) -> Watch {
        let mut watch = Watch::default();
        watch.gids.extend(accounts.holders.keys());
        for source in accounts.sources.values() {
            watch.has_member_lists |= source.has_private_groups;
            for name in source.user_gids.keys() {
                watch.add_name(name);
            }
        }
        let local = self
            .node
            .local_users
            .iter()
            .map(|(name, uid)| (&name[..], Some(*uid)));
        for (name, uid) in local.chain(self.node.blocks.iter().flat_map(|it| it.identities())) {
            watch.add_name(name);
            watch.uids.extend(uid);
        }
        for rule in rules {
            let fields = [
                rule::USERS,
                rule::HOSTS,
                rule::RUN_AS_USERS,
                rule::RUN_AS_GROUPS,
            ];
            for value in fields.into_iter().flat_map(|field| rule.values(field)) {
                let names = match Subject::of(split_negation(value).1) {
                    Subject::Name(name) | Subject::Group(name) => vec![name],
                    Subject::Netgroup(name) => {
                        let triples = self.triples(rule, name).into_iter().flatten();
                        triples.map(|(_, user)| user).chain([name]).collect()
                    }
                    Subject::Id(uid) => {
                        watch.uids.insert(uid);
                        continue;
                    }
                    _ => continue,
                };
                for name in names {
                    watch.add_name(name);
                    watch.add_name(rule.served_name(name));
                }
            }
        }
        watch
    }
}

#[cfg(test)]
mod tests;
