//! Compares the lines that autofs has before and after `enable`, as `automount --dumpmaps` prints
//! them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use nsswarm_host::mount_namespace::Replacements;

use super::{Comparison, Lookup};
use crate::probe::Probe;

const PROGRAM: &str = "/usr/sbin/automount";

/// The files that differ from the host's, each with its content.
pub(super) type Files = Vec<(PathBuf, Vec<u8>)>;
/// The options and location that autofs mounts on each path. A path may end in `*`.
type Mounts = BTreeMap<String, String>;

impl Comparison {
    /// Does nothing where autofs is not installed, or would read the same files.
    pub(super) fn automount(
        &mut self,
        old: &Files,
        new: &Files,
        deadline: Option<Instant>,
    ) -> Result<()> {
        if old == new || !Path::new(PROGRAM).exists() {
            return Ok(());
        }
        self.settle(Lookup("automount", b"maps"), |this| {
            let (ours, theirs) = (dump(new, deadline)?, dump(old, deadline)?);
            let paths = BTreeSet::from_iter(ours.keys().chain(theirs.keys()));
            this.summary.automount_lines = paths.len();
            for path in paths {
                let sides =
                    [&ours, &theirs].map(|side| side.get(path).map(nsswarm_core::text::printable));
                if sides[0] != sides[1] {
                    let field = if sides.contains(&None) {
                        "entry"
                    } else {
                        "value"
                    };
                    this.record(Lookup("automount", path.as_bytes()), field, sides, None);
                }
            }
            Ok(())
        })
    }
}

fn dump(files: &Files, deadline: Option<Instant>) -> Result<Mounts> {
    let replacements = Replacements {
        files: files.iter().cloned().collect(),
        ..Replacements::default()
    };
    let words = vec![PROGRAM.into(), "--dumpmaps".into()];
    let output = Probe::of_node(replacements, deadline)?.run(words, None)?;
    let output = output.context("`automount --dumpmaps` fails; run it to see why")?;
    Ok(parse(&String::from_utf8_lossy(&output)))
}

fn parse(dump: &str) -> Mounts {
    let mut mounts = Mounts::new();
    let (mut mount_point, mut map_options) = ("", "");
    for line in dump.lines().map(str::trim) {
        if let Some(path) = line.strip_prefix("Mount point: ") {
            mount_point = path;
        } else if line.starts_with("type: ") || line.starts_with("instance type(s): ") {
            map_options = "";
        } else if let Some(options) = line.strip_prefix("arguments: ") {
            map_options = options;
        } else if let Some((key, value)) = line.split_once(" | ") {
            let path = match key.starts_with('/') {
                true => key.to_owned(),
                false => format!("{mount_point}/{key}"),
            };
            let mut words = Vec::from_iter(
                map_options
                    .split_whitespace()
                    .chain(value.split_whitespace()),
            );
            // The location of a submount is a map, which is now named by its path.
            if value.contains("fstype=autofs") {
                words.retain(|word| word.starts_with('-'));
            }
            // The first map that has a key wins.
            mounts.entry(path).or_insert(words.join(" "));
        }
    }
    mounts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dump_gives_each_path_its_options_and_location() {
        let dump = "Mount point: /-\n\nsource(s):\n\n  instance type(s): file \n  map: /etc/auto.direct\n  arguments: -ro\n\n  \
            /apps | -soft  a:/apps\n\nMount point: /home\n\nsource(s):\n\n  type: sss\n  map: auto.home\n\n  \
            * | b:/home/&\n  sub | -fstype=autofs ldap:auto.sub\n  * | c:/home/&\n";
        let expected = [
            ("/apps", "-ro -soft a:/apps"),
            ("/home/*", "b:/home/&"),
            ("/home/sub", "-fstype=autofs"),
        ];
        assert_eq!(
            parse(dump),
            expected
                .map(|(path, value)| (path.into(), value.into()))
                .into()
        );
    }
}
