//! The lines of a file in /etc/pam.d, read as Linux-PAM reads them.

use std::fmt;

use nsswarm_proto::old_tool::OldTool;

use super::stack::Effect;
use super::{MODULE, edit};

/// What parts the fields of a line. A carriage return does not.
const BLANKS: [char; 2] = [' ', '\t'];
/// UTF-8's byte-order mark, with one character for each byte.
const BYTE_ORDER_MARK: &str = "\u{ef}\u{bb}\u{bf}";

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

    /// The phase as a profile of pam-auth-update spells it. A stack has it in lower case.
    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::Auth => "Auth",
            Self::Account => "Account",
            Self::Session => "Session",
        }
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.title().to_lowercase())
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

impl fmt::Display for Action {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Jump(count) => write!(out, "{count}"),
            word => out.write_str(&format!("{word:?}").to_lowercase()),
        }
    }
}

/// Reads a line's second field, which gives an action for each code. `None` if it is malformed.
fn parse_control(text: &str) -> Option<Vec<(String, Action)>> {
    let pairs = match text.to_ascii_lowercase().as_str() {
        "required" => "success=ok ignore=ignore default=bad",
        "requisite" => "success=ok ignore=ignore default=die",
        "sufficient" => "success=done default=ignore",
        "optional" => "success=ok default=ignore",
        _ => text,
    };
    let pairs = pairs.replace('=', " ");
    let mut words = pairs.split_whitespace();
    let mut actions = Vec::new();
    while let Some(code) = words.next() {
        let action = match words.next()? {
            "ignore" => Action::Ignore,
            "ok" => Action::Ok,
            "done" => Action::Done,
            "bad" => Action::Bad,
            "die" => Action::Die,
            "reset" => Action::Reset,
            number => Action::Jump(number.parse().ok().filter(|&count| count > 0)?),
        };
        actions.push((code.to_owned(), action));
    }
    Some(actions)
}

/// A line that calls a module.
#[derive(Default)]
pub(crate) struct Call {
    /// Empty if the control is malformed. To libpam every code is then bad, and so it is here.
    actions: Vec<(String, Action)>,
    /// As written, which may be a whole path.
    pub(crate) path: String,
    pub(crate) arguments: Vec<String>,
    /// Whether it ends in our tag.
    pub(crate) is_ours: bool,
    /// Where it stands, as in `line 3 of /etc/pam.d/su`.
    pub(super) place: String,
}

impl Call {
    /// The module's file name, such as `pam_unix.so`.
    pub(crate) fn module(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// The second field of the line, without its brackets.
    pub(super) fn control(&self) -> String {
        let pairs = self
            .actions
            .iter()
            .map(|(code, action)| format!("{code}={action}"));
        Vec::from_iter(pairs).join(" ")
    }

    pub(crate) fn has_argument(&self, wanted: &str) -> bool {
        self.arguments.iter().any(|argument| argument == wanted)
    }

    pub(crate) fn action(&self, code: ReturnCode) -> Action {
        let named = self.actions.iter().rfind(|(word, _)| word == code.word());
        let default = self.actions.iter().find(|(word, _)| word == "default");
        named.or(default).map_or(Action::Bad, |&(_, action)| action)
    }

    pub(super) fn effect(&self, code: ReturnCode) -> Effect {
        (code == ReturnCode::Success, self.action(code))
    }

    /// The effect of each code that a module may return. A user who must change their password gets
    /// in by doing so.
    pub(super) fn all_effects(&self) -> Vec<Effect> {
        let mut effects = vec![
            self.effect(ReturnCode::Success),
            self.effect(ReturnCode::Denied),
        ];
        for (word, action) in &self.actions {
            effects.push((
                ["success", "new_authtok_reqd"].contains(&word.as_str()),
                *action,
            ));
        }
        effects
    }

    /// Whether it is our module's line that decides.
    pub(super) fn is_decision(&self) -> bool {
        self.module() == MODULE && !self.is_bypass() && self.covered().is_none()
    }

    pub(super) fn is_bypass(&self) -> bool {
        self.module() == MODULE && self.has_argument("bypass")
    }

    /// The tool in our module's argument `covers=TOOL`.
    pub(super) fn covered(&self) -> Option<OldTool> {
        let mut arguments = self.arguments.iter();
        let name = arguments.find_map(|word| word.strip_prefix("covers="))?;
        OldTool::named(name.as_bytes()).filter(|_| self.module() == MODULE)
    }

    /// Whether the module succeeds only if the caller is root, as in the stock stacks of su.
    pub(super) fn tests_for_root(&self) -> bool {
        let is_test = |words: &[String]| words == ["uid", "=", "0"] || words == ["uid", "eq", "0"];
        match self.module() {
            "pam_rootok.so" => true,
            "pam_succeed_if.so" => self.arguments.windows(3).any(is_test),
            _ => false,
        }
    }

    /// Whether any code jumps, or ends the stack without a refusal.
    pub(super) fn can_skip_lines(&self) -> bool {
        self.jumps_beyond(0)
            || self
                .actions
                .iter()
                .any(|&(_, action)| action == Action::Done)
    }

    /// Whether any code passes over more than this many lines.
    pub(crate) fn jumps_beyond(&self, lines: usize) -> bool {
        let mut actions = self.actions.iter();
        actions.any(|&(_, action)| matches!(action, Action::Jump(count) if count > lines))
    }
}

/// A mistake in a PAM file.
pub(super) struct Flaw {
    pub(super) what: String,
    pub(super) cure: String,
}

pub(crate) enum Line {
    Call(Call),
    /// The named file's lines stand in this line's place.
    Include(String),
    /// The named file runs as one step, which its own lines cannot end or jump out of.
    Substack(String),
}

impl Line {
    /// Reads what follows the phase.
    pub(crate) fn parse(text: &str) -> Self {
        let (control, rest) = split_field(text);
        let (path, rest) = split_field(rest);
        match control.to_ascii_lowercase().as_str() {
            "include" => Self::Include(path.to_owned()),
            "substack" => Self::Substack(path.to_owned()),
            _ => Self::Call(Call {
                actions: parse_control(control).unwrap_or_default(),
                path: path.to_owned(),
                arguments: words(rest).map(String::from).collect(),
                ..Call::default()
            }),
        }
    }
}

/// The file's lines of one phase, in order, each with the index at which it begins. Debian's
/// `@include` is a line of every phase.
pub(crate) fn parse(text: &str, phase: Phase) -> Vec<(usize, Line)> {
    let written = Vec::from_iter(text.split('\n'));
    let mut lines = Vec::new();
    for (index, joined) in joined_lines(text) {
        let (first, rest) = split_field(&joined);
        let named_phase = first.trim_start_matches('-');
        if first == "@include" {
            lines.push((index, Line::Include(split_field(rest).0.to_owned())));
        } else if named_phase.eq_ignore_ascii_case(phase.title()) {
            let mut line = Line::parse(rest);
            if let Line::Call(call) = &mut line {
                call.is_ours = edit::is_ours(written[index].as_bytes());
            }
            lines.push((index, line));
        }
    }
    lines
}

/// The first thing in a file that libpam takes as a module that fails. `path` is for the message.
pub(super) fn flaw(text: &str, path: &str) -> Option<Flaw> {
    if text.starts_with(BYTE_ORDER_MARK) {
        return Some(Flaw {
            what: format!(
                "{path} begins with a byte-order mark, which libpam takes as a line that fails"
            ),
            cure: format!(r"run `sed -i '1s/^\xef\xbb\xbf//' {path}`"),
        });
    }
    joined_lines(text).into_iter().find_map(|(index, joined)| {
        let (first, rest) = split_field(&joined);
        let (control, rest) = split_field(rest);
        let (name, _) = split_field(rest);
        let is_include = first == "@include";
        let needed = [first, control, if is_include { "" } else { name }];
        if needed.iter().any(|field| field.ends_with('\r')) {
            return Some(Flaw {
                what: format!("{path} has DOS line ends, which libpam takes as part of a name"),
                cure: format!(r"run `sed -i 's/\r$//' {path}`"),
            });
        }
        let is_among = |word: &str, known| words(known).any(|it| it.eq_ignore_ascii_case(word));
        let unknown = if is_include {
            return None;
        } else if !is_among(
            first.trim_start_matches('-'),
            "auth account session password",
        ) {
            first
        } else if !is_among(control, "include substack") && parse_control(control).is_none() {
            control
        } else {
            return None;
        };
        let line = index + 1;
        Some(Flaw {
            what: format!("libpam does not know `{unknown}` in line {line} of {path}"),
            cure: "mend that line".into(),
        })
    })
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(BLANKS).filter(|word| !word.is_empty())
}

/// Drops the comments, and joins each line that ends in a backslash to the next.
fn joined_lines(text: &str) -> Vec<(usize, String)> {
    let mut lines: Vec<(usize, String)> = Vec::new();
    let mut is_continued = false;
    for (index, line) in text.split('\n').enumerate() {
        let words = line
            .split('#')
            .next()
            .unwrap_or_default()
            .trim_matches(BLANKS);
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
    let text = text.trim_start_matches(BLANKS);
    match text.strip_prefix('[') {
        Some(opened) => opened.split_once(']').unwrap_or((opened, "")),
        None => text.split_once(BLANKS).unwrap_or((text, "")),
    }
}
