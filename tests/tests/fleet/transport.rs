//! How a bundle travels: polls, TLS, failover, and servers and mounts that hang.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use nsswarm_lab::nginx::Nginx;
use nsswarm_lab::{Daemon, Pki, sandbox, sh, timed, until, write};

use crate::common::*;

/// Under the deadline of any step that hangs, and far over what a loaded machine needs.
const PROMPTLY: Duration = Duration::from_secs(4);

#[test]
fn an_idle_poll_is_conditional_small_and_downloads_nothing() {
    sandbox::test(|| {
        let _head = Head::start(IDLE);
        let nginx = Nginx::start(8080, FOLDER);
        let node = start_node("n1", &node_config(&[&nginx.url()], BRISK));
        until("polls are answered 304", || {
            nginx
                .requests()
                .iter()
                .filter(|request| request.status == 304)
                .count()
                > 1
        });
        let (polls, downloads): (Vec<_>, Vec<_>) = nginx
            .requests()
            .into_iter()
            .partition(|request| request.path == "/accounts/manifest");
        assert!(
            polls
                .iter()
                .all(|poll| poll.bytes_in + poll.bytes_out < 1024),
            "{polls:?}"
        );
        // The snapshot and the sidecar of logins.
        assert_eq!((downloads.len(), node.health()), (2, 0));
    });
}

#[test]
fn two_manifests_with_one_etag_are_told_apart() {
    sandbox::test(|| {
        let mut head = Head::start(IDLE);
        let first = fs::read(MANIFEST).unwrap();
        let ana = head.add_user("ana");
        head.daemon.kill();
        // Padding after the signature gives them one size, and their second is one that is not over
        // yet.
        let second = SystemTime::now() + Duration::from_secs(3600);
        let serve = |mut bytes: Vec<u8>| {
            bytes.resize(1000, b'\n');
            write("/srv/next", bytes);
            File::open("/srv/next")
                .unwrap()
                .set_modified(second)
                .unwrap();
            fs::rename("/srv/next", MANIFEST).unwrap();
        };
        let next = fs::read(MANIFEST).unwrap();
        serve(first);
        let nginx = Nginx::start(8080, FOLDER);
        let node = start_node("n1", &node_config(&[&nginx.url()], BRISK));
        assert_eq!(node.host.getent("passwd", "ana"), None);
        serve(next);
        until("the second manifest is seen", || {
            node.host.getent("passwd", "ana") == ana
        });
    });
}

#[test]
fn https_is_verified_and_a_password_in_the_url_is_sent_and_never_shown() {
    sandbox::test(|| {
        let _head = Head::start(IDLE);
        let (pki, stranger) = (Pki::new("site"), Pki::new("stranger"));
        write("/srv/htpasswd", "node:{PLAIN}SECRET\n");
        let guard = "auth_basic accounts; auth_basic_user_file /srv/htpasswd;";
        let _nginx = Nginx::start_with(8443, FOLDER, Some(&pki.localhost()), guard);
        let config = |login: &str, pki: &Pki| {
            let source = bundle_source(
                &[&format!("https://{login}@localhost:8443/accounts")],
                &[KEY],
            );
            format!("{source}ca_file = {:?}\n{}", pki.ca_file, settings(IDLE))
        };
        let mut node = start_node("n1", &config("node:SECRET", &pki));
        for (config, cause) in [
            (config("node:SECRET", &stranger), "TLS failed"),
            (config("nobody:SECRET", &pki), "401"),
        ] {
            node.write_config(&config);
            node.restart();
            assert_refused(&node, cause);
            assert!(
                !node.status().to_string().contains("SECRET") && !node.log().contains("SECRET")
            );
        }
    });
}

#[test]
fn a_node_fails_over_between_urls() {
    sandbox::test(|| {
        let mut head = Head::start(IDLE);
        let (mut first, mut second) = (Nginx::start(8080, FOLDER), Nginx::start(8081, FOLDER));
        let node = start_node(
            "n1",
            &node_config(&["file:///srv/absent/", &first.url(), &second.url()], BRISK),
        );
        first.kill();
        let ana = head.add_user("ana");
        until("the second server is used", || {
            node.host.getent("passwd", "ana") == ana
        });
        first.restart();
        second.kill();
        let bob = head.add_user("bob");
        until("the first server is used", || {
            node.host.getent("passwd", "bob") == bob
        });
    });
}

#[test]
fn a_mirror_that_stopped_syncing_is_passed_over() {
    sandbox::test(|| {
        let mut head = Head::start(IDLE);
        sh(&format!("cp -r {FOLDER} /srv/mirror"));
        let node = start_node(
            "n1",
            &node_config(&["file:///srv/mirror/", FOLDER_URL], BRISK),
        );
        let ana = head.add_user("ana");
        until("the later bundle is taken", || {
            node.host.getent("passwd", "ana") == ana
        });
        node.refresh();
        assert_eq!((node.host.getent("passwd", "ana"), node.health()), (ana, 0));
    });
}

#[track_caller]
fn assert_serves_and_exits_promptly(daemon: &mut Daemon) {
    daemon.host.nsswitch("files warm");
    let (status, took) = timed(|| {
        assert!(daemon.host.getent("passwd", "u000007").is_some());
        daemon.terminate()
    });
    assert!(
        status.success() && took < PROMPTLY,
        "{status} after {took:?}"
    );
}

fn threads_on_the_folder(daemon: &Daemon) -> usize {
    let threads = fs::read_dir(format!("/proc/{}/task", daemon.pid()))
        .unwrap()
        .flatten();
    threads
        .filter(|thread| fs::read(thread.path().join("comm")).is_ok_and(|name| name == b"folder\n"))
        .count()
}

#[test]
fn a_frozen_server_delays_neither_lookups_nor_the_exit() {
    sandbox::test(|| {
        let _head = Head::start(IDLE);
        let nginx = Nginx::start(8080, FOLDER);
        let mut node = start_node(
            "n1",
            &(node_config(&[&nginx.url()], BRISK) + "[serve]\nmapped = false\n"),
        );
        nginx.freeze();
        until("the node gives up on a poll", || {
            node.status()["last_error"]
                .to_string()
                .contains("no answer")
        });
        assert_serves_and_exits_promptly(&mut node);
    });
}

#[test]
fn a_hung_mount_delays_neither_lookups_nor_the_exit_of_head_or_node() {
    sandbox::test(|| {
        let mut head = Head::start(BRISK);
        let mut node = start_node(
            "n1",
            &(node_config(&[FOLDER_URL], BRISK) + "[serve]\nmapped = false\n"),
        );
        // Opening a pipe that has no writer blocks, as opening any file on a hung mount does.
        // The mount is read-only, so that a write which is under way cannot replace the pipe.
        sh(&format!(
            "mkdir /srv/hung; mkfifo /srv/hung/manifest; mount --bind -o ro /srv/hung {FOLDER}"
        ));
        node.host.sh(&format!("mount --bind /srv/hung {FOLDER}"));
        until("the node gives up on a poll", || {
            node.status()["last_error"]
                .to_string()
                .contains("mount hangs")
        });
        assert!(threads_on_the_folder(&node) > 0);
        assert_serves_and_exits_promptly(&mut node);

        head.site.users[7].shell = "/bin/zsh".to_owned();
        head.site.write_files(ACCOUNTS);
        head.daemon.host.nsswitch("files warm");
        let edited = Some(head.site.users[7].line());
        until("the head still follows its source", || {
            head.daemon.host.getent("passwd", "u000007") == edited
        });
        assert_serves_and_exits_promptly(&mut head.daemon);
    });
}
