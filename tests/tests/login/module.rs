//! The module's verdicts, and what it needs for them.

use std::fs;

use nsswarm_lab::pam::{self, su};
use nsswarm_lab::*;

use crate::common::*;

/// Both access files.
const ACCESS: &str = "/run/nsswarm/access*";

/// The account phase of a stack that has only our module: its result, and what it logged.
fn account(user: &str) -> (&'static str, String) {
    product::require_pam_module();
    // "Ignore" falls through to a result that our module never gives.
    write(
        "/etc/pam.d/lab",
        "account [success=done ignore=ignore default=die] pam_warm.so\naccount required pam_debug.so acct=try_again\n",
    );
    let program = compile_c("account", nsswarm_lab::pam::ACCOUNT_CLIENT, &["-ldl"]);
    let done = command(program).arg(user).finish();
    let result = match done.stdout.as_str() {
        "0" => "admitted",
        "6" => "denied",
        "13" => "expired",
        "24" => "left to others",
        _ => panic!("{done:?}"),
    };
    (result, done.stderr)
}

#[track_caller]
fn assert_refused(user: &str, reason: &str) {
    let (result, log) = account(user);
    assert_eq!(result, "denied", "{user}");
    assert_has(&log, &format!("refused {user}: {reason}"));
}

#[test]
fn the_module_needs_only_glibc_and_cannot_panic() {
    let module = product::built_pam_module();
    let output = std::process::Command::new("readelf")
        .args(["--wide", "--dynamic", "--dyn-syms"])
        .arg(&module)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{} was not built",
        module.display()
    );
    let text = String::from_utf8(output.stdout).unwrap();
    for needed in text.lines().filter(|line| line.contains("(NEEDED)")) {
        assert!(
            needed.contains("[libc.so.6]") || needed.contains("[libdl.so.2]"),
            "{needed}"
        );
    }
    assert_has(&text, " pam_sm_acct_mgmt");
    // Only the panic handler calls abort, so the linker drops the import when nothing can panic.
    assert!(!text.contains(" abort"), "{text}");
}

#[test]
fn each_refusal_is_logged_by_mapping_and_by_socket() {
    sandbox::test(|| {
        let mut site = small_site();
        site.users
            .extend([User::new("cy", 5003, 5000), User::new("old", 5004, 6000)]);
        let source = site.write_files(ACCOUNTS);
        command::write_private(
            format!("{ACCOUNTS}/shadow"),
            "old:*:19000:0:99999:7::100:\n",
        );
        add_local_account();
        let rules = format!(
            "[accounts]\nshadow = true\n[access]\nallow_groups = [\"hpc\"]\nallow_users = [\"cy\"]\ndeny_users = [\"cy\", \"{LOCAL}\"]\n"
        );
        for mapped in [true, false] {
            let _daemon = Daemon::start(&format!("{source}{rules}[serve]\nmapped = {mapped}\n"));
            assert_eq!(fs::exists(daemon::SNAPSHOT).unwrap(), mapped);
            assert_eq!(account("ana"), ("admitted", String::new()));
            assert_refused("bob", "the user is in neither allow_users nor allow_groups");
            assert_refused("cy", "the user is in deny_users");
            assert_eq!(account("old").0, "expired");
            for user in [LOCAL, "root", "stranger", &"x".repeat(5000)] {
                assert_eq!(account(user).0, "left to others");
            }
        }
    });
}

#[test]
fn with_no_data_directory_users_are_refused_and_local_ones_never() {
    sandbox::test(|| {
        add_local_account();
        sh("echo +ana:::::: >>/etc/passwd");
        let source = small_site().write_files(ACCOUNTS);
        for damage in [
            format!("rm {ACCESS}"),
            format!("truncate -s 200 {ACCESS}"),
            format!("chmod 666 {ACCESS}"),
            format!("truncate -s 200 {}", daemon::SNAPSHOT),
            "rm -r /run/nsswarm".to_owned(),
        ] {
            Daemon::start(&source).kill();
            assert_eq!(account("ana").0, "admitted", "before {damage}");
            sh(&damage);
            assert_refused("ana", "nsswarm has no data");
            assert_eq!(account(LOCAL).0, "left to others");
        }
        for near_miss in ["+ana", "oper", "operators", "operator:*"] {
            assert_refused(near_miss, "nsswarm has no data");
        }
        assert_has(&account("a\nb%s").1, "refused a?b%s: ");
    });
}

#[test]
fn data_older_than_max_age_refuses_until_the_next_check() {
    sandbox::timed_test(|| {
        let source = small_site().write_files(ACCOUNTS);
        let daemon = Daemon::start(&format!(
            "{source}[refresh]\ninterval = \"1s\"\n[access]\nmax_age = \"4s\"\n"
        ));
        until("ana is admitted", || account("ana").0 == "admitted");
        daemon.freeze();
        until("ana is refused", || account("ana").0 == "denied");
        assert_refused("ana", "the data is older than max_age");
        daemon.thaw();
        until("ana is admitted again", || account("ana").0 == "admitted");
    });
}

#[test]
fn a_bundle_node_applies_its_heads_filter_and_lists_and_narrows_them() {
    sandbox::test(|| {
        let users = ["ana", "bob", "cy", "dee"].into_iter().zip(5001..);
        let users = users
            .map(|(name, uid)| User::new(name, uid, 5000))
            .collect();
        let site = Site {
            users,
            ..small_site()
        };
        let slapd = Slapd::start(&site.ldif());
        sh("mkdir /srv/bundles; nsswarm keygen --out /srv/key");
        let head_config = slapd.source()
            + "[access]\nfilter = \"(!(uid=bob))\"\ndeny_users = [\"cy\"]\n\
               [publish]\ndirectory = \"/srv/bundles\"\nsigning_key_file = \"/srv/key\"\n[metrics]\nlisten = \"off\"\n";
        let head = Daemon::start_on(&Host::node("head"), &head_config);

        // The node is enabled as an image is, before it has any data.
        pam::stock_stacks(&[]);
        let config = "[source]\nkind = \"bundle\"\nurls = [\"file:///srv/bundles\"]\npublic_key_files = [\"/srv/key.pub\"]\n\
            [access]\nallow_users = [\"ana\", \"bob\", \"cy\"]\n";
        write(daemon::CONFIG, config);
        nsswarm("enable --force", 0);
        let node = Daemon::start(config);
        assert_eq!(
            ["ana", "bob", "cy", "dee"].map(su),
            [true, false, false, false]
        );
        assert_eq!(faults("pam") + &faults("nsswitch"), "");

        // Shadow records come later, and make the password field `x`.
        let dn = site.users[0].dn();
        slapd.modify(&dn, "add", "objectClass", &["shadowAccount"]);
        slapd.modify(&dn, "add", "shadowExpire", &["99999"]);
        head.reload(&(head_config + "[accounts]\nshadow = true\n"));
        until("the node has a shadow record", || {
            node.refresh();
            getent("passwd", "ana").is_some_and(|line| line.starts_with("ana:x:"))
        });
        assert!(su("ana"));
    });
}
