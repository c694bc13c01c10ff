//! Distinguished names (RFC 4514), compared as names and not as text.

use std::borrow::Cow;
use std::ops::Range;

/// Other spellings of the attribute types that name entries.
const TYPES: [(&str, &str, &str); 8] = [
    ("cn", "commonName", "2.5.4.3"),
    ("c", "countryName", "2.5.4.6"),
    ("l", "localityName", "2.5.4.7"),
    ("st", "stateOrProvinceName", "2.5.4.8"),
    ("o", "organizationName", "2.5.4.10"),
    ("ou", "organizationalUnitName", "2.5.4.11"),
    ("uid", "userid", "0.9.2342.19200300.100.1.1"),
    ("dc", "domainComponent", "0.9.2342.19200300.100.1.25"),
];

/// A spelling that two DNs share exactly when they name the same entry. It is itself a DN, in which
/// a comma always ends an RDN.
pub fn normal(dn: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(dn.len() + 1);
    let mut rest = dn;
    while let Some((rdn, parent)) = split_plain_rdn(rest) {
        out.extend(rdn.iter().map(u8::to_ascii_lowercase));
        let Some(parent) = parent else {
            return out;
        };
        out.push(b',');
        rest = parent;
    }
    write_normal(rest, &mut out);
    out
}

/// Splits off the first RDN if only its case can differ from the normal form, as in most DNs. The
/// second part is the parent, if there is one.
fn split_plain_rdn(dn: &[u8]) -> Option<(&[u8], Option<&[u8]>)> {
    /// Each other spelling in `TYPES` is longer than this.
    const SHORT_TYPE: usize = 3;
    let equals = dn.iter().position(|byte| !byte.is_ascii_alphabetic())?;
    if dn[equals] != b'=' || equals > SHORT_TYPE {
        return None;
    }
    let is_plain = |byte: &u8| matches!(byte, b'-'..=b'[' | b'_'..=b'z');
    match dn.iter().position(|byte| !is_plain(byte)) {
        None => Some((dn, None)),
        Some(end) if dn[end] == b',' => Some((&dn[..end], Some(&dn[end + 1..]))),
        Some(_) => None,
    }
}

/// Appends the normal form of any DN to `out`.
fn write_normal(dn: &[u8], out: &mut Vec<u8>) {
    for rdn in split(dn, b',') {
        if rdn.contains(&b'+') {
            let mut parts = Vec::new();
            for part in split(rdn, b'+') {
                let mut text = Vec::new();
                write_part(part, &mut text);
                parts.push(text);
            }
            parts.sort_unstable();
            out.extend(parts.join(&b'+'));
        } else {
            write_part(rdn, out);
        }
        out.push(b',');
    }
    out.pop();
}

/// Gathers the normal forms of a group's members. It makes use of their having few parents, and
/// copies no DN that is in normal form already.
#[derive(Default)]
pub(crate) struct NormalList<'a> {
    unchanged: Vec<&'a [u8]>,
    /// The other normal forms end to end, and where each lies.
    respelled: Vec<u8>,
    ranges: Vec<Range<usize>>,
    /// The parent of the last DN, and its normal form if that differs.
    parent: Option<&'a [u8]>,
    respelled_parent: Option<Vec<u8>>,
}

impl<'a> NormalList<'a> {
    pub(crate) fn push(&mut self, dn: &'a [u8]) {
        let plain = split_plain_rdn(dn);
        let (rdn, parent) = plain.unwrap_or_else(|| split_rdn(dn));
        if parent != self.parent {
            self.parent = parent;
            self.respelled_parent = parent.map(normal).filter(|new| Some(&new[..]) != parent);
        }
        let is_normal_rdn = plain.is_some() && !rdn.iter().any(u8::is_ascii_uppercase);
        if is_normal_rdn && self.respelled_parent.is_none() {
            return self.unchanged.push(dn);
        }
        let start = self.respelled.len();
        if plain.is_some() {
            self.respelled
                .extend(rdn.iter().map(u8::to_ascii_lowercase));
        } else {
            write_normal(rdn, &mut self.respelled);
        }
        if let Some(parent) = self.respelled_parent.as_deref().or(parent) {
            self.respelled.push(b',');
            self.respelled.extend_from_slice(parent);
        }
        self.ranges.push(start..self.respelled.len());
    }

    /// Takes the normal forms out, in any order.
    pub(crate) fn take(&mut self) -> Vec<&[u8]> {
        let mut all: Vec<&[u8]> = std::mem::take(&mut self.unchanged);
        all.extend(self.ranges.drain(..).map(|range| &self.respelled[range]));
        all
    }
}

/// The first RDN, and the parent if there is one.
fn split_rdn(dn: &[u8]) -> (&[u8], Option<&[u8]>) {
    let rdn = split(dn, b',').next().unwrap_or_default();
    (rdn, dn.get(rdn.len() + 1..))
}

/// The types and values of a DN's first RDN.
pub fn rdn(dn: &[u8]) -> impl Iterator<Item = (&[u8], Cow<'_, [u8]>)> {
    split(split(dn, b',').next().unwrap_or_default(), b'+').map(type_and_value)
}

/// The type and the value that name the parent of `dn`.
pub(crate) fn parent(dn: &[u8]) -> Option<(&[u8], Cow<'_, [u8]>)> {
    rdn(split(dn, b',').nth(1)?).next()
}

/// The DN of the parent of `dn`.
pub fn without_rdn(dn: &[u8]) -> &[u8] {
    split_rdn(dn).1.unwrap_or_default()
}

/// The `dc=` parts that `dn` ends with, as a DN.
pub(crate) fn domain(dn: &[u8]) -> Option<String> {
    let normal = String::from_utf8_lossy(&normal(dn)).into_owned();
    let is_dc = |part: &&str| part.starts_with("dc=");
    let mut parts = Vec::from_iter(normal.rsplit(',').take_while(is_dc));
    parts.reverse();
    (!parts.is_empty()).then(|| parts.join(","))
}

/// Whether `dn` is `base` or lies below it. Both are in normal form.
pub fn is_under(dn: &[u8], base: &[u8]) -> bool {
    dn.strip_suffix(base)
        .is_some_and(|rest| rest.is_empty() || rest.ends_with(b","))
}

/// A `uniqueMember` value without its optional `#'0101'B`.
pub fn without_unique_id(value: &[u8]) -> &[u8] {
    let Some(mut rest) = value.strip_suffix(b"'B") else {
        return value;
    };
    while let [before @ .., b'0' | b'1'] = rest {
        rest = before;
    }
    rest.strip_suffix(b"#'").unwrap_or(value)
}

/// Splits at each `separator` that is neither escaped nor in quotes.
fn split(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let (mut escaped, mut quoted) = (false, false);
    text.split(move |&byte| {
        let literal = escaped;
        escaped = !literal && byte == b'\\';
        quoted ^= !literal && byte == b'"';
        !literal && !quoted && byte == separator
    })
}

fn type_and_value(part: &[u8]) -> (&[u8], Cow<'_, [u8]>) {
    let mut halves = part.splitn(2, |&byte| byte == b'=');
    let kind = halves.next().unwrap_or_default().trim_ascii();
    let value = halves.next().unwrap_or_default();
    // No type holds these. Taken as a value they are escaped, so that a comma in the normal form
    // still ends an RDN.
    if kind.iter().any(|byte| b",+\\\"".contains(byte)) {
        return (b"", unescape(part.trim_ascii_start()));
    }
    let is_kind = |name: &str| kind.eq_ignore_ascii_case(name.as_bytes());
    let known = TYPES
        .iter()
        .find(|(_, long, oid)| is_kind(long) || is_kind(oid));
    let kind = known.map_or(kind, |(short, ..)| short.as_bytes());
    (kind, unescape(value.trim_ascii_start()))
}

fn unescape(value: &[u8]) -> Cow<'_, [u8]> {
    if let Some(string) = ber_string(value) {
        return Cow::Owned(string);
    }
    if !value.iter().any(|byte| matches!(byte, b'\\' | b'"')) {
        return Cow::Borrowed(value.trim_ascii_end());
    }
    let (mut out, mut rest) = (Vec::with_capacity(value.len()), value);
    while let Some(&byte) = rest.split_off_first() {
        match (byte, rest.first_chunk().copied().and_then(hex_pair)) {
            (b'\\', Some(coded)) => {
                out.push(coded);
                rest = &rest[2..];
            }
            (b'\\', None) => out.extend(rest.split_off_first()),
            (b'"', _) => {}
            _ => out.push(byte),
        }
    }
    Cow::Owned(out)
}

/// The content of a short string written as `#` and the hex of its BER encoding.
fn ber_string(value: &[u8]) -> Option<Vec<u8>> {
    let (pairs, _) = value.strip_prefix(b"#")?.trim_ascii_end().as_chunks();
    let bytes: Vec<u8> = pairs.iter().copied().map(hex_pair).collect::<Option<_>>()?;
    let ([_tag, length], content) = bytes.split_first_chunk()?;
    (usize::from(*length) == content.len()).then(|| content.to_vec())
}

pub(crate) fn hex_pair([high, low]: [u8; 2]) -> Option<u8> {
    u8::try_from(char::from(high).to_digit(16)? << 4 | char::from(low).to_digit(16)?).ok()
}

fn write_part(part: &[u8], out: &mut Vec<u8>) {
    let (kind, mut value) = type_and_value(part);
    out.extend(kind.iter().map(u8::to_ascii_lowercase));
    out.push(b'=');
    if !value.is_ascii()
        && let Ok(text) = str::from_utf8(&value)
    {
        value = text.to_lowercase().into_bytes().into();
    }
    let mut after_space = false;
    for &byte in value.trim_ascii() {
        match byte {
            b' ' if after_space => {}
            b',' | b'+' | b'\\' | b'"' | b'#' => out.extend(format!("\\{byte:02x}").bytes()),
            _ => out.push(byte.to_ascii_lowercase()),
        }
        after_space = byte == b' ';
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_same(one: &str, other: &str) -> bool {
        normal(one.as_bytes()) == normal(other.as_bytes())
    }

    #[test]
    fn spellings_of_one_name_are_equal() {
        for (one, other) in [
            ("uid=ana,ou=people,dc=org", "UID = Ana , OU=People,  DC=ORG"),
            (r"CN=Doe\, Jane,dc=org", r"cn=doe\2C  jane,dc=org"),
            (r"CN=Doe\, Jane,dc=org", r#"cn="Doe, Jane",dc=org"#),
            ("cn=a+uid=b,dc=org", "uid=B + cn=A,dc=org"),
            (
                "cn=Жук,dc=org",
                r"commonName=\D0\B6ук,0.9.2342.19200300.100.1.25=org",
            ),
            ("cn=hi,dc=org", "2.5.4.3=#0c024869,dc=org"),
        ] {
            assert!(is_same(one, other), "{one} and {other}");
        }
    }

    #[test]
    fn different_names_stay_different() {
        for (one, other) in [
            (r"cn=a\,ou=b,dc=org", "cn=a,ou=b,dc=org"),
            (r"cn=a\+uid=b,dc=org", "cn=a+uid=b,dc=org"),
            (r"cn=a\\2c,dc=org", r"cn=a\2c,dc=org"),
            ("cn=a b,dc=org", "cn=ab,dc=org"),
        ] {
            assert!(!is_same(one, other), "{one} and {other}");
        }
    }

    #[test]
    fn the_first_rdn_is_read_from_either_form() {
        let dn = br"cn=doe\, jane+uid=jd,dc=org";
        for dn in [&dn[..], &normal(dn)] {
            let (kinds, values): (Vec<_>, Vec<_>) = rdn(dn).unzip();
            assert_eq!(kinds, [&b"cn"[..], b"uid"]);
            assert_eq!(values, [&b"doe, jane"[..], b"jd"]);
        }
    }

    #[test]
    fn only_a_final_bit_string_is_stripped() {
        let stripped = without_unique_id(b"cn=a#1,dc=org#'0101'B");
        assert_eq!(stripped, b"cn=a#1,dc=org");
        assert_eq!(without_unique_id(b"cn=a,o=x'B"), b"cn=a,o=x'B");
    }

    #[test]
    fn the_shortcuts_give_the_same_normal_form() {
        let pieces = [
            "uid=", "CN=", "userid=", "a", "B", "-", "=", ",", ",", ",dc=org", ",DC=Org", " ", "+",
            "\\", "\"", "#", "ж",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        let mut random_dn = || {
            let length = random.usize(..7);
            String::from_iter((0..length).filter_map(|_| random.choice(pieces)))
        };
        for _ in 0..20_000 {
            let dns = [random_dn(), random_dn(), random_dn()];
            let mut list = NormalList::default();
            let mut expected = Vec::new();
            for dn in dns.iter().map(String::as_bytes) {
                let mut long_way = Vec::new();
                write_normal(dn, &mut long_way);
                assert_eq!(normal(dn), long_way, "{dns:?}");
                expected.push(long_way);
                list.push(dn);
            }
            let mut found = list.take();
            found.sort_unstable();
            expected.sort_unstable();
            assert_eq!(found, expected, "{dns:?}");
        }
    }

    #[test]
    fn no_bytes_cause_a_panic_or_lose_the_base() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let value: Vec<u8> = (0..random.usize(..12))
                .filter_map(|_| random.choice(*b"aB2c=#+, \\\xd0\xb6"))
                .collect();
            let dn = normal(&[b"cn=", &value[..], b"x,DC=org"].concat());
            assert!(is_under(&dn, b"dc=org"), "{value:?}");
        }
    }
}
