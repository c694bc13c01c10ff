use super::audit::{Kind, audit};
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

fn bypassed() -> Plan {
    Plan {
        sss: Treatment::Bypassed,
        ..Plan::default()
    }
}

fn deciding() -> Plan {
    Plan {
        sss: Treatment::Decides(vec!["HBAC".into()]),
        ..Plan::default()
    }
}

fn stacks(system_auth: &str) -> anyhow::Result<Stacks> {
    let files = [
        ("sshd", SSHD),
        ("su", SU),
        ("su-l", "@include su\n"),
        ("system-auth", system_auth),
    ];
    Stacks::read(&|name| {
        Ok(files
            .iter()
            .find(|file| file.0 == name)
            .map(|file| file.1.to_owned()))
    })
}

fn faults(system_auth: &str, plan: &Plan) -> Vec<(Kind, String)> {
    let faults = audit(&stacks(system_auth).unwrap(), plan);
    faults
        .into_iter()
        .map(|fault| (fault.kind, fault.to_string()))
        .collect()
}

#[track_caller]
fn assert_fault(system_auth: &str, plan: &Plan, kind: Kind, part: &str) {
    let faults = faults(system_auth, plan);
    assert!(
        faults
            .iter()
            .any(|fault| fault.0 == kind && fault.1.contains(part)),
        "{faults:#?}"
    );
}

#[test]
fn a_stock_stack_without_our_module_can_fail_open() {
    assert_fault(
        RHEL,
        &bypassed(),
        Kind::Opens,
        "su, su-l, sshd: pam_warm.so does not decide",
    );
    assert_fault(RHEL, &Plan::default(), Kind::Unenforced, "does not decide");
}

#[test]
fn an_edited_stack_is_sound_and_is_restored_byte_for_byte() {
    let edited = edit::enabled(RHEL, &bypassed()).unwrap();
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
    assert_eq!(faults(&edited, &bypassed()), []);
    assert_eq!(edit::enabled(&edited, &bypassed()).unwrap(), edited);
    assert_eq!(edit::disabled(edited.as_bytes()), RHEL.as_bytes());
}

#[test]
fn an_old_module_that_keeps_deciding_must_consent() {
    let edited = edit::enabled(RHEL, &deciding()).unwrap();
    assert!(
        edited.contains("default=die]\t/usr/lib64/security/pam_sss.so quiet # nsswarm\n"),
        "{edited}"
    );
    let kinds: Vec<_> = faults(&edited, &deciding())
        .into_iter()
        .map(|fault| fault.0)
        .collect();
    assert_eq!(kinds, [Kind::Waits]);
    for other in [bypassed(), Plan::default()] {
        assert_fault(
            &edit::enabled(RHEL, &other).unwrap(),
            &deciding(),
            Kind::Opens,
            "without the consent",
        );
    }
    assert_fault(
        &edited,
        &bypassed(),
        Kind::WaitsNeedlessly,
        "in the session phase",
    );
}

#[test]
fn each_mistake_in_lines_placed_by_hand_is_found() {
    let edited = edit::enabled(RHEL, &bypassed()).unwrap();
    let decision = "[success=ignore ignore=ignore default=die]";
    let bypass = "account\t[success=1 default=ignore]\tpam_warm.so";
    for (right, wrong, kind, part) in [
        (decision, "optional", Kind::Opens, "does not decide"),
        (
            decision,
            "[success=done default=die]",
            Kind::Opens,
            "ends the stack",
        ),
        (
            "auth\t[default=ignore]",
            "#",
            Kind::Opens,
            "expired password",
        ),
        (
            bypass,
            "account [success=3 default=ignore] pam_warm.so",
            Kind::Opens,
            "passes over pam_slurm_adopt.so",
        ),
        (
            bypass,
            "account [success=9 default=ignore] pam_warm.so",
            Kind::LocksOut,
            "is refused by the stack",
        ),
        (
            "account\t[success=1 default=ignore]\tpam_localuser",
            "#",
            Kind::LocksOut,
            "local accounts",
        ),
    ] {
        assert!(edited.contains(right));
        assert_fault(&edited.replace(right, wrong), &bypassed(), kind, part);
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
        let error = edit::enabled(text, &bypassed()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_missing_or_circular_include_is_an_error() {
    for (text, cause) in [
        ("account include gone\n", "includes gone"),
        ("@include system-auth\n", "includes itself"),
    ] {
        let error = stacks(text).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
