//! Which route answers: the mapping, else the socket, else a mapping that the daemon has left
//! behind.

use nsswarm_proto::message::{Reply, Request};
use nsswarm_proto::name::MAX_NAME;
use nsswarm_proto::paths::{DURABLE_FOLDER, HASHES, LIVE_FOLDER, LOGINS, STALE_HASHES};
use nsswarm_proto::record::Record;
use nsswarm_proto::snapshot::{Settings, Snapshot};
use nsswarm_proto::{Key, Table, is_servable_id};

use crate::heap::Heap;
use crate::mapping::Mapping;
use crate::{Error, Result, client, current, recent, sys};

/// For the daemon's first word, when no snapshot gives `miss_timeout`.
pub(crate) const DAEMON_WAIT_MS: u32 = 1000;

type Fill<'a> = &'a mut dyn FnMut(Record) -> Result<()>;

/// What `lookup` would give, if that takes no system call and so leaves errno alone. Nearly every
/// call ends here.
#[inline(always)]
pub fn quickly<T>(
    table: Table,
    key: Key,
    fill: impl FnOnce(Record) -> Result<T>,
) -> Option<Result<T>> {
    let held = current::fresh()?;
    match held.read(
        #[inline(always)]
        |snapshot| fill(snapshot.find(table, key)?.ok_or(Error::NotFound)?),
    ) {
        Err(Error::Unavailable) => None,
        Err(Error::NotFound) if is_worth_asking(table, key, held.settings) => None,
        answer => Some(answer),
    }
}

/// Hands the key's record to `fill`, which may run more than once: only its last run counts.
/// `room` is the size of the caller's buffer.
#[inline(never)]
pub fn lookup(table: Table, key: Key, room: usize, fill: Fill) -> Result<()> {
    let mapped = from_mapping(false, |snapshot| {
        fill(snapshot.find(table, key)?.ok_or(Error::NotFound)?)
    });
    match mapped {
        Some((Err(Error::NotFound), settings)) if is_worth_asking(table, key, settings) => {
            match from_daemon(table, key, room, settings.miss_timeout_ms, fill) {
                // With a snapshot, an absent key is absent, even in an outage.
                Err(Error::Unavailable | Error::NotFound) => Err(Error::NotFound),
                // The daemon has a newer snapshot, even if it could not retire ours. The group list
                // must come from that.
                answer => {
                    current::doubt();
                    answer
                }
            }
        }
        Some((answer, _)) => answer,
        None => without_mapping(table, key, room, fill),
    }
}

fn without_mapping(table: Table, key: Key, room: usize, fill: Fill) -> Result<()> {
    match from_daemon(table, key, room, DAEMON_WAIT_MS, fill) {
        Err(Error::Unavailable) => {
            last_resort(|snapshot| fill(snapshot.find(table, key)?.ok_or(Error::NotFound)?))
        }
        answer => answer,
    }
}

/// A private copy of all of a table's records, from one generation.
pub fn table(table: Table) -> Result<Heap> {
    let copy = |snapshot: Snapshot| Heap::copy_of(snapshot.runs(table)?.map(|run| Ok(run?)));
    if let Some((records, _)) = from_mapping(false, copy) {
        return records;
    }
    match client::ask(Request::Enumerate { table }, DAEMON_WAIT_MS) {
        Ok((Reply::Done, records)) => Ok(records),
        Err(Error::NoMemory) => Err(Error::NoMemory),
        _ => last_resort(copy),
    }
}

/// The uid and the numbers of a user's shadow line, if this process may read them. The snapshot's
/// own line is blank.
pub fn ageing(user: Record) -> Option<(u32, [i64; 7])> {
    let read = |logins: Snapshot| {
        let line = logins.find(Table::Shadow, Key::Name(user.name()))?;
        let line = line.ok_or(Error::NotFound)?;
        Ok((line.id(), line.shadow()?.ageing))
    };
    Mapping::open(LOGINS, LIVE_FOLDER)?.read(read).ok()
}

/// Hands `fill` the shadow record with the user's password hash, if there is one and this process
/// may read it.
pub fn password_hash<T>(
    name: &[u8],
    uid: u32,
    fill: impl FnOnce(Record) -> Result<T>,
) -> Result<T> {
    Mapping::open(HASHES, DURABLE_FOLDER)
        .filter(|_| sys::stat(STALE_HASHES).is_none())
        .ok_or(Error::NotFound)?
        .read(|hashes| {
            let found = hashes.find(Table::Shadow, Key::Name(name))?;
            fill(
                found
                    .filter(|hash| hash.id() == uid)
                    .ok_or(Error::NotFound)?,
            )
        })
}

/// `None` if no mapping gives an answer that can be trusted.
fn from_mapping<T>(
    orphans_too: bool,
    mut read: impl FnMut(Snapshot) -> Result<T>,
) -> Option<(Result<T>, Settings)> {
    for _ in 0..4 {
        let held = current::get(orphans_too).filter(|held| orphans_too || !held.is_orphan())?;
        match held.read(&mut read) {
            Err(Error::Unavailable) if held.is_reclaimed() => {}
            Err(Error::Unavailable) => return None,
            answer => return Some((answer, held.settings)),
        }
    }
    None
}

fn last_resort<T>(read: impl FnMut(Snapshot) -> Result<T>) -> Result<T> {
    from_mapping(true, read).map_or(Err(Error::Unavailable), |(answer, _)| answer)
}

/// Group lists never are: glibc asks for those of every local account too.
#[inline(always)]
fn is_worth_asking(table: Table, key: Key, settings: Settings) -> bool {
    settings.on_miss
        && matches!(table, Table::Users | Table::Groups)
        && match key {
            Key::Id(id) => is_servable_id(id) && !recent::is_pointless_to_ask(table, id),
            Key::Name(name) => !name.is_empty() && name != b"root",
        }
}

fn from_daemon(table: Table, key: Key, room: usize, wait_ms: u32, fill: Fill) -> Result<()> {
    if matches!(key, Key::Name(name) if name.len() > MAX_NAME) {
        return Err(Error::NotFound);
    }
    let room = room.try_into().unwrap_or(u32::MAX);
    let (reply, mut data) = client::ask(Request::Lookup { table, key, room }, wait_ms)?;
    match (reply, key) {
        (Reply::Done, _) => return fill(Record::parse(data.rest())?),
        (Reply::TooSmall, _) => return Err(Error::TooSmall),
        (Reply::NoData | Reply::Failed, _) => return Err(Error::Unavailable),
        (Reply::Absent { ttl_ms }, Key::Id(id)) => recent::note_absent(table, id, ttl_ms),
        (Reply::Unconfirmed { pause_ms }, Key::Id(_)) => recent::note_pause(pause_ms),
        (Reply::Absent { .. } | Reply::Unconfirmed { .. } | Reply::Fetching { .. }, _) => {}
    }
    Err(Error::NotFound)
}
