//! `nsswarm reload`.

use std::process::ExitCode;
use std::time::Duration;

use nsswarm_admin::client;
use nsswarm_proto::message::Request;

/// The daemon builds its tables anew, which takes seconds at the largest sites.
const PATIENCE: Duration = Duration::from_mins(1);

/// Have the daemon read its configuration again
///
/// Exits 0 once the new configuration is in force, or 1 with the cause if it was refused. The old one then stays.
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<ExitCode> {
    client::report_once_started()?;
    client::ask(Request::Reload, PATIENCE)?;
    Ok(ExitCode::SUCCESS)
}
