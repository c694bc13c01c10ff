//! What can be wrong with a PAM stack.

use super::scope::JOB_SERVICES;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    /// Somebody whom the stack refused before nsswarm served the accounts can get in.
    AdmitsBarredUser,
    /// The same, since logins bypass an old module that has rules of its own.
    OverrulesOldModule,
    /// Somebody who should get in cannot.
    LocksOut,
    /// Our module's refusals do not count. The stack has no old module whose refusals they would
    /// replace.
    Unenforced,
    /// A login waits for an old module that it could bypass.
    WaitsNeedlessly,
    /// A login waits for a module that nsswarm cannot stand in for.
    Waits,
    /// A file of the stack has a mistake, which libpam takes as a module that fails.
    BrokenFile,
    /// The line of an old module that is no longer installed refuses local accounts.
    DeadLine,
}

#[derive(Debug, PartialEq)]
pub struct StackFault {
    pub harm: Harm,
    pub(crate) services: Vec<String>,
    pub(super) what: String,
    /// What the admin must do, where `enable` cannot mend it.
    pub cure: Option<String>,
}

impl StackFault {
    /// Whether by our lines, or for want of them, the wrong people get in or the right ones stay out.
    pub(crate) fn is_grave(&self) -> bool {
        matches!(
            self.harm,
            Harm::AdmitsBarredUser | Harm::OverrulesOldModule | Harm::LocksOut | Harm::Unenforced
        )
    }

    /// Whether it touches a job's start, a login by key or a cron job.
    pub(crate) fn touches_jobs(&self) -> bool {
        let mut services = self.services.iter();
        services.any(|service| JOB_SERVICES.contains(&service.as_str()))
    }

    /// Its text, and after a semicolon the cure if it has one.
    pub fn with_cure(&self) -> String {
        match &self.cure {
            Some(cure) => format!("{self}; {cure}"),
            None => self.to_string(),
        }
    }
}

impl std::fmt::Display for StackFault {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let mut jobs = JOB_SERVICES.to_vec();
        jobs.retain(|job| self.services.iter().any(|service| service == job));
        if jobs.is_empty() {
            return write!(out, "{}: {}", self.services.join(", "), self.what);
        }
        write!(out, "{}: {}", jobs.join(", "), self.what)?;
        let mut others = self.services.clone();
        others.retain(|service| !jobs.contains(&service.as_str()));
        if others.is_empty() {
            return Ok(());
        }
        write!(out, " (also in {})", others.join(", "))
    }
}
