//! One OpenSSL connection over a socket that never blocks.

use std::ffi::{CString, c_int};
use std::io;
use std::net::IpAddr;
use std::os::fd::AsRawFd;

use nsswarm_core::failure::Failure;
use tokio::io::Interest;
use tokio::net::TcpStream;

use super::Context;
use super::api::*;
use crate::net::{stream, tls};

pub struct Session {
    pub(super) ssl: Ssl,
    /// This is declared after `ssl`, which holds its descriptor, and so is closed after that is freed.
    socket: TcpStream,
}

pub(super) struct Ssl {
    pub api: &'static Api,
    pub raw: Object,
}

// SAFETY: an SSL object may pass from thread to thread, and `Ssl` is not `Sync`.
unsafe impl Send for Ssl {}

/// What came of one call.
enum Progress {
    Done(Result<usize, Failure>),
    /// The same call must be made again when the socket is ready for this.
    Needs(Interest),
}

impl Session {
    pub(super) fn new(context: &Context, host: &str, socket: TcpStream) -> Result<Self, Failure> {
        let api = context.api;
        // SAFETY: the context is alive, and the new object takes a reference of its own to it.
        let raw = unsafe { (api.SSL_new)(context.raw) };
        let ssl = Ssl { api, raw };
        // SAFETY: the object is alive, and the socket outlives it.
        if raw.is_null() || unsafe { (api.SSL_set_fd)(raw, socket.as_raw_fd()) } != 1 {
            return Err(Failure::busy(format!("TLS failed: {}", api.take_error())));
        }
        if host.parse::<IpAddr>().is_err()
            && let Ok(name) = CString::new(host.trim_end_matches('.'))
        {
            // SAFETY: the object is alive, and this control copies the C string.
            unsafe { (api.SSL_ctrl)(raw, SSL_CTRL_SET_TLSEXT_HOSTNAME, 0, name.as_ptr()) };
        }
        Ok(Self { ssl, socket })
    }

    pub fn socket(&self) -> &TcpStream {
        &self.socket
    }

    pub(super) async fn shake_hands(&mut self) -> Result<(), Failure> {
        // SAFETY: the object is alive.
        let connect = |ssl: &Ssl| unsafe { (ssl.api.SSL_connect)(ssl.raw) };
        self.finish(connect).await?;
        Ok(())
    }

    pub async fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Failure> {
        let size = c_int::try_from(buffer.len()).unwrap_or(c_int::MAX);
        // SAFETY: the object is alive, and the buffer has room for `size` bytes.
        let read = |ssl: &Ssl| unsafe { (ssl.api.SSL_read)(ssl.raw, buffer.as_mut_ptr(), size) };
        self.finish(read).await
    }

    pub async fn write(&mut self, mut bytes: &[u8]) -> Result<(), Failure> {
        while !bytes.is_empty() {
            let size = c_int::try_from(bytes.len()).unwrap_or(c_int::MAX);
            // SAFETY: the object is alive, and there are at least `size` bytes.
            let write = |ssl: &Ssl| unsafe { (ssl.api.SSL_write)(ssl.raw, bytes.as_ptr(), size) };
            let count = self.finish(write).await?;
            bytes = &bytes[count..];
        }
        Ok(())
    }

    /// Repeats `call` until it no longer has to wait for the socket.
    async fn finish(&mut self, mut call: impl FnMut(&Ssl) -> c_int) -> Result<usize, Failure> {
        let ssl = &mut self.ssl;
        let mut progress = ssl.attempt(&mut call);
        loop {
            let interest = match progress {
                Progress::Done(result) => return result,
                Progress::Needs(interest) => interest,
            };
            let retry = || match ssl.attempt(&mut call) {
                Progress::Needs(again) if again == interest => {
                    Err(io::ErrorKind::WouldBlock.into())
                }
                other => Ok(other),
            };
            progress = self
                .socket
                .async_io(interest, retry)
                .await
                .map_err(stream::failure)?;
        }
    }
}

impl Ssl {
    fn attempt(&mut self, call: &mut impl FnMut(&Ssl) -> c_int) -> Progress {
        // SAFETY: this takes no arguments. SSL_get_error would take an older error of this thread for the call's.
        unsafe { (self.api.ERR_clear_error)() };
        let result = call(self);
        if result > 0 {
            return Progress::Done(Ok(result as usize));
        }
        // SAFETY: the object is alive.
        let failure = match unsafe { (self.api.SSL_get_error)(self.raw, result) } {
            SSL_ERROR_WANT_READ => return Progress::Needs(Interest::READABLE),
            SSL_ERROR_WANT_WRITE => return Progress::Needs(Interest::WRITABLE),
            SSL_ERROR_SYSCALL | SSL_ERROR_ZERO_RETURN => stream::dropped("closed"),
            _ => failure(&self.api.take_error()),
        };
        Progress::Done(Err(failure))
    }
}

impl Drop for Ssl {
    fn drop(&mut self) {
        // SAFETY: the object is ours alone, and a null pointer is allowed.
        unsafe { (self.api.SSL_free)(self.raw) }
    }
}

/// One of OpenSSL's reasons, with its cure.
fn failure(reason: &str) -> Failure {
    if reason.contains("unexpected eof") {
        return stream::dropped("closed");
    }
    let cure = if reason.contains("alert") && !reason.contains("protocol version") {
        tls::IDENTIFY
    } else {
        tls::CHECK_THE_PORT
    };
    Failure::rejected(format!("TLS failed: {reason}; {cure}"))
}
