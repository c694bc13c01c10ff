//! The memberships that only `netid.byname` knows.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::records::Records;
use crate::lines;

/// For each gid, the users who hold it by `netid.byname`, and neither as their primary gid nor by a
/// group's line.
#[derive(Default)]
pub(crate) struct Unlisted<'a>(HashMap<&'a [u8], BTreeSet<&'a [u8]>>);

impl<'a> Unlisted<'a> {
    pub(crate) fn new(
        netid: &'a Records,
        domain: &str,
        passwd: &'a Records,
        group: &Records,
    ) -> Self {
        let mut users_by_uid = HashMap::<_, Vec<_>>::default();
        for (_, line) in passwd.iter() {
            if let Ok(lines::Passwd { user, .. }) = lines::passwd(line) {
                users_by_uid
                    .entry(user.uid)
                    .or_default()
                    .push((user.name, user.gid));
            }
        }
        let mut members = HashMap::<&[u8], BTreeSet<&[u8]>>::default();
        for (key, value) in netid.iter() {
            let uid = lines::field(value, 0);
            // The map also holds hosts, and the users of other domains.
            if key != [b"unix.", uid, b"@", domain.as_bytes()].concat() {
                continue;
            }
            for &(name, primary) in users_by_uid.get(uid).into_iter().flatten() {
                for gid in lines::list(lines::field(value, 1)).filter(|&gid| gid != primary) {
                    members.entry(gid).or_default().insert(name);
                }
            }
        }
        for (_, line) in group.iter() {
            if let Ok(group) = lines::group(line)
                && let Some(names) = members.get_mut(group.gid.unwrap_or_default())
            {
                for member in group.members {
                    names.remove(member);
                }
            }
        }
        Self(members)
    }

    pub(crate) fn members(&self, gid: &[u8]) -> impl Iterator<Item = &'a [u8]> {
        self.0.get(gid).into_iter().flatten().copied()
    }
}
