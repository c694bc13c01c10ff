//! Which bundle a node may take next, and how old its data is. Short of `refresh --force`, a node
//! never goes from a later bundle to an earlier one.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::blocks::Blocks;
use crate::clock::{CLOCK_TOLERANCE, Moment, Uptime};
use crate::edition::EditionId;
use crate::failure::Failure;
use crate::revision::{LineId, Revision, milliseconds};

/// For so long after a node has left an edition, another head that offers it is taken to lag.
/// After that the directory may really have gone back to it.
const LONGEST_LAG: Duration = Duration::from_hours(1);
const MOST_REMEMBERED: usize = 64;

/// By name, how much later than all of the data each directory was last known to be current. It is
/// empty where there is only one.
pub type Leads = BTreeMap<String, Duration>;

/// What a signed manifest says of its bundle, besides the files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BundleInfo {
    pub revision: Revision,
    /// The id of all that the head publishes. A node may use fewer sidecars.
    pub edition: EditionId,
    /// The id of the edition that is pinned on the head.
    pub pinned: Option<EditionId>,
    /// When an admin last ran `nsswarm refresh --force` there, in milliseconds since 1970.
    pub forced: Option<u64>,
    /// Whether the directory refuses the head's bind.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_bind_refused: bool,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub leads: Leads,
}

/// The bundle that a node serves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeldBundle {
    pub info: BundleInfo,
    /// The blocks of this very bundle. The node keeps those of earlier ones too.
    pub blocks: Blocks,
    /// When its data was last known to be current, by this node's clocks.
    pub checked: Moment,
    /// The editions that the node has left lately, and when. The newest comes last.
    left: Arc<Vec<(EditionId, Uptime)>>,
}

impl HeldBundle {
    /// The first bundle that a node takes. A signed time in the future counts as `now`.
    pub fn first(info: BundleInfo, blocks: Blocks, now: Moment) -> Self {
        let signed = info.revision.checked.wall;
        Self {
            checked: if now.is_far_before(signed) {
                now
            } else {
                now.at_wall(signed)
            },
            info,
            blocks,
            left: Arc::default(),
        }
    }

    /// Refuses a bundle that would take the node back.
    pub fn admit(&self, offered: &BundleInfo, now: Uptime) -> Result<(), Failure> {
        let theirs = &offered.revision;
        let own = &self.info.revision;
        let why = if theirs.order(own) == Ordering::Less {
            let signed = humantime::format_rfc3339_millis(theirs.checked.wall);
            let held = humantime::format_rfc3339_millis(own.checked.wall);
            let by = match theirs.checked.wall > own.checked.wall {
                true => ", by its number or by its server's sync position",
                false => "",
            };
            format!("the bundle, signed at {signed}, is older than the one held, of {held}{by}")
        } else if self.has_left(offered, now) {
            "another head offers an edition that is older than the one held".to_owned()
        } else {
            return Ok(());
        };
        Err(Failure::rejected(format!(
            "{why}; see whether this copy of the folder or its head lags, or if it is right, run \
             `nsswarm refresh --force`"
        )))
    }

    /// Whether an admin has forced a refresh on the offering head since this bundle was signed.
    pub fn is_forced_by(&self, offered: &BundleInfo) -> bool {
        let own = &self.info.revision;
        match offered.revision.line == own.line {
            true => offered.forced != self.info.forced,
            false => offered.forced > Some(milliseconds(own.checked.wall)),
        }
    }

    /// Whether only its signed time speaks for an edition that the node has left lately.
    fn has_left(&self, offered: &BundleInfo, now: Uptime) -> bool {
        let theirs = &offered.revision;
        let own = &self.info.revision;
        let is_ordered =
            theirs.order_by_line(own).is_some() || theirs.order_by_position(own).is_some();
        if is_ordered || offered.pinned.is_some() || offered.edition == self.info.edition {
            return false;
        }
        let mut left = self.left.iter();
        left.any(|(id, when)| *id == offered.edition && now.since(*when) < LONGEST_LAG)
    }

    /// What the node holds after taking a bundle that `admit` has let in.
    pub fn then(&self, info: BundleInfo, blocks: Blocks, now: Moment) -> Self {
        let mut next = Self::first(info, blocks, now);
        next.checked = self.checked_after(&next, now);
        next.left.clone_from(&self.left);
        if next.info.edition != self.info.edition {
            let left = Arc::make_mut(&mut next.left);
            left.retain(|(_, when)| now.uptime.since(*when) < LONGEST_LAG);
            if left.len() == MOST_REMEMBERED {
                left.remove(0);
            }
            // A pinned edition hides the latest for a while, and has not replaced it.
            if next.info.pinned.is_none() {
                left.push((self.info.edition.clone(), now.uptime));
            }
        }
        next
    }

    /// When `next` was current. Its signed time tells that, unless a clock is wrong. But the head's
    /// uptime also tells how much later than this bundle it was checked, whatever the clocks show.
    fn checked_after(&self, next: &Self, now: Moment) -> Moment {
        let own = &self.info.revision;
        let theirs = &next.info.revision;
        if theirs.checked == own.checked {
            return self.checked;
        }
        if theirs.line != own.line {
            return next.checked;
        }
        let progress = theirs.checked.since(own.checked);
        let age = now.since(self.checked).saturating_sub(progress);
        let is_signed_too_early = now.since(next.checked) > age + CLOCK_TOLERANCE;
        if now.is_far_before(theirs.checked.wall)
            || (is_signed_too_early && own.line != LineId::NONE)
        {
            return now.before(age);
        }
        next.checked
    }
}

#[cfg(test)]
mod tests;
