//! The users who use this host, by the traces that they leave on it.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::mem::offset_of;
use std::os::unix::fs::{FileExt, MetadataExt};

use nsswarm_core::{AccountKey, Payload};
use nsswarm_host::local_accounts;
use nsswarm_proto::{Key, Table};

use crate::files;

/// How much of a large file is searched.
const MOST_BYTES: u64 = 32 << 20;
const CRONTABS: [&str; 3] = [
    "/var/spool/cron",
    "/var/spool/cron/crontabs",
    "/var/spool/cron/tabs",
];

/// At most `most` users, taken in turns from each kind of trace. None is a local account.
pub(super) fn find(snapshot: &Payload, most: usize) -> Vec<AccountKey> {
    let (served, unserved) = in_sssds_cache(snapshot);
    let traces = [
        with_processes(),
        in_wtmp(),
        in_lastlog(snapshot),
        with_crontabs(),
        with_local_homes(),
        unserved,
        served,
    ];
    let mut seen = HashSet::new();
    for (name, uid) in local_accounts::read(local_accounts::PASSWD) {
        seen.extend([AccountKey::User(name), AccountKey::Uid(uid)]);
    }
    let mut traces = traces.map(Vec::into_iter);
    let mut users = Vec::new();
    while users.len() < most {
        let count = users.len();
        for trace in &mut traces {
            let mut keys = trace.map(|key| by_served_name(key, snapshot));
            users.extend(keys.find(|key| seen.insert(key.clone())));
        }
        if users.len() == count {
            break;
        }
    }
    users
}

fn by_served_name(key: AccountKey, snapshot: &Payload) -> AccountKey {
    let served = match &key {
        AccountKey::Uid(uid) => snapshot.find(Table::Users, Key::Id(*uid)),
        _ => None,
    };
    served.map_or(key, |user| AccountKey::User(user.name().to_vec()))
}

fn with_processes() -> Vec<AccountKey> {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let owners = processes.filter_map(|process| process.metadata().ok());
    owners.map(|about| AccountKey::Uid(about.uid())).collect()
}

/// The latest logins come first.
fn in_wtmp() -> Vec<AccountKey> {
    const RECORD: usize = size_of::<libc::utmpx>();
    const NAME: usize = offset_of!(libc::utmpx, ut_user);
    let bytes = end_of("/var/log/wtmp".as_ref());
    let mut users = Vec::new();
    for record in bytes.rchunks_exact(RECORD) {
        let name = record[NAME..NAME + 32].split(|&byte| byte == 0).next();
        if record[..2] == libc::USER_PROCESS.to_ne_bytes() {
            users.extend(name.map(|name| AccountKey::User(name.into())));
        }
    }
    users
}

/// The file has a record for each uid, which begins with the time of the last login.
fn in_lastlog(snapshot: &Payload) -> Vec<AccountKey> {
    const RECORD: u64 = if cfg!(target_arch = "x86_64") {
        292
    } else {
        296
    };
    let Ok(file) = File::open("/var/log/lastlog") else {
        return Vec::new();
    };
    let mut logins = Vec::new();
    for user in snapshot.records(Table::Users) {
        let mut time = [0; 4];
        if file
            .read_exact_at(&mut time, u64::from(user.id()) * RECORD)
            .is_ok()
            && time != [0; 4]
        {
            logins.push((u32::from_ne_bytes(time), user.id()));
        }
    }
    logins.sort_unstable();
    logins
        .into_iter()
        .rev()
        .map(|(_, uid)| AccountKey::Uid(uid))
        .collect()
}

fn with_crontabs() -> Vec<AccountKey> {
    CRONTABS.into_iter().flat_map(names_in).collect()
}

/// A /home that is mounted from elsewhere says nothing of this host, and may hang.
fn with_local_homes() -> Vec<AccountKey> {
    let is_link = fs::read_link("/home").is_ok();
    let mounts = files::text_of("/proc/self/mounts");
    let mut homes = mounts.lines().filter_map(|line| line.split_once(" /home "));
    let is_remote = homes.any(|(_, rest)| {
        !["ext4 ", "xfs ", "btrfs ", "tmpfs "]
            .iter()
            .any(|local| rest.starts_with(local))
    });
    match is_link || is_remote {
        true => Vec::new(),
        false => names_in("/home"),
    }
}

fn names_in(folder: &str) -> Vec<AccountKey> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let names = entries.map(|entry| entry.file_name().into_encoded_bytes());
    names.map(AccountKey::User).collect()
}

/// The users whom sssd has been asked for: those whom we serve, and the others, such as the users of
/// a trusted domain. Its files hold a DN such as `name=ana@lab,cn=users,...` for each.
fn in_sssds_cache(snapshot: &Payload) -> (Vec<AccountKey>, Vec<AccountKey>) {
    const LONGEST_NAME: usize = 256;
    let (mut served, mut unserved) = (Vec::new(), Vec::new());
    for path in files::list("/var/lib/sss/db", |name| name.starts_with("cache_")) {
        let bytes = end_of(&path);
        for end in memchr::memmem::find_iter(&bytes, ",cn=users,cn=") {
            let before = &bytes[end.saturating_sub(LONGEST_NAME)..end];
            let Some(start) = memchr::memmem::rfind(before, b"name=") else {
                continue;
            };
            let name = &before[start + "name=".len()..];
            let bare = &name[..memchr::memrchr(b'@', name).unwrap_or(name.len())];
            match [name, bare]
                .iter()
                .find_map(|name| snapshot.named(Table::Users, name))
            {
                Some(user) => served.push(AccountKey::User(user.name().to_vec())),
                None if !name.contains(&0) => unserved.push(AccountKey::User(name.to_vec())),
                None => {}
            }
        }
    }
    (served, unserved)
}

/// The last `MOST_BYTES` of a file. There are none if it cannot be read.
fn end_of(path: &std::path::Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    if let Ok(mut file) = File::open(path) {
        // In a shorter file this fails, and leaves the position at the start.
        let _ = file.seek(SeekFrom::End(-(MOST_BYTES as i64)));
        let _ = file.read_to_end(&mut bytes);
    }
    bytes
}
