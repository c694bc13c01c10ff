//! Checks for changes against OpenLDAP: nothing missed, and nothing sent twice for long.

use nsswarm_lab::*;

use crate::common::*;

fn hiding(attributes: &str) -> SlapdOptions {
    let database = format!("access to attrs={attributes} by * none\naccess to * by * read");
    SlapdOptions {
        database,
        ..SlapdOptions::default()
    }
}

/// Waits until three checks in a row have read no entry whole.
fn settle(slapd: &Slapd) {
    until("the checks come back empty", || {
        let (sent, connections) = (slapd.whole_entries_sent(), slapd.connections());
        until("three more checks", || {
            slapd.connections() > connections + 3
        });
        slapd.whole_entries_sent() == sent
    });
}

fn set_shell(slapd: &Slapd, user: &User, shell: &str) {
    slapd.modify(&user.dn(), "replace", "loginShell", &[shell]);
}

fn until_shell(user: &User, shell: &str) {
    until(&format!("{} has {shell}", user.name), || {
        found("passwd", &user.name).ends_with(shell)
    });
}

fn edits_land_and_checks_settle(options: SlapdOptions, filter: &str) {
    let site = Site::generate(1200);
    let slapd = Slapd::start_with(&site.ldif(), options);
    let daemon = serve(&(slapd.source() + CHECKING));
    settle(&slapd);
    let before = slapd.whole_entries_sent();
    // Several of these fall in the second of a check that has already seen another.
    for (round, user) in site.users.iter().take(3).cycle().take(8).enumerate() {
        set_shell(&slapd, user, &format!("/bin/sh{round}"));
        until_shell(user, &format!("/bin/sh{round}"));
    }
    settle(&slapd);
    assert!(
        slapd.whole_entries_sent() - before < 600,
        "{} entries for 8 edits",
        slapd.whole_entries_sent() - before
    );
    let searches = slapd.searches();
    assert!(searches.iter().rev().take(10).any(|it| it.contains(filter)));
    assert_equals_a_full_fetch(&daemon);
}

#[test]
fn edits_are_followed_by_entry_csn() {
    sandbox::test(|| {
        edits_land_and_checks_settle(
            SlapdOptions {
                syncprov: true,
                ..Default::default()
            },
            "entryCSN>=",
        )
    });
}

#[test]
fn edits_are_followed_with_no_context_csn() {
    sandbox::test(|| edits_land_and_checks_settle(hiding("contextCSN"), "entryCSN>="));
}

#[test]
fn edits_are_followed_by_modify_timestamp() {
    sandbox::test(|| {
        edits_land_and_checks_settle(hiding("entryCSN,contextCSN,entryUUID"), "modifyTimestamp>=")
    });
}

#[test]
fn renamed_or_remade_entry_replaces_the_old_one() {
    sandbox::test(|| {
        let site = Site::generate(20);
        let slapd = Slapd::start(&site.ldif());
        let daemon = serve(&(slapd.source() + CHECKING));
        slapd
            .admin("ldapmodrdn")
            .args(["-r", &site.users[0].dn(), "uid=zoe"])
            .run();
        until("the new name", || getent("passwd", "zoe").is_some());
        assert_eq!(getent("passwd", "u000000"), None);

        let remade = User::new("u000001", 9001, 800);
        slapd.delete([remade.dn()]);
        slapd.apply(remade.entry());
        until("the new uid", || getent("passwd", 9001).is_some());
        assert_eq!(
            [
                getent("passwd", "u000001"),
                getent("passwd", site.users[1].uid)
            ],
            [Some(remade.line()), None]
        );
        assert_equals_a_full_fetch(&daemon);
    });
}

#[test]
fn entry_stamped_in_the_future_hides_no_edit() {
    sandbox::test(|| {
        let (ana, bob) = (User::new("ana", 5001, 800), User::new("bob", 5002, 800));
        let future = bob
            .entry()
            .with("entryCSN", "20990101000000.000000Z#000000#000#000000");
        let slapd = Slapd::start(&directory(&[ana.entry(), future]));
        let _daemon = serve(&(slapd.source() + CHECKING));
        until("some checks", || slapd.connections() > 6);
        set_shell(&slapd, &ana, "/bin/zsh");
        until_shell(&ana, "/bin/zsh");
    });
}

#[test]
fn failover_finds_an_edit_that_the_first_server_never_had() {
    sandbox::test(|| {
        let site = Site::generate(20);
        let options = SlapdOptions {
            port: 390,
            ..hiding("entryCSN,contextCSN")
        };
        // Replicas agree on their entries' UUIDs.
        let uuid = |index| format!("00000000-0000-4000-8000-{index:012}");
        let users = site
            .users
            .iter()
            .enumerate()
            .map(|(index, user)| user.entry().with("entryUUID", uuid(index)));
        let ldif = directory(&Vec::from_iter(users));
        let (mut first, mut second) = (Slapd::start(&ldif), Slapd::start_with(&ldif, options));
        // The second server's stamps count whole seconds.
        std::thread::sleep(std::time::Duration::from_secs(1));
        set_shell(&second, &site.users[0], "/bin/early");
        second.terminate();
        let _daemon = serve(&(slapd::source(&[&first.uri(), &second.uri()]) + CHECKING));
        // The next edit must fall in a later second.
        std::thread::sleep(std::time::Duration::from_secs(1));
        set_shell(&first, &site.users[1], "/bin/late");
        until_shell(&site.users[1], "/bin/late");
        settle(&first);
        nsswitch("files warm");
        first.kill();
        second.restart();
        until_shell(&site.users[0], "/bin/early");
        settle(&second);
    });
}

#[test]
fn directory_that_shows_no_stamps_is_not_fetched_at_each_check() {
    sandbox::test(|| {
        let slapd = Slapd::start_with(
            &Site::generate(20).ldif(),
            hiding("entryCSN,contextCSN,modifyTimestamp"),
        );
        let daemon = serve(&(slapd.source() + CHECKING));
        settle(&slapd);
        assert!(warnings(&daemon).contains("no entry shows its modifyTimestamp"));
    });
}

#[test]
fn refreshing_a_deleted_user_removes_them_and_one_who_lost_an_alias_stays() {
    sandbox::test(|| {
        let site = Site::generate(20);
        let slapd = Slapd::start(&site.ldif());
        slapd.modify(&site.users[1].dn(), "add", "uid", &["e77"]);
        let daemon = serve(&(slapd.source() + MANUAL));
        slapd.delete([site.users[0].dn()]);
        slapd.modify(&site.users[1].dn(), "delete", "uid", &["e77"]);
        for name in ["u000000", "e77"] {
            assert!(getent("passwd", name).is_some());
            daemon.nsswarm(&["refresh", "--user", name]);
            assert_eq!(getent("passwd", name), None);
        }
        assert_eq!(found("passwd", "u000001"), site.users[1].line());
    });
}

#[test]
fn large_group_is_read_once_for_each_edit() {
    sandbox::test(|| {
        let mut site = Site::generate(10);
        site.groups[0].members = Vec::from_iter((0..5000).map(|number| format!("m{number:06}")));
        let large = &site.groups[0];
        let slapd = Slapd::start_with(&site.ldif(), crate::watch::syncprov(""));
        let mut node = crate::node::Node::fetched(&slapd.source());
        let members_in = |fetched: nsswarm_core::Fetched| {
            let mut groups = fetched.entries.packed().filter_map(|entry| entry.group());
            let group = groups.find(|group| group.name == large.name.as_bytes())?;
            Some(group.members.len())
        };

        slapd.modify(&large.dn(), "add", "memberUid", &["ana"]);
        assert_eq!(members_in(node.check().unwrap()), Some(5001));
        assert_eq!(members_in(node.check().unwrap()), None);

        // The node does not keep this response, so the next must have the group too.
        slapd.modify(&large.dn(), "add", "memberUid", &["bob"]);
        let before = node.known.clone();
        assert_eq!(members_in(node.check().unwrap()), Some(5002));
        node.known = before;
        assert_eq!(members_in(node.check().unwrap()), Some(5002));

        slapd.apply(User::new("eve", 6001, 800).entry());
        slapd.modify(&large.dn(), "add", "memberUid", &["eve"]);
        assert_eq!(members_in(node.find("eve").unwrap()), Some(5003));
        assert_eq!(members_in(node.check().unwrap()), None);

        slapd.delete([large.dn()]);
        assert_eq!(node.check().unwrap().deleted.len(), 1);
    });
}
