//! The names that accounts are served and found under, where the site's settings make them differ from the directory's.

use std::borrow::Cow;

use foldhash::{HashMap, HashMapExt};
use nsswarm_proto::name::MAX_NAME;

use super::findings::Findings;
use super::judge::{Judge, Name};
use super::settle::Account;
use crate::entries::Packed;
use crate::text::printable;

pub struct Served<'a> {
    pub name: Name<'a>,
    /// Every other name that finds the account, as the index spells it.
    pub aliases: Vec<Name<'a>>,
}

/// The served form of a name, unless that is too long.
pub fn served_name<'a>(name: &'a [u8], judge: &Judge) -> Result<Name<'a>, String> {
    let served = judge.rules.accounts.served_name(name);
    if served.len() > MAX_NAME {
        return Err(format!(
            "the name as it is served is over the limit of {MAX_NAME} bytes; shorten it"
        ));
    }
    Ok(served)
}

/// Gives each account its served names. An account's own name beats another's further form, and else the earlier wins.
pub fn name_all<D>(accounts: &mut Vec<Account<D>>, judge: &Judge, findings: &mut Findings) {
    if judge.rules.accounts.has_plain_names() {
        return;
    }
    let mut owners = HashMap::with_capacity(2 * accounts.len());
    accounts.retain_mut(|account| {
        let (own, _) = account.entry.names();
        let name = match served_name(own, judge) {
            Ok(name) => name,
            Err(why) => {
                findings.report(account.entry, why);
                return false;
            }
        };
        let in_index = judge.spelling(&name).into_owned();
        let aliases = Vec::new();
        account.served = Some(Box::new(Served { name, aliases }));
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
            served.aliases = aliases.into_iter().map(Cow::Owned).collect();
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
    let name = printable(name);
    let origin = printable(owner.origin());
    findings.contest(owner, entry);
    findings.report(entry, format!("{name} is a name of {origin}; rename one"));
    false
}
