//! `nsswarm verify`

use std::num::NonZeroUsize;
use std::path::Path;
use std::process::ExitCode;

use anyhow::ensure;
use nsswarm_admin::verify::{self, Options, Summary};
use nsswarm_host::config_file;
use nsswarm_host::nsswitch::WARM;

use super::differences;

/// Compare all that a user would notice with the old tool
///
/// It compares every user, group, group list and netgroup, and other spellings of names. As root it
/// also compares logins through PAM, SSH keys, automount lines, sudo rules, subordinate ids and which
/// password applies, without printing any. It works before and after `nsswarm enable`. Each
/// difference comes with its likely cause and the keys that would mend it. Exits 1 if there is any
/// that is not kept on purpose.
#[derive(clap::Args)]
pub(super) struct Args {
    /// The service's name in nsswitch.conf, such as sss, ldap or nis
    #[arg(long, value_name = "SERVICE")]
    against: String,
    /// The most lookups a second that it is asked; 0 for no limit
    #[arg(long, value_name = "N", default_value_t = 1000)]
    rate: u32,
    /// Compare only this many users, groups and netgroups, spread over all of them
    #[arg(long, value_name = "N")]
    sample: Option<NonZeroUsize>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: Args, config_path: &Path) -> anyhow::Result<ExitCode> {
    ensure!(
        args.against != WARM,
        "{WARM} is nsswarm itself; name the service that it replaces: sss, ldap or nis"
    );
    let summary = verify::compare(&Options {
        service: &args.against,
        rate: args.rate,
        sample: args.sample,
        config: config_file::load(config_path).ok().as_ref(),
    })?;
    if args.json {
        super::say_json(&summary)?;
    } else {
        print(&summary)?;
    }
    Ok(if summary.differences.is_empty() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn print(summary: &Summary) -> anyhow::Result<()> {
    differences::print(summary, usize::MAX)?;
    print_limits(summary)?;
    let result = match summary.differences.len() {
        0 => "no difference".to_owned(),
        count => differences::counted(count, "difference"),
    };
    let besides = match summary.kept.len() {
        0 => String::new(),
        kept => format!(", besides {kept} kept on purpose"),
    };
    say!(
        "Compared {}: {result}{besides}.",
        differences::compared(summary)
    );
    Ok(())
}

/// Says what the comparison could not see.
fn print_limits(summary: &Summary) -> anyhow::Result<()> {
    let against = &summary.against;
    if !summary.compared_passwords {
        say!("Only root can tell which password applies, so passwords were not compared.");
    }
    if summary.sampled {
        say!("This is a sample, and accounts that only {against} has were not looked for.");
        return Ok(());
    }
    for (kind, is_enumerated) in [
        ("users", summary.enumerated_users),
        ("groups", summary.enumerated_groups),
    ] {
        if !is_enumerated {
            say!(
                "{against} does not enumerate its {kind}, so some that only it has may have been missed."
            );
        }
    }
    Ok(())
}
