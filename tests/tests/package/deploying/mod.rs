//! The recipes of docs/deploying.md, each run as that page prints it.

mod ansible;
mod images;
mod kubernetes;
mod parallelcluster;

use std::path::Path;
use std::process::Command;

use nsswarm_lab::command;

use crate::artefacts::source;
use crate::debian::Debian;

const AUTHSELECT_NSSWITCH: &str =
    "passwd: files sss\ngroup: files sss\nshadow: files\nhosts: files dns\n";

const AUTHSELECT_STACK: &str = r#"auth     sufficient pam_unix.so
auth     sufficient pam_sss.so forward_pass
auth     required   pam_deny.so
account  required   pam_unix.so
account  sufficient pam_localuser.so
account  [default=bad success=ok user_unknown=ignore] pam_sss.so
account  required   pam_permit.so
password sufficient pam_unix.so
password sufficient pam_sss.so use_authtok
password required   pam_deny.so
session  optional   pam_mkhomedir.so {include if "with-mkhomedir"}
session  required   pam_unix.so
session  optional   pam_sss.so
"#;

/// The stand-in for authselect replaces any file, and so has no `--force`.
const WITHOUT_FORCE: &str = "#!/bin/bash\n[ \"${!#}\" != --force ] || set -- \"${@:1:$#-1}\"\nexec /opt/authselect \"$@\"\n";

/// On Debian, rpm's database knows none of the packages that ours needs.
const RPM: &str = "#!/bin/sh\nexec /usr/bin/rpm --nodeps \"$@\"\n";

/// What Slinky's images and ParallelCluster's cookbook both run.
const SELECT_SSSD: &str = "authselect select sssd with-mkhomedir";

/// Installs the stand-in for authselect, with a profile for sssd.
fn install_authselect(debian: &Debian) {
    debian.write("/opt/authselect", include_str!("../authselect-stand-in"));
    debian.write("/usr/bin/authselect", WITHOUT_FORCE);
    let profile = "/usr/share/authselect/default/sssd";
    debian.write(&format!("{profile}/README"), "Users from sssd\n");
    debian.write(&format!("{profile}/nsswitch.conf"), AUTHSELECT_NSSWITCH);
    debian.write(&format!("{profile}/system-auth"), AUTHSELECT_STACK);
    debian.write(&format!("{profile}/password-auth"), AUTHSELECT_STACK);
    debian.sh("chmod +x /{opt,usr/bin}/authselect; mkdir -p /etc/authselect/custom");
}

/// Has Debian take an .rpm, and every PAM service include authselect's stack. No profile is
/// selected yet.
fn make_like_rhel(debian: &Debian) {
    install_authselect(debian);
    debian.write("/usr/sbin/rpm", RPM);
    debian.sh(r"chmod +x /usr/sbin/rpm
        rm /etc/debian_version /usr/sbin/pam-auth-update /etc/pam.d/common-*
        sed -Ei 's/^@include common-([a-z]+).*/\1 include system-auth/' /etc/pam.d/*
        echo /usr/lib64 >/etc/ld.so.conf.d/lib64.conf
        ln -s /usr/lib64/security/pam_warm.so /usr/lib/*-linux-gnu/security/");
}

/// A shell script in the image at `root`. `mounts` are each `SOURCE:TARGET` or `SOURCE:TARGET:ro`.
fn contained(root: &Path, mounts: &[&str], script: &str) -> Command {
    let mut contain = command(source("tests/tests/package/deploying/contain"));
    contain.arg(root).args(mounts);
    contain.args(["--", "/bin/sh", "-ec", script]);
    contain
}
