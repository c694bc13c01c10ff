//! `nsswarm refresh` and `nsswarm reload`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use nsswarm_admin::client;
use nsswarm_proto::message::Request;

/// Fetch the whole directory now, or one user
///
/// Exits 0 once the result is published or found unchanged, else 1 with the cause. A user whom the
/// source no longer has is removed, and that exits 1 too.
#[derive(clap::Args)]
pub(super) struct Refresh {
    /// Accept a directory that has shrunk or changed in bulk, or a bundle older than the one held;
    /// with --user or --source, only for that one
    #[arg(long)]
    force: bool,
    /// Fetch only this user, with their groups
    #[arg(long, value_name = "NAME")]
    user: Option<OsString>,
    /// Fetch only this one of several sources
    #[arg(long, value_name = "NAME", conflicts_with = "user")]
    source: Option<String>,
}

/// Have the daemon read its configuration again
///
/// Exits 0 once the new configuration is in force, or 1 with the cause if it was refused. The old
/// one then stays.
#[derive(clap::Args)]
pub(super) struct Reload {}

pub(super) fn refresh(
    Refresh {
        force,
        user,
        source,
    }: Refresh,
) -> anyhow::Result<()> {
    let user = user.as_deref().map(OsStrExt::as_bytes);
    let request = match &source {
        Some(source) => Request::RefreshSource { force, source },
        None => Request::Refresh { force, user },
    };
    // The daemon's own deadlines end a fetch long before this.
    send(request, Duration::from_hours(1))
}

pub(super) fn reload() -> anyhow::Result<()> {
    // The daemon builds its tables anew, which takes seconds at the largest sites.
    send(Request::Reload, Duration::from_mins(1))?;
    if client::report()?.pinned.is_some() {
        say!("An edition is pinned, so changes under [accounts] wait for `nsswarm unpin`.");
    }
    Ok(())
}

fn send(request: Request, patience: Duration) -> anyhow::Result<()> {
    // A frozen daemon is noticed here, in seconds.
    client::report_once_started()?;
    client::ask(request, patience)?;
    Ok(())
}
