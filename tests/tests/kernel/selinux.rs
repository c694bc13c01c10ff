//! Debian's SELinux policy, enforcing, with ours beside it.

use crate::machine::{self, Image, Machine, PACKAGE};
use crate::node::{self, assert_logins, ssh};

/// The node is a head too, so that it has every listener.
const HEAD: &str = "[publish]\ndirectory = '/srv/bundle'\nsigning_key_file = '/etc/nsswarm/fleet.key'\n\
                    listen = '127.0.0.1:19277'\n";

/// Installs the package and labels the files before the boot, as either takes many minutes under
/// emulation.
fn install(image: &Image) {
    image.sh(&format!("dpkg --install {PACKAGE}"));
    image.sh("nsswarm keygen --out /etc/nsswarm/fleet.key
        chown root:nsswarm /etc/nsswarm/fleet.key; chmod 640 /etc/nsswarm/fleet.key
        install -d -o nsswarm /srv/bundle
        rm -f /.autorelabel; cd /etc/selinux/default
        echo '/srv/homes /home' >>contexts/files/file_contexts.subs_dist
        setfiles -m -F -e /proc -c policy/policy.* contexts/files/file_contexts /");
}

/// The type in which the main process of a unit runs.
fn domain(machine: &Machine, unit: &str) -> String {
    machine.sh(&format!(
        "cut -d: -f3 /proc/$(systemctl show --value --property MainPID {unit})/attr/current"
    ))
}

fn the_daemon_serves_in_its_own_domain(machine: &Machine) {
    assert_eq!(domain(machine, "nsswarm"), "nsswarm_t");
    machine
        .sh("systemctl is-active nsswarm-ticket.socket nsswarm-install.socket nsswarm-autofs.path");
    let reply = machine.sh(r"exec 3<>/dev/tcp/127.0.0.1/19277
        printf 'GET /next/0 HTTP/1.0\r\n\r\n' >&3; head -n1 <&3");
    assert!(reply.contains(" 200 "), "{reply}");
    let status = machine.attempt("nsswarm status").output;
    assert!(status.contains("refused"), "{status}");
}

fn nothing_of_ours_was_denied(machine: &Machine) {
    let denials = machine.sh("journalctl --no-pager --output cat | sed -n '/avc: *denied.*warm/p'");
    assert_eq!(denials, "");
}

/// This shows that it is our policy which lets sshd in.
fn a_wrong_label_locks_users_out_until_doctors_cure_is_applied(machine: &Machine) {
    machine.sh("chcon -R -t var_run_t /run/nsswarm");
    assert!(!ssh(machine, "ana", "true").succeeded);
    let doctor = machine.attempt("nsswarm doctor").output;
    assert!(
        doctor.contains("sshd cannot see directory users"),
        "{doctor}"
    );
    machine.sh("restorecon -R /run/nsswarm");
    assert_logins(machine);
}

#[test]
fn a_user_logs_in_by_the_directorys_key_into_an_automounted_home() {
    machine::test(|image| {
        node::prepare(&image, HEAD);
        install(&image);
        let machine = image.boot("security=selinux enforcing=0");
        machine.sh("setenforce 1");
        the_daemon_serves_in_its_own_domain(&machine);
        assert_eq!(domain(&machine, "ssh"), "sshd_t");
        assert_eq!(domain(&machine, "autofs"), "automount_t");

        machine.sh("nsswarm enable");
        for step in ["true", "systemctl stop nsswarm", node::SERVE_BY_SOCKET] {
            println!("logging in after `{step}`");
            machine.sh(step);
            assert_logins(&machine);
        }
        nothing_of_ours_was_denied(&machine);
        a_wrong_label_locks_users_out_until_doctors_cure_is_applied(&machine);
    });
}
