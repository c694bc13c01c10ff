//! Diagnoses a node. Each check only looks, and each fault comes with its cure.

mod accounts;
pub mod confinement;
mod daemon;
mod login;
pub mod nscd;
mod pam;
mod root_files;
mod secrets;
mod source;
mod switch;

use std::fmt::Display;
use std::path::Path;
use std::pin::Pin;
use std::time::Duration;

use anyhow::Result;
use nix::sys::socket::{UnixCredentials, getsockopt, sockopt};
use nsswarm_core::Failure;
use nsswarm_core::config::{Bundle, Config};
use nsswarm_core::text::printable;
use nsswarm_host::config_file;
use nsswarm_host::nsswitch::Nsswitch;
use nsswarm_host::root_files::RootFile;
use serde::Serialize;

pub use self::secrets::closed_to_daemon;
use crate::marked::Problem;
use crate::{autofs, client, sshd};

/// Cures that several checks give.
const REFRESH: &str = "run `nsswarm refresh`, which tells why";
const RESTART: &str = "run `systemctl restart nsswarm`";
const AS_ROOT: &str = "run this as root";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// Lookups are right today, and something needs attention.
    Warning,
    /// Lookups or logins are wrong or wait for the network, or will after a restart or in an
    /// outage.
    Failure,
}

/// These fields are the output of `nsswarm doctor --json`.
#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub level: Level,
    pub message: String,
    pub cure: Option<String>,
    /// Lines that some other program printed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub output: Vec<String>,
}

/// A request for the manifest at one URL of a bundle. It is sent when `answer` is awaited.
pub struct MirrorProbe {
    pub label: String,
    pub answer: Pin<Box<dyn Future<Output = Result<(), Failure>> + Send>>,
}

/// Makes a probe for each URL of a bundle. The caller supplies it, since this crate cannot read
/// bundles.
pub(crate) type ProbeMirrors = fn(&Bundle, &Config) -> Result<Vec<MirrorProbe>>;

impl Finding {
    /// The name of the check is filled in when the finding is reported.
    fn new(level: Level, message: impl Display, cure: Option<String>) -> Self {
        Self {
            check: "",
            level,
            message: printable(message.to_string()),
            cure: cure.map(printable),
            output: Vec::new(),
        }
    }

    fn ok(message: impl Display) -> Self {
        Self::new(Level::Ok, message, None)
    }

    fn warning(message: impl Display, cure: impl Display) -> Self {
        Self::new(Level::Warning, message, Some(cure.to_string()))
    }

    fn failure(message: impl Display, cure: impl Display) -> Self {
        Self::new(Level::Failure, message, Some(cure.to_string()))
    }
}

/// The findings of one check.
#[derive(Default)]
struct Check {
    findings: Vec<Finding>,
}

impl Check {
    fn add(&mut self, finding: Finding) {
        self.findings.push(finding);
    }

    fn ok(&mut self, message: impl Display) {
        self.add(Finding::ok(message));
    }

    /// Says so if nothing else has been said.
    fn otherwise_ok(&mut self, message: impl Display) {
        if self.findings.is_empty() {
            self.ok(message);
        }
    }

    fn warn(&mut self, message: impl Display, cure: impl Display) {
        self.add(Finding::warning(message, cure));
    }

    fn fail(&mut self, message: impl Display, cure: impl Display) {
        self.add(Finding::failure(message, cure));
    }

    /// Warns if there are any `items`, and names some of them after the message.
    fn warn_of_any(&mut self, items: &[String], message: &str, cure: &str) {
        if !items.is_empty() {
            self.warn(format!("{message}: {}", some_of(items)), cure);
        }
    }

    fn problems(&mut self, problems: Vec<Problem>) {
        for Problem { message, cure } in problems {
            self.warn(message, cure);
        }
    }

    /// For one of our own errors, which give the cure after a semicolon.
    fn error(&mut self, level: Level, error: impl Display) {
        let text = format!("{error:#}");
        let (message, cure) = text
            .split_once("; ")
            .unwrap_or((&text, "see `journalctl -u nsswarm`"));
        self.add(Finding::new(level, message, Some(cure.to_owned())));
    }
}

/// Runs every check, and hands over each finding as soon as it is known. `login` is a user, and how
/// long their login may take.
pub fn examine(
    config_path: &Path,
    login: Option<(&str, Duration)>,
    mirrors: ProbeMirrors,
    mut tell: impl FnMut(Finding) -> Result<()>,
) -> Result<()> {
    let mut run = |name, examine: &dyn Fn(&mut Check)| {
        let mut check = Check::default();
        examine(&mut check);
        for mut finding in check.findings {
            finding.check = name;
            tell(finding)?;
        }
        anyhow::Ok(())
    };
    let config = config_file::load(config_path);
    let nsswitch = Nsswitch::load();
    let edition = client::edition().ok();
    let data = edition.as_ref().map(|edition| &*edition.snapshot);
    let (snapshot, report) = (data.as_ref().map(|data| data.snapshot()), client::report());

    run("configuration", &|check| match &config {
        Ok(config) => daemon::settings(check, config, config_path, report.as_ref().ok()),
        Err(error) => check.error(Level::Failure, error),
    })?;
    run("module", &|check| daemon::module(check, data.is_some()))?;
    run("data", &|check| daemon::data(check, &report))?;
    run("nsswitch", &|check| match &nsswitch {
        Ok(nsswitch) => {
            let may_get_shadow = config.as_ref().is_ok_and(crate::nsswitch::may_serve_shadow);
            switch::examine(check, nsswitch, snapshot.as_ref(), may_get_shadow);
        }
        Err(error) => check.fail(
            format!("{error:#}"),
            "make it a file that everyone can read",
        ),
    })?;
    if let Ok(nsswitch) = &nsswitch {
        run("pam", &|check| {
            pam::examine(check, config.as_ref().ok(), edition.as_ref(), nsswitch)
        })?;
    }
    run("nscd", &nscd::examine)?;
    if let Some(data) = &data {
        run("clashes", &|check| accounts::clashes(check, data))?;
        run("groups", &|check| accounts::large_groups(check, data))?;
    }
    run("ssh-keys", &|check| ssh_keys(check, config.as_ref().ok()))?;
    if let Ok(config) = &config {
        run("automount", &|check| {
            check.problems(autofs::examine(config))
        })?;
        for file in RootFile::ALL {
            run(file.table(), &|check| {
                root_files::examine(check, file, config)
            })?;
        }
        run("secrets", &|check| {
            secrets::examine(check, config, config_path)
        })?;
        run("source", &|check| source::examine(check, config, mirrors))?;
    }
    run("selinux", &|check| check.add(confinement::selinux()))?;
    run("apparmor", &|check| check.add(confinement::apparmor()))?;
    if let Ok(nsswitch) = &nsswitch {
        run("32-bit", &|check| {
            check.add(confinement::programs_of_32_bits(nsswitch))
        })?;
    }
    match login {
        Some((user, limit)) => run("login", &|check| login::examine(check, user, limit)),
        None => Ok(()),
    }
}

fn ssh_keys(check: &mut Check, config: Option<&Config>) {
    for Problem { message, cure } in sshd::dead_commands() {
        check.fail(message, cure);
    }
    if check.findings.is_empty() {
        check.problems(Vec::from_iter(config.and_then(sshd::examine)));
    }
}

/// The process that listens on a Unix socket, if one does.
fn listener(socket: impl AsRef<Path>) -> Option<UnixCredentials> {
    // A frozen listener's queue fills up, and a plain connection would then wait for ever.
    let stream = client::open(socket.as_ref(), Duration::from_secs(2)).ok()?;
    getsockopt(&stream, sockopt::PeerCredentials).ok()
}

/// The first few of `items`, and how many more there are.
fn some_of(items: &[String]) -> String {
    const SHOWN: usize = 5;
    match items.split_at_checked(SHOWN) {
        None | Some((_, [])) => items.join(", "),
        Some((shown, rest)) => format!("{} and {} more", shown.join(", "), rest.len()),
    }
}
