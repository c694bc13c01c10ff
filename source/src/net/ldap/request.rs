//! What the client sends.

use nsswarm_core::failure::Failure;
use nsswarm_core::ldap_filter::{Comparison, Filter};
use nsswarm_core::text::printable;

use super::ber::{self, BOOLEAN, ENUMERATED, INTEGER, SEQUENCE, STRING};
use super::control::Control;

const BIND: u8 = 0x60;
const UNBIND: u8 = 0x42;
const SEARCH: u8 = 0x63;
const EXTENDED: u8 = 0x77;
pub(crate) const CONTROLS: u8 = 0xa0;

const VERSION: u32 = 3;
const START_TLS: &str = "1.3.6.1.4.1.1466.20037";

#[derive(Clone, Copy, Debug)]
pub(crate) struct Query<'a> {
    pub base: &'a str,
    pub scope: Scope,
    pub filter: &'a str,
    pub attributes: &'a [&'a str],
}

impl<'a> Query<'a> {
    /// Asks for the one entry with this DN.
    pub(crate) fn entry(dn: &'a str, attributes: &'a [&'a str]) -> Self {
        Self {
            base: dn,
            scope: Scope::Base,
            filter: "(objectClass=*)",
            attributes,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Base = 0,
    OneLevel = 1,
    Subtree = 2,
}

/// A whole message, around one of the operations below.
pub(crate) fn message(id: u32, operation: Vec<u8>, controls: &[Control]) -> Vec<u8> {
    let mut fields = vec![ber::number(INTEGER, id), operation];
    if !controls.is_empty() {
        let controls = Vec::from_iter(controls.iter().map(Control::encode));
        fields.push(ber::nest(CONTROLS, &controls));
    }
    ber::nest(SEQUENCE, &fields)
}

pub(crate) fn simple_bind(dn: &str, password: &str) -> Vec<u8> {
    const PASSWORD: u8 = 0x80;
    bind(dn, ber::element(PASSWORD, password.as_bytes()))
}

pub(crate) fn sasl_bind(mechanism: &str, token: &[u8]) -> Vec<u8> {
    const SASL: u8 = 0xa3;
    bind("", ber::nest(SASL, &[string(mechanism), string(token)]))
}

fn bind(dn: &str, proof: Vec<u8>) -> Vec<u8> {
    ber::nest(BIND, &[ber::number(INTEGER, VERSION), string(dn), proof])
}

pub(crate) fn unbind() -> Vec<u8> {
    ber::element(UNBIND, &[])
}

pub(crate) fn start_tls() -> Vec<u8> {
    const NAME: u8 = 0x80;
    ber::nest(EXTENDED, &[ber::element(NAME, START_TLS.as_bytes())])
}

pub(crate) fn search(query: Query) -> Result<Vec<u8>, Failure> {
    let parsed = Filter::parse(query.filter).map_err(|cause| {
        let cause = printable(cause);
        Failure::rejected(format!(
            "a filter is invalid, since {cause}; check the filters and attributes"
        ))
    })?;
    let never_follow_aliases = ber::number(ENUMERATED, 0);
    let no_size_limit = ber::number(INTEGER, 0);
    let no_time_limit = ber::number(INTEGER, 0);
    let names_only = ber::boolean(BOOLEAN, false);
    let attributes = Vec::from_iter(query.attributes.iter().map(string));
    let fields = [
        string(query.base),
        ber::number(ENUMERATED, query.scope as u32),
        never_follow_aliases,
        no_size_limit,
        no_time_limit,
        names_only,
        filter(&parsed),
        ber::nest(SEQUENCE, &attributes),
    ];
    Ok(ber::nest(SEARCH, &fields))
}

fn string(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    ber::element(STRING, bytes.as_ref())
}

/// The tags are those of RFC 4511, section 4.5.1.
fn filter(term: &Filter) -> Vec<u8> {
    match term {
        Filter::And(terms) => ber::nest(0xa0, &Vec::from_iter(terms.iter().map(filter))),
        Filter::Or(terms) => ber::nest(0xa1, &Vec::from_iter(terms.iter().map(filter))),
        Filter::Not(term) => ber::element(0xa2, &filter(term)),
        Filter::Present(attribute) => ber::element(0x87, attribute.as_bytes()),
        Filter::Compare {
            attribute,
            comparison,
            value,
        } => {
            let tag = match comparison {
                Comparison::Equal => 0xa3,
                Comparison::AtLeast => 0xa5,
                Comparison::AtMost => 0xa6,
                Comparison::Approximate => 0xa8,
            };
            ber::nest(tag, &[string(attribute), string(value)])
        }
        Filter::Substrings {
            attribute,
            first,
            middle,
            last,
        } => {
            let mut parts = Vec::new();
            if !first.is_empty() {
                parts.push(ber::element(0x80, first));
            }
            for part in middle {
                parts.push(ber::element(0x81, part));
            }
            if !last.is_empty() {
                parts.push(ber::element(0x82, last));
            }
            ber::nest(0xa4, &[string(attribute), ber::nest(SEQUENCE, &parts)])
        }
        Filter::Extensible {
            attribute,
            rule,
            in_dn,
            value,
        } => {
            let mut fields = Vec::new();
            if let Some(rule) = rule {
                fields.push(ber::element(0x81, rule.as_bytes()));
            }
            if let Some(attribute) = attribute {
                fields.push(ber::element(0x82, attribute.as_bytes()));
            }
            fields.push(ber::element(0x83, value));
            if *in_dn {
                fields.push(ber::boolean(0x84, true));
            }
            ber::nest(0xa9, &fields)
        }
    }
}
