//! `nsswarm ticket`.

use std::io;
use std::path::Path;
use std::process::ExitCode;

use nsswarm_source::net::kerberos::helper;

/// Hand the daemon a Kerberos ticket to one LDAP server
///
/// nsswarm-ticket.socket runs this as root, with the daemon's connection as its input and output.
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args, config_path: &Path) -> anyhow::Result<ExitCode> {
    helper::answer(config_path, io::stdin().lock(), io::stdout().lock())?;
    Ok(ExitCode::SUCCESS)
}
