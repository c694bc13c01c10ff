//! One server, and the way to a connection that is ready for the bind.

use std::net::{IpAddr, SocketAddr};

use anyhow::Context;
use nsswarm_core::failure::Failure;
use tokio::net::TcpStream;
use url::{Host, Url};

use super::connection::Connection;
use crate::net::stream::Stream;
use crate::net::{tcp, tls};

const LDAP_PORT: u16 = 389;
const LDAPS_PORT: u16 = 636;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encryption {
    None,
    StartTls,
    Ldaps,
}

#[derive(Clone, Debug)]
pub struct Server {
    /// The server's URL, with no user or path.
    pub label: String,
    pub host: String,
    pub port: u16,
    pub encryption: Encryption,
    /// Where discovery found it. If this is empty, the name is resolved at each connection.
    addresses: Vec<SocketAddr>,
}

impl Server {
    pub fn from_url(url: &str, start_tls: bool) -> anyhow::Result<Self> {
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
            _ if start_tls => (Encryption::StartTls, LDAP_PORT),
            _ => (Encryption::None, LDAP_PORT),
        };
        Ok(Self {
            label,
            host,
            port: url.port().unwrap_or(usual_port),
            encryption,
            addresses: Vec::new(),
        })
    }

    pub fn discovered(host: &str, port: u16, addresses: &[IpAddr], encryption: Encryption) -> Self {
        let mut label = format!("ldap://{host}");
        if port != LDAP_PORT {
            label += &format!(":{port}");
        }
        Self {
            label,
            host: host.to_owned(),
            port,
            encryption,
            addresses: addresses
                .iter()
                .map(|&ip| SocketAddr::new(ip, port))
                .collect(),
        }
    }

    /// Whether a referral to this host and port means this server. The two usual ports count as one.
    pub fn is_at(&self, host: &str, port: Option<u16>) -> bool {
        let is_usual = |port| port == LDAP_PORT || port == LDAPS_PORT;
        let port = port.unwrap_or(LDAP_PORT);
        let same_port = port == self.port || (is_usual(port) && is_usual(self.port));
        same_port && same_host(host, &self.host)
    }

    /// `tls` is there whenever the server needs it.
    pub async fn connect(&self, tls: Option<&tls::Client>) -> Result<Connection, Failure> {
        let stream = match (self.encryption, tls) {
            (Encryption::None, _) => Stream::Plain(self.dial().await?),
            (_, Some(tls)) => tls.connect(&self.host, || self.dial()).await?,
            (_, None) => return Err(Failure::rejected("TLS is not set up; report this")),
        };
        Ok(Connection::new(&self.label, stream))
    }

    /// Makes a TCP connection, and asks for TLS on it where that is the way.
    async fn dial(&self) -> Result<TcpStream, Failure> {
        let socket = if self.addresses.is_empty() {
            tcp::connect(&self.host, self.port).await?
        } else {
            tcp::connect_with(&self.addresses, TcpStream::connect).await?
        };
        if self.encryption == Encryption::StartTls {
            return Connection::start_tls(&self.label, socket).await;
        }
        Ok(socket)
    }
}

/// Whether two spellings name one host.
pub fn same_host(one: &str, other: &str) -> bool {
    let one = one.trim_matches(['[', ']', '.']);
    let other = other.trim_matches(['[', ']', '.']);
    one.eq_ignore_ascii_case(other)
}
