//! The controls by which a search goes on after its last entry, and tells of each change. No I/O
//! here.

use nsswarm_core::failure::Failure;

use super::ber::{self, BOOLEAN, ENUMERATED, INTEGER, Reader, SEQUENCE, STRING};
use super::control::Control;
use super::record::Record;

/// Content synchronization, of RFC 4533. OpenLDAP calls it syncrepl.
const SYNC_REQUEST: &str = "1.3.6.1.4.1.4203.1.9.1.1";
const SYNC_STATE: &str = "1.3.6.1.4.1.4203.1.9.1.2";
const SYNC_INFO: &str = "1.3.6.1.4.1.4203.1.9.1.4";
pub(crate) const PERSISTENT_SEARCH: &str = "2.16.840.1.113730.3.4.3";
const SHOW_DELETED: &str = "1.2.840.113556.1.4.417";

impl Control {
    /// Asks a server that runs content synchronization for the entries as they are, and no more.
    pub fn sync_once() -> Self {
        const REFRESH_ONLY: u32 = 1;
        Self::critical(SYNC_REQUEST, &[ber::number(ENUMERATED, REFRESH_ONLY)])
    }

    /// Asks for what has changed since `cookie`, or for everything if there is none, and then for
    /// each change.
    pub fn sync_from(cookie: Option<&[u8]>) -> Self {
        const REFRESH_AND_PERSIST: u32 = 3;
        let mut fields = vec![ber::number(ENUMERATED, REFRESH_AND_PERSIST)];
        fields.extend(cookie.map(|cookie| ber::element(STRING, cookie)));
        Self::critical(SYNC_REQUEST, &fields)
    }

    /// Asks for each entry that is added, deleted, edited or renamed from now on.
    pub fn persistent_search() -> Self {
        const ALL_KINDS_OF_CHANGE: u32 = 15;
        let changes_only = ber::boolean(BOOLEAN, true);
        let name_the_change = ber::boolean(BOOLEAN, false);
        let kinds = ber::number(INTEGER, ALL_KINDS_OF_CHANGE);
        Self::critical(PERSISTENT_SEARCH, &[kinds, changes_only, name_the_change])
    }

    /// Lets a search of Active Directory find what is left of deleted entries.
    pub fn show_deleted() -> Self {
        Self {
            oid: SHOW_DELETED.to_owned(),
            critical: false,
            value: None,
        }
    }

    fn critical(oid: &str, fields: &[Vec<u8>]) -> Self {
        Self {
            oid: oid.to_owned(),
            critical: true,
            value: Some(ber::nest(SEQUENCE, fields)),
        }
    }
}

/// What a sync search says of an entry that it sends.
#[derive(Debug, PartialEq)]
pub(crate) struct SyncState {
    pub uuid: [u8; 16],
    /// A deleted entry comes with no attributes.
    pub is_deleted: bool,
}

impl SyncState {
    /// `None` for an entry of any other search.
    pub(crate) fn of(record: &Record) -> Result<Option<Self>, Failure> {
        const DELETE: u32 = 3;
        let Some(control) = record.controls.iter().find(|each| each.oid == SYNC_STATE) else {
            return Ok(None);
        };
        let value = control.value.as_deref().unwrap_or_default();
        let mut fields = Reader::new(value).enter(SEQUENCE)?;
        let is_deleted = fields.number(ENUMERATED)? == DELETE;
        let uuid = fields.take(STRING)?.try_into();
        let uuid = uuid.map_err(|_| super::malformed())?;
        Ok(Some(Self { uuid, is_deleted }))
    }
}

/// What an intermediate reply to a sync search means.
#[derive(Debug, PartialEq)]
pub(crate) enum SyncInfo {
    /// The server has sent all that is old, and will now tell of each change.
    RefreshDone,
    /// Several entries are named at once, by their UUIDs alone.
    ManyEntries,
    Other,
}

impl SyncInfo {
    pub(crate) fn read(name: &str, value: &[u8]) -> Result<Self, Failure> {
        const END_OF_DELETED: u8 = 0xa1;
        const END_OF_PRESENT: u8 = 0xa2;
        const UUID_SET: u8 = 0xa3;
        if name != SYNC_INFO {
            return Ok(Self::Other);
        }
        match Reader::new(value).any()? {
            (END_OF_DELETED | END_OF_PRESENT, content) => {
                let mut fields = Reader::new(content);
                let _cookie = fields.optional(STRING)?;
                match fields.optional(BOOLEAN)? {
                    Some([0]) => Ok(Self::Other),
                    _ => Ok(Self::RefreshDone),
                }
            }
            (UUID_SET, _) => Ok(Self::ManyEntries),
            _ => Ok(Self::Other),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refresh_is_done_unless_the_server_says_that_it_is_not() {
        let read = |value: &[u8]| SyncInfo::read(SYNC_INFO, value).ok();
        assert_eq!(read(b"\xa1\x00"), Some(SyncInfo::RefreshDone));
        assert_eq!(read(b"\xa2\x03\x04\x01c"), Some(SyncInfo::RefreshDone));
        assert_eq!(
            read(b"\xa2\x06\x04\x01c\x01\x01\x00"),
            Some(SyncInfo::Other)
        );
        assert_eq!(read(b"\xa3\x02\x31\x00"), Some(SyncInfo::ManyEntries));
        assert_eq!(read(b"\xa2\x09\x04"), None);
        assert_eq!(read(b""), None);
    }

    #[test]
    fn a_state_needs_a_whole_uuid() {
        let state = |uuid: &[u8]| {
            let mut record = Record::sample("cn=a", &[]);
            let fields = [ber::number(ENUMERATED, 3), ber::element(STRING, uuid)];
            record.controls.push(Control::critical(SYNC_STATE, &fields));
            SyncState::of(&record)
        };
        let deleted = SyncState {
            uuid: [7; 16],
            is_deleted: true,
        };
        assert_eq!(state(&[7; 16]).unwrap(), Some(deleted));
        assert!(state(&[7; 15]).is_err());
    }
}
