//! The socket is open to every local user.

use std::io::Read;
use std::os::unix::net::UnixListener;
use std::{fs, thread};

use nsswarm_lab::daemon::{CONFIG, SOCKET};
use nsswarm_lab::sandbox::{NOBODY, SERVICE_ID};
use nsswarm_lab::*;

use crate::common::*;

/// The bytes that the module sends for a question, when there is no daemon yet.
fn request_for(question: &str) -> Vec<u8> {
    fs::create_dir_all("/run/nsswarm").unwrap();
    let listener = UnixListener::bind(SOCKET).unwrap();
    nsswitch("warm");
    let mut request = vec![0; 4096];
    thread::scope(|scope| {
        scope.spawn(|| Client::start().ask(question));
        let length = listener.accept().unwrap().0.read(&mut request).unwrap();
        request.truncate(length);
    });
    fs::remove_file(SOCKET).unwrap();
    request
}

/// Has one user hold `count` connections that each send `message` in the given `manner` (see
/// `crowd.c`).
fn assert_others_are_served_beside(count: u32, message: &[u8], manner: &str) {
    let mut site = Site::generate(100);
    let members = (0..50_000)
        .map(|index| format!("member{index:06}"))
        .collect();
    site.groups.push(Group {
        members,
        ..Group::new("huge", 5000, &[])
    });
    write(CONFIG, site.write_files(ACCOUNTS) + &Route::Socket.config());
    // The limit that systemd gives a service unless told otherwise.
    let mut limited = command("prlimit");
    let mut daemon = Daemon::spawn_command(
        &Host::local(),
        limited.args(["--nofile=1024", "nsswarm", "run"]),
    );
    daemon.until_serving();
    nsswitch("files warm");
    assert_serves(&site);
    let memory = daemon.memory_kib("RssAnon");

    write("/tmp/message", message);
    let mut crowd = command_as(6000, client::program("crowd"));
    let mut crowd = Client::spawn(crowd.args([&count.to_string(), "/tmp/message", manner]));
    assert_eq!(crowd.read_line(), "ready");
    let mut growth = 0;
    for round in 0..20 {
        for caller in [0, 6001] {
            let answer = Client::start_as(caller).ask(&format!("pwuid {}", site.users[round].uid));
            assert_eq!(answer, site.users[round].line());
        }
        growth = growth.max(daemon.memory_kib("RssAnon").saturating_sub(memory));
        let_pass(0.1);
    }
    site.users[0].gecos = "changed".into();
    site.write_files(ACCOUNTS);
    daemon.refresh();
    assert_eq!(getent("passwd", "u000000"), Some(site.users[0].line()));
    println!("the daemon grew by {growth} KiB");
    assert!(growth < 32 << 10);
    crowd.finish();
}

#[test]
fn thousands_of_idle_connections_starve_nobody() {
    sandbox::timed_test(|| assert_others_are_served_beside(3000, b"", "once"));
}

#[test]
fn slow_senders_starve_nobody() {
    sandbox::timed_test(|| {
        let request = request_for(&format!("pwnam {}", "n".repeat(200)));
        assert_others_are_served_beside(1500, &request, "slowly");
    });
}

#[test]
fn large_replies_that_nobody_reads_do_not_grow_memory() {
    sandbox::timed_test(|| {
        assert_others_are_served_beside(1500, &request_for("grnam huge"), "once")
    });
}

/// A real request, with another size written into its prefix (see `proto/src/message.rs`).
fn request_claiming(offset: usize, size: &[u8]) -> Vec<u8> {
    let mut request = request_for("pwnam ana");
    request[offset..offset + size.len()].copy_from_slice(size);
    request
}

#[test]
fn oversized_messages_do_not_grow_memory() {
    sandbox::timed_test(|| {
        assert_others_are_served_beside(
            300,
            &request_claiming(6, &u16::MAX.to_le_bytes()),
            "endlessly",
        )
    });
}

#[test]
fn requests_that_announce_vast_data_do_not_grow_memory() {
    let size = (500_u32 << 20).to_le_bytes();
    sandbox::timed_test(|| {
        assert_others_are_served_beside(300, &request_claiming(8, &size), "endlessly")
    });
}

#[test]
fn garbage_requests_harm_nobody() {
    sandbox::timed_test(|| {
        assert_others_are_served_beside(
            300,
            b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
            "endlessly",
        )
    });
}

#[test]
fn only_root_and_the_service_account_may_order_a_refresh() {
    sandbox::test(|| {
        let site = Site::generate(100);
        let slapd = Slapd::start(&site.ldif());
        write(CONFIG, slapd.source() + MANUAL);
        sh("install -d -o nsswarm -g nsswarm /run/nsswarm /var/lib/nsswarm");
        let mut daemon =
            Daemon::spawn_command(&Host::local(), command_as(SERVICE_ID, "nsswarm").arg("run"));
        daemon.until_serving();
        nsswitch("files warm");
        assert_serves(&site);

        let searches = slapd.searches().len();
        for options in [&[][..], &["--force"], &["--user", "u000007"]] {
            let refused = command_as(NOBODY, "nsswarm")
                .arg("refresh")
                .args(options)
                .finish();
            assert!(
                refused.code() == 1 && refused.stderr.contains("root"),
                "{refused:?}"
            );
        }
        assert_eq!(slapd.searches().len(), searches);
        command_as(NOBODY, "nsswarm").arg("status").run();
        for id in [0, SERVICE_ID] {
            command_as(id, "nsswarm").arg("refresh").run();
        }
    });
}
