//! The names by which access rules know this host. They are found without the network.

use std::fs::{self, File};

use nsswarm_core::access::Host;
use tokio::io::Interest;

use crate::nsswitch::before;
use crate::readiness::{self, Watched};

/// The kernel's name for the host, and that name with its domain.
pub fn find() -> Host {
    let own = nix::unistd::gethostname().unwrap_or_default();
    let own = own.to_string_lossy();
    let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    let mut host = Host::named(&own);
    let full = full_name(&own, &read("/etc/hosts"), &read("/etc/resolv.conf"));
    host.names.extend(full.filter(|full| *full != own));
    host
}

/// What `domainname` prints, unless the host has no NIS domain.
pub fn nis_domain() -> Option<String> {
    let text = fs::read_to_string("/proc/sys/kernel/domainname").ok()?;
    let domain = text.trim();
    (!["", "(none)"].contains(&domain)).then(|| domain.to_owned())
}

/// What `hostname --fqdn` would print, if DNS had the host in the first domain that it searches.
fn full_name(own: &str, hosts: &str, resolv_conf: &str) -> Option<String> {
    let words = |line| before(line, '#').split_whitespace();
    for names in hosts.lines().map(|line| words(line).skip(1)) {
        if names.clone().any(|name| name.eq_ignore_ascii_case(own)) {
            return names.map(String::from).next();
        }
    }
    let domain = resolv_conf.lines().rev().find_map(|line| {
        let mut words = words(line);
        matches!(words.next(), Some("search" | "domain")).then(|| words.next())?
    });
    (!own.contains('.')).then_some(format!("{own}.{}", domain?.trim_end_matches('.')))
}

/// Tells when the host gets another name, as a node does from DHCP while it boots.
pub struct Renames(Option<Watched<File>>);

impl Renames {
    pub fn watch() -> Self {
        let file = File::open("/proc/sys/kernel/hostname");
        Self(
            file.and_then(|file| readiness::watch(file, Interest::PRIORITY))
                .ok(),
        )
    }

    pub async fn next(&self) {
        if let Some(file) = &self.0
            && let Ok(mut event) = file.ready(Interest::PRIORITY).await
        {
            return event.clear_ready();
        }
        std::future::pending().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_full_name_comes_from_the_hosts_file_or_else_the_search_domain() {
        let search = "search old.org\nsearch hpc.example.org. example.org # site\n";
        let hosts = "# 10.0.0.9 n2\n10.0.0.1 n1.ib.example.org N1\n";
        assert_eq!(full_name("n1", hosts, search).unwrap(), "n1.ib.example.org");
        assert_eq!(
            full_name("n2", hosts, search).unwrap(),
            "n2.hpc.example.org"
        );
        assert_eq!(full_name("n2.lab", hosts, search), None);
        assert_eq!(full_name("n2", hosts, ""), None);
    }
}
