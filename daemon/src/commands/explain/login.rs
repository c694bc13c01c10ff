//! The verdict on one user's login, with every reason for it.

use nsswarm_core::access::{Host, Judge, Policy};
use nsswarm_core::{BlockReport, Edition};
use nsswarm_host::access;
use nsswarm_proto::Table;
use nsswarm_proto::login::{self, Refusal, Verdict};
use serde::Serialize;

use crate::node::LiveNote;

#[derive(Serialize)]
pub(super) struct Login {
    pub admitted: bool,
    pub host: String,
    pub service: String,
    /// The reasons as one line.
    pub reason: String,
    /// Every cause of a refusal, or every rule that admits the user.
    pub reasons: Vec<String>,
}

pub(super) struct Question<'a> {
    pub user: &'a [u8],
    /// `None` is this node.
    pub host: Option<&'a str>,
    pub service: &'a str,
}

/// `None` if the user is neither served nor blocked. Only root has the `note`.
pub(super) fn explain(
    question: &Question,
    edition: &Edition,
    note: Option<&LiveNote>,
) -> anyhow::Result<Option<Login>> {
    let own_host = note.map_or_else(nsswarm_host::own_names::find, |note| note.host.clone());
    let other_host = question
        .host
        .filter(|name| !own_host.is_also(name))
        .map(Host::named);
    let (mut causes, mut grounds) = (Vec::new(), Vec::new());
    let user = edition.snapshot.named(Table::Users, question.user);
    if let Some(note) = note {
        causes = blocks(question.user, edition, note, other_host.is_some());
        let policy = Policy {
            own: other_host.is_none().then_some(&note.access),
            host: other_host.as_ref().or(Some(&own_host)),
        };
        let (service, now) = (question.service.as_bytes(), access::now());
        if let Some((judge, user)) = Judge::new(edition, policy).zip(user) {
            let refusals = judge.refusals(user, login::Login { service, now });
            causes.extend(refusals.iter().map(ToString::to_string));
            grounds = judge.grounds(user, service);
        }
    } else if other_host.is_some() {
        anyhow::bail!("only root may ask about another host; use sudo");
    }
    // The module's own verdict has the last word on this node. It also knows the data's age.
    if other_host.is_none()
        && let Verdict::Refused(refusal) =
            access::verdict(question.user, question.service.as_bytes())
    {
        let of_all = access::refusal_of_all().ok().flatten();
        causes.extend(
            of_all
                .or(causes.is_empty().then_some(refusal))
                .map(|it| it.reason().into()),
        );
    }
    if user.is_none() && causes.is_empty() {
        return Ok(None);
    }
    let admitted = causes.is_empty();
    let mut reasons = if admitted { grounds } else { causes };
    if reasons.is_empty() {
        reasons.push("no rule or flag bars the user".into());
    }
    Ok(Some(Login {
        admitted,
        host: other_host.unwrap_or(own_host).names.swap_remove(0),
        service: question.service.into(),
        reason: reasons.join("; "),
        reasons,
    }))
}

/// The blocks on a user, in words. On another host only those of a head count.
fn blocks(user: &[u8], edition: &Edition, note: &LiveNote, is_other_host: bool) -> Vec<String> {
    let (state, snapshot) = (&note.state, Some(&*edition.snapshot));
    let mut own = state.blocks.clone();
    own.merge(&crate::offline_blocks::read(
        nsswarm_core::paths::live_folder(),
    ));
    let mut sets = vec![(&state.head_blocks, true)];
    if !is_other_host || state.signed.is_some() {
        sets.push((&own, false));
    }
    let mut causes = Vec::new();
    for (blocks, by_head) in sets {
        for block in blocks.on(user, snapshot) {
            let circumstances = BlockReport::new(block, by_head, snapshot, &[]).circumstances();
            let place = if by_head { " there" } else { "" };
            let reason = Refusal::Blocked.reason();
            causes.push(format!(
                "{reason} {circumstances}; `nsswarm unblock`{place} lifts that"
            ));
        }
    }
    causes
}
