//! What a daemon starts from: the store, or the live files where those are later.

use nsswarm_core::access::Host;
use nsswarm_core::config::Access;
use nsswarm_core::history::HistoryEntry;
use nsswarm_core::{Blocks, Edition, EditionId, LineId, Sidecar, Uptime, pin};
use serde::{Deserialize, Serialize};

use super::Machine;
use super::journal::Journal;
use crate::legacy::{self, Converted};
use crate::store::{Contents, Opened, State};

/// The state that goes with the live files. It lies beside them, so that a daemon whose store fails
/// can be restarted without going back.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LiveNote {
    sequence: u64,
    uptime: Uptime,
    pub state: State,
    latest: Option<EditionId>,
    pub served: Option<EditionId>,
    /// The node's own rules and names, by which the access files were compiled.
    pub access: Access,
    pub host: Host,
    pub has_stale_hashes: bool,
}

/// What an earlier daemon has left under /run since the boot.
#[derive(Clone, Default)]
pub(crate) struct Live {
    pub edition: Option<Edition>,
    pub note: Option<LiveNote>,
}

pub(crate) struct Start {
    contents: Contents,
    /// The latest edition as the store or an earlier release recorded it.
    recorded: Option<Edition>,
    /// The editions that need no new entry in the history.
    in_history: Vec<EditionId>,
    /// The history to bring into the store, if the contents are not the store's own.
    imported: Option<Vec<HistoryEntry>>,
    is_copy: bool,
    /// The id of the password hashes in their file.
    hashes: Option<blake3::Hash>,
}

impl LiveNote {
    pub(super) fn of(
        contents: &Contents,
        served: Option<&Edition>,
        journal: &Journal,
        access: &Access,
        host: Host,
    ) -> Self {
        Self {
            sequence: contents.sequence,
            uptime: contents.uptime,
            state: contents.state.clone(),
            latest: contents.latest.as_ref().map(Edition::id),
            served: served.map(Edition::id),
            access: access.clone(),
            host,
            has_stale_hashes: journal.has_stale_hashes(contents),
        }
    }
}

impl Start {
    /// `converted` is what an earlier release has left in the durable folder.
    pub(crate) fn new(opened: Opened, converted: Option<Converted>, mut live: Live) -> Self {
        let mut start = Self {
            recorded: opened.contents.latest.clone(),
            contents: opened.contents,
            in_history: Vec::from_iter(opened.latest_id),
            imported: None,
            is_copy: opened.is_copy,
            hashes: opened.hashes.as_ref().map(|hashes| hashes.id),
        };
        let has_stale_hashes = live.note.as_ref().is_some_and(|it| it.has_stale_hashes);
        let stored_sequence = start.contents.sequence;
        if let Some(converted) = converted {
            start.take_converted(converted);
        }
        if let Some(note) = &mut live.note {
            // The last daemon may have died between the live files and their note.
            live.edition.take_if(|it| Some(it.id()) != note.served);
            // It may have been unable to read or write the store. Then each has blocks of its own.
            let stored = &mut start.contents.state;
            note.state.blocks.merge(&stored.blocks);
            stored.blocks.clone_from(&note.state.blocks);
        }
        let is_current = |note: &LiveNote| note.sequence >= stored_sequence;
        let served = live
            .edition
            .clone()
            .filter(|_| live.note.as_ref().is_some_and(is_current));
        match live.note {
            Some(note) if note.sequence > stored_sequence => start.take_note(note, live.edition),
            note => start.fill_gaps(note, live.edition),
        }

        start.match_hold(served);
        let contents = &mut start.contents;
        if let Some(id) = contents.state.pin.take_if(|_| contents.pinned.is_none()) {
            contents.state.loss = Some(format!("the pin of edition {id:.12} is lost"));
        }
        if let Some(latest) = &mut contents.latest {
            let mut sidecars = latest.sidecars.clone();
            let hashes = opened.hashes.filter(|_| !has_stale_hashes);
            sidecars.extend(hashes.map(|hashes| (Sidecar::Hashes, hashes)));
            *latest = Edition::new(latest.snapshot.clone(), sidecars);
        }
        start
    }

    fn take_converted(&mut self, converted: Converted) {
        let Converted {
            mut contents,
            history,
        } = converted;
        // The store has blocks only if this node was downgraded for a while.
        contents.state.blocks.merge(&self.contents.state.blocks);
        contents.sequence = self.contents.sequence;
        // Under a pin, the stored edition is the pinned one, and the history goes on past it.
        let ids = || history.iter().map(|entry| entry.heading.id.clone());
        let stored = contents.latest.as_ref().map(Edition::id);
        self.in_history = Vec::from_iter(ids().next_back());
        self.in_history
            .extend(ids().find(|id| Some(id) == stored.as_ref()));
        self.recorded.clone_from(&contents.latest);
        self.contents = contents;
        self.imported = Some(history);
    }

    /// The last daemon served commits that the store does not have. Its state goes on with the
    /// stored edition, if that is still the latest, and else with the live one. Under a pin, or
    /// with `mapped = false`, the latest edition may be in neither place.
    fn take_note(&mut self, note: LiveNote, live: Option<Edition>) {
        let contents = &mut self.contents;
        let is_same_pin = note.state.pin == contents.state.pin
            && note.state.pins_logins == contents.state.pins_logins;
        if !is_same_pin || contents.pinned.is_none() {
            contents.pinned = live.clone().filter(|_| note.state.pin.is_some());
        }
        let has_latest = contents.latest.as_ref().map(Edition::id) == note.latest;
        if has_latest {
            contents.state = note.state;
        } else if live.is_some() && note.state.pin.is_none() {
            contents.state = note.state;
            contents.latest = live;
        } else {
            // The edition that goes with the rest of the note is gone.
            contents.state.blocks = note.state.blocks;
            contents.state.head_blocks = note.state.head_blocks;
            contents.state.pin = note.state.pin;
            contents.state.departed = note.state.departed;
            contents.state.loss = note.state.loss;
            contents.latest = match (contents.latest.take(), live) {
                // A plain pin has served the latest permission, which the stored edition lacks.
                (Some(stored), Some(live)) if !pin::has_logins(&live) => {
                    Some(pin::with_earlier_names(&stored, &live))
                }
                (stored, live) => stored.or(live),
            };
        }
        contents.state.outdate_replicas();
        contents.sequence = note.sequence;
        contents.uptime = note.uptime;
        self.imported.get_or_insert_default();
    }

    /// The live files stand in for an edition that the store cannot give.
    fn fill_gaps(&mut self, note: Option<LiveNote>, live: Option<Edition>) {
        let contents = &mut self.contents;
        let is_of_last_commit = note.is_some_and(|note| note.sequence == contents.sequence);
        if contents.pinned.is_none() && contents.state.pin.is_some() && is_of_last_commit {
            contents.pinned.clone_from(&live);
        }
        // Live files that lag behind the store would go back behind what a head has signed.
        let is_usable = is_of_last_commit || contents.sequence == 0;
        if contents.latest.is_none() && is_usable {
            contents.latest = live;
        }
    }

    /// Makes what each guard holds agree with its state. If that is lost, the edition that was
    /// `served` with it stands in, and the next full sync is measured against that.
    fn match_hold(&mut self, served: Option<Edition>) {
        let Contents {
            state,
            held,
            latest,
            ..
        } = &mut self.contents;
        held.resize_with(state.guards.len(), Default::default);
        let mut is_lost = false;
        for (guard, held) in state.guards.iter_mut().zip(held) {
            is_lost |= guard.hold.take_if(|hold| hold.id != held.id()).is_some();
            if guard.hold.is_none() {
                *held = Default::default();
            }
        }
        if is_lost && served.is_some() && state.pin.is_none() {
            *latest = served;
            state.outdate_replicas();
        } else if is_lost {
            state.loss = Some("what the guard held is lost".into());
        }
    }

    /// Adds the blocks that were given while no daemon answered.
    pub(crate) fn add_blocks(&mut self, blocks: &Blocks) {
        self.contents.state.blocks.merge(blocks);
    }

    pub(crate) fn state(&self) -> &State {
        &self.contents.state
    }

    /// The store's clock, from which this daemon's goes on.
    pub(crate) fn uptime(&self) -> Uptime {
        self.contents.uptime
    }

    pub(crate) fn served(&self) -> Option<Edition> {
        let latest = legacy::modernised(self.contents.latest.as_ref()?);
        Some(self.contents.served(&latest))
    }

    pub(super) fn finish(self, machine: &mut impl Machine) -> (Contents, Journal) {
        let now = machine.now();
        let mut contents = self.contents;
        for progress in &mut contents.state.sources {
            // A last full sync in the future shows that the clock was set back.
            progress
                .fetched
                .take_if(|fetched| now.is_far_before(fetched.wall));
            progress.fetched = progress.fetched.map(|moment| moment.carried_over(now));
            progress.checked = progress.checked.map(|moment| moment.carried_over(now));
            if let Some((checked, _)) = &mut progress.unserved_check {
                *checked = checked.carried_over(now);
            }
        }
        if let Some(bundle) = &mut contents.state.bundle {
            bundle.checked = bundle.checked.carried_over(now);
        }
        // The original of a copied store may go on signing, or may have signed further.
        if let Some(signed) = &mut contents.state.signed
            && self.is_copy
            && signed.revision.line != LineId::NONE
        {
            signed.revision = signed.revision.continued_in(machine.new_line());
        }
        let mut journal = Journal::new(self.recorded, self.in_history, self.hashes);
        if let Some(history) = &self.imported {
            journal.import(history, &mut contents);
        }
        (contents, journal)
    }
}
