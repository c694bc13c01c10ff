//! Why Slurm would hold this user's job with "user env retrieval failed".

mod su;

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use nix::unistd::{User, geteuid};
use nsswarm_host::access;
use nsswarm_proto::login::{Refusal, Verdict};

use self::su::Attempt;
use super::{AS_ROOT, Check, some_of};
use crate::{files, pam};

const HELD: &str = "so Slurm holds each job with --export=NONE";
/// What a login may take before it is worth a remark.
const SLOW: Duration = Duration::from_secs(10);

pub(crate) fn examine(check: &mut Check, name: &str, limit: Duration) {
    let Ok(Some(user)) = User::from_name(name) else {
        return check.fail(
            format!("{name} does not resolve, {HELD}"),
            format!(
                "run `nsswarm refresh --user {name}` and look for the name in `nsswarm status`; \
                 at boot, make slurmd wait for `nsswarm wait`"
            ),
        );
    };
    if !geteuid().is_root() {
        return check.fail("only root can run `su -` as slurmd does", AS_ROOT);
    }
    let attempt = match su::attempt(name, limit) {
        Ok(attempt) => attempt,
        Err(error) => {
            return check.fail(format!("cannot run /bin/su: {error}"), "install util-linux");
        }
    };
    let took = format!("{:.1} s", attempt.took.as_secs_f64());
    if attempt.status.is_none() || !attempt.has_environment {
        let (cause, cure) = diagnose(&user, &attempt, &took);
        check.fail(format!("{cause}, {HELD}"), cure);
    } else if attempt.took > SLOW {
        let effect = "and so does the start of each job with --export=NONE";
        let cure = "shorten the profile, and see that the home folder mounts quickly";
        check.warn(format!("`su - {name}` takes {took}, {effect}"), cure);
    } else {
        let result = format!("`su - {name}` gives slurmd an environment in {took}");
        check.ok(result);
    }
    if let Some(finding) = check.findings.last_mut() {
        finding.output = attempt.output;
    }
}

/// The cause of a failed login, and its cure.
fn diagnose(user: &User, attempt: &Attempt, took: &str) -> (String, &'static str) {
    const INTERACTIVE: &str = "do that only in an interactive shell: case $- in *i*) ... ;; esac";
    let (name, shell) = (&user.name, user.shell.display());
    // Before anything that might hang as the login did.
    let Some(status) = attempt.status else {
        let process = attempt.last_process.trim();
        let hang =
            |place| format!("`su - {name}` still hangs after {took} {place}, at `{process:.100}`");
        if process.starts_with("/bin/su ") {
            let cure = "look for a network service in nsswitch.conf and /etc/pam.d/su, and for a dead home mount";
            return (hang("in su itself"), cure);
        }
        return (hang("in the profile"), INTERACTIVE);
    };
    let shadow = Command::new("getent").args(["shadow", "--", name]).output();
    let shadow = shadow.map(|done| done.stdout).unwrap_or_default();
    let shadow = String::from_utf8_lossy(&shadow);
    let expiry = shadow.split(':').nth(7).unwrap_or_default();
    let expiry = expiry.trim().parse::<u64>();
    let today = access::now() / 86_400;
    let output = attempt.output.iter();
    let mut su_errors = output.filter_map(|line| line.strip_prefix("stderr: su: "));
    let is_unknown_user = |line: &str| line.starts_with("user ") && line.contains("does not exist");
    let has_shadow = user.passwd.as_bytes() == b"x";
    if has_shadow && shadow.is_empty() {
        let cause = "has x as the password and no shadow entry, which pam_unix refuses";
        let cure = "run `nsswarm enable`, which puts warm on the shadow line";
        (format!("{name} {cause}"), cure)
    } else if has_shadow && expiry.is_ok_and(|expiry| expiry <= today) {
        let cure = "move or remove its expiry date in the directory";
        (format!("the account {name} has expired"), cure)
    } else if let Some(refusal) = refusal(name) {
        let cause = format!("{} refuses {name}: {}", pam::MODULE, refusal.reason());
        (cause, "change that if the user is to run jobs on this node")
    } else if user.shell.ends_with("nologin") || user.shell.ends_with("false") {
        let cure = "give the user a real shell, or set override_shell on this node";
        (format!("the shell of {name} is {shell}"), cure)
    } else if !user.shell.as_os_str().is_empty() && !user.shell.exists() {
        let cause = format!("the shell of {name}, {shell}, is not on this node");
        (cause, "install it, or set override_shell")
    } else if su_errors.clone().any(is_unknown_user) {
        let cure = "put the module where `ldconfig -p` lists it; su ignores LD_LIBRARY_PATH";
        (format!("su cannot resolve {name}"), cure)
    } else if su_errors.any(|line| !line.contains("warning")) {
        let cure = "look at the account's expiry, and at the account lines of /etc/pam.d/su";
        (format!("su refuses {name}"), cure)
    } else {
        let lines = suspect_lines(&user.dir);
        let mut cause = format!(
            "the profile of {name} exits or execs another shell before the command runs ({status})"
        );
        if !lines.is_empty() {
            cause += &format!(": see {}", some_of(&lines));
        }
        (cause, INTERACTIVE)
    }
}

/// Why our PAM module refuses the user, if it is in the stacks and does.
fn refusal(name: &str) -> Option<Refusal> {
    if !pam::Stacks::load().ok()?.has_module(pam::MODULE) {
        return None;
    }
    match access::verdict(name.as_bytes(), b"su-l") {
        Verdict::Refused(refusal) => Some(refusal),
        Verdict::Admitted | Verdict::Unknown => None,
    }
}

/// The locations in the usual profiles that say `exit`, `logout` or `exec`.
fn suspect_lines(home: &Path) -> Vec<String> {
    let own = ".bash_profile .bash_login .profile .bashrc .zshenv .zprofile .cshrc .login";
    let mut paths: Vec<_> = own.split(' ').map(|name| home.join(name)).collect();
    paths.push("/etc/profile".into());
    paths.extend(files::list("/etc/profile.d", |_| true));
    let mut locations = Vec::new();
    for path in paths {
        // The user owns these paths and we are root: no FIFO may block us, and no content is shown.
        if !path.is_file() {
            continue;
        }
        let mut bytes = Vec::new();
        let file = File::options()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(&path);
        let _ = file.and_then(|file| file.take(1 << 20).read_to_end(&mut bytes));
        for (line, number) in String::from_utf8_lossy(&bytes).lines().zip(1..) {
            let code = line.split('#').next().unwrap_or_default();
            let mut words = code.split([' ', '\t', ';', '&', '|']);
            if let Some(word) = words.find(|word| ["exit", "logout", "exec"].contains(word)) {
                locations.push(format!("`{word}` at {}:{number}", path.display()));
            }
        }
    }
    locations
}
