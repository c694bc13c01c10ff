//! `nsswarm pin`, `unpin`, `block` and `unblock`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use nsswarm_admin::client;
use nsswarm_core::text::printable;
use nsswarm_core::{Report, Role};
use nsswarm_host::{access, wiring};
use nsswarm_proto::message::Request;

use super::NOTHING_TO_CHANGE;

/// The command waits its turn behind a build.
const PATIENCE: Duration = Duration::from_mins(5);
/// `pin` names this many of the users whom it lets in again.
const MOST_NAMED: usize = 20;

/// Serve an earlier edition until `unpin`; on a head, so does the fleet
///
/// Accounts that were removed or barred since then come back, so `block` those first. Blocks, the
/// lists of [access] and passwords stay as they are now.
#[derive(clap::Args)]
pub(super) struct Pin {
    /// An id from `nsswarm history`, or its beginning
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    id: String,
}

/// Serve the latest edition again
#[derive(clap::Args)]
pub(super) struct Unpin {}

/// Refuse one user's logins and SSH keys now; on a head, on the whole fleet
///
/// It needs no directory. The user still resolves, so their files keep their owner's name. Sessions
/// and jobs that have begun go on.
#[derive(clap::Args)]
pub(super) struct Block {
    user: OsString,
}

/// Lift a block that was set on this node
#[derive(clap::Args)]
pub(super) struct Unblock {
    user: OsString,
}

pub(super) fn pin(args: Pin) -> anyhow::Result<()> {
    let id = args.id.trim().to_ascii_lowercase();
    client::report_once_started()?;
    let admitted_before = access::admitted(&client::snapshot()?);
    let (before, after) = carry_out(Request::Pin { id: &id })?;
    let id = after.pinned.as_deref().unwrap_or(&id);
    if before.pinned == after.pinned {
        say!("{NOTHING_TO_CHANGE}: edition {id:.12} is pinned already.");
    } else {
        say!(
            "Pinned edition {id:.12} {}. No change in the directory is served until `nsswarm unpin`.",
            reach(&after)
        );
    }
    let admitted = access::admitted(&client::snapshot()?);
    let returned = Vec::from_iter(admitted.difference(&admitted_before).map(printable));
    if !returned.is_empty() {
        let mut names = returned[..returned.len().min(MOST_NAMED)].join(", ");
        if returned.len() > MOST_NAMED {
            names += &format!(" and {} more", returned.len() - MOST_NAMED);
        }
        say!(
            "These users may log in again: {names}. Run `nsswarm block` for any who must stay out."
        );
    }
    Ok(())
}

pub(super) fn unpin() -> anyhow::Result<()> {
    let (before, after) = carry_out(Request::Unpin)?;
    if before.pinned.is_none() {
        say!("{NOTHING_TO_CHANGE}: no edition is pinned on this node.");
    } else {
        say!("The latest edition is served again {}.", reach(&after));
    }
    Ok(())
}

pub(super) fn block(args: Block) -> anyhow::Result<()> {
    let user = args.user.as_bytes();
    let (before, after) = carry_out(Request::Block { user })?;
    let user = printable(user);
    if before.blocked == after.blocked {
        say!("{NOTHING_TO_CHANGE}: {user} is blocked already.");
    } else {
        say!("Blocked {user} {}.", reach(&after));
    }
    if !wiring::has_pam_module() {
        say!(
            "This node's PAM stacks lack pam_warm.so, which enforces a block; `nsswarm enable` places it."
        );
    }
    Ok(())
}

pub(super) fn unblock(args: Unblock) -> anyhow::Result<()> {
    let user = args.user.as_bytes();
    let (before, after) = carry_out(Request::Unblock { user })?;
    if before.blocked == after.blocked {
        say!("{NOTHING_TO_CHANGE}: {} is not blocked.", printable(user));
    } else {
        say!("Unblocked {} {}.", printable(user), reach(&after));
    }
    Ok(())
}

/// The daemon's reports from before the command and after it.
fn carry_out(request: Request) -> anyhow::Result<(Report, Report)> {
    let before = client::report_once_started()?;
    client::ask(request, PATIENCE)?;
    Ok((before, client::report()?))
}

fn reach(report: &Report) -> &'static str {
    match report.role {
        Role::Head => "here and on this head's nodes",
        Role::Node | Role::Direct => "on this node alone",
    }
}
