//! Nodes follow their head.

use std::process::Stdio;

use std::time::Duration;

use nsswarm_lab::nginx::Nginx;
use nsswarm_lab::{Daemon, Host, Site, Slapd, User, sandbox, sh, until};

use crate::common::*;

#[test]
fn fifty_nodes_converge_through_a_head_restart_and_an_nginx_outage() {
    sandbox::test(|| {
        keygen(KEY);
        let site = Site::generate(500);
        let slapd = Slapd::start(&site.ldif());
        let mut nginx = Nginx::start(8080, FOLDER);
        let mut head = Daemon::start(&head_config(&slapd.source(), KEY, IDLE));
        until_published(&head);
        let seen_by_slapd = || (slapd.connections(), slapd.searches().len());
        let by_the_head = seen_by_slapd();

        let config = node_config(&[&nginx.url()], "interval = \"1s\"");
        let nodes: Vec<_> = (0..50)
            .map(|index| Daemon::spawn_on(&Host::node(&format!("n{index}")), &config))
            .collect();
        let converge = |head: &Daemon| until_equal(head, &nodes);
        let add_user = |head: &Daemon, name: &str, uid| {
            let user = User::new(name, uid, site.groups[0].gid);
            slapd.apply(user.entry());
            head.refresh();
            Some(user.line())
        };
        converge(&head);
        let witness = &nodes[49].host;
        witness.nsswitch("files warm");
        assert_eq!(
            witness.groups_of("u000007").as_ref(),
            site.memberships().get("u000007")
        );
        assert_eq!(witness.getent("passwd", "stranger"), None);
        assert_eq!(seen_by_slapd(), by_the_head);

        head.restart();
        let ana = add_user(&head, "ana", 5001);
        converge(&head);

        nginx.kill();
        let bob = add_user(&head, "bob", 5002);
        until_published(&head);
        head.kill();
        let by_the_head = seen_by_slapd();
        until("the outage is noticed", || nodes[49].health() == 1);
        assert_eq!(
            (
                witness.getent("passwd", "ana"),
                witness.getent("passwd", "bob")
            ),
            (ana, None)
        );
        nginx.restart();
        converge(&head);
        assert_eq!(witness.getent("passwd", "bob"), bob);
        assert_eq!(seen_by_slapd(), by_the_head);

        let downloads = |ending| {
            let requests = nginx.requests().into_iter();
            requests
                .filter(|request| request.path.ends_with(ending))
                .count()
        };
        until("nginx has logged every download", || {
            downloads(".patch") >= 2 * nodes.len()
        });
        assert_eq!(downloads(".zst"), 2 * nodes.len());
        assert_eq!(downloads(".patch"), 2 * nodes.len());
    });
}

#[test]
fn a_node_knows_the_true_age_of_its_data() {
    sandbox::test(|| {
        let mut head = Head::start(BRISK);
        let first = manifest();
        until("the manifest is renewed", || {
            manifest().time() > first.time() + Duration::from_millis(100)
        });
        assert_eq!(manifest().payloads, first.payloads);
        head.daemon.kill();

        let mut stale = manifest();
        stale.revision.checked.wall -= Duration::from_hours(3);
        write_manifest(&stale, KEY);
        let nginx = Nginx::start(8080, FOLDER);
        let node = start_node("n1", &node_config(&[&nginx.url()], BRISK));
        let age = || node.status()["age_seconds"].as_f64().unwrap();
        until("a poll is answered 304", || {
            nginx.requests().iter().any(|request| request.status == 304)
        });
        assert!(
            age() >= 3.0 * 3600.0 && node.health() == 1,
            "{}",
            node.status()
        );
        head.daemon.restart();
        until("the node is fresh again", || {
            age() < 3600.0 && node.health() == 0
        });
    });
}

#[test]
fn a_miss_rechecks_the_manifest_at_a_bounded_rate() {
    sandbox::test(|| {
        let mut head = Head::start(IDLE);
        let nginx = Nginx::start(8080, FOLDER);
        let node = start_node(
            "n1",
            &node_config(&[&nginx.url()], "interval = \"1h\"\nmiss_timeout = \"20s\""),
        );
        let ana = head.add_user("ana");
        until("a lookup brings the new user", || {
            node.host.getent("passwd", "ana") == ana
        });

        let before = nginx.requests().len();
        let (_, took) =
            nsswarm_lab::timed(|| node.host.sh("getent passwd $(seq 9000 9999) || true"));
        let requests = nginx.requests().len() - before;
        assert!(
            requests as f64 <= 100.0 + 20.0 * took.as_secs_f64(),
            "{requests} requests in {took:?}"
        );
    });
}

#[test]
fn wait_holds_a_job_until_its_user_has_arrived() {
    sandbox::test(|| {
        let mut head = Head::start(IDLE);
        let node = start_node("n1", &node_config(&[FOLDER_URL], "interval = \"1h\""));
        assert_eq!(
            node.nsswarm(&["wait", "--user", "ana", "--timeout", "300ms"])
                .code(),
            1
        );
        let mut prolog = node.host.command(nsswarm_lab::product::PROGRAM);
        let mut prolog = prolog
            .args(["wait", "--user", "ana", "--timeout", "50s"])
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let ana = head.add_user("ana");
        assert!(prolog.wait().unwrap().success());
        assert_eq!(node.host.getent("passwd", "ana"), ana);
    });
}

#[test]
fn the_shrink_guard_is_the_job_of_the_head_alone() {
    sandbox::test(|| {
        let mut head = Head::start(IDLE);
        let node = start_node("n1", &node_config(&[FOLDER_URL], IDLE));
        let whole = manifest().payloads;
        head.site.users.truncate(3);
        head.site.write_files(ACCOUNTS);
        assert_eq!(head.daemon.nsswarm(&["refresh"]).code(), 1);
        assert_eq!(manifest().payloads, whole);

        assert!(head.daemon.nsswarm(&["refresh", "--force"]).succeeded());
        until_published(&head.daemon);
        node.refresh();
        assert_eq!(node.status()["users"], 3);
    });
}

#[test]
fn a_rebuilt_head_with_the_same_key_is_accepted() {
    sandbox::test(|| {
        let mut head = Head::start(IDLE);
        let node = start_node("n1", &node_config(&[FOLDER_URL], IDLE));
        head.daemon.power_off();
        sh(&format!("rm -r /var/lib/nsswarm {FOLDER}"));
        head.daemon.restart();
        let ana = head.add_user("ana");
        node.refresh();
        assert_eq!(node.host.getent("passwd", "ana"), ana);
    });
}

#[test]
fn a_head_that_cannot_publish_says_so_and_serves_on() {
    sandbox::test(|| {
        let mut head = Head::start(BRISK);
        sh(&format!("mount --bind -o ro {FOLDER} {FOLDER}"));
        let warns = |head: &Daemon| {
            head.nsswarm(&["status"])
                .text()
                .contains("cannot publish to /srv/www")
        };
        until("status has the cause", || warns(&head.daemon));
        assert_eq!(head.daemon.health(), 1);
        head.site.users.push(User::new("ana", 5001, 800));
        head.site.write_files(ACCOUNTS);
        head.daemon.host.nsswitch("files warm");
        until("the head serves a new user", || {
            head.daemon.host.getent("passwd", "ana").is_some()
        });
        assert_eq!(head.daemon.nsswarm(&["refresh"]).code(), 1);
        sh(&format!("umount -l {FOLDER}"));
        until_published(&head.daemon);
        until("the warning is gone", || !warns(&head.daemon));
        assert_eq!(head.daemon.health(), 0);
        assert_eq!(head.daemon.log().matches("cannot publish").count(), 1);
    });
}
