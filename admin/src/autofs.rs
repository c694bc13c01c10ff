//! Points autofs at the map files that the daemon writes, and back at the directory.
//!
//! autofs has a fixed list of services, so `warm` cannot go on the `automount` line of
//! nsswitch.conf. Instead, each line of the node's own map files that leads to the directory gets
//! the path of our copy. The `automount` line then loses its network services.

mod local_maps;
mod settings;

use std::path::{Path, PathBuf};

use nsswarm_core::config::Config;
use nsswarm_host::nsswitch;

pub(crate) use self::local_maps::maps_named_by_dn;
pub(crate) use self::settings::{SETTINGS_FILES, Settings};
use super::authselect;
use super::marked::{EditReport, Edits, MarkedFile, Problem};

const SERVICES: &[&str] = &["autofs"];
const LABEL: &str = "automount:";
const NETWORK_SERVICES: [&str; 4] = ["nis", "yp", "ldap", "sss"];

/// Points autofs at our maps if they are served, and back if they no longer are.
/// `keep_fallback` leaves the `automount` line as it was.
pub fn enable(config: &Config, keep_fallback: bool, dry_run: bool) -> anyhow::Result<EditReport> {
    edits_of_enable(config, keep_fallback)?.apply(SERVICES, dry_run)
}

/// Undoes the edits of `enable`.
pub fn disable(dry_run: bool) -> anyhow::Result<EditReport> {
    edits_of_disable()?.apply(SERVICES, dry_run)
}

/// Each file that [`enable`] would change, with its new content.
pub fn planned(config: &Config, keep_fallback: bool) -> anyhow::Result<Vec<(PathBuf, Vec<u8>)>> {
    Ok(edits_of_enable(config, keep_fallback)?.contents())
}

/// Each file that [`disable`] would change, with its new content.
pub fn original() -> anyhow::Result<Vec<(PathBuf, Vec<u8>)>> {
    Ok(edits_of_disable()?.contents())
}

fn edits_of_enable(config: &Config, keep_fallback: bool) -> anyhow::Result<Edits> {
    let Some(settings) = &config.automount else {
        return edits_of_disable();
    };
    let mut edits = local_maps::redirect(&settings.directory)?;
    if let Some(mut file) = nsswitch_file()? {
        if edits.problems.is_empty() && !keep_fallback {
            for (index, line) in file.lines.iter().enumerate() {
                if let Some(line) = without_network_services(&String::from_utf8_lossy(line)) {
                    file.replacements.insert(index, line.into_bytes());
                }
            }
        }
        edits.files.push(file);
    }
    Ok(edits)
}

fn edits_of_disable() -> anyhow::Result<Edits> {
    // The line comes back first, so that a failure halfway leaves no map out of reach.
    let nsswitch = nsswitch_file()?;
    let mut edits = local_maps::restore()?;
    edits.files.splice(..0, nsswitch);
    Ok(edits)
}

/// What keeps a mount from being looked up in local data. The `automount` line is checked with the
/// rest of its file.
pub(crate) fn examine(config: &Config) -> Vec<Problem> {
    let edits = match &config.automount {
        Some(settings) => local_maps::redirect(&settings.directory),
        None => local_maps::restore(),
    };
    // Only root may read all of these files.
    let mut edits = edits.unwrap_or_default();
    for file in edits.files.iter().filter(|file| file.is_changed()) {
        let path = file.path.display();
        let message = match config.automount {
            Some(_) => format!("{path} does not lead autofs to the maps that nsswarm writes"),
            None => format!("{path} leads autofs to maps that nsswarm no longer writes"),
        };
        let cure = "run `nsswarm enable`";
        edits.problems.push(Problem::new(message, cure));
    }
    edits.problems
}

/// `None` where authselect would undo an edit. The line then matters only for a key that a node's
/// own map lacks.
fn nsswitch_file() -> anyhow::Result<Option<MarkedFile>> {
    if authselect::writes_nsswitch() {
        return Ok(None);
    }
    MarkedFile::open(Path::new(nsswitch::PATH))
}

/// The `automount` line without its network services and their actions. `None` for another line, or
/// one that has none.
fn without_network_services(line: &str) -> Option<String> {
    let (label, rest) = line.split_at_checked(LABEL.len())?;
    if !label.eq_ignore_ascii_case(LABEL) {
        return None;
    }
    let gap = &rest[..rest.len() - rest.trim_start().len()];
    let mut services = Vec::new();
    for piece in rest.split('#').next()?.split(']') {
        let before_actions = piece.split('[').next()?;
        services.extend(before_actions.split_whitespace());
    }
    let count = services.len();
    services.retain(|service| !NETWORK_SERVICES.contains(service));
    if services.len() == count {
        return None;
    }
    if !services.contains(&"files") {
        services.insert(0, "files");
    }
    Some(format!("{label}{gap}{}", services.join(" ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_automount_line_keeps_only_local_services() {
        for (line, expected) in [
            ("automount:  files nis\n", Some("automount:  files")),
            (
                "automount:\tsss [NOTFOUND=return] files # IPA\n",
                Some("automount:\tfiles"),
            ),
            ("automount: ldap", Some("automount: files")),
            ("automount: files\n", None),
            ("# automount: nis\n", None),
            ("passwd: files nis\n", None),
        ] {
            let local = without_network_services(line);
            assert_eq!(local.as_deref(), expected, "{line}");
        }
    }
}
