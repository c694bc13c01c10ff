//! What one host has served and confirmed, and the checks that none of it is undone.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use nsswarm_core::{Blocks, Edition, EditionId, Revision, Sidecar};
use nsswarm_proto::{Key, Section, Table};

use super::directory::{self, Directory, EditNumber, USERS};
use crate::node::View;

pub(super) type Verdict = Result<(), String>;

#[derive(Default)]
pub(super) struct Oracle {
    /// For each user, the last edit or deletion that was served, and whether they existed then.
    seen: BTreeMap<u8, (EditNumber, bool)>,
    /// Edits up to this one may be undone, since a disk lost them or failed to take them.
    pub excused: EditNumber,
    /// The blocks and the pin that commands have confirmed.
    pub blocks: BTreeSet<u8>,
    pub pin: Option<EditionId>,
    /// The revision of the bundle that was served last.
    revision: Option<Revision>,
    /// Whether anything was served that the store has not confirmed.
    pub has_unsaved_news: bool,
}

/// The last edit of a user that an edition shows, if it has the user.
fn edit_of(user: u8, edition: &Edition) -> Result<Option<EditNumber>, String> {
    let name = directory::name(user);
    let Some(record) = edition
        .snapshot
        .find(Table::Users, Key::Name(name.as_bytes()))
    else {
        return Ok(None);
    };
    let gecos = record.string(record.user().unwrap().gecos);
    let edited = str::from_utf8(gecos).unwrap().parse().unwrap();
    let keys = edition.sidecar(Sidecar::SshKeys).unwrap();
    let key = keys.find_in(Section::SshKeys, name.as_bytes());
    if key.map(|key| key.extra().trim_ascii()) != Some(directory::ssh_key(edited).as_bytes()) {
        return Err(format!("{name} has the key of another edition"));
    }
    Ok(Some(edited))
}

impl Oracle {
    /// Promises 9 and 10: no user goes back to an older edit, and no deleted one comes back.
    pub(super) fn check_accounts(&mut self, view: &View, directory: &Directory) -> Verdict {
        let Some(edition) = view
            .served
            .edition
            .as_ref()
            .filter(|_| view.served.is_latest)
        else {
            return Ok(());
        };
        let bundle = view.state.bundle.as_ref().map(|bundle| &bundle.info);
        if let Some(bundle) = bundle {
            self.note_revision(&bundle.revision);
        }
        if view.state.pin.is_some() || bundle.is_some_and(|bundle| bundle.pinned.is_some()) {
            return Ok(());
        }
        let edits = (0..USERS).map(|user| edit_of(user, edition));
        let edits: Vec<_> = edits.collect::<Result<_, _>>()?;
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
                _ => return Err(format!("u{user} went back from edit {seen} to {now:?}")),
            }
        }
        Ok(())
    }

    /// Another head must have all up to the sync position of the last. What a miss brought beyond
    /// that, and all where there is no position, rests on the signed time alone.
    fn note_revision(&mut self, revision: &Revision) {
        if let Some(last) = self.revision.replace(revision.clone())
            && last.line != revision.line
        {
            let position = last.position.values().next().copied();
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
            if let Some(edited) = edit_of(user, latest)?
                && let Some((number, time)) = directory.deletion(user, edited)
                && time < deadline
            {
                return Err(format!(
                    "u{user} is called current long after deletion {number}"
                ));
            }
        }
        Ok(())
    }

    /// Promise 10: a confirmed block is in `blocks`.
    pub(super) fn check_blocks(&self, blocks: &Blocks, place: &str) -> Verdict {
        let is_lifted = |user: &&u8| !blocks.contains(directory::name(**user).as_bytes());
        match self.blocks.iter().find(is_lifted) {
            Some(user) => Err(format!("the block of u{user} is lifted {place}")),
            None => Ok(()),
        }
    }

    /// Promise 10: a confirmed pin stays, and whatever is pinned is what is served.
    pub(super) fn check_pin(&self, view: &View) -> Verdict {
        if self.pin.is_some() && view.state.pin != self.pin && view.problem.is_none() {
            return Err("the pin is lost, and the node does not say so".into());
        }
        if let (Some(pin), Some(edition)) = (&view.state.pin, &view.served.edition)
            && view.served.is_latest
            && edition.id() != *pin
        {
            return Err("another edition is served under the pinned one's id".into());
        }
        Ok(())
    }
}
