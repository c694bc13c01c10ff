//! The names of a host, and the lists by which rules name hosts.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::config::Access;

/// The names that one host goes by.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Host {
    /// As `hostname` prints it, and then any others, such as the one with its domain.
    pub names: Vec<String>,
    /// `node_name` under `[access]`. It is among the names too.
    #[serde(default)]
    node_name: Option<String>,
}

impl Host {
    pub fn named(name: &str) -> Self {
        Self {
            names: vec![name.into()],
            node_name: None,
        }
    }

    /// The host, known by the `node_name` of these rules too.
    pub fn with_node_name(mut self, access: &Access) -> Self {
        self.names.extend(access.node_name.clone());
        self.node_name.clone_from(&access.node_name);
        self
    }

    /// The names to look for among FreeIPA's hosts. A host that has a name with a domain goes by
    /// that one alone, so that it never takes the rules of a namesake in another domain.
    pub(crate) fn names_in_freeipa(&self) -> Vec<&str> {
        let names = self.node_name.iter().chain(&self.names);
        let mut names = Vec::from_iter(names.map(|name| name.trim_end_matches('.')));
        // /etc/hosts often lists the host's own name after one of these.
        names.retain(|name| name.split('.').next() != Some("localhost"));
        match names.iter().find(|name| name.contains('.')) {
            Some(full) => vec![full],
            None => names,
        }
    }

    /// Whether a value of a user's `host` attribute is one of the names.
    pub(super) fn is_called(&self, value: &[u8]) -> bool {
        let mut names = self.names.iter();
        names.any(|name| name.as_bytes().eq_ignore_ascii_case(value))
    }

    /// Whether an admin who types this name means the host.
    pub fn is_also(&self, name: &str) -> bool {
        Self::is_name(name) && self.is_among(&[name.into()])
    }

    /// Whether the text is one host's name, and no list or pattern.
    pub fn is_name(text: &str) -> bool {
        !text.contains(['*', '?', '[', ',']) && HostList::parse(text).is_ok()
    }

    /// Whether any of a rule's `hosts` has the host. One that this release cannot read is taken to.
    pub fn is_among(&self, lists: &[String]) -> bool {
        let has_host = |list: &String| HostList::parse(list).map_or(true, |list| self.is_in(list));
        lists.iter().any(has_host)
    }

    /// Whether a list has the host, with or without its domain. A host that knows no domain of its
    /// own must not escape a rule that gives one.
    fn is_in(&self, mut list: HostList) -> bool {
        if !self.names.iter().any(|name| name.contains('.')) {
            list.drop_domains();
        }
        self.names.iter().any(|name| {
            let name = name.to_ascii_lowercase();
            let short = name.split('.').next().unwrap_or_default();
            list.has(&name) || list.has(short)
        })
    }
}

/// A host list as Slurm writes it, such as `gpu[01-16,20],login1`, with `*` and `?` as in a shell.
/// It is matched, and never expanded.
pub(crate) struct HostList(Vec<Vec<Piece>>);

enum Piece {
    Letter(u8),
    AnyLetter,
    AnyText,
    /// A number in one of the ranges, padded with zeros to that range's width.
    Number(Vec<(RangeInclusive<u64>, usize)>),
}

impl HostList {
    /// The error completes a sentence that has quoted the text.
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        const BAD_LETTER: &str = "which has a letter that no host's name has; write a name, a \
                                  range such as gpu[01-16], or a pattern such as viz*";
        let mut patterns = Vec::new();
        let mut pattern = Vec::new();
        let mut rest = text.trim();
        while let Some(&letter) = rest.as_bytes().first() {
            rest = rest.get(1..).ok_or(BAD_LETTER)?;
            match letter {
                b',' => {
                    patterns.push(std::mem::take(&mut pattern));
                    rest = rest.trim_start();
                }
                b'*' => pattern.push(Piece::AnyText),
                b'?' => pattern.push(Piece::AnyLetter),
                b'[' => {
                    let (ranges, after) = rest.split_once(']').ok_or("which lacks a ]; add it")?;
                    let ranges: Option<_> = ranges.split(',').map(parse_range).collect();
                    let cure = "whose brackets must hold ascending numbers; write [01-16,20]";
                    pattern.push(Piece::Number(ranges.ok_or(cure)?));
                    rest = after;
                }
                _ if letter.is_ascii_alphanumeric() || b"-_.".contains(&letter) => {
                    pattern.push(Piece::Letter(letter.to_ascii_lowercase()));
                }
                _ => return Err(BAD_LETTER),
            }
        }
        patterns.push(pattern);
        if patterns.iter().any(Vec::is_empty) {
            return Err("which has an empty name; remove it");
        }
        Ok(Self(patterns))
    }

    /// Cuts each pattern at its first dot, unless all that names the host is a `*`.
    fn drop_domains(&mut self) {
        for pattern in &mut self.0 {
            let dot = pattern
                .iter()
                .position(|piece| matches!(piece, Piece::Letter(b'.')));
            if let Some(dot) = dot.filter(|&dot| !matches!(pattern[..dot], [Piece::AnyText])) {
                pattern.truncate(dot);
            }
        }
    }

    /// `name` is in lower case.
    fn has(&self, name: &str) -> bool {
        self.0
            .iter()
            .any(|pattern| matches(pattern, name.as_bytes()))
    }
}

fn parse_range(text: &str) -> Option<(RangeInclusive<u64>, usize)> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let (first, last) = (first.trim(), last.trim());
    let range = first.parse().ok()?..=last.parse().ok()?;
    (!range.is_empty()).then_some((range, first.len()))
}

/// Follows every way of matching at once, so that no pattern takes long.
fn matches(pattern: &[Piece], name: &[u8]) -> bool {
    let mut ends = vec![0];
    for piece in pattern {
        let reaches = |end: &usize| {
            let mut parts = ends.iter().filter_map(|&start| name.get(start..*end));
            parts.any(|part| piece.is(part))
        };
        ends = (0..=name.len()).filter(reaches).collect();
    }
    ends.contains(&name.len())
}

impl Piece {
    fn is(&self, text: &[u8]) -> bool {
        match self {
            Self::Letter(letter) => text == [*letter],
            Self::AnyLetter => text.len() == 1,
            Self::AnyText => true,
            Self::Number(ranges) => {
                let Some(number) = str::from_utf8(text).ok().and_then(|it| it.parse().ok()) else {
                    return false;
                };
                ranges.iter().any(|(range, width)| {
                    range.contains(&number) && format!("{number:0width$}").as_bytes() == text
                })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_has_the_hosts_that_slurm_would_expand_it_to() {
        for (list, inside, outside) in [
            (
                "gpu[01-16]",
                "gpu01 gpu16 GPU09 gpu07.example.org",
                "gpu1 gpu17 gpu001 gpu01a",
            ),
            ("n[8-11,20], login", "n8 n10 n20 login", "n08 n12 login1"),
            ("r[1-2]n[098-101]", "r1n098 r2n101", "r3n098 r1n98"),
            ("n[1-2]0", "n10 n20", "n1 n100"),
            ("viz*", "viz viz-2 viz.example.org", "aviz"),
            (
                "*.gpu.example.org",
                "a.gpu.example.org",
                "a a.cpu.example.org",
            ),
            (
                "n[1-2].example.org",
                "n1 n2.example.org",
                "n3 n1.example.com",
            ),
            ("n?", "n1", "n n12"),
        ] {
            let has = |name| Host::named(name).is_in(HostList::parse(list).unwrap());
            assert!(inside.split(' ').all(has), "{list} lacks one of {inside}");
            assert!(!outside.split(' ').any(has), "{list} has one of {outside}");
        }
    }

    #[test]
    fn a_list_that_could_name_no_host_is_refused() {
        for list in [
            "",
            "a,",
            "gpu[01-16",
            "gpu[16-01]",
            "gpu[a-c]",
            "gpu[]",
            "a b",
            "é",
            "a]",
        ] {
            assert!(HostList::parse(list).is_err(), "{list}");
        }
    }
}
