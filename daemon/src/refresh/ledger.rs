//! What the node knows of the directory, and what each answer of the source does to that. No I/O.
//!
//! An update is applied to the entries, and the snapshot is built again from all of them. So a state reached by
//! updates equals a fresh load by construction.

mod held;

use std::sync::Arc;
use std::time::SystemTime;

use nsswarm_proto::snapshot::MAX_PAYLOAD;
use serde_json::Value;

use super::Question;
use super::guard::{self, Hold};
use crate::accounts::{self, Rules, Skipped};
use crate::cache::{Counts, Generation};
use crate::config::{Config, Refresh, Source};
use crate::source::{Entries, Fetched, Hashes, Held, Update};
use crate::store::durable::{Basis, State};

/// A snapshot with what goes with it.
#[derive(Clone)]
pub struct Edition {
    pub generation: Arc<Generation>,
    pub hashes: Option<Arc<Generation>>,
    pub skipped: Arc<Vec<Skipped>>,
}

impl Edition {
    /// Of a snapshot that was built elsewhere, or before a restart.
    pub fn plain(generation: Arc<Generation>) -> Self {
        Self { generation, hashes: None, skipped: Arc::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    /// The whole directory arrived and was accepted.
    Whole,
    Updated,
    /// The guard objected. Changes that lose nothing may have landed.
    Refused,
}

pub struct Ledger {
    rules: Rules,
    limits: Refresh,
    settings: Value,
    from_bundles: bool,
    pub edition: Option<Edition>,
    /// `None` until a full fetch, unless the stored one belongs to the restored snapshot and to these settings.
    pub basis: Option<Basis>,
    hashes: Hashes,
    pub state: State,
    /// Answers that have landed while an earlier question is still open, by their questions' serial numbers.
    overtakers: Vec<(u64, Fetched)>,
    /// The latest question whose answer replaced everything.
    last_whole: u64,
}

impl Ledger {
    /// `state` is the stored one, if it could be read.
    pub fn new(config: &Config, edition: Option<Edition>, state: Option<State>) -> Self {
        let settings = serde_json::json!({ "source": config.source, "accounts": config.accounts });
        let mut state = match (&edition, state) {
            (Some(_), Some(state)) => state,
            (Some(edition), None) => State::guarding(settings.clone(), edition.generation.counts),
            (None, _) => State::default(),
        };
        if !same_settings(&state.settings, &settings) {
            (state.baseline, state.hold) = (None, None);
        }
        Self {
            rules: Rules::of(config),
            limits: config.refresh.clone(),
            settings,
            from_bundles: matches!(config.source, Source::Bundle(_)),
            edition,
            basis: None,
            hashes: Hashes::new(),
            state,
            overtakers: Vec::new(),
            last_whole: 0,
        }
    }

    /// Goes on from the basis of the present snapshot, if it was fetched under these settings.
    pub fn resume(&mut self, basis: Basis, hashes: Hashes) {
        if !same_settings(&self.state.settings, &self.settings) {
            return;
        }
        if !self.from_bundles {
            // This brings the skipped entries back, and applies the rules of a newer release.
            let Ok(edition) = self.build(&basis.entries, &hashes) else { return };
            self.edition = Some(edition);
        }
        (self.basis, self.hashes) = (Some(basis), hashes);
    }

    pub fn reconfigured(self, config: &Config) -> Self {
        let mut ledger = Self::new(config, self.edition, Some(self.state));
        if let Some(basis) = self.basis {
            ledger.resume(basis, self.hashes);
        }
        ledger
    }

    /// Whether anything short of a full fetch can be applied.
    pub fn can_update(&self) -> bool {
        self.basis.is_some() || (self.from_bundles && self.edition.is_some())
    }

    /// What `refresh --user` says of a user whom the snapshot lacks.
    pub fn why_absent(&self, name: &[u8]) -> String {
        let known = self.basis.as_ref().zip(self.edition.as_ref());
        known
            .and_then(|(basis, edition)| accounts::why_not_served(name, &basis.entries, &edition.skipped, &self.rules))
            .unwrap_or_else(|| "the source has no such user; check the name, and the filters if there are any".into())
    }

    pub fn held(&self, question: &Question) -> Held {
        let mut basis = self.basis.clone().unwrap_or_default();
        // What the source showed last was refused, so "nothing has changed" would not answer a miss.
        if self.state.hold.is_some() && matches!(question, Question::Find(_)) {
            basis.marker.clear();
        }
        // A bundle's signed time is compared with this, so it must not be the time of our own last LDAP search.
        let signed = self.state.settings.is_null() || self.state.settings["source"].get("Bundle").is_some();
        Held {
            entries: basis.entries,
            marker: basis.marker,
            snapshot: self.edition.as_ref().map(|edition| edition.generation.id),
            checked: self.state.checked.filter(|_| signed || !self.from_bundles),
        }
    }

    /// Starts from a seed, unless there is data by now.
    pub fn seed(&mut self, update: Update) -> Result<(), String> {
        if let (None, Update::Built { payload: Some(payload), checked, .. }) = (&self.edition, update) {
            (self.edition, self.state.checked) = (Some(unpack(payload)?), Some(checked));
        }
        Ok(())
    }

    /// Applies the answer to the question with this serial number, which was put at `asked`. Questions overlap, and
    /// the answer to a later one wins whichever arrives first: a fetch never removes what a miss found meanwhile.
    pub fn take(
        &mut self,
        question: &Question,
        serial: u64,
        asked: SystemTime,
        update: Update,
    ) -> Result<Verdict, String> {
        let scheduled = !matches!(question, Question::Find(_));
        let verdict = match update {
            _ if serial < self.last_whole => return Ok(Verdict::Whole),
            Update::Built { payload, checked, .. } => {
                self.edition = payload.map(unpack).transpose()?.or(self.edition.take());
                (self.basis, self.last_whole) =
                    (self.basis.take().filter(|old| old.entries.is_empty()).or(Some(Basis::default())), serial);
                self.state = State::guarding(self.settings.clone(), Counts::default());
                (self.state.checked, self.state.fetched) = (Some(checked), Some(asked));
                return Ok(Verdict::Whole);
            }
            Update::None => Verdict::Updated,
            Update::Some(fetched) => {
                let changes = self.overlay(serial, fetched);
                let verdict = self.take_changes(&changes, asked)?;
                self.advance(changes.marker.clone());
                self.overtakers.push((serial, changes));
                verdict
            }
            Update::All(fetched) => self.take_all(question, serial, self.overlay(serial, fetched), asked)?,
        };
        if verdict == Verdict::Whole || (verdict == Verdict::Updated && scheduled) {
            self.state.checked = Some(asked);
        }
        Ok(verdict)
    }

    /// No question before this one is open any more.
    pub fn forget_before(&mut self, oldest_open: u64) {
        self.overtakers.retain(|(serial, _)| *serial > oldest_open);
        self.overtakers.sort_by_key(|(serial, _)| *serial);
    }

    fn overlay(&self, serial: u64, mut fetched: Fetched) -> Fetched {
        for (_, later) in self.overtakers.iter().filter(|(later, _)| *later > serial) {
            fetched.hashes = updated_hashes(&fetched.hashes, later);
            fetched.entries = fetched.entries.updated(&later.entries).unwrap_or(fetched.entries);
        }
        fetched
    }

    fn advance(&mut self, marker: Option<String>) {
        if let (Some(basis), Some(marker)) = (&mut self.basis, marker) {
            basis.marker = marker;
        }
    }

    fn take_all(
        &mut self,
        question: &Question,
        serial: u64,
        fetched: Fetched,
        now: SystemTime,
    ) -> Result<Verdict, String> {
        let unchanged =
            self.basis.as_ref().filter(|basis| *basis.entries == fetched.entries && self.hashes == fetched.hashes);
        let (entries, edition) = if let (Some(basis), Some(edition)) = (unchanged, &self.edition) {
            (Arc::clone(&basis.entries), edition.clone())
        } else {
            let edition = self.build(&fetched.entries, &fetched.hashes)?;
            let counts = edition.generation.counts;
            let time_left =
                self.state.hold.as_ref().and_then(|hold| hold.time_left(self.limits.accept_shrink_after, now));
            let lapsed = counts.users > 0 && time_left.is_some_and(|left| left.is_zero());
            if let Some(cause) =
                self.objection(&edition).filter(|_| !lapsed && *question != Question::Fetch { force: true })
            {
                self.refuse_all(question, &fetched, now)?;
                self.hold(cause, counts.users == 0, now);
                return Ok(Verdict::Refused);
            }
            (Arc::new(fetched.entries.compact()), edition)
        };
        self.state = State::guarding(self.settings.clone(), edition.generation.counts);
        self.state.fetched = Some(now);
        self.basis = Some(Basis { entries, marker: fetched.marker.unwrap_or_default(), refused: Arc::default() });
        (self.edition, self.hashes, self.last_whole) = (Some(edition), fetched.hashes, serial);
        Ok(Verdict::Whole)
    }

    /// A refused fetch changes nothing. But NIS and files can only give everything, and the node must not be wedged:
    /// so what differs from the refused fetch before it is an update, and a miss gets the account that it asked for.
    fn refuse_all(&mut self, question: &Question, fetched: &Fetched, now: SystemTime) -> Result<(), String> {
        let Some(basis) = &mut self.basis else { return Ok(()) };
        let before = std::mem::replace(&mut basis.refused, Arc::new(held::digests(&fetched.entries)));
        let key = if let Question::Find(key) = question { Some(key) } else { None };
        let news = held::news(fetched, &before, key);
        // After a full fetch the marker stays, so that the next check still finds the edits that came with it.
        if *question == Question::Check {
            self.advance(fetched.marker.clone());
        }
        self.take_changes(&news, now).map(drop)
    }

    fn take_changes(&mut self, changes: &Fetched, now: SystemTime) -> Result<Verdict, String> {
        let Some(basis) = &self.basis else {
            return Err("there has been no full fetch to add to; run `nsswarm refresh`".into());
        };
        let held = Arc::clone(&basis.entries);
        let Some(cause) = self.try_changes(&held, changes)? else { return Ok(Verdict::Updated) };
        self.try_changes(&held, &held::without_losses(changes, &held))?;
        self.hold(cause, self.state.hold.as_ref().is_some_and(|hold| hold.empty), now);
        Ok(Verdict::Refused)
    }

    /// Applies the changes, or gives the guard's objection.
    fn try_changes(&mut self, held: &Arc<Entries>, changes: &Fetched) -> Result<Option<String>, String> {
        if changes.entries.is_empty() {
            return Ok(None);
        }
        let (entries, hashes) = (held.updated(&changes.entries), updated_hashes(&self.hashes, changes));
        if entries.is_none() && hashes == self.hashes {
            return Ok(None);
        }
        let entries = entries.map_or_else(|| Arc::clone(held), Arc::new);
        let edition = self.build(&entries, &hashes)?;
        let objection = self.objection(&edition);
        if let (None, Some(basis)) = (&objection, &mut self.basis) {
            (basis.entries, self.hashes, self.edition) = (entries, hashes, Some(edition));
        }
        Ok(objection)
    }

    /// A refused edition's skipped entries are listed nowhere, and may be the whole cause.
    fn objection(&self, edition: &Edition) -> Option<String> {
        let cause = guard::objection(self.state.baseline, edition.generation.counts, self.limits.max_shrink_percent)?;
        let skipped_before = self.edition.as_ref().map_or(&[][..], |held| &held.skipped);
        let mut newly_skipped = edition.skipped.iter().filter(|skipped| skipped_before.binary_search(skipped).is_err());
        Some(match newly_skipped.next() {
            Some(Skipped { entry, reason }) => {
                format!("{cause}. Skipped in this fetch: {entry} ({reason}), and {} more", newly_skipped.count())
            }
            None => cause,
        })
    }

    /// The clock starts anew when an empty source turns into a shrunken one.
    fn hold(&mut self, cause: String, empty: bool, now: SystemTime) {
        let since = self.state.hold.as_ref().filter(|hold| hold.empty == empty).map_or(now, |hold| hold.since);
        self.state.hold = Some(Hold { since, cause, empty });
    }

    fn build(&self, entries: &Entries, hashes: &Hashes) -> Result<Edition, String> {
        let built = accounts::build(entries, hashes, &self.rules).map_err(|_| {
            format!("the snapshot would be over the limit of {} MiB; fetch less, or lower nesting", MAX_PAYLOAD >> 20)
        })?;
        let hashes = built.hashes.map(unpack).transpose()?.map(|overlay| overlay.generation);
        Ok(Edition { hashes, skipped: Arc::new(built.skipped), ..unpack(built.payload)? })
    }
}

fn unpack(payload: Vec<u8>) -> Result<Edition, String> {
    let generation = Generation::new(payload).map_err(|_| "the snapshot cannot be read; publish it again")?;
    Ok(Edition::plain(Arc::new(generation)))
}

fn updated_hashes(hashes: &Hashes, changes: &Fetched) -> Hashes {
    let mut hashes = hashes.clone();
    for entry in changes.entries.iter() {
        match changes.hashes.get(entry.key) {
            Some(hash) => hashes.insert(entry.key.into(), hash.clone()),
            None => hashes.remove(entry.key),
        };
    }
    hashes
}

/// Keys that only the new settings have are those of a newer release, and an upgrade must not lower the guard.
fn same_settings(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            old.iter().all(|(key, value)| new.get(key).is_some_and(|new| same_settings(value, new)))
        }
        _ => old == new,
    }
}

#[cfg(test)]
mod tests;
