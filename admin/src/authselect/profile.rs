//! The folder of our authselect profile.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use nsswarm_host::atomic::make_folder;

use super::{FOLDER, Files, template};
use crate::files::{Ownership, cannot, replace};

/// Our profile. It is not `custom/nsswarm`, which an admin may have made by hand.
pub(crate) const OURS: &str = "custom/with-nsswarm";
/// Our profile while it is being written and tried.
pub(crate) const TEMPORARY: &str = "custom/with-nsswarm-draft";

/// The file in our profile that names the admin's.
const BASE_FILE: &str = "based-on";

/// The folder of a profile. A vendor's profile hides the default one of the same name.
fn folder(profile: &str) -> PathBuf {
    if profile.starts_with("custom/") {
        return Path::new(FOLDER).join(profile);
    }
    let vendor = Path::new("/usr/share/authselect/vendor").join(profile);
    if vendor.is_dir() {
        return vendor;
    }
    Path::new("/usr/share/authselect/default").join(profile)
}

pub(crate) fn exists(profile: &str) -> bool {
    folder(profile).is_dir()
}

pub(crate) fn base_file() -> PathBuf {
    folder(OURS).join(BASE_FILE)
}

/// The profile that was selected before ours.
pub(crate) fn base_of_ours() -> anyhow::Result<String> {
    let path = base_file();
    let text = fs::read_to_string(&path).map_err(|error| {
        anyhow!(
            "cannot read {}: {error}; run `authselect select` with the profile that this host had before",
            path.display()
        )
    })?;
    Ok(text.trim().to_owned())
}

/// Writes a profile that differs from `base` as `after` differs from `before`. A template that
/// needs no edit is a link to the one in `base`, so that it follows the distribution's updates.
pub(crate) fn write_temporary(base: &str, before: &Files, after: &Files) -> anyhow::Result<()> {
    let base_folder = folder(base);
    let readme = format!(
        "The profile {base}, with nsswarm\n\n\
         `nsswarm enable` writes this profile anew each time, and `nsswarm disable` selects {base} again.\n\
         `authselect show {base}` describes the features. After changing one, run `nsswarm enable` again.\n"
    );
    let mut own_files = vec![("README", readme), (BASE_FILE, format!("{base}\n"))];
    for (name, new) in after.texts() {
        let old = before.text(name);
        if old != new {
            let template = read_template(&base_folder.join(name))?;
            own_files.push((name, template::edited(name, &template, old, new)));
        }
    }
    remove(TEMPORARY)?;
    fill_temporary(&base_folder, &own_files)
        .map_err(|error| cannot("write", &folder(TEMPORARY), &error))
}

/// A profile need not have every template.
fn read_template(path: &Path) -> anyhow::Result<String> {
    if !path.exists() {
        return Ok(String::new());
    }
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

fn fill_temporary(base_folder: &Path, own_files: &[(&str, String)]) -> io::Result<()> {
    let temporary = folder(TEMPORARY);
    make_folder(&temporary)?;
    for (name, text) in own_files {
        replace(&temporary.join(name), text.as_bytes(), Ownership::PUBLIC)?;
    }
    for entry in fs::read_dir(base_folder)? {
        let entry = entry?;
        let link = temporary.join(entry.file_name());
        if !link.exists() {
            symlink(entry.path(), link)?;
        }
    }
    Ok(())
}

/// Makes the temporary profile ours. That may be selected meanwhile, so it is replaced file by file
/// and never missing.
pub(crate) fn adopt_temporary() -> anyhow::Result<()> {
    move_files(&folder(TEMPORARY), &folder(OURS))
        .map_err(|error| cannot("write", &folder(OURS), &error))
}

fn move_files(from: &Path, to: &Path) -> io::Result<()> {
    make_folder(to)?;
    for entry in fs::read_dir(to)? {
        let entry = entry?;
        if !from.join(entry.file_name()).exists() {
            fs::remove_file(entry.path())?;
        }
    }
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        fs::rename(entry.path(), to.join(entry.file_name()))?;
    }
    fs::remove_dir(from)
}

/// Removes a profile, if it is there.
pub(crate) fn remove(profile: &str) -> anyhow::Result<()> {
    if !exists(profile) {
        return Ok(());
    }
    fs::remove_dir_all(folder(profile)).map_err(|error| cannot("write", &folder(profile), &error))
}
