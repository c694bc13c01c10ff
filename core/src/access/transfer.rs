//! Gives the users of one snapshot the permission that another edition has for them. A hold and a
//! pin keep earlier names in this way, and never an earlier login or key.

use std::sync::Arc;

use foldhash::HashMap;
use nsswarm_proto::record::Record;
use nsswarm_proto::snapshot::Writer;
use nsswarm_proto::{Section, Table};

use super::{Facts, Permit, SharedRules};
use crate::edition::{Edition, Sidecar, Sidecars};
use crate::payload::Payload;

/// A user of the snapshot that is to be served.
pub(crate) struct Recipient<'a> {
    pub user: Record<'a>,
    pub aliases: Vec<&'a [u8]>,
    /// The same person in the edition whose permission counts. `None` if that lacks them.
    pub counterpart: Option<Record<'a>>,
}

/// What is to be said of one recipient.
#[derive(Clone, Default, PartialEq, bincode::Encode, bincode::Decode)]
pub(crate) struct Permission {
    pub permit: Permit,
    /// The numbers of the shadow line.
    pub ageing: Option<[i64; 7]>,
}

/// Each user of `snapshot`, with the counterpart that `find` gives.
pub(crate) fn recipients<'a>(
    snapshot: &'a Payload,
    find: impl Fn(Record<'a>) -> Option<Record<'a>>,
) -> Vec<Recipient<'a>> {
    let recipient = |(user, aliases)| Recipient {
        user,
        aliases,
        counterpart: find(user),
    };
    snapshot
        .records_with_aliases(Table::Users)
        .map(recipient)
        .collect()
}

/// The sidecars of `from`, with its logins and keys made over to the recipients. `amend` may add to
/// what is said of a user.
pub(crate) fn sidecars(
    from: &Edition,
    recipients: &[Recipient],
    amend: impl Fn(&[u8], &mut Permission),
) -> Sidecars {
    let mut sidecars = from.sidecars.clone();
    sidecars.remove(&Sidecar::Logins);
    if let Some(facts) = Facts::of(from) {
        sidecars.extend(logins(&facts, recipients, false, amend).map(|it| (Sidecar::Logins, it)));
    }
    if let Some(keys) = sidecars.remove(&Sidecar::SshKeys) {
        sidecars.extend(ssh_keys(&keys, recipients).map(|it| (Sidecar::SshKeys, it)));
    }
    sidecars
}

/// A sidecar of logins for the recipients. With `lists_all`, even a blank permit gets a record.
/// `None` if it would be too large, which admits nobody.
pub(crate) fn logins(
    facts: &Facts,
    recipients: &[Recipient],
    lists_all: bool,
    amend: impl Fn(&[u8], &mut Permission),
) -> Option<Arc<Payload>> {
    let mut writer = Writer::default();
    writer.declare(Section::Permits);
    writer.declare(Section::Rosters);
    let mut served_names = HashMap::default();
    for Recipient {
        user, counterpart, ..
    } in recipients
    {
        let mut permission = permission(facts, *user, *counterpart);
        amend(user.name(), &mut permission);
        if lists_all || permission.permit != Permit::default() {
            permission.permit.write(user.name(), user.id(), &mut writer);
        }
        let Some(counterpart) = counterpart else {
            continue;
        };
        served_names.insert(counterpart.name(), user.name());
        // The uid is the one under which the password hash is kept.
        if let Some(ageing) = permission.ageing {
            writer.shadow(user.name(), counterpart.id(), b"*", ageing, b"");
        }
    }
    for (record_name, mut roster) in facts.all_rosters() {
        let members = roster
            .members
            .iter()
            .filter_map(|name| served_names.get(name));
        roster.members = members.copied().collect();
        roster.write(&record_name, &mut writer);
    }
    for section in [Section::Hbac, Section::HbacHosts] {
        for (record, aliases) in facts.logins.records_with_aliases(section) {
            writer.copy(section, record, &aliases);
        }
    }
    let rules = SharedRules {
        has_all_rosters: true,
        ..SharedRules::clone(&facts.rules)
    };
    rules.write(&mut writer);
    Payload::of(&writer).ok().map(Arc::new)
}

fn permission(facts: &Facts, user: Record, counterpart: Option<Record>) -> Permission {
    let Some((own, counterpart)) = user.user().ok().zip(counterpart) else {
        let permit = Permit {
            is_gone: true,
            ..Permit::default()
        };
        return Permission {
            permit,
            ageing: None,
        };
    };
    let mut permit = facts.permit(counterpart.name());
    if counterpart.name() != user.name() {
        permit.new_name.get_or_insert(counterpart.name().into());
    }
    if let Ok(theirs) = counterpart.user() {
        if theirs.gid != own.gid {
            permit.primary_gid.get_or_insert(theirs.gid);
        }
        let shell = counterpart.string(theirs.shell);
        permit.has_no_shell |= shell != user.string(own.shell) && allows_no_login(shell);
    }
    Permission {
        permit,
        ageing: facts.ageing(counterpart.name()),
    }
}

/// Whether this is one of the shells by which admins end an account.
pub fn allows_no_login(shell: &[u8]) -> bool {
    let program = shell
        .rsplit(|&byte| byte == b'/')
        .next()
        .unwrap_or_default();
    matches!(program, b"nologin" | b"false" | b"true" | b"null")
}

fn ssh_keys(keys: &Payload, recipients: &[Recipient]) -> Option<Arc<Payload>> {
    let mut writer = Writer::new(keys.snapshot().folds_case());
    writer.declare(Section::SshKeys);
    for Recipient {
        user,
        aliases,
        counterpart,
    } in recipients
    {
        if let Some(own) = counterpart.and_then(|it| keys.named(Section::SshKeys, it.name())) {
            let part = writer.record(Section::SshKeys, user.name(), user.id(), own.extra());
            writer.aliases(aliases, part);
        }
    }
    Payload::of(&writer).ok().map(Arc::new)
}
