//! The maps, and how their records become entries: alike for a full fetch and for one key.

use foldhash::HashMap;

use super::client::Client;
use crate::source::Failure;
use crate::source::entries::{Body, Group};
use crate::source::lines::{self, Collector, Reason, Secret};

pub const PASSWD: &str = "passwd.byname";
pub const PASSWD_BY_ID: &str = "passwd.byuid";
pub const GROUP: &str = "group.byname";
pub const GROUP_BY_ID: &str = "group.bygid";
pub const NETGROUP: &str = "netgroup";
pub const NETID: &str = "netid.byname";
pub const SHADOW: &str = "shadow.byname";
pub const ADJUNCT: &str = "passwd.adjunct.byname";

/// Where a user is in both, the later one counts.
pub const SECURE: [&str; 2] = [ADJUNCT, SHADOW];

pub fn origin(map: &str, key: &[u8]) -> Vec<u8> {
    [map.as_bytes(), b": ", key].concat()
}

/// When a secure map was built, or `None` if the server has none. To go on without one that it withholds would let
/// expired accounts in.
pub async fn secure_order(client: &mut Client, map: &str) -> Result<Option<u32>, Failure> {
    let order = client.order(map).await?;
    if order.is_none() && client.lists(map).await? { Err(client.missing(map)) } else { Ok(order) }
}

/// The name that `passwd.byuid` or `group.bygid` gives each id.
#[derive(Default)]
pub struct Owners(HashMap<Vec<u8>, Vec<u8>>);

impl Owners {
    pub async fn all(client: &Client, map: &str) -> Result<Self, Failure> {
        let mut owners = Self::default();
        let note = |id: &[u8], line: &[u8]| {
            owners.0.insert(id.to_vec(), lines::name(line).to_vec());
            Ok(())
        };
        client.all(map, note).await?;
        Ok(owners)
    }

    pub async fn of(client: &mut Client, map: &str, ids: &[&[u8]]) -> Result<Self, Failure> {
        // About where one stream beats as many round trips.
        if ids.len() > 100 {
            return Self::all(client, map).await;
        }
        let mut owners = Self::default();
        for id in ids {
            owners.0.extend(client.get(map, id).await?.map(|line| (id.to_vec(), lines::name(&line).to_vec())));
        }
        Ok(owners)
    }

    pub fn rank(&self, id: &[u8], name: &[u8]) -> u32 {
        u32::from(self.0.get(id).is_none_or(|owner| owner != name))
    }
}

/// The records of the secure maps, by user.
#[derive(Default)]
pub struct Secrets(HashMap<Vec<u8>, Secret>);

impl Secrets {
    pub fn add(&mut self, collector: &mut Collector, map: &str, key: &[u8], line: &[u8]) -> Result<(), Failure> {
        let secret = if map == SHADOW { lines::shadow(line) } else { lines::adjunct(line) };
        if let Err(reason) = secret {
            collector.unusable(&origin(map, key), reason)?;
        }
        self.0.insert(key.to_vec(), secret.unwrap_or(Secret::LOCKED));
        Ok(())
    }
}

pub fn add_user(
    collector: &mut Collector,
    key: &[u8],
    line: &[u8],
    owners: &Owners,
    secrets: &Secrets,
) -> Result<(), Failure> {
    let origin = origin(PASSWD, key);
    match lines::passwd(line) {
        Ok(line) => collector.user(&origin, owners.rank(line.user.uid, line.user.name), line, secrets.0.get(key)),
        Err(reason) => collector.unusable(&origin, reason),
    }
}

pub fn add_group(
    collector: &mut Collector,
    key: &[u8],
    group: Result<Group, Reason>,
    owners: &Owners,
) -> Result<(), Failure> {
    let origin = origin(GROUP, key);
    match group {
        Ok(group) => {
            collector.push(&origin, owners.rank(group.gid.unwrap_or_default(), group.name), Body::Group(group))
        }
        Err(reason) => collector.unusable(&origin, reason),
    }
}
