use std::time::Duration;

use nsswarm_lab::*;
use serde_json::json;

use crate::common::*;

#[test]
fn each_kind_of_difference_is_shown() {
    sandbox::test(|| {
        let (mut ours, mut theirs) = (small_site(), small_site());
        ours.users.push(User::new("new", 5003, 5000));
        theirs.users.push(User::new("old", 5004, 5000));
        theirs.users[0].shell = "/bin/\x1b[2Jsh".into();
        theirs.users[1].uid = 5009;
        theirs.groups[1].members = vec!["bob".into()];
        theirs.groups.push(Group::new("extra", 6001, &[]));
        let _daemon = Daemon::start(&ours.write_files(ACCOUNTS));
        peers::nsscache(&theirs);
        let text = nsswarm("verify --against cache", 1);
        // Each difference, after a key that its heading must name.
        for (key, line) in [
            (
                "attributes.shell",
                r#"passwd ana: shell: warm has "/bin/bash"; cache has "/bin/\u{1b}[2Jsh""#,
            ),
            (
                "source.groups.filter",
                "initgroups ana: groups: only warm has 6000",
            ),
            (
                "attributes.uid",
                r#"passwd bob: uid: warm has "5002"; cache has "5009""#,
            ),
            (
                "source.nesting",
                "initgroups bob: groups: only cache has 6000",
            ),
            (
                "source.users.filter",
                "passwd new: only warm has new:*:5003:5000:User new:/home/new:/bin/bash",
            ),
            (
                "source.nesting",
                "group hpc: members: only warm has ana; only cache has bob",
            ),
            (
                "source.users.bases",
                "passwd old: only cache has old:*:5004:5000:User old:/home/old:/bin/bash",
            ),
            (
                "source.groups.bases",
                "group extra: only cache has extra:*:6001",
            ),
        ] {
            let (above, _) = text.split_once(&format!("\n  {line}\n")).expect(&text);
            assert_has(above.rsplit("Different (").next().unwrap(), key);
        }
        assert_has(&text, "and 2 groups with cache: 8 differences.");
        let mut second = json("verify --against cache", 1)["differences"][1].take();
        let cure = second.as_object_mut().unwrap().remove("cure").unwrap();
        assert_has(cure.as_str().unwrap(), "source.groups.filter");
        assert_eq!(
            second,
            json!({"database": "initgroups", "key": "ana", "field": "groups", "warm": "6000", "other": null,
                   "cause": "nsswarm gives groups that the old tool does not"})
        );
    });
}

#[test]
fn a_shared_id_and_an_unservable_entry_are_kept_differences() {
    sandbox::test(|| {
        let mut site = small_site();
        site.users.extend([
            User::new("twin", 5001, 5000),
            User::new("huge", u32::MAX, 5000),
        ]);
        let _daemon = Daemon::start(&site.write_files(ACCOUNTS));
        site.users.reverse();
        write("/etc/passwd", site.passwd());
        write("/etc/group", site.group());
        let text = nsswarm("verify --against files", 0);
        assert_has(
            &text,
            "the same one on every node.\n  passwd 5001: name: warm has \"ana\"; files has \"twin\"",
        );
        assert_has(&text, "is skipped.\n  passwd huge: only files has");
        assert_has(&text, "no difference, besides 2 kept on purpose.");
    });
}

#[test]
fn member_order_and_groups_beyond_any_first_buffer_make_no_difference() {
    sandbox::test(|| {
        let mut site = small_site();
        site.groups[1]
            .members
            .extend((0..20_000).map(|index| format!("member{index}")));
        site.groups
            .extend((0..200).map(|index| Group::new(&format!("g{index}"), 7000 + index, &["bob"])));
        let _daemon = Daemon::start(&site.write_files(ACCOUNTS));
        site.groups[1].members.reverse();
        peers::nsscache(&site);
        let text = nsswarm("verify --against cache --rate 0", 0);
        assert_has(&text, "and 202 groups with cache: no difference.");
    });
}

#[test]
fn a_changed_expiry_date_or_netgroup_is_a_difference() {
    sandbox::test(|| {
        let _daemon = serve_everything(&small_site());
        sh(&format!(
            "for f in passwd group shadow; do cat {ACCOUNTS}/$f >/etc/$f; done; sed -i '1s/7:::/7::9:/' /etc/shadow"
        ));
        write(
            "/etc/netgroup",
            "admins (,ana,) more\nmore (node1,bob,) admins\n",
        );
        let expected = "shadow ana: expire: warm has \"-1\"; files has \"9\"";
        let text = nsswarm("verify --against files", 1);
        assert_has(&text, expected);
        assert_has(
            &text,
            "netgroup admins: members: only files has (node1,bob,)",
        );
        assert_has(&text, ": 2 differences,");
    });
}

#[test]
fn the_rate_is_limited_and_a_service_that_does_not_enumerate_is_named() {
    sandbox::test(|| {
        let slapd = Slapd::start(&small_site().ldif());
        let _daemon = Daemon::start(&slapd.source());
        let _nslcd =
            peers::nslcd(&(peers::nslcd_config(&slapd.uri()) + "nss_disable_enumeration yes\n"));
        let (text, took) = timed(|| nsswarm("verify --against ldap --rate 10", 0));
        assert_has(&text, "ldap does not enumerate its users");
        // Two lookups for each group and three for each user, with a pause before all but the
        // first.
        assert!(took >= Duration::from_millis(900), "{took:?}");
    });
}

#[test]
fn a_side_that_cannot_answer_is_an_error_and_no_verdict() {
    sandbox::test(|| {
        assert_has(
            nsswarm("verify --against ldap", 1),
            "nsswarm: the NSS service warm gives no answer",
        );
        let _daemon = Daemon::start(&small_site().write_files(ACCOUNTS));
        for (service, expected) in [
            ("ldap", "nsswarm: the NSS service ldap gives no answer"),
            ("sssd", "nsswarm: cannot load the NSS module sssd"),
            ("dns", "nsswarm: the NSS module dns has no getgrnam_r"),
            ("../x", "nsswarm: \"../x\" is no NSS service"),
            ("warm", "nsswarm: warm is nsswarm itself"),
        ] {
            let text = nsswarm(&format!("verify --against {service}"), 1);
            assert!(text.starts_with(expected), "{text}");
        }
    });
}

#[test]
fn a_sample_compares_that_many_and_says_so() {
    sandbox::test(|| {
        let mut site = Site::generate(100);
        let _daemon = Daemon::start(&site.write_files(ACCOUNTS));
        for user in &mut site.users {
            user.shell = "/bin/other".into();
        }
        peers::nsscache(&site);
        let outcome = json("verify --against cache --sample 4", 1);
        let differences = outcome["differences"].as_array().unwrap();
        let keys: Vec<_> = differences
            .iter()
            .map(|it| it["key"].as_str().unwrap())
            .collect();
        assert_eq!(keys, [0, 25, 50, 75].map(|index| &site.users[index].name));
        assert_eq!([&outcome["users"], &outcome["groups"]], [4, 4]);
        assert_has(
            nsswarm("verify --against cache --sample 4", 1),
            "This is a sample",
        );
    });
}

#[test]
fn another_password_is_a_difference_and_is_not_printed() {
    sandbox::test(|| {
        let mut site = small_site();
        site.users.push(User::new("cy", 5003, 5000));
        let source = site.write_files(ACCOUNTS);
        let ours = "ana:$6$secret1:::::::\nbob:$6$secret2:::::::\ncy:$6$secret3:::::::\n";
        command::write_private(format!("{ACCOUNTS}/shadow"), ours);
        write(
            format!("{ACCOUNTS}/passwd"),
            site.passwd().replace(":*:", ":x:"),
        );
        let _daemon = Daemon::start(&format!("{source}[accounts]\nshadow = true\n"));
        write(
            "/etc/passwd",
            site.passwd()
                .replace(":*:", ":x:")
                .replace("bob:x", "bob:!locked"),
        );
        write("/etc/group", site.group());
        write("/etc/shadow", ours.replace("secret1", "secret4"));
        let text = nsswarm("verify --against files", 1);
        let expected = "attributes.password.
  shadow ana: login_password: warm has one password; files has another
  shadow bob: login_password: warm has a password; files has no usable password
Compared";
        assert_has(&text, expected);
        let outcome = json("verify --against files", 1).to_string();
        assert!(!(text + &outcome).contains("secret"));
    });
}

#[test]
fn nis_is_compared_without_a_reserved_port_for_each_user() {
    sandbox::test(|| {
        let ypserv = Ypserv::start(&Site::generate(300));
        let _ypbind = peers::ypbind();
        let _daemon = Daemon::start(&ypserv.source());
        let connections = || read("/proc/net/tcp").lines().count();
        let before = connections();
        assert_has(
            nsswarm("verify --against nis --rate 0", 0),
            "Compared 300 users",
        );
        assert!(connections() < before + 30, "{}", read("/proc/net/tcp"));
    });
}
