//! TLS through rustls.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use nsswarm_core::failure::Failure;
use rustls::client::WantsClientCert;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore,
    SignatureScheme, WantsVerifier,
};
use tokio::net::TcpStream;

use super::{Identity, Settings};
use crate::net::stream::{self, Stream};

type Builder<Stage> = ConfigBuilder<ClientConfig, Stage>;

/// A client that trusts the authorities in `ca_file`, a PEM file or a folder of them, or else the system's.
pub fn client(ca_file: Option<&Path>) -> anyhow::Result<Builder<WantsClientCert>> {
    let found = match ca_file {
        Some(folder) if folder.is_dir() => {
            rustls_native_certs::load_certs_from_paths(None, Some(folder))
        }
        Some(file) => rustls_native_certs::load_certs_from_paths(Some(file), None),
        None => rustls_native_certs::load_native_certs(),
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    if let Some(path) = ca_file
        && roots.is_empty()
    {
        let cause = match found.errors.first() {
            Some(error) => format!(" ({error})"),
            None => String::new(),
        };
        let path = path.display();
        bail!("ca_file {path} yields no certificate{cause}; name a readable PEM file");
    }
    Ok(builder()?.with_root_certificates(roots))
}

fn builder() -> anyhow::Result<Builder<WantsVerifier>> {
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but cross-builds for glibc 2.17"
    )]
    let builder =
        ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    builder
        .with_safe_default_protocol_versions()
        .context("setting up TLS")
}

pub fn configure(settings: &Settings) -> anyhow::Result<ClientConfig> {
    let builder = if settings.verify {
        client(settings.ca_file.as_deref())?
    } else {
        let builder = builder()?;
        let algorithms = builder.crypto_provider().signature_verification_algorithms;
        builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(AnyCertificate(algorithms)))
    };
    let mut config = match &settings.identity {
        Some(identity) => identify(builder, identity)?,
        None => builder.with_no_client_auth(),
    };
    config.time_provider = Arc::new(Ahead(settings.ahead));
    Ok(config)
}

fn identify(
    builder: Builder<WantsClientCert>,
    identity: &Identity,
) -> anyhow::Result<ClientConfig> {
    let cert_file = identity.cert_file.display();
    let key_file = identity.key_file.display();
    let chain = read("client_cert_file", &identity.cert_file)?;
    let chain = Vec::from_iter(CertificateDer::pem_slice_iter(&chain).flatten());
    ensure!(
        !chain.is_empty(),
        "client_cert_file {cert_file} holds no certificate; name a PEM file"
    );
    let key = read("client_key_file", &identity.key_file)?;
    let Ok(key) = PrivateKeyDer::from_pem_slice(&key) else {
        bail!("client_key_file {key_file} holds no usable key; name a PEM file with no passphrase");
    };
    builder.with_client_auth_cert(chain, key).map_err(|error| {
        anyhow!("client_key_file {key_file} cannot be used with {cert_file}: {error}; name a matching pair")
    })
}

fn read(key: &str, path: &Path) -> anyhow::Result<Vec<u8>> {
    let shown = path.display();
    std::fs::read(path).map_err(|error| {
        anyhow!("cannot read {key} {shown}: {error}; check its path, owner and mode")
    })
}

pub async fn connect(
    config: Arc<ClientConfig>,
    host: &str,
    socket: TcpStream,
) -> Result<Stream, Failure> {
    let Ok(name) = ServerName::try_from(host.to_owned()) else {
        let cure = super::NAME_THE_SERVER;
        return Err(Failure::rejected(format!(
            "TLS failed: {host} is no DNS name; {cure}"
        )));
    };
    let handshake = tokio_rustls::TlsConnector::from(config).connect(name, socket);
    let session = handshake.await.map_err(stream::failure)?;
    Ok(Stream::Rustls(Box::new(session)))
}

/// An error of rustls, with its cure.
pub fn failure(error: &rustls::Error) -> Failure {
    use CertificateError::*;
    let cure = match error {
        rustls::Error::InvalidCertificate(fault) => match fault {
            UnknownIssuer | BadSignature => super::NAME_THE_AUTHORITY,
            NotValidForName | NotValidForNameContext { .. } => super::NAME_THE_SERVER,
            Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => {
                super::RENEW
            }
            _ => super::REISSUE,
        },
        rustls::Error::AlertReceived(_) => super::IDENTIFY,
        _ => super::CHECK_THE_PORT,
    };
    Failure::rejected(format!("TLS failed: {error}; {cure}"))
}

/// A clock that runs this much ahead.
#[derive(Debug)]
struct Ahead(Duration);

impl rustls::time_provider::TimeProvider for Ahead {
    fn current_time(&self) -> Option<UnixTime> {
        let now = Duration::from_secs(UnixTime::now().as_secs());
        Some(UnixTime::since_unix_epoch(now + self.0))
    }
}

/// For `verify_certificate = false`.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    // A signature by an unchecked key proves nothing, and checking it would refuse the X.509 version 1 certificates
    // that are a common reason for this setting.
    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
