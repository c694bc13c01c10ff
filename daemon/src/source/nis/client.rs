//! The NIS procedures that we use: ORDER, MATCH, ALL and MAPLIST.

use super::rpc::{self, Connection};
use super::xdr::Call;
use crate::source::net::{self, SLOW_STEP};
use crate::source::{Failure, MAX_FETCH_BYTES};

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
/// About what it costs to keep a record, beyond its bytes.
const RECORD_OVERHEAD: usize = 96;

/// One conversation with one server.
pub struct Client {
    pub domain: String,
    connection: Connection,
    reserved: bool,
}

impl Client {
    /// `server` is `host` or `host:port`. With `reserved`, calls come from a port under 1024.
    pub async fn connect(server: &str, domain: &str, reserved: bool) -> Result<Self, Failure> {
        let addresses = match net::split_address(server).map_err(Failure::rejected)? {
            (host, Some(port)) => net::resolve(host, port).await?,
            (host, None) => {
                let absent = || Failure::unreachable("the portmapper knows of no NIS server; start ypserv there");
                vec![rpc::locate(host, PROGRAM, VERSION).await?.ok_or_else(absent)?]
            }
        };
        Ok(Self { domain: domain.to_owned(), connection: Connection::open(&addresses, reserved).await?, reserved })
    }

    fn call(&self, procedure: u32) -> Call {
        Call::new(PROGRAM, VERSION, procedure).bytes(self.domain.as_bytes())
    }

    /// When a map was built. `None` if it is absent or withheld, which look the same.
    pub async fn order(&mut self, map: &str) -> Result<Option<u32>, Failure> {
        let (what, call) = (format!("ORDER of {map}"), self.call(ORDER).bytes(map.as_bytes()));
        match self.connection.call(what, call, |reader| Ok((reader.word()?.cast_signed(), reader.word()?))).await? {
            (FOUND, order) => Ok(Some(order)),
            (NO_MAP, _) => Ok(None),
            (status, _) => Err(self.refusal(map, status)),
        }
    }

    /// Whether the server has a map, be it served to us or not.
    pub async fn lists(&mut self, map: &str) -> Result<bool, Failure> {
        let call = self.call(MAPLIST);
        let listed = self.connection.call("MAPLIST".to_owned(), call, |reader| {
            let (_status, mut listed) = (reader.word()?, false);
            while reader.flag()? {
                listed |= reader.bytes()? == map.as_bytes();
            }
            Ok(listed)
        });
        listed.await
    }

    pub async fn get(&mut self, map: &str, key: &[u8]) -> Result<Option<Vec<u8>>, Failure> {
        if !is_record(key) {
            return Ok(None);
        }
        let (what, call) = (format!("MATCH in {map}"), self.call(MATCH).bytes(map.as_bytes()).bytes(key));
        let answer = self.connection.call(what, call, |reader| Ok((reader.word()?, reader.bytes()?.to_vec()))).await?;
        match answer.0.cast_signed() {
            FOUND => Ok(Some(answer.1)),
            NO_KEY => Ok(None),
            status => Err(self.refusal(map, status)),
        }
    }

    /// Hands each key and value of a map to `each`, and fails unless that was all of them.
    pub async fn all(
        &self,
        map: &str,
        mut each: impl FnMut(&[u8], &[u8]) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        // The server gives the connection to a child, which ends with the map.
        let mut connection = Connection::open(&[self.connection.peer], self.reserved).await?;
        let (what, mut size) = (format!("ALL of {map}"), 0);
        connection.begin(what.clone(), self.call(ALL).bytes(map.as_bytes()), SLOW_STEP).await?;
        let mut take = |status, key: &[u8], value: &[u8]| {
            size += key.len() + value.len() + RECORD_OVERHEAD;
            match status {
                _ if size > MAX_FETCH_BYTES => Err(rpc::too_large(&what)),
                FOUND if is_record(key) => each(key, value).map(|()| true),
                FOUND => Ok(true),
                NO_MORE => Ok(false),
                status => Err(self.refusal(map, status)),
            }
        };
        loop {
            let more = connection.next(SLOW_STEP, |reader| {
                Ok(reader.record()?.map_or(Ok(false), |record| take(record.status, record.key, record.value)))
            });
            if !more.await?? {
                return Ok(());
            }
        }
    }

    pub fn missing(&self, map: &str) -> Failure {
        self.refusal(map, NO_MAP)
    }

    fn refusal(&self, map: &str, status: i32) -> Failure {
        let domain = &self.domain;
        Failure::rejected(match status {
            NO_DOMAIN => format!("the domain {domain} is not served to this host; check its name, and securenets"),
            NO_MAP => format!(
                "{map} in the domain {domain} is absent or withheld; check securenets and ypserv.conf (a map that is \
                 kept for ports under 1024 needs shadow = true and CAP_NET_BIND_SERVICE)"
            ),
            _ => format!("the server cannot read {map} (NIS status {status}); see its log, and build the map again"),
        })
    }
}

/// Keys that begin `YP_` are the server's own notes.
fn is_record(key: &[u8]) -> bool {
    (1..=MAX_KEY).contains(&key.len()) && !key.starts_with(b"YP_")
}
