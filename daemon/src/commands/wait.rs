//! `nsswarm wait`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, bail, ensure};
use nix::net::if_::InterfaceFlags;
use nsswarm_admin::client;
use nsswarm_core::account_key::AccountKey;
use nsswarm_core::paths;
use nsswarm_core::report::Health;
use nsswarm_host::files;
use nsswarm_proto::message::{Reply, Request};
use nsswarm_proto::{Key, Table};

use crate::outputs::live;

/// Wait until lookups can be answered
///
/// Exits 0 then, or 1 with what was still missing at the timeout. It may start before the daemon.
#[derive(clap::Args)]
pub struct Args {
    /// How long to wait, or "never" to wait without end
    #[arg(long, default_value = "30s", value_name = "DURATION", value_parser = timeout)]
    timeout: Timeout,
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

#[derive(Clone, Copy)]
struct Timeout(Option<Duration>);

fn timeout(text: &str) -> Result<Timeout, humantime::DurationError> {
    (text != "never")
        .then(|| humantime::parse_duration(text))
        .transpose()
        .map(Timeout)
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let began = Instant::now();
    loop {
        let left = || {
            args.timeout
                .0
                .map_or(Duration::MAX, |limit| limit.saturating_sub(began.elapsed()))
        };
        let patience = left().clamp(Duration::from_millis(200), Duration::from_secs(1));
        let Err(missing) = conditions(&args, patience) else {
            return Ok(ExitCode::SUCCESS);
        };
        if left().is_zero() {
            return Err(missing.context(format!(
                "not ready after {}",
                humantime::format_duration(args.timeout.0.unwrap_or_default())
            )));
        }
        // Asking for a user may reach the directory, so the pace slows with time.
        let pause = (began.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_secs(1));
        std::thread::sleep(pause.min(left()));
    }
}

fn conditions(args: &Args, patience: Duration) -> anyhow::Result<()> {
    if let Some(name) = &args.interface {
        let mut interfaces =
            nix::ifaddrs::getifaddrs().context("cannot list the network interfaces")?;
        let found = interfaces
            .find(|found| found.interface_name == *name)
            .with_context(|| format!("there is no interface {name}"))?;
        ensure!(
            found
                .flags
                .contains(InterfaceFlags::IFF_UP | InterfaceFlags::IFF_RUNNING),
            "interface {name} is not up"
        );
    }
    let user = args
        .user
        .as_deref()
        .map(OsStrExt::as_bytes)
        .filter(|name| !is_local(name));
    let (age, has_user) = match client::report_within(patience) {
        Ok(report) if report.health == Health::NoData => {
            bail!(
                "the daemon has no data: {}",
                report
                    .last_error
                    .as_deref()
                    .unwrap_or("its first fetch is under way")
            )
        }
        Ok(report) => {
            let lookup = |name| Request::Lookup {
                table: Table::Users,
                key: Key::Name(name),
                room: u32::MAX,
            };
            (
                report.age(SystemTime::now()),
                user.map(|name| {
                    matches!(client::ask(lookup(name), patience), Ok((Reply::Done, _)))
                }),
            )
        }
        // The live file answers without the daemon.
        Err(error) => {
            let snapshot = files::read(paths::live_snapshot())
                .ok()
                .flatten()
                .ok_or(error)?;
            let checked = live::read_note().and_then(|note| note.state.checked());
            let age = checked.and_then(|checked| checked.wall.elapsed().ok());
            (
                age,
                user.map(|name| snapshot.has(&AccountKey::User(name.into()))),
            )
        }
    };
    if let Some(limit) = args.max_age {
        let age = age.context("the data's age is unknown; `nsswarm status` says why")?;
        ensure!(
            age <= limit,
            "the data is {} s old, past --max-age; `nsswarm status` says why",
            age.as_secs()
        );
    }
    if let (Some(name), Some(false)) = (user, has_user) {
        bail!(
            "user {} does not resolve; check the name, and `nsswarm status`",
            nsswarm_core::text::printable(name)
        );
    }
    Ok(())
}

/// A Prolog waits for every job's user, local ones too. NSS is not asked, since another service may hang.
fn is_local(name: &[u8]) -> bool {
    let passwd = std::fs::read("/etc/passwd").unwrap_or_default();
    passwd.split(|&byte| byte == b'\n').any(|line| {
        line.strip_prefix(name)
            .is_some_and(|rest| rest.starts_with(b":"))
    })
}
