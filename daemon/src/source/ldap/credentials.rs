//! The files that a connection needs: the bind password, the authorities and the client's key.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};

use crate::source::tls;
use crate::{config, text};

pub struct Credentials {
    /// The DN and the password.
    pub bind: Option<(String, String)>,
    /// `None` if no server is reached over TLS.
    pub tls: Option<Arc<ClientConfig>>,
}

impl Credentials {
    pub fn load(config: &config::Ldap, encrypted: bool) -> anyhow::Result<Self> {
        let password = config.bind_password_file.as_deref().map(password).transpose()?;
        let tls = encrypted.then(|| tls_settings(config)).transpose()?.map(Arc::new);
        ensure!(
            encrypted || config.client_cert_file.is_none(),
            "client_cert_file has no effect without TLS; use ldaps:// or set start_tls = true"
        );
        Ok(Self { bind: config.bind_dn.clone().zip(password), tls })
    }
}

fn read(key: &str, path: &Path) -> anyhow::Result<Vec<u8>> {
    let shown = path.display();
    std::fs::read(path).map_err(|error| anyhow!("cannot read {key} {shown}: {error}; check its path, owner and mode"))
}

fn password(path: &Path) -> anyhow::Result<String> {
    let (bytes, shown) = (read("bind_password_file", path)?, path.display());
    let text = String::from_utf8(text::unmarked(&bytes).into_owned()).ok();
    let text = text.with_context(|| format!("bind_password_file {shown} is not UTF-8; save it as that"))?;
    let password = text.trim_end_matches(['\r', '\n']);
    ensure!(
        !password.is_empty(),
        "bind_password_file {shown} is empty, and a server takes an empty password for an anonymous bind; \
         put the password in it, or remove bind_dn"
    );
    Ok(password.to_owned())
}

fn tls_settings(config: &config::Ldap) -> anyhow::Result<ClientConfig> {
    let builder = tls::client(config.ca_file.as_deref())?;
    let mut settings = match config.client_cert_file.as_deref().zip(config.client_key_file.as_deref()) {
        None => builder.with_no_client_auth(),
        Some((cert_file, key_file)) => {
            let chain: Vec<_> =
                CertificateDer::pem_slice_iter(&read("client_cert_file", cert_file)?).flatten().collect();
            let key = PrivateKeyDer::from_pem_slice(&read("client_key_file", key_file)?).ok();
            let (cert_file, key_file) = (cert_file.display(), key_file.display());
            ensure!(!chain.is_empty(), "client_cert_file {cert_file} holds no certificate; name a PEM file");
            let key = key.with_context(|| {
                format!("client_key_file {key_file} holds no usable key; name a PEM file with no passphrase")
            })?;
            builder.with_client_auth_cert(chain, key).map_err(|error| {
                anyhow!("client_key_file {key_file} cannot be used with {cert_file}: {error}; name a matching pair")
            })?
        }
    };
    if !config.verify_certificate {
        tracing::warn!(
            "verify_certificate = false: whoever can intercept the connection can read the bind password and invent \
             accounts; set ca_file instead"
        );
        let algorithms = settings.crypto_provider().signature_verification_algorithms;
        settings.dangerous().set_certificate_verifier(Arc::new(AnyCertificate(algorithms)));
    }
    Ok(settings)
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
