//! `nsswarm run`.

use std::io;
use std::path::Path;
use std::process::ExitCode;

/// Run the daemon, in the foreground
///
/// SIGHUP reloads the configuration, and keeps the old one if the new one is bad. Lookups go on after the daemon stops.
#[derive(clap::Args)]
pub struct Args {
    /// Also log each new snapshot
    #[arg(long)]
    verbose: bool,
}

pub fn run(args: Args, config_path: &Path) -> anyhow::Result<ExitCode> {
    use tracing_subscriber::filter::{LevelFilter, Targets};
    use tracing_subscriber::prelude::*;

    let ours = Targets::new().with_target(
        "nsswarm",
        if args.verbose {
            LevelFilter::DEBUG
        } else {
            LevelFilter::INFO
        },
    );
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
    crate::daemon::run(config_path).map(|()| ExitCode::SUCCESS)
}
