//! The verdict on a server's certificate. OpenSSL checks the chain and matches the names.

use std::ffi::{CString, c_char, c_int};
use std::ptr;

use nsswarm_core::Failure;

use super::SslStream;
use super::api::*;
use crate::net::library::{self, Object};
use crate::net::tls;

/// The server's own certificate. It belongs to the stream.
#[derive(Clone, Copy)]
pub(super) struct Certificate<'a> {
    stream: &'a SslStream,
    raw: Object,
}

impl<'a> Certificate<'a> {
    pub(super) fn of(stream: &'a SslStream) -> Option<Self> {
        // SAFETY: the stream is alive. A missing or empty chain gives a null pointer.
        let raw = unsafe { OPENSSL_sk_value(SSL_get_peer_cert_chain(stream.ssl), 0) };
        (!raw.is_null()).then_some(Self { stream, raw })
    }

    /// Accepts a certificate that leads to a trusted authority and names `host`.
    pub(super) fn verify(self, host: &str) -> Result<(), Failure> {
        // SAFETY: the stream is alive.
        let verdict = unsafe { SSL_get_verify_result(self.stream.ssl) };
        // These are the `X509_V_ERR` numbers.
        let cure = match verdict {
            0 if self.is_for(host) => return Ok(()),
            0 => tls::NAME_THE_SERVER,
            // The issuer is missing, did not sign this, is not trusted, or is marked as rejected.
            2 | 7 | 18..=21 | 27 | 28 => tls::NAME_THE_AUTHORITY,
            // The certificate is not yet valid, or has expired.
            9 | 10 => tls::RENEW,
            _ => tls::REISSUE,
        };
        let fault = match verdict {
            0 => format!("it does not have the name {host}"),
            // SAFETY: any number is allowed, and gives a static string.
            _ => unsafe { library::text(X509_verify_cert_error_string(verdict)) },
        };
        let subject = self.name(*X509_get_subject_name);
        let issuer = self.name(*X509_get_issuer_name);
        let named = format!("the certificate of {subject}, signed by {issuer}");
        Err(tls::refused(format!("{named}, is refused: {fault}"), cure))
    }

    pub(super) fn to_der(self) -> Option<Vec<u8>> {
        // SAFETY: the certificate is alive. The first call only measures, and the second writes
        // that many bytes.
        unsafe {
            let size = i2d_X509(self.raw, ptr::null_mut());
            let mut bytes = vec![0; usize::try_from(size).ok()?];
            i2d_X509(self.raw, &mut bytes.as_mut_ptr());
            Some(bytes)
        }
    }

    /// Whether it will do for `host`. OpenLDAP's library takes `localhost` for this machine's own
    /// name too.
    fn is_for(self, host: &str) -> bool {
        if self.names(host.trim_end_matches('.')) {
            return true;
        }
        host.eq_ignore_ascii_case("localhost")
            && nix::unistd::gethostname().is_ok_and(|own| self.names(&own.to_string_lossy()))
    }

    /// Whether `host` is among the alternative names or, as OpenLDAP's library also allows, is the
    /// CN.
    fn names(self, host: &str) -> bool {
        let Ok(host) = CString::new(host) else {
            return false;
        };
        let flags = X509_CHECK_FLAG_ALWAYS_CHECK_SUBJECT;
        // SAFETY: the certificate is alive, the host is a C string, and the matched name need not
        // be asked for.
        unsafe {
            X509_check_ip_asc(self.raw, host.as_ptr(), 0) == 1
                || X509_check_host(self.raw, host.as_ptr(), 0, flags, ptr::null_mut()) == 1
        }
    }

    /// The subject's or the issuer's name, for a message.
    fn name(self, get: unsafe extern "C" fn(Object) -> Object) -> String {
        let mut line = [0 as c_char; 200];
        let size = line.len() as c_int;
        // SAFETY: the certificate is alive. The result is null, or `line` with a NUL within its
        // size.
        unsafe { library::text(X509_NAME_oneline(get(self.raw), line.as_mut_ptr(), size)) }
    }
}
