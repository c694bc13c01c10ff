//! Changes reach clients that already hold a map.

use std::fs;
use std::path::Path;
use std::time::Duration;

use nsswarm_lab::*;

use crate::common::*;

const PROMISE: Duration = Duration::from_millis(100);

/// Changes each of the three files several times with `put`, while only a client that reads its
/// maps is looking.
fn assert_edits_are_seen(preparation: &str, put: impl Fn(&str, &str)) {
    let site = Site::generate(20);
    let _daemon = serve(&site);
    sh(preparation);
    let mut client = client(&[]);
    let [passwd, group] =
        ["/etc/passwd", "/etc/group"].map(|path| fs::read_to_string(path).unwrap());
    let mut delays = [const { Vec::new() }; 3];
    for round in 1..=3 {
        let user = format!("u000001:x:{round}01:1:local:/:/bin/sh");
        let members = format!("g000001:x:1:m{round}");
        let warm_first = "passwd: warm files\ngroup: warm files\n".to_owned();
        let steps = [
            (
                "/etc/passwd",
                format!("{passwd}{user}\n"),
                "pwnam u000001",
                user,
            ),
            (
                "/etc/group",
                format!("{group}{members}\n"),
                "grnam g000001",
                members,
            ),
            (
                "/etc/nsswitch.conf",
                warm_first,
                "pwnam u000001",
                site.users[1].line(),
            ),
        ];
        for ((path, text, question, wanted), delays) in steps.into_iter().zip(&mut delays) {
            until_mapped();
            assert_reads_maps(&mut client, &site.users[0]);
            assert_ne!(client.ask(question), wanted);
            put(path, &text);
            delays.push(until(&format!("the edit of {path} is seen"), || {
                client.ask(question) == wanted
            }));
        }
        put(
            "/etc/nsswitch.conf",
            "passwd: files warm\ngroup: files warm\n",
        );
    }
    // A loaded machine may hold up any one of them.
    assert!(
        delays
            .iter()
            .all(|delays| delays.iter().any(|delay| *delay < PROMISE)),
        "{delays:?}"
    );
}

#[test]
fn edits_by_rename_are_seen() {
    sandbox::test(|| assert_edits_are_seen("", |path, text| write(path, text)));
}

#[test]
fn edits_in_place_are_seen() {
    sandbox::test(|| assert_edits_are_seen("", |path, text| fs::write(path, text).unwrap()));
}

#[test]
fn edits_behind_a_symbolic_link_are_seen() {
    sandbox::test(|| {
        let link = "mkdir /srv/first; ln -s first /srv/current; cd /etc
            for file in passwd group nsswitch.conf; do cp $file /srv/first/; ln -sf ../srv/current/$file .; done";
        // Each edit makes a new folder and moves a link to it, which touches neither the old file
        // nor its folder.
        assert_edits_are_seen(link, |path, text| {
            let folder =
                sh("folder=$(mktemp -d /srv/XXXXXX); cp -a /srv/current/. $folder; echo $folder");
            write(
                Path::new(&folder).join(Path::new(path).file_name().unwrap()),
                text,
            );
            let _ = fs::remove_file("/srv/next");
            std::os::unix::fs::symlink(folder, "/srv/next").unwrap();
            fs::rename("/srv/next", "/srv/current").unwrap();
        });
    });
}

#[test]
fn a_file_mounted_over_another_is_seen() {
    sandbox::test(|| {
        assert_edits_are_seen("", |path, text| {
            let file = sh("mktemp");
            write(&file, text);
            command("mount").args(["--bind", &file, path]).run();
        });
    });
}

#[test]
fn a_program_started_after_an_edit_is_never_behind() {
    sandbox::test(|| {
        let _daemon = serve(&Site::generate(20));
        let mut client = client(&["--fresh"]);
        for id in 2000..2100 {
            append("/etc/group", format!("new{id}:x:{id}:root\n"));
            assert!(client.ask("groups root").ends_with(&id.to_string()));
        }
    });
}

#[test]
fn once_a_refresh_has_ended_nobody_sees_the_old_directory() {
    sandbox::test(|| {
        let mut site = Site::generate(2000);
        let daemon = serve(&site);
        let mut client = client(&[]);
        for round in 0..3 {
            assert_reads_maps(&mut client, &site.users[0]);
            let gone = site.users.pop().unwrap();
            site.users[0].gecos = format!("round {round}");
            site.groups[0].members = vec![format!("member{round}")];
            site.write_files(ACCOUNTS);
            daemon.refresh();
            assert_eq!(client.ask(&format!("pwnam {}", gone.name)), "none");
            assert_eq!(client.ask("pwnam u000000"), site.users[0].line());
            assert_eq!(client.ask("grnam g000000"), site.groups[0].line());
            until_mapped();
        }
    });
}

#[test]
fn the_route_is_off_and_says_why_while_its_answers_could_differ() {
    sandbox::test(|| {
        let site = Site::generate(20);
        let daemon = serve(&site);
        peers::nsscache(&Site {
            users: vec![User::new("u000000", 4000, 4000)],
            groups: Vec::new(),
        });
        let mut client = client(&[]);
        sh("cp -a /etc/nsswitch.conf /etc/passwd /etc/group /srv/");
        for (fault, words) in [
            (
                "sed -i 's/files warm/files cache warm/' /etc/nsswitch.conf",
                ["cache ahead of warm", "move it"],
            ),
            (
                "sed -i 's/files warm/compat warm/' /etc/nsswitch.conf",
                ["compat ahead of warm", "write files"],
            ),
            (
                "echo initgroups: nis warm >>/etc/nsswitch.conf",
                ["initgroups line", "nis ahead of warm"],
            ),
            (
                "sed -i 's/ warm//' /etc/nsswitch.conf",
                ["does not name warm", "nsswarm enable"],
            ),
            (
                "echo 'hosts: files [oops]' >>/etc/nsswitch.conf",
                ["line 10", "malformed"],
            ),
            (
                "chmod 600 /etc/group",
                ["/etc/group", "every user can read"],
            ),
            ("rm /etc/passwd", ["/etc/passwd", "every user can read"]),
            (
                "printf '  last:x:9:9::/:/bin/sh' >>/etc/passwd",
                ["line 8 of /etc/passwd", "indentation"],
            ),
            (
                "echo minus:x:-2: >>/etc/group",
                ["line 8 of /etc/group", "negative"],
            ),
            (
                "echo over:x:9:4294967296::/: >>/etc/passwd",
                ["line 8 of /etc/passwd", "beyond 32 bits"],
            ),
        ] {
            assert_reads_maps(&mut client, &site.users[0]);
            sh(fault);
            until_status_says(&daemon, &words);
            assert!(!Path::new(SOCKET).exists());
            assert_eq!(
                client.ask("pwnam u000000"),
                client_without_route().ask("pwnam u000000"),
                "{fault}"
            );
            sh("cp -a /srv/nsswitch.conf /srv/passwd /srv/group /etc/");
            until_mapped();
        }
    });
}
