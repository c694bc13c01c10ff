//! Asks a server which Active Directory site this node is in (MS-ADTS 6.3.3, "LDAP Ping"). Any
//! other server shows by its answer that it can be reached.

use hickory_resolver::proto::rr::Name;
use hickory_resolver::proto::serialize::binary::{BinDecodable, BinDecoder};

use crate::net::ldap::request::Query;
use crate::net::ldap::server::Server;

pub(super) struct Answer {
    /// Empty if no site has this node's subnet, and `None` if the server does not say.
    pub site: Option<String>,
}

/// `None` if the server does not answer.
///
/// The request is anonymous and in the clear, as Windows asks it. A false answer can only change
/// the order in which the domain's servers are tried.
pub(super) async fn ask(server: Server, domain: String) -> Option<Answer> {
    let mut connection = server.connect(None).await.ok()?;
    // The version asks for the extended form of the answer.
    let filter = format!(r"(&(DnsDomain={domain})(NtVer=\06\00\00\00))");
    let query = Query {
        filter: &filter,
        ..Query::entry("", &["netlogon"])
    };
    let (_, root) = connection.probe(query, &[]).await.ok()?;
    connection.close().await;
    let site = root.and_then(|root| client_site(root.value("netlogon")?));
    Some(Answer { site })
}

/// After a header come eight names, compressed as in DNS. The last is the client's site.
fn client_site(answer: &[u8]) -> Option<String> {
    const HEADER_BYTES: usize = 24;
    const EARLIER_NAMES: usize = 7;
    let mut decoder = BinDecoder::new(answer);
    decoder.read_slice(HEADER_BYTES).ok()?;
    for _ in 0..EARLIER_NAMES {
        Name::read(&mut decoder).ok()?;
    }
    let name = Name::read(&mut decoder).ok()?;
    let label = name.iter().next().unwrap_or_default();
    String::from_utf8(label.to_vec()).ok()
}

#[cfg(test)]
mod tests {
    use super::client_site;

    #[test]
    fn the_clients_site_is_read_and_not_the_controllers() {
        let names = b"\x02ad\x03org\x00\xc0\x18\x02dc\xc0\x18\x02AD\x00\x02DC\x00\x00\x04Main\x00";
        let answer = |site: &[u8]| [&[0; 24][..], names, site].concat();
        assert_eq!(client_site(&answer(b"\x06Hall_2\x00")).unwrap(), "Hall_2");
        assert_eq!(client_site(&answer(b"\xc0\x30")).unwrap(), "Main");
        assert_eq!(client_site(&answer(b"\x00")).unwrap(), "");
        assert_eq!(client_site(&answer(b"\xc0\x36")), None);
        assert_eq!(client_site(&answer(b"")), None);
    }
}
