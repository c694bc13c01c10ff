//! The edits of `enable`, in their order, and what it says of each.

use anyhow::{Context, bail};
use nsswarm_admin::authselect::{self, Files, Selection};
use nsswarm_admin::nsswitch::BEFORE;
use nsswarm_admin::pam::placing::{self, Placing};
use nsswarm_admin::pam::{self, MODULE, Stacks};
use nsswarm_admin::undo::{Mode, Undo};
use nsswarm_admin::{autofs, root_files, sshd};
use nsswarm_core::text::printable;
use nsswarm_host::nsswitch::edit::LastEdit;
use nsswarm_host::nsswitch::{Nsswitch, PATH};

use super::{Enablement, say_each};

/// What the edits came to, for the admin to read once they are known to stay.
#[derive(Default)]
pub(super) struct EditLog {
    /// Whether any file was changed, or would be but for a dry run.
    pub(super) is_changed: bool,
    pub(super) lines: Vec<String>,
    pub(super) notes: Vec<String>,
    /// The PAM stacks after the edits. `None` with `--no-pam`.
    pub(super) stacks: Option<Stacks>,
}

impl EditLog {
    fn push(&mut self, line: impl Into<String>) {
        self.lines.push(line.into());
    }

    fn push_nsswitch_changes(&mut self, before: &Nsswitch, after: &Nsswitch) {
        self.is_changed = true;
        self.push(format!("{PATH}:"));
        self.lines.extend(before.changes_to(after));
    }
}

impl Enablement<'_> {
    /// After an error, `undo` must restore the files.
    pub(super) fn edit_and_test(&self, undo: &Undo) -> anyhow::Result<EditLog> {
        let edited = self.edit_and_install(undo);
        if edited.is_err() && undo.restore().is_ok() {
            // The daemon may have installed its files while the node was enabled.
            let _ = root_files::remove_unless_enabled();
        }
        edited
    }

    fn edit_and_install(&self, undo: &Undo) -> anyhow::Result<EditLog> {
        let mut log = self.edit(Mode::Write(undo))?;
        if !self.args.no_pam {
            self.test_stacks(&mut log)?;
        }
        if let Some(config) = self.config {
            let installed = root_files::await_installation(config)?;
            if log.is_changed {
                log.lines.extend(installed);
            }
        }
        Ok(log)
    }

    /// The edit of nsswitch.conf, with the lines of sudo and of the subordinate ids.
    fn nsswitch_edit(&self) -> LastEdit {
        let mut edit = self.nsswitch.clone();
        if let Some(config) = self.config {
            root_files::redirect(&mut edit.after, config, self.args.keep_fallback);
        }
        edit
    }

    pub(super) fn test_stacks(&self, log: &mut EditLog) -> anyhow::Result<()> {
        let untested =
            pam::self_test::run(self.edition).context("the new PAM stacks fail their test")?;
        log.notes.extend(untested);
        Ok(())
    }

    /// Makes all edits. After an error, the `Undo` must restore the files.
    pub(super) fn edit(&self, mode: Mode) -> anyhow::Result<EditLog> {
        let mut log = EditLog::default();
        let generated = self.generated()?;
        // The stacks come first, so that the node never serves a user whom nothing judges.
        if !self.args.no_pam {
            self.edit_stacks(&generated, mode, &mut log)?;
        }
        match &self.authselect {
            Some((selection, old)) => select_profile(selection, old, &generated, mode, &mut log)?,
            None => self.edit_nsswitch(mode, &mut log)?,
        }
        // Without a configuration nobody knows what the files of sshd and autofs should be.
        if let Some(config) = self.config {
            let keys = sshd::enable(config, self.args.keep_fallback, mode.is_dry_run())?;
            let homes = autofs::enable(config, self.args.keep_fallback, mode.is_dry_run())?;
            let others = keys.and(homes);
            log.is_changed |= !others.changes.is_empty();
            log.lines.extend(others.changes);
            log.notes.extend(others.notes);
            log.notes
                .extend(root_files::notes(config, &self.nsswitch.before));
        }
        Ok(log)
    }

    /// The files that authselect is to generate. There are none on a host without it.
    pub(super) fn generated(&self) -> anyhow::Result<Files> {
        let Some((selection, old)) = &self.authselect else {
            return Ok(Files::default());
        };
        let mut new = old.clone();
        new.nsswitch = String::from_utf8_lossy(&self.nsswitch_edit().after.to_bytes()).into_owned();
        if self.args.no_pam {
            new.stacks = selection.selected_files()?.stacks;
        } else {
            for text in new.stacks.values_mut() {
                *text = pam::edit::enabled(text, &self.plan);
            }
        }
        Ok(new)
    }

    /// Edits the stacks that authselect does not generate, and checks them all.
    pub(super) fn edit_stacks(
        &self,
        generated: &Files,
        mode: Mode,
        log: &mut EditLog,
    ) -> anyhow::Result<()> {
        placing::check_ready(&self.plan, self.edition, &generated.stacks)
            .context(format!("{MODULE} cannot be placed, so nothing is changed"))?;
        let before = Stacks::load()?;
        let placing = Placing {
            plan: &self.plan,
            from_authselect: &generated.stacks,
            mode,
        };
        let placed = match placing.run() {
            Ok(placed) => placed,
            Err(cause) => {
                say!(
                    "{MODULE} was not placed: {}.",
                    printable(format!("{cause:#}"))
                );
                say_each("", &placing::instructions(&self.plan)?)?;
                bail!(
                    "without {MODULE} a barred user could get in, so nothing is changed; mend the cause above, or pass --no-pam"
                );
            }
        };
        log.is_changed |= !placed.changes.is_empty();
        log.lines
            .extend(placed.changes.iter().map(|line| printable(line.as_str())));
        if placed.changes.is_empty() && self.authselect.is_none() {
            log.push(format!("The PAM stacks already use {MODULE}."));
        } else if !placed.changes.is_empty() && !mode.is_dry_run() {
            match placed.stacks.lost_bypasses(&before).as_slice() {
                [] => log.push(format!("The PAM stacks now use {MODULE}.")),
                modules => log.push(format!("Logins no longer bypass {}.", modules.join(" or "))),
            }
        }
        log.stacks = Some(placed.stacks);
        Ok(())
    }

    fn edit_nsswitch(&self, mode: Mode, log: &mut EditLog) -> anyhow::Result<()> {
        let edit = self.nsswitch_edit();
        let (current, after) = (&self.editor.current, &edit.after);
        if after.asks_the_same(current) {
            log.push(format!(
                "{PATH} already uses nsswarm; there is nothing to do there."
            ));
            return Ok(());
        }
        log.push_nsswitch_changes(current, after);
        if !mode.is_dry_run() {
            self.editor.enable(&edit)?;
            log.push(format!(
                "{PATH} now uses nsswarm. The old file is {BEFORE}; `nsswarm disable` restores it."
            ));
        }
        Ok(())
    }
}

/// Has authselect generate `new` where the admin's profile generates `old`.
pub(super) fn select_profile(
    selection: &Selection,
    old: &Files,
    new: &Files,
    mode: Mode,
    log: &mut EditLog,
) -> anyhow::Result<()> {
    if authselect::is_installed(new) {
        log.push("authselect's files already use nsswarm; there is nothing to do.");
        return Ok(());
    }
    let [before, after] = [old, new].map(|files| Nsswitch::parse(files.nsswitch.as_bytes()));
    log.push_nsswitch_changes(&before, &after);
    for (name, text) in &new.stacks {
        for line in pam::edit::own_lines(text) {
            log.push(format!("+ {name}: {line}"));
        }
    }
    if !mode.is_dry_run() {
        selection.enable(old, new)?;
        log.push("authselect now uses a profile with nsswarm; `nsswarm disable` selects the old one again.");
    }
    Ok(())
}
