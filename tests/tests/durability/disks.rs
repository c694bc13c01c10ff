//! With a full or read-only disk, a command takes effect or says that it has not.

use std::fs::{self, File};
use std::path::Path;

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nsswarm_lab::daemon::{DURABLE, LIVE};
use nsswarm_lab::{Daemon, Site, files_under, getent, pam, sandbox, sh};

use crate::common::{
    ACCOUNTS, MANUAL, fill, latest_edition, make_room, own_file_system, serve, settings,
    until_listening,
};

/// A daemon whose durable folder has its own file system, and which serves a bad edit.
struct AfterBadEdit {
    daemon: Daemon,
    /// The id of the edition before the edit.
    good: String,
    /// The line of `u000000` in that edition.
    good_line: String,
}

impl AfterBadEdit {
    fn start(users: u32) -> Self {
        own_file_system(DURABLE);
        let mut site = Site::generate(users);
        let daemon = serve(&(site.write_files(ACCOUNTS) + &settings(MANUAL)));
        let good = latest_edition(&daemon);
        let good_line = site.users[0].line();
        site.users[0].shell = "/bin/broken".into();
        site.write_files(ACCOUNTS);
        daemon.refresh();
        Self {
            daemon,
            good,
            good_line,
        }
    }

    /// Restarts the daemon on a disk that `spoil` has changed. It is stopped meanwhile, since a
    /// file system with files open for writing cannot become read-only, and since a store may keep
    /// spare room while it runs.
    fn restart_after(&mut self, spoil: fn()) {
        assert!(self.daemon.terminate().success());
        spoil();
        self.daemon.restart();
    }
}

fn make_read_only() {
    sh(&format!("mount -o remount,ro {DURABLE}"));
}

fn make_full() {
    fill(DURABLE, 0);
}

fn assert_block_fails(spoil: fn()) {
    let mut node = AfterBadEdit::start(100);
    node.restart_after(spoil);
    let said = node.daemon.host.nsswarm_exits("block u000001", 1);
    assert!(said.contains(DURABLE), "{said}");
    assert_eq!(node.daemon.status()["health"], "degraded");
    assert!(pam::admits(&node.daemon.host, "u000002"));
    let findings = node.daemon.host.nsswarm_exits("doctor", 1);
    let is_failure = |line: &str| line.starts_with("FAIL") && line.contains(DURABLE);
    assert!(findings.lines().any(is_failure), "{findings}");
}

fn assert_pin_fails(spoil: fn()) {
    let mut node = AfterBadEdit::start(100);
    node.restart_after(spoil);
    let said = node
        .daemon
        .host
        .nsswarm_exits(&format!("pin {}", node.good), 1);
    assert!(said.contains(DURABLE), "{said}");
    assert_eq!(node.daemon.status()["health"], "degraded");
    assert!(pam::admits(&node.daemon.host, "u000002"));
}

#[test]
fn a_read_only_durable_folder_fails_a_block_and_degrades_the_node() {
    sandbox::test(|| assert_block_fails(make_read_only));
}

#[test]
fn a_full_durable_folder_fails_a_block_and_degrades_the_node() {
    sandbox::test(|| assert_block_fails(make_full));
}

#[test]
fn a_read_only_durable_folder_fails_a_pin_and_degrades_the_node() {
    sandbox::test(|| assert_pin_fails(make_read_only));
}

#[test]
fn a_full_durable_folder_fails_a_pin_and_degrades_the_node() {
    sandbox::test(|| assert_pin_fails(make_full));
}

#[test]
fn a_pin_with_no_room_for_its_snapshot_never_names_another_edition() {
    sandbox::test(|| {
        let AfterBadEdit {
            mut daemon,
            good,
            good_line,
        } = AfterBadEdit::start(2000);
        fill(DURABLE, 64 << 10);
        let was_confirmed = daemon.nsswarm(&["pin", &good]).succeeded();
        if was_confirmed {
            assert_eq!(getent("passwd", "u000000").unwrap(), good_line);
        }
        daemon.terminate();
        daemon.power_off();
        make_room(DURABLE);
        daemon.restart();

        let status = daemon.status();
        if was_confirmed || !status["pinned"].is_null() {
            assert_eq!(getent("passwd", "u000000").unwrap(), good_line, "{status}");
            assert_eq!(status["pinned"], good);
        }
        daemon.host.nsswarm_exits(&format!("pin {good}"), 0);
        assert_eq!(getent("passwd", "u000000").unwrap(), good_line);
    });
}

#[test]
fn a_block_with_run_full_takes_effect_or_fails() {
    sandbox::test(|| {
        own_file_system(LIVE);
        let daemon = serve(&(Site::generate(100).write_files(ACCOUNTS) + &settings(MANUAL)));
        fill(LIVE, 0);
        let block = daemon.nsswarm(&["block", "u000001"]);
        if pam::admits(&daemon.host, "u000001") {
            assert_eq!(block.code(), 1, "the user may log in after {block:?}");
            assert!(block.stderr.contains(LIVE), "{block:?}");
            assert_eq!(daemon.status()["health"], "degraded");
        }

        make_room(LIVE);
        daemon.host.nsswarm_exits("block u000001", 0);
        assert!(!pam::admits(&daemon.host, "u000001"));
    });
}

/// Gives `u000000` a password hash, in a site that is already written.
fn set_password(hash: &str) {
    let line = format!("u000000:{hash}:19000:0:99999:7:::\n");
    fs::write(format!("{ACCOUNTS}/shadow"), line).unwrap();
}

fn served_password() -> String {
    let line = getent("shadow", "u000000").unwrap();
    line.split(':').nth(1).unwrap().to_owned()
}

fn serve_passwords() -> Daemon {
    own_file_system(DURABLE);
    let site = Site::generate(100);
    let source = site.write_files(ACCOUNTS);
    let passwd = site.passwd().replace(":*:", ":x:");
    fs::write(format!("{ACCOUNTS}/passwd"), passwd).unwrap();
    set_password("$6$old");
    let daemon = serve(&(source + "[accounts]\nshadow = true\n" + &settings(MANUAL)));
    daemon.host.nsswitch_lines(&[("shadow", "files warm")]);
    assert_eq!(served_password(), "$6$old");
    daemon
}

#[test]
fn a_new_password_lands_on_a_full_durable_folder() {
    sandbox::test(|| {
        let daemon = serve_passwords();
        make_full();
        set_password("$6$new");
        daemon.nsswarm(&["refresh"]);
        assert_eq!(served_password(), "$6$new");
    });
}

#[test]
fn an_old_password_ends_on_a_read_only_durable_folder() {
    sandbox::test(|| {
        let mut daemon = serve_passwords();
        sh(&format!("mount --bind -o ro {DURABLE} {DURABLE}"));
        daemon.refresh();
        assert_eq!(served_password(), "$6$old");

        set_password("$6$new");
        let said = daemon.host.nsswarm_exits("refresh", 1);
        assert!(said.contains("no password is accepted"), "{said}");
        assert_eq!(served_password(), "*");

        // With no source, a restart has only the old file.
        daemon.kill();
        sh(&format!("mv {ACCOUNTS} {ACCOUNTS}.away"));
        daemon.restart();
        assert_eq!(served_password(), "*");

        sh(&format!(
            "mv {ACCOUNTS}.away {ACCOUNTS}; umount --lazy {DURABLE}"
        ));
        daemon.refresh();
        assert_eq!(served_password(), "$6$new");
        assert_eq!(daemon.health(), 0);
    });
}

#[test]
fn a_restart_with_run_full_reports_the_edition_that_lookups_see() {
    sandbox::test(|| {
        own_file_system(LIVE);
        let mut site = Site::generate(4000);
        let newcomers = site.users.split_off(2000);
        let mut daemon = serve(&(site.write_files(ACCOUNTS) + &settings(MANUAL)));
        fill(LIVE, 32 << 10);
        site.users.extend(newcomers);
        site.write_files(ACCOUNTS);
        daemon.host.nsswarm_exits("refresh", 1);
        daemon.restart();
        assert_eq!(getent("passwd", "u002000"), None);
        assert_eq!(daemon.status()["users"], 2000);
        assert_eq!(daemon.status()["health"], "degraded");

        make_room(LIVE);
        daemon.refresh();
        assert!(getent("passwd", "u002000").is_some());
        assert_eq!(daemon.status()["users"], 4000);
    });
}

/// Locks every durable file against all other processes, until the result is dropped.
fn lock_durable_files() -> Vec<File> {
    let whole_file = libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    };
    let mut locked = Vec::new();
    for name in files_under(Path::new(DURABLE)) {
        let path = Path::new(DURABLE).join(name);
        let file = File::options().write(true).open(path).unwrap();
        fcntl(&file, FcntlArg::F_SETLK(&whole_file)).unwrap();
        locked.push(file);
    }
    locked
}

/// Boots a node with blocks while its store is locked, blocks another user after `refreshes`, and
/// restarts it as its status advises.
fn assert_unreached_store_is_kept(refreshes: usize) {
    let mut daemon = serve(&(Site::generate(100).write_files(ACCOUNTS) + &settings(MANUAL)));
    for user in 1..=5 {
        daemon.host.nsswarm_exits(&format!("block u{user:06}"), 0);
    }
    daemon.power_off();
    let locks = lock_durable_files();
    daemon.respawn();
    until_listening(&mut daemon);
    drop(locks);
    for _ in 0..refreshes {
        daemon.refresh();
    }
    let said = daemon.host.nsswarm_exits("block u000009", 1);
    assert!(said.contains("restart the daemon"), "{said}");
    assert_eq!(daemon.status()["health"], "degraded");

    daemon.restart();
    assert!(!pam::admits(&daemon.host, "u000001"));
    assert!(!pam::admits(&daemon.host, "u000009"));
    daemon.host.nsswarm_exits("refresh --force", 0);
    assert_eq!(daemon.health(), 0);
}

#[test]
fn a_store_that_cannot_be_reached_at_the_boot_is_kept_for_the_next_start() {
    sandbox::test(|| assert_unreached_store_is_kept(1));
}

#[test]
fn a_store_that_cannot_be_reached_at_the_boot_outlasts_more_commits_than_it_has() {
    sandbox::test(|| assert_unreached_store_is_kept(20));
}
