//! One user or group.

use foldhash::HashSet;

use super::Options;
use super::client::Client;
use super::fetch::{self, Orders};
use super::maps::{self, GROUP, GROUP_BY_ID, Owners, PASSWD, PASSWD_BY_ID, SECURE, Secrets};
use crate::source::entries::Body;
use crate::source::lines::{self, Collector};
use crate::source::{Failure, Held, Key, Update};

/// A map's key and value.
type Record = (Vec<u8>, Vec<u8>);

pub async fn one(client: &mut Client, options: Options, key: &Key, held: &Held) -> Result<Update, Failure> {
    let (map, name) = match key {
        Key::User(name) => (PASSWD, Some(name.clone())),
        Key::Group(name) => (GROUP, Some(name.clone())),
        Key::Uid(uid) => (PASSWD, name_of(client, PASSWD_BY_ID, *uid).await?),
        Key::Gid(gid) => (GROUP, name_of(client, GROUP_BY_ID, *gid).await?),
    };
    let Some(name) = name else { return Ok(Update::None) };
    let Some(line) = client.get(map, &name).await? else { return Ok(Update::None) };
    if options.netid {
        // A group's members then depend on every user's record.
        let orders = Orders::read(client, options).await?;
        let changed = orders.stamps.call_for_fetch(&held.marker);
        return if changed { fetch::all(client, options, orders, held).await } else { Ok(Update::None) };
    }
    let mut collector = Collector::new(options.shadow);
    let groups = if map == PASSWD {
        add_user(client, options, &mut collector, &name, &line).await?;
        groups_of(client, lines::name(&line), held).await?
    } else {
        vec![(name, line)]
    };
    let gids: Vec<_> = groups.iter().filter_map(|(_, line)| lines::group(line).ok()?.gid).collect();
    let owners = Owners::of(client, GROUP_BY_ID, &gids).await?;
    groups.iter().try_for_each(|(key, line)| maps::add_group(&mut collector, key, lines::group(line), &owners))?;
    Ok(Update::Some(collector.fetched))
}

async fn name_of(client: &mut Client, map: &str, id: u32) -> Result<Option<Vec<u8>>, Failure> {
    Ok(client.get(map, id.to_string().as_bytes()).await?.map(|line| lines::name(&line).to_vec()))
}

async fn add_user(
    client: &mut Client,
    options: Options,
    collector: &mut Collector,
    key: &[u8],
    line: &[u8],
) -> Result<(), Failure> {
    let mut secrets = Secrets::default();
    for map in SECURE.into_iter().filter(|_| options.shadow) {
        if maps::secure_order(client, map).await?.is_some()
            && let Some(line) = client.get(map, key).await?
        {
            secrets.add(collector, map, key, &line)?;
        }
    }
    let uid = lines::passwd(line).map(|line| line.user.uid).unwrap_or_default();
    let owners = Owners::of(client, PASSWD_BY_ID, &[uid]).await?;
    maps::add_user(collector, key, line, &owners, &secrets)
}

/// The groups that hold a user now or in `held`. Case is ignored, since the account rules may fold it.
async fn groups_of(client: &Client, name: &[u8], held: &Held) -> Result<Vec<Record>, Failure> {
    let is_user = |member: &[u8]| member.eq_ignore_ascii_case(name);
    let former: HashSet<_> = (held.entries.iter())
        .filter(|entry| matches!(&entry.body, Body::Group(group) if group.members.iter().any(|member| is_user(member))))
        .map(|entry| entry.key)
        .collect();
    let mut records = Vec::new();
    let keep = |key: &[u8], line: &[u8]| {
        let members = line.splitn(4, |&byte| byte == b':').nth(3).unwrap_or_default();
        if lines::list(members).any(is_user) || former.contains(&maps::origin(GROUP, key)[..]) {
            records.push((key.to_vec(), line.to_vec()));
        }
        Ok(())
    };
    client.all(GROUP, keep).await?;
    Ok(records)
}
