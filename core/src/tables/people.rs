//! Everybody whom a group can hold: the users, and the non-directory members. Those are names that
//! a group lists and that no directory user has. A local account may have one.

mod index;

use std::borrow::Cow;

use foldhash::HashMap;

use self::index::{BATCH, NameIndex};
use super::judge::{Judge, Name, SourceJudge};
use super::settle::served_name;
use super::users::Admitted;
use crate::packed::SourceId;
use crate::text::squeezed;

/// A place in `People`. The users come first, in their order.
pub(super) type Person = u32;

/// Whom a group means by a name.
pub(super) enum Named {
    Person(Person),
    /// With `exact_members`, a user's name in another spelling. It stands in member lists and gives
    /// nobody the group.
    Misspelled(Person),
    /// The site excludes the name, the group has it in a better spelling too, or it is that of a
    /// user whom the group's source does not mean by it.
    Excluded,
}

/// Everybody's names, which outlast the resolving of members.
#[derive(Default)]
pub(super) struct Names<'a> {
    /// Everybody's name as member lists have it, by `Person`.
    pub listed: Vec<Name<'a>>,
    /// The non-directory members who get their groups, each with the name that a local account
    /// would have. A name comes once for each source that lists it.
    pub non_directory: Vec<(Name<'a>, Person)>,
}

pub(super) struct People<'a> {
    names: Names<'a>,
    /// With `exact_members`, each user's name as the directory spells it.
    exact_names: Vec<&'a [u8]>,
    /// For each source, its users by the names and aliases that it knows them by.
    users: Vec<NameIndex<'a>>,
    /// The users who are served under names that their source does not know.
    by_served_name: HashMap<Vec<u8>, Namesake>,
    non_directory: HashMap<(SourceId, Name<'a>), Person>,
    misspelled: HashMap<(SourceId, Name<'a>), Person>,
    by_dn: HashMap<&'a [u8], Person>,
    /// The users of each primary group, by its SID. Only `token_groups` needs them.
    by_primary_sid: HashMap<&'a [u8], Vec<Person>>,
}

/// A user who is served under the name that a group lists.
#[derive(Clone, Copy)]
struct Namesake {
    person: Person,
    source: SourceId,
    is_renamed: bool,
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
        let mut counts = vec![0; judge.rules.sources.len()];
        for user in users {
            counts[user.source.0] +=
                1 + user.aliases.len() + usize::from(user.detail.original_name.is_some());
        }
        let has_exact_members = judge.rules.any(|accounts| accounts.exact_members);
        let mut people = Self {
            names: Names::default(),
            exact_names: Vec::new(),
            users: counts.into_iter().map(NameIndex::with_capacity).collect(),
            by_served_name: HashMap::default(),
            non_directory: HashMap::default(),
            misspelled: HashMap::default(),
            by_dn: HashMap::default(),
            by_primary_sid: HashMap::default(),
        };
        people.names.listed.reserve_exact(users.len());
        let mut batches = vec![Vec::new(); people.users.len()];
        for (user, person) in users.iter().zip(0..) {
            let name = packed
                .split_off(..user.name.len())
                .expect("the names are those of these users");
            people.names.listed.push(match &user.served {
                Some(served) => served.name.clone(),
                None => Cow::Borrowed(name),
            });
            let original_name = user.detail.original_name;
            if has_exact_members {
                people
                    .exact_names
                    .push(original_name.unwrap_or_else(|| user.entry.names().0));
            }
            if original_name.is_some() || !judge.has_plain_names {
                people.note_served_names(user, person, judge);
            }
            let batch = &mut batches[user.source.0];
            batch.push((
                original_name.map_or(Cow::Borrowed(name), |it| judge.spelling(it)),
                person,
            ));
            batch.extend(user.aliases.iter().map(|alias| (alias.clone(), person)));
            if batch.len() >= BATCH {
                people.users[user.source.0].insert_batch(batch);
            }
            let dn = user.entry.normalised_dn();
            if !dn.is_empty() {
                people.by_dn.reserve(users.len() - person as usize);
                people.by_dn.insert(dn, person);
            }
            let sid = user.detail.primary_sid;
            if judge.has_token_groups && !sid.is_empty() {
                people.by_primary_sid.entry(sid).or_default().push(person);
            }
        }
        for (index, batch) in people.users.iter_mut().zip(&mut batches) {
            index.insert_batch(batch);
        }
        people
    }

    fn note_served_names(&mut self, user: &Admitted, person: Person, judge: &Judge) {
        let namesake = Namesake {
            person,
            source: user.source,
            is_renamed: user.detail.original_name.is_some(),
        };
        let aliases = user.served_aliases().iter().map(|alias| &**alias);
        for name in aliases.chain([user.served_name()]) {
            self.by_served_name
                .insert(judge.spelling(name).into(), namesake);
        }
    }

    /// The user or the non-directory member whom a group of `source` means by this name.
    pub(super) fn named(
        &mut self,
        member: &'a [u8],
        source: SourceId,
        judge: &Judge,
    ) -> Result<Named, String> {
        let user = self.users[source.0].get(&judge.spelling(member));
        self.resolve(member, source, user, judge)
    }

    /// The user of `source` who has each of these names, if any. It is far quicker than one lookup
    /// after another.
    pub(super) fn users_named(
        &self,
        members: &[&[u8]],
        source: SourceId,
        judge: &Judge,
    ) -> Vec<Option<Person>> {
        let mut users = Vec::with_capacity(members.len());
        let mut spellings = Vec::new();
        for batch in members.chunks(BATCH) {
            spellings.clear();
            spellings.extend(batch.iter().map(|member| judge.spelling(member)));
            self.users[source.0].get_batch(&spellings, &mut users);
        }
        users
    }

    /// As [`named`](Self::named), where `user` is what `users_named` gave for this member.
    #[inline]
    pub(super) fn resolve(
        &mut self,
        member: &'a [u8],
        source: SourceId,
        user: Option<Person>,
        judge: &Judge,
    ) -> Result<Named, String> {
        let Some(person) = user else {
            return match self.served_otherwise(member, source, judge) {
                Some(named) => Ok(named),
                None => self.non_directory_member(member, source, judge),
            };
        };
        match self.exact_names.get(person as usize) {
            Some(&exact) if exact != member && judge.of_source(source).accounts.exact_members => {
                self.misspelling(judge.spelling(member), source, judge)
            }
            _ => Ok(Named::Person(person)),
        }
    }

    /// What a name means that no user of the group's own source has, if some other user has it. To
    /// list it would make that user a member for every program that reads member lists.
    fn served_otherwise(&self, member: &[u8], source: SourceId, judge: &Judge) -> Option<Named> {
        let own = judge.of_source(source);
        let name = judge.spelling(member);
        let namesake = self.by_served_name.get(&*name);
        if let Some(user) = namesake.filter(|it| own.rules.members_from.contains(&it.source)) {
            return Some(Named::Person(user.person));
        }
        let of_source = |other: &SourceId| self.users[other.0].get(&name);
        if let Some(person) = own.rules.members_from.iter().find_map(of_source) {
            return Some(Named::Person(person));
        }
        let is_listed_alike = |person: Person| {
            let listed = judge.spelling(&self.names.listed[person as usize]);
            judge.has_plain_names || listed == judge.spelling(&own.accounts.served_name(member))
        };
        let is_taken = namesake.is_some_and(|it| it.source != source || it.is_renamed)
            || self
                .users
                .iter()
                .filter_map(|index| index.get(&name))
                .any(is_listed_alike);
        is_taken.then_some(Named::Excluded)
    }

    fn non_directory_member(
        &mut self,
        member: &'a [u8],
        source: SourceId,
        judge: &Judge,
    ) -> Result<Named, String> {
        let judge = judge.of_source(source);
        if let Some(&person) = self.non_directory.get(&(source, judge.spelling(member))) {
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
        self.non_directory.insert((source, name.clone()), member);
        if judge.accounts.local_members {
            self.names.non_directory.push((name, member));
        }
        Ok(Named::Person(member))
    }

    fn misspelling(
        &mut self,
        name: Name<'a>,
        source: SourceId,
        judge: &Judge,
    ) -> Result<Named, String> {
        let key = (source, name);
        if let Some(&person) = self.misspelled.get(&key) {
            return Ok(Named::Misspelled(person));
        }
        let person = self.add(&key.1, judge.of_source(source))?;
        self.misspelled.insert(key, person);
        Ok(Named::Misspelled(person))
    }

    /// Adds somebody who is no user.
    fn add(&mut self, name: &Name<'a>, judge: &SourceJudge) -> Result<Person, String> {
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
