//! OpenLDAP with a size limit that the site cannot lift.

use nsswarm_core::entries::EntryKind;
use nsswarm_lab::ldif::{BASE, Entry};
use nsswarm_lab::*;

use crate::common::*;
use crate::node::{Node, assert_fails};

const SPLIT: &str = "split_searches = true\n";

fn limited(limit: usize) -> SlapdOptions {
    SlapdOptions {
        limits: format!("sizelimit {limit}"),
        ..Default::default()
    }
}

#[test]
fn stock_openldap_is_read_in_parts_and_the_error_names_both_cures() {
    sandbox::test(|| {
        let site = Site::generate(1700);
        let slapd = Slapd::start_with(&site.ldif(), limited(500));
        assert_fails(
            Node::new(&slapd.source()).fetch(),
            &["size.prtotal", "split_searches"],
        );

        let daemon = serve(&(slapd.source() + SPLIT + MANUAL));
        assert_eq!(Host::local().getent_all("passwd").len(), 1700);
        assert_eq!(found("passwd", "u001699"), site.users[1699].line());
        let before = slapd.entries_sent();
        daemon.refresh();
        assert_eq!(
            slapd.entries_sent() - before,
            500 + 1700 + 170,
            "the parts are remembered"
        );
    });
}

#[test]
fn parts_cover_shared_ids_groups_with_no_gid_netgroups_and_a_large_check() {
    sandbox::test(|| {
        let mut users: Vec<_> = (0..60)
            .map(|index| User::new(&format!("same{index}"), 5000, 800))
            .collect();
        users
            .extend((0..60).map(|index| {
                User::new(&format!("far{index}"), 4_000_000_000 - index * 9_999, 800)
            }));
        let mut entries: Vec<_> = users.iter().map(User::entry).collect();
        for index in 0..45 {
            let named = |name: String, class| {
                Entry::new(format!("cn={name},{BASE}"))
                    .with("objectClass", class)
                    .with("cn", name)
            };
            entries.push(
                named(format!("Team (é) {index}"), "groupOfNames").with("member", users[0].dn()),
            );
            entries.push(named(format!("n{index}"), "nisNetgroup"));
            entries.push(Group::new(&format!("g{index}"), 7000 + index, &["far1"]).bis_entry());
        }
        let slapd = Slapd::start_with(
            &directory(&entries),
            SlapdOptions {
                bis: true,
                ..limited(20)
            },
        );
        for paging in ["paging = true\n", "paging = false\n"] {
            let node = Node::fetched(&(slapd.source() + SPLIT + paging));
            let counts = [EntryKind::User, EntryKind::Group, EntryKind::Netgroup]
                .map(|kind| node.count(kind));
            assert_eq!(counts, [120, 90, 45]);
        }

        let mut node = Node::fetched(&(slapd.source() + SPLIT));
        let edits = users
            .iter()
            .map(|user| ldif::change(&user.dn(), "replace", "loginShell", &["/bin/zsh"]));
        slapd.apply(edits.collect::<String>());
        node.check().unwrap();
        assert!(
            users
                .iter()
                .all(|user| node.user(&user.name).shell == Some(b"/bin/zsh"))
        );
        assert_eq!(node.find("far1").unwrap().entries.len(), 1 + 45);
    });
}

/// The server matches nothing, and reports success, where an attribute has no rule for a
/// comparison.
#[test]
fn parts_that_leave_an_entry_out_are_not_trusted() {
    sandbox::test(|| {
        let user = |index: u32| {
            let entry = User::new(&format!("u{index}"), 5000 + index, 800).entry();
            entry.with("employeeNumber", (9000 + index).to_string())
        };
        let entries: Vec<_> = (0..50).map(user).collect();
        let mut slapd = Slapd::start_with(&directory(&entries), limited(20));
        let unordered =
            slapd.source() + SPLIT + "[source.users.attributes]\nuid = \"employeeNumber\"\n";
        assert_eq!(Node::fetched(&unordered).count(EntryKind::User), 50);

        slapd.options.database =
            "access to attrs=entryUUID by * none\naccess to * by * read".into();
        slapd.restart();
        let with_no_way_left = unordered + "name = \"homeDirectory\"\n";
        assert_fails(
            Node::new(&with_no_way_left).fetch(),
            &["size.prtotal", "split_searches found no parts"],
        );
    });
}
