//! Which of the configured servers a referral leads to. No other server is ever contacted.

use std::net::IpAddr;
use std::time::Duration;

use foldhash::HashMap;
use percent_encoding::percent_decode_str;
use tokio::time::timeout;
use url::Url;

use super::{Directory, Remote, dn};

/// The parts of a forest that every Active Directory domain refers to, and that hold no accounts.
const AD_PARTITIONS: [&[u8]; 3] = [
    b"cn=configuration,",
    b"dc=domaindnszones,",
    b"dc=forestdnszones,",
];
/// The most hosts of referrals whose addresses are looked up, and the time that each may take.
const MAX_HOSTS: usize = 16;
const PATIENCE: Duration = Duration::from_secs(3);

/// Where one URL of a referral leads.
#[derive(Debug, PartialEq)]
pub(crate) struct Referral {
    /// `None` for the server that sent it.
    host: Option<String>,
    port: Option<u16>,
    /// `None` for the base that was searched.
    pub base: Option<String>,
}

/// For each host and port that is none of the configured names, the place of the remote that has
/// the same address, if there is one.
#[derive(Default)]
pub(crate) struct OtherNames(HashMap<(String, Option<u16>), Option<usize>>);

impl OtherNames {
    /// Has the hosts that led nowhere looked up again. The others stay, so that an outage of DNS
    /// hides no account.
    pub(crate) fn forget_strangers(&mut self) {
        self.0.retain(|_, place| place.is_some());
    }
}

impl Referral {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let url = Url::parse(text).ok()?;
        if !matches!(url.scheme(), "ldap" | "ldaps") {
            return None;
        }
        let path = percent_decode_str(url.path().trim_start_matches('/'));
        let base = path.decode_utf8().ok()?.into_owned();
        let host = url.host_str().map(|host| host.trim_matches(['[', ']']));
        Some(Self {
            host: host.map(String::from),
            port: url.port(),
            base: (!base.is_empty()).then_some(base),
        })
    }

    pub(crate) fn is_to_an_ad_partition(&self) -> bool {
        let base = dn::normal(self.base.as_deref().unwrap_or_default().as_bytes());
        AD_PARTITIONS.iter().any(|start| base.starts_with(start))
    }

    /// The configured server that this names, by its own name or by another for the same address.
    /// `sender` is the server that sent it.
    pub(crate) async fn remote<'a>(
        &self,
        directory: &'a Directory,
        sender: &'a Remote,
    ) -> Option<&'a Remote> {
        let Some(host) = &self.host else {
            return Some(sender);
        };
        let mut remotes = [sender].into_iter().chain(&directory.remotes);
        if let Some(remote) = remotes.find(|remote| remote.endpoint.is_at(host, self.port)) {
            return Some(remote);
        }
        let name = (host.to_ascii_lowercase(), self.port);
        {
            let OtherNames(known) = &*directory.other_names.lock();
            if known.contains_key(&name) || known.len() >= MAX_HOSTS {
                return directory.remotes.get((*known.get(&name)?)?);
            }
        }
        let place = timeout(PATIENCE, self.place_by_address(host, directory)).await;
        let place = place.ok().flatten();
        directory.other_names.lock().0.insert(name, place);
        directory.remotes.get(place?)
    }

    async fn place_by_address(&self, host: &str, directory: &Directory) -> Option<usize> {
        let addresses = crate::net::tcp::resolve(host, 0).await.ok()?;
        let addresses: Vec<IpAddr> = addresses.iter().map(|address| address.ip()).collect();
        for (place, remote) in directory.remotes.iter().enumerate() {
            let mut servers = remote.endpoint.known_servers();
            servers.retain(|server| server.has_port(self.port));
            for server in servers {
                let own = server.addresses().await.unwrap_or_default();
                if own.iter().any(|own| addresses.contains(&own.ip())) {
                    return Some(place);
                }
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_a_host_a_port_and_a_base() {
        let referral = Referral::parse("ldap://[::1]:390/ou=Our%20G%C3%A4ste,dc=org??sub").unwrap();
        assert_eq!(referral.host.as_deref(), Some("::1"));
        assert_eq!(referral.port, Some(390));
        assert_eq!(referral.base.as_deref(), Some("ou=Our Gäste,dc=org"));
        assert_eq!(Referral::parse("ldap:///dc=org").unwrap().host, None);
        assert_eq!(Referral::parse("ldaps://other").unwrap().base, None);
        assert_eq!(Referral::parse("http://other/dc=org"), None);
        assert_eq!(Referral::parse("ldap://other/dc=%ff"), None);
    }
}
