//! SSH keys from the directory, through a real sshd.

use std::fs;
use std::net::TcpStream;

use nsswarm_lab::ldif::Entry;
use nsswarm_lab::nginx::Nginx;
use nsswarm_lab::sandbox::NOBODY;
use nsswarm_lab::{CommandExt, Daemon, Group, Host, Process, Site, Slapd, SlapdOptions, User};
use nsswarm_lab::{command, peers, product, sandbox, sh, until};

use crate::common::{BUNDLE, MANUAL, assert_has, assert_skipped, nsswarm, publish, start_node};

const KEYS: &str = "[accounts]\nssh_keys = true\n";
const SCHEMA: &str = "attributetype ( 1.3.6.1.4.1.24552.500.1.1.1.13 NAME 'sshPublicKey' EQUALITY octetStringMatch \
                      SYNTAX 1.3.6.1.4.1.1466.115.121.1.40 )\n";
/// Where ipa-client-install puts its lines.
const SSSD_FILE: &str = "/etc/ssh/sshd_config.d/04-ipa.conf";
const SSSD_LINES: &str = "PubkeyAuthentication yes\nAuthorizedKeysCommand /usr/bin/sss_ssh_authorizedkeys\nAuthorizedKeysCommandUser nobody\n";

/// Makes a key pair, and returns its public line.
fn new_key(name: &str) -> String {
    sh(&format!(
        "ssh-keygen -q -t ed25519 -N '' -C {name} -f /srv/{name}; cat /srv/{name}.pub"
    ))
}

fn user(name: &str, uid: u32, keys: &[&str]) -> Entry {
    let user = User {
        home: "/".into(),
        shell: "/bin/sh".into(),
        ..User::new(name, uid, 800)
    };
    user.entry()
        .with("objectClass", "extensibleObject")
        .with_all("sshPublicKey", keys)
}

fn start_slapd(users: &[Entry]) -> Slapd {
    let site = Site {
        users: Vec::new(),
        groups: vec![Group::new("eng", 800, &[])],
    };
    let ldif: String = users.iter().map(Entry::to_string).collect();
    Slapd::start_with(
        &(site.ldif() + &ldif),
        SlapdOptions {
            global: SCHEMA.into(),
            ..SlapdOptions::default()
        },
    )
}

/// Gives the host Debian's sshd_config, with the lines that ask sssd for keys.
fn install_sshd(host: &Host) {
    host.sh("mkdir -p /run/sshd /etc/ssh; echo sshd:x:103:65534::/run/sshd:/usr/sbin/nologin >>/etc/passwd
             cp /usr/share/openssh/sshd_config /etc/ssh/; rm -f /etc/ssh/ssh_host_*
             ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key");
    host.write(SSSD_FILE, SSSD_LINES);
}

fn start_sshd(host: &Host) -> Process {
    let mut sshd = Process::spawn(
        "sshd",
        host.command("/usr/sbin/sshd")
            .args(["-D", "-e", "-o", "ListenAddress=127.0.0.1"]),
    );
    sshd.until_ready(|| TcpStream::connect("127.0.0.1:22").is_ok());
    sshd
}

fn gets_in(user: &str, key: &str) -> bool {
    let mut ssh = command("ssh");
    ssh.env_remove("SSH_AUTH_SOCK")
        .args(["-F", "none", "-i", &format!("/srv/{key}"), "-l", user]);
    for option in [
        "BatchMode=yes",
        "StrictHostKeyChecking=no",
        "UserKnownHostsFile=/dev/null",
        "KexAlgorithms=curve25519-sha256",
    ] {
        ssh.args(["-o", option]);
    }
    ssh.args(["127.0.0.1", "id -un"]).finish().stdout == user
}

/// What `nsswarm ssh-keys` prints for an unprivileged caller.
#[track_caller]
fn keys_of(host: &Host, user: &str) -> String {
    host.command_as(NOBODY, product::PROGRAM)
        .args(["ssh-keys", user])
        .run()
}

#[test]
fn a_key_from_the_directory_logs_in_with_the_directory_and_the_daemon_dead() {
    sandbox::test(|| {
        let host = Host::local();
        let [own, other] = ["own", "other"].map(new_key);
        let mut slapd = start_slapd(&[
            user("ana", 5001, &[&format!("{own}\n")]),
            user("barred", 5002, &[&own]),
            user("far", 5003, &[&format!("from=\"192.0.2.1\" {own}")]),
            user(
                "odd",
                5004,
                &[&format!("{own}\n{other}"), "ask the help desk", &own],
            ),
            user("local", 5005, &[&own]),
            user("keyless", 5006, &[]),
        ]);
        sh("echo 'local:*:1000:800::/:/bin/sh' >>/etc/passwd");
        install_sshd(&host);
        let access = "[access]\ndeny_users = [\"barred\"]\n";
        let mut daemon = Daemon::start(&(slapd.source() + KEYS + access + MANUAL));
        assert_skipped(
            &daemon,
            &[
                "uid=odd,ou=people,dc=example,dc=org: a value of its SSH keys is no key",
                "holds a line break",
            ],
        );
        assert_eq!(sh("grep -c ssh-ed25519 /run/nsswarm/snapshot || true"), "0");
        assert_has(
            daemon.nsswarm(&["doctor"]).text(),
            "sshd asks sssd for keys",
        );
        assert_has(
            nsswarm(&host, &["enable", "--no-pam"]),
            "+ AuthorizedKeysCommand /usr/sbin/nsswarm ssh-keys %u",
        );
        assert!(!daemon.nsswarm(&["doctor"]).text().contains("sshd asks"));
        slapd.kill();
        daemon.kill();

        assert_eq!(keys_of(&host, "ana"), own);
        assert_eq!(keys_of(&host, "odd"), own);
        for user in ["barred", "local", "keyless", "unknown", "root", ""] {
            assert_eq!(keys_of(&host, user), "", "{user}");
        }
        let _sshd = start_sshd(&host);
        assert!(gets_in("ana", "own"));
        for (user, key) in [
            ("odd", "other"),
            ("barred", "own"),
            ("far", "own"),
            ("local", "own"),
        ] {
            assert!(!gets_in(user, key), "{user}");
        }
        nsswarm(&host, &["disable"]);
        assert_eq!(fs::read_to_string(SSSD_FILE).unwrap(), SSSD_LINES);
    });
}

#[test]
fn a_bundle_node_gets_the_keys_only_if_it_uses_them() {
    sandbox::test(|| {
        let [old, new] = ["old", "new"].map(new_key);
        let slapd = start_slapd(&[user("ana", 5001, &[&old])]);
        let head = Daemon::start(&(slapd.source() + KEYS + &publish() + MANUAL));
        let [for_user, for_other] = [8081, 8082].map(|port| Nginx::start(port, BUNDLE));
        let mut node = start_node("user", &for_user.url(), KEYS);
        let other = start_node("other", &for_other.url(), "");
        let payloads = |server: &Nginx| {
            let requests = server.requests();
            requests
                .iter()
                .filter(|request| request.path.ends_with(".zst") && request.status == 200)
                .count()
        };
        until("both downloads are logged", || {
            payloads(&for_user) == 3 && payloads(&for_other) > 1
        });
        assert_eq!(keys_of(&node.host, "ana"), old);

        let dn = User::new("ana", 5001, 800).dn();
        slapd.apply(format!(
            "dn: {dn}\nchangetype: modify\nreplace: sshPublicKey\nsshPublicKey: {new}\n"
        ));
        head.refresh();
        until("the node has the new key", || {
            node.refresh();
            keys_of(&node.host, "ana") == new
        });
        other.refresh();
        assert_eq!(payloads(&for_other), 2, "the snapshot and the logins");
        assert_eq!(keys_of(&other.host, "ana"), "");
        assert_eq!(
            other
                .host
                .sh("grep -rl ssh-ed25519 /run/nsswarm /var/lib/nsswarm || true"),
            ""
        );

        // The node boots while its head is away.
        drop(for_user);
        node.power_off();
        node.restart();
        install_sshd(&node.host);
        nsswarm(&node.host, &["enable", "--no-pam"]);
        let _sshd = start_sshd(&node.host);
        assert!(gets_in("ana", "new"));
        assert!(!gets_in("ana", "old"));
    });
}

#[test]
fn enable_replaces_only_sssds_command_and_only_while_keys_are_served() {
    sandbox::test(|| {
        let host = Host::local();
        let slapd = start_slapd(&[user("ana", 5001, &[])]);
        install_sshd(&host);
        let daemon = Daemon::start(&(slapd.source() + KEYS + MANUAL));
        let enable = || nsswarm(&host, &["enable", "--no-pam"]);
        let lines = || fs::read_to_string(SSSD_FILE).unwrap();
        for own in [
            "",
            "AuthorizedKeysCommand /usr/local/bin/keys\nAuthorizedKeysCommandUser nobody\n",
        ] {
            host.write(SSSD_FILE, own);
            assert_has(enable(), "sshd asks neither sssd nor nsswarm");
            assert_eq!(lines(), own);
        }

        let spelt = "Match Group eng\r\n\tauthorizedkeyscommand=/usr/bin/sss_ssh_authorizedkeys %u\r\n\tAuthorizedKeysCommandUser root\r\n";
        host.write(SSSD_FILE, spelt);
        enable();
        assert_has(
            sh("/usr/sbin/sshd -T -C user=ana,host=h,addr=127.0.0.1"),
            "authorizedkeyscommand /usr/sbin/nsswarm ssh-keys %u\n",
        );

        daemon.reload(&(slapd.source() + MANUAL));
        until("the keys are withdrawn", || {
            !host.path("/run/nsswarm/ssh-keys").exists()
        });
        assert_has(
            daemon.nsswarm(&["doctor"]).text(),
            "sshd asks nsswarm for keys, and none are served",
        );
        enable();
        assert_eq!(lines(), spelt);
    });
}

/// What `doctor` finds about sshd's key commands, as `level: message`.
fn diagnosis(host: &Host) -> Vec<String> {
    let output = host.nsswarm(&["doctor", "--json"]).stdout;
    let report: serde_json::Value = serde_json::from_str(&output).expect(&output);
    let mut lines = Vec::new();
    for finding in report["findings"].as_array().expect(&output) {
        let [check, level, message] =
            ["check", "level", "message"].map(|field| finding[field].as_str().unwrap());
        if check == "ssh-keys" {
            lines.push(format!("{level}: {message}"));
        }
    }
    lines
}

#[test]
fn sshds_configuration_is_found_under_usr_unless_etc_has_one() {
    sandbox::test(|| {
        let host = Host::local();
        let slapd = start_slapd(&[user("ana", 5001, &[])]);
        install_sshd(&host);
        sh("mkdir -p /usr/etc/ssh; mv /etc/ssh/sshd_config /usr/etc/ssh/");
        let _daemon = Daemon::start(&(slapd.source() + KEYS + MANUAL));
        let lines = || fs::read_to_string(SSSD_FILE).unwrap();
        nsswarm(&host, &["enable", "--no-pam"]);
        assert_has(lines(), "nsswarm ssh-keys %u");
        nsswarm(&host, &["disable"]);
        assert_eq!(lines(), SSSD_LINES);

        sh(
            r#"sed -i 's|^Include .*|Include "ssh[d]_config.*/0?-*.conf"|' /usr/etc/ssh/sshd_config"#,
        );
        assert_has(&diagnosis(&host)[0], "sshd asks sssd");

        host.write(SSSD_FILE, "");
        assert_has(
            nsswarm(&host, &["enable", "--no-pam"]),
            "into a new file /etc/ssh/sshd_config.d/",
        );
        host.write(SSSD_FILE, SSSD_LINES);
        host.write("/etc/ssh/sshd_config", "UsePAM yes\n");
        nsswarm(&host, &["enable", "--no-pam"]);
        assert_eq!(lines(), SSSD_LINES);
    });
}

#[test]
fn doctor_fails_any_key_command_that_cannot_run_although_no_keys_are_served() {
    sandbox::test(|| {
        let host = Host::local();
        let slapd = start_slapd(&[user("ana", 5001, &[])]);
        install_sshd(&host);
        let _daemon = Daemon::start(&(slapd.source() + MANUAL));
        for (name, text, mode) in [
            ("good", "#!/bin/sh\n", 0o755),
            ("plain", "#!/bin/sh\n", 0o644),
            ("open", "#!/bin/sh\n", 0o775),
            ("private", "#!/bin/sh\n", 0o700),
            ("orphan", "#!/usr/bin/python1\n", 0o755),
        ] {
            host.write_with_mode(&format!("/usr/libexec/{name}"), text, mode);
        }
        let asks = |program: &str, user: &str| {
            format!("AuthorizedKeysCommand {program}\nAuthorizedKeysCommandUser {user}\n")
        };
        let good = asks("/usr/libexec/good %u", "nobody");
        let gone = asks("/usr/libexec/gone", "nobody");
        for (lines, cause) in [
            (SSSD_LINES.to_owned(), "sssd's service ssh is not running"),
            (gone.clone(), "it is gone"),
            (format!("{good}Match User ana\n{gone}"), "it is gone"),
            (asks("good", "nobody"), "not absolute"),
            (asks("/usr/libexec/plain", "nobody"), "no executable file"),
            (asks("/usr/libexec/open", "nobody"), "others than root"),
            (asks("/usr/libexec/private", "nobody"), "may not run it"),
            (asks("/usr/libexec/orphan", "nobody"), "python1 is gone"),
            (asks("/usr/libexec/good", "left"), "left does not exist"),
            (asks("/usr/libexec/good", "none"), "User is set"),
        ] {
            host.write(SSSD_FILE, &lines);
            let found = diagnosis(&host);
            let is_failed = |line: &String| line.starts_with("failure") && line.contains(cause);
            assert!(found.len() == 1 && is_failed(&found[0]), "{lines}{found:?}");
        }
        // Of several lines sshd takes the first.
        for lines in [good.clone() + &gone, asks("none", "none") + &gone] {
            host.write(SSSD_FILE, &lines);
            assert_eq!(diagnosis(&host), [""; 0], "{lines}");
        }
        host.write(SSSD_FILE, SSSD_LINES);
        sh("rm /usr/bin/sss_ssh_authorizedkeys");
        assert_has(&diagnosis(&host)[0], "failure: sshd asks sssd for keys");
    });
}

#[test]
fn only_users_whom_nsswarm_neither_serves_nor_bars_get_keys_from_the_fallback() {
    sandbox::test(|| {
        let host = Host::local();
        let own = new_key("own");
        let person =
            |name: &str, uid| user(name, uid, &[&own]).with("mail", format!("{name}@x.org"));
        let slapd = start_slapd(&[
            person("ana", 5001),
            person("barred", 5002),
            person("blocked", 5003),
            person("pia", 9001),
            person("pat", 8001),
        ]);
        install_sshd(&host);
        host.nsswitch("files sss");
        let settings = peers::sssd_config(&slapd.uri()).replace("= nss", "= nss, ssh");
        let mut sssd = peers::sssd(&settings);
        let old_keys = |name: &str| sh(&format!("sss_ssh_authorizedkeys {name} || true"));
        until("sssd gives keys", || old_keys("pia") == own);
        let tables = "max_id = 9000\n[access]\ndeny_users = [\"barred\"]\n";
        let config = slapd.source() + KEYS + tables + MANUAL;
        let daemon = Daemon::start(&config);
        assert_has(&diagnosis(&host)[0], "warning: sshd asks sssd for keys");
        nsswarm(&host, &["block", "blocked"]);
        // A block outlasts the account's place in our data.
        nsswarm(&host, &["block", "pat"]);
        daemon.reload(&config.replace("9000", "8000"));
        until("pat is left to sssd", || {
            sh("getent -s warm passwd pat || true").is_empty()
        });
        nsswarm(&host, &["enable", "--no-pam", "--keep-fallback"]);
        assert_eq!(diagnosis(&host), [""; 0]);

        let _sshd = start_sshd(&host);
        assert!(gets_in("pia", "own") && gets_in("ana", "own"));
        let keys_by = |fallback: &str, name: &str| {
            let mut command = host.command_as(NOBODY, product::PROGRAM);
            command.args(["ssh-keys", name, "--", fallback, name]).run()
        };
        let through_sssd = |name: &str| keys_by("/usr/bin/sss_ssh_authorizedkeys", name);
        assert_eq!(through_sssd("pia@LAB"), own);
        for name in ["barred", "blocked", "pat"] {
            for spelling in [name.into(), format!("{name}@LAB"), format!("{name}@x.org")] {
                assert_eq!(old_keys(&spelling), own, "{spelling}");
                assert_eq!(through_sssd(&spelling), "", "{spelling}");
            }
        }
        host.write_with_mode("/usr/libexec/old", "#!/bin/sh\necho asked\n", 0o755);
        for (name, expected) in [("ana", &*own), ("ana@LAB", ""), ("pia", "asked")] {
            assert_eq!(keys_by("/usr/libexec/old", name), expected, "{name}");
        }

        sssd.terminate();
        assert!(gets_in("ana", "own"));
        assert_has(&diagnosis(&host)[0], "failure: the users whom nsswarm");
        nsswarm(&host, &["disable"]);
        assert_eq!(fs::read_to_string(SSSD_FILE).unwrap(), SSSD_LINES);
    });
}
