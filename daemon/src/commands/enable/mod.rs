//! `nsswarm enable`

mod trial;
mod upgrade;

use std::path::Path;

use anyhow::{Context, bail, ensure};
use nsswarm_admin::authselect::{self, Files, Selection};
use nsswarm_admin::doctor::{Level, confinement};
use nsswarm_admin::nsswitch::{self, BEFORE, Editor};
use nsswarm_admin::pam::audit::audit;
use nsswarm_admin::pam::placing::{self, Placing};
use nsswarm_admin::pam::{self, MODULE, Plan, Stacks};
use nsswarm_admin::undo::Undo;
use nsswarm_admin::{autofs, client, doctor, sshd};
use nsswarm_core::Edition;
use nsswarm_core::access::Facts;
use nsswarm_core::config::Config;
use nsswarm_core::text::printable;
use nsswarm_host::nss::Module;
use nsswarm_host::nsswitch::edit::{EditOptions, LastEdit};
use nsswarm_host::nsswitch::{NETWORK_SERVICES, Nsswitch, PATH, with_compat_lines};
use nsswarm_host::{config_file, glibc};
use nsswarm_proto::Table;

use super::{NOTHING_TO_CHANGE, say_each};

/// Put nsswarm into nsswitch.conf and the PAM stacks
///
/// It first compares a sample of users with the old tool, and changes nothing if any would gain or
/// lose by the switch. The service `warm` then goes straight after `files` for passwd, group, shadow and netgroup, in place
/// of nis, ldap or sss. The restrictions of `compat` stay in force. pam_warm.so then decides who
/// may log in, and pam_sss or pam_ldap goes on checking passwords. Where SSH keys or automount maps
/// are served, sshd and autofs are pointed at them too. `nsswarm disable` undoes the edits.
#[derive(clap::Args)]
pub(super) struct Args {
    /// Show the change and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Keep nis, ldap or sss after warm, for the accounts that nsswarm does not know
    #[arg(long)]
    keep_fallback: bool,
    /// Edit the files although no daemon answers, as when building an image
    #[arg(long)]
    force: bool,
    /// Leave the PAM stacks alone; a user whom sssd or nslcd bars may then get in while the
    /// directory is down
    #[arg(long)]
    no_pam: bool,
    /// Go on although some users would gain or lose a login, an id, a group, a home or a key
    #[arg(long)]
    accept_differences: bool,
    /// Do not compare with the old tool first, as on many nodes of which one has passed
    #[arg(long)]
    no_trial: bool,
    /// Only bring the PAM lines up to date. The package passes this after an upgrade
    #[arg(long, hide = true, value_name = "VERSION", conflicts_with_all = ["dry_run", "no_pam"])]
    upgraded_from: Option<String>,
}

/// The change that is to be made to this node, and what it rests on.
struct Switch<'a> {
    args: &'a Args,
    /// `None` only with `--force`.
    edition: Option<&'a Edition>,
    /// `None` only if there is no valid configuration.
    config: Option<&'a Config>,
    editor: Editor,
    /// The selection and what the admin's profile generates, where authselect writes the files.
    authselect: Option<(Selection, Files)>,
    nsswitch: LastEdit,
    plan: Plan,
}

/// What the edits came to, for the admin to read once they are known to stay.
#[derive(Default)]
struct Summary {
    /// Whether any file was changed, or would be but for a dry run.
    is_changed: bool,
    lines: Vec<String>,
    notes: Vec<String>,
}

impl Summary {
    fn say(&mut self, line: impl Into<String>) {
        self.lines.push(line.into());
    }

    fn say_each(&mut self, prefix: &str, lines: &[String]) {
        let lines = lines.iter().map(|line| format!("{prefix}{line}"));
        self.lines.extend(lines);
    }
}

pub(super) fn run(args: Args, config_path: &Path) -> anyhow::Result<()> {
    if args.upgraded_from.is_none() && !args.force {
        trial::await_settings(config_path)?;
    }
    let data = match served() {
        Err(_) if args.force => None,
        data => Some(data.context(format!("nsswarm cannot answer, so {PATH} is unchanged"))?),
    };
    let edition = data.as_ref();
    let running_id = client::report().ok().and_then(|report| report.config_id);
    let config = config_file::load(config_path).ok();
    // An old module is bypassed only on the strength of rules that are in force.
    let in_force = match &config {
        None => Err("nsswarm has no valid configuration"),
        Some(config) if running_id.is_some_and(|id| config.id() != id) => {
            Err("the daemon has not loaded the present configuration")
        }
        Some(config) => Ok(config),
    };
    ensure!(
        Path::new(PATH).exists(),
        "this host has no {PATH}; copy /usr/etc/nsswitch.conf there, or write one"
    );
    let selinux = confinement::selinux();
    if selinux.level == Level::Failure && !args.force && !args.keep_fallback {
        let cure = selinux.cure.unwrap_or_default();
        bail!("{}, and nothing is changed; {cure}", selinux.message);
    }

    let editor = Editor::open()?;
    let has = |table| edition.is_some_and(|edition| edition.snapshot.snapshot().count(table) > 0);
    let may_serve_shadow = config.as_ref().is_some_and(nsswitch::may_serve_shadow);
    let options = EditOptions {
        serves_shadow: has(Table::Shadow) || may_serve_shadow,
        has_netgroups: has(Table::Netgroups),
        with_compat_lines: with_compat_lines(),
        keep_fallback: args.keep_fallback,
    };
    // Starting from the file without us makes the result the same, however often and with whatever
    // flags this ran.
    let mut authselect = None;
    let mut before = editor.current.without_warm(editor.last_edit.as_ref());
    if authselect::writes_nsswitch() {
        let selection = Selection::current()?;
        let old = selection.files()?;
        // The admin's own profile names warm if they added it by hand.
        before = Nsswitch::parse(old.nsswitch.as_bytes()).without_warm(None);
        authselect = Some((selection, old));
    }
    let after = before.enabled(&options).context(PATH)?;
    let switch = Switch {
        args: &args,
        edition,
        config: config.as_ref(),
        editor,
        authselect,
        plan: Plan::new(in_force, edition.and_then(Facts::of).as_ref(), &before),
        nsswitch: LastEdit { before, after },
    };

    if let Some(old_version) = &args.upgraded_from {
        return upgrade::run(switch, old_version);
    }
    if !args.no_pam && !args.accept_differences {
        switch.plan.check_no_rule_is_dropped()?;
    }

    let mut summary = switch.edit(&Undo::begin()?, true)?;
    if summary.is_changed {
        switch.try_first()?;
    }
    if !args.dry_run {
        let undo = Undo::begin()?;
        summary = switch
            .edit_and_test(&undo)
            .map_err(|error| undo.because_of(error))?;
    }

    say_each("", &summary.lines)?;
    if !summary.is_changed {
        say!("{NOTHING_TO_CHANGE}.");
    }
    let mut remarks = remarks(&switch.nsswitch, &options);
    remarks.extend(summary.notes);
    remarks.extend(switch.login_remarks());
    for remark in remarks {
        say!("Note: {}.", printable(remark));
    }
    Ok(())
}

/// The data, once the daemon and the module have shown that they answer from it.
fn served() -> anyhow::Result<Edition> {
    client::report()?;
    let data = client::edition()?;
    Module::warm()?.any_user()?;
    Ok(data)
}

impl Switch<'_> {
    /// After an error, `undo` must restore the files.
    fn edit_and_test(&self, undo: &Undo) -> anyhow::Result<Summary> {
        let mut summary = self.edit(undo, false)?;
        if !self.args.no_pam {
            let untested =
                pam::self_test::run(self.edition).context("the new PAM stacks fail their test")?;
            summary.notes.extend(untested);
        }
        Ok(summary)
    }

    /// Makes all edits, unless it is a dry run. After an error, `undo` must restore the files.
    fn edit(&self, undo: &Undo, dry_run: bool) -> anyhow::Result<Summary> {
        let mut summary = Summary::default();
        let generated = self.generated()?;
        // The stacks come first, so that the node never serves a user whom nothing judges.
        if !self.args.no_pam {
            self.edit_stacks(&generated, undo, dry_run, &mut summary)?;
        }
        match &self.authselect {
            Some((selection, old)) => {
                select_profile(selection, old, &generated, dry_run, &mut summary)?
            }
            None => self.edit_nsswitch(dry_run, &mut summary)?,
        }
        // Without a configuration nobody knows what the files of sshd and autofs should be.
        if let Some(config) = self.config {
            let keys = sshd::enable(config, self.args.keep_fallback, dry_run)?;
            let homes = autofs::enable(config, self.args.keep_fallback, dry_run)?;
            let others = keys.and(homes);
            summary.is_changed |= !others.changes.is_empty();
            summary.lines.extend(others.changes);
            summary.notes.extend(others.notes);
        }
        Ok(summary)
    }

    /// The files that authselect is to generate. There are none on a host without it.
    fn generated(&self) -> anyhow::Result<Files> {
        let Some((selection, old)) = &self.authselect else {
            return Ok(Files::default());
        };
        let mut new = old.clone();
        new.nsswitch = String::from_utf8_lossy(&self.nsswitch.after.to_bytes()).into_owned();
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
    fn edit_stacks(
        &self,
        generated: &Files,
        undo: &Undo,
        dry_run: bool,
        summary: &mut Summary,
    ) -> anyhow::Result<()> {
        if let Err(cause) = placing::check_ready(self.edition, &generated.stacks) {
            bail!(
                "{MODULE} cannot be placed, so nothing is changed: {cause:#}; mend that, or pass --no-pam"
            );
        }
        let placing = Placing {
            plan: &self.plan,
            from_authselect: &generated.stacks,
            dry_run,
            undo,
        };
        let changes = match placing.run() {
            Ok(changes) => changes,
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
        summary
            .lines
            .extend(changes.iter().map(|line| printable(line.as_str())));
        summary.is_changed |= !changes.is_empty();
        match (changes.is_empty(), dry_run) {
            (true, _) if self.authselect.is_some() => {}
            (true, _) => summary.say(format!("The PAM stacks already use {MODULE}.")),
            (false, true) => summary.say("This was a dry run; the PAM stacks are unchanged."),
            (false, false) => summary.say(format!("The PAM stacks now use {MODULE}.")),
        }
        Ok(())
    }

    fn edit_nsswitch(&self, dry_run: bool, summary: &mut Summary) -> anyhow::Result<()> {
        let (current, after) = (&self.editor.current, &self.nsswitch.after);
        if after.asks_the_same(current) {
            summary.say(format!(
                "{PATH} already uses nsswarm; there is nothing to do there."
            ));
            return Ok(());
        }
        summary.is_changed = true;
        summary.say_each("", &current.changes_to(after));
        if dry_run {
            summary.say(format!("This was a dry run; {PATH} is unchanged."));
        } else {
            self.editor.enable(&self.nsswitch)?;
            summary.say(format!(
                "{PATH} now uses nsswarm. The old file is {BEFORE}; `nsswarm disable` restores it."
            ));
        }
        Ok(())
    }

    /// What is left to say of logins once the stacks are as they will stay.
    fn login_remarks(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        if let (Some(config), Some(facts)) = (self.config, self.edition.and_then(Facts::of)) {
            for (list, name) in facts.unknown_names(&config.access) {
                let remark =
                    format!("{name} in {list} is not in the directory, and so matches nobody");
                remarks.push(remark);
            }
        }
        // After a dry run the stacks are not yet what they will be.
        if self.args.dry_run && !self.args.no_pam {
            return remarks;
        }
        match Stacks::load() {
            Ok(stacks) => {
                remarks.extend(audit(&stacks, &self.plan).iter().map(ToString::to_string))
            }
            Err(error) => remarks.push(format!("{error:#}")),
        }
        remarks
    }
}

/// Has authselect generate `new` where the admin's profile generates `old`.
fn select_profile(
    selection: &Selection,
    old: &Files,
    new: &Files,
    dry_run: bool,
    summary: &mut Summary,
) -> anyhow::Result<()> {
    if authselect::is_installed(new) {
        summary.say("authselect's files already use nsswarm; there is nothing to do.");
        return Ok(());
    }
    summary.is_changed = true;
    let [before, after] = [old, new].map(|files| Nsswitch::parse(files.nsswitch.as_bytes()));
    summary.say_each("", &before.changes_to(&after));
    for (name, text) in &new.stacks {
        summary.say_each(&format!("+ {name}: "), &pam::edit::own_lines(text));
    }
    if dry_run {
        summary.say("This was a dry run; authselect's files are unchanged.");
    } else {
        selection.enable(old, new)?;
        summary.say("authselect now uses a profile with nsswarm; `nsswarm disable` selects the old one again.");
    }
    Ok(())
}

fn remarks(LastEdit { before, after }: &LastEdit, options: &EditOptions) -> Vec<String> {
    let mut remarks = Vec::new();
    for service in ["nis", "ldap"] {
        let was_asked_for = |database| before.reaches_here(database, service);
        if was_asked_for("passwd") && was_asked_for("shadow") && !options.serves_shadow {
            let cure = "to keep them, set shadow = true under [accounts] and run this again";
            remarks.push(format!(
                "pam_unix no longer sees the passwords and expiry dates that {service} has; {cure}"
            ));
        }
    }
    let is_fallback = |service: &&str| after.reaches_here("passwd", service);
    if options.keep_fallback && !NETWORK_SERVICES.iter().any(is_fallback) {
        remarks.push("there is no fallback: the passwd line had none, or it is compat, which asks one service".into());
    }
    for finding in [
        confinement::selinux(),
        confinement::apparmor(),
        confinement::programs_of_32_bits(after),
    ] {
        if let Some(cure) = finding.cure {
            remarks.push(format!("{}; {cure}", finding.message));
        }
    }
    if doctor::nscd::is_in_front() {
        remarks.push("nscd answers before nsswarm is asked; stop it".into());
    }
    if !glibc::rereads_nsswitch() {
        let cure = "restart slurmd and slurmctld";
        remarks.push(format!(
            "with this glibc a running program keeps the old file; {cure}"
        ));
    }
    remarks
}
