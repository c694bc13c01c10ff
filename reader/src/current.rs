//! The process's mapping of the live snapshot: shared by its threads, counted, and replaced without
//! a lock.
//!
//! A fork may copy counts that threads of the parent held. Those slots stay taken in the child;
//! once all are, each call maps the file for itself.

#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::ops::Deref;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use nsswarm_proto::paths::{LIVE_FOLDER, SNAPSHOT};

use crate::mapping::Mapping;
use crate::sys;

/// States of a slot. From `ONE_HOLDER` up, each holder adds one.
const FREE: usize = 0;
const EXCLUSIVE: usize = 1;
const ONE_HOLDER: usize = 2;

struct Slot {
    state: AtomicUsize,
    /// The path no longer leads to this file, or the file is retired, and there is no usable one in
    /// its place.
    orphaned: AtomicBool,
    mapping: UnsafeCell<MaybeUninit<Mapping>>,
}

// SAFETY: `mapping` is written and dropped only by the thread that made the state EXCLUSIVE, and
// read only by holders.
unsafe impl Sync for Slot {}

// This and `CURRENT` go where the loader has written already, which spares a process's first lookup
// two page faults.
// SAFETY: .data is the usual section for writable statics.
#[unsafe(link_section = ".data")]
static SLOTS: [Slot; 16] = [const {
    Slot {
        state: AtomicUsize::new(FREE),
        orphaned: AtomicBool::new(false),
        mapping: UnsafeCell::new(MaybeUninit::zeroed()),
    }
}; 16];
/// One more than the index of the slot in use, of which it counts as a holder; 0 until there is
/// one.
#[unsafe(link_section = ".data")]
static CURRENT: AtomicUsize = AtomicUsize::new(0);
/// The second in which the path was last looked at.
static LOOKED_AT: AtomicU64 = AtomicU64::new(NEVER);
const NEVER: u64 = u64::MAX;

/// One count on a slot.
pub struct Holder {
    slot: &'static Slot,
    number: usize,
}

impl Holder {
    #[inline(always)]
    fn of_current() -> Option<Self> {
        loop {
            let number = CURRENT.load(Acquire);
            let slot = SLOTS.get(number.checked_sub(1)?)?;
            let state = slot.state.load(Relaxed);
            if state >= ONE_HOLDER
                && slot
                    .state
                    .compare_exchange_weak(state, state + 1, Acquire, Relaxed)
                    .is_ok()
            {
                let holder = Self { slot, number };
                // Between the two loads the slot may have been freed and filled by a thread that
                // then lost the race.
                if CURRENT.load(Acquire) == number {
                    return Some(holder);
                }
            }
        }
    }

    /// Puts `mapping` into a free slot, and makes that current if `old` still is.
    fn install(mapping: Mapping, old: Option<&Self>) -> Known {
        let claim = |slot: &Slot| {
            slot.state
                .compare_exchange(FREE, EXCLUSIVE, Acquire, Relaxed)
                .is_ok()
        };
        let Some((slot, number)) = SLOTS.iter().zip(1..).find(|(slot, _)| claim(slot)) else {
            return Known::Private(mapping);
        };
        // SAFETY: the slot is EXCLUSIVE to this thread, and holds nothing that needs dropping.
        unsafe { (*slot.mapping.get()).write(mapping) };
        slot.orphaned.store(false, Relaxed);
        // One count for the caller, and one for CURRENT.
        slot.state.store(ONE_HOLDER + 1, Release);
        let spare_count = match CURRENT.compare_exchange(
            old.map_or(0, |old| old.number),
            number,
            AcqRel,
            Relaxed,
        ) {
            Ok(_) => old.map(|old| Self {
                slot: old.slot,
                number: old.number,
            }),
            Err(_) => Some(Self { slot, number }),
        };
        drop(spare_count);
        Known::Shared(Self { slot, number })
    }
}

impl Deref for Holder {
    type Target = Mapping;

    #[inline(always)]
    fn deref(&self) -> &Mapping {
        // SAFETY: while we hold a count, the mapping is initialised and nobody writes it.
        unsafe { (*self.slot.mapping.get()).assume_init_ref() }
    }
}

impl Drop for Holder {
    #[inline(always)]
    fn drop(&mut self) {
        if self.slot.state.fetch_sub(1, AcqRel) == ONE_HOLDER {
            // SAFETY: ours was the last count, so the state is now EXCLUSIVE, which nobody can
            // join.
            unsafe { (*self.slot.mapping.get()).assume_init_drop() };
            self.slot.state.store(FREE, Release);
        }
    }
}

pub enum Known {
    Shared(Holder),
    Private(Mapping),
}

impl Known {
    /// An orphan is the last good data, but a daemon that answers knows better.
    pub fn is_orphan(&self) -> bool {
        matches!(self, Self::Shared(holder) if holder.slot.orphaned.load(Relaxed))
    }
}

impl Deref for Known {
    type Target = Mapping;

    fn deref(&self) -> &Mapping {
        match self {
            Self::Shared(holder) => holder,
            Self::Private(mapping) => mapping,
        }
    }
}

/// The mapping in use, if it is known to be the newest. Makes no system call.
#[inline(always)]
pub fn fresh() -> Option<Holder> {
    let holder = Holder::of_current()?;
    (LOOKED_AT.load(Relaxed) == sys::second()
        && !holder.is_retired()
        && !holder.slot.orphaned.load(Relaxed))
    .then_some(holder)
}

/// The newest mapping. Looks at the path if the one held was just retired, once a second, and with
/// `look_now`.
pub fn get(look_now: bool) -> Option<Known> {
    // Read before CURRENT, so that a thread that sees another's look also sees what that found.
    let due = LOOKED_AT.load(Acquire) != sys::second();
    let holder = Holder::of_current();
    let just_retired = holder
        .as_ref()
        .is_some_and(|holder| holder.is_retired() && !holder.slot.orphaned.load(Relaxed));
    if look_now || due || just_retired {
        look(holder)
    } else {
        holder.map(Known::Shared)
    }
}

/// Makes the next call look at the path.
pub fn doubt() {
    LOOKED_AT.store(NEVER, Relaxed);
}

#[cold]
fn look(old: Option<Holder>) -> Option<Known> {
    let unmoved = old
        .as_ref()
        .is_some_and(|old| !old.is_retired() && old.is_at(SNAPSHOT));
    let found = if unmoved { None } else { open() };
    let held = match found {
        Some(mapping) => Some(Holder::install(mapping, old.as_ref())),
        None => old.map(|old| {
            old.slot.orphaned.store(!unmoved, Relaxed);
            Known::Shared(old)
        }),
    };
    // With no slot to keep the mapping in, the next call must look again.
    LOOKED_AT.store(
        if matches!(held, Some(Known::Private(_))) {
            NEVER
        } else {
            sys::second()
        },
        Release,
    );
    held
}

/// A file that is retired as it is opened has just been replaced. One that stays so is
/// bind-mounted, and stale.
fn open() -> Option<Mapping> {
    (0..3)
        .map_while(|_| Mapping::open(SNAPSHOT, LIVE_FOLDER))
        .find(|mapping| !mapping.is_retired())
}
