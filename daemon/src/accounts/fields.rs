//! What a name, an id or a path may be, and who gets one that several entries claim.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};
use nsswarm_proto::name::{MAX_NAME, fold};

use super::{Findings, Rules};
use crate::source::entries::Entry;
use crate::text::printable;

pub type Name<'a> = Cow<'a, [u8]>;

const MAX_FIELD: usize = u16::MAX as usize;

/// Whether the bytes can stand as a field of a passwd line.
pub fn is_clean(field: &[u8]) -> bool {
    !field.iter().any(|byte| matches!(byte, b':' | b'\n' | 0))
}

pub fn field<T: AsRef<[u8]>>(what: &str, value: T) -> Result<T, String> {
    if !is_clean(value.as_ref()) {
        Err(format!("the {what} holds a colon, a newline or a NUL; remove it"))
    } else if value.as_ref().len() > MAX_FIELD {
        Err(format!("the {what} is over the limit of {MAX_FIELD} bytes; shorten it"))
    } else {
        Ok(value)
    }
}

pub struct Judge<'a> {
    pub rules: &'a Rules,
    excluded_users: HashSet<Name<'a>>,
    excluded_groups: HashSet<Name<'a>>,
}

impl<'a> Judge<'a> {
    pub fn new(rules: &'a Rules) -> Self {
        let mut judge = Self { rules, excluded_users: HashSet::default(), excluded_groups: HashSet::default() };
        let spelled = |names: &'a [String]| names.iter().map(|name| judge.spelling(name.as_bytes())).collect();
        (judge.excluded_users, judge.excluded_groups) =
            (spelled(&rules.accounts.exclude_users), spelled(&rules.accounts.exclude_groups));
        judge
    }

    pub fn excludes_user(&self, name: &[u8]) -> bool {
        self.excluded_users.contains(name)
    }

    pub fn excludes_group(&self, name: &[u8]) -> bool {
        self.excluded_groups.contains(name)
    }

    pub fn spelling<'n>(&self, name: &'n [u8]) -> Name<'n> {
        if !self.rules.accounts.fold_case {
            return Cow::Borrowed(name);
        }
        match fold(name, &mut [0; MAX_NAME]) {
            Some(folded) if folded != name => Cow::Owned(folded.to_vec()),
            _ => Cow::Borrowed(name),
        }
    }

    /// The name as it is served.
    pub fn name<'n>(&self, name: &'n [u8]) -> Result<Name<'n>, String> {
        let name = self.spelling(field("name", name)?);
        match &*name {
            [] => Err("it has no name; give it one".into()),
            b"root" => Err("the name root is never served; keep that account in the local files".into()),
            [b'+' | b'-', ..] => Err("the name begins with + or -, which passwd files reserve; rename it".into()),
            long if long.len() > MAX_NAME => Err(format!("the name is over the limit of {MAX_NAME} bytes; shorten it")),
            _ => Ok(name),
        }
    }

    pub fn id(&self, what: &str, text: &[u8]) -> Result<u32, String> {
        if text.is_empty() {
            return Err(format!("it has no {what}; give it one"));
        }
        let digits = str::from_utf8(text).ok().filter(|text| text.bytes().all(|byte| byte.is_ascii_digit()));
        match digits.and_then(|digits| digits.parse().ok()) {
            Some(id) => self.bounded(what, id),
            // The text is not quoted: in a line that lacks a colon it may be a hash.
            None => Err(format!("the {what} is not a number from 1 to 4294967294; correct it")),
        }
    }

    pub fn bounded(&self, what: &str, id: u32) -> Result<u32, String> {
        let (min, max) = (self.rules.accounts.min_id, self.rules.accounts.max_id);
        match id {
            0 | u32::MAX => Err(format!("{what} {id} is never served; give it another")),
            _ if id < min => Err(format!("{what} {id} is below min_id; lower that to serve it")),
            _ if id > max => Err(format!("{what} {id} is above max_id; raise that to serve it")),
            _ => Ok(id),
        }
    }

    /// The usable ones among an entry's other names.
    pub fn aliases<'n>(&self, aliases: &[&'n [u8]], entry: &Entry, findings: &mut Findings) -> Vec<Name<'n>> {
        let mut names = Vec::new();
        for alias in aliases {
            match self.name(alias) {
                Ok(name) => names.push(name),
                Err(why) => findings.report(entry, format!("alias {}: {why}", printable(alias))),
            }
        }
        names.sort_unstable();
        names
    }
}

/// A user or group that passed the checks on its own fields.
pub struct Account<'a, Detail> {
    pub entry: &'a Entry<'a>,
    pub name: Name<'a>,
    pub aliases: Vec<Name<'a>>,
    pub id: u32,
    pub detail: Detail,
}

/// Settles every shared name and id, and puts the accounts in the order of enumeration.
///
/// A name goes to the lowest rank and then the lowest id, and the others are left out. An id goes to the lowest rank
/// and then the first name; the others still resolve by name.
pub fn settle<D>(accounts: &mut Vec<Account<D>>, id_kind: &str, findings: &mut Findings) {
    accounts.sort_unstable_by(|a, b| {
        let numbers = (a.entry.rank, a.id).cmp(&(b.entry.rank, b.id));
        numbers.then_with(|| (&a.name, a.entry.origin).cmp(&(&b.name, b.entry.origin)))
    });
    let mut owners: HashMap<Name, &Entry> = HashMap::with_capacity_and_hasher(accounts.len(), Default::default());
    accounts.retain(|account| {
        let Some(owner) = owners.get(&account.name) else {
            owners.insert(account.name.clone(), account.entry);
            return true;
        };
        // Paging, or bases that overlap, can bring one entry twice.
        if owner.key != account.entry.key {
            findings.report(account.entry, format!("{} has the same name; rename one", printable(owner.origin)));
        }
        false
    });
    for account in accounts.iter_mut() {
        account.aliases.retain(|alias| {
            let Some(owner) = owners.get(alias) else {
                owners.insert(alias.clone(), account.entry);
                return true;
            };
            if owner.key != account.entry.key {
                let (alias, owner) = (printable(alias), printable(owner.origin));
                findings.report(account.entry, format!("alias {alias} is a name of {owner}; remove it"));
            }
            false
        });
    }
    accounts.sort_by_key(|account| account.id);
    for sharers in accounts.chunk_by(|a, b| a.id == b.id) {
        for later in &sharers[1..] {
            let (id, first) = (later.id, printable(&sharers[0].name));
            findings.report(
                later.entry,
                format!("shares {id_kind} {id} with {first}, who answers for it; it resolves by name"),
            );
        }
    }
}
