//! The differences that nsswarm keeps on purpose, and the remarks by which `init` names them.

use std::time::{SystemTime, UNIX_EPOCH};

use super::directory::{Directory, FOR_GOOD, FULL_NAME, FUTURE, Names, PAST, PAST_TICKS, Person};
use super::rules::Rules;

/// A remark of `init`: an option or attribute that it is about, and some of its words.
pub struct Cause {
    pub option: &'static str,
    words: &'static str,
}

impl Cause {
    pub fn is_in(&self, printed: &str) -> bool {
        let mut remarks = printed.lines().filter_map(|line| line.split_once(": "));
        remarks.any(|(about, text)| about.contains(self.option) && text.contains(self.words))
    }
}

/// What in this person's entry and groups can have changed their verdict to `is_admitted`.
pub fn of(person: &Person, is_admitted: bool, directory: &Directory, rules: &Rules) -> Vec<Cause> {
    let mut causes = Vec::new();
    let mut add = |applies: bool, option, words| {
        if applies {
            causes.push(Cause { option, words });
        }
    };

    if is_admitted {
        let has_lapsed = rules.ppolicy && person.has("pwdAccountLockedTime", PAST);
        add(has_lapsed, "ppolicy", "ends a lockout");
    } else {
        for attribute in barring_attributes(person) {
            add(true, attribute, "refuses an account that these");
        }
        let is_no_number = rules.is_nslcd && person.has("shadowExpire", "soon");
        add(is_no_number, "shadowExpire", "no number");
        let full_name = format!("!{FULL_NAME}");
        let is_negated = rules
            .host_attribute
            .is_some_and(|it| person.has(it, &full_name));
        add(is_negated, "ldap_access_order host", "full name");
        let is_locked_out = rules.ppolicy && person.has("lockoutTime", PAST_TICKS);
        add(is_locked_out, "ppolicy", "lockoutTime");
        let is_hidden = rules.hidden_user == person.names.own && person.names.second.is_some();
        add(is_hidden, "filter_users", "second name");
    }

    // The lists that would give this verdict by counting the person.
    let lists = if is_admitted {
        &rules.allow
    } else {
        &rules.deny
    };
    let holds = |list: &[String], name: &str| list.iter().any(|it| it.eq_ignore_ascii_case(name));
    // Where a second name would admit somebody, sssd keeps deciding.
    let holds_second =
        |list, names: &Names| !is_admitted && names.second.iter().any(|name| holds(list, name));
    let second_name = ("access_provider simple", "second name");
    let is_listed = holds_second(&lists.users, &person.names);
    add(is_listed, second_name.0, second_name.1);
    for team in &directory.teams {
        let depth = directory.depth(person, team);
        let is_primary = team.gid == Some(person.gid);
        if holds_second(&lists.groups, &team.names) {
            add(is_primary || depth.is_some(), second_name.0, second_name.1);
        }
        if holds(&lists.groups, &team.names.own) {
            let is_deeper = depth > Some(rules.nesting);
            add(is_deeper, "ldap_group_nesting_level", "any depth");
            let is_unseen = !is_admitted || rules.text.contains("ignore_group_members");
            let is_displaced = is_primary && rules.private_groups == "true" && is_unseen;
            add(is_displaced, "auto_private_groups", "primary group");
        }
    }
    let is_hybrid = rules.private_groups == "hybrid" && person.gid == person.uid;
    if rules.private_groups == "true" || is_hybrid {
        let is_listed = holds(&lists.groups, &person.names.own);
        add(is_listed, "auto_private_groups", "private group");
    }
    causes
}

/// The attributes by which the entry says that the account is disabled or has ended. Day 0, a
/// lockout, an old password and Kerberos's "never" are not among them, so nothing excuses those.
fn barring_attributes(person: &Person) -> Vec<&'static str> {
    let mut attributes = Vec::new();
    for (attribute, value) in [
        ("nsAccountLock", "TRUE"),
        ("pwdAccountLockedTime", FOR_GOOD),
        ("pwdStartTime", FUTURE),
        ("pwdEndTime", PAST),
        ("krbPrincipalExpiration", PAST),
        ("userAccountControl", "514"),
        ("accountExpires", PAST_TICKS),
    ] {
        if person.has(attribute, value) {
            attributes.push(attribute);
        }
    }
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let is_past = |day: u64| day > 0 && day * 86_400 < now.as_secs();
    if let Some(day) = person.value("shadowExpire")
        && (matches!(day, "-2" | "soon") || day.parse().is_ok_and(is_past))
    {
        attributes.push("shadowExpire");
    }
    attributes
}
