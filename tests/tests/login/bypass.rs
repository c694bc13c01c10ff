//! When logins stop bypassing the old module, and what becomes of its rules when it is removed.

use nsswarm_lab::command::write_private;
use nsswarm_lab::ldif::{BASE, Entry, change};
use nsswarm_lab::pam::{pam_auth_update, su};
use nsswarm_lab::*;

use crate::common::*;
use crate::old_tool::{Switched, Tool};
use crate::placing::node;

const SSSD_CONF: &str = "/etc/sssd/sssd.conf";
const ENDED: &str = "the bypass of pam_sss.so has ended";
const DENY_BOB: &str = "access_provider = simple\nsimple_deny_users = bob\n";

fn logins() -> [bool; 2] {
    ["ana", "bob"].map(su)
}

fn status() -> String {
    Host::local().nsswarm(&["status"]).stdout
}

pub fn remove_pam_sss() {
    pam_auth_update(&["--remove", "sss"]);
    let module = product::pam_module_path().with_file_name("pam_sss.so");
    sh(&format!(
        "rm /usr/share/pam-configs/sss {}",
        module.display()
    ));
}

fn assert_added_rule_counts(tool: Tool, rule: &str) {
    sandbox::test(|| {
        let mut slapd = Slapd::start(&small_site().ldif());
        tool.install();
        let mut old = tool.start(&slapd, "");
        let _switched = Switched::new();
        assert_eq!(logins(), [true, true]);
        old.terminate();
        old = tool.start(&slapd, rule);
        assert_eq!(logins(), [true, false], "{tool:?}");
        assert_has(status(), "are not those that `enable` compared");
        assert_has(faults("pam"), "failure: the bypass of");

        // The old tool now calls every user unknown, which its stock line passes over.
        old.terminate();
        let _old = tool.start(&slapd, rule);
        slapd.kill();
        assert!(!su("bob"), "{tool:?}");
    });
}

#[test]
fn a_rule_that_is_added_to_sssd_counts_at_the_next_login() {
    assert_added_rule_counts(Tool::Sssd, DENY_BOB);
}

#[test]
fn a_rule_that_is_added_to_nslcd_counts_at_the_next_login() {
    let rule = "pam_authz_search (&(uid=$username)(!(uid=bob)))\nreconnect_retrytime 1\n";
    assert_added_rule_counts(Tool::Nslcd, rule);
}

/// sssd does not run here, so ana gets in only while the bypass holds.
#[test]
fn only_an_access_setting_ends_the_bypass() {
    sandbox::test(|| {
        let (mut slapd, mut daemon) = node();
        nsswarm("enable", 0);
        assert_eq!(sh("stat -c %a /etc/security/nsswarm-old-rules"), "600");
        let settings = read(SSSD_CONF);
        let harmless =
            "# note\n\ndebug_level = 9\nldap_uri = ldap://127.0.0.2\nldap_default_authtok = new\n";
        write_private(SSSD_CONF, settings.clone() + harmless);
        slapd.kill();
        nsswarm("refresh", 1);
        daemon.kill();
        assert!(su("ana"));

        write_private(SSSD_CONF, settings.clone() + "never_heard_of = 1\n");
        assert!(!su("ana"));
        write_private(SSSD_CONF, settings);
        write_private(
            "/etc/sssd/conf.d/off.disabled",
            "[nss]\nfilter_users = ana\n",
        );
        assert!(su("ana"));
        sh("cd /etc/sssd/conf.d; mv off.disabled on.conf");
        assert!(!su("ana"));
        assert!(su(LOCAL));
    });
}

/// sssd does not run here either.
#[test]
fn a_snippet_that_sssd_passes_over_hides_no_rule() {
    sandbox::test(|| {
        let (_slapd, _daemon) = node();
        let settings = read(SSSD_CONF);
        let section = settings
            .lines()
            .find(|it| it.starts_with("[domain/"))
            .unwrap();
        let snippet = "/etc/sssd/conf.d/access.conf";
        let rule = "simple_deny_users = ana\n";
        for (hide, change) in [
            (
                format!("chmod 640 {snippet}"),
                format!("chmod 600 {snippet}"),
            ),
            (format!("chown 900 {snippet}"), format!("chown 0 {snippet}")),
            (
                format!("chmod 640 {snippet}"),
                format!("printf '{rule}' >>{SSSD_CONF}"),
            ),
        ] {
            write_private(snippet, format!("{section}\n{rule}"));
            sh(&hide);
            nsswarm("enable", 0);
            assert!(su("ana"), "{hide}");
            sh(&change);
            assert!(!su("ana"), "{change}");
        }
    });
}

/// The small site, and the DN of an account to bind as, whose password is `first`.
fn slapd_with_reader() -> (Slapd, String) {
    let reader = format!("cn=reader,{BASE}");
    let entry = Entry::new(&reader)
        .with("objectClass", "person")
        .with("cn", "reader");
    let entry = entry.with("sn", "x").with("userPassword", "first");
    let slapd = Slapd::start(&format!("{}{entry}", small_site().ldif()));
    (slapd, reader)
}

#[test]
fn a_refused_bind_ends_the_bypass_while_the_old_tool_runs_and_until_a_bind_succeeds() {
    sandbox::test(|| {
        let (mut slapd, reader) = slapd_with_reader();
        let rules = |password| {
            format!(
                "access_provider = ldap\nldap_access_filter = (!(description=left))\n\
                 ldap_default_bind_dn = {reader}\nldap_default_authtok = {password}\n"
            )
        };
        Tool::Sssd.install();
        let mut sssd = Tool::Sssd.start(&slapd, &rules("first"));
        let mut switched = Switched::new();
        sssd.terminate();
        slapd.apply(change(&reader, "replace", "userPassword", &["second"]));
        slapd.restart();
        nsswarm("refresh", 1);
        let bob = small_site().users[1].dn();
        slapd.apply(change(&bob, "add", "description", &["left"]));
        assert_eq!(logins(), [true, true], "with sssd stopped");

        let _sssd = Tool::Sssd.start(&slapd, &rules("second"));
        assert_eq!(logins(), [true, false]);
        assert_has(status(), "the directory refuses nsswarm's bind");

        slapd.kill();
        switched.daemon.power_off();
        let _daemon = Daemon::start(&read(daemon::CONFIG));
        assert_has(status(), ENDED);
        slapd.restart();
        slapd.apply(change(&reader, "replace", "userPassword", &["first"]));
        nsswarm("refresh", 0);
        assert!(!status().contains(ENDED));
    });
}

#[test]
fn a_head_tells_its_nodes_of_a_refused_bind() {
    sandbox::test(|| {
        let (mut slapd, reader) = slapd_with_reader();
        sh("mkdir /srv/bundles; nsswarm keygen --out /srv/key");
        write_private("/srv/password", "first");
        let head = Host::node("head");
        let _head = Daemon::start_on(
            &head,
            &format!(
                "{}bind_dn = '{reader}'\nbind_password_file = '/srv/password'\n\
             [publish]\ndirectory = '/srv/bundles'\nsigning_key_file = '/srv/key'\n[metrics]\nlisten = 'off'\n",
                slapd.source()
            ),
        );
        head.nsswarm_exits("refresh", 0);
        let node = Daemon::start(
            "[source]\nkind = 'bundle'\nurls = ['file:///srv/bundles']\npublic_key_files = ['/srv/key.pub']\n",
        );
        for (password, is_refused) in [("second", true), ("first", false)] {
            slapd.apply(change(&reader, "replace", "userPassword", &[password]));
            slapd.restart();
            head.nsswarm_exits("refresh", is_refused.into());
            node.refresh();
            assert_eq!(
                std::fs::exists("/run/nsswarm/bind-refused").unwrap(),
                is_refused
            );
            assert_eq!(status().contains("refuses the head's bind"), is_refused);
        }
    });
}

#[test]
fn removing_an_old_tool_whose_rules_were_carried_over_locks_nobody_out() {
    sandbox::test(|| {
        let (_slapd, _daemon) = node();
        write_private("/etc/sssd/conf.d/site.conf", "[nss]\nfilter_users = root\n");
        nsswarm("enable", 0);
        for step in ["true", "rm /etc/sssd/sssd.conf", "rm -r /etc/sssd"] {
            sh(step);
            assert_eq!(logins(), [true, false], "{step}");
        }
        nsswarm("enable", 0);
        remove_pam_sss();
        assert_eq!(logins(), [true, false]);
        nsswarm("enable", 0);
        assert_eq!(logins(), [true, false]);
    });
}

/// Adds a rule to sssd.conf after `enable`, and runs `removal`.
fn assert_rule_is_not_dropped_in_silence(removal: impl FnOnce()) {
    sandbox::test(|| {
        let (_slapd, _daemon) = node();
        nsswarm("enable", 0);
        write_private(SSSD_CONF, read(SSSD_CONF) + "simple_deny_users = ana\n");
        removal();
        assert_has(nsswarm("enable", 1), "simple_deny_users");
        nsswarm("enable --force --upgraded-from 0.3.0", 1);
        assert_has(faults("pam"), "only it applied these rules");
        assert_has(faults("pam"), "so every directory user is refused");
        assert!(!su("ana"));
        nsswarm("enable --accept-differences", 0);
        nsswarm("enable", 0);
        assert_eq!(logins(), [true, false]);
    });
}

#[test]
fn removing_the_module_drops_no_rule_that_enable_has_yet_to_see() {
    assert_rule_is_not_dropped_in_silence(remove_pam_sss);
}

#[test]
fn removing_the_configuration_drops_no_rule_in_silence() {
    assert_rule_is_not_dropped_in_silence(|| drop(sh("nsswarm enable; rm -r /etc/sssd")));
}

#[test]
fn purging_the_old_tool_drops_no_rule_in_silence() {
    assert_rule_is_not_dropped_in_silence(|| {
        sh("nsswarm enable; rm -r /etc/sssd");
        remove_pam_sss();
    });
}

/// Makes the lines those of 0.2.0, which had no `covers` and no record.
fn make_lines_as_in_0_2() {
    sh(
        r"sed -i '/covers=/d; /new_authtok_reqd=ignore/d; s/success=3/success=1/; s/ignore=2/ignore=ignore/' \
           /usr/share/pam-configs/nsswarm; rm /etc/security/nsswarm-old-rules",
    );
    pam_auth_update(&[]);
}

#[test]
fn an_upgrade_renews_the_lines_and_trusts_no_rule_that_was_added() {
    sandbox::test(|| {
        let (_slapd, mut daemon) = node();
        let upgrade = |from| nsswarm(&format!("enable --force --upgraded-from {from}"), 0);
        nsswarm("enable --no-pam --keep-fallback", 0);
        let (without_module, nsswitch) = (pam_files(), read("/etc/nsswitch.conf"));
        upgrade("0.2.0");
        assert_eq!(pam_files(), without_module);
        upgrade("0.1.0");
        assert_eq!(logins(), [true, false]);
        let current = pam_files();

        make_lines_as_in_0_2();
        assert_has(faults("pam"), "even after a rule is added");
        daemon.kill();
        upgrade("0.2.0");
        assert_eq!(pam_files(), current);
        assert_eq!(read("/etc/nsswitch.conf"), nsswitch);

        write_private(SSSD_CONF, read(SSSD_CONF) + "simple_deny_users = ana\n");
        upgrade("0.3.0");
        assert!(!su("ana"));
        make_lines_as_in_0_2();
        write_private(SSSD_CONF, read(SSSD_CONF) + "\n");
        assert!(su("ana"));
        upgrade("0.2.0");
        assert!(!su("ana"));
    });
}
