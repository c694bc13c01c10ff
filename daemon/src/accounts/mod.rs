//! The account rules: from a source's entries to a snapshot. A plain function of its input, in any order.

mod fields;
mod groups;
mod membership;
mod netgroups;
mod users;

use nsswarm_proto::snapshot::{NewUser, TooLarge, Writer};
use serde::{Deserialize, Serialize};

use self::fields::Judge;
use self::membership::Membership;
use crate::config::{self, Config, Source};
use crate::source::entries::{Body, Entry};
use crate::source::{Entries, Hashes, Key};
use crate::text::printable;

const NO_AGEING: [i64; 7] = [-1; 7];

#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub accounts: config::Accounts,
    /// How many levels of groups within groups count.
    pub nesting: u8,
    pub token_groups: bool,
    /// Whether `%u` and its kin expand in an entry's own home, as sssd has it for LDAP.
    pub expand_homes: bool,
}

impl Rules {
    pub fn of(config: &Config) -> Self {
        let accounts = config.accounts.clone();
        match &config.source {
            Source::Ldap(ldap) => {
                Self { accounts, nesting: ldap.nesting, token_groups: ldap.token_groups, expand_homes: true }
            }
            _ => Self { accounts, ..Self::default() },
        }
    }

    /// False if no entry could ever be served under this key, so that the source need not be asked.
    pub fn admit(&self, key: &Key) -> bool {
        let judge = Judge::new(self);
        match key {
            Key::User(name) => judge.name(name).is_ok_and(|name| !judge.excludes_user(&name)),
            Key::Group(name) => judge.name(name).is_ok_and(|name| !judge.excludes_group(&name)),
            Key::Uid(id) | Key::Gid(id) => judge.bounded("id", *id).is_ok(),
        }
    }
}

/// Why the user with this name is not served, if the rules are the cause. `skipped` is what `build` gave for `entries`.
pub fn why_not_served(name: &[u8], entries: &Entries, skipped: &[Skipped], rules: &Rules) -> Option<String> {
    let judge = Judge::new(rules);
    let name = match judge.name(name) {
        Ok(name) if judge.excludes_user(&name) => return Some("the name is in exclude_users; take it out".into()),
        Ok(name) => name,
        Err(why) => return Some(why),
    };
    let is_theirs = |entry: &Entry| matches!(&entry.body, Body::User(user) if judge.spelling(user.name) == name);
    let origin = printable(entries.iter().find(is_theirs)?.origin);
    skipped.iter().find(|skipped| skipped.entry == origin).map(|skipped| format!("{origin}: {}", skipped.reason))
}

/// An entry that is left out, in whole or in part.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Skipped {
    pub entry: String,
    pub reason: String,
}

#[derive(Default)]
struct Findings(Vec<Skipped>);

impl Findings {
    fn report(&mut self, entry: &Entry, reason: impl AsRef<[u8]>) {
        self.0.push(Skipped { entry: printable(entry.origin), reason: printable(reason) });
    }
}

pub struct Built {
    pub payload: Vec<u8>,
    /// A payload with only a shadow table, whose records hold the hashes and are tagged with their entries' keys.
    pub hashes: Option<Vec<u8>>,
    /// Sorted.
    pub skipped: Vec<Skipped>,
}

pub fn build(entries: &Entries, hashes: &Hashes, rules: &Rules) -> Result<Built, TooLarge> {
    let entries: Vec<Entry> = entries.iter().collect();
    let judge = Judge::new(rules);
    let mut findings = Findings::default();
    for entry in &entries {
        if let Body::Unusable(reason) = entry.body {
            findings.report(entry, reason);
        }
    }
    let users = users::admit(&entries, &judge, &mut findings);
    let groups = groups::admit(&entries, &users, &judge, &mut findings);
    let mut membership = Membership::new(&entries, &users, &judge, &mut findings);

    let mut writer = Writer::new(rules.accounts.fold_case);
    for group in &groups {
        let members = membership.enrol(group)?;
        let at = writer.group(&group.name, group.id, if rules.accounts.list_members { &members } else { &[] });
        group.aliases.iter().for_each(|alias| writer.alias(alias, at));
    }
    let (lists, strangers) = membership.finish();

    let mut secrets = None;
    for (user, gids) in users.iter().zip(&lists) {
        let (name, uid, detail) = (&*user.name, user.id, &user.detail);
        let hash = hashes.get(user.entry.key).filter(|hash| rules.accounts.shadow && fields::is_clean(hash));
        let ageing = detail.ageing.or(hash.map(|_| NO_AGEING)).filter(|_| rules.accounts.shadow);
        let (gid, gecos, home, shell) = (detail.gid, &*detail.gecos, &*detail.home, detail.shell);
        let places = [
            Some(writer.user(&NewUser { name, shadowed: ageing.is_some(), uid, gid, gecos, home, shell })),
            Some(writer.member(name, gids)),
            ageing.map(|ageing| writer.shadow(name, uid, b"*", ageing, b"")),
        ];
        for at in places.into_iter().flatten() {
            user.aliases.iter().for_each(|alias| writer.alias(alias, at));
        }
        if let Some(hash) = hash {
            secrets.get_or_insert_with(Writer::default).shadow(name, uid, hash, NO_AGEING, user.entry.key);
        }
    }
    for (name, gids) in &strangers {
        writer.member(name, gids);
    }
    netgroups::write(&entries, &judge, &mut writer, &mut findings);

    let mut skipped = findings.0;
    skipped.sort_unstable();
    skipped.dedup();
    Ok(Built { payload: writer.finish()?, hashes: secrets.map(Writer::finish).transpose()?, skipped })
}

#[cfg(test)]
mod tests;
