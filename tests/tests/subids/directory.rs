//! Ranges that a directory, a head or an override gives.

use nsswarm_lab::ldif::{BASE, Entry};
use nsswarm_lab::slapd::sudo_and_subid_schema;
use nsswarm_lab::{Daemon, Host, Ipa, Slapd, SlapdOptions, User, ipa, sandbox, until, write};

use crate::common::*;

const PUBLISH: &str = "[publish]\ndirectory = '/srv/bundle'\nsigning_key_file = '/srv/fleet.key'\n";
const BUNDLE: &str = "[source]\nkind = 'bundle'\nurls = ['file:///srv/bundle/']\n\
                      public_key_files = ['/srv/fleet.key.pub']\n";

fn start_head(config: &str) -> Daemon {
    let host = Host::node("head");
    host.nsswarm_exits("keygen --out /srv/fleet.key", 0);
    Daemon::serve_on(&host, &format!("{config}{PUBLISH}"))
}

#[test]
fn freeipas_ranges_are_those_of_sssd_on_a_bundle_node_with_the_server_down() {
    sandbox::test(|| {
        let users = ["ana", "bob", "cy"];
        let mut server = Ipa::start_enrolled([
            ipa::user("ana", 5000),
            ipa::user("bob", 5001),
            ipa::user("cy", 5002),
            ipa::group("staff", Some(ipa::GID)),
            ipa::host(ipa::HOST),
            ipa::subids("ana", start(7)),
            ipa::subids("bob", start(0)).replacing("ipaSubGidNumber", start(32_765).to_string()),
        ]);
        let local = Host::local();
        local.nsswitch_lines(&[("passwd", "files sss"), ("subid", "sss")]);
        let mut sssd = server.sssd("ana");
        let by_sssd = users.map(subids);
        assert_eq!(by_sssd[0], from(start(7)));
        assert_eq!(by_sssd[1], [(start(0), 65_536), (start(32_765), 65_536)]);
        sssd.terminate();

        let mut head = start_head(&(server.source() + IDLE + "[subids]\n"));
        let node = Daemon::serve_on(&local, &format!("{BUNDLE}{IDLE}[subids]\n"));
        assert_eq!(users.map(subids), by_sssd);

        server.delete(&ipa::subids_dn("ana"));
        server.apply(ipa::subids("cy", start(8)));
        head.refresh();
        let changes = head.host.nsswarm_exits("changes", 0);
        assert!(
            changes.contains("uid=cy [") && changes.contains("subid"),
            "{changes}"
        );
        server.kill();
        head.kill();
        node.refresh();
        assert_eq!(subids("ana"), []);
        assert_eq!(subids("bob"), by_sssd[1]);
        assert_eq!(subids("cy"), from(start(8)));
    });
}

fn range_entry(name: &str, owner: &str, start: impl ToString) -> Entry {
    Entry::new(format!("cn={name},{BASE}"))
        .with("objectClass", "subordinateIdEntry")
        .with("cn", name)
        .with("subidRangeOwner", owner)
        .with("subUidNumber", start.to_string())
        .with("subUidCount", "65536")
        .with("subGidNumber", start.to_string())
        .with("subGidCount", "65536")
}

#[test]
fn a_range_of_plain_ldap_is_left_out_while_anything_else_has_one_of_its_ids() {
    sandbox::test(|| {
        let site = site();
        let [ana, bob, cy] = [0, 1, 2].map(|index| site.users[index].dn());
        let options = SlapdOptions {
            global: sudo_and_subid_schema(),
            ..SlapdOptions::default()
        };
        let slapd = Slapd::start_with(&site.ldif(), options);
        slapd.apply(range_entry("ana", &ana.to_uppercase(), 1_000_000));
        slapd.apply(range_entry("bob", &bob, 1_065_535));
        slapd.apply(range_entry("low", &cy, 0));
        slapd.apply(range_entry("text", &cy, "1\n5002:0:1"));
        let daemon = Daemon::serve_on(&Host::local(), &(slapd.source() + IDLE + "[subids]\n"));
        assert_eq!(subids("ana"), from(1_000_000));
        assert_eq!([subids("bob"), subids("cy")], [[], []]);
        assert_warns(
            &daemon,
            "of bob are left out: the range 1065535:65536 overlaps",
        );
        assert_eq!(daemon.status()["skipped_count"], 2);
        assert_eq!(daemon.health(), 0);

        let newcomer = User::new("dee", 1_000_500, 6000);
        slapd.apply(newcomer.entry());
        daemon.refresh();
        assert_eq!(subids("ana"), []);
        assert_warns(&daemon, "holds 1000500, which is an account's uid");

        slapd.delete([newcomer.dn()]);
        daemon.refresh();
        assert_eq!(subids("ana"), from(1_000_000));
    });
}

#[test]
fn the_head_decides_and_an_override_gives_a_range_outside_its_window() {
    sandbox::test(|| {
        let mut site = site();
        site.users.push(User::new("far", 5000 + 32_766, 6000));
        let head = start_head(&(config_of(&site) + BY_UID));
        assert_warns(&head, "which leaves out far;");
        let config = format!("{BUNDLE}{IDLE}[subids]\nfirst_uid = 4000\n");
        let node = Daemon::serve_on(&Host::local(), &config);
        assert_eq!(subids("cy"), from(start(2)));
        assert_eq!(subids("far"), []);
        assert_warns(&node, "the head decides and has 5000");

        let overrides = "[overrides.far]\nsubid_start = 300000\n";
        head.host
            .write("/etc/nsswarm/site.d/ranges.toml", overrides);
        until("the override reaches the node", || {
            node.refresh();
            subids("far") == from(300_000)
        });

        write(SUBUID, "");
        node.refresh();
        assert_eq!(subids("cy"), from(start(2)), "a wiped file is filled again");
    });
}
