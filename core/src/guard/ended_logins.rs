//! Notices that edits have ended most logins. They are the directory's word, so they land, and the
//! node is degraded until they are mended or an admin confirms them.

use serde::{Deserialize, Serialize};

use super::Step;
use super::shrinking::ALWAYS_ALLOWED;
use crate::access::{Facts, LoginChanges};
use crate::edition::Sidecar;

/// How many users have lost each means of logging in, less those who have gained it since.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct EndedLogins {
    logins: Loss,
    keys: Loss,
    passwords: Loss,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Loss {
    lost: usize,
    left: usize,
}

impl Loss {
    fn is_most(&self) -> bool {
        self.lost > self.left.max(ALWAYS_ALLOWED)
    }
}

impl EndedLogins {
    pub(super) fn note(&mut self, step: &Step, gained: usize, lost: usize, now: u64) {
        let rules = |edition| Facts::of(edition).map(|facts| facts.rules.as_written());
        // An admin who changes the rules means to change who may log in.
        if rules(step.before) != rules(step.after) {
            *self = Self::default();
            return;
        }
        self.logins.lost = (self.logins.lost + lost).saturating_sub(gained);
        self.logins.left = (self.logins.left + gained).saturating_sub(lost);
        // Counting takes a pass over all users, so it waits until the running count looks bad.
        if lost > 0 && self.logins.is_most() {
            self.logins.left = LoginChanges::admitted(step.after, step.policy, now);
        }

        let (before, after) = (&step.before.counts, &step.after.counts);
        let removed_users = before.users().saturating_sub(after.users());
        for (loss, sidecar, counter) in [
            (&mut self.keys, Sidecar::SshKeys, "users_with_keys"),
            (&mut self.passwords, Sidecar::Hashes, "passwords"),
        ] {
            let (had, left) = (before.get(counter), after.get(counter));
            let lost = loss.lost + had.saturating_sub(left + removed_users);
            *loss = match step.after.sidecar(sidecar) {
                Some(_) => Loss {
                    lost: lost.saturating_sub(left.saturating_sub(had)),
                    left,
                },
                None => Loss::default(),
            };
        }
    }

    /// What has happened, as in `200 of 210 users have lost their login`.
    pub(super) fn summary(&self) -> Option<String> {
        let all = [
            (&self.logins, "login"),
            (&self.keys, "SSH keys"),
            (&self.passwords, "password"),
        ];
        let (Loss { lost, left }, what) = all.into_iter().find(|(loss, _)| loss.is_most())?;
        Some(format!(
            "{lost} of {} users have lost their {what}",
            lost + left
        ))
    }
}
