//! Both libraries against a server on loopback. The fixtures are self-signed certificates for
//! `server.test`, valid from 2020 to 2120.

use std::process::Command;
use std::{env, fs};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;
use crate::net::mock::socket_pair;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/tls");
const HOST: &str = "server.test";

fn fixture(name: &str) -> PathBuf {
    Path::new(FIXTURES).join(name)
}

/// The host's own client, and one with rustls, both trusting the fixture `ca_file`.
fn clients(ca_file: &str) -> [Client; 2] {
    let own = Client::trusting(Some(&fixture(ca_file))).unwrap();
    let builtin = Client {
        library: Library::Rustls(builtin::configure(&own.settings).unwrap()),
        settings: own.settings.clone(),
    };
    [own, builtin]
}

/// A connection to a server that speaks only TLS 1.2, and echoes what it is sent.
async fn echo_server() -> TcpStream {
    let certificate = CertificateDer::from_pem_file(fixture("server.pem")).unwrap();
    let key = PrivateKeyDer::from_pem_file(fixture("server.key")).unwrap();
    let config = rustls::ServerConfig::builder_with_provider(builtin::provider())
        .with_protocol_versions(&[&rustls::version::TLS12])
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)
        .unwrap();
    let (client, server) = socket_pair().await;
    tokio::spawn(async move {
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
        let (mut input, mut output) = tokio::io::split(acceptor.accept(server).await?);
        tokio::io::copy(&mut input, &mut output).await
    });
    client
}

async fn refusal(client: &Client, host: &str, socket: TcpStream) -> String {
    let session = client.connect(host, socket).await;
    session.err().expect("the server was accepted").message
}

#[tokio::test]
async fn more_than_the_sockets_hold_passes_both_ways() {
    let sent = Vec::from_iter((0..=u8::MAX).cycle().take(8 << 20));
    for client in clients("server.pem") {
        let session = client.connect(HOST, echo_server().await).await.unwrap();
        let (mut input, mut output) = tokio::io::split(session.stream);
        let mut echoed = vec![0; sent.len()];
        let write = async {
            output.write_all(&sent).await?;
            output.flush().await
        };
        tokio::try_join!(write, input.read_exact(&mut echoed)).unwrap();
        assert!(echoed == sent);
    }
}

#[tokio::test]
async fn another_authority_and_another_name_are_refused_with_their_cures() {
    for (ca_file, host, cure) in [
        ("other.pem", HOST, NAME_THE_AUTHORITY),
        ("server.pem", "elsewhere.test", NAME_THE_SERVER),
    ] {
        for client in clients(ca_file) {
            let refusal = refusal(&client, host, echo_server().await).await;
            assert!(refusal.ends_with(cure), "{refusal}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_handshake_that_trickles_is_refused() {
    for client in clients("server.pem") {
        let (socket, mut server) = socket_pair().await;
        tokio::spawn(async move {
            let mut bytes = &b"\x16\x03\x03\x30\x00"[..];
            while server.write_all(bytes).await.is_ok() {
                tokio::time::sleep(Duration::from_millis(500)).await;
                bytes = b"\x02";
            }
        });
        let refusal = refusal(&client, HOST, socket).await;
        assert!(refusal.contains("the TLS handshake within 5s"), "{refusal}");
    }
}

/// OpenSSL reads its configuration once, so the test runs itself again with a policy of its own.
#[tokio::test]
async fn the_hosts_crypto_policy_holds_wherever_openssl_loads() {
    const POLICY: &str = "openssl_conf = init\n[init]\nssl_conf = ssl\n\
                          [ssl]\nsystem_default = policy\n[policy]\nMinProtocol = TLSv1.3\n";
    if env::var_os("NSSWARM_TEST_HAS_POLICY").is_some() {
        let [own, builtin] = clients("server.pem");
        assert!(builtin.connect(HOST, echo_server().await).await.is_ok());
        let is_refused = own.connect(HOST, echo_server().await).await.is_err();
        assert_eq!(is_refused, openssl::is_available());
        return;
    }
    let policy = tempfile::NamedTempFile::new().unwrap();
    fs::write(&policy, POLICY).unwrap();
    let output = Command::new(env::current_exe().unwrap())
        .arg("the_hosts_crypto_policy_holds")
        .env("NSSWARM_TEST_HAS_POLICY", "1")
        .env("OPENSSL_CONF", policy.path())
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("ok. 1 passed"), "{report}");
}
