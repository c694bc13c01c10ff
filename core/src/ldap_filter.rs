//! LDAP search filters (RFC 4515), in every spelling that OpenLDAP's client library accepts.

use std::fmt;

/// How deep filters may nest. Reading, sending and dropping a filter each take a stack frame for
/// every level.
const MAX_DEPTH: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub enum Filter {
    And(Vec<Filter>),
    Or(Vec<Filter>),
    Not(Box<Filter>),
    Present(String),
    Compare {
        attribute: String,
        comparison: Comparison,
        value: Vec<u8>,
    },
    /// A value with wildcards. `first` and `last` are empty where the pattern begins or ends with
    /// one.
    Substrings {
        attribute: String,
        first: Vec<u8>,
        middle: Vec<Vec<u8>>,
        last: Vec<u8>,
    },
    /// A test such as `userAccountControl:1.2.840.113556.1.4.803:=2`.
    Extensible {
        attribute: Option<String>,
        rule: Option<String>,
        /// Whether the parts of the entry's DN are tested too.
        in_dn: bool,
        value: Vec<u8>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Comparison {
    Equal,
    AtLeast,
    AtMost,
    Approximate,
}

/// The filter without surrounding spaces, and with its outer parentheses, so that it can be a term
/// of another.
pub fn enclosed(text: &str) -> String {
    let text = text.trim_ascii();
    if text.starts_with('(') {
        text.to_owned()
    } else {
        format!("({text})")
    }
}

/// A value as a filter must spell it, so that it stays a value whatever bytes it holds.
pub fn escape(value: impl AsRef<[u8]>) -> String {
    let mut text = String::new();
    for &byte in value.as_ref() {
        let is_printable = byte == b' ' || byte.is_ascii_graphic();
        if is_printable && !b"*()\\".contains(&byte) {
            text.push(byte.into());
        } else {
            text += &format!("\\{byte:02x}");
        }
    }
    text
}

impl Filter {
    /// The error says what is wrong with the text.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = enclosed(text);
        let mut parser = Parser { rest: &text };
        let filter = parser.filter(1)?;
        if !parser.rest.is_empty() {
            return Err(format!("{:?} follows its last parenthesis", parser.rest));
        }
        Ok(filter)
    }
}

impl fmt::Display for Filter {
    /// Writes the strict form of RFC 4515.
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let joined = |terms: &[Self]| String::from_iter(terms.iter().map(Self::to_string));
        match self {
            Self::And(terms) => write!(out, "(&{})", joined(terms)),
            Self::Or(terms) => write!(out, "(|{})", joined(terms)),
            Self::Not(term) => write!(out, "(!{term})"),
            Self::Present(attribute) => write!(out, "({attribute}=*)"),
            Self::Compare {
                attribute,
                comparison,
                value,
            } => {
                let operator = match comparison {
                    Comparison::Equal => "=",
                    Comparison::AtLeast => ">=",
                    Comparison::AtMost => "<=",
                    Comparison::Approximate => "~=",
                };
                write!(out, "({attribute}{operator}{})", readable(value))
            }
            Self::Substrings {
                attribute,
                first,
                middle,
                last,
            } => {
                let parts = [first].into_iter().chain(middle).chain([last]);
                let parts: Vec<String> = parts.map(|part| readable(part)).collect();
                write!(out, "({attribute}={})", parts.join("*"))
            }
            Self::Extensible {
                attribute,
                rule,
                in_dn,
                value,
            } => {
                let mut left = vec![attribute.as_deref().unwrap_or_default()];
                left.extend(in_dn.then_some("dn"));
                left.extend(rule.as_deref());
                write!(out, "({}:={})", left.join(":"), readable(value))
            }
        }
    }
}

/// As [`escape`], but letters beyond ASCII stay as they are.
fn readable(value: &[u8]) -> String {
    let Ok(text) = str::from_utf8(value) else {
        return escape(value);
    };
    let spell = |letter: char| match letter.to_string() {
        plain if !letter.is_ascii() && !letter.is_control() => plain,
        other => escape(other),
    };
    text.chars().map(spell).collect()
}

/// The strict form of a filter that demands all of `parts`. Each part may be several filters side
/// by side, as sssd takes them. If one is malformed, so is the result.
pub fn all_of(parts: &[impl AsRef<str>]) -> String {
    let terms: String = parts.iter().map(|part| enclosed(part.as_ref())).collect();
    let text = format!("(&{terms})");
    match Filter::parse(&text) {
        Ok(Filter::And(terms)) if terms.len() == 1 => terms[0].to_string(),
        Ok(filter) => filter.to_string(),
        Err(_) => text,
    }
}

/// The strict form of each term that a filter demands, however its `&` are nested. A malformed
/// filter is one term.
pub fn demands(text: &str) -> Vec<String> {
    fn flatten(filter: Filter) -> Vec<String> {
        match filter {
            Filter::And(terms) => terms.into_iter().flat_map(flatten).collect(),
            term => vec![term.to_string()],
        }
    }
    Filter::parse(&all_of(&[text])).map_or_else(|_| vec![text.to_owned()], flatten)
}

struct Parser<'a> {
    rest: &'a str,
}

impl Parser<'_> {
    /// Moves past any spaces, and then past `symbol` if that comes next.
    fn skip(&mut self, symbol: char) -> bool {
        self.rest = self.rest.trim_ascii_start();
        let Some(rest) = self.rest.strip_prefix(symbol) else {
            return false;
        };
        self.rest = rest;
        true
    }

    fn expect(&mut self, symbol: char) -> Result<(), String> {
        if self.skip(symbol) {
            Ok(())
        } else if self.rest.is_empty() {
            Err("a parenthesis is not closed".to_owned())
        } else {
            Err(format!("{symbol:?} is missing before {:?}", self.rest))
        }
    }

    fn filter(&mut self, depth: usize) -> Result<Filter, String> {
        if depth > MAX_DEPTH {
            return Err(format!("it is nested more than {MAX_DEPTH} deep"));
        }
        self.expect('(')?;
        let filter = if self.skip('&') {
            Filter::And(self.terms(depth)?)
        } else if self.skip('|') {
            Filter::Or(self.terms(depth)?)
        } else if self.skip('!') {
            Filter::Not(Box::new(self.filter(depth + 1)?))
        } else {
            self.test()?
        };
        self.expect(')')?;
        Ok(filter)
    }

    fn terms(&mut self, depth: usize) -> Result<Vec<Filter>, String> {
        let mut terms = Vec::new();
        while self.rest.trim_ascii_start().starts_with('(') {
            terms.push(self.filter(depth + 1)?);
        }
        Ok(terms)
    }

    /// Reads a test of one attribute, up to its closing parenthesis.
    fn test(&mut self) -> Result<Filter, String> {
        let (text, rest) = self.rest.split_at(test_length(self.rest));
        self.rest = rest;
        let Some((left, right)) = text.split_once('=') else {
            return Err(format!("{text:?} has no \"=\""));
        };
        // The operator is "=" and perhaps the sign before it.
        let (attribute, comparison) = match left.split_at_checked(left.len().saturating_sub(1)) {
            Some((left, ":")) => return extensible(left, right),
            Some((attribute, ">")) => (attribute, Comparison::AtLeast),
            Some((attribute, "<")) => (attribute, Comparison::AtMost),
            Some((attribute, "~")) => (attribute, Comparison::Approximate),
            _ => return equality(name(left)?, right),
        };
        Ok(Filter::Compare {
            attribute: name(attribute)?,
            comparison,
            value: whole_value(right)?,
        })
    }
}

/// The number of bytes before the first closing parenthesis that is not escaped.
fn test_length(text: &str) -> usize {
    let mut is_escaped = false;
    for (index, byte) in text.bytes().enumerate() {
        if byte == b')' && !is_escaped {
            return index;
        }
        is_escaped = byte == b'\\' && !is_escaped;
    }
    text.len()
}

/// The name of an attribute or a matching rule.
fn name(text: &str) -> Result<String, String> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.;".contains(&byte);
    if text.is_empty() || !text.bytes().all(is_allowed) {
        return Err(format!("{text:?} is no attribute name"));
    }
    Ok(text.to_owned())
}

fn equality(attribute: String, pattern: &str) -> Result<Filter, String> {
    if pattern == "*" {
        return Ok(Filter::Present(attribute));
    }
    let mut parts = split_at_wildcards(pattern)?;
    let first = parts.remove(0);
    let Some(last) = parts.pop() else {
        return Ok(Filter::Compare {
            attribute,
            comparison: Comparison::Equal,
            value: first,
        });
    };
    if parts.iter().any(Vec::is_empty) {
        return Err(format!("{pattern:?} has two wildcards in a row"));
    }
    Ok(Filter::Substrings {
        attribute,
        first,
        middle: parts,
        last,
    })
}

/// `left` is `attribute:dn:rule`, where any two parts may be left out but not both the attribute
/// and the rule.
fn extensible(left: &str, right: &str) -> Result<Filter, String> {
    let mut parts = left.split(':').peekable();
    let attribute = parts.next().filter(|part| !part.is_empty());
    let attribute = attribute.map(name).transpose()?;
    let dn = parts.next_if(|part| part.eq_ignore_ascii_case("dn"));
    let rule = parts.next().map(name).transpose()?;
    if parts.next().is_some() || (attribute.is_none() && rule.is_none()) {
        return Err(format!("{left:?} is not of the form attribute:dn:rule"));
    }
    Ok(Filter::Extensible {
        attribute,
        rule,
        in_dn: dn.is_some(),
        value: whole_value(right)?,
    })
}

fn whole_value(text: &str) -> Result<Vec<u8>, String> {
    match <[_; 1]>::try_from(split_at_wildcards(text)?) {
        Ok([value]) => Ok(value),
        Err(_) => Err(format!("{text:?} has a wildcard, which only \"=\" takes")),
    }
}

/// The parts between wildcards, with their escapes undone. There is always at least one.
fn split_at_wildcards(text: &str) -> Result<Vec<Vec<u8>>, String> {
    let mut parts = Vec::new();
    let mut part = Vec::new();
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'*' => parts.push(std::mem::take(&mut part)),
            b'(' => return Err(format!("{text:?} holds a parenthesis; write it as \\28")),
            b'\\' => match escaped(&mut bytes) {
                Some(byte) => part.push(byte),
                None => return Err(format!("{text:?} holds a backslash; write it as \\5c")),
            },
            _ => part.push(byte),
        }
    }
    parts.push(part);
    Ok(parts)
}

/// Reads what follows a backslash: two hexadecimal digits or, as in LDAP version 2, the special
/// character itself.
fn escaped(bytes: &mut impl Iterator<Item = u8>) -> Option<u8> {
    let first = bytes.next()?;
    if b"*()\\".contains(&first) {
        return Some(first);
    }
    let high = char::from(first).to_digit(16)?;
    let low = char::from(bytes.next()?).to_digit(16)?;
    u8::try_from(high * 16 + low).ok()
}

/// Whether the filter tests an attribute that a server derives from other entries. Such a one
/// changes with no new timestamp on the user.
pub fn has_derived_attribute(filter: &str) -> bool {
    const PARTS_OF_NAMES: [&str; 3] = ["memberof", "groupmembership", "nsrole"];
    let filter = filter.to_ascii_lowercase();
    PARTS_OF_NAMES.iter().any(|part| filter.contains(part))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loose_spellings_mean_what_the_strict_one_does() {
        for (loose, strict) in [
            ("(& (a=b c) ( !(d=e)) )", "(&(a=b c)(!(d=e)))"),
            (" ( |\n\t(a>=b)\n\t( c=*))\r\n", "(|(a>=b)(c=*))"),
            ("(! (a=*b*c) )", "(!(a=*b*c))"),
            ("a=b c", "(a=b c)"),
            ("&(a=b)(c=d)", "(&(a=b)(c=d))"),
            (r"(a=R & D \(\*\)\\)", r"(a=R & D \28\2a\29\5c)"),
            (r"(a:DN:1.2:=\C3\a9)", "(a:dn:1.2:=é)"),
        ] {
            assert_eq!(Filter::parse(loose), Ok(Filter::parse(strict).unwrap()));
            assert_eq!(all_of(&[loose]), strict);
        }
    }

    #[test]
    fn only_the_terms_of_an_and_are_demanded() {
        assert_eq!(
            demands("(a=b) (&(c=d)(&(|(e=f)(g=h))))"),
            ["(a=b)", "(c=d)", "(|(e=f)(g=h))"]
        );
        assert_eq!(demands("(&(a=b)"), ["(&(a=b)"]);
    }

    #[test]
    fn an_escaped_value_reads_back_as_itself() {
        let value = Vec::from_iter(0..=u8::MAX);
        let parsed = Filter::parse(&format!("(a={})", escape(&value)));
        let expected = Filter::Compare {
            attribute: "a".to_owned(),
            comparison: Comparison::Equal,
            value,
        };
        assert_eq!(parsed, Ok(expected));
    }

    #[test]
    fn a_mistake_is_named() {
        let deep = "(!".repeat(100_000);
        for (text, words) in [
            ("", "has no \"=\""),
            ("(&(a=b)", "not closed"),
            ("(a=b))", "follows its last"),
            ("(a=b)(c=d)", "follows its last"),
            ("(&a=b)", "')' is missing"),
            ("(!(a=b)(c=d))", "')' is missing"),
            ("(a =b)", "no attribute name"),
            ("(a=b(c)", "holds a parenthesis"),
            (r"(a=b\,c)", "holds a backslash"),
            ("(a=b**c)", "two wildcards"),
            ("(a>=b*)", "has a wildcard"),
            ("(:dn:=b)", "attribute:dn:rule"),
            (&deep, "nested more than"),
        ] {
            let error = Filter::parse(text).unwrap_err();
            assert!(error.contains(words), "{error}");
        }
    }
}
