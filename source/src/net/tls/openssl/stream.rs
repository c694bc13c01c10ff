//! One OpenSSL connection over a socket that never blocks.

use std::ffi::{CString, c_int};
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use nsswarm_core::Failure;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

use super::api::*;
use crate::net::library::Object;
use crate::net::{tcp, tls};

/// The most plain text in one TLS record, and so in one read or write.
const RECORD_BYTES: usize = 16 << 10;

pub(super) struct SslStream {
    pub ssl: Object,
    /// `ssl` holds its descriptor, and is freed before it is closed.
    socket: TcpStream,
}

// SAFETY: an SSL object may pass from thread to thread, and `SslStream` is not `Sync`.
unsafe impl Send for SslStream {}

impl SslStream {
    pub(super) fn new(
        context: &super::Context,
        host: &str,
        socket: TcpStream,
    ) -> Result<Self, Failure> {
        // SAFETY: the context is alive, and the new object takes a reference of its own to it.
        let ssl = unsafe { SSL_new(context.raw) };
        let stream = Self { ssl, socket };
        // SAFETY: the object is alive, and the socket outlives it.
        if ssl.is_null() || unsafe { SSL_set_fd(ssl, stream.socket.as_raw_fd()) } != 1 {
            return Err(Failure::busy(format!("TLS failed: {}", take_error())));
        }
        if host.parse::<IpAddr>().is_err()
            && let Ok(name) = CString::new(host.trim_end_matches('.'))
        {
            // SAFETY: the object is alive, and this control copies the C string.
            unsafe { SSL_ctrl(ssl, SSL_CTRL_SET_TLSEXT_HOSTNAME, 0, name.as_ptr()) };
        }
        Ok(stream)
    }

    pub(super) async fn shake_hands(&mut self) -> Result<(), Failure> {
        // SAFETY: the object is alive.
        let connect = |ssl| unsafe { SSL_connect(ssl) };
        match poll_fn(|context| self.poll_call(context, connect)).await {
            Ok(0) => Err(tcp::dropped("closed")),
            Ok(_) => Ok(()),
            Err(error) => Err(tcp::failure(error)),
        }
    }

    /// Repeats `call` for as long as the socket is ready for it. A result of 0 means that the
    /// server has closed the session.
    fn poll_call(
        &mut self,
        context: &mut Context,
        mut call: impl FnMut(Object) -> c_int,
    ) -> Poll<io::Result<usize>> {
        let failure = loop {
            // SAFETY: this takes no arguments. SSL_get_error would take an older error of this
            // thread for the call's.
            unsafe { ERR_clear_error() };
            let result = call(self.ssl);
            if result > 0 {
                return Poll::Ready(Ok(result as usize));
            }
            // SAFETY: the object is alive.
            let (interest, readiness) = match unsafe { SSL_get_error(self.ssl, result) } {
                SSL_ERROR_WANT_READ => (Interest::READABLE, self.socket.poll_read_ready(context)),
                SSL_ERROR_WANT_WRITE => (Interest::WRITABLE, self.socket.poll_write_ready(context)),
                SSL_ERROR_ZERO_RETURN => return Poll::Ready(Ok(0)),
                SSL_ERROR_SYSCALL => break tcp::dropped("closed"),
                _ => break failure(&take_error()),
            };
            ready!(readiness)?;
            // `WouldBlock` makes the runtime forget that the socket is ready. The call is then made
            // again, so nothing that has come meanwhile is missed.
            let forget = || io::Result::<()>::Err(ErrorKind::WouldBlock.into());
            let _ = self.socket.try_io(interest, forget);
        };
        Poll::Ready(Err(io::Error::other(failure)))
    }
}

impl AsyncRead for SslStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let room = buffer.initialize_unfilled_to(buffer.remaining().min(RECORD_BYTES));
        let size = room.len() as c_int;
        // SAFETY: the object is alive, and there is room for `size` bytes.
        let read = |ssl| unsafe { SSL_read(ssl, room.as_mut_ptr(), size) };
        let count = ready!(self.poll_call(context, read))?;
        buffer.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for SslStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let size = bytes.len().min(RECORD_BYTES) as c_int;
        // SAFETY: the object is alive, and there are at least `size` bytes.
        let write = |ssl| unsafe { SSL_write(ssl, bytes.as_ptr(), size) };
        self.poll_call(context, write)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

impl Drop for SslStream {
    fn drop(&mut self) {
        // SAFETY: the object is ours alone, and a null pointer is allowed.
        unsafe { SSL_free(self.ssl) }
    }
}

/// One of OpenSSL's reasons, with its cure.
fn failure(reason: &str) -> Failure {
    if reason.contains("unexpected eof") {
        return tcp::dropped("closed");
    }
    let cure = if reason.contains("alert") && !reason.contains("protocol version") {
        tls::IDENTIFY
    } else {
        tls::CHECK_THE_PORT
    };
    tls::refused(reason, cure)
}
