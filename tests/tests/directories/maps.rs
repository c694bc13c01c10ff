//! SSH keys and automount maps, as a directory holds them.

use nsswarm_core::entries::Body;
use nsswarm_lab::ldif::{BASE, Entry};
use nsswarm_lab::*;

use crate::common::*;
use crate::node::Node;

/// OpenSSH's attribute for keys, and the automount schema of rfc2307bis.
const SCHEMA: &str = "\
attributetype ( 1.3.6.1.4.1.24552.500.1.1.1.13 NAME 'sshPublicKey' EQUALITY octetStringMatch SYNTAX 1.3.6.1.4.1.1466.115.121.1.40 )
attributetype ( 1.3.6.1.1.1.1.31 NAME 'automountMapName' EQUALITY caseExactIA5Match SYNTAX 1.3.6.1.4.1.1466.115.121.1.26 )
attributetype ( 1.3.6.1.1.1.1.32 NAME 'automountKey' EQUALITY caseExactIA5Match SYNTAX 1.3.6.1.4.1.1466.115.121.1.26 )
attributetype ( 1.3.6.1.1.1.1.33 NAME 'automountInformation' EQUALITY caseExactIA5Match SYNTAX 1.3.6.1.4.1.1466.115.121.1.26 )
objectclass ( 1.3.6.1.1.1.2.16 NAME 'automountMap' SUP top STRUCTURAL MUST automountMapName )
objectclass ( 1.3.6.1.1.1.2.17 NAME 'automount' SUP top STRUCTURAL MUST ( automountKey $ automountInformation ) )";

fn start(entries: &[Entry], limits: &str) -> Slapd {
    let options = SlapdOptions {
        global: SCHEMA.into(),
        limits: limits.into(),
        ..Default::default()
    };
    Slapd::start_with(&directory(entries), options)
}

/// An entry named by `attribute` right below `parent`.
fn below(parent: &str, class: &str, attribute: &str, name: &str) -> Entry {
    let entry = Entry::new(format!("{attribute}={name},{parent}"));
    entry.with("objectClass", class).with(attribute, name)
}

fn map(parent: &str, name: &str) -> Entry {
    below(parent, "automountMap", "automountMapName", name)
}

fn line(map: &Entry, key: &str, value: &str) -> Entry {
    below(&map.dn, "automount", "automountKey", key).with("automountInformation", value)
}

fn lines(node: &Node) -> Vec<String> {
    let mut lines = Vec::new();
    for entry in node.known.entries.iter() {
        if let Body::Automount(line) = entry.body {
            lines.push(String::from_utf8([line.map, line.key, line.value].join(&b' ')).unwrap());
        }
    }
    lines.sort();
    lines
}

#[test]
fn a_check_finds_a_deleted_automount_line() {
    sandbox::test(|| {
        let home = map(BASE, "auto.home");
        let [ana, bob] = ["ana", "bob"].map(|key| line(&home, key, "nfs:/home"));
        let slapd = start(&[home, ana, bob.clone()], "");
        let mut node = Node::fetched(&(slapd.source() + "[automount]\n"));
        slapd.delete([bob.dn]);
        node.check().unwrap();
        assert_eq!(lines(&node), ["auto.home ana nfs:/home"]);
    });
}

#[test]
fn ssh_keys_are_read_only_when_wanted_and_in_a_fixed_order() {
    sandbox::test(|| {
        let ana = User::new("ana", 5001, 800)
            .entry()
            .with("objectClass", "extensibleObject");
        let ana = ana
            .with_all("sshPublicKey", ["two", "one"])
            .with("description", "other");
        let slapd = start(&[ana], "");
        assert!(
            Node::fetched(&slapd.source())
                .user("ana")
                .ssh_keys
                .is_empty()
        );
        let wanted = slapd.source() + "[accounts]\nssh_keys = true\n";
        assert_eq!(
            Node::fetched(&wanted).user("ana").ssh_keys,
            [b"one", b"two"]
        );
        let renamed = wanted + "[source.users.attributes]\nssh_key = \"description\"\n";
        assert_eq!(Node::fetched(&renamed).user("ana").ssh_keys, [b"other"]);
    });
}

#[test]
fn automount_maps_are_read_in_both_schemas_and_from_one_location() {
    sandbox::test(|| {
        let folder = |parent: &str, name| below(parent, "organizationalRole", "cn", name);
        let top = folder(BASE, "automount");
        let [default, branch] = ["default", "branch"].map(|name| folder(&top.dn, name));
        let master = map(&default.dn, "auto.master");
        let elsewhere = map(&branch.dn, "auto.master");
        let homes = below(BASE, "nisMap", "nisMapName", "auto.home");
        let wildcard = below(&homes.dn, "nisObject", "cn", "/").with("nisMapName", "auto.home");
        let entries = [
            top,
            default,
            branch.clone(),
            master.clone(),
            elsewhere.clone(),
            homes,
            line(&master, "/home", "auto.home"),
            line(&master, "/- auto.direct", "auto.direct"),
            line(&elsewhere, "/home", "auto.far"),
            wildcard.clone().with("nisMapEntry", "nfs:/home/&"),
        ];
        let slapd = start(&entries, "");
        assert!(lines(&Node::fetched(&slapd.source())).is_empty());

        let config = slapd.source() + "[automount]\n";
        let mut node = Node::fetched(&config);
        assert_eq!(
            lines(&node),
            [
                "auto.home * nfs:/home/&",
                "auto.master /- auto.direct",
                "auto.master /home auto.home"
            ]
        );
        slapd.modify(&wildcard.dn, "replace", "nisMapEntry", &["new:/home/&"]);
        node.check().unwrap();
        assert_eq!(lines(&node)[0], "auto.home * new:/home/&");

        let node = Node::fetched(&format!(
            "{config}[source.automount]\nbases = [{:?}]\n",
            branch.dn
        ));
        assert_eq!(lines(&node), ["auto.master /home auto.far"]);
    });
}

#[test]
fn a_map_is_named_by_its_attribute_whatever_its_rdn() {
    sandbox::test(|| {
        let holder = |attribute, value| {
            let class = if attribute == "cn" {
                "organizationalRole"
            } else {
                "organizationalUnit"
            };
            below(BASE, class, attribute, value).with("objectClass", "extensibleObject")
        };
        let maps = [
            holder("cn", "1").with("automountMapName", "auto.one"),
            holder("ou", "2").with("automountMapName", "auto.two"),
            holder("cn", "3").with("ou", "auto.three"),
            holder("cn", "auto.four"),
        ];
        let mounts = maps.each_ref().map(|map| line(map, "k", "v"));
        let slapd = start(&[maps.clone(), mounts].concat(), "");
        let mut node = Node::fetched(&(slapd.source() + "[automount]\n"));
        slapd.apply(line(&maps[0], "new", "v"));
        node.check().unwrap();
        let expected = [
            "auto.four k v",
            "auto.one k v",
            "auto.one new v",
            "auto.three k v",
            "auto.two k v",
        ];
        assert_eq!(lines(&node), expected);
    });
}

#[test]
fn a_key_stored_as_its_bytes_is_the_line_of_its_pub_file() {
    sandbox::test(|| {
        sh("ssh-keygen -q -N '' -C '' -t ed25519 -f /run/key");
        sh("cut -d' ' -f2 /run/key.pub | base64 -d >/run/key.bin");
        let ana = User::new("ana", 5001, 800)
            .entry()
            .with("objectClass", "extensibleObject");
        let slapd = start(
            &[ana.with("sshPublicKey", std::fs::read("/run/key.bin").unwrap())],
            "",
        );
        let _daemon = serve(&(slapd.source() + "[accounts]\nssh_keys = true\n"));
        let printed = Host::local().nsswarm_exits("ssh-keys ana", 0);
        assert_eq!(printed.trim(), sh("cat /run/key.pub").trim());
    });
}

#[test]
fn map_over_the_size_limit_is_split_although_its_keys_match_only_whole() {
    sandbox::test(|| {
        let homes = map(BASE, "auto.home");
        let mut entries = vec![homes.clone()];
        entries.extend((0..100).map(|index| line(&homes, &format!("u{index}"), "nfs:/home/&")));
        let slapd = start(&entries, "sizelimit 20");
        let node = Node::fetched(&(slapd.source() + "split_searches = true\n[automount]\n"));
        assert_eq!(lines(&node).len(), 100);
    });
}
