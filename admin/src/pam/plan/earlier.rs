//! What the last `enable` made of an old tool.

use nsswarm_host::access::bypass;
use nsswarm_proto::old_tool::OldTool;

use super::Treatment;
use crate::pam::record::{OldToolStates, ToolState};
use crate::pam::{Stacks, simulate};

pub(super) enum Earlier {
    /// It was bypassed, with settings that have this digest.
    Recorded(u64),
    /// It was bypassed by 0.2.0, which kept no record.
    Unrecorded,
    /// It kept deciding, for these rules.
    Rules(Vec<String>),
}

impl Earlier {
    /// Where there is no record, our lines tell. `None` if the tool was left alone.
    pub(super) fn of(tool: OldTool, record: &OldToolStates, stacks: &Stacks) -> Option<Self> {
        let module = tool.pam_module()?;
        match record.0.get(&tool) {
            Some(ToolState::Compared(digest)) => Some(Self::Recorded(*digest)),
            Some(ToolState::Rules(rules)) => Some(Self::Rules(rules.clone())),
            None if stacks.has_covers_line(tool) || simulate::bypasses(stacks, module) => {
                Some(Self::Unrecorded)
            }
            None if stacks.has_module_in_our_lines(module) => Some(Self::Rules(vec![
                "those that an earlier `enable` left to it".to_owned(),
            ])),
            None => None,
        }
    }

    /// The rules that end with the tool. `present` is the treatment that its files now call for.
    pub(super) fn rules_of_the_tool_alone(self, tool: OldTool, present: Treatment) -> Vec<String> {
        match (self, present) {
            (Self::Unrecorded, _) => Vec::new(),
            (Self::Recorded(_), _) if !bypass::have_settings_changed(tool) => Vec::new(),
            (_, Treatment::Decides(rules)) | (Self::Rules(rules), Treatment::Unchanged) => rules,
            _ => Vec::new(),
        }
    }
}
