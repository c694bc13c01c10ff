//! What the daemon said lately, so that `ls -l` over the files of deleted users asks it once for
//! each.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use nsswarm_proto::Table;

use crate::sys;

const PLACES: usize = 1024;
/// Expiry times are kept in 32 bits of these, which wrap after two years.
const TICK_MS: u64 = 16;
const LONGEST_MS: u32 = 60_000;

/// An id above its expiry. Pages that no miss touches take no memory.
static UIDS: [AtomicU64; PLACES] = [const { AtomicU64::new(0) }; PLACES];
static GIDS: [AtomicU64; PLACES] = [const { AtomicU64::new(0) }; PLACES];
static PAUSED_UNTIL: AtomicU64 = AtomicU64::new(0);

fn place(table: Table, id: u32) -> &'static AtomicU64 {
    &(if table == Table::Users { &UIDS } else { &GIDS })[id as usize % PLACES]
}

pub fn note_absent(table: Table, id: u32, ttl_ms: u32) {
    let expiry = (sys::coarse_now() + u64::from(ttl_ms.min(LONGEST_MS))) / TICK_MS;
    place(table, id).store(u64::from(id) << 32 | u64::from(expiry as u32), Relaxed);
}

/// The daemon will not take another id to the source for this caller so soon.
pub fn note_pause(pause_ms: u32) {
    PAUSED_UNTIL.store(sys::coarse_now() + u64::from(pause_ms.min(1000)), Relaxed);
}

pub fn is_pointless_to_ask(table: Table, id: u32) -> bool {
    let (noted, now) = (place(table, id).load(Relaxed), sys::coarse_now());
    let ticks_left = u64::from((noted as u32).wrapping_sub((now / TICK_MS) as u32));
    let absent = noted >> 32 == u64::from(id)
        && (1..=u64::from(LONGEST_MS) / TICK_MS + 1).contains(&ticks_left);
    absent || (1..=1000).contains(&PAUSED_UNTIL.load(Relaxed).wrapping_sub(now))
}
