use std::path::Path;

use nsswarm_lab::daemon::CONFIG;
use nsswarm_lab::*;

use crate::common::*;

const PASSWORD: &str = "/etc/nsswarm/bind-password";
const NSLCD: &str = "uri ldaps://localhost\nbase o=x\nbinddn cn=reader,o=x\nbindpw hunter 2\n";

fn without_old_files() {
    sh("rm -f /etc/nslcd.conf /etc/yp.conf /etc/sssd/sssd.conf");
}

#[test]
fn the_password_goes_into_a_private_file_and_nowhere_else() {
    sandbox::test(|| {
        write("/srv/old", NSLCD);
        let output = sh("umask 077; nsswarm init --from /srv/old");
        assert_eq!(read(PASSWORD), "hunter 2\n");
        assert!(!(output + &read(CONFIG)).contains("hunter"));
        let modes = sh(&format!(
            "stat -c '%a %U:%G' /etc/nsswarm {CONFIG} {PASSWORD}"
        ));
        assert_eq!(modes, "755 root:root\n644 root:root\n640 root:nsswarm");
        command_as(sandbox::SERVICE_ID, product::PROGRAM)
            .arg("check")
            .run();

        sh(
            "sed -i /^nsswarm:/d /etc/group; cd /srv; nsswarm init --from old --config new/node.toml",
        );
        assert_eq!(sh("stat -c %a /srv/new/bind-password"), "600");
        assert_has(
            read("/srv/new/node.toml"),
            r#"bind_password_file = "/srv/new/bind-password""#,
        );
    });
}

#[test]
fn nothing_is_overwritten_without_force_and_nothing_lost_with_it() {
    sandbox::test(|| {
        write("/srv/old", NSLCD);
        command::write_private(PASSWORD, "earlier\n");
        assert_has(
            nsswarm("init --from /srv/old", 1),
            "bind-password exists; give --force",
        );
        assert!(!Path::new(CONFIG).exists());
        write(CONFIG, "mine\n");
        assert_has(
            nsswarm("init --from /srv/old", 1),
            "config.toml exists; give --force",
        );
        assert_has(
            nsswarm("init --from /srv/old --dry-run", 0),
            "ldaps://localhost",
        );
        assert_eq!([read(CONFIG), read(PASSWORD)], ["mine\n", "earlier\n"]);

        nsswarm("init --from /srv/old --force", 0);
        assert_eq!(read(PASSWORD), "hunter 2\n");
        assert_eq!(
            sh(&format!(
                "cat {CONFIG}.old {PASSWORD}.old; stat -c %a {PASSWORD}.old"
            )),
            "mine\nearlier\n600"
        );
    });
}

#[test]
fn without_from_the_file_of_the_service_in_use_is_taken() {
    sandbox::test(|| {
        without_old_files();
        assert_has(nsswarm("init", 1), "name a file with --from");
        write("/etc/nslcd.conf", NSLCD);
        assert_has(nsswarm("init --dry-run", 0), r#"kind = "ldap""#);
        write("/etc/yp.conf", "domain hpc server 127.0.0.1\n");
        assert_has(
            nsswarm("init", 1),
            "any of /etc/nslcd.conf, /etc/yp.conf may be in use",
        );
        nsswitch("compat");
        assert_has(nsswarm("init", 0), "from /etc/yp.conf");
        assert_has(
            nsswarm("init --from /etc/passwd", 1),
            "is no sssd.conf, nslcd.conf or yp.conf",
        );
    });
}

#[test]
fn what_only_the_admin_can_supply_is_named_and_fails_the_command() {
    sandbox::test(|| {
        write("/srv/sssd.conf", peers::sssd_config("ldapi:///"));
        let secret = "ldap_default_authtok_type = obfuscated_password\nldap_default_authtok = AAAQ";
        write(
            "/srv/conf.d/bind.conf",
            format!("[domain/lab]\nldap_default_bind_dn = cn=reader\n{secret}\n"),
        );
        let output = nsswarm("init --from /srv/sssd.conf", 1);
        for text in [output, read(CONFIG)] {
            assert_has(&text, "names no server");
            assert_has(&text, "obfuscated_password");
        }
        assert_has(nsswarm("check", 1), "source.servers");
        sh(&format!(
            r#"sed -i 's|^servers = .*|servers = ["ldap://localhost"]|' {CONFIG}; echo plain >{PASSWORD}"#
        ));
        command_as(sandbox::SERVICE_ID, product::PROGRAM)
            .arg("check")
            .run();
    });
}

#[test]
fn a_second_run_with_nothing_to_change_succeeds_and_writes_nothing() {
    sandbox::test(|| {
        write("/srv/old", NSLCD);
        nsswarm("init --from /srv/old", 0);
        let commented = format!("# Ours.\n{}", read(CONFIG));
        write(CONFIG, &commented);
        assert_has(nsswarm("init --from /srv/old", 0), "Nothing to change");
        assert_eq!(read(CONFIG), commented);

        write("/srv/old", NSLCD.replace("hunter 2", "hunter 3"));
        assert_has(nsswarm("init --from /srv/old", 1), "bind-password exists");
    });
}

#[test]
fn ids_that_would_change_fail_the_command() {
    sandbox::test(|| {
        let line = r#"map passwd gidNumber "${gidNumber:-100}""#;
        write("/srv/old", format!("{NSLCD}{line}\n"));
        for arguments in ["init --dry-run --from /srv/old", "init --from /srv/old"] {
            let output = nsswarm(arguments, 1);
            assert_has(&output, "map passwd gidnumber");
            assert_has(&output, "would change ids");
        }
    });
}

#[test]
fn keys_are_taken_over_where_sshd_asks_sssd_and_maps_only_on_request() {
    sandbox::test(|| {
        write("/srv/sssd.conf", peers::sssd_config("ldaps://localhost"));
        let plain = nsswarm("init --dry-run --from /srv/sssd.conf", 0);
        assert!(!plain.contains("ssh_keys"), "{plain}");

        let keys = "AuthorizedKeysCommand /usr/bin/sss_ssh_authorizedkeys\n";
        write("/etc/ssh/sshd_config", keys);
        Host::local().nsswitch_lines(&[("automount", "files sss")]);
        assert_has(nsswarm("init --from /srv/sssd.conf", 0), "init --automount");
        assert_has(read(CONFIG), "ssh_keys = true");
        assert!(!read(CONFIG).contains("[automount]"));
        nsswarm("init --from /srv/sssd.conf --automount --force", 0);
        assert_has(read(CONFIG), "[automount]");
        nsswarm("check", 0);
    });
}

#[test]
fn force_names_each_setting_that_it_does_not_keep() {
    sandbox::test(|| {
        write("/srv/old", NSLCD);
        nsswarm("init --from /srv/old --sudo --subids", 0);
        let edited = read(CONFIG)
            .replace("[subids]", "[subids]\nfirst_uid = 100000")
            .replace("o=x\"", "o=y\"")
            .replace('"', "'");
        write(CONFIG, edited + "[refresh]\ninterval = '5m'\n");
        for flag in ["--dry-run", "--force"] {
            let output = nsswarm(&format!("init --from /srv/old {flag}"), 0);
            for line in [
                "sudo is turned off; to keep it, run this with --sudo",
                "subids is turned off; to keep it, run this with --subids",
                "subids.first_uid is dropped",
                "refresh.interval is dropped",
                "source.base has another value",
            ] {
                assert_has(&output, line);
            }
            assert!(!output.contains("source.servers"), "{output}");
        }
        assert!(!nsswarm("init --from /srv/old --force", 0).contains("Not kept"));
    });
}
