//! Points autofs at the map files that the daemon writes, and back at the directory.
//!
//! autofs has a fixed list of services, so `warm` cannot go on the `automount` line of
//! nsswitch.conf. Instead, each line of the node's own map files that leads to the directory gets
//! the path of our copy. The `automount` line then loses its network services.

mod local_maps;

use std::path::Path;

use nsswarm_core::config::Config;
use nsswarm_host::nsswitch;

use self::local_maps::Edits;
use super::authselect;
use super::marked::{self, EditReport, MarkedFile, Problem};

const UNITS: [&str; 1] = ["autofs.service"];
const LABEL: &str = "automount:";
const NETWORK_SERVICES: [&str; 4] = ["nis", "yp", "ldap", "sss"];

/// Points autofs at our maps if they are served, and back if they no longer are.
/// `keep_fallback` leaves the `automount` line as it was.
pub fn enable(config: &Config, keep_fallback: bool, dry_run: bool) -> anyhow::Result<EditReport> {
    let Some(settings) = &config.automount else {
        return disable(dry_run);
    };
    let Edits {
        mut files,
        problems,
    } = local_maps::redirect(&settings.directory)?;
    if let Some(mut file) = nsswitch_file()? {
        if problems.is_empty() && !keep_fallback {
            drop_network_services(&mut file);
        }
        files.push(file);
    }
    marked::apply(&files, problems, "autofs", &UNITS, dry_run)
}

/// Undoes the edits of `enable`.
pub fn disable(dry_run: bool) -> anyhow::Result<EditReport> {
    // The line comes back first, so that a failure halfway leaves no map out of reach.
    let mut files = Vec::from_iter(nsswitch_file()?);
    files.extend(local_maps::restore()?.files);
    marked::apply(&files, Vec::new(), "autofs", &UNITS, dry_run)
}

/// What keeps a mount from being looked up in local data. The `automount` line is checked with the
/// rest of its file.
pub(crate) fn examine(config: &Config) -> Vec<Problem> {
    let edits = match &config.automount {
        Some(settings) => local_maps::redirect(&settings.directory),
        None => local_maps::restore(),
    };
    // Only root may read all of these files.
    let Edits {
        files,
        mut problems,
    } = edits.unwrap_or_default();
    for file in files.iter().filter(|file| file.is_changed()) {
        let path = file.path.display();
        problems.push(Problem {
            message: match config.automount {
                Some(_) => format!("{path} does not lead autofs to the maps that nsswarm writes"),
                None => format!("{path} leads autofs to maps that nsswarm no longer writes"),
            },
            cure: "run `nsswarm enable` again".into(),
        });
    }
    problems
}

/// `None` where authselect would undo an edit. The line then matters only for a key that a node's
/// own map lacks.
fn nsswitch_file() -> anyhow::Result<Option<MarkedFile>> {
    if authselect::writes_nsswitch() {
        return Ok(None);
    }
    MarkedFile::open(Path::new(nsswitch::PATH))
}

fn drop_network_services(file: &mut MarkedFile) {
    for (index, line) in file.lines().to_vec().iter().enumerate() {
        if let Some(line) = without_network_services(&String::from_utf8_lossy(line)) {
            file.replace(index, line.as_bytes());
        }
    }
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
            assert_eq!(
                without_network_services(line).as_deref(),
                expected,
                "{line}"
            );
        }
    }
}
