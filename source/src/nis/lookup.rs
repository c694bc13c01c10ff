//! Looks up one user or group.

use foldhash::HashSet;
use nsswarm_core::entries::Terms;
use nsswarm_core::text::is_same_name;
use nsswarm_core::{AccountKey, Fetched, Update};

use super::client::Client;
use super::maps::{GROUP, GROUP_BY_ID, Maps, Owners, PASSWD, PASSWD_BY_ID, Records, SHADOW};
use super::orders::{self, Orders};
use super::{Result, sync};
use crate::Known;
use crate::lines::{self, Origin};

pub(crate) async fn one(client: &mut Client, key: &AccountKey, known: &Known) -> Result<Update> {
    let (map, name) = match key {
        AccountKey::User(name) => (PASSWD, Some(name.clone())),
        AccountKey::Uid(uid) => (PASSWD, name_of(client, PASSWD_BY_ID, *uid).await?),
        AccountKey::Group(name) => (GROUP, Some(name.clone())),
        AccountKey::Gid(gid) => (GROUP, name_of(client, GROUP_BY_ID, *gid).await?),
    };
    let mut record = None;
    if let Some(name) = name {
        record = client.get(map, &name).await?.map(|line| (name, line));
    }

    // Each known entry for this account is asked for under its own key in the map, which may be
    // spelt otherwise than the name that was asked for.
    let prefix = Origin::Name(map, b"").to_bytes();
    let mut deleted = Vec::new();
    for entry in lines::known_as(key, known) {
        if let Some(own) = entry.key().strip_prefix(&prefix[..])
            && record.as_ref().is_none_or(|(found, _)| found != own)
            && client.get(map, own).await?.is_none()
        {
            deleted.push(entry.key().to_vec());
        }
    }

    match record {
        // A group's members then depend on every user's record.
        Some(_) if client.netid => {
            let orders = Orders::read(client, &known.sync_cookie).await?;
            if orders.timestamps.need_sync(&known.sync_cookie) {
                let fetched = sync::all(client, orders, &known.sync_cookie).await?;
                return Ok(Update::Full(Fetched { deleted, ..fetched }));
            }
        }
        Some((name, line)) => {
            let mut maps = Maps::default();
            if map == PASSWD {
                add_user(client, &name, &line, &mut maps).await?;
                maps.group = groups_of(client, lines::name(&line), known).await?;
            } else {
                maps.group.push(&name, &line);
            }
            maps.gid_owners = Owners::of(client, GROUP_BY_ID, maps.group.ids().collect()).await?;
            let mut fetched = maps.entries(client.wanted.shadow)?;
            // A warning is about the whole directory, which one account cannot tell.
            fetched.warnings.clear();
            return Ok(Update::Some(Fetched { deleted, ..fetched }));
        }
        None => {}
    }
    if deleted.is_empty() {
        return Ok(Update::None);
    }
    let fetched = Fetched::default();
    Ok(Update::Some(Fetched { deleted, ..fetched }))
}

async fn name_of(client: &mut Client, map: &str, id: u32) -> Result<Option<Vec<u8>>> {
    let line = client.get(map, id.to_string().as_bytes()).await?;
    Ok(line.map(|line| lines::name(&line).to_vec()))
}

/// Adds a user's passwd line, the owner of their uid and their lines in the maps of hashes and dates.
async fn add_user(client: &mut Client, key: &[u8], line: &[u8], to: &mut Maps) -> Result<()> {
    to.passwd.push(key, line);
    to.uid_owners = Owners::of(client, PASSWD_BY_ID, to.passwd.ids().collect()).await?;
    for (map, _) in orders::secure_maps(client).await? {
        let mut records = Records::default();
        if let Some(line) = client.get(&map, key).await? {
            records.push(key, &line);
        }
        match map.as_str() {
            SHADOW => to.shadow = Some(records),
            _ => to.adjunct = Some(records),
        }
    }
    Ok(())
}

/// The groups that hold a user now or in `known`. Case is ignored, since the account rules may fold
/// it.
async fn groups_of(client: &Client, name: &[u8], known: &Known) -> Result<Records> {
    let is_user = |member: &[u8]| is_same_name(member, name);
    let prefix = Origin::Name(GROUP, b"").to_bytes();
    let mut former = HashSet::default();
    for entry in known.entries.holding(&Terms::of([]).and_names([name])) {
        let group = entry.group();
        if group.is_some_and(|group| group.members.into_iter().any(is_user)) {
            former.extend(entry.key().strip_prefix(&prefix[..]));
        }
    }
    let mut records = Records::default();
    let keep = |key: &[u8], line: &[u8]| {
        if former.contains(key) || lines::list(lines::field(line, 3)).any(is_user) {
            records.push(key, line);
        }
        Ok(())
    };
    client.all(GROUP, keep).await?;
    Ok(records)
}
