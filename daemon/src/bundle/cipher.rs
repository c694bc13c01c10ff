//! Encrypts a bundle's files and the lines of its manifest.
//!
//! The cipher is ChaCha20-Poly1305. Its nonce is a keyed hash of the content, so equal content
//! gives an equal file on every head and at every time, and nobody without the secret can test a
//! guess at it.

use std::fmt;

use nsswarm_core::Failure;
use nsswarm_host::secret_file::Secret;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

/// BLAKE3 derives one key for each purpose from the secret.
const FOR_THE_CIPHER: &str = "nsswarm bundle 2 cipher";
const FOR_THE_NONCE: &str = "nsswarm bundle 2 nonce";

/// How one bundle is stored.
#[derive(Clone, Copy, PartialEq)]
pub enum Cipher {
    /// The head's key has no secret.
    Readable,
    Encrypted(Secret),
}

impl Cipher {
    /// What is stored for `content`: its ciphertext, the tag and the nonce.
    pub fn seal(&self, mut content: Vec<u8>) -> Vec<u8> {
        let Self::Encrypted(secret) = self else {
            return content;
        };
        let mut nonce = [0; NONCE_LEN];
        let hash = blake3::keyed_hash(&blake3::derive_key(FOR_THE_NONCE, secret), &content);
        nonce.copy_from_slice(&hash.as_bytes()[..NONCE_LEN]);
        let unique = Nonce::assume_unique_for_key(nonce);
        let tag = key(secret).seal_in_place_separate_tag(unique, Aad::empty(), &mut content);
        let tag = tag.expect("the cipher takes up to 256 GiB");
        let trailer = [tag.as_ref(), &nonce].concat();
        content.reserve_exact(trailer.len());
        content.extend(trailer);
        content
    }

    /// The content of `stored`, if this cipher sealed it.
    pub fn open(&self, mut stored: Vec<u8>) -> Option<Vec<u8>> {
        let Self::Encrypted(secret) = self else {
            return Some(stored);
        };
        let (sealed, nonce) = stored.split_last_chunk_mut()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let opened = key(secret).open_in_place(nonce, Aad::empty(), sealed);
        let size = opened.ok()?.len();
        stored.truncate(size);
        Some(stored)
    }

    /// As `open`, for the file `name` of a bundle whose manifest this cipher opened.
    pub(super) fn open_file(&self, name: &str, stored: Vec<u8>) -> Result<Vec<u8>, Failure> {
        self.open(stored).ok_or_else(|| {
            Failure::rejected(format!(
                "{name} is not encrypted as its manifest is; remove it on the head and run \
                 `nsswarm refresh` there"
            ))
        })
    }
}

fn key(secret: &Secret) -> LessSafeKey {
    let key = blake3::derive_key(FOR_THE_CIPHER, secret);
    LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, &key).expect("the key has 32 bytes"))
}

/// It leaves the secret out.
impl fmt::Debug for Cipher {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Readable => "Readable",
            Self::Encrypted(_) => "Encrypted",
        })
    }
}
