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
        let pki = Self { ca_file: folder.join("ca.pem"), folder };
        pki.new_certificate("ca", name).run();
        pki
    }

    /// A server certificate for `localhost`, 127.0.0.1 and the sandbox's host name.
    #[track_caller]
    pub fn localhost(&self) -> Identity {
        self.issue("localhost", &format!("DNS:localhost,DNS:{},IP:127.0.0.1", sandbox::HOSTNAME))
    }

    /// A certificate with the subject `CN=name`, for a server or a client. `alternative_names` is like `DNS:a,IP:b`.
    #[track_caller]
    pub fn issue(&self, name: &str, alternative_names: &str) -> Identity {
        let mut openssl = self.new_certificate(name, name);
        openssl.arg("-CA").arg(&self.ca_file).arg("-CAkey").arg(self.folder.join("ca.key"));
        openssl.args(["-addext", "basicConstraints=critical,CA:FALSE"]);
        openssl.args(["-addext", &format!("subjectAltName={alternative_names}")]).run();
        Identity {
            cert_file: self.folder.join(format!("{name}.pem")),
            key_file: self.folder.join(format!("{name}.key")),
        }
    }

    fn new_certificate(&self, file: &str, common_name: &str) -> Command {
        let mut openssl = command("openssl");
        openssl.current_dir(&self.folder);
        openssl.args(["req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]);
        openssl.args(["-subj", &format!("/CN={common_name}")]);
        openssl.args(["-keyout", &format!("{file}.key"), "-out", &format!("{file}.pem")]);
        openssl
    }
}
