//! `nsswarm verify`

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::process::ExitCode;

use anyhow::ensure;
use indicatif::{ProgressBar, ProgressStyle};
use nsswarm_admin::verify::{self, Summary};
use nsswarm_host::nsswitch::WARM;

/// Compare every user, group, group list and netgroup with another NSS service
///
/// It also asks for every primary gid and for the groups of local accounts, and as root compares
/// which password applies, without printing any. Both modules are asked directly, so this works
/// before `nsswarm enable` and past any nscd. Differences that nsswarm keeps on purpose are shown
/// as such. Exits 1 if there is any other.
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

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    ensure!(
        args.against != WARM,
        "{WARM} is nsswarm itself; name the service that it replaces: sss, ldap or nis"
    );
    let style = ProgressStyle::with_template("{pos} of {len} accounts {wide_bar} {eta} left")?;
    let progress = ProgressBar::no_length().with_style(style);
    let summary = verify::compare(&args.against, args.rate, args.sample, &progress);
    progress.finish_and_clear();
    let summary = summary?;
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
    const EXAMPLES: usize = 3;
    let (against, differences) = (&summary.against, &summary.differences);
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for difference in &summary.kept {
        if let Some(reason) = difference.reason {
            by_reason.entry(reason).or_default().push(difference);
        }
    }
    for (reason, cases) in by_reason {
        let explanation = reason.explanation();
        say!("Kept on purpose ({}): {explanation}.", cases.len());
        for case in cases.iter().take(EXAMPLES) {
            say!("  {:.200}", case.describe(against));
        }
    }
    if !differences.is_empty() {
        say!("Different:");
    }
    for difference in differences {
        say!("  {}", difference.describe(against));
    }
    print_limits(summary)?;
    let result = match differences.len() {
        0 => "no difference".to_owned(),
        1 => "1 difference".to_owned(),
        count => format!("{count} differences"),
    };
    let besides = match summary.kept.len() {
        0 => String::new(),
        kept => format!(", besides {kept} kept on purpose"),
    };
    let Summary { users, groups, .. } = summary;
    let groups = match summary.netgroups {
        0 => format!(" and {groups} groups"),
        netgroups => format!(", {groups} groups and {netgroups} netgroups"),
    };
    say!("Compared {users} users, their group lists{groups} with {against}: {result}{besides}.");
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
                "{against} does not enumerate its {kind}, so any that only it has were not looked for."
            );
        }
    }
    Ok(())
}
