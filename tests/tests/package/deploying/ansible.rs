//! "Ansible". The first machine is also the control machine.

use std::fs;

use nsswarm_lab::{Finished, Site, Slapd, peers, sh};

use crate::artefacts::source;
use crate::debian::{self, Debian, NSSWITCH};
use crate::manual::DEPLOYING;

const ANSIBLE_CFG: &str = "[defaults]\ninventory = hosts\nvault_password_file = vault-password\n\
                           gathering = explicit\nhost_key_checking = false\n\
                           interpreter_python = /usr/bin/python3\n\
                           [connection]\npipelining = true\n";

const DIRECT_PLAYBOOK: &str = "- hosts: localhost\n  roles:\n    - role: nsswarm\n      \
                               nsswarm_package: files/nsswarm.deb\n      \
                               nsswarm_config: \"{{ lookup('file', 'direct.toml') }}\"\n";

/// Lays the role, the package and this playbook out in /root.
fn prepare_control_machine(control: &Debian, playbook: &str) {
    let role = source("packaging/ansible/roles/nsswarm");
    for file in sh(&format!("cd '{}'; find . -type f", role.display())).lines() {
        let content = fs::read(role.join(file)).unwrap();
        control.write(&format!("/root/roles/nsswarm/{file}"), content);
    }
    control.write("/root/site.yml", playbook);
    control.write("/root/ansible.cfg", ANSIBLE_CFG);
    control.write("/root/vault-password", "vault\n");
    control.write(
        "/root/hosts",
        "[heads]\nlocalhost ansible_connection=local\n[nodes]\nnode ansible_host=127.0.0.1 ansible_user=admin\n",
    );
    control.sh("mkdir /root/files; mv /root/nsswarm.deb /root/files/");
}

/// Runs a script beside the playbook.
fn run(control: &Debian, script: &str) -> Finished {
    control.attempt(&format!(
        "cd /root; export HOME=/root LANG=C.UTF-8 PATH=$PATH:/opt/usr/sbin; exec 2>&1\n{script}"
    ))
}

/// As [`run`], for a script that must succeed. Returns its output.
#[track_caller]
fn succeed(control: &Debian, script: &str) -> String {
    let done = run(control, script);
    assert!(done.succeeded(), "{}", done.text());
    done.stdout
}

/// Runs the playbook, and returns its output.
#[track_caller]
fn play(control: &Debian, options: &str) -> String {
    succeed(control, &format!("ansible-playbook site.yml {options}"))
}

#[track_caller]
fn assert_play_fails(control: &Debian, options: &str, cause: &str) {
    let done = run(control, &format!("ansible-playbook site.yml {options}"));
    assert!(!done.succeeded() && done.stdout.contains(cause), "{done:?}");
}

/// Boots a machine that the control machine can reach by SSH, and that knows it as `head`.
fn boot_node(control: &Debian) -> Debian {
    let node = control.another("node");
    control.sh("ssh-keygen -q -t ed25519 -N '' -f /shared/key; install -Dm 600 /shared/key /root/.ssh/id_ed25519");
    node.sh(
        "useradd --create-home admin; echo 'admin ALL=NOPASSWD: ALL' >/etc/sudoers.d/admin
        install -D /shared/key.pub ~admin/.ssh/authorized_keys; systemctl start ssh
        echo '127.0.0.1 head' >>/etc/hosts",
    );
    node
}

#[test]
fn the_playbook_sets_a_fleet_up_changes_nothing_the_second_time_and_changes_its_secret() {
    debian::test_with_sssd(|head| {
        let slapd = Slapd::start(&Site::generate(20).ldif());
        let node = boot_node(head);
        prepare_control_machine(head, &DEPLOYING.block("yaml", "hosts: heads"));
        head.write("/root/files/head.toml", slapd.source());
        head.write("/root/files/bind-password", "secret\n");
        head.sh("dpkg-deb --extract /root/files/nsswarm.deb /opt");

        succeed(head, &DEPLOYING.block("sh", "ansible-vault encrypt"));
        assert!(head.admits("u000007") && node.admits("u000007"));
        assert_eq!(head.read("/etc/nsswarm/bind-password").unwrap(), "secret\n");
        for (machine, secrets) in [
            (&*head, "{bind-password,fleet.key,fleet.key.secret}"),
            (&node, "trusted-0.secret"),
        ] {
            let modes = format!("stat -c '%U:%G %a' /etc/nsswarm/{secrets} | uniq");
            assert_eq!(machine.sh(&modes), "root:nsswarm 640");
        }
        head.sh("diff -r /root/roles /usr/share/nsswarm/ansible/roles");
        let again = play(head, "");
        assert_eq!(again.matches("changed=0").count(), 2, "{again}");

        // The same runs bring the node an edit.
        let daemon = node.property("nsswarm", "MainPID");
        head.write(
            "/root/group_vars/nodes.yml",
            "nsswarm_config: |\n  [access]\n  deny_users = ['u000007']\n",
        );
        node.sh("cp /etc/nsswarm/trusted-0.* /shared/");
        succeed(head, &DEPLOYING.block("sh", "--secret"));
        head.sh(
            "cd /root/files; grep -L ANSIBLE_VAULT fleet.key fleet.key.secret | diff - /dev/null",
        );
        head.sh("nsswarm block u000008");
        node.sh("nsswarm refresh");
        assert!(!node.admits("u000007") && !node.admits("u000008") && node.admits("u000009"));
        assert_eq!(node.property("nsswarm", "MainPID"), daemon);
        head.sh("nsswarm block u000009");
        let with_old_secret = node.attempt(
            "systemctl stop nsswarm; cp /shared/trusted-0.* /etc/nsswarm/; rm -r /{run,var/lib}/nsswarm/*
            systemctl start --no-block nsswarm; nsswarm wait --timeout 3s",
        );
        assert!(
            with_old_secret.text().contains("secret"),
            "{with_old_secret:?}"
        );

        head.sh("sed -i 's/nsswarm_listen: .*/nsswarm_listen: off/' /root/site.yml");
        play(head, "--limit heads");
        let connect = head.attempt("true </dev/tcp/127.0.0.1/19277");
        assert!(connect.text().contains("refused"), "{connect:?}");
    });
}

#[test]
fn a_direct_host_is_left_as_it_was_by_a_bad_configuration_and_by_a_failed_trial() {
    debian::test_with_sssd(|host| {
        let slapd = Slapd::start(&Site::generate(20).ldif());
        let sssd_conf = peers::sssd_config(&slapd.uri()).replace("services = nss\n", "");
        host.start_sssd(&(sssd_conf + "override_homedir = /old/%u\n"), "u000007");
        prepare_control_machine(host, DIRECT_PLAYBOOK);
        host.write("/root/files/direct.toml", slapd.source());
        let before = host.read(NSSWITCH);

        play(host, "-e nsswarm_enable=false");
        host.sh("getent -s warm passwd u000007");
        assert_eq!(host.read(NSSWITCH), before);

        let in_force = host.read("/etc/nsswarm/config.toml");
        host.write(
            "/root/files/direct.toml",
            slapd.source() + "no_such_key = 1\n",
        );
        let new_secret = "-e '{nsswarm_secrets: {bind-password: new}}'";
        assert_play_fails(host, new_secret, "no_such_key");
        assert_eq!(host.read("/etc/nsswarm/config.toml"), in_force);

        // The run that failed wrote a secret, so the next one must reload.
        host.write("/root/files/direct.toml", slapd.source());
        assert_play_fails(host, new_secret, "--accept-differences");
        assert_eq!(host.read(NSSWITCH), before);
        host.sh("journalctl --unit nsswarm --grep Reloaded");

        play(host, "-e '{nsswarm_enable_flags: [--accept-differences]}'");
        assert!(!host.sh("getent passwd u000007").contains("/old/"));
        assert!(host.admits("u000007"));
    });
}
