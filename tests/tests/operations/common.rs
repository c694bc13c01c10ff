//! A head on the local host that reads files, and nodes that follow it.

use nsswarm_lab::*;
use serde_json::Value;

pub const ACCOUNTS: &str = "/srv/accounts";
pub const KEY: &str = "/srv/keys/fleet.key";
/// Data changes only when the test orders a refresh.
pub const MANUAL: &str =
    "[refresh]\ninterval = \"1h\"\nfull_interval = \"2h\"\non_miss = false\nwatch = false\n";

/// Runs a command that must succeed, and returns what it prints.
#[track_caller]
pub fn run(host: &Host, arguments: &[&str]) -> String {
    let done = host.nsswarm(arguments);
    assert!(done.succeeded(), "{arguments:?}: {done:?}");
    done.stdout
}

/// Demands that a command exits 1, and names the cause.
#[track_caller]
pub fn assert_fails(host: &Host, arguments: &[&str], cause: &str) {
    let done = host.nsswarm(arguments);
    assert!(
        done.code() == 1 && done.text().contains(cause),
        "{arguments:?}: {done:?}"
    );
}

#[track_caller]
pub fn json(host: &Host, arguments: &[&str]) -> Value {
    let done = host.nsswarm(&[arguments, &["--json"]].concat());
    serde_json::from_str(&done.stdout).unwrap_or_else(|_| panic!("{done:?}"))
}

#[track_caller]
pub fn start_head(site: &Site) -> Daemon {
    run(&Host::local(), &["keygen", "--out", KEY]);
    let publish = format!("[publish]\ndirectory = \"/srv/www\"\nsigning_key_file = \"{KEY}\"\n");
    let head = Daemon::start(&(site.write_files(ACCOUNTS) + MANUAL + &publish));
    nsswitch("files warm");
    head.refresh();
    head
}

#[track_caller]
pub fn start_node(name: &str) -> Daemon {
    let host = Host::node(name);
    host.nsswitch("files warm");
    let source = format!(
        "[source]\nkind = \"bundle\"\nurls = [\"file:///srv/www/\"]\npublic_key_files = [\"{KEY}.pub\"]\n"
    );
    Daemon::start_on(
        &host,
        &(source + "[refresh]\ninterval = \"200ms\"\n[metrics]\nlisten = \"off\"\n"),
    )
}

#[track_caller]
pub fn until_served(node: &Daemon, user: &User) {
    until("the node serves the user's line", || {
        node.host.getent("passwd", &user.name) == Some(user.line())
    });
}

/// The site after a script has given every user another uid.
pub fn renumbered(site: &Site) -> Site {
    let mut site = site.clone();
    for user in &mut site.users {
        user.uid += 50_000;
    }
    site
}
