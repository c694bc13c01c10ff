//! Compares the lines that autofs has before and after `enable`, as `automount --dumpmaps` prints
//! them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use nsswarm_host::mount_namespace::Replacements;

use super::difference::{Database, Field};
use super::{Comparison, Lookup};
use crate::autofs::SETTINGS_FILES;
use crate::files;
use crate::probe::Probe;

const PROGRAM: &str = "/usr/sbin/automount";
/// Deeper submounts are not compared.
const DEEPEST: usize = 8;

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
        self.settle(Lookup(Database::Automount, b"maps"), |this| {
            let (ours, theirs) = (dump(new, deadline)?, dump(old, deadline)?);
            let paths = BTreeSet::from_iter(ours.keys().chain(theirs.keys()));
            this.summary.automount_lines = paths.len();
            for path in paths {
                let sides =
                    [&ours, &theirs].map(|side| side.get(path).map(nsswarm_core::text::printable));
                if sides[0] != sides[1] {
                    let field = if sides.contains(&None) {
                        Field::Entry
                    } else {
                        Field::Value
                    };
                    this.record(
                        Lookup(Database::Automount, path.as_bytes()),
                        field,
                        sides,
                        None,
                    );
                }
            }
            Ok(())
        })
    }
}

/// What autofs has with these files. Its dump leaves out the maps of submounts, so each level of
/// those is dumped through a master map of its own.
fn dump(files: &Files, deadline: Option<Instant>) -> Result<Mounts> {
    let mut replacements = Replacements {
        files: files.iter().cloned().collect(),
        ..Replacements::default()
    };
    let mut mounts = Mounts::new();
    // It must stay open while autofs reads it.
    let mut _master = None;
    for _ in 0..DEEPEST {
        let words = vec![PROGRAM.into(), "--dumpmaps".into()];
        let output = Probe::of_node(replacements.clone(), deadline)?.run(words, None)?;
        let output = output.context("`automount --dumpmaps` fails; run it to see why")?;
        let submounts = parse(&String::from_utf8_lossy(&output), &mut mounts);
        if submounts.is_empty() {
            break;
        }
        let (file, path) = files::in_memory(submounts.as_bytes())?;
        _master = Some(file);
        for settings in SETTINGS_FILES {
            if let Ok(present) = fs::read(settings) {
                let text = replacements.files.entry(settings.into()).or_insert(present);
                text.extend(format!("\n[ autofs ]\nmaster_map_name = {path}\n").bytes());
            }
        }
    }
    Ok(mounts)
}

/// Adds the lines of a dump to `mounts`. Returns a master map of the new submounts among them.
fn parse(dump: &str, mounts: &mut Mounts) -> String {
    let mut submounts = String::new();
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
            // The first map that has a key wins.
            if mounts.contains_key(&path) {
                continue;
            }
            let mut words = Vec::from_iter(map_options.split_whitespace());
            words.extend(value.split_whitespace());
            // The location of a submount is a map, which `enable` names by its path.
            if value.contains("fstype=autofs") {
                let map: Vec<&str>;
                (words, map) = value
                    .split_whitespace()
                    .partition(|word| word.starts_with('-'));
                if !path.contains('*') {
                    submounts += &format!("{path} {}\n", map.join(" "));
                }
            }
            mounts.insert(path, words.join(" "));
        }
    }
    submounts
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
        let mut mounts = Mounts::new();
        assert_eq!(parse(dump, &mut mounts), "/home/sub ldap:auto.sub\n");
        assert_eq!(
            mounts,
            expected
                .map(|(path, value)| (path.into(), value.into()))
                .into()
        );
    }
}
