//! Compares the answers of our module with those of another.

mod fields;
mod outcome;
mod pace;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use indicatif::ProgressBar;
use nsswarm_proto::{Key, Table};

use self::fields::Account;
pub use self::outcome::{Difference, Outcome, Reason};
use self::pace::Pace;
use crate::system::nss::{Ageing, Group, Module, Record, User};
use crate::text::printable;

/// After this many failures in a row the other service counts as down.
const PATIENCE: usize = 5;

/// `rate` bounds the lookups a second that `service` gets.
pub fn compare(service: &str, rate: u32, progress: &ProgressBar) -> anyhow::Result<Outcome> {
    let (mut warm, other) = (Module::warm()?, Module::load(service)?);
    warm.any_user()?;
    let (users, groups) = (warm.list::<User>(usize::MAX)?, warm.list::<Group>(usize::MAX)?);
    // NSS has no way to list netgroups.
    let data = crate::client::snapshot()?;
    let netgroups = data.snapshot().records(Table::Netgroups)?.collect::<Result<Vec<_>, _>>()?;
    progress.set_length((users.len() + groups.len() + netgroups.len()) as u64);
    let mut comparison = Comparison {
        warm,
        other,
        files: Module::load("files").ok(),
        pace: Pace::new(rate),
        failures: PATIENCE - 1,
        members: HashMap::new(),
        scanned_groups: None,
        found: Vec::new(),
    };

    // Groups come first, since looking users up changes sssd's member lists. But it finds a group that holds anything
    // other than accounts only through its members' group lists, so a group that differs is judged after the users.
    let (shared_gids, shared_uids) = (shared_ids(&groups), shared_ids(&users));
    let check_group = |this: &mut Comparison, group: &Group| {
        this.settle("group", &group.name, |this| this.group(group, shared_gids.contains(&group.gid)))
    };
    let mut doubtful = Vec::new();
    for group in &groups {
        let start = comparison.found.len();
        check_group(&mut comparison, group)?;
        if comparison.differs_since(start) {
            comparison.found.truncate(start);
            doubtful.push(group);
        } else {
            progress.inc(1);
        }
    }
    for user in &users {
        comparison.settle("passwd", &user.name, |this| this.user(user, shared_uids.contains(&user.uid)))?;
        progress.inc(1);
    }
    for group in doubtful {
        check_group(&mut comparison, group)?;
        progress.inc(1);
    }
    for name in netgroups.iter().map(|record| record.name()) {
        comparison.settle("netgroup", name, |this| this.netgroup(name))?;
        progress.inc(1);
    }
    let (enumerated_users, enumerated_groups) = (comparison.strangers(&users)?, comparison.strangers(&groups)?);
    let (kept, differences) = comparison.found.into_iter().partition(|difference| difference.reason.is_some());
    let (against, users, groups, netgroups) = (service.to_owned(), users.len(), groups.len(), netgroups.len());
    Ok(Outcome { against, users, groups, netgroups, enumerated_users, enumerated_groups, differences, kept })
}

fn shared_ids(accounts: &[impl Account]) -> HashSet<u32> {
    let mut seen = HashSet::new();
    accounts.iter().map(Account::id).filter(|&id| !seen.insert(id)).collect()
}

struct Comparison {
    warm: Module,
    other: Module,
    files: Option<Module>,
    pace: Pace,
    /// In a row. It starts high, so that a service that has never answered is given up at once.
    failures: usize,
    /// The user behind each member name that only one side has listed.
    members: HashMap<Vec<u8>, Option<User>>,
    /// All groups of a service that has no initgroups of its own.
    scanned_groups: Option<Vec<Group>>,
    found: Vec<Difference>,
}

/// One lookup, under which differences are filed.
#[derive(Clone, Copy)]
struct Question<'a>(&'static str, &'a [u8]);

impl Comparison {
    fn record(&mut self, question: Question, field: &'static str, sides: [Option<String>; 2], reason: Option<Reason>) {
        let (Question(database, key), [warm, other]) = (question, sides);
        self.found.push(Difference { database, key: printable(key), field, warm, other, reason });
    }

    fn theirs<R: Record>(&mut self, key: Key) -> anyhow::Result<Option<R>> {
        self.pace.wait_for_turn();
        self.other.get(key)
    }

    fn differs_since(&self, start: usize) -> bool {
        self.found[start..].iter().any(|difference| difference.reason.is_none())
    }

    /// Runs `check`, and once more if it finds a difference: the directory may have changed between the two answers.
    fn settle(
        &mut self,
        database: &'static str,
        name: &[u8],
        check: impl Fn(&mut Self) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let start = self.found.len();
        let mut result = check(self);
        if result.is_err() || self.differs_since(start) {
            self.found.truncate(start);
            result = check(self);
        }
        self.failures = if result.is_ok() { 0 } else { self.failures + 1 };
        match result {
            Err(error) if self.failures >= PATIENCE => return Err(error),
            Err(error) => self.record(Question(database, name), "error", [None, Some(error.to_string())], None),
            Ok(()) => {}
        }
        Ok(())
    }

    /// Compares the answers by name and by id, and returns the former if both sides have one.
    fn account<A: Account>(&mut self, listed: &A, is_shared: bool) -> anyhow::Result<Option<(A, A)>> {
        let (question, key) = (Question(A::DATABASE, listed.name()), Key::Name(listed.name()));
        let (ours, theirs) = match (self.warm.get::<A>(key)?, self.theirs::<A>(key)?) {
            (Some(ours), Some(theirs)) => (ours, theirs),
            (None, None) => return Ok(None),
            (ours, theirs) => {
                self.record(question, "entry", [ours, theirs].map(|side| side.as_ref().map(A::line)), None);
                return Ok(None);
            }
        };
        if ours.name() != theirs.name() {
            let reason = self.is_another_name(&theirs, ours.id())?.then_some(Reason::Alias);
            self.record(question, "name", [&ours, &theirs].map(|side| Some(printable(side.name()))), reason);
        }
        for (field, warm, other, reason) in ours.mismatches(&theirs) {
            self.record(question, field, [Some(warm), Some(other)], reason);
        }
        let key = Key::Id(ours.id());
        // A shared id is compared once, with the account that it gives.
        if ours.id() == theirs.id() && self.warm.get::<A>(key)?.is_some_and(|holder| holder.name() == ours.name()) {
            let id = ours.id().to_string();
            let question = Question(A::DATABASE, id.as_bytes());
            match self.theirs::<A>(key) {
                Ok(Some(holder)) if holder.name() == ours.name() || holder.name() == theirs.name() => {}
                Ok(Some(holder)) => {
                    let reason = if is_shared { Reason::SharedId } else { Reason::Alias };
                    let reason = self.is_another_name(&holder, ours.id())?.then_some(reason);
                    self.record(question, "name", [&ours, &holder].map(|side| Some(printable(side.name()))), reason);
                }
                Err(error) if !is_shared => return Err(error),
                // sssd refuses an id that is not unique.
                _ => self.record(question, "entry", [Some(ours.line()), None], is_shared.then_some(Reason::SharedId)),
            }
        }
        Ok(Some((ours, theirs)))
    }

    /// Whether we know `theirs` by their name too, and with this id.
    fn is_another_name<A: Account>(&mut self, theirs: &A, id: u32) -> anyhow::Result<bool> {
        Ok(self.warm.get::<A>(Key::Name(theirs.name()))?.is_some_and(|ours| ours.id() == id))
    }

    fn user(&mut self, listed: &User, is_shared: bool) -> anyhow::Result<()> {
        let Some((ours, theirs)) = self.account(listed, is_shared)? else { return Ok(()) };
        let mut lists = [self.warm.groups_of(&ours.name)?.unwrap_or_default(), self.their_groups(&theirs.name)?];
        // Every caller adds the primary gid, and a difference in that is already on record.
        lists.iter_mut().for_each(|gids| gids.retain(|gid| ![ours.gid, theirs.gid].contains(gid)));
        let mut extras = Vec::new();
        for side in [0, 1] {
            let own = lists[side].difference(&lists[1 - side]);
            extras.extend(own.map(|&gid| (side, gid.to_string(), (gid == 0).then_some(Reason::Root))));
        }
        self.record_sets(Question("initgroups", &ours.name), "groups", extras);

        // Only root may read shadow records from most services, and sssd has none.
        let key = Key::Name(&ours.name);
        if ours.password == b"x"
            && let (Ok(Some(Ageing(ours))), Ok(Some(Ageing(theirs)))) = (self.warm.get(key), self.theirs(key))
        {
            let fields = ["last_change", "min", "max", "warn", "inactive", "expire"];
            for index in (0..fields.len()).filter(|&index| ours[index] != theirs[index]) {
                let sides = [ours, theirs].map(|side| Some(side[index].to_string()));
                self.record(Question("shadow", &listed.name), fields[index], sides, None);
            }
        }
        Ok(())
    }

    fn their_groups(&mut self, user: &[u8]) -> anyhow::Result<BTreeSet<u32>> {
        self.pace.wait_for_turn();
        if let Some(gids) = self.other.groups_of(user)? {
            return Ok(gids);
        }
        if self.scanned_groups.is_none() {
            self.scanned_groups = Some(self.other.list(usize::MAX)?);
        }
        let groups = self.scanned_groups.iter().flatten();
        Ok(groups.filter(|group| group.members.contains(user)).map(|group| group.gid).collect())
    }

    fn group(&mut self, listed: &Group, is_shared: bool) -> anyhow::Result<()> {
        let Some((ours, theirs)) = self.account(listed, is_shared)? else { return Ok(()) };
        let lists = [&ours.members, &theirs.members];
        let mut own = Vec::new();
        for side in [0, 1] {
            for name in lists[side].difference(lists[1 - side]) {
                own.push((side, name, self.member(name)?));
            }
        }
        let users: HashSet<_> = own.iter().filter_map(|(side, _, user)| Some((*side, &user.as_ref()?.name))).collect();
        let mut extras = Vec::new();
        for &(side, name, ref user) in &own {
            let reason = match user {
                None => Some(Reason::UnknownMember),
                Some(user) if user.refusal().is_some() => user.refusal(),
                Some(user) if lists[1 - side].contains(&user.name) || users.contains(&(1 - side, &user.name)) => {
                    Some(Reason::Alias)
                }
                Some(user) => (side == 1 && user.gid == ours.gid).then_some(Reason::PrimaryMember),
            };
            extras.push((side, printable(name), reason));
        }
        self.record_sets(Question("group", &ours.name), "members", extras);
        Ok(())
    }

    /// An empty netgroup and a missing one admit the same users.
    fn netgroup(&mut self, name: &[u8]) -> anyhow::Result<()> {
        self.pace.wait_for_turn();
        let sets = [self.warm.netgroup(name)?, self.other.netgroup(name)?].map(Option::unwrap_or_default);
        let mut extras = Vec::new();
        for side in [0, 1] {
            let own = sets[side].difference(&sets[1 - side]);
            extras.extend(own.map(|triple| (side, format!("({})", printable(triple.join(&b','))), None)));
        }
        self.record_sets(Question("netgroup", name), "members", extras);
        Ok(())
    }

    /// The user with this name, be it a local one or one that only the other side has.
    fn member(&mut self, name: &[u8]) -> anyhow::Result<Option<User>> {
        if let Some(known) = self.members.get(name) {
            return Ok(known.clone());
        }
        let key = Key::Name(name);
        let local = self.files.as_mut().and_then(|files| files.get(key).ok()?);
        let user = match self.warm.get(key)?.or(local) {
            Some(user) => Some(user),
            None => self.theirs(key)?,
        };
        self.members.insert(name.to_vec(), user.clone());
        Ok(user)
    }

    /// Files what only side 0 or only side 1 has, as one difference for each reason.
    fn record_sets(&mut self, question: Question, field: &'static str, extras: Vec<(usize, String, Option<Reason>)>) {
        let mut by_reason = BTreeMap::<_, [Vec<String>; 2]>::new();
        for (side, item, reason) in extras {
            by_reason.entry(reason).or_default()[side].push(item);
        }
        for (reason, sides) in by_reason {
            self.record(question, field, sides.map(|items| (!items.is_empty()).then(|| items.join(","))), reason);
        }
    }

    /// Looks for accounts that only the other side lists. Returns whether it lists any.
    fn strangers<A: Account>(&mut self, ours: &[A]) -> anyhow::Result<bool> {
        let Ok(theirs) = self.other.list::<A>(usize::MAX) else { return Ok(false) };
        let mut known: HashSet<_> = ours.iter().map(A::name).collect();
        for stranger in theirs.iter().filter(|account| known.insert(account.name())) {
            let question = Question(A::DATABASE, stranger.name());
            let ours =
                if stranger.refusal().is_some() { None } else { self.warm.get::<A>(Key::Name(stranger.name()))? };
            match ours {
                // It was added during the comparison.
                Some(ours) if ours.name() == stranger.name() => {}
                Some(ours) if ours.id() == stranger.id() => {
                    let names = [&ours, stranger].map(|side| Some(printable(side.name())));
                    self.record(question, "name", names, Some(Reason::Alias));
                }
                _ => self.record(question, "entry", [None, Some(stranger.line())], stranger.refusal()),
            }
        }
        Ok(!theirs.is_empty())
    }
}
