//! Switches a host whose nsswitch.conf and PAM stacks authselect generates, as on RHEL 8 and later.
//!
//! authselect would undo an edit of those files. So `enable` selects a profile of ours, which is
//! the admin's profile with the edit in its templates, and `disable` selects the admin's again. The
//! features stay as they are.

mod profile;
mod program;
mod template;

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, ensure};
use nsswarm_host::nsswitch;

pub(crate) use self::profile::base_file;
use self::profile::{OURS, TEMPORARY};

/// Where authselect keeps its settings and the files that it generates.
pub(crate) const FOLDER: &str = "/etc/authselect";
/// The name of nsswitch.conf, among the generated files and among a profile's templates.
const NSSWITCH: &str = "nsswitch.conf";

/// The files that a profile generates.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Files {
    pub nsswitch: String,
    /// The PAM stacks that have an account phase, by name, such as `system-auth`.
    pub stacks: BTreeMap<String, String>,
}

impl Files {
    /// The name and the text of each file, in the order of their names.
    fn texts(&self) -> BTreeMap<&str, &str> {
        let names = self.stacks.keys().map(String::as_str).chain([NSSWITCH]);
        names.map(|name| (name, self.text(name))).collect()
    }

    /// The text of one file. It is empty if there is no such file.
    fn text(&self, name: &str) -> &str {
        match name {
            NSSWITCH => &self.nsswitch,
            _ => self.stacks.get(name).map_or("", String::as_str),
        }
    }
}

/// Whether this host's nsswitch.conf is authselect's. After `authselect opt-out` it is not,
/// whatever its first line says.
pub fn writes_nsswitch() -> bool {
    fs::canonicalize(nsswitch::PATH).is_ok_and(|path| path.starts_with(FOLDER))
}

/// What the admin has selected.
#[derive(Clone, Debug)]
pub struct Selection {
    /// The admin's own profile, also while ours stands in for it.
    profile: String,
    features: Vec<String>,
    /// The profile in force, be it the admin's or ours.
    selected: String,
}

impl Selection {
    pub fn current() -> anyhow::Result<Self> {
        let output = program::run(&["current", "--raw"], &[])?;
        let mut words = output.split_whitespace().map(String::from);
        let selected = words
            .next()
            .context("authselect names no profile; select one with `authselect select`")?;
        let profile = match selected.as_str() {
            OURS => profile::base_of_ours()?,
            _ => selected.clone(),
        };
        Ok(Self {
            profile,
            features: words.collect(),
            selected,
        })
    }

    /// What the admin's profile generates.
    pub fn files(&self) -> anyhow::Result<Files> {
        program::generate(&self.profile, &self.features)
    }

    /// What the selected profile generates, be it the admin's or ours.
    pub fn selected_files(&self) -> anyhow::Result<Files> {
        program::generate(&self.selected, &self.features)
    }

    /// Selects a profile that generates `after` where the admin's generates `before`.
    pub fn enable(&self, before: &Files, after: &Files) -> anyhow::Result<()> {
        self.require_no_edits()?;
        if let Err(error) = self.try_out(before, after) {
            profile::remove(TEMPORARY)?;
            return Err(error);
        }
        profile::adopt_temporary()?;
        program::run(&["select", "--quiet", OURS], &self.features)?;
        Ok(())
    }

    /// Writes the temporary profile, and has authselect show that it generates `after`.
    fn try_out(&self, before: &Files, after: &Files) -> anyhow::Result<()> {
        profile::write_temporary(&self.profile, before, after)?;
        let generated = program::generate(TEMPORARY, &self.features)?;
        for (name, wanted) in after.texts() {
            ensure!(
                template::means_the_same(name, generated.text(name), wanted),
                "the template {name} of the authselect profile {} is too unusual to edit, so nothing is changed; \
                 make the change that `nsswarm enable --dry-run` shows in a profile of your own",
                self.profile
            );
        }
        Ok(())
    }

    /// Selecting a profile would overwrite whatever somebody has changed in the generated files.
    fn require_no_edits(&self) -> anyhow::Result<()> {
        // `authselect check` sees that the links are in place. Its later versions do not look at
        // the content.
        let generated = self.selected_files()?;
        let is_valid = program::attempt(&["check"], &[])?.status.success();
        let arguments = format!("{} {}", self.profile, self.features.join(" "));
        ensure!(
            is_valid && is_installed(&generated),
            "nsswitch.conf or a PAM stack is not what authselect generates, so nothing is changed; \
             run `authselect select {} --force`, which keeps a backup of the edits, and try again",
            arguments.trim_end()
        );
        Ok(())
    }
}

/// Whether the host has these files now.
pub fn is_installed(files: &Files) -> bool {
    files.texts().into_iter().all(|(name, wanted)| {
        let installed = fs::read_to_string(format!("{FOLDER}/{name}"));
        installed.is_ok_and(|text| template::means_the_same(name, &text, wanted))
    })
}

/// If our profile is selected, selects the admin's again and returns its name.
pub fn disable(dry_run: bool) -> anyhow::Result<Option<String>> {
    if !profile::exists(OURS) {
        return Ok(None);
    }
    let mut restored = None;
    // `authselect opt-out` removes this file, and leaves our profile behind.
    if fs::exists(format!("{FOLDER}/authselect.conf")).context(FOLDER)? {
        let selection = Selection::current()?;
        if selection.selected == OURS {
            selection.require_no_edits()?;
            if !dry_run {
                let arguments = ["select", "--quiet", &selection.profile];
                program::run(&arguments, &selection.features)?;
            }
            restored = Some(selection.profile);
        }
    }
    if !dry_run {
        profile::remove(OURS)?;
    }
    Ok(restored)
}

/// If our profile is selected, gives it the admin's PAM stacks again. Returns whether they differed.
pub fn restore_stacks() -> anyhow::Result<bool> {
    if !writes_nsswitch() || !profile::exists(OURS) {
        return Ok(false);
    }
    let selection = Selection::current()?;
    let before = selection.files()?;
    let after = Files {
        nsswitch: selection.selected_files()?.nsswitch,
        stacks: before.stacks.clone(),
    };
    if is_installed(&after) {
        return Ok(false);
    }
    selection.enable(&before, &after)?;
    Ok(true)
}
