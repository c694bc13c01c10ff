//! Ed25519 keys, in the PEM files that OpenSSL also reads and writes.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use ring::rand::{SecureRandom, SystemRandom};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{PrivatePkcs8KeyDer, SubjectPublicKeyInfoDer};

/// The DER that precedes the 32 bytes of each kind of key (RFC 8410).
const PRIVATE_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
const PUBLIC_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

/// The text of a new pair of key files.
pub struct NewKey {
    pub private: String,
    pub public: String,
}

impl NewKey {
    pub fn generate() -> anyhow::Result<Self> {
        let mut seed = [0; 32];
        SystemRandom::new()
            .fill(&mut seed)
            .map_err(|_| anyhow!("the kernel gives no random bytes"))?;
        let pair = Ed25519KeyPair::from_seed_unchecked(&seed)
            .map_err(|error| anyhow!("making a key: {error}"))?;
        let pem = |kind: &str, prefix: &[u8], key: &[u8]| {
            let body = BASE64_STANDARD.encode([prefix, key].concat());
            format!("-----BEGIN {kind} KEY-----\n{body}\n-----END {kind} KEY-----\n")
        };
        let public = pem("PUBLIC", PUBLIC_PREFIX, pair.public_key().as_ref());
        Ok(Self {
            private: pem("PRIVATE", PRIVATE_PREFIX, &seed),
            public,
        })
    }
}

pub struct SigningKey(Ed25519KeyPair);

impl SigningKey {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let der = PrivatePkcs8KeyDer::from_pem_slice(&read(path, "signing_key_file")?).ok();
        let pair = der.and_then(|der| {
            Ed25519KeyPair::from_pkcs8_maybe_unchecked(der.secret_pkcs8_der()).ok()
        });
        let name = path.display();
        let pair = pair.with_context(|| {
            format!("signing_key_file {name} holds no Ed25519 private key; make one with `nsswarm keygen --out FILE`")
        })?;
        if path.metadata().is_ok_and(|file| file.mode() & 0o007 != 0) {
            tracing::warn!(
                "anybody can read {name}, and so forge accounts for the fleet; run chmod o= on it"
            );
        }
        Ok(Self(pair))
    }

    #[cfg(test)]
    pub(crate) fn from_seed(seed: [u8; 32]) -> Self {
        Self(Ed25519KeyPair::from_seed_unchecked(&seed).unwrap())
    }

    pub fn sign(&self, message: &[u8]) -> Vec<u8> {
        self.0.sign(message).as_ref().to_vec()
    }

    pub fn public(&self) -> TrustedKeys {
        TrustedKeys(vec![self.0.public_key().as_ref().to_vec()])
    }
}

#[derive(Clone)]
pub struct TrustedKeys(Vec<Vec<u8>>);

impl TrustedKeys {
    pub fn load(paths: &[PathBuf]) -> anyhow::Result<Self> {
        let mut keys = Vec::new();
        for path in paths {
            let (text, before) = (read(path, "public_key_files")?, keys.len());
            let found = SubjectPublicKeyInfoDer::pem_slice_iter(&text).map_while(Result::ok);
            keys.extend(found.filter_map(|der| Some(der.strip_prefix(PUBLIC_PREFIX)?.to_vec())));
            ensure!(
                keys.len() > before,
                "public_key_files: {} holds no Ed25519 public key; name the .pub file that `nsswarm keygen` wrote",
                path.display()
            );
        }
        Ok(Self(keys))
    }

    pub fn verify(&self, message: &[u8], signature: &[u8]) -> bool {
        let mut keys = self.0.iter().map(|it| UnparsedPublicKey::new(&ED25519, it));
        keys.any(|key| key.verify(message, signature).is_ok())
    }
}

fn read(path: &Path, setting: &str) -> anyhow::Result<Vec<u8>> {
    let bytes = std::fs::read(path).map_err(|error| {
        anyhow!(
            "{setting}: cannot read {}: {error}; put the key there, readable by the daemon's user",
            path.display()
        )
    })?;
    Ok(nsswarm_core::text::decode(&bytes))
}
