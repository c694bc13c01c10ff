//! A miss asks the source, at once and within bounds.

use std::thread;
use std::time::Duration;

use nsswarm_lab::sandbox::NOBODY;
use nsswarm_lab::*;

use crate::common::*;

/// Adds a user, a group and memberships at a time, and demands each on its very first lookup.
fn assert_newcomers_resolve_at_once(site: &mut Site, mut publish: impl FnMut(&Site)) {
    let mut client = Client::start_as(NOBODY);
    for (index, question) in ["pwnam new0", "pwuid 5001", "grnam team2", "grgid 6003"]
        .into_iter()
        .enumerate()
    {
        let user = newcomer(&format!("new{index}"), 5000 + index as u32);
        let team = Group::new(&format!("team{index}"), 6000 + index as u32, &[&user.name]);
        site.groups[1].members.insert(index, user.name.clone());
        site.users.push(user.clone());
        site.groups.push(team.clone());
        publish(site);
        if question.starts_with("pw") {
            assert_eq!(client.ask(question), user.line());
            assert_eq!(
                client.ask(&format!("grouplist 1 {}", user.name)),
                format!("1 {} 700001", team.gid)
            );
        } else {
            assert_eq!(client.ask(question), team.line());
        }
    }
}

#[test]
fn new_ldap_accounts_resolve_on_the_first_lookup() {
    sandbox::test(|| {
        on_both_routes(|route| {
            let mut site = Site::generate(100);
            let slapd = Slapd::start(&site.ldif());
            let _daemon = serve(&(slapd.source() + ON_MISS + &route.config()));
            assert_newcomers_resolve_at_once(&mut site, |site| {
                let (user, team) = (site.users.last().unwrap(), site.groups.last().unwrap());
                slapd.apply(format!("{}{}", user.entry(), team.entry()));
                slapd.modify(&site.groups[1].dn(), "add", "memberUid", &[&user.name]);
            });
        });
    });
}

#[test]
fn new_nis_accounts_resolve_on_the_first_lookup() {
    sandbox::test(|| {
        let mut site = Site::generate(100);
        let mut ypserv = Ypserv::start(&site);
        let _daemon = serve(&(ypserv.source() + ON_MISS));
        assert_newcomers_resolve_at_once(&mut site, |site| ypserv.publish(site));
    });
}

#[test]
fn new_accounts_in_files_resolve_on_the_first_lookup() {
    sandbox::test(|| {
        let mut site = Site::generate(100);
        let _daemon = serve(&(site.write_files(ACCOUNTS) + ON_MISS));
        assert_newcomers_resolve_at_once(&mut site, |site| drop(site.write_files(ACCOUNTS)));
    });
}

#[test]
fn account_found_on_a_miss_outlasts_the_daemon_and_a_reboot() {
    sandbox::test(|| {
        let mut slapd = Slapd::start(&Site::generate(100).ldif());
        let mut daemon = serve(&(slapd.source() + ON_MISS));
        let ana = newcomer("ana", 5001);
        slapd.apply(ana.entry());
        assert_eq!(getent("passwd", "ana"), Some(ana.line()));
        slapd.kill();
        daemon.terminate();
        assert_eq!(getent("passwd", 5001), Some(ana.line()));
        daemon.power_off();
        daemon.restart();
        assert_eq!(getent("passwd", 5001), Some(ana.line()));
    });
}

fn searches_for(slapd: &Slapd, text: &str) -> usize {
    slapd
        .searches()
        .iter()
        .filter(|search| search.contains(text))
        .count()
}

#[test]
fn absence_is_remembered_for_users_but_not_for_root_by_name() {
    sandbox::test(|| {
        let slapd = Slapd::start(&Site::generate(100).ldif());
        let _daemon = serve(&(slapd.source() + ON_MISS + "negative_ttl = \"1h\"\n"));
        let found = || command_as(NOBODY, "id").arg("ana").finish().succeeded();
        assert!(!found());
        let searches = slapd.searches().len();
        assert!((0..20).all(|_| !found()));
        assert_eq!(slapd.searches().len(), searches);

        assert_eq!(groups_of("ana"), None);
        slapd.apply(newcomer("ana", 5001).entry());
        assert_eq!(
            groups_of("ana"),
            Some(vec![site::FIRST_GID]),
            "id ana || create; id ana"
        );
        assert!(found());
    });
}

#[test]
fn remembered_absence_ends_with_its_ttl() {
    sandbox::test(|| {
        let slapd = Slapd::start(&Site::generate(100).ldif());
        let _daemon = serve(&(slapd.source() + ON_MISS + "negative_ttl = \"1s\"\n"));
        let mut client = Client::start_as(NOBODY);
        assert_eq!(client.ask("pwuid 5001"), "none");
        slapd.apply(newcomer("ana", 5001).entry());
        until_within(
            Duration::from_secs(10),
            "the same process finds her",
            || client.ask("pwuid 5001") != "none",
        );
    });
}

#[test]
fn failure_is_not_remembered_as_absence() {
    sandbox::test(|| {
        let mut slapd = Slapd::start(&Site::generate(100).ldif());
        let daemon = serve(&(slapd.source() + ON_MISS + "negative_ttl = \"1h\"\n"));
        slapd.kill();
        let mut client = Client::start_as(NOBODY);
        assert_eq!(
            client.ask_all(["pwuid 5001".into(), "pwnam bob".into()]),
            ["none", "none"]
        );
        slapd.restart();
        // The source is known to be up again before they exist, so that only a miss can find them.
        daemon.refresh();
        let (ana, bob) = (newcomer("ana", 5001), newcomer("bob", 5002));
        slapd.apply(format!("{}{}", ana.entry(), bob.entry()));
        assert_eq!(client.ask("pwnam bob"), bob.line());
        until("the same process finds the uid", || {
            client.ask("pwuid 5001") == ana.line()
        });
    });
}

#[test]
fn many_callers_of_one_key_share_one_search() {
    sandbox::timed_test(|| {
        let slapd = Slapd::start(&Site::generate(100).ldif());
        let proxy = Proxy::start(slapd.options.port);
        let _daemon = serve(&(ldap_through(&proxy) + ON_MISS));
        let ana = newcomer("ana", 5001);
        slapd.apply(ana.entry());
        proxy.set(Link::Delayed(Duration::from_millis(300)));
        let mut clients: Vec<_> = (0..20)
            .map(|index| Client::start_as(6000 + index))
            .collect();
        thread::scope(|scope| {
            for client in &mut clients {
                scope.spawn(|| assert_eq!(client.ask("pwuid 5001"), ana.line()));
            }
        });
        assert_eq!(searches_for(&slapd, "(uidNumber=5001)"), 1);
    });
}

#[test]
fn keys_cannot_change_an_ldap_filter() {
    sandbox::test(|| {
        let slapd = Slapd::start(&Site::generate(100).ldif());
        let daemon = serve(&(slapd.source() + ON_MISS));
        let odd = newcomer("odd(one)*", 5002);
        slapd.apply(format!("{}{}", newcomer("ana", 5001).entry(), odd.entry()));
        let mut client = Client::start();
        for name in [
            "*",
            "an*",
            "x)(uid=ana",
            "x)(|(uid=*",
            "\\61na",
            "\\",
            "ana)",
        ] {
            assert_eq!(client.ask(&format!("pwnam {name}")), "none", "{name}");
            assert_eq!(client.ask(&format!("grnam {name}")), "none", "{name}");
        }
        assert_eq!(
            daemon.status()["users"],
            100,
            "nobody was fetched by the way"
        );
        assert_eq!(client.ask("pwnam odd(one)*"), odd.line());
        assert_eq!(daemon.health(), 0);
    });
}

#[test]
fn group_lists_never_ask_the_directory_and_refresh_user_updates_one() {
    sandbox::test(|| {
        let site = Site::generate(100);
        let slapd = Slapd::start(&site.ldif());
        let daemon = serve(&(slapd.source() + ON_MISS));
        let is_member = |group: &&Group| group.members.contains(&site.users[7].name);
        let left = site.groups.iter().find(is_member).unwrap();
        let joined = site.groups.iter().find(|group| !is_member(group)).unwrap();
        slapd.modify(&left.dn(), "delete", "memberUid", &["u000007"]);
        slapd.modify(&joined.dn(), "add", "memberUid", &["u000007"]);

        let (mut client, searches) = (Client::start(), slapd.searches().len());
        let mut holds = |group: &Group| {
            client
                .ask("grouplist 1 u000007")
                .contains(&group.gid.to_string())
        };
        assert!(holds(left) && !holds(joined));
        assert_eq!(Client::start().ask("grouplist 1 stranger"), "1");
        assert_eq!(slapd.searches().len(), searches);

        assert_eq!(daemon.nsswarm(&["refresh", "--user", "u000007"]).code(), 0);
        assert!(!holds(left) && holds(joined));
        let refused = daemon.nsswarm(&["refresh", "--user", "stranger"]);
        assert!(
            refused.code() == 1 && refused.stderr.contains("no such user"),
            "{refused:?}"
        );
    });
}

#[test]
fn fetch_begun_before_a_miss_does_not_remove_what_the_miss_found() {
    sandbox::test(|| {
        let slapd = Slapd::start(&Site::generate(3000).ldif());
        let proxy = Proxy::start(slapd.options.port);
        let daemon = serve(&(ldap_through(&proxy) + ON_MISS));
        // Stalls a link that has carried a whole fetch, just before its end. A miss's link never
        // comes so far.
        static FETCH_BYTES: std::sync::OnceLock<usize> = std::sync::OnceLock::new();
        static STALLED: std::sync::Barrier = std::sync::Barrier::new(2);
        static ONCE: std::sync::Once = std::sync::Once::new();
        FETCH_BYTES.set(proxy.bytes()).unwrap();
        proxy.set(Link::Edited(|offset, bytes| {
            if offset + bytes.len() > FETCH_BYTES.get().unwrap() - 1000 {
                ONCE.call_once(|| {
                    STALLED.wait();
                    STALLED.wait();
                });
            }
        }));

        let ana = newcomer("ana", 5001);
        thread::scope(|scope| {
            scope.spawn(|| daemon.refresh());
            STALLED.wait();
            slapd.apply(ana.entry());
            let found = getent("passwd", "ana");
            STALLED.wait();
            assert_eq!(found, Some(ana.line()));
        });
        assert_eq!(daemon.status()["users"], 3001);
    });
}

#[test]
fn listing_files_of_deleted_users_costs_bounded_queries_and_starves_nobody() {
    sandbox::timed_test(|| {
        let slapd = Slapd::start(&Site::generate(100).ldif());
        let _daemon = serve(&(slapd.source() + ON_MISS));
        for index in 0..10_000 {
            let file = format!("/home/file{index}");
            std::fs::File::create(&file).unwrap();
            std::os::unix::fs::chown(&file, Some(UNKNOWN_ID + index % 500), Some(0)).unwrap();
        }
        let (ana, searches) = (newcomer("ana", 5001), slapd.searches().len());
        slapd.apply(ana.entry());
        let mut other_caller = Client::start_as(6001);
        let list = || {
            assert_eq!(
                command_as(6000, "ls")
                    .args(["-l", "/home"])
                    .run()
                    .matches(" 9000")
                    .count(),
                10_000
            )
        };
        let ((), took) = timed(|| {
            list();
            thread::scope(|scope| {
                scope.spawn(list);
                assert_eq!(other_caller.ask("pwuid 5001"), ana.line());
            });
        });
        let searches = slapd.searches().len() - searches;
        println!("listed twice in {took:.1?}, with {searches} searches");
        assert!(took < Duration::from_secs(15) && searches < 500);
    });
}

#[test]
fn load_from_a_whole_node_is_bounded() {
    sandbox::test(|| {
        let slapd = Slapd::start(&Site::generate(100).ldif());
        let _daemon = serve(&(slapd.source() + ON_MISS));
        let searches = slapd.searches().len();
        let mut clients: Vec<_> = (0..40)
            .map(|index| Client::start_as(6000 + index))
            .collect();
        let ((), took) = timed(|| {
            thread::scope(|scope| {
                for (caller, client) in clients.iter_mut().enumerate() {
                    let questions =
                        (0..50).map(move |index| format!("pwnam stranger-{caller}-{index}"));
                    scope.spawn(|| {
                        assert!(
                            client
                                .ask_all(questions)
                                .iter()
                                .all(|answer| answer == "none")
                        )
                    });
                }
            });
        });
        let searches = slapd.searches().len() - searches;
        println!("2,000 misses by 40 users in {took:.1?} made {searches} searches");
        assert!((searches as f64) < 300.0 + 30.0 * took.as_secs_f64());
    });
}
