//! OpenLDAP servers joined by real replication, through links that can be stalled.

use nsswarm_core::entries::EntryKind;
use nsswarm_lab::ldif::BASE;
use nsswarm_lab::slapd::{ADMIN_DN, ADMIN_PASSWORD};
use nsswarm_lab::*;

use crate::common::*;
use crate::node::{Node, assert_fails};

const FIRST_PORT: u16 = 3891;
const SECOND_PORT: u16 = 3892;

fn provider(id: u16) -> SlapdOptions {
    SlapdOptions {
        port: FIRST_PORT + id - 1,
        global: format!("serverID {id}"),
        syncprov: true,
        ..Default::default()
    }
}

/// The options of server `id` as a replica of whatever `link` leads to.
fn replica(id: u16, link: &Proxy) -> SlapdOptions {
    let database = format!(
        "syncrepl rid={id} provider=ldap://{} type=refreshAndPersist retry=\"1 +\" searchbase={BASE} \
         bindmethod=simple binddn={ADMIN_DN} credentials={ADMIN_PASSWORD}\n",
        link.address()
    );
    SlapdOptions {
        database,
        ..provider(id)
    }
}

fn search(server: &Slapd, arguments: &[&str]) -> String {
    server
        .admin("ldapsearch")
        .args(["-LLL", "-b", BASE])
        .args(arguments)
        .finish()
        .stdout
}

fn until_level(one: &Slapd, other: &Slapd) {
    let stamps = |server| {
        let text = search(server, &["-s", "base", "contextCSN"]);
        text.lines()
            .map(String::from)
            .collect::<std::collections::BTreeSet<_>>()
    };
    until("the servers are level", || stamps(one) == stamps(other));
}

fn site() -> (Site, Group) {
    let mut site = Site::generate(20);
    let admins = Group::new("admins", 7001, &["u000001", "u000002"]);
    site.groups.push(admins.clone());
    (site, admins)
}

#[test]
fn failover_to_a_lagging_replica_undoes_nothing_until_it_is_forced() {
    sandbox::test(|| {
        let (site, admins) = site();
        let mut first = Slapd::start_with(&site.ldif(), provider(1));
        let link = Proxy::start(FIRST_PORT);
        let mut second = Slapd::start_with("", replica(2, &link));
        until_level(&first, &second);
        link.set(Link::StalledAfter(0));
        second.terminate();

        let daemon = serve(&(slapd::source(&[&first.uri(), &second.uri()]) + CHECKING));
        first.modify(&admins.dn(), "delete", "memberUid", &["u000001"]);
        first.delete([site.users[3].dn()]);
        daemon.refresh();
        nsswitch("files warm");
        first.kill();
        second.restart();
        until("the replica is blamed", || {
            daemon.status()["last_error"]
                .to_string()
                .contains("is behind")
        });
        assert_eq!(daemon.nsswarm(&["refresh"]).code(), 1);
        assert_eq!(daemon.nsswarm(&["refresh", "--user", "u000003"]).code(), 1);
        assert_eq!(
            (members("admins"), getent("passwd", "u000003")),
            (vec!["u000002".to_owned()], None)
        );

        assert!(daemon.nsswarm(&["refresh", "--force"]).succeeded());
        assert_eq!(members("admins"), ["u000001", "u000002"]);
        until("health returns", || daemon.health() == 0);
    });
}

#[test]
fn replica_is_passed_over_while_it_fills_or_lags_and_used_once_it_is_level() {
    sandbox::test(|| {
        let site = Site::generate(200);
        let first = Slapd::start_with(&site.ldif(), provider(1));
        let link = Proxy::start(FIRST_PORT);
        link.set(Link::StalledAfter(30_000));
        let second = Slapd::start_with("", replica(2, &link));
        let without_syncprov = Slapd::start_with(
            "",
            SlapdOptions {
                syncprov: false,
                ..replica(3, &link)
            },
        );
        for server in [&second, &without_syncprov] {
            until("some users have replicated", || {
                search(server, &["uid=u000005", "1.1"]).contains("dn:")
            });
        }
        assert_fails(
            Node::new(&second.source()).fetch(),
            &["incomplete", "--force"],
        );
        let config = slapd::source(&[&without_syncprov.uri(), &first.uri()]);
        let mut node = Node::new(&config);
        assert_fails(node.fetch(), &["incomplete"]);
        node.asks = 1;
        node.fetch().unwrap();
        node.asks = 0;
        assert_fails(node.check(), &["incomplete"]);

        link.set(Link::Healthy);
        until_level(&first, &without_syncprov);
        assert!(node.check().is_ok());
        link.set(Link::StalledAfter(0));
        first.modify(&site.users[0].dn(), "replace", "loginShell", &["/bin/zsh"]);
        node.asks = 1;
        node.check().unwrap();
        node.asks = 0;
        assert_fails(node.check(), &["is behind", "server id 1"]);
        assert_fails(node.find("u000000"), &["is behind"]);
        link.set(Link::Healthy);
        until_level(&first, &without_syncprov);
        node.fetch().unwrap();
        assert_eq!(node.count(EntryKind::User), 200);
    });
}

#[test]
fn edit_that_replicates_after_a_later_one_is_found_by_the_next_check() {
    sandbox::test(|| {
        let (site, admins) = site();
        let (east_hears, west_hears) = (Proxy::start(SECOND_PORT), Proxy::start(FIRST_PORT));
        let writable = |mut options: SlapdOptions| {
            options.database += "multiprovider on";
            options
        };
        let mut east = Slapd::start_with(&site.ldif(), provider(1));
        let west = Slapd::start_with("", writable(replica(2, &west_hears)));
        until_level(&east, &west);
        east.options = writable(replica(1, &east_hears));
        east.restart();
        let _daemon = serve(&(west.source() + CHECKING));

        // The first edit of a provider is new to the node, and the second follows one that it has
        // seen.
        for (name, shell) in [("u000001", "/bin/sh"), ("u000002", "/bin/zsh")] {
            west_hears.set(Link::StalledAfter(0));
            east.modify(&admins.dn(), "delete", "memberUid", &[name]);
            west.modify(&site.users[5].dn(), "replace", "loginShell", &[shell]);
            until("the later edit", || {
                found("passwd", "u000005").ends_with(shell)
            });
            let connections = west.connections();
            until("the marker has passed it", || {
                west.connections() > connections + 3
            });
            west_hears.set(Link::Healthy);
            until("the earlier edit", || {
                !members("admins").contains(&name.to_owned())
            });
        }
    });
}

#[test]
fn server_that_is_restored_from_a_backup_is_followed_back() {
    sandbox::test(|| {
        let (site, admins) = site();
        let mut slapd = Slapd::start_with(&site.ldif(), provider(1));
        slapd.modify(&site.users[0].dn(), "replace", "loginShell", &["/bin/sh"]);
        let backup = search(&slapd, &["*", "entryUUID", "entryCSN"]);
        slapd.modify(&admins.dn(), "delete", "memberUid", &["u000001"]);
        let _daemon = serve(&(slapd.source() + CHECKING));
        assert_eq!(members("admins"), ["u000002"]);
        nsswitch("files warm");
        slapd.restart_with(&backup);
        until("the older group", || members("admins").len() == 2);
    });
}
