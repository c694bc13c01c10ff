//! A real 389 Directory Server, as it is installed.

use nsswarm_core::entries::EntryKind;
use nsswarm_lab::ldif::{BASE, Entry};
use nsswarm_lab::*;

use crate::common::*;
use crate::node::{Node, assert_fails};

/// One search may look through 5,000 entries, by pages or not.
#[test]
fn stock_389_is_read_in_parts_and_the_error_names_both_cures() {
    sandbox::test(|| {
        // The index sorts ids as text, and a stopped search shows none of the last three.
        let uids = (200_000..206_000).chain([1000, 1_000_000, 3_000_000_000]);
        let users: Vec<_> = uids
            .enumerate()
            .map(|(index, uid)| User::new(&format!("u{index}"), uid, 800))
            .collect();
        let server = Dirsrv::start(&joined(&Vec::from_iter(users.iter().map(User::entry))));
        server.let_anybody_read();
        assert_fails(
            Node::new(&server.source()).fetch(),
            &["nsLookThroughLimit", "split_searches"],
        );

        let config = server.source() + "schema = \"rfc2307bis\"\nsplit_searches = true\n";
        let mut node = Node::fetched(&config);
        assert_eq!(
            node.count(EntryKind::User),
            users.len() + 1,
            "with the server's sample user"
        );

        // No index covers the stamps, so a check looks through every user too. After a restart it
        // knows no parts.
        server.modify(&users[5500].dn(), "replace", "loginShell", &["/bin/zsh"]);
        let mut restarted = Node::new(&config);
        restarted.known = node.known.clone();
        for node in [&mut node, &mut restarted] {
            node.check().unwrap();
            assert_eq!(node.user("u5500").shell, Some(&b"/bin/zsh"[..]));
        }
    });
}

#[test]
fn hidden_stamps_cost_a_warning_and_entry_usn_finds_edits_and_locks() {
    sandbox::test(|| {
        let rosa = User::new("rosa", 6001, 800);
        let mut server = Dirsrv::start(&rosa.entry().to_string());
        let config = server.source_as_reader() + "schema = \"rfc2307bis\"\n" + CHECKING;
        let daemon = serve(&config);
        assert_eq!(found("passwd", "rosa"), rosa.line());
        assert!(warnings(&daemon).contains("no entry shows its modifyTimestamp"));
        assert_eq!(daemon.health(), 0);
        drop(daemon);

        nsswitch("files");
        server.enable_plugins(&["USN"]);
        server.let_anybody_read();
        let mut node = Node::new(&config);
        assert_eq!(node.fetch().unwrap().warnings, [""; 0]);
        assert!(
            node.known.sync_cookie.contains(r#""counter":{"#),
            "{}",
            node.known.sync_cookie
        );
        server.modify(&rosa.dn(), "add", "nsAccountLock", &["true"]);
        let team = Entry::new(format!("cn=team,ou=groups,{BASE}"))
            .with_all("objectClass", ["groupOfNames", "posixGroup"]);
        server.apply(
            team.with("cn", "team")
                .with("gidNumber", "801")
                .with("member", rosa.dn()),
        );
        let groups = node.count(EntryKind::Group);
        node.check().unwrap();
        assert!(node.login("rosa").disabled);
        assert_eq!(node.count(EntryKind::Group), groups + 1);
    });
}
