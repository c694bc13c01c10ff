//! The right-hand side of a line: services, each with what to do after each status.

use std::fmt;

use self::Action::{Continue, Merge, Return};

/// What a service answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Success,
    NotFound,
    Unavail,
    TryAgain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Return,
    Continue,
    Merge,
}

/// The name and the default action of each `Status`, in its order.
const STATUSES: [&str; 4] = ["SUCCESS", "NOTFOUND", "UNAVAIL", "TRYAGAIN"];
const USUAL: [Action; 4] = [Return, Continue, Continue, Continue];
/// The name of each `Action`, in its order.
const ACTIONS: [&str; 3] = ["return", "continue", "merge"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Service {
    pub name: String,
    pub actions: [Action; 4],
}

impl Service {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            actions: USUAL,
        }
    }

    pub fn action(&self, status: Status) -> Action {
        self.actions[status as usize]
    }

    pub(crate) fn set_action(&mut self, status: Status, action: Action) {
        self.actions[status as usize] = action;
    }

    /// Takes what stands between the brackets.
    fn read_actions(&mut self, mut rest: &str) -> Option<()> {
        loop {
            let (status, after) = rest.split_once('=')?;
            let status = status.trim_matches(is_space);
            let is_negated = status.starts_with('!');
            let status = index_of(&STATUSES, status.strip_prefix('!').unwrap_or(status))?;
            let after = after.trim_start_matches(is_space);
            let (action, after) = after.split_once(is_space).unwrap_or((after, ""));
            let action = [Return, Continue, Merge][index_of(&ACTIONS, action)?];
            for (index, slot) in self.actions.iter_mut().enumerate() {
                if (index == status) != is_negated {
                    *slot = action;
                }
            }
            rest = after.trim_start_matches(is_space);
            if rest.is_empty() {
                return Some(());
            }
        }
    }
}

impl fmt::Display for Service {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut actions = Vec::new();
        for (index, action) in self.actions.into_iter().enumerate() {
            if action != USUAL[index] {
                actions.push(format!("{}={}", STATUSES[index], ACTIONS[action as usize]));
            }
        }
        if actions.is_empty() {
            out.write_str(&self.name)
        } else {
            write!(out, "{} [{}]", self.name, actions.join(" "))
        }
    }
}

fn index_of(names: &[&str], word: &str) -> Option<usize> {
    let is_word = |name: &&str| name.eq_ignore_ascii_case(word);
    names.iter().position(is_word)
}

/// The services as a line has them.
pub fn join(services: &[Service]) -> String {
    Vec::from_iter(services.iter().map(Service::to_string)).join(" ")
}

/// C's `isspace`.
pub(crate) fn is_space(letter: char) -> bool {
    matches!(letter, ' ' | '\t'..='\r')
}

/// `None` if some `[...]` is malformed.
pub fn parse(mut rest: &str) -> Option<Vec<Service>> {
    let mut services = Vec::new();
    loop {
        rest = rest.trim_start_matches(is_space);
        let end = rest.find(|letter| is_space(letter) || letter == '[');
        let (name, after) = rest.split_at(end.unwrap_or(rest.len()));
        // glibc also stops, without complaint, at brackets that follow no service.
        if name.is_empty() {
            return Some(services);
        }
        let mut service = Service::new(name);
        rest = after.trim_start_matches(is_space);
        if let Some(opened) = rest.strip_prefix('[') {
            let (actions, after) = opened.split_once(']')?;
            service.read_actions(actions)?;
            rest = after;
        }
        services.push(service);
    }
}
