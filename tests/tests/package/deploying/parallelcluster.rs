//! "AWS ParallelCluster", with real sssd and with Samba as Active Directory. The machines are set
//! up as the cookbook of ParallelCluster 3.11 and AWS's tutorial leave them.

use std::fs;

use nsswarm_lab::samba::{self, PASSWORD};
use nsswarm_lab::{Pki, Samba, sandbox, sh};

use super::{SELECT_SSSD, make_like_rhel};
use crate::debian::{self, Debian};
use crate::manual::{DEPLOYING, value_of};

const CERTIFICATE_FOLDER: &str = "/opt/parallelcluster/shared/directory_service";

/// Stands in for the AWS CLI. The bucket is /root, which has the packages.
const AWS: &str =
    "#!/bin/sh\n[ \"$1 $2\" = 's3 cp' ] && exec cp \"/root/${3#s3://BUCKET/}\" \"$4\"\n";

/// The sections that the cookbook writes besides the directory's domain.
const OTHER_SECTIONS: &str = "[domain/local]\nid_provider = files\nenumerate = True\n\
    [sssd]\nconfig_file_version = 2\nservices = nss, pam, ssh\ndomains = default, local\nfull_name_format = %1$s\n\
    [nss]\nfilter_users = nobody,root\nfilter_groups = nobody,root\n\
    [pam]\noffline_credentials_expiration = 7\n";

#[derive(Clone, Copy)]
enum System {
    Ubuntu,
    RedHat,
}

impl System {
    /// Makes Debian as like this system's machine image as it can be.
    fn prepare(self, machine: &Debian) {
        machine.write("/usr/bin/aws", AWS);
        machine.write("/root/nsswarm.sh", DEPLOYING.block("sh", "aws s3 cp"));
        machine.sh("chmod +x /usr/bin/aws /root/nsswarm.sh");
        machine.sh("mkdir /opt/parallelcluster; ln -s ../../shared /opt/parallelcluster/shared");
        if let Self::RedHat = self {
            make_like_rhel(machine);
        }
    }

    /// What the cookbook does for `DirectoryService` on each new node, and on the head node at each
    /// update of the cluster.
    fn configure_directory(self, machine: &Debian, samba: &Samba, domain: &str) {
        let certificate = format!("{CERTIFICATE_FOLDER}/domain-certificate.crt");
        machine.write(&certificate, fs::read(&samba.ca_file).unwrap());
        machine.sh(&format!("chmod 600 {CERTIFICATE_FOLDER}"));
        machine.sh(match self {
            Self::Ubuntu => "DEBIAN_FRONTEND=noninteractive pam-auth-update --enable mkhomedir",
            Self::RedHat => SELECT_SSSD,
        });
        let domain = domain.replace(samba.ca_file.to_str().unwrap(), &certificate);
        machine.start_sssd(&(domain + OTHER_SECTIONS), "ana");
    }
}

/// Runs the script that the cluster's configuration names for this event. A queue's has `node` for
/// `head`.
#[track_caller]
fn custom_action(machine: &Debian, event: &str, role: &str) -> String {
    let actions = DEPLOYING.block("yaml", "CustomActions");
    let (_, action) = actions.split_once(event).expect("the event");
    let script = value_of(action, "Script").replace("s3://BUCKET", "/root");
    let argument = value_of(action, "Args").replace("head", role);
    machine.sh(&format!("{script} {argument}"))
}

/// A domain of ana and bob, with ana in the group hpc. Its certificate is self-signed, as the
/// tutorial's is.
fn start_directory() -> Samba {
    let enabled = |name, rid| samba::user(name, rid).with("userAccountControl", "544");
    let accounts = [
        enabled("ana", 2001),
        enabled("bob", 2002),
        samba::group("hpc", 2101, &["ana"]),
    ];
    let mut samba = Samba::start(&accounts.map(|entry| entry.to_string()).concat());
    let own = Pki::new("tutorial").self_signed("localhost", "rsa:2048");
    fs::copy(&own.cert_file, &samba.ca_file).unwrap();
    fs::copy(
        &own.cert_file,
        samba.ca_file.with_file_name("localhost.pem"),
    )
    .unwrap();
    fs::copy(&own.key_file, samba.ca_file.with_file_name("localhost.key")).unwrap();
    samba.restart();
    samba
}

fn create_update_and_grow_a_cluster(head: &Debian, system: System) {
    let samba = start_directory();
    let config = samba.sssd_config();
    let domain = &config[config.find("[domain/default]").unwrap()..];
    system.prepare(head);
    system.configure_directory(head, &samba, domain);
    let ana = head.sh("getent passwd ana");
    custom_action(head, "OnNodeConfigured", "head");
    assert_eq!(head.sh("getent -s warm passwd ana"), ana);
    assert!(head.admits("ana") && head.admits("bob"));
    let again = custom_action(head, "OnNodeConfigured", "head");
    assert!(again.contains("\nNothing to change."), "{again}");

    // An update sets LdapAccessFilter, and brings a new password.
    let (password, hpc) = ("Battery-staple-8", samba::dn("hpc"));
    sh(&format!(
        "samba-tool user setpassword reader --newpassword {password} --configfile {}/smb.conf",
        sandbox::folder("samba").display()
    ));
    let domain = domain.replace(PASSWORD, password)
        + &format!("access_provider = ldap\nldap_access_filter = memberOf={hpc}\n");
    system.configure_directory(head, &samba, &domain);
    custom_action(head, "OnNodeUpdated", "head");
    assert_eq!(head.sh("cat /etc/nsswarm/bind-password"), password);

    let node = head.another("node");
    system.prepare(&node);
    system.configure_directory(&node, &samba, &domain);
    // The cookbook's edit for nss_slurm, which replaces a link to authselect's file.
    node.sh(r"sed -Ei 's/^(passwd|group): */&slurm /' /etc/nsswitch.conf");
    custom_action(&node, "OnNodeConfigured", "node");

    samba.freeze();
    for machine in [head, &node] {
        machine.sh("systemctl stop sssd");
        assert_eq!(machine.sh("getent passwd ana"), ana);
        assert!(machine.admits("ana") && !machine.admits("bob"));
    }
    head.sh("nsswarm block ana");
    node.sh("nsswarm refresh");
    assert!(!node.admits("ana"));
}

#[test]
fn a_cluster_on_ubuntu_is_created_updated_and_then_needs_neither_sssd_nor_the_directory() {
    debian::test_with_sssd(|head| create_update_and_grow_a_cluster(head, System::Ubuntu));
}

#[test]
fn a_cluster_on_rhel_is_switched_over_again_after_an_update_has_selected_sssd() {
    debian::test_with_sssd(|head| create_update_and_grow_a_cluster(head, System::RedHat));
}
