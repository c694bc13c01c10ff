//! One suite for glibc's own `files` and for `warm` by both routes, with the same data and the same
//! expected results.

use std::fs;

use nsswarm_lab::*;

use crate::common::*;

const LONG_GECOS: usize = 5000;
const CROWD: u32 = 3000;

fn site() -> Site {
    let mut site = Site::generate(CROWD);
    site.users.extend([
        User::new("ana", 5001, 5000),
        User {
            gecos: String::new(),
            ..User::new("loner", 5002, 5000)
        },
        User {
            gecos: "x".repeat(LONG_GECOS),
            ..User::new("wordy", 5003, 5000)
        },
        User {
            gecos: "Zoë Ünal,Room 1".into(),
            ..User::new("bob@example.test", 5004, 5000)
        },
        User::new("high", 4_294_967_294, 2_147_483_648),
        // The first of two with one id is who the id names, though the second sorts before it.
        User::new("twin-z", 5005, 5000),
        User::new("twin-a", 5005, 5000),
    ]);
    let everyone = site.users[..CROWD as usize]
        .iter()
        .map(|user| user.name.clone())
        .collect();
    site.groups.extend([
        Group::new("staff", 5000, &[]),
        Group::new("lab staff", 5100, &["bob@example.test", "daemon"]),
        Group::new("учёные", 2_147_483_648, &["high"]),
        Group {
            members: everyone,
            ..Group::new("everyone", 5101, &[])
        },
        Group::new("pair-z", 5102, &["twin-z"]),
        Group::new("pair-a", 5102, &["twin-a"]),
    ]);
    site.groups.extend(
        (1..=70).map(|index| Group::new(&format!("project{index}"), 6000 + index, &["ana"])),
    );
    site
}

fn with_each_service(check: impl Fn(&Site, &mut Client)) {
    sandbox::test(|| {
        let site = site();
        println!("by glibc's files");
        let local = ["/etc/passwd", "/etc/group"].map(|file| fs::read_to_string(file).unwrap());
        write("/etc/passwd", local[0].clone() + &site.passwd());
        write("/etc/group", local[1].clone() + &site.group());
        check(&site, &mut Client::start());
        write("/etc/passwd", &local[0]);
        write("/etc/group", &local[1]);

        on_both_routes(|route| {
            let _daemon = serve(&(site.write_files(ACCOUNTS) + &route.config()));
            assert_eq!(
                fs::exists(daemon::SNAPSHOT).unwrap(),
                route == Route::Mapped
            );
            check(&site, &mut Client::start());
        });
    });
}

fn gids(gids: impl IntoIterator<Item = u32>) -> String {
    gids.into_iter()
        .map(|gid| gid.to_string())
        .collect::<Vec<_>>()
        .join(" ")
}

fn from_the_directory(mut lines: Vec<String>) -> Vec<String> {
    lines.retain(|line| line.split(':').nth(1) == Some("*"));
    sorted(lines)
}

#[test]
fn users_resolve_by_name_and_by_uid() {
    with_each_service(|site, client| {
        for user in &site.users[CROWD as usize - 50..] {
            assert_eq!(client.ask(&format!("pwnam {}", user.name)), user.line());
            let first = site
                .users
                .iter()
                .find(|other| other.uid == user.uid)
                .unwrap();
            assert_eq!(client.ask(&format!("pwuid {}", user.uid)), first.line());
        }
    });
}

#[test]
fn groups_resolve_by_name_and_by_gid() {
    with_each_service(|site, client| {
        for group in &site.groups {
            assert_eq!(client.ask(&format!("grnam {}", group.name)), group.line());
            let first = site
                .groups
                .iter()
                .find(|other| other.gid == group.gid)
                .unwrap();
            assert_eq!(client.ask(&format!("grgid {}", group.gid)), first.line());
        }
    });
}

#[test]
fn absent_keys_are_not_found_and_not_errors() {
    with_each_service(|_, client| {
        let long = "n".repeat(100_000);
        for name in [
            "",
            "an",
            "anaa",
            "Ana",
            "ana ",
            "ana:",
            "5001",
            "*",
            "+",
            "-ana",
            "STAFF",
            &long[..300],
            &long,
        ] {
            assert_eq!(client.ask(&format!("pwnam {name}")), "none", "{name:.20}");
            assert_eq!(client.ask(&format!("grnam {name}")), "none", "{name:.20}");
        }
        for question in [
            "pwnam staff",
            "grnam ana",
            "pwuid 5000",
            "grgid 5001",
            "pwuid 4294967295",
            "grgid 4294967295",
        ] {
            assert_eq!(client.ask(question), "none", "{question}");
        }
    });
}

#[test]
fn group_lists_are_complete_and_free_of_repeats() {
    with_each_service(|site, client| {
        assert_eq!(
            client.ask("grouplist 5000 ana"),
            gids([5000].into_iter().chain(6001..=6070))
        );
        assert_eq!(
            client.ask("grouplist 6007 ana"),
            gids(6001..=6070),
            "the primary gid is the caller's to give"
        );
        assert_eq!(client.ask("grouplist 5000 loner"), "5000");
        assert_eq!(client.ask("grouplist 5000 twin-a"), "5000 5102");
        assert_eq!(
            client.ask("grouplist 1 daemon"),
            "1 5100",
            "a local account in a directory group"
        );
        assert_eq!(client.ask("grouplist 7 stranger"), "7");
        let memberships = site.memberships();
        for user in &site.users[..50] {
            let wanted = gids(memberships[user.name.as_str()].clone());
            assert_eq!(
                client.ask(&format!("grouplist {} {}", user.gid, user.name)),
                wanted
            );
        }
        assert_eq!(
            client.ask("initgroups 5000 ana"),
            gids([5000].into_iter().chain(6001..=6070))
        );
    });
}

#[test]
fn enumeration_gives_each_entry_once_however_it_is_begun() {
    with_each_service(|site, client| {
        for (next, lines) in [
            ("pwent", site.passwd_lines()),
            ("grent", site.group_lines()),
        ] {
            let wanted = sorted(lines);
            assert_same(
                "with no rewind",
                &from_the_directory(client.rest_of(next)),
                &wanted,
            );
            assert_eq!(client.ask(next), "none", "the end stays the end");
            for restart in ["set", "end"] {
                client.ask(&format!("set{next}"));
                client.ask_all(vec![next.to_owned(); 30]);
                client.ask(&format!("{restart}{next}"));
                assert_same(restart, &from_the_directory(client.rest_of(next)), &wanted);
            }
            client.ask_all(vec![format!("end{next}"); 2]);
        }
    });
}

#[test]
fn everyday_tools_know_the_accounts() {
    with_each_service(|site, _| {
        assert_serves(site);
        assert_eq!(
            sh("id loner"),
            "uid=5002(loner) gid=5000(staff) groups=5000(staff)"
        );
        assert_eq!(
            sh("touch /tmp/file; chown 'ana:lab staff' /tmp/file; stat -c '%u %g' /tmp/file"),
            "5001 5100"
        );
        assert_eq!(sh("stat -c %U:%G /tmp/file"), "ana:lab staff");
        assert_eq!(
            command("bash").args(["-c", "echo ~wordy"]).run(),
            "/home/wordy"
        );
        assert_eq!(command_as(5001, "whoami").run(), "ana");
    });
}

#[test]
fn su_and_setuid_programs_resolve_with_an_empty_environment() {
    with_each_service(|_, _| {
        let script = r#"awk '/^Groups/ { print NF - 1 }' /proc/self/status; echo "$HOME""#;
        assert_eq!(
            command("/bin/su")
                .env_clear()
                .args(["-", "ana", "-c", script])
                .run(),
            "71\n/home/ana"
        );
        sh("install -m 4755 -o 5002 /usr/bin/id /tmp/setuid-id");
        assert_eq!(
            command_as(5001, "/tmp/setuid-id")
                .env_clear()
                .arg("-un")
                .run(),
            "loner"
        );
    });
}

#[test]
fn no_data_by_either_route_is_an_error_and_local_accounts_still_work() {
    sandbox::test(|| {
        nsswitch("files warm");
        let mut client = Client::start();
        for question in ["pwnam ana", "pwuid 5001", "grnam staff", "grgid 5000"] {
            assert_eq!(
                client.ask(question),
                format!("error {}", libc::ENOENT),
                "{question}"
            );
        }
        assert!(client.ask("pwuid 0").starts_with("root:"));

        let site = site();
        let _daemon = Daemon::start(&site.write_files(ACCOUNTS));
        until("the same process finds the data", || {
            client.ask("pwuid 100000") == site.users[0].line()
        });
    });
}

#[test]
fn root_is_never_served() {
    sandbox::test(|| {
        let users = vec![
            User::new("toor", 0, 5000),
            User::new("root", 5002, 5000),
            User::new("ana", 5001, 5000),
        ];
        let groups = vec![
            Group::new("wheel", 0, &["ana"]),
            Group::new("root", 5100, &["ana"]),
        ];
        let site = Site {
            users,
            groups: [groups, vec![Group::new("staff", 5000, &[])]].concat(),
        };
        on_both_routes(|route| {
            let daemon = Daemon::start(&(site.write_files(ACCOUNTS) + &route.config()));
            nsswitch("warm");
            let mut client = Client::start();
            for question in [
                "pwuid 0",
                "pwnam toor",
                "pwnam root",
                "grgid 0",
                "grnam wheel",
                "grnam root",
            ] {
                assert_eq!(client.ask(question), "none", "{question}");
            }
            assert_eq!(client.ask("grouplist 5000 ana"), "5000");
            assert_eq!(daemon.status()["skipped"].as_array().unwrap().len(), 4);
        });
    });
}
