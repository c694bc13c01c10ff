//! Asks both sides for the other spellings by which the old tool may know an account.

use std::collections::BTreeMap;

use anyhow::Result;
use nsswarm_core::text::printable;
use nsswarm_host::nss::User;
use nsswarm_proto::Key;

use super::difference::{Database, Field};
use super::sample::Sample;
use super::{Comparison, Lookup, Reason};
use crate::probe::OutOfTime;

/// A kind of spelling works for everybody or for nobody, so each is tried for this many users.
const USERS: usize = 4;

impl Comparison {
    pub(super) fn spellings(&mut self, sample: &Sample) -> Result<()> {
        // For how many users each of the three kinds below has been tried.
        let mut counts = [0; 3];
        for name in sample.served_users(&self.served) {
            let entry = sample.entries.get(&name);
            let second_names = entry.iter().flat_map(|entry| &entry.second_names);
            let addresses = entry.iter().flat_map(|entry| &entry.addresses);
            let kinds = [
                forms(&name, &sample.domains),
                second_names.map(|second| (second.clone(), None)).collect(),
                addresses
                    .map(|address| (address.clone(), Some(Reason::Spelling)))
                    .collect(),
            ];
            let mut spellings = BTreeMap::new();
            for (kind, count) in kinds.into_iter().zip(&mut counts) {
                if !kind.is_empty() && *count < USERS {
                    *count += 1;
                    for (spelling, reason) in kind {
                        if sample.shadowed_names.contains(&spelling) {
                            continue;
                        }
                        spellings.entry(spelling).or_insert(reason);
                    }
                }
            }
            spellings.remove(&name);
            for (spelling, reason) in spellings {
                self.settle(Lookup(Database::Passwd, &name), |this| {
                    this.spelling(&spelling, reason)
                })?;
            }
        }
        for name in &sample.shadowed_names {
            self.settle(Lookup(Database::Passwd, name), |this| {
                this.spelling(name, None)
            })?;
        }
        for name in &sample.netgroup_spellings {
            let theirs = self.other.in_turn().netgroup(name)?;
            if theirs.is_some() && self.warm.netgroup(name)?.is_none() {
                let sides = [None, Some("a netgroup".into())];
                self.record(
                    Lookup(Database::Netgroup, name),
                    Field::Spelling,
                    sides,
                    Some(Reason::Spelling),
                );
            }
        }
        Ok(())
    }

    /// `reason` is why we do not know the spelling, if that is on purpose.
    fn spelling(&mut self, spelling: &[u8], reason: Option<Reason>) -> Result<()> {
        let theirs = match self.other.get::<User>(Key::Name(spelling)) {
            Ok(Some(theirs)) => theirs,
            Err(error) if error.is::<OutOfTime>() => return Err(error),
            // sssd answers with an error if it does not know the domain.
            Ok(None) | Err(_) => return Ok(()),
        };
        // An account that we lack altogether is on record already.
        if self.warm.get::<User>(Key::Name(&theirs.name))?.is_none() {
            return Ok(());
        }
        let lookup = Lookup(Database::Passwd, spelling);
        let reason = match self.sources.is_of_shadowed_twin(spelling, &theirs.name) {
            true => Some(Reason::Shadowed),
            false => reason,
        };
        match self.warm.get::<User>(Key::Name(spelling))? {
            None => self.record(
                lookup,
                Field::Spelling,
                [None, Some(printable(&theirs.name))],
                reason,
            ),
            // A wrong uid of the user's own is on record already, too.
            Some(ours) if ours.uid != theirs.uid && ours.name != theirs.name => {
                let names = [ours.name, theirs.name].map(|name| Some(printable(name)));
                self.record(lookup, Field::Name, names, None);
            }
            Some(_) => {}
        }
        Ok(())
    }
}

/// A name in upper case and with each of sssd's domains, with the reason for those forms that
/// nsswarm is known to lack.
fn forms(name: &[u8], domains: &[String]) -> Vec<(Vec<u8>, Option<Reason>)> {
    let end = memchr::memchr(b'@', name).unwrap_or(name.len());
    let (bare, suffix) = name.split_at(end);
    let mut forms = vec![
        (bare.to_vec(), None),
        ([&bare.to_ascii_uppercase(), suffix].concat(), None),
    ];
    for domain in domains {
        let upper = domain.to_ascii_uppercase();
        let short = upper.split('.').next().unwrap_or_default();
        forms.extend([
            ([bare, b"@", domain.as_bytes()].concat(), None),
            (
                [bare, b"@", upper.as_bytes()].concat(),
                Some(Reason::Spelling),
            ),
            (
                [short.as_bytes(), b"\\", bare].concat(),
                Some(Reason::Spelling),
            ),
        ]);
    }
    forms
}
