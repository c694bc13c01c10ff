//! The names and ids that accounts are served under, and who gets one that several entries claim.

use foldhash::{HashMap, HashMapExt, HashSet};
use nsswarm_proto::name::MAX_NAME;

use super::findings::Findings;
use super::judge::{Judge, Name};
use crate::entries::Packed;
use crate::text::printable;

/// A user or group that passed the checks on its own fields.
pub(crate) struct Account<'a, Detail> {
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

/// An account's names, where the site's settings make them differ from the directory's.
pub(crate) struct Served<'a> {
    pub name: Name<'a>,
    /// Every other name that finds the account, as the index spells it.
    aliases: Vec<Name<'a>>,
}

impl<'a, Detail> Account<'a, Detail> {
    /// An account with no alias yet.
    pub(crate) fn new(
        entry: Packed<'a>,
        rank: u32,
        name: Name<'a>,
        id: u32,
        detail: Detail,
    ) -> Self {
        Self {
            entry,
            name,
            aliases: Vec::new(),
            served: None,
            id,
            rank,
            detail,
        }
    }

    /// The name and then the aliases.
    pub(crate) fn names(&self) -> impl Iterator<Item = &Name<'a>> {
        std::iter::once(&self.name).chain(&self.aliases)
    }

    pub(crate) fn served_name(&self) -> &[u8] {
        match &self.served {
            Some(served) => &served.name,
            None => &self.name,
        }
    }

    /// The other names that find the account's records.
    pub(crate) fn served_aliases(&self) -> &[Name<'a>] {
        match &self.served {
            Some(served) => &served.aliases,
            None => &self.aliases,
        }
    }
}

/// Settles every shared name and id, and puts the accounts in the order of enumeration.
///
/// A name goes to the lowest rank and then the lowest id, and the others are left out; without
/// `serve_clashes`, so is the first if another has its rank. An id goes to the lowest rank and then
/// the first name; the others still resolve by name.
pub(super) fn settle<D>(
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
        let id = sharers[0].id;
        for later in &sharers[1..] {
            let owner = printable(&sharers[0].name);
            let reason = format!(
                "shares {id_kind} {id} with {owner}, who answers for it; it resolves by name"
            );
            findings.report(later.entry, reason);
        }
    }
}

/// Drops each account whose name an earlier one has, and then each alias that is taken.
fn settle_names<D>(accounts: &mut Vec<Account<D>>, serve_clashes: bool, findings: &mut Findings) {
    let same_name = |other: Packed| {
        let other = printable(other.origin());
        format!("{other} has the same name; rename one")
    };
    let mut owners: HashMap<Name, Packed> = HashMap::with_capacity(accounts.len());
    let mut clashing = HashSet::default();
    accounts.retain(|account| {
        let Some(&owner) = owners.get(&account.name) else {
            owners.insert(account.name.clone(), account.entry);
            return true;
        };
        // Paging, or bases that overlap, can bring one entry twice.
        if owner.key() != account.entry.key() {
            if !serve_clashes && owner.decode().rank == account.rank {
                clashing.insert(owner.key());
                findings.report(owner, same_name(account.entry));
            }
            findings.report(account.entry, same_name(owner));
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
                let (alias, origin) = (printable(alias), printable(owner.origin()));
                let reason = format!("alias {alias} is a name of {origin}; remove it");
                findings.report(account.entry, reason);
            }
            false
        });
    }
}

/// The served form of a name, unless that is too long.
pub(super) fn served_name<'a>(name: &'a [u8], judge: &Judge) -> Result<Name<'a>, String> {
    let served = judge.rules.accounts.served_name(name);
    if served.len() > MAX_NAME {
        return Err(format!(
            "the name as it is served is over the limit of {MAX_NAME} bytes; shorten it"
        ));
    }
    Ok(served)
}

/// Gives the account the name that member lists have for it, unless that is too long.
pub(super) fn name_one<D>(account: &mut Account<D>, judge: &Judge) -> Result<(), String> {
    if !judge.rules.accounts.has_plain_names() {
        let name = served_name(account.entry.names().0, judge)?;
        let aliases = Vec::new();
        account.served = Some(Box::new(Served { name, aliases }));
    }
    Ok(())
}

/// Gives each account its served names. An account's own name beats another's further form, and
/// else the earlier wins.
pub(super) fn name_all<D>(accounts: &mut Vec<Account<D>>, judge: &Judge, findings: &mut Findings) {
    if judge.rules.accounts.has_plain_names() {
        return;
    }
    let mut owners = HashMap::with_capacity(2 * accounts.len());
    accounts.retain_mut(|account| {
        if let Err(why) = name_one(account, judge) {
            findings.report(account.entry, why);
            return false;
        }
        let in_index = judge.spelling(account.served_name()).into_owned();
        claim(in_index, account.entry, &mut owners, findings)
    });
    for account in accounts {
        let mut aliases = Vec::new();
        for name in account.names() {
            for form in judge.rules.accounts.lookup_names(name) {
                let is_new = form != account.served_name() && !aliases.contains(&form);
                if is_new && claim(form.clone(), account.entry, &mut owners, findings) {
                    aliases.push(form);
                }
            }
        }
        if let Some(served) = &mut account.served {
            served.aliases = aliases.into_iter().map(Name::Owned).collect();
        }
    }
}

/// Takes the name for the entry, and returns false if another has it.
fn claim<'a>(
    name: Vec<u8>,
    entry: Packed<'a>,
    owners: &mut HashMap<Vec<u8>, Packed<'a>>,
    findings: &mut Findings,
) -> bool {
    let Some(&owner) = owners.get(&name) else {
        owners.insert(name, entry);
        return true;
    };
    if owner.key() == entry.key() {
        return true;
    }
    let (shown, origin) = (printable(&name), printable(owner.origin()));
    findings.report(entry, format!("{shown} is a name of {origin}; rename one"));
    findings.note_lost_form(entry, name);
    false
}
