//! A uid or gid that an entry holds: as a number or as the RID of its SID, plus an offset.

use std::borrow::Cow;

use nsswarm_core::config::ldap::rid_domain;
use nsswarm_core::sid::{self, Domain, Sid};

use super::filter::equals;
use super::mapping::Usable;
use crate::net::ldap::Record;

const OTHER_DOMAIN: &str =
    "its objectSid is not of the domain that its id attribute names; check that SID, or the bases";
const NO_NUMBER: &str = "its id is no number from 0 to 4294967295; correct it in the directory";

pub(crate) struct IdField {
    pub attribute: String,
    /// Set if the id is the RID of a SID in this domain.
    pub domain: Option<Domain>,
    offset: u32,
}

impl IdField {
    /// `attribute` is as the configuration has it, and has been validated.
    pub(crate) fn new(attribute: String, offset: Option<u32>) -> Self {
        let domain = rid_domain(&attribute);
        Self {
            attribute: domain.map_or(attribute, |_| "objectSid".into()),
            domain,
            offset: offset.unwrap_or(0),
        }
    }

    /// The id as text, or `None` if the entry has none. The account rules check its range.
    pub(crate) fn read<'a>(&self, record: &'a Record) -> Usable<Option<Cow<'a, [u8]>>> {
        let Some(value) = record.value(&self.attribute) else {
            return Ok(None);
        };
        let number = match self.domain {
            // RIDs repeat from domain to domain, so a second domain would give two people one id.
            Some(domain) => match Sid::from_bytes(value) {
                Some(sid) if sid.domain == domain => sid.rid,
                _ => sid::built_in_rid(value).ok_or(OTHER_DOMAIN)?,
            },
            None if self.offset == 0 => return Ok(Some(Cow::Borrowed(value))),
            None => record.number(&self.attribute).ok_or(NO_NUMBER)?,
        };
        let id = u64::from(number) + u64::from(self.offset);
        Ok(Some(Cow::Owned(id.to_string().into_bytes())))
    }

    /// The filters that find the entry with this id. There are none if no entry can have it.
    pub(crate) fn filters(&self, id: u32) -> Vec<String> {
        let Some(number) = id.checked_sub(self.offset) else {
            return Vec::new();
        };
        let values = match self.domain {
            Some(domain) => vec![
                Sid {
                    domain,
                    rid: number,
                }
                .to_bytes(),
                sid::built_in(number),
            ],
            None => vec![number.to_string().into_bytes()],
        };
        Vec::from_iter(values.iter().map(|value| equals(&self.attribute, value)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(attribute: &str, offset: u32, value: &[u8]) -> Usable<String> {
        let field = IdField::new(attribute.into(), Some(offset));
        let record = Record::sample("cn=a", &[(&field.attribute, value)]);
        let id = field.read(&record)?.unwrap();
        Ok(String::from_utf8_lossy(&id).into_owned())
    }

    #[test]
    fn an_offset_never_wraps_and_is_never_skipped() {
        assert_eq!(read("uidNumber", 10, b"5").unwrap(), "15");
        assert_eq!(read("uidNumber", 10, b"4294967295").unwrap(), "4294967305");
        assert_eq!(read("uidNumber", 10, b"-5"), Err(NO_NUMBER));
        let field = IdField::new("uidNumber".into(), Some(10));
        assert_eq!(field.filters(15), ["(uidNumber=5)"]);
        assert!(field.filters(9).is_empty());
    }

    #[test]
    fn a_rid_counts_only_in_its_own_domain() {
        let domain = Domain([1, 2, 3]);
        let sid = Sid { domain, rid: 1105 }.to_bytes();
        assert_eq!(read("objectsid:S-1-5-21-1-2-3", 0, &sid).unwrap(), "1105");
        assert_eq!(read("objectSid:S-1-5-21-1-2-4", 0, &sid), Err(OTHER_DOMAIN));
    }
}
