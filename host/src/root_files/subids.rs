//! Puts ranges into /etc/subuid and /etc/subgid, unless this node has other uses for their ids.

use std::collections::HashMap;
use std::fs;

use anyhow::{Context, ensure};
use nsswarm_core::entries::id_in;
use nsswarm_core::subids::{Allocator, Grant, Losses};

use super::shadow_lock::ShadowLock;
use super::subid_file::{self, SubidFile};
use crate::local_accounts;

pub(super) const SUBUID: &str = "/etc/subuid";
pub(super) const SUBGID: &str = "/etc/subgid";

pub(super) fn is_installed() -> bool {
    subid_file::has_record(SUBUID) || subid_file::has_record(SUBGID)
}

pub(super) fn remove() -> anyhow::Result<()> {
    if is_installed() {
        install(b"")?;
    }
    Ok(())
}

/// Gives a warning for what is left out.
pub(super) fn install(content: &[u8]) -> anyhow::Result<Vec<String>> {
    let grants = parse(content)?;
    let _lock = ShadowLock::take(&[SUBUID, SUBGID])?;
    let (subuid, subgid) = (SubidFile::read(SUBUID)?, SubidFile::read(SUBGID)?);
    let mut allocator = local_accounts()?;
    for range in subuid.local_ranges() {
        allocator.uids.add_range(range);
    }
    for range in subgid.local_ranges() {
        allocator.gids.add_range(range);
    }
    let mut local_uids = HashMap::new();
    for (name, uid) in local_accounts::read(local_accounts::PASSWD) {
        local_uids.entry(name).or_insert(uid);
    }
    let mut losses = Losses::default();
    let (mut uid_lines, mut gid_lines) = (Vec::new(), Vec::new());
    for grant in grants {
        let taken = match local_uids.get(grant.name.as_bytes()) {
            Some(&uid) if uid != grant.uid => {
                Err("an account in /etc/passwd has that name; remove or rename it".into())
            }
            _ => allocator.take(&grant),
        };
        match taken {
            Ok(()) => {
                uid_lines.push(format!("{}:{}", grant.name, grant.ranges.uids));
                gid_lines.push(format!("{}:{}", grant.name, grant.ranges.gids));
            }
            Err(cause) => losses.add(&grant, &format!("on this node {cause}")),
        }
    }
    subuid.write(&uid_lines)?;
    subgid.write(&gid_lines)?;
    Ok(losses.into_warnings())
}

fn parse(content: &[u8]) -> anyhow::Result<Vec<Grant>> {
    const MALFORMED: &str = "a range from the daemon is malformed; restart the daemon";
    let mut grants = Vec::new();
    for line in str::from_utf8(content).context(MALFORMED)?.lines() {
        let grant = Grant::parse(line).context(MALFORMED)?;
        ensure!(grant.uid != 0, MALFORMED);
        grants.push(grant);
    }
    Ok(grants)
}

/// An allocator that knows the ids of the local users and groups.
fn local_accounts() -> anyhow::Result<Allocator> {
    let mut allocator = Allocator::default();
    let passwd = fs::read(local_accounts::PASSWD).context("cannot read /etc/passwd")?;
    for line in passwd.split(|&byte| byte == b'\n') {
        if let Some((_, uid)) = local_accounts::name_and_id(line) {
            let gid = line.split(|&byte| byte == b':').nth(3).and_then(id_in);
            allocator.add_user(uid, gid.unwrap_or(0));
        }
    }
    for (_, gid) in local_accounts::read(local_accounts::GROUP) {
        allocator.gids.add_account(gid);
    }
    Ok(allocator)
}
