//! An entry as the server sent it. ldap3's own `SearchEntry` copies every value, and panics on a DN that is not UTF-8.

use ldap3::asn1::{PL, StructureTag};

use crate::source::Failure;

pub struct Record {
    pub dn: Vec<u8>,
    attributes: Vec<Attribute>,
}

struct Attribute {
    name: Vec<u8>,
    values: Vec<StructureTag>,
}

/// Active Directory sends an attribute with very many values in parts, named like `member;range=0-1499`.
#[derive(Debug, PartialEq)]
pub struct Range {
    pub attribute: String,
    pub first: u64,
    /// `None` in the last part.
    pub last: Option<u64>,
}

impl Record {
    pub fn new(entry: StructureTag) -> Result<Self, Failure> {
        fn pair(tag: StructureTag) -> Option<(Vec<u8>, Vec<StructureTag>)> {
            let [name, list] = tag.expect_constructed()?.try_into().ok()?;
            Some((name.expect_primitive()?, list.expect_constructed()?))
        }
        let read = || {
            let (dn, list) = pair(entry)?;
            let attributes = list.into_iter().map(|tag| pair(tag).map(|(name, values)| Attribute { name, values }));
            Some(Self { dn, attributes: attributes.collect::<Option<_>>()? })
        };
        read().ok_or_else(super::errors::malformed)
    }

    /// In the server's order, which means nothing.
    pub fn values<'a>(&'a self, attribute: &str) -> impl Iterator<Item = &'a [u8]> {
        let named = self.attributes.iter().filter(|each| each.name.eq_ignore_ascii_case(attribute.as_bytes()));
        named.flat_map(Attribute::values)
    }

    /// The least value, so that every server gives the same one.
    pub fn value(&self, attribute: &str) -> Option<&[u8]> {
        self.values(attribute).min()
    }

    pub fn number<T: std::str::FromStr>(&self, attribute: &str) -> Option<T> {
        str::from_utf8(self.value(attribute)?).ok()?.parse().ok()
    }

    /// The values of `attribute` with any options, such as `lastusn;userroot`.
    pub fn values_with_options<'a>(&'a self, attribute: &str) -> impl Iterator<Item = &'a [u8]> {
        let named = self.attributes.iter().filter(|each| {
            each.name
                .split(|&byte| byte == b';')
                .next()
                .is_some_and(|name| name.eq_ignore_ascii_case(attribute.as_bytes()))
        });
        named.flat_map(Attribute::values)
    }

    pub fn has_range(&self) -> bool {
        self.attributes.iter().any(|each| each.range().is_some())
    }

    /// Gives the next ranged attribute its plain name, and says which part of it this record holds.
    pub fn take_range(&mut self) -> Option<Range> {
        self.attributes.iter_mut().find_map(|each| {
            let range = each.range()?;
            each.name.truncate(range.attribute.len());
            Some(range)
        })
    }

    pub fn append(&mut self, more: Self) {
        self.attributes.extend(more.attributes);
    }

    /// About what its values take on the wire.
    pub fn size(&self) -> usize {
        self.attributes.iter().flat_map(Attribute::values).map(|value| value.len() + 2).sum()
    }
}

impl Attribute {
    fn values(&self) -> impl Iterator<Item = &[u8]> {
        self.values.iter().filter_map(|value| match &value.payload {
            PL::P(bytes) => Some(&bytes[..]),
            PL::C(_) => None,
        })
    }

    fn range(&self) -> Option<Range> {
        if !self.name.contains(&b';') {
            return None;
        }
        let name = str::from_utf8(&self.name).ok()?.to_ascii_lowercase();
        let (attribute, bounds) = name.split_once(";range=")?;
        let (first, last) = bounds.split_once('-').unwrap_or((bounds, ""));
        // Bounds that cannot be read give a range that follows no other, so that the fetch fails.
        let bound = |text: &str| text.parse().unwrap_or(u64::MAX);
        Some(Range { attribute: attribute.to_owned(), first: bound(first), last: (last != "*").then(|| bound(last)) })
    }
}

#[cfg(test)]
impl Record {
    pub fn sample(dn: &str, values: &[(&str, &[u8])]) -> Self {
        let tag = |value: &[u8]| StructureTag {
            class: ldap3::asn1::TagClass::Universal,
            id: 4,
            payload: PL::P(value.into()),
        };
        let attributes = values.iter().map(|&(name, value)| Attribute { name: name.into(), values: vec![tag(value)] });
        Self { dn: dn.into(), attributes: attributes.collect() }
    }
}
