//! Reads what an edition says on logins.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use nsswarm_proto::name::{MAX_NAME, fold};
use nsswarm_proto::record::Record;
use nsswarm_proto::{Key, Section, Table};

use super::hbac::records::group_key;
use super::{GroupSource, Permit, Roster, SharedRules};
use crate::config::Access;
use crate::edition::{Edition, Sidecar};
use crate::payload::Payload;

/// A sidecar of logins, with the snapshot whose users it speaks of.
#[derive(Clone)]
pub struct Facts<'a> {
    pub snapshot: &'a Payload,
    pub logins: &'a Payload,
    pub rules: Arc<SharedRules>,
}

/// Who is in the group that a rule names.
#[derive(Default)]
pub(crate) struct Members<'a> {
    /// Everybody whose list of gids has this one.
    pub holders_of: Option<u32>,
    /// Everybody whose primary gid is among these. Where a gid has the name of its group's source,
    /// only those whom that source takes as members.
    pub primary_gids: Vec<(u32, Option<String>)>,
    pub names: HashSet<&'a [u8]>,
}

impl<'a> Members<'a> {
    /// The names that only one of the two has. `None` if they go by other gids.
    pub(crate) fn differences(&self, other: &Self) -> Option<Vec<&'a [u8]>> {
        let has_same_gids =
            self.holders_of == other.holders_of && self.primary_gids == other.primary_gids;
        has_same_gids.then(|| {
            self.names
                .symmetric_difference(&other.names)
                .copied()
                .collect()
        })
    }
}

/// Whether a name is in a list that admits, or in one that refuses.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Effect {
    Allow,
    Deny,
}

/// A served user, with what the rules need to know of them.
pub(crate) struct Person<'a> {
    pub record: Record<'a>,
    pub permit: Permit,
    pub primary_gid: Option<u32>,
}

impl<'a> Facts<'a> {
    /// `None` if the edition does not say who may log in.
    pub fn of(edition: &'a Edition) -> Option<Self> {
        Self::new(&edition.snapshot, edition.sidecar(Sidecar::Logins)?)
    }

    pub fn new(snapshot: &'a Payload, logins: &'a Payload) -> Option<Self> {
        let read = || SharedRules::read(logins).map(Arc::new);
        Some(Self {
            snapshot,
            logins,
            rules: logins.memo.rules.get_or_init(read).clone()?,
        })
    }

    pub fn permit(&self, name: &[u8]) -> Permit {
        let record = self.logins.named(Section::Permits, name);
        record.map(Permit::read).unwrap_or_default()
    }

    /// The name of the source of the user who has this permit.
    pub fn source_of<'s>(&'s self, permit: &'s Permit) -> &'s str {
        permit
            .source
            .as_deref()
            .unwrap_or(self.rules.first_source())
    }

    /// The numbers of a user's shadow line.
    pub(crate) fn ageing(&self, name: &[u8]) -> Option<[i64; 7]> {
        Some(
            self.logins
                .named(Table::Shadow, name)?
                .shadow()
                .ok()?
                .ageing,
        )
    }

    pub(crate) fn person(&self, record: Record<'a>) -> Person<'a> {
        let permit = self.permit(record.name());
        let served_gid = record.user().ok().map(|user| user.gid);
        Person {
            record,
            primary_gid: permit.primary_gid.or(served_gid),
            permit,
        }
    }

    /// The name as the snapshot's index spells it.
    pub(crate) fn spelling<'n>(&self, name: &'n [u8]) -> Cow<'n, [u8]> {
        match fold(name, &mut [0; MAX_NAME]) {
            Some(folded) if self.snapshot.snapshot().folds_case() => Cow::Owned(folded.to_vec()),
            _ => Cow::Borrowed(name),
        }
    }

    /// The alias that is the account's name before `replace_spaces`, or else the name itself.
    pub(crate) fn alias_with_spaces<'n>(&self, name: &'n [u8], aliases: &[&'n [u8]]) -> &'n [u8] {
        let served = self.spelling(name);
        let served = String::from_utf8_lossy(&served);
        let is_spaced = |alias: &&[u8]| {
            let alias = String::from_utf8_lossy(alias);
            let mut letters = alias.chars().zip(served.chars());
            alias.chars().count() == served.chars().count()
                && letters.all(|(own, served)| own == served || own == ' ')
        };
        aliases.iter().copied().find(is_spaced).unwrap_or(name)
    }

    /// The members of the group with this name. `None` if there is no such group.
    ///
    /// Where several groups share the name, only the one that is served admits, and all refuse. But
    /// in the rules of one `source`, a name means that source's own group, if it has one.
    pub(crate) fn members(
        &self,
        name: &str,
        effect: Effect,
        source: Option<&str>,
    ) -> Option<Members<'a>> {
        let mut groups = self.groups_named(name);
        if groups.is_empty() {
            return None;
        }
        let is_own = |(group, _): &(Roster, _)| source == Some(self.source_of_roster(group));
        if effect == Effect::Allow {
            // A source's rules were written for its own names, whoever has them after an override.
            let spelling = self.spelling(name.as_bytes());
            let was_called_so =
                |it: &(Roster, _)| is_own(it) && it.0.original_names.contains(&&*spelling);
            if groups.iter().any(was_called_so) {
                groups.retain(was_called_so);
            } else if groups.iter().any(is_own) {
                groups.retain(is_own);
            } else if let Some(source) = source {
                groups
                    .retain(|(it, _)| self.rules.takes_members(self.source_of_roster(it), source));
            }
            if groups.iter().any(|(group, _)| group.is_served) {
                groups.retain(|(group, _)| group.is_served);
            }
            let is_in_other_case = |group: &Roster| {
                let (name, source) = (name.as_bytes(), self.source_of_roster(group));
                self.finds_roster_by_other_case(name, group)
                    || (group.is_served && self.finds_group_by_other_case(name, source))
            };
            groups.retain(|(group, _)| !is_in_other_case(group));
        }
        let mut members = Members::default();
        for (group, has_roster) in groups {
            // Users of another source may have the same number for a group of their own.
            let takers = (effect == Effect::Allow).then(|| self.source_of_roster(&group).into());
            members
                .primary_gids
                .extend(group.gid.map(|gid| (gid, takers)));
            match has_roster {
                true => members.names.extend(group.members),
                false => members.holders_of = group.gid,
            }
        }
        Some(members)
    }

    /// Each group with this name, and whether it has a roster. If not, the served tables tell its
    /// members.
    fn groups_named(&self, name: &str) -> Vec<(Roster<'a>, bool)> {
        let name = self.spelling(name.as_bytes());
        let mut groups = Vec::new();
        for record in self.logins.records(Section::Rosters) {
            if Roster::names_in(record).any(|own| *own == *name) {
                groups.push((Roster::read(record), true));
            } else if Roster::original_names_in(record).any(|own| *own == *name) {
                let roster = Roster {
                    is_served: false,
                    ..Roster::read(record)
                };
                groups.push((roster, true));
            }
        }
        let has_served_roster = groups.iter().any(|(roster, _)| roster.is_served);
        if !has_served_roster
            && !self.rules.has_all_rosters
            && let Some(group) = self.snapshot.find(Table::Groups, Key::Name(&name))
        {
            groups.push((self.empty_roster(group), false));
        }
        groups
    }

    /// The roster of a served group, short of its names and its members.
    fn empty_roster(&self, group: Record) -> Roster<'a> {
        Roster {
            gid: Some(group.id()),
            is_served: true,
            source: GroupSource::of(group, self.logins).source,
            hbac_key: self.hbac_key(group),
            ..Roster::default()
        }
    }

    /// The key by which HBAC rules find a served group, if any can.
    pub(super) fn hbac_key(&self, group: Record) -> Option<Vec<u8>> {
        let GroupSource { source, hbac_name } = GroupSource::of(group, self.logins);
        let source = source.unwrap_or(self.rules.first_source());
        let name = hbac_name.unwrap_or(group.name());
        let has_key = self.rules.source(source)?.has_hbac && !name.is_empty();
        has_key.then(|| group_key(source.as_bytes(), name))
    }

    pub(super) fn source_of_roster<'s>(&'s self, roster: &Roster<'s>) -> &'s str {
        roster.source.unwrap_or(self.rules.first_source())
    }

    pub(crate) fn is_among(&self, person: &Person, members: &Members) -> bool {
        let name = person.record.name();
        let is_primary = |(gid, source): &(u32, Option<String>)| {
            let takes = |source| {
                self.rules
                    .takes_members(source, self.source_of(&person.permit))
            };
            person.primary_gid == Some(*gid) && source.as_deref().is_none_or(takes)
        };
        members.primary_gids.iter().any(is_primary)
            || members.names.contains(name)
            || members.holders_of.is_some_and(|gid| self.holds(name, gid))
    }

    /// Whether the user's served list of gids has this one.
    pub(crate) fn holds(&self, user: &[u8], gid: u32) -> bool {
        let list = self.snapshot.named(Table::Members, user);
        list.is_some_and(|list| list.gids().any(|own| own == gid))
    }

    /// A roster for every group, served or not, after the name of its record.
    pub(crate) fn all_rosters(&self) -> Vec<(Vec<u8>, Roster<'a>)> {
        let records = self.logins.records(Section::Rosters);
        let mut all = Vec::from_iter(records.map(|it| (it.name().to_vec(), Roster::read(it))));
        if self.rules.has_all_rosters {
            return all;
        }
        let served = all.iter().filter(|(_, roster)| roster.is_served);
        let has_roster: HashSet<&[u8]> = served.flat_map(|(_, it)| &it.names).copied().collect();
        let mut holders: HashMap<u32, Vec<&[u8]>> = HashMap::default();
        for list in self.snapshot.records(Table::Members) {
            for gid in list.gids() {
                holders.entry(gid).or_default().push(list.name());
            }
        }
        for (group, mut names) in self.snapshot.records_with_aliases(Table::Groups) {
            if !has_roster.contains(&*self.spelling(group.name())) {
                // As in the builder's rosters, the directory's own spelling comes first.
                let first = self.alias_with_spaces(group.name(), &names);
                names.push(group.name());
                names.sort_by_key(|&name| name != first);
                let roster = Roster {
                    names,
                    members: holders.remove(&group.id()).unwrap_or_default(),
                    ..self.empty_roster(group)
                };
                all.push((group.name().to_vec(), roster));
            }
        }
        all.sort_by(|(one, _), (other, _)| one.cmp(other));
        all
    }

    /// Whether these rules, or the edition's own, or a permit, can refuse any user.
    pub fn may_refuse_anybody(facts: Option<&Self>, own: &Access) -> bool {
        let may_refuse = |rules: &Access| rules.has_rules() || rules.max_age.is_some();
        may_refuse(own)
            || facts.is_some_and(|facts| {
                may_refuse(&facts.rules.access)
                    || facts.logins.records(Section::Permits).next().is_some()
            })
    }

    /// The first name of each account that this name admits in an allow list. `table` is that of
    /// the users or of the groups.
    pub fn first_names(&self, table: Table, name: &str) -> Vec<&'a [u8]> {
        if let Some(record) = self.snapshot.named(table, name.as_bytes()) {
            return vec![record.name()];
        }
        let name = self.spelling(name.as_bytes());
        let mut first_names = Vec::new();
        for roster in self.logins.records(Section::Rosters) {
            if table == Table::Groups && Roster::names_in(roster).any(|own| *own == *name) {
                first_names.extend(Roster::names_in(roster).next());
            }
        }
        first_names
    }

    /// A user whom the allow lists admit though no group there lists them, with the group that
    /// admits them. It is their primary group, or was before they got a private one.
    pub fn admitted_unlisted<'r>(&self, rules: &'r Access) -> Option<(&'a [u8], &'r str)> {
        let mut listed = HashSet::default();
        for name in &rules.allow_users {
            let user = self.snapshot.named(Table::Users, name.as_bytes());
            listed.extend(user.map(|user| user.name()));
        }
        let mut groups = Vec::new();
        for name in &rules.allow_groups {
            let Some(members) = self.members(name, Effect::Allow, None) else {
                continue;
            };
            listed.extend(&members.names);
            if let Some(record) = self.snapshot.named(Table::Groups, name.as_bytes())
                && let Ok(group) = record.group()
            {
                listed.extend(group.members().flatten().map(|at| record.string(at)));
            }
            groups.push((name.as_str(), members));
        }
        let users = self.snapshot.records(Table::Users);
        let mut unlisted = users.filter(|user| !listed.contains(user.name()));
        unlisted.find_map(|user| {
            let person = self.person(user);
            let (group, _) = groups.iter().find(|it| self.is_among(&person, &it.1))?;
            Some((user.name(), *group))
        })
    }

    /// The names in these rules that mean nobody, each after the key of its list.
    pub fn unknown_names<'r>(&self, rules: &'r Access) -> Vec<(&'static str, &'r str)> {
        let mut unknown = Vec::new();
        for (key, names) in rules.sets().flat_map(|(_, set)| set.lists()) {
            for name in names {
                let is_known = match key.ends_with("groups") {
                    true => !self.groups_named(name).is_empty(),
                    false => self.snapshot.named(Table::Users, name.as_bytes()).is_some(),
                };
                if !is_known {
                    unknown.push((key, name.as_str()));
                }
            }
        }
        unknown
    }
}
