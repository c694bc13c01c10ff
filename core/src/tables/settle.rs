//! The names and ids that accounts are served under, and who gets one that several entries claim.

use foldhash::{HashMap, HashMapExt, HashSet};
use nsswarm_proto::name::MAX_NAME;

use super::findings::Findings;
use super::judge::{Judge, Name, SourceJudge};
use crate::config::Accounts;
use crate::entries::Packed;
use crate::packed::SourceId;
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
    /// `entry.source()`, where sorting finds it without a read from afar.
    pub source: SourceId,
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
            source: entry.source(),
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
/// A name goes to the first source, there to the lowest rank, and then to the lowest id. The others
/// are left out. So is the first if another has its rank, unless `serves_clashes`. An id goes to the
/// first source, and those of later ones are left out. Within a source it goes to the lowest rank
/// and then the first name, and the others still resolve by name.
pub(super) fn settle<D>(
    accounts: &mut Vec<Account<D>>,
    id_kind: &str,
    serves_clashes: fn(&Accounts) -> bool,
    judge: &Judge,
    findings: &mut Findings,
) {
    accounts.sort_unstable_by(|a, b| {
        let by_numbers = (a.source, a.rank, a.id).cmp(&(b.source, b.rank, b.id));
        by_numbers.then_with(|| (&a.name, a.entry.origin()).cmp(&(&b.name, b.entry.origin())))
    });
    let mut owners = HashMap::with_capacity(accounts.len());
    let has_several_sources =
        accounts.first().map(|it| it.source) != accounts.last().map(|it| it.source);
    let mut nameless = Vec::new();
    for source in judge.rules.by_claim_to_names() {
        if accounts
            .binary_search_by_key(&source, |it| it.source)
            .is_ok()
        {
            let serves_clashes = serves_clashes(judge.of_source(source).accounts);
            nameless.extend(settle_names(
                accounts,
                source,
                serves_clashes,
                &mut owners,
                judge,
                findings,
            ));
        }
        // Whose served names clash shows only in `name_all`.
        if !judge.has_plain_names {
            owners.clear();
        }
    }
    drop(owners);
    if has_several_sources {
        keep_ids_of(nameless, accounts, id_kind, judge, findings);
    }
    if !accounts.is_sorted_by_key(|account| account.id) {
        accounts.sort_by_key(|account| account.id);
    }
    settle_ids(accounts, id_kind, judge, findings);
}

/// An entry that has lost its name still owns its files. So its id goes to no account of a later
/// source, but for one that has that very name.
fn keep_ids_of<D>(
    nameless: Vec<Account<D>>,
    accounts: &mut Vec<Account<D>>,
    id_kind: &str,
    judge: &Judge,
    findings: &mut Findings,
) {
    let mut by_id: HashMap<u32, Vec<Account<D>>> = HashMap::new();
    for account in nameless {
        by_id.entry(account.id).or_default().push(account);
    }
    accounts.retain(|later| {
        let claimants = by_id.get(&later.id).into_iter().flatten();
        let others = claimants.filter(|it| it.source < later.source && it.name != later.name);
        let Some(owner) = others.min_by_key(|it| (it.source, it.entry.origin())) else {
            return true;
        };
        findings.report(later.entry, taken(id_kind, later.id, owner.entry, judge));
        false
    });
}

/// `accounts` ascend by id, and then by their claim to it.
fn settle_ids<D>(
    accounts: &mut Vec<Account<D>>,
    id_kind: &str,
    judge: &Judge,
    findings: &mut Findings,
) {
    let mut has_refused = false;
    for sharers in accounts.chunk_by(|a, b| a.id == b.id) {
        let (owner, id) = (&sharers[0], sharers[0].id);
        for later in &sharers[1..] {
            let reason = if later.source == owner.source {
                let owner = printable(&owner.name);
                format!(
                    "shares {id_kind} {id} with {owner}, who answers for it; it resolves by name"
                )
            } else {
                has_refused = true;
                taken(id_kind, id, owner.entry, judge)
            };
            findings.report(later.entry, reason);
        }
    }
    if has_refused {
        let mut owner = None;
        accounts.retain(|account| {
            owner.take_if(|(id, _)| *id != account.id);
            owner.get_or_insert((account.id, account.source)).1 == account.source
        });
    }
}

/// Why an entry whose id an earlier source has is left out.
pub(super) fn taken(id_kind: &str, id: u32, owner: Packed, judge: &Judge) -> String {
    let (owner, source) = (printable(owner.origin()), &judge.of(owner).rules.name);
    format!("{id_kind} {id} is taken by {owner}, of the source {source}; give it another")
}

/// Drops each account of `source` whose name an earlier one has, and then each alias that is taken.
/// Gives the dropped accounts.
fn settle_names<'a, D>(
    accounts: &mut Vec<Account<'a, D>>,
    source: SourceId,
    serves_clashes: bool,
    owners: &mut HashMap<Name<'a>, Packed<'a>>,
    judge: &Judge,
    findings: &mut Findings,
) -> Vec<Account<'a, D>> {
    let same_name = |other: Packed| {
        let origin = printable(other.origin());
        if other.source() == source {
            return format!("{origin} has the same name; rename one");
        }
        let first = &judge.of(other).rules.name;
        format!("the source {first} has precedence, and the same name at {origin}; rename one")
    };
    let mut clashing = HashSet::default();
    let mut dropped = Vec::from_iter(accounts.extract_if(.., |account| {
        if account.source != source {
            return false;
        }
        let Some(&owner) = owners.get(&account.name) else {
            owners.insert(account.name.clone(), account.entry);
            return false;
        };
        // Paging, or bases that overlap, can bring one entry twice.
        if owner.key() != account.entry.key() {
            if !serves_clashes && owner.source() == source && owner.decode().rank == account.rank {
                clashing.insert(owner.key());
                findings.report(owner, same_name(account.entry));
            }
            findings.report(account.entry, same_name(owner));
        }
        true
    }));
    if !clashing.is_empty() {
        dropped.extend(accounts.extract_if(.., |account| clashing.contains(account.entry.key())));
    }
    for account in accounts.iter_mut().filter(|it| it.source == source) {
        account.aliases.retain(|alias| {
            let Some(&owner) = owners.get(alias) else {
                owners.insert(alias.clone(), account.entry);
                return true;
            };
            if owner.key() != account.entry.key() && !is_renamed(account.entry) {
                let (alias, origin) = (printable(alias), printable(owner.origin()));
                let reason = format!("alias {alias} is a name of {origin}; remove it");
                findings.report(account.entry, reason);
            }
            false
        });
    }
    dropped
}

/// Whether an override has renamed the account. That is how an admin settles a shared name, so the
/// loss of the old one is no fault.
pub(super) fn is_renamed(entry: Packed) -> bool {
    let of_user = entry.user().and_then(|user| user.original_name);
    of_user.or_else(|| entry.group()?.original_name).is_some()
}

/// The served form of a name, unless that is too long.
pub(super) fn served_name<'a>(name: &'a [u8], judge: &SourceJudge) -> Result<Name<'a>, String> {
    let served = judge.accounts.served_name(name);
    if served.len() > MAX_NAME {
        return Err(format!(
            "the name as it is served is over the limit of {MAX_NAME} bytes; shorten it"
        ));
    }
    Ok(served)
}

/// Gives the account the name that member lists have for it, unless that is too long.
pub(super) fn name_one<D>(account: &mut Account<D>, judge: &Judge) -> Result<(), String> {
    if !judge.has_plain_names {
        let name = served_name(account.entry.names().0, judge.of(account.entry))?;
        let aliases = Vec::new();
        account.served = Some(Box::new(Served { name, aliases }));
    }
    Ok(())
}

/// Gives each account its served names. Those of an earlier source win. Within one, an account's own
/// name beats another's further form, and else the earlier wins.
pub(super) fn name_all<D>(accounts: &mut Vec<Account<D>>, judge: &Judge, findings: &mut Findings) {
    if judge.has_plain_names {
        return;
    }
    let mut owners = HashMap::with_capacity(2 * accounts.len());
    for source in judge.rules.by_claim_to_names() {
        accounts.retain_mut(|account| {
            if account.source != source {
                return true;
            }
            if let Err(why) = name_one(account, judge) {
                findings.report(account.entry, why);
                return false;
            }
            let in_index = judge.spelling(account.served_name()).into_owned();
            claim(in_index, account.entry, &mut owners, findings)
        });
        for account in accounts.iter_mut().filter(|it| it.source == source) {
            let entry = account.entry;
            add_forms(account, judge, |form| {
                claim(form.into(), entry, &mut owners, findings)
            });
        }
    }
}

/// Gives an account that has its served name each further form that it `wins`.
pub(super) fn add_forms<D>(
    account: &mut Account<D>,
    judge: &Judge,
    mut wins: impl FnMut(&[u8]) -> bool,
) {
    if account.served.is_none() {
        return;
    }
    let mut aliases = Vec::new();
    for name in account.names() {
        for form in judge.of(account.entry).accounts.lookup_names(name) {
            if form != account.served_name() && !aliases.contains(&form) && wins(&form) {
                aliases.push(form);
            }
        }
    }
    if let Some(served) = &mut account.served {
        served.aliases = aliases.into_iter().map(Name::Owned).collect();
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
