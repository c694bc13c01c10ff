//! Odd lines on their way in from NIS and files, and on their way out through `export`.

use std::fs;

use nsswarm_lab::ldif::Entry;
use nsswarm_lab::{CommandExt, Daemon, Group, Site, Slapd, User, Ypserv};
use nsswarm_lab::{command, getent, groups_of, nsswitch, peers, sandbox, write};

use crate::common::{ACCOUNTS, MANUAL, assert_has, assert_skipped, files_source, skipped};

const SHADOW: &str = "[accounts]\nshadow = true\n";

/// The line of `key` as the NSS service gives it.
fn ask(service: &str, database: &str, key: &str) -> String {
    command("getent")
        .args(["-s", &format!("{database}:{service}"), database, key])
        .finish()
        .stdout
}

/// The hash that pam_unix would check a password against, by what the service answers.
fn effective_hash(service: &str, user: &str) -> String {
    let second_field = |line: String| line.split(':').nth(1).unwrap_or("*").to_owned();
    let field = second_field(ask(service, "passwd", user));
    if field == "x" || field == format!("##{user}") {
        second_field(ask(service, "shadow", user))
    } else {
        field
    }
}

#[test]
fn nis_maps_that_disagree_give_the_password_that_libnss_nis_gives() {
    sandbox::test(|| {
        let users = [
            ("shadowed", "x", "$6$shadow"),
            ("merged", "$6$new", "$6$new"),
            ("locked", "!$6$new", "!$6$new"),
            ("starred", "*", "*"),
            ("adjunct", "##adjunct", "$6$adjunct"),
            ("pointless", "x", "*"),
        ];
        let passwd: Vec<_> = (5001..)
            .zip(users)
            .map(|(uid, (name, field, _))| format!("{name}:{field}:{uid}:800:::"))
            .collect();
        let mut ypserv = Ypserv::start_with_lines(&passwd, &["eng:*:800:"]);
        let shadow: Vec<_> = users[..5]
            .iter()
            .map(|(name, ..)| (name, format!("{name}:$6$shadow:19000:::::30000:")))
            .collect();
        ypserv.write_secure_map("shadow.byname", &shadow);
        let adjunct =
            ["adjunct", "pointless"].map(|name| (name, format!("{name}:$6$adjunct:::::")));
        ypserv.write_secure_map("passwd.adjunct.byname", &adjunct);
        write("/etc/default/nss", "");
        let _ypbind = peers::ypbind();
        let daemon = Daemon::start(&(ypserv.source() + SHADOW + MANUAL));

        for (name, _, expected) in users {
            assert_eq!(
                effective_hash("nis", name),
                expected,
                "{name} by libnss_nis"
            );
            assert_eq!(effective_hash("warm", name), expected, "{name}");
        }
        assert_eq!(
            ask("warm", "shadow", "merged"),
            "merged:$6$new:19000:::::30000:"
        );
        assert_skipped(
            &daemon,
            &[
                "passwd.adjunct.byname: pointless: holds a password that is ignored",
                "shadow.byname: adjunct: holds",
                "shadow.byname: locked: holds",
                "shadow.byname: merged: holds",
                "shadow.byname: starred: holds",
            ],
        );
        let status = daemon.nsswarm(&["status"]).text();
        assert_has(
            &status,
            "shadow.byname disagrees with passwd.byname about the password of 4 of the users",
        );
        assert!(!status.contains("$6$"), "{status}");

        write("/etc/default/nss", "ADJUNCT_AS_SHADOW=TRUE\n");
        daemon.refresh();
        assert_eq!(effective_hash("nis", "adjunct"), "$6$shadow");
        assert_eq!(effective_hash("warm", "adjunct"), "$6$shadow");
        ypserv.remove_map("shadow.byname");
        assert!(daemon.nsswarm(&["refresh", "--force"]).succeeded());
        assert_eq!(effective_hash("nis", "pointless"), "$6$adjunct");
        assert_eq!(effective_hash("warm", "pointless"), "$6$adjunct");
    });
}

#[test]
fn a_short_passwd_line_resolves_as_with_libnss_nis() {
    sandbox::test(|| {
        let passwd = [
            "four:*:5004:800",
            "five:*:5005:800:Five",
            "six:*:5006:800:Six:/h",
            "three:*:5003",
            "eight:*:5008:800:E:/h:/s:",
        ];
        let ypserv = Ypserv::start_with_lines(&passwd, &["eng:*:800:"]);
        let _ypbind = peers::ypbind();
        let daemon = Daemon::start(&(ypserv.source() + MANUAL));
        assert_eq!(ask("warm", "passwd", "six"), "six:*:5006:800:Six:/h:");
        for name in ["three", "four", "five", "six"] {
            assert_eq!(ask("warm", "passwd", name), ask("nis", "passwd", name));
        }
        assert_skipped(
            &daemon,
            &[
                "eight: does not have seven fields",
                "three: does not have seven fields",
            ],
        );
    });
}

#[test]
fn refreshing_a_deleted_user_removes_them_alone() {
    sandbox::test(|| {
        let whole = Site::generate(20);
        let mut ypserv = Ypserv::start(&whole);
        nsswitch("files warm");
        for source in [
            ypserv.source(),
            ypserv.source() + "netid = true\n",
            whole.write_files(ACCOUNTS),
        ] {
            ypserv.publish(&whole);
            ypserv.write_map("netid.byname", &[("unix.host@other", "0:host")]);
            let mut daemon = Daemon::start(&(source + MANUAL));
            // So many are gone that the guard refuses a full fetch.
            let mut shrunk = Site::generate(20);
            shrunk.users.truncate(5);
            ypserv.publish(&shrunk);
            shrunk.write_files(ACCOUNTS);
            assert!(!daemon.nsswarm(&["refresh"]).succeeded());

            let done = daemon.nsswarm(&["refresh", "--user", "u000007"]);
            assert_eq!(getent("passwd", "u000007"), None, "{done:?}");
            assert_eq!(getent("passwd", "u000008"), Some(whole.users[8].line()));
            daemon.power_off();
            fs::remove_dir_all("/var/lib/nsswarm").unwrap();
            whole.write_files(ACCOUNTS);
        }
    });
}

#[test]
fn junk_lines_are_counted_and_only_the_first_are_listed() {
    sandbox::test(|| {
        const LINES: usize = 20_000;
        let ana = "ana:*:5001:800::/:/bin/sh";
        let passwd = "x\n::::::\n".repeat(LINES / 2) + ana + "\n";
        let group: String = (0..LINES)
            .map(|number| format!("g{number}:x:none\n"))
            .collect();
        let source = files_source(passwd, group + "eng:*:800:ana\n");
        write(format!("{ACCOUNTS}/shadow"), "x\n".repeat(LINES));
        write(format!("{ACCOUNTS}/netgroup"), "x\n".repeat(LINES + 1));
        let daemon = Daemon::start(&(source + SHADOW + MANUAL));
        nsswitch("files warm");
        assert_eq!(getent("passwd", "ana").unwrap(), ana);
        assert_eq!(getent("group", "eng").unwrap(), "eng:*:800:ana");
        let skipped = skipped(&daemon);
        assert_eq!(skipped.len(), 4 * 1001);
        for file in ["passwd", "group", "shadow", "netgroup"] {
            let summary = format!("{file}: 19000 more lines have a fault");
            assert!(
                skipped.iter().any(|line| line.starts_with(&summary)),
                "{summary}"
            );
        }
    });
}

#[test]
fn what_export_prints_reads_back_as_the_same_accounts() {
    sandbox::test(|| {
        let odd = [" root", "\u{a0}root", "root\t", "#ana", "e\x1b[2J"];
        let site = Site {
            users: vec![
                User::new("ana", 5001, 800),
                User::new("two words", 5002, 800),
            ],
            groups: vec![
                Group::new("eng", 800, &[]),
                Group::new("disks", 801, &[" root", " daemon", "ana", "x,root"]),
            ],
        };
        let mut ldif = site.ldif();
        for (id, name) in (6000..).zip(odd) {
            let user = Entry::new(format!("sn={id},ou=people,dc=example,dc=org"))
                .with_all("objectClass", ["posixAccount", "inetOrgPerson"])
                .with("uid", name)
                .with("sn", id.to_string())
                .with("uidNumber", id.to_string())
                .with("gidNumber", "800");
            ldif += &user.to_string();
        }
        let group = Entry::new("gidNumber=802,ou=groups,dc=example,dc=org")
            .with("objectClass", "posixGroup")
            .with("cn", " root")
            .with("gidNumber", "802");
        let slapd = Slapd::start(&format!("{ldif}{group}"));
        let daemon = Daemon::start(&(slapd.source() + MANUAL));

        let mut reports = String::new();
        for database in ["passwd", "group"] {
            let done = daemon.nsswarm(&["export", database]);
            assert!(done.succeeded(), "{done:?}");
            write(
                format!("/etc/{database}"),
                fs::read_to_string(format!("/etc/{database}")).unwrap() + &done.stdout + "\n",
            );
            reports += &done.stderr;
        }
        assert_eq!(groups_of("root"), Some(vec![0]));
        // To the server, a stray space is no part of a member's name.
        assert_eq!(groups_of("daemon"), Some(vec![1, 801]));
        assert_eq!(groups_of("ana"), Some(vec![800, 801]));
        assert_eq!(getent("group", 802), None);
        for user in &site.users {
            assert_eq!(getent("passwd", user.uid), Some(user.line()));
        }
        for id in 6000..6005 {
            assert_eq!(getent("passwd", id), None);
        }
        assert_eq!(
            reports.matches("left out the user").count(),
            odd.len(),
            "{reports}"
        );
        assert_has(
            &reports,
            "left out the member \" root\" of disks: the name begins or ends with a space",
        );
        assert_has(&reports, "left out the group \" root\"");
        assert!(!reports.contains('\x1b'), "{reports}");
    });
}
