//! What one host has served and confirmed, and the checks that none of it is undone.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use nsswarm_core::access::{AccessFile, Policy};
use nsswarm_core::{Blocks, Edition, EditionId, Revision, Sidecar, SourceId, pin};
use nsswarm_proto::{Section, Table};

use super::directory::{self, Directory, EditNumber, SOURCES, USERS};
use crate::node::View;

pub(super) type Verdict = Result<(), String>;

#[derive(Default)]
pub(super) struct Oracle {
    /// By `SourceId`.
    pub sources: [SourceOracle; SOURCES],
    /// The blocks and the pin that commands have confirmed.
    pub blocks: BTreeSet<u8>,
    pub pin: Option<EditionId>,
    /// The blocks that have come from a head.
    pub head_blocks: BTreeSet<u8>,

    /// Whether anything was served that the store has not confirmed.
    pub has_unsaved_news: bool,
}

/// What the host has served of one directory.
#[derive(Default)]
pub(super) struct SourceOracle {
    /// For each user, the last edit or deletion that was served, and whether they existed then.
    seen: BTreeMap<u8, (EditNumber, bool)>,
    /// Edits up to this one may be undone, since a disk lost them or failed to take them.
    pub excused: EditNumber,
    /// The state of the directory that the host has last read whole.
    pub heard: EditNumber,
    /// The revision of the bundle that was served last.
    revision: Option<Revision>,
}

/// The edit whose SSH key a user has in an edition, if they have one. A user whom the guard holds,
/// or who is only in a pinned edition, has none.
fn edit_of(name: &str, edition: &Edition) -> Result<Option<EditNumber>, String> {
    let keys = edition.sidecar(Sidecar::SshKeys).unwrap();
    let Some(key) = keys.named(Section::SshKeys, name.as_bytes()) else {
        return Ok(None);
    };
    if edition
        .snapshot
        .named(Table::Users, name.as_bytes())
        .is_none()
    {
        return Err(format!("{name} has a key and no account"));
    }
    let comment = str::from_utf8(key.extra())
        .unwrap()
        .split_whitespace()
        .last();
    Ok(Some(comment.unwrap().parse().unwrap()))
}

fn is_blocked(user: u8, blocks: &Blocks) -> bool {
    !blocks.on(directory::name(user).as_bytes(), None).is_empty()
}

/// The edition that lookups see, unless it lags behind the one that the node means to serve.
fn served_if_latest(view: &View) -> Option<&Edition> {
    let served = &view.served;
    served.edition.as_ref().filter(|_| served.is_latest)
}

fn is_pinned(view: &View) -> bool {
    let bundle = view.state.bundle.as_ref();
    view.state.pin.is_some() || bundle.is_some_and(|bundle| bundle.info.pinned.is_some())
}

impl SourceOracle {
    /// Promises 9 and 10: no user goes back to an older edit, and no deleted one comes back.
    pub(super) fn check_accounts(&mut self, view: &View, directory: &Directory) -> Verdict {
        let Some(edition) = served_if_latest(view) else {
            return Ok(());
        };
        let bundle = view.state.bundle.as_ref().map(|bundle| &bundle.info);
        if let Some(bundle) = bundle {
            self.note_revision(&bundle.revision, directory);
        }
        if is_pinned(view) {
            return Ok(());
        }
        let edits = (0..USERS).map(|user| edit_of(&directory.name(user), edition));
        let edits: Vec<_> = edits.collect::<Result<_, _>>()?;
        // A head that has lost its replicas goes on without a directory that fails.
        if edits.iter().all(Option::is_none) && directory.source != SourceId::FIRST {
            return Ok(());
        }
        for (user, &edit) in (0..).zip(&edits) {
            let (seen, existed) = self.seen.get(&user).copied().unwrap_or((0, false));
            let now = match edit {
                Some(edited) => Some((edited, true)),
                // The edition may be from before the user was made.
                None if seen <= self.excused && edits.iter().all(|&it| it < Some(seen)) => None,
                None if existed => directory
                    .deletion(user, seen)
                    .map(|(number, _)| (number, false)),
                None => Some((seen, false)),
            };
            match now {
                Some(now) if now.0 >= seen => {
                    self.seen.insert(user, now);
                }
                _ if seen <= self.excused => {
                    self.seen.remove(&user);
                }
                _ => {
                    return Err(format!(
                        "{} went back from edit {seen} to {now:?}",
                        directory.name(user)
                    ));
                }
            }
        }
        Ok(())
    }

    /// Promise 11: whoever may log in has the key of an edit that let them, and this host has
    /// neither served nor heard of a later one. That holds under a hold and a pin too.
    pub(super) fn check_logins(&self, view: &View, directory: &Directory) -> Verdict {
        let Some(edition) = served_if_latest(view) else {
            return Ok(());
        };
        let follows_pinned_logins = view
            .state
            .bundle
            .as_ref()
            .is_some_and(|it| it.info.pinned.is_some())
            && view.latest.as_ref().is_some_and(pin::has_logins);
        if (is_pinned(view) && pin::has_logins(edition)) || follows_pinned_logins {
            return Ok(());
        }
        let bars = AccessFile::compile(edition, Policy::default());
        for user in 0..USERS {
            let name = directory.name(user);
            let is_served = edition
                .snapshot
                .named(Table::Users, name.as_bytes())
                .is_some();
            if !is_served || bars.refusal(name.as_bytes(), 0).is_some() {
                continue;
            }
            let edit = edit_of(&directory.name(user), edition)?;
            let Some(edit) = edit.filter(|&edit| directory.login(user, edit) == Some(edit)) else {
                return Err(format!(
                    "{name} gets in, though deleted or disabled by edit {edit:?}"
                ));
            };
            let seen = self.seen.get(&user).map_or(0, |&(seen, _)| seen);
            let since = edit.max(self.excused);
            let is_excused = directory.login(user, since) != Some(edit);
            for known in [seen, self.heard] {
                if known > since && !is_excused && directory.login(user, known) != Some(edit) {
                    return Err(format!(
                        "{name} gets in by edit {edit}, which {known} has withdrawn"
                    ));
                }
            }
        }
        Ok(())
    }

    /// Another head must have all up to the sync position of the last. What a miss brought beyond
    /// that, and all where there is no position, rests on the signed time alone.
    fn note_revision(&mut self, revision: &Revision, directory: &Directory) {
        if let Some(last) = self.revision.replace(revision.clone())
            && last.line != revision.line
        {
            let key = ["edits", "second/edits"][directory.source.0];
            // A head that is ahead in one directory may be behind in the other.
            let is_ordered =
                last.order_by_position(revision).is_some() || last.position == revision.position;
            let position = last
                .position
                .get(key)
                .copied()
                .filter(|_| is_ordered && revision.position.contains_key(key));
            self.seen
                .retain(|_, (edit, _)| Some(*edit as u64) <= position);
        }
    }

    /// Promise 9: data is not called current while it holds a user deleted before `deadline`.
    pub(super) fn check_deletions(
        view: &View,
        directory: &Directory,
        deadline: SystemTime,
    ) -> Verdict {
        let Some(latest) = &view.latest else {
            return Ok(());
        };
        for user in 0..USERS {
            if let Some(edited) = edit_of(&directory.name(user), latest)?
                && let Some((number, time)) = directory.deletion(user, edited)
                && time < deadline
            {
                return Err(format!(
                    "{} is called current long after deletion {number}",
                    directory.name(user)
                ));
            }
        }
        Ok(())
    }
}

impl Oracle {
    /// A later directory never gets a name or a uid that the first has, or that its guard holds.
    pub(super) fn check_precedence(view: &View) -> Verdict {
        let Some(snapshot) = view.served.edition.as_ref().map(|it| &it.snapshot) else {
            return Ok(());
        };
        let uid_of = |name: &str| Some(snapshot.named(Table::Users, name.as_bytes())?.id());
        if uid_of("u0") != Some(5000) || uid_of("clash").is_some() {
            return Err("the second directory has taken the place of u0".into());
        }
        if uid_of("clash2").is_some() && uid_of("u10").is_some() {
            return Err("clash2 is served with the uid of u10".into());
        }
        Ok(())
    }

    /// A node keeps a block from any head, unless some head has `unblocked` the user.
    pub(super) fn check_head_blocks(&mut self, view: &View, unblocked: &BTreeSet<u8>) -> Verdict {
        let has = |user: &u8| is_blocked(*user, &view.state.head_blocks);
        if let Some(user) = self
            .head_blocks
            .difference(unblocked)
            .find(|user| !has(user))
        {
            return Err(format!(
                "a head's block of u{user} is lifted, though no head has unblocked"
            ));
        }
        self.head_blocks = (0..USERS).filter(has).collect();
        Ok(())
    }

    /// Promise 10: a confirmed block is in `blocks`.
    pub(super) fn check_blocks(&self, blocks: &Blocks, place: &str) -> Verdict {
        let is_lifted = |user: &&u8| !is_blocked(**user, blocks);
        match self.blocks.iter().find(is_lifted) {
            Some(user) => Err(format!("the block of u{user} is lifted {place}")),
            None => Ok(()),
        }
    }

    /// Promise 10: a confirmed pin stays, and whatever is pinned is what is served. `snapshots` has
    /// the id of the snapshot of each edition that was ever pinned.
    pub(super) fn check_pin(&self, view: &View, snapshots: &BTreeMap<String, String>) -> Verdict {
        if self.pin.is_some() && view.state.pin != self.pin && view.problem.is_none() {
            return Err("the pin is lost, and the node does not say so".into());
        }
        if let (Some(pin), Some(edition)) = (&view.state.pin, &view.served.edition)
            && view.served.is_latest
            && snapshots.get(pin.as_str()) != Some(&edition.snapshot.id.to_string())
        {
            return Err("another edition is served under the pinned one's id".into());
        }
        Ok(())
    }
}
