//! Windows security identifiers.

use std::str::FromStr;

/// `S-1-5-21` and four more numbers.
const PREFIX: [u8; 12] = [1, 5, 0, 0, 0, 0, 0, 5, 21, 0, 0, 0];
/// `S-1-5-32` and one more number.
const BUILT_IN_PREFIX: [u8; 12] = [1, 2, 0, 0, 0, 0, 0, 5, 32, 0, 0, 0];

/// The three numbers after `S-1-5-21`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Domain(pub [u32; 3]);

/// The SID of an account in a domain. Built-in and well-known ones have another shape.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sid {
    pub domain: Domain,
    pub rid: u32,
}

impl FromStr for Domain {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let numbers = text.strip_prefix("S-1-5-21-").ok_or(())?.split('-');
        match Vec::from_iter(numbers.map(str::parse))[..] {
            [Ok(a), Ok(b), Ok(c)] => Ok(Self([a, b, c])),
            _ => Err(()),
        }
    }
}

impl Sid {
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (&[a, b, c, rid], []) = bytes.strip_prefix(&PREFIX)?.as_chunks() else {
            return None;
        };
        Some(Self {
            domain: Domain([a, b, c].map(u32::from_le_bytes)),
            rid: u32::from_le_bytes(rid),
        })
    }

    pub fn to_bytes(self) -> Vec<u8> {
        let Domain([a, b, c]) = self.domain;
        let numbers = [a, b, c, self.rid].map(u32::to_le_bytes);
        [&PREFIX, numbers.as_flattened()].concat()
    }
}

/// The SID of the built-in group with this RID.
pub fn built_in(rid: u32) -> Vec<u8> {
    [&BUILT_IN_PREFIX[..], &rid.to_le_bytes()].concat()
}

/// The RID, if this is the SID of a built-in group.
pub fn built_in_rid(sid: &[u8]) -> Option<u32> {
    let rid = sid.strip_prefix(&BUILT_IN_PREFIX)?;
    Some(u32::from_le_bytes(rid.try_into().ok()?))
}
