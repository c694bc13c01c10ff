//! After a switch from sssd, nslcd or NIS, what is left of the old tool opens no way round a
//! refusal, and what users could do before still works.

use std::fs;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt as _;

use nsswarm_lab::daemon::CONFIG;
use nsswarm_lab::ldif::BASE;
use nsswarm_lab::pam::{Sshd, su};
use nsswarm_lab::*;

use crate::common::*;

/// Sets the host up as a distribution does for this NSS service and these PAM profiles.
fn use_old_tool(service: &str, profiles: &[&str]) {
    let services = format!("files {service}");
    let databases = ["passwd", "group", "shadow"];
    Host::local().nsswitch_lines(&databases.map(|database| (database, services.as_str())));
    pam::stock_stacks(profiles);
    until("the old tool answers", || {
        getent("passwd", "u000001").is_some()
    });
}

/// Follows the README, with this `enable` command.
#[track_caller]
fn switch(enable: &str) -> Daemon {
    nsswarm("init", 0);
    let daemon = Daemon::start(&fs::read_to_string(CONFIG).unwrap());
    nsswarm(enable, 0);
    daemon
}

#[test]
fn a_blocked_user_stays_out_after_their_deletion_behind_nscd() {
    sandbox::test(|| {
        let slapd = start_slapd(20);
        let _nslcd = peers::nslcd(&peers::nslcd_config(&slapd.uri()));
        use_old_tool("ldap", &["ldap"]);
        let _nscd = peers::nscd(&peers::nscd_config());
        let daemon = switch("enable");
        assert!(su("u000002"));
        nsswarm("block u000002", 0);
        assert!(!su("u000002"));

        slapd.delete(dns(2..3));
        daemon.refresh();
        assert_eq!([su("u000002"), su("u000003")], [false, true]);
    });
}

#[test]
fn a_blocked_user_is_refused_under_each_name_that_the_fallback_resolves() {
    sandbox::test(|| {
        let slapd = start_slapd(20);
        set(&slapd, 2..3, "mail", &["bob@example.org"]);
        let sshd = Sshd::start();
        let mut sssd = peers::sssd(&format!(
            "[sssd]\nservices = nss, pam\ndomains = lab\n[domain/lab]\nid_provider = ldap\n\
             ldap_uri = {}\nldap_search_base = {BASE}\nldap_id_use_start_tls = false\n",
            slapd.uri()
        ));
        sssd.until_ready(|| UnixStream::connect("/var/lib/sss/pipes/private/pam").is_ok());
        use_old_tool("sss", &["sss"]);
        let _daemon = switch("enable --keep-fallback");
        let names = ["u000002", "u000002@lab", "u000002@LAB", "bob@example.org"];
        assert_eq!(names.map(|name| sshd.by_key(name)), [true; 4]);

        nsswarm("block u000002", 0);
        assert_eq!(names.map(|name| sshd.by_key(name)), [false; 4]);
        assert!(sshd.by_key("u000003@lab"));
    });
}

#[test]
fn a_nis_user_can_still_unlock_their_screen() {
    sandbox::test(|| {
        let hash = sh("openssl passwd -6 right");
        let passwd = format!("u000001:{hash}:5001:5000::/:/bin/sh");
        let mut ypserv = Ypserv::start_with_lines(&[passwd], &["people:*:5000:"]);
        let _ypbind = peers::ypbind();
        use_old_tool("nis", &[]);
        // As Debian ships them. The sandbox lacks that group.
        sh("echo shadow:x:42: >>/etc/group
            chown root:shadow /etc/shadow /usr/sbin/unix_chkpwd
            chmod 640 /etc/shadow; chmod 2755 /usr/sbin/unix_chkpwd");
        let unlocks = |password: &str| {
            let mut helper = command("/usr/sbin/unix_chkpwd");
            helper.uid(5001).gid(5000).args(["u000001", "nonull"]);
            helper.finish_with(format!("{password}\0")).succeeded()
        };
        assert_eq!(["right", "wrong"].map(unlocks), [true, false], "under NIS");

        let _daemon = switch("enable");
        ypserv.stop();
        assert_eq!(["right", "wrong"].map(unlocks), [true, false]);
        for database in ["passwd", "shadow"] {
            let mut getent = command_as(NOBODY, "getent");
            assert_lacks(&getent.args([database, "u000001"]).finish().stdout, &hash);
        }
    });
}
