//! Puts the lines of one source in order. In sudoers, the last line that matches decides.

use std::cmp::Ordering;

use super::accounts::Accounts;
use super::options::Options;
use super::reading::{Reading, default_fault};
use super::rule::{Class, HOST_GROUPS, HOSTS, IPA_HOSTS, OPTIONS, Rule, USERS};
use super::users::{MOST_ITEMS, UserLists, Users};
use super::{Context, Sudoers};
use crate::access::Effect;
use crate::clock::date;

/// After a user list, this takes away all that earlier lines grant.
pub(super) const NOTHING: &str = "ALL = (ALL : ALL) !ALL";
const IGNORE_LOCAL: &str = "ignore_local_sudoers";

pub(super) struct File<'a> {
    pub context: &'a Context<'a>,
    pub accounts: &'a Accounts<'a>,
    pub lists: UserLists<'a>,
    pub lines: Vec<String>,
    /// It has the warnings and the time so far.
    pub sudoers: Sudoers,
}

/// Some commands of a rule, which are all granted or all denied.
struct Step<'r> {
    reading: &'r Reading<'r>,
    effect: Effect,
    commands: &'r [String],
    users: Option<Users>,
    /// Whether it stands with the rule's denials, after all the grants of their order.
    is_last: bool,
}

impl Step<'_> {
    /// Within one order, the stricter comes later.
    fn cmp(&self, other: &Self) -> Ordering {
        let order = |step: &Self| match step.is_last {
            true => step.reading.denial_order,
            false => step.reading.grant_order,
        };
        let strictness = |step: &Self| (step.is_last, step.reading.strictness());
        let by_order = order(self).total_cmp(&order(other));
        by_order.then_with(|| strictness(self).cmp(&strictness(other)))
    }
}

impl File<'_> {
    /// `rules` are all of one source, and may be for this host.
    pub(super) fn add_source(&mut self, source: &str, rules: &[&Rule]) {
        let may_grant = self.add_defaults(source, rules);
        let rules = rules.iter().filter(|rule| rule.class == Class::Rule);
        let readings = Vec::from_iter(rules.map(|rule| Reading::of(rule)));
        let mut steps = Vec::new();
        for reading in &readings {
            self.warn_of(reading);
            let mut add = |effect, commands, users, is_last| {
                steps.push(Step {
                    reading,
                    effect,
                    commands,
                    users,
                    is_last,
                });
            };
            if self.is_in_force(reading) && may_grant {
                if !reading.withheld.is_empty() {
                    let users = self.who_would_escape(reading, &readings, f64::le);
                    add(
                        Effect::Deny,
                        &reading.withheld,
                        users,
                        reading.granted.is_empty(),
                    );
                }
                // Between rules of one order, either may decide in the directory too.
                if self.is_narrowed(reading.rule)
                    && !reading.granted.is_empty()
                    && let Some(users) = self.who_would_escape(reading, &readings, f64::lt)
                {
                    self.sudoers.warnings.push(format!(
        "sudo rule {}: it cannot grant to all whom it names, and a laxer rule would decide for those, so they are denied its commands; see \"Names and ids\" in sudo.md",
        reading.rule.name
    ));
                    add(Effect::Deny, &reading.granted, Some(users), false);
                }
                let users = self.lists.users(reading.rule, Effect::Allow);
                add(Effect::Allow, &reading.granted, users, false);
            }
            // By default, sudo's own LDAP client heeds no times, so denials hold at any time.
            let users = self.lists.users(reading.rule, Effect::Deny);
            add(Effect::Deny, &reading.denied, users, true);
        }
        steps.retain(|step| !step.commands.is_empty());
        steps.sort_by(Step::cmp);
        for step in &steps {
            self.add_step(step);
        }
    }

    fn warn_of(&mut self, reading: &Reading) {
        let rule = reading.rule;
        let mut faults = reading.faults.clone();
        for name in rule.values(USERS).filter_map(|it| it.strip_prefix('+')) {
            if self.context.triples(rule, name).is_none() && !reading.granted.is_empty() {
                faults.push(format!(
                    "its directory gives no netgroup {name}, so that is granted nothing; let nsswarm \
                     fetch it, or name a group"
                ));
            }
        }
        for fault in faults {
            self.sudoers
                .warnings
                .push(format!("sudo rule {}: {fault}", rule.name));
        }
    }

    /// False if a default cannot be written, so that nothing may be granted.
    fn add_defaults(&mut self, source: &str, rules: &[&Rule]) -> bool {
        let (mut sure, mut doubtful) = (Vec::new(), Vec::new());
        for rule in rules.iter().filter(|rule| rule.class == Class::Defaults) {
            let names_hosts = [HOSTS, IPA_HOSTS, HOST_GROUPS]
                .iter()
                .any(|it| rule.has(it));
            let hosts = self.context.hosts(rule, Effect::Allow);
            match !names_hosts || hosts.is_some_and(|hosts| hosts == "ALL") {
                true => sure.extend(rule.values(OPTIONS)),
                false => doubtful.extend(rule.values(OPTIONS)),
            }
        }
        let ignores_local = [&sure, &doubtful]
            .iter()
            .any(|it| it.contains(&IGNORE_LOCAL));
        for options in [&mut sure, &mut doubtful] {
            options.retain(|option| *option != IGNORE_LOCAL);
        }
        let options = Options::of_defaults(&sure, &doubtful);
        for option in &options.unwritable {
            let fault = format!("sudo: {}", default_fault(option));
            match self.sudoers.fault {
                None => self.sudoers.fault = Some(fault),
                Some(_) => self.sudoers.warnings.push(fault),
            }
        }
        if (ignores_local || !options.written.is_empty())
            && let Some(users) = self.lists.text(source, &Users::everybody())
        {
            for option in &options.written {
                self.lines.push(format!("Defaults:{users} {option}"));
            }
            if ignores_local {
                self.lines.push(format!("{users} {NOTHING}"));
            }
        }
        options.unwritable.is_empty()
    }

    /// Whether the rule grants now. Notes when that next changes.
    fn is_in_force(&mut self, reading: &Reading) -> bool {
        let now = self.context.node.now;
        let (start, last) = reading.period;
        let end = last.map(|last| last.saturating_add(1));
        let changes = [Some(start), end]
            .into_iter()
            .flatten()
            .filter(|&time| time > now);
        self.sudoers.valid_until = changes.chain(self.sudoers.valid_until).min();
        start <= now && end.is_none_or(|end| now < end)
    }

    /// Whether the rule's grants leave out a user, this host or a target that it may be for.
    fn is_narrowed(&mut self, rule: &Rule) -> bool {
        let hosts = |effect| self.context.hosts(rule, effect);
        self.lists.leaves_out_users(rule)
            || hosts(Effect::Allow) != hosts(Effect::Deny)
            || self.accounts.leaves_out_targets(rule)
    }

    /// The users who, without some of the rule's grants, could get the same from a lower rule with
    /// fewer restrictions. They must be denied. `is_lower` compares the two orders.
    fn who_would_escape(
        &mut self,
        reading: &Reading,
        all: &[Reading],
        is_lower: fn(&f64, &f64) -> bool,
    ) -> Option<Users> {
        let users = self.lists.users(reading.rule, Effect::Deny)?;
        let own = &reading.options;
        // Any earlier line of sudoers may lack such a restriction.
        if !own.unwritable.is_empty() || own.strictness.contains(&1) {
            return Some(users);
        }
        let is_laxer = |other: &&Reading| {
            let mut levels = other.options.strictness.iter().zip(own.strictness);
            is_lower(&other.grant_order, &reading.denial_order)
                && levels.any(|(theirs, own)| *theirs < own)
        };
        let laxer = all.iter().filter(is_laxer);
        let granted =
            Vec::from_iter(laxer.filter_map(|it| self.lists.users(it.rule, Effect::Allow)));
        match Users::listed_in(&granted) {
            Some(uids) if uids.is_empty() => None,
            Some(uids) => self.lists.among(users, &uids),
            None => Some(users),
        }
    }

    fn add_step(&mut self, step: &Step) {
        let Step {
            reading, effect, ..
        } = *step;
        let rule = reading.rule;
        let targets = self.accounts.run_as(rule, effect);
        let Some(hosts) = self
            .context
            .hosts(rule, effect)
            .filter(|_| !targets.is_empty())
        else {
            return;
        };
        let Some(users) = step
            .users
            .as_ref()
            .and_then(|users| self.lists.text(rule.source(), users))
        else {
            return;
        };
        let mut settings = Vec::new();
        let mut sign = "!";
        if effect == Effect::Allow {
            sign = "";
            // With this, the grant ends even if nsswarm is not running.
            settings.extend(reading.period.1.and_then(not_after));
            settings.extend(reading.options.written.iter().cloned());
        }
        self.lines.push(reading.comment());
        for target in &targets {
            for commands in step.commands.chunks(MOST_ITEMS) {
                let commands = Vec::from_iter(commands.iter().map(|it| signed(sign, it)));
                let mut words = vec![users.clone(), hosts.clone(), "=".into()];
                words.extend(target.iter().chain(&settings).cloned());
                words.push(commands.join(", "));
                self.lines.push(words.join(" "));
            }
        }
    }
}

/// The sign stands between a digest and its command.
fn signed(sign: &str, command: &str) -> String {
    match command
        .split_once(' ')
        .filter(|_| command.starts_with("sha"))
    {
        Some((digest, command)) => format!("{digest} {sign}{command}"),
        None => format!("{sign}{command}"),
    }
}

/// `None` for a time so far off that sudo may not read it.
fn not_after(time: u64) -> Option<String> {
    const YEAR_9999: u64 = 253_370_764_800;
    (time < YEAR_9999).then(|| format!("NOTAFTER={}", date(time).replace(['-', ':', 'T'], "")))
}
