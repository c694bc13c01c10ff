//! The trial before the edits, and what `enable` makes of its result.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use nsswarm_admin::verify::Reason;
use nsswarm_admin::verify::trial::{self, Trial};
use nsswarm_admin::{client, import};
use nsswarm_core::text::printable;
use nsswarm_core::unix_seconds;
use nsswarm_host::config_file;
use nsswarm_proto::message::Request;

use super::Enablement;
use crate::commands::differences;

/// How many cases are shown under each cause.
const MOST_SHOWN: usize = 20;
/// How long `enable` waits for a fetch with new settings.
const FETCH_TIME: Duration = Duration::from_secs(15);
const GO_ON: &str = "pass --accept-differences to go on all the same";

/// Fails unless the daemon runs with the settings that the file has. It then waits for data that was
/// fetched with them, since a reload does not.
pub(super) fn await_settings(config_path: &Path) -> anyhow::Result<()> {
    let (Ok(report), Ok(about)) = (client::report(), fs::metadata(config_path)) else {
        return Ok(());
    };
    let config = config_file::load(config_path).context("nothing is changed")?;
    ensure!(
        report.config_id.is_none_or(|id| id == config.id()),
        "the daemon runs with other settings than {} has, so nothing is changed; run `nsswarm reload`",
        config_path.display()
    );
    let edited = unix_seconds(about.modified()?);
    if report
        .last_full_fetch
        .is_some_and(|fetched| fetched < edited)
    {
        let refresh = Request::Refresh {
            force: false,
            user: None,
        };
        if let Err(error) = client::ask(refresh, FETCH_TIME) {
            say!(
                "Note: the data is older than the configuration: {}.",
                printable(format!("{error:#}"))
            );
        }
    }
    Ok(())
}

impl Enablement<'_> {
    /// Fails if some user would gain or lose by the switch, unless the admin accepts that.
    pub(super) fn try_first(&self) -> anyhow::Result<()> {
        let mut would_differ = false;
        if !self.editor.current.names_warm() {
            for safeguard in import::safeguards_that_end(&self.nsswitch.before) {
                say!("Different: {}.", printable(safeguard));
                would_differ = true;
            }
        }
        match self.compare() {
            Ok(differs) => would_differ |= differs,
            Err(error) if self.args.accept_differences => {
                say!("The trial failed: {}.", printable(format!("{error:#}")))
            }
            Err(error) => {
                let fault =
                    format!("the trial failed, so nothing is changed; try again, or {GO_ON}");
                return Err(error).context(fault);
            }
        }
        if would_differ && !self.args.accept_differences {
            bail!(
                "users would gain or lose a login, an id, a group, a home or a key, so nothing is changed; mend the causes above and \
                 run `nsswarm reload`, or {GO_ON}. `nsswarm verify` finds all who are affected"
            );
        }
        Ok(())
    }

    /// Prints the trial's result, and returns whether it has any objection.
    fn compare(&self) -> anyhow::Result<bool> {
        if self.args.no_trial {
            return Ok(false);
        }
        let trial = match self.edition {
            None => Trial::NothingToAsk("no daemon answers".into()),
            Some(edition) => trial::run(&trial::Proposal {
                edition,
                config: self.config,
                nsswitch: &self.nsswitch,
                plan: Some(&self.plan).filter(|_| !self.args.no_pam),
                keep_fallback: self.args.keep_fallback,
            })?,
        };
        let mut summary = match trial {
            Trial::Made(summary) => summary,
            Trial::NothingToAsk(cause) => {
                say!("There is no trial, since there is nothing to ask: {cause}.");
                return Ok(false);
            }
        };
        // No user ever sees that field.
        summary
            .kept
            .retain(|found| found.reason != Some(Reason::PasswordField));
        differences::print(&summary, MOST_SHOWN)?;
        let result = match summary.differences.len() {
            0 => "no user would gain or lose anything".to_owned(),
            1 => "1 difference matters".to_owned(),
            count => format!("{count} differences matter"),
        };
        say!(
            "The trial compared {}: {result}.",
            differences::compared(&summary)
        );
        Ok(!summary.differences.is_empty())
    }
}
