//! Referrals: a server's word that some entries are elsewhere. No I/O here.

use percent_encoding::percent_decode_str;
use url::Url;

use super::dn;

/// The parts of a forest that every Active Directory domain refers to, and that hold no accounts.
const AD_PARTITIONS: [&[u8]; 3] = [
    b"cn=configuration,",
    b"dc=domaindnszones,",
    b"dc=forestdnszones,",
];

/// Where one URL of a referral leads.
#[derive(Debug, PartialEq)]
pub(crate) struct Referral {
    /// `None` for the server that sent it.
    pub host: Option<String>,
    pub port: Option<u16>,
    /// `None` for the base that was searched.
    pub base: Option<String>,
}

impl Referral {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let url = Url::parse(text).ok()?;
        if !matches!(url.scheme(), "ldap" | "ldaps") {
            return None;
        }
        let path = percent_decode_str(url.path().trim_start_matches('/'));
        let base = path.decode_utf8().ok()?.into_owned();
        Some(Self {
            host: url
                .host_str()
                .map(|host| host.trim_matches(['[', ']']).to_owned()),
            port: url.port(),
            base: (!base.is_empty()).then_some(base),
        })
    }

    pub(crate) fn is_to_an_ad_partition(&self) -> bool {
        let base = dn::normal(self.base.as_deref().unwrap_or_default().as_bytes());
        AD_PARTITIONS
            .iter()
            .any(|partition| base.starts_with(partition))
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
