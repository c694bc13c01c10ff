//! The two maps that clients are offered, and the thread that rebuilds them.
//!
//! A change suspends both at once, so that clients ask the socket until the new maps are ready.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use tempfile::TempPath;

use super::Callback;
use super::account::{Database, Key};
use super::layout::{Draft, Image};
use super::lifeline::Lifeline;
use super::map_file::{self, Map, Offer, OwnMap};
use crate::sync::lock;

const FOLDER: &str = "/run/nscd/nsswarm";
/// How long a client may take between being offered a map and checking it.
const VOID_AFTER: Duration = Duration::from_secs(10);
const MOST_RETIRED: usize = 16;
const RETRY_AFTER: Duration = Duration::from_secs(60);

pub struct Maps {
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
    digest: Option<blake3::Hash>,
    lifeline: Lifeline,
}

impl Maps {
    /// Puts empty, suspended maps in the place of any that an earlier daemon left, and starts to fill them.
    /// `fill` gives `None` if the route is about to be turned off.
    pub fn open(
        fill: impl Fn(Database) -> Option<io::Result<Image>> + Send + 'static,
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
            let (current, path) = OwnMap::write(Path::new(FOLDER), &Draft::new().finish()?)?;
            name(path, database)?;
            state.slots.push(Slot { current, digest: None, lifeline: Lifeline::new()? });
        }
        let maps = Arc::new(Self { state: Mutex::new(state), changed: Condvar::new() });
        let builder = Arc::clone(&maps);
        thread::Builder::new().name("nscd-maps".into()).spawn(move || builder.keep_current(fill, problem_changed))?;
        Ok(maps)
    }

    /// When this returns, no client gets an answer from the maps as they were.
    pub fn outdate(&self) {
        let mut state = self.lock();
        state.epoch.0 += 1;
        state.slots.iter().for_each(|slot| report(slot.current.map.suspend()));
        self.changed.notify_one();
    }

    /// Leaves the maps suspended, not retired, so that their clients will ask the next daemon for new ones.
    pub fn close(&self) {
        let mut state = self.lock();
        state.slots.drain(..).for_each(|slot| report(slot.current.map.reclaim()));
        self.changed.notify_one();
    }

    pub fn offer(&self, database: Database) -> Option<Offer> {
        Some(self.lock().slots.get(database as usize)?.current.offer.clone())
    }

    pub fn hand_back(&self, key: Key) {
        if let Some(slot) = self.lock().slots.get_mut(key.database() as usize) {
            report(slot.current.hand_back(key));
        }
    }

    /// Why clients are being sent to the socket, other than for the moment that a rebuild takes.
    pub fn problem(&self) -> Option<String> {
        self.lock().problem.clone()
    }

    fn keep_current(&self, fill: impl Fn(Database) -> Option<io::Result<Image>>, problem_changed: Callback) {
        let (mut built, mut retry_at) = (None, None);
        while let Some(epoch) = self.wait_for_work(built, retry_at) {
            let rebuild = |database| fill(database).map_or(Ok(()), |image| self.replace(database, &image?, epoch));
            let [passwd, group] = Database::BOTH.map(rebuild);
            let problem = passwd.and(group).err().map(|error| {
                format!("the nscd route is slow, since it cannot write a map in {FOLDER}: {error}; make room there")
            });
            (built, retry_at) = (Some(epoch), problem.is_some().then(|| Instant::now() + RETRY_AFTER));
            let mut state = self.lock();
            if problem != state.problem && !state.slots.is_empty() {
                problem.iter().for_each(|problem| tracing::warn!("{problem}"));
                state.problem = problem;
                problem_changed();
            }
        }
    }

    /// `None` once closed.
    fn wait_for_work(&self, built: Option<Epoch>, retry_at: Option<Instant>) -> Option<Epoch> {
        let mut state = self.lock();
        while !state.slots.is_empty() {
            let now = Instant::now();
            while let Some((_, map)) = state.retired.pop_front_if(|(due, _)| *due <= now) {
                report(map.void());
            }
            if built != Some(state.epoch) || retry_at.is_some_and(|due| due <= now) {
                return Some(state.epoch);
            }
            state = match state.retired.front().map(|(due, _)| *due).into_iter().chain(retry_at).min() {
                Some(due) => self.changed.wait_timeout(state, due - now).unwrap_or_else(PoisonError::into_inner).0,
                None => self.changed.wait(state).unwrap_or_else(PoisonError::into_inner),
            };
        }
        None
    }

    /// The slow steps hold no lock, since the publisher and the socket wait for it.
    fn replace(&self, database: Database, image: &Image, epoch: Epoch) -> io::Result<()> {
        let digest = Some(blake3::Hasher::new().update(&image.table).update(&image.data).finalize());
        match self.lock().slot_in(epoch, database) {
            None => return Ok(()),
            // Idle clients pin a part of each map that they were given, so the fewer the better.
            Some(slot) if slot.digest == digest => return slot.current.map.resume(),
            Some(_) => {}
        }
        let (new, path) = OwnMap::write(Path::new(FOLDER), image)?;
        let old = {
            let mut state = self.lock();
            let Some(slot) = state.slot_in(epoch, database) else { return Ok(()) };
            name(path, database)?;
            slot.lifeline.attach(new.map.file())?;
            let old = mem::replace(&mut slot.current, new).map;
            slot.digest = digest;
            report(slot.current.map.resume());
            report(old.retire());
            old
        };
        report(old.reclaim());
        self.lock().keep_until_void(old);
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

impl State {
    fn slot_in(&mut self, epoch: Epoch, database: Database) -> Option<&mut Slot> {
        self.slots.get_mut(database as usize).filter(|_| self.epoch == epoch)
    }

    /// A client that accepts a map just after its retirement does not notice that, and uses the socket until then.
    fn keep_until_void(&mut self, map: Map) {
        if self.retired.len() == MOST_RETIRED {
            self.retired.pop_front().inspect(|(_, oldest)| report(oldest.void()));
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
