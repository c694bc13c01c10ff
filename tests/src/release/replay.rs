//! Starts a host's program on a release's samples, and notes what users see.
//!
//! The release itself was asked in just this way, so the outputs must equal the recorded ones.

use std::fs;

use serde_json::{Map, Value};

use super::{CAST, Release};
use crate::{Daemon, Host, pam};

/// Each output, after the name of the fixture that records it.
pub type Outputs = Vec<(String, String)>;

const COUNTS: [&str; 5] = ["users", "groups", "memberships", "shadow", "netgroups"];
const STATUS_SINCE_0_2: [&str; 6] = [
    "role",
    "blocked",
    "blocked_by_head",
    "guard_holding",
    "users_with_keys",
    "automount_lines",
];
/// The fields of `history` but for the ids of editions, which depend on how a release hashes them.
const HISTORY: [&str; 5] = ["timestamp", "users", "groups", "changes", "pinned"];
/// Likewise for `changes`.
const CHANGES: [&str; 5] = ["timestamp", "action", "kind", "name", "details"];

/// What glibc tells the daemon's user: by enumeration, by name and by id.
#[track_caller]
pub fn lookups(host: &Host) -> String {
    let script = "getent -s warm passwd; getent -s warm group
        getent passwd ana 5002; getent group hpc 5000; id ana
        getent shadow ana cyril; getent netgroup operators";
    host.sh(script) + "\n"
}

/// The PAM module's verdict and the SSH keys, for each user of the cast who resolves.
#[track_caller]
pub fn logins(host: &Host) -> String {
    let mut text = String::new();
    for name in CAST {
        if host.getent("passwd", name).is_none() {
            continue;
        }
        let verdict = pam::verdict(host, name);
        let keys = host.sh(&format!("nsswarm ssh-keys {name}"));
        text += &format!("{name}: {verdict:?} [{keys}]\n");
    }
    text
}

/// The lines of the map files that autofs reads.
fn maps(host: &Host) -> String {
    let mut text = String::new();
    for name in ["auto.master", "auto.home"] {
        let path = host.path(&format!("/var/lib/nsswarm/automount/{name}"));
        let map = fs::read_to_string(path).expect("a map's file");
        for line in map.lines().filter(|line| !line.starts_with('#')) {
            text += &format!("{name}: {line}\n");
        }
    }
    text
}

/// One line of JSON with only these fields of `object`. Times are cut to whole seconds.
fn line_of(object: &Value, fields: &[&str]) -> String {
    let mut picked = Map::new();
    for &field in fields {
        let value = match object[field].as_f64() {
            Some(number) => Value::from(number as u64),
            None => object[field].clone(),
        };
        picked.insert(field.to_owned(), value);
    }
    format!("{}\n", Value::from(picked))
}

fn lines_of(list: &Value, fields: &[&str]) -> String {
    let items = list.as_array().expect("a list");
    items.iter().map(|item| line_of(item, fields)).collect()
}

/// What a daemon serves, as outputs in `folder`.
fn served(release: Release, folder: &str, daemon: &Daemon) -> Outputs {
    let status = daemon.status();
    let mut status_lines = line_of(&status, &COUNTS);
    let mut outputs = vec![(format!("{folder}/lookups"), lookups(&daemon.host))];
    if release.has_logins() {
        status_lines += &line_of(&status, &STATUS_SINCE_0_2);
        for field in ["pinned", "pinned_by_head"] {
            let is_set = !matches!(status[field], Value::Null | Value::Bool(false));
            status_lines += &format!("{field}: {is_set}\n");
        }
        outputs.push((format!("{folder}/logins"), logins(&daemon.host)));
        outputs.push((format!("{folder}/maps"), maps(&daemon.host)));
    }
    outputs.push((format!("{folder}/status"), status_lines));
    outputs
}

/// What a daemon remembers besides: the data's age, where an entry came from, and the history.
fn remembered(release: Release, sample: &str, daemon: &Daemon) -> Outputs {
    let last_success = daemon.status()["last_success"].as_f64().expect("a time");
    let seconds = format!("{}\n", last_success.floor());
    let mut outputs = vec![(format!("{sample}/last-success"), seconds)];
    if release.has_logins() {
        let explained = daemon.host.nsswarm_json("explain dora --json");
        let mut history = daemon.host.nsswarm_json("history --json");
        let is_conversion = |line: &Value| {
            line["summary"]
                .to_string()
                .contains("another release's format")
        };
        history
            .as_array_mut()
            .expect("a list")
            .retain(|line| !is_conversion(line));
        let changes = daemon.host.nsswarm_json("changes --since 50y --json");
        let origin = line_of(&explained, &["entry", "origin"]);
        outputs.push((format!("{sample}/origin"), origin));
        outputs.push((format!("{sample}/history"), lines_of(&history, &HISTORY)));
        outputs.push((format!("{sample}/changes"), lines_of(&changes, &CHANGES)));
    }
    outputs
}

/// Ends any pin, and then pins each edition by the id that the release gave it.
fn editions(release: Release, sample: &str, host: &Host) -> Outputs {
    let answers = || lookups(host) + &logins(host) + &maps(host);
    host.nsswarm_exits("unpin", 0);
    let mut outputs = vec![(format!("{sample}/editions/unpinned"), answers())];
    // A pin of 0.2.0 always took the logins back too.
    let has_flag = host.sh("nsswarm help pin").contains("--logins");
    let flag = if has_flag { " --logins" } else { "" };
    for id in release.read(&format!("{sample}/edition-ids")).lines() {
        host.nsswarm_exits(&format!("pin {id}{flag}"), 0);
        outputs.push((format!("{sample}/editions/{id}"), answers()));
    }
    outputs
}

/// Opens a durable folder with no source in reach, and reboots.
pub fn stored(release: Release, host: &Host, sample: &str) -> Outputs {
    let mut daemon = release.start_stored(host, sample);
    let mut outputs = served(release, sample, &daemon);
    outputs.extend(remembered(release, sample, &daemon));

    // The second start reads whatever the first one has made of the files.
    assert!(daemon.terminate().success());
    daemon.power_off();
    daemon.restart();
    outputs.extend(served(release, sample, &daemon));
    outputs.extend(remembered(release, sample, &daemon));

    if release.has_logins() {
        outputs.extend(editions(release, sample, host));
    }
    super::wipe(daemon);
    outputs
}

/// Starts a node with an empty disk, and has it read each of the head's folders in turn.
pub fn published(release: Release, host: &Host) -> Outputs {
    release.install_keys(host);
    release.publish(host, release.published()[0]);
    let node = super::start(host, &release.read("node/config.toml"));
    let mut outputs = Outputs::new();
    for folder in release.published() {
        release.publish(host, folder);
        node.refresh();
        outputs.extend(served(release, &format!("published/{folder}"), &node));
    }
    super::wipe(node);
    outputs
}

/// Starts a node with an empty disk, a seed and no directory.
pub fn seed(release: Release, host: &Host) -> Outputs {
    release.install_keys(host);
    release.copy_out("seed/folder", host, "/srv/seed");
    let node = super::start(host, &release.read("seed/config.toml"));
    let outputs = served(release, "seed", &node);
    super::wipe(node);
    outputs
}

/// Each command, and each of its flags, as `--help` shows them.
pub fn commands(host: &Host) -> Outputs {
    let help = host.sh("nsswarm --help");
    let (_, section) = help.split_once("Commands:\n").expect("a list of commands");
    let (section, _) = section.split_once("\n\n").expect("the list's end");
    let mut text = String::new();
    for row in section.lines().filter(|row| !row.starts_with("   ")) {
        let name = row.split_whitespace().next().expect("a command");
        text += &format!("{name}\n");
        for row in host.sh(&format!("nsswarm help {name}")).lines() {
            // The rows of a flag's description are indented further.
            if row.starts_with("       ") {
                continue;
            }
            let words = row.split_whitespace();
            for flag in words.take_while(|word| word.starts_with('-')) {
                text += &format!("{name} {}\n", flag.trim_end_matches(','));
            }
        }
    }
    vec![("interface/commands".to_owned(), text)]
}

/// Demands that each output equals the fixture of its name.
#[track_caller]
pub fn assert_as_recorded(release: Release, outputs: Outputs) {
    for (name, output) in outputs {
        let recorded = release.read(&name);
        assert!(
            output == recorded,
            "{} differs. It holds:\n{recorded}\nToday's program gives:\n{output}",
            release.path(&name).display()
        );
    }
}

/// Demands that each list still has every line of the fixture of its name.
#[track_caller]
pub fn assert_none_lost(release: Release, lists: Outputs) {
    for (name, list) in lists {
        let recorded = release.read(&name);
        assert!(!recorded.is_empty(), "{name} is empty");
        let lost: Vec<_> = recorded
            .lines()
            .filter(|old| !list.lines().any(|new| new == *old))
            .collect();
        assert!(lost.is_empty(), "{name} has lost {lost:#?}; now:\n{list}");
    }
}
