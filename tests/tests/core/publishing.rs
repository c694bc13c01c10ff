//! Readers while snapshots come and go.

use std::fs;

use nsswarm_lab::daemon::SNAPSHOT;
use nsswarm_lab::*;

use crate::common::*;

/// Each generation moves every home, which the guard would hold.
const UNGUARDED: &str = "max_change_percent = 100\n";

/// The generation that `reader.c` describes.
fn generation(users: u32, number: usize) -> Site {
    let mut site = Site::generate(users);
    for user in &mut site.users {
        (user.gecos, user.home) = (number.to_string(), format!("/home/{number}"));
    }
    let mut moving = Group::new("moving", 5000, &[&format!("m{number}")]);
    moving.members.extend(
        site.users[..number % 50]
            .iter()
            .map(|user| user.name.clone()),
    );
    site.groups.push(moving);
    site
}

#[test]
fn readers_get_whole_answers_through_hundreds_of_publishes_and_kills() {
    sandbox::test(|| {
        let mut daemon =
            Daemon::start(&(generation(200, 1).write_files(ACCOUNTS) + MANUAL + UNGUARDED));
        nsswitch("warm");
        let program = client::program("reader");
        let mut readers: Vec<_> = (0..3)
            .map(|index| Client::spawn(&mut command_as(6000 + index, &program)))
            .collect();
        readers
            .iter_mut()
            .for_each(|reader| assert_eq!(reader.read_line(), "ready"));

        let (mut random, mut refresh_takes) = (fastrand::Rng::with_seed(4), 0.0);
        for number in 2..=300 {
            generation(200, number).write_files(ACCOUNTS);
            if number % 3 == 1 {
                let _refresh = Process::spawn("refresh", command("nsswarm").arg("refresh"));
                let_pass(refresh_takes * random.f64());
                daemon.restart();
            } else {
                refresh_takes = timed(|| daemon.refresh()).1.as_secs_f64();
            }
        }
        for reader in readers {
            let figures: Vec<u32> = reader
                .finish()
                .split(' ')
                .map(|figure| figure.parse().unwrap())
                .collect();
            let (generations, mappings) = (figures[0], figures[1]);
            println!("a reader saw {generations} generations, and had at most {mappings} mapped");
            // A snapshot may take two mappings: its base and its overlay.
            assert!(generations >= 100 && (1..=10).contains(&mappings));
        }
    });
}

#[test]
fn idle_readers_do_not_pin_retired_snapshots() {
    sandbox::test(|| {
        own_file_system("/run/nsswarm");
        let mut daemon = serve(&(generation(2000, 0).write_files(ACCOUNTS) + MANUAL + UNGUARDED));
        let (mut idle, mut site) = (Vec::new(), Site::default());
        for number in 1..=12 {
            let mut client = Client::start();
            assert!(client.ask("pwnam u000007").starts_with("u000007:"));
            idle.push(client);
            site = generation(2000, number);
            site.write_files(ACCOUNTS);
            if number % 2 == 0 {
                daemon.restart();
            }
            daemon.refresh();
        }
        // The live one, the two last retired, and the headers of the rest.
        let room = fs::metadata(SNAPSHOT).unwrap().len() * 7 / 2;
        until_within(
            std::time::Duration::from_secs(10),
            "the space is reclaimed",
            || bytes_used("/run/nsswarm") < room,
        );
        for client in &mut idle {
            assert_eq!(client.ask("pwnam u001999"), site.users[1999].line());
        }
    });
}

#[test]
fn retired_snapshot_is_reclaimed_after_two_minutes() {
    sandbox::test(|| {
        own_file_system("/run/nsswarm");
        let daemon = serve(&(generation(2000, 0).write_files(ACCOUNTS) + MANUAL + UNGUARDED));
        let mut idle = Client::start();
        assert!(idle.ask("pwnam u000007").starts_with("u000007:"));
        let site = generation(2000, 1);
        site.write_files(ACCOUNTS);
        let size = fs::metadata(SNAPSHOT).unwrap().len();
        for (retired_ago, pinned) in [(0, true), (60, true), (125, false)] {
            sh(&format!(
                "touch -cd '-{retired_ago} seconds' /run/nsswarm/retired/*"
            ));
            daemon.refresh();
            assert_eq!(
                bytes_used("/run/nsswarm") > size * 3 / 2,
                pinned,
                "{retired_ago} s"
            );
        }
        assert_eq!(idle.ask("pwnam u001999"), site.users[1999].line());
    });
}

#[test]
fn running_process_follows_the_daemon_after_the_live_folder_is_removed() {
    sandbox::test(|| {
        let mut daemon = serve(&(generation(100, 1).write_files(ACCOUNTS) + MANUAL + UNGUARDED));
        let mut client = Client::start();
        let old = client.ask("pwnam u000007");
        daemon.power_off();
        let_pass(1.2);
        assert_eq!(
            client.ask("pwnam u000007"),
            old,
            "what is mapped is better than nothing"
        );

        let new = generation(100, 2);
        new.write_files(ACCOUNTS);
        daemon.restart();
        daemon.refresh();
        until("it finds the new file", || {
            client.ask("pwnam u000007") == new.users[7].line()
        });
    });
}

#[test]
fn running_daemon_restores_a_removed_live_folder() {
    sandbox::test(|| {
        let site = Site::generate(100);
        let daemon = serve(&(site.write_files(ACCOUNTS) + CHECKING));
        sh("rm -r /run/nsswarm");
        until("the snapshot and the socket are back", || {
            fs::exists(SNAPSHOT).unwrap() && daemon.health() == 0
        });
        assert_serves(&site);
    });
}
