//! A pin: an earlier edition whose names are served in the place of the latest.
//!
//! Permission still follows the latest edition. The pin also takes back the logins that were
//! granted between its edition and the command. `pin --logins` serves the earlier permission whole.

use std::collections::BTreeSet;
use std::sync::Arc;

use nsswarm_proto::login::Refusal;
use nsswarm_proto::record::Record;
use nsswarm_proto::{Key, Table};
use serde::{Deserialize, Serialize};

use crate::access::hbac::Gains;
use crate::access::{Cause, Facts, Judge, Policy, transfer};
use crate::config::Access;
use crate::delta::Delta;
use crate::edition::{Edition, Sidecar};
use crate::payload::Payload;
use crate::person;

/// The users of the pinned edition whom the directory has deleted since. Whoever gets the name or
/// the uid of one of them is another person.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Departed(BTreeSet<Vec<u8>>);

impl Departed {
    /// Notes the users whom a step deletes. `replaced` are names that it gives to another entry.
    pub fn note(&mut self, pinned: &Edition, delta: &Delta, replaced: &BTreeSet<Vec<u8>>) {
        let users = delta.pairs(None, Table::Users.into());
        let arrivals = users.values().filter(|pair| pair.old.is_none());
        let renamed = BTreeSet::from_iter(arrivals.filter_map(|pair| Some(pair.new?.id())));
        for (name, pair) in &users {
            let Some(old) = pair.old else {
                continue;
            };
            if replaced.contains(*name) || (pair.new.is_none() && !renamed.contains(&old.id())) {
                for key in [Key::Name(name), Key::Id(old.id())] {
                    let user = pinned.snapshot.find(Table::Users, key);
                    self.0.extend(user.map(|user| user.name().to_vec()));
                }
            }
        }
    }
}

/// The edition to keep for a plain pin. It notes what `pinned` says on each user who has gained
/// anything by `latest`. Without `latest`, it notes every user. Later grants are edits, and land.
pub fn without_later_grants(pinned: &Edition, latest: Option<&Edition>, own: &Access) -> Edition {
    let policy = Policy {
        own: Some(own),
        host: None,
    };
    let mut recipients = transfer::recipients(&pinned.snapshot, Some);
    let facts = Facts::of(pinned);
    if let (Some(before), Some(latest)) = (&facts, latest)
        && let Some(after) = Facts::of(latest)
        && let Some((old, new)) = Judge::new(pinned, policy).zip(Judge::new(latest, policy))
    {
        let hbac = Gains::new(&old, &new);
        recipients.retain(|recipient| {
            let user = recipient.user;
            let Some(later) = counterpart(user, pinned, latest, &Departed::default()) else {
                return false;
            };
            let (causes, places) = (new.causes(later), old.rules_naming(user));
            let is_lifted = |cause: &Cause| {
                cause.bar().refusal != Refusal::NoHbacRule && !causes.contains(cause)
            };
            old.causes(user).iter().any(is_lifted)
                || hbac.include(user, later)
                || new
                    .rules_naming(later)
                    .iter()
                    .any(|place| !places.contains(place))
                || before.permit(user.name()).hosts != after.permit(later.name()).hosts
        });
    }
    let consent = facts.and_then(|facts| transfer::logins(&facts, &recipients, true, |_, _| {}));
    pinned.with_sidecar(Sidecar::PinnedLogins, Some(consent.unwrap_or_else(nobody)))
}

/// A sidecar of logins that has no say on any user.
fn nobody() -> Arc<Payload> {
    let mut writer = nsswarm_proto::snapshot::Writer::default();
    crate::access::SharedRules::default().write(&mut writer);
    Arc::new(Payload::of(&writer).expect("it is small"))
}

/// Whether the pinned edition is that of `pin --logins`.
pub fn has_logins(pinned: &Edition) -> bool {
    pinned.sidecar(Sidecar::PinnedLogins).is_none()
}

/// The edition to serve, where `latest` is what the source gives. The access rules and the password
/// hashes are always the latest.
pub fn applied(pinned: &Edition, departed: &Departed, latest: &Edition) -> Edition {
    let mut sidecars = latest.sidecars.clone();
    if has_logins(pinned) {
        // On a bundle node, this overrules the head's pin too.
        sidecars.remove(&Sidecar::PinnedLogins);
        let rules = Facts::of(latest).map(|facts| facts.rules.access.clone());
        if let Some((mut facts, access)) = Facts::of(pinned).zip(rules) {
            Arc::make_mut(&mut facts.rules).access = access;
            let recipients = transfer::recipients(&pinned.snapshot, Some);
            let logins = transfer::logins(&facts, &recipients, false, |_, _| {});
            sidecars.extend(logins.map(|logins| (Sidecar::Logins, logins)));
        }
    } else {
        let find = |user| counterpart(user, pinned, latest, departed);
        let recipients = transfer::recipients(&pinned.snapshot, find);
        sidecars = transfer::sidecars(latest, &recipients, |_, _| {});
    }
    for (&sidecar, payload) in &pinned.sidecars {
        let goes_back = match sidecar {
            Sidecar::PinnedLogins => true,
            Sidecar::Automount | Sidecar::Subids => sidecars.contains_key(&sidecar),
            Sidecar::SshKeys | Sidecar::Sudo => {
                sidecars.contains_key(&sidecar) && has_logins(pinned)
            }
            Sidecar::Hashes | Sidecar::Logins => false,
        };
        if goes_back {
            sidecars.insert(sidecar, Arc::clone(payload));
        }
    }
    latest.with_payloads(&pinned.snapshot, sidecars)
}

/// The snapshot of `earlier`, with the permission of `latest`.
pub fn with_earlier_names(earlier: &Edition, latest: &Edition) -> Edition {
    let consent = latest
        .sidecar(Sidecar::PinnedLogins)
        .map_or_else(nobody, Arc::clone);
    let earlier = earlier.with_sidecar(Sidecar::PinnedLogins, Some(consent));
    applied(&earlier, &Departed::default(), latest)
}

/// A pinned user in the latest edition, who may have been renumbered or renamed since.
fn counterpart<'a>(
    user: Record,
    pinned: &Edition,
    latest: &'a Edition,
    departed: &Departed,
) -> Option<Record<'a>> {
    let found = person::find_again(user, &pinned.snapshot, &latest.snapshot)?;
    let is_unchanged = (found.name(), found.id()) == (user.name(), user.id());
    (is_unchanged || !departed.0.contains(user.name())).then_some(found)
}
