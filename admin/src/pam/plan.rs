//! What becomes of each old module: whether logins may bypass it, or it must go on deciding.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::ensure;
use nsswarm_core::access::Facts;
use nsswarm_core::config::{Config, Source};
use nsswarm_host::access::bypass;
use nsswarm_host::nsswitch::Nsswitch;
use nsswarm_proto::old_tool::{OldTool, digest, is_snippet};

use super::record::{Entry, Record};
use super::{MODULE, Stacks, audit, debian};
use crate::files;
use crate::import::{self, Tool, uncovered_access_rules};

pub(crate) const OLD_MODULES: [&str; 2] = [OldTool::Sssd.module(), OldTool::Nslcd.module()];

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
    module: String,
}

impl Plan {
    /// `config` is the configuration in force, or why that is not known. `before` is nsswitch.conf
    /// without `warm`.
    pub fn new(config: Result<&Config, &str>, facts: Option<&Facts>, before: &Nsswitch) -> Self {
        let stacks = Stacks::load().unwrap_or_default();
        let record = Record::load();
        let mut plan = Self {
            treatments: BTreeMap::new(),
            digests: BTreeMap::new(),
            dropped_rules: Vec::new(),
            missing: BTreeSet::new(),
            module: super::module_word().unwrap_or(MODULE.to_owned()),
        };
        for tool in OldTool::ALL {
            let is_named = stacks.name_in_other_lines(tool.module());
            if is_named {
                // This comes before the comparison, so that an edit in between ends the bypass.
                plan.digests.insert(tool, present_digest(tool));
            }
            if !bypass::is_installed(tool) {
                plan.missing.insert(tool);
            }
            let mut treatment = compare(importer(tool), config, facts, before);
            let is_gone =
                !is_named || plan.missing.contains(&tool) || !is_configured(importer(tool));
            if is_gone && let Some(earlier) = earlier_entry(tool, &record, &stacks) {
                let is_recorded = record.0.contains_key(&tool);
                let rules = match (earlier, treatment) {
                    (Entry::Compared(_), _)
                        if !is_recorded || !bypass::have_settings_changed(tool) =>
                    {
                        Vec::new()
                    }
                    (_, Treatment::Decides(rules))
                    | (Entry::Rules(rules), Treatment::Unchanged) => rules,
                    _ => Vec::new(),
                };
                let of_tool = |rule| format!("{}: {rule}", tool.name());
                plan.dropped_rules.extend(rules.into_iter().map(of_tool));
                // A module that has outlived its daemon refuses everybody who reaches it.
                treatment = Treatment::Bypassed;
            }
            plan.treatments.insert(tool, treatment);
        }
        plan
    }

    /// Keeps to what the last `enable` chose, since nobody watches an upgrade. A rule that was added
    /// to the old tool since then is still not bypassed.
    pub fn for_upgrade(mut self) -> anyhow::Result<Self> {
        let stacks = Stacks::load()?;
        let record = Record::load();
        for (&tool, digest) in &mut self.digests {
            let treatment = self.treatments.entry(tool).or_insert(Treatment::Unchanged);
            let would_decide = matches!(treatment, Treatment::Decides(_));
            // Such a module would refuse everybody.
            let is_idle = would_decide && !bypass::is_running(tool);
            match earlier_entry(tool, &record, &stacks) {
                Some(Entry::Compared(compared)) if record.0.contains_key(&tool) => {
                    *treatment = Treatment::Bypassed;
                    *digest = compared;
                }
                Some(Entry::Compared(_)) if is_idle && !is_edited_since_enable(importer(tool)) => {
                    *treatment = Treatment::Bypassed;
                }
                Some(Entry::Rules(rules)) if !would_decide => {
                    *treatment = Treatment::Decides(rules)
                }
                Some(_) => {}
                None => ensure!(
                    !is_idle,
                    "{} has rules that nsswarm does not apply, and does not run",
                    tool.name()
                ),
            }
        }
        Ok(self)
    }

    /// The treatment of the module with this file name.
    pub(crate) fn treatment(&self, module: &str) -> &Treatment {
        let tool = OldTool::of_module(module);
        let treatment = tool.and_then(|tool| self.treatments.get(&tool));
        treatment.unwrap_or(&Treatment::Unchanged)
    }

    /// The tool whose module has this file name, if that is not installed.
    pub(super) fn missing_tool(&self, module: &str) -> Option<OldTool> {
        OldTool::of_module(module).filter(|tool| self.missing.contains(tool))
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

    /// What is to be remembered once the plan is carried out.
    pub(super) fn record(&self) -> Record {
        let mut entries = BTreeMap::new();
        for (&tool, &digest) in &self.digests {
            let entry = match self.treatment(tool.module()) {
                Treatment::Bypassed => Entry::Compared(digest),
                Treatment::Decides(rules) => Entry::Rules(rules.clone()),
                Treatment::Unchanged => continue,
            };
            entries.insert(tool, entry);
        }
        Record(entries)
    }

    #[cfg(test)]
    pub(super) fn for_sssd(treatment: Treatment) -> Self {
        Self {
            treatments: BTreeMap::from([(OldTool::Sssd, treatment)]),
            digests: BTreeMap::new(),
            dropped_rules: Vec::new(),
            missing: BTreeSet::new(),
            module: MODULE.to_owned(),
        }
    }
}

/// The digest of the tool's files that suits the installed sssd.
fn present_digest(tool: OldTool) -> u64 {
    match bypass::digests(tool) {
        Ok(digests) if import::files::sssd_reads_every_snippet() => digests.ignoring_modes,
        Ok(digests) => digests.heeding_modes,
        Err(_) => digest::EMPTY,
    }
}

fn importer(tool: OldTool) -> Tool {
    match tool {
        OldTool::Sssd => Tool::Sssd,
        OldTool::Nslcd => Tool::Nslcd,
    }
}

/// The treatment that the tool's present files call for.
fn compare(
    tool: Tool,
    config: Result<&Config, &str>,
    facts: Option<&Facts>,
    before: &Nsswitch,
) -> Treatment {
    // Accounts that came by another LDAP client vanished with the directory, and that kept out whom
    // the module could not judge. Those from NIS did not.
    let asks = |service: &str| before.reaches_here("passwd", service);
    if !is_configured(tool) || (asks("nis") && !asks(tool.service())) {
        return Treatment::Unchanged;
    }
    match config.map(|config| uncovered_rules(tool, config, facts)) {
        Ok(reasons) if reasons.is_empty() => Treatment::Bypassed,
        Ok(reasons) => Treatment::Decides(reasons),
        Err(doubt) => Treatment::Decides(vec![doubt.to_owned()]),
    }
}

/// What the last `enable` made of the tool. 0.2.0 kept no record, so there our lines tell.
fn earlier_entry(tool: OldTool, record: &Record, stacks: &Stacks) -> Option<Entry> {
    if let Some(entry) = record.0.get(&tool) {
        return Some(entry.clone());
    }
    if stacks.cover(tool) || audit::bypasses(stacks, tool.module()) {
        return Some(Entry::Compared(digest::EMPTY));
    }
    let unknown = || Entry::Rules(vec!["those that an earlier `enable` left to it".to_owned()]);
    stacks.name_in_own_lines(tool.module()).then(unknown)
}

fn snippets(tool: Tool) -> Vec<PathBuf> {
    match tool {
        Tool::Sssd => files::list("/etc/sssd/conf.d", |name| is_snippet(name.as_bytes())),
        Tool::Nslcd | Tool::Ypbind => Vec::new(),
    }
}

/// Whether an old module's daemon has a configuration. One that cannot be looked for counts.
fn is_configured(tool: Tool) -> bool {
    fs::exists(tool.usual_file()).unwrap_or(true) || !snippets(tool).is_empty()
}

/// Whether one of the tool's files is newer than all that the last `enable` wrote.
fn is_edited_since_enable(tool: Tool) -> bool {
    fn newest(paths: impl IntoIterator<Item = PathBuf>) -> Option<SystemTime> {
        let time = |path| fs::metadata(path).ok()?.modified().ok();
        paths.into_iter().filter_map(time).max()
    }
    let theirs = snippets(tool).into_iter().chain([tool.usual_file().into()]);
    let mut ours = debian::own_profile_files();
    ours.extend([
        crate::authselect::base_file(),
        crate::nsswitch::BEFORE.into(),
    ]);
    newest(theirs) > newest(ours)
}

/// The old module's rules that this node would not apply. A bundle node applies its head's rules
/// and its own.
fn uncovered_rules(tool: Tool, config: &Config, facts: Option<&Facts>) -> Vec<String> {
    let (Source::Bundle(_), Some(facts)) = (&config.source, facts) else {
        return uncovered_access_rules(tool, config);
    };
    let heads = &facts.rules.access;
    let mut config = config.clone();
    config.access.filter.clone_from(&heads.filter);
    config.access.by_host |= heads.by_host;
    config.access.by_service |= heads.by_service;
    config.access.lockout |= heads.lockout;
    let own = uncovered_access_rules(tool, &config);
    if own.is_empty() {
        return own;
    }
    config.access = heads.clone();
    std::cmp::min_by_key(own, uncovered_access_rules(tool, &config), Vec::len)
}
