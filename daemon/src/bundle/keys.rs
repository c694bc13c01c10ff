//! Ed25519 keys, in the PEM files that OpenSSL also reads and writes. Each has its secrets in a
//! file beside it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use nsswarm_host::secret_file::{self, Secret};
use ring::rand::{SecureRandom, SystemRandom};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{PrivatePkcs8KeyDer, SubjectPublicKeyInfoDer};

use super::cipher::Cipher;
use super::secrets::Secrets;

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
        let seed = random_bytes()?;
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

/// The bytes of a new key or secret.
pub(crate) fn random_bytes() -> anyhow::Result<[u8; 32]> {
    let mut bytes = [0; 32];
    SystemRandom::new()
        .fill(&mut bytes)
        .map_err(|_| anyhow!("the kernel gives no random bytes"))?;
    Ok(bytes)
}

pub struct SigningKey {
    pair: Ed25519KeyPair,
    secret_file: PathBuf,
    secrets: Vec<Secret>,
}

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
        let secret_file = secret_file::beside_signing_key(path);
        Ok(Self {
            pair,
            secrets: secret_file::read(&secret_file)?,
            secret_file,
        })
    }

    #[cfg(test)]
    pub(crate) fn from_seed(seed: [u8; 32]) -> Self {
        Self {
            pair: Ed25519KeyPair::from_seed_unchecked(&seed).unwrap(),
            secret_file: PathBuf::new(),
            secrets: vec![seed],
        }
    }

    pub fn sign(&self, message: &[u8]) -> Vec<u8> {
        self.pair.sign(message).as_ref().to_vec()
    }

    /// How the bundles that it signs are stored.
    pub(crate) fn cipher(&self) -> Cipher {
        match self.secrets.first() {
            Some(&secret) => Cipher::Encrypted(secret),
            None => Cipher::Readable,
        }
    }

    pub(crate) fn secret_file(&self) -> &Path {
        &self.secret_file
    }

    pub fn public(&self) -> TrustedKeys {
        let secrets = Secrets::new(self.secret_file.clone(), Ok(self.secrets.clone()));
        TrustedKeys(vec![TrustedKey {
            public: self.pair.public_key().as_ref().to_vec(),
            secrets: Arc::new(secrets),
        }])
    }
}

#[derive(Clone)]
pub struct TrustedKeys(Vec<TrustedKey>);

#[derive(Clone)]
struct TrustedKey {
    public: Vec<u8>,
    secrets: Arc<Secrets>,
}

impl TrustedKeys {
    pub fn load(paths: &[PathBuf]) -> anyhow::Result<Self> {
        let mut keys = Vec::new();
        for path in paths {
            let (text, before) = (read(path, "public_key_files")?, keys.len());
            let found = SubjectPublicKeyInfoDer::pem_slice_iter(&text).map_while(Result::ok);
            let secret_file = secret_file::beside_public_key(path);
            let secrets = secret_file::read(&secret_file);
            let secrets = Arc::new(Secrets::new(secret_file, secrets));
            for der in found {
                if let Some(public) = der.strip_prefix(PUBLIC_PREFIX) {
                    let (public, secrets) = (public.to_vec(), Arc::clone(&secrets));
                    keys.push(TrustedKey { public, secrets });
                }
            }
            ensure!(
                keys.len() > before,
                "public_key_files: {} holds no Ed25519 public key; name the .pub file that `nsswarm keygen` wrote",
                path.display()
            );
        }
        Ok(Self(keys))
    }

    pub fn verify(&self, message: &[u8], signature: &[u8]) -> bool {
        self.secrets_of_signer(message, signature).is_some()
    }

    /// The secrets that go with the key which made `signature`. `None` if no trusted key did.
    pub(super) fn secrets_of_signer(&self, message: &[u8], signature: &[u8]) -> Option<&Secrets> {
        let signer = self.0.iter().find(|key| {
            let public = UnparsedPublicKey::new(&ED25519, &key.public);
            public.verify(message, signature).is_ok()
        })?;
        Some(&signer.secrets)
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
