//! `getpwent` and its kin. An enumeration reads from a private copy of its table, so it sees one
//! whole generation however long it takes, and pins nothing in /run.

use nsswarm_proto::Table;
use nsswarm_proto::record::{Record, Records};
use nsswarm_reader::heap::{Heap, Shelf};
use nsswarm_reader::{Error, Result, resolve};

static CURSORS: [Shelf; Table::ALL.len()] = [const { Shelf::empty() }; Table::ALL.len()];

pub fn reset(table: Table) {
    CURSORS[table as usize].swap(None);
}

/// Hands the next record to `fill`, and moves on only if that succeeds.
pub fn next<T>(table: Table, fill: impl FnOnce(Record) -> Result<T>) -> Result<T> {
    let shelf = &CURSORS[table as usize];
    let mut cursor = shelf.swap(None).map_or_else(|| resolve::table(table), Ok)?;
    let mut records = Records(cursor.rest());
    let answer = records
        .next()
        .ok_or(Error::NotFound)
        .and_then(|record| fill(record?));
    let remaining = records.0.len();
    match answer {
        Ok(_) => cursor.leave(remaining),
        // Many programs never call endpwent. An empty cursor stays at the end, and frees the copy.
        Err(Error::NotFound) => cursor = Heap::zeroed(0).unwrap_or(cursor),
        Err(_) => {}
    }
    shelf.swap(Some(cursor));
    answer
}
