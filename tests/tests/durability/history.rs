//! The history keeps the editions that an admin may want back.

use std::iter;

use nsswarm_lab::{Client, Group, Process, Site, User, command, sandbox, site};

use crate::common::{ACCOUNTS, MANUAL, latest_edition, serve, settings};

/// A user with a long and random name, so that a group of a few thousand takes half a megabyte even
/// when it is compressed.
fn user_with_long_name(random: &mut fastrand::Rng, index: u32) -> User {
    let name: String = iter::repeat_with(|| random.alphabetic())
        .take(200)
        .collect();
    let mut user = User::new("user", site::FIRST_UID + index, site::FIRST_GID);
    user.name = name;
    user
}

#[test]
fn new_members_of_a_large_group_push_nothing_out_of_the_history() {
    sandbox::test(|| {
        const MEMBERS: usize = 4000;
        // So many copies of the group would overflow the history's 16 MiB.
        const NEWCOMERS: usize = 35;
        let mut random = fastrand::Rng::with_seed(1);
        let mut site = Site::default();
        for index in 0..MEMBERS + NEWCOMERS {
            let user = user_with_long_name(&mut random, index as u32);
            site.users.push(user);
        }
        let names: Vec<_> = site.users.iter().map(|user| user.name.clone()).collect();
        let mut everyone = Group::new("everyone", 5001, &[]);
        everyone.members = names[..MEMBERS].to_vec();
        site.groups = vec![everyone, Group::new("staff", site::FIRST_GID, &[])];
        let daemon = serve(&(site.write_files(ACCOUNTS) + &settings(MANUAL)));
        let good = latest_edition(&daemon);
        let good_group = daemon.host.getent("group", "everyone");

        for name in &names[MEMBERS..] {
            site.groups[0].members.push(name.clone());
            site.write_files(ACCOUNTS);
            daemon.refresh();
        }
        assert!(daemon.host.getent("group", "everyone") != good_group);
        daemon.host.nsswarm_exits(&format!("pin {good}"), 0);
        assert!(daemon.host.getent("group", "everyone") == good_group);
    });
}

#[test]
fn a_kill_just_after_an_edition_is_served_cuts_no_history() {
    sandbox::test(|| {
        let mut site = Site::generate(5000);
        let mut daemon = serve(&(site.write_files(ACCOUNTS) + &settings(MANUAL)));
        let mut client = Client::start();
        for trial in 0..6 {
            let good = latest_edition(&daemon);
            let good_line = site.users[1].line();
            site.users[1].gecos = format!("edit {trial}");
            site.write_files(ACCOUNTS);
            let mut refresh = Process::spawn("refresh", command("nsswarm").arg("refresh"));
            // With no pause, since the kill must follow within a millisecond.
            loop {
                let has_ended = !refresh.is_running();
                if client.ask("pwnam u000001") == site.users[1].line() {
                    break;
                }
                assert!(!has_ended, "the refresh has not brought the edit");
            }
            daemon.restart();
            daemon.refresh();
            daemon.host.nsswarm_exits(&format!("pin {good}"), 0);
            assert_eq!(client.ask("pwnam u000001"), good_line);
            daemon.host.nsswarm_exits("unpin", 0);
        }
    });
}
