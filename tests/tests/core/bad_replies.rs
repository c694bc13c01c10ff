//! Replies that are built to exhaust the stack or the memory.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;

use nsswarm_lab::*;

use crate::common::*;

const SEQUENCE: u8 = 0x30;

fn element(tag: u8, content: &[u8]) -> Vec<u8> {
    let size = u32::try_from(content.len()).unwrap();
    [&[tag, 0x84], &size.to_be_bytes()[..], content].concat()
}

/// Starts a server that answers the requests of each connection with `replies`, in turn. Gives its
/// `[source]` table.
fn server(replies: Vec<Vec<u8>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("ldap://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            // The daemon may hang up at any time.
            for reply in &replies {
                let _ = client.read(&mut [0; 4096]);
                let _ = client.write_all(reply);
            }
        }
    });
    slapd::source(&[&url])
}

#[test]
fn a_deeply_nested_reply_fails_the_fetch_before_tls_too() {
    sandbox::test(|| {
        let site = Site::generate(20);
        let slapd = Slapd::start(&site.ldif());
        serve(&slapd.source()).terminate();
        let mut nested = Vec::new();
        for _ in 0..10_000 {
            nested = element(SEQUENCE, &nested);
        }
        let source = server(vec![nested]);
        for more in ["", "start_tls = true\n"] {
            let daemon = serve(&(source.clone() + more + MANUAL));
            assert_refresh_refused(&daemon, &["not valid ldap"], &site);
        }
    });
}

#[test]
fn an_entry_of_twenty_million_values_is_refused_under_a_cap_on_memory() {
    sandbox::test(|| {
        let values = element(0x31, &b"\x04\x01a".repeat(20 << 20));
        let attribute = element(SEQUENCE, &[element(4, b"memberUid"), values].concat());
        let entry = element(
            0x64,
            &[element(4, b"cn=big"), element(SEQUENCE, &attribute)].concat(),
        );
        let bound = b"\x30\x0c\x02\x01\x01\x61\x07\x0a\x01\x00\x04\x00\x04\x00".to_vec();
        let found = element(SEQUENCE, &[&[2, 1, 2], &entry[..]].concat());
        write(daemon::CONFIG, server(vec![bound, found]) + MANUAL);

        let mut capped = command("prlimit");
        capped.args(["--as=2147483648", "--core=0", product::PROGRAM, "run"]);
        let mut daemon = Daemon::spawn_command(&Host::local(), &mut capped);
        until("the fetch fails", || {
            !daemon.is_running() || !last_error(&daemon).is_empty()
        });
        let error = last_error(&daemon);
        assert!(
            error.contains("cn=big is over the limit of 2000000 values"),
            "{error}"
        );
    });
}
