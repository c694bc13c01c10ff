//! A damaged durable folder lifts no block and no pin on a node that then calls itself healthy.

use std::fs;
use std::path::Path;

use nsswarm_lab::daemon::DURABLE;
use nsswarm_lab::{Daemon, Site, files_under, getent, pam, sandbox, sh};

use crate::common::{ACCOUNTS, MANUAL, latest_edition, serve, settings, until_listening};

const SAVED: &str = "/srv/saved";
const BLOCKED: [&str; 3] = ["u000001", "u000002", "u000003"];

/// Damages a file that is not empty.
type Damage = fn(&Path);

fn cut(file: &Path) {
    let content = fs::read(file).unwrap();
    fs::write(file, &content[..content.len().saturating_sub(3)]).unwrap();
}

/// Flips a bit wherever the file names the last blocked user, or else in its middle.
fn flip(file: &Path) {
    let mut content = fs::read(file).unwrap();
    let name = BLOCKED[2].as_bytes();
    let mut places: Vec<_> = (0..content.len())
        .filter(|&place| content[place..].starts_with(name))
        .collect();
    if places.is_empty() {
        places.push(content.len() / 2);
    }
    for place in places {
        content[place] ^= 1;
    }
    fs::write(file, content).unwrap();
}

fn empty(file: &Path) {
    fs::write(file, "").unwrap();
}

fn remove(file: &Path) {
    fs::remove_file(file).unwrap();
}

/// Stops the daemon, and boots it once for each durable file, with only that file damaged. Whenever
/// it is then healthy, `is_kept` must hold.
fn damage_each_file(mut daemon: Daemon, damage: Damage, is_kept: impl Fn(&Daemon) -> bool) {
    assert!(is_kept(&daemon));
    assert!(daemon.terminate().success());
    sh(&format!("cp -a {DURABLE} {SAVED}"));
    let mut files = files_under(Path::new(SAVED));
    files.retain(|file| fs::metadata(Path::new(SAVED).join(file)).unwrap().len() > 0);
    assert!(!files.is_empty());

    let mut unnoticed = Vec::new();
    for file in files {
        daemon.power_off();
        sh(&format!("rm -r {DURABLE}; cp -a {SAVED} {DURABLE}"));
        damage(&Path::new(DURABLE).join(&file));
        daemon.respawn();
        until_listening(&mut daemon);
        // Neither a fetch that succeeds nor a further restart may clear the fault.
        daemon.nsswarm(&["refresh"]);
        let is_hidden = daemon.health() == 0 && !is_kept(&daemon);
        daemon.respawn();
        until_listening(&mut daemon);
        daemon.nsswarm(&["refresh"]);
        let is_hidden_later = daemon.health() == 0 && !is_kept(&daemon);
        if is_hidden || is_hidden_later {
            unnoticed.push(file);
        }
    }
    assert!(
        unnoticed.is_empty(),
        "healthy after a loss in {unnoticed:?}"
    );
}

fn assert_no_block_is_lost_unnoticed(damage: Damage) {
    let daemon = serve(&(Site::generate(10).write_files(ACCOUNTS) + &settings(MANUAL)));
    for user in BLOCKED {
        daemon.host.nsswarm_exits(&format!("block {user}"), 0);
    }
    damage_each_file(daemon, damage, |daemon| {
        BLOCKED.iter().all(|user| !pam::admits(&daemon.host, user))
    });
}

#[test]
fn a_file_that_is_cut_short_lifts_no_block_on_a_healthy_node() {
    sandbox::test(|| assert_no_block_is_lost_unnoticed(cut));
}

#[test]
fn a_flipped_bit_lifts_no_block_on_a_healthy_node() {
    sandbox::test(|| assert_no_block_is_lost_unnoticed(flip));
}

#[test]
fn an_emptied_file_lifts_no_block_on_a_healthy_node() {
    sandbox::test(|| assert_no_block_is_lost_unnoticed(empty));
}

#[test]
fn a_missing_file_lifts_no_block_on_a_healthy_node() {
    sandbox::test(|| assert_no_block_is_lost_unnoticed(remove));
}

#[test]
fn an_emptied_file_ends_no_pin_on_a_healthy_node() {
    sandbox::test(|| {
        let mut site = Site::generate(10);
        let daemon = serve(&(site.write_files(ACCOUNTS) + &settings(MANUAL)));
        let good = latest_edition(&daemon);
        let good_line = Some(site.users[0].line());
        site.users[0].shell = "/bin/broken".into();
        site.write_files(ACCOUNTS);
        daemon.refresh();
        daemon.host.nsswarm_exits(&format!("pin {good}"), 0);
        damage_each_file(daemon, empty, |_| getent("passwd", "u000000") == good_line);
    });
}
