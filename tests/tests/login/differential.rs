//! The same users before and after `init` and `enable`, beside a real sssd or nslcd with its PAM
//! module.

use std::fs;
use std::time::Duration;

use nsswarm_lab::ldif::{BASE, Entry};
use nsswarm_lab::pam::{Sshd, su};
use nsswarm_lab::slapd::Tls;
use nsswarm_lab::*;

use crate::common::*;
use crate::old_tool::{Switched, Tool};

const USERS: [&str; 12] = [
    "allowed",
    "fresh",
    "reset",
    "deleted",
    "filtered",
    "outsider",
    "denied",
    "banned",
    "locked",
    "expired",
    "reset-early",
    "idle",
];
const PASSWORD: &str = "first-Secret-1";
const NEW_PASSWORD: &str = "second-Secret-2";
/// pam_sss waits 6 s for a frozen directory, and pam_ldap 10 s.
const SHORTER_THAN_A_STALL: Duration = Duration::from_secs(5);

const SSSD_LDAP_RULES: &str = "access_provider = ldap\nldap_access_order = filter, expire, lockout\n\
    ldap_access_filter = (employeeType=cluster)\nldap_account_expire_policy = shadow\n";
const SSSD_SIMPLE_RULES: &str = "access_provider = simple\nsimple_allow_groups = hpc\n\
    simple_deny_users = denied\nsimple_deny_groups = suspended\n";
const NSLCD_RULES: &str =
    "pam_authz_search (&(objectClass=posixAccount)(uid=$username)(employeeType=cluster))\n";
const SSSD_RULES_BY_SERVICE: &str = "access_provider = ldap\nldap_access_order = authorized_service\nldap_user_authorized_service = description\n";
/// nsswarm has no equivalent of these two.
const SSSD_OTHER_RULES: &str = "access_provider = ldap\nldap_access_order = expire\n\
    ldap_account_expire_policy = 389ds\nldap_ns_account_lock = businessCategory\n";
const NSLCD_OTHER_RULES: &str =
    "pam_authz_search (&(uid=$username)(description=$service))\nreconnect_retrytime 1\n";

fn user(name: &str) -> User {
    let index = USERS.iter().position(|user| *user == name).unwrap();
    User {
        home: "/".into(),
        shell: "/bin/sh".into(),
        ..User::new(name, 5001 + index as u32, 5000)
    }
}

/// Each user differs from `allowed` in what their name says.
fn directory() -> String {
    let mut text = ldif::skeleton() + &ldif::unit("policies").to_string();
    let policy = Entry::new(format!("cn=ppolicy,ou=policies,{BASE}"))
        .with_all("objectClass", ["device", "pwdPolicy"]);
    let policy = policy
        .with("cn", "ppolicy")
        .with("pwdAttribute", "userPassword");
    text += &policy
        .with("pwdLockout", "TRUE")
        .with("pwdMustChange", "TRUE")
        .to_string();
    for name in USERS {
        let entry = user(name)
            .entry()
            .with("objectClass", "shadowAccount")
            .with("userPassword", PASSWORD);
        let entry = entry
            .with("employeeType", "cluster")
            .with_all("description", ["su-l", "sshd", "cron"]);
        let entry = match name {
            "filtered" => entry
                .without("employeeType")
                .with("businessCategory", "TRUE")
                .replacing("description", "ftp"),
            "locked" => entry.with("pwdAccountLockedTime", "000001010000Z"),
            "expired" => entry.with("shadowExpire", "100"),
            "reset" | "reset-early" => entry.with("pwdReset", "TRUE"),
            _ => entry,
        };
        text += &entry.to_string();
    }
    let insiders: Vec<_> = USERS
        .into_iter()
        .filter(|&name| name != "outsider")
        .collect();
    for group in [
        Group::new("staff", 5000, &[]),
        Group::new("hpc", 6000, &insiders),
        Group::new("suspended", 6001, &["banned"]),
    ] {
        text += &group.entry().to_string();
    }
    text
}

/// A node as a distribution sets it up for the old tool.
struct Node {
    slapd: Slapd,
    old_daemon: Process,
    sshd: Sshd,
}

impl Node {
    fn start(tool: Tool, rules: &str) -> Self {
        let pki = Pki::new("lab");
        let options = SlapdOptions {
            tls: Some(Tls::new(&pki)),
            global: "moduleload ppolicy".into(),
            database: format!(
                "access to attrs=userPassword by self write by anonymous auth\naccess to * by * read\n\
                 overlay ppolicy\nppolicy_default cn=ppolicy,ou=policies,{BASE}"
            ),
            ..SlapdOptions::default()
        };
        let slapd = Slapd::start_with(&directory(), options);
        add_local_account();
        let sshd = Sshd::start();
        let more = match tool {
            Tool::Sssd => format!("ldap_tls_cacert = {}\n", pki.ca_file.display()),
            // A user who must change their password may not search, which nslcd does by default
            // after their bind.
            Tool::Nslcd => "pam_authc_search NONE\n".into(),
        };
        let old_daemon = tool.start(&slapd, &(more + rules));
        tool.install();
        until("the old tool answers", || {
            getent("passwd", "allowed").is_some()
        });
        Self {
            slapd,
            old_daemon,
            sshd,
        }
    }

    /// Follows the README, and returns the daemon and what `enable` said.
    fn switch(&self) -> (Daemon, String) {
        self.assert_password_must_change("reset-early");
        let switched = Switched::without_trial();
        (switched.daemon, switched.enable)
    }

    #[track_caller]
    fn assert_logins(&self, state: &str, users: &[&str], expected: bool) {
        for user in users {
            assert_eq!(su(user), expected, "{state}: su - {user}");
            assert_eq!(self.sshd.by_key(user), expected, "{state}: {user} by key");
        }
    }

    /// Passwords are the old module's business, and so is the forced change of one that an admin
    /// has reset.
    #[track_caller]
    fn assert_passwords_work(&self, barred: &str) {
        assert!(self.sshd.by_password("allowed", PASSWORD, ""));
        assert!(!self.sshd.by_password(barred, PASSWORD, ""));
        self.assert_password_must_change("reset");
    }

    #[track_caller]
    fn assert_password_must_change(&self, name: &str) {
        assert!(
            self.sshd.by_password(name, PASSWORD, NEW_PASSWORD),
            "{name}"
        );
        let mut bind = command("ldapwhoami");
        bind.args([
            "-x",
            "-H",
            &self.slapd.uri(),
            "-D",
            &user(name).dn(),
            "-w",
            NEW_PASSWORD,
        ]);
        assert!(bind.finish().succeeded(), "the password was not changed");
    }
}

/// Where all rules are carried over. `barred` are the users whom they refuse.
fn assert_same_logins_in_every_state(tool: Tool, rules: &str, barred: &[&str]) {
    let mut node = Node::start(tool, rules);
    node.assert_logins("before", &["allowed", "deleted", LOCAL], true);
    node.assert_logins("before", barred, false);
    let (mut daemon, said) = node.switch();
    assert_eq!(faults("pam"), "", "{said}");
    node.slapd.delete([user("deleted").dn()]);
    daemon.refresh();

    // The old tool has never heard of `fresh`, so it could not answer for them from its cache.
    let assert_all = |node: &Node, state: &str| {
        let (_, took) = timed(|| node.assert_logins(state, &["fresh"], true));
        assert!(took < SHORTER_THAN_A_STALL, "{state}: {took:?}");
        node.assert_logins(state, &[LOCAL], true);
        node.assert_logins(state, &[barred, &["deleted"]].concat(), false);
    };
    assert_all(&node, "healthy");
    assert!(
        node.slapd
            .searches()
            .iter()
            .all(|search| !search.contains("fresh"))
    );
    node.assert_passwords_work(barred[0]);
    assert!(!node.sshd.by_password("allowed", "wrong", ""));
    node.slapd.freeze();
    assert_all(&node, "directory frozen");
    node.slapd.kill();
    assert_all(&node, "directory down");
    node.old_daemon.terminate();
    assert_all(&node, "old daemon stopped");
    daemon.kill();
    assert_all(&node, "our daemon dead");
    assert_cron_runs_only("fresh", barred[0]);
}

/// Debian's cron runs the jobs of `@reboot` when it starts.
fn assert_cron_runs_only(allowed: &str, barred: &str) {
    sh("rm -rf /etc/crontab /etc/cron.d; mkdir -p /var/spool/cron/crontabs");
    write(
        "/etc/cron.d/lab",
        format!(
            "@reboot {barred} touch /tmp/{barred}\n@reboot {allowed} sleep 0.5; touch /tmp/{allowed}\n"
        ),
    );
    let mut cron = Process::spawn("cron", command("cron").arg("-f"));
    cron.until_ready(|| fs::exists(format!("/tmp/{allowed}")).unwrap());
    assert!(!fs::exists(format!("/tmp/{barred}")).unwrap());
}

/// Where a rule cannot be carried over. The old module's "unknown user" and "unavailable" must
/// refuse.
fn assert_old_module_keeps_deciding(tool: Tool, rules: &str) {
    let mut node = Node::start(tool, rules);
    node.assert_logins("before", &["allowed"], true);
    node.assert_logins("before", &["filtered"], false);
    let (mut daemon, said) = node.switch();
    assert_has(&said, "which keeps deciding");
    // nsswarm has not learnt of this, and still serves the name.
    node.slapd.delete([user("deleted").dn()]);
    assert!(getent("passwd", "deleted").is_some());

    let assert_all = |node: &Node, state: &str| {
        node.assert_logins(state, &[LOCAL], true);
        node.assert_logins(state, &["filtered", "deleted"], false);
    };
    assert_all(&node, "healthy");
    node.assert_logins("healthy", &["fresh"], true);
    node.assert_passwords_work("filtered");
    node.slapd.kill();
    node.assert_logins("directory down", &["filtered", "deleted"], false);
    node.old_daemon.terminate();
    assert_all(&node, "old daemon stopped");
    daemon.kill();
    assert_all(&node, "our daemon dead");
}

#[test]
fn sssds_filter_expiry_and_lockout_hold_in_every_state() {
    sandbox::timed_test(|| {
        assert_same_logins_in_every_state(
            Tool::Sssd,
            SSSD_LDAP_RULES,
            &["filtered", "expired", "locked"],
        )
    });
}

#[test]
fn sssds_simple_lists_hold_in_every_state() {
    sandbox::timed_test(|| {
        assert_same_logins_in_every_state(
            Tool::Sssd,
            SSSD_SIMPLE_RULES,
            &["outsider", "denied", "banned"],
        )
    });
}

#[test]
fn sssds_authorized_service_holds_in_every_state() {
    sandbox::timed_test(|| {
        assert_same_logins_in_every_state(Tool::Sssd, SSSD_RULES_BY_SERVICE, &["filtered"])
    });
}

#[test]
fn nslcds_search_and_expiry_hold_in_every_state() {
    sandbox::timed_test(|| {
        assert_same_logins_in_every_state(Tool::Nslcd, NSLCD_RULES, &["filtered", "expired"])
    });
}

#[test]
fn sssd_keeps_deciding_by_a_rule_that_cannot_be_carried() {
    sandbox::test(|| assert_old_module_keeps_deciding(Tool::Sssd, SSSD_OTHER_RULES));
}

#[test]
fn nslcd_keeps_deciding_by_a_rule_that_cannot_be_carried() {
    sandbox::test(|| assert_old_module_keeps_deciding(Tool::Nslcd, NSLCD_OTHER_RULES));
}

#[test]
fn a_user_of_the_fallback_is_left_to_the_old_module() {
    sandbox::test(|| {
        let node = Node::start(Tool::Nslcd, NSLCD_RULES);
        nsswarm("init", 0);
        let config = read(daemon::CONFIG).replace(
            "[accounts]\n",
            "[accounts]\nexclude_users = [\"allowed\", \"filtered\"]\n",
        );
        assert_has(&config, "exclude_users");
        let _daemon = Daemon::start(&config);
        nsswarm("enable --keep-fallback --no-trial", 0);
        assert_has(read("/etc/pam.d/common-account"), "bypass");
        node.assert_logins("with a fallback", &["allowed", "fresh"], true);
        node.assert_logins("with a fallback", &["filtered"], false);
    });
}
