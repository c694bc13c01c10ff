//! The verdict on a server's certificate. OpenSSL checks the chain and matches the names.

use std::ffi::{CString, c_char, c_int, c_long};
use std::ptr;

use nsswarm_core::failure::Failure;

use super::SslStream;
use super::api::*;
use crate::net::{library, tls};

/// The server's own certificate. It belongs to the stream.
struct Certificate<'a> {
    api: &'a Api,
    raw: Object,
}

/// Accepts a certificate that leads to a trusted authority and names `host`.
pub(crate) fn verify(stream: &SslStream, host: &str) -> Result<(), Failure> {
    let Some(certificate) = Certificate::of(stream) else {
        return Err(tls::refused(
            "the server shows no certificate",
            tls::REISSUE,
        ));
    };
    let api = certificate.api;
    // SAFETY: the stream is alive.
    let verdict = unsafe { (api.SSL_get_verify_result)(stream.ssl.raw) };
    let (fault, cure) = if verdict != 0 {
        // SAFETY: any number is allowed, and gives a static string.
        let fault = unsafe { library::text((api.X509_verify_cert_error_string)(verdict)) };
        (fault, cure(verdict))
    } else if !names_of(host).iter().any(|name| certificate.names(name)) {
        (
            format!("it does not have the name {host}"),
            tls::NAME_THE_SERVER,
        )
    } else {
        return Ok(());
    };
    let subject = certificate.name(api.X509_get_subject_name);
    let issuer = certificate.name(api.X509_get_issuer_name);
    let fault = format!("the certificate of {subject}, signed by {issuer}, is refused: {fault}");
    Err(tls::refused(fault, cure))
}

/// `verdict` is one of the `X509_V_ERR` numbers.
fn cure(verdict: c_long) -> &'static str {
    match verdict {
        // The issuer is missing, did not sign this, is not trusted, or is marked as rejected.
        2 | 7 | 18..=21 | 27 | 28 => tls::NAME_THE_AUTHORITY,
        // The certificate is not yet valid, or has expired.
        9 | 10 => tls::RENEW,
        _ => tls::REISSUE,
    }
}

/// The names that will do for `host`. OpenLDAP's library takes `localhost` for this machine's own
/// name.
fn names_of(host: &str) -> Vec<String> {
    let mut names = vec![host.trim_end_matches('.').to_owned()];
    if host.eq_ignore_ascii_case("localhost")
        && let Ok(own) = nix::unistd::gethostname()
    {
        names.push(own.to_string_lossy().into_owned());
    }
    names
}

impl SslStream {
    /// The server's certificate in DER.
    pub(crate) fn certificate(&self) -> Option<Vec<u8>> {
        let Certificate { api, raw } = Certificate::of(self)?;
        // SAFETY: the certificate is alive. The first call only measures, and the second writes
        // that many bytes.
        unsafe {
            let size = (api.i2d_X509)(raw, ptr::null_mut());
            let mut bytes = vec![0; usize::try_from(size).ok()?];
            (api.i2d_X509)(raw, &mut bytes.as_mut_ptr());
            Some(bytes)
        }
    }
}

impl<'a> Certificate<'a> {
    fn of(stream: &'a SslStream) -> Option<Self> {
        let api = stream.ssl.api;
        // SAFETY: the stream is alive. A missing or empty chain gives a null pointer.
        let raw =
            unsafe { (api.OPENSSL_sk_value)((api.SSL_get_peer_cert_chain)(stream.ssl.raw), 0) };
        if raw.is_null() {
            return None;
        }
        Some(Self { api, raw })
    }

    /// Whether `host` is among the alternative names or, as OpenLDAP's library also allows, is the
    /// CN.
    fn names(&self, host: &str) -> bool {
        let Ok(host) = CString::new(host) else {
            return false;
        };
        let flags = X509_CHECK_FLAG_ALWAYS_CHECK_SUBJECT;
        // SAFETY: the certificate is alive, the host is a C string, and the matched name need not
        // be asked for.
        unsafe {
            (self.api.X509_check_ip_asc)(self.raw, host.as_ptr(), 0) == 1
                || (self.api.X509_check_host)(self.raw, host.as_ptr(), 0, flags, ptr::null_mut())
                    == 1
        }
    }

    /// The subject's or the issuer's name, for a message.
    fn name(&self, get: unsafe extern "C" fn(Object) -> Object) -> String {
        let mut line = [0 as c_char; 200];
        // SAFETY: the certificate is alive. The result is null, or `line` with a NUL within its
        // size.
        unsafe {
            let size = line.len() as c_int;
            library::text((self.api.X509_NAME_oneline)(
                get(self.raw),
                line.as_mut_ptr(),
                size,
            ))
        }
    }
}
