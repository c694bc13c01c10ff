//! Hosts, rules, subordinate ids and overrides take part in each kind of request.

use nsswarm_core::entries::{Body, EntryKind, ObjectClass};
use nsswarm_lab::ldif::{BASE, Entry};
use nsswarm_lab::*;

use crate::node::{Node, assert_fails};

const ALL: &str = "[access]\nhbac = true\n[sudo]\n[subids]\n";

/// The values of an attribute in all known objects of a class, sorted.
fn values(node: &Node, class: ObjectClass, attribute: &str) -> Vec<String> {
    let mut values = Vec::new();
    for object in node.known.entries.packed().filter_map(|it| it.object()) {
        if object.class == class {
            let own = object.values(attribute).iter();
            values.extend(own.map(|value| String::from_utf8_lossy(value).into_owned()));
        }
    }
    values.sort();
    values
}

/// The shell in each known override, sorted.
fn shells(node: &Node) -> Vec<String> {
    let mut shells = Vec::new();
    for entry in node.known.entries.iter() {
        if let Body::Override(change) = entry.body {
            shells.push(String::from_utf8_lossy(change.shell.unwrap()).into_owned());
        }
    }
    shells.sort();
    shells
}

fn role(name: &str, unit: &str) -> Entry {
    Entry::new(format!("cn={name},ou={unit},{BASE}"))
        .with("objectClass", "sudoRole")
        .with("cn", name)
        .with("sudoUser", "ana")
}

#[test]
fn freeipas_objects_are_fetched_followed_and_dropped() {
    use ObjectClass::*;
    sandbox::test(|| {
        let server = Ipa::start([
            ipa::user("ana", 5000),
            ipa::group("admins", Some(6001)),
            ipa::host(ipa::HOST),
            ipa::host_group("admins").with("member", ipa::host_dn(ipa::HOST)),
            ipa::service("sshd"),
            ipa::service_group("remote").with("member", ipa::service_dn("sshd")),
            ipa::hbac_rule("ssh").with("memberUser", ipa::user_dn("ana")),
            ipa::hbac_rule("cron"),
            ipa::sudo_command("id", "/usr/bin/id"),
            ipa::sudo_command_group("tools"),
            ipa::sudo_rule("most").with("memberDenyCmd", ipa::sudo_command_dn("id")),
            ipa::subids("ana", 1 << 31),
            ldif::unit("sudoers"),
            role("copy", "sudoers"),
            role("own", "services"),
        ]);
        let plain = Node::fetched(&server.source());
        assert_eq!(plain.known.entries.len(), 2, "the user and the group");

        let mut node = Node::new(&(server.source() + ALL));
        assert_eq!(node.fetch().unwrap().warnings, [""; 0]);
        assert_eq!(node.count(EntryKind::Group), 1, "no host group is one");
        for (class, attribute, expected) in [
            (Host, "fqdn", &[ipa::HOST][..]),
            (HostGroup, "member", &[&ipa::host_dn(ipa::HOST)]),
            (HbacRule, "cn", &["cron", "ssh"]),
            (HbacService, "cn", &["sshd"]),
            (HbacServiceGroup, "cn", &["remote"]),
            (
                SudoRule,
                "memberDenyCmd",
                &[&ipa::sudo_command_dn("id").to_lowercase()],
            ),
            (SudoCommand, "sudoCmd", &["/usr/bin/id"]),
            (SudoCommandGroup, "cn", &["tools"]),
            (SudoRole, "cn", &["own"]),
            (Subids, "ipaOwner", &[&ipa::user_dn("ana")]),
        ] {
            assert_eq!(values(&node, class, attribute), expected, "{class:?}");
        }

        let ssh = ipa::hbac_rule_dn("ssh");
        server.modify(&ssh, "replace", "ipaEnabledFlag", &["FALSE"]);
        server.delete(&ipa::hbac_rule_dn("cron"));
        server.delete(&ipa::user_dn("ana"));
        server.apply(ipa::host("new.example.org"));
        node.check().unwrap();
        assert_eq!(values(&node, HbacRule, "ipaEnabledFlag"), ["FALSE"]);
        assert_eq!(values(&node, HbacRule, "memberUser"), [""; 0]);
        assert_eq!(values(&node, Host, "fqdn").len(), 2);

        let mut anonymous = Node::new(&(server.anonymous_source() + ALL));
        let warnings = anonymous.fetch().unwrap().warnings.concat();
        assert!(warnings.contains("no rule under"), "{warnings}");
        assert!(warnings.contains("keytab"), "{warnings}");
    });
}

#[test]
fn a_deleted_role_goes_while_listings_wait_and_a_stopped_search_fails() {
    sandbox::test(|| {
        let site = Site::generate(1100);
        let range = Entry::new(format!("cn=range,{BASE}"))
            .with("objectClass", "subordinateIdEntry")
            .with("cn", "range")
            .with("subidRangeOwner", site.users[0].dn());
        let mut ldif = format!("{}{}{range}", site.ldif(), ldif::unit("sudoers"));
        ldif.extend((0..1300).map(|number| role(&format!("r{number}"), "sudoers").to_string()));
        let options = SlapdOptions {
            global: slapd::sudo_and_subid_schema(),
            ..SlapdOptions::default()
        };
        let mut slapd = Slapd::start_with(&ldif, options);
        let mut node = Node::fetched(&(slapd.source() + "[sudo]\n[subids]\n"));
        assert_eq!(node.count(EntryKind::Sudo), 1300);
        assert_eq!(node.count(EntryKind::Subids), 1);

        // Only the first check after a start may list the users.
        node.check().unwrap();
        slapd.delete([role("r7", "sudoers").dn, site.users[5].dn()]);
        node.check().unwrap();
        assert_eq!(node.count(EntryKind::User), 1100);
        assert_eq!(node.count(EntryKind::Sudo), 1299);

        slapd.options.limits = "sizelimit 1250".into();
        slapd.restart();
        assert_fails(node.fetch(), &["size limit"]);
    });
}

#[test]
fn the_overrides_are_those_of_the_hosts_present_view() {
    sandbox::test(|| {
        let trusted = format!(
            "ipaAnchorUUID=:SID:S-1-5-21-1-2-3-500,{}",
            ipa::view_dn("a")
        );
        let server = Ipa::start([
            ipa::user("ana", 5000).replacing("ipaUniqueID", "U-Ana"),
            ipa::view("a"),
            ipa::view("b"),
            ipa::user_override("a", "ana").with("loginShell", "/bin/a"),
            ipa::user_override("b", "ana").with("loginShell", "/bin/b"),
            ipa::entry(&trusted, &["ipaOverrideAnchor", "ipaUserOverride"]),
            ipa::host(ipa::HOST).with("ipaAssignedIDView", ipa::view_dn("a")),
            ipa::host("other.example.org").with("ipaAssignedIDView", ipa::view_dn("b")),
        ]);
        assert_eq!(Node::fetched(&server.source()).user("ana").anchor, b"");
        let config = server.source() + "[source.ipa]\n";
        let named = |host: &str| Node::new(&format!("{config}hostname = {host:?}\n"));
        assert_fails(named("gone").fetch(), &["no host gone", "hostname"]);
        let anonymous = server.anonymous_source() + "[source.ipa]\n";
        assert_fails(Node::new(&anonymous).fetch(), &["anonymous", "keytab"]);
        let mut other = named("other.example.org");
        other.fetch().unwrap();
        assert_eq!(shells(&other), ["/bin/b"]);

        let mut node = Node::fetched(&config);
        assert_eq!(node.user("ana").anchor, b"u-ana");
        assert_eq!(shells(&node), ["/bin/a"]);

        // A lookup brings the override with its user, under either name.
        for (name, uid, asked) in [("bob", 5001, "bob"), ("cy", 5002, "cy2")] {
            server.apply(ipa::user(name, uid));
            let change = ipa::user_override("a", name).with("uid", format!("{name}2"));
            server.apply(change.with("loginShell", format!("/bin/{name}")));
            node.find(asked).unwrap();
            assert_eq!(node.user(name).uid, uid.to_string().as_bytes());
        }
        assert_eq!(shells(&node), ["/bin/a", "/bin/bob", "/bin/cy"]);

        server.delete(&ipa::user_override("a", "bob").dn);
        let of_ana = ipa::user_override("a", "ana").dn;
        server.modify(&of_ana, "replace", "loginShell", &["/bin/a2"]);
        node.check().unwrap();
        assert_eq!(shells(&node), ["/bin/a2", "/bin/cy"]);

        let host = ipa::host_dn(ipa::HOST);
        server.modify(&host, "replace", "ipaAssignedIDView", &[&ipa::view_dn("b")]);
        node.check().unwrap();
        assert_eq!(shells(&node), ["/bin/b"]);
        server.modify(&host, "delete", "ipaAssignedIDView", &[]);
        node.check().unwrap();
        assert_eq!(shells(&node), [""; 0]);
        server.delete(&host);
        assert_fails(node.check(), &["no host labnode"]);
    });
}
