//! Compares users and groups by name and by id, and looks for those that only the other side has.

use std::collections::HashSet;

use anyhow::Result;
use nsswarm_core::AccountKey;
use nsswarm_core::text::{is_same_name, printable};
use nsswarm_host::nss::{Group, User};
use nsswarm_proto::{Key, Table};

use super::difference::{Database, Field};
use super::fields::{Account, as_served_gecos, masked};
use super::{Comparison, Lookup, Reason};
use crate::probe::OutOfTime;

impl Comparison {
    /// `is_shared` says that another of our users has the same uid.
    pub(crate) fn user(&mut self, name: &[u8], is_shared: bool) -> Result<()> {
        let Some((ours, theirs)) = self.account::<User>(name, is_shared)? else {
            return Ok(());
        };
        self.group_list(&ours, &theirs)?;
        if !self.is_local_copy(&theirs) {
            self.shadow(&ours, &theirs);
        }
        self.main_login(&ours)
    }

    /// `is_shared` says that another of our groups has the same gid.
    pub(crate) fn group(&mut self, listed: &Group, is_shared: bool) -> Result<()> {
        if let Some((ours, theirs)) = self.account::<Group>(&listed.name, is_shared)?
            && !self.is_local_copy(&theirs)
        {
            self.member_list(&ours, &theirs)?;
        }
        Ok(())
    }

    /// Asks the other side for a gid that is some user's primary one, and that we have no name for.
    pub(crate) fn primary_group(&mut self, gid: u32) -> Result<()> {
        let Some(theirs) = self.other.get::<Group>(Key::Id(gid))? else {
            return Ok(());
        };
        let line = Some(theirs.line());
        let is_on_record = self
            .summary
            .differences
            .iter()
            .any(|found| found.other == line);
        if !is_on_record && self.warm.get::<Group>(Key::Id(gid))?.is_none() {
            let reason = if self.is_local_copy(&theirs) {
                Some(Reason::LocalCopy)
            } else if theirs.gid != gid {
                Some(Reason::OldId)
            } else {
                theirs.refusal().or(self.why_only_theirs(&theirs)?)
            };
            let key = gid.to_string();
            let lookup = Lookup(Database::Group, key.as_bytes());
            self.record(lookup, Field::Entry, [None, line], reason);
        }
        Ok(())
    }

    /// Compares the name that each side gives to one of our groups' gid.
    pub(crate) fn group_name(&mut self, gid: u32, is_shared: bool) -> Result<()> {
        match self.warm.get::<Group>(Key::Id(gid))? {
            Some(ours) => self.by_id(&ours, &ours.name, is_shared),
            None => self.primary_group(gid),
        }
    }

    /// Compares the answers by name and by id, and returns the former if both sides have one.
    fn account<A: Account>(&mut self, name: &[u8], is_shared: bool) -> Result<Option<(A, A)>> {
        let lookup = Lookup(A::DATABASE, name);
        let key = Key::Name(name);
        let (ours, theirs) = match (self.warm.get::<A>(key)?, self.other.get::<A>(key)?) {
            (Some(ours), Some(theirs)) => (ours, theirs),
            (None, None) => return Ok(None),
            (ours, theirs) => {
                let reason = match (&ours, &theirs) {
                    (Some(ours), _) => self.sources.why_only_ours(ours),
                    (_, Some(theirs)) => self.why_only_theirs(theirs)?,
                    _ => None,
                };
                let lines = [ours, theirs].map(|side| side.as_ref().map(A::line));
                self.record(lookup, Field::Entry, lines, reason);
                return Ok(None);
            }
        };
        if self.is_local_copy(&theirs) {
            let lines = [Some(ours.line()), Some(theirs.line())];
            self.record(lookup, Field::Entry, lines, Some(Reason::LocalCopy));
            return Ok(Some((ours, theirs)));
        }
        if ours.name() != theirs.name() {
            let reason = self.why_renamed(&ours, &theirs)?;
            self.record(lookup, Field::Name, names(&ours, &theirs), reason);
        }
        let passwords = [&ours, &theirs].map(|side| masked(side.password()));
        if passwords[0] != passwords[1] {
            let reason = Some(Reason::PasswordField);
            self.record(lookup, Field::Password, passwords.map(Some), reason);
        }
        for ((field, warm), (_, other)) in ours.fields().into_iter().zip(theirs.fields()) {
            if warm != other {
                let is_mended = field == Field::Gecos && warm == as_served_gecos(&other);
                let sides = [warm, other].map(|side| Some(printable(side)));
                self.record(lookup, field, sides, is_mended.then_some(Reason::Gecos));
            }
        }
        // A shared id is compared once, with the account that it gives.
        if ours.id() == theirs.id()
            && let Some(holder) = self.warm.get::<A>(Key::Id(ours.id()))?
            && holder.name() == ours.name()
        {
            self.by_id(&ours, theirs.name(), is_shared)?;
        }
        Ok(Some((ours, theirs)))
    }

    /// `alias` is what the other side calls this account.
    fn by_id<A: Account>(&mut self, ours: &A, alias: &[u8], is_shared: bool) -> Result<()> {
        let id = ours.id().to_string();
        let lookup = Lookup(A::DATABASE, id.as_bytes());
        match self.other.get::<A>(Key::Id(ours.id())) {
            Ok(Some(holder)) if holder.name() == ours.name() || holder.name() == alias => {}
            Ok(Some(holder)) => {
                let reason = match self.why_renamed(ours, &holder)? {
                    _ if holder.id() != ours.id() => Some(Reason::OldId),
                    Some(Reason::Alias) if is_shared => Some(Reason::SharedId),
                    reason => reason,
                };
                self.record(lookup, Field::Name, names(ours, &holder), reason);
            }
            Err(error) if !is_shared => return Err(error),
            // sssd refuses an id that is not unique.
            _ => {
                let reason = is_shared.then_some(Reason::SharedId);
                let reason = reason.or(self.sources.why_only_ours(ours));
                self.record(lookup, Field::Entry, [Some(ours.line()), None], reason);
            }
        }
        Ok(())
    }

    /// Why the other side has another name for our account, if that is on purpose.
    fn why_renamed<A: Account>(&mut self, ours: &A, theirs: &A) -> Result<Option<Reason>> {
        if self.is_local_copy(theirs) {
            return Ok(Some(Reason::LocalCopy));
        }
        // A domain or a letter case that only one side has is no alias, although each side finds
        // the other's name.
        let is_qualified = |name: &[u8]| name.contains(&b'@') || name.contains(&b'\\');
        if is_qualified(ours.name()) != is_qualified(theirs.name())
            || is_same_name(ours.name(), theirs.name())
        {
            return Ok(None);
        }
        match self.warm.get::<A>(Key::Name(theirs.name()))? {
            Some(found) if found.id() == ours.id() => Ok(Some(Reason::Alias)),
            _ => Ok(None),
        }
    }

    /// The name that we serve this user under, or else the other side. `None` if neither has them.
    pub(crate) fn name_of(&mut self, user: &AccountKey) -> Result<Option<Vec<u8>>> {
        let key = match user {
            AccountKey::User(name) | AccountKey::Group(name) => Key::Name(name),
            AccountKey::Uid(id) | AccountKey::Gid(id) => Key::Id(*id),
        };
        if let Some(ours) = self.served.find(Table::Users, key) {
            return Ok(Some(ours.name().to_vec()));
        }
        match self.other.get::<User>(key) {
            Err(error) if error.is::<OutOfTime>() => Err(error),
            // An entry that we cannot use may well make the other side fail.
            theirs => Ok(theirs.unwrap_or_default().map(|theirs| theirs.name)),
        }
    }

    pub(crate) fn is_known_to_both(&mut self, name: &[u8]) -> Result<bool> {
        let key = Key::Name(name);
        Ok(self.warm.get::<User>(key)?.is_some()
            && matches!(self.other.get::<User>(key), Ok(Some(_))))
    }

    /// Looks for accounts that only the other side lists. Returns whether it lists any of the
    /// directory's.
    pub(crate) fn only_theirs<A: Account>(&mut self, ours: &[A]) -> Result<bool> {
        let Ok(mut theirs) = self.other.probe.list::<A>() else {
            return Ok(false);
        };
        theirs.retain(|account| !self.is_local_copy(account));
        let mut known: HashSet<_> = ours.iter().map(A::name).collect();
        for account in &theirs {
            if known.insert(account.name()) {
                self.unserved(account)?;
            }
        }
        Ok(!theirs.is_empty())
    }

    /// Asks the other side for a name under which the directory may have an account that we lack.
    pub(crate) fn skipped<A: Account>(&mut self, name: &[u8]) -> Result<()> {
        if self.warm.get::<A>(Key::Name(name))?.is_none()
            && let Ok(Some(theirs)) = self.other.get::<A>(Key::Name(name))
            && !self.is_local_copy(&theirs)
        {
            self.unserved(&theirs)?;
        }
        Ok(())
    }

    fn unserved<A: Account>(&mut self, account: &A) -> Result<()> {
        let lookup = Lookup(A::DATABASE, account.name());
        let ours = match account.refusal() {
            Some(_) => None,
            None => self.warm.get::<A>(Key::Name(account.name()))?,
        };
        match ours {
            // It was added during the comparison.
            Some(ours) if ours.name() == account.name() => {}
            Some(ours) if ours.id() == account.id() => {
                self.record(
                    lookup,
                    Field::Name,
                    names(&ours, account),
                    Some(Reason::Alias),
                );
            }
            _ => {
                let lines = [None, Some(account.line())];
                let reason = account.refusal().or(self.why_only_theirs(account)?);
                self.record(lookup, Field::Entry, lines, reason);
            }
        }
        Ok(())
    }
}

fn names<A: Account>(ours: &A, theirs: &A) -> [Option<String>; 2] {
    [Some(printable(ours.name())), Some(printable(theirs.name()))]
}
