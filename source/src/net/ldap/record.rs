//! An entry as the server sent it. Its values stay in their encoded form, so none costs an
//! allocation.

use std::ops;

use nsswarm_core::text::printable;
use nsswarm_core::{Failure, MAX_ENTRY_BYTES};

use super::ber::{Reader, SEQUENCE, SET, STRING};
use super::control::Control;

/// The most values in one entry. Three bytes on the wire make a value, and its users need many
/// times that for each.
pub(crate) const MAX_VALUES: usize = 2_000_000;
/// The most attributes in one entry. Each further range of an attribute counts as one.
pub(crate) const MAX_ATTRIBUTES: usize = 10_000;

#[derive(Debug, PartialEq)]
pub struct Record {
    pub dn: Vec<u8>,
    pub controls: Vec<Control>,
    /// The encoded attributes.
    bytes: Vec<u8>,
    attributes: Vec<Attribute>,
    value_count: usize,
}

/// Where an attribute's name and its encoded values lie in the record's bytes.
#[derive(Debug, PartialEq)]
struct Attribute {
    name: ops::Range<usize>,
    values: ops::Range<usize>,
}

/// Active Directory sends an attribute with very many values in parts, named like
/// `member;range=0-1499`.
#[derive(Debug, PartialEq)]
pub struct Range {
    pub attribute: String,
    pub first: u64,
    /// `None` in the last part.
    pub last: Option<u64>,
}

impl Record {
    /// Checks the whole entry, and copies it only if it is sound and within the limits.
    pub(super) fn decode(mut entry: Reader, controls: Vec<Control>) -> Result<Self, Failure> {
        /// Room for the attributes of a usual account.
        const USUAL_ATTRIBUTES: usize = 16;
        let dn = entry.take(STRING)?;
        let bytes = entry.take(SEQUENCE)?;
        let place = |part: &[u8]| {
            let start = part.as_ptr().addr() - bytes.as_ptr().addr();
            start..start + part.len()
        };
        let mut attributes = Vec::with_capacity(USUAL_ATTRIBUTES);
        let mut value_count = 0;
        let mut list = Reader(bytes);
        while !list.is_empty() {
            within_limit(dn, attributes.len() + 1, MAX_ATTRIBUTES, "attributes")?;
            let mut attribute = list.enter(SEQUENCE)?;
            let name = attribute.take(STRING)?;
            let mut values = attribute.enter(SET)?;
            attributes.push(Attribute {
                name: place(name),
                values: place(values.0),
            });
            while !values.is_empty() {
                values.take(STRING)?;
                value_count += 1;
                within_limit(dn, value_count, MAX_VALUES, "values")?;
            }
        }
        Ok(Self {
            dn: dn.to_vec(),
            controls,
            bytes: bytes.to_vec(),
            attributes,
            value_count,
        })
    }

    /// The names of the attributes, as the server spelled them.
    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        let attributes = self.attributes.iter();
        attributes.map(|each| &self.bytes[each.name.clone()])
    }

    /// The values of each attribute whose name is wanted.
    fn values_where(&self, is_wanted: impl Fn(&[u8]) -> bool) -> impl Iterator<Item = &[u8]> {
        let attributes = self.attributes.iter();
        attributes
            .filter(move |each| is_wanted(&self.bytes[each.name.clone()]))
            .flat_map(|each| strings(Reader(&self.bytes[each.values.clone()])))
    }

    /// The values of `attribute` in the server's order, which is as a rule that of their adding.
    pub fn values<'a>(&'a self, attribute: &str) -> impl Iterator<Item = &'a [u8]> {
        self.values_where(|name| name.eq_ignore_ascii_case(attribute.as_bytes()))
    }

    /// Whether the entry has any of these object classes.
    pub(crate) fn has_any_class(&self, classes: &[&str]) -> bool {
        let is_named = |own: &[u8], class: &str| own.eq_ignore_ascii_case(class.as_bytes());
        self.values("objectClass")
            .any(|own| classes.iter().any(|class| is_named(own, class)))
    }

    /// The least value, so that every server gives the same one.
    pub fn value(&self, attribute: &str) -> Option<&[u8]> {
        self.values(attribute).min()
    }

    /// The first value, which is the one that sssd and nslcd serve.
    pub fn first(&self, attribute: &str) -> Option<&[u8]> {
        self.values(attribute).next()
    }

    pub fn number<T: std::str::FromStr>(&self, attribute: &str) -> Option<T> {
        str::from_utf8(self.value(attribute)?).ok()?.parse().ok()
    }

    /// The values of `attribute` with any options, such as `lastusn;userroot`.
    pub fn values_with_options<'a>(&'a self, attribute: &str) -> impl Iterator<Item = &'a [u8]> {
        self.values_where(|name| {
            let end = memchr::memchr(b';', name).unwrap_or(name.len());
            name[..end].eq_ignore_ascii_case(attribute.as_bytes())
        })
    }

    pub fn has_range(&self) -> bool {
        self.names().any(|name| Range::of(name).is_some())
    }

    /// Gives the next ranged attribute its plain name, and says which part of it this record holds.
    pub fn take_range(&mut self) -> Option<Range> {
        for each in &mut self.attributes {
            if let Some(range) = Range::of(&self.bytes[each.name.clone()]) {
                each.name.end = each.name.start + range.attribute.len();
                return Some(range);
            }
        }
        None
    }

    /// Adds the attributes of a further part of the same entry, within the limits for one entry.
    pub fn append(&mut self, more: Self) -> Result<(), Failure> {
        let offset = self.bytes.len();
        let mebibytes = (offset + more.bytes.len()).div_ceil(1 << 20);
        let attribute_count = self.attributes.len() + more.attributes.len();
        let value_count = self.value_count + more.value_count;
        within_limit(&self.dn, mebibytes, MAX_ENTRY_BYTES >> 20, "MiB")?;
        within_limit(&self.dn, attribute_count, MAX_ATTRIBUTES, "attributes")?;
        within_limit(&self.dn, value_count, MAX_VALUES, "values")?;
        for Attribute { name, values } in more.attributes {
            self.attributes.push(Attribute {
                name: offset + name.start..offset + name.end,
                values: offset + values.start..offset + values.end,
            });
        }
        self.bytes.extend_from_slice(&more.bytes);
        self.value_count = value_count;
        Ok(())
    }

    /// What its values took on the wire. It is 0 if there are none.
    pub fn size(&self) -> usize {
        self.attributes.iter().map(|each| each.values.len()).sum()
    }
}

impl Range {
    fn of(name: &[u8]) -> Option<Self> {
        if !name.contains(&b';') {
            return None;
        }
        let name = str::from_utf8(name).ok()?.to_ascii_lowercase();
        let (attribute, bounds) = name.split_once(";range=")?;
        let (first, last) = bounds.split_once('-').unwrap_or((bounds, ""));
        // Bounds that cannot be read give a range that follows no other, so that the sync fails.
        let bound = |text: &str| text.parse().unwrap_or(u64::MAX);
        Some(Self {
            attribute: attribute.to_owned(),
            first: bound(first),
            last: if last == "*" { None } else { Some(bound(last)) },
        })
    }
}

/// The contents of a list of strings, which `decode` has checked.
fn strings(mut list: Reader<'_>) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || list.optional(STRING).ok()?)
}

#[inline]
fn within_limit(dn: &[u8], count: usize, limit: usize, unit: &str) -> Result<(), Failure> {
    if count <= limit {
        return Ok(());
    }
    let dn = printable(super::reply::text(dn));
    Err(Failure::rejected(format!(
        "{dn:.200} is over the limit of {limit} {unit} for an entry; split it"
    )))
}

#[cfg(test)]
impl Record {
    pub fn sample(dn: &str, values: &[(&str, &[u8])]) -> Self {
        use super::ber::{element, nest, string};
        let encode = |&(name, value)| nest(SEQUENCE, &[string(name), element(SET, string(value))]);
        let attributes = Vec::from_iter(values.iter().map(encode));
        let entry = [string(dn), nest(SEQUENCE, &attributes)].concat();
        Self::decode(Reader(&entry), Vec::new()).unwrap()
    }
}
