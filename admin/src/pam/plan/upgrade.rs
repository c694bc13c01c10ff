//! The plan for an upgrade of the package.

use std::fs;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::ensure;
use nsswarm_host::access::bypass;
use nsswarm_proto::old_tool::OldTool;

use super::{Earlier, Plan, Treatment, snippets};
use crate::pam::record::OldToolStates;
use crate::pam::{Stacks, debian};

impl Plan {
    /// Keeps to what the last `enable` chose, since nobody watches an upgrade. A rule that was added
    /// to the old tool since then is still not bypassed.
    pub fn for_upgrade(mut self) -> anyhow::Result<Self> {
        let stacks = Stacks::load()?;
        let record = OldToolStates::load();
        for (&tool, digest) in &mut self.digests {
            let treatment = self.treatments.entry(tool).or_insert(Treatment::Unchanged);
            let would_decide = matches!(treatment, Treatment::Decides(_));
            // A module whose daemon is stopped would refuse every user.
            let is_idle = would_decide && !bypass::is_running(tool);
            match Earlier::of(tool, &record, &stacks) {
                Some(Earlier::Recorded(compared)) => {
                    *treatment = Treatment::Bypassed;
                    *digest = compared;
                }
                Some(Earlier::Unrecorded) if is_idle && !is_edited_since_enable(tool) => {
                    *treatment = Treatment::Bypassed;
                }
                Some(Earlier::Rules(rules)) if !would_decide => {
                    *treatment = Treatment::Decides(rules)
                }
                Some(_) => {}
                None => ensure!(
                    !is_idle,
                    "{} has rules that nsswarm does not apply, and does not run",
                    tool.name()
                ),
            }
        }
        Ok(self)
    }
}

/// Whether one of the tool's files is newer than all that the last `enable` wrote.
fn is_edited_since_enable(tool: OldTool) -> bool {
    fn newest(paths: impl IntoIterator<Item = PathBuf>) -> Option<SystemTime> {
        let time = |path| fs::metadata(path).ok()?.modified().ok();
        paths.into_iter().filter_map(time).max()
    }
    let theirs = snippets(tool).into_iter().chain([tool.main_path().into()]);
    let mut ours = debian::own_profile_files();
    ours.extend([
        crate::authselect::base_file(),
        crate::nsswitch::BEFORE.into(),
    ]);
    newest(theirs) > newest(ours)
}
