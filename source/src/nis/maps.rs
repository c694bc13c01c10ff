//! The maps, and how their records become entries: alike for a full sync and for one key.

use foldhash::{HashMap, HashSet};
use nsswarm_core::entries::{Automount, Body, Netgroup};
use nsswarm_core::failure::Failure;
use nsswarm_core::fetched::Fetched;

use super::client::Client;
use super::netid::Unlisted;
use super::passwords::Passwords;
use super::records::Records;
use crate::lines::{self, Collector, Origin};

pub(crate) const PASSWD: &str = "passwd.byname";
pub(crate) const PASSWD_BY_ID: &str = "passwd.byuid";
pub(crate) const GROUP: &str = "group.byname";
pub(crate) const GROUP_BY_ID: &str = "group.bygid";
pub(crate) const NETGROUP: &str = "netgroup";
pub(crate) const NETID: &str = "netid.byname";
pub(crate) const SHADOW: &str = "shadow.byname";
pub(crate) const ADJUNCT: &str = "passwd.adjunct.byname";

/// Which field of a passwd or group line holds its id.
pub(crate) const ID_FIELD: usize = 2;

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
    pub(crate) fn entries(&self, shadow: bool) -> Result<Fetched, Failure> {
        let mut collector = Collector::new(shadow);
        self.add_users(&mut collector)?;
        self.add_groups(&mut collector)?;
        for (name, members) in self.netgroup.iter().flat_map(Records::iter) {
            let netgroup = Netgroup {
                name,
                members: members.trim_ascii(),
            };
            collector.push(Origin::Name(NETGROUP, name), 0, Body::Netgroup(netgroup))?;
        }
        self.add_automount(&mut collector)?;
        collector.finish()
    }

    fn add_users(&self, collector: &mut Collector) -> Result<(), Failure> {
        let mut passwords = Passwords::new(self.shadow.as_ref(), self.adjunct.as_ref(), collector)?;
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

    fn add_groups(&self, collector: &mut Collector) -> Result<(), Failure> {
        let unlisted = match &self.netid {
            Some(netid) => Unlisted::new(netid, &self.domain, &self.passwd, &self.group),
            None => Unlisted::default(),
        };
        for (key, line) in self.group.iter() {
            let origin = Origin::Name(GROUP, key);
            let mut group = match lines::group(line) {
                Ok(group) => group,
                Err(reason) => {
                    collector.unusable(origin, reason)?;
                    continue;
                }
            };
            let gid = group.gid.unwrap_or_default();
            if !collector.admits_account(GROUP, group.name, gid) {
                continue;
            }
            let rank = self.gid_owners.rank(gid, group.name);
            if rank == 0 {
                group.members.extend(unlisted.members(gid));
            }
            collector.push(origin, rank, Body::Group(group))?;
        }
        Ok(())
    }

    fn add_automount(&self, collector: &mut Collector) -> Result<(), Failure> {
        for (map, records) in &self.automount {
            let Some(records) = records else {
                let reason = "is withheld from this host; check ypserv.conf";
                collector.unusable(Origin::File(map), reason)?;
                continue;
            };
            for (key, value) in records.iter() {
                // Some tools store the NUL that ends a C string.
                let value = value.strip_suffix(b"\0").unwrap_or(value);
                let body = Body::Automount(Automount {
                    map: map.as_bytes(),
                    key,
                    value,
                });
                collector.push(Origin::Name(map, key), 0, body)?;
            }
        }
        Ok(())
    }
}

/// The names that `passwd.byuid` or `group.bygid` gives some ids.
#[derive(Default)]
pub(crate) struct Owners(HashMap<Vec<u8>, Vec<u8>>);

impl Owners {
    /// Asks only about the ids that several of `records` share. Most sites have none, and the map
    /// is then not read.
    pub(crate) async fn of_shared_ids(
        client: &mut Client,
        map: &str,
        records: &Records,
    ) -> Result<Self, Failure> {
        let mut numbers: Vec<u32> = ids(records).filter_map(lines::number).collect();
        numbers.sort_unstable();
        let pairs = numbers.windows(2).filter(|pair| pair[0] == pair[1]);
        let shared: HashSet<u32> = pairs.map(|pair| pair[0]).collect();
        if shared.is_empty() {
            return Ok(Self::default());
        }
        let is_shared = |id: &&[u8]| lines::number(id).is_some_and(|id: u32| shared.contains(&id));
        let ids = ids(records).filter(is_shared).collect();
        Self::of(client, map, ids).await
    }

    pub(crate) async fn of_all_ids(
        client: &mut Client,
        map: &str,
        records: &Records,
    ) -> Result<Self, Failure> {
        Self::of(client, map, ids(records).collect()).await
    }

    async fn of(client: &mut Client, map: &str, ids: HashSet<&[u8]>) -> Result<Self, Failure> {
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

fn ids(records: &Records) -> impl Iterator<Item = &[u8]> {
    records.iter().map(|(_, line)| lines::field(line, ID_FIELD))
}
