//! From a name as the directory spells it to the names that a node answers to, and back.

use std::borrow::Cow;

use nsswarm_proto::name::{MAX_NAME, fold};

use super::Accounts;
use crate::account_key::AccountKey;
use crate::text::is_same_name;

/// What stands for the directory's name in a format.
pub(super) const NAME: &str = "%u";

impl Accounts {
    /// The name that an account is served under.
    pub fn served_name<'n>(&self, name: &'n [u8]) -> Cow<'n, [u8]> {
        let mut name = self.cased(name);
        if let Some(joined) = self.without_spaces(&name) {
            name = Cow::Owned(joined);
        }
        if self.name_format != NAME {
            name = Cow::Owned(formatted(&self.name_format, &name));
        }
        name
    }

    /// The name in the letter case that it is served in, as `%u` in a home gives it.
    pub fn cased<'n>(&self, name: &'n [u8]) -> Cow<'n, [u8]> {
        if self.keep_case {
            Cow::Borrowed(name)
        } else {
            self.folded(name)
        }
    }

    /// Every name that finds the account which the directory calls `name`, as the snapshot's index
    /// spells them.
    pub fn lookup_names(&self, name: &[u8]) -> Vec<Vec<u8>> {
        let mut spellings = vec![name.to_vec()];
        spellings.extend(self.without_spaces(name));
        let mut names = Vec::new();
        for format in self.formats() {
            for spelling in &spellings {
                let name = self.folded(&formatted(format, spelling)).into_owned();
                if name.len() <= MAX_NAME && !names.contains(&name) {
                    names.push(name);
                }
            }
        }
        names
    }

    /// Whether an account has just the name that the directory gives it, folded or not.
    pub fn has_plain_names(&self) -> bool {
        !self.has_name_forms() && !self.keep_case
    }

    /// Whether an account has names that differ from the directory's by more than their case.
    pub fn has_name_forms(&self) -> bool {
        self.name_format != NAME
            || !self.other_name_formats.is_empty()
            || self.replace_spaces.is_some()
    }

    /// The name to ask the directory for, when somebody has asked the node for `asked`.
    pub fn directory_name<'n>(&self, asked: &'n [u8]) -> &'n [u8] {
        let bare_names = self.formats().filter_map(|format| bare(format, asked));
        let shortest = bare_names.min_by_key(|name| name.len());
        shortest.unwrap_or(asked)
    }

    /// The key to ask the directory for, when somebody has asked the node for `asked`.
    pub fn directory_key(&self, asked: &AccountKey) -> AccountKey {
        match asked {
            AccountKey::User(name) => AccountKey::User(self.directory_name(name).into()),
            AccountKey::Group(name) => AccountKey::Group(self.directory_name(name).into()),
            by_id => by_id.clone(),
        }
    }

    /// The name in lower case, if case is folded.
    pub fn folded<'n>(&self, name: &'n [u8]) -> Cow<'n, [u8]> {
        if !self.fold_case {
            return Cow::Borrowed(name);
        }
        match fold(name, &mut [0; MAX_NAME]) {
            Some(folded) if folded != name => Cow::Owned(folded.to_vec()),
            _ => Cow::Borrowed(name),
        }
    }

    fn formats(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.name_format).chain(&self.other_name_formats)
    }

    /// The reverse of `without_spaces`, for a name whose every replacement was a space.
    pub(crate) fn with_spaces(&self, name: &[u8]) -> Option<Vec<u8>> {
        Some(
            str::from_utf8(name)
                .ok()?
                .replace(self.replace_spaces?, " ")
                .into(),
        )
    }

    /// The name with its spaces replaced, if it has any and the site replaces them.
    fn without_spaces(&self, name: &[u8]) -> Option<Vec<u8>> {
        let replacement = self.replace_spaces?;
        if !name.contains(&b' ') {
            return None;
        }
        let words: Vec<&[u8]> = name.split(|&byte| byte == b' ').collect();
        Some(words.join(replacement.to_string().as_bytes()))
    }
}

fn formatted(format: &str, name: &[u8]) -> Vec<u8> {
    let (before, after) = format.split_once(NAME).unwrap_or_default();
    [before.as_bytes(), name, after.as_bytes()].concat()
}

/// What is left of `asked` without the text that `format` adds, if it has that text in any letter
/// case.
fn bare<'n>(format: &str, asked: &'n [u8]) -> Option<&'n [u8]> {
    let (before, after) = format.split_once(NAME)?;
    let (start, rest) = asked.split_at_checked(before.len())?;
    let (name, end) = rest.split_at(rest.len().checked_sub(after.len())?);
    let fits = is_same_name(start, before.as_bytes()) && is_same_name(end, after.as_bytes());
    (fits && !name.is_empty()).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_qualified_name_is_served_as_written_and_found_folded() {
        let accounts = Accounts {
            name_format: "%u@LAB".into(),
            fold_case: true,
            replace_spaces: Some('_'),
            ..Accounts::default()
        };
        assert_eq!(&*accounts.served_name(b"Field Team"), b"field_team@LAB");
        let names = accounts.lookup_names(b"Field Team");
        assert_eq!(names, [b"field team@lab", b"field_team@lab"]);
    }

    #[test]
    fn the_directory_is_asked_for_the_bare_name() {
        let accounts = Accounts {
            other_name_formats: vec!["%u@lab".into(), r"LAB\%u".into()],
            ..Accounts::default()
        };
        for asked in ["ana", "ana@lab", "ana@LAB", r"lab\ana"] {
            assert_eq!(accounts.directory_name(asked.as_bytes()), b"ana");
        }
        assert_eq!(accounts.directory_name(b"ana@other"), b"ana@other");
        assert_eq!(accounts.directory_name(b"@lab"), b"@lab");
    }
}
