//! Traces a name back to the source's entries, for `nsswarm explain`.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use nsswarm_core::account_key::AccountKey;
use nsswarm_core::edition::Edition;
use nsswarm_core::entries::{Body, Entries, EntryKind, Group, Packed};
use nsswarm_core::provenance::Provenance;
use nsswarm_core::tables::{self, Rules};
use nsswarm_core::text::printable;
use nsswarm_proto::{Key, Table};
use tokio::sync::oneshot;

use super::Engine;
use super::peer::Peer;

/// How long the source may take to say why it gives no such entry.
const PATIENCE: Duration = Duration::from_secs(5);

impl Engine {
    /// Works off the engine's thread, since it reads every entry.
    pub(super) fn explain(&self, key: AccountKey, done: oneshot::Sender<Provenance>) {
        let saved = self.standing.saved.clone();
        let rules = Rules::of(&self.config);
        let peer = self.pool.in_use().cloned();
        let is_holding = saved.state.hold.is_some();
        let (Some(basis), Some(edition)) = (saved.basis, saved.edition) else {
            let _ = done.send(Provenance::default());
            return;
        };
        let in_directory = self.config.accounts.directory_key(&key);
        tokio::spawn(async move {
            let traced = tokio::task::spawn_blocking(move || {
                let is_served = edition.snapshot.has(&key);
                (trace(&key, &basis.entries, &edition, &rules), is_served)
            });
            let (mut provenance, is_served) = traced.await.unwrap_or_default();
            if !is_served && provenance.absence.is_none() {
                provenance.absence = Some(ask_source(peer, &in_directory, is_holding).await);
            }
            let _ = done.send(provenance);
        });
    }
}

/// An entry that the search's filter passes over never reaches the node, so only the source can tell of it.
async fn ask_source(peer: Option<Peer>, key: &AccountKey, is_holding: bool) -> String {
    const UNSEEN: &str = "the last fetch brought no such entry";
    let Some(Peer::Server(server)) = peer else {
        return format!("{UNSEEN}, and no server has answered since the start");
    };
    match tokio::time::timeout(PATIENCE, server.why_absent(key)).await {
        Ok(Ok(Some(cause))) => cause,
        Ok(Ok(None)) if is_holding => {
            "it is absent from the data, and the guard holds changes back; see `nsswarm status`"
                .into()
        }
        Ok(Ok(None)) => "it is absent: the source has no such entry".into(),
        Ok(Err(failure)) => format!("{UNSEEN}, and the source cannot be asked why: {failure}"),
        Err(_) => format!("{UNSEEN}, and the source does not answer"),
    }
}

fn trace(key: &AccountKey, entries: &Entries, edition: &Edition, rules: &Rules) -> Provenance {
    let (kind, table, asked) = match key {
        AccountKey::User(name) => (EntryKind::User, Table::Users, name),
        AccountKey::Group(name) => (EntryKind::Group, Table::Groups, name),
        AccountKey::Uid(_) | AccountKey::Gid(_) => return Provenance::default(),
    };
    let record = edition.snapshot.find(table, Key::Name(asked));
    let bare = rules.accounts.directory_name(asked);
    let name = record.map_or_else(
        || rules.accounts.served_name(&bare),
        |record| record.name().into(),
    );

    let mut provenance = Provenance::default();
    let mut served = Vec::new();
    for entry in entries.packed() {
        let is_named = match entry.kind() {
            own if own == kind => rules.accounts.served_name(entry.names().0) == name,
            EntryKind::Unusable => origin_names(entry.origin(), &bare),
            _ => false,
        };
        if !is_named {
            continue;
        }
        let origin = printable(entry.origin());
        for skipped in edition
            .skipped
            .iter()
            .filter(|skipped| skipped.entry == origin)
        {
            provenance
                .skipped
                .push(format!("{origin}: {}", skipped.reason));
        }
        match (record, id_of(entry)) {
            (Some(record), Some(id)) if id == record.id() => served.push(entry),
            (None, None) if entry.kind() == EntryKind::Group => {
                provenance.absence =
                    Some(format!("{origin} has no POSIX attributes; give it a gid"));
            }
            _ => {}
        }
    }
    if let Some(entry) = served
        .into_iter()
        .min_by_key(|entry| (entry.decode().rank, entry.origin()))
    {
        provenance.origin = Some(printable(entry.origin()));
        provenance.paths = paths(entry, &name, entries, rules);
    }
    if record.is_none() && !provenance.skipped.is_empty() {
        provenance.absence = Some(format!("it is skipped: {}", provenance.skipped.remove(0)));
    } else if record.is_none() && !tables::could_serve(key, rules) {
        provenance.absence = Some("the name is filtered out by exclude_users or exclude_groups, or is one that is never served".into());
    }
    provenance
}

/// An entry that the source could not read has no name but the one in its DN, or after its map.
fn origin_names(origin: &[u8], name: &[u8]) -> bool {
    let first = origin
        .split(|&byte| byte == b',')
        .next()
        .unwrap_or_default();
    let last = first
        .rsplit(|byte| b"= ".contains(byte))
        .next()
        .unwrap_or_default();
    last.eq_ignore_ascii_case(name)
}

fn id_of(entry: Packed) -> Option<u32> {
    let text = match entry.decode().body {
        Body::User(user) => user.uid,
        Body::Group(group) => group.gid?,
        _ => return None,
    };
    str::from_utf8(text).ok()?.trim().parse().ok()
}

/// Goes up from the groups that list the user, level by level, so that each group is reached by a shortest path.
fn paths(
    entry: Packed,
    name: &[u8],
    entries: &Entries,
    rules: &Rules,
) -> BTreeMap<u32, Vec<String>> {
    let mut paths = BTreeMap::new();
    let Some(user) = entry.user() else {
        return paths;
    };
    let lists_user = |group: &Group| {
        let is_user = |member: &&[u8]| {
            user.aliases.contains(member) || rules.accounts.served_name(member) == name
        };
        let is_linked =
            !entry.normalised_dn().is_empty() && group.member_dns.contains(&entry.normalised_dn());
        let is_primary = !group.sid.is_empty() && group.sid == user.primary_sid;
        is_linked || is_primary || group.members.iter().any(is_user)
    };
    let mut holders: HashMap<&[u8], Vec<Packed>> = HashMap::default();
    let mut queue = VecDeque::new();
    let mut groups = Vec::from_iter(entries.of_kind(EntryKind::Group));
    groups.sort_by_key(|group| group.origin());
    for packed in groups {
        let Some(group) = packed.group() else {
            continue;
        };
        if lists_user(&group) {
            queue.push_back((packed, Vec::new()));
        }
        for dn in group.member_dns {
            holders.entry(dn).or_default().push(packed);
        }
    }
    let mut seen: HashSet<&[u8]> = queue.iter().map(|(group, _)| group.key()).collect();
    while let Some((group, mut path)) = queue.pop_front() {
        let own_name = group.names().0;
        path.push(printable(if own_name.is_empty() {
            group.origin()
        } else {
            own_name
        }));
        for &holder in holders.get(group.normalised_dn()).into_iter().flatten() {
            if seen.insert(holder.key()) {
                queue.push_back((holder, path.clone()));
            }
        }
        if let Some(gid) = id_of(group) {
            paths.entry(gid).or_insert(path);
        }
    }
    paths
}
