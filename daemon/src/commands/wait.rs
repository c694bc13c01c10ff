//! `nsswarm wait`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, bail, ensure};
use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;
use nsswarm_admin::client;
use nsswarm_core::text::printable;
use nsswarm_core::{AccountKey, Health, paths};
use nsswarm_host::files;
use nsswarm_proto::message::{Reply, Request};
use nsswarm_proto::{Key, Table};

use crate::outputs::live;

/// Wait until lookups can be answered
///
/// Exits 0 then, or 1 with what was still missing at the timeout. It may start before the daemon.
#[derive(clap::Args)]
pub(super) struct Args {
    /// How long to wait, or "never" to wait without end
    #[arg(long, default_value = "30s", value_name = "DURATION", value_parser = timeout)]
    timeout: Duration,
    /// Also wait until this user resolves, from the directory or from /etc/passwd
    #[arg(long, value_name = "NAME")]
    user: Option<OsString>,
    /// Also wait until the data is at most this old
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    max_age: Option<Duration>,
    /// Also wait until this network interface is up and has a carrier
    #[arg(long, value_name = "IF")]
    interface: Option<String>,
}

fn timeout(text: &str) -> Result<Duration, humantime::DurationError> {
    match text {
        "never" => Ok(Duration::MAX),
        _ => humantime::parse_duration(text),
    }
}

pub(super) fn run(args: Args) -> anyhow::Result<()> {
    let began = Instant::now();
    let left = || args.timeout.saturating_sub(began.elapsed());
    loop {
        let patience = left().clamp(Duration::from_millis(200), Duration::from_secs(1));
        let is_last_try = left().is_zero();
        let Err(missing) = conditions(&args, patience, is_last_try) else {
            return Ok(());
        };
        if is_last_try {
            let timeout = humantime::format_duration(args.timeout);
            return Err(missing.context(format!("not ready after {timeout}")));
        }
        // Asking for a user may reach the directory, so the pace slows with time.
        let pause = (began.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_secs(1));
        std::thread::sleep(pause.min(left()));
    }
}

fn conditions(args: &Args, patience: Duration, is_last_try: bool) -> anyhow::Result<()> {
    if let Some(name) = &args.interface {
        let found = getifaddrs()
            .context("cannot list the network interfaces")?
            .find(|found| found.interface_name == *name)
            .with_context(|| format!("there is no interface {name}"))?;
        let up = InterfaceFlags::IFF_UP | InterfaceFlags::IFF_RUNNING;
        ensure!(found.flags.contains(up), "interface {name} is not up");
    }
    let user = args.user.as_deref().map(OsStrExt::as_bytes);
    let user = user.filter(|name| !is_local(name));
    let (age, missing_user) = match client::report_within(patience) {
        Ok(report) if report.health == Health::NoData => {
            let cause = report.last_error.as_deref();
            let cause = cause.unwrap_or("its first fetch is under way");
            bail!("the daemon has no data: {cause}")
        }
        // A later source is worth waiting for, and no reason to fail.
        Ok(report) if report.awaits_a_source() && user.is_none() && !is_last_try => {
            bail!("a source's first fetch is under way")
        }
        Ok(report) => {
            let age = report.age(SystemTime::now());
            (age, user.filter(|name| !daemon_has(name, patience)))
        }
        // The live file answers without the daemon.
        Err(error) => {
            let Ok(Some(snapshot)) = files::read(paths::live_snapshot()) else {
                return Err(error);
            };
            let checked = live::read_note().and_then(|note| note.state.checked());
            let age = checked.and_then(|checked| checked.wall.elapsed().ok());
            let is_missing = |&name: &&[u8]| !snapshot.has(&AccountKey::User(name.into()));
            (age, user.filter(is_missing))
        }
    };
    if let Some(limit) = args.max_age {
        let age = age.context("the data's age is unknown; `nsswarm status` says why")?;
        if age > limit {
            let seconds = age.as_secs();
            bail!("the data is {seconds} s old, past --max-age; `nsswarm status` says why");
        }
    }
    if let Some(name) = missing_user.map(printable) {
        bail!("user {name} does not resolve; check the name, and `nsswarm status`");
    }
    Ok(())
}

fn daemon_has(user: &[u8], patience: Duration) -> bool {
    let lookup = Request::Lookup {
        table: Table::Users,
        key: Key::Name(user),
        room: u32::MAX,
    };
    matches!(client::ask(lookup, patience), Ok((Reply::Done, _)))
}

/// A Prolog waits for every job's user, local ones too. NSS is not asked, since another service may
/// hang.
fn is_local(name: &[u8]) -> bool {
    let passwd = std::fs::read("/etc/passwd").unwrap_or_default();
    let start = [name, b":"].concat();
    let mut lines = passwd.split(|&byte| byte == b'\n');
    lines.any(|line| line.starts_with(&start))
}
