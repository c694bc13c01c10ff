use std::fs;

use nsswarm_lab::slapd::Tls;
use nsswarm_lab::*;

use crate::common::*;

/// What `doctor` finds wrong, each as `level check: message; cure`.
#[track_caller]
fn faults() -> Vec<String> {
    let done = Host::local().nsswarm(&["doctor", "--json"]);
    let report: serde_json::Value =
        serde_json::from_str(&done.stdout).unwrap_or_else(|_| panic!("{done:?}"));
    let findings = report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|finding| finding["level"] != "ok");
    let fields = findings.map(|finding| {
        ["level", "check", "message", "cure"].map(|key| finding[key].as_str().unwrap())
    });
    let faults: Vec<_> = fields
        .map(|[level, check, message, cure]| format!("{level} {check}: {message}; {cure}"))
        .collect();
    assert_eq!(
        done.code(),
        i32::from(faults.iter().any(|fault| fault.starts_with("failure"))),
        "{faults:?}"
    );
    faults
}

/// There must be one fault for each of `expected`, which begins with its first part and holds its
/// second.
#[track_caller]
fn assert_faults(expected: &[(&str, &str)]) {
    let faults = faults();
    let is_match = |(fault, (start, part)): (&String, &(&str, &str))| {
        fault.starts_with(start) && fault.contains(part)
    };
    assert!(
        faults.len() == expected.len() && faults.iter().zip(expected).all(is_match),
        "{expected:?}: {faults:#?}"
    );
}

fn healthy_node(site: &Site) -> Daemon {
    let daemon = Daemon::start(&site.write_files(ACCOUNTS));
    nsswitch("files warm");
    assert_faults(&[]);
    daemon
}

#[test]
fn a_node_with_nothing_set_up_gets_the_next_steps() {
    sandbox::test(|| {
        fs::remove_file(product::module_path("warm")).unwrap();
        assert_faults(&[
            ("failure configuration", "nsswarm init"),
            ("failure module", "libnss_warm.so.2"),
            ("failure data", "daemon"),
            ("failure nsswitch: the passwd line", "nsswarm enable"),
            ("failure nsswitch: the group line", "nsswarm enable"),
        ]);
        assert_has(
            nsswarm("doctor", 1),
            "FAIL  nsswitch: the group line does not reach warm\n      cure: run",
        );
    });
}

#[test]
fn each_fault_in_nsswitch_conf_is_found_and_enable_cures_it() {
    sandbox::test(|| {
        let _daemon = healthy_node(&small_site());
        for (lines, expected) in [
            (
                "passwd: files sss warm\n",
                (
                    "failure nsswitch",
                    "passwd line asks sss about known accounts",
                ),
            ),
            (
                "passwd: files [NOTFOUND=return] warm\n",
                ("failure nsswitch", "passwd line does not reach"),
            ),
            (
                "passwd: files warm nis\n",
                ("warning nsswitch", "unknown names wait"),
            ),
            (
                "group: files warm [SUCCESS=merge] ldap\ninitgroups: warm\n",
                ("failure nsswitch", "group line asks ldap"),
            ),
            (
                "group: files warm [SUCCESS=return] nis\n",
                ("failure nsswitch", "initgroups asks nis about every user"),
            ),
            (
                "initgroups: files warm\n",
                ("failure nsswitch", "a member of a local group loses"),
            ),
            (
                "initgroups: files\n",
                ("failure nsswitch", "users lose their groups"),
            ),
            (
                "passwd: files warm # db\n",
                ("warning nsswitch", "words after #"),
            ),
            ("rpc: files", ("warning nsswitch", "has no newline")),
        ] {
            write(
                NSSWITCH,
                format!("passwd: files warm\ngroup: files warm\nshadow: files\n{lines}"),
            );
            let found = faults();
            assert!(
                found
                    .last()
                    .is_some_and(|it| it.starts_with(expected.0) && it.contains(expected.1)),
                "{found:?}"
            );
            nsswarm("enable", 0);
            assert_faults(&[]);
            nsswarm("disable", 0);
        }
        write(
            NSSWITCH,
            "passwd: files warm\ngroup: files warm\nshadow: files nis\n",
        );
        assert_faults(&[("warning nsswitch", "nis is on the shadow line")]);
        write(
            NSSWITCH,
            "passwd: files warm\ngroup: files warm\nhosts: files [oops]\n",
        );
        assert_has(
            faults().concat(),
            "failure nsswitch: line 3 of /etc/nsswitch.conf has a malformed",
        );
    });
}

#[test]
fn an_edit_that_the_daemon_has_not_loaded_is_reported_unless_it_is_a_comment() {
    sandbox::test(|| {
        let daemon = healthy_node(&small_site());
        let config = read(daemon::CONFIG) + "# A remark.\n";
        daemon.write_config(&config);
        assert_faults(&[]);
        let config = config + "[accounts]\nmin_id = 1000\n";
        daemon.write_config(&config);
        assert_faults(&[("warning configuration", "systemctl reload nsswarm")]);
        daemon.reload(&config);
        until("the daemon has loaded the edit", || faults().is_empty());
    });
}

#[test]
fn x_with_no_shadow_is_a_failure() {
    sandbox::test(|| {
        let _daemon = serve_everything(&small_site());
        nsswitch("files warm");
        assert_faults(&[
            ("failure nsswitch", "x as their password"),
            ("warning nsswitch", "netgroups are served"),
        ]);
    });
}

#[test]
fn nscd_is_reported_only_while_it_caches_accounts() {
    sandbox::test(|| {
        let _daemon = healthy_node(&small_site());
        let mut nscd = peers::nscd(&peers::nscd_config());
        assert_faults(&[("warning nscd", "systemctl disable --now nscd")]);
        nscd.kill();
        assert_faults(&[]);
        let _nscd = peers::nscd("enable-cache passwd no\nenable-cache hosts yes\n");
        assert_faults(&[]);
    });
}

#[test]
fn clashes_large_groups_and_selinux_are_warned_of() {
    sandbox::test(|| {
        let mut site = small_site();
        let daemon = healthy_node(&site);
        sh(
            "echo ana:x:1000:1000::/: >>/etc/passwd; printf 'local:x:6000:\\nstaff:x:5000:\\n' >>/etc/group",
        );
        site.groups[0].members = (0..4000).map(|index| format!("member{index}")).collect();
        site.write_files(ACCOUNTS);
        daemon.refresh();
        sh(
            "mount -t tmpfs -o size=1m tmpfs /sys/fs; mkdir /sys/fs/selinux; echo 1 >/sys/fs/selinux/enforce",
        );
        assert_faults(&[
            (
                "warning clashes: /etc/passwd hides",
                ": ana (1000 here, 5001 there);",
            ),
            (
                "warning clashes: /etc/group shares",
                ": 6000 (local here, hpc there);",
            ),
            ("warning groups", "64 KiB for nobody: staff;"),
            ("warning selinux", "ausearch"),
        ]);
    });
}

#[test]
fn an_outage_old_data_and_a_dead_daemon_are_told_apart() {
    sandbox::test(|| {
        let mut slapd =
            Slapd::start(&(small_site().ldif() + &User::new("toor", 0, 0).entry().to_string()));
        let mut daemon = Daemon::start(&slapd.source());
        nsswitch("files warm");
        let skipped = ("warning data", "skipped");
        assert_faults(&[skipped]);
        slapd.kill();
        nsswarm("refresh", 1);
        let failed = ("warning data", "is degraded");
        let down = ("failure source", "cannot connect");
        assert_faults(&[failed, skipped, down]);
        daemon.write_config(&(slapd.source() + "[refresh]\nstale_after = \"1ms\"\n"));
        daemon.restart();
        until("the data is stale", || {
            faults().concat().contains("older than stale_after")
        });
        daemon.kill();
        assert_faults(&[("failure data", "daemon"), down]);
    });
}

#[test]
fn secrets_must_be_open_to_the_daemon_alone() {
    sandbox::test(|| {
        let slapd = Slapd::start(&small_site().ldif());
        let bind = format!(
            "bind_dn = \"{}\"\nbind_password_file = \"/srv/secret\"\n",
            slapd::ADMIN_DN
        );
        write(daemon::CONFIG, slapd.source() + &bind);
        write("/srv/secret", slapd::ADMIN_PASSWORD);
        let secrets = || {
            faults()
                .into_iter()
                .filter(|fault| fault.contains(" secrets: "))
                .collect::<String>()
        };
        assert_has(secrets(), "warning secrets: anyone can read /srv/secret");
        sh("chmod 600 /srv/secret");
        let fault = secrets();
        assert_has(
            &fault,
            "failure secrets: the user nsswarm cannot read /srv/secret",
        );
        sh(fault.split('`').nth(1).unwrap());
        assert_eq!(secrets(), "");
        write("/srv/secret", "wrong");
        assert_has(faults().concat(), "failure source");
    });
}

#[test]
fn a_certificate_that_is_unchecked_untrusted_or_about_to_expire_is_reported() {
    sandbox::test(|| {
        let pki = Pki::new("lab");
        let options = SlapdOptions {
            tls: Some(Tls::new(&pki)),
            ..SlapdOptions::default()
        };
        let mut slapd = Slapd::start_with(&small_site().ldif(), options);
        let source = |uri: &str, keys: &str| {
            write(daemon::CONFIG, slapd::source(&[uri]) + keys);
            faults()
                .into_iter()
                .filter(|fault| fault.contains(" source: "))
                .collect::<String>()
        };
        let (ldaps, trusted) = (slapd.ldaps_uri(), format!("ca_file = {:?}\n", pki.ca_file));
        assert_eq!(source(&ldaps, &trusted), "");
        assert_has(
            source(&ldaps, "verify_certificate = false\n"),
            "warning source: certificates go unchecked",
        );
        let stranger = source(
            &ldaps,
            &format!("ca_file = {:?}\n", Pki::new("other").ca_file),
        );
        assert!(
            stranger.starts_with("failure") && stranger.contains("ca_file"),
            "{stranger}"
        );

        let identity = &slapd.options.tls.as_ref().unwrap().identity;
        let mut renew = command("openssl");
        renew
            .args([
                "req",
                "-x509",
                "-days",
                "3",
                "-subj",
                "/CN=localhost",
                "-key",
            ])
            .arg(&identity.key_file);
        renew.args([
            "-addext",
            "basicConstraints=CA:FALSE",
            "-addext",
            "subjectAltName=DNS:localhost,IP:127.0.0.1",
        ]);
        renew
            .arg("-CA")
            .arg(&pki.ca_file)
            .arg("-CAkey")
            .arg(pki.ca_file.with_extension("key"));
        write(&identity.cert_file, renew.run());
        slapd.restart();
        for (uri, keys) in [
            (ldaps, trusted.clone()),
            (slapd.uri(), trusted + "start_tls = true\n"),
        ] {
            assert_has(source(&uri, &keys), "expires within 14 days");
        }
    });
}
