//! LDAP over TLS, and binding.

use nsswarm_lab::command::write_private;
use nsswarm_lab::slapd::{ADMIN_DN, ADMIN_PASSWORD, Tls};
use nsswarm_lab::*;

use crate::common::*;

/// A server that answers nothing in the clear, and the two ways to reach it.
fn secure_server(site: &Site, tls: Tls) -> (Slapd, [String; 2]) {
    let options = SlapdOptions { tls: Some(tls), database: "security tls=1".into(), ..Default::default() };
    let slapd = Slapd::start_with(&site.ldif(), options);
    let sources = [slapd::source(&[&slapd.ldaps_uri()]), slapd.source() + "start_tls = true\n"];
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
                assert!(error.contains("certificate") && error.contains("ca_file"), "{error}");
            }
            assert_fetches(&(source + "verify_certificate = false\n"), &site);
        }
    });
}

#[test]
fn certificate_for_another_name_is_refused() {
    sandbox::test(|| {
        let pki = Pki::new("site");
        let tls = Tls { identity: pki.issue("elsewhere", "DNS:elsewhere.example.org"), ..Tls::new(&pki) };
        let (slapd, sources) = secure_server(&Site::generate(20), tls);
        for source in sources {
            let error = assert_refused(&(source + &trusting(&pki)), &slapd);
            assert!(error.contains("certificate") && error.contains("name"), "{error}");
        }
    });
}

#[test]
fn client_certificate_is_presented() {
    sandbox::test(|| {
        let (site, pki) = (Site::generate(20), Pki::new("site"));
        let (slapd, sources) = secure_server(&site, Tls { demand_client_certificate: true, ..Tls::new(&pki) });
        let node = pki.issue("node", "DNS:node");
        let identity = format!("client_cert_file = {:?}\nclient_key_file = {:?}\n", node.cert_file, node.key_file);
        for source in sources.map(|source| source + &trusting(&pki)) {
            assert_refused(&source, &slapd);
            assert_fetches(&(source + &identity), &site);
        }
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
        let options = SlapdOptions { database: "require authc".into(), ..Default::default() };
        let slapd = Slapd::start_with(&site.ldif(), options);
        let error = assert_refused(&(slapd.source() + &binding_with("not-the-one")), &slapd);
        assert!(error.contains("password") && !error.contains("not-the-one"), "{error}");
        assert_fetches(&(slapd.source() + &binding_with(ADMIN_PASSWORD)), &site);
    });
}
