use std::collections::BTreeMap;

use super::audit::Kind::{self, *};
use super::audit::audit;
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

const UNCHANGED: &Plan = &plan(Treatment::Unchanged);
const BYPASSED: &Plan = &plan(Treatment::Bypassed);

const fn plan(sss: Treatment) -> Plan {
    let ldap = Treatment::Unchanged;
    Plan { sss, ldap }
}

fn stacks(system_auth: &str) -> anyhow::Result<Stacks> {
    let mut files = BTreeMap::from([("sshd", SSHD), ("su", SU), ("su-l", "@include su\n")]);
    files.insert("system-auth", system_auth);
    Stacks::read(&|name| Ok(files.get(name).copied().map(String::from)))
}

fn kinds(system_auth: &str, plan: &Plan) -> Vec<Kind> {
    let faults = audit(&stacks(system_auth).unwrap(), plan);
    faults.iter().map(|fault| fault.kind).collect()
}

#[track_caller]
fn assert_fault(system_auth: &str, plan: &Plan, kind: Kind, part: &str) {
    let faults = audit(&stacks(system_auth).unwrap(), plan);
    let mut of_kind = faults.iter().filter(|fault| fault.kind == kind);
    let is_found = of_kind.any(|fault| fault.to_string().contains(part));
    assert!(is_found, "{faults:#?}");
}

#[test]
fn a_stock_stack_without_our_module_can_fail_open() {
    let part = "su, su-l, sshd: pam_warm.so does not decide";
    assert_fault(RHEL, BYPASSED, Opens, part);
    assert_fault(RHEL, UNCHANGED, Unenforced, "does not decide");
}

#[test]
fn an_edited_stack_is_sound_and_is_restored_byte_for_byte() {
    let edited = edit::enabled(RHEL, BYPASSED).unwrap();
    assert_eq!(
        edit::own_lines(&edited),
        [
            "auth [default=ignore] pam_warm.so # nsswarm",
            "account [success=1 default=ignore] pam_localuser.so # nsswarm",
            "account [success=ignore ignore=ignore default=die] pam_warm.so # nsswarm",
            "account [success=1 default=ignore] pam_warm.so bypass # nsswarm",
            "session [success=1 default=ignore] pam_warm.so bypass # nsswarm",
        ]
    );
    assert_eq!(kinds(&edited, BYPASSED), []);
    assert_eq!(edit::enabled(&edited, BYPASSED).unwrap(), edited);
    assert_eq!(edit::disabled(edited.as_bytes()), RHEL.as_bytes());
}

#[test]
fn an_old_module_that_keeps_deciding_must_consent() {
    let deciding = plan(Treatment::Decides(vec!["HBAC".into()]));
    let edited = edit::enabled(RHEL, &deciding).unwrap();
    let copy = "default=die]\t/usr/lib64/security/pam_sss.so quiet # nsswarm\n";
    assert!(edited.contains(copy), "{edited}");
    assert_eq!(kinds(&edited, &deciding), [Waits]);
    for other in [BYPASSED, UNCHANGED] {
        let edited = edit::enabled(RHEL, other).unwrap();
        assert_fault(&edited, &deciding, Opens, "without the consent");
    }
    assert_fault(&edited, BYPASSED, WaitsNeedlessly, "in the session phase");
}

#[test]
fn each_mistake_in_lines_placed_by_hand_is_found() {
    let edited = edit::enabled(RHEL, BYPASSED).unwrap();
    let decision = "[success=ignore ignore=ignore default=die]";
    let ending = "[success=done default=die]";
    let mark = "auth\t[default=ignore]";
    let local = "account\t[success=1 default=ignore]\tpam_localuser";
    let bypass = "account\t[success=1 default=ignore]\tpam_warm.so";
    let jump = |count| format!("account [success={count} default=ignore] pam_warm.so");
    for (right, wrong, kind, part) in [
        (decision, "optional", Opens, "does not decide"),
        (decision, ending, Opens, "ends the stack"),
        (mark, "#", Opens, "expired password"),
        (bypass, &jump(3), Opens, "passes over pam_slurm_adopt.so"),
        (bypass, &jump(9), LocksOut, "is refused by the stack"),
        (local, "#", LocksOut, "local accounts"),
    ] {
        assert!(edited.contains(right));
        assert_fault(&edited.replace(right, wrong), BYPASSED, kind, part);
    }
}

#[test]
fn a_stack_whose_meaning_a_bypass_would_change_is_refused() {
    for (text, cause) in [
        (
            "account sufficient pam_sss.so\naccount required pam_deny.so\n",
            "line 1 lets pam_sss.so end the stack",
        ),
        (
            "account [success=1 default=ignore] pam_unix.so\n#\naccount required pam_sss.so\n",
            "line 1 jumps over line 3",
        ),
    ] {
        let error = edit::enabled(text, BYPASSED).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_missing_or_circular_include_is_an_error() {
    for (text, cause) in [
        ("account include gone\n", "includes gone"),
        ("@include system-auth\n", "includes itself"),
    ] {
        let error = stacks(text).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
