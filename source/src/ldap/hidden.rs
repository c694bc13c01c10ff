//! Counts what a hardened Active Directory hides from the client. Every entry there has these
//! attributes, so one that is absent is hidden. The group Pre-Windows 2000 Compatible Access shows
//! them by default, and hardening guides have sites empty it.

use super::schema::Class;
use crate::net::ldap::Record;

/// The update count that an incremental sync searches by.
pub(crate) const USN: &str = "uSNChanged";
const FLAGS: &str = "userAccountControl";

#[derive(Default)]
pub(crate) struct Hidden {
    /// The entries that show no `uSNChanged`.
    edits: usize,
    /// The users who show no `userAccountControl`.
    flags: usize,
}

impl Hidden {
    pub(crate) fn note(&mut self, class: Class, record: &Record) {
        self.edits += usize::from(record.value(USN).is_none());
        self.flags += usize::from(class == Class::User && record.value(FLAGS).is_none());
    }

    pub(crate) fn hides_edits(&self) -> bool {
        self.edits > 0
    }

    /// `who` names the client.
    pub(crate) fn warnings(&self, who: &str) -> Vec<String> {
        let Self { edits, flags } = *self;
        let mut warnings = Vec::new();
        if flags > 0 {
            warnings.push(format!(
                "the server hides the {FLAGS} of {flags} users, so those who are disabled or expired can still log in by \
                 key; let {who} read {FLAGS}, accountExpires and lockoutTime"
            ));
        }
        if edits > 0 {
            warnings.push(format!(
                "the server hides the {USN} of {edits} entries, so only a full fetch finds their edits, and one is made \
                 in place of each listing; let {who} read {USN} and whenChanged"
            ));
        }
        warnings
    }
}
