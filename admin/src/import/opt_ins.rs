//! Sudo rules and subordinate ids, which `init` takes over only when it is asked to.

use anyhow::{Result, ensure};

use super::{Host, NewConfig, Note, options};

/// The old tool's search for sudo rules or for subordinate ids. What is empty is left to our
/// defaults.
#[derive(Clone, Debug, Default)]
pub(super) struct Offer {
    /// Whether the old tool would read them from this directory, if it were asked.
    pub(super) is_provided: bool,
    /// Whether this host asks for them now.
    pub(super) is_in_use: bool,
    pub(super) bases: Vec<String>,
    pub(super) is_one_level: bool,
    pub(super) filter: Option<String>,
    /// Each option that cannot be carried over, with the effect.
    pub(super) losses: Vec<(String, String)>,
}

impl Offer {
    /// The rules that sudo reads from LDAP itself, by the settings in its ldap.conf.
    pub(super) fn of_sudo_ldap(host: &Host) -> Self {
        let mut offer = Self {
            is_provided: true,
            is_in_use: host.asks("sudoers", "ldap"),
            ..Self::default()
        };
        for (_, line) in options::lines(&host.sudo_ldap_conf) {
            let (key, value) = options::split_word(&line);
            let value = String::from_utf8_lossy(value).into_owned();
            match key.to_ascii_lowercase().as_slice() {
                b"sudoers_base" => offer.bases.push(value),
                b"sudoers_search_filter" => {
                    let terms = ["(objectClass=sudoRole)", &value];
                    offer.filter = Some(nsswarm_core::ldap_filter::all_of(&terms));
                }
                _ => {}
            }
        }
        offer
    }
}

impl NewConfig {
    /// Turns sudo rules on, or says how to if this host uses some. `is_limited` says that only the
    /// directories that provided rules may give any.
    pub(super) fn choose_sudo(&mut self, is_wanted: bool, is_limited: bool) -> Result<()> {
        let offer = std::mem::take(&mut self.sudo);
        if !is_wanted {
            if offer.is_in_use {
                let choice = "`nsswarm init --sudo` takes them over, \
                    and trusts the directory with who may become root";
                self.note(Note::Stays, "sudo rules", choice);
            }
            return Ok(());
        }
        ensure!(self.is_ldap(), "NIS has no sudo rules; leave --sudo out");
        self.add_table("sudo");
        if is_limited && !offer.is_provided {
            self.set("source.sudo_rules", false);
        } else {
            self.take_offer("sudo", offer);
        }
        Ok(())
    }

    /// Turns subordinate ids on, or says how to if this host uses the directory's.
    pub(super) fn choose_subids(&mut self, is_wanted: bool) {
        let offer = std::mem::take(&mut self.subids);
        if !is_wanted {
            if offer.is_in_use {
                let choice = "`nsswarm init --subids` takes them over, \
                    and trusts the directory with the ids that a user may act as";
                self.note(Note::Stays, "subordinate ids", choice);
            }
            return;
        }
        self.add_table("subids");
        if !offer.is_provided {
            let choice = "the old tool read no ranges from this directory; \
                if it has none, set subids.first_uid to work them out from the uids";
            self.note(Note::Remark, "subordinate ids", choice);
        }
        if self.is_ldap() {
            self.take_offer("subids", offer);
        }
    }

    fn is_ldap(&self) -> bool {
        self.text("source.kind") == Some("ldap")
    }

    fn take_offer(&mut self, kind: &str, offer: Offer) {
        if offer.bases != self.bases(kind) {
            self.set_list(&format!("source.{kind}.bases"), offer.bases);
        }
        if offer.is_one_level {
            self.set(&format!("source.{kind}.scope"), "onelevel");
        }
        self.set_some(&format!("source.{kind}.filter"), offer.filter);
        for (option, effect) in offer.losses {
            self.note(Note::Lost, option, effect);
        }
        self.note_unusable_value();
    }
}
