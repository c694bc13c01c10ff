//! TLS for LDAP and HTTPS.
//!
//! A host has one verifier, and its verdict is final. That is the system's OpenSSL, so that the
//! host's crypto policy holds. The built-in rustls serves only where no OpenSSL loads.

mod builtin;
mod openssl;
#[cfg(test)]
mod tests;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use nsswarm_core::{Failure, config};
use rustls::pki_types::UnixTime;
use tokio::net::TcpStream;

use super::tcp::{QUICK_STEP, Stream, within};

// The cures, which are the same whichever library found the fault.
const NAME_THE_AUTHORITY: &str =
    "set ca_file to the authority that signed the server's certificate";
const NAME_THE_SERVER: &str = "name the server as its certificate does";
const RENEW: &str = "check this node's clock, or renew the certificate";
const REISSUE: &str = "issue a new server certificate that this host's crypto policy allows";
const IDENTIFY: &str = "if the server demands a client certificate, check client_cert_file";
const CHECK_THE_PORT: &str = "check that the port speaks TLS 1.2 or later, in a way that this \
    host's crypto policy allows; port 389 takes ldap:// and start_tls = true";

#[derive(Clone, Debug)]
struct Settings {
    /// PEM files and folders of them. None stands for the system's authorities.
    ca_file: Vec<PathBuf>,
    /// If this is false any certificate is accepted, and `ca_file` is not read.
    verify: bool,
    identity: Option<Identity>,
    /// Certificates are judged as if it were this much later.
    ahead: Duration,
}

/// The client's own certificate and key, in PEM.
#[derive(Clone, Debug)]
struct Identity {
    cert_file: PathBuf,
    key_file: PathBuf,
}

/// A connection after its handshake.
pub struct Session {
    pub stream: Stream,
    /// The server's certificate, in DER.
    pub(super) certificate: Option<Vec<u8>>,
}

pub struct Client {
    settings: Settings,
    library: Library,
}

enum Library {
    OpenSsl(openssl::Context),
    Rustls(Arc<rustls::ClientConfig>),
}

impl Client {
    /// A client that trusts the authorities in `ca_file`, or else the system's.
    pub fn trusting(ca_file: Option<&Path>) -> anyhow::Result<Self> {
        Self::new(Settings {
            ca_file: Vec::from_iter(ca_file.map(Path::to_owned)),
            verify: true,
            identity: None,
            ahead: Duration::ZERO,
        })
    }

    /// The client for the LDAP servers of `config`.
    pub(super) fn for_ldap(config: &config::Ldap) -> anyhow::Result<Self> {
        if !config.verify_certificate {
            tracing::warn!(
                "verify_certificate = false: whoever can intercept the connection can read the bind password and invent \
                 accounts; set ca_file instead"
            );
        }
        let cert_file = config.client_cert_file.clone();
        let files = cert_file.zip(config.client_key_file.clone());
        Self::new(Settings {
            ca_file: config.ca_file.clone(),
            verify: config.verify_certificate,
            identity: files.map(|(cert_file, key_file)| Identity {
                cert_file,
                key_file,
            }),
            ahead: Duration::ZERO,
        })
    }

    /// Reads the files that the settings name.
    fn new(settings: Settings) -> anyhow::Result<Self> {
        let library = if openssl::is_available() {
            Library::OpenSsl(openssl::Context::new(&settings)?)
        } else {
            Library::Rustls(builtin::configure(&settings)?)
        };
        Ok(Self { settings, library })
    }

    /// The same client, but judging certificates as if it were later by `ahead`.
    pub(super) fn later_by(&self, ahead: Duration) -> anyhow::Result<Self> {
        let settings = self.settings.clone();
        Self::new(Settings { ahead, ..settings })
    }

    /// Shakes hands with `host`, and verifies its certificate.
    pub async fn connect(&self, host: &str, socket: TcpStream) -> Result<Session, Failure> {
        let handshake = async {
            match &self.library {
                Library::OpenSsl(context) => context.connect(host, socket).await,
                Library::Rustls(config) => builtin::connect(config.clone(), host, socket).await,
            }
        };
        within(QUICK_STEP, "the TLS handshake", handshake).await?
    }
}

/// The cause and the cure, if `error` is what a session of either library wraps in an I/O error.
pub fn explain(error: &(dyn Error + 'static)) -> Option<Failure> {
    match error.downcast_ref() {
        Some(error) => Some(builtin::failure(error)),
        None => error.downcast_ref().cloned(),
    }
}

fn refused(fault: impl std::fmt::Display, cure: &str) -> Failure {
    Failure::rejected(format!("TLS failed: {fault}; {cure}"))
}

/// Calls `trust` for each of `paths`. It says whether the path gave a certificate. Only a folder
/// may give none, and only if another path gives one.
fn trust_each(
    paths: &[PathBuf],
    mut trust: impl FnMut(&Path) -> anyhow::Result<bool>,
) -> anyhow::Result<()> {
    let mut trusts_any = false;
    for path in paths {
        if trust(path)? {
            trusts_any = true;
        } else if path.read_dir().is_err() {
            return Err(no_authorities(path));
        }
    }
    match paths.first() {
        Some(path) if !trusts_any => Err(no_authorities(path)),
        _ => Ok(()),
    }
}

fn no_authorities(ca_file: &Path) -> anyhow::Error {
    let cause = match std::fs::File::open(ca_file) {
        Ok(_) => String::new(),
        Err(error) => format!(" ({error})"),
    };
    let shown = ca_file.display();
    anyhow!("ca_file {shown} yields no certificate{cause}; name a readable PEM file")
}

impl Settings {
    /// The time at which certificates are judged.
    fn time(&self) -> UnixTime {
        UnixTime::since_unix_epoch(Duration::from_secs(UnixTime::now().as_secs()) + self.ahead)
    }
}

impl Identity {
    fn no_key(&self) -> anyhow::Error {
        let shown = self.key_file.display();
        anyhow!("client_key_file {shown} holds no usable key; name a PEM file with no passphrase")
    }

    fn mismatch(&self, cause: impl std::fmt::Display) -> anyhow::Error {
        let (key, cert) = (self.key_file.display(), self.cert_file.display());
        anyhow!("client_key_file {key} cannot be used with {cert}: {cause}; name a matching pair")
    }
}
