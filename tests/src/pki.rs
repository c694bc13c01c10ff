//! A certificate authority, made on the spot.

use std::path::PathBuf;
use std::process::Command;

use crate::command::{CommandExt, command};
use crate::sandbox;

#[derive(Clone, Debug)]
pub struct Pki {
    pub ca_file: PathBuf,
    folder: PathBuf,
}

/// A certificate and its key, both in PEM.
#[derive(Clone, Debug)]
pub struct Identity {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

impl Pki {
    /// A new authority. Nothing trusts it until given its `ca_file`.
    #[track_caller]
    pub fn new(name: &str) -> Self {
        let folder = sandbox::folder(&format!("pki-{name}"));
        let pki = Self {
            ca_file: folder.join("ca.pem"),
            folder,
        };
        pki.new_certificate("ca", name).run();
        pki
    }

    /// A server certificate for `localhost`, 127.0.0.1 and the sandbox's host name.
    #[track_caller]
    pub fn localhost(&self) -> Identity {
        self.issue(
            "localhost",
            &format!("DNS:localhost,DNS:{},IP:127.0.0.1", sandbox::HOSTNAME),
        )
    }

    /// A certificate with the subject `CN=name`, for a server or a client. `alternative_names` is
    /// like `DNS:a,IP:b`.
    #[track_caller]
    pub fn issue(&self, name: &str, alternative_names: &str) -> Identity {
        let mut openssl = self.new_certificate(name, name);
        openssl
            .arg("-CA")
            .arg(&self.ca_file)
            .arg("-CAkey")
            .arg(self.folder.join("ca.key"));
        openssl.args(["-addext", "basicConstraints=critical,CA:FALSE"]);
        openssl
            .args(["-addext", &format!("subjectAltName={alternative_names}")])
            .run();
        Identity {
            cert_file: self.folder.join(format!("{name}.pem")),
            key_file: self.folder.join(format!("{name}.key")),
        }
    }

    /// A certificate made in the way that many sites make theirs.
    ///
    /// `key` follows `openssl req -newkey`. With no `extensions` the certificate is of X.509
    /// version 1. A negative number of `days` makes one that has expired.
    #[track_caller]
    pub fn sign(&self, name: &str, key: &str, extensions: &str, days: i32) -> Identity {
        let (identity, mut request) = self.request(name, key);
        let request = request.run();
        let mut openssl = command("openssl");
        openssl.current_dir(&self.folder);
        openssl.args(["x509", "-req", "-CA", "ca.pem", "-CAkey", "ca.key"]);
        openssl
            .args(["-days", &days.to_string(), "-out"])
            .arg(&identity.cert_file);
        if !extensions.is_empty() {
            crate::write(self.folder.join("extensions"), extensions);
            openssl.args(["-extfile", "extensions"]);
        }
        openssl.run_with(request);
        identity
    }

    /// What `openssl req -x509` makes: a certificate that is its own authority, with its name only
    /// in the CN.
    #[track_caller]
    pub fn self_signed(&self, name: &str, key: &str) -> Identity {
        let (identity, mut request) = self.request(name, key);
        request
            .args(["-x509", "-out"])
            .arg(&identity.cert_file)
            .run();
        identity
    }

    /// The files of a new identity, and the command that makes its key and asks for its
    /// certificate.
    fn request(&self, name: &str, key: &str) -> (Identity, Command) {
        let file = self.folder.join(fastrand::u64(..).to_string());
        let identity = Identity {
            cert_file: file.with_extension("pem"),
            key_file: file.with_extension("key"),
        };
        let mut openssl = command("openssl");
        openssl.args(["req", "-nodes", "-subj", &format!("/CN={name}"), "-newkey"]);
        openssl
            .args(key.split(' '))
            .arg("-keyout")
            .arg(&identity.key_file);
        (identity, openssl)
    }

    fn new_certificate(&self, file: &str, common_name: &str) -> Command {
        let mut openssl = command("openssl");
        openssl.current_dir(&self.folder);
        openssl.args([
            "req",
            "-x509",
            "-nodes",
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
        ]);
        openssl.args(["-subj", &format!("/CN={common_name}")]);
        openssl.args([
            "-keyout",
            &format!("{file}.key"),
            "-out",
            &format!("{file}.pem"),
        ]);
        openssl
    }
}
