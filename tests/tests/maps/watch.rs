//! `watch = true` on NIS and files. No periodic check comes within these tests, so only the watcher
//! can find a change.

use std::fs::File;
use std::io::Write;
use std::time::Duration;

use nsswarm_lab::{Daemon, Site, User, Ypserv, getent, nsswitch, sandbox, sh, until, write};

use crate::common::{ACCOUNTS, MANUAL};

fn start_watching(source: &str, means: &str) -> Daemon {
    let daemon = Daemon::start(&format!(
        "{source}{}",
        MANUAL.replace("[refresh]\n", "[refresh]\nwatch = true\n")
    ));
    nsswitch("files warm");
    until_found_by(&daemon, means);
    daemon
}

#[track_caller]
fn until_found_by(daemon: &Daemon, means: &str) {
    until(&format!("changes are found by {means}"), || {
        daemon.status()["found_by"].to_string().contains(means)
    });
}

/// Deletes the first user and adds one, and gives what to wait for.
fn change(site: &mut Site, name: &str) -> impl Fn() -> bool + use<> {
    let gone = site.users.remove(0);
    let new = User::new(name, gone.uid + 100_000, gone.gid);
    site.users.push(new.clone());
    move || {
        getent("passwd", &gone.name).is_none() && getent("passwd", &new.name) == Some(new.line())
    }
}

#[test]
fn a_rebuilt_nis_map_is_heard_of_also_after_the_server_restarts() {
    sandbox::test(|| {
        let mut site = Site::generate(20);
        let mut ypserv = Ypserv::start(&site);
        let daemon = start_watching(&ypserv.source(), "ORDER each second");
        let has_landed = change(&mut site, "ana");
        ypserv.publish(&site);
        until("the change lands", has_landed);

        ypserv.stop();
        until_found_by(&daemon, "until the watch is back");
        let has_landed = change(&mut site, "bob");
        ypserv.publish(&site);
        ypserv.restart_on(835);
        until("the change made meanwhile lands", has_landed);
        until_found_by(&daemon, "ORDER each second");
    });
}

#[test]
fn files_are_heard_of_however_they_are_replaced_and_not_while_half_written() {
    sandbox::test(|| {
        let mut site = Site::generate(20);
        site.write_files("/srv/first");
        sh(&format!("ln -s first {ACCOUNTS}"));
        let _daemon = start_watching(&site.write_files(ACCOUNTS), "inotify");
        let passwd = format!("{ACCOUNTS}/passwd");
        let has_landed = change(&mut site, "renamed");
        write(&passwd, site.passwd());
        until("a renamed file lands", has_landed);

        let has_landed = change(&mut site, "linked");
        site.write_files("/srv/second");
        sh(&format!("ln -s second /srv/new; mv -T /srv/new {ACCOUNTS}"));
        until("another folder lands", has_landed);
        // The syncs that notifications have caused so far are a second apart, and must be over
        // before the next write.
        std::thread::sleep(Duration::from_secs(2));

        // So few lines are missing that the guard would let the file through.
        let last = site.users[19].clone();
        let has_landed = change(&mut site, "rewritten");
        let text = site.passwd();
        let (most, rest) = text.split_at(text.find(&last.line()).unwrap());
        let mut file = File::create(&passwd).unwrap();
        file.write_all(most.as_bytes()).unwrap();
        std::thread::sleep(Duration::from_millis(1500));
        assert_eq!(getent("passwd", &last.name), Some(last.line()));
        file.write_all(rest.as_bytes()).unwrap();
        drop(file);
        until("a file written in place lands", has_landed);
    });
}
