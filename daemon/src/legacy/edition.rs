//! An edition of 0.1.0 or 0.2.0, whose snapshot shows everybody who may log in, and every shadow
//! line's numbers.

use std::collections::BTreeSet;
use std::sync::Arc;

use nsswarm_core::access::{Facts, Permit, SharedRules, SharedSource};
use nsswarm_core::config::DEFAULT_SOURCE;
use nsswarm_core::config::ldap::{Schema, Scope};
use nsswarm_core::config::{Access, SearchScope};
use nsswarm_core::entries::{self, NO_AGEING};
use nsswarm_core::{Block, Blocks, Edition, Payload, Sidecar};
use nsswarm_proto::login::legacy::{AccountFlags, Rule};
use nsswarm_proto::record::Record;
use nsswarm_proto::snapshot::{Assembly, Writer};
use nsswarm_proto::{Section, Table};

pub(crate) fn is_old(edition: &Edition) -> bool {
    edition.sidecar(Sidecar::Logins).is_none()
}

/// The edition with all of that moved into the private sidecar. Its blocks are left out.
pub(crate) fn modernised(edition: &Edition) -> Edition {
    if !is_old(edition) {
        return edition.clone();
    }
    let old = &edition.snapshot;
    let mut snapshot = Writer::new(old.snapshot().folds_case());
    let mut logins = Writer::default();
    let mut users = old.records(Table::Users);
    for table in Table::ALL {
        for (record, aliases) in old.records_with_aliases(table) {
            match record.shadow() {
                Ok(line) if table == Table::Shadow => {
                    let (name, uid) = (record.name(), record.id());
                    logins.shadow(name, uid, b"*", line.ageing, b"");
                    let part = snapshot.shadow(name, uid, b"*", NO_AGEING, b"");
                    snapshot.aliases(&aliases, part);
                }
                _ if table == Table::Members => {
                    // The users' lists come first, in the users' order.
                    let uid = users.next().map_or(0, |user| user.id());
                    copy_gids(record, uid, &aliases, &mut snapshot);
                }
                _ => snapshot.copy(table, record, &aliases),
            }
        }
    }
    logins.declare(Section::Permits);
    logins.declare(Section::Rosters);
    for user in old.records(Table::Users) {
        let permit = permit(old, user.name());
        if permit != Permit::default() {
            permit.write(user.name(), user.id(), &mut logins);
        }
    }
    if let Some(rules) = rules(old) {
        rules.write(&mut logins);
    }
    let payload = |writer| Arc::new(Payload::of(writer).expect("it is no larger than the old one"));
    let mut sidecars = edition.sidecars.clone();
    sidecars.insert(Sidecar::Logins, payload(&logins));
    Edition::new(payload(&snapshot), sidecars)
}

fn copy_gids(list: Record, uid: u32, aliases: &[&[u8]], writer: &mut Writer) {
    let part = writer.record(Table::Members, list.name(), uid, list.extra());
    writer.aliases(aliases, part);
}

/// A payload as the earlier releases made it, whose id is the hash of its bytes.
pub(super) fn old_payload(assembly: &Assembly) -> Option<Arc<Payload>> {
    Payload::new(assembly.finish().ok()?).ok().map(Arc::new)
}

/// The reverse of `modernised`, for an edition that was built from converted entries. Under a pin
/// 0.2.0 stored no other form of its latest edition, to which the undos of its history apply.
pub(crate) fn in_old_layout(edition: &Edition, is_ldap: bool) -> Option<Edition> {
    let logins = edition.sidecar(Sidecar::Logins)?;
    let mut writer = Writer::new(edition.snapshot.snapshot().folds_case());
    for table in Table::ALL {
        for (record, aliases) in edition.snapshot.records_with_aliases(table) {
            let line = logins.named(table, record.name());
            match table {
                Table::Members => copy_gids(record, 0, &aliases, &mut writer),
                _ => writer.copy(table, line.unwrap_or(record), &aliases),
            }
        }
    }
    if let Some(facts) = Facts::of(edition) {
        writer.declare(Section::OldLogins);
        writer.declare(Section::OldAccess);
        // Only LDAP has flags. The dates of the other sources were in the shadow lines alone.
        for (user, aliases) in edition
            .snapshot
            .records_with_aliases(Table::Users)
            .filter(|_| is_ldap)
        {
            let permit = facts.permit(user.name());
            let flags = u64::from(permit.is_disabled) | (u64::from(permit.is_filtered_out) << 1);
            if flags != 0 || permit.starts.or(permit.expires).is_some() {
                let words = [
                    flags,
                    permit.starts.unwrap_or(0),
                    permit.expires.unwrap_or(u64::MAX),
                ];
                let extra = words.map(u64::to_le_bytes);
                let part = writer.record(
                    Section::OldLogins,
                    user.name(),
                    user.id(),
                    extra.as_flattened(),
                );
                writer.aliases(&aliases, part);
            }
        }
        // The ids are those that `Rule::read` knows.
        for (id, (_, names)) in (1..=4).zip(facts.rules.access.lists()) {
            for name in BTreeSet::from_iter(names) {
                writer.record(Section::OldAccess, name.as_bytes(), id, &[]);
            }
        }
        let source = facts.rules.sources.first()?;
        if let Some(filter) = &source.filter {
            writer.record(Section::OldAccess, b"filter", 7, filter.as_bytes());
        }
        if let Some(scope) = &source.search_scope {
            writer.record(Section::OldAccess, b"audience", 8, &old_scope(scope)?);
        }
    }
    let mut sidecars = edition.sidecars.clone();
    sidecars.retain(|sidecar, _| sidecar.is_public());
    for payload in sidecars.values_mut() {
        let mut assembly = payload.folding();
        assembly.sum = None;
        *payload = old_payload(&assembly)?;
    }
    Some(Edition::new(
        old_payload(&writer.assembly().ok()?)?,
        sidecars,
    ))
}

/// The fields of a search scope that 0.2.0 had, in its JSON.
fn old_scope(scope: &SearchScope) -> Option<Vec<u8>> {
    #[derive(serde::Serialize)]
    struct Fields<'a> {
        bases: &'a [String],
        scope: Scope,
        filter: Option<&'a str>,
        schema: Schema,
    }
    let fields = Fields {
        bases: &scope.bases,
        scope: scope.scope,
        filter: scope.filter.as_deref(),
        schema: scope.schema,
    };
    serde_json::to_vec(&fields).ok()
}

/// Whether `old` is of an earlier release, and has all that such a release would keep of `own`.
pub(crate) fn is_old_form_of(old: &Edition, own: &Edition) -> bool {
    let is_same = |own: Edition| modernised(&own).id() == modernised(old).id();
    is_old(old) && in_old_layout(&modernised(own), true).is_some_and(is_same)
}

fn permit(snapshot: &Payload, name: &[u8]) -> Permit {
    let flags = snapshot
        .named(Section::OldLogins, name)
        .map(AccountFlags::read);
    let is_damaged = flags.is_some_and(|flags| flags.is_err());
    let flags = flags.and_then(Result::ok).unwrap_or_default();
    let line = snapshot
        .named(Table::Shadow, name)
        .and_then(|line| line.shadow().ok());
    let last_day = line
        .and_then(|line| entries::expiry(line.ageing))
        .map(i64::cast_unsigned);
    Permit {
        is_disabled: flags.disabled || is_damaged,
        is_filtered_out: flags.filtered_out,
        // 0.2.0 did not tell a lockout from an account that has yet to begin.
        starts: flags.locked_until,
        expires: flags.expires.into_iter().chain(last_day).min(),
        ..Permit::default()
    }
}

/// `None` if the snapshot does not say who may log in.
fn rules(snapshot: &Payload) -> Option<SharedRules> {
    if !snapshot.serves(Section::OldLogins) || !snapshot.serves(Section::OldAccess) {
        return None;
    }
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let mut access = Access::default();
    let mut search_scope = None;
    for record in snapshot.records(Section::OldAccess) {
        match Rule::read(record).ok()? {
            Rule::AllowUser(name) => access.allow_users.push(text(name)),
            Rule::AllowGroup(name) => access.allow_groups.push(text(name)),
            Rule::DenyUser(name) => access.deny_users.push(text(name)),
            Rule::DenyGroup(name) => access.deny_groups.push(text(name)),
            Rule::Filter(filter) => access.filter = Some(text(filter)),
            Rule::SearchScope(json) => search_scope = serde_json::from_slice(json).ok(),
            Rule::BlockUser(_) | Rule::Deadline(_) => {}
        }
    }
    let source = SharedSource {
        name: DEFAULT_SOURCE.into(),
        filter: access.filter.clone(),
        search_scope,
        ..SharedSource::default()
    };
    Some(SharedRules {
        access,
        sources: vec![source],
        has_all_rosters: false,
    })
}

/// The users whom a head of 0.2.0 has blocked in its snapshot.
pub(crate) fn blocks_in(snapshot: &Payload) -> Blocks {
    let rules = snapshot.records(Section::OldAccess).map(Rule::read);
    let blocks = rules.filter_map(|rule| match rule {
        Ok(Rule::BlockUser(name)) => Some(Block::undated(name, Some(snapshot))),
        _ => None,
    });
    blocks.collect()
}
