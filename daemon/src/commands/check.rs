//! `nsswarm check`.

use std::path::Path;
use std::process::ExitCode;

use crate::refresh::Setup;

/// Validate the configuration, and read the secrets and keys that it names
///
/// It contacts no server; `nsswarm doctor` does.
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args, config_path: &Path) -> anyhow::Result<ExitCode> {
    let warnings = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(std::io::stderr);
    warnings.without_time().with_target(false).init();
    Setup::load(config_path)?;
    say!("{} is valid", config_path.display());
    Ok(ExitCode::SUCCESS)
}
