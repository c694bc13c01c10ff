//! The bytes of one connection, in the clear or under TLS.

use std::io;

use nsswarm_core::failure::Failure;
use tokio::io::{AsyncRead, AsyncWrite};

use super::tls;

/// A socket, or a TLS session on one.
pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

pub type Stream = Box<dyn Transport>;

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
