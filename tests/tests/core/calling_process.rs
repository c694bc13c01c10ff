//! The module never harms the process that loaded it.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, thread};

use nsswarm_lab::daemon::{SNAPSHOT, SOCKET};
use nsswarm_lab::*;

use crate::common::*;

/// Runs a mode of `hazards.c` by both routes, while one snapshot after another is published.
fn survives(hazard: &str) {
    sandbox::test(|| {
        let program = client::program("hazards");
        on_both_routes(|route| {
            let mut site = Site::generate(100);
            let daemon = Daemon::start(&(site.write_files(ACCOUNTS) + &route.config()));
            // glibc's own `files` keeps a descriptor while enumerating, and leaks one when
            // cancelled.
            nsswitch("warm");
            let over = AtomicBool::new(false);
            let done = thread::scope(|scope| {
                scope.spawn(|| {
                    while !over.load(Ordering::Relaxed) {
                        site.users[0].gecos.push('x');
                        site.write_files(ACCOUNTS);
                        daemon.refresh();
                    }
                });
                let done = command(&program).arg(hazard).finish();
                over.store(true, Ordering::Relaxed);
                done
            });
            assert!(
                done.succeeded() && done.text().trim().is_empty(),
                "{done:?}"
            );
        });
    });
}

#[test]
fn fork_while_threads_look_up_gives_right_answers() {
    survives("fork");
}

#[test]
fn lookups_work_in_exit_handlers_and_thread_destructors() {
    survives("exit");
}

#[test]
fn lookups_fit_a_16_kib_stack() {
    survives("stack");
}

#[test]
fn cancelled_threads_neither_abort_nor_leak() {
    survives("cancel");
}

#[test]
fn closed_and_reused_descriptors_are_untouched() {
    survives("descriptors");
}

#[test]
fn every_buffer_size_and_alignment_is_honoured() {
    sandbox::test(|| {
        let users = (1..=8)
            .map(|length| User::new(&"u".repeat(length), 5000 + length as u32, 5000))
            .collect();
        let members = ["a", "bb", "ccc", "dddd", "eeeee", "ffffff", "ggggggg"];
        let groups = (0..=7)
            .map(|count| Group::new(&format!("g{count}"), 5000 + count as u32, &members[..count]));
        let site = Site {
            users,
            groups: groups.collect(),
        };
        on_both_routes(|route| {
            let _daemon = Daemon::start(&(site.write_files(ACCOUNTS) + &route.config()));
            nsswitch("warm");
            assert_eq!(
                command(client::program("buffers")).run(),
                "8 users, 8 groups"
            );
        });
    });
}

#[test]
fn enumeration_keeps_its_generation_through_lookups_and_new_snapshots() {
    sandbox::test(|| {
        on_both_routes(|route| {
            let old = Site::generate(3000);
            let daemon = Daemon::start(&(old.write_files(ACCOUNTS) + &route.config()));
            nsswitch("warm");
            let mut client = Client::start();
            let mut users = client.ask_all(vec!["pwent".to_owned(); 10]);
            let mut groups = client.ask_all(vec!["grent".to_owned(); 10]);

            // Enough generations that the first one's space is reclaimed.
            let mut new = old.clone();
            for round in 0..5 {
                new.users.remove(0);
                new.groups.remove(0);
                new.users
                    .iter_mut()
                    .for_each(|user| user.gecos = format!("round {round}"));
                new.write_files(ACCOUNTS);
                daemon.refresh();
                assert_eq!(
                    client.ask("pwnam u002999"),
                    new.users.last().unwrap().line(),
                    "seen on the next call"
                );
                assert_eq!(client.ask("grnam g000000"), "none");
                users.push(client.ask("pwent"));
                groups.push(client.ask("grent"));
            }
            users.extend(client.rest_of("pwent"));
            groups.extend(client.rest_of("grent"));
            assert_same("users", &sorted(users), &old.passwd_lines());
            assert_same("groups", &sorted(groups), &old.group_lines());

            client.ask("setpwent");
            assert_same(
                "the next enumeration",
                &sorted(client.rest_of("pwent")),
                &new.passwd_lines(),
            );
        });
    });
}

#[test]
fn timer_signals_neither_fail_a_miss_nor_extend_its_deadline() {
    sandbox::timed_test(|| {
        let slapd = Slapd::start(&Site::generate(100).ldif());
        let proxy = Proxy::start(slapd.options.port);
        let source = ldap_through(&proxy);
        let daemon = serve(&(source + "[refresh]\nmiss_timeout = \"3s\"\n"));
        let mut client = Client::start();
        client.ask("timer");

        let ana = newcomer("ana", 5001);
        slapd.apply(ana.entry());
        proxy.set(Link::Delayed(Duration::from_millis(50)));
        assert_eq!(client.ask("pwnam ana"), ana.line());

        daemon.freeze();
        let (answer, took) = timed(|| client.ask("pwnam bob"));
        assert_eq!(answer, "none");
        assert!((2.9..5.0).contains(&took.as_secs_f64()), "{took:?}");
    });
}

#[derive(Clone, Copy, Debug)]
enum Misbehaviour {
    CloseUnread,
    CloseAfter(usize),
    Drip,
    Garble(u8),
}

/// Takes the daemon's place at its socket, and passes its replies on badly.
fn stand_between() -> Arc<Mutex<Misbehaviour>> {
    const REAL: &str = "/run/nsswarm/real-socket";
    // The daemon would take its place back by way of this name.
    fs::create_dir(format!("{SOCKET}.new")).unwrap();
    fs::rename(SOCKET, REAL).unwrap();
    let listener = UnixListener::bind(SOCKET).unwrap();
    let misbehaviour = Arc::new(Mutex::new(Misbehaviour::CloseUnread));
    let shared = misbehaviour.clone();
    let relay = |mut client: UnixStream, misbehaviour| -> std::io::Result<()> {
        if matches!(misbehaviour, Misbehaviour::CloseUnread) {
            return Ok(());
        }
        let (mut daemon, mut bytes) = (UnixStream::connect(REAL)?, [0; 4096]);
        let length = client.read(&mut bytes)?;
        daemon.write_all(&bytes[..length])?;
        let length = daemon.read(&mut bytes)?;
        match misbehaviour {
            Misbehaviour::CloseAfter(limit) => client.write_all(&bytes[..limit.min(length - 1)]),
            Misbehaviour::Garble(byte) => client.write_all(&vec![byte; length]),
            _ => bytes[..length].iter().try_for_each(|&byte| {
                let_pass(0.1);
                client.write_all(&[byte])
            }),
        }
    };
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let misbehaviour = *shared.lock().unwrap();
            thread::spawn(move || relay(client, misbehaviour));
        }
    });
    misbehaviour
}

#[test]
fn broken_replies_are_errors_within_one_deadline_and_raise_no_signal() {
    sandbox::test(|| {
        let mut site = Site::generate(100);
        site.users[0].gecos = "x".repeat(500);
        let _daemon = serve(&(site.write_files(ACCOUNTS) + &Route::Socket.config()));
        let setting = stand_between();
        let cuts = [0, 1, 4, 7, 8, 9, 20, usize::MAX].map(Misbehaviour::CloseAfter);
        let others = [
            Misbehaviour::Garble(0),
            Misbehaviour::Garble(0xff),
            Misbehaviour::Drip,
        ];
        for misbehaviour in cuts
            .into_iter()
            .chain([Misbehaviour::CloseUnread; 20])
            .chain(others)
        {
            *setting.lock().unwrap() = misbehaviour;
            let mut client = Client::start();
            client.ask("timer");
            let (answer, took) = timed(|| client.ask("pwnam u000000"));
            assert!(answer.starts_with("error"), "{misbehaviour:?}: {answer}");
            assert!(
                took < Duration::from_secs(15),
                "{misbehaviour:?}: {took:?}; the whole reply takes 50 s"
            );
            client.finish();
        }
    });
}

#[test]
fn known_and_local_accounts_never_touch_the_socket() {
    sandbox::test(|| {
        let site = Site::generate(100);
        let daemon = serve(&site.write_files(ACCOUNTS));
        daemon.freeze();
        let trace = |script: &str| {
            command("strace")
                .args([
                    "-f",
                    "-e",
                    "trace=connect",
                    "-o",
                    "/tmp/trace",
                    "sh",
                    "-ec",
                    script,
                ])
                .run();
            fs::read_to_string("/tmp/trace").unwrap()
        };
        let known = trace(
            "id root; id nobody; id u000007; getent passwd 100008; getent passwd; getent group",
        );
        assert!(!known.contains(SOCKET), "{known}");
        assert!(
            trace("! id stranger").contains(SOCKET),
            "a miss does ask, so the trace can show it"
        );
    });
}

#[test]
fn full_listen_queue_costs_a_miss_no_more_than_its_timeout() {
    sandbox::timed_test(|| {
        use nix::sys::socket::{Backlog, listen};
        let site = Site::generate(100);
        serve(&site.write_files(ACCOUNTS)).kill();
        fs::remove_file(SOCKET).unwrap();
        let listener = UnixListener::bind(SOCKET).unwrap();
        listen(&listener, Backlog::new(0).unwrap()).unwrap();
        let _queued = UnixStream::connect(SOCKET).unwrap();

        let mut client = Client::start();
        assert_eq!(client.ask("pwnam u000007"), site.users[7].line());
        let (answer, took) = timed(|| client.ask("pwnam stranger"));
        assert_eq!(answer, "none");
        assert!(took < Duration::from_millis(1500), "{took:?}");
    });
}

#[test]
fn unreadable_snapshot_falls_back_to_the_socket() {
    sandbox::test(|| {
        let site = Site::generate(100);
        let daemon = serve(&(site.write_files(ACCOUNTS) + MANUAL));
        let whole = fs::read(SNAPSHOT).unwrap();
        let check = |what: &str| {
            println!("{what}");
            assert_eq!(getent("passwd", "u000099"), Some(site.users[99].line()));
            assert_eq!(
                groups_of("u000099").as_ref(),
                Some(&site.memberships()["u000099"])
            );
            assert_serves(&site);
        };
        for length in [0, 1, 8, 64, 4096, 4097, whole.len() / 2, whole.len() - 1] {
            write(SNAPSHOT, &whole[..length]);
            check(&format!("cut to {length} bytes"));
        }
        let mut random = fastrand::Rng::with_seed(1);
        write(
            SNAPSHOT,
            whole.iter().map(|_| random.u8(..)).collect::<Vec<_>>(),
        );
        check("garbage");
        for maker in ["mkfifo", "mkdir", "ln -s /dev/zero"] {
            // A running daemon may put the snapshot back between the two commands.
            daemon.freeze();
            sh(&format!("rm -r {SNAPSHOT}; {maker} {SNAPSHOT}"));
            daemon.thaw();
            check(maker);
        }
    });
}

#[test]
fn damage_inside_a_snapshot_never_crashes_a_reader() {
    sandbox::test(|| {
        serve(&Site::generate(20).write_files(ACCOUNTS)).kill();
        let whole = fs::read(SNAPSHOT).unwrap();
        let mut random = fastrand::Rng::with_seed(2);
        for round in 0..100 {
            let mut damaged = whole.clone();
            for _ in 0..=round {
                damaged[random.usize(..whole.len())] = random.u8(..);
            }
            write(SNAPSHOT, damaged);
            for question in [
                "passwd",
                "group",
                "passwd u000003 100004",
                "group g000001 700002",
                "initgroups u000005",
            ] {
                let done = command("getent").args(question.split(' ')).finish();
                assert!(
                    matches!(done.status.code(), Some(0 | 2)),
                    "round {round}, {question}: {}",
                    done.status
                );
            }
        }
    });
}

#[test]
fn running_process_takes_no_snapshot_from_a_folder_that_a_user_has_come_to_own() {
    sandbox::test(|| {
        let (site, mut forged) = (Site::generate(100), Site::generate(100));
        forged.users[7].shell = "/bin/forged".into();
        let daemon = serve(&forged.write_files(ACCOUNTS));
        sh(&format!("cp {SNAPSHOT} /tmp/forged"));
        site.write_files(ACCOUNTS);
        daemon.refresh();
        let mut client = Client::start();
        assert_eq!(client.ask("pwnam u000007"), site.users[7].line());
        drop(daemon);

        // What a process sees after a chroot into that user's home.
        sh(&format!(
            "rm {SNAPSHOT}; cp /tmp/forged {SNAPSHOT}; chown -R 5001 /run/nsswarm"
        ));
        let_pass(1.2);
        assert_eq!(
            getent("passwd", "u000007"),
            Some(forged.users[7].line()),
            "the copy itself is readable"
        );
        assert_eq!(client.ask("pwnam u000007"), site.users[7].line());
    });
}

#[test]
fn snapshot_that_others_could_have_written_is_refused() {
    sandbox::test(|| {
        serve(&Site::generate(100).write_files(ACCOUNTS)).kill();
        for change in ["chmod g+w", "chmod o+w", "chown 5001"] {
            assert!(getent("passwd", "u000007").is_some());
            sh(&format!("{change} {SNAPSHOT}"));
            assert_eq!(getent("passwd", "u000007"), None, "{change}");
            sh(&format!("chmod 644 {SNAPSHOT}; chown 0 {SNAPSHOT}"));
        }
    });
}
