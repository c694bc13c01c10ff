//! What both topics need.

use std::ops::Range;

pub use nsswarm_lab::shorthand::assert_has;
use nsswarm_lab::*;
use serde_json::Value;

/// Settings under which a daemon reads its directories only when it is told to, and keeps no port.
pub const MANUAL: &str =
    "[metrics]\nlisten = 'off'\n[refresh]\ninterval = '1h'\nfull_interval = '2h'\nwatch = false\n";
const KEY: &str = "/srv/fleet.key";

/// Users `PREFIX0` and so on, whose uids begin at `first_id`, all in the group `PREFIXs`.
pub fn accounts(prefix: &str, numbers: Range<u32>, first_id: u32) -> Site {
    let users =
        numbers.map(|number| User::new(&format!("{prefix}{number}"), first_id + number, first_id));
    let users = Vec::from_iter(users);
    let names = Vec::from_iter(users.iter().map(|user| user.name.as_str()));
    let groups = vec![Group::new(&format!("{prefix}s"), first_id, &names)];
    Site { users, groups }
}

#[track_caller]
pub fn slapd_at(port: u16, site: &Site) -> Slapd {
    Slapd::start_with(
        &site.ldif(),
        SlapdOptions {
            port,
            ..SlapdOptions::default()
        },
    )
}

/// A `[source]` table as one of several.
pub fn named(name: &str, source: &str) -> String {
    source.replacen("[source]", &format!("[[source]]\nname = '{name}'"), 1)
}

/// Makes the fleet's key, and gives the table that makes a head.
#[track_caller]
pub fn publish() -> String {
    Host::local().nsswarm_exits(&format!("keygen --out {KEY}"), 0);
    format!("[publish]\ndirectory = '/srv/bundle'\nsigning_key_file = '{KEY}'\n")
}

/// Starts a node of that head, on a host of its own.
#[track_caller]
pub fn bundle_node(more: &str) -> Daemon {
    let source = format!(
        "[source]\nkind = 'bundle'\nurls = ['file:///srv/bundle/']\npublic_key_files = ['{KEY}.pub']\n"
    );
    Daemon::serve_on(
        &Host::node("node"),
        &format!("{source}[metrics]\nlisten = 'off'\n[refresh]\ninterval = '200ms'\n{more}"),
    )
}

#[track_caller]
pub fn uid_of(user: &str) -> Option<u32> {
    getent("passwd", user).map(|line| line.split(':').nth(2).unwrap().parse().unwrap())
}

#[track_caller]
pub fn admits(user: &str) -> bool {
    pam::admits(&Host::local(), user)
}

/// What `status --json` says of one source.
#[track_caller]
pub fn status_of(daemon: &Daemon, name: &str) -> Value {
    let sources = daemon.status()["sources"].as_array().unwrap().clone();
    sources
        .into_iter()
        .find(|it| it["name"] == name)
        .unwrap_or_default()
}
