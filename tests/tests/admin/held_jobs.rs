//! `doctor --user` names each cause for which Slurm holds a job with `--export=NONE`.

use nsswarm_lab::*;

use crate::common::*;

fn node(site: &Site) -> Daemon {
    let daemon = serve_everything(site);
    nsswarm("enable", 0);
    daemon
}

/// The login finding and what follows it.
#[track_caller]
fn login(arguments: &str, code: i32) -> String {
    nsswarm(&format!("doctor --user {arguments}"), code)
        .split_once(" login: ")
        .unwrap()
        .1
        .to_owned()
}

#[test]
fn a_good_login_passes_and_shows_the_stderr_that_slurmd_discards() {
    sandbox::test(|| {
        let _daemon = node(&small_site());
        write(
            "/home/ana/.profile",
            "echo module: not found >&2; printf 'no newline'; sleep 601 &\n",
        );
        let text = login("ana", 0);
        assert_has(&text, "gives slurmd an environment");
        assert_has(&text, "stderr: module: not found");
        assert!(!text.contains("PATH="), "{text}");
    });
}

#[test]
fn a_profile_that_exits_execs_or_hangs_is_named() {
    sandbox::test(|| {
        let _daemon = node(&small_site());
        for (profile, expected) in [
            (
                "# exit\n[ -t 0 ] || exit 0\n",
                "`exit` at /home/ana/.profile:2",
            ),
            ("exec /bin/sh\n", "`exec` at /home/ana/.profile:1"),
        ] {
            write("/home/ana/.profile", profile);
            let text = login("ana", 1);
            assert_has(&text, expected);
            assert_has(&text, "cure: do that only in an interactive shell");
        }
        write("/home/ana/.profile", "trap '' TERM HUP; sleep 602\n");
        assert_has(
            login("ana --timeout 4s", 1),
            "in the profile, at `sleep 602`",
        );
        assert_eq!(
            sh("grep -lsa 'slee[p].602' /proc/[0-9]*/cmdline || true"),
            ""
        );
    });
}

#[test]
fn an_account_that_cannot_log_in_is_named() {
    sandbox::test(|| {
        let mut site = small_site();
        site.users.push(User {
            shell: "/usr/sbin/nologin".into(),
            ..User::new("robot", 5003, 5000)
        });
        site.users.push(User {
            shell: "/bin/elvish".into(),
            ..User::new("elf", 5004, 5000)
        });
        let daemon = node(&site);
        sh(&format!("sed -i '/^bob/s/7:::/7::100:/' {ACCOUNTS}/shadow"));
        daemon.refresh();
        for (user, expected) in [
            ("ghost", "ghost does not resolve"),
            ("robot", "the shell of robot is /usr/sbin/nologin"),
            ("elf", "/bin/elvish, is not on this node"),
            ("bob", "the account bob has expired"),
        ] {
            assert_has(login(user, 1), expected);
        }
        nsswitch("files warm");
        assert_has(
            login("ana", 1),
            "ana has x as the password and no shadow entry",
        );
    });
}
