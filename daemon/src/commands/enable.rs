//! `nsswarm enable`

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use nsswarm_proto::Table;

use crate::config::Config;
use crate::nsswitch::file::{self, Editor};
use crate::nsswitch::{Memory, NETWORK_SERVICES, Nsswitch, PATH, Plan};
use crate::system::glibc;
use crate::system::nss::Module;
use crate::{client, doctor};

/// Put nsswarm into nsswitch.conf, in place of nis, ldap or sss
///
/// The service `warm` goes straight after `files` for passwd and group, and for shadow and netgroup where those are
/// served. The restrictions of `compat` stay in force. `nsswarm disable` undoes the edit.
#[derive(clap::Args)]
pub struct Args {
    /// Show the change and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Keep nis, ldap or sss after warm, for the accounts that nsswarm does not know
    #[arg(long)]
    keep_fallback: bool,
    /// Edit the file although no daemon answers, as when building an image
    #[arg(long)]
    force: bool,
}

pub fn run(args: Args, config_path: &Path) -> anyhow::Result<ExitCode> {
    let databases = match served() {
        Ok(databases) => databases,
        Err(_) if args.force => {
            let shadow = Config::load(config_path).is_ok_and(|config| config.accounts.shadow);
            ["passwd", "group"].into_iter().chain(shadow.then_some("shadow")).collect()
        }
        Err(cause) => return Err(cause.context(format!("nsswarm cannot answer, so {PATH} is unchanged"))),
    };
    ensure!(Path::new(PATH).exists(), "this host has no {PATH}; copy /usr/etc/nsswitch.conf there, or write one");
    let plan = Plan { databases, with_compat_lines: file::with_compat_lines(), keep_fallback: args.keep_fallback };
    let editor = Editor::open()?;
    // Starting from the file without us makes the result the same, however often and with whatever flags this ran.
    let current = &editor.current;
    let before = if current.names_warm() { current.disabled(editor.memory.as_ref()) } else { current.clone() };
    let after = before.enabled(&plan).context(PATH)?;
    if after.asks_the_same(current) {
        say!("{PATH} already uses nsswarm; there is nothing to do.");
        return Ok(ExitCode::SUCCESS);
    }

    let authselect = file::authselect_profile();
    if !args.dry_run && authselect.is_none() {
        editor.enable(&Memory { before: before.clone(), after: after.clone() })?;
    }
    for change in current.changes_to(&after) {
        say!("{change}");
    }
    if let Some(selection) = authselect {
        let (profile, features) = selection.split_first().map_or(("sssd", &[][..]), |(first, rest)| (first, rest));
        say!("\nauthselect writes this file. To make that change, run:");
        say!("  authselect create-profile nsswarm --base-on {profile}");
        say!("  $EDITOR /etc/authselect/custom/nsswarm/nsswitch.conf");
        say!("  {}", format!("authselect select custom/nsswarm {}", features.join(" ")).trim_end());
        bail!("authselect would undo the edit, so {PATH} is unchanged");
    }
    if args.dry_run {
        say!("This was a dry run; {PATH} is unchanged.");
    } else {
        say!("{PATH} now uses nsswarm. The old file is {}; `nsswarm disable` restores it.", file::BEFORE);
    }
    for remark in remarks(&before, &after, &plan) {
        say!("Note: {remark}.");
    }
    Ok(ExitCode::SUCCESS)
}

/// The databases that the daemon has data for, once the module has shown that it can answer from that.
fn served() -> anyhow::Result<Vec<&'static str>> {
    client::report()?;
    let data = client::snapshot()?;
    Module::warm()?.any_user()?;
    let snapshot = data.snapshot();
    let optional = [("shadow", Table::Shadow), ("netgroup", Table::Netgroups)];
    let optional = optional.into_iter().filter(|&(_, table)| snapshot.count(table) > 0).map(|(database, _)| database);
    Ok(["passwd", "group"].into_iter().chain(optional).collect())
}

fn remarks(before: &Nsswitch, after: &Nsswitch, plan: &Plan) -> Vec<String> {
    let mut remarks = Vec::new();
    for service in ["nis", "ldap"] {
        if before.reaches("passwd", service) && before.reaches("shadow", service) && !plan.databases.contains(&"shadow")
        {
            let cure = "to keep them, set shadow = true under [accounts] and run this again";
            remarks.push(format!("pam_unix no longer sees the passwords and expiry dates that {service} has; {cure}"));
        }
    }
    if plan.keep_fallback && !NETWORK_SERVICES.iter().any(|service| after.reaches("passwd", service)) {
        remarks.push("there is no fallback: the passwd line had none, or it is compat, which asks one service".into());
    }
    if doctor::nscd::is_in_front() {
        remarks.push("nscd answers before nsswarm is asked; stop it".into());
    }
    if !glibc::rereads_nsswitch() {
        remarks.push("with this glibc a running program keeps the old file; restart slurmd and slurmctld".into());
    }
    remarks
}
