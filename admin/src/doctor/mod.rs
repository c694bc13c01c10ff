//! Diagnoses a node. Each check only looks, and each fault comes with its cure.

mod accounts;
mod daemon;
mod login;
pub mod nscd;
mod pam;
mod secrets;
mod source;
mod switch;

use std::fmt::Display;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::pin::Pin;
use std::time::Duration;

use nix::sys::socket::{UnixCredentials, getsockopt, sockopt};
use nsswarm_core::config::{Bundle, Config};
use nsswarm_core::failure::Failure;
use nsswarm_core::text::printable;
use nsswarm_host::config_file;
use nsswarm_host::nsswitch::Nsswitch;
use serde::Serialize;

use crate::confinement::{self, Verdict};
use crate::marked::Concern;
use crate::{autofs, client, sshd};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// Lookups are right today, and something needs attention.
    Warning,
    /// Lookups or logins are wrong or wait for the network, or will after a restart or in an outage.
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

/// Makes a probe for each URL of a bundle. The caller supplies it, since this crate cannot read bundles.
pub type ProbeMirrors = fn(&Bundle, &Config) -> anyhow::Result<Vec<MirrorProbe>>;

/// The findings of one check.
struct Check {
    name: &'static str,
    findings: Vec<Finding>,
}

impl Check {
    fn add(&mut self, level: Level, message: impl Display, cure: Option<String>) {
        let (message, cure) = (printable(message.to_string()), cure.map(printable));
        self.findings.push(Finding {
            check: self.name,
            level,
            message,
            cure,
            output: Vec::new(),
        });
    }

    fn ok(&mut self, message: impl Display) {
        self.add(Level::Ok, message, None);
    }

    /// Says so if nothing else has been said.
    fn otherwise_ok(&mut self, message: impl Display) {
        if self.findings.is_empty() {
            self.ok(message);
        }
    }

    fn warn(&mut self, message: impl Display, cure: impl Display) {
        self.add(Level::Warning, message, Some(cure.to_string()));
    }

    fn fail(&mut self, message: impl Display, cure: impl Display) {
        self.add(Level::Failure, message, Some(cure.to_string()));
    }

    fn verdict(&mut self, verdict: Verdict) {
        match verdict {
            Verdict::Fine(message) => self.ok(message),
            Verdict::Warning { message, cure } => self.warn(message, cure),
            Verdict::Failure { message, cure } => self.fail(message, cure),
        }
    }

    fn concerns(&mut self, concerns: Vec<Concern>) {
        for Concern { message, cure } in concerns {
            self.warn(message, cure);
        }
    }

    /// For one of our own errors, which give the cure after a semicolon.
    fn error(&mut self, level: Level, error: impl Display) {
        let text = format!("{error:#}");
        let (message, cure) = text
            .split_once("; ")
            .unwrap_or((&text, "see `journalctl -u nsswarm`"));
        self.add(level, message, Some(cure.to_owned()));
    }
}

/// Runs every check, and hands over each finding as soon as it is known. `login` is a user, and how long their
/// login may take.
pub fn examine(
    config_path: &Path,
    login: Option<(&str, Duration)>,
    mirrors: ProbeMirrors,
    mut tell: impl FnMut(Finding) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut run = |name, examine: &dyn Fn(&mut Check)| {
        let mut check = Check {
            name,
            findings: Vec::new(),
        };
        examine(&mut check);
        check.findings.into_iter().try_for_each(&mut tell)
    };
    let config = config_file::load(config_path);
    let nsswitch = Nsswitch::load();
    let data = client::snapshot().ok();
    let (snapshot, report) = (data.as_ref().map(|data| data.snapshot()), client::report());

    run("configuration", &|check| match &config {
        Ok(config) => daemon::configuration(check, config, config_path, report.as_ref().ok()),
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
            pam::examine(check, config.as_ref().ok(), snapshot, nsswitch)
        })?;
    }
    run("nscd", &nscd::examine)?;
    if let Some(snapshot) = &snapshot {
        run("clashes", &|check| accounts::clashes(check, snapshot))?;
        run("groups", &|check| accounts::large_groups(check, snapshot))?;
    }
    if let Ok(config) = &config {
        run("ssh-keys", &|check| check.concerns(sshd::examine(config)))?;
        run("automount", &|check| {
            check.concerns(autofs::examine(config))
        })?;
        run("secrets", &|check| {
            secrets::examine(check, config, config_path)
        })?;
        run("source", &|check| source::examine(check, config, mirrors))?;
    }
    run("selinux", &|check| check.verdict(confinement::selinux()))?;
    run("apparmor", &|check| check.verdict(confinement::apparmor()))?;
    if let Ok(nsswitch) = &nsswitch {
        run("32-bit", &|check| {
            check.verdict(confinement::programs_of_32_bits(nsswitch))
        })?;
    }
    match login {
        Some((user, limit)) => run("login", &|check| login::examine(check, user, limit)),
        None => Ok(()),
    }
}

/// The process that listens on a Unix socket, if one does.
fn listener(socket: impl AsRef<Path>) -> Option<UnixCredentials> {
    // A frozen listener's queue fills up, and a connection would then wait for ever.
    let (answer, answered) = std::sync::mpsc::channel();
    let socket = socket.as_ref().to_owned();
    std::thread::spawn(move || answer.send(UnixStream::connect(socket)));
    getsockopt(
        &answered.recv_timeout(Duration::from_secs(2)).ok()?.ok()?,
        sockopt::PeerCredentials,
    )
    .ok()
}

/// The first few of `items`, and how many more there are.
fn some_of(items: &[String]) -> String {
    const SHOWN: usize = 5;
    let more = items
        .len()
        .checked_sub(SHOWN)
        .filter(|&more| more > 0)
        .map(|more| format!(" and {more} more"));
    items[..items.len().min(SHOWN)].join(", ") + &more.unwrap_or_default()
}
