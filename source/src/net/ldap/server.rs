//! One server, and the way to a connection that is ready for the bind.

use std::net::SocketAddr;

use anyhow::Context;
use nsswarm_core::Failure;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use url::{Host, Url};

use super::ber::Malformed;
use super::connection::{Connection, with_hint};
use super::{Body, Inbox, Message, code, request};
use crate::net::{tcp, tls};

pub(crate) const LDAP_PORT: u16 = 389;
const LDAPS_PORT: u16 = 636;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Encryption {
    None,
    StartTls,
    Ldaps,
}

#[derive(Clone, Debug)]
pub(crate) struct Server {
    /// The server's URL, with no user or path.
    pub label: String,
    pub host: String,
    pub port: u16,
    pub encryption: Encryption,
    /// Where discovery found it. If this is empty, the name is resolved at each connection.
    pub addresses: Vec<SocketAddr>,
}

impl Server {
    /// `encryption` is that of an `ldap://` URL.
    pub(crate) fn from_url(url: &str, encryption: Encryption) -> anyhow::Result<Self> {
        let url = Url::parse(url).context("source.servers holds an invalid URL")?;
        let host = url
            .host()
            .context("source.servers holds a URL with no host")?;
        let mut label = format!("{}://{host}", url.scheme());
        if let Some(port) = url.port() {
            label += &format!(":{port}");
        }
        let host = match host {
            Host::Ipv6(address) => address.to_string(),
            other => other.to_string(),
        };
        let (encryption, usual_port) = match url.scheme() {
            "ldaps" => (Encryption::Ldaps, LDAPS_PORT),
            _ => (encryption, LDAP_PORT),
        };
        Ok(Self {
            label,
            host,
            port: url.port().unwrap_or(usual_port),
            encryption,
            addresses: Vec::new(),
        })
    }

    /// Whether a referral to this host and port means this server.
    pub(crate) fn is_at(&self, host: &str, port: Option<u16>) -> bool {
        self.has_port(port) && same_host(host, &self.host)
    }

    /// Whether a referral's port is this server's. The two usual ports count as one.
    pub(crate) fn has_port(&self, port: Option<u16>) -> bool {
        let is_usual = |port| port == LDAP_PORT || port == LDAPS_PORT;
        let port = port.unwrap_or(LDAP_PORT);
        port == self.port || (is_usual(port) && is_usual(self.port))
    }

    pub(crate) async fn addresses(&self) -> Result<Vec<SocketAddr>, Failure> {
        if self.addresses.is_empty() {
            return tcp::resolve(&self.host, self.port).await;
        }
        Ok(self.addresses.clone())
    }

    /// `tls` is there whenever the server needs it.
    pub(crate) async fn connect(&self, tls: Option<&tls::Client>) -> Result<Connection, Failure> {
        let addresses = self.addresses().await?;
        let mut socket = tcp::connect_with(&addresses, TcpStream::connect).await?;
        let address = socket.peer_addr().map_err(tcp::failure)?.ip();
        if self.encryption == Encryption::None {
            return Ok(Connection::new(&self.label, address, Box::new(socket)));
        }
        let tls = tls.ok_or_else(|| Failure::rejected("TLS is not set up; report this"))?;
        if self.encryption == Encryption::StartTls {
            start_tls(&mut socket).await?;
        }
        let session = tls.connect(&self.host, socket).await.map_err(with_hint)?;
        let mut connection = Connection::new(&self.label, address, session.stream);
        connection.certificate = session.certificate;
        Ok(connection)
    }
}

/// Asks a server for TLS, and leaves the socket ready for the handshake.
async fn start_tls(socket: &mut TcpStream) -> Result<(), Failure> {
    const ID: u32 = 1;
    let mut inbox = Inbox::default();
    let exchange = async {
        let request = request::message(ID, request::start_tls(), &[]);
        socket.write_all(&request).await.map_err(tcp::failure)?;
        loop {
            inbox.bytes.read_from(socket).await?;
            if let Some(message) = inbox.take()? {
                return Ok(message);
            }
        }
    };
    let reply = tcp::within(tcp::QUICK_STEP, "StartTLS", exchange).await?;
    let Message { id, body } = reply.map_err(with_hint)?;
    match body {
        Body::Extended(outcome) if outcome.code != code::SUCCESS => {
            Err(Failure::rejected(format!(
                "the server refuses StartTLS ({}); give it a certificate, or use ldaps://",
                outcome.said()
            )))
        }
        // Bytes behind the reply would later pass for encrypted ones.
        Body::Extended(_) if id == ID && inbox.is_empty() => Ok(()),
        _ => Err(Malformed.into()),
    }
}

/// Whether two spellings name one host.
pub(crate) fn same_host(one: &str, other: &str) -> bool {
    let one = one.trim_matches(['[', ']', '.']);
    let other = other.trim_matches(['[', ']', '.']);
    one.eq_ignore_ascii_case(other)
}
