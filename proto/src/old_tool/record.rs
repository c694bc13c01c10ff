//! The lines of the file in which `nsswarm enable` remembers what it made of each old tool.

use core::fmt;

use super::OldTool;

/// One line of the file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Line<'a> {
    /// Our module applies all of the settings that have this digest.
    Compared(OldTool, u64),
    /// Only the tool's own module applies this rule.
    Rule(OldTool, &'a str),
}

/// The lines of the file's text, without the comments and whatever is malformed.
pub fn lines(text: &[u8]) -> impl Iterator<Item = Line<'_>> {
    text.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut words = line.splitn(3, |&byte| byte == b' ');
        let kind = words.next()?;
        let tool = OldTool::named(words.next()?)?;
        let rest = str::from_utf8(words.next()?).ok()?;
        match kind {
            b"compared" => Some(Line::Compared(tool, rest.parse().ok()?)),
            b"rule" => Some(Line::Rule(tool, rest)),
            _ => None,
        }
    })
}

impl fmt::Display for Line<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Compared(tool, digest) => write!(out, "compared {} {digest}", tool.name()),
            Self::Rule(tool, rule) => write!(out, "rule {} {rule}", tool.name()),
        }
    }
}
