//! `nsswarm pin` and `unpin`.

use std::collections::BTreeSet;
use std::time::Duration;

use nsswarm_admin::client;
use nsswarm_core::access::{Judge, Policy};
use nsswarm_core::text::printable;
use nsswarm_core::{Report, Role};
use nsswarm_host::access;
use nsswarm_proto::Table;
use nsswarm_proto::login::{Login, SSHD};
use nsswarm_proto::message::Request;

use super::NOTHING_TO_CHANGE;
use crate::outputs::live;

/// The command waits its turn behind a build.
const PATIENCE: Duration = Duration::from_mins(5);

/// Serve the names of an earlier edition until `unpin`; on a head, so does the fleet
///
/// Logins and SSH keys go on following the directory, so nobody whom it has deleted or barred gets
/// in. Logins that were granted since that edition are taken back.
#[derive(clap::Args)]
pub(super) struct Pin {
    /// An id from `nsswarm history`, or its beginning
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    id: String,
    /// Serve that edition's logins and SSH keys too, and name who regains access; blocks stay
    #[arg(long)]
    logins: bool,
}

/// Serve the latest edition again
#[derive(clap::Args)]
pub(super) struct Unpin {}

pub(super) fn pin(args: Pin) -> anyhow::Result<()> {
    let id = args.id.trim().to_ascii_lowercase();
    let role = client::report_once_started()?.role;
    let admitted_before = admitted(role);
    let (before, after) = carry_out(Request::Pin {
        id: &id,
        logins: args.logins,
    })?;
    let id = after.pinned.as_deref().unwrap_or(&id);
    let reach = reach(&after);
    if (&before.pinned, before.pinned_logins) == (&after.pinned, after.pinned_logins) {
        say!("{NOTHING_TO_CHANGE}: edition {id:.12} is pinned already.");
    } else if args.logins {
        say!(
            "Pinned edition {id:.12} {reach}. No change in the directory is served until `nsswarm unpin`, not even the end of a login."
        );
    } else {
        say!(
            "Pinned edition {id:.12} {reach}. Names stay as they were until `nsswarm unpin`, and logins follow the directory."
        );
    }
    let admitted = admitted(role);
    let returned = BTreeSet::from_iter(
        admitted
            .difference(&admitted_before)
            .map(|(name, _)| printable(name)),
    );
    if !returned.is_empty() {
        let names = Vec::from_iter(returned).join(", ");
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

/// Who may log in by SSH: on this node, and on a head in the fleet and by each of its rules too.
fn admitted(role: Role) -> BTreeSet<(Vec<u8>, String)> {
    let mut admitted = BTreeSet::new();
    let Ok((edition, note)) = live::read_served() else {
        return admitted;
    };
    let here = Policy {
        own: Some(&note.access),
        host: Some(&note.host),
    };
    let mut policies = vec![("this node", here)];
    if role == Role::Head {
        policies.push(("the fleet", Policy::default()));
    }
    let blocks = note.state.all_blocks();
    let blocked = BTreeSet::from_iter(
        blocks
            .iter()
            .flat_map(|it| it.names(Some(&edition.snapshot))),
    );
    let login = Login {
        service: SSHD.as_bytes(),
        now: access::now(),
    };
    for (place, policy) in policies {
        let Some(judge) = Judge::new(&edition, policy) else {
            continue;
        };
        for user in edition.snapshot.records(Table::Users) {
            if !blocked.contains(user.name()) && judge.refusals(user, login).is_empty() {
                let places = judge.rules_naming(user).into_iter().chain([place.into()]);
                let places = places.chain(judge.hbac_rules_naming(user));
                admitted.extend(places.map(|place| (user.name().to_vec(), place)));
            }
        }
    }
    admitted
}

/// The daemon's reports from before the command and after it.
pub(super) fn carry_out(request: Request) -> anyhow::Result<(Report, Report)> {
    let before = client::report_once_started()?;
    client::ask(request, PATIENCE)?;
    Ok((before, client::report()?))
}

pub(super) fn reach(report: &Report) -> &'static str {
    match report.role {
        Role::Head => "here and on this head's nodes",
        Role::Node | Role::Direct => "on this node alone",
    }
}
