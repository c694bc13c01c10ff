//! What becomes of each old module: whether logins may bypass it, or it must go on deciding.

use std::fs;
use std::path::Path;

use nsswarm_core::config::{Access, Config, Source};
use nsswarm_host::nsswitch::Nsswitch;
use nsswarm_proto::Table;
use nsswarm_proto::snapshot::Snapshot;

use super::{Stacks, audit};
use crate::import::{Tool, uncovered_access_rules};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OldModule {
    Sss,
    Ldap,
}

impl OldModule {
    pub(crate) const ALL: [Self; 2] = [Self::Sss, Self::Ldap];

    pub(crate) fn named(file: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|old| old.file() == file)
    }

    pub(crate) fn file(self) -> &'static str {
        match self {
            Self::Sss => "pam_sss.so",
            Self::Ldap => "pam_ldap.so",
        }
    }

    fn tool(self) -> Tool {
        match self {
            Self::Sss => Tool::Sssd,
            Self::Ldap => Tool::Nslcd,
        }
    }

    /// Whether its daemon has a configuration. One that cannot be looked for counts as there.
    fn is_configured(self) -> bool {
        let has_snippets =
            fs::read_dir("/etc/sssd/conf.d").is_ok_and(|mut files| files.next().is_some());
        let has_file = Path::new(self.tool().usual_file())
            .try_exists()
            .unwrap_or(true);
        has_file || (self == Self::Sss && has_snippets)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Treatment {
    /// Our module applies all of its rules. Only a login that went through the auth phase still
    /// reaches it.
    Bypassed,
    /// It has rules that ours cannot apply, for these reasons. It must admit each of our users:
    /// "unknown" refuses.
    Decides(Vec<String>),
    /// It has no configuration, or our accounts came from NIS, so serving them changes none of its
    /// answers.
    #[default]
    Unchanged,
}

/// A treatment for each old module, whether or not a stack names it.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub(crate) sss: Treatment,
    pub(crate) ldap: Treatment,
}

impl Plan {
    /// `config` is the configuration in force, or why that is not known. `before` is nsswitch.conf
    /// without `warm`.
    pub fn new(
        config: Result<&Config, &str>,
        snapshot: Option<Snapshot>,
        before: &Nsswitch,
    ) -> Self {
        let treat = |old: OldModule| {
            if !old.is_configured() {
                // A module that has outlived its daemon refuses everybody who reaches it, so its
                // bypass must stay.
                let is_bypassed = Stacks::load().is_ok_and(|stacks| audit::bypasses(&stacks, old));
                return if is_bypassed {
                    Treatment::Bypassed
                } else {
                    Treatment::Unchanged
                };
            }
            if accounts_came_from_nis(old, before) {
                return Treatment::Unchanged;
            }
            let reasons = match config {
                Ok(config) => uncovered_rules(old, config, snapshot),
                Err(doubt) => vec![doubt.to_owned()],
            };
            if reasons.is_empty() {
                Treatment::Bypassed
            } else {
                Treatment::Decides(reasons)
            }
        };
        Self {
            sss: treat(OldModule::Sss),
            ldap: treat(OldModule::Ldap),
        }
    }

    pub(crate) fn treatment(&self, old: OldModule) -> &Treatment {
        match old {
            OldModule::Sss => &self.sss,
            OldModule::Ldap => &self.ldap,
        }
    }

    /// The treatment of the module with this file name. That of any module but the old ones is
    /// `Unchanged`.
    pub(crate) fn treatment_of(&self, file: &str) -> &Treatment {
        OldModule::named(file).map_or(&Treatment::Unchanged, |old| self.treatment(old))
    }
}

/// Accounts that came by another LDAP client vanished with the directory, and that kept out whom
/// `old` could not judge. Those from NIS did not.
fn accounts_came_from_nis(old: OldModule, before: &Nsswitch) -> bool {
    let asks = |service: &str| before.reaches_here("passwd", service);
    asks("nis") && !asks(old.tool().service())
}

/// The old module's rules that this node would not apply. A bundle node applies its head's rules
/// and its own.
fn uncovered_rules(old: OldModule, config: &Config, snapshot: Option<Snapshot>) -> Vec<String> {
    let mut config = config.clone();
    let is_bundle_node = matches!(config.source, Source::Bundle(_));
    let heads = snapshot
        .filter(|_| is_bundle_node)
        .and_then(Access::of_snapshot);
    if let Some(heads) = &heads {
        config.access.filter = heads.filter.clone();
        config.accounts.shadow |=
            snapshot.is_some_and(|snapshot| snapshot.count(Table::Shadow) > 0);
    }
    let own = uncovered_by(old, &config, snapshot);
    let Some(heads) = heads.filter(|_| !own.is_empty()) else {
        return own;
    };
    config.access = heads;
    let by_head = uncovered_by(old, &config, snapshot);
    if by_head.len() < own.len() {
        by_head
    } else {
        own
    }
}

fn uncovered_by(old: OldModule, config: &Config, snapshot: Option<Snapshot>) -> Vec<String> {
    let mut reasons = uncovered_access_rules(old.tool(), config);
    let Some(snapshot) = snapshot else {
        return reasons;
    };
    // sssd also knows groups that have no gid, or one that is out of our bounds.
    for (list, group) in config.access.unserved_names(snapshot) {
        if list == "deny_groups" {
            reasons.push(format!(
                "deny_groups: {group} is not served, so its members are not known"
            ));
        }
    }
    reasons
}
