//! With a full or read-only disk, a command takes effect or says that it has not.

use nsswarm_lab::daemon::{DURABLE, LIVE};
use nsswarm_lab::{Daemon, Site, getent, pam, sandbox, sh};

use crate::common::{
    ACCOUNTS, MANUAL, fill, latest_edition, make_room, own_file_system, serve, settings,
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
