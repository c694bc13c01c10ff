//! The lines of a file in /etc/pam.d, read as Linux-PAM reads them.

use std::fmt;

/// The phases that bear on who gets in and on what they wait for. The password phase is never
/// touched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Auth,
    Account,
    Session,
}

impl Phase {
    pub(crate) const ALL: [Self; 3] = [Self::Auth, Self::Account, Self::Session];

    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Auth => "auth",
            Self::Account => "account",
            Self::Session => "session",
        }
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.word())
    }
}

/// What a module returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReturnCode {
    Success,
    Ignore,
    Denied,
    UserUnknown,
    Unavailable,
    /// libpam's own result for a module that it cannot load.
    ModuleMissing,
}

impl ReturnCode {
    fn word(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::Ignore => "ignore",
            Self::Denied => "perm_denied",
            Self::UserUnknown => "user_unknown",
            Self::Unavailable => "authinfo_unavail",
            Self::ModuleMissing => "module_unknown",
        }
    }
}

/// What libpam does with a module's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Ignore,
    Ok,
    Done,
    Bad,
    Die,
    Reset,
    /// Passes over this many lines of the same phase.
    Jump(usize),
}

impl Action {
    fn parse(word: &str) -> Option<Self> {
        match word {
            "ignore" => Some(Self::Ignore),
            "ok" => Some(Self::Ok),
            "done" => Some(Self::Done),
            "bad" => Some(Self::Bad),
            "die" => Some(Self::Die),
            "reset" => Some(Self::Reset),
            number => number
                .parse()
                .ok()
                .filter(|&count| count > 0)
                .map(Self::Jump),
        }
    }
}

/// A line's second field: an action for each code.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Control(Vec<(String, Action)>);

impl Control {
    /// To libpam a malformed control means that every code is bad, and so it does here.
    fn parse(text: &str) -> Self {
        let pairs = match text.to_ascii_lowercase().as_str() {
            "required" => "success=ok ignore=ignore default=bad",
            "requisite" => "success=ok ignore=ignore default=die",
            "sufficient" => "success=done default=ignore",
            "optional" => "success=ok default=ignore",
            _ => text,
        };
        let pairs = pairs.replace('=', " ");
        let words: Vec<&str> = pairs.split_whitespace().collect();
        let mut actions = Vec::new();
        for pair in words.chunks(2) {
            let Some(action) = pair.get(1).and_then(|word| Action::parse(word)) else {
                return Self::default();
            };
            actions.push((pair[0].to_owned(), action));
        }
        Self(actions)
    }

    pub(crate) fn action(&self, code: ReturnCode) -> Action {
        let named = self.0.iter().rfind(|(word, _)| word == code.word());
        let default = self.0.iter().find(|(word, _)| word == "default");
        named.or(default).map_or(Action::Bad, |&(_, action)| action)
    }

    /// The most lines that any code passes over.
    pub(crate) fn longest_jump(&self) -> usize {
        let jumps = self.0.iter().filter_map(|(_, action)| match action {
            Action::Jump(count) => Some(*count),
            _ => None,
        });
        jumps.max().unwrap_or(0)
    }
}

/// A line that calls a module.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Call {
    pub(crate) control: Control,
    /// As written, which may be a whole path.
    pub(crate) path: String,
    pub(crate) arguments: Vec<String>,
}

impl Call {
    /// The module's file name, such as `pam_unix.so`.
    pub(crate) fn module(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    pub(crate) fn has_argument(&self, wanted: &str) -> bool {
        self.arguments.iter().any(|argument| argument == wanted)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Body {
    Call(Call),
    /// The named file's lines stand in this line's place.
    Include(String),
    /// The named file runs as one step, which its own lines cannot end or jump out of.
    Substack(String),
}

impl Body {
    /// Reads what follows the phase.
    pub(crate) fn parse(text: &str) -> Self {
        let (control, rest) = split_field(text);
        let (path, rest) = split_field(rest);
        if control.eq_ignore_ascii_case("include") {
            return Self::Include(path.to_owned());
        }
        if control.eq_ignore_ascii_case("substack") {
            return Self::Substack(path.to_owned());
        }
        Self::Call(Call {
            control: Control::parse(control),
            path: path.to_owned(),
            arguments: rest.split_whitespace().map(String::from).collect(),
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Line {
    /// The index of its first physical line in the file.
    pub(crate) index: usize,
    pub(crate) phase: Phase,
    pub(crate) body: Body,
}

impl Line {
    pub(crate) fn call(&self) -> Option<&Call> {
        match &self.body {
            Body::Call(call) => Some(call),
            _ => None,
        }
    }
}

/// The file's lines of one phase, in order. Debian's `@include` is a line of every phase.
pub(crate) fn parse(text: &str, phase: Phase) -> Vec<Line> {
    let mut lines = Vec::new();
    for (index, joined) in joined_lines(text) {
        let (first, rest) = split_field(&joined);
        let body = if first == "@include" {
            Body::Include(split_field(rest).0.to_owned())
        } else if first
            .trim_start_matches('-')
            .eq_ignore_ascii_case(phase.word())
        {
            Body::parse(rest)
        } else {
            continue;
        };
        lines.push(Line { index, phase, body });
    }
    lines
}

/// Drops the comments, and joins each line that ends in a backslash to the next.
fn joined_lines(text: &str) -> Vec<(usize, String)> {
    let mut lines: Vec<(usize, String)> = Vec::new();
    let mut is_continued = false;
    for (index, line) in text.lines().enumerate() {
        let words = line.split('#').next().unwrap_or_default().trim();
        if words.is_empty() {
            continue;
        }
        let unfinished = words.strip_suffix('\\').filter(|_| !line.contains('#'));
        let words = unfinished.unwrap_or(words);
        match lines.last_mut() {
            Some((_, begun)) if is_continued => *begun += &format!(" {words}"),
            _ => lines.push((index, words.to_owned())),
        }
        is_continued = unfinished.is_some();
    }
    lines
}

/// The first field, without its brackets if it has any, and what follows it.
fn split_field(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    match text.strip_prefix('[') {
        Some(opened) => opened.split_once(']').unwrap_or((opened, "")),
        None => text.split_once(char::is_whitespace).unwrap_or((text, "")),
    }
}
