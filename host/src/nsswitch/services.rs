//! The right-hand side of a line: services, each with what to do after each status.

use std::fmt;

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

const STATUSES: [(Status, &str); 4] = [
    (Status::Success, "SUCCESS"),
    (Status::NotFound, "NOTFOUND"),
    (Status::Unavail, "UNAVAIL"),
    (Status::TryAgain, "TRYAGAIN"),
];
const ACTIONS: [(Action, &str); 3] = [
    (Action::Return, "return"),
    (Action::Continue, "continue"),
    (Action::Merge, "merge"),
];
const USUAL: [Action; 4] = [
    Action::Return,
    Action::Continue,
    Action::Continue,
    Action::Continue,
];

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
            let (negated, status) = status
                .strip_prefix('!')
                .map_or((false, status), |status| (true, status));
            let after = after.trim_start_matches(is_space);
            let (action, after) = after.split_once(is_space).unwrap_or((after, ""));
            let (status, action) = (named(&STATUSES, status)?, named(&ACTIONS, action)?);
            for (each, _) in STATUSES
                .into_iter()
                .filter(|&(each, _)| (each == status) != negated)
            {
                self.set_action(each, action);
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
        let unusual = STATUSES
            .into_iter()
            .filter(|&(status, _)| self.action(status) != USUAL[status as usize]);
        let actions: Vec<_> = unusual
            .map(|(status, name)| format!("{name}={}", ACTIONS[self.action(status) as usize].1))
            .collect();
        if actions.is_empty() {
            out.write_str(&self.name)
        } else {
            write!(out, "{} [{}]", self.name, actions.join(" "))
        }
    }
}

fn named<T: Copy>(table: &[(T, &str)], word: &str) -> Option<T> {
    table
        .iter()
        .find(|(_, name)| name.eq_ignore_ascii_case(word))
        .map(|&(value, _)| value)
}

/// The services as a line has them.
pub fn join(services: &[Service]) -> String {
    services
        .iter()
        .map(Service::to_string)
        .collect::<Vec<_>>()
        .join(" ")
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
        let (name, after) = rest.split_at(
            rest.find(|letter| is_space(letter) || letter == '[')
                .unwrap_or(rest.len()),
        );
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
