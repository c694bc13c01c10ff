//! Everybody whom a group can hold: the users, and the non-directory members. Those are names that
//! a group lists and that no directory user has. A local account may have one.

mod index;

use std::borrow::Cow;

use foldhash::HashMap;

use self::index::{BATCH, NameIndex};
use super::judge::{Judge, Name};
use super::settle::served_name;
use super::users::Admitted;
use crate::text::squeezed;

/// A place in `People`. The users come first, in their order.
pub(super) type Person = u32;

/// Whom a group means by a name.
pub(super) enum Named {
    Person(Person),
    /// With `exact_members`, a user's name in another spelling. It stands in member lists and gives
    /// nobody the group.
    Misspelled(Person),
    /// The site excludes the name, or the group has it in a better spelling too.
    Excluded,
}

/// Everybody's names, which outlast the resolving of members.
#[derive(Default)]
pub(super) struct Names<'a> {
    /// Everybody's name as member lists have it, by `Person`.
    pub listed: Vec<Name<'a>>,
    /// The non-directory members, each with the name that a local account would have.
    pub non_directory: Vec<(Name<'a>, Person)>,
}

pub(super) struct People<'a> {
    names: Names<'a>,
    /// With `exact_members`, each user's name as the directory spells it.
    exact_names: Vec<&'a [u8]>,
    /// The users, by their names and aliases.
    users: NameIndex<'a>,
    non_directory: HashMap<Name<'a>, Person>,
    misspelled: HashMap<Name<'a>, Person>,
    by_dn: HashMap<&'a [u8], Person>,
    /// The users of each primary group, by its SID. Only `token_groups` needs them.
    by_primary_sid: HashMap<&'a [u8], Vec<Person>>,
}

/// The users' names, end to end. Each member list is copied from them, and among the entries they
/// lie too far apart for the processor's caches.
pub(super) fn packed_names(users: &[Admitted]) -> Vec<u8> {
    let mut packed = Vec::new();
    for user in users {
        packed.extend_from_slice(&user.name);
    }
    packed
}

impl<'a> People<'a> {
    /// `packed` is what `packed_names` gives for these users.
    pub(super) fn new(users: &[Admitted<'a>], mut packed: &'a [u8], judge: &Judge) -> Self {
        let alias_count: usize = users.iter().map(|user| user.aliases.len()).sum();
        let mut people = Self {
            names: Names::default(),
            exact_names: Vec::new(),
            users: NameIndex::with_capacity(users.len() + alias_count),
            non_directory: HashMap::default(),
            misspelled: HashMap::default(),
            by_dn: HashMap::default(),
            by_primary_sid: HashMap::default(),
        };
        people.names.listed.reserve_exact(users.len());
        let mut batch = Vec::new();
        for (user, person) in users.iter().zip(0..) {
            let name = packed
                .split_off(..user.name.len())
                .expect("the names are those of these users");
            people.names.listed.push(match &user.served {
                Some(served) => served.name.clone(),
                None => Cow::Borrowed(name),
            });
            if judge.rules.accounts.exact_members {
                people.exact_names.push(user.entry.names().0);
            }
            batch.push((Cow::Borrowed(name), person));
            batch.extend(user.aliases.iter().map(|alias| (alias.clone(), person)));
            if batch.len() >= BATCH {
                people.users.insert_batch(&mut batch);
            }
            let dn = user.entry.normalised_dn();
            if !dn.is_empty() {
                people.by_dn.reserve(users.len() - person as usize);
                people.by_dn.insert(dn, person);
            }
            let sid = user.detail.primary_sid;
            if judge.rules.token_groups && !sid.is_empty() {
                people.by_primary_sid.entry(sid).or_default().push(person);
            }
        }
        people.users.insert_batch(&mut batch);
        people
    }

    /// The user or the non-directory member whom a group means by this name.
    pub(super) fn named(&mut self, member: &'a [u8], judge: &Judge) -> Result<Named, String> {
        let user = self.users.get(&judge.spelling(member));
        self.resolve(member, user, judge)
    }

    /// The user who has each of these names, if any. It is far quicker than one lookup after another.
    pub(super) fn users_named(&self, members: &[&[u8]], judge: &Judge) -> Vec<Option<Person>> {
        let mut users = Vec::with_capacity(members.len());
        let mut spellings = Vec::new();
        for batch in members.chunks(BATCH) {
            spellings.clear();
            spellings.extend(batch.iter().map(|member| judge.spelling(member)));
            self.users.get_batch(&spellings, &mut users);
        }
        users
    }

    /// As [`named`](Self::named), where `user` is what `users_named` gave for this member.
    #[inline]
    pub(super) fn resolve(
        &mut self,
        member: &'a [u8],
        user: Option<Person>,
        judge: &Judge,
    ) -> Result<Named, String> {
        if let Some(person) = user {
            return match self.exact_names.get(person as usize) {
                Some(&exact) if exact != member => self.misspelling(judge.spelling(member), judge),
                _ => Ok(Named::Person(person)),
            };
        }
        self.non_directory_member(member, judge)
    }

    fn non_directory_member(&mut self, member: &'a [u8], judge: &Judge) -> Result<Named, String> {
        if let Some(&person) = self.non_directory.get(&*judge.spelling(member)) {
            return Ok(Named::Person(person));
        }
        let name = judge.name(member)?;
        let is_padded = judge.rules.squeezes_members && squeezed(member).is_some();
        if is_padded || judge.excludes_user(&name) {
            return Ok(Named::Excluded);
        }
        if name.contains(&b',') {
            return Err("the name holds a comma; list each apart, and by name".into());
        }
        let member = self.add(&name, judge)?;
        self.non_directory.insert(name.clone(), member);
        self.names.non_directory.push((name, member));
        Ok(Named::Person(member))
    }

    fn misspelling(&mut self, name: Name<'a>, judge: &Judge) -> Result<Named, String> {
        if let Some(&person) = self.misspelled.get(&name) {
            return Ok(Named::Misspelled(person));
        }
        let person = self.add(&name, judge)?;
        self.misspelled.insert(name, person);
        Ok(Named::Misspelled(person))
    }

    /// Adds somebody who is no user.
    fn add(&mut self, name: &Name<'a>, judge: &Judge) -> Result<Person, String> {
        let listed = match served_name(name, judge)? {
            Cow::Borrowed(_) => name.clone(),
            Cow::Owned(served) => Cow::Owned(served),
        };
        self.names.listed.push(listed);
        Ok(self.names.listed.len() as Person - 1)
    }

    pub(super) fn with_dn(&self, dn: &[u8]) -> Option<Person> {
        self.by_dn.get(dn).copied()
    }

    pub(super) fn with_primary_group(&self, sid: &[u8]) -> &[Person] {
        self.by_primary_sid.get(sid).map_or(&[], Vec::as_slice)
    }

    /// Frees what only the resolving of members needed, and sorts the non-directory members.
    pub(super) fn into_names(mut self) -> Names<'a> {
        self.names.non_directory.sort_unstable();
        self.names
    }
}
