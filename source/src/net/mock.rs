//! What the tests' servers are made of: sockets on loopback, and LDAP replies. The replies are
//! encoded without the client's own encoder, with lengths of four bytes as Active Directory's have.

use tokio::net::{TcpListener, TcpStream};

/// A client's and a server's end of one connection.
pub(crate) async fn socket_pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).await;
    (client.unwrap(), listener.accept().await.unwrap().0)
}

pub(crate) fn element(tag: u8, content: &[u8]) -> Vec<u8> {
    let length = (content.len() as u32).to_be_bytes();
    [&[tag, 0x84], &length[..], content].concat()
}

pub(crate) fn string(text: &str) -> Vec<u8> {
    element(0x04, text.as_bytes())
}

/// A message whose operation has this tag and content, and is followed by `controls`.
pub(crate) fn message(id: u32, tag: u8, content: &[u8], controls: &[u8]) -> Vec<u8> {
    let id = element(0x02, &id.to_be_bytes());
    element(0x30, &[&id, &element(tag, content), controls].concat())
}

pub(crate) fn result(id: u32, tag: u8, code: u8) -> Vec<u8> {
    message(id, tag, &[0x0a, 1, code, 0x04, 0, 0x04, 0], &[])
}

pub(crate) fn attribute(name: &str, values: &[u8]) -> Vec<u8> {
    element(0x30, &[string(name), element(0x31, values)].concat())
}

pub(crate) fn entry(id: u32, dn: &str, attributes: &[u8]) -> Vec<u8> {
    let fields = [string(dn), element(0x30, attributes)];
    message(id, 0x64, &fields.concat(), &[])
}

/// The end of a search that has succeeded.
pub(crate) fn done(id: u32) -> Vec<u8> {
    result(id, 0x65, 0)
}
