//! Reads a rule's commands, options, order and times: what is the same on every node.

use super::options::Options;
use super::rule::{
    COMMANDS, Class, HOSTS, OPTIONS, RUN_AS_GROUPS, RUN_AS_USERS, Rule, Subject, USERS, is_odd_uid,
    split_negation,
};
use super::syntax::Command;
use super::{hosts, syntax};

pub(super) struct Reading<'r> {
    pub rule: &'r Rule,
    pub options: Options<'r>,
    /// The commands, as the file has them.
    pub granted: Vec<String>,
    pub denied: Vec<String>,
    /// What the rule grants in the directory and not in the file, or more than that.
    pub withheld: Vec<String>,
    /// Where its grants and its denials stand.
    pub grant_order: f64,
    pub denial_order: f64,
    /// The first and the last second of its grants.
    pub period: (u64, Option<u64>),
    /// Each way in which the file is stricter than the rule, with the cure.
    pub faults: Vec<String>,
}

impl<'r> Reading<'r> {
    pub(super) fn of(rule: &'r Rule) -> Self {
        let (grant_order, denial_order) = rule.orders().unwrap_or((f64::MAX, f64::MAX));
        let mut reading = Self {
            rule,
            options: Options::of_rule(rule),
            granted: Vec::new(),
            denied: Vec::new(),
            withheld: Vec::new(),
            grant_order,
            denial_order,
            period: rule.period().unwrap_or((0, None)),
            faults: Vec::new(),
        };
        for value in rule.values(COMMANDS) {
            reading.add_command(value);
        }
        let mut obstacles = Vec::new();
        for option in &reading.options.unwritable {
            obstacles.push(format!(
                "a sudoers file cannot give one rule the option {option}, so it grants nothing; \
                 move that to cn=defaults, or remove it"
            ));
        }
        if rule.orders().is_none() {
            obstacles.push("its sudoOrder is no number, so it grants nothing; correct that".into());
        }
        if rule.period().is_none() {
            obstacles.push(
                "a time in it cannot be read, so it grants nothing; write it as 20300131235959Z"
                    .into(),
            );
        }
        if !obstacles.is_empty() {
            reading.withheld.append(&mut reading.granted);
            reading.faults.extend(obstacles);
        }
        reading.check_lists();
        reading
    }

    fn add_command(&mut self, value: &str) {
        let (is_negated, value) = split_negation(value);
        match (Command::of(value), is_negated) {
            (Command::Exact(text), false) => self.granted.push(text),
            (Command::Exact(text), true) => self.denied.push(text),
            (Command::Wider(text), false) => {
                self.faults.push(format!(
                    "a sudoers file cannot hold the command {value}, so that is not granted; write it more plainly"
                ));
                self.withheld.push(text);
            }
            (Command::Wider(text), true) => {
                self.faults.push(format!(
                    "a sudoers file cannot hold the command !{value}, so {text} is denied; write it more plainly"
                ));
                self.denied.push(text);
            }
            (Command::Nothing, _) => {
                self.faults.push(format!(
                    "the command {value} matches nothing; give its full path"
                ));
            }
        }
    }

    fn check_lists(&mut self) {
        let rule = self.rule;
        for value in [USERS, RUN_AS_USERS, RUN_AS_GROUPS]
            .into_iter()
            .flat_map(|it| rule.values(it))
        {
            if Subject::of(split_negation(value).1) == Subject::Unreadable {
                self.faults.push(format!(
                    "{value} names no user or group, and is read at its strictest; correct it"
                ));
            }
        }
        if self.granted.is_empty() {
            return;
        }
        for value in rule
            .values(USERS)
            .filter(|it| matches!(Subject::of(it), Subject::Gid(_)))
        {
            self.faults.push(format!(
                "as with sssd, {value} is granted nothing; give the group's name"
            ));
        }
        for value in rule.values(USERS).filter(|it| is_odd_uid(it)) {
            self.faults.push(format!(
                "as with sssd, {value} is granted nothing; write the uid with no sign or leading zero"
            ));
        }
        for value in rule
            .values(HOSTS)
            .filter(|it| !it.starts_with(['!', '+']) && hosts::is_pattern(it))
        {
            self.faults.push(format!(
                "as with sssd, the pattern {value} grants on no host; list the hosts, or give a netgroup"
            ));
        }
    }

    /// Of two grants that tie, the one with the greater value is the stricter.
    pub(super) fn strictness(&self) -> impl Ord + use<> {
        let mut levels = self.options.strictness;
        // `ALL` lets the user set the environment, unless a tag forbids that.
        if levels[Options::SETENV] == 0 && self.granted.iter().any(|it| it == "ALL") {
            levels[Options::SETENV] = -1;
        }
        levels
    }

    /// The comment before the rule's lines.
    pub(super) fn comment(&self) -> String {
        format!("# Rule {}", syntax::remark(&self.rule.name))
    }
}

pub(super) fn default_fault(option: &str) -> String {
    format!(
        "the default {option} is faulty, contradicts another or is newer than sudo 1.8.29, so no rule \
         of its directory grants anything; correct it, or move it to each node's own sudoers"
    )
}

/// Each way in which the file differs from a rule or from the defaults, with the cure.
pub(crate) fn faults(rule: &Rule) -> Vec<String> {
    let (mut faults, options) = if rule.class == Class::Defaults {
        let options = Options::of_defaults(&Vec::from_iter(rule.values(OPTIONS)), &[]);
        (
            options
                .unwritable
                .iter()
                .map(|it| default_fault(it))
                .collect(),
            options,
        )
    } else {
        let reading = Reading::of(rule);
        (reading.faults, reading.options)
    };
    for option in options.dropped {
        faults.push(format!("the option {option} is left out, which grants no more; set it in each node's own sudoers"));
    }
    faults
}
