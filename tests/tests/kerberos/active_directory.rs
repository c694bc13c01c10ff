//! A node that has nothing but the domain's name and a keytab.

use std::path::Path;

use nsswarm_lab::samba::{CONTROLLER, DOMAIN, FIRST_ID, KEYTAB};
use nsswarm_lab::*;

use crate::common::*;

#[test]
fn a_joined_node_reads_its_sites_controller_and_does_so_after_a_new_key_and_a_boot_with_no_dns() {
    sandbox::test(|| {
        let (samba, dns) = Samba::start_joined(&samba::user("ana", 2001).to_string());
        // The domain prefers a server that only passes the question for the site on. The site has
        // the real one.
        let far = Proxy::start(389);
        let far_port = far.address().rsplit(':').next().unwrap().parse().unwrap();
        dns.add_address("far.ad.example.org", "127.0.0.1");
        dns.remove(&format!("_ldap._tcp.{DOMAIN}"));
        dns.add_service(
            &format!("_ldap._tcp.{DOMAIN}"),
            0,
            "far.ad.example.org",
            far_port,
        );
        dns.add_service(
            &format!("_ldap._tcp.Default-First-Site-Name._sites.{DOMAIN}"),
            10,
            CONTROLLER,
            389,
        );

        offer_tickets();
        let source = format!(
            "[source]\nkind = \"ldap\"\nschema = \"ad\"\nid_mapping = true\ndomain = {DOMAIN:?}\nkeytab = {KEYTAB:?}\n"
        );
        let mut daemon = serve_unprivileged(&source);
        assert!(
            getent("passwd", FIRST_ID + 2001)
                .unwrap()
                .starts_with("ana:")
        );
        let order = format!(
            "are {CONTROLLER}, far.ad.example.org; this node's site is Default-First-Site-Name"
        );
        assert!(daemon.log().contains(&order), "{}", daemon.log());
        until("the list is stored", || {
            Path::new("/var/lib/nsswarm/servers.json").exists()
        });
        daemon.power_off();

        samba.rotate_key("Machine-secret-2");
        samba.add(samba::user("ben", 2002));
        dns.set_silent(true);
        serve_unprivileged(&source).refresh();
        assert!(
            getent("passwd", FIRST_ID + 2002)
                .unwrap()
                .starts_with("ben:")
        );
    });
}
