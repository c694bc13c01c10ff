//! Configurations and checks that these tests share.

pub use nsswarm_lab::shorthand::assert_has;
use nsswarm_lab::{Daemon, Host, write};

pub const ACCOUNTS: &str = "/srv/accounts";
pub const BUNDLE: &str = "/srv/www";
const KEY: &str = "/srv/keys/fleet.key";

/// For a daemon that acts only when it is told to.
pub const MANUAL: &str = "[refresh]\ninterval = \"1h\"\nfull_interval = \"1h\"\non_miss = false\n[metrics]\nlisten = \"off\"\n";

/// Writes the two files that a files source needs, and gives its `[source]` table.
pub fn files_source(passwd: impl AsRef<[u8]>, group: impl AsRef<[u8]>) -> String {
    write(format!("{ACCOUNTS}/passwd"), passwd);
    write(format!("{ACCOUNTS}/group"), group);
    format!("[source]\nkind = \"files\"\ndirectory = \"{ACCOUNTS}\"\n")
}

/// Makes a signing key, and gives the `[publish]` table of a head.
pub fn publish() -> String {
    nsswarm(&Host::local(), &["keygen", "--out", KEY]);
    format!("[publish]\ndirectory = \"{BUNDLE}\"\nsigning_key_file = \"{KEY}\"\n")
}

/// Starts a bundle node with these further tables.
pub fn start_node(name: &str, url: &str, tables: &str) -> Daemon {
    let source = format!(
        "[source]\nkind = \"bundle\"\nurls = [\"{url}\"]\npublic_key_files = [\"{KEY}.pub\"]\n"
    );
    Daemon::start_on(&Host::node(name), &format!("{source}{tables}{MANUAL}"))
}

/// Runs a command that must succeed, and returns its output.
#[track_caller]
pub fn nsswarm(host: &Host, arguments: &[&str]) -> String {
    let done = host.nsswarm(arguments);
    assert!(done.succeeded(), "nsswarm {arguments:?}: {done:?}");
    done.stdout
}

/// Each entry that `nsswarm status` lists as skipped, with the reason after it.
pub fn skipped(daemon: &Daemon) -> Vec<String> {
    let status = daemon.status();
    let entries = status["skipped"].as_array().expect("a list");
    let describe = |skipped: &serde_json::Value| {
        let [entry, reason] =
            ["entry", "reason"].map(|field| skipped[field].as_str().expect("text"));
        format!("{entry}: {reason}")
    };
    entries.iter().map(describe).collect()
}

/// Demands that the daemon reports just so many entries, and that each report holds the text in its
/// place.
#[track_caller]
pub fn assert_skipped(daemon: &Daemon, expected: &[&str]) {
    let skipped = skipped(daemon);
    let is_expected = skipped.len() == expected.len()
        && skipped
            .iter()
            .zip(expected)
            .all(|(line, part)| line.contains(part));
    assert!(is_expected, "expected {expected:#?}, not {skipped:#?}");
}
