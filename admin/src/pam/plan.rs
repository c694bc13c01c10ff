//! What becomes of each old module: whether logins may bypass it, or it must go on deciding.

use std::fs;

use nsswarm_core::access::Facts;
use nsswarm_core::config::{Config, Source};
use nsswarm_host::nsswitch::Nsswitch;

use super::{Stacks, audit};
use crate::import::{Tool, uncovered_access_rules};

const SSS: &str = "pam_sss.so";
const LDAP: &str = "pam_ldap.so";
pub(crate) const OLD_MODULES: [&str; 2] = [SSS, LDAP];

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Treatment {
    /// Our module applies all of its rules. Only a login that went through the auth phase still
    /// reaches it.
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
    pub(crate) sss: Treatment,
    pub(crate) ldap: Treatment,
}

impl Plan {
    /// `config` is the configuration in force, or why that is not known. `before` is nsswitch.conf
    /// without `warm`.
    pub fn new(config: Result<&Config, &str>, facts: Option<&Facts>, before: &Nsswitch) -> Self {
        let treat = |module: &str, tool: Tool| {
            if !is_configured(tool) {
                // A module that has outlived its daemon refuses everybody who reaches it, so its
                // bypass must stay.
                return match Stacks::load() {
                    Ok(stacks) if audit::bypasses(&stacks, module) => Treatment::Bypassed,
                    _ => Treatment::Unchanged,
                };
            }
            // Accounts that came by another LDAP client vanished with the directory, and that kept
            // out whom the module could not judge. Those from NIS did not.
            let asks = |service: &str| before.reaches_here("passwd", service);
            if asks("nis") && !asks(tool.service()) {
                return Treatment::Unchanged;
            }
            match config.map(|config| uncovered_rules(tool, config, facts)) {
                Ok(reasons) if reasons.is_empty() => Treatment::Bypassed,
                Ok(reasons) => Treatment::Decides(reasons),
                Err(doubt) => Treatment::Decides(vec![doubt.to_owned()]),
            }
        };
        Self {
            sss: treat(SSS, Tool::Sssd),
            ldap: treat(LDAP, Tool::Nslcd),
        }
    }

    /// The treatment of the module with this file name.
    pub(crate) fn treatment(&self, module: &str) -> &Treatment {
        match module {
            SSS => &self.sss,
            LDAP => &self.ldap,
            _ => &Treatment::Unchanged,
        }
    }
}

/// Whether an old module's daemon has a configuration. One that cannot be looked for counts.
fn is_configured(tool: Tool) -> bool {
    let has_snippets = fs::read_dir("/etc/sssd/conf.d").is_ok_and(|mut all| all.next().is_some());
    fs::exists(tool.usual_file()).unwrap_or(true) || (matches!(tool, Tool::Sssd) && has_snippets)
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
