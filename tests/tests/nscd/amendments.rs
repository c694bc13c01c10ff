//! Small changes are written into the maps that clients already hold.

use std::fs;
use std::os::unix::fs::MetadataExt;

use nsswarm_lab::*;

use crate::common::*;

fn map_files() -> [u64; 2] {
    ["passwd", "group"].map(|name| fs::metadata(format!("{MAPS}/{name}")).unwrap().ino())
}

#[test]
fn an_addition_an_edit_and_a_deletion_reach_a_client_in_the_same_maps() {
    sandbox::test(|| {
        let mut site = Site::generate(50);
        let daemon = serve(&site);
        let mut client = client(&[]);
        assert_reads_maps(&mut client, &site.users[1]);
        let maps = map_files();

        let gone = site.users.remove(3);
        let old_uid = site.users[1].uid;
        site.users[1].uid = 4000;
        site.users[2].shell = "/bin/zsh".into();
        site.users.push(User::new("ana", 5001, site.groups[0].gid));
        site.groups[1].members.push("ana".into());
        publish(&daemon, &site);

        assert_eq!(map_files(), maps);
        for user in &site.users {
            assert_reads_maps(&mut client, user);
            assert_eq!(client.ask(&format!("pwnam {}", user.name)), user.line());
        }
        assert_eq!(client.ask("grnam g000001"), site.groups[1].line());
        assert_eq!(
            groups_of("ana"),
            Some(vec![site.groups[0].gid, site.groups[1].gid])
        );
        for key in [gone.name, gone.uid.to_string(), old_uid.to_string()] {
            assert_eq!(getent("passwd", key), None);
        }
    });
}

#[test]
fn a_map_whose_room_is_used_up_is_made_anew() {
    sandbox::test(|| {
        let mut site = Site::generate(20);
        let daemon = serve(&site);
        let mut client = client(&[]);
        let [first, _] = map_files();
        for round in 0..5 {
            site.users[5].gecos = round.to_string().repeat(60_000);
            publish(&daemon, &site);
            assert_eq!(getent("passwd", "u000005"), Some(site.users[5].line()));
            assert_reads_maps(&mut client, &site.users[0]);
        }
        assert_ne!(map_files()[0], first);
    });
}

#[test]
fn a_group_of_50_000_gains_three_dozen_members_in_the_same_map() {
    sandbox::test(|| {
        let mut site = Site::generate(50);
        let mut everybody = Group::new("everybody", 5000, &[]);
        everybody.members = (0..50_000).map(|index| format!("m{index:06}")).collect();
        site.groups.push(everybody);
        let daemon = serve(&site);
        let maps = map_files();

        for round in 0..36 {
            let everybody = site.groups.last_mut().unwrap();
            everybody.members.push(format!("new{round:02}"));
            publish(&daemon, &site);
            assert_eq!(map_files(), maps, "after {round} earlier changes");
        }

        let asked = socket_lookups(&daemon);
        let line = site.groups.last().unwrap().line();
        for key in ["everybody", "5000"] {
            assert!(getent("group", key).as_ref() == Some(&line), "by {key}");
        }
        assert_eq!(socket_lookups(&daemon), asked);
    });
}
