//! The ids that sssd computes from Windows security identifiers.

use nsswarm_core::config::ldap::IdRanges;
use nsswarm_core::sid::{Domain, Sid};

/// How many of a domain's ranges a lookup by id considers: 50 million RIDs at the default size.
const RANGES_SEARCHED: u32 = 256;

/// The id space is cut into slices. Each run of `size` RIDs in a domain, a range, is hashed to one
/// of them.
#[derive(Clone, Debug)]
pub(crate) struct IdMap {
    min: u32,
    size: u32,
    slices: u32,
    /// Its first range has slice 0.
    pub default_domain: Option<Domain>,
}

impl IdMap {
    /// `ranges` has been validated.
    pub(crate) fn new(ranges: &IdRanges) -> Self {
        let default_sid = ranges.default_domain_sid.as_ref();
        Self {
            min: ranges.min,
            size: ranges.size,
            slices: (ranges.max - ranges.min) / ranges.size,
            default_domain: default_sid.and_then(|text| text.parse().ok()),
        }
    }

    /// `None` if an earlier range of the domain has the same slice. sssd's answer then depends on
    /// which account it met first, and any choice of ours could give two people one uid.
    pub(crate) fn id(&self, Sid { domain, rid }: Sid) -> Option<u32> {
        let range = rid / self.size;
        let slice = self.slice(domain, range)?;
        let shared = (0..range.min(RANGES_SEARCHED))
            .any(|earlier| self.slice(domain, earlier) == Some(slice));
        (!shared).then_some(self.min + slice * self.size + rid % self.size)
    }

    /// The SID in `domain` that has this id.
    pub(crate) fn sid(&self, domain: Domain, id: u32) -> Option<Sid> {
        let offset = id.checked_sub(self.min)?;
        let range = (0..RANGES_SEARCHED)
            .find(|&range| self.slice(domain, range) == Some(offset / self.size))?;
        let first_rid = range.checked_mul(self.size)?;
        let rid = first_rid.checked_add(offset % self.size)?;
        Some(Sid { domain, rid })
    }

    fn slice(&self, domain: Domain, range: u32) -> Option<u32> {
        if range == 0 && self.default_domain == Some(domain) {
            return Some(0);
        }
        let Domain([a, b, c]) = domain;
        let mut name = format!("S-1-5-21-{a}-{b}-{c}");
        let mut first = None;
        if range > 0 {
            name += &format!("-{}", range.checked_mul(self.size)?);
            first = self.slice(domain, 0);
        }
        let hashed = murmur3::murmur3_32(&mut name.as_bytes(), 0xdead_beef).ok()? % self.slices;
        let taken = |slice| Some(slice) == first || (slice == 0 && self.default_domain.is_some());
        (hashed..self.slices)
            .chain(0..hashed)
            .find(|&slice| !taken(slice))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sid(rid: u32) -> Sid {
        let domain = Domain([123, 456, 789]);
        Sid { domain, rid }
    }

    #[test]
    fn ids_are_those_of_sssd_in_both_directions() {
        let map = IdMap::new(&IdRanges::default());
        for (rid, id) in [
            (0, 1842600000),
            (199999, 1842799999),
            (200000, 1543600000),
            (4000000, 575600000),
        ] {
            assert_eq!(map.id(sid(rid)), Some(id));
            assert_eq!(map.sid(sid(0).domain, id), Some(sid(rid)));
        }
        assert_eq!(map.sid(sid(0).domain, 1000), None);
    }

    #[test]
    fn binary_sids_are_read_and_written() {
        let bytes = b"\x01\x05\0\0\0\0\0\x05\x15\0\0\0\xa0\x65\xcf\x7e\x78\x4b\x9b\x5f\xe7\x7c\x87\x70\x09\x1c\x01\0";
        let sid = Sid::from_bytes(bytes).unwrap();
        let domain = "S-1-5-21-2127521184-1604012920-1887927527".parse().unwrap();
        assert_eq!(sid, Sid { domain, rid: 72713 });
        assert_eq!(IdMap::new(&IdRanges::default()).id(sid), Some(882672713));
        assert_eq!(sid.to_bytes(), bytes);
        let administrators = b"\x01\x02\0\0\0\0\0\x05\x20\0\0\0\x20\x02\0\0";
        assert_eq!(Sid::from_bytes(administrators), None);
    }

    #[test]
    fn the_default_domain_has_the_first_slice() {
        let ranges = IdRanges {
            default_domain_sid: Some("S-1-5-21-123-456-789".into()),
            ..IdRanges::default()
        };
        assert_eq!(IdMap::new(&ranges).id(sid(513)), Some(200513));
    }

    #[test]
    fn two_rids_never_share_an_id() {
        let map = IdMap::new(&IdRanges {
            min: 1000,
            max: 1040,
            size: 10,
            default_domain_sid: None,
        });
        let mut ids: Vec<_> = (0..200).filter_map(|rid| map.id(sid(rid))).collect();
        ids.sort_unstable();
        assert_eq!(ids, Vec::from_iter(1000..1040));
    }
}
