//! The whole directory.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::Options;
use super::client::Client;
use super::maps::{self, GROUP, GROUP_BY_ID, NETGROUP, NETID, Owners, PASSWD, PASSWD_BY_ID, SECURE, Secrets};
use crate::source::entries::{Body, Netgroup};
use crate::source::lines::{self, Collector};
use crate::source::stamps::Stamps;
use crate::source::{Entries, Failure, Fetched, Held, Update};

const ATTEMPTS: u32 = 3;

/// The maps that the server has, of those that we read, and when each was built.
#[derive(PartialEq)]
pub struct Orders {
    maps: Vec<&'static str>,
    pub stamps: Stamps,
}

impl Orders {
    pub async fn read(client: &mut Client, options: Options) -> Result<Self, Failure> {
        let mut orders = Vec::new();
        for map in [PASSWD, PASSWD_BY_ID, GROUP, GROUP_BY_ID].into_iter().chain(options.netid.then_some(NETID)) {
            orders.push((map, client.order(map).await?.ok_or_else(|| client.missing(map))?));
        }
        orders.extend(client.order(NETGROUP).await?.map(|order| (NETGROUP, order)));
        for map in SECURE.into_iter().filter(|_| options.shadow) {
            orders.extend(maps::secure_order(client, map).await?.map(|order| (map, order)));
        }
        let text = orders.iter().fold(client.domain.clone(), |text, (map, order)| format!("{text} {map}={order}"));
        let newest = orders.iter().map(|&(_, order)| order).max().unwrap_or_default();
        Ok(Self { maps: orders.iter().map(|&(map, _)| map).collect(), stamps: Stamps::new(text, newest.into()) })
    }
}

/// Fetches until no map was rebuilt meanwhile.
pub async fn all(client: &mut Client, options: Options, mut before: Orders, held: &Held) -> Result<Update, Failure> {
    for _ in 0..ATTEMPTS {
        let fetched = read(client, options, &before.maps).await?;
        let after = Orders::read(client, options).await?;
        if after == before {
            return Ok(Update::All(Fetched { marker: Some(before.stamps.marker(&held.marker)), ..fetched }));
        }
        before = after;
    }
    Err(Failure::busy("the maps keep changing while they are read; build them less often"))
}

async fn read(client: &Client, options: Options, present: &[&str]) -> Result<Fetched, Failure> {
    let (mut collector, mut secrets) = (Collector::new(options.shadow), Secrets::default());
    for map in SECURE.into_iter().filter(|map| present.contains(map)) {
        client.all(map, |key, line| secrets.add(&mut collector, map, key, line)).await?;
    }
    let owners = Owners::all(client, PASSWD_BY_ID).await?;
    client.all(PASSWD, |key, line| maps::add_user(&mut collector, key, line, &owners, &secrets)).await?;

    let owners = Owners::all(client, GROUP_BY_ID).await?;
    if options.netid {
        groups_with_netid(client, &mut collector, &owners).await?;
    } else {
        client.all(GROUP, |key, line| maps::add_group(&mut collector, key, lines::group(line), &owners)).await?;
    }

    if present.contains(&NETGROUP) {
        let add = |name: &[u8], members: &[u8]| {
            let netgroup = Netgroup { name, members: members.trim_ascii() };
            collector.push(&maps::origin(NETGROUP, name), 0, Body::Netgroup(netgroup))
        };
        client.all(NETGROUP, add).await?;
    }
    Ok(collector.fetched)
}

/// Adds each group, and to the one that `group.bygid` names the members that only `netid.byname` knows.
async fn groups_with_netid(client: &Client, collector: &mut Collector, owners: &Owners) -> Result<(), Failure> {
    let mut records = Vec::new();
    let keep = |key: &[u8], line: &[u8]| {
        records.push((key.to_vec(), line.to_vec()));
        Ok(())
    };
    client.all(GROUP, keep).await?;
    let users = collector.fetched.entries.clone();
    let mut unlisted = netid_members(client, &users).await?;
    for group in records.iter().filter_map(|(_, line)| lines::group(line).ok()) {
        if let Some(names) = group.gid.and_then(|gid| unlisted.get_mut(gid)) {
            for member in &group.members {
                names.remove(member);
            }
        }
    }
    records.iter().try_for_each(|(key, line)| {
        let group = lines::group(line).map(|mut group| {
            let gid = group.gid.filter(|gid| owners.rank(gid, group.name) == 0);
            group.members.extend(gid.and_then(|gid| unlisted.get(gid)).into_iter().flatten());
            group
        });
        maps::add_group(collector, key, group, owners)
    })
}

/// The names that hold each gid other than as their primary one.
async fn netid_members<'a>(
    client: &Client,
    users: &'a Entries,
) -> Result<HashMap<Vec<u8>, BTreeSet<&'a [u8]>>, Failure> {
    let mut by_uid = HashMap::<_, Vec<_>>::default();
    for entry in users.iter() {
        if let Body::User(user) = entry.body {
            by_uid.entry(user.uid).or_default().push((user.name, user.gid));
        }
    }
    let mut members = HashMap::<_, BTreeSet<_>>::default();
    let note = |key: &[u8], value: &[u8]| {
        let mut fields = value.splitn(2, |&byte| byte == b':');
        let (uid, gids) = (fields.next().unwrap_or_default(), fields.next().unwrap_or_default());
        // The map also holds hosts, and the users of other domains.
        if key == [b"unix.", uid, b"@", client.domain.as_bytes()].concat() {
            for &(name, primary) in by_uid.get(uid).into_iter().flatten() {
                for gid in lines::list(gids).filter(|&gid| gid != primary) {
                    members.entry(gid.to_vec()).or_default().insert(name);
                }
            }
        }
        Ok(())
    };
    client.all(NETID, note).await?;
    Ok(members)
}
