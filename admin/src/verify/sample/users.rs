//! The traits of the directory's user entries.

use foldhash::{HashMap, HashSet};
use nsswarm_core::entries::{EntryKind, id_in};
use nsswarm_host::access;
use nsswarm_host::ssh_keys::KeyFile;
use nsswarm_proto::{Key, Table};
use nsswarm_source::ldap::dn;
use nsswarm_source::ldap::survey::{Listing, Surveyed};

use super::directory::Surveyor;
use super::old_tool::OldSettings;
use super::traits::{Status, Traits, UserId};
use super::{Sample, SurveyedUser};

/// By these sssd also finds a user.
const ADDRESSES: [&str; 3] = ["mail", "userPrincipalName", "krbPrincipalName"];
const AGEING: [&str; 4] = [
    "shadowLastChange",
    "shadowMax",
    "shadowInactive",
    "shadowExpire",
];

/// Returns the user behind each DN.
pub(super) fn survey(
    surveyor: &mut Surveyor,
    traits: &mut Traits,
    sample: &mut Sample,
) -> HashMap<Vec<u8>, UserId> {
    let (accounts, old) = (surveyor.accounts, surveyor.old);
    let types = surveyor.types(EntryKind::User);
    let telling = types.telling(&[&ADDRESSES[..], &AGEING].concat(), surveyor.old);
    let mut users = HashMap::default();
    let mut seen_sets = HashSet::default();
    let mut own_names = HashSet::default();
    let mut keys = Vec::new();
    let today = (access::now() / 86_400) as i64;
    surveyor.list(EntryKind::User, Listing::Values(&telling), |entry| {
        let names = entry
            .names
            .iter()
            .map(|name| accounts.served_name(name).into_owned());
        let names = Vec::from_iter(names);
        let is_served = |name: &&Vec<u8>| traits.snapshot.named(Table::Users, name).is_some();
        let Some(name) = names.iter().find(is_served).or(names.first()) else {
            return;
        };
        if sample.entries.contains_key(name) && !own_names.contains(name) {
            let mut spellings = accounts.lookup_names(entry.names[0]);
            spellings.retain(|spelling| !is_served(&spelling));
            sample.shadowed_names.extend(spellings);
        }
        own_names.insert(name.clone());
        let set = types.by_dn.get(&entry.dn).copied();
        let user = traits.user(name, set.map_or(Status::Elsewhere, |_| Status::Unserved));
        traits.note(user, "the old tool's search finds it", set.is_some());
        traits.note(user, "container", dn::without_rdn(&entry.dn));
        let naming_attribute = entry.dn.split(|&byte| byte == b'=').next();
        let has_first_name = traits.name(user) == names[0];
        traits.note(
            user,
            "naming",
            (naming_attribute, names.len().min(2), has_first_name),
        );
        note_agreement(&entry, user, old, traits);
        traits.note(user, "ageing", ageing(&entry, today));
        for attribute in &telling {
            for value in entry.record.values(attribute) {
                traits.note(user, ("value of", attribute), value);
            }
        }
        if let Some(set) = set.filter(|&set| seen_sets.insert((set, traits.status(user)))) {
            for (attribute, is_present) in types.presence(set) {
                traits.note(user, ("has", attribute), is_present);
            }
        }
        keys.push((
            user,
            entry
                .items
                .iter()
                .map(|key| key.trim_ascii().len() + 1)
                .sum::<usize>(),
        ));

        let addresses = ADDRESSES.iter().filter_map(|name| entry.record.value(name));
        let own = SurveyedUser {
            dn: entry.dn.clone(),
            second_names: if names.len() > 1 { names } else { Vec::new() },
            addresses: addresses.map(Vec::from).collect(),
        };
        sample
            .entries
            .entry(traits.name(user).to_vec())
            .or_insert(own);
        users.insert(entry.dn, user);
    });
    if let Some(file) = KeyFile::open() {
        for (user, size) in keys {
            let ours = file.keys_of(traits.name(user)).ok().flatten();
            let our_size = ours.map_or(0, |keys| keys.lines.len());
            traits.note(user, "size of the SSH keys", our_size.cmp(&size));
        }
    }
    users
}

/// Notes which of the user's served fields are the values of the old tool's attributes for them.
fn note_agreement(entry: &Surveyed, user: UserId, old: &OldSettings, traits: &mut Traits) {
    let record = traits.snapshot.named(Table::Users, traits.name(user));
    let Some((record, Ok(ours))) = record.map(|record| (record, record.user())) else {
        return;
    };
    let (uid, gid) = (ours.uid.to_string(), ours.gid.to_string());
    let served = [
        uid.as_bytes(),
        gid.as_bytes(),
        record.string(ours.home),
        record.string(ours.shell),
    ];
    let agreement = served
        .iter()
        .zip(&entry.fields)
        .map(|(ours, theirs)| theirs.map(|theirs| theirs == *ours));
    traits.note(user, "agrees with the entry", Vec::from_iter(agreement));

    // sssd's lists go by the directory's primary gid, and ours by the one that an ID view has given.
    let own_gid = entry.fields[1].and_then(id_in).unwrap_or(ours.gid);
    for gid in [own_gid, ours.gid]
        .into_iter()
        .filter(|_| own_gid != ours.gid)
    {
        let group = traits.snapshot.find(Table::Groups, Key::Id(gid));
        if group.is_some_and(|group| old.mentions(group.name())) {
            traits.note(
                user,
                "moved into or out of a named group",
                (gid, gid == own_gid),
            );
        }
    }
}

/// Whether the password must be changed, has expired and is inactive, and the account has expired.
fn ageing(entry: &Surveyed, today: i64) -> [Option<bool>; 4] {
    let days = |name| {
        entry
            .record
            .number::<i32>(name)
            .filter(|days| *days >= 0)
            .map(i64::from)
    };
    let [changed, max, inactive, expire] = AGEING.map(days);
    let password_ends = changed.zip(max).map(|(changed, max)| changed + max);
    let grace_ends = password_ends.zip(inactive).map(|(end, grace)| end + grace);
    let is_past = |day: Option<i64>| day.map(|day| day < today);
    [
        changed.map(|day| day == 0),
        is_past(password_ends),
        is_past(grace_ends),
        is_past(expire),
    ]
}
