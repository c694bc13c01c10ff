//! The passwords that `sss_obfuscate` writes. Each holds its own key, so it hides nothing from a
//! reader of the file.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockModeDecrypt, KeyIvInit};

/// The number of the only method, which is AES-256 in CBC mode.
const METHOD: &[u8] = &[0, 0];
const END: &[u8] = &[0, 1, 2, 3];

/// The password in `text`, which is base64 of the method, a length, the key, the first vector, the
/// secret and an end mark.
pub(crate) fn reveal(text: &[u8]) -> Option<Vec<u8>> {
    let bytes = BASE64_STANDARD.decode(text).ok()?;
    let rest = bytes.strip_prefix(METHOD)?.strip_suffix(END)?;
    let (_length, rest) = rest.split_first_chunk::<2>()?;
    let (key, rest) = rest.split_first_chunk::<32>()?;
    let (vector, secret) = rest.split_first_chunk::<16>()?;
    let cipher = cbc::Decryptor::<aes::Aes256>::new(key.into(), vector.into());
    let mut secret = secret.to_vec();
    let plain = cipher.decrypt_padded::<Pkcs7>(&mut secret).ok()?;
    Some(plain.strip_suffix(b"\0").unwrap_or(plain).to_vec())
}
