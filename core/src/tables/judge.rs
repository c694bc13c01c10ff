//! What a name, an id or a path may be.

use std::borrow::Cow;

use foldhash::HashSet;
use nsswarm_proto::name::{MAX_NAME, fold};

use super::findings::Findings;
use super::{Rules, SourceRules};
use crate::config::Accounts;
use crate::entries::Packed;
use crate::packed::SourceId;
use crate::text::printable;

pub(crate) type Name<'a> = Cow<'a, [u8]>;

type NameTest = dyn Fn(&[u8]) -> bool + Send + Sync;

const MAX_FIELD: usize = u16::MAX as usize;

/// Whether the bytes can stand as a field of a passwd line.
pub(crate) fn is_clean(field: &[u8]) -> bool {
    !field.iter().any(|byte| matches!(byte, b':' | b'\n' | 0))
}

pub(crate) fn field<T: AsRef<[u8]>>(what: &str, value: T) -> Result<T, String> {
    let fault = if !is_clean(value.as_ref()) {
        "holds a colon, a newline or a NUL; remove it".into()
    } else if value.as_ref().len() > MAX_FIELD {
        format!("is over the limit of {MAX_FIELD} bytes; shorten it")
    } else {
        return Ok(value);
    };
    Err(format!("the {what} {fault}"))
}

/// Applies the rules to the entries of all sources.
pub(crate) struct Judge<'a> {
    pub rules: &'a Rules,
    /// By `SourceId`.
    sources: Vec<SourceJudge<'a>>,
    pub folds_case: bool,
    /// Whether every account has just the name that its source gives it, folded or not.
    pub has_plain_names: bool,
    /// Whether any source has these.
    pub has_private_groups: bool,
    pub has_token_groups: bool,
}

/// Applies the rules of one source to single fields.
pub(crate) struct SourceJudge<'a> {
    pub rules: &'a SourceRules,
    pub accounts: &'a Accounts,
    excluded_users: HashSet<Name<'a>>,
    excluded_groups: HashSet<Name<'a>>,
    fits_pattern: Box<NameTest>,
}

impl<'a> Judge<'a> {
    pub(crate) fn new(rules: &'a Rules) -> Self {
        Self {
            rules,
            sources: rules.sources.iter().map(SourceJudge::new).collect(),
            folds_case: rules.any(|accounts| accounts.fold_case),
            has_plain_names: !rules.any(|accounts| !accounts.has_plain_names()),
            has_private_groups: rules.any(Accounts::has_private_groups),
            has_token_groups: rules.sources.iter().any(|source| source.token_groups),
        }
    }

    /// The judge of an entry of the merge.
    pub(crate) fn of(&self, entry: Packed) -> &SourceJudge<'a> {
        self.of_source(entry.source())
    }

    pub(crate) fn of_source(&self, source: SourceId) -> &SourceJudge<'a> {
        &self.sources[source.0]
    }

    /// The name as the snapshot's index spells it.
    pub(crate) fn spelling<'n>(&self, name: &'n [u8]) -> Name<'n> {
        spelling(name, self.folds_case)
    }

    /// Entries whose sources give them one name clash at once if this is the same for both. If not,
    /// they may yet be served under names that differ.
    pub(crate) fn name_space(&self, entry: Packed) -> SourceId {
        match self.has_plain_names {
            true => SourceId::FIRST,
            false => entry.source(),
        }
    }
}

impl<'a> SourceJudge<'a> {
    fn new(rules: &'a SourceRules) -> Self {
        let accounts = &rules.accounts;
        let spelled = |names: &'a [String]| {
            let names = names.iter().map(String::as_bytes);
            names
                .map(|name| spelling(name, accounts.fold_case))
                .collect()
        };
        Self {
            rules,
            accounts,
            excluded_users: spelled(&accounts.exclude_users),
            excluded_groups: spelled(&accounts.exclude_groups),
            fits_pattern: Box::new(accounts.name_matcher()),
        }
    }

    pub(crate) fn excludes_user(&self, name: &[u8]) -> bool {
        self.excluded_users.contains(name)
    }

    pub(crate) fn excludes_group(&self, name: &[u8]) -> bool {
        self.excluded_groups.contains(name)
    }

    /// The name in the case in which it is served.
    pub(crate) fn spelling<'n>(&self, name: &'n [u8]) -> Name<'n> {
        spelling(name, self.accounts.fold_case)
    }

    /// The name as it is served.
    pub(crate) fn name<'n>(&self, own: &'n [u8]) -> Result<Name<'n>, String> {
        let name = self.spelling(field("name", own)?);
        let fault = match &*name {
            [] => "it has no name; give it one",
            b"root" => "the name root is never served; keep that account in the local files",
            [b'+' | b'-', ..] => {
                "the name begins with + or -, which passwd files reserve; rename it"
            }
            long if long.len() > MAX_NAME => {
                &format!("the name is over the limit of {MAX_NAME} bytes; shorten it")
            }
            _ if !(self.fits_pattern)(own) => {
                "the name does not match name_pattern; rename it, or widen that"
            }
            _ => return Ok(name),
        };
        Err(fault.into())
    }

    pub(crate) fn id(&self, what: &str, text: &[u8]) -> Result<u32, String> {
        if text.is_empty() {
            return Err(format!("it has no {what}; give it one"));
        }
        let digits = str::from_utf8(text)
            .ok()
            .filter(|text| text.bytes().all(|byte| byte.is_ascii_digit()));
        match digits.and_then(|digits| digits.parse().ok()) {
            Some(id) => self.bounded(what, id),
            // The text is not quoted: in a line that lacks a colon it may be a hash.
            None => Err(format!(
                "the {what} is not a number from 1 to 4294967294; correct it"
            )),
        }
    }

    pub(crate) fn bounded(&self, what: &str, id: u32) -> Result<u32, String> {
        let fault = match id {
            0 | u32::MAX => "is never served; give it another",
            _ if id < self.accounts.min_id => "is below min_id; lower that to serve it",
            _ if id > self.accounts.max_id => "is above max_id; raise that to serve it",
            _ => return Ok(id),
        };
        Err(format!("{what} {id} {fault}"))
    }

    /// The usable ones among an entry's other names.
    pub(crate) fn aliases<'n>(
        &self,
        aliases: &[&'n [u8]],
        entry: Packed,
        findings: &mut Findings,
    ) -> Vec<Name<'n>> {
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

fn spelling(name: &[u8], folds_case: bool) -> Name<'_> {
    let is_plain = |byte: &u8| byte.is_ascii() && !byte.is_ascii_uppercase();
    if !folds_case || name.iter().all(is_plain) {
        return Cow::Borrowed(name);
    }
    match fold(name, &mut [0; MAX_NAME]) {
        Some(folded) if folded != name => Cow::Owned(folded.to_vec()),
        _ => Cow::Borrowed(name),
    }
}
