//! A node that `realm join` has set up, under real systemd.

use std::fs;

use nsswarm_lab::samba::{self, DOMAIN, KEYTAB};
use nsswarm_lab::{Samba, getent, peers, product, sh, until, write};

use crate::debian;

#[test]
fn from_a_keytab_alone_a_joined_node_gives_the_answers_of_sssds_ad_provider() {
    debian::test(|debian| {
        let accounts = [
            samba::user("ana", 2001),
            samba::user("Ben", 2002).with("loginShell", "/bin/dash"),
            samba::group("lab", 2101, &["ana"]),
            samba::group("Physics", 2102, &["lab", "Ben"]),
        ];
        let (samba, _dns) = Samba::start_joined(&accounts.map(|entry| entry.to_string()).concat());
        let share_keytab = || {
            debian.write(KEYTAB, fs::read(KEYTAB).unwrap());
            debian.sh(&format!("chmod 600 {KEYTAB}"));
        };
        share_keytab();
        debian.write("/etc/krb5.conf", samba::KRB5_CONF);
        debian.write("/etc/sssd/sssd.conf", samba::SSSD_CONF);

        // The throwaway Debian has no sssd. So that runs beside it, with the same files, and
        // listens inside it.
        let module = product::module_path("sss");
        debian.write(module.to_str().unwrap(), fs::read(&module).unwrap());
        debian.sh(
            r"chmod 600 /etc/sssd/sssd.conf; mkdir -p /var/lib/sss/pipes/private
            sed -Ei 's/^(passwd|group):.*/& sss/' /etc/nsswitch.conf",
        );
        let systemd = sh("pgrep --oldest --exact systemd");
        let pipes = format!("/proc/{systemd}/root/var/lib/sss/pipes");
        sh(&format!(
            "rm -rf /var/lib/sss/pipes; ln -s {pipes} /var/lib/sss/pipes"
        ));
        write(
            "/etc/nsswitch.conf",
            "passwd: files sss\ngroup: files sss\nhosts: files dns\n",
        );
        let mut sssd = peers::sssd(samba::SSSD_CONF);
        let ana = format!("ana@{DOMAIN}");
        until("sssd is online", || getent("passwd", &ana).is_some());
        let line = debian.sh(&format!("getent passwd {ana}"));

        debian.sh("dpkg --install /root/nsswarm.deb; nsswarm init");
        debian.sh(
            "systemctl start nsswarm; nsswarm wait --timeout 60s; nsswarm verify --against sss",
        );
        sssd.terminate();
        assert_eq!(debian.sh(&format!("getent -s warm passwd {ana}")), line);
        assert_eq!(debian.sh(&format!("stat -c '%a %U' {KEYTAB}")), "600 root");
        assert_eq!(
            debian.sh("ps -o user= -p $(systemctl show --value -p MainPID nsswarm)"),
            "nsswarm"
        );
        assert_eq!(
            debian.sh("stat -c '%a %U:%G' /run/nsswarm-ticket.socket"),
            "660 root:nsswarm"
        );

        samba.rotate_key("Machine-secret-2");
        share_keytab();
        samba.add(samba::user("cem", 2003));
        debian.sh("systemctl restart nsswarm; nsswarm refresh");
        debian.sh(&format!("getent -s warm passwd cem@{DOMAIN}"));
    });
}
