//! Binds from a keytab, with MIT's KDC.

use std::time::Duration;
use std::{fs, thread};

use nsswarm_core::config::Config;
use nsswarm_lab::ldif::Entry;
use nsswarm_lab::realm::{ALIAS, KEYTAB, NODE, Realm, SERVER};
use nsswarm_lab::slapd::Tls;
use nsswarm_lab::*;
use nsswarm_source::net::kerberos::helper;

use crate::common::*;

fn source() -> String {
    realm::source(&format!("ldap://{SERVER}"))
}

/// A realm, a slapd that demands a sealed bind, and the helper.
fn start() -> (Realm, Slapd) {
    let realm = Realm::start();
    let slapd = Slapd::start_with(&Site::generate(20).ldif(), realm::closed_slapd());
    offer_tickets();
    (realm, slapd)
}

#[test]
fn a_daemon_that_cannot_read_the_keytab_makes_a_sealed_bind_to_389() {
    sandbox::test(|| {
        let _realm = Realm::start();
        // So many that the answer takes several packets.
        let site = Site::generate(600);
        let mut server = Dirsrv::start(&site.ldif());
        server.let_anybody_read();
        let mapping = Entry::new("cn=hosts,cn=mapping,cn=sasl,cn=config")
            .with("objectClass", "nsSaslMapping")
            .with("cn", "hosts")
            .with("nsSaslMapRegexString", "^host/.*")
            .with("nsSaslMapBaseDNTemplate", dirsrv::READER_DN)
            .with("nsSaslMapFilterTemplate", "(objectClass=*)")
            .with("nsSaslMapPriority", "1");
        server.apply(mapping);
        server.modify("cn=config", "replace", "nsslapd-localhost", &[SERVER]);
        server.restart();
        server.modify(
            "cn=config",
            "replace",
            "nsslapd-allow-anonymous-access",
            &["off"],
        );
        server.modify("cn=config", "replace", "nsslapd-minssf", &["56"]);

        offer_tickets();
        assert!(
            !command_as(sandbox::SERVICE_ID, "cat")
                .arg(KEYTAB)
                .finish()
                .succeeded()
        );
        let _daemon = serve_unprivileged(&source());
        for user in [&site.users[0], &site.users[599]] {
            assert_eq!(getent("passwd", &user.name), Some(user.line()));
        }
    });
}

#[test]
fn the_helper_hands_out_a_ticket_to_ldap_and_none_that_grants_more() {
    sandbox::test(|| {
        let _realm = Realm::start();
        write(daemon::CONFIG, source());
        let ask = |host: &str| {
            let request =
                serde_json::json!([{ "keytab": KEYTAB }, { "host": host, "address": "127.0.0.1" }]);
            let answer = command(product::PROGRAM)
                .arg("ticket")
                .run_with(request.to_string());
            serde_json::from_str::<serde_json::Value>(&answer).unwrap()
        };
        let bytes: Vec<u8> =
            serde_json::from_value(ask(SERVER)["Ticket"]["credential"].take()).unwrap();
        let credential = String::from_utf8_lossy(&bytes);
        assert!(credential.contains(&format!("ldap/{SERVER}@EXAMPLE.ORG")));
        assert!(!credential.contains("krbtgt") && !credential.contains(KEYTAB));
        let refusal = ask("x@OTHER.ORG")["Refused"].take();
        assert!(
            refusal
                .as_str()
                .unwrap()
                .contains("needs a server's DNS name")
        );
    });
}

#[test]
fn binds_go_on_after_the_nodes_key_and_the_servers_have_changed() {
    sandbox::test(|| {
        let (realm, slapd) = start();
        let mut daemon = serve_unprivileged(&source());
        realm.rotate_server_key();
        realm.limit_tickets_to(3);
        until("the ticket for the old key is replaced", || {
            daemon.nsswarm(&["refresh"]).succeeded()
        });

        let old_keytab = fs::read(KEYTAB).unwrap();
        realm.rotate_key();
        thread::sleep(Duration::from_secs(3));
        let issued = realm.tickets_issued();
        assert_learns_of("after", &slapd, &daemon);
        assert!(realm.tickets_issued() > issued);

        daemon.kill();
        command::write_private(KEYTAB, old_keytab);
        assert_refresh_fails(
            &spawn_unprivileged(&source()),
            "the key in /etc/krb5.keytab is out of date",
        );
    });
}

#[test]
fn a_silent_kdc_holds_up_neither_a_ticket_in_hand_nor_lookups_nor_the_exit() {
    sandbox::test(|| {
        let (realm, slapd) = start();
        let mut daemon = serve_unprivileged(&source());
        realm.kdc.freeze();
        assert_learns_of("during", &slapd, &daemon);
        assert!(daemon.terminate().success());

        daemon.power_off();
        let mut daemon = serve_unprivileged(&source());
        assert!(getent("passwd", "during").is_some());
        assert_refresh_fails(&daemon, "no ticket from the Kerberos KDC");
        let threads = sh(&format!("cat /proc/{}/task/*/comm", daemon.pid()));
        assert_eq!(threads.matches("kerberos").count(), 1);
        assert!(daemon.terminate().success());

        let daemon = serve_unprivileged(&source());
        realm.kdc.thaw();
        until("a refresh succeeds", || {
            daemon.nsswarm(&["refresh"]).succeeded()
        });
        assert_learns_of("after", &slapd, &daemon);
    });
}

#[test]
fn a_ticket_is_renewed_before_it_ends_and_not_at_each_bind() {
    sandbox::test(|| {
        let (realm, _slapd) = start();
        realm.limit_tickets_to(16);
        let daemon = serve_unprivileged(&source());
        daemon.refresh();
        assert_eq!(realm.tickets_issued(), 1);
        realm.kdc.freeze();
        thread::sleep(Duration::from_secs(8));
        daemon.refresh();
        realm.kdc.thaw();
        until("the renewal ends with no further bind", || {
            realm.tickets_issued() == 2
        });
    });
}

#[test]
fn a_keytab_of_its_own_works_through_an_alias_and_inside_tls() {
    sandbox::test(|| {
        let _realm = Realm::start();
        let pki = Pki::new("site");
        let mut options = realm::closed_slapd();
        options.global += "\nsasl-cbinding tls-endpoint";
        options.tls = Some(Tls {
            identity: pki.issue(SERVER, &format!("DNS:{SERVER}")),
            ..Tls::new(&pki)
        });
        let slapd = Slapd::start_with(&Site::generate(20).ldif(), options);
        sh(&format!("chown nsswarm {KEYTAB}"));
        let aliased =
            realm::source(&format!("ldap://{ALIAS}")) + &format!("principal = {NODE:?}\n");
        let secured =
            realm::source(&format!("ldaps://{SERVER}")) + &format!("ca_file = {:?}\n", pki.ca_file);
        for (name, source) in [("aliased", aliased), ("secured", secured)] {
            assert_learns_of(name, &slapd, &serve_unprivileged(&source));
        }
    });
}

#[test]
fn each_mistake_in_the_setup_is_named() {
    sandbox::test(|| {
        let (_realm, _slapd) = start();
        command::write_private("/etc/notes", "not a keytab");
        for (source, words) in [
            (
                source().replace(KEYTAB, "/etc/absent"),
                "cannot read the keytab /etc/absent",
            ),
            (
                source().replace(KEYTAB, "/etc/notes"),
                "/etc/notes is no keytab",
            ),
            (
                source() + "principal = \"other\"\n",
                "has no key for other, only for host/labnode",
            ),
        ] {
            assert_refresh_fails(&spawn_unprivileged(&source), words);
        }
        write("/etc/hosts", "127.0.0.1 unknown.example.org localhost\n");
        let unknown = realm::source("ldap://unknown.example.org");
        assert_refresh_fails(&spawn_unprivileged(&unknown), "as its ldap/ principal does");
        fs::remove_file(helper::SOCKET).unwrap();
        assert_refresh_fails(
            &spawn_unprivileged(&unknown),
            "systemctl start nsswarm-ticket.socket",
        );
    });
}

#[test]
fn a_stale_key_and_a_refused_anonymous_search_count_as_refused_binds() {
    sandbox::test(|| {
        let (realm, _slapd) = start();
        let old_keytab = fs::read(KEYTAB).unwrap();
        realm.rotate_key();
        command::write_private(KEYTAB, old_keytab);
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let is_refused = |config: String| {
            let config = Config::parse(&config).unwrap();
            let servers = nsswarm_source::open(&config.sources[0], &config).unwrap();
            let fetch = runtime.block_on(servers[0].full_sync(&Default::default(), false));
            let failure = fetch.err().expect("a failure");
            println!("{failure}");
            failure.is_bind_refusal
        };
        assert!(is_refused(source()));
        let options = SlapdOptions {
            port: 1389,
            database: "require authc".into(),
            ..SlapdOptions::default()
        };
        let closed = Slapd::start_with(&ldif::skeleton(), options);
        assert!(is_refused(closed.source()));
        assert!(!is_refused(source() + "principal = 'nobody'\n"));
    });
}
