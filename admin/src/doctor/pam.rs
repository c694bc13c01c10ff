//! Follows logins through the PAM stacks of all services.

use std::collections::BTreeSet;
use std::path::Path;

use nix::unistd::geteuid;
use nsswarm_core::Edition;
use nsswarm_core::access::Facts;
use nsswarm_core::config::{Access, Config};
use nsswarm_host::nsswitch::{Nsswitch, WARM};
use nsswarm_host::{access, own_names};
use nsswarm_proto::login::Refusal;

use super::{AS_ROOT, Check, Level, REFRESH, RESTART};
use crate::nsswitch::before_enable;
use crate::pam::audit::audit;
use crate::pam::fault::Harm;
use crate::pam::{self, MODULE, OLD_MODULES, Plan, Stacks, debian, old_modules};
use crate::{authselect, client};

const ENABLE: &str =
    "run `nsswarm enable` again, which mends the stacks or says which lines to add";
const OLD_RULES: &str = "write its rules under [access] as \"Access rules\" in migration.md says, and run \
    `nsswarm reload` and `nsswarm enable`, or remove the module where nobody logs in by password";

pub(crate) fn examine(
    check: &mut Check,
    config: Option<&Config>,
    edition: Option<&Edition>,
    nsswitch: &Nsswitch,
) {
    let stacks = match Stacks::load() {
        Ok(stacks) => stacks,
        Err(error) => {
            let cure = format!("mend that in {}", pam::FOLDER);
            return check.fail(format!("{error:#}"), cure);
        }
    };
    let is_placed = stacks.has_module(MODULE);
    if !is_placed && !nsswitch.reaches_here("passwd", WARM) {
        return check.ok("logins do not depend on nsswarm yet");
    }
    if is_placed {
        readiness(check, &stacks, edition.is_some());
    }
    let facts = edition.and_then(Facts::of);
    if let (Some(config), Some(facts)) = (config, &facts) {
        lists(check, &config.access, facts);
        services(check, &config.access, facts);
    }
    let ended = old_modules::ended_bypasses(&stacks);
    for message in ended.iter().chain(&old_modules::lock_outs(&stacks)) {
        check.error(Level::Failure, message);
    }
    let stale =
        "these PAM files are copies, and libpam does not see what has changed in their originals";
    check.warn_of_any(&pam::outdated_copies(), stale, "run `nsswarm enable` again");
    let has_old_module = OLD_MODULES.iter().any(|old| stacks.has_module(old));
    if has_old_module && !geteuid().is_root() {
        let limit = "only root can read the rules of sssd and nslcd, so the stacks were not judged";
        return check.warn(limit, AS_ROOT);
    }

    let config_or_doubt = config.ok_or("nsswarm has no valid configuration");
    let plan = Plan::new(config_or_doubt, facts.as_ref(), &before_enable(nsswitch));
    if let Err(error) = plan.check_no_rule_is_dropped() {
        check.error(Level::Failure, error);
    }
    let own_rules = config.map(|config| config.access.clone());
    let may_refuse = Facts::may_refuse_anybody(facts.as_ref(), &own_rules.unwrap_or_default())
        || client::report().is_ok_and(|report| !report.blocks.is_empty());
    if is_placed && let Some(warning) = pam::sshd_warning() {
        let level = if may_refuse {
            Level::Failure
        } else {
            Level::Warning
        };
        check.error(level, warning);
    }
    for fault in audit(&stacks, &plan) {
        let is_failure = match fault.harm {
            // Our module has seen the new rules, and no longer bypasses them.
            Harm::OverrulesOldModule if !ended.is_empty() => continue,
            Harm::AdmitsBarredUser | Harm::OverrulesOldModule | Harm::LocksOut | Harm::DeadLine => {
                true
            }
            Harm::WaitsNeedlessly | Harm::BrokenFile => fault.touches_jobs(),
            Harm::Unenforced if may_refuse || stacks.has_module_in_our_lines(MODULE) => true,
            Harm::Unenforced if debian::is_in_use() || authselect::writes_nsswitch() => false,
            Harm::Unenforced => continue,
            Harm::Waits => false,
        };
        let usual_cure = if fault.harm == Harm::Waits {
            OLD_RULES
        } else {
            ENABLE
        };
        let cure = fault.cure.as_deref().unwrap_or(usual_cure);
        if is_failure {
            check.fail(&fault, cure);
        } else {
            check.warn(&fault, cure);
        }
    }
    check.otherwise_ok(if is_placed {
        "pam_warm.so decides who gets in, and su, sshd and cron wait for no directory"
    } else {
        "nobody is barred, and su, sshd and cron wait for no directory"
    });
}

/// Finds what makes our module refuse every directory user.
fn readiness(check: &mut Check, stacks: &Stacks, has_data: bool) {
    const REFUSED: &str = "so every directory user is refused";
    if pam::module_path().is_none() {
        let fault = format!("the stacks name {MODULE}, which is not installed, {REFUSED}");
        check.fail(fault, "install the package again, or run `nsswarm disable`");
    } else if let Some(word) = stacks
        .module_paths()
        .into_iter()
        .find(|word| !pam::libpam_can_load(word))
    {
        check.fail(
            format!("the stacks name {word}, which libpam does not find, {REFUSED}"),
            ENABLE,
        );
    }
    // The check of the data reports a node that has none.
    if !has_data {
        return;
    }
    match access::refusal_of_all() {
        Err(error) => check.fail(format!("{error:#}, {REFUSED}"), RESTART),
        Ok(Some(Refusal::NoData)) => {
            let fault = format!("the data does not say who may log in, {REFUSED}");
            check.fail(
                fault,
                "run `nsswarm refresh`; if it comes from a head of 0.1.0, upgrade that first",
            );
        }
        Ok(Some(_)) => {
            let fault = format!("the data is older than max_age under [access], {REFUSED}");
            check.fail(fault, REFRESH);
        }
        Ok(None) => {}
    }
}

/// A name that matches nobody is most often mistyped.
fn lists(check: &mut Check, access: &Access, facts: &Facts) {
    let mut names = Vec::new();
    for (list, name) in facts.unknown_names(access) {
        names.push(format!("{name} in {list}"));
    }
    let fault = "[access] has names that the directory lacks, and so match nobody";
    let cure = "spell each as `getent` prints it, or take the name out";
    check.warn_of_any(&names, fault, cure);
}

/// A rule for a mistyped service, such as `ssh`, restricts nothing.
fn services(check: &mut Check, access: &Access, facts: &Facts) {
    let host = own_names::find().with_node_name(access);
    let rules = access.rules.iter().chain(&facts.rules.access.rules);
    let rules = rules.filter(|rule| host.is_among(&rule.hosts));
    let mut names =
        BTreeSet::from_iter(rules.flat_map(|rule| rule.services.iter().flatten().cloned()));
    let has_file = |name: &str| {
        pam::SEARCH_PATH
            .iter()
            .any(|folder| Path::new(folder).join(name).exists())
    };
    names.retain(|name| !has_file(&name.to_ascii_lowercase()));
    let fault = "[[access.rules]] names services that this host lacks, and so may restrict nothing";
    let cure = "spell each as its file in /etc/pam.d, such as sshd";
    check.warn_of_any(&Vec::from_iter(names), fault, cure);
}
