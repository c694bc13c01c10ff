//! Builds search filters. A value stays a value, whatever bytes it holds.

use std::fmt::Write;

use super::dn;

/// Keeps a request far below the 256 KiB that OpenLDAP takes from an anonymous client.
const FILTERS_AT_ONCE: usize = 100;

pub(crate) fn equals(attribute: &str, value: &[u8]) -> String {
    format!("({attribute}={})", escaped(value))
}

pub(crate) fn begins_with(attribute: &str, prefix: &[u8]) -> String {
    format!("({attribute}={}*)", escaped(prefix))
}

pub(crate) fn ends_with(attribute: &str, suffix: &[u8]) -> String {
    format!("({attribute}=*{})", escaped(suffix))
}

pub(crate) fn at_most(attribute: &str, value: &[u8]) -> String {
    format!("({attribute}<={})", escaped(value))
}

/// Matches what meets `filter` and each of `more`, which is any number of filters in a row.
pub(crate) fn and(filter: &str, more: &str) -> String {
    if more.is_empty() {
        filter.to_owned()
    } else {
        format!("(&{filter}{more})")
    }
}

pub(crate) fn any_of(filters: &[String]) -> String {
    match filters {
        [only] => only.clone(),
        _ => format!("(|{})", filters.concat()),
    }
}

/// The filters for searches that between them find what meets any of `filters`.
pub(crate) fn batches(filters: &[String]) -> Vec<String> {
    filters.chunks(FILTERS_AT_ONCE).map(any_of).collect()
}

/// Matches the entry with this DN, and others with the same RDN. Any server can search for many of
/// these at once, within the site's bases and filters.
pub(crate) fn by_rdn(dn: &[u8]) -> Option<String> {
    for (attribute, value) in dn::rdn(dn) {
        let begins_well = attribute.first().is_some_and(u8::is_ascii_alphabetic);
        let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'-';
        if begins_well && attribute.iter().all(is_allowed) {
            return Some(equals(&String::from_utf8_lossy(attribute), &value));
        }
    }
    None
}

fn escaped(value: &[u8]) -> String {
    let mut text = String::new();
    for &byte in value {
        if byte.is_ascii_alphanumeric() || b"-_.,=@$".contains(&byte) {
            text.push(byte.into());
        } else {
            let _ = write!(text, "\\{byte:02x}");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_cannot_alter_a_filter() {
        assert_eq!(equals("uid", b"*)(a\\\0\xe9"), r"(uid=\2a\29\28a\5c\00\e9)");
        assert_eq!(begins_with("cn", b"*)"), r"(cn=\2a\29*)");
        assert_eq!(by_rdn(b"a)(b=c,dc=org"), None);
    }
}
