//! `nsswarm doctor`

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use clap::ValueHint;
use nsswarm_admin::doctor::{self, Finding, Level, MirrorProbe};
use nsswarm_core::config::{Bundle, Config};

use crate::bundle;

/// Diagnose this node, and give the cure for each fault
///
/// Checks the configuration, the module, the data, nsswitch.conf, the PAM stacks of su, sshd and
/// cron, nscd, clashes with local accounts, large groups, the secrets, the source with its
/// certificate, SELinux, AppArmor and 32-bit programs. Exits 1 if a check fails; a warning does not
/// count.
#[derive(clap::Args)]
pub(super) struct Args {
    /// Also run `su - NAME` as slurmd does, which runs that user's profile
    #[arg(long, value_name = "NAME", value_hint = ValueHint::Username)]
    user: Option<String>,
    /// How long that may take; the default is Slurm's
    #[arg(long, value_name = "TIME", default_value = "120s", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: Args, config_path: &Path) -> anyhow::Result<ExitCode> {
    let mut findings = Vec::new();
    let login = args.user.as_deref().map(|user| (user, args.timeout));
    doctor::examine(config_path, login, probe_mirrors, |finding| {
        if !args.json {
            print(&finding)?;
        }
        findings.push(finding);
        Ok(())
    })?;
    if args.json {
        say!("{:#}", serde_json::json!({ "findings": findings }));
    }
    let has_failed = findings.iter().any(|each| each.level == Level::Failure);
    Ok(if has_failed {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

fn print(finding: &Finding) -> anyhow::Result<()> {
    let level = match finding.level {
        Level::Ok => "ok",
        Level::Warning => "warn",
        Level::Failure => "FAIL",
    };
    say!("{level:5} {}: {}", finding.check, finding.message);
    for line in &finding.output {
        say!("      {line}");
    }
    if let Some(cure) = &finding.cure {
        say!("      cure: {cure}");
    }
    Ok(())
}

fn probe_mirrors(settings: &Bundle, config: &Config) -> anyhow::Result<Vec<MirrorProbe>> {
    let mut probes = Vec::new();
    for mirror in bundle::mirrors(settings, config)? {
        probes.push(MirrorProbe {
            label: mirror.label().to_owned(),
            answer: Box::pin(async move { mirror.probe_patches().await }),
        });
    }
    Ok(probes)
}
