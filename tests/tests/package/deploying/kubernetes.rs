//! "Slurm on Kubernetes". The sandbox's own host stands for the Kubernetes host.

use std::fs;
use std::net::TcpStream;
use std::path::Path;

use nsswarm_lab::{CommandExt, Daemon, Process, Site, command, sh, write};

use super::{SELECT_SSSD, contained, install_authselect};
use crate::artefacts::Packages;
use crate::debian;
use crate::manual::{DEPLOYING, value_of};

/// What the chart gives a pod unless the site has an sssd.conf of its own: local accounts only.
const CHARTS_SSSD_CONF: &str = "[sssd]\nservices = nss,pam\ndomains = DEFAULT\n\
                                [domain/DEFAULT]\nid_provider = proxy\nproxy_lib_name = files\n\
                                auth_provider = proxy\nproxy_pam_target = sssd-shadowutils\n";

/// Carries out the Dockerfile's instructions on `root`, which stands for the image of its `FROM`.
fn build(root: &Path) {
    for line in DEPLOYING.block("dockerfile", "FROM").lines().skip(1) {
        if let Some(script) = line.strip_prefix("RUN ") {
            contained(root, &[], script).run();
        } else {
            assert_eq!(line, "COPY nsswarm.deb /tmp/");
            fs::copy(Packages::get().file("deb"), root.join("tmp/nsswarm.deb")).unwrap();
        }
    }
}

/// The mount that the Helm values ask for, as `contained` takes it.
fn mount_of_the_values() -> String {
    let values = DEPLOYING.block("yaml", "nodesets");
    assert_eq!(value_of(&values, "readOnly"), "true");
    let (source, target) = (value_of(&values, "path"), value_of(&values, "mountPath"));
    format!("{source}:{target}:ro")
}

fn ssh_admits(user: &str) -> bool {
    let options = "-F none -i /srv/key -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null";
    let mut ssh = command("ssh");
    ssh.env_remove("SSH_AUTH_SOCK").args(options.split(' '));
    ssh.args(["-l", user, "127.0.0.1", "true"]);
    ssh.finish().succeeded()
}

#[test]
fn a_pod_of_slinkys_image_has_its_hosts_accounts_and_refuses_a_blocked_user() {
    debian::test_with_sssd(|debian| {
        // Slinky's Ubuntu images have no systemd. They run authselect, though their sshd and su go
        // on including Debian's common-account.
        install_authselect(debian);
        debian.sh(SELECT_SSSD);
        debian.sh("rm /usr/bin/{systemctl,systemd-sysusers,systemd-tmpfiles}");
        let site = Site::generate(20);
        let mut host = Daemon::start(&site.write_files("/srv/accounts"));
        sh("ssh-keygen -q -t ed25519 -N '' -f /srv/key");

        debian.as_image(|root| {
            build(root);
            let mount = mount_of_the_values();
            let pod = |script: &str| contained(root, &[&mount], script);
            let su_admits = |user| pod(&format!("su - {user} -c true")).finish().succeeded();
            assert_eq!(pod("getent passwd u000007").run(), site.users[7].line());
            assert!(!pod("touch /run/nsswarm/file").finish().succeeded());
            assert!(su_admits("u000007"), "a pod needs no sssd");

            write(root.join("etc/sssd/sssd.conf"), CHARTS_SSSD_CONF);
            fs::copy("/srv/key.pub", root.join("etc/ssh/keys")).unwrap();
            let services = "chmod 600 /etc/sssd/sssd.conf; sssd -D; mkdir /run/sshd
                exec /usr/sbin/sshd -D -e -o ListenAddress=127.0.0.1 -o AuthorizedKeysFile=/etc/ssh/keys";
            let mut login_pod = Process::spawn("pod", &mut pod(services));
            login_pod.until_ready(|| TcpStream::connect("127.0.0.1:22").is_ok());
            assert!(ssh_admits("u000007"));

            sh("nsswarm block u000007");
            assert!(!ssh_admits("u000007") && !su_admits("u000007"));
            host.kill();
            assert!(!ssh_admits("u000007"), "the block outlasts the host's daemon");
            assert!(ssh_admits("u000008") && su_admits("u000008"));
        });
    });
}
