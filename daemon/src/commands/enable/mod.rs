//! `nsswarm enable`: the order of its steps.

mod edits;
mod remarks;
mod trial;
mod upgrade;

use std::path::Path;

use anyhow::{Context, bail, ensure};
use nsswarm_admin::authselect::{self, Files, Selection};
use nsswarm_admin::client;
use nsswarm_admin::doctor::{Level, confinement};
use nsswarm_admin::nsswitch::{self, Editor};
use nsswarm_admin::pam::Plan;
use nsswarm_admin::undo::{Mode, Undo};
use nsswarm_core::Edition;
use nsswarm_core::access::Facts;
use nsswarm_core::config::Config;
use nsswarm_core::text::printable;
use nsswarm_host::config_file;
use nsswarm_host::nss::Module;
use nsswarm_host::nsswitch::edit::{EditOptions, LastEdit};
use nsswarm_host::nsswitch::{Nsswitch, PATH, with_compat_lines};
use nsswarm_proto::Table;

use super::interrupts::HeldInterrupts;
use super::{NOTHING_TO_CHANGE, say_each};

/// Put nsswarm into nsswitch.conf and the PAM stacks
///
/// It first compares a sample of users with the old tool, and changes nothing if any would gain or
/// lose by the switch.
///
/// The service `warm` then goes straight after `files` for passwd, group, shadow and netgroup, in
/// place of nis, ldap or sss. The restrictions of `compat` stay in force. pam_warm.so then decides
/// who may log in, and pam_sss or pam_ldap goes on checking passwords. Where SSH keys or automount
/// maps are served, sshd and autofs are pointed at them too. `nsswarm disable` undoes the edits.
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
struct Enablement<'a> {
    args: &'a Args,
    /// The served data. `None` if no daemon answers, which `--force` allows.
    edition: Option<&'a Edition>,
    /// `None` only if there is no valid configuration.
    config: Option<&'a Config>,
    editor: Editor,
    /// The selection and what the admin's profile generates, where authselect writes the files.
    authselect: Option<(Selection, Files)>,
    nsswitch: LastEdit,
    options: EditOptions,
    plan: Plan,
}

pub(super) fn run(args: Args, config_path: &Path) -> anyhow::Result<()> {
    if args.upgraded_from.is_none() && !args.force {
        trial::await_settings(config_path)?;
    }
    let data = match served() {
        Err(_) if args.force => None,
        Err(error) if matches!(config_path.try_exists(), Ok(false)) => bail!(
            "nsswarm cannot answer, so {PATH} is unchanged: {error:#}. There is no {}; run `nsswarm init` first",
            config_path.display()
        ),
        data => Some(data.context(format!("nsswarm cannot answer, so {PATH} is unchanged"))?),
    };
    let config = config_file::load(config_path).ok();
    let enablement = Enablement::plan(&args, data.as_ref(), config.as_ref())?;
    if let Some(old_version) = &args.upgraded_from {
        return upgrade::run(enablement, old_version);
    }
    if !args.no_pam && !args.accept_differences {
        enablement.plan.check_no_rule_is_dropped()?;
    }

    let mut log = enablement.edit(Mode::DryRun)?;
    if log.is_changed {
        enablement.try_first()?;
    }
    let _interrupts = HeldInterrupts::begin()?;
    if !args.dry_run {
        let undo = Undo::begin()?;
        let edited = enablement.edit_and_test(&undo);
        log = edited.map_err(|error| undo.because_of(error))?;
    }

    say_each("", &log.lines)?;
    if !log.is_changed {
        say!("{NOTHING_TO_CHANGE}.");
    } else if args.dry_run {
        say!("This was a dry run; every file is unchanged.");
    }
    for remark in enablement.remarks(log) {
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

impl<'a> Enablement<'a> {
    fn plan(
        args: &'a Args,
        edition: Option<&'a Edition>,
        config: Option<&'a Config>,
    ) -> anyhow::Result<Self> {
        let running_id = client::report().ok().and_then(|report| report.config_id);
        // An old module is bypassed only on the strength of rules that are in force.
        let in_force = match config {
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
        let has =
            |table| edition.is_some_and(|edition| edition.snapshot.snapshot().count(table) > 0);
        let may_serve_shadow = config.is_some_and(nsswitch::may_serve_shadow);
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
        Ok(Self {
            args,
            edition,
            config,
            editor,
            authselect,
            options,
            plan: Plan::new(in_force, edition.and_then(Facts::of).as_ref(), &before),
            nsswitch: LastEdit { before, after },
        })
    }
}
