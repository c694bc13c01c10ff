//! The maps, and how their records become entries: alike for a full sync and for one key.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use nsswarm_core::Fetched;
use nsswarm_core::entries::{Automount, Body, Netgroup};

use super::Result;
use super::client::Client;
use super::passwords::Passwords;
use crate::lines::{self, Collector, Origin, gid};

pub(crate) const PASSWD: &str = "passwd.byname";
pub(crate) const PASSWD_BY_ID: &str = "passwd.byuid";
pub(crate) const GROUP: &str = "group.byname";
pub(crate) const GROUP_BY_ID: &str = "group.bygid";
pub(crate) const NETGROUP: &str = "netgroup";
pub(crate) const NETID: &str = "netid.byname";
pub(crate) const SHADOW: &str = "shadow.byname";
pub(crate) const ADJUNCT: &str = "passwd.adjunct.byname";

/// Records packed end to end, in the server's order.
#[derive(Default)]
pub(crate) struct Records {
    bytes: Vec<u8>,
    /// The length of each key and of its value.
    lengths: Vec<(usize, usize)>,
}

impl Records {
    pub(crate) fn push(&mut self, key: &[u8], value: &[u8]) {
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value);
        self.lengths.push((key.len(), value.len()));
    }

    pub(crate) fn count(&self) -> usize {
        self.lengths.len()
    }

    /// Each key with its value.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut rest = &self.bytes[..];
        self.lengths.iter().map(move |&(key_length, value_length)| {
            let (record, after) = rest.split_at(key_length + value_length);
            rest = after;
            record.split_at(key_length)
        })
    }

    /// The id of each passwd or group line.
    pub(crate) fn ids(&self) -> impl Iterator<Item = &[u8]> {
        self.iter().map(|(_, line)| lines::field(line, 2))
    }

    /// The ids that several lines have. Most sites have none.
    pub(crate) fn shared_ids(&self) -> HashSet<&[u8]> {
        let shared = lines::repeated(self.ids().filter_map(lines::id).collect());
        if shared.is_empty() {
            return HashSet::default();
        }
        let is_shared = |id: &&[u8]| lines::id(id).is_some_and(|id| shared.contains(&id));
        self.ids().filter(is_shared).collect()
    }
}

/// The records that one request brought. A map that is `None` is not on the server, or was not
/// wanted.
#[derive(Default)]
pub(crate) struct Maps {
    pub domain: String,
    pub passwd: Records,
    pub group: Records,
    pub uid_owners: Owners,
    pub gid_owners: Owners,
    pub shadow: Option<Records>,
    pub adjunct: Option<Records>,
    pub netgroup: Option<Records>,
    pub netid: Option<Records>,
    pub automount: Vec<(String, Option<Records>)>,
}

impl Maps {
    pub(crate) fn entries(&self, keeps_hashes: bool) -> Result<Fetched> {
        let mut collector = Collector::new(keeps_hashes);
        self.add_users(&mut collector)?;
        self.add_groups(&mut collector)?;
        for (name, members) in self.netgroup.iter().flat_map(Records::iter) {
            let members = members.trim_ascii();
            let body = Body::Netgroup(Netgroup { name, members });
            collector.push(Origin::Name(NETGROUP, name), 0, body)?;
        }
        for (map, records) in &self.automount {
            if records.is_none() {
                let reason = "is withheld from this host; check ypserv.conf";
                collector.unusable(Origin::File(map), reason)?;
            }
            for (key, value) in records.iter().flat_map(Records::iter) {
                // Some tools store the NUL that ends a C string.
                let value = value.strip_suffix(b"\0").unwrap_or(value);
                let origin = Origin::Name(map, key);
                let map = map.as_bytes();
                collector.push(origin, 0, Body::Automount(Automount { map, key, value }))?;
            }
        }
        collector.finish()
    }

    fn add_users(&self, collector: &mut Collector) -> Result<()> {
        let mut passwords = Passwords::new(self, collector)?;
        for (key, line) in self.passwd.iter() {
            let origin = Origin::Name(PASSWD, key);
            match lines::passwd(line) {
                Ok(line) if collector.admits_account(PASSWD, line.user.name, line.user.uid) => {
                    let secret = passwords.choose(key, line.password, collector)?;
                    let rank = self.uid_owners.rank(line.user.uid, line.user.name);
                    collector.user(origin, rank, line.user, secret)?;
                }
                Ok(_) => {}
                Err(reason) => collector.unusable(origin, reason)?,
            }
        }
        passwords.warn_of_disagreements(collector);
        Ok(())
    }

    fn add_groups(&self, collector: &mut Collector) -> Result<()> {
        let unlisted = self.unlisted_members();
        for (key, line) in self.group.iter() {
            let origin = Origin::Name(GROUP, key);
            match lines::group(line) {
                Ok(mut group) if collector.admits_account(GROUP, group.name, gid(&group)) => {
                    let rank = self.gid_owners.rank(gid(&group), group.name);
                    if let (0, Some(names)) = (rank, unlisted.get(gid(&group))) {
                        group.members.extend(names);
                    }
                    collector.push(origin, rank, Body::Group(group))?;
                }
                Ok(_) => {}
                Err(reason) => collector.unusable(origin, reason)?,
            }
        }
        Ok(())
    }

    /// For each gid, the users who hold it by `netid.byname`, and neither as their primary gid nor
    /// by a group's line.
    fn unlisted_members(&self) -> HashMap<&[u8], BTreeSet<&[u8]>> {
        let Some(netid) = &self.netid else {
            return HashMap::default();
        };
        let mut users_by_uid = HashMap::<_, Vec<_>>::default();
        for (_, line) in self.passwd.iter() {
            if let Ok(lines::Passwd { user, .. }) = lines::passwd(line) {
                let users = users_by_uid.entry(user.uid).or_default();
                users.push((user.name, user.gid));
            }
        }
        let mut members = HashMap::<&[u8], BTreeSet<&[u8]>>::default();
        for (key, value) in netid.iter() {
            let uid = lines::field(value, 0);
            // The map also holds hosts, and the users of other domains.
            if key != [b"unix.", uid, b"@", self.domain.as_bytes()].concat() {
                continue;
            }
            for &(name, primary) in users_by_uid.get(uid).into_iter().flatten() {
                for gid in lines::list(lines::field(value, 1)).filter(|&gid| gid != primary) {
                    members.entry(gid).or_default().insert(name);
                }
            }
        }
        for (_, line) in self.group.iter() {
            if let Ok(group) = lines::group(line)
                && let Some(names) = members.get_mut(gid(&group))
            {
                for member in group.members {
                    names.remove(member);
                }
            }
        }
        members
    }
}

/// The names that `passwd.byuid` or `group.bygid` gives some ids.
#[derive(Default)]
pub(crate) struct Owners(HashMap<Vec<u8>, Vec<u8>>);

impl Owners {
    pub(crate) async fn of(client: &mut Client, map: &str, ids: HashSet<&[u8]>) -> Result<Self> {
        /// About where one stream beats as many round trips.
        const MAX_MATCHES: usize = 100;
        let mut owners = HashMap::default();
        if ids.len() > MAX_MATCHES {
            let note = |id: &[u8], line: &[u8]| {
                if ids.contains(id) {
                    owners.insert(id.to_vec(), lines::name(line).to_vec());
                }
                Ok(())
            };
            client.all(map, note).await?;
        } else {
            for id in ids {
                if let Some(line) = client.get(map, id).await? {
                    owners.insert(id.to_vec(), lines::name(&line).to_vec());
                }
            }
        }
        Ok(Self(owners))
    }

    /// 1 if another name answers for the id, and else 0.
    fn rank(&self, id: &[u8], name: &[u8]) -> u32 {
        u32::from(self.0.get(id).is_some_and(|owner| owner != name))
    }
}
