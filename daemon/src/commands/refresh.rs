//! `nsswarm refresh`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;
use std::time::Duration;

use nsswarm_admin::client;
use nsswarm_proto::message::Request;

/// The daemon's own deadlines end a fetch long before this.
const PATIENCE: Duration = Duration::from_hours(1);

/// Fetch the whole directory now, or one user
///
/// Exits 0 once the result is published or found unchanged, else 1 with the cause. A user whom the source no longer has is
/// removed, and that exits 1 too.
#[derive(clap::Args)]
pub struct Args {
    /// Accept a directory that has shrunk or changed in bulk, or a bundle older than the one held; with --user, only for that user
    #[arg(long)]
    force: bool,
    /// Fetch only this user, with their groups
    #[arg(long, value_name = "NAME")]
    user: Option<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    // A frozen daemon is noticed here, in seconds.
    client::report_once_started()?;
    client::ask(
        Request::Refresh {
            force: args.force,
            user: args.user.as_deref().map(OsStrExt::as_bytes),
        },
        PATIENCE,
    )?;
    Ok(ExitCode::SUCCESS)
}
