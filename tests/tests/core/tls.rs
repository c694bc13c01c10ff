//! LDAP over TLS, and binding.

use std::path::Path;

use nsswarm_lab::command::write_private;
use nsswarm_lab::pki::Identity;
use nsswarm_lab::slapd::{ADMIN_DN, ADMIN_PASSWORD, Tls};
use nsswarm_lab::*;

use crate::common::*;

/// A server that answers nothing in the clear, and the two ways to reach it.
fn secure_server(site: &Site, tls: Tls) -> (Slapd, [String; 2]) {
    let options = SlapdOptions {
        tls: Some(tls),
        database: "security tls=1".into(),
        ..Default::default()
    };
    let slapd = Slapd::start_with(&site.ldif(), options);
    let sources = [
        slapd::source(&[&slapd.ldaps_uri()]),
        slapd.source() + "start_tls = true\n",
    ];
    (slapd, sources)
}

fn trusting(pki: &Pki) -> String {
    format!("ca_file = {:?}\n", pki.ca_file)
}

fn assert_fetches(config: &str, site: &Site) {
    let mut daemon = serve(config);
    assert_serves(site);
    daemon.power_off();
    sh("rm -r /var/lib/nsswarm");
}

/// Returns the error.
#[track_caller]
fn assert_refused(config: &str, slapd: &Slapd) -> String {
    let searches = slapd.searches().len();
    let mut daemon = Daemon::spawn(config);
    until("the fetch fails", || !last_error(&daemon).is_empty());
    assert_eq!(daemon.health(), 2);
    assert_eq!(slapd.searches().len(), searches);
    let error = last_error(&daemon);
    daemon.power_off();
    error
}

#[test]
fn trusted_server_is_read_by_ldaps_and_by_start_tls() {
    sandbox::test(|| {
        let (site, pki) = (Site::generate(20), Pki::new("site"));
        let (_slapd, sources) = secure_server(&site, Tls::new(&pki));
        for source in sources {
            assert_fetches(&(source + &trusting(&pki)), &site);
        }
    });
}

#[test]
fn server_from_another_authority_is_refused_unless_verification_is_off() {
    sandbox::test(|| {
        let (site, other) = (Site::generate(20), Pki::new("other"));
        let (slapd, sources) = secure_server(&site, Tls::new(&Pki::new("site")));
        for source in sources {
            for authorities in [trusting(&other), String::new()] {
                let error = assert_refused(&(source.clone() + &authorities), &slapd);
                assert!(
                    error.contains("certificate") && error.contains("ca_file"),
                    "{error}"
                );
            }
            assert_fetches(&(source + "verify_certificate = false\n"), &site);
        }
    });
}

#[test]
fn files_and_folders_of_authorities_are_trusted_together() {
    sandbox::test(|| {
        let (site, pki, other) = (Site::generate(20), Pki::new("site"), Pki::new("other"));
        let (_slapd, [source, _]) = secure_server(&site, Tls::new(&pki));
        let (ours, theirs) = (pki.ca_file.display(), other.ca_file.display());
        sh(&format!(
            "mkdir -p /srv/ours /srv/empty && cp {ours} /srv/ours/"
        ));
        for paths in [
            format!("'{theirs}', '/srv/ours'"),
            format!("'/srv/empty', '{theirs}', '{ours}'"),
        ] {
            assert_fetches(&format!("{source}ca_file = [{paths}]\n"), &site);
        }
        let with_a_typo = format!("{source}ca_file = ['{ours}', '/srv/none']\n");
        write(daemon::CONFIG, with_a_typo);
        let said = Host::local().nsswarm_exits("run", 1);
        assert!(said.contains("/srv/none yields no certificate"), "{said}");
    });
}

#[test]
fn certificate_for_another_name_is_refused() {
    sandbox::test(|| {
        let pki = Pki::new("site");
        let tls = Tls {
            identity: pki.issue("elsewhere", "DNS:elsewhere.example.org"),
            ..Tls::new(&pki)
        };
        let (slapd, sources) = secure_server(&Site::generate(20), tls);
        for source in sources {
            let error = assert_refused(&(source + &trusting(&pki)), &slapd);
            assert!(
                error.contains("certificate") && error.contains("name"),
                "{error}"
            );
        }
    });
}

#[test]
fn client_certificate_is_presented() {
    sandbox::test(|| {
        let (site, pki) = (Site::generate(20), Pki::new("site"));
        let (slapd, sources) = secure_server(
            &site,
            Tls {
                demand_client_certificate: true,
                ..Tls::new(&pki)
            },
        );
        let node = pki.issue("node", "DNS:node");
        let identity = format!(
            "client_cert_file = {:?}\nclient_key_file = {:?}\n",
            node.cert_file, node.key_file
        );
        for source in sources.map(|source| source + &trusting(&pki)) {
            assert_refused(&source, &slapd);
            assert_fetches(&(source + &identity), &site);
        }
    });
}

const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";
const P521: &str = "ec -pkeyopt ec_paramgen_curve:P-521";
const NAMED: &str = "subjectAltName=IP:127.0.0.1";

/// A server that shows `identity`, and the settings that reach it by ldaps:// at 127.0.0.1 and
/// trust `ca_file`.
fn showing(identity: &Identity, ca_file: &Path, global: &str) -> (Slapd, String) {
    let tls = Tls {
        port: 636,
        identity: identity.clone(),
        ca_file: identity.cert_file.clone(),
        demand_client_certificate: false,
    };
    let options = SlapdOptions {
        tls: Some(tls),
        global: global.to_owned(),
        ..Default::default()
    };
    let slapd = Slapd::start_with(&Site::generate(20).ldif(), options);
    (
        slapd,
        slapd::source(&["ldaps://127.0.0.1"]) + &format!("ca_file = {ca_file:?}\n"),
    )
}

fn libldap_accepts(ca_file: &Path) -> bool {
    let mut whoami = command("ldapwhoami");
    whoami.args(["-x", "-H", "ldaps://127.0.0.1"]);
    whoami
        .env("LDAPTLS_CACERT", ca_file)
        .env("LDAPTLS_REQCERT", "demand")
        .finish()
        .succeeded()
}

#[test]
fn certificates_that_libldap_accepts_are_accepted() {
    sandbox::test(|| {
        const ONLY_TLS_1_2: &str = "TLSCipherSuite NORMAL:-VERS-TLS1.3";
        let site = Site::generate(20);
        let pki = Pki::new("site");
        let own = pki.self_signed("127.0.0.1", "rsa:2048");
        let own_p521 = pki.self_signed("127.0.0.1", P521);
        let version_1 = pki.sign("127.0.0.1", P256, "", 30);
        let only_cn = pki.sign("127.0.0.1", P256, "basicConstraints=CA:FALSE", 30);
        let also_cn = pki.sign("127.0.0.1", P256, "subjectAltName=DNS:elsewhere", 30);
        let p521 = pki.sign("server", P521, NAMED, 30);
        for (what, identity, ca_file, global) in [
            ("self-signed", &own, &own.cert_file, ""),
            ("self-signed with P-521", &own_p521, &own_p521.cert_file, ""),
            ("version 1", &version_1, &pki.ca_file, ""),
            ("named only in the CN", &only_cn, &pki.ca_file, ""),
            (
                "named in the CN, beside other names",
                &also_cn,
                &pki.ca_file,
                "",
            ),
            ("P-521", &p521, &pki.ca_file, ""),
            ("P-521 with TLS 1.2", &p521, &pki.ca_file, ONLY_TLS_1_2),
        ] {
            println!("{what}");
            let (_slapd, source) = showing(identity, ca_file, global);
            assert!(libldap_accepts(ca_file));
            assert_fetches(&source, &site);
        }
        let (slapd, _) = showing(&own, &own.cert_file, "");
        let folder = own.cert_file.parent().unwrap();
        assert_fetches(
            &(slapd.source() + &format!("start_tls = true\nca_file = {folder:?}\n")),
            &site,
        );
    });
}

#[test]
fn wrong_certificates_of_those_kinds_are_refused_for_their_real_fault() {
    sandbox::test(|| {
        let pki = Pki::new("site");
        let impostor = Pki::new("site2");
        let own = pki.self_signed("127.0.0.1", P256);
        let misnamed = pki.self_signed("elsewhere", P256);
        for (identity, ca_file, words) in [
            (
                pki.self_signed("127.0.0.1", P256),
                &own.cert_file,
                "set ca_file",
            ),
            (
                misnamed.clone(),
                &misnamed.cert_file,
                "does not have the name 127.0.0.1",
            ),
            (
                pki.sign("elsewhere", P256, "", 30),
                &pki.ca_file,
                "does not have the name 127.0.0.1",
            ),
            (
                pki.sign("127.0.0.1", P256, "", -1),
                &pki.ca_file,
                "has expired",
            ),
            (
                impostor.sign("127.0.0.1", P521, "", 30),
                &pki.ca_file,
                "signed by /CN=site2",
            ),
        ] {
            let (slapd, source) = showing(&identity, ca_file, "");
            assert!(!libldap_accepts(ca_file), "{words}");
            let error = assert_refused(&source, &slapd);
            assert!(error.contains(words), "{error}");
        }
    });
}

#[test]
fn a_bundle_of_trusted_certificates_is_read_with_its_marks() {
    sandbox::test(|| {
        let pki = Pki::new("site");
        let bundle = Path::new("/etc/ca-bundle.trust.crt");
        let mark = |how: &str| {
            let mut openssl = command("openssl");
            openssl.args(["x509", "-trustout", how, "serverAuth", "-in"]);
            write(bundle, openssl.arg(&pki.ca_file).run() + "\n");
        };
        let (slapd, source) = showing(&pki.localhost(), bundle, "");
        mark("-addtrust");
        assert_fetches(&source, &Site::generate(20));
        mark("-addreject");
        let error = assert_refused(&source, &slapd);
        assert!(error.contains("rejected"), "{error}");
    });
}

#[test]
fn with_checks_off_the_authorities_are_not_read() {
    sandbox::test(|| {
        let identity = Pki::new("site").self_signed("elsewhere", P521);
        for folder in [sandbox::folder("empty"), "/etc/absent".into()] {
            let (_slapd, source) = showing(&identity, &folder, "");
            assert_fetches(
                &(source.clone() + "verify_certificate = false\n"),
                &Site::generate(20),
            );
            write(daemon::CONFIG, source);
            let check = Host::local().nsswarm(&["check"]);
            assert!(check.stderr.contains("yields no certificate"), "{check:?}");
        }
    });
}

#[test]
fn a_client_certificate_of_an_older_kind_is_presented() {
    sandbox::test(|| {
        let site = Site::generate(20);
        let pki = Pki::new("site");
        let tls = Tls {
            demand_client_certificate: true,
            ..Tls::new(&pki)
        };
        let (_slapd, [source, _]) = secure_server(&site, tls);
        let Identity {
            cert_file,
            key_file,
        } = pki.sign("node", P521, "", 30);
        let identity =
            format!("client_cert_file = {cert_file:?}\nclient_key_file = {key_file:?}\n");
        assert_fetches(&(source + &trusting(&pki) + &identity), &site);
    });
}

fn binding_with(password: &str) -> String {
    write_private("/etc/nsswarm/bind-password", format!("{password}\n"));
    format!("bind_dn = {ADMIN_DN:?}\nbind_password_file = \"/etc/nsswarm/bind-password\"\n")
}

#[test]
fn password_is_not_sent_when_start_tls_is_not_offered() {
    sandbox::test(|| {
        let slapd = Slapd::start(&Site::generate(20).ldif());
        let config = slapd.source() + "start_tls = true\n" + &trusting(&Pki::new("site"));
        let error = assert_refused(&(config + &binding_with(ADMIN_PASSWORD)), &slapd);
        assert!(error.to_lowercase().contains("tls"), "{error}");
        assert!(!slapd.log().contains(ADMIN_DN));
    });
}

#[test]
fn simple_bind_opens_a_closed_directory_and_a_wrong_password_is_named() {
    sandbox::test(|| {
        let site = Site::generate(20);
        let options = SlapdOptions {
            database: "require authc".into(),
            ..Default::default()
        };
        let slapd = Slapd::start_with(&site.ldif(), options);
        let error = assert_refused(&(slapd.source() + &binding_with("not-the-one")), &slapd);
        assert!(
            error.contains("password") && !error.contains("not-the-one"),
            "{error}"
        );
        assert_fetches(&(slapd.source() + &binding_with(ADMIN_PASSWORD)), &site);
    });
}
