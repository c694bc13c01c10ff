//! What may still land while the guard holds.

use foldhash::{HashMap, HashSet};

use crate::account_key::AccountKey;
use crate::entries::{Body, Entries, EntryKind, Group, Login, Packed, User};
use crate::packed::digest;
use crate::replica::Changed;

/// Sorted, and never empty, so that a refused sync of nothing differs from no refused sync.
pub(crate) fn digests(entries: &Entries) -> Vec<u64> {
    let mut digests = Vec::from_iter(entries.packed().map(|it| digest(it.substance())));
    digests.push(0);
    digests.sort_unstable();
    digests
}

/// What is taken from a refused sync: the entries that the refused sync with the digests `before`
/// lacked, if there was one; those whose password the node has lost; and the account `asked_for`, a
/// user with the groups that name them.
pub(crate) fn news(
    fetched: &Entries,
    held: &Entries,
    before: &[u64],
    asked_for: Option<&AccountKey>,
) -> Entries {
    let is_asked_for = |entry: Packed| asked_for.is_some_and(|key| key.names(entry));
    let users = fetched.of_kind(EntryKind::User);
    let users = users.filter(|&user| is_asked_for(user));
    let names: Vec<&[u8]> = users.map(|user| user.names().0).collect();
    let without_password: HashSet<&[u8]> = held
        .of_kind(EntryKind::User)
        .filter(|user| user.password().is_empty())
        .map(Packed::key)
        .collect();
    let is_news = |&entry: &Packed| {
        let is_new =
            !before.is_empty() && before.binary_search(&digest(entry.substance())).is_err();
        let brings_password =
            !entry.password().is_empty() && without_password.contains(entry.key());
        let lists_user = |group: Group| names.iter().any(|name| group.members.contains(name));
        let names_user = !names.is_empty() && entry.group().is_some_and(lists_user);
        is_new || brings_password || names_user || is_asked_for(entry)
    };
    fetched.packed().filter(is_news).collect()
}

/// The entries of `fetched`, each user keeping whatever limits their login in `held`.
pub(crate) fn with_limits_kept(fetched: &Entries, held: &Entries) -> Entries {
    let keys: HashSet<&[u8]> = fetched.packed().map(Packed::key).collect();
    let users = held.of_kind(EntryKind::User);
    let earlier = by_key(users.filter(|user| keys.contains(user.key())));
    let mut entries = Entries::default();
    for new in fetched.packed() {
        let mut entry = new.decode();
        let old = earlier.get(new.key()).map(|old| old.decode().body);
        if let (Body::User(user), Some(Body::User(old))) = (&mut entry.body, old) {
            keep_limits(user, &old);
        }
        entries.push_copy(&entry, new.password(), new.server());
    }
    entries
}

fn by_key<'a>(entries: impl Iterator<Item = Packed<'a>>) -> HashMap<&'a [u8], Packed<'a>> {
    entries.map(|entry| (entry.key(), entry)).collect()
}

/// Gives `user` the old ageing numbers wherever the new are absent, and the stricter login flags.
fn keep_limits(user: &mut User, old: &User) {
    if let Some(old) = old.ageing {
        for (number, old) in user.ageing.get_or_insert(old).iter_mut().zip(old) {
            if *number < 0 {
                *number = old;
            }
        }
    }
    user.login = Login {
        disabled: user.login.disabled || old.login.disabled,
        filtered_out: user.login.filtered_out || old.login.filtered_out,
        starts: user.login.starts.max(old.login.starts),
        locked_until: user.login.locked_until.max(old.login.locked_until),
        expires: user.login.expires.or(old.login.expires),
    };
}

/// The entries that `changed` put, each keeping what its earlier copy had: a group its members, and
/// a user whatever limits their login. An entry that takes the place of a deleted one is left out,
/// since that one stays. During a mass change, a user keeps their ids, home and shell too, and a
/// group its gid.
pub(crate) fn without_losses(changed: &Changed, is_mass_change: bool) -> Entries {
    let earlier = by_key(changed.removed.packed());
    let taken: HashSet<_> = changed.deleted().map(Packed::place).collect();
    let mut entries = Entries::default();
    for new in changed.put.packed() {
        if taken.contains(&new.place()) {
            continue;
        }
        let Some(&old) = earlier.get(new.key()) else {
            entries.push_packed(new);
            continue;
        };
        let mut entry = new.decode();
        match (&mut entry.body, old.decode().body) {
            (Body::Group(group), Body::Group(old)) => {
                if is_mass_change {
                    group.gid = old.gid;
                }
                group.members = joined(old.members, &group.members);
                group.member_dns = joined(old.member_dns, &group.member_dns);
            }
            (Body::User(user), Body::User(old)) => {
                if is_mass_change {
                    user.uid = old.uid;
                    user.gid = old.gid;
                    user.home = old.home;
                    user.shell = old.shell;
                }
                keep_limits(user, &old);
                if user.ssh_keys.is_empty() {
                    user.ssh_keys = old.ssh_keys;
                }
            }
            _ => continue,
        }
        let password = match new.password() {
            [] => old.password(),
            password => password,
        };
        entries.push_copy(&entry, password, new.server());
    }
    entries
}

fn joined<'a>(mut old: Vec<&'a [u8]>, new: &[&'a [u8]]) -> Vec<&'a [u8]> {
    let known: HashSet<&[u8]> = old.iter().copied().collect();
    old.extend(new.iter().filter(|member| !known.contains(**member)));
    old
}
