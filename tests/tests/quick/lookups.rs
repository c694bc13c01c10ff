//! The main job: the daemon reads a site's files, and glibc answers from its copy.

use nsswarm_lab::pam::{self, Verdict};
use nsswarm_lab::{Daemon, Host, Site, User, rootless, site, until};

pub const ACCOUNTS: &str = "/srv/accounts";
/// Data changes only when the test orders a refresh.
pub const MANUAL: &str = "[refresh]\ninterval = \"1h\"\nfull_interval = \"1h\"\non_miss = false\n\
                          watch = false\n[metrics]\nlisten = \"off\"\n";

/// Starts a daemon on a new host, with `settings` as the tables that follow `[source]`.
fn serve(site: &Site, settings: &str) -> Daemon {
    let host = rootless::host();
    let source = site.write_files_on(&host, ACCOUNTS);
    Daemon::start_on(&host, &(source + settings))
}

/// Demands that both enumerations are `site`, and looks up its first and last user and group.
#[track_caller]
pub fn assert_serves(host: &Host, site: &Site) {
    let mut users = site.passwd_lines();
    users.sort();
    assert_eq!(host.getent_all("passwd"), users);
    assert_eq!(host.getent_all("group"), site.group_lines());

    let memberships = site.memberships();
    for user in [&site.users[0], site.users.last().unwrap()] {
        assert_eq!(host.getent("passwd", &user.name), Some(user.line()));
        assert_eq!(host.getent("passwd", user.uid), Some(user.line()));
        let groups = host.groups_of(&user.name);
        assert_eq!(groups.as_ref(), memberships.get(user.name.as_str()));
    }
    for group in [&site.groups[0], site.groups.last().unwrap()] {
        assert_eq!(host.getent("group", &group.name), Some(group.line()));
        assert_eq!(host.getent("group", group.gid), Some(group.line()));
    }
    assert_eq!(host.getent("passwd", "stranger"), None);
}

#[test]
fn users_groups_and_memberships_resolve_from_the_mapped_snapshot() {
    let site = Site::generate(500);
    let daemon = serve(&site, MANUAL);
    assert_eq!(daemon.health(), 0);
    daemon.freeze();
    assert_serves(&daemon.host, &site);
}

#[test]
fn users_groups_and_memberships_resolve_through_the_socket() {
    let site = Site::generate(500);
    let mut daemon = serve(&site, &format!("{MANUAL}[serve]\nmapped = false\n"));
    assert_serves(&daemon.host, &site);
    daemon.kill();
    assert_eq!(daemon.host.getent("passwd", "u000001"), None);
}

#[test]
fn accounts_resolve_with_the_daemon_dead_and_after_a_reboot_with_no_source() {
    let site = Site::generate(100);
    let mut daemon = serve(&site, MANUAL);
    daemon.refresh();
    daemon.host.remove_folder(ACCOUNTS);
    daemon.kill();
    assert_serves(&daemon.host, &site);

    daemon.power_off();
    assert_eq!(daemon.host.getent("passwd", "u000001"), None);
    daemon.restart();
    assert_serves(&daemon.host, &site);
    daemon.host.nsswarm_exits("refresh", 1);
    assert_eq!(daemon.health(), 1);
}

#[test]
fn a_new_user_resolves_at_the_first_lookup() {
    let mut site = Site::generate(100);
    let settings = "[refresh]\ninterval = \"1h\"\nfull_interval = \"1h\"\nmiss_timeout = \"20s\"\n";
    let daemon = serve(&site, settings);
    let ana = User::new("ana", 5001, site::FIRST_GID);
    site.users.push(ana.clone());
    site.write_files_on(&daemon.host, ACCOUNTS);
    assert_eq!(daemon.host.getent("passwd", "ana"), Some(ana.line()));
}

#[test]
fn an_edit_and_a_deletion_arrive_by_themselves() {
    let mut site = Site::generate(100);
    let daemon = serve(&site, "[refresh]\ninterval = \"200ms\"\non_miss = false\n");
    let deleted = site.users.remove(7);
    site.users[0].shell = "/bin/zsh".into();
    site.write_files_on(&daemon.host, ACCOUNTS);
    until("the user is gone", || {
        daemon.host.getent("passwd", &deleted.name).is_none()
    });
    let edited = &site.users[0];
    assert_eq!(
        daemon.host.getent("passwd", edited.uid),
        Some(edited.line())
    );
}

#[test]
fn the_guard_holds_a_mass_deletion_until_it_is_forced() {
    let site = Site::generate(100);
    let daemon = serve(&site, MANUAL);
    let shrunk = Site::generate(20);
    shrunk.write_files_on(&daemon.host, ACCOUNTS);
    daemon.host.nsswarm_exits("refresh", 1);
    assert_eq!(daemon.status()["guard_holding"], true);
    assert!(daemon.host.getent("passwd", "u000099").is_some());

    daemon.host.nsswarm_exits("refresh --force", 0);
    assert_serves(&daemon.host, &shrunk);
}

#[test]
fn a_pin_undoes_a_bad_edit_until_it_is_ended() {
    let good = Site::generate(100);
    let daemon = serve(&good, MANUAL);
    let host = &daemon.host;
    let mut bad = good.clone();
    bad.users[0].shell = "/bin/broken".into();
    bad.write_files_on(host, ACCOUNTS);
    daemon.refresh();
    assert_serves(host, &bad);

    let history = host.nsswarm_json("history --json");
    let earlier = history[1]["id"].as_str().unwrap();
    host.nsswarm_exits(&format!("pin {earlier}"), 0);
    assert_serves(host, &good);
    host.nsswarm_exits("unpin", 0);
    assert_serves(host, &bad);
}

#[test]
fn the_pam_module_obeys_the_access_rules_and_a_block() {
    let settings = format!("{MANUAL}[access]\ndeny_users = [\"u000002\"]\n");
    let mut daemon = serve(&Site::generate(100), &settings);
    let host = daemon.host.clone();
    assert_eq!(pam::verdict(&host, "u000001"), Verdict::Admitted);
    assert_eq!(pam::verdict(&host, "u000002"), Verdict::Denied);

    host.nsswarm_exits("block u000001", 0);
    assert_eq!(pam::verdict(&host, "u000001"), Verdict::Denied);
    daemon.power_off();
    daemon.restart();
    assert_eq!(pam::verdict(&host, "u000001"), Verdict::Denied);
    host.nsswarm_exits("unblock u000001", 0);
    assert_eq!(pam::verdict(&host, "u000001"), Verdict::Admitted);
}
