//! `nsswarm enable`

use std::path::Path;

use anyhow::{Context, bail, ensure};
use nsswarm_admin::authselect::{self, Files, Selection};
use nsswarm_admin::doctor::{Level, confinement};
use nsswarm_admin::marked::EditReport;
use nsswarm_admin::nsswitch::{self, BEFORE, Editor};
use nsswarm_admin::pam::audit::{Kind, audit};
use nsswarm_admin::pam::placing::{self, Placement};
use nsswarm_admin::pam::{self, MODULE, Plan, Stacks};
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
/// The service `warm` goes straight after `files` for passwd, group, shadow and netgroup, in place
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
}

/// The change that is to be made to this node, and what it rests on.
struct Switch<'a> {
    args: &'a Args,
    /// `None` only with `--force`.
    edition: Option<&'a Edition>,
    nsswitch: LastEdit,
    plan: Plan,
}

pub(super) fn run(args: Args, config_path: &Path) -> anyhow::Result<()> {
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
    let switch_from = |before: Nsswitch| -> anyhow::Result<Switch> {
        let after = before.enabled(&options).context(PATH)?;
        Ok(Switch {
            args: &args,
            edition,
            plan: Plan::new(in_force, edition.and_then(Facts::of).as_ref(), &before),
            nsswitch: LastEdit { before, after },
        })
    };
    let switch;
    let is_changed = if authselect::writes_nsswitch() {
        let selection = Selection::current()?;
        let old = selection.files()?;
        // The admin's own profile names warm if they added it by hand.
        switch = switch_from(Nsswitch::parse(old.nsswitch.as_bytes()).without_warm(None))?;
        switch.by_authselect(&selection, &old)?
    } else {
        switch = switch_from(editor.current.without_warm(editor.last_edit.as_ref()))?;
        switch.by_editing(&editor)?
    };

    // Without a configuration nobody knows what the files of sshd and autofs should be.
    let mut others = EditReport::default();
    if let Some(config) = &config {
        let keys = sshd::enable(config, args.dry_run)?;
        others = keys.and(autofs::enable(config, args.keep_fallback, args.dry_run)?);
    }
    say_each("", &others.changes)?;
    if !is_changed && others.changes.is_empty() {
        say!("{NOTHING_TO_CHANGE}.");
    }

    let mut remarks = remarks(&switch.nsswitch, &options);
    remarks.extend(others.notes);
    remarks.extend(switch.login_remarks(config.as_ref()));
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
    /// Has authselect generate nsswitch.conf and the PAM stacks with our edits to `old`. Returns
    /// whether any file was changed, or would be but for a dry run.
    fn by_authselect(&self, selection: &Selection, old: &Files) -> anyhow::Result<bool> {
        let after = &self.nsswitch.after;
        let mut new = old.clone();
        new.nsswitch = String::from_utf8_lossy(&after.to_bytes()).into_owned();
        if self.args.no_pam {
            new.stacks = selection.selected_files()?.stacks;
        } else if let Err(cause) =
            placing::place_in_texts(&mut new.stacks, &self.plan, self.edition)
        {
            bail!(
                "{MODULE} cannot be placed, so nothing is changed: {cause:#}; mend that, or pass --no-pam"
            );
        }
        if !self.args.dry_run && !selection.enable(old, &new)? {
            say!("authselect's files already use nsswarm; there is nothing to do.");
            return Ok(false);
        }
        let selected = Nsswitch::parse(old.nsswitch.as_bytes());
        say_each("", &selected.changes_to(after))?;
        for (name, text) in &new.stacks {
            say_each(&format!("+ {name}: "), &pam::edit::own_lines(text))?;
        }
        if self.args.dry_run {
            say!("This was a dry run; authselect's files are unchanged.");
        } else {
            say!(
                "authselect now uses a profile with nsswarm; `nsswarm disable` selects the old one again."
            );
        }
        Ok(true)
    }

    /// Edits the PAM stacks and then nsswitch.conf, so that the node never serves a user whom
    /// nothing judges. Returns as `by_authselect` does.
    fn by_editing(&self, editor: &Editor) -> anyhow::Result<bool> {
        let dry_run = self.args.dry_run;
        let mut placement = None;
        if !self.args.no_pam {
            placement = Some(placing::place(&self.plan, self.edition, dry_run)?);
        }
        if let Some(Placement::Impossible {
            cause,
            can_fail_open: true,
        }) = &placement
        {
            self.explain_unplaced(cause)?;
            bail!(
                "without {MODULE} a barred user could get in, so nothing is changed; mend the cause above, or pass --no-pam"
            );
        }

        let is_new = !self.nsswitch.after.asks_the_same(&editor.current);
        if is_new {
            if !dry_run && let Err(error) = editor.enable(&self.nsswitch) {
                if let Some(Placement::Done { backup, .. }) = &placement {
                    backup.restore()?;
                }
                return Err(error);
            }
            say_each("", &editor.current.changes_to(&self.nsswitch.after))?;
        }
        match (is_new, dry_run) {
            (false, _) => say!("{PATH} already uses nsswarm; there is nothing to do there."),
            (true, true) => say!("This was a dry run; {PATH} is unchanged."),
            (true, false) => say!(
                "{PATH} now uses nsswarm. The old file is {BEFORE}; `nsswarm disable` restores it."
            ),
        }
        match &placement {
            None => {}
            Some(Placement::AlreadyDone) => say!("The PAM stacks already use {MODULE}."),
            Some(Placement::Impossible { cause, .. }) => self.explain_unplaced(cause)?,
            Some(Placement::Done { lines, .. }) => {
                say_each("+ ", lines)?;
                if dry_run {
                    say!("This was a dry run; the PAM stacks are unchanged.");
                } else {
                    say!("The PAM stacks now use {MODULE}.");
                }
            }
        }
        Ok(is_new || matches!(placement, Some(Placement::Done { .. })))
    }

    fn explain_unplaced(&self, cause: &anyhow::Error) -> anyhow::Result<()> {
        let cause = printable(format!("{cause:#}"));
        say!("{MODULE} was not placed: {cause}.");
        // Lines for a module that cannot answer would lock every directory user out.
        if placing::check_ready(self.edition).is_ok() {
            say!("{}", placing::instructions(&self.plan)?);
        }
        Ok(())
    }

    /// What is left to say of logins once the stacks are as they will stay.
    fn login_remarks(&self, config: Option<&Config>) -> Vec<String> {
        let mut remarks = Vec::new();
        if let (Some(config), Some(facts)) = (config, self.edition.and_then(Facts::of)) {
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
                let mut faults = audit(&stacks, &self.plan);
                faults.retain(|fault| fault.kind != Kind::Unenforced || stacks.name(MODULE));
                remarks.extend(faults.iter().map(ToString::to_string));
            }
            Err(error) => remarks.push(format!("{error:#}")),
        }
        remarks
    }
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
