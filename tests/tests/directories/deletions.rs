//! How a node that does not watch its directory loses the entries that are gone.

use std::os::fd::AsRawFd;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr, connect, socket};
use nsswarm_core::entries::EntryKind;
use nsswarm_core::{AccountKey, Coverage};
use nsswarm_lab::ldif::{BASE, Entry};
use nsswarm_lab::*;

use crate::common::*;
use crate::node::Node;
use crate::watch::*;

/// Enough users for a node to pace its listings.
const LARGE: u32 = 1100;

/// Slows a listing so much that the next is not due within a test.
fn slow_link(port: u16) -> Proxy {
    let proxy = Proxy::start(port);
    proxy.set(Link::Delayed(Duration::from_millis(50)));
    proxy
}

fn through(proxy: &Proxy) -> String {
    slapd::source(&[&format!("ldap://{}", proxy.address())])
}

fn until_two_more_checks(daemon: &Daemon) {
    let checks = refreshes(daemon, "check");
    until("more checks", || refreshes(daemon, "check") >= checks + 2.0);
}

#[test]
fn checks_find_each_kind_of_deletion_though_context_csn_stands_still() {
    sandbox::test(|| {
        let site = Site::generate(60);
        let netgroups = ["racks", "desks"].map(|name| {
            Entry::new(format!("cn={name},{BASE}"))
                .with("objectClass", "nisNetgroup")
                .with("cn", name)
                .with("nisNetgroupTriple", "(n1,,)")
        });
        let slapd = Slapd::start(&(entries(&site) + &joined(&netgroups)));
        let config = slapd.source() + &narrowed() + CHECKING;
        let daemon = watching(&config, "a listing within 200ms");
        assert_eq!(daemon.status()["netgroups"], 2);

        each_change_lands(&site, |ldif| slapd.apply(ldif));
        container_moves_land(|ldif| slapd.apply(ldif));
        let group = &site.groups[0];
        slapd.delete([&group.dn(), &netgroups[0].dn]);
        until("the group is gone", || getent("group", group.gid).is_none());
        until("the netgroup is gone", || daemon.status()["netgroups"] == 1);
        assert_eq!(refreshes(&daemon, "full"), 1.0);
        assert_equals_a_full_fetch(&daemon);
    });
}

/// Whether a check makes a listing, which shows by its finding a user whom the node has forgotten.
fn lists(node: &mut Node, user: &str) -> bool {
    let key = AccountKey::User(user.into());
    let known = node.known.entries.clone();
    let forgotten = known.packed().find(|&entry| key.names(entry)).unwrap();
    let keys = [forgotten.key()].into_iter().collect();
    node.known.entries.remove(&keys);
    assert_eq!(node.check().unwrap().coverage, Coverage::Complete);
    let is_back = node.known.entries.packed().any(|entry| key.names(entry));
    if !is_back {
        node.known.entries.push_packed(forgotten);
    }
    is_back
}

fn only_a_write_causes_a_listing(config: &str, user: &str, delete_another: impl Fn()) {
    let mut node = Node::fetched(config);
    until("the listings end", || !lists(&mut node, user));
    let mut restarted = Node::new(config);
    restarted.known = node.known.clone();
    assert!(!lists(&mut restarted, user));

    delete_another();
    let fetched = node.check().unwrap();
    assert_eq!(fetched.deleted.len(), 1);
    assert!(!fetched.tells_of_deletions);
    until("the listings end again", || !lists(&mut node, user));
}

#[test]
fn quiet_slapd_with_syncprov_is_not_listed() {
    sandbox::test(|| {
        let site = Site::generate(20);
        let slapd = Slapd::start_with(&site.ldif(), syncprov(""));
        let delete = || slapd.delete([site.users[1].dn()]);
        only_a_write_causes_a_listing(&slapd.source(), "u000000", delete);
    });
}

#[test]
fn quiet_389_with_usn_is_not_listed() {
    sandbox::test(|| {
        let site = Site::generate(20);
        let mut server = Dirsrv::start(&site.ldif());
        server.enable_plugins(&["USN"]);
        server.let_anybody_read();
        let delete = || server.delete(&site.users[1].dn());
        only_a_write_causes_a_listing(&server.source(), "u000000", delete);
    });
}

#[test]
fn quiet_domain_is_not_listed() {
    sandbox::test(|| {
        let samba = domain();
        let delete = || samba.delete([samba::dn("u1")]);
        only_a_write_causes_a_listing(&domain_config(&samba, ""), "u0", delete);
    });
}

#[test]
fn context_csn_of_one_database_does_not_vouch_for_another() {
    sandbox::test(|| {
        const OTHER: &str = "dc=other";
        sh("mkdir /srv/other");
        let options = SlapdOptions {
            database: format!(
                "overlay syncprov\ndatabase mdb\nsuffix {OTHER}\nrootdn {}\ndirectory /srv/other",
                slapd::ADMIN_DN
            ),
            ..SlapdOptions::default()
        };
        let slapd = Slapd::start_with(&Site::generate(20).ldif(), options);
        let top = Entry::new(OTHER).with_all("objectClass", ["dcObject", "organization"]);
        let mut group = Group::new("far", 900, &[]).entry();
        group.dn = format!("cn=far,{OTHER}");
        slapd.apply(top.with("dc", "other").with("o", "other"));
        slapd.apply(&group);

        let bases = format!("[source.groups]\nbases = [{BASE:?}, {OTHER:?}]\n");
        let mut node = Node::fetched(&(slapd.source() + &bases));
        node.check().unwrap();
        slapd.delete([group.dn]);
        assert_eq!(node.check().unwrap().deleted.len(), 1);
    });
}

#[test]
fn listing_that_meets_a_limit_deletes_nothing_and_lets_edits_in() {
    sandbox::test(|| {
        let site = Site::generate(60);
        let mut slapd = Slapd::start(&site.ldif());
        let mut node = Node::fetched(&slapd.source());
        // The edit below must be the only entry that a check finds.
        until("the checks settle", || {
            node.check().unwrap().entries.is_empty()
        });
        slapd.options.limits = "sizelimit 20".into();
        slapd.restart();
        slapd.apply(new_shell(&site.users[0], "/bin/edited"));

        let fetched = node.check().unwrap();
        assert!(fetched.deleted.is_empty() && fetched.coverage == Coverage::Partial);
        assert_eq!(node.user("u000000").shell, Some(&b"/bin/edited"[..]));
    });
}

#[test]
fn between_costly_listings_a_node_loses_the_accounts_that_were_used_on_it() {
    sandbox::test(|| {
        const KEY: &str =
            "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcH";
        let site = Site::generate(LARGE);
        let ana = User::new("ana", 5001, 800);
        let team = Group::new("team", 801, &["u000001"]);
        let outer = Group::new("outer", 802, &["nobody"]).bis_entry();
        let outer = outer.with("member", team.dn());
        let with_key = ana.entry().with("description", KEY);
        let ldif = site.bis_ldif() + &joined(&[with_key, team.bis_entry(), outer.clone()]);
        let slapd = Slapd::start_with(&ldif, bis());
        let proxy = slow_link(slapd.options.port);
        let settings = "schema = 'rfc2307bis'\nusers.attributes.ssh_key = 'description'\n\
                        [accounts]\nssh_keys = true\n";
        let config = through(&proxy) + settings + CHECKING;
        let daemon = watching(&config, "or within 200ms for recently used accounts");
        let listed = daemon.status()["last_success"].clone();

        for user in ["u000000", "u000001"] {
            assert!(pam::admits(&daemon.host, user));
        }
        let mut ssh_keys = command_as(sandbox::NOBODY, product::PROGRAM);
        assert_eq!(ssh_keys.args(["ssh-keys", "ana"]).run(), KEY);
        let primary = &site.groups[1];
        assert_eq!(site.users[1].gid, primary.gid);
        let [used, unused] = [0, 2].map(|place| site.users[place].dn());
        slapd.delete([unused, outer.dn, primary.dn(), ana.dn(), used]);
        until_gone("ana");
        until_gone("u000000");
        until_two_more_checks(&daemon);
        assert_eq!(
            [getent("group", 802), getent("group", primary.gid)],
            [None, None]
        );
        assert_eq!(members("team"), ["u000001"]);

        // The node still has a deleted user, so its data is no more current than the listing.
        assert_eq!(daemon.status()["last_success"], listed);
        assert!(pam::admits(&daemon.host, "u000002"));
        until_gone("u000002");
        assert_eq!(refreshes(&daemon, "full"), 1.0);
    });
}

#[test]
fn head_lists_at_each_check_whatever_that_costs() {
    sandbox::test(|| {
        let site = Site::generate(LARGE);
        let slapd = Slapd::start(&site.ldif());
        let proxy = slow_link(slapd.options.port);
        sh("nsswarm keygen --out /srv/key");
        let publish = "[publish]\ndirectory = '/srv/www'\nsigning_key_file = '/srv/key'\n";
        let config = through(&proxy) + publish + CHECKING + "watch = false\n";
        let daemon = watching(&config, "a listing within 200ms");
        slapd.delete([site.users[0].dn()]);
        until_gone("u000000");
        assert_eq!(refreshes(&daemon, "full"), 1.0);
    });
}

/// A node that has made its first listing, and may not make another yet.
fn between_listings(config: &str, write: impl Fn()) -> Node {
    let mut node = Node::fetched(&format!("{config}{CHECKING}"));
    write();
    assert_eq!(node.check().unwrap().coverage, Coverage::Complete);
    node
}

/// Demands that a check with no listing loses so many users, on the server's own word.
#[track_caller]
fn assert_is_told(node: &mut Node, count: usize) {
    let before = node.count(EntryKind::User);
    let fetched = node.check().unwrap();
    assert_eq!(fetched.coverage, Coverage::Partial);
    assert_eq!(before - node.count(EntryKind::User), count);
    assert_eq!(fetched.tells_of_deletions, count > 0);
}

#[test]
fn between_costly_listings_the_session_log_tells_of_deletions() {
    sandbox::test(|| {
        let site = Site::generate(LARGE);
        let users = &site.users;
        let mut slapd = Slapd::start_with(&entries(&site), syncprov(""));
        let proxy = slow_link(slapd.options.port);
        let edit = || slapd.apply(new_shell(&users[0], "/bin/edited"));
        let mut node = between_listings(&(through(&proxy) + &narrowed()), edit);

        slapd.apply(deletion(&users[1].dn()));
        assert_is_told(&mut node, 1);
        slapd.apply(moving(&users[2].dn(), "uid=away", "former"));
        slapd.apply(new_shell(&users[3], "/bin/false") + &new_shell(&users[4], "/bin/zsh"));
        assert_is_told(&mut node, 2);

        // A restart empties the log, and the server then names all that is still there.
        slapd.apply(deletion(&users[5].dn()));
        slapd.terminate();
        slapd.restart();
        assert_is_told(&mut node, 0);
    });
}

#[test]
fn between_costly_listings_tombstones_tell_of_deletions() {
    sandbox::test(|| {
        let users = (0..LARGE).map(|number| samba::user(&format!("u{number}"), 2000 + number));
        let samba = Samba::start(&joined(&Vec::from_iter(users)));
        let proxy = slow_link(636);
        let uri = format!("{}:{}", samba::URI, proxy.port);
        let config = samba.source().replace(samba::URI, &uri) + "id_mapping = true\n";
        let mut node = between_listings(&config, || samba.let_reader_see_deletions());
        samba.delete([samba::dn("u1"), samba::dn("u2")]);
        assert_is_told(&mut node, 2);
    });
}

#[test]
fn login_does_not_wait_for_a_frozen_daemon_whose_queue_is_full() {
    sandbox::test(|| {
        let daemon = serve(&(Site::generate(20).write_files(ACCOUNTS) + MANUAL));
        daemon.freeze();
        let address = UnixAddr::new(daemon::SOCKET).unwrap();
        let call = || {
            let flags = SockFlag::SOCK_NONBLOCK;
            let caller = socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
            connect(caller.as_raw_fd(), &address)
        };
        while call().is_ok() {}
        assert_eq!(call(), Err(Errno::EAGAIN));
        assert!(pam::admits(&daemon.host, "u000000"));
    });
}
