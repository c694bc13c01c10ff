//! What `enable` remembers of each old tool, in a file that only root may read.
//!
//! The line `compared TOOL DIGEST` is for our module, which ends the bypass when the tool's settings
//! have another digest. Each line `rule TOOL TEXT` names a rule that only the tool applies.

use std::collections::BTreeMap;

use nsswarm_core::paths::pam_record;
use nsswarm_host::atomic::{PRIVATE, make_folder};
use nsswarm_proto::old_tool::OldTool;

use crate::files::{self, Ownership};

const HEADING: &str = "# Written by `nsswarm enable`, and read by pam_warm.so. Do not edit.\n";

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Entry {
    /// Our module applies all of the settings that have this digest.
    Compared(u64),
    /// Only the old module applies these rules.
    Rules(Vec<String>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Record(pub(super) BTreeMap<OldTool, Entry>);

impl Record {
    pub(super) fn load() -> Self {
        let mut entries = BTreeMap::new();
        for line in files::text_of(pam_record()).lines() {
            let [kind, tool, rest] = Vec::from_iter(line.splitn(3, ' '))[..] else {
                continue;
            };
            let Some(tool) = OldTool::named(tool.as_bytes()) else {
                continue;
            };
            if let ("compared", Ok(digest)) = (kind, rest.parse()) {
                entries.insert(tool, Entry::Compared(digest));
            } else if let Entry::Rules(rules) =
                entries.entry(tool).or_insert(Entry::Rules(Vec::new()))
            {
                rules.push(rest.to_owned());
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
        for (tool, entry) in &self.0 {
            let tool = tool.name();
            match entry {
                Entry::Compared(digest) => text += &format!("compared {tool} {digest}\n"),
                Entry::Rules(rules) => {
                    text.extend(rules.iter().map(|rule| format!("rule {tool} {rule}\n")))
                }
            }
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
