//! Which of the three maps that may hold a user's password counts.
//!
//! The password field in `passwd.byname` decides, as it does for libnss_nis and pam_unix. A site
//! that merges its hashes into that map often keeps an old `shadow.byname`, which must not bring
//! back old passwords or undo a lock.

use foldhash::HashMap;

use super::maps::{ADJUNCT, Maps, PASSWD, Records, SHADOW};
use super::{Result, host};
use crate::lines::{self, Collector, Origin, Reason, Secret};

const IGNORED: Reason = "holds a password that is ignored, since the password field in passwd.byname does not point to it; \
                         remove the map if it is left over, or else build the maps again";

pub(crate) struct Passwords<'a> {
    shadow: SecureMap<'a>,
    adjunct: SecureMap<'a>,
    /// Whether libnss_nis would take the adjunct map only as a stand-in for the shadow map.
    adjunct_as_shadow: bool,
    has_shadow_map: bool,
}

impl<'a> Passwords<'a> {
    /// Reports the lines of both maps that cannot be read.
    pub(crate) fn new(maps: &'a Maps, collector: &mut Collector) -> Result<Self> {
        let (shadow, adjunct) = (maps.shadow.as_ref(), maps.adjunct.as_ref());
        Ok(Self {
            shadow: SecureMap::new(SHADOW, shadow, lines::shadow, collector)?,
            adjunct: SecureMap::new(ADJUNCT, adjunct, lines::adjunct, collector)?,
            adjunct_as_shadow: adjunct.is_some() && host::adjunct_as_shadow(),
            has_shadow_map: shadow.is_some(),
        })
    }

    /// The secret of the user `name`, whose passwd line has `field` as its password. Another
    /// password that a map holds for them is reported.
    pub(crate) fn choose(
        &mut self,
        name: &[u8],
        field: &'a [u8],
        collector: &mut Collector,
    ) -> Result<Secret<'a>> {
        let shadow = self.shadow.get(name);
        let adjunct = self.adjunct.get(name);
        let pointed_to = match field {
            b"x" if self.adjunct_as_shadow && !self.has_shadow_map => adjunct,
            b"x" => shadow,
            [b'#', b'#', owner @ ..] if owner != name => adjunct,
            [b'#', b'#', ..] if self.adjunct_as_shadow => shadow.or(adjunct),
            [b'#', b'#', ..] => adjunct.or(shadow),
            _ => None,
        };
        let mut chosen = pointed_to.unwrap_or(Secret::new(field, None));
        // The dates of a shadow line can only keep a user out, so they apply wherever the password
        // came from.
        if let Some(shadow) = shadow {
            chosen.ageing = shadow.ageing;
        }
        for (map, secret) in [(&mut self.shadow, shadow), (&mut self.adjunct, adjunct)] {
            let hash = secret.and_then(|secret| secret.hash());
            if collector.keeps_hashes && hash.is_some() && hash != chosen.hash() {
                map.ignored += 1;
                collector.unusable(Origin::Name(map.name, name), IGNORED)?;
            }
        }
        Ok(chosen)
    }

    pub(crate) fn warn_of_disagreements(&self, collector: &mut Collector) {
        for map in [&self.shadow, &self.adjunct] {
            if map.ignored > 0 {
                collector.fetched.warnings.push(format!(
                    "{} disagrees with {PASSWD} about the password of {} of the users, and is ignored there; \
                     remove the map if it is left over, or else build the maps again",
                    map.name, map.ignored
                ));
            }
        }
    }
}

type Parser = fn(&[u8]) -> Result<Secret<'_>, Reason>;

struct SecureMap<'a> {
    name: &'static str,
    lines: HashMap<&'a [u8], &'a [u8]>,
    parse: Parser,
    /// How many of its passwords were passed over.
    ignored: usize,
}

impl<'a> SecureMap<'a> {
    fn new(
        name: &'static str,
        records: Option<&'a Records>,
        parse: Parser,
        collector: &mut Collector,
    ) -> Result<Self> {
        let mut lines = HashMap::default();
        lines.reserve(records.map_or(0, Records::count));
        for (key, line) in records.into_iter().flat_map(Records::iter) {
            if let Err(reason) = parse(line) {
                collector.unusable(Origin::Name(name, key), reason)?;
            }
            lines.insert(key, line);
        }
        Ok(Self {
            name,
            lines,
            parse,
            ignored: 0,
        })
    }

    fn get(&self, user: &[u8]) -> Option<Secret<'a>> {
        let line = self.lines.get(user)?;
        Some((self.parse)(line).unwrap_or(Secret::UNREADABLE))
    }
}
