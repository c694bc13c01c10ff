//! A small site whose ranges follow from the uids, and the ways to read them.

use std::fs;

use nsswarm_lab::{CommandExt, Daemon, Group, Host, Site, User};

pub const SUBUID: &str = "/etc/subuid";
pub const SUBGID: &str = "/etc/subgid";
pub const SUDOERS: &str = "/etc/sudoers.d/nsswarm";

/// For a daemon that acts only when it is told to.
pub const IDLE: &str = "\n[refresh]\ninterval = '1h'\nfull_interval = '1h'\non_miss = false\n\
                        watch = false\n[metrics]\nlisten = 'off'\n";
pub const BY_UID: &str = "[subids]\nfirst_uid = 5000\n";

/// The start of the range of the uid that is `place` above `first_uid`.
pub const fn start(place: u32) -> u32 {
    (1 << 31) + place * 65_536
}

/// ana, bob and cy, with uids from 5000.
pub fn site() -> Site {
    let users = ["ana", "bob", "cy"].into_iter().zip(5000..);
    Site {
        users: users
            .map(|(name, uid)| User::new(name, uid, 6000))
            .collect(),
        groups: vec![Group::new("staff", 6000, &[])],
    }
}

/// Writes the site's files, and gives a configuration that reads them. More tables may follow.
pub fn config_of(site: &Site) -> String {
    site.write_files("/srv/accounts") + IDLE
}

/// The start and the count of a user's subuids, and then of their subgids, as `getsubids` has them.
pub fn subids_on(host: &Host, user: &str) -> Vec<(u32, u32)> {
    let mut ranges = Vec::new();
    for flags in [&[][..], &["-g"]] {
        let said = host.command("getsubids").args(flags).arg(user).finish();
        for line in said.stdout.lines() {
            let [_, _, start, count] = Vec::from_iter(line.split(' '))[..] else {
                panic!("{said:?}");
            };
            ranges.push((start.parse().unwrap(), count.parse().unwrap()));
        }
    }
    ranges
}

pub fn subids(user: &str) -> Vec<(u32, u32)> {
    subids_on(&Host::local(), user)
}

/// What [`subids`] gives for a user who has 65,536 uids and gids from `start`.
pub fn from(start: u32) -> [(u32, u32); 2] {
    [(start, 65_536); 2]
}

pub fn read(path: &str) -> Option<String> {
    fs::read_to_string(path).ok()
}

#[track_caller]
pub fn assert_warns(daemon: &Daemon, words: &str) {
    let warnings = daemon.status()["warnings"].to_string();
    assert!(warnings.contains(words), "{warnings}");
}
