//! `nsswarm run`, `nsswarm ticket` and `nsswarm install-files`, which systemd starts.

use std::io;
use std::path::Path;

use nsswarm_host::root_files::{RootFile, socket};
use nsswarm_source::net::kerberos::helper;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// Run the daemon, in the foreground
///
/// SIGHUP reloads the configuration, and keeps the old one if the new one is bad. Lookups go on
/// after the daemon stops.
#[derive(clap::Args)]
pub(super) struct Run {
    /// Also log each new snapshot
    #[arg(long)]
    verbose: bool,
}

pub(super) fn run(args: Run, config_path: &Path) -> anyhow::Result<()> {
    let level = match args.verbose {
        true => LevelFilter::DEBUG,
        false => LevelFilter::INFO,
    };
    let ours = Targets::new().with_target("nsswarm", level);
    // A log that cannot be written must not stop the daemon.
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let lines = if std::env::var_os("JOURNAL_STREAM").is_some() {
        lines.without_time().boxed()
    } else {
        lines.boxed()
    };
    tracing_subscriber::registry().with(lines).with(ours).init();
    crate::daemon::run(config_path)
}

/// Hand the daemon a Kerberos ticket to one LDAP server
///
/// nsswarm-ticket.socket runs this as root, with the daemon's connection as its input and output.
#[derive(clap::Args)]
pub(super) struct Ticket {}

pub(super) fn ticket(config_path: &Path) -> anyhow::Result<()> {
    helper::answer(config_path, io::stdin().lock(), io::stdout().lock())?;
    Ok(())
}

/// Install the daemon's sudo rules or subordinate ids
///
/// nsswarm-install.socket runs this as root, with the daemon's connection as its input and output.
#[derive(clap::Args)]
pub(super) struct InstallFiles {
    /// Take away all that was installed. The package passes this before a downgrade
    #[arg(long)]
    remove: bool,
}

pub(super) fn install_files(args: InstallFiles, config_path: &Path) -> anyhow::Result<()> {
    if args.remove {
        return RootFile::ALL.into_iter().try_for_each(RootFile::remove);
    }
    socket::answer(config_path, io::stdin().lock(), io::stdout().lock())?;
    Ok(())
}
