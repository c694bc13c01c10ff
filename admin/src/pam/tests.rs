use std::collections::BTreeMap;

use super::audit::audit;
use super::fault::Harm::{self, *};
use super::*;

/// The shape of RHEL's system-auth and password-auth.
const RHEL: &str = "\
# Generated
auth     required   pam_env.so
auth     [default=1 ignore=ignore success=ok] pam_usertype.so isregular
auth     [default=1 ignore=ignore success=ok] pam_localuser.so
auth     sufficient pam_unix.so nullok
auth     [default=1 ignore=ignore success=ok] pam_usertype.so isregular
auth     sufficient pam_sss.so forward_pass
auth     required   pam_deny.so

account  sufficient pam_systemd_home.so
account  required   pam_unix.so
account  sufficient pam_localuser.so
account  sufficient pam_usertype.so issystem
account  [default=bad success=ok user_unknown=ignore] \\
         /usr/lib64/security/pam_sss.so quiet
account  required   pam_permit.so

-session optional   pam_systemd.so
session  [success=1 default=ignore] pam_succeed_if.so service in crond quiet use_uid
session  required   pam_unix.so
session  optional   pam_sss.so
";
const SSHD: &str = "auth substack system-auth\naccount required pam_nologin.so\naccount include system-auth\n\
    account required pam_slurm_adopt.so\nsession include system-auth\n";
const SU: &str = "auth sufficient pam_rootok.so\nauth substack system-auth\n\
    account sufficient pam_succeed_if.so uid = 0 use_uid quiet\naccount include system-auth\nsession include system-auth\n";

fn plan(sss: Treatment) -> Plan {
    Plan::for_sssd(sss)
}

fn stacks_with(system_auth: &str, more: &[(&str, &str)]) -> Stacks {
    let mut files = BTreeMap::from([("sshd", SSHD), ("su", SU), ("su-l", "@include su\n")]);
    files.insert("system-auth", system_auth);
    files.extend(more.iter().copied());
    Stacks::read(files.keys(), &|name| {
        files.get(name).copied().map(String::from)
    })
}

fn stacks(system_auth: &str) -> Stacks {
    stacks_with(system_auth, &[])
}

fn harms(system_auth: &str, plan: &Plan) -> Vec<Harm> {
    let faults = audit(&stacks(system_auth), plan);
    faults.iter().map(|fault| fault.harm).collect()
}

#[track_caller]
fn assert_fault(system_auth: &str, plan: &Plan, harm: Harm, part: &str) {
    let faults = audit(&stacks(system_auth), plan);
    let mut of_harm = faults.iter().filter(|fault| fault.harm == harm);
    let is_found = of_harm.any(|fault| fault.to_string().contains(part));
    assert!(is_found, "{faults:#?}");
}

#[test]
fn a_stock_stack_without_our_module_can_fail_open() {
    let part = "su, su-l, sshd: pam_warm.so does not decide";
    assert_fault(RHEL, &plan(Treatment::Bypassed), AdmitsBarredUser, part);
    assert_fault(
        RHEL,
        &plan(Treatment::Unchanged),
        Unenforced,
        "does not decide",
    );
}

#[test]
fn an_edited_stack_is_sound_and_is_restored_byte_for_byte() {
    let edited = edit::enabled(RHEL, &plan(Treatment::Bypassed));
    assert_eq!(
        edit::own_lines(&edited),
        [
            "auth [default=ignore] pam_warm.so # nsswarm",
            "account [success=3 default=ignore] pam_localuser.so # nsswarm",
            "account [success=ignore ignore=2 default=die] pam_warm.so # nsswarm",
            "account [success=1 default=ignore] pam_warm.so covers=sssd # nsswarm",
            "account [success=ignore new_authtok_reqd=ignore default=die] /usr/lib64/security/pam_sss.so quiet # nsswarm",
            "account [success=1 default=ignore] pam_warm.so bypass # nsswarm",
            "session [success=1 default=ignore] pam_warm.so bypass # nsswarm",
        ]
    );
    assert_eq!(harms(&edited, &plan(Treatment::Bypassed)), []);
    assert_eq!(edit::enabled(&edited, &plan(Treatment::Bypassed)), edited);
    assert_eq!(edit::disabled(edited.as_bytes()), RHEL.as_bytes());
}

#[test]
fn an_old_module_that_keeps_deciding_must_consent() {
    let deciding = plan(Treatment::Decides(vec!["HBAC".into()]));
    let edited = edit::enabled(RHEL, &deciding);
    let copy = "default=die]\t/usr/lib64/security/pam_sss.so quiet # nsswarm\n";
    assert!(edited.contains(copy), "{edited}");
    assert_eq!(harms(&edited, &deciding), [Waits]);
    for other in [&plan(Treatment::Bypassed), &plan(Treatment::Unchanged)] {
        let edited = edit::enabled(RHEL, other);
        assert_fault(
            &edited,
            &deciding,
            OverrulesOldModule,
            "without the consent",
        );
    }
    assert_fault(
        &edited,
        &plan(Treatment::Bypassed),
        WaitsNeedlessly,
        "in the session phase",
    );
}

#[test]
fn each_mistake_in_lines_placed_by_hand_is_found() {
    let edited = edit::enabled(RHEL, &plan(Treatment::Bypassed));
    let decision = "[success=ignore ignore=2 default=die]";
    let ending = "[success=done default=die]";
    let mark = "auth\t[default=ignore]";
    let local = "account\t[success=3 default=ignore]\tpam_localuser";
    let bypass = "account\t[success=1 default=ignore]\tpam_warm.so bypass";
    let jump = |count| format!("account [success={count} default=ignore] pam_warm.so bypass");
    for (right, wrong, harm, part) in [
        (decision, "optional", AdmitsBarredUser, "does not decide"),
        (decision, ending, AdmitsBarredUser, "ends the stack"),
        (mark, "#", AdmitsBarredUser, "expired password"),
        (
            bypass,
            &jump(3),
            AdmitsBarredUser,
            "passes over pam_slurm_adopt.so",
        ),
        (bypass, &jump(9), LocksOut, "is refused by the stack"),
        (
            "covers=sssd",
            "covers=nslcd",
            AdmitsBarredUser,
            "after a rule is added",
        ),
        (local, "#", LocksOut, "local accounts"),
    ] {
        assert!(edited.contains(right));
        assert_fault(
            &edited.replace(right, wrong),
            &plan(Treatment::Bypassed),
            harm,
            part,
        );
    }
}

/// The faults of a service `portal` with this text, beside sound shared stacks.
fn faults_of_portal(text: &str) -> Vec<String> {
    let plan = plan(Treatment::Bypassed);
    let stacks = stacks_with(&edit::enabled(RHEL, &plan), &[("portal", text)]);
    audit(&stacks, &plan)
        .iter()
        .map(ToString::to_string)
        .collect()
}

#[test]
fn every_way_past_our_line_is_found() {
    for line in [
        "sufficient pam_succeed_if.so user ingroup admins",
        "sufficient pam_localuser.so file=/etc/friends",
        "[success=done default=bad] pam_listfile.so",
        "[new_authtok_reqd=done default=ignore] pam_unix.so",
        "[success=ignore default=4] pam_access.so",
        "[auth_err=2 default=ignore] pam_exec.so",
    ] {
        let faults = faults_of_portal(&format!("account {line}\naccount include system-auth\n"));
        let is_found = faults
            .iter()
            .any(|fault| fault.starts_with("portal: pam_warm.so does not decide"));
        assert!(is_found, "{line}: {faults:?}");
    }
}

#[test]
fn a_service_that_lets_no_barred_user_onto_the_node_is_no_fault() {
    for text in [
        "account sufficient pam_rootok.so\naccount sufficient pam_localuser.so\naccount include system-auth\n",
        "account include system-auth\naccount sufficient pam_listfile.so\n",
        "auth sufficient pam_rootok.so\naccount required pam_permit.so\n",
        "account required pam_warn.so\naccount required pam_deny.so\n",
        "password include system-auth\n",
    ] {
        assert_eq!(faults_of_portal(text), [""; 0], "{text}");
    }
}

#[test]
fn a_file_that_libpam_cannot_read_is_named() {
    for (text, cause) in [
        ("account include gone\n", "includes gone"),
        ("@include system-auth\n", "includes itself"),
        ("account required pam_unix.so\r\n", "DOS line ends"),
        (
            "account required pam_unix.so quiet\r\n\r\n",
            "DOS line ends",
        ),
        ("\u{ef}\u{bb}\u{bf}# note\n", "byte-order mark"),
        (
            "\naccount requierd pam_unix.so\n",
            "`requierd` in line 2 of",
        ),
        ("acount required pam_unix.so\n", "`acount` in line 1 of"),
    ] {
        assert_fault(text, &plan(Treatment::Unchanged), BrokenFile, cause);
    }
    let faults = faults_of_portal("account include gone\n");
    assert_eq!(
        faults,
        ["portal: /etc/pam.d/portal includes gone, and there is no such file"]
    );
}
