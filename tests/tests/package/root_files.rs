//! The root helper under real systemd, for a daemon that is not root.

use nsswarm_lab::ldif::{self, BASE, Entry};
use nsswarm_lab::slapd::sudo_and_subid_schema;
use nsswarm_lab::{Site, Slapd, SlapdOptions};

use crate::debian;

#[test]
fn the_unprivileged_daemon_keeps_sudo_rules_and_subordinate_ids_until_the_package_goes() {
    debian::test_with_sssd(|debian| {
        let role = Entry::new(format!("cn=admins,ou=sudoers,{BASE}"))
            .with("objectClass", "sudoRole")
            .with("cn", "admins")
            .with_all("sudoUser", ["u000001", "u000002"])
            .with("sudoHost", "ALL")
            .with("sudoCommand", "/usr/bin/id");
        let content = format!(
            "{}{}{role}",
            Site::generate(20).ldif(),
            ldif::unit("sudoers")
        );
        let options = SlapdOptions {
            global: sudo_and_subid_schema(),
            ..SlapdOptions::default()
        };
        let slapd = Slapd::start_with(&content, options);
        let local = "daemon:200000:65536\n";
        debian.write("/etc/subuid", local);
        // As on RHEL, the daemon cannot look into this folder.
        debian.sh("chmod 750 /etc/sudoers.d; dpkg --install /root/nsswarm.deb");
        let config = slapd.source() + "[subids]\nfirst_uid = 100000\n";
        debian.write("/etc/nsswarm/config.toml", config.clone() + "[sudo]\n");
        debian.sh("systemctl start nsswarm; nsswarm wait --timeout 60s
            nsswarm enable --no-pam --no-trial --accept-differences");

        let may_sudo = |user: &str| {
            let listing = format!("sudo -l -U {user} /usr/bin/id");
            debian.attempt(&listing).succeeded()
        };
        assert!(may_sudo("u000001") && may_sudo("u000002") && !may_sudo("u000003"));
        assert_eq!(
            debian.sh("grep ^u000001: /etc/subuid"),
            "u000001:2147549184:65536"
        );
        let units = "nsswarm-install.socket nsswarm-install@0.service";
        let verify = format!("systemd-analyze verify --man=no {units} 2>&1");
        assert_eq!(debian.sh(&verify), "");
        let socket = debian.sh("stat -c %a:%U:%G /run/nsswarm-install.socket");
        assert_eq!(socket, "660:root:nsswarm");

        debian.sh("nsswarm block u000001");
        assert!(!may_sudo("u000001") && may_sudo("u000002"));

        debian.sh("systemctl stop nsswarm-install.socket");
        let refused = debian.attempt("nsswarm unblock u000001");
        assert!(!refused.succeeded(), "{refused:?}");
        let status = debian.attempt("nsswarm status");
        assert_eq!(status.code(), 1);
        assert!(status.text().contains("nsswarm-install.socket"));
        debian.sh("systemctl start nsswarm-install.socket; nsswarm refresh");
        assert!(may_sudo("u000001"));

        debian.sh("systemctl stop nsswarm; nsswarm block u000001");
        assert!(!may_sudo("u000001") && may_sudo("u000002"));

        debian.write("/etc/nsswarm/config.toml", &config);
        debian.sh("systemctl restart nsswarm; nsswarm refresh");
        assert_eq!(debian.read("/etc/sudoers.d/nsswarm"), None);

        debian.write("/etc/nsswarm/config.toml", config + "[sudo]\n");
        debian.sh("nsswarm reload; nsswarm refresh");
        assert!(may_sudo("u000002"));
        debian.sh("dpkg --remove nsswarm");
        assert_eq!(debian.read("/etc/sudoers.d/nsswarm"), None);
        assert_eq!(debian.read("/etc/subuid").as_deref(), Some(local));
    });
}
