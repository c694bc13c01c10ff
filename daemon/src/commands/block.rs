//! `nsswarm block`, `unblock` and `blocked`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, bail, ensure};
use nix::errno::Errno;
use nix::unistd::AccessFlags;
use nsswarm_admin::client;
use nsswarm_core::text::printable;
use nsswarm_core::{Block as OneBlock, Payload, Report, Role, milliseconds, paths};
use nsswarm_host::{local_accounts, wiring};
use nsswarm_proto::login::{Refusal, Verdict};
use nsswarm_proto::message::Request;
use nsswarm_proto::{Key, Table};
use nsswarm_reader::login;

use super::pin::{carry_out, reach};
use super::{NOTHING_TO_CHANGE, complain};
use crate::daemon::read_start;
use crate::node::Live;
use crate::offline_blocks;
use crate::outputs::{live, root_files};
use crate::store::{State, Store};

const LONGEST_REASON: usize = 200;

/// Refuse these people's logins and SSH keys now; on a head, on the whole fleet
///
/// It needs no directory and no daemon. A block holds through a rename and a deletion. The user
/// still resolves, so their files keep their owner's name. Sessions and jobs that have begun go on.
#[derive(clap::Args)]
pub(super) struct Block {
    #[arg(required = true, value_name = "USER")]
    users: Vec<OsString>,
    /// Why, for `status` and `explain`; only root can read it
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

/// Lift the blocks that were set on this node; on a head, those of any head
#[derive(clap::Args)]
pub(super) struct Unblock {
    #[arg(required = true, value_name = "USER")]
    users: Vec<OsString>,
}

/// Exit 0 if the user is blocked on this node, 1 if not, and 2 if that cannot be told
///
/// It is for scripts such as Slurm's prolog, needs no daemon, and prints nothing. Only root can ask.
#[derive(clap::Args)]
pub(super) struct Blocked {
    /// A name or a uid
    user: OsString,
}

pub(super) fn block(args: Block) -> anyhow::Result<()> {
    let reason = args.reason.as_deref().unwrap_or_default().trim();
    ensure!(
        reason.len() <= LONGEST_REASON,
        "the reason is over the limit of {LONGEST_REASON} bytes; shorten it"
    );
    ensure!(
        nix::unistd::access(paths::live_folder(), AccessFlags::W_OK) != Err(Errno::EACCES),
        "only root and the daemon's own user may block; use sudo"
    );
    let has_daemon = client::report_once_started().is_ok();
    let result = for_each(&args.users, |user| {
        match has_daemon {
            true => block_by_daemon(user, reason)?,
            false => block_offline(user, reason)?,
        }
        let uid = client::snapshot()
            .ok()
            .and_then(|data| Some(data.named(Table::Users, user)?.id()));
        let locals = local_accounts::read(local_accounts::PASSWD);
        if let Some((twin, _)) = locals.iter().find(|(_, own)| Some(*own) == uid) {
            let twin = printable(twin);
            bail!(
                "{twin} has the same uid in /etc/passwd, and a block cannot refuse a local account on this node; remove that line"
            );
        }
        Ok(())
    });
    if !wiring::has_pam_module() {
        say!(
            "This node's PAM stacks lack pam_warm.so, which enforces a block; `nsswarm enable` places it."
        );
    }
    result
}

fn block_by_daemon(user: &[u8], reason: &str) -> anyhow::Result<()> {
    let (before, after) = carry_out(Request::Block { user, reason })?;
    let user = printable(user);
    if before.blocks == after.blocks {
        say!("{NOTHING_TO_CHANGE}: {user} is blocked already.");
    } else {
        say!("Blocked {user} {}.", reach(&after));
    }
    Ok(())
}

fn block_offline(name: &[u8], reason: &str) -> anyhow::Result<()> {
    let shown = printable(name);
    let (snapshot, state) = last_served();
    let user = snapshot
        .as_ref()
        .and_then(|data| data.named(Table::Users, name));
    let user = user.with_context(|| {
        format!("no user {shown} is served, and a local account cannot be blocked; check the name, or start the daemon")
    })?;
    let block = OneBlock::new(
        user.name(),
        Some(user.id()),
        milliseconds(SystemTime::now()),
        reason,
    );
    let mut blocks = state.all_blocks();
    offline_blocks::add(block, state.blocks, snapshot.as_deref())
        .context("no daemon answers, and")?;
    blocks.merge(&offline_blocks::read(paths::live_folder()));
    root_files::block_offline(blocks).context("logins are blocked, but")?;
    // A daemon that has started meanwhile may have written the access files without it.
    if client::report().is_ok() {
        return block_by_daemon(name, reason);
    }
    say!("Blocked {shown} on this node. No daemon answers; the next one takes the block over.");
    ensure!(
        state.signed.is_none(),
        "the block reaches this head's nodes only once its daemon runs; start it, or run this on the nodes too"
    );
    Ok(())
}

/// The snapshot and the state that the last daemon has left: under /run, or after a reboot in the
/// store.
fn last_served() -> (Option<Arc<Payload>>, State) {
    if let (Ok(snapshot), Some(note)) = (client::snapshot(), live::read_note()) {
        return (Some(Arc::new(snapshot)), note.state);
    }
    let start = read_start(&mut Store::on_disk(), Live::default(), false);
    (
        start.served().map(|edition| edition.snapshot),
        start.state().clone(),
    )
}

pub(super) fn unblock(args: Unblock) -> anyhow::Result<()> {
    for_each(&args.users, |user| {
        let (before, after) = carry_out(Request::Unblock { user })?;
        say!("{}", unblocked(&printable(user), &before, &after));
        Ok(())
    })
}

fn unblocked(user: &str, before: &Report, after: &Report) -> String {
    match after.role {
        _ if before.blocks != after.blocks => format!("Unblocked {user} {}.", reach(after)),
        Role::Head => format!(
            "{NOTHING_TO_CHANGE}: {user} is not blocked here. Nodes that have such a block from another head lift it."
        ),
        Role::Node | Role::Direct => format!("{NOTHING_TO_CHANGE}: {user} is not blocked."),
    }
}

/// One user's failure must not leave the others as they were. The last one is the result.
fn for_each(users: &[OsString], act: impl Fn(&[u8]) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let mut result = Ok(());
    for user in users {
        if let Err(error) = act(user.as_bytes())
            && let Err(earlier) = std::mem::replace(&mut result, Err(error))
        {
            complain(&format!("{earlier:#}"));
        }
    }
    result
}

pub(super) fn blocked(args: Blocked) -> ExitCode {
    let uid = args.user.to_str().and_then(|text| text.parse().ok());
    let user = uid.map_or(Key::Name(args.user.as_bytes()), Key::Id);
    match login::verdict(user, b"") {
        Verdict::Refused(Refusal::Blocked) => ExitCode::SUCCESS,
        Verdict::Refused(refusal @ (Refusal::Withheld | Refusal::NoData)) => {
            complain(refusal.reason());
            ExitCode::from(2)
        }
        Verdict::Refused(_) | Verdict::Admitted | Verdict::Unknown => ExitCode::FAILURE,
    }
}
