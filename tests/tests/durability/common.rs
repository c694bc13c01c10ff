//! What several topics need.

use std::thread;
use std::time::Duration;

use nsswarm_lab::{Daemon, Host, Site, Slapd, SlapdOptions, sh};

/// The folder that a `files` source reads.
pub const ACCOUNTS: &str = "/srv/accounts";
/// Where a head publishes.
pub const PUBLISHED: &str = "/srv/www";
pub const PUBLISHED_URL: &str = "file:///srv/www/";
const KEY: &str = "/srv/keys/fleet.key";

/// The keys of `[refresh]` for a daemon that acts only when it is told to.
pub const MANUAL: &str = "interval = \"1h\"\nfull_interval = \"2h\"\nwatch = false";
/// The same for one that acts only when its source tells of a change.
pub const WATCHING: &str = "interval = \"1h\"\nfull_interval = \"2h\"\nwatch = true";
/// The same for one that checks its source five times a second.
pub const BRISK: &str = "interval = \"200ms\"\nfull_interval = \"2h\"";

/// The tables that follow `[source]`. No lookup makes the daemon ask its source.
pub fn settings(refresh: &str) -> String {
    format!("\n[metrics]\nlisten = \"off\"\n[refresh]\non_miss = false\n{refresh}\n")
}

/// Makes the fleet's key, and returns the `[publish]` table, left open for more keys.
pub fn publish_to(folder: &str) -> String {
    Host::local().nsswarm_exits(&format!("keygen --out {KEY}"), 0);
    format!("[publish]\ndirectory = \"{folder}\"\nsigning_key_file = \"{KEY}\"\n")
}

pub fn node_config(urls: &[&str], refresh: &str) -> String {
    let source = format!(
        "[source]\nkind = \"bundle\"\nurls = {urls:?}\npublic_key_files = [\"{KEY}.pub\"]\n"
    );
    source + &settings(refresh)
}

/// [`Daemon::serve_on`] the local host.
#[track_caller]
pub fn serve(config: &str) -> Daemon {
    Daemon::serve_on(&Host::local(), config)
}

/// Starts a head on the local host that acts only when it is told to.
#[track_caller]
pub fn start_head(source: &str) -> Daemon {
    serve(&format!(
        "{source}{}{}",
        settings(MANUAL),
        publish_to(PUBLISHED)
    ))
}

/// Starts a node that reads [`PUBLISHED`] only when it is told to.
#[track_caller]
pub fn start_node() -> Daemon {
    Daemon::serve_on(&Host::node("node"), &node_config(&[PUBLISHED_URL], MANUAL))
}

/// Starts a slapd that tells of changes.
pub fn start_slapd(site: &Site) -> Slapd {
    let options = SlapdOptions {
        syncprov: true,
        logged: false,
        ..SlapdOptions::default()
    };
    Slapd::start_with(&site.ldif(), options)
}

/// The id of the newest edition in the history.
#[track_caller]
pub fn latest_edition(daemon: &Daemon) -> String {
    let history = daemon.host.nsswarm_json("history --json");
    history[0]["id"].as_str().unwrap().to_owned()
}

/// Waits until the daemon takes commands, whether or not it has data.
#[track_caller]
pub fn until_listening(daemon: &mut Daemon) {
    let host = daemon.host.clone();
    daemon.until_ready(|| host.nsswarm_json("status --json")["health"] != "no_daemon");
}

/// Gives a folder a small file system of its own.
pub fn own_file_system(folder: &str) {
    sh(&format!(
        "mkdir -p {folder}; mount -t tmpfs -o mode=755,size=32m tmpfs {folder}"
    ));
}

/// Leaves only `room` bytes free in a folder that has [its own file system](own_file_system).
pub fn fill(folder: &str, room: u64) {
    let usage = nix::sys::statvfs::statvfs(folder).unwrap();
    let used = (usage.blocks() - usage.blocks_free()) * usage.fragment_size();
    sh(&format!("mount -o remount,size={} {folder}", used + room));
}

/// Undoes [`fill`].
pub fn make_room(folder: &str) {
    sh(&format!("mount -o remount,size=32m {folder}"));
}

/// Lets time pass, where time passing is itself the scenario.
pub fn let_pass(seconds: f64) {
    thread::sleep(Duration::from_secs_f64(seconds));
}
