//! Who gets a name or an id that several entries claim.

use foldhash::{HashMap, HashMapExt, HashSet};

use super::findings::Findings;
use super::judge::Name;
use super::naming::Served;
use crate::entries::Packed;
use crate::text::printable;

/// A user or group that passed the checks on its own fields.
pub struct Account<'a, Detail> {
    pub entry: Packed<'a>,
    /// The directory's names, folded where case is. Members, clashes and exclusions go by these.
    pub name: Name<'a>,
    pub aliases: Vec<Name<'a>>,
    /// `None` where the site serves names as they are.
    pub served: Option<Box<Served<'a>>>,
    pub id: u32,
    pub rank: u32,
    pub detail: Detail,
}

impl<'a, Detail> Account<'a, Detail> {
    /// The name and then the aliases.
    pub fn names(&self) -> impl Iterator<Item = &Name<'a>> {
        std::iter::once(&self.name).chain(&self.aliases)
    }

    pub fn served_name(&self) -> &[u8] {
        match &self.served {
            Some(served) => &served.name,
            None => &self.name,
        }
    }

    /// The other names that find the account's records.
    pub fn served_aliases(&self) -> &[Name<'a>] {
        match &self.served {
            Some(served) => &served.aliases,
            None => &self.aliases,
        }
    }
}

/// Settles every shared name and id, and puts the accounts in the order of enumeration.
///
/// A name goes to the lowest rank and then the lowest id, and the others are left out; without `serve_clashes`, so is
/// the first if another has its rank. An id goes to the lowest rank
/// and then the first name; the others still resolve by name.
pub fn settle<D>(
    accounts: &mut Vec<Account<D>>,
    id_kind: &str,
    serve_clashes: bool,
    findings: &mut Findings,
) {
    accounts.sort_unstable_by(|a, b| {
        let by_numbers = (a.rank, a.id).cmp(&(b.rank, b.id));
        by_numbers.then_with(|| (&a.name, a.entry.origin()).cmp(&(&b.name, b.entry.origin())))
    });
    settle_names(accounts, serve_clashes, findings);
    if !accounts.is_sorted_by_key(|account| account.id) {
        accounts.sort_by_key(|account| account.id);
    }
    for sharers in accounts.chunk_by(|a, b| a.id == b.id) {
        let first = &sharers[0];
        for later in &sharers[1..] {
            let owner = printable(&first.name);
            findings.contest(first.entry, later.entry);
            findings.report(
                later.entry,
                format!(
                    "shares {id_kind} {} with {owner}, who answers for it; it resolves by name",
                    later.id
                ),
            );
        }
    }
}

/// Drops each account whose name an earlier one has, and then each alias that is taken.
fn settle_names<D>(accounts: &mut Vec<Account<D>>, serve_clashes: bool, findings: &mut Findings) {
    let mut owners: HashMap<Name, Packed> = HashMap::with_capacity(accounts.len());
    let mut clashing = HashSet::default();
    accounts.retain(|account| {
        let Some(&owner) = owners.get(&account.name) else {
            owners.insert(account.name.clone(), account.entry);
            return true;
        };
        // Paging, or bases that overlap, can bring one entry twice.
        if owner.key() != account.entry.key() {
            findings.contest(owner, account.entry);
            if !serve_clashes && owner.decode().rank == account.rank {
                clashing.insert(owner.key());
                let other = printable(account.entry.origin());
                findings.report(owner, format!("{other} has the same name; rename one"));
            }
            findings.report(
                account.entry,
                format!(
                    "{} has the same name; rename one",
                    printable(owner.origin())
                ),
            );
        }
        false
    });
    if !clashing.is_empty() {
        accounts.retain(|account| !clashing.contains(account.entry.key()));
    }
    for account in accounts {
        account.aliases.retain(|alias| {
            let Some(&owner) = owners.get(alias) else {
                owners.insert(alias.clone(), account.entry);
                return true;
            };
            if owner.key() != account.entry.key() {
                let reason = format!(
                    "alias {} is a name of {}; remove it",
                    printable(alias),
                    printable(owner.origin())
                );
                findings.contest(owner, account.entry);
                findings.report(account.entry, reason);
            }
            false
        });
    }
}
