//! What `enable` remembers of each old tool, in a file that only root may read.

use std::collections::BTreeMap;

use nsswarm_core::paths::pam_record;
use nsswarm_host::atomic::{PRIVATE, make_folder};
use nsswarm_proto::old_tool::OldTool;
use nsswarm_proto::old_tool::record::{self, Line};

use crate::files::{self, Ownership};

const HEADING: &str = "# Written by `nsswarm enable`, and read by pam_warm.so. Do not edit.\n";

#[derive(Clone, Debug, PartialEq)]
pub(super) enum ToolState {
    /// Our module applies all of the settings that have this digest.
    Compared(u64),
    /// Only the old module applies these rules.
    Rules(Vec<String>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct OldToolStates(pub(super) BTreeMap<OldTool, ToolState>);

impl OldToolStates {
    pub(super) fn load() -> Self {
        let mut entries = BTreeMap::new();
        for line in record::lines(files::text_of(pam_record()).as_bytes()) {
            match line {
                Line::Compared(tool, digest) => {
                    entries.insert(tool, ToolState::Compared(digest));
                }
                Line::Rule(tool, rule) => {
                    let entry = entries.entry(tool).or_insert(ToolState::Rules(Vec::new()));
                    if let ToolState::Rules(rules) = entry {
                        rules.push(rule.to_owned());
                    }
                }
            }
        }
        Self(entries)
    }

    /// An empty record has no file.
    pub(super) fn save(&self) -> anyhow::Result<()> {
        let path = pam_record();
        if self.0.is_empty() {
            return if path.exists() {
                files::remove(path)
            } else {
                Ok(())
            };
        }
        let mut text = HEADING.to_owned();
        for (&tool, entry) in &self.0 {
            let lines = match entry {
                ToolState::Compared(digest) => vec![Line::Compared(tool, *digest)],
                ToolState::Rules(rules) => {
                    rules.iter().map(|rule| Line::Rule(tool, rule)).collect()
                }
            };
            text.extend(lines.iter().map(|line| format!("{line}\n")));
        }
        if files::text_of(path) == text {
            return Ok(());
        }
        let (mode, owner) = (PRIVATE, None);
        let made = path.parent().map_or(Ok(()), make_folder);
        let written =
            made.and_then(|()| files::replace(path, text.as_bytes(), Ownership { mode, owner }));
        written.map_err(|error| files::cannot("write", path, &error))
    }
}
