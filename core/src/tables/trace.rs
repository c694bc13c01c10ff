//! Traces a name back to the source's entries, for `nsswarm explain`.

use nsswarm_proto::{Key, Table};

use super::findings::Findings;
use super::judge::Judge;
use super::nesting::Nesting;
use super::people::{People, Person, packed_names};
use super::records::{Accounts, Selection};
use super::users::settings_behind;
use super::{Rules, could_serve};
use crate::account_key::AccountKey;
use crate::edition::Edition;
use crate::entries::{EntryKind, Packed};
use crate::merge::Merge;
use crate::provenance::Provenance;
use crate::text::printable;

/// Where the account with this name comes from, or why the rules leave it out. `edition` is what
/// they make of the `merge`. This takes about as long as a full build.
pub fn trace(key: &AccountKey, merge: &Merge, edition: &Edition, rules: &Rules) -> Provenance {
    let (kind, table, asked) = match key {
        AccountKey::User(name) => (EntryKind::User, Table::Users, name),
        AccountKey::Group(name) => (EntryKind::Group, Table::Groups, name),
        AccountKey::Uid(_) | AccountKey::Gid(_) => return Provenance::default(),
    };
    let record = edition.snapshot.find(table, Key::Name(asked));
    let mut provenance = Provenance::default();
    for entry in merge.entries().packed() {
        let accounts = rules.accounts_of(entry);
        let bare_name = accounts.directory_name(asked);
        let is_named = match entry.kind() {
            own if own == kind => match record {
                Some(record) => rules.served_name(entry) == record.name(),
                None => rules.served_name(entry) == accounts.served_name(bare_name),
            },
            EntryKind::Unusable => origin_names(entry.origin(), bare_name),
            _ => false,
        };
        if !is_named {
            continue;
        }
        let origin = printable(entry.origin());
        for skipped in edition.skipped.iter() {
            if skipped.entry == origin {
                let line = format!("{origin}: {}", skipped.reason);
                provenance.skipped.push(line);
            }
        }
        if record.is_none() && entry.group().is_some_and(|group| group.gid.is_none()) {
            provenance.absence = Some(format!("{origin} has no POSIX attributes; give it a gid"));
        }
    }
    provenance.skipped.dedup();
    if let Some(record) = record {
        trace_served(kind, record.name(), merge, rules, &mut provenance);
    } else if !provenance.skipped.is_empty() {
        provenance.absence = Some(format!("it is skipped: {}", provenance.skipped.remove(0)));
    } else if rules.directories().next().is_some() && !could_serve(key, rules) {
        let cause = "the name is filtered out by exclude_users or exclude_groups, or is one that \
                     is never served";
        provenance.absence = Some(cause.into());
    }
    provenance
}

/// An entry that the source could not read has no name but the one in its DN, or after its map.
fn origin_names(origin: &[u8], name: &[u8]) -> bool {
    let mut parts = origin.split(|&byte| byte == b',');
    let first = parts.next().unwrap_or_default();
    let word = first.rsplit(|byte| b"= ".contains(byte)).next();
    word.unwrap_or_default().eq_ignore_ascii_case(name)
}

/// Notes where a served entry is from, and each of its fields.
fn describe(entry: Packed, merge: &Merge, rules: &Rules, provenance: &mut Provenance) {
    let origin = printable(entry.origin());
    let user = entry.user();
    let own_fields: &[&str] = match user {
        Some(_) => &["name", "uid", "gid", "gecos", "home", "shell"],
        None => &["name", "gid"],
    };
    let fields = &mut provenance.fields;
    fields.extend(
        own_fields
            .iter()
            .map(|&field| (field.into(), origin.clone())),
    );
    for (field, origin) in merge.amendments_of(entry) {
        match fields.get_mut(field) {
            Some(earlier) if !own_fields.contains(&field) => *earlier += &format!(" and {origin}"),
            _ => drop(fields.insert(field.into(), origin)),
        }
    }
    let settings = user
        .iter()
        .flat_map(|user| settings_behind(user, rules.accounts_of(entry)));
    for (field, key) in settings {
        fields.insert(field.into(), format!("{key} under [accounts]"));
    }
    provenance.source = Some(rules.sources[entry.source().0].name.clone());
    provenance.origin = Some(origin);
}

/// Finds the entry that is served under `name`, by the same steps as a build.
fn trace_served(
    kind: EntryKind,
    name: &[u8],
    merge: &Merge,
    rules: &Rules,
    provenance: &mut Provenance,
) {
    let judge = Judge::new(rules);
    let selection = Selection::of(merge.entries().packed());
    let accounts = Accounts::admit(&selection, &judge, &mut Findings::default());
    if kind == EntryKind::Group {
        let mut groups = accounts.groups.iter();
        let group = groups.find(|group| group.detail.is_some() && group.served_name() == name);
        if let Some(group) = group {
            describe(group.entry, merge, rules, provenance);
        }
        return;
    }
    let mut users = accounts.users.iter();
    let Some(user) = users.position(|user| user.served_name() == name) else {
        return;
    };
    describe(accounts.users[user].entry, merge, rules, provenance);

    // For each gid that the user holds, the groups from the one that lists them up to that gid's.
    let groups = selection.of_kind(EntryKind::Group);
    let names = packed_names(&accounts.users);
    let mut people = People::new(&accounts.users, &names, &judge);
    let nesting = Nesting::new(groups, &mut people, &judge, &mut Findings::default());
    let label = |place: usize| match groups[place].names() {
        // Where a file adds members to a directory's group, the name alone would say nothing.
        _ if judge.of(groups[place]).rules.is_site
            && groups[place].group().is_some_and(|it| it.gid.is_none()) =>
        {
            printable(groups[place].origin())
        }
        ([], _) => printable(groups[place].origin()),
        (name, _) => printable(name),
    };
    for group in &accounts.groups {
        if let Some(place) = group.detail
            && let Some(path) = nesting.path(user as Person, place)
        {
            let path = path.into_iter().map(label).collect();
            provenance.paths.entry(group.id).or_insert(path);
        }
    }
}
