//! OpenLDAP as sites run it: bases that point nowhere, referrals, proxies and dynamic groups.

use std::net::TcpListener;

use nsswarm_core::entries::EntryKind;
use nsswarm_lab::ldif::{BASE, Entry};
use nsswarm_lab::*;

use crate::common::*;
use crate::node::{Node, assert_fails};

fn bases(table: &str, units: &[&str]) -> String {
    let bases: Vec<_> = units
        .iter()
        .map(|unit| format!("ou={unit},{BASE}"))
        .collect();
    format!("[source.{table}]\nbases = {bases:?}\n")
}

#[test]
fn absent_base_costs_a_warning_unless_no_user_is_left() {
    sandbox::test(|| {
        let slapd = Slapd::start(&(Site::generate(20).ldif() + &ldif::unit("alumni").to_string()));
        let tables = bases("users", &["alumni", "people"])
            + &bases("groups", &["none"])
            + &bases("netgroups", &["netgroup"]);
        let daemon = serve(&(slapd.source() + CHECKING + &tables));
        assert_eq!(names("passwd").len(), 20);
        assert!(warnings(&daemon).contains("ou=netgroup") && warnings(&daemon).contains("ou=none"));

        slapd.delete([format!("ou=alumni,{BASE}")]);
        slapd.apply(User::new("neo", 5009, 800).entry());
        until("the new user", || getent("passwd", "neo").is_some());
        daemon.refresh();
        assert!(warnings(&daemon).contains("ou=alumni"));
        assert_eq!(daemon.health(), 0);

        let mut node = Node::new(&(slapd.source() + &bases("users", &["alumni"])));
        assert_fails(node.fetch(), &["ou=alumni", "does not exist"]);
    });
}

#[test]
fn base_comes_from_the_server_and_filters_may_have_spaces() {
    sandbox::test(|| {
        let slapd = Slapd::start(&Site::generate(20).ldif());
        let source = format!("[source]\nkind = \"ldap\"\nservers = [{:?}]\n", slapd.uri());
        let mut node = Node::fetched(
            &(source
                + "[source.users]\nfilter = \" (& (objectClass=posixAccount) (uid=u00000*) )\"\n"),
        );
        assert_eq!(node.count(EntryKind::User), 10);
        assert!(!node.find("u000001").unwrap().entries.is_empty());
    });
}

#[test]
fn referrals_are_followed_to_configured_servers_and_others_are_a_warning() {
    sandbox::test(|| {
        let referral = |unit: &str, url: String| {
            let entry = Entry::new(format!("ou={unit},ou=people,{BASE}")).with("ou", unit);
            entry
                .with_all("objectClass", ["referral", "extensibleObject"])
                .with("ref", url)
        };
        let guest = |name: &str, uid| {
            let mut entry = User::new(name, uid, 800).entry();
            entry.dn = format!("uid={name},ou=our guests,{BASE}");
            entry
        };
        let stranger = TcpListener::bind("127.0.0.1:3899").unwrap();
        let first = Slapd::start(&directory(&[
            User::new("ana", 5001, 800).entry(),
            ldif::unit("our guests"),
            guest("vera", 5002),
            referral("here", format!("ldap://127.0.0.1/ou=our%20guests,{BASE}")),
            referral(
                "there",
                format!("ldap://127.0.0.1:390/ou=our%20guests,{BASE}"),
            ),
            referral("circle", format!("ldap://127.0.0.1/ou=people,{BASE}")),
            referral("abroad", format!("ldap://127.0.0.1:3899/{BASE}")),
        ]));
        let options = SlapdOptions {
            port: 390,
            ..Default::default()
        };
        let mut second = Slapd::start_with(
            &directory(&[ldif::unit("our guests"), guest("will", 5003)]),
            options,
        );
        let config = slapd::source(&[&first.uri(), &second.uri()]) + &bases("users", &["people"]);
        let mut node = Node::new(&config);
        let fetched = node.fetch().unwrap();
        assert_eq!(
            ["ana", "vera", "will"].map(|name| node.user(name).uid),
            [b"5001", b"5002", b"5003"]
        );
        assert_eq!(
            (fetched.referrals, fetched.warnings.len()),
            (1, 1),
            "{:?}",
            fetched.warnings
        );
        first.apply(guest("neo", 5004));
        assert_eq!(node.find("neo").unwrap().entries.len(), 1);
        second.kill();
        assert_fails(node.fetch(), &["refers to ldap://127.0.0.1:390"]);

        let daemon = serve(&(first.source() + &bases("users", &["people"])));
        assert!(warnings(&daemon).contains("the referral to ldap://127.0.0.1:3899"));
        stranger.set_nonblocking(true).unwrap();
        assert!(stranger.accept().is_err());
    });
}

#[test]
fn a_referral_is_followed_by_another_name_only_for_the_same_address_and_port() {
    sandbox::test(|| {
        let hosts = "127.0.0.1 localhost alias.example.org\n127.0.0.2 stranger.example.org\n";
        sh("rm -f /etc/hosts");
        write("/etc/hosts", hosts);
        let strangers =
            ["127.0.0.2:3890", "127.0.0.1:3899"].map(|at| TcpListener::bind(at).unwrap());
        let mut entries = vec![User::new("ana", 5001, 800).entry()];
        for (uid, unit, host) in [
            (5002, "alias", "alias.example.org:3890"),
            (5003, "host", "stranger.example.org:3890"),
            (5004, "port", "alias.example.org:3899"),
        ] {
            let mut guest = User::new(unit, uid, 800).entry();
            guest.dn = format!("uid={unit},ou={unit},{BASE}");
            let referral = Entry::new(format!("ou={unit},ou=people,{BASE}"))
                .with("ou", unit)
                .with_all("objectClass", ["referral", "extensibleObject"])
                .with("ref", format!("ldap://{host}/ou={unit},{BASE}"));
            entries.extend([ldif::unit(unit), guest, referral]);
        }
        let options = SlapdOptions {
            port: 3890,
            ..Default::default()
        };
        let slapd = Slapd::start_with(&directory(&entries), options);
        let daemon = serve(&(slapd.source() + &bases("users", &["people"]) + MANUAL));
        assert_eq!(names("passwd"), ["alias", "ana"]);
        assert_eq!(daemon.status()["referrals"], 2);

        // The name is remembered when it no longer resolves.
        write("/etc/hosts", "127.0.0.1 localhost\n");
        assert_equals_a_full_fetch(&daemon);
        for stranger in strangers {
            stranger.set_nonblocking(true).unwrap();
            assert!(stranger.accept().is_err());
        }
    });
}

/// OpenLDAP's proxy shares one connection among anonymous clients, and the server behind it has one
/// place among pages.
#[test]
fn proxy_that_breaks_paging_is_searched_without_it() {
    sandbox::test(|| {
        let options = SlapdOptions {
            port: 3891,
            limits: "sizelimit unlimited".into(),
            ..Default::default()
        };
        let behind = Slapd::start_with(&Site::generate(10_100).ldif(), options);
        let schemas = ["core", "cosine", "inetorgperson", "nis"]
            .map(|name| format!("include /etc/ldap/schema/{name}.schema\n"));
        let database = format!(
            "sizelimit unlimited\ndatabase ldap\nsuffix {BASE}\nuri {}\nconn-pool-max 1\n",
            behind.uri()
        );
        write(
            "/srv/proxy.conf",
            schemas.concat() + "modulepath /usr/lib/ldap\nmoduleload back_ldap\n" + &database,
        );
        let uri = "ldap://127.0.0.1:3892";
        let mut proxy = Process::spawn(
            "proxy",
            command("slapd").args(["-d", "0", "-f", "/srv/proxy.conf", "-h", uri]),
        );
        proxy.until_ready(|| {
            command("ldapwhoami")
                .args(["-x", "-H", uri])
                .finish()
                .succeeded()
        });
        let paging = format!(
            "while :; do ldapsearch -x -H {uri} -b {BASE} -E pr=50/noprompt 1.1 >/dev/null 2>&1; done"
        );
        let _another_node = Process::spawn("pager", command("sh").args(["-c", &paging]));

        let mut node = Node::new(&slapd::source(&[uri]));
        until("a fetch loses its place", || {
            let warnings = node.fetch().unwrap().warnings;
            assert_eq!(node.count(EntryKind::User), 10_100);
            warnings
                .iter()
                .any(|warning| warning.contains("paging = false"))
        });
        let mut node = Node::new(&(slapd::source(&[uri]) + "paging = false\n"));
        assert_eq!(node.fetch().unwrap().warnings, [""; 0]);
        assert_eq!(node.count(EntryKind::User), 10_100);
    });
}

#[test]
fn dynamic_group_follows_its_members_in_lookups_and_checks() {
    sandbox::test(|| {
        let member = |name: &str, uid| User::new(name, uid, 800).entry().with("ou", "lab");
        let group = Entry::new(format!("cn=lab,ou=groups,{BASE}"))
            .with_all("objectClass", ["groupOfURLs", "posixGroup"])
            .with("cn", "lab")
            .with("gidNumber", "7001")
            .with(
                "memberURL",
                format!("ldap:///ou=people,{BASE}??sub?(ou=lab)"),
            );
        let options = SlapdOptions {
            global: "include /etc/ldap/schema/dyngroup.schema\nmoduleload dynlist".into(),
            database: "overlay dynlist\ndynlist-attrset groupOfURLs memberURL member+dgMemberOf"
                .into(),
            ..bis()
        };
        let others = (0..8).map(|index| member(&format!("u{index}"), 6000 + index));
        let entries = Vec::from_iter(others.chain([group, member("ana", 5001)]));
        let slapd = Slapd::start_with(&directory(&entries), options);
        let daemon = serve(&(slapd.source() + ON_MISS));
        slapd.apply(member("neo", 5002));
        assert_eq!(groups_of("neo"), Some(vec![800, 7001]));
        drop(daemon);

        let _daemon = serve(&(slapd.source() + CHECKING));
        slapd.apply(member("cy", 5003));
        slapd.modify(&member("ana", 5001).dn, "delete", "ou", &[]);
        until("the new member", || {
            groups_of("cy") == Some(vec![800, 7001])
        });
        until("the lost member", || groups_of("ana") == Some(vec![800]));
    });
}
