//! TLS through the system's OpenSSL, which is loaded when it is first needed.

#![allow(unsafe_code)]

mod api;
mod certificate;
mod stream;

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, ptr};

use anyhow::{bail, ensure};
use nsswarm_core::Failure;
use tokio::net::TcpStream;

pub(crate) use self::api::is_available;
use self::api::*;
use self::certificate::Certificate;
use self::stream::SslStream;
use super::{Identity, Session, Settings};
use crate::net::{library::Object, read_file};

/// The authorities, and the client's own certificate and key.
pub(crate) struct Context {
    raw: Object,
    verify: bool,
}

// SAFETY: an SSL_CTX is tied to no thread.
unsafe impl Send for Context {}
// SAFETY: once an SSL_CTX is set up, OpenSSL lets any number of threads make sessions from it.
unsafe impl Sync for Context {}

impl Context {
    pub(super) fn new(settings: &Settings) -> anyhow::Result<Self> {
        // SAFETY: the method is a static object of OpenSSL's.
        let raw = unsafe { SSL_CTX_new(TLS_client_method()) };
        if raw.is_null() {
            let cause = take_error();
            bail!("OpenSSL cannot be set up: {cause}; check the host's openssl.cnf");
        }
        let verify = settings.verify;
        let mut context = Self { raw, verify };
        context.set_rules(settings);
        if verify {
            context.trust(&settings.ca_file)?;
        }
        if let Some(identity) = &settings.identity {
            context.identify(identity)?;
        }
        Ok(context)
    }

    fn set_rules(&mut self, settings: &Settings) {
        let none = ptr::null_mut();
        // SAFETY: the context is alive and not yet shared, the parameters are its own, and no
        // control reads the pointer.
        unsafe {
            let control = |command, value| SSL_CTX_ctrl(self.raw, command, value, none);
            // The system's policy may ask for more than TLS 1.2, and is then left alone.
            if control(SSL_CTRL_GET_MIN_PROTO_VERSION, 0) < TLS1_2_VERSION {
                control(SSL_CTRL_SET_MIN_PROTO_VERSION, TLS1_2_VERSION);
            }
            // `poll_write` may write a part, and may be retried with the bytes in another place.
            let mode = SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER;
            control(SSL_CTRL_MODE, mode);
            let rules = SSL_CTX_get0_param(self.raw);
            // Whatever is in ca_file is trusted, even if it is not a root.
            X509_VERIFY_PARAM_set_flags(rules, X509_V_FLAG_PARTIAL_CHAIN);
            // The CN counts as a name, so an authority's constraints on names must hold for it too.
            X509_VERIFY_PARAM_set_hostflags(rules, X509_CHECK_FLAG_ALWAYS_CHECK_SUBJECT);
            if !settings.ahead.is_zero() {
                let seconds = settings.time().as_secs();
                X509_VERIFY_PARAM_set_time(rules, seconds as libc::time_t);
            }
        }
    }

    fn trust(&mut self, paths: &[PathBuf]) -> anyhow::Result<()> {
        if paths.is_empty() {
            // SAFETY: the context is alive and not yet shared.
            unsafe { SSL_CTX_set_default_verify_paths(self.raw) };
        }
        super::trust_each(paths, |path| self.load_authorities(path))
    }

    /// Says whether the file or folder held any.
    fn load_authorities(&mut self, path: &Path) -> anyhow::Result<bool> {
        // OpenSSL's own way to read a folder finds only files that are named for their hash.
        let files = match fs::read_dir(path) {
            Ok(folder) => folder.flatten().map(|entry| entry.path()).collect(),
            Err(_) => vec![path.to_owned()],
        };
        let mut trusts_any = false;
        for file in files {
            let file = c_path(&file)?;
            // SAFETY: the context is alive and not yet shared, the file is a C string, and the
            // folder may be null.
            let status =
                unsafe { SSL_CTX_load_verify_locations(self.raw, file.as_ptr(), ptr::null()) };
            trusts_any |= status == 1;
        }
        take_error();
        Ok(trusts_any)
    }

    fn identify(&mut self, identity: &Identity) -> anyhow::Result<()> {
        // OpenSSL's own words for a file that it cannot read name neither the file nor the cause.
        read_file("client_cert_file", &identity.cert_file)?;
        read_file("client_key_file", &identity.key_file)?;
        let cert_file = c_path(&identity.cert_file)?;
        let key_file = c_path(&identity.key_file)?;
        // SAFETY: the context is alive and not yet shared, and the rest are C strings. The one
        // that it keeps is static.
        unsafe {
            // With no passphrase at all, OpenSSL would ask for one on the terminal.
            SSL_CTX_set_default_passwd_cb_userdata(self.raw, c"".as_ptr());
            let key = SSL_CTX_use_PrivateKey_file(self.raw, key_file.as_ptr(), SSL_FILETYPE_PEM);
            let chain = SSL_CTX_use_certificate_chain_file(self.raw, cert_file.as_ptr());
            let is_pair = chain == 1 && SSL_CTX_check_private_key(self.raw) == 1;
            let cause = take_error();
            ensure!(key == 1, identity.no_key());
            ensure!(is_pair, identity.mismatch(cause));
        }
        Ok(())
    }

    /// Shakes hands with `host`. The certificate is judged after that, and before anything is sent.
    pub(crate) async fn connect(&self, host: &str, socket: TcpStream) -> Result<Session, Failure> {
        let mut stream = SslStream::new(self, host, socket)?;
        stream.shake_hands().await?;
        let certificate = Certificate::of(&stream);
        if self.verify {
            let missing = || super::refused("the server shows no certificate", super::REISSUE);
            certificate.ok_or_else(missing)?.verify(host)?;
        }
        Ok(Session {
            certificate: certificate.and_then(Certificate::to_der),
            stream: Box::new(stream),
        })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this gives up our own reference. Each session has another.
        unsafe { SSL_CTX_free(self.raw) }
    }
}

fn c_path(path: &Path) -> anyhow::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}
