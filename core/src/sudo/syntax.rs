//! Writes single values so that sudoers reads each as that value and no more. What is written
//! parses from sudo 1.8.29 on. `None` means that there is no way to write a value.

use super::rule::UNREADABLE;

const DIGESTS: [(&str, usize); 4] = [
    ("sha224", 28),
    ("sha256", 32),
    ("sha384", 48),
    ("sha512", 64),
];
const SUDOEDIT: &str = "sudoedit";
/// sudo's limits on a path and on a regular expression.
const MAX_PATH: usize = 4095;
const MAX_REGEX: usize = 1024;
/// These end a command, unless a backslash comes first.
const SEPARATORS: [char; 4] = [',', ':', '=', '#'];

/// Text in double quotes. Within them, a backslash stands for itself unless a quote follows.
pub(super) fn quoted(text: &str) -> Option<String> {
    let is_writable =
        !text.is_empty() && !text.contains(['"', UNREADABLE]) && !text.ends_with('\\');
    is_writable.then(|| format!("\"{text}\""))
}

/// A name after its sign, which is `%`, `+` or nothing. It never reads as an alias or a keyword.
pub(super) fn name(sign: &str, name: &str) -> Option<String> {
    if name.starts_with(['%', '+', '#', ':']) {
        return None;
    }
    let is_plain = |it: char| matches!(it, 'a'..='z' | '0'..='9' | '_' | '-' | '.');
    let is_keyword = name == SUDOEDIT || DIGESTS.iter().any(|(digest, _)| *digest == name);
    if name.starts_with(|it: char| it.is_ascii_lowercase())
        && name.chars().all(is_plain)
        && !is_keyword
    {
        return Some(format!("{sign}{name}"));
    }
    quoted(name).map(|_| format!("\"{sign}{name}\""))
}

/// A rule's name, for a comment.
pub(super) fn remark(text: &str) -> String {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || " ._-/()".contains(it);
    let plain = |it| if is_plain(it) { it } else { '?' };
    text.chars().map(plain).collect()
}

/// What can be written of a `sudoCommand`.
#[derive(Debug, PartialEq)]
pub(super) enum Command {
    Exact(String),
    /// The nearest that can be written matches more. It may be denied, and never granted.
    Wider(String),
    /// sudo would match nothing with it, as with a path that is not absolute.
    Nothing,
}

impl Command {
    /// The value must be without its negation.
    pub(super) fn of(value: &str) -> Self {
        let (digest, command) = split_digest(value);
        let (path, arguments) = match command.split_once(' ') {
            Some((path, arguments)) => (path, Some(arguments)),
            None => (command, None),
        };
        if command == "ALL" && digest.is_none() {
            return Self::Exact(command.into());
        }
        let may_match = digest.is_some()
            || path.starts_with(['/', '^'])
            || path.contains(UNREADABLE)
            || [SUDOEDIT, "list"].contains(&path);
        if !may_match {
            return Self::Nothing;
        }
        // visudo refuses sudoedit with a path.
        if path.ends_with("/sudoedit") {
            return Self::Wider(SUDOEDIT.into());
        }
        let Some(mut text) = written_path(path) else {
            return Self::Wider("ALL".into());
        };
        if let Some(arguments) = arguments {
            let Some(arguments) = written_arguments(path, arguments) else {
                return Self::Wider(text);
            };
            text = format!("{text} {arguments}");
        }
        match digest {
            None => Self::Exact(text),
            Some(digest) if is_digest(digest) && path != SUDOEDIT => {
                Self::Exact(format!("{digest} {text}"))
            }
            Some(_) => Self::Wider(text),
        }
    }
}

/// The digest before a command, such as `sha256:…`, and the rest.
fn split_digest(value: &str) -> (Option<&str>, &str) {
    if !DIGESTS.iter().any(|(name, _)| value.starts_with(name)) {
        return (None, value);
    }
    let (digest, rest) = value.split_once(' ').unwrap_or((value, ""));
    (Some(digest), rest.trim_start_matches(' '))
}

fn is_digest(text: &str) -> bool {
    let (name, digits) = text.split_once(':').unwrap_or_default();
    let Some(&(_, size)) = DIGESTS.iter().find(|(own, _)| *own == name) else {
        return false;
    };
    if digits.chars().all(|it| it.is_ascii_hexdigit()) {
        return digits.len() == size * 2;
    }
    let unpadded = digits.trim_end_matches('=');
    let is_base64 = |it: char| it.is_ascii_alphanumeric() || it == '+' || it == '/';
    unpadded.chars().all(is_base64)
        && unpadded.len() == (size * 4).div_ceil(3)
        && [unpadded.len(), size.div_ceil(3) * 4].contains(&digits.len())
}

fn written_path(path: &str) -> Option<String> {
    let is_absolute = path.starts_with('/') && (2..=MAX_PATH).contains(&path.len());
    let is_writable = (is_absolute || path == SUDOEDIT) && !path.contains(['\\', UNREADABLE]);
    is_writable.then(|| escaped(path))
}

fn written_arguments(path: &str, arguments: &str) -> Option<String> {
    // sudoers squeezes spaces, and takes no arguments after a folder.
    let mut words = arguments.split(' ');
    if words.clone().any(str::is_empty) || arguments.contains(UNREADABLE) || path.ends_with('/') {
        return None;
    }
    if arguments.starts_with('^') {
        return written_regex(arguments);
    }
    if path == SUDOEDIT && !words.all(|word| word.starts_with('/')) {
        return None;
    }
    Some(escaped(arguments))
}

fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for letter in text.chars() {
        if letter == '\\' || SEPARATORS.contains(&letter) {
            escaped.push('\\');
        }
        escaped.push(letter);
    }
    escaped
}

/// Arguments that sudo 1.9.10 and later match as a regular expression. Earlier releases read them
/// as plain text, as they do in a directory, so both grammars must end them at the same place.
fn written_regex(regex: &str) -> Option<String> {
    let body = regex.strip_prefix('^')?.strip_suffix('$')?;
    let has_flags = body.strip_prefix("(?i)").unwrap_or(body).contains("(?");
    if regex.len() > MAX_REGEX || body.contains('$') || has_flags {
        return None;
    }
    regex_lite::Regex::new(regex).ok()?;
    let mut text = String::from("^");
    let mut letters = body.chars();
    while let Some(letter) = letters.next() {
        match letter {
            // A backslash means itself between brackets, so nothing there can be escaped.
            '[' => {
                let (set, rest) = letters.as_str().split_once(']')?;
                if ["", "^"].contains(&set) || set.contains(SEPARATORS) || set.contains(['\\', '['])
                {
                    return None;
                }
                text += &format!("[{set}]");
                letters = rest.chars();
            }
            // Nor can the comma of `{1,2}`.
            '{' if letters.as_str().split('}').next()?.contains(',') => return None,
            '\\' => match letters.next()? {
                it @ ('.' | '*' | '+' | '?' | '(' | ')' | '|' | '{' | '}') => {
                    text.extend(['[', it, ']'])
                }
                _ => return None,
            },
            _ if SEPARATORS.contains(&letter) => text.extend(['\\', letter]),
            _ => text.push(letter),
        }
    }
    text.push('$');
    (text.len() <= MAX_REGEX).then_some(text)
}
