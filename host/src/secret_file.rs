//! The file of the secrets that encrypt bundles. It has one secret to a line, in base64. A head
//! encrypts with the first, and a node tries them all.

use std::fs;
use std::io::ErrorKind::NotFound;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::account;

pub type Secret = [u8; 32];

const EXTENSION: &str = "secret";
const HEADING: &str =
    "# Secrets for nsswarm's bundles. A head encrypts with the first, and a node tries them all.\n";

/// Where a head has the file: `fleet.key.secret` for `fleet.key`.
pub fn beside_signing_key(key: &Path) -> PathBuf {
    key.with_added_extension(EXTENSION)
}

/// Where a node has the file: `fleet.key.secret` for `fleet.key.pub`.
pub fn beside_public_key(key: &Path) -> PathBuf {
    if key.extension().is_some_and(|extension| extension == "pub") {
        key.with_extension(EXTENSION)
    } else {
        key.with_added_extension(EXTENSION)
    }
}

/// The secrets in a file. There are none only if nothing has that name, not even a dangling link.
pub fn read(path: &Path) -> anyhow::Result<Vec<Secret>> {
    let name = path.display();
    let group = account::NAME;
    match fs::read(path) {
        Ok(bytes) => parse(&bytes).map_err(|fault| {
            anyhow!("{name} {fault}; copy the file that `nsswarm keygen` wrote there again")
        }),
        Err(error) if error.kind() == NotFound && !path.is_symlink() => Ok(Vec::new()),
        Err(error) => {
            bail!("cannot read {name}: {error}; make it a file of root:{group}, with mode 0640")
        }
    }
}

/// An error continues a sentence about the file, and quotes nothing from it.
fn parse(bytes: &[u8]) -> anyhow::Result<Vec<Secret>> {
    let text = nsswarm_core::text::decode(bytes);
    let mut secrets = Vec::new();
    for (number, line) in (1..).zip(String::from_utf8_lossy(&text).lines()) {
        // Files that were joined have a byte-order mark in the middle.
        let line = line.trim_start_matches('\u{feff}');
        let line = line.split('#').next().unwrap_or_default().trim();
        if line.is_empty() {
            continue;
        }
        let bytes = BASE64_STANDARD.decode(line).unwrap_or_default();
        let secret = Secret::try_from(bytes).ok();
        secrets.push(secret.with_context(|| {
            format!("has a line {number} that is no secret, which is 44 characters of base64")
        })?);
    }
    ensure!(!secrets.is_empty(), "holds no secret");
    Ok(secrets)
}

/// The content of a file with these secrets.
pub fn text(secrets: &[Secret]) -> String {
    let mut text = HEADING.to_owned();
    for secret in secrets {
        text += &(BASE64_STANDARD.encode(secret) + "\n");
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRETS: [Secret; 2] = [[1; 32], [2; 32]];

    #[test]
    fn a_file_means_the_same_however_an_editor_saved_it() {
        let plain = text(&SECRETS);
        let marked = format!("\u{feff}{plain}");
        let utf_16 = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let joined = SECRETS.map(|secret| format!("\u{feff}{}", text(&[secret])));
        for saved in [
            plain.trim_end().into(),
            plain.replace('\n', "\r").into_bytes(),
            plain.replace('\n', " \t\n\n  ").into_bytes(),
            plain.replace("=\n", "= # since May\n").into_bytes(),
            marked.replace('\n', "\r\n").into_bytes(),
            joined.concat().into_bytes(),
            utf_16,
        ] {
            assert_eq!(parse(&saved).unwrap(), SECRETS);
        }
    }

    #[test]
    fn only_a_file_that_is_not_there_counts_as_having_no_secret() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("k.secret");
        let fault = || read(&path).unwrap_err().to_string();
        assert!(read(&path).unwrap().is_empty());
        std::os::unix::fs::symlink("elsewhere", &path).unwrap();
        assert!(fault().starts_with("cannot read"));
        fs::write(&path, HEADING).unwrap();
        assert!(fault().contains("k.secret holds no secret"));
        fs::write(&path, text(&SECRETS).replace("AgI=", "")).unwrap();
        assert!(fault().contains("k.secret has a line 3") && !fault().contains("AgIC"));
    }

    #[test]
    fn a_head_and_a_node_look_for_the_same_name() {
        let name = Path::new("/a.b/fleet.key.secret");
        assert_eq!(beside_signing_key("/a.b/fleet.key".as_ref()), name);
        assert_eq!(beside_public_key("/a.b/fleet.key.pub".as_ref()), name);
        assert_eq!(beside_public_key("/a.b/fleet.key".as_ref()), name);
    }
}
