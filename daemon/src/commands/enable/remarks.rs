//! The notes with which `enable` ends.

use nsswarm_admin::doctor::{self, confinement};
use nsswarm_admin::pam::audit::audit;
use nsswarm_admin::pam::{self, MODULE, Stacks, old_modules};
use nsswarm_core::access::Facts;
use nsswarm_host::glibc;
use nsswarm_host::nsswitch::NETWORK_SERVICES;
use nsswarm_host::nsswitch::edit::{EditOptions, LastEdit};

use super::Enablement;
use super::edits::EditLog;

impl Enablement<'_> {
    pub(super) fn remarks(&self, log: EditLog) -> Vec<String> {
        let mut remarks = lookup_remarks(&self.nsswitch, &self.options);
        remarks.extend(log.notes);
        if let (Some(config), Some(facts)) = (self.config, self.edition.and_then(Facts::of)) {
            for (list, name) in facts.unknown_names(&config.access) {
                remarks.push(format!(
                    "{name} in {list} is not in the directory, and so matches nobody"
                ));
            }
        }
        match log.stacks.map_or_else(Stacks::load, Ok) {
            Ok(stacks) => remarks.extend(self.login_remarks(&stacks)),
            Err(error) => remarks.push(format!("{error:#}")),
        }
        remarks
    }

    fn login_remarks(&self, stacks: &Stacks) -> Vec<String> {
        let faults = audit(stacks, &self.plan);
        let mut remarks = Vec::from_iter(faults.iter().map(|fault| fault.with_cure()));
        if stacks.has_module(MODULE) {
            remarks.extend(self.plan.refusals_of_site_users());
            remarks.extend(pam::sshd_warning().map(String::from));
        }
        // In an image no daemon runs, and after a dry run the record is not yet that of these stacks.
        if self.edition.is_some() && !self.args.dry_run {
            remarks.extend(old_modules::lock_outs(stacks));
        }
        remarks
    }
}

fn lookup_remarks(LastEdit { before, after }: &LastEdit, options: &EditOptions) -> Vec<String> {
    let mut remarks = Vec::new();
    for service in ["nis", "ldap"] {
        let was_asked_for = |database| before.reaches_here(database, service);
        if was_asked_for("passwd") && was_asked_for("shadow") && !options.serves_shadow {
            let cure = "to keep them, set shadow = true under [accounts] and run this again";
            remarks.push(format!(
                "pam_unix no longer sees the passwords and expiry dates that {service} has; {cure}"
            ));
        }
    }
    let is_fallback = |service: &&str| after.reaches_here("passwd", service);
    if options.keep_fallback && !NETWORK_SERVICES.iter().any(is_fallback) {
        remarks.push("there is no fallback: the passwd line had none, or it is compat, which asks one service".into());
    }
    for finding in [
        confinement::selinux(),
        confinement::apparmor(),
        confinement::programs_of_32_bits(after),
    ] {
        if let Some(cure) = finding.cure {
            remarks.push(format!("{}; {cure}", finding.message));
        }
    }
    if doctor::nscd::is_in_front() {
        remarks.push("nscd answers before nsswarm is asked; stop it".into());
    }
    if !glibc::rereads_nsswitch() {
        let cure = "restart slurmd and slurmctld";
        remarks.push(format!(
            "with this glibc a running program keeps the old file; {cure}"
        ));
    }
    remarks
}
