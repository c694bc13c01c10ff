//! The NIS procedures that we use: ORDER, MATCH, ALL and MAPLIST.

use std::collections::BTreeSet;

use nsswarm_core::Failure;
use nsswarm_core::address::split_address;
use tokio::io::AsyncRead;

use super::rpc::{self, Answer, Connection};
use super::xdr::{self, Error, Reader, Record};
use super::{Nis, Result};
use crate::Wanted;
use crate::net::deadline::{Deadline, Limits};
use crate::net::tcp;

const PROGRAM: u32 = 100_004;
const VERSION: u32 = 2;

const MATCH: u32 = 3;
const ALL: u32 = 8;
const ORDER: u32 = 10;
const MAPLIST: u32 = 11;

const FOUND: i32 = 1;
const NO_MORE: i32 = 2;
const NO_MAP: i32 = -1;
const NO_DOMAIN: i32 = -2;
const NO_KEY: i32 = -3;

/// A server takes a longer key for a broken call.
const MAX_KEY: usize = 1024;
const MAX_MAPS: usize = 10_000;

/// One conversation with one server.
pub(crate) struct Client {
    pub domain: String,
    pub wanted: Wanted,
    pub netid: bool,
    pub connection: Connection,
}

impl Client {
    /// `server` is `host` or `host:port`. For the shadow map, calls come from a port under 1024.
    pub(super) async fn connect(server: &str, domain: &str, source: &Nis) -> Result<Self> {
        let addresses = match split_address(server).map_err(Failure::rejected)? {
            (host, Some(port)) => tcp::resolve(host, port).await?,
            (host, None) => vec![rpc::locate(host, PROGRAM, VERSION).await?],
        };
        Ok(Self {
            domain: domain.to_owned(),
            wanted: source.wanted.clone(),
            netid: source.config.netid,
            connection: Connection::open(&addresses, true).await?,
        })
    }

    fn call(&self, procedure: u32, arguments: &[&[u8]]) -> Vec<u8> {
        let strings = [&[self.domain.as_bytes()], arguments].concat();
        xdr::call([PROGRAM, VERSION, procedure], &[], &strings)
    }

    /// When a map was built. `None` if it is absent or withheld, which look the same.
    pub(crate) async fn order(&mut self, map: &str) -> Result<Option<u32>> {
        let what = format!("ORDER of {map}");
        let call = self.call(ORDER, &[map.as_bytes()]);
        let results = |reader: &mut Reader| Ok((reader.word()?.cast_signed(), reader.word()?));
        match self.connection.call(&what, call, results).await? {
            (FOUND, order) => Ok(Some(order)),
            (NO_MAP, _) => Ok(None),
            (status, _) => Err(refusal(&self.domain, map, status)),
        }
    }

    /// The maps that the server has, be they served to us or not.
    pub(crate) async fn maps(&mut self) -> Result<BTreeSet<String>> {
        let results = |reader: &mut Reader| {
            let _status = reader.word()?;
            let mut maps = BTreeSet::new();
            for _ in 0..=MAX_MAPS {
                if !reader.flag()? {
                    return Ok(maps);
                }
                if let Ok(map) = str::from_utf8(reader.bytes()?) {
                    maps.insert(map.to_owned());
                }
            }
            Err(Error::Refused("it lists more maps than any site has"))
        };
        let call = self.call(MAPLIST, &[]);
        self.connection.call("MAPLIST", call, results).await
    }

    pub(crate) async fn get(&mut self, map: &str, key: &[u8]) -> Result<Option<Vec<u8>>> {
        if !is_record(key) {
            return Ok(None);
        }
        let what = format!("MATCH in {map}");
        let call = self.call(MATCH, &[map.as_bytes(), key]);
        let results =
            |reader: &mut Reader| Ok((reader.word()?.cast_signed(), reader.bytes()?.to_vec()));
        match self.connection.call(&what, call, results).await? {
            (FOUND, value) => Ok(Some(value)),
            (NO_KEY, _) => Ok(None),
            (status, _) => Err(refusal(&self.domain, map, status)),
        }
    }

    /// Hands each key and value of a map to `each`, and fails unless that was all of them.
    pub(crate) async fn all(
        &self,
        map: &str,
        each: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        // The server gives the connection to a child, which ends with the map.
        let mut connection = Connection::open(&[self.connection.peer], true).await?;
        let call = self.call(ALL, &[map.as_bytes()]);
        let xid = connection.send(&format!("ALL of {map}"), call).await?;
        read_map(connection.stream, xid, &self.domain, map, each).await
    }

    pub(crate) fn missing(&self, map: &str) -> Failure {
        refusal(&self.domain, map, NO_MAP)
    }
}

/// Reads the answer to the ALL call `xid` from `stream`, and hands each key and value to `each`. It
/// fails unless that was the whole map. `domain` and `map` are only for messages.
pub async fn read_map(
    stream: impl AsyncRead + Unpin,
    xid: u32,
    domain: &str,
    map: &str,
    mut each: impl FnMut(&[u8], &[u8]) -> Result<()>,
) -> Result<()> {
    let what = format!("ALL of {map}");
    let mut answer = Answer::begin(stream, &what, xid, Limits::DOWNLOAD).await?;
    // This says whether more records follow.
    let mut take = |record: Option<Record>, deadline: &mut Deadline| match record {
        Some(Record { status, key, value }) if status != NO_MORE => {
            if status != FOUND {
                return Err(refusal(domain, map, status));
            }
            deadline.add_entry(key)?;
            if is_record(key) {
                each(key, value)?;
            }
            Ok(true)
        }
        _ => Ok(false),
    };
    let mut step = |from: &mut Reader, deadline: &mut Deadline| Ok(take(from.record()?, deadline));
    while answer.next(&mut step).await?? {}
    Ok(())
}

fn refusal(domain: &str, map: &str, status: i32) -> Failure {
    Failure::rejected(match status {
        NO_DOMAIN => format!(
            "the domain {domain} is not served to this host; check its name, and securenets"
        ),
        NO_MAP => format!(
            "{map} in the domain {domain} is absent or withheld; check securenets and ypserv.conf (a map that is \
                 kept for ports under 1024 needs CAP_NET_BIND_SERVICE)"
        ),
        _ => format!(
            "the server cannot read {map} (NIS status {status}); see its log, and build the map again"
        ),
    })
}

/// Keys that begin `YP_` are the server's own notes.
fn is_record(key: &[u8]) -> bool {
    (1..=MAX_KEY).contains(&key.len()) && !key.starts_with(b"YP_")
}
