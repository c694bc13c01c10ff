//! autofs's own settings: see autofs.conf(5).

use std::path::Path;

use nsswarm_core::automount::MASTER;

use crate::marked::MarkedFile;

/// The files in which distributions keep them. A later one overrides an earlier one.
pub(crate) const SETTINGS_FILES: [&str; 3] = [
    "/etc/autofs.conf",
    "/etc/sysconfig/autofs",
    "/etc/default/autofs",
];
const MASTER_KEY: &str = "master_map_name";

/// The settings as they were before `enable`.
pub(crate) struct Settings {
    pub(super) files: Vec<MarkedFile>,
}

impl Settings {
    pub(crate) fn read() -> anyhow::Result<Self> {
        let mut files = Vec::new();
        for path in SETTINGS_FILES {
            files.extend(MarkedFile::open(Path::new(path))?);
        }
        Ok(Self { files })
    }

    /// Each value of a key, which is given in lower case.
    pub(crate) fn all(&self, key: &str) -> Vec<String> {
        let lines = self.files.iter().flat_map(|file| &file.lines);
        lines.filter_map(|line| value(line, key)).collect()
    }

    pub(crate) fn last(&self, key: &str) -> Option<String> {
        self.all(key).pop()
    }

    /// How the master map is named: by a path, a bare name, a DN or `type:name`.
    pub(super) fn master(&self) -> String {
        self.last(MASTER_KEY).unwrap_or(MASTER.into())
    }

    /// Has the line that names the master map name this file. Returns whether there is such a line.
    pub(super) fn set_master(&mut self, path: &str) -> bool {
        let names_master = |line: &Vec<u8>| value(line, MASTER_KEY).is_some();
        for file in self.files.iter_mut().rev() {
            let Some(index) = file.lines.iter().rposition(names_master) else {
                continue;
            };
            let line = String::from_utf8_lossy(&file.lines[index]);
            let key = line.split('=').next().unwrap_or_default();
            let new = format!("{key}=\"{path}\"");
            file.replacements.insert(index, new.into_bytes());
            return true;
        }
        false
    }
}

/// The value of a line that sets `wanted`. A key may be in capitals, with `DEFAULT_` before it.
fn value(line: &[u8], wanted: &str) -> Option<String> {
    let line = String::from_utf8_lossy(line);
    let (key, value) = line.split('#').next()?.split_once('=')?;
    let key = key.trim().to_ascii_lowercase();
    let value = value.trim().trim_matches(['"', '\'']).trim();
    let is_wanted = key.strip_prefix("default_").unwrap_or(&key) == wanted;
    (is_wanted && !value.is_empty()).then(|| value.to_owned())
}
