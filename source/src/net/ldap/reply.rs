//! What the server sends.

use nsswarm_core::Failure;
use nsswarm_core::text::printable;

use super::ber::{ENUMERATED, INTEGER, Malformed, Reader, STRING};
use super::request::CONTROLS;
use super::{Control, Record, code};

const BIND_DONE: u8 = 0x61;
const ENTRY: u8 = 0x64;
const SEARCH_DONE: u8 = 0x65;
const REFERENCE: u8 = 0x73;
const EXTENDED_DONE: u8 = 0x78;
const INTERMEDIATE: u8 = 0x79;

const MAX_REFERRALS: usize = 1000;
/// The most that is kept of a server's remark, a DN in a message, a URL or an OID.
const MAX_TEXT_BYTES: usize = 4096;

#[derive(Debug, PartialEq)]
pub struct Message {
    /// The request that this answers, or 0 for a notice that nobody asked for.
    pub id: u32,
    pub body: Body,
}

#[derive(Debug, PartialEq)]
pub enum Body {
    /// The result of a bind, with the server's next SASL token if there is one.
    Bind(LdapResult, Vec<u8>),
    Extended(LdapResult),
    Search(Reply),
}

/// One part of the answer to a search.
#[derive(Debug, PartialEq)]
pub enum Reply {
    Entry(Record),
    /// Some entries are on another server. Any of these URLs leads to them.
    Referral(Vec<String>),
    /// News of the search itself, as a sync search sends.
    Intermediate {
        name: String,
        value: Vec<u8>,
    },
    Done(LdapResult),
}

/// How an operation ended.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LdapResult {
    /// The result code, which is 0 for success.
    pub code: u32,
    /// The server's own words.
    pub text: String,
    pub referrals: Vec<String>,
    pub controls: Vec<Control>,
}

impl Message {
    /// Decodes the content of a message's outer sequence.
    pub(super) fn decode(content: &[u8]) -> Result<Self, Failure> {
        const NAME: u8 = 0x80;
        const VALUE: u8 = 0x81;
        const SASL_TOKEN: u8 = 0x87;
        let mut envelope = Reader(content);
        let id = envelope.number(INTEGER)?;
        let (tag, operation) = envelope.any()?;
        let controls = envelope.optional(CONTROLS)?.unwrap_or_default();
        let controls = Control::decode_list(Reader(controls))?;
        let mut fields = Reader(operation);
        let body = match tag {
            ENTRY => Body::Search(Reply::Entry(Record::decode(fields, controls)?)),
            REFERENCE => Body::Search(Reply::Referral(urls(fields)?)),
            SEARCH_DONE => Body::Search(Reply::Done(LdapResult::decode(&mut fields, controls)?)),
            EXTENDED_DONE => Body::Extended(LdapResult::decode(&mut fields, controls)?),
            BIND_DONE => Body::Bind(
                LdapResult::decode(&mut fields, controls)?,
                fields.optional(SASL_TOKEN)?.unwrap_or_default().to_vec(),
            ),
            INTERMEDIATE => Body::Search(Reply::Intermediate {
                name: text(fields.optional(NAME)?.unwrap_or_default()),
                value: fields.optional(VALUE)?.unwrap_or_default().to_vec(),
            }),
            _ => return Err(Malformed.into()),
        };
        Ok(Self { id, body })
    }
}

impl LdapResult {
    fn decode(fields: &mut Reader, controls: Vec<Control>) -> Result<Self, Failure> {
        const REFERRALS: u8 = 0xa3;
        let code = fields.number(ENUMERATED)?;
        let _matched_dn = fields.take(STRING)?;
        let remark = fields.take(STRING)?;
        let referrals = fields.optional(REFERRALS)?.unwrap_or_default();
        // A refusal is worth showing in any encoding, but a garbled claim of success is not
        // believed.
        if code == code::SUCCESS && str::from_utf8(remark).is_err() {
            return Err(Malformed.into());
        }
        Ok(Self {
            code,
            text: text(remark),
            referrals: urls(Reader(referrals))?,
            controls,
        })
    }

    /// The code and the server's words, fit for a message.
    pub fn said(&self) -> String {
        let text = printable(self.text.trim_end_matches(['\0', '\n']));
        if text.is_empty() {
            format!("result {}", self.code)
        } else {
            format!("result {}: {text:.200}", self.code)
        }
    }

    /// The failure for a result that means the same whatever was asked. `action` completes "the
    /// server refuses".
    pub fn refusal(&self, action: &str) -> Failure {
        let said = self.said();
        match self.code {
            code::BUSY | code::UNAVAILABLE => Failure::busy(format!(
                "the server is busy or unavailable ({said}); see its load and its log"
            )),
            code::NEEDS_STRONGER_AUTHENTICATION | code::NEEDS_CONFIDENTIALITY => {
                Failure::rejected(format!(
                    "the server refuses {action} without encryption ({said}); use ldaps:// or set start_tls = true"
                ))
            }
            _ => Failure::rejected(format!("the server refuses {action} ({said}); see its log")),
        }
    }
}

fn urls(list: Reader) -> Result<Vec<String>, Failure> {
    list.list(MAX_REFERRALS, "referrals", |url| url.take(STRING).map(text))
}

pub(super) fn text(bytes: &[u8]) -> String {
    let kept = bytes.len().min(MAX_TEXT_BYTES);
    String::from_utf8_lossy(&bytes[..kept]).into_owned()
}
