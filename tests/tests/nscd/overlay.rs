//! A node's base and overlay give the answers of a full build, by mapping, socket and nscd.

use std::fs;
use std::os::unix::fs::MetadataExt;

use nsswarm_core::LEAST_FOLD_SIZE;
use nsswarm_lab::daemon::{LIVE, SNAPSHOT};
use nsswarm_lab::*;

use crate::common::*;

/// Enough for a base that the daemon maps, and that an overlay can grow on until it is due.
const USERS: u32 = 12_000;

fn has_overlay() -> bool {
    fs::metadata(SNAPSHOT).unwrap().nlink() == 1
}

/// A client that finds no nscd, and no snapshot to map.
fn client_of_the_socket() -> Client {
    let script =
        "mount -t tmpfs tmpfs /run/nscd; mount --bind /dev/null /run/nsswarm/snapshot; exec \"$0\"";
    let mut unshare = command("unshare");
    Client::spawn(unshare.args(["--mount", "sh", "-ec", script]).arg(lookup()))
}

/// Makes one random change among the first accounts, and gives the questions that it may alter.
fn change(site: &mut Site, random: &mut fastrand::Rng) -> Vec<String> {
    let (user, group) = (random.usize(..30), random.usize(..10));
    let questions = |site: &Site| {
        let (user, group) = (&site.users[user], &site.groups[group]);
        [
            format!("pwnam {}", user.name),
            format!("pwuid {}", user.uid),
            format!("groups {}", user.name),
            format!("grnam {}", group.name),
            format!("grgid {}", group.gid),
        ]
    };
    let before = questions(site);
    let name = site.users[user].name.clone();
    let (new_name, new_id) = (format!("new{}", random.u32(..)), random.u32(5000..5100));
    match random.u32(..9) {
        0 => site.users[user].name = new_name,
        1 => site.users[user].uid = new_id,
        2 => site.users[user].gecos = new_name,
        3 => drop(site.users.remove(user)),
        4 => site.users.insert(user, User::new(&new_name, new_id, 5000)),
        5 => site.groups[group].members.push(name),
        6 => drop(site.groups[group].members.pop()),
        7 => site.groups[group].gid = new_id,
        _ => site.groups[group] = Group::new(&new_name, new_id, &[&name]),
    }
    [before, questions(site)].concat()
}

#[test]
fn random_changes_give_the_answers_of_a_full_build_on_every_route() {
    sandbox::test(|| {
        let mut site = Site::generate(2000);
        let daemon = serve(&site);
        let mut random = fastrand::Rng::with_seed(21);
        let mut long_lived = [client(&[]), client_without_route()];
        let mut questions = Vec::new();
        for round in 0..8 {
            for _ in 0..6 {
                questions.extend(change(&mut site, &mut random));
                publish(&daemon, &site);
            }
            assert!(has_overlay());

            let host = Host::node(&format!("fresh{round}"));
            host.nsswitch("files warm");
            let source = site.write_files_on(&host, ACCOUNTS);
            let fresh = Daemon::start_on(&host, &(source + "[metrics]\nlisten = \"off\"\n"));
            assert_eq!(
                daemon.status()["snapshot_id"],
                fresh.status()["snapshot_id"]
            );
            let expected = Client::spawn(&mut host.command(lookup())).ask_all(questions.clone());
            for client in long_lived.iter_mut().chain([&mut client_of_the_socket()]) {
                assert_eq!(client.ask_all(questions.clone()), expected);
            }
            for database in ["passwd", "group"] {
                let getent = format!("getent {database}");
                let all = host.sh(&getent);
                assert_eq!(sh(&getent), all);
                let script = format!("mount --bind /dev/null {SNAPSHOT}; {getent}");
                assert_eq!(sh(&format!("unshare --mount sh -ec '{script}'")), all);
            }
        }
    });
}

#[test]
fn a_full_overlay_is_folded_while_all_cores_are_busy() {
    sandbox::test(|| {
        let mut site = Site::generate(USERS);
        let daemon = serve(&site);
        let mut idle = client_without_route();
        assert_eq!(idle.ask("pwnam u000007"), site.users[7].line());
        let cores = std::thread::available_parallelism().unwrap().get();
        let spin = || Process::spawn("spin", command("sh").args(["-c", "while :; do :; done"]));
        let jobs = Vec::from_iter((0..cores).map(|_| spin()));

        // An edit takes about 1 KiB of the overlay.
        let edits = LEAST_FOLD_SIZE >> 10;
        let mut edit = |range: std::ops::Range<usize>| {
            for user in &mut site.users[range] {
                user.gecos = "x".repeat(950);
            }
            publish(&daemon, &site);
        };
        edit(0..edits * 3 / 4);
        assert!(has_overlay());
        edit(edits * 3 / 4..edits * 5 / 4);
        until("the overlay is folded", || !has_overlay());
        drop(jobs);

        assert_eq!(idle.ask("pwnam u000007"), site.users[7].line());
        until("the daemon maps the new base alone", || {
            daemon.refresh();
            let maps = fs::read_to_string(format!("/proc/{}/maps", daemon.pid())).unwrap();
            let inodes = maps.lines().filter(|line| line.contains(LIVE));
            let inodes = inodes.map(|line| line.split_whitespace().nth(4).unwrap());
            let bases = sh(&format!("ls {SNAPSHOT}.*")).lines().count();
            bases == 1 && inodes.eq([fs::metadata(SNAPSHOT).unwrap().ino().to_string()])
        });
    });
}

#[test]
fn changes_go_on_where_there_is_no_room_for_a_fold() {
    sandbox::test(|| {
        sh(&format!(
            "mkdir -p {LIVE}; mount -t tmpfs -o mode=755 tmpfs {LIVE}"
        ));
        let mut site = Site::generate(2 * USERS);
        let config = site.write_files(ACCOUNTS) + "[metrics]\nlisten = \"off\"\n";
        let daemon = Daemon::start(&config);
        nsswitch("warm");
        // That is room for the live overlay and the next, and not for a base.
        let used = sh(&format!("df --output=used {LIVE} | tail -n1"));
        let size = used.trim().parse::<usize>().unwrap() + 3000;
        sh(&format!("mount -o remount,size={size}k {LIVE}"));
        for user in &mut site.users[..(LEAST_FOLD_SIZE >> 10) * 5 / 4] {
            user.gecos = "x".repeat(950);
        }
        site.write_files(ACCOUNTS);
        daemon.refresh();
        until("the fold fails", || daemon.log().contains("no new base"));

        let ana = User::new("ana", 5001, 5001);
        site.users.push(ana.clone());
        site.write_files(ACCOUNTS);
        daemon.refresh();
        assert_eq!(getent("passwd", "ana"), Some(ana.line()));
        assert!(has_overlay() && daemon.health() == 0);
    });
}

#[test]
fn a_small_base_that_was_written_to_is_mended() {
    sandbox::test(|| {
        let site = Site::generate(500);
        let daemon = serve(&site);
        let payloads = || {
            let read = |name| fs::read(format!("{LIVE}/{name}")).unwrap().split_off(128);
            ["snapshot", "access", "access-private"].map(read)
        };
        let intact = payloads();
        sh(&format!(
            "cd {LIVE}; for base in snapshot.* access*.*; do printf x | dd of=$base bs=1 seek=200 conv=notrunc; done"
        ));
        assert!(
            payloads()
                .iter()
                .zip(&intact)
                .all(|(now, then)| now != then)
        );
        daemon.refresh();
        assert!(payloads() == intact);
    });
}

#[test]
fn an_overlay_outlasts_a_restart_a_reboot_and_the_loss_of_its_base() {
    sandbox::test(|| {
        let mut site = Site::generate(USERS);
        let mut daemon = serve(&site);
        site.users.push(User::new("ana", 5001, 5001));
        publish(&daemon, &site);
        let has_ana =
            || client_without_route().ask("pwnam ana") == site.users[USERS as usize].line();
        assert!(has_overlay() && has_ana());

        sh(&format!("rm {SNAPSHOT}.*"));
        assert!(has_ana(), "the socket answers");
        daemon.refresh();
        daemon.kill();
        assert!(has_ana(), "the base is back");

        fs::remove_dir_all(ACCOUNTS).unwrap();
        daemon.restart();
        assert!(has_ana());
        daemon.power_off();
        daemon.restart();
        assert!(has_ana());
    });
}
