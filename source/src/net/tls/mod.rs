//! TLS for LDAP and HTTPS.
//!
//! rustls is built in, and serves wherever the certificates follow today's rules for the web. Many directories have
//! older ones, which their clients accept: see [`Client`].

mod builtin;
pub mod openssl;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::anyhow;
use nsswarm_core::failure::Failure;
use parking_lot::Mutex;
use rustls::ClientConfig;
use tokio::net::TcpStream;

pub use self::builtin::{client, failure};
use super::stream::Stream;
use super::tcp::{QUICK_STEP, within};

const HANDSHAKE: &str = "the TLS handshake";

// The cures, which are the same whichever library found the fault.
const NAME_THE_AUTHORITY: &str =
    "set ca_file to the authority that signed the server's certificate";
const NAME_THE_SERVER: &str = "name the server as its certificate does";
const RENEW: &str = "check this node's clock, or renew the certificate";
const REISSUE: &str = "issue a new server certificate";
const IDENTIFY: &str = "if the server demands a client certificate, check client_cert_file";
const CHECK_THE_PORT: &str =
    "check that the port speaks TLS 1.2 or later; port 389 takes ldap:// and start_tls = true";

#[derive(Clone)]
pub struct Settings {
    /// A PEM file, or a folder of them. `None` stands for the system's authorities.
    pub ca_file: Option<PathBuf>,
    /// If this is false any certificate is accepted, and `ca_file` is not read.
    pub verify: bool,
    pub identity: Option<Identity>,
    /// Certificates are judged as if it were this much later.
    pub ahead: Duration,
}

/// The client's own certificate and key, in PEM.
#[derive(Clone)]
pub struct Identity {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

/// A TLS client that accepts the certificates that OpenLDAP's library accepts.
///
/// rustls refuses a self-signed server that is named as the authority, a name that is only in the CN, X.509 version 1
/// and the curve P-521, and cannot read OpenSSL's `TRUSTED CERTIFICATE` files. So where rustls fails, the system's
/// OpenSSL makes a second connection with the same settings, and its verdict stands.
pub struct Client {
    settings: Settings,
    /// `None` if rustls cannot use the files that the settings name.
    rustls: Option<Arc<ClientConfig>>,
    openssl: OnceLock<openssl::Context>,
    /// The hosts that only OpenSSL has accepted. They are spared the first connection from then on.
    openssl_hosts: Mutex<HashSet<String>>,
}

impl Client {
    /// Reads the files, and fails if neither library can use them.
    pub fn new(settings: Settings) -> anyhow::Result<Self> {
        let mut client = Self {
            settings,
            rustls: None,
            openssl: OnceLock::new(),
            openssl_hosts: Mutex::default(),
        };
        match builtin::configure(&client.settings) {
            Ok(config) => client.rustls = Some(Arc::new(config)),
            Err(error) => {
                if let Err(cause) = client.openssl() {
                    return Err(anyhow!("{error:#} ({cause})"));
                }
            }
        }
        Ok(client)
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    fn openssl(&self) -> Result<&openssl::Context, String> {
        if let Some(context) = self.openssl.get() {
            return Ok(context);
        }
        let context = openssl::Context::new(&self.settings)?;
        Ok(self.openssl.get_or_init(|| context))
    }

    /// Shakes hands with `host`. `dial` makes a connection that is ready for that, and may be called twice.
    pub(super) async fn connect<F>(
        &self,
        host: &str,
        dial: impl Fn() -> F,
    ) -> Result<Stream, Failure>
    where
        F: Future<Output = Result<TcpStream, Failure>>,
    {
        let mut refusal = Failure::rejected("TLS failed");
        let needs_openssl = self.openssl_hosts.lock().contains(host);
        if let Some(config) = &self.rustls
            && !needs_openssl
        {
            let handshake = builtin::connect(config.clone(), host, dial().await?);
            match within(QUICK_STEP, HANDSHAKE, handshake).await? {
                Ok(stream) => return Ok(stream),
                Err(failure) => refusal = failure,
            }
        }
        let context = match self.openssl() {
            Ok(context) => context,
            Err(cause) => {
                refusal.message += &format!(" (older kinds of certificate need OpenSSL: {cause})");
                return Err(refusal);
            }
        };
        let handshake = context.connect(host, dial().await?);
        let session = within(QUICK_STEP, HANDSHAKE, handshake).await??;
        self.openssl_hosts.lock().insert(host.to_owned());
        Ok(Stream::OpenSsl(session))
    }
}
