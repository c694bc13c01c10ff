//! An RPC connection over TCP, and the portmapper.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use super::xdr::{Call, Error, Reader, Reply};
use crate::source::net::{self, QUICK_STEP, within};
use crate::source::{Failure, MAX_ENTRY_BYTES, MAX_FETCH_BYTES, lines};

const PORTMAPPER: u32 = 100_000;
const PORTMAPPER_PORT: u16 = 111;
const GETPORT: u32 = 3;
const TCP: u32 = 6;

/// Below the ports that NFS mounts draw on, less those of well-known services.
const RESERVED_PORTS: std::ops::Range<u16> = 600..664;
const WELL_KNOWN_PORTS: [u16; 6] = [623, 631, 636, 646, 647, 655];

pub struct Connection {
    stream: TcpStream,
    pub peer: SocketAddr,
    buffer: Vec<u8>,
    /// The call under way, for messages.
    what: String,
    reply: Reply,
    received: usize,
}

impl Connection {
    /// With `reserved`, calls from a port under 1024 if this process may.
    pub async fn open(addresses: &[SocketAddr], reserved: bool) -> Result<Self, Failure> {
        let open = |address| async move {
            if reserved { connect_from_reserved_port(address).await } else { TcpStream::connect(address).await }
        };
        let stream = net::connect_with(addresses, open).await?;
        let peer = stream.peer_addr().map_err(|error| dropped("connecting", &error))?;
        Ok(Self { stream, peer, buffer: vec![0; 64 << 10], what: String::new(), reply: Reply::default(), received: 0 })
    }

    /// Makes a call whose answer takes the server no work.
    pub async fn call<T>(
        &mut self,
        what: String,
        call: Call,
        mut results: impl FnMut(&mut Reader) -> Result<T, Error>,
    ) -> Result<T, Failure> {
        self.begin(what, call, QUICK_STEP).await?;
        let results = self.next(QUICK_STEP, &mut results).await?;
        while !self.reply.is_complete() {
            self.receive(QUICK_STEP).await?;
        }
        Ok(results)
    }

    /// Sends a call, and reads up to its results.
    pub async fn begin(&mut self, what: String, call: Call, limit: Duration) -> Result<(), Failure> {
        let xid = fastrand::u32(..);
        (self.what, self.reply, self.received) = (what, Reply::default(), 0);
        let sent = within(QUICK_STEP, &self.what, self.stream.write_all(&call.finish(xid))).await?;
        sent.map_err(|error| dropped(&self.what, &error))?;
        self.next(limit, |reader| reader.reply_header(xid)).await
    }

    /// The next item of the results. `item` is run again whenever it lacked bytes and more have come.
    pub async fn next<T>(
        &mut self,
        limit: Duration,
        mut item: impl FnMut(&mut Reader) -> Result<T, Error>,
    ) -> Result<T, Failure> {
        loop {
            match self.reply.take(&mut item) {
                Ok(item) => return Ok(item),
                Err(Error::Short) if !self.reply.is_complete() => self.receive(limit).await?,
                Err(error) => return Err(self.explain(error)),
            }
        }
    }

    async fn receive(&mut self, limit: Duration) -> Result<(), Failure> {
        let count = match within(limit, &self.what, self.stream.read(&mut self.buffer)).await? {
            Ok(0) => Err(dropped(&self.what, &"closed before the end marker")),
            read => read.map_err(|error| dropped(&self.what, &error)),
        }?;
        self.received += count;
        if self.received > MAX_FETCH_BYTES {
            return Err(too_large(&self.what));
        }
        self.reply.feed(&self.buffer[..count]);
        Ok(())
    }

    fn explain(&self, error: Error) -> Failure {
        let (what, limit) = (&self.what, MAX_ENTRY_BYTES >> 20);
        Failure::rejected(match error {
            Error::Short => format!("the answer to {what} stops before its end marker; see the server's log"),
            Error::TooLong => format!("the answer to {what} has a record over the limit of {limit} MiB; split it"),
            Error::Malformed => format!("the answer to {what} is not RPC; check the server's address and port"),
            Error::Refused(why) => format!("the server refused {what}: {why}; check its port and its access rules"),
        })
    }
}

pub fn too_large(what: &str) -> Failure {
    Failure::rejected(format!("the answer to {what} is over the limit of {} MiB; trim the map", MAX_FETCH_BYTES >> 20))
}

fn dropped(what: &str, cause: &dyn std::fmt::Display) -> Failure {
    Failure::busy(format!("the link dropped during {what}: {cause}; see the server's log"))
}

async fn connect_from_reserved_port(address: SocketAddr) -> io::Result<TcpStream> {
    let mut ports: Vec<u16> = RESERVED_PORTS.filter(|port| !WELL_KNOWN_PORTS.contains(port)).collect();
    fastrand::shuffle(&mut ports);
    for port in ports {
        let (socket, any) = match address {
            SocketAddr::V4(_) => (TcpSocket::new_v4()?, IpAddr::from(Ipv4Addr::UNSPECIFIED)),
            SocketAddr::V6(_) => (TcpSocket::new_v6()?, IpAddr::from(Ipv6Addr::UNSPECIFIED)),
        };
        match socket.bind(SocketAddr::new(any, port)) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => continue,
            // The server may not mind. If it does, the caller learns so from the map that is withheld.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
            // These ports are too few to leave each in TIME_WAIT for a minute.
            bound => bound.and(Ok(setsockopt(&socket, sockopt::Linger, &libc::linger { l_onoff: 1, l_linger: 0 })?))?,
        }
        return socket.connect(address).await;
    }
    Err(io::Error::other("every reserved port is in use"))
}

/// Asks the portmapper on `host` where a program listens. It is asked every time, since a restart moves the port.
pub async fn locate(host: &str, program: u32, version: u32) -> Result<Option<SocketAddr>, Failure> {
    let mut addresses = net::resolve(host, PORTMAPPER_PORT).await?;
    // Many servers have an IPv6 address and speak NIS over IPv4 alone.
    addresses.sort_by_key(SocketAddr::is_ipv6);
    let mut portmapper = Connection::open(&addresses, false).await?;
    let what = "the question to the portmapper".to_owned();
    let port = if portmapper.peer.is_ipv4() {
        let call = Call::new(PORTMAPPER, 2, GETPORT).word(program).word(version).word(TCP).word(0);
        portmapper.call(what, call, |reader| Ok(u16::try_from(reader.word()?).ok())).await?
    } else {
        let call = Call::new(PORTMAPPER, 3, GETPORT).word(program).word(version).bytes(b"tcp6").bytes(b"").bytes(b"");
        portmapper.call(what, call, |reader| Ok(universal_port(reader.bytes()?))).await?
    };
    Ok(port.filter(|&port| port != 0).map(|port| {
        portmapper.peer.set_port(port);
        portmapper.peer
    }))
}

/// The port in an address such as `::1.3.66`.
fn universal_port(address: &[u8]) -> Option<u16> {
    let mut parts = address.rsplit(|&byte| byte == b'.').map(lines::number);
    Some(u16::from_le_bytes([parts.next()??, parts.next()??]))
}
