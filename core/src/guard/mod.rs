//! The guard keeps the names that the directory loses or alters in bulk, and the limits on logins
//! that a server begins to hide. While it keeps any, it *holds*.
//!
//! Access rules and broken exports hide entries without any error, so a directory that shrinks
//! suddenly is suspect. The latest edition is always the directory's word. The guard only adds a
//! fixed set of earlier records to what is served, and none of them lets anybody log in.

mod alterations;
mod ended_logins;
mod held;
mod limits;
mod losses;
mod plausibility;
mod serving;
mod shrinking;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bincode::config::standard;
use bincode::{Decode, Encode};
use serde::{Deserialize, Serialize};

use self::alterations::Alterations;
use self::ended_logins::EndedLogins;
use self::held::{Fate, NameKind, Names};
use self::limits::HiddenLimits;
use self::losses::Losses;
pub use self::plausibility::implausible;
pub(crate) use self::plausibility::implausible_by_itself;
use self::shrinking::{ALWAYS_ALLOWED, Exceeded, Peak};
use crate::access::{LoginChanges, Policy};
use crate::blocks::Renamed;
use crate::change::Changes;
use crate::clock::{Moment, Uptime};
use crate::config::{Access, Refresh};
use crate::delta::Delta;
use crate::edition::Edition;
use crate::entries::EntryKind;
use crate::kinds::Counts;
use crate::merge::Reserved;
use crate::packed::SourceId;
use crate::report::Skipped;

/// `nsswarm status` lists this many of the changes that wait.
const MOST_WAITING_LISTED: usize = 10;
const CURE: &str =
    "check the source and its access rules; if it is right, run `nsswarm refresh --force`";

/// The small part of a guard, which each commit writes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GuardState {
    peak: Peak,
    /// How many users, and how many groups, have been served with alterations.
    altered: [usize; 2],
    ended_logins: EndedLogins,
    pub hold: Option<Hold>,
}

/// What there is to say of a hold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hold {
    /// The id of what is held.
    pub id: String,
    /// `None` while it has only a few limits, which the next full sync will settle.
    pub cause: Option<String>,
    /// What `nsswarm refresh --force` would change.
    pub waiting: Option<Changes>,
    /// For how long a running daemon has seen names held. A step of the clock adds nothing to that.
    held_for: Duration,
    /// How much was held when `held_for` began. That begins anew if the hold grows by over a quarter.
    size: usize,
}

/// All that the guard holds.
#[derive(Clone, Default, PartialEq, Encode, Decode)]
pub struct Held {
    names: Names,
    limits: HiddenLimits,
}

/// A step of the latest edition. `before` and `after` may be equal.
pub struct Step<'a> {
    /// The name of the source whose guard judges it.
    pub source: &'a str,
    /// The part of the counts that is due to the other sources.
    pub others: &'a Counts,
    pub before: &'a Edition,
    pub after: &'a Edition,
    pub delta: &'a Delta,
    /// By which logins are counted.
    pub policy: Policy<'a>,
    /// The node's `[access]`, which on a head may bind that host alone.
    pub own_rules: &'a Access,
}

/// How a step came about. Where `None` is passed instead, the step is trusted: it follows from the
/// settings, or a head's guard has judged it.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// The source whose guard is to judge it.
    pub source: SourceId,
    /// An admin has accepted the directory as it is, or there is nothing to measure it against.
    pub is_forced: bool,
    /// Whether the whole directory was read.
    pub is_full: bool,
    /// There are no earlier entries to compare with, so nothing shows an edit.
    pub is_blind: bool,
    /// The users whose entries differ, though nobody seems to have edited them.
    pub unedited: BTreeSet<Vec<u8>>,
    /// The users' names that now belong to another entry.
    pub replaced: BTreeSet<Vec<u8>>,
    pub renamed: Renamed,
    /// Whether a group has lost all its members with no sign of an edit.
    pub has_emptied_group: bool,
    /// Whether any group was edited lately.
    pub has_group_edit: bool,
    /// The users of `nsswarm refresh --user`, each with whether it had `--force`.
    pub refreshed: Vec<(Vec<u8>, bool)>,
}

pub struct Guard {
    pub state: GuardState,
    pub held: Arc<Held>,
    alterations: [Alterations; 2],
    /// When the time of the hold was last counted.
    last_tick: Uptime,
}

impl Step<'_> {
    /// The source's own part of the counts after the step.
    fn counts_after(&self) -> Counts {
        self.after.counts.beyond(self.others)
    }
}

impl Held {
    /// The names and ids of the held users and groups, which other sources must not get.
    pub fn reserved(&self) -> Reserved {
        let mut reserved = Reserved::default();
        for (kind, entry_kind) in [
            (NameKind::Users, EntryKind::User),
            (NameKind::Groups, EntryKind::Group),
        ] {
            for (name, held) in &self.names.of(kind).records {
                reserved.add(entry_kind, name, held.record().id());
            }
        }
        reserved
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.limits.is_empty()
    }

    /// Whether the user with this name has a record or a limit here.
    pub fn has_user(&self, name: &[u8]) -> bool {
        self.names.of(NameKind::Users).records.contains_key(name) || self.limits.has_user(name)
    }

    pub fn id(&self) -> String {
        blake3::hash(&self.to_stored()).to_string()
    }

    pub fn to_stored(&self) -> Vec<u8> {
        bincode::encode_to_vec(self, standard()).expect("writing to memory cannot fail")
    }

    /// The bytes have been checked against their hash.
    pub fn from_stored(bytes: &[u8]) -> Option<Self> {
        Some(bincode::decode_from_slice(bytes, standard()).ok()?.0)
    }
}

impl GuardState {
    /// Why the guard holds, if it does.
    pub fn cause(&self) -> Option<&String> {
        self.hold.as_ref()?.cause.as_ref()
    }

    /// That most users have lost their login, in a few words.
    pub fn ended_logins(&self) -> Option<String> {
        self.ended_logins.summary()
    }
}

impl Guard {
    pub fn new(state: GuardState, held: Arc<Held>, now: Uptime) -> Self {
        Self {
            alterations: Alterations::from(state.altered),
            state,
            held,
            last_tick: now,
        }
    }

    /// Whether only a full sync can tell if a server has begun to hide limits.
    pub fn wants_full_sync(&self) -> bool {
        self.held.limits.is_in_doubt()
    }

    /// Judges a step, counts the time of the hold, and gives who gains or loses a login.
    pub fn take(
        &mut self,
        step: &Step,
        evidence: Option<&Evidence>,
        settings: &Refresh,
        now: Moment,
    ) -> LoginChanges {
        let seconds = now.unix_seconds();
        let is_change = !step.before.serves_the_same(step.after);
        let mut logins = LoginChanges::default();
        let mut held = Arc::clone(&self.held);
        if is_change {
            logins = LoginChanges::of(step.before, step.after, step.delta, step.policy, seconds);
            // A user whose hidden limit is shown again had no login to lose.
            let lost = logins
                .lost
                .iter()
                .filter(|name| !held.limits.has_user(name));
            self.state
                .ended_logins
                .note(step, logins.gained, lost.count(), seconds);
        }
        match evidence {
            Some(evidence) if evidence.is_forced => {
                held = Arc::default();
                self.state.ended_logins = EndedLogins::default();
                self.accept(step);
            }
            Some(evidence)
                if is_change || self.wants_full_sync() || !evidence.refreshed.is_empty() =>
            {
                self.judge(step, evidence, Arc::make_mut(&mut held), settings, seconds);
            }
            None if is_change && held.is_empty() => {
                self.state.peak = Peak::at(&step.counts_after())
            }
            None if is_change => self.release(step, Arc::make_mut(&mut held), settings),
            _ => {}
        }

        let elapsed = now
            .uptime
            .since(std::mem::replace(&mut self.last_tick, now.uptime));
        let mut hold = self.state.hold.take().unwrap_or_default();
        let size = held.names.len();
        if size == 0 || size > hold.size + (hold.size / 4).max(ALWAYS_ALLOWED) || hold.size == 0 {
            hold.size = size;
            hold.held_for = Duration::ZERO;
        } else {
            hold.held_for += elapsed;
        }
        if size > 0
            && settings
                .accept_shrink_after
                .is_some_and(|longest| hold.held_for >= longest)
        {
            Arc::make_mut(&mut held).names = Names::default();
            self.accept(step);
        }
        if !held.is_empty() {
            if is_change || held != self.held {
                self.describe(&mut hold, &held, step, settings);
            }
            self.state.hold = Some(hold);
        }
        self.held = held;
        self.state.altered = self.alterations.each_ref().map(Alterations::count);
        logins
    }

    /// Lets go of the names and ids that a source with precedence has taken in its own step.
    pub fn give_way(&mut self, step: &Step, settings: &Refresh) {
        if self.held.names.is_empty() || step.before.serves_the_same(step.after) {
            return;
        }
        let mut held = Held::clone(&self.held);
        held.names.release_restored(step.after);
        if held == *self.held {
            return;
        }
        if let Some(mut hold) = self.state.hold.take().filter(|_| !held.is_empty()) {
            self.describe(&mut hold, &held, step, settings);
            self.state.hold = Some(hold);
        }
        self.held = Arc::new(held);
    }

    /// Begins to count anew from the end of this step.
    fn accept(&mut self, step: &Step) {
        self.state.peak = Peak::at(&step.counts_after());
        self.alterations = Alterations::from([0, 0]);
    }

    fn judge(
        &mut self,
        step: &Step,
        evidence: &Evidence,
        held: &mut Held,
        settings: &Refresh,
        now: u64,
    ) {
        self.state
            .peak
            .raise(&step.before.counts.beyond(step.others));
        let losses = Losses::of(step, evidence, &held.names, now);
        self.state.peak.excuse(&losses);
        // A held user who is now deleted or replaced must not pass their name on.
        let users = &mut held.names.of_mut(NameKind::Users).records;
        for name in losses.removed_users.iter().chain(&evidence.replaced) {
            if let Some(user) = users
                .get_mut(name)
                .filter(|user| user.fate == Fate::Altered)
            {
                user.fate = Fate::Replaced;
            }
        }
        let mut lost = losses.names;
        for kind in [NameKind::Users, NameKind::Groups] {
            let known = &held.names.of(kind).records;
            lost.of_mut(kind)
                .records
                .retain(|name, _| !known.contains_key(name));
        }
        self.release(step, held, settings);

        let served = |held: &Held| step.counts_after().plus(&held.names.counts());
        let exceeded = self.exceeded(&served(held), &lost, settings);
        let candidates = lost.clone();
        lost.retain(exceeded);
        held.names.extend(lost);
        let is_held = |name: &[u8]| held.names.of(NameKind::Users).records.contains_key(name);
        let gone = Vec::from_iter(
            losses
                .removed_users
                .into_iter()
                .filter(|name| !is_held(name)),
        );
        held.names.forget_members(&gone);
        held.limits.note(step, evidence, exceeded.groups, now);

        for (name, is_forced) in &evidence.refreshed {
            let users = &mut held.names.of_mut(NameKind::Users).records;
            if users
                .get(name)
                .is_some_and(|user| *is_forced || user.fate == Fate::Deleted)
            {
                users.remove(name);
                held.names.forget_members(std::slice::from_ref(name));
            }
            if *is_forced {
                held.limits.forget(name);
            }
        }
        held.names.release_restored(step.after);
        for alterations in &mut self.alterations {
            alterations.note(&candidates, &held.names, step.after);
        }
        self.state.peak.raise(&served(held));
    }

    /// Lets go of what the directory has mended, and of the rest of a kind once that is small.
    fn release(&mut self, step: &Step, held: &mut Held, settings: &Refresh) {
        if held.is_empty() {
            return;
        }
        let candidates = held.names.clone();
        held.names.release_restored(step.after);
        let exceeded = self.exceeded(&step.counts_after(), &held.names, settings);
        held.names.retain(exceeded);
        for alterations in &mut self.alterations {
            alterations.note(&candidates, &held.names, step.after);
        }
        let users = &held.names.of(NameKind::Users).records;
        held.limits
            .release_shown(step.after, step.own_rules, |name| users.contains_key(name));
    }

    /// The limits that would be passed by these counts, and by the alterations among `waiting`.
    fn exceeded(&self, counts: &Counts, waiting: &Names, settings: &Refresh) -> Exceeded {
        Exceeded {
            alterations: self.mass_change(waiting, settings).is_some(),
            ..self
                .state
                .peak
                .exceeded(counts, settings.max_shrink_percent)
        }
    }

    fn mass_change(&self, waiting: &Names, settings: &Refresh) -> Option<String> {
        let peak = &self.state.peak.counts;
        let mut all = self.alterations.iter();
        all.find_map(|it| it.objection(waiting, peak, settings.max_change_percent))
    }

    fn describe(&self, hold: &mut Hold, held: &Held, step: &Step, settings: &Refresh) {
        let mut causes = Vec::new();
        if !held.names.is_empty() {
            let shrinking = self
                .state
                .peak
                .objection(&step.counts_after(), settings.max_shrink_percent);
            let objection = shrinking.or_else(|| self.mass_change(&held.names, settings));
            let objection = objection.unwrap_or("too much would be lost".into());
            causes.push(format!(
                "{objection}, so the old names stay, and logins follow the source"
            ));
        }
        if let Some(limits) = held.limits.summary() {
            causes.push(format!(
                "limits on logins have vanished with no sign of an edit, and stay in force: {limits}"
            ));
        }
        let earlier = hold.cause.take().unwrap_or_default();
        if !causes.is_empty() {
            // The entries that were skipped when the hold began may be its whole cause.
            let skipped = earlier
                .find(SKIPPED)
                .map(|start| earlier[start..].to_owned());
            let skipped =
                skipped.unwrap_or_else(|| newly_skipped(&step.before.skipped, step.after));
            hold.cause = Some(format!("{}; {CURE}{skipped}", causes.join("; ")));
        }
        hold.id = held.id();

        let served = held.applied_to(step.after);
        let delta = Delta::between(&served, step.after);
        let no_logins = LoginChanges::default();
        let mut waiting = Changes::of(&delta, &served, step.after, &no_logins, MOST_WAITING_LISTED);
        for change in &mut waiting.listed {
            change.keep_brief();
        }
        hold.waiting = Some(waiting);
    }
}

const SKIPPED: &str = ". Skipped in this fetch: ";

fn newly_skipped(known: &[Skipped], edition: &Edition) -> String {
    let is_new = |skipped: &&Skipped| known.binary_search(skipped).is_err();
    let mut news = edition.skipped.iter().filter(is_new);
    match news.next() {
        Some(Skipped { entry, reason }) => {
            format!("{SKIPPED}{entry} ({reason}), and {} more", news.count())
        }
        None => String::new(),
    }
}
