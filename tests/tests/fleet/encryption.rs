//! Only a host that has the secret can read a bundle.

use std::fs;
use std::path::Path;

use nsswarm_lab::daemon::CONFIG;
use nsswarm_lab::release::{self, PUBLISHED, V0_2};
use nsswarm_lab::{Daemon, Host, Site, files_under, sandbox, sh, until, write};

use crate::common::*;

const SECRET: &str = "/srv/keys/fleet.key.secret";
/// A node that has its own copy of the keys has them under this name.
const NODES_KEY: &str = "/srv/node/fleet.key";
const NODES_SECRET: &str = "/srv/node/fleet.key.secret";

fn start_node_with_own_keys(url: &str, refresh: &str) -> Daemon {
    sh(&format!("mkdir /srv/node; cp -p {KEY}.* /srv/node/"));
    let source = bundle_source(&[url], &[NODES_KEY]);
    start_node("n1", &(source + &settings(refresh)))
}

fn copy_secret() {
    sh(&format!("cp -p {SECRET} {NODES_SECRET}"));
}

#[track_caller]
fn secret(step: &str) -> String {
    Host::local().nsswarm_exits(&format!("keygen --out {KEY} --secret {step}"), 0)
}

/// The files that show a name or a hash, or hold anything that zstd packed.
fn readable_files(folder: &str) -> Vec<String> {
    let signs: [&[u8]; 4] = [b"u0000", b"\x28\xb5\x2f\xfd", b"nsswarm-patch", b"payload "];
    let mut readable = Vec::new();
    for file in files_under(Path::new(folder)) {
        let content = fs::read(Path::new(folder).join(&file)).unwrap();
        let shows = |sign: &&[u8]| content.windows(sign.len()).any(|bytes| bytes == *sign);
        if signs.iter().any(shows) {
            readable.push(file.display().to_string());
        }
    }
    readable
}

/// The lines that `doctor` prints for one of its checks.
fn findings(host: &Host, check: &str) -> String {
    let text = host.nsswarm(&["doctor"]).stdout;
    let label = format!(" {check}: ");
    Vec::from_iter(text.lines().filter(|line| line.contains(&label))).join("\n")
}

#[track_caller]
fn assert_holds(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "expected {wanted:?}: {text}");
}

#[track_caller]
fn assert_follows(node: &Daemon, head: &mut Head, name: &str) {
    let line = head.add_user(name);
    node.refresh();
    assert_eq!((node.host.getent("passwd", name), node.health()), (line, 0));
}

#[test]
fn no_file_of_a_folder_or_a_seed_can_be_read_by_default() {
    sandbox::test(|| {
        let mut head = Head::start(IDLE);
        head.add_user("ana");
        sh("nsswarm block u000003; nsswarm seed --out /srv/seed");
        for (folder, files) in [(FOLDER, 5), ("/srv/seed", 3)] {
            assert!(files_under(Path::new(folder)).len() >= files);
            assert_eq!(readable_files(folder), [""; 0]);
        }
        assert_eq!(head.daemon.status()["bundle_readable"], false);
        assert!(findings(&head.daemon.host, "secrets").starts_with("ok"));
    });
}

#[test]
fn an_existing_fleet_is_told_that_its_bundle_is_readable_until_it_takes_the_step() {
    sandbox::test(|| {
        keygen(KEY);
        fs::remove_file(SECRET).unwrap();
        // This runs `keygen` again, which must add no secret unasked.
        let mut head = Head::start(IDLE);
        let node = start_node_with_own_keys(FOLDER_URL, IDLE);
        assert_follows(&node, &mut head, "ana");
        sh("nsswarm block u000003");
        assert_holds(&sh("nsswarm seed --out /srv/seed"), "is readable");
        assert!(readable_files(FOLDER).len() >= 5);
        for daemon in [&head.daemon, &node] {
            let status = daemon.host.nsswarm_exits("status", 0);
            assert_holds(&status, "the bundle is readable");
        }
        let doctor = || findings(&Host::local(), "secrets");
        assert_holds(&doctor(), "FAIL  secrets: the bundle is readable");

        secret("add");
        assert_holds(&doctor(), "FAIL  secrets: the bundle is readable");
        copy_secret();
        assert_follows(&node, &mut head, "bob");
        sh("nsswarm reload; nsswarm seed --out /srv/seed");
        assert_eq!(readable_files(FOLDER), [""; 0]);
        assert_eq!(readable_files("/srv/seed"), [""; 0]);
        assert_follows(&node, &mut head, "cy");
        for daemon in [&head.daemon, &node] {
            assert_eq!(daemon.status()["bundle_readable"], false);
        }
        assert!(doctor().starts_with("ok"), "{}", doctor());
    });
}

#[test]
fn the_readable_files_of_an_earlier_release_leave_the_folder() {
    sandbox::test(|| {
        let head = V0_2.start_stored(&Host::local(), "head");
        assert_ne!(readable_files(PUBLISHED), [""; 0]);
        secret("add");
        sh("nsswarm reload");
        assert_eq!(readable_files(PUBLISHED), [""; 0]);
        let source = bundle_source(&["file:///srv/www"], &[KEY]);
        let node = release::start(&Host::node("n1"), &(source + &settings(IDLE)));
        assert_eq!(payload(&node), payload(&head));
    });
}

#[test]
fn the_secret_is_changed_under_a_long_poll_with_no_reload_of_the_node_and_no_gap() {
    sandbox::test(|| {
        let mut head = Head::start_with(IDLE, &listen());
        let node = start_node_with_own_keys("http://127.0.0.1:19277/", WATCHING);
        let mut until_told_of = |name| {
            let line = head.add_user(name);
            until("the node has the user", || {
                node.host.getent("passwd", name) == line
            });
        };
        let old = fs::read(SECRET).unwrap();
        secret("next");
        sh("nsswarm reload");
        until_told_of("ana");
        copy_secret();
        secret("switch");
        sh("nsswarm reload");
        until_told_of("bob");
        until_told_of("cy");
        assert!(!node.log().contains("secret"), "{}", node.log());

        write(NODES_SECRET, old);
        assert_holds(&findings(&node.host, "source"), "lacks its secret");
    });
}

#[test]
fn a_node_without_the_secret_keeps_its_data_and_names_the_file() {
    sandbox::test(|| {
        let mut head = Head::start(IDLE);
        let mut node = start_node_with_own_keys(FOLDER_URL, IDLE);
        let held = payload(&node);
        secret("next");
        secret("switch");
        sh("nsswarm reload");
        head.add_user("ana");
        assert_refused(&node, &format!("{NODES_SECRET} lacks its secret"));

        fs::remove_file(NODES_SECRET).unwrap();
        node.power_off();
        node.restart();
        assert_refused(&node, &format!("{NODES_SECRET} is missing"));
        write(NODES_SECRET, "mistyped\n");
        node.restart();
        assert_refused(&node, &format!("{NODES_SECRET} has a line 1"));
        assert_eq!(payload(&node), held);

        let text = fs::read_to_string(SECRET).unwrap().replace('\n', " \r\n");
        write(NODES_SECRET, format!("\u{feff}{text}"));
        assert_follows(&node, &mut head, "bob");
    });
}

#[test]
fn a_head_that_loses_its_secret_publishes_nothing_readable() {
    sandbox::test(|| {
        let mut head = Head::start(IDLE);
        let node = start_node_with_own_keys(FOLDER_URL, IDLE);
        let host = Host::local();
        write(SECRET, "");
        assert_holds(&host.nsswarm_exits("reload", 1), "holds no secret");
        fs::remove_file(SECRET).unwrap();
        let missing = format!("{SECRET} is missing");
        for command in ["reload", "seed --out /srv/seed"] {
            assert_holds(&host.nsswarm_exits(command, 1), &missing);
        }
        assert_holds(&findings(&host, "secrets"), &missing);
        host.nsswarm_exits("block u000003", 0);
        node.refresh();
        assert_eq!(node.status()["blocked_by_head"][0], "u000003");
        assert_eq!(readable_files(FOLDER), [""; 0]);

        head.daemon.power_off();
        host.remove_folder(FOLDER);
        assert_holds(&host.nsswarm_exits("run", 1), &missing);
        assert!(!Path::new(MANIFEST).exists());

        sh(&format!("cp -p {NODES_SECRET} {SECRET}"));
        head.daemon.restart();
        assert_follows(&node, &mut head, "bob");
    });
}

#[test]
fn each_step_of_keygen_can_be_run_again_and_keeps_the_files_owner() {
    sandbox::test(|| {
        let host = Host::local();
        host.nsswarm_exits(&format!("keygen --out {KEY} --secret add"), 1);
        keygen(KEY);
        fs::remove_file(SECRET).unwrap();
        host.nsswarm_exits(&format!("keygen --out {KEY} --secret next"), 1);
        let mut seen = Vec::new();
        for step in ["add", "next", "switch"] {
            assert!(secret(step).starts_with("Wrote"));
            assert!(secret(step).starts_with("Nothing to change"));
            assert_eq!(sh(&format!("stat -c '%a %G' {SECRET}")), "640 nsswarm");
            seen.push(sh(&format!("grep -v '#' {SECRET}")));
        }
        assert_eq!(seen[1], format!("{}\n{}", seen[0], seen[2]));
        assert_ne!(seen[0], seen[2]);
    });
}

#[test]
fn doctor_checks_who_can_read_the_secret_on_a_head_and_on_a_node() {
    sandbox::test(|| {
        keygen(KEY);
        let head = head_config(&Site::generate(20).write_files(ACCOUNTS), KEY, IDLE);
        for config in [head, node_config(&[FOLDER_URL], IDLE)] {
            write(CONFIG, config);
            for (mode, finding) in [
                (600, format!("the user nsswarm cannot read {SECRET}")),
                (644, format!("anyone can read {SECRET}")),
                (640, "ok".to_owned()),
            ] {
                sh(&format!("chmod {mode} {SECRET}"));
                assert_holds(&findings(&Host::local(), "secrets"), &finding);
            }
        }
    });
}
