//! Compares who may log in: the account phase of each PAM service, as for a login by key.

use std::collections::HashSet;
use std::time::Instant;

use anyhow::Result;
use nsswarm_host::access;
use nsswarm_host::libpam::AccountResult;
use nsswarm_host::nss::User;
use nsswarm_host::nsswitch::{self, Nsswitch};
use nsswarm_proto::login::{Refusal, SSHD, Verdict};

use super::difference::{Database, Field};
use super::keys::Keys;
use super::sample::Sample;
use super::{Comparison, Difference, Lookup, Reason};
use crate::pam::Stacks;
use crate::pam::test_stacks::{Variant, test_stacks};
use crate::probe::Probe;

/// One side of the comparison.
#[derive(Clone, Copy)]
pub(super) struct Node<'a> {
    pub nsswitch: &'a Nsswitch,
    pub stacks: Variant<'a>,
}

impl Node<'_> {
    /// A probe that answers as this node would.
    pub(super) fn probe(self, stacks: &Stacks, deadline: Option<Instant>) -> Result<Probe> {
        let mut files = test_stacks(stacks, self.stacks);
        files
            .files
            .insert(nsswitch::PATH.into(), self.nsswitch.to_bytes());
        Probe::of_node(files, deadline)
    }
}

pub(super) struct Logins {
    pub old: Probe,
    new: Probe,
    /// Whether our module's verdict is still to be added to what `new` says.
    adds_our_verdict: bool,
    /// The PAM services. The first is the one that every user is tried through.
    services: Vec<String>,
    /// Those of the services that call no old module.
    without_old_module: Vec<String>,
    pub keys: Option<Keys>,
}

impl Logins {
    pub(super) fn new(
        old: Node,
        new: Node,
        keys: Option<Keys>,
        deadline: Option<Instant>,
    ) -> Result<Self> {
        let stacks = Stacks::load()?;
        let mut services = stacks.services();
        services.sort_by_key(|service| service != SSHD);
        Ok(Self {
            old: old.probe(&stacks, deadline)?,
            new: new.probe(&stacks, deadline)?,
            adds_our_verdict: matches!(new.stacks, Variant::Planned(_)),
            without_old_module: stacks.services_without_old_module(),
            services,
            keys,
        })
    }

    pub(super) fn services(&self) -> &[String] {
        &self.services
    }
}

/// What a login comes to on the new node.
#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    RefusedByUs(Refusal),
    OfStack(AccountResult),
}

impl Comparison {
    /// Compares a login through the first service, and the SSH keys.
    pub(super) fn main_login(&mut self, user: &User) -> Result<()> {
        let first = Vec::from_iter(self.summary.services.first().cloned());
        self.logins_through(&user.name, first)?;
        self.keys(user)
    }

    /// Compares logins through each further service, for the first `least` users of the sample, and
    /// for one user with each distinct set of verdicts.
    pub(super) fn other_logins(&mut self, sample: &Sample, least: usize) -> Result<()> {
        let services = Vec::from_iter(self.summary.services.iter().skip(1).cloned());
        let mut ways = HashSet::new();
        for (index, name) in sample.served_users(&self.served).into_iter().enumerate() {
            let admits =
                |service: &String| access::verdict(&name, service.as_bytes()) == Verdict::Admitted;
            let own_services = sample.services.get(&name);
            let is_new = ways.insert((Vec::from_iter(services.iter().map(admits)), own_services));
            if (is_new || index < least) && self.is_known_to_both(&name)? {
                self.settle(Lookup(Database::Login, &name), |this| {
                    this.logins_through(&name, services.clone())
                })?;
            }
        }
        Ok(())
    }

    fn logins_through(&mut self, name: &[u8], services: Vec<String>) -> Result<()> {
        // Our module leaves a local account to the stack.
        let is_local = self.local::<User>(name).is_some();
        let (Some(logins), false) = (&mut self.logins, is_local) else {
            return Ok(());
        };
        for service in services {
            let ours = match access::verdict(name, service.as_bytes()) {
                // A user whom only the fallback knows meets the stack as before.
                Verdict::Unknown if logins.adds_our_verdict => continue,
                Verdict::Refused(refusal) if logins.adds_our_verdict => {
                    Outcome::RefusedByUs(refusal)
                }
                _ => Outcome::OfStack(logins.new.account(&service, name)?),
            };
            self.other.in_turn();
            let theirs = logins.old.account(&service, name)?;
            let sides = match ours {
                Outcome::OfStack(ours) if ours != theirs => {
                    [ours, theirs].map(describe).map(String::from)
                }
                Outcome::RefusedByUs(refusal) if theirs != AccountResult::Refused => [
                    format!("refuses ({})", refusal.reason()),
                    describe(theirs).into(),
                ],
                _ => continue,
            };
            let reason = match ours {
                Outcome::RefusedByUs(Refusal::Blocked) => Some(Reason::Blocked),
                Outcome::RefusedByUs(Refusal::Disabled | Refusal::Expired)
                    if self.sources.is_of_active_directory(name) =>
                {
                    Some(Reason::Disabled)
                }
                Outcome::RefusedByUs(_)
                    if logins.without_old_module.contains(&service)
                        && logins.old.account(&logins.services[0], name)?
                            == AccountResult::Refused =>
                {
                    Some(Reason::Barred)
                }
                _ => None,
            };
            self.summary.differences.push(Difference {
                services: vec![service],
                reason,
                ..Self::difference(
                    Lookup(Database::Login, name),
                    Field::Verdict,
                    sides.map(Some),
                )
            });
        }
        Ok(())
    }
}

fn describe(result: AccountResult) -> &'static str {
    match result {
        AccountResult::Admitted => "admits",
        AccountResult::MustChangePassword => "demands a new password",
        AccountResult::Refused => "refuses",
    }
}
