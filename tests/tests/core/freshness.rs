//! Changes land by themselves and cheaply, and so does a new configuration.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use nsswarm_lab::daemon::SNAPSHOT;
use nsswarm_lab::*;

use crate::common::*;

fn change(site: &mut Site) {
    site.users[3].shell = "/bin/zsh".into();
    site.users.push(newcomer("ana", 5001));
    site.groups[0].members.insert(0, "ana".into());
}

fn until_serves(site: &Site) {
    until("the changes land", || {
        getent("passwd", "ana").is_some()
            && getent("passwd", "u000003") == Some(site.users[3].line())
            && getent("group", "g000000") == Some(site.groups[0].line())
    });
    assert_serves(site);
}

#[test]
fn ldap_check_fetches_only_the_changed_entries() {
    sandbox::test(|| {
        let mut site = Site::generate(2000);
        // Each entry a second older than the next, as in a directory that has grown over time.
        let entries = site
            .users
            .iter()
            .map(User::entry)
            .chain(site.groups.iter().map(Group::entry));
        let aged = entries.enumerate().map(|(index, entry)| {
            let time = format!("2020010100{:02}{:02}", index / 60, index % 60);
            let entry = entry.with("modifyTimestamp", format!("{time}Z"));
            entry
                .with("entryCSN", format!("{time}.000000Z#000000#000#000000"))
                .to_string()
        });
        let slapd = Slapd::start(&(ldif::skeleton() + &aged.collect::<String>()));
        let _daemon = serve(&(slapd.source() + CHECKING));
        let (entries, searches) = (slapd.whole_entries_sent(), slapd.searches().len());

        change(&mut site);
        slapd.modify(&site.users[3].dn(), "replace", "loginShell", &["/bin/zsh"]);
        slapd.apply(site.users[2000].entry());
        slapd.modify(&site.groups[0].dn(), "add", "memberUid", &["ana"]);
        until_serves(&site);
        until("more checks", || slapd.searches().len() > searches + 12);
        let entries = slapd.whole_entries_sent() - entries;
        let searches = slapd.searches().len() - searches;
        assert!(
            entries <= 3 * searches,
            "{entries} entries in {searches} searches"
        );
    });
}

#[test]
fn nis_check_fetches_nothing_until_a_map_is_rebuilt() {
    sandbox::test(|| {
        let mut site = Site::generate(2000);
        let mut ypserv = Ypserv::start(&site);
        let proxy = Proxy::start(ypserv::PORT);
        let source = nis_through(&proxy);
        // A map that is under two seconds old at its fetch is fetched once more.
        let_pass(2.0);
        let _daemon = serve(&(source + CHECKING));
        let before = proxy.bytes();
        for _ in 0..5 {
            let so_far = proxy.bytes();
            until("another check", || proxy.bytes() > so_far);
            let_pass(0.2);
        }
        assert!(
            proxy.bytes() - before < site.group().len() / 2,
            "{} bytes",
            proxy.bytes() - before
        );

        change(&mut site);
        ypserv.publish(&site);
        until_serves(&site);
    });
}

#[test]
fn changed_files_are_noticed() {
    sandbox::test(|| {
        let mut site = Site::generate(100);
        let _daemon = serve(&(site.write_files(ACCOUNTS) + CHECKING));
        change(&mut site);
        site.write_files(ACCOUNTS);
        until_serves(&site);

        // In place, at once and to the same size, which is the least that a file's metadata can
        // show.
        site.users[3].shell = "/bin/ksh".into();
        fs::write(format!("{ACCOUNTS}/passwd"), site.passwd()).unwrap();
        until_serves(&site);
    });
}

#[test]
fn unchanged_directory_is_not_published_again() {
    sandbox::test(|| {
        let mut site = Site::generate(100);
        let daemon = serve(&(site.write_files(ACCOUNTS) + MANUAL));
        let published = fs::File::open(SNAPSHOT).unwrap();
        site.users.reverse();
        site.groups.reverse();
        site.write_files(ACCOUNTS);
        daemon.refresh();
        assert_eq!(
            fs::metadata(SNAPSHOT).unwrap().ino(),
            published.metadata().unwrap().ino()
        );
    });
}

#[test]
fn old_data_is_reported_and_still_served() {
    sandbox::timed_test(|| {
        let site = Site::generate(100);
        let daemon = serve(&(site.write_files(ACCOUNTS) + MANUAL + "stale_after = \"3s\"\n"));
        until("the data is stale", || daemon.health() == 1);
        assert!(daemon.status()["age_seconds"].as_f64().unwrap() >= 3.0);
        assert_serves(&site);
        daemon.refresh();
        assert_eq!(daemon.health(), 0);
    });
}

#[test]
fn sighup_applies_a_new_configuration() {
    sandbox::test(|| {
        let site = Site::generate(100);
        let source = site.write_files(ACCOUNTS) + MANUAL;
        let daemon = serve(&source);
        let mut client = Client::start();
        assert_eq!(client.ask("pwnam u000007"), site.users[7].line());

        daemon.send_sighup_for(&(source.clone() + "[accounts]\noverride_shell = \"/bin/zsh\"\n"));
        until("the new rule applies", || {
            client.ask("pwnam u000007").ends_with(":/bin/zsh")
        });

        daemon.send_sighup_for(&(source.clone() + &Route::Socket.config()));
        until("the live snapshot goes", || !fs::exists(SNAPSHOT).unwrap());
        until("the old mapping is let go", || {
            client.ask("pwnam u000007") == site.users[7].line()
        });

        daemon.send_sighup_for(&source);
        until("the live snapshot is back", || {
            fs::exists(SNAPSHOT).unwrap()
        });
        assert_serves(&site);
    });
}

#[test]
fn sighup_keeps_the_old_configuration_when_the_new_one_is_bad() {
    sandbox::test(|| {
        let mut site = Site::generate(100);
        let source = site.write_files(ACCOUNTS);
        let daemon = serve(&(source.clone() + CHECKING));
        daemon.send_sighup_for(&(source + "[refresh]\nintervall = \"1s\"\n"));
        until("the complaint", || daemon.log().contains("intervall"));
        change(&mut site);
        site.write_files(ACCOUNTS);
        until_serves(&site);
    });
}

/// Runs `action` on a directory that has just gained `ana`, and reloads the daemon while the
/// source's reply is held back.
fn across_a_reload(action: fn(&Daemon, &User)) {
    static HELD: Barrier = Barrier::new(2);
    static FIRST: AtomicBool = AtomicBool::new(true);
    let slapd = Slapd::start(&Site::generate(100).ldif());
    let proxy = Proxy::start(slapd.options.port);
    let config = ldap_through(&proxy) + ON_MISS;
    let daemon = serve(&config);
    let ana = newcomer("ana", 5001);
    slapd.apply(ana.entry());
    proxy.set(Link::Edited(|_, _| {
        if FIRST.swap(false, Ordering::Relaxed) {
            HELD.wait();
            loop {
                thread::park();
            }
        }
    }));
    thread::scope(|scope| {
        scope.spawn(|| action(&daemon, &ana));
        HELD.wait();
        daemon.reload(&config);
    });
}

#[test]
fn a_refresh_outlasts_a_reload() {
    sandbox::test(|| {
        across_a_reload(|daemon, _| {
            daemon.refresh();
            assert_eq!(daemon.status()["users"], 101);
        });
    });
}

#[test]
fn a_miss_outlasts_a_reload() {
    sandbox::test(|| {
        across_a_reload(|_, ana| assert_eq!(getent("passwd", "ana"), Some(ana.line())))
    });
}
