//! `nsswarm enable`

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, anyhow, bail, ensure};
use nsswarm_admin::authselect::{self, Selection};
use nsswarm_admin::doctor::{Level, confinement};
use nsswarm_admin::marked::EditReport;
use nsswarm_admin::nsswitch::{self, Editor};
use nsswarm_admin::pam::audit::{Kind, audit};
use nsswarm_admin::pam::placing::{self, Placement};
use nsswarm_admin::pam::{self, Stacks};
use nsswarm_admin::{autofs, client, doctor, sshd};
use nsswarm_core::config::Config;
use nsswarm_core::payload::Payload;
use nsswarm_core::text::printable;
use nsswarm_host::config_file;
use nsswarm_host::glibc;
use nsswarm_host::nss::Module;
use nsswarm_host::nsswitch::edit::{EditOptions, LastEdit};
use nsswarm_host::nsswitch::{NETWORK_SERVICES, Nsswitch, PATH, with_compat_lines};
use nsswarm_proto::Table;
use nsswarm_proto::snapshot::Snapshot;

use super::NOTHING_TO_CHANGE;

/// Put nsswarm into nsswitch.conf and the PAM stacks
///
/// The service `warm` goes straight after `files` for passwd, group, shadow and netgroup, in place
/// of nis, ldap or sss. The restrictions of `compat` stay in force. pam_warm.so then decides who
/// may log in, and pam_sss or pam_ldap goes on checking passwords. Where SSH keys or automount maps
/// are served, sshd and autofs are pointed at them too. `nsswarm disable` undoes the edits.
#[derive(clap::Args)]
pub struct Args {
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

/// What is known of the node that is to be switched.
struct Node {
    config: Option<Config>,
    /// `None` only with `--force`.
    data: Option<Payload>,
    /// `Config::id` of the settings that the daemon runs with, if one runs.
    running_id: Option<String>,
}

impl Node {
    fn examine(args: &Args, config_path: &Path) -> anyhow::Result<Self> {
        let data = match served() {
            Ok(data) => Some(data),
            Err(_) if args.force => None,
            Err(cause) => {
                return Err(cause.context(format!("nsswarm cannot answer, so {PATH} is unchanged")));
            }
        };
        let running_id = client::report().ok().and_then(|report| report.config_id);
        Ok(Self {
            config: config_file::load(config_path).ok(),
            data,
            running_id,
        })
    }

    fn snapshot(&self) -> Option<Snapshot<'_>> {
        self.data.as_ref().map(Payload::snapshot)
    }

    fn nsswitch_options(&self, args: &Args) -> EditOptions {
        let has = |table| {
            self.snapshot()
                .is_some_and(|snapshot| snapshot.count(table) > 0)
        };
        EditOptions {
            serves_shadow: has(Table::Shadow)
                || self.config.as_ref().is_some_and(nsswitch::may_serve_shadow),
            has_netgroups: has(Table::Netgroups),
            with_compat_lines: with_compat_lines(),
            keep_fallback: args.keep_fallback,
        }
    }

    /// An old module is bypassed only on the strength of rules that are in force.
    fn pam_plan(&self, before: &Nsswitch) -> pam::Plan {
        let config = match (&self.config, &self.running_id) {
            (None, _) => Err("nsswarm has no valid configuration"),
            (Some(config), Some(id)) if config.id() != *id => {
                Err("the daemon has not loaded the present configuration")
            }
            (Some(config), _) => Ok(config),
        };
        pam::Plan::new(config, self.snapshot(), before)
    }
}

/// The data, once the daemon and the module have shown that they answer from it.
fn served() -> anyhow::Result<Payload> {
    client::report()?;
    let data = client::snapshot()?;
    Module::warm()?.any_user()?;
    Ok(data)
}

pub fn run(args: Args, config_path: &Path) -> anyhow::Result<ExitCode> {
    let node = Node::examine(&args, config_path)?;
    ensure!(
        Path::new(PATH).exists(),
        "this host has no {PATH}; copy /usr/etc/nsswitch.conf there, or write one"
    );
    let selinux = confinement::selinux();
    ensure!(
        selinux.level != Level::Failure || args.force || args.keep_fallback,
        "{}, and nothing is changed; {}",
        selinux.message,
        selinux.cure.unwrap_or_default()
    );
    let editor = Editor::open()?;
    let options = node.nsswitch_options(&args);
    let switched = if authselect::writes_nsswitch() {
        switch_by_authselect(&args, &node, &options)?
    } else {
        switch_files(&args, &node, &options, &editor)?
    };
    let others = switch_keys_and_homes(&args, &node)?;
    for change in &others.changes {
        say!("{change}");
    }
    if !switched.is_changed && others.changes.is_empty() {
        say!("{NOTHING_TO_CHANGE}.");
    }

    let mut remarks = remarks(&switched.nsswitch, &options);
    remarks.extend(others.notes);
    remarks.extend(login_remarks(&args, &node, &switched.pam_plan));
    for remark in remarks {
        say!("Note: {}.", printable(remark));
    }
    Ok(ExitCode::SUCCESS)
}

/// What the node was switched from and to.
struct Switched {
    nsswitch: LastEdit,
    pam_plan: pam::Plan,
    /// Whether any file was changed, or would be but for a dry run.
    is_changed: bool,
}

/// Has authselect generate nsswitch.conf and the PAM stacks with our edits.
fn switch_by_authselect(
    args: &Args,
    node: &Node,
    options: &EditOptions,
) -> anyhow::Result<Switched> {
    let selection = Selection::current()?;
    let old = selection.files()?;
    // The admin's own profile names warm if they added it by hand.
    let selected = Nsswitch::parse(old.nsswitch.as_bytes());
    let before = selected.without_warm(None);
    let after = before.enabled(options).context(PATH)?;
    let pam_plan = node.pam_plan(&before);

    let mut new = old.clone();
    new.nsswitch = String::from_utf8_lossy(&after.to_bytes()).into_owned();
    if args.no_pam {
        new.stacks = selection.selected_files()?.stacks;
    } else {
        placing::place_in_texts(&mut new.stacks, &pam_plan, node.snapshot())
            .map_err(|cause| anyhow!("{} cannot be placed, so nothing is changed: {cause:#}; mend that, or pass --no-pam", pam::MODULE))?;
    }
    let is_changed = args.dry_run || selection.enable(&old, &new)?;
    if !is_changed {
        say!("authselect's files already use nsswarm; there is nothing to do.");
    } else {
        for change in selected.changes_to(&after) {
            say!("{change}");
        }
        for (name, text) in &new.stacks {
            for line in pam::edit::own_lines(text) {
                say!("+ {name}: {line}");
            }
        }
        if args.dry_run {
            say!("This was a dry run; authselect's files are unchanged.");
        } else {
            say!(
                "authselect now uses a profile with nsswarm; `nsswarm disable` selects the old one again."
            );
        }
    }
    Ok(Switched {
        nsswitch: LastEdit { before, after },
        pam_plan,
        is_changed,
    })
}

/// Edits the PAM stacks and then nsswitch.conf, so that the node never serves a user whom nothing
/// judges.
fn switch_files(
    args: &Args,
    node: &Node,
    options: &EditOptions,
    editor: &Editor,
) -> anyhow::Result<Switched> {
    // Starting from the file without us makes the result the same, however often and with whatever
    // flags this ran.
    let before = editor.current.without_warm(editor.last_edit.as_ref());
    let after = before.enabled(options).context(PATH)?;
    let pam_plan = node.pam_plan(&before);
    let edit = LastEdit { before, after };

    let placement = if args.no_pam {
        None
    } else {
        Some(placing::place(&pam_plan, node.snapshot(), args.dry_run)?)
    };
    if let Some(Placement::Impossible {
        cause,
        can_fail_open: true,
    }) = &placement
    {
        explain_unplaced(cause, node, &pam_plan)?;
        bail!(
            "without {} a barred user could get in, so nothing is changed; mend the cause above, or pass --no-pam",
            pam::MODULE
        );
    }
    let is_new = !edit.after.asks_the_same(&editor.current);
    if is_new
        && !args.dry_run
        && let Err(error) = editor.enable(&edit)
    {
        if let Some(Placement::Done {
            backup: Some(backup),
            ..
        }) = &placement
        {
            backup.restore()?;
        }
        return Err(error);
    }

    if is_new {
        for change in editor.current.changes_to(&edit.after) {
            say!("{change}");
        }
    }
    match (is_new, args.dry_run) {
        (false, _) => say!("{PATH} already uses nsswarm; there is nothing to do there."),
        (true, true) => say!("This was a dry run; {PATH} is unchanged."),
        (true, false) => say!(
            "{PATH} now uses nsswarm. The old file is {}; `nsswarm disable` restores it.",
            nsswitch::BEFORE
        ),
    }
    match &placement {
        None => {}
        Some(Placement::AlreadyDone) => say!("The PAM stacks already use {}.", pam::MODULE),
        Some(Placement::Impossible { cause, .. }) => explain_unplaced(cause, node, &pam_plan)?,
        Some(Placement::Done { lines, .. }) => {
            for line in lines {
                say!("+ {line}");
            }
            if args.dry_run {
                say!("This was a dry run; the PAM stacks are unchanged.");
            } else {
                say!("The PAM stacks now use {}.", pam::MODULE);
            }
        }
    }
    Ok(Switched {
        nsswitch: edit,
        pam_plan,
        is_changed: is_new || matches!(placement, Some(Placement::Done { .. })),
    })
}

/// Edits the files of sshd and autofs. Without a configuration nobody knows what they should be, so
/// they stay.
fn switch_keys_and_homes(args: &Args, node: &Node) -> anyhow::Result<EditReport> {
    let Some(config) = &node.config else {
        return Ok(EditReport::default());
    };
    let keys = sshd::enable(config, args.dry_run)?;
    let homes = autofs::enable(config, args.keep_fallback, args.dry_run)?;
    Ok(keys.and(homes))
}

fn explain_unplaced(cause: &anyhow::Error, node: &Node, plan: &pam::Plan) -> anyhow::Result<()> {
    say!(
        "{} was not placed: {}.",
        pam::MODULE,
        printable(format!("{cause:#}"))
    );
    // Lines for a module that cannot answer would lock every directory user out.
    if placing::check_ready(node.snapshot()).is_ok() {
        for line in placing::instructions(plan)? {
            say!("{line}");
        }
    }
    Ok(())
}

fn remarks(LastEdit { before, after }: &LastEdit, options: &EditOptions) -> Vec<String> {
    let mut remarks = Vec::new();
    for service in ["nis", "ldap"] {
        if before.reaches_here("passwd", service)
            && before.reaches_here("shadow", service)
            && !options.serves_shadow
        {
            let cure = "to keep them, set shadow = true under [accounts] and run this again";
            remarks.push(format!(
                "pam_unix no longer sees the passwords and expiry dates that {service} has; {cure}"
            ));
        }
    }
    if options.keep_fallback
        && !NETWORK_SERVICES
            .iter()
            .any(|service| after.reaches_here("passwd", service))
    {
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
        remarks.push(
            "with this glibc a running program keeps the old file; restart slurmd and slurmctld"
                .into(),
        );
    }
    remarks
}

/// What is left to say of logins once the stacks are as they will stay.
fn login_remarks(args: &Args, node: &Node, plan: &pam::Plan) -> Vec<String> {
    let mut remarks = Vec::new();
    if let Some(config) = &node.config
        && let Some(snapshot) = node.snapshot()
    {
        for (list, name) in config.access.unserved_names(snapshot) {
            remarks.push(format!(
                "{name} in {list} is not served, and so matches nobody"
            ));
        }
    }
    // After a dry run the stacks are not yet what they will be.
    if args.dry_run && !args.no_pam {
        return remarks;
    }
    match Stacks::load() {
        Ok(stacks) => {
            let faults = audit(&stacks, plan).into_iter();
            let unsaid =
                faults.filter(|fault| fault.kind != Kind::Unenforced || stacks.name(pam::MODULE));
            remarks.extend(unsaid.map(|fault| fault.to_string()));
        }
        Err(error) => remarks.push(format!("{error:#}")),
    }
    remarks
}
