//! Decides when long polls are answered. Each answer wakes the fleet, so manifests are gathered.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::bundle::Signed;
use crate::bundle::long_poll::{FIRST_CURSOR, LONGEST_HOLD};

/// A storm of edits is announced once in this time. An edit after a quiet spell is announced at
/// once.
const CHANGE_SPACING: Duration = Duration::from_secs(1);
/// A manifest that only renews the last one stands in for a node's poll, so it comes no more often
/// than those do.
const RENEWAL_SPACING: Duration = Duration::from_secs(45);

/// The current cursor. There is none until the head has a manifest.
pub(super) type Cursor = Option<u64>;

/// Sends a new cursor whenever the fleet should have the latest manifest.
pub(super) async fn run(
    mut manifests: watch::Receiver<Option<Signed>>,
    cursors: watch::Sender<Cursor>,
) {
    let mut announced: Option<Signed> = None;
    let mut announced_at = Instant::now();
    let mut next_change_at = Instant::now();
    loop {
        let latest = manifests.borrow_and_update().clone();
        let is_change = match (&announced, &latest) {
            (Some(old), Some(new)) => new.manifest.has_changed_from(&old.manifest),
            _ => false,
        };
        let due = if announced.is_none() {
            announced_at
        } else if is_change {
            next_change_at
        } else if latest != announced {
            announced_at + RENEWAL_SPACING
        } else {
            announced_at + LONGEST_HOLD
        };
        tokio::select! {
            biased;
            () = sleep_until(due), if latest.is_some() => {}
            changed = manifests.changed() => match changed {
                Ok(()) => continue,
                Err(_) => return,
            },
        }
        // Cursors are random, so that no cache has an answer for one from before a restart.
        cursors.send_replace(Some(fastrand::u64(FIRST_CURSOR + 1..)));
        announced = latest;
        announced_at = Instant::now();
        if is_change {
            next_change_at = announced_at + CHANGE_SPACING;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::UNIX_EPOCH;

    use nsswarm_core::Revision;

    use super::*;
    use crate::bundle::cipher::Cipher;
    use crate::bundle::manifest::Manifest;
    use crate::bundle::payload::{Link, PayloadFile};

    fn signed(checked: u64, content: u64) -> Option<Signed> {
        let id = blake3::hash(&content.to_le_bytes());
        let hash = id.into();
        let file = PayloadFile {
            sidecar: None,
            format: 1,
            id,
            base_id: id,
            size: 1,
            whole: Link { hash, size: 1 },
            patch: None,
        };
        let manifest = Manifest {
            cipher: Cipher::Readable,
            revision: Revision::of_time(UNIX_EPOCH + Duration::from_secs(checked)),
            payloads: vec![file],
            blocks: None,
            has_long_poll: true,
            pinned: None,
            forced: None,
            is_bind_refused: false,
            leads: Default::default(),
        };
        let text = Arc::default();
        Some(Signed { manifest, text })
    }

    /// The tenths of a second at which a new cursor has come, while the head has `manifest(tenth)`.
    async fn announcements(tenths: u64, manifest: impl Fn(u64) -> Option<Signed>) -> Vec<u64> {
        let manifests = watch::Sender::new(None);
        let (sender, mut cursors) = watch::channel(None);
        tokio::spawn(run(manifests.subscribe(), sender));
        let mut times = Vec::new();
        for tenth in 0..tenths {
            manifests.send_replace(manifest(tenth));
            tokio::time::sleep(Duration::from_millis(50)).await;
            if cursors.borrow_and_update().has_changed() {
                times.push(tenth);
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        times
    }

    #[tokio::test(start_paused = true)]
    async fn a_storm_is_announced_each_second_and_its_last_edit_is_not_lost() {
        let storm = |tenth: u64| signed(tenth.min(25), tenth.min(25));
        assert_eq!(announcements(100, storm).await, [0, 1, 11, 21, 31]);
    }

    #[tokio::test(start_paused = true)]
    async fn checks_that_find_nothing_wake_the_fleet_no_more_than_its_polls_would() {
        let renewals = |tenth| signed(tenth, 0);
        assert_eq!(announcements(1000, renewals).await, [0, 450, 900]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_is_answered_in_the_end_though_nothing_has_happened() {
        assert_eq!(announcements(3100, |_| signed(0, 0)).await, [0, 3000]);
    }
}
