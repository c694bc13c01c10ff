//! Edits to the files of other programs, which carry their own undoing.
//!
//! A comment above each of our lines holds the line that it replaced. So `disable` needs no copy of
//! the file, restores it byte for byte, and keeps whatever else was edited meanwhile.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use nsswarm_core::text::printable;

use crate::{files, systemctl};

const REPLACED: &[u8] = b"# nsswarm enable replaced this by the next line: ";
const ADDED: &[u8] = b"# nsswarm enable added the next line.\n";
/// For a file whose last line had no line feed, and so got one.
const ADDED_WITH_LINE_FEED: &[u8] =
    b"# nsswarm enable added the next line, and the line feed above.\n";

/// A file, and what it is to become.
pub(crate) struct MarkedFile {
    pub(crate) path: PathBuf,
    current: Vec<u8>,
    /// The lines without our edits, each with its line feed if it has one.
    pub(crate) lines: Vec<Vec<u8>>,
    /// The new lines, by the index of the line that each replaces. They get that one's ending.
    pub(crate) replacements: BTreeMap<usize, Vec<u8>>,
    /// Lines for the end. Each must include a map by its path, by which it is recognised later.
    pub(crate) added: Vec<String>,
}

impl MarkedFile {
    /// Reads a file and sets our edits aside, so that saving it at once undoes them. `None` if
    /// there is no such file.
    pub(crate) fn open(path: &Path) -> anyhow::Result<Option<Self>> {
        if !path.is_file() {
            return Ok(None);
        }
        let current = fs::read(path).map_err(|error| files::unreadable(path, &error))?;
        Ok(Some(Self::new(path, current)))
    }

    fn new(path: &Path, current: Vec<u8>) -> Self {
        Self {
            path: path.to_owned(),
            lines: original_lines(&current),
            current,
            replacements: BTreeMap::new(),
            added: Vec::new(),
        }
    }

    /// The lines as they are now, with our edits.
    pub(crate) fn present_lines(&self) -> Vec<Vec<u8>> {
        settings(&self.current).map(Vec::from).collect()
    }

    pub(crate) fn is_changed(&self) -> bool {
        self.to_bytes() != self.current
    }

    /// What saving would change, for the admin to read.
    fn changes(&self) -> Vec<String> {
        let wanted = self.to_bytes();
        let mut changes = vec![format!("{}:", self.path.display())];
        for (sign, text, other) in [('-', &self.current, &wanted), ('+', &wanted, &self.current)] {
            let kept: Vec<&[u8]> = settings(other).collect();
            for line in settings(text).filter(|line| !kept.contains(line)) {
                changes.push(format!("{sign} {}", printable(line).replace("\\t", " ")));
            }
        }
        changes
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let mut text = Vec::new();
        for (index, line) in self.lines.iter().enumerate() {
            if let Some(new) = self.replacements.get(&index) {
                let (old, ending) = split_ending(line);
                text.extend([REPLACED, old, b"\n", new.trim_ascii_end(), ending].concat());
            } else {
                text.extend_from_slice(line);
            }
        }
        for line in &self.added {
            if text.is_empty() || text.ends_with(b"\n") {
                text.extend_from_slice(ADDED);
            } else {
                text.push(b'\n');
                text.extend_from_slice(ADDED_WITH_LINE_FEED);
            }
            text.extend([line.as_bytes(), b"\n"].concat());
        }
        text
    }
}

fn original_lines(text: &[u8]) -> Vec<Vec<u8>> {
    let mut original: Vec<Vec<u8>> = Vec::new();
    let mut lines = text.split_inclusive(|&byte| byte == b'\n').peekable();
    while let Some(line) = lines.next() {
        if let Some(old) = line.strip_prefix(REPLACED) {
            let (old, own_ending) = split_ending(old);
            let ours = lines.next_if(|next| is_ours(old, next));
            let ending = ours.map_or(own_ending, |ours| split_ending(ours).1);
            original.push([old, ending].concat());
        } else if line == ADDED || line == ADDED_WITH_LINE_FEED {
            lines.next_if(|next| next.starts_with(b"+/"));
            if line == ADDED_WITH_LINE_FEED
                && lines.peek().is_none()
                && let Some(last) = original.last_mut()
            {
                last.pop();
            }
        } else {
            original.push(line.to_vec());
        }
    }
    original
}

/// Whether the line under our comment is still the one that took the place of `old`: it sets the
/// same thing. Somebody may have deleted ours, and the line that then follows must stay.
fn is_ours(old: &[u8], line: &[u8]) -> bool {
    if old.trim_ascii_start().starts_with(b"+") {
        return line.trim_ascii_start().starts_with(b"+/");
    }
    let key = |line: &[u8]| {
        let is_separator = |byte: &u8| b" \t=:".contains(byte);
        let word = line.trim_ascii_start().split(is_separator).next();
        word.unwrap_or_default().to_ascii_lowercase()
    };
    key(old) == key(line)
}

fn split_ending(line: &[u8]) -> (&[u8], &[u8]) {
    let text = line.strip_suffix(b"\n").unwrap_or(line);
    let text = text.strip_suffix(b"\r").unwrap_or(text);
    line.split_at(text.len())
}

/// The lines that are no comments.
fn settings(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    lines.filter(|line| !line.starts_with(b"#"))
}

/// What became of another program's files, for the admin to read.
#[derive(Default)]
pub struct EditReport {
    /// Each file that changed, or would but for a dry run, with its old and new lines.
    pub changes: Vec<String>,
    /// What is left for the admin to do.
    pub notes: Vec<String>,
}

impl EditReport {
    pub fn and(mut self, other: Self) -> Self {
        self.changes.extend(other.changes);
        self.notes.extend(other.notes);
        self
    }
}

/// The files of one program, be they changed or not, and what no edit can mend.
#[derive(Default)]
pub(crate) struct Edits {
    pub(crate) files: Vec<MarkedFile>,
    pub(crate) problems: Vec<Problem>,
    /// Whether the program reads one of the changes only when it starts.
    pub(crate) needs_restart: bool,
}

impl Edits {
    /// Each file that would change, with its new content.
    pub(crate) fn contents(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let changed = self.files.iter().filter(|file| file.is_changed());
        changed
            .map(|file| (file.path.clone(), file.to_bytes()))
            .collect()
    }

    /// Saves the files that changed, and has the program read them again. `names` are those that
    /// distributions give its service, the program's own first.
    pub(crate) fn apply(self, names: &[&str], dry_run: bool) -> anyhow::Result<EditReport> {
        let (mut changes, mut notes) = (Vec::new(), Vec::new());
        for file in self.files.iter().filter(|file| file.is_changed()) {
            changes.extend(file.changes());
            if !dry_run {
                files::write(&file.path, &file.to_bytes())?;
            }
        }
        let (verb, tell): (_, fn(&str) -> bool) = if self.needs_restart {
            ("restart", systemctl::restart)
        } else {
            ("reload", systemctl::reload)
        };
        if !changes.is_empty() && !dry_run && !names.iter().any(|name| tell(name)) {
            notes.push(format!("if {} is running, {verb} it", names[0]));
        }
        for Problem { message, cure } in self.problems {
            notes.push(format!("{message}; {cure}"));
        }
        Ok(EditReport { changes, notes })
    }
}

/// What `doctor` should say about a file of another program.
pub(crate) struct Problem {
    pub(crate) message: String,
    pub(crate) cure: String,
}

impl Problem {
    pub(crate) fn new(message: impl Into<String>, cure: impl Into<String>) -> Self {
        let (message, cure) = (message.into(), cure.into());
        Self { message, cure }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(text: &[u8]) -> MarkedFile {
        MarkedFile::new(Path::new("/etc/auto.master"), text.to_vec())
    }

    fn edited(text: &[u8]) -> Vec<u8> {
        let mut file = file(text);
        file.replacements.insert(1, b"/home file:/x".to_vec());
        file.added.push("+/y".to_owned());
        file.to_bytes()
    }

    #[test]
    fn an_edit_is_undone_byte_for_byte_and_made_only_once() {
        for text in [
            &b"# caf\xE9\n/home auto.home\n/net -hosts\n"[..],
            b"\r\n  /home\tauto.home \r\n",
            b"\n/home auto.home",
            b"\n/home auto.home\n/net -hosts",
        ] {
            let enabled = edited(text);
            assert_eq!(file(&enabled).to_bytes(), text);
            assert_eq!(edited(&enabled), enabled);
        }
    }

    #[test]
    fn later_edits_stay() {
        let enabled = String::from_utf8(edited(b"\n/home auto.home\n/net -hosts\n")).unwrap();
        let later = enabled.replace("/home file:/x\n", "") + "/new auto.new\n";
        let restored = file(later.as_bytes()).to_bytes();
        assert_eq!(restored, b"\n/home auto.home\n/net -hosts\n/new auto.new\n");
    }
}
