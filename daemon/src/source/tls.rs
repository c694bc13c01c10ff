//! TLS settings for LDAP and HTTPS.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use rustls::client::WantsClientCert;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore};

/// A client that trusts the authorities in `ca_file`, a PEM file or a folder of them, or else the system's.
pub fn client(ca_file: Option<&Path>) -> anyhow::Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    let found = match ca_file {
        Some(folder) if folder.is_dir() => rustls_native_certs::load_certs_from_paths(None, Some(folder)),
        Some(file) => rustls_native_certs::load_certs_from_paths(Some(file), None),
        None => rustls_native_certs::load_native_certs(),
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    if let Some(path) = ca_file {
        let cause = found.errors.first().map(|error| format!(" ({error})")).unwrap_or_default();
        ensure!(!roots.is_empty(), "ca_file {} yields no certificate{cause}; name a readable PEM file", path.display());
    }
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but cross-builds for glibc 2.17")]
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    Ok(builder.with_safe_default_protocol_versions().context("setting up TLS")?.with_root_certificates(roots))
}
