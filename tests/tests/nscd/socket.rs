//! Who holds nscd's socket, and what else arrives on it.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;

use nsswarm_lab::*;

use crate::common::*;

fn inode() -> u64 {
    fs::metadata(SOCKET).unwrap().ino()
}

fn real_nscd_answers() -> bool {
    command("nscd")
        .arg("--statistics")
        .finish()
        .stdout
        .contains("passwd cache")
}

#[test]
fn a_running_nscd_is_not_displaced_even_when_frozen() {
    sandbox::test(|| {
        let site = Site::generate(20);
        nsswitch("files warm");
        let mut nscd = peers::nscd(&peers::nscd_config());
        let theirs = inode();
        let mut daemon = Daemon::start(&config(&site));
        until_status_says(&daemon, &["another program answers", "stop nscd"]);
        daemon.terminate();

        nscd.freeze();
        daemon.restart();
        until_status_says(&daemon, &["another program answers"]);
        nscd.thaw();
        assert_eq!(inode(), theirs);
        assert!(real_nscd_answers());

        nscd.terminate();
        until_mapped();
        assert_reads_maps(&mut client(&[]), &site.users[0]);
    });
}

#[test]
fn the_route_gives_way_to_an_nscd_that_starts_later() {
    sandbox::test(|| {
        let site = Site::generate(20);
        let mut daemon = serve(&site);
        let _nscd = peers::nscd(&peers::nscd_config());
        until_status_says(&daemon, &["another program answers"]);
        daemon.terminate();
        assert!(real_nscd_answers());
    });
}

#[test]
fn a_dead_nscds_socket_and_a_removed_folder_are_replaced() {
    sandbox::test(|| {
        let site = Site::generate(20);
        peers::nscd(&peers::nscd_config()).kill();
        let _daemon = serve(&site);
        sh("rm -r /run/nscd");
        until_mapped();
        assert_reads_maps(&mut client(&[]), &site.users[0]);
    });
}

#[test]
fn an_unprivileged_daemon_needs_only_the_folder() {
    sandbox::test(|| {
        let site = Site::generate(20);
        nsswitch("files warm");
        write(daemon::CONFIG, config(&site));
        let start = |folders: &str| {
            sh(&format!("install -d -o nsswarm -g nsswarm {folders}"));
            let mut command = command_as(sandbox::SERVICE_ID, "sh");
            Daemon::spawn_command(
                &Host::local(),
                command.args(["-c", "umask 077; exec nsswarm run"]),
            )
        };
        let mut daemon = start("/run/nsswarm /var/lib/nsswarm");
        until_status_says(&daemon, &["must own /run/nscd"]);
        daemon.terminate();

        let mut daemon = start("/run/nscd");
        daemon.until_serving();
        until_mapped();
        assert_reads_maps(
            &mut Client::spawn(&mut command_as(sandbox::NOBODY, lookup())),
            &site.users[0],
        );
    });
}

#[test]
fn other_databases_take_libcs_normal_path() {
    sandbox::test(|| {
        write("/etc/netgroup", "admins (host,ana,)\n");
        let ask = || {
            let keyed = [
                ("hosts", "localhost"),
                ("ahosts", "localhost"),
                ("services", "ssh"),
                ("netgroup", "admins"),
            ];
            keyed.map(|(database, key)| getent(database, key).unwrap())
        };
        let wanted = ask();
        let daemon = serve(&Site::generate(20));
        assert_eq!(ask(), wanted);
        assert!(daemon.metric("nsswarm_nscd_requests_total{result=\"other\"}") >= Some(4.0));
        // useradd and its kin run this, and complain if it fails.
        command("nscd").args(["--invalidate", "passwd"]).run();
    });
}

#[test]
fn bad_and_unfinished_requests_trouble_nobody_else() {
    sandbox::test(|| {
        let site = Site::generate(20);
        let _daemon = serve(&site);
        let send = |words: [u32; 3], key: &[u8]| {
            let mut stream = UnixStream::connect(SOCKET).unwrap();
            stream
                .write_all(&[words.map(u32::to_ne_bytes).as_flattened(), key].concat())
                .unwrap();
            stream
        };
        let mut unfinished: Vec<_> = (0..20).map(|_| send([2, 1, 2], b"0")).collect();
        // 8 is nscd's order to shut down.
        let bad: [([u32; 3], &[u8]); 6] = [
            ([9, 0, 1], b"\0"),
            ([2, 0, u32::MAX], b""),
            ([2, 0, 4], b"root"),
            ([2, 1, 2], b"x\0"),
            ([2, 99, 0], b""),
            ([2, 8, 0], b""),
        ];
        for (words, key) in bad {
            assert_eq!(send(words, key).read(&mut [0; 64]).unwrap(), 0, "{words:?}");
        }

        let (mut slow, mut reply) = (unfinished.pop().unwrap(), Vec::new());
        slow.write_all(b"\0")
            .and_then(|()| slow.read_to_end(&mut reply))
            .unwrap();
        assert!(reply.ends_with(b"/root\0/bin/bash\0"));
        assert_eq!(
            client_in_container(&static_lookup(), &["--no-map"]).ask("pwnam u000001"),
            site.users[1].line()
        );
    });
}
