//! The bytes of one connection, in the clear or under TLS.

use std::io;

use nsswarm_core::failure::Failure;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};

use super::tls;

/// A socket, or a TLS session on one.
pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

pub type Stream = Box<dyn Transport>;

/// Reads at least one byte. Dropping the future loses none.
pub(super) async fn read(stream: &mut impl Transport, buffer: &mut [u8]) -> Result<usize, Failure> {
    match stream.read(buffer).await.map_err(failure)? {
        0 => Err(dropped("closed")),
        count => Ok(count),
    }
}

/// What an error of a socket, or of TLS above it, means.
pub(super) fn failure(error: io::Error) -> Failure {
    let cause = error.get_ref().and_then(|inner| tls::explain(inner));
    cause.unwrap_or_else(|| dropped(&error.kind().to_string()))
}

pub(super) fn dropped(how: &str) -> Failure {
    Failure::busy(format!(
        "the server dropped the connection ({how}); see its log"
    ))
}
