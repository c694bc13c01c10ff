//! After `init`, the daemon's own user must reach the servers that the old tool reached as root.

use std::path::Path;

use nsswarm_lab::daemon::CONFIG;
use nsswarm_lab::slapd::Tls;
use nsswarm_lab::*;

use crate::common::*;

const COPY: &str = "/etc/nsswarm/imported-ca.pem";

fn start_slapd(tls: Tls) -> Slapd {
    let options = SlapdOptions {
        tls: Some(tls),
        ..SlapdOptions::default()
    };
    Slapd::start_with(&small_site().ldif(), options)
}

/// Imports this file. A daemon with the packaged user and no stored data must then get the users.
#[track_caller]
fn import_and_fetch(text: &str) -> String {
    write("/srv/old", text);
    sh("rm -rf /etc/nsswarm /run/nsswarm /var/lib/nsswarm
        install -d -o nsswarm /run/nsswarm /var/lib/nsswarm");
    let said = nsswarm("init --from /srv/old", 0);
    let mut run = command_as(sandbox::SERVICE_ID, product::PROGRAM);
    let mut daemon = Daemon::spawn_command(&Host::local(), run.arg("run"));
    daemon.until_serving();
    assert_has(sh("getent -s warm passwd ana"), ":5001:");
    said
}

#[test]
fn authorities_that_the_daemon_cannot_read_are_copied_without_any_key() {
    sandbox::test(|| {
        let pki = Pki::new("site");
        let slapd = start_slapd(Tls::new(&pki));
        let (ca, key) = (pki.ca_file.display(), pki.localhost().key_file);
        sh(&format!(
            "cd /srv; mkdir closed mixed; cp {ca} public.pem; cp {ca} closed/ca.pem; cp {ca} /tmp/ca.pem
             cat {key:?} {ca} >private.pem; cp private.pem mixed/ca.pem; ln -s /tmp/ca.pem link.pem
             chmod 644 public.pem closed/ca.pem /tmp/ca.pem; chmod 600 closed private.pem mixed/ca.pem"
        ));
        let sssd = peers::sssd_config(&slapd.ldaps_uri());
        for line in [
            "ldap_tls_cacert = /srv/closed/ca.pem",
            "ldap_tls_cacert = /srv/private.pem",
            "ldap_tls_cacert = /srv/link.pem",
            "ldap_tls_cacertdir = /srv/closed",
            "ldap_tls_cacertdir = /srv/mixed",
        ] {
            let said = import_and_fetch(&format!("{sssd}{line}\n"));
            assert_has(&said, "the daemon cannot read it, and reads the copy");
            assert_eq!(read(COPY), read("/srv/public.pem"), "{line}");
        }
        assert_has(nsswarm("init --from /srv/old", 0), "Nothing to change");

        import_and_fetch(&format!("{sssd}ldap_tls_cacert = /srv/public.pem\n"));
        assert!(!Path::new(COPY).exists());
    });
}

#[test]
fn a_client_key_for_root_alone_is_copied_and_stays_private() {
    sandbox::test(|| {
        let pki = Pki::new("site");
        let mut tls = Tls::new(&pki);
        tls.demand_client_certificate = true;
        let slapd = start_slapd(tls);
        let client = pki.issue("node", "DNS:node");
        let [ca, cert, key] = [&pki.ca_file, &client.cert_file, &client.key_file];
        sh(&format!("chown root: {key:?}; chmod 600 {key:?}"));
        let [ca, cert, key] = [ca, cert, key].map(|path| path.display());
        let nslcd = peers::nslcd_config(&slapd.ldaps_uri());
        import_and_fetch(&format!(
            "{nslcd}tls_cacertfile {ca}\ntls_cert {cert}\ntls_key {key}\n"
        ));
        let mode = sh("stat -c '%a %U:%G' /etc/nsswarm/imported-key.pem");
        assert_eq!(mode, "640 root:nsswarm");
    });
}

#[test]
fn a_file_and_a_folder_of_authorities_are_trusted_together() {
    sandbox::test(|| {
        let [site, other] = ["site", "other"].map(Pki::new);
        let slapd = start_slapd(Tls::new(&site));
        let [site, other] = [site, other].map(|pki| pki.ca_file);
        sh(&format!(
            "install -Dm644 {site:?} /srv/site/ca.pem; install -Dm644 {other:?} /srv/other/ca.pem"
        ));
        let sssd = peers::sssd_config(&slapd.ldaps_uri());
        let nslcd = peers::nslcd_config(&slapd.ldaps_uri());
        for (old, ldap_conf) in [
            (
                format!("{sssd}ldap_tls_cacertdir = /srv/other\n"),
                "TLS_CACERT /srv/site/ca.pem",
            ),
            (
                format!("{sssd}ldap_tls_cacert = /srv/other/ca.pem\n"),
                "TLS_CACERTDIR /srv/site",
            ),
            (
                format!("{nslcd}tls_cacertfile /srv/other/ca.pem\ntls_cacertdir /srv/site\n"),
                "",
            ),
            (
                format!("{sssd}ldap_tls_cacert = /srv/site/ca.pem\n"),
                "TLS_CACERTDIR /srv/missing",
            ),
        ] {
            write("/etc/ldap/ldap.conf", ldap_conf);
            import_and_fetch(&old);
        }
        assert_has(read(CONFIG), r#"ca_file = "/srv/site/ca.pem""#);
    });
}
