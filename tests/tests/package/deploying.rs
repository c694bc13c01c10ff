//! The Ansible role and the image of docs/deploying.md, each run as that page prints it.

use std::fs;

use nsswarm_lab::{Daemon, Host, Site, Slapd, sandbox, sh, until, write};

use crate::artefacts::{Packages, source, tool};
use crate::debian::{self, Debian};

const MANUAL: &str = include_str!("../../../docs/deploying.md");
const KEY: &str = "/etc/nsswarm/fleet.key";

/// The first block of the manual in this language that holds `text`.
fn printed(language: &str, text: &str) -> String {
    let opening = format!("```{language}\n");
    let starts = MANUAL.split(&opening).skip(1);
    let mut blocks = starts.filter_map(|start| start.split("```").next());
    blocks
        .find(|block| block.contains(text))
        .expect("the block in docs/deploying.md")
        .into()
}

/// A head on the sandbox's own host, which listens on the manual's port.
fn start_head(site: &Site) -> Daemon {
    Daemon::start(&format!(
        "{}[metrics]\nlisten = 'off'\n\
         [publish]\ndirectory = '/srv/bundle'\nsigning_key_file = '{KEY}'\nlisten = '127.0.0.1:19277'\n",
        site.write_files("/srv/accounts")
    ))
}

/// Gives Debian the role, the manual's playbook and new keys, and makes it the only host of
/// `group`.
fn prepare_playbook(debian: &Debian, group: &str) {
    let role = source("packaging/ansible/roles/nsswarm");
    for file in sh(&format!("cd '{}'; find . -type f", role.display())).lines() {
        debian.write(
            &format!("/root/roles/nsswarm/{file}"),
            fs::read(role.join(file)).unwrap(),
        );
    }
    debian.write("/root/site.yml", printed("yaml", "hosts: heads"));
    debian.write(
        "/root/hosts",
        format!("[heads]\n[nodes]\n[{group}]\nlocalhost ansible_connection=local\n"),
    );
    sh(&format!("nsswarm keygen --out {KEY}"));
    for ending in ["", ".pub", ".secret"] {
        let content = fs::read(format!("{KEY}{ending}")).unwrap();
        debian.write(&format!("/root/files/fleet.key{ending}"), content);
    }
    debian.sh("mv /root/nsswarm.deb /root/files/; echo '127.0.0.1 head' >>/etc/hosts");
}

const PLAY: &str = "cd /root; HOME=/root LANG=C.UTF-8 ANSIBLE_PIPELINING=1 ANSIBLE_GATHERING=explicit \
                    ansible-playbook --inventory hosts site.yml 2>&1 | tail -n 40";

/// Runs the playbook, and tells whether it changed anything.
#[track_caller]
fn play(debian: &Debian) -> bool {
    let output = debian.sh(PLAY);
    assert!(
        output.contains("localhost") && output.contains("failed=0"),
        "{output}"
    );
    !output.contains("changed=0")
}

#[test]
fn the_role_sets_a_head_up_changes_nothing_the_second_time_and_refuses_a_bad_configuration() {
    debian::test(|debian| {
        let site = Site::generate(20);
        let slapd = Slapd::start(&site.ldif());
        prepare_playbook(debian, "heads");
        debian.write("/root/files/head.toml", slapd.source());
        debian.write("/root/files/bind-password", "secret\n");

        assert!(play(debian));
        assert_eq!(debian.sh("su - u000007 -c 'id -un'"), "u000007");
        assert_eq!(
            debian.sh(
                "stat -c '%U:%G %a' /etc/nsswarm/{bind-password,fleet.key,fleet.key.secret} | uniq"
            ),
            "root:nsswarm 640"
        );
        debian.sh("diff -r /root/roles /usr/share/nsswarm/ansible/roles");
        let host = Host::node("node");
        host.nsswitch("files warm");
        sh(&format!("cp -p {KEY}.pub {KEY}.secret /srv/"));
        let _node = Daemon::start_on(
            &host,
            "[source]\nkind = 'bundle'\nurls = ['http://127.0.0.1:19277/']\npublic_key_files = ['/srv/fleet.key.pub']\n\
             [metrics]\nlisten = 'off'\n",
        );
        assert_eq!(host.getent("passwd", "u000007"), Some(site.users[7].line()));
        assert!(!play(debian));

        let in_force = debian.read("/etc/nsswarm/config.toml");
        debian.write(
            "/root/files/head.toml",
            slapd.source() + "no_such_key = 1\n",
        );
        let refused = debian.attempt(PLAY);
        assert!(
            !refused.succeeded() && refused.stdout.contains("no_such_key"),
            "{refused:?}"
        );
        assert_eq!(debian.read("/etc/nsswarm/config.toml"), in_force);
    });
}

#[test]
fn the_role_sets_a_node_up_changes_nothing_the_second_time_and_reloads_after_an_edit() {
    debian::test(|debian| {
        prepare_playbook(debian, "nodes");
        let _head = start_head(&Site::generate(20));

        assert!(play(debian));
        assert_eq!(debian.sh("su - u000007 -c 'id -un'"), "u000007");
        assert_eq!(
            debian.sh("stat -c '%U:%G %a' /etc/nsswarm/trusted-0.secret"),
            "root:nsswarm 640"
        );
        assert!(!play(debian));

        let daemon = debian.property("nsswarm", "MainPID");
        debian.write(
            "/root/group_vars/nodes.yml",
            "nsswarm_config: |\n  [access]\n  deny_users = ['u000007']\n",
        );
        assert!(play(debian));
        assert!(!debian.attempt("su - u000007 -c true").succeeded());
        assert_eq!(debian.property("nsswarm", "MainPID"), daemon);
    });
}

#[test]
fn an_image_that_is_made_in_a_chroot_admits_users_at_its_first_boot_with_no_head() {
    debian::test(|debian| {
        let site = Site::generate(20);
        sh(&format!("nsswarm keygen --out {KEY}"));
        let head = start_head(&site);
        sh(&printed("sh", "nsswarm seed"));
        drop(head);
        write("/srv/image-files/config.toml", printed("toml", "[seed]"));
        write(
            "/srv/image-files/install.sh",
            printed("sh", "enable --force"),
        );
        fs::copy(Packages::get().file("deb"), "/srv/image-files/nsswarm.deb").unwrap();

        debian.power_off();
        let report = sh(&format!(
            "cd {}; unshare --mount sh -ec '
                mount -t overlay -o lowerdir={}/root,upperdir=upper,workdir=work overlay root
                mount --rbind /dev root/dev; mount -t tmpfs -o size=256m tmpfs root/run
                mount --bind /srv/image-files root/mnt
                chroot root env -i PATH=/usr/sbin:/usr/bin sh -e /mnt/install.sh >&2
                nsswarm check --root root'",
            sandbox::folder("debian").display(),
            tool("debian").display()
        ));
        assert!(
            report.contains("serves the seed") && report.contains("PAM stacks use nsswarm"),
            "{report}"
        );

        debian.power_on();
        until("the seed is served", || {
            debian.attempt("nsswarm wait --timeout 1s").succeeded()
        });
        debian.until_booted();
        assert_eq!(debian.sh("getent passwd u000007"), site.users[7].line());
        assert_eq!(debian.sh("su - u000007 -c 'id -un'"), "u000007");
    });
}
