//! What becomes of each old module: whether logins may bypass it, or it must go on deciding.

mod earlier;
mod upgrade;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use anyhow::ensure;
use nsswarm_core::access::{Facts, Permit};
use nsswarm_core::config::{Config, SITE_SOURCE};
use nsswarm_host::access::bypass;
use nsswarm_host::nsswitch::Nsswitch;
use nsswarm_proto::Section;
use nsswarm_proto::old_tool::{OldTool, PAM_MODULES, digest, is_snippet};

use self::earlier::Earlier;
use super::record::{OldToolStates, ToolState};
use super::{MODULE, Stacks};
use crate::files;
use crate::import::{self, uncovered_access_rules};

pub(crate) const OLD_MODULES: [&str; 2] = [PAM_MODULES[0].1, PAM_MODULES[1].1];

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Treatment {
    /// Our module applies all of its rules. Only a login that went through the auth phase still
    /// reaches it, until the bypass ends.
    Bypassed,
    /// It has rules that ours cannot apply, for these reasons. It must admit each of our users:
    /// "unknown" refuses.
    Decides(Vec<String>),
    /// It has no configuration, or our accounts came from NIS, so serving them changes none of its
    /// answers.
    Unchanged,
}

/// A treatment for each old module, whether or not a stack names it.
#[derive(Clone, Debug)]
pub struct Plan {
    treatments: BTreeMap<OldTool, Treatment>,
    /// The digests of the settings that were compared, for the tools whose module a stack names.
    digests: BTreeMap<OldTool, u64>,
    /// The rules that only an old module applied, which is gone or has lost its configuration.
    dropped_rules: Vec<String>,
    /// The tools whose module is not installed.
    missing: BTreeSet<OldTool>,
    /// Whether the node serves users of the cluster's own, whom no old module knows.
    has_site_users: bool,
    module: String,
}

impl Plan {
    /// `config` is the configuration in force, or why that is not known. `before` is nsswitch.conf
    /// without `warm`.
    pub fn new(config: Result<&Config, &str>, facts: Option<&Facts>, before: &Nsswitch) -> Self {
        let stacks = Stacks::load().unwrap_or_default();
        let record = OldToolStates::load();
        let mut plan = Self {
            treatments: BTreeMap::new(),
            digests: BTreeMap::new(),
            dropped_rules: Vec::new(),
            missing: BTreeSet::new(),
            has_site_users: facts.is_some_and(has_site_users),
            module: super::module_path().unwrap_or(MODULE.to_owned()),
        };
        for (tool, module) in PAM_MODULES {
            let is_named = stacks.has_module_in_other_lines(module);
            if is_named {
                // This comes before the comparison, so that an edit in between ends the bypass.
                plan.digests.insert(tool, present_digest(tool));
            }
            if !bypass::is_installed(tool) {
                plan.missing.insert(tool);
            }
            let mut treatment = compare(tool, config, before);
            let is_gone = !is_named || plan.missing.contains(&tool) || !is_configured(tool);
            if is_gone && let Some(earlier) = Earlier::of(tool, &record, &stacks) {
                let rules = earlier.rules_of_the_tool_alone(tool, treatment);
                let of_tool = |rule| format!("{}: {rule}", tool.name());
                plan.dropped_rules.extend(rules.into_iter().map(of_tool));
                // A module whose daemon is gone refuses everybody who reaches it.
                treatment = Treatment::Bypassed;
            }
            plan.treatments.insert(tool, treatment);
        }
        plan
    }

    /// The treatment of the module with this file name.
    pub(crate) fn treatment(&self, module: &str) -> &Treatment {
        let tool = OldTool::of_pam_module(module);
        let treatment = tool.and_then(|tool| self.treatments.get(&tool));
        treatment.unwrap_or(&Treatment::Unchanged)
    }

    /// Whether this is an old module that is bypassed or keeps deciding.
    pub(super) fn touches(&self, module: &str) -> bool {
        *self.treatment(module) != Treatment::Unchanged
    }

    /// The tool whose module has this file name, if that is not installed.
    pub(super) fn missing_tool(&self, module: &str) -> Option<OldTool> {
        OldTool::of_pam_module(module).filter(|tool| self.missing.contains(tool))
    }

    /// The word for our module in a line.
    pub fn module(&self) -> &str {
        &self.module
    }

    /// Fails if carrying the plan out would end a rule that keeps somebody out.
    pub fn check_no_rule_is_dropped(&self) -> anyhow::Result<()> {
        ensure!(
            self.dropped_rules.is_empty(),
            "the old PAM module or its configuration is gone, and only it applied these rules ({}); \
             install it again, or put them under [access], and run `nsswarm reload` and `nsswarm enable --accept-differences`",
            self.dropped_rules.join(" / ").replace("; ", ", so ")
        );
        Ok(())
    }

    /// Says so for each old module that keeps the cluster's own users out, with the cure after a
    /// semicolon.
    pub fn refusals_of_site_users(&self) -> Vec<String> {
        let mut messages = Vec::new();
        for tool in self.digests.keys().filter(|_| self.has_site_users) {
            if matches!(self.treatments[tool], Treatment::Decides(_)) {
                messages.push(format!(
                    "{0} keeps deciding, and refuses the users of site.d since it does not know them; \
                     remove or carry over the rules that only {0} applies, and run `nsswarm enable`",
                    tool.name()
                ));
            }
        }
        messages
    }

    /// What is to be remembered once the plan is carried out.
    pub(super) fn record(&self) -> OldToolStates {
        let mut entries = BTreeMap::new();
        for (&tool, &digest) in &self.digests {
            let entry = match &self.treatments[&tool] {
                Treatment::Bypassed => ToolState::Compared(digest),
                Treatment::Decides(rules) => ToolState::Rules(rules.clone()),
                Treatment::Unchanged => continue,
            };
            entries.insert(tool, entry);
        }
        OldToolStates(entries)
    }

    #[cfg(test)]
    pub(super) fn for_sssd(treatment: Treatment) -> Self {
        Self {
            treatments: BTreeMap::from([(OldTool::Sssd, treatment)]),
            digests: BTreeMap::new(),
            dropped_rules: Vec::new(),
            missing: BTreeSet::new(),
            has_site_users: false,
            module: MODULE.to_owned(),
        }
    }
}

fn has_site_users(facts: &Facts) -> bool {
    let mut permits = facts.logins.records(Section::Permits).map(Permit::read);
    permits.any(|permit| facts.source_of(&permit) == SITE_SOURCE)
}

/// The digest of the tool's files that suits the installed sssd.
fn present_digest(tool: OldTool) -> u64 {
    match bypass::digests(tool) {
        Ok(digests) if import::files::sssd_reads_every_snippet() => digests.ignoring_modes,
        Ok(digests) => digests.heeding_modes,
        Err(_) => digest::EMPTY,
    }
}

/// The treatment that the tool's present files call for.
fn compare(tool: OldTool, config: Result<&Config, &str>, before: &Nsswitch) -> Treatment {
    // With sssd or nslcd, an outage also hid the accounts, so nobody got in unchecked. NIS accounts
    // stayed visible, so serving them changes nothing.
    let asks = |service: &str| before.reaches_here("passwd", service);
    if !is_configured(tool) || (asks("nis") && !asks(tool.service())) {
        return Treatment::Unchanged;
    }
    match config.map(|config| uncovered_access_rules(tool, config)) {
        Ok(reasons) if reasons.is_empty() => Treatment::Bypassed,
        Ok(reasons) => Treatment::Decides(reasons),
        Err(doubt) => Treatment::Decides(vec![doubt.to_owned()]),
    }
}

fn snippets(tool: OldTool) -> Vec<PathBuf> {
    let Some(folder) = tool.snippet_folder() else {
        return Vec::new();
    };
    files::list(&*folder.to_string_lossy(), |name| {
        is_snippet(name.as_bytes())
    })
}

/// Whether an old module's daemon has a configuration. One that cannot be looked for counts.
fn is_configured(tool: OldTool) -> bool {
    fs::exists(tool.main_path()).unwrap_or(true) || !snippets(tool).is_empty()
}
