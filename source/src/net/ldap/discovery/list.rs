//! The servers that were found, and the file that keeps them across a boot with no DNS.

use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use nsswarm_core::paths;
use nsswarm_core::text::printable;
use nsswarm_host::atomic::{self, TempFile};
use serde::{Deserialize, Serialize};

use crate::net::ldap::server::{Encryption, LDAP_PORT, Server};

const FILE_NAME: &str = "servers.json";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(crate) struct List {
    pub domain: String,
    /// The node's Active Directory site. It is empty if there is none.
    pub site: String,
    /// The best comes first.
    pub servers: Vec<Found>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct Found {
    pub host: String,
    pub port: u16,
    /// If this is empty, the name is resolved at each connection.
    pub addresses: Vec<IpAddr>,
}

impl Found {
    pub(crate) fn server(&self, encryption: Encryption) -> Server {
        let (host, port) = (self.host.clone(), self.port);
        let label = match port {
            LDAP_PORT => format!("ldap://{host}"),
            _ => format!("ldap://{host}:{port}"),
        };
        Server {
            label,
            host,
            port,
            encryption,
            addresses: Vec::from_iter(self.addresses.iter().map(|&ip| (ip, port).into())),
        }
    }
}

impl List {
    /// The stored list, if it is whole and is of this domain.
    pub(crate) fn recall(domain: &str) -> Option<Self> {
        let bytes = fs::read(paths::durable_folder().join(FILE_NAME)).ok()?;
        let list: Self = serde_json::from_slice(&bytes).ok()?;
        (list.domain == domain && !list.servers.is_empty()).then_some(list)
    }

    /// Logs the list and stores it, on a thread of its own since the disk may be slow.
    pub(crate) fn remember(&self) {
        let hosts = Vec::from_iter(self.servers.iter().map(|found| found.host.as_str()));
        let mut line = format!("the servers of {} are {}", self.domain, hosts.join(", "));
        if !self.site.is_empty() {
            line += &format!("; this node's site is {}", self.site);
        }
        tracing::info!("{}", printable(line));
        let list = self.clone();
        let _ = crate::net::spawn("servers", move || {
            if let Err(error) = list.store() {
                let folder = paths::durable_folder().display();
                tracing::warn!(
                    "cannot write {FILE_NAME}: {error}; the next boot will need DNS, so check {folder}"
                );
            }
        });
    }

    fn store(&self) -> io::Result<()> {
        let folder = paths::durable_folder();
        // A command such as `doctor` discovers too, and leaves the daemon's folder alone.
        if fs::metadata(folder)?.uid() != nix::unistd::geteuid().as_raw() {
            return Ok(());
        }
        let text = serde_json::to_vec_pretty(self)?;
        TempFile::write(&folder.join(FILE_NAME), atomic::PUBLIC, &[&text])?.commit_durably(true)
    }
}
