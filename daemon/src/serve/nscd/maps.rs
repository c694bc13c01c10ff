//! The two maps that clients are offered, and the thread that keeps them current.
//!
//! A change suspends both at once. Clients ask the socket until the maps are amended or made anew.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem};

use parking_lot::{Condvar, Mutex};

use super::account::{Database, Key};
use super::amend::amend;
use super::decide::Sources;
use super::fill::fill;
use super::inputs::Inputs;
use super::layout::ImageBuilder;
use super::lifeline::Lifeline;
use super::map_file::{self, FOLDER, Map, Offer, OwnMap, path_of};
use crate::threads;

/// How long a client may take between being offered a map and checking it.
const VOID_AFTER: Duration = Duration::from_secs(10);
const MOST_RETIRED: usize = 16;
const RETRY_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Maps {
    state: Mutex<State>,
    changed: Condvar,
}

/// Counts changes. What was worked out in one epoch is worthless in the next.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Epoch(u64);

#[derive(Default)]
struct State {
    /// By `Database`. Empty once closed.
    slots: Vec<Slot>,
    epoch: Epoch,
    /// With the time to make each void.
    retired: VecDeque<(Instant, Map)>,
    problem: Option<String>,
}

struct Slot {
    current: OwnMap,
    /// What the map answers for. `None` while it is empty or half amended.
    sources: Option<Sources>,
    lifeline: Lifeline,
}

impl Maps {
    /// Puts empty, suspended maps in the place of an earlier daemon's, and starts to fill them.
    pub(super) fn open(inputs: Arc<Inputs>) -> io::Result<Arc<Self>> {
        map_file::remove_unfinished();
        let maps = Arc::new(Self::default());
        for database in Database::BOTH {
            let mut state = maps.state.lock();
            if let Ok(left) = Map::open(database)
                && left.retire().is_ok()
            {
                report(left.reclaim());
                state.keep_until_void(left);
            }
            let (current, path) = OwnMap::write(&ImageBuilder::new().finish()?)?;
            path.persist(path_of(database))?;
            state.slots.push(Slot {
                current,
                sources: None,
                lifeline: Lifeline::new()?,
            });
        }
        let builder = Arc::clone(&maps);
        threads::spawn("nscd-maps", move || builder.keep_current(&inputs))?;
        Ok(maps)
    }

    /// When this returns, no client gets an answer from the maps as they were.
    pub(super) fn outdate(&self) {
        let mut state = self.state.lock();
        state.epoch.0 += 1;
        for slot in &state.slots {
            report(slot.current.map.suspend());
        }
        self.changed.notify_one();
    }

    /// Leaves the maps suspended, not retired, so that clients ask the next daemon for new ones.
    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        for slot in state.slots.drain(..) {
            report(slot.current.map.reclaim());
        }
        self.changed.notify_one();
    }

    pub(super) fn offer(&self, database: Database) -> Option<Offer> {
        let state = self.state.lock();
        let slot = state.slots.get(database as usize)?;
        Some(Arc::clone(&slot.current.offer))
    }

    pub(super) fn hand_back(&self, key: Key) {
        if let Some(slot) = self.state.lock().slots.get_mut(key.database() as usize) {
            report(slot.current.hand_back(key));
        }
    }

    /// Why clients are being sent to the socket, other than for the moment that a rebuild takes.
    pub(super) fn problem(&self) -> Option<String> {
        self.state.lock().problem.clone()
    }

    fn keep_current(&self, inputs: &Inputs) {
        let mut built = None;
        let mut retry_at = None;
        while let Some(epoch) = self.wait_for_work(built, retry_at) {
            let mut problem = None;
            // Without inputs, the route is about to be turned off.
            if let Ok(sources) = inputs.present() {
                for database in Database::BOTH {
                    if let Err(error) = self.update(database, &sources, epoch) {
                        problem = Some(format!(
                            "the nscd route is slow, since it cannot write a map in {FOLDER}: {error}; make room there"
                        ));
                    }
                }
            }
            built = Some(epoch);
            retry_at = problem.as_ref().map(|_| Instant::now() + RETRY_AFTER);
            let mut state = self.state.lock();
            if problem != state.problem && !state.slots.is_empty() {
                if let Some(problem) = &problem {
                    tracing::warn!("{problem}");
                }
                state.problem = problem;
                inputs.problem_changed();
            }
        }
    }

    /// Makes a map answer for `sources`: by amending it if that can be done, or else with a new
    /// one. The slow steps hold no lock, since the publisher and the socket wait for it.
    fn update(&self, database: Database, sources: &Sources, epoch: Epoch) -> io::Result<()> {
        let mut state = self.state.lock();
        let Some(slot) = state.slot_in(epoch, database) else {
            return Ok(());
        };
        if let Some(earlier) = slot.sources.take()
            && amend(&mut slot.current, database, &earlier, sources)?
        {
            return slot.resume(sources);
        }
        drop(state);

        let image = fill(sources.view(), database)?;
        let mut hasher = blake3::Hasher::new();
        let digest = Some(hasher.update(&image.table).update(&image.data).finalize());
        // Idle clients pin a part of each map that they were given, so the fewer the better.
        if let Some(slot) = self.state.lock().slot_in(epoch, database)
            && slot.current.digest == digest
        {
            return slot.resume(sources);
        }

        let (mut new, path) = OwnMap::write(&image)?;
        new.digest = digest;
        let mut state = self.state.lock();
        let is_current = state.epoch == epoch;
        let Some(slot) = state.slots.get_mut(database as usize) else {
            return Ok(());
        };
        path.persist(path_of(database))?;
        slot.lifeline.attach(&new.map.0)?;
        let old = mem::replace(&mut slot.current, new).map;
        slot.sources = Some(sources.clone());
        // A map that a change has overtaken stays suspended. Amending it is cheaper than a new one.
        if is_current {
            report(slot.current.map.resume());
        }
        report(old.retire());
        drop(state);

        report(old.reclaim());
        self.state.lock().keep_until_void(old);
        Ok(())
    }

    /// `None` once closed.
    fn wait_for_work(&self, built: Option<Epoch>, retry_at: Option<Instant>) -> Option<Epoch> {
        let mut state = self.state.lock();
        while !state.slots.is_empty() {
            let now = Instant::now();
            while let Some((_, map)) = state.retired.pop_front_if(|(due, _)| *due <= now) {
                report(map.void());
            }
            if built != Some(state.epoch) || retry_at.is_some_and(|due| due <= now) {
                return Some(state.epoch);
            }
            let void_at = state.retired.front().map(|(due, _)| *due);
            match void_at.into_iter().chain(retry_at).min() {
                Some(due) => drop(self.changed.wait_until(&mut state, due)),
                None => self.changed.wait(&mut state),
            }
        }
        None
    }
}

impl Slot {
    /// Lets clients read the map again, now that it answers for `sources`.
    fn resume(&mut self, sources: &Sources) -> io::Result<()> {
        self.sources = Some(sources.clone());
        self.current.map.resume()
    }
}

impl State {
    fn slot_in(&mut self, epoch: Epoch, database: Database) -> Option<&mut Slot> {
        let slot = self.slots.get_mut(database as usize)?;
        (self.epoch == epoch).then_some(slot)
    }

    /// A client that accepts a map just after its retirement does not notice that, and uses the
    /// socket until the map is void.
    fn keep_until_void(&mut self, map: Map) {
        if self.retired.len() == MOST_RETIRED {
            report(self.retired[0].1.void());
            self.retired.pop_front();
        }
        self.retired.push_back((Instant::now() + VOID_AFTER, map));
    }
}

/// For steps that need no space, and so have no likely way to fail.
fn report(result: io::Result<()>) {
    if let Err(error) = result {
        tracing::warn!("cannot update a map in {FOLDER}: {error}");
    }
}
