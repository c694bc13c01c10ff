//! What the client sends.

use nsswarm_core::Failure;
use nsswarm_core::ldap_filter::{Comparison, Filter};
use nsswarm_core::text::printable;

use super::ber::*;
use super::control::Control;

const BIND: u8 = 0x60;
const UNBIND: u8 = 0x42;
const SEARCH: u8 = 0x63;
const EXTENDED: u8 = 0x77;
const PASSWORD: u8 = 0x80;
const SASL: u8 = 0xa3;
const EXTENDED_NAME: u8 = 0x80;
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
    let mut fields = vec![number(INTEGER, id), operation];
    if !controls.is_empty() {
        let controls = Vec::from_iter(controls.iter().map(Control::encode));
        fields.push(nest(CONTROLS, &controls));
    }
    nest(SEQUENCE, &fields)
}

pub(crate) fn simple_bind(dn: &str, password: &str) -> Vec<u8> {
    bind(dn, element(PASSWORD, password))
}

pub(crate) fn kerberos_bind(token: &[u8]) -> Vec<u8> {
    bind("", nest(SASL, &[string("GSSAPI"), string(token)]))
}

fn bind(dn: &str, proof: Vec<u8>) -> Vec<u8> {
    nest(BIND, &[number(INTEGER, VERSION), string(dn), proof])
}

pub(crate) fn unbind() -> Vec<u8> {
    element(UNBIND, [])
}

pub(crate) fn start_tls() -> Vec<u8> {
    element(EXTENDED, element(EXTENDED_NAME, START_TLS))
}

/// With `types_only`, the entries come with the names of their attributes, and no values.
pub(crate) fn search(query: Query, types_only: bool) -> Result<Vec<u8>, Failure> {
    let parsed = Filter::parse(query.filter).map_err(|cause| {
        let cause = printable(cause);
        Failure::rejected(format!(
            "a filter is invalid, since {cause}; check the filters and attributes"
        ))
    })?;
    let attributes = Vec::from_iter(query.attributes.iter().map(string));
    let fields = [
        string(query.base),
        number(ENUMERATED, query.scope as u32),
        number(ENUMERATED, 0), // Aliases are never followed.
        number(INTEGER, 0),    // No size limit.
        number(INTEGER, 0),    // No time limit.
        element(BOOLEAN, if types_only { TRUE } else { FALSE }),
        filter(&parsed),
        nest(SEQUENCE, &attributes),
    ];
    Ok(nest(SEARCH, &fields))
}

/// The tags are those of RFC 4511, section 4.5.1.
fn filter(term: &Filter) -> Vec<u8> {
    match term {
        Filter::And(terms) => nest(0xa0, &Vec::from_iter(terms.iter().map(filter))),
        Filter::Or(terms) => nest(0xa1, &Vec::from_iter(terms.iter().map(filter))),
        Filter::Not(term) => element(0xa2, filter(term)),
        Filter::Present(attribute) => element(0x87, attribute),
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
            nest(tag, &[string(attribute), string(value)])
        }
        Filter::Substrings {
            attribute,
            first,
            middle,
            last,
        } => {
            let end = |tag, part: &[u8]| optional(tag, (!part.is_empty()).then_some(part));
            let middle = middle.iter().flat_map(|part| element(0x81, part));
            let parts = [end(0x80, first), middle.collect(), end(0x82, last)];
            nest(0xa4, &[string(attribute), nest(SEQUENCE, &parts)])
        }
        Filter::Extensible {
            attribute,
            rule,
            in_dn,
            value,
        } => {
            let fields = [
                optional(0x81, rule.as_ref()),
                optional(0x82, attribute.as_ref()),
                element(0x83, value),
                optional(0x84, in_dn.then_some(TRUE)),
            ];
            nest(0xa9, &fields)
        }
    }
}
