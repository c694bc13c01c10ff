//! Has systemd make a service read its edited files.

use std::process::{Command, Stdio};

use crate::undo;

/// Reloads a service, now and after a restore. False if none of this name is running.
pub(crate) fn reload(service: &str) -> bool {
    undo::repeat_on_restore("reload", service);
    run("reload", service)
}

/// Restarts a service if it runs, now and after a restore. False if that fails.
pub(crate) fn restart(service: &str) -> bool {
    undo::repeat_on_restore("try-restart", service);
    run("try-restart", service)
}

pub(crate) fn run(verb: &str, service: &str) -> bool {
    Command::new("systemctl")
        .args(["--no-ask-password", verb, &format!("{service}.service")])
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status()
        .is_ok_and(|status| status.success())
}
