//! The account rules: from a source's entries to the tables of an edition.
//!
//! [`build`] is a plain function of its input, in any order. [`update`] gives the same records more
//! cheaply after a small change, and the delta with them. `kinds` says which records are written.

pub(crate) mod findings;
mod graph;
mod groups;
pub(crate) mod judge;
mod membership;
mod nesting;
mod people;
mod reach;
mod records;
mod rivals;
mod rosters;
mod rules;
mod settle;
mod splice;
mod trace;
mod update;
pub(crate) mod users;

use std::sync::Arc;

use nsswarm_proto::snapshot::TooLarge;

use self::findings::Findings;
use self::judge::Judge;
use self::membership::Nothing;
use self::reach::MemberScope;
use self::records::{Accounts, Selection};
pub use self::rules::{Rules, SourceRules};
pub use self::trace::trace;
use crate::account_key::AccountKey;
use crate::delta::Delta;
use crate::edition::{Edition, Sidecar};
use crate::entries::{Entries, EntryKind, Packed};
use crate::packed::SourceId;
use crate::payload::Payload;
use crate::report::Skipped;
use crate::text::printable;

/// An edition, with what the next update needs to know of how it came about.
#[derive(Clone)]
pub struct Built {
    pub edition: Edition,
    findings: Arc<Findings>,
}

/// Each payload of an edition. `None` is the snapshot.
type Payloads = Vec<(Option<Sidecar>, Arc<Payload>)>;

impl Built {
    fn new(payloads: Payloads, skipped: Arc<Vec<Skipped>>, findings: Arc<Findings>) -> Self {
        let mut edition = Edition::of_payloads(payloads).expect("every build writes a snapshot");
        edition.skipped = skipped;
        Self { edition, findings }
    }
}

/// Makes an edition of all entries.
pub fn build(entries: &Entries, rules: &Rules) -> Result<Built, TooLarge> {
    let judge = Judge::new(rules);
    let mut findings = Findings::default();
    // The block frees what only the writing needs, before the payloads take their memory.
    let writers = {
        let mut selection = Selection::of(entries.packed());
        selection.linked = Some(entries);
        let accounts = Accounts::admit(&selection, &judge, &mut findings);
        records::write(&selection, &accounts, &Nothing, &judge, &mut findings)?
    };
    let mut payloads = Vec::new();
    for (sidecar, writer) in writers {
        let payload = Payload::of(&writer)?;
        payloads.push((sidecar, Arc::new(payload)));
    }
    let skipped = Arc::new(findings.skipped());
    Ok(Built::new(payloads, skipped, Arc::new(findings)))
}

/// Makes the edition of `entries`, which differ from those of `earlier` in that `removed` went and
/// `put` came. Both have the same rules.
pub(crate) fn update(
    earlier: &Built,
    entries: &Entries,
    removed: &Entries,
    put: &Entries,
    rules: &Rules,
) -> Result<(Built, Delta), TooLarge> {
    /// A change of more entries than this, and of more than an eighth of all, is cheaper to build
    /// in full.
    const SMALL: usize = 1000;
    let is_small = removed.len().max(put.len()) <= SMALL.max(entries.len() / 8);
    if is_small {
        for scope in [MemberScope::Concerned, MemberScope::All] {
            if let Some(done) = update::update(earlier, entries, removed, put, rules, scope)? {
                return Ok(done);
            }
        }
    }
    let built = build(entries, rules)?;
    let delta = Delta::between(&earlier.edition, &built.edition);
    Ok((built, delta))
}

/// False if no entry of a directory could ever be served under this key, so that none need be asked.
pub fn could_serve(key: &AccountKey, rules: &Rules) -> bool {
    let judge = Judge::new(rules);
    rules.directories().any(|source| {
        let judge = judge.of_source(source);
        let own_name = |name| judge.name(judge.accounts.directory_name(name));
        match key {
            AccountKey::User(name) => own_name(name).is_ok_and(|it| !judge.excludes_user(&it)),
            AccountKey::Group(name) => own_name(name).is_ok_and(|it| !judge.excludes_group(&it)),
            AccountKey::Uid(id) | AccountKey::Gid(id) => judge.bounded("id", *id).is_ok(),
        }
    })
}

/// How many users the entries of one source would give by themselves, clashes aside.
pub(crate) fn count_users(entries: &Entries, source: SourceId, rules: &Rules) -> usize {
    let judge = Judge::new(rules);
    let users = entries.of_kind(EntryKind::User);
    users
        .filter(|&user| users::is_servable(user, judge.of_source(source)))
        .count()
}

/// Why the user with this name is not served, if the rules are the cause. `skipped` is what `build`
/// gave for `entries`.
pub fn why_not_served(
    name: &[u8],
    entries: &Entries,
    skipped: &[Skipped],
    rules: &Rules,
) -> Option<String> {
    let judge = Judge::new(rules);
    if !could_serve(&AccountKey::User(name.into()), rules) {
        let first = judge.of_source(rules.directories().next()?);
        return Some(match first.name(first.accounts.directory_name(name)) {
            Ok(_) => "the name is in exclude_users; take it out".into(),
            Err(why) => why,
        });
    }
    let is_named = |user: &Packed| {
        let own = rules.accounts_of(*user).directory_name(name);
        judge.spelling(user.names().0) == judge.spelling(own)
    };
    let origin = printable(entries.of_kind(EntryKind::User).find(is_named)?.origin());
    let report = skipped.iter().find(|skipped| skipped.entry == origin)?;
    Some(format!("{origin}: {}", report.reason))
}

#[cfg(test)]
mod tests;
