use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use nsswarm_core::edition::{Sidecar, Sidecars};
use nsswarm_core::history::log::{Entry, Log};
use nsswarm_core::history::recall;
use nsswarm_core::payload::Payload;
use nsswarm_proto::Section;
use nsswarm_proto::snapshot::{NewUser, Writer};

use super::*;

#[derive(Clone, Default)]
struct Account {
    uid: u32,
    shell: &'static str,
    alias: Option<String>,
    is_staff: bool,
    key: Option<&'static str>,
}

type Site = BTreeMap<String, Account>;

fn site(users: u32) -> Site {
    let account = |number| Account {
        uid: 1000 + 2 * number,
        shell: "/bin/sh",
        ..Account::default()
    };
    (0..users)
        .map(|number| (format!("u{number}"), account(number)))
        .collect()
}

fn edition(site: &Site) -> Edition {
    let mut users = Vec::from_iter(site);
    users.sort_by_key(|(_, account)| account.uid);
    let mut writer = Writer::default();
    let mut keys = Writer::default();
    let mut staff = Vec::new();
    for (name, account) in users {
        let name = name.as_bytes();
        let shell = account.shell.as_bytes();
        let user = NewUser {
            name,
            shadowed: false,
            uid: account.uid,
            gid: 100,
            gecos: b"",
            home: b"/",
            shell,
        };
        let gids: &[u32] = if account.is_staff { &[500] } else { &[] };
        for part in [writer.user(&user), writer.member(name, gids)] {
            if let Some(alias) = &account.alias {
                writer.alias(alias.as_bytes(), part);
            }
        }
        if account.is_staff {
            staff.push(name);
        }
        if let Some(key) = account.key {
            keys.record(Section::SshKeys, name, account.uid, key.as_bytes());
        }
    }
    writer.group(b"staff", 500, &staff);
    let payload = |writer: Writer| Arc::new(Payload::new(writer.finish().unwrap()).unwrap());
    let mut sidecars = Sidecars::new();
    if site.values().any(|account| account.key.is_some()) {
        sidecars.insert(Sidecar::SshKeys, payload(keys));
    }
    Edition::new(payload(writer), sidecars, Arc::default())
}

fn record_all(folder: &std::path::Path, editions: &[Edition]) {
    let mut appender = Appender::open(folder).unwrap();
    let mut previous = None;
    for edition in editions {
        record(previous, edition, UNIX_EPOCH, &mut appender).unwrap();
        previous = Some(edition);
    }
}

/// The editions that the fixture was written from.
fn three_editions() -> Vec<Edition> {
    let mut site = site(4);
    let mut editions = vec![edition(&site)];
    site.remove("u0");
    site.insert(
        "ana".into(),
        Account {
            uid: 1003,
            shell: "/bin/sh",
            is_staff: true,
            ..Account::default()
        },
    );
    editions.push(edition(&site));
    let user = site.get_mut("u2").unwrap();
    user.uid = 9000;
    user.key = Some("ssh-ed25519 AAAA u2@desk\n");
    editions.push(edition(&site));
    editions
}

#[test]
fn every_earlier_edition_is_made_again_byte_for_byte() {
    for seed in 0..10 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut site = site(20);
        let mut editions = vec![edition(&site)];
        for _ in 0..12 {
            for _ in 0..random.usize(1..6) {
                let name = format!("u{}", random.u32(..25));
                let account = site.entry(name.clone()).or_insert(Account {
                    uid: 5000,
                    ..Account::default()
                });
                match random.u8(..6) {
                    0 => account.uid = random.u32(1000..1050),
                    1 => account.shell = "/bin/zsh",
                    2 => account.alias = Some(format!("{name}-{}", random.u8(..))),
                    3 => account.is_staff ^= true,
                    4 => account.key = account.key.xor(Some("ssh-ed25519 AAAA\n")),
                    _ => drop(site.remove(&name)),
                }
            }
            editions.push(edition(&site));
        }
        let folder = tempfile::tempdir().unwrap();
        record_all(folder.path(), &editions);
        let log = log::read(folder.path()).unwrap();
        for wanted in &editions {
            let made = recall(&log, &editions[12], &wanted.id()[..12]).unwrap();
            assert!(made.serves_the_same(wanted), "seed {seed}");
        }
    }
}

#[test]
fn an_undo_is_as_small_as_its_change_though_a_user_moves_and_aliases_shift() {
    let mut site = site(2000);
    for (name, account) in &mut site {
        account.alias = Some(format!("{name}-too"));
    }
    let old = edition(&site);
    site.get_mut("u3").unwrap().uid = 9000;
    site.get_mut("u1900").unwrap().uid = 1001;
    site.remove("u7");
    assert!(undo::encode(&old, &edition(&site)).unwrap().len() < 600);
}

#[test]
fn a_file_of_format_1_is_read() {
    let log = Log([Vec::new(), include_bytes!("fixtures/history-1").to_vec()]);
    let entries = log.entries();
    let lines =
        |entry: &Entry| Vec::from_iter(entry.changes().unwrap().iter().map(ToString::to_string));
    assert_eq!(
        entries[1].heading.summary,
        "1 user added, 1 user removed, 1 group changed (members): ana, u0, staff"
    );
    assert_eq!(
        lines(&entries[1]),
        [
            "added user ana: uid 1003; gid 100; gecos ; home /; shell /bin/sh; groups +staff",
            "removed user u0: uid was 1000; gid was 100; gecos was ; home was /; shell was /bin/sh",
            "changed group staff: members +ana",
        ]
    );
    assert!(lines(&entries[2])[0].starts_with("changed user u2: uid 1004 -> 9000; ssh_keys +["));
    let editions = three_editions();
    assert!(
        recall(&log, &editions[2], &editions[0].id())
            .unwrap()
            .serves_the_same(&editions[0])
    );
}

#[test]
fn an_entry_that_a_crash_cut_short_is_dropped_and_the_log_goes_on() {
    let editions = three_editions();
    let folder = tempfile::tempdir().unwrap();
    record_all(folder.path(), &editions);
    let path = folder.path().join("history");
    let whole = std::fs::read(&path).unwrap();
    std::fs::write(&path, &whole[..whole.len() - 3]).unwrap();
    let mut appender = Appender::open(folder.path()).unwrap();
    assert_eq!(appender.last_id(), Some(&editions[1].id()));
    record(Some(&editions[1]), &editions[2], UNIX_EPOCH, &mut appender).unwrap();
    assert_eq!(std::fs::read(&path).unwrap(), whole);
}

#[test]
fn a_file_of_another_format_is_set_aside_whole() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("history"), "nsswarm history 2\nmore").unwrap();
    record_all(folder.path(), &three_editions());
    assert_eq!(log::read(folder.path()).unwrap().entries().len(), 3);
    let aside = std::fs::read_to_string(folder.path().join("history.damaged"));
    assert_eq!(aside.unwrap(), "nsswarm history 2\nmore");
}

#[test]
fn the_log_is_bounded_and_keeps_its_newest_entries() {
    let folder = tempfile::tempdir().unwrap();
    let mut appender = Appender::open(folder.path()).unwrap();
    let mut heading = record(None, &edition(&site(1)), UNIX_EPOCH, &mut appender).unwrap();
    let mut noise = vec![0; 3 << 20];
    fastrand::fill(&mut noise);
    for number in 0..8 {
        heading.users = number;
        appender.append(&heading, &[], &noise).unwrap();
    }
    let log = log::read(folder.path()).unwrap();
    let kept = Vec::from_iter(log.entries().iter().map(|entry| entry.heading.users));
    assert_eq!(kept, [3, 4, 5, 6, 7]);
}

#[test]
fn an_unknown_or_ambiguous_id_is_refused() {
    let editions = three_editions();
    let folder = tempfile::tempdir().unwrap();
    record_all(folder.path(), &editions);
    let log = log::read(folder.path()).unwrap();
    for (prefix, cause) in [("xyz", "no edition xyz"), ("", "several")] {
        let error = recall(&log, &editions[2], prefix).err().unwrap();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
