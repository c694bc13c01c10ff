//! Maps outlive their data and their daemon, and must harm nobody who still holds one.

use std::collections::HashSet;
use std::path::Path;
use std::{fs, thread};

use nsswarm_lab::process::Signal;
use nsswarm_lab::*;

use crate::common::*;

/// Changes both maps.
fn change(site: &mut Site, round: usize) {
    site.users[1].gecos = format!("round {round}");
    site.groups[1].members = (0..50)
        .map(|index| format!("r{round}m{index:02}"))
        .collect();
}

#[test]
fn a_killed_daemons_maps_are_void_at_once() {
    sandbox::test(|| {
        let site = Site::generate(20);
        let mut daemon = serve(&site);
        let passwd = fs::read_to_string("/etc/passwd").unwrap();
        for (round, signal) in [Signal::SIGKILL; 6]
            .into_iter()
            .chain([Signal::SIGTERM])
            .enumerate()
        {
            let mut client = client(&[]);
            assert_reads_maps(&mut client, &site.users[0]);
            daemon.signal(signal);
            daemon.wait_for_exit();

            let local = format!("u000001:x:{}:1:local:/:/bin/sh", 1000 + round);
            write("/etc/passwd", format!("{passwd}{local}\n"));
            append(
                "/etc/group",
                format!("new{round}:x:{}:root\n", 1000 + round),
            );
            assert_eq!(client.ask("pwnam u000001"), local);
            assert!(
                client
                    .ask("groups root")
                    .ends_with(&(1000 + round).to_string())
            );
            assert_eq!(client.ask("pwnam u000002"), site.users[2].line());

            daemon.restart();
            until_mapped();
        }
    });
}

#[test]
fn clients_move_to_the_next_daemons_maps() {
    sandbox::test(|| {
        let mut site = Site::generate(20);
        let mut daemon = serve(&site);
        let mut client = client(&[]);
        assert_reads_maps(&mut client, &site.users[1]);

        assert!(daemon.terminate().success());
        assert!(!Path::new(SOCKET).exists());
        assert_eq!(client.ask("pwnam u000001"), site.users[1].line());
        daemon.restart();
        change(&mut site, 1);
        publish(&daemon, &site);
        assert_reads_maps(&mut client, &site.users[1]);

        daemon.restart();
        change(&mut site, 2);
        publish(&daemon, &site);
        assert_reads_maps(&mut client, &site.users[1]);
    });
}

#[test]
fn a_restart_retires_maps_that_were_left_live() {
    sandbox::test(|| {
        let mut site = Site::generate(20);
        let mut daemon = serve(&site);
        let mut client = client(&[]);
        assert_reads_maps(&mut client, &site.users[1]);
        // Older kernels leave the maps as they are when a daemon dumps core.
        sh(&format!("cp -a {MAPS} /srv/live"));
        daemon.kill();
        sh(&format!(
            "cd /srv/live; for map in *; do dd if=$map of={MAPS}/$map conv=notrunc; done"
        ));
        assert_reads_maps(&mut client, &site.users[1]);

        daemon.restart();
        change(&mut site, 1);
        publish(&daemon, &site);
        assert_reads_maps(&mut client, &site.users[1]);
    });
}

#[test]
fn a_frozen_daemons_maps_still_answer() {
    sandbox::test(|| {
        let site = Site::generate(20);
        let daemon = serve(&site);
        let mut client = client(&[]);
        assert_reads_maps(&mut client, &site.users[0]);
        daemon.freeze();
        assert_reads_maps(&mut client, &site.users[7]);
    });
}

#[test]
fn a_reload_turns_the_route_off_and_on() {
    sandbox::test(|| {
        let mut site = Site::generate(20);
        let daemon = serve(&site);
        let mut client = client(&[]);
        assert_reads_maps(&mut client, &site.users[1]);

        daemon.reload(&config(&site).replace("nscd = true", "nscd = false"));
        until("the socket is gone", || !Path::new(SOCKET).exists());
        change(&mut site, 1);
        site.write_files(ACCOUNTS);
        daemon.refresh();
        assert_eq!(client.ask("pwnam u000001"), site.users[1].line());

        daemon.reload(&config(&site));
        until_mapped();
        assert_reads_maps(&mut client, &site.users[1]);
    });
}

#[test]
fn idle_clients_pin_only_member_lists() {
    sandbox::test(|| {
        own_file_system();
        // Large enough for huge pages, which must be split.
        let mut site = Site::generate(10_000);
        let mut daemon = serve(&site);
        let whole = bytes_used();
        let member_lists = 2 * site.group().len() as u64;
        assert!(member_lists < whole / 3);
        let mut idle = Vec::new();
        for round in 1..=3 {
            idle.push(client(&[]));
            assert_reads_maps(idle.last_mut().unwrap(), &site.users[0]);
            if round == 2 {
                daemon.restart();
            }
            change(&mut site, round);
            publish(&daemon, &site);
        }
        until("the old maps are reclaimed", || {
            bytes_used() < whole + 3 * member_lists
        });
        for client in &mut idle {
            assert_reads_maps(client, &site.users[1]);
        }
        until("the clients have let go of them", || bytes_used() <= whole);
    });
}

#[test]
fn a_lookup_that_is_stopped_while_its_map_is_reclaimed_ends_well() {
    sandbox::test(|| {
        let mut site = Site::generate(500);
        let mut daemon = serve(&site);
        for (round, restarts) in [(1, false), (2, true)] {
            let mut stalled = ["stall pwnam u000001", "stall grnam g000001"].map(|question| {
                let mut client = client(&[]);
                assert_eq!(client.ask(question), "stalled");
                client
            });
            if restarts {
                daemon.restart();
            }
            // The second rebuild begins only when the first has reclaimed.
            for step in 0..2 {
                change(&mut site, 10 * round + step);
                publish(&daemon, &site);
            }
            assert_eq!(stalled[0].ask(""), site.users[1].line());
            assert_eq!(stalled[1].ask(""), site.groups[1].line());
        }
    });
}

#[test]
fn busy_threads_see_only_whole_generations() {
    sandbox::test(|| {
        let mut site = Site::generate(200);
        let daemon = serve(&site);
        let mut published = HashSet::from([site.users[1].line(), site.groups[1].line()]);
        let program = static_lookup();
        let crowds = ["pwnam u000001", "grnam g000001"].map(|question| {
            // With no module, a lookup that falls off the route shows as a miss.
            let mut client = client_in_container(&program, &[]);
            let end = format!("/proc/{}/root/end", client.ask("pid"));
            (
                thread::spawn(move || client.ask(&format!("crowd /end {question}"))),
                end,
            )
        });
        for round in 0..15 {
            change(&mut site, round);
            published.extend([site.users[1].line(), site.groups[1].line()]);
            site.write_files(ACCOUNTS);
            daemon.refresh();
            append("/etc/group", format!("new{round}:x:{}:\n", 2000 + round));
        }
        for (crowd, end) in crowds {
            fs::write(end, "").unwrap();
            let answers = crowd.join().unwrap();
            let answers: HashSet<_> = answers.split_terminator('|').map(String::from).collect();
            assert!(
                answers.len() > 1 && answers.is_subset(&published),
                "{:?}",
                answers.difference(&published)
            );
        }
    });
}

#[test]
fn with_no_room_for_a_map_the_socket_answers() {
    sandbox::test(|| {
        own_file_system();
        let mut site = Site::generate(500);
        let daemon = serve(&site);
        let mut client = client_in_container(&static_lookup(), &[]);
        assert_reads_maps(&mut client, &site.users[1]);

        sh(&format!("mount -o remount,size={} /run/nscd", bytes_used()));
        change(&mut site, 1);
        site.write_files(ACCOUNTS);
        daemon.refresh();
        until_status_says(&daemon, &["No space left", "make room"]);
        assert_eq!(client.ask("pwnam u000001"), site.users[1].line());
        assert_eq!(client.ask("grnam g000001"), site.groups[1].line());

        sh("mount -o remount,size=64m /run/nscd");
        change(&mut site, 2);
        publish(&daemon, &site);
        assert_reads_maps(&mut client, &site.users[1]);
    });
}

#[test]
fn a_client_cannot_alter_a_map() {
    sandbox::test(|| {
        let _daemon = serve(&Site::generate(20));
        let writer = compile_c("writer", include_str!("writer.c"), &[]);
        let digests = || sh(&format!("cksum {MAPS}/*"));
        let before = digests();
        for request in [["11", "passwd"], ["12", "group"]] {
            let report = command_as(sandbox::NOBODY, &writer).args(request).run();
            let allowed: Vec<_> = report
                .lines()
                .filter(|line| !line.starts_with("refused"))
                .collect();
            assert_eq!(
                (allowed, report.lines().count()),
                (vec!["allowed read"], 14)
            );
        }
        assert_eq!(digests(), before);
    });
}
