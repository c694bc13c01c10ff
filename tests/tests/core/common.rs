//! What several topics need.

use std::time::Duration;

use nsswarm_lab::*;

/// The folder that a `files` source reads.
pub const ACCOUNTS: &str = "/srv/accounts";
/// A uid or gid that no site uses, and nor do the million after it.
pub const UNKNOWN_ID: u32 = 9_000_000;

/// Data changes only when the test orders a refresh. More keys of `[refresh]` may follow.
pub const MANUAL: &str = "[refresh]\ninterval = \"1h\"\nfull_interval = \"2h\"\non_miss = false\n";
/// Data changes only by the periodic check. More keys of `[refresh]` may follow.
pub const CHECKING: &str =
    "[refresh]\ninterval = \"200ms\"\nfull_interval = \"2h\"\non_miss = false\n";
/// Data changes only on a miss, which a loaded machine has time to answer. More keys of `[refresh]`
/// may follow.
pub const ON_MISS: &str =
    "[refresh]\ninterval = \"1h\"\nfull_interval = \"2h\"\nmiss_timeout = \"20s\"\n";

/// How the module reaches the data.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    Mapped,
    Socket,
}

impl Route {
    pub const BOTH: [Self; 2] = [Self::Mapped, Self::Socket];

    pub fn config(self) -> String {
        format!("[serve]\nmapped = {}\n", self == Self::Mapped)
    }
}

/// Runs `check` once for each route, each time on a node that starts empty.
pub fn on_both_routes(mut check: impl FnMut(Route)) {
    for route in Route::BOTH {
        println!("by the route {route:?}");
        check(route);
        sh("rm -rf /run/nsswarm /var/lib/nsswarm");
    }
}

/// Starts the daemon, and puts `warm` after `files` in nsswitch.conf.
pub fn serve(config: &str) -> Daemon {
    let daemon = Daemon::start(config);
    nsswitch("files warm");
    daemon
}

/// The `[source]` table for the slapd behind `proxy`.
pub fn ldap_through(proxy: &Proxy) -> String {
    slapd::source(&[&format!("ldap://{}", proxy.address())])
}

/// The `[source]` table for the ypserv behind `proxy`.
pub fn nis_through(proxy: &Proxy) -> String {
    format!(
        "[source]\nkind = \"nis\"\ndomain = {:?}\nservers = [{:?}]\n",
        ypserv::DOMAIN,
        proxy.address()
    )
}

/// A user that [`Site::generate`] does not make.
pub fn newcomer(name: &str, uid: u32) -> User {
    User::new(name, uid, site::FIRST_GID)
}

pub fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

/// Compares long lists, and names only the first difference.
#[track_caller]
pub fn assert_same(what: &str, got: &[String], wanted: &[String]) {
    if let Some((got, wanted)) = got.iter().zip(wanted).find(|(got, wanted)| got != wanted) {
        panic!("{what}: got {got:.300}, wanted {wanted:.300}");
    }
    assert_eq!(got.len(), wanted.len(), "{what}: the count");
}

/// Demands that the directory part of both enumerations is exactly `site`.
#[track_caller]
pub fn assert_serves(site: &Site) {
    for (database, lines) in [
        ("passwd", site.passwd_lines()),
        ("group", site.group_lines()),
    ] {
        let mut served = Host::local().getent_all(database);
        // Local accounts have `x` as their password.
        served.retain(|line| line.split(':').nth(1) != Some("x"));
        assert_same(database, &served, &sorted(lines));
    }
}

/// Demands that a refresh fails, that the command and the status both hold all of `words`, and that
/// `site` stays.
#[track_caller]
pub fn assert_refresh_refused(daemon: &Daemon, words: &[&str], site: &Site) {
    let refresh = daemon.nsswarm(&["refresh"]);
    assert_eq!(refresh.code(), 1, "{refresh:?}");
    for text in [refresh.text(), last_error(daemon)] {
        assert!(
            words.iter().all(|word| text.to_lowercase().contains(word)),
            "{words:?} are not all in: {text}"
        );
    }
    assert_eq!(daemon.health(), 1);
    assert_serves(site);
}

/// Empty if the daemon has none, or is not up yet.
pub fn last_error(daemon: &Daemon) -> String {
    let done = daemon.nsswarm(&["status", "--json"]);
    let status: serde_json::Value = serde_json::from_str(&done.stdout).unwrap_or_default();
    status["last_error"]
        .as_str()
        .filter(|_| status["health"] != "no_daemon")
        .unwrap_or_default()
        .to_owned()
}

/// Lets time pass, where time passing is itself the scenario.
pub fn let_pass(seconds: f64) {
    std::thread::sleep(Duration::from_secs_f64(seconds));
}

/// Gives `folder` a file system of its own, whose size and use the test can control.
pub fn own_file_system(folder: &str) {
    sh(&format!(
        "mkdir -p {folder}; mount -t tmpfs -o mode=755,size=1g tmpfs {folder}"
    ));
}

pub fn bytes_used(file_system: &str) -> u64 {
    let usage = nix::sys::statvfs::statvfs(file_system).unwrap();
    (usage.blocks() - usage.blocks_free()) * usage.fragment_size()
}
