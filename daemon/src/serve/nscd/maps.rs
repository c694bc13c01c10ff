//! The two maps that clients are offered, and the thread that keeps them current.
//!
//! A change suspends both at once, so that clients ask the socket until the maps are amended or made anew.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem};

use parking_lot::{Condvar, Mutex};
use tempfile::TempPath;

use super::Callback;
use super::account::{Database, Key};
use super::amend::amend;
use super::decide::Sources;
use super::fill::fill;
use super::layout::{Image, ImageBuilder};
use super::lifeline::Lifeline;
use super::map_file::{self, Map, Offer, OwnMap};
use crate::threads;

const FOLDER: &str = "/run/nscd/nsswarm";
/// How long a client may take between being offered a map and checking it.
const VOID_AFTER: Duration = Duration::from_secs(10);
const MOST_RETIRED: usize = 16;
const RETRY_AFTER: Duration = Duration::from_secs(60);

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
    /// Of the image that the map was written from, unless it has been amended since.
    digest: Option<blake3::Hash>,
    /// What the map answers for. `None` while it is empty or half amended.
    sources: Option<Sources>,
    lifeline: Lifeline,
}

impl Maps {
    /// Puts empty, suspended maps in the place of any that an earlier daemon left, and starts to fill them.
    /// `present` gives `None` if the route is about to be turned off.
    pub(super) fn open(
        present: impl Fn() -> Option<Sources> + Send + 'static,
        problem_changed: Callback,
    ) -> io::Result<Arc<Self>> {
        map_file::remove_unfinished(Path::new(FOLDER));
        let mut state = State::default();
        for database in Database::BOTH {
            let left = Map::open(&Path::new(FOLDER).join(database.name())).ok();
            if let Some(left) = left.filter(|left| left.retire().is_ok()) {
                report(left.reclaim());
                state.keep_until_void(left);
            }
            let (current, path) = OwnMap::write(Path::new(FOLDER), &ImageBuilder::new().finish()?)?;
            name(path, database)?;
            state.slots.push(Slot {
                current,
                digest: None,
                sources: None,
                lifeline: Lifeline::new()?,
            });
        }
        let maps = Arc::new(Self {
            state: Mutex::new(state),
            changed: Condvar::new(),
        });
        let builder = Arc::clone(&maps);
        threads::spawn("nscd-maps", move || {
            builder.keep_current(present, problem_changed)
        })?;
        Ok(maps)
    }

    /// When this returns, no client gets an answer from the maps as they were.
    pub(super) fn outdate(&self) {
        let mut state = self.state.lock();
        state.epoch.0 += 1;
        state
            .slots
            .iter()
            .for_each(|slot| report(slot.current.map.suspend()));
        self.changed.notify_one();
    }

    /// Leaves the maps suspended, not retired, so that their clients will ask the next daemon for new ones.
    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        state
            .slots
            .drain(..)
            .for_each(|slot| report(slot.current.map.reclaim()));
        self.changed.notify_one();
    }

    pub(super) fn offer(&self, database: Database) -> Option<Offer> {
        Some(
            self.state
                .lock()
                .slots
                .get(database as usize)?
                .current
                .offer
                .clone(),
        )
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

    fn keep_current(&self, present: impl Fn() -> Option<Sources>, problem_changed: Callback) {
        let mut built = None;
        let mut retry_at = None;
        while let Some(epoch) = self.wait_for_work(built, retry_at) {
            let mut problem = None;
            if let Some(sources) = present() {
                for database in Database::BOTH {
                    if let Err(error) = self.bring_up_to_date(database, &sources, epoch) {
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
                problem_changed();
            }
        }
    }

    fn bring_up_to_date(
        &self,
        database: Database,
        sources: &Sources,
        epoch: Epoch,
    ) -> io::Result<()> {
        match self.state.lock().slot_in(epoch, database) {
            None => return Ok(()),
            Some(slot) => {
                if slot.amend(database, sources)? {
                    return slot.current.map.resume();
                }
            }
        }
        self.replace(database, &fill(sources.view(), database)?, sources, epoch)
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
            match state
                .retired
                .front()
                .map(|(due, _)| *due)
                .into_iter()
                .chain(retry_at)
                .min()
            {
                Some(due) => drop(self.changed.wait_until(&mut state, due)),
                None => self.changed.wait(&mut state),
            }
        }
        None
    }

    /// The slow steps hold no lock, since the publisher and the socket wait for it.
    fn replace(
        &self,
        database: Database,
        image: &Image,
        sources: &Sources,
        epoch: Epoch,
    ) -> io::Result<()> {
        let digest = Some(
            blake3::Hasher::new()
                .update(&image.table)
                .update(&image.data)
                .finalize(),
        );
        match self.state.lock().slot_in(epoch, database) {
            // Idle clients pin a part of each map that they were given, so the fewer the better.
            Some(slot) if slot.digest == digest => {
                slot.sources = Some(sources.clone());
                return slot.current.map.resume();
            }
            _ => {}
        }
        let (new, path) = OwnMap::write(Path::new(FOLDER), image)?;
        let old = {
            let mut state = self.state.lock();
            let is_current = state.epoch == epoch;
            let Some(slot) = state.slots.get_mut(database as usize) else {
                return Ok(());
            };
            name(path, database)?;
            slot.lifeline.attach(new.map.file())?;
            let old = mem::replace(&mut slot.current, new).map;
            slot.digest = digest;
            slot.sources = Some(sources.clone());
            // A map that a change has overtaken is kept suspended, since amending it is cheaper than starting again.
            if is_current {
                report(slot.current.map.resume());
            }
            report(old.retire());
            old
        };
        report(old.reclaim());
        self.state.lock().keep_until_void(old);
        Ok(())
    }
}

impl Slot {
    /// False if the map cannot be made to answer for `sources`, since the host has changed, or too much else.
    fn amend(&mut self, database: Database, sources: &Sources) -> io::Result<bool> {
        let Some(Sources {
            host,
            snapshot: Some(old),
            ..
        }) = self.sources.take()
        else {
            return Ok(false);
        };
        if !Arc::ptr_eq(&host, &sources.host) {
            return Ok(false);
        }
        let digest = self.digest.take();
        let amendments = self.current.amendments();
        let is_amended = amend(&mut self.current, database, &old, sources)?;
        if is_amended {
            self.sources = Some(sources.clone());
        }
        if self.current.amendments() == amendments {
            self.digest = digest;
        }
        Ok(is_amended)
    }
}

impl State {
    fn slot_in(&mut self, epoch: Epoch, database: Database) -> Option<&mut Slot> {
        self.slots
            .get_mut(database as usize)
            .filter(|_| self.epoch == epoch)
    }

    /// A client that accepts a map just after its retirement does not notice that, and uses the socket until then.
    fn keep_until_void(&mut self, map: Map) {
        if self.retired.len() == MOST_RETIRED {
            self.retired
                .pop_front()
                .inspect(|(_, oldest)| report(oldest.void()));
        }
        self.retired.push_back((Instant::now() + VOID_AFTER, map));
    }
}

/// The name serves only the next daemon.
fn name(path: TempPath, database: Database) -> io::Result<()> {
    Ok(path.persist(Path::new(FOLDER).join(database.name()))?)
}

/// For steps that need no space, and so have no likely way to fail.
fn report(result: io::Result<()>) {
    if let Err(error) = result {
        tracing::warn!("cannot update a map in {FOLDER}: {error}");
    }
}
