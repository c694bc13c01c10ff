//! An RPC connection over TCP, and the portmapper.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use nix::sys::socket::{setsockopt, sockopt};
use nsswarm_core::{Failure, MAX_ENTRY_BYTES};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use super::Result;
use super::xdr::{self, Error, Fragments, Reader};
use crate::lines;
use crate::net::deadline::{Deadline, Limits};
use crate::net::tcp::{self, QUICK_STEP, within};

const PORTMAPPER: u32 = 100_000;
const PORTMAPPER_PORT: u16 = 111;
const GETPORT: u32 = 3;
const TCP: u32 = 6;
/// No server has this much to say after its results.
const MAX_TRAILING_WORDS: usize = 1024;

/// Below the ports that NFS mounts draw on, less those of well-known services.
const RESERVED_PORTS: std::ops::Range<u16> = 600..664;
const WELL_KNOWN_PORTS: [u16; 6] = [623, 631, 636, 646, 647, 655];
const RESET_ON_CLOSE: libc::linger = libc::linger {
    l_onoff: 1,
    l_linger: 0,
};

pub(crate) struct Connection {
    pub stream: TcpStream,
    pub peer: SocketAddr,
}

impl Connection {
    /// With `reserved`, calls from a port under 1024 if this process may.
    pub(crate) async fn open(addresses: &[SocketAddr], reserved: bool) -> Result<Self> {
        let open = |address| async move {
            if reserved {
                connect_from_reserved_port(address).await
            } else {
                TcpStream::connect(address).await
            }
        };
        let stream = tcp::connect_with(addresses, open).await?;
        let peer = stream.peer_addr();
        let peer = peer.map_err(|error| dropped("connecting", &error))?;
        Ok(Self { stream, peer })
    }

    /// Makes a call whose answer takes the server no work. `what` names the call in messages.
    pub(crate) async fn call<T>(
        &mut self,
        what: &str,
        call: Vec<u8>,
        mut results: impl FnMut(&mut Reader) -> Result<T, Error>,
    ) -> Result<T> {
        let xid = self.send(what, call).await?;
        let mut answer = Answer::begin(&mut self.stream, what, xid, Limits::QUICK).await?;
        let results = answer.next(|reader, _| results(reader)).await?;
        // Read to the end of the answer, so that the stream can carry another.
        let overrun = answer.try_next(|reader, _| reader.skip_words(MAX_TRAILING_WORDS));
        if overrun.await?.is_some() {
            return Err(answer.explain(Error::Malformed));
        }
        Ok(results)
    }

    /// Sends a call, and returns the xid that its answer will carry.
    pub(crate) async fn send(&mut self, what: &str, call: Vec<u8>) -> Result<u32> {
        let xid = fastrand::u32(..);
        let framed = xdr::framed(xid, &call);
        let sent = within(QUICK_STEP, what, self.stream.write_all(&framed)).await?;
        sent.map_err(|error| dropped(what, &error))?;
        Ok(xid)
    }
}

/// The answer to one call, decoded while it arrives.
pub(crate) struct Answer<Stream> {
    stream: Stream,
    deadline: Deadline,
    buffer: Vec<u8>,
    reply: Fragments,
}

impl<Stream: AsyncRead + Unpin> Answer<Stream> {
    /// Reads up to the results of the call `xid`.
    pub(crate) async fn begin(
        stream: Stream,
        what: &str,
        xid: u32,
        limits: Limits,
    ) -> Result<Self> {
        let mut answer = Self {
            stream,
            deadline: Deadline::start(what, limits),
            buffer: Vec::with_capacity(64 << 10),
            reply: Fragments::default(),
        };
        answer.next(|reader, _| reader.reply_header(xid)).await?;
        Ok(answer)
    }

    /// The next item of the results. `item` is run again whenever it lacked bytes and more have
    /// come.
    pub(crate) async fn next<T>(
        &mut self,
        item: impl FnMut(&mut Reader, &mut Deadline) -> Result<T, Error>,
    ) -> Result<T> {
        let item = self.try_next(item).await?;
        item.ok_or_else(|| self.explain(Error::Short))
    }

    /// As `next`, but `None` if the answer ends before the item does.
    async fn try_next<T>(
        &mut self,
        mut item: impl FnMut(&mut Reader, &mut Deadline) -> Result<T, Error>,
    ) -> Result<Option<T>> {
        loop {
            match self.reply.take(|reader| item(reader, &mut self.deadline)) {
                Ok(item) => return Ok(Some(item)),
                Err(Error::Short) if self.reply.is_complete() => return Ok(None),
                Err(Error::Short) => self.receive().await?,
                Err(error) => return Err(self.explain(error)),
            }
        }
    }

    async fn receive(&mut self) -> Result<()> {
        self.buffer.clear();
        let read = self.stream.read_buf(&mut self.buffer);
        let what = self.deadline.what();
        match self.deadline.wait(read).await? {
            Ok(0) => Err(dropped(what, &"closed before the end marker")),
            Ok(_) => self.deadline.add_bytes(self.reply.feed(&self.buffer)),
            Err(error) => Err(dropped(what, &error)),
        }
    }

    fn explain(&self, error: Error) -> Failure {
        let what = self.deadline.what();
        let limit = MAX_ENTRY_BYTES >> 20;
        let fault = match error {
            Error::Short => "stops before its end marker; see the server's log",
            Error::TooLong => &format!("has a record over the limit of {limit} MiB; split it"),
            Error::EmptyFragments => "has empty fragments without end; see the server's log",
            Error::Malformed => "is not RPC; check the server's address and port",
            Error::Refused(why) => {
                let cure = "check its port and its access rules";
                return Failure::rejected(format!("the server refused {what}: {why}; {cure}"));
            }
        };
        Failure::rejected(format!("the answer to {what} {fault}"))
    }
}

fn dropped(what: &str, cause: &dyn std::fmt::Display) -> Failure {
    Failure::busy(format!(
        "the link dropped during {what}: {cause}; see the server's log"
    ))
}

async fn connect_from_reserved_port(address: SocketAddr) -> io::Result<TcpStream> {
    let mut ports = Vec::from_iter(RESERVED_PORTS.filter(|port| !WELL_KNOWN_PORTS.contains(port)));
    fastrand::shuffle(&mut ports);
    for port in ports {
        let (socket, any) = match address {
            SocketAddr::V4(_) => (TcpSocket::new_v4()?, IpAddr::from(Ipv4Addr::UNSPECIFIED)),
            SocketAddr::V6(_) => (TcpSocket::new_v6()?, IpAddr::from(Ipv6Addr::UNSPECIFIED)),
        };
        match socket.bind(SocketAddr::new(any, port)) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => continue,
            // The server may not mind. If it does, the caller learns so from the map that is
            // withheld.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
            // These ports are too few to leave each in TIME_WAIT for a minute.
            Ok(()) => setsockopt(&socket, sockopt::Linger, &RESET_ON_CLOSE)?,
            Err(error) => return Err(error),
        }
        return socket.connect(address).await;
    }
    Err(io::Error::other("every reserved port is in use"))
}

/// Asks the portmapper on `host` where a program listens. It is asked every time, since a restart
/// moves the port.
pub(crate) async fn locate(host: &str, program: u32, version: u32) -> Result<SocketAddr> {
    let mut addresses = tcp::resolve(host, PORTMAPPER_PORT).await?;
    // Many servers have an IPv6 address and speak NIS over IPv4 alone.
    addresses.sort_by_key(SocketAddr::is_ipv6);
    let mut portmapper = Connection::open(&addresses, false).await?;
    let what = "the request to the portmapper";
    let port = if portmapper.peer.is_ipv4() {
        let call = xdr::call([PORTMAPPER, 2, GETPORT], &[program, version, TCP, 0], &[]);
        let port = |reader: &mut Reader| Ok(u16::try_from(reader.word()?).ok());
        portmapper.call(what, call, port).await?
    } else {
        let transport: [&[u8]; 3] = [b"tcp6", b"", b""];
        let call = xdr::call([PORTMAPPER, 3, GETPORT], &[program, version], &transport);
        let port = |reader: &mut Reader| Ok(universal_port(reader.bytes()?));
        portmapper.call(what, call, port).await?
    };
    let Some(port @ 1..) = port else {
        let message = "the portmapper knows of no NIS server; start ypserv there";
        return Err(Failure::unreachable(message));
    };
    portmapper.peer.set_port(port);
    Ok(portmapper.peer)
}

/// The port in an address such as `::1.3.66`.
fn universal_port(address: &[u8]) -> Option<u16> {
    let mut parts = address.rsplit(|&byte| byte == b'.').map(lines::number);
    Some(u16::from_le_bytes([parts.next()??, parts.next()??]))
}
