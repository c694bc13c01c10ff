//! TLS through rustls, for a host that has no OpenSSL.

use std::path::PathBuf;
use std::sync::Arc;

use nsswarm_core::Failure;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use rustls_native_certs::{load_certs_from_paths, load_native_certs};
use tokio::net::TcpStream;

use super::{Session, Settings};
use crate::net::{read_file, tcp};

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but cross-builds for glibc 2.17"
)]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub(super) fn configure(settings: &Settings) -> anyhow::Result<Arc<ClientConfig>> {
    let provider = provider();
    let algorithms = provider.signature_verification_algorithms;
    let builder = ClientConfig::builder_with_details(provider, Arc::new(settings.clone()))
        .with_safe_default_protocol_versions()?;
    let builder = if settings.verify {
        builder.with_root_certificates(authorities(&settings.ca_file)?)
    } else {
        let unchecked = builder.dangerous();
        unchecked.with_custom_certificate_verifier(Arc::new(AnyCertificate(algorithms)))
    };
    let Some(identity) = &settings.identity else {
        return Ok(Arc::new(builder.with_no_client_auth()));
    };
    let chain = read_file("client_cert_file", &identity.cert_file)?;
    let chain = Vec::from_iter(CertificateDer::pem_slice_iter(&chain).flatten());
    let key = read_file("client_key_file", &identity.key_file)?;
    let key = PrivateKeyDer::from_pem_slice(&key).map_err(|_| identity.no_key())?;
    let config = builder.with_client_auth_cert(chain, key);
    Ok(Arc::new(config.map_err(|error| identity.mismatch(error))?))
}

/// The authorities in these PEM files and folders, or else the system's.
fn authorities(paths: &[PathBuf]) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    if paths.is_empty() {
        roots.add_parsable_certificates(load_native_certs().certs);
    }
    super::trust_each(paths, |path| {
        let found = if path.is_dir() {
            load_certs_from_paths(None, Some(path))
        } else {
            load_certs_from_paths(Some(path), None)
        };
        let (added, _) = roots.add_parsable_certificates(found.certs);
        Ok(added > 0)
    })?;
    Ok(roots)
}

pub(crate) async fn connect(
    config: Arc<ClientConfig>,
    host: &str,
    socket: TcpStream,
) -> Result<Session, Failure> {
    let Ok(name) = ServerName::try_from(host.to_owned()) else {
        let fault = format!("{host} is no DNS name");
        return Err(super::refused(fault, super::NAME_THE_SERVER));
    };
    let handshake = tokio_rustls::TlsConnector::from(config).connect(name, socket);
    let stream = handshake.await.map_err(tcp::failure)?;
    let chain = stream.get_ref().1.peer_certificates().unwrap_or_default();
    Ok(Session {
        certificate: chain.first().map(|certificate| certificate.to_vec()),
        stream: Box::new(stream),
    })
}

/// An error of rustls, with its cure.
pub(crate) fn failure(error: &rustls::Error) -> Failure {
    use CertificateError::*;
    let cure = match error {
        rustls::Error::InvalidCertificate(fault) => match fault {
            UnknownIssuer | BadSignature => super::NAME_THE_AUTHORITY,
            NotValidForName | NotValidForNameContext { .. } => super::NAME_THE_SERVER,
            Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => {
                super::RENEW
            }
            _ => "issue a new server certificate, or install OpenSSL, which accepts older kinds",
        },
        rustls::Error::AlertReceived(_) => super::IDENTIFY,
        _ => super::CHECK_THE_PORT,
    };
    super::refused(error, cure)
}

impl rustls::time_provider::TimeProvider for Settings {
    fn current_time(&self) -> Option<UnixTime> {
        Some(self.time())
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

    // A signature by an unchecked key proves nothing, and checking it would refuse the X.509
    // version 1 certificates that are a common reason for this setting.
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
