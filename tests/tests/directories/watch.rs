//! A node that watches its directory. Where `interval` is an hour, only the server's notice can
//! bring a change in time.

use std::thread::sleep;
use std::time::Duration;

use nsswarm_lab::ldif::{BASE, Entry};
use nsswarm_lab::*;

use crate::common::*;

const LISTENING: &str =
    "[refresh]\nwatch = true\ninterval = \"1h\"\nfull_interval = \"2h\"\non_miss = false\n";
const LISTING: &str =
    "[refresh]\nwatch = true\ninterval = \"500ms\"\nfull_interval = \"2h\"\non_miss = false\n";
const LOST: &str = "until the watch is back";

/// A site's entries, with a unit outside the base of the users, and the user `lab` in a unit of
/// their own inside it.
pub fn entries(site: &Site) -> String {
    let unit = Entry::new(format!("ou=lab,ou=people,{BASE}"))
        .with("objectClass", "organizationalUnit")
        .with("ou", "lab");
    let mut user = User::new("lab", 6001, 800).entry();
    user.dn = format!("uid=lab,{}", unit.dn);
    site.ldif() + &joined(&[ldif::unit("former"), unit, user])
}

/// Leaves out the users who cannot log in, and those outside `ou=people`.
pub fn narrowed() -> String {
    format!(
        "[source.users]\nbases = [\"ou=people,{BASE}\"]\n\
         filter = \"(&(objectClass=posixAccount)(!(loginShell=/bin/false)))\"\n"
    )
}

pub fn syncprov(database: &str) -> SlapdOptions {
    SlapdOptions {
        syncprov: true,
        database: database.to_owned(),
        ..SlapdOptions::default()
    }
}

fn hiding(attributes: &str) -> SlapdOptions {
    syncprov(&format!(
        "access to attrs={attributes} by * none\naccess to * by * read"
    ))
}

pub fn deletion(dn: &str) -> String {
    format!("dn: {dn}\nchangetype: delete\n\n")
}

pub fn moving(dn: &str, rdn: &str, unit: &str) -> String {
    format!(
        "dn: {dn}\nchangetype: modrdn\nnewrdn: {rdn}\ndeleteoldrdn: 1\nnewsuperior: ou={unit},{BASE}\n\n"
    )
}

pub fn new_shell(user: &User, shell: &str) -> String {
    ldif::change(&user.dn(), "replace", "loginShell", &[shell])
}

#[track_caller]
fn until_deletions_by(daemon: &Daemon, means: &str) {
    until(&format!("deletions are found by {means}"), || {
        let status = daemon.status();
        status["found_by"]["deletions"].to_string().contains(means)
    });
}

/// Starts a daemon, and waits until it watches and has caught up.
#[track_caller]
pub fn watching(config: &str, means: &str) -> Daemon {
    let daemon = Daemon::start(config);
    nsswitch("files warm");
    until_deletions_by(&daemon, means);
    until("the first check", || refreshes(&daemon, "check") > 0.0);
    daemon
}

pub fn refreshes(daemon: &Daemon, kind: &str) -> f64 {
    let page = daemon.metrics();
    let counts = page
        .lines()
        .filter(|line| line.starts_with("nsswarm_refreshes_total{"))
        .filter(|line| line.contains(&format!("kind=\"{kind}\"")));
    counts
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum()
}

#[track_caller]
pub fn until_gone(name: &str) {
    until(&format!("{name} is gone"), || {
        getent("passwd", name).is_none()
    });
}

#[track_caller]
fn until_shell(name: &str, shell: &str) {
    until(&format!("{name} has {shell}"), || {
        getent("passwd", name).is_some_and(|line| line.ends_with(shell))
    });
}

#[track_caller]
fn assert_doctor_says(daemon: &Daemon, words: &str) {
    let said = daemon.nsswarm(&["doctor"]).text();
    assert!(said.contains(words), "{said}");
}

/// Makes each kind of change to the first six users of `site`, and waits for it.
pub fn each_change_lands(site: &Site, apply: impl Fn(String)) {
    let users = &site.users;
    apply(new_shell(&users[0], "/bin/edited"));
    until_shell(&users[0].name, "/bin/edited");

    apply(deletion(&users[1].dn()));
    until_gone(&users[1].name);

    apply(User::new("new", 6002, 800).entry().to_string());
    until_shell("new", "/bin/bash");

    apply(moving(&users[2].dn(), "uid=renamed", "people"));
    until_gone(&users[2].name);
    assert_eq!(field(&found("passwd", users[2].uid), 0), "renamed");

    let rdn = format!("uid={}", users[3].name);
    apply(moving(&users[3].dn(), &rdn, "former"));
    until_gone(&users[3].name);
    apply(moving(&format!("{rdn},ou=former,{BASE}"), &rdn, "people"));
    until_shell(&users[3].name, &users[3].shell);

    apply(new_shell(&users[4], "/bin/false"));
    until_gone(&users[4].name);
}

/// No server tells of the entries in a container that moves.
pub fn container_moves_land(apply: impl Fn(String)) {
    let unit_under = |parent| format!("ou=lab,ou={parent},{BASE}");
    apply(moving(&unit_under("people"), "ou=lab", "former"));
    until_gone("lab");
    apply(moving(&unit_under("former"), "ou=lab", "people"));
    until_shell("lab", "/bin/bash");
}

/// Deletes all but the first ten users. The daemon may take some of the deletions before the guard
/// holds.
fn mass_deletion_is_held(daemon: &Daemon, site: &Site, apply: impl Fn(String)) {
    let doomed = &site.users[10..];
    apply(doomed.iter().map(|user| deletion(&user.dn())).collect());
    until("the guard holds", || {
        let error = daemon.status()["last_error"].to_string();
        error.contains("max_shrink_percent")
    });
    apply(new_shell(&site.users[0], "/bin/held"));
    until_shell(&site.users[0].name, "/bin/held");
    let served = |user: &&User| getent("passwd", &user.name).is_some();
    assert!(doomed.iter().filter(served).count() >= doomed.len() / 2);
    assert!(daemon.nsswarm(&["refresh", "--force"]).succeeded());
    assert_eq!(doomed.iter().filter(served).count(), 0);
}

#[test]
fn syncrepl_brings_each_kind_of_change_with_no_full_fetch() {
    sandbox::test(|| {
        // The server stops a sync search that begins from nothing at 500 entries.
        let site = Site::generate(600);
        let slapd = Slapd::start_with(&entries(&site), syncprov(""));
        let daemon = watching(&(slapd.source() + &narrowed() + LISTENING), "syncrepl");
        assert!(daemon.status()["found_by"]["advice"].is_null());

        let sent = slapd.entries_sent();
        each_change_lands(&site, |ldif| slapd.apply(ldif));
        let group = &site.groups[0];
        slapd.delete([group.dn()]);
        until("the group is gone", || getent("group", group.gid).is_none());
        assert!(slapd.entries_sent() - sent < 100, "there was a listing");

        container_moves_land(|ldif| slapd.apply(ldif));
        assert_eq!(refreshes(&daemon, "full"), 1.0);
        assert_equals_a_full_fetch(&daemon);
    });
}

#[test]
fn syncrepl_catches_up_after_a_restart_and_the_guard_holds_a_mass_deletion() {
    sandbox::test(|| {
        let site = Site::generate(60);
        let mut slapd = Slapd::start_with(&site.ldif(), syncprov(""));
        let daemon = watching(&(slapd.source() + LISTENING), "syncrepl");

        daemon.freeze();
        slapd.restart();
        slapd.apply(deletion(&site.users[1].dn()) + &new_shell(&site.users[2], "/bin/missed"));
        daemon.thaw();
        until_gone(&site.users[1].name);
        until_shell(&site.users[2].name, "/bin/missed");
        until_deletions_by(&daemon, "syncrepl");

        mass_deletion_is_held(&daemon, &site, |ldif| slapd.apply(ldif));
    });
}

#[test]
fn frozen_server_is_noticed_and_watched_again() {
    sandbox::test(|| {
        let site = Site::generate(20);
        let slapd = Slapd::start_with(&site.ldif(), syncprov(""));
        let daemon = watching(&(slapd.source() + LISTENING), "syncrepl");
        slapd.freeze();
        until_deletions_by(&daemon, LOST);
        assert!(getent("passwd", &site.users[1].name).is_some());
        slapd.thaw();
        slapd.delete([site.users[1].dn()]);
        until_gone(&site.users[1].name);
        until_deletions_by(&daemon, "syncrepl");
    });
}

#[test]
fn without_syncprov_each_check_lists_the_entries_and_doctor_names_the_overlay() {
    sandbox::test(|| {
        let site = Site::generate(60);
        let slapd = Slapd::start(&entries(&site));
        let config = slapd.source() + &narrowed() + LISTING;
        let daemon = watching(&config, "a listing every 500ms");
        assert_doctor_says(&daemon, "syncprov overlay");
        each_change_lands(&site, |ldif| slapd.apply(ldif));
        container_moves_land(|ldif| slapd.apply(ldif));
        assert_eq!(refreshes(&daemon, "full"), 1.0);
        assert_equals_a_full_fetch(&daemon);
        mass_deletion_is_held(&daemon, &site, |ldif| slapd.apply(ldif));
    });
}

#[test]
fn hidden_uuids_leave_a_move_to_the_next_listing() {
    sandbox::test(|| {
        let site = Site::generate(20);
        let slapd = Slapd::start_with(&entries(&site), hiding("entryUUID"));
        let daemon = watching(&(slapd.source() + &narrowed() + LISTING), "syncrepl");
        slapd.delete([site.users[0].dn()]);
        until_gone(&site.users[0].name);
        slapd.apply(moving(&site.users[1].dn(), "uid=away", "former"));
        until_gone(&site.users[1].name);
        assert_equals_a_full_fetch(&daemon);
    });
}

#[test]
fn user_whose_rdn_cannot_be_searched_for_is_not_taken_as_deleted() {
    sandbox::test(|| {
        let ana = User::new("ana", 5001, 800);
        let mut entry = ana.entry().with("employeeNumber", "77");
        entry.dn = format!("employeeNumber=77,ou=people,{BASE}");
        let dn = entry.dn.clone();
        let ldif = Site::generate(20).ldif() + &entry.to_string();
        // With no stamps, no search for edits can make up for a survey that misses her.
        let slapd = Slapd::start_with(&ldif, hiding("employeeNumber,entryCSN,modifyTimestamp"));
        let _daemon = watching(&(slapd.source() + LISTENING), "syncrepl");
        slapd.modify(&dn, "replace", "loginShell", &["/bin/edited"]);
        until_shell("ana", "/bin/edited");
    });
}

#[test]
fn server_that_records_each_bind_causes_no_endless_checks() {
    sandbox::test(|| {
        let site = Site::generate(20);
        let reader = Entry::new(format!("uid=reader,{BASE}"))
            .with_all("objectClass", ["account", "simpleSecurityObject"])
            .with("uid", "reader")
            .with("userPassword", "secret");
        let ldif = site.ldif() + &reader.to_string();
        let slapd = Slapd::start_with(&ldif, syncprov("lastbind on"));
        command::write_private("/srv/password", "secret");
        let bind = format!(
            "bind_dn = {:?}\nbind_password_file = \"/srv/password\"\n",
            reader.dn
        );
        let daemon = watching(&(slapd.source() + &bind + LISTENING), "syncrepl");
        let recorded = slapd
            .admin("ldapsearch")
            .args(["-b", &reader.dn, "+"])
            .run();
        assert!(recorded.contains("pwdLastSuccess"), "{recorded}");

        sleep(Duration::from_secs(1));
        slapd.delete([site.users[0].dn()]);
        until_gone(&site.users[0].name);
        sleep(Duration::from_secs(4));
        assert!(refreshes(&daemon, "check") <= 3.0);
    });
}

#[test]
fn persistent_search_brings_each_kind_of_change_and_catches_up() {
    sandbox::test(|| {
        let site = Site::generate(60);
        let mut server = Dirsrv::start(&entries(&site));
        server.enable_plugins(&["USN"]);
        server.let_anybody_read();
        let config = server.source() + &narrowed() + LISTENING;
        let daemon = watching(&config, "a persistent search");
        each_change_lands(&site, |ldif| server.apply(ldif));
        container_moves_land(|ldif| server.apply(ldif));
        assert_eq!(refreshes(&daemon, "full"), 1.0);

        daemon.freeze();
        server.restart();
        server.delete(&site.users[5].dn());
        daemon.thaw();
        until_gone(&site.users[5].name);
        until_deletions_by(&daemon, "a persistent search");
        assert_equals_a_full_fetch(&daemon);
        mass_deletion_is_held(&daemon, &site, |ldif| server.apply(ldif));
    });
}

#[test]
fn persistent_search_brings_edits_from_a_stock_389_that_hides_its_stamps() {
    sandbox::test(|| {
        let site = Site::generate(20);
        let server = Dirsrv::start(&entries(&site));
        let config = server.source_as_reader() + &narrowed() + LISTING;
        let daemon = watching(&config, "a persistent search");
        each_change_lands(&site, |ldif| server.apply(ldif));
        assert_equals_a_full_fetch(&daemon);
    });
}

/// A domain with the users `u0` to `u39`, the group `team` of the first three, and `lab` in a unit
/// of that name.
pub fn domain() -> Samba {
    let unit = |dn: String| Entry::new(dn).with("objectClass", "organizationalUnit");
    let mut entries = vec![
        unit(format!("OU=Former,{}", samba::BASE)),
        unit(format!("OU=Cluster,{}", samba::BASE)),
        unit(format!("OU=Lab,OU=Cluster,{}", samba::BASE)),
    ];
    let mut inside = samba::user("lab", 2100);
    inside.dn = format!("CN=lab,{}", entries[2].dn);
    entries.push(inside);
    let user = |number: u32| samba::user(&format!("u{number}"), 2000 + number);
    entries.extend((0..40).map(|number| user(number).with("userAccountControl", "544")));
    entries.push(samba::group("team", 3000, &["u0", "u1", "u2"]));
    Samba::start(&joined(&entries))
}

pub fn domain_config(samba: &Samba, refresh: &str) -> String {
    let base = samba::BASE;
    let bases = format!("bases = [\"CN=Users,{base}\", \"OU=Cluster,{base}\"]\n");
    samba.source() + "id_mapping = true\n[source.users]\n" + &bases + refresh
}

#[test]
fn usn_brings_each_kind_of_change_with_the_grant_and_catches_up() {
    sandbox::test(|| {
        use samba::{BASE, dn};
        let mut samba = domain();
        samba.let_reader_see_deletions();
        let daemon = watching(&domain_config(&samba, LISTENING), "USN each second");
        samba.modify(&dn("u0"), "replace", "loginShell", &["/bin/edited"]);
        until_shell("u0", "/bin/edited");

        // The controller takes a deleted member out of a group with no new stamp on the group.
        samba.delete([dn("u1")]);
        until_gone("u1");
        samba.add(samba::user("u1", 2101).replacing("loginShell", "/bin/remade"));
        until_shell("u1", "/bin/remade");
        assert_eq!(members("team"), ["u0", "u2"]);

        samba.rename(&dn("u2"), &dn("Renamed"));
        samba.modify(&dn("Renamed"), "replace", "sAMAccountName", &["renamed"]);
        until_gone("u2");
        assert_eq!(members("team"), ["renamed", "u0"]);
        samba.rename(&dn("u3"), &format!("CN=u3,OU=Former,{BASE}"));
        until_gone("u3");
        let unit_under = |parent| format!("OU=Lab,OU={parent},{BASE}");
        samba.rename(&unit_under("Cluster"), &unit_under("Former"));
        until_gone("lab");
        assert_eq!(refreshes(&daemon, "full"), 1.0);

        samba.kill();
        samba.delete([dn("u4")]);
        samba.restart();
        until_gone("u4");
        samba.freeze();
        until_deletions_by(&daemon, LOST);
        samba.thaw();
        until_deletions_by(&daemon, "USN each second");
        assert_equals_a_full_fetch(&daemon);

        samba.delete((10..40).map(|number| dn(&format!("u{number}"))));
        until("the guard holds", || {
            let error = daemon.status()["last_error"].to_string();
            error.contains("max_shrink_percent")
        });
        assert!(getent("passwd", "u39").is_some());
    });
}

#[test]
fn without_the_grant_a_listing_finds_deletions_and_doctor_names_the_grant() {
    sandbox::test(|| {
        let samba = domain();
        let daemon = watching(&domain_config(&samba, LISTING), "a listing every 500ms");
        assert_doctor_says(&daemon, "CN=Deleted Objects");
        samba.delete([samba::dn("u1")]);
        until_gone("u1");
        assert_eq!(refreshes(&daemon, "full"), 1.0);

        samba.let_reader_see_deletions();
        until_deletions_by(&daemon, "USN each second");
    });
}
