//! The file that `init` makes of what `sss_override` holds.

use std::path::Path;

use nsswarm_lab::*;

use crate::common::*;

#[test]
fn a_later_domain_still_denies_whom_an_override_has_brought_out_of_the_shadow() {
    sandbox::test(|| {
        let first = Site {
            users: vec![User::new("ana", 5001, 5000)],
            groups: vec![Group::new("gone", 5000, &[])],
        };
        let users = [("ana", 6001, 6100), ("bob", 6002, 6000), ("cy", 6003, 6100)];
        let second = Site {
            users: Vec::from(users.map(|(name, uid, gid)| User::new(name, uid, gid))),
            groups: vec![
                Group::new("gone", 6000, &[]),
                Group::new("staff", 6100, &[]),
            ],
        };
        let options = SlapdOptions {
            port: 3890,
            ..SlapdOptions::default()
        };
        let servers = [
            Slapd::start(&first.ldif()),
            Slapd::start_with(&second.ldif(), options),
        ];
        let mut config = "[sssd]\nservices = nss, pam\ndomains = one, two\n".to_owned();
        for (name, server) in ["one", "two"].into_iter().zip(&servers) {
            config += &format!(
                "[domain/{name}]\nid_provider = ldap\nldap_uri = {}\nldap_search_base = {}\n\
                 ldap_id_use_start_tls = false\n",
                server.uri(),
                ldif::BASE
            );
        }
        config += "access_provider = simple\nsimple_deny_users = ana\nsimple_deny_groups = gone\n";
        nsswitch("files sss");
        install_pam_sss();
        let mut sssd = peers::sssd(&config);
        sh(
            "id ana@two; getent group gone@two
            sss_override user-add ana@two --name anna; sss_override group-add gone@two --name left",
        );
        sssd.terminate();
        let mut sssd = start_sssd();
        let local = Host::local();
        let logins = ["ana", "anna", "bob", "cy"].map(|name| ("sshd", name));
        let before = verdicts(&local, &logins);
        assert_eq!(before, [true, false, false, true]);

        nsswarm("init", 0);
        let imported = read(daemon::CONFIG);
        let plain = imported
            .replace(", \"ana@two\"", "")
            .replace(", \"gone@two\"", "");
        let daemon = Daemon::start(&plain);
        daemon.refresh();
        let said = nsswarm("enable --dry-run --no-trial", 0);
        assert_has(&said, "ana is served as anna");
        assert_has(&said, "gone is served as left");
        daemon.reload(&imported);
        enable(&local, "");
        sssd.terminate();
        assert_eq!(verdicts(&local, &logins), before);
    });
}

/// Lets sssd admit the groups `hpc` and `crew`, runs `sss_override`, and checks that only ana gets
/// in, before and after the switch. Returns what `init` and `enable` said.
fn switch_with_override(arguments: &str) -> [String; 2] {
    let site = Site {
        users: vec![User::new("ana", 6001, 5000), User::new("bob", 6002, 5001)],
        groups: vec![
            Group::new("hpc", 7000, &["ana"]),
            Group::new("staff", 7001, &["bob"]),
        ],
    };
    let slapd = Slapd::start(&site.ldif());
    nsswitch("files sss");
    install_pam_sss();
    let config = peers::sssd_config(&slapd.uri()).replace("services = nss", "services = nss, pam")
        + "ldap_id_use_start_tls = false\naccess_provider = simple\nsimple_allow_groups = hpc, crew\n";
    let mut sssd = peers::sssd(&config);
    sh(&format!("id ana; id bob; sss_override {arguments}"));
    sssd.terminate();
    let _sssd = start_sssd();
    let local = Host::local();
    let logins = [("sshd", "ana"), ("sshd", "bob")];
    assert_eq!(verdicts(&local, &logins), [true, false]);

    let by_init = nsswarm("init", 0);
    let daemon = Daemon::start(&read(daemon::CONFIG));
    daemon.refresh();
    let by_enable = nsswarm("enable --no-trial", 0);
    assert_eq!(verdicts(&local, &logins), [true, false]);
    [by_init, by_enable]
}

#[test]
fn a_name_that_only_an_override_gave_admits_nobody() {
    sandbox::test(|| {
        let [by_init, by_enable] = switch_with_override("group-add staff --name crew");
        assert_has(&by_init, "crew is left out");
        assert!(!by_enable.contains("keeps deciding"), "{by_enable}");
    });
}

#[test]
fn a_users_overridden_gid_leaves_the_lists_to_sssd() {
    sandbox::test(|| {
        let [_, by_enable] = switch_with_override("user-add bob --gid 7000");
        assert_has(&by_enable, "bob has another gid");
    });
}

#[test]
fn a_groups_overridden_gid_leaves_the_lists_to_sssd() {
    sandbox::test(|| {
        let [_, by_enable] = switch_with_override("group-add hpc --gid 5001");
        assert_has(&by_enable, "hpc has another gid");
    });
}

#[test]
fn init_carries_overrides_over_or_says_that_it_cannot() {
    sandbox::test(|| {
        let site = Site {
            users: vec![User::new("tove", 6001, 5000)],
            groups: vec![Group::new("staff", 5000, &["tove"])],
        };
        let slapd = Slapd::start(&site.ldif());
        nsswitch("files sss");
        let config = peers::sssd_config(&slapd.uri()) + "ldap_id_use_start_tls = false\n";
        let mut sssd = peers::sssd(&config);
        assert!(!nsswarm("init --dry-run", 0).contains("override"));
        sh(
            "sss_override user-add tove --uid 9001 --gecos 'T: \"x\"' --certificate QUJD
            sss_override group-add staff --name crew",
        );
        sssd.terminate();

        assert_has(nsswarm("init --dry-run", 0), "#   uid = 9001");
        assert!(!Path::new("/etc/nsswarm").exists());
        assert_has(
            nsswarm("init", 0),
            "the certificate of tove is not carried over",
        );
        assert_has(nsswarm("init", 0), "Nothing to change");
        let imported = read(OVERRIDES);
        write(OVERRIDES, "# Edited.\n");
        assert_has(
            nsswarm("init", 1),
            "sss-overrides.toml exists; give --force",
        );
        nsswarm("init --force", 0);
        assert_eq!(read(OVERRIDES), imported);
        assert_eq!(read(&format!("{OVERRIDES}.old")), "# Edited.\n");

        let _daemon = Daemon::serve_on(&Host::local(), &read(daemon::CONFIG));
        let tove = "tove:*:9001:5000:T  \"x\":/home/tove:/bin/bash";
        assert_eq!(getent("passwd", "tove").unwrap(), tove);
        assert_eq!(getent("group", 5000).unwrap(), "crew:*:5000:tove");

        sh("rm $(readlink -f $(command -v sss_override))");
        let said = nsswarm("init --dry-run", 1);
        assert_has(&said, "sssd's cache holds overrides, which would be lost");
    });
}
