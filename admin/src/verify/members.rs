//! Compares who is in what: group lists, member lists and netgroups, all as sets.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;
use nsswarm_core::text::printable;
use nsswarm_host::nss::{Group, User};
use nsswarm_proto::{Key, Table};

use super::difference::{Database, Field};
use super::fields::Account;
use super::{Comparison, Extras, Lookup, Reason};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Side {
    Warm,
    Other,
}

/// What is in only one of the sets, with the side that has it.
pub(super) fn one_sided<'a, T: Ord>(
    ours: &'a BTreeSet<T>,
    theirs: &'a BTreeSet<T>,
) -> Vec<(Side, &'a T)> {
    let only_ours = ours.difference(theirs).map(|item| (Side::Warm, item));
    let only_theirs = theirs.difference(ours).map(|item| (Side::Other, item));
    only_ours.chain(only_theirs).collect()
}

impl Comparison {
    /// Compares the gids that initgroups adds for one user, as each side has them.
    pub(crate) fn group_list(&mut self, ours: &User, theirs: &User) -> Result<()> {
        let our_gids = self.warm.groups_of(&ours.name)?.unwrap_or_default();
        let their_gids = self.other.groups_of(&theirs.name)?;
        let mut differing = one_sided(&our_gids, &their_gids);
        // Every caller adds the primary gid, and a difference in that is already on record.
        differing.retain(|&(_, &gid)| gid != ours.gid && gid != theirs.gid);
        if !differing.is_empty()
            && self.other.is_sssd
            && let Some(files) = &mut self.files
            && let Some(local_gids) = files.groups_of(&ours.name)?
        {
            differing.retain(|(_, gid)| !local_gids.contains(gid));
        }
        let mut extras = Extras::new();
        for (side, &gid) in differing {
            let reason = match side {
                _ if gid == 0 || ours.name == b"root" => Some(Reason::Root),
                Side::Warm => self.sources.why_gained(gid),
                Side::Other => self.why_lost(ours, gid)?,
            };
            extras.entry(reason).or_default()[side as usize].push(gid.to_string());
        }
        self.record_sets(
            Lookup(Database::Initgroups, &ours.name),
            Field::Groups,
            extras,
        );
        Ok(())
    }

    /// Compares the directory groups of the local accounts that nsswarm does not serve too.
    pub(crate) fn local_users(&mut self) -> Result<()> {
        let Some(files) = &mut self.files else {
            return Ok(());
        };
        let mut locals = files.list::<User>(usize::MAX)?;
        // A name with a sign is a line for the service compat.
        locals.retain(|user| !matches!(user.name.first(), Some(b'+' | b'-')));
        locals.retain(|user| self.served.named(Table::Users, &user.name).is_none());
        for user in &locals {
            let lookup = Lookup(Database::Initgroups, &user.name);
            self.settle(lookup, |this| this.group_list(user, user))?;
        }
        self.summary.local_users = locals.len();
        Ok(())
    }

    pub(crate) fn member_list(&mut self, ours: &Group, theirs: &Group) -> Result<()> {
        let mut differing = Vec::new();
        let mut users_behind = HashSet::new();
        for (side, name) in one_sided(&ours.members, &theirs.members) {
            let user = self.member(name)?;
            if let Some(user) = &user {
                users_behind.insert((side, user.name.clone()));
            }
            differing.push((side, name, user));
        }
        // Whether the side opposite to this one lists the user, under any name.
        let is_listed_opposite = |side: Side, user: &User| {
            let (side, group) = match side {
                Side::Warm => (Side::Other, theirs),
                Side::Other => (Side::Warm, ours),
            };
            group.members.contains(&user.name) || users_behind.contains(&(side, user.name.clone()))
        };
        let is_sssd = self.other.is_sssd;
        let mut extras = Extras::new();
        for (side, name, user) in differing {
            let reason = match user {
                None => Some(Reason::UnknownMember),
                Some(user) if user.refusal().is_some() => user.refusal(),
                Some(user) if is_listed_opposite(side, &user) => Some(Reason::Alias),
                Some(user) if side == Side::Other && user.gid == ours.gid => {
                    Some(Reason::PrimaryMember)
                }
                Some(_) if is_sssd && side == Side::Warm && self.is_only_local(name)? => {
                    Some(Reason::LocalMember)
                }
                Some(user) if side == Side::Warm => self.why_listed(&user, ours)?,
                Some(user) => self.why_unlisted(&user, ours)?,
            };
            extras.entry(reason).or_default()[side as usize].push(printable(name));
        }
        self.record_sets(Lookup(Database::Group, &ours.name), Field::Members, extras);
        Ok(())
    }

    fn is_only_local(&mut self, name: &[u8]) -> Result<bool> {
        let ours = self.warm.get::<User>(Key::Name(name))?;
        Ok(ours.is_none() && self.local::<User>(name).is_some())
    }

    /// The user with this name, be it a local one or one that only the other side has.
    fn member(&mut self, name: &[u8]) -> Result<Option<User>> {
        if let Some(known) = self.members.get(name) {
            return Ok(known.clone());
        }
        let mut user = self.warm.get(Key::Name(name))?.or_else(|| self.local(name));
        if user.is_none() {
            user = self.other.get(Key::Name(name))?;
        }
        self.members.insert(name.to_vec(), user.clone());
        Ok(user)
    }

    /// An empty netgroup and a missing one admit the same users.
    pub(crate) fn netgroup(&mut self, name: &[u8]) -> Result<()> {
        let ours = self.warm.netgroup(name)?.unwrap_or_default();
        let theirs = self.other.in_turn().netgroup(name)?.unwrap_or_default();
        let mut extras = Extras::new();
        for (side, triple) in one_sided(&ours, &theirs) {
            let item = format!("({})", printable(triple.join(&b',')));
            extras.entry(None).or_default()[side as usize].push(item);
        }
        self.record_sets(Lookup(Database::Netgroup, name), Field::Members, extras);
        Ok(())
    }
}
