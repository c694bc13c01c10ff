//! The elements that LDAP messages are made of: a tag, a length and the content. `asn1-rs` codes
//! their headers.

use asn1_rs::nom::Err::Incomplete;
use asn1_rs::{FromBer, Header, Integer, Length, ToDer};
use nsswarm_core::Failure;

pub(crate) const BOOLEAN: u8 = 0x01;
pub(crate) const INTEGER: u8 = 0x02;
pub(crate) const STRING: u8 = 0x04;
pub(crate) const ENUMERATED: u8 = 0x0a;
pub(crate) const SEQUENCE: u8 = 0x30;
pub(crate) const SET: u8 = 0x31;

/// The contents of a boolean.
pub(crate) const TRUE: [u8; 1] = [0xff];
pub(crate) const FALSE: [u8; 1] = [0];

/// The bytes are not what LDAP has in that place.
#[derive(Debug)]
pub struct Malformed;

impl From<Malformed> for Failure {
    fn from(_: Malformed) -> Self {
        Self::rejected(
            "the answer is not valid LDAP; check the port, and whether it needs ldaps:// or ldap://",
        )
    }
}

/// An element's tag, the size of its content, and everything after its header.
type Start<'a> = (u8, usize, &'a [u8]);

/// Reads a header, or gives `None` if `bytes` end within it. The content need not have arrived.
/// LDAP has only tags of one byte, and definite lengths.
#[inline]
pub(crate) fn start(bytes: &[u8]) -> Result<Option<Start<'_>>, Malformed> {
    /// A tag with all of these bits goes on in further bytes.
    const LONG_TAG: u8 = 0x1f;
    // Nearly every element is under 128 bytes, so that its length is one plain byte.
    if let &[tag, size @ ..0x80, ref rest @ ..] = bytes
        && tag & LONG_TAG != LONG_TAG
    {
        return Ok(Some((tag, size.into(), rest)));
    }
    long_start(bytes)
}

fn long_start(bytes: &[u8]) -> Result<Option<Start<'_>>, Malformed> {
    match Header::from_ber(bytes) {
        Ok((rest, header)) => match (header.raw_tag(), header.length()) {
            (Some(&[tag]), Length::Definite(size)) => Ok(Some((tag, size, rest))),
            _ => Err(Malformed),
        },
        Err(Incomplete(_)) => Ok(None),
        Err(_) => Err(Malformed),
    }
}

/// Reads elements that follow one another. It copies nothing, and looks inside none.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The next element's tag and content.
    #[inline]
    pub(crate) fn any(&mut self) -> Result<(u8, &'a [u8]), Malformed> {
        let (tag, size, mut rest) = start(self.0)?.ok_or(Malformed)?;
        let content = rest.split_off(..size).ok_or(Malformed)?;
        self.0 = rest;
        Ok((tag, content))
    }

    /// The content of the next element, which must have this tag.
    #[inline]
    pub(crate) fn take(&mut self, tag: u8) -> Result<&'a [u8], Malformed> {
        match self.any()? {
            (found, content) if found == tag => Ok(content),
            _ => Err(Malformed),
        }
    }

    /// The content of the next element, if there is one and it has this tag.
    #[inline]
    pub(crate) fn optional(&mut self, tag: u8) -> Result<Option<&'a [u8]>, Malformed> {
        if self.0.first() != Some(&tag) {
            return Ok(None);
        }
        Ok(Some(self.take(tag)?))
    }

    /// A reader of the elements inside the next one.
    #[inline]
    pub(crate) fn enter(&mut self, tag: u8) -> Result<Self, Malformed> {
        Ok(Self(self.take(tag)?))
    }

    pub(crate) fn number(&mut self, tag: u8) -> Result<u32, Malformed> {
        match self.take(tag)? {
            [] => Err(Malformed),
            content => Integer::new(content).as_u32().map_err(|_| Malformed),
        }
    }

    /// Reads all that is left, one of `things` with each call of `read`, and at most `limit`.
    pub(crate) fn list<T>(
        mut self,
        limit: usize,
        things: &str,
        read: impl Fn(&mut Self) -> Result<T, Malformed>,
    ) -> Result<Vec<T>, Failure> {
        let mut list = Vec::new();
        while !self.is_empty() {
            if list.len() == limit {
                return Err(Failure::rejected(format!(
                    "an answer is over the limit of {limit} {things}; see the server's log"
                )));
            }
            list.push(read(&mut self)?);
        }
        Ok(list)
    }
}

pub(crate) fn element(tag: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let content = content.as_ref();
    let mut bytes = vec![tag];
    Length::Definite(content.len())
        .write_der_header(&mut bytes)
        .expect("a vector takes any write");
    bytes.extend_from_slice(content);
    bytes
}

pub(crate) fn string(content: impl AsRef<[u8]>) -> Vec<u8> {
    element(STRING, content)
}

/// An element, or no bytes at all for a field that is left out.
pub(crate) fn optional(tag: u8, content: Option<impl AsRef<[u8]>>) -> Vec<u8> {
    content.map_or_else(Vec::new, |content| element(tag, content))
}

/// An element that holds others.
pub(crate) fn nest(tag: u8, elements: &[Vec<u8>]) -> Vec<u8> {
    element(tag, elements.concat())
}

pub(crate) fn number(tag: u8, value: u32) -> Vec<u8> {
    let mut bytes = value.to_der_vec().expect("a vector takes any write");
    bytes[0] = tag;
    bytes
}
