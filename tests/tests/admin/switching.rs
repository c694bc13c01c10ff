//! `enable` and `disable`.

use std::fs;

use nsswarm_lab::*;

use crate::common::*;

const DEBIAN: &str = "# /etc/nsswitch.conf\n\npasswd:         files nis systemd\ngroup:          files nis systemd\n\
    shadow:         files nis\n\nhosts:          files dns\nnetgroup:       nis";

fn leftovers() -> String {
    sh("ls -A /etc | grep nsswarm | grep -vx nsswarm || true")
}

#[test]
fn enable_is_repeatable_and_disable_restores_every_byte_with_nothing_running() {
    sandbox::test(|| {
        let mut daemon = serve_everything(&small_site());
        let old = [b"# Andr\xe9's\n", DEBIAN.as_bytes()].concat();
        write(NSSWITCH, &old);
        assert_has(
            nsswarm("enable --dry-run", 0),
            "+ passwd:         files warm systemd",
        );
        assert_eq!(
            (fs::read(NSSWITCH).unwrap(), leftovers()),
            (old.clone(), String::new())
        );

        sh("umask 077; nsswarm enable --keep-fallback");
        let said = sh("umask 077; nsswarm enable 2>&1");
        assert!(
            !said.contains("restart"),
            "this glibc reads the file again by itself: {said}"
        );
        assert_has(nsswarm("enable", 0), "nothing to do");
        let expected = "passwd:         files warm systemd\ngroup:          files warm systemd\n\
            shadow:         files warm\ninitgroups:     files [SUCCESS=continue] warm systemd\n\
            hosts:          files dns\nnetgroup:       warm";
        assert_eq!(sh("grep -a '^[a-z]' /etc/nsswitch.conf"), expected);
        assert_eq!(
            command_as(sandbox::NOBODY, "id").args(["-G", "ana"]).run(),
            "5000 6000"
        );
        assert_has(getent("netgroup", "admins").unwrap(), "ana");
        assert!(getent("shadow", "ana").is_some());

        daemon.power_off();
        sh("rm -r /etc/nsswarm /var/lib/nsswarm");
        assert_has(
            nsswarm("disable --dry-run", 0),
            "+ passwd:         files nis systemd",
        );
        assert_ne!(fs::read(NSSWITCH).unwrap(), old);
        for expected in ["no longer uses nsswarm", "nothing to do"] {
            assert_has(nsswarm("disable", 0), expected);
            assert_eq!(
                (fs::read(NSSWITCH).unwrap(), leftovers()),
                (old.clone(), String::new())
            );
        }
        assert_eq!(sh("stat -c %a /etc/nsswitch.conf"), "644");
    });
}

#[test]
fn edits_since_enable_outlast_another_enable_and_disable() {
    sandbox::test(|| {
        let _daemon = Daemon::start(&small_site().write_files(ACCOUNTS));
        let old = "passwd:  files sss\ngroup:   files sss\nshadow:  files\nhosts:   files\n";
        for again in [false, true] {
            write(NSSWITCH, old);
            nsswarm("enable", 0);
            sh("sed -i 's/^hosts.*/& dns/; s/^passwd.*/& db/' /etc/nsswitch.conf");
            if again {
                nsswarm("enable --keep-fallback", 0);
                assert_has(read(NSSWITCH), "passwd:  files warm sss db\n");
            }
            nsswarm("disable", 0);
            assert_eq!(
                read(NSSWITCH),
                "passwd:  files sss db\ngroup:   files sss\nshadow:  files\nhosts:   files dns\n"
            );
        }
    });
}

#[test]
fn a_frozen_fallback_delays_no_known_user_and_a_live_one_serves_the_others_whole() {
    sandbox::test(|| {
        let mut site = small_site();
        let _daemon = Daemon::start(&site.write_files(ACCOUNTS));
        site.users.push(User::new("cy", 5003, 5000));
        site.groups.push(Group::new("legacy", 7000, &["cy", "ana"]));
        let ypserv = Ypserv::start(&site);
        let _ypbind = peers::ypbind();
        sh("echo video:x:44:ana >>/etc/group");
        nsswitch("files nis");
        assert_has(
            nsswarm("enable --keep-fallback", 1),
            "initgroups ana: groups: only nis has 7000",
        );
        nsswarm("enable --keep-fallback --accept-differences", 0);
        assert_eq!(groups_of("cy").unwrap(), [5000, 7000]);
        // Had NIS been asked, 7000 would be among them.
        assert_eq!(groups_of("ana").unwrap(), [44, 5000, 6000]);
        ypserv.freeze();
        assert_eq!(sh("timeout 20 id -Gn ana"), "staff video hpc");
    });
}

#[test]
fn compat_restrictions_stay_in_force() {
    sandbox::test(|| {
        let _daemon = serve_everything(&small_site());
        sh("echo +@admins:::::: >>/etc/passwd; echo +::: >>/etc/group");
        let old = "passwd: compat\ngroup: compat\nshadow: compat\nnetgroup: nis\n";
        write(NSSWITCH, old);
        nsswarm("enable", 0);
        assert_eq!(
            (groups_of("ana"), getent("passwd", "bob")),
            (Some(vec![5000, 6000]), None)
        );
        assert_has(nsswarm("doctor --user ana", 0), "ok    nsswitch");
        nsswarm("disable", 0);
        assert_eq!(read(NSSWITCH), old);
    });
}

#[test]
fn enable_refuses_while_nsswarm_cannot_answer() {
    sandbox::test(|| {
        write(NSSWITCH, DEBIAN);
        let refused = |cause| {
            let text = nsswarm("enable", 1);
            assert!(
                text.starts_with("nsswarm: nsswarm cannot answer") && text.contains(cause),
                "{text}"
            );
            assert_eq!(
                (read(NSSWITCH), leftovers()),
                (DEBIAN.to_owned(), String::new())
            );
        };
        refused("daemon");
        refused("run `nsswarm init` first");
        let mut daemon = Daemon::spawn(&slapd::source(&["ldap://127.0.0.1"]));
        daemon.until_ready(|| fs::exists(daemon::SOCKET).unwrap());
        refused("data");
        let _slapd = Slapd::start(&small_site().ldif());
        daemon.until_serving();
        fs::remove_file(product::module_path("warm")).unwrap();
        refused("libnss_warm.so.2");
        assert_has(
            nsswarm("enable --force", 0),
            "pam_unix no longer sees the passwords",
        );
        assert_has(read(NSSWITCH), "passwd:         files warm systemd\n");
    });
}

#[test]
fn a_file_that_cannot_be_edited_safely_is_left_alone() {
    sandbox::test(|| {
        let _daemon = Daemon::start(&small_site().write_files(ACCOUNTS));
        let malformed = "passwd: files\nhosts: files [NOTFOUND=stop] dns\n";
        write(NSSWITCH, malformed);
        assert_has(nsswarm("enable", 1), "line 2 has a malformed");
        assert_eq!(read(NSSWITCH), malformed);

        write(NSSWITCH, DEBIAN);
        let done = command_as(sandbox::NOBODY, product::PROGRAM)
            .arg("enable")
            .finish();
        assert_has(&done.stderr, "run as root");
        assert_eq!(
            (read(NSSWITCH), leftovers()),
            (DEBIAN.to_owned(), String::new())
        );
    });
}

#[test]
fn a_linked_file_stays_linked() {
    sandbox::test(|| {
        let _daemon = Daemon::start(&small_site().write_files(ACCOUNTS));
        write("/srv/nsswitch.conf", DEBIAN);
        sh("ln -sf /srv/nsswitch.conf /etc/nsswitch.conf; nsswarm enable");
        assert_has(read("/srv/nsswitch.conf"), "files warm");
        sh("nsswarm disable; test -L /etc/nsswitch.conf");
        assert_eq!(read("/srv/nsswitch.conf"), DEBIAN);
    });
}

#[test]
fn disable_warns_if_the_old_service_has_been_removed() {
    sandbox::test(|| {
        let _daemon = serve_everything(&small_site());
        write(NSSWITCH, DEBIAN);
        nsswarm("enable", 0);
        assert!(!nsswarm("disable --dry-run", 0).contains("not installed"));
        sh("rm /usr/lib/*/libnss_nis.so*");
        assert_has(
            nsswarm("disable", 0),
            "names nis, whose module is not installed",
        );
    });
}
