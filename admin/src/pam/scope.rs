//! Which PAM services our module must decide in.

use super::OLD_MODULES;
use super::line::{Call, Phase, ReturnCode};
use super::simulate::can_admit;
use super::stack::Stack;

/// Other modules that ask a server about every user in the account or session phase.
pub(super) const NETWORK_MODULES: [&str; 3] = ["pam_winbind.so", "pam_lsass.so", "pam_tacplus.so"];
/// The services behind a job's start, a login by key and a cron job, which must not wait. `su -`
/// uses su-l, and RHEL's cron is crond.
pub(super) const JOB_SERVICES: [&str; 5] = ["su", "su-l", "sshd", "cron", "crond"];
/// Stock services that let nobody onto the node. They serve a user who is on it already, a display
/// manager's own account, or sssd itself.
const EXEMPT_SERVICES: [&str; 5] = [
    "systemd-user",
    "vlock",
    "config-util",
    "gdm-launch-environment",
    "sssd-shadowutils",
];

pub(super) fn is_exempt(service: &str) -> bool {
    EXEMPT_SERVICES.contains(&service)
}

pub(super) fn is_for_jobs(stack: &Stack) -> bool {
    JOB_SERVICES.contains(&stack.service.as_str())
}

/// Whether our module must decide in this service. It must wherever a directory user can get in,
/// but for a mere part of other stacks, and a service that looks at no account, such as SUSE's
/// `useradd`.
pub(super) fn needs_pam_warm(stack: &Stack) -> bool {
    if is_for_jobs(stack) {
        return true;
    }
    if is_exempt(&stack.service) || !can_admit(stack, ReturnCode::Success) {
        return false;
    }
    let is_directorys = |call: &&Call| {
        OLD_MODULES.contains(&call.module()) || NETWORK_MODULES.contains(&call.module())
    };
    let account = stack.calls(Phase::Account);
    if account.iter().any(is_directorys) || stack.calls(Phase::Auth).iter().any(is_directorys) {
        return true;
    }
    let mut modules = account.iter().map(|call| call.module());
    match stack.is_fragment {
        true => modules.any(|module| module == "pam_unix.so"),
        false => modules.any(|module| module != "pam_permit.so"),
    }
}
