//! Controls, which extend a request or a reply: paging, and those by which a search goes on after
//! its last entry and tells of each change.

use nsswarm_core::Failure;

use super::ber::*;
use super::record::Record;
use super::reply::{self, LdapResult};

/// Paged results, of RFC 2696.
const PAGING: &str = "1.2.840.113556.1.4.319";
/// Content synchronization, of RFC 4533. OpenLDAP calls it syncrepl.
const SYNC_REQUEST: &str = "1.3.6.1.4.1.4203.1.9.1.1";
const SYNC_STATE: &str = "1.3.6.1.4.1.4203.1.9.1.2";
const SYNC_INFO: &str = "1.3.6.1.4.1.4203.1.9.1.4";
pub(crate) const PERSISTENT_SEARCH: &str = "2.16.840.1.113730.3.4.3";
const SHOW_DELETED: &str = "1.2.840.113556.1.4.417";

const MAX_CONTROLS: usize = 64;
const MAX_UUIDS: usize = 1_000_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Control {
    pub oid: String,
    /// Whether a server that does not know the control must refuse the request.
    pub critical: bool,
    pub value: Option<Vec<u8>>,
}

impl Control {
    /// Asks for a page of `size` entries. The cookie is the previous page's, and empty for the
    /// first.
    pub fn page(size: u32, cookie: &[u8]) -> Self {
        Self::new(PAGING, false, &[number(INTEGER, size), string(cookie)])
    }

    /// Asks a server that runs content synchronization for what has changed since `cookie`, or for
    /// the entries as they are if there is none, and no more.
    pub fn sync_once(cookie: Option<&[u8]>) -> Self {
        const REFRESH_ONLY: u32 = 1;
        let mode = number(ENUMERATED, REFRESH_ONLY);
        Self::new(SYNC_REQUEST, true, &[mode, optional(STRING, cookie)])
    }

    /// Asks for what has changed since `cookie`, or for everything if there is none, and then for
    /// each change.
    pub fn sync_from(cookie: Option<&[u8]>) -> Self {
        const REFRESH_AND_PERSIST: u32 = 3;
        let mode = number(ENUMERATED, REFRESH_AND_PERSIST);
        Self::new(SYNC_REQUEST, true, &[mode, optional(STRING, cookie)])
    }

    /// Asks for each entry that is added, deleted, edited or renamed from now on.
    pub fn persistent_search() -> Self {
        let fields = [
            number(INTEGER, 15),     // All four kinds of change.
            element(BOOLEAN, TRUE),  // Changes only.
            element(BOOLEAN, FALSE), // The kind of each need not be named.
        ];
        Self::new(PERSISTENT_SEARCH, true, &fields)
    }

    /// Lets a search of Active Directory find what is left of deleted entries.
    pub fn show_deleted() -> Self {
        Self::new(SHOW_DELETED, false, &[])
    }

    /// A control whose value is the sequence of `fields`. With no fields it has no value.
    fn new(oid: &str, critical: bool, fields: &[Vec<u8>]) -> Self {
        Self {
            oid: oid.to_owned(),
            critical,
            value: (!fields.is_empty()).then(|| nest(SEQUENCE, fields)),
        }
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let critical = optional(BOOLEAN, self.critical.then_some(TRUE));
        let value = optional(STRING, self.value.as_ref());
        nest(SEQUENCE, &[string(&self.oid), critical, value])
    }

    pub(super) fn decode_list(list: Reader) -> Result<Vec<Self>, Failure> {
        list.list(MAX_CONTROLS, "controls", |list| {
            let mut fields = list.enter(SEQUENCE)?;
            Ok(Self {
                oid: reply::text(fields.take(STRING)?),
                critical: fields.optional(BOOLEAN)?.is_some_and(|flag| flag != FALSE),
                value: fields.optional(STRING)?.map(Vec::from),
            })
        })
    }
}

/// The fields in the value of the control with this OID, if it is among `controls`.
fn fields_of<'a>(controls: &'a [Control], oid: &str) -> Result<Option<Reader<'a>>, Malformed> {
    let Some(control) = controls.iter().find(|control| control.oid == oid) else {
        return Ok(None);
    };
    let value = control.value.as_deref().unwrap_or_default();
    Ok(Some(Reader(value).enter(SEQUENCE)?))
}

/// The cookie for the next page, which is empty after the last. `None` if the server ignored the
/// request to page.
pub fn page_cookie(outcome: &LdapResult) -> Result<Option<Vec<u8>>, Failure> {
    let Some(mut fields) = fields_of(&outcome.controls, PAGING)? else {
        return Ok(None);
    };
    let _estimated_total = fields.take(INTEGER)?;
    Ok(Some(fields.take(STRING)?.to_vec()))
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
        let Some(mut fields) = fields_of(&record.controls, SYNC_STATE)? else {
            return Ok(None);
        };
        let is_deleted = fields.number(ENUMERATED)? == DELETE;
        let uuid = fields.take(STRING)?.try_into().map_err(|_| Malformed)?;
        Ok(Some(Self { uuid, is_deleted }))
    }
}

/// What an intermediate reply to a sync search means.
#[derive(Debug, PartialEq)]
pub(crate) enum SyncInfo {
    /// The server has sent all that is old, and will now tell of each change.
    RefreshDone,
    /// The entries with these UUIDs are gone.
    Deleted(Vec<[u8; 16]>),
    /// Some of the entries that are still there are named, since the server cannot name the others.
    Present,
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
        match Reader(value).any()? {
            (END_OF_DELETED | END_OF_PRESENT, content) => {
                let mut fields = Reader(content);
                let _cookie = fields.optional(STRING)?;
                match fields.optional(BOOLEAN)? {
                    Some([0]) => Ok(Self::Other),
                    _ => Ok(Self::RefreshDone),
                }
            }
            (UUID_SET, content) => {
                let mut fields = Reader(content);
                let _cookie = fields.optional(STRING)?;
                if fields.optional(BOOLEAN)?.is_none_or(|flag| flag == FALSE) {
                    return Ok(Self::Present);
                }
                let uuids = fields.enter(SET)?.list(MAX_UUIDS, "UUIDs", |set| {
                    set.take(STRING)?.try_into().map_err(|_| Malformed)
                })?;
                Ok(Self::Deleted(uuids))
            }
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
        let not_done = b"\xa2\x06\x04\x01c\x01\x01\x00";
        assert_eq!(read(not_done), Some(SyncInfo::Other));
        assert_eq!(read(b"\xa3\x02\x31\x00"), Some(SyncInfo::Present));
        let gone = [&b"\xa3\x17\x01\x01\xff\x31\x12\x04\x10"[..], &[7; 16]].concat();
        assert_eq!(read(&gone), Some(SyncInfo::Deleted(vec![[7; 16]])));
        assert_eq!(read(b"\xa2\x09\x04"), None);
        assert_eq!(read(b""), None);
    }

    #[test]
    fn a_state_needs_a_whole_uuid() {
        let state = |uuid: &[u8]| {
            let mut record = Record::sample("cn=a", &[]);
            let fields = [number(ENUMERATED, 3), string(uuid)];
            record.controls = vec![Control::new(SYNC_STATE, true, &fields)];
            SyncState::of(&record)
        };
        let deleted = state(&[7; 16]).unwrap().unwrap();
        assert!(deleted.uuid == [7; 16] && deleted.is_deleted);
        assert!(state(&[7; 15]).is_err());
    }
}
