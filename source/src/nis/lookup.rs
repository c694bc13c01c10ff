//! Looks up one user or group.

use foldhash::HashSet;
use nsswarm_core::account_key::AccountKey;
use nsswarm_core::entries::EntryKind;
use nsswarm_core::failure::Failure;
use nsswarm_core::fetched::{Fetched, Update};
use nsswarm_core::text::is_same_name;

use super::client::Client;
use super::maps::{GROUP, GROUP_BY_ID, Maps, Owners, PASSWD, PASSWD_BY_ID, SHADOW};
use super::orders::{self, Orders};
use super::records::Records;
use super::sync;
use crate::Known;
use crate::lines::{self, Origin};

/// A map's key and value.
struct Record {
    key: Vec<u8>,
    line: Vec<u8>,
}

pub(crate) async fn one(
    client: &mut Client,
    key: &AccountKey,
    known: &Known,
) -> Result<Update, Failure> {
    let map = match key {
        AccountKey::User(_) | AccountKey::Uid(_) => PASSWD,
        AccountKey::Group(_) | AccountKey::Gid(_) => GROUP,
    };
    let record = look_up(client, map, key).await?;
    let deleted = deleted(client, map, key, record.as_ref(), known).await?;
    let update = match record {
        None => Update::None,
        // A group's members then depend on every user's record.
        Some(_) if client.options.netid => {
            let orders = Orders::read(client, &known.sync_cookie).await?;
            sync::if_changed(client, orders, known).await?
        }
        Some(record) => {
            let mut maps = Maps::default();
            if map == PASSWD {
                add_user(client, &record, known, &mut maps).await?;
            } else {
                maps.group.push(&record.key, &record.line);
            }
            maps.gid_owners = Owners::of_all_ids(client, GROUP_BY_ID, &maps.group).await?;
            let fetched = maps.entries(client.options.shadow)?;
            // A warning is about the whole directory, which one account cannot tell.
            Update::Some(Fetched {
                warnings: Vec::new(),
                ..fetched
            })
        }
    };
    Ok(lines::with_deleted(update, deleted))
}

async fn look_up(
    client: &mut Client,
    map: &str,
    key: &AccountKey,
) -> Result<Option<Record>, Failure> {
    let name = match key {
        AccountKey::User(name) | AccountKey::Group(name) => Some(name.clone()),
        AccountKey::Uid(uid) => name_of(client, PASSWD_BY_ID, *uid).await?,
        AccountKey::Gid(gid) => name_of(client, GROUP_BY_ID, *gid).await?,
    };
    let Some(name) = name else {
        return Ok(None);
    };
    let line = client.get(map, &name).await?;
    Ok(line.map(|line| Record { key: name, line }))
}

async fn name_of(client: &mut Client, map: &str, id: u32) -> Result<Option<Vec<u8>>, Failure> {
    let line = client.get(map, id.to_string().as_bytes()).await?;
    Ok(line.map(|line| lines::name(&line).to_vec()))
}

/// The keys of the known entries for this account that the server no longer has. Each is asked for
/// under its own key in the map, which may be spelt otherwise than the name that was asked for.
async fn deleted(
    client: &mut Client,
    map: &str,
    key: &AccountKey,
    found: Option<&Record>,
    known: &Known,
) -> Result<Vec<Vec<u8>>, Failure> {
    let prefix = Origin::Name(map, b"").to_bytes();
    let mut deleted = Vec::new();
    for entry in lines::known_as(key, known) {
        let Some(key_in_map) = entry.key().strip_prefix(&prefix[..]) else {
            continue;
        };
        let was_found = found.is_some_and(|record| record.key == key_in_map);
        if !was_found && client.get(map, key_in_map).await?.is_none() {
            deleted.push(entry.key().to_vec());
        }
    }
    Ok(deleted)
}

async fn add_user(
    client: &mut Client,
    user: &Record,
    known: &Known,
    maps: &mut Maps,
) -> Result<(), Failure> {
    maps.passwd.push(&user.key, &user.line);
    maps.uid_owners = Owners::of_all_ids(client, PASSWD_BY_ID, &maps.passwd).await?;
    if client.options.shadow {
        for (map, _) in orders::secure_maps(client).await? {
            let records = if map == SHADOW {
                &mut maps.shadow
            } else {
                &mut maps.adjunct
            };
            let records = records.insert(Records::default());
            if let Some(line) = client.get(map, &user.key).await? {
                records.push(&user.key, &line);
            }
        }
    }
    maps.group = groups_of(client, lines::name(&user.line), known).await?;
    Ok(())
}

/// The groups that hold a user now or in `known`. Case is ignored, since the account rules may fold
/// it.
async fn groups_of(client: &Client, name: &[u8], known: &Known) -> Result<Records, Failure> {
    let is_user = |member: &[u8]| is_same_name(member, name);
    let prefix = Origin::Name(GROUP, b"").to_bytes();
    let mut former = HashSet::default();
    for entry in known.entries.of_kind(EntryKind::Group) {
        if entry
            .group()
            .is_some_and(|group| group.members.into_iter().any(is_user))
        {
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
