//! Copies the certificates and keys that the old tool reads as root, and the daemon could not.

use std::fs;
use std::io::ErrorKind::NotFound;
use std::path::{Path, PathBuf};

use super::{NewConfig, Note};
use crate::{daemon_files, files};

const AUTHORITIES: &str = "source.ca_file";

/// A file to write beside the configuration, which now names it.
pub struct TlsFile {
    pub path: PathBuf,
    pub content: Vec<u8>,
    pub is_secret: bool,
}

impl NewConfig {
    /// Points the configuration at copies in `folder` of the files that the daemon cannot read.
    /// Their names begin with `stem`.
    pub(super) fn copy_tls_files(&mut self, folder: &Path, stem: &str) -> Vec<TlsFile> {
        let path = |kind| folder.join(format!("{stem}-{kind}.pem"));
        let mut copies = Vec::from_iter(self.copy_authorities(path("ca")));
        for (key, kind) in [
            ("source.client_cert_file", "cert"),
            ("source.client_key_file", "key"),
        ] {
            copies.extend(self.copy_secret(key, path(kind)));
        }
        // A copy of a keytab would stop working when the host's key is next changed.
        if let Some(keytab) = self.text("source.keytab").map(PathBuf::from)
            && daemon_files::is_hidden(&keytab)
        {
            let cure =
                "nsswarm's systemd units hide that folder; move the keytab, and set source.keytab";
            self.note(Note::Missing, keytab.display(), cure);
        }
        copies
    }

    /// A certificate may share its file with the key, so both count as secret.
    fn copy_secret(&mut self, key: &str, path: PathBuf) -> Option<TlsFile> {
        let original = PathBuf::from(self.text(key)?);
        if daemon_files::is_readable(&original) {
            return None;
        }
        let Ok(content) = fs::read(&original) else {
            self.note_unread(&original);
            return None;
        };
        self.set(key, path.to_string_lossy().as_ref());
        self.note_copy(&original, &path);
        Some(TlsFile {
            path,
            content,
            is_secret: true,
        })
    }

    /// One file takes the certificates of all the files and folders that need a copy.
    fn copy_authorities(&mut self, path: PathBuf) -> Option<TlsFile> {
        let named = Vec::from_iter(self.list(AUTHORITIES).into_iter().map(PathBuf::from));
        let mut usable = Vec::new();
        let mut content = String::new();
        for original in &named {
            let holders = certificates_in(original);
            let is_readable = daemon_files::is_readable(original)
                && holders
                    .iter()
                    .all(|(file, _)| daemon_files::is_readable(file));
            if is_readable {
                usable.push(original);
            } else if !holders.is_empty() {
                content.extend(holders.into_iter().map(|(_, certificates)| certificates));
                self.note_copy(original, &path);
            } else {
                self.note_unread(original);
                // libldap passes over a path that is missing, and a folder with no certificate.
                let is_void = match fs::read_dir(original) {
                    Ok(_) => true,
                    Err(error) => error.kind() == NotFound,
                };
                if !is_void {
                    usable.push(original);
                }
            }
        }
        if !content.is_empty() {
            usable.push(&path);
        }
        // With no path left the system's authorities would count, which the old tool did not trust.
        if !usable.is_empty() {
            let paths = usable.iter().map(|path| path.display().to_string());
            self.set_authorities(paths.collect());
        }
        (!content.is_empty()).then(|| TlsFile {
            path,
            content: content.into_bytes(),
            is_secret: false,
        })
    }

    /// Sets `ca_file`, as a list only if there are several.
    pub(super) fn set_authorities(&mut self, mut paths: Vec<String>) {
        paths.dedup();
        match &paths[..] {
            [only] => self.set(AUTHORITIES, only),
            _ => self.set_list(AUTHORITIES, paths),
        }
    }

    fn note_copy(&mut self, original: &Path, copy: &Path) {
        let upkeep = format!(
            "the daemon cannot read it, and reads the copy {}; renew that along with it",
            copy.display()
        );
        self.note(Note::Remark, original.display(), upkeep);
    }

    fn note_unread(&mut self, path: &Path) {
        let doubt = "it is missing, empty or unreadable here; \
            `nsswarm doctor` checks that the daemon can read the files that it needs";
        self.note(Note::Remark, path.display(), doubt);
    }
}

/// The file at `path`, or each in that folder, with its certificates. One with none is left out.
fn certificates_in(path: &Path) -> Vec<(PathBuf, String)> {
    let mut paths = files::list(path, |_| true);
    if path.is_file() {
        paths.push(path.to_owned());
    }
    let mut holders = Vec::new();
    for path in paths {
        let certificates = certificates(&files::text_of(&path));
        if !certificates.is_empty() {
            holders.push((path, certificates));
        }
    }
    holders
}

/// The certificates in a PEM file, without the private keys that it may hold too.
fn certificates(text: &str) -> String {
    let mut kept = String::new();
    let mut is_inside = false;
    for line in text.lines() {
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.starts_with("-----BEGIN ") {
            is_inside = line.ends_with(" CERTIFICATE-----");
        }
        if is_inside {
            kept.extend([line, "\n"]);
        }
        if line.starts_with("-----END ") {
            is_inside = false;
        }
    }
    kept
}
