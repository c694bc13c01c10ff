//! The bytes of one connection, in the clear or under TLS.

use std::io;
use std::net::IpAddr;

use nsswarm_core::failure::Failure;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::tls::{self, openssl};

const DROPPED: &str = "the server dropped the connection";

pub enum Stream {
    Plain(TcpStream),
    Rustls(Box<tokio_rustls::client::TlsStream<TcpStream>>),
    OpenSsl(openssl::Session),
}

impl Stream {
    /// The address of the other end.
    pub fn address(&self) -> Result<IpAddr, Failure> {
        let socket = match self {
            Self::Plain(socket) => socket,
            Self::Rustls(session) => session.get_ref().0,
            Self::OpenSsl(session) => session.socket(),
        };
        Ok(socket.peer_addr().map_err(failure)?.ip())
    }

    /// The server's certificate in DER, or `None` without TLS.
    pub fn certificate(&self) -> Option<Vec<u8>> {
        match self {
            Self::Plain(_) => None,
            Self::Rustls(session) => {
                Some(session.get_ref().1.peer_certificates()?.first()?.to_vec())
            }
            Self::OpenSsl(session) => session.certificate(),
        }
    }

    /// Reads at least one byte. Dropping the future loses none.
    pub async fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Failure> {
        let count = match self {
            Self::Plain(socket) => socket.read(buffer).await.map_err(failure)?,
            Self::Rustls(session) => session.read(buffer).await.map_err(failure)?,
            Self::OpenSsl(session) => session.read(buffer).await?,
        };
        if count == 0 {
            return Err(dropped("closed"));
        }
        Ok(count)
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        match self {
            Self::Plain(socket) => socket.write_all(bytes).await.map_err(failure),
            Self::Rustls(session) => {
                session.write_all(bytes).await.map_err(failure)?;
                session.flush().await.map_err(failure)
            }
            Self::OpenSsl(session) => session.write(bytes).await,
        }
    }
}

/// What an error of a socket, or of rustls above it, means.
pub fn failure(error: io::Error) -> Failure {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(error) => tls::failure(error),
        None => dropped(&error.kind().to_string()),
    }
}

pub fn dropped(how: &str) -> Failure {
    Failure::busy(format!("{DROPPED} ({how}); see its log"))
}

pub fn is_dropped(failure: &Failure) -> bool {
    failure.message.starts_with(DROPPED)
}
