//! A host whose nsswitch.conf and PAM stacks authselect generates. A script stands in for
//! authselect.

use nsswarm_lab::{Site, Slapd};

use crate::debian::{self, Debian};

const OURS: &str = "custom/with-nsswarm";

const NSSWITCH_TEMPLATE: &str = r#"passwd:   files sss systemd
group:    files sss systemd {exclude if "with-group-merging"}
group:    files [SUCCESS=merge] sss [SUCCESS=merge] systemd {include if "with-group-merging"}
shadow:   files
hosts:    files dns
sudoers:  files sss {include if "with-sudo"}
"#;

const PAM_TEMPLATE: &str = r#"auth     required   pam_env.so
auth     sufficient pam_unix.so
auth     sufficient pam_sss.so forward_pass
auth     required   pam_deny.so

account  required   pam_faillock.so {include if "with-faillock"}
account  required   pam_unix.so
account  sufficient pam_localuser.so
account  sufficient pam_usertype.so issystem
account  [default=bad success=ok user_unknown=ignore] pam_sss.so
account  required   pam_permit.so

session  required   pam_unix.so
session  optional   pam_sss.so
"#;

fn install_authselect(debian: &Debian) {
    debian.write("/usr/bin/authselect", include_str!("authselect-stand-in"));
    let profile = "/usr/share/authselect/default/sssd";
    debian.write(&format!("{profile}/README"), "Users from sssd\n");
    debian.write(&format!("{profile}/nsswitch.conf"), NSSWITCH_TEMPLATE);
    debian.write(&format!("{profile}/system-auth"), PAM_TEMPLATE);
    debian.write(&format!("{profile}/password-auth"), PAM_TEMPLATE);
    debian.sh("chmod +x /usr/bin/authselect; mkdir -p /etc/authselect/custom");
}

/// The selection, the custom profiles and the generated files.
fn state(debian: &Debian) -> String {
    debian.sh("authselect current --raw; ls /etc/authselect/custom
        grep -hv '^#' /etc/nsswitch.conf /etc/pam.d/{system,password}-auth")
}

#[track_caller]
fn assert_refused(debian: &Debian, script: &str, cure: &str) {
    let before = state(debian);
    let done = debian.attempt(script);
    assert!(!done.succeeded() && done.text().contains(cure), "{done:?}");
    assert_eq!(state(debian), before);
}

fn enable_and_disable_keep_the_features(debian: &Debian) {
    debian.sh("authselect select sssd with-group-merging with-sudo with-faillock");
    let with_more_features = state(debian);
    debian.sh("authselect select sssd with-group-merging");
    let before = state(debian);
    assert!(debian.sh("nsswarm enable --dry-run").contains("warm"));
    assert_eq!(state(debian), before);

    debian.sh("nsswarm enable; authselect check; id u000007");
    assert_eq!(
        debian.sh("authselect current --raw"),
        format!("{OURS} with-group-merging")
    );
    debian.sh("for stack in system password; do grep '^account.*pam_warm.so' /etc/pam.d/$stack-auth; done");
    let enabled = state(debian);
    debian.sh("nsswarm enable; nsswarm disable --dry-run");
    assert_eq!(state(debian), enabled);
    debian.sh("nsswarm disable");
    assert_eq!(state(debian), before);

    debian.sh(&format!(
        "nsswarm enable; authselect select {OURS} with-group-merging with-sudo with-faillock
        id u000007; grep '^sudoers.*sss' /etc/nsswitch.conf; grep '^account.*faillock' /etc/pam.d/system-auth"
    ));
    debian.sh("nsswarm enable --keep-fallback; grep '^passwd.*warm sss' /etc/nsswitch.conf");
    debian.sh("nsswarm disable");
    assert_eq!(state(debian), with_more_features);
}

fn an_edit_by_hand_is_never_overwritten(debian: &Debian) {
    let edit = "echo 'ethers: db' >>/etc/nsswitch.conf";
    let cure = "authselect select sssd --force";
    debian.sh(&format!(
        "authselect select sssd; cp /etc/nsswitch.conf /root; {edit}"
    ));
    assert_refused(debian, "nsswarm enable", cure);

    debian.sh(&format!(
        "cp /root/nsswitch.conf /etc; nsswarm enable; cp /etc/nsswitch.conf /root; {edit}"
    ));
    assert_refused(debian, "nsswarm disable", cure);
    debian.sh("cp /root/nsswitch.conf /etc; nsswarm disable");
}

/// nsswarm 0.1.0 told admins to make such a profile. It does not say which one was selected before
/// it.
fn removal_stops_at_a_profile_of_the_admins_that_names_warm(debian: &Debian) {
    debian.sh("cd /etc/authselect/custom; cp -r /usr/share/authselect/default/sssd nsswarm
        sed -i '/^passwd\\|^group/s/sss/warm/g' nsswarm/nsswitch.conf; authselect select custom/nsswarm");
    assert_refused(debian, "dpkg --remove nsswarm", "authselect select");
    debian.sh("nsswarm status; id u000007");
}

#[test]
fn nsswarm_selects_its_profile_and_puts_the_old_one_back() {
    debian::test(|debian| {
        let slapd = Slapd::start(&Site::generate(20).ldif());
        install_authselect(debian);
        debian.write("/etc/nsswarm/config.toml", slapd.source());
        debian.sh(
            "dpkg --install /root/nsswarm.deb; systemctl start nsswarm; nsswarm wait --timeout 60s",
        );

        enable_and_disable_keep_the_features(debian);
        an_edit_by_hand_is_never_overwritten(debian);
        removal_stops_at_a_profile_of_the_admins_that_names_warm(debian);

        debian.sh("authselect select sssd with-faillock");
        let before = state(debian);
        debian.sh("nsswarm enable; id u000007; dpkg --remove nsswarm");
        assert_eq!(state(debian), before);
    });
}
