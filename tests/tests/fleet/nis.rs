//! The NIS source against a real ypserv, with no daemon in between.

use std::sync::Arc;

use nsswarm_core::config::{Config, Source};
use nsswarm_core::entries::{Body, Entries};
use nsswarm_core::text::printable;
use nsswarm_core::{AccountKey, Failure, Fault, Fetched, Update};
use nsswarm_lab::ypserv::{DOMAIN, PORT};
use nsswarm_lab::{Process, Site, Ypserv, command, sandbox, sh, until, write};
use nsswarm_source::{Known, Server, Wanted, nis};

const OF_THE_HOST: &str = "[source]\nkind = \"nis\"\n";

fn server(source: &str, shadow: bool) -> Arc<dyn Server> {
    let Source::Nis(config) = Config::parse(source).unwrap().sources.remove(0).kind else {
        panic!("not NIS")
    };
    nis::servers(
        &config,
        &Wanted {
            shadow,
            ..Wanted::default()
        },
    )
    .unwrap()
    .remove(0)
}

fn ask(
    question: impl Future<Output = Result<Update, Failure>>,
) -> Result<Option<Fetched>, Failure> {
    Ok(
        match tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
            .block_on(question)?
        {
            Update::Some(fetched) | Update::Full(fetched) => Some(fetched),
            Update::None => None,
        },
    )
}

fn fetch(server: &Arc<dyn Server>) -> Result<Fetched, Failure> {
    ask(server.full_sync(&Known::default(), false)).map(Option::unwrap)
}

fn holding(fetched: &Fetched) -> Known {
    Known {
        entries: fetched.entries.clone(),
        sync_cookie: fetched.sync_cookie.clone().unwrap(),
        ..Known::default()
    }
}

fn has_all(all: &Entries, some: &Entries) -> bool {
    some.packed()
        .all(|entry| all.packed().any(|other| other.bytes() == entry.bytes()))
}

/// Each entry as its key, its rank and a group's members, sorted.
fn summary(fetched: &Fetched) -> Vec<String> {
    let describe = |body: &Body| match body {
        Body::Group(group) => format!(" {}", printable(group.members.join(&b','))),
        Body::Unusable(_) => " unusable".to_owned(),
        _ => String::new(),
    };
    let entries = fetched.entries.iter();
    let mut lines: Vec<_> = entries
        .map(|entry| {
            format!(
                "{} {}{}",
                printable(entry.key),
                entry.rank,
                describe(&entry.body)
            )
        })
        .collect();
    lines.sort();
    lines
}

#[test]
fn the_maps_by_id_decide_who_owns_a_shared_id() {
    sandbox::test(|| {
        let passwd = [
            "ana:x:5001:800:::",
            "bob:x:5001:800:::",
            "cy:$6$secret:5002",
        ];
        let mut ypserv =
            Ypserv::start_with_lines(&passwd, &["eng_1:*:800:bob", "eng:*:800:cy,ana"]);
        ypserv.write_map("netgroup", &[("staff", "(,ana,) more")]);
        let fetched = fetch(&server(&ypserv.source(), false)).unwrap();
        let expected = [
            "group.byname: eng 0 cy,ana",
            "group.byname: eng_1 1 bob",
            "netgroup: staff 0",
            "passwd.byname: ana 1",
            "passwd.byname: bob 0",
            "passwd.byname: cy 0 unusable",
        ];
        assert_eq!(summary(&fetched), expected);
        assert!(
            fetched
                .entries
                .packed()
                .all(|entry| !entry.substance().contains(&b'$'))
        );
    });
}

#[test]
fn one_key_gives_the_entries_of_a_full_fetch() {
    sandbox::test(|| {
        let mut site = Site::generate(1500);
        // More groups than are worth a MATCH each, and a record far over 1,024 bytes.
        site.groups
            .iter_mut()
            .skip(1)
            .for_each(|group| group.members.push("u000001".to_owned()));
        site.groups[0].members = site
            .users
            .iter()
            .skip(2)
            .map(|user| user.name.clone())
            .collect();
        let mut ypserv = Ypserv::start(&site);
        let server = server(&ypserv.source(), false);
        let known = holding(&fetch(&server).unwrap());
        site.groups[0].members.retain(|name| name != "u000007");
        ypserv.publish(&site);
        let all = fetch(&server).unwrap().entries;
        let find = |key| ask(server.lookup(&key, &known)).unwrap();

        let user = &site.users[7];
        let groups = site
            .groups
            .iter()
            .filter(|group| group.members.contains(&user.name))
            .count();
        let cases = [
            (AccountKey::User(user.name.clone().into()), groups + 2),
            (AccountKey::Uid(user.uid), groups + 2),
            (AccountKey::User("u000001".into()), site.groups.len()),
            (AccountKey::Group("g000000".into()), 1),
            (AccountKey::Gid(site.groups[0].gid), 1),
        ];
        for (key, count) in cases {
            let found = find(key.clone()).unwrap().entries;
            assert_eq!(found.iter().count(), count, "{key:?}");
            assert!(has_all(&all, &found), "{key:?}");
        }
        for name in ["nobody", "", "YP_LAST_MODIFIED", &"x".repeat(5000)] {
            assert!(find(AccountKey::User(name.into())).is_none());
        }
        assert!(find(AccountKey::Uid(7)).is_none());
    });
}

#[test]
fn a_known_account_that_the_server_has_lost_is_deleted() {
    sandbox::test(|| {
        let passwd = ["ana:x:1:8:::", "Bob:x:2:8:::", "cy:x:3:8:::"];
        let mut ypserv = Ypserv::start_with_lines(&passwd, &["eng:*:8:", "ops:*:9:"]);
        let server = server(&ypserv.source(), false);
        let known = holding(&fetch(&server).unwrap());
        ypserv.publish_lines(&["Bob:x:2:8:::", "di:x:3:8:::"], &["eng:*:8:"]);
        let cases = [
            (AccountKey::User("ana".into()), "passwd.byname: ana"),
            (AccountKey::Uid(1), "passwd.byname: ana"),
            (AccountKey::Uid(3), "passwd.byname: cy"),
            (AccountKey::Group("ops".into()), "group.byname: ops"),
            (AccountKey::Gid(9), "group.byname: ops"),
            (AccountKey::User("Bob".into()), ""),
            // With fold_case, this is how Bob is asked for.
            (AccountKey::User("bob".into()), ""),
        ];
        for (key, expected) in cases {
            let found = ask(server.lookup(&key, &known))
                .unwrap()
                .unwrap_or_default();
            assert_eq!(printable(found.deleted.concat()), expected, "{key:?}");
        }
    });
}

#[test]
fn a_second_build_within_one_second_is_noticed() {
    sandbox::test(|| {
        let ypserv = Ypserv::start_with_lines(&["ana:x:5001:800:::"], &["eng:*:800:"]);
        let build = |members: &str| {
            // A stamp that stays fresh however slow this machine is.
            let input = format!("YP_LAST_MODIFIED 4000000000\\neng eng:*:800:{members}\\n");
            sh(&format!(
                "printf '{input}' | /usr/lib/yp/makedbm -c - /var/yp/{DOMAIN}/group.byname"
            ));
        };
        build("");
        let server = server(&ypserv.source(), false);
        let mut known = holding(&fetch(&server).unwrap());
        build("ana");
        until("one more fetch", || {
            let Some(fetched) = ask(server.incremental_sync(&known)).unwrap() else {
                return false;
            };
            assert_eq!(summary(&fetched)[0], "group.byname: eng 0 ana");
            known = holding(&fetched);
            true
        });
        assert!(
            !known.sync_cookie.contains("first-seen") && known.sync_cookie.contains("=4000000000"),
            "{}",
            known.sync_cookie
        );
        assert!(ask(server.incremental_sync(&known)).unwrap().is_none());
    });
}

#[test]
fn hashes_come_from_the_secure_maps_or_else_from_passwd() {
    sandbox::test(|| {
        let passwd = [
            "ana:x:1:8:::",
            "bob:##bob:2:8:::",
            "cy:$6$c:3:8:::",
            "di:x:4:8:::",
        ];
        let mut ypserv = Ypserv::start_with_lines(&passwd, &["eng:*:8:"]);
        ypserv.write_secure_map("shadow.byname", &[("ana", "ana:$6$a:1:::::2:")]);
        ypserv.write_secure_map("passwd.adjunct.byname", &[("bob", "bob:$6$b:::::")]);
        assert!(
            fetch(&server(&ypserv.source(), false))
                .unwrap()
                .hashes
                .is_empty()
        );

        let server = server(&ypserv.source(), true);
        let all = fetch(&server).unwrap();
        assert_eq!(
            all.hashes.values().map(printable).collect::<Vec<_>>(),
            ["$6$a", "$6$b", "$6$c"]
        );
        // More connections than there are reserved ports.
        for _ in 0..80 {
            let found = ask(server.lookup(&AccountKey::Uid(1), &Known::default()))
                .unwrap()
                .unwrap();
            assert_eq!(found.hashes[&b"passwd.byname: ana"[..]], b"$6$a");
            assert!(has_all(&all.entries, &found.entries));
        }
    });
}

#[test]
fn a_withheld_shadow_map_is_named_with_the_cure_and_fails_a_fetch_of_hashes() {
    sandbox::test(|| {
        let mut ypserv = Ypserv::start_with_lines(&["ana:x:1:8:::"], &["eng:*:8:"]);
        ypserv.write_map("shadow.byname", &[("ana", "ana:$6$a:1:::::2:")]);
        write("/etc/ypserv.conf", "* : * : shadow.byname : deny\n");
        ypserv.restart();
        let failure = fetch(&server(&ypserv.source(), true)).err().unwrap();
        assert!(
            failure.message.contains("shadow.byname")
                && failure.message.contains("CAP_NET_BIND_SERVICE")
        );
        let warnings = fetch(&server(&ypserv.source(), false)).unwrap().warnings;
        assert!(warnings.concat().contains(&failure.message), "{warnings:?}");
    });
}

#[test]
fn netid_adds_the_members_that_a_split_group_lost() {
    sandbox::test(|| {
        let passwd = ["ana:x:1:7:::", "bob:x:2:7:::", "cy:x:3:7:::"];
        let mut ypserv =
            Ypserv::start_with_lines(&passwd, &["all:*:7:", "eng:*:8:ana,bob", "eng:*:8:cy"]);
        let netid = [
            ("unix.1@labnis", "1:7,8"),
            ("unix.2@other", "2:7,8"),
            ("unix.3@labnis", "3:7,8"),
        ];
        ypserv.write_map("netid.byname", &netid);
        let server = server(&(ypserv.source() + "netid = true\n"), false);
        let all = summary(&fetch(&server).unwrap());
        assert_eq!(
            all[..2],
            ["group.byname: all 0 ", "group.byname: eng 0 cy,ana"]
        );
        assert_eq!(
            summary(
                &ask(server.lookup(&AccountKey::Uid(1), &Known::default()))
                    .unwrap()
                    .unwrap()
            ),
            all
        );
    });
}

#[test]
fn settings_of_the_host_may_appear_late() {
    sandbox::test(|| {
        let _ypserv = Ypserv::start(&Site::generate(10));
        sh("domainname '(none)'; rm -f /etc/defaultdomain; echo broadcast >/etc/yp.conf");
        let server = server(OF_THE_HOST, false);
        let failure = || {
            fetch(&server)
                .err()
                .filter(|failure| failure.fault == Fault::Unreachable)
                .unwrap()
                .message
        };
        assert!(failure().contains("no NIS domain"));
        write("/etc/defaultdomain", format!("{DOMAIN}\n"));
        assert!(failure().contains("broadcast is not supported"));
        write(
            "/etc/yp.conf",
            format!("ypserver 127.0.0.1:1\ndomain {DOMAIN} server 127.0.0.1\n"),
        );
        assert!((0..8).all(|_| fetch(&server).is_ok()));
    });
}

#[test]
fn the_server_that_ypbind_found_is_used() {
    sandbox::test(|| {
        let _ypserv = Ypserv::start(&Site::generate(10));
        write("/etc/yp.conf", "broadcast\n");
        write("/run/lab/yp.conf", "ypserver 127.0.0.1\n");
        let _ypbind = Process::spawn(
            "ypbind",
            command("ypbind").args(["-n", "-f", "/run/lab/yp.conf"]),
        );
        let server = server(OF_THE_HOST, false);
        let file = |version| format!("/var/yp/binding/{DOMAIN}.{version}");
        until("both binding files", || {
            [2, 3]
                .iter()
                .all(|v| std::fs::read(file(v)).is_ok_and(|bytes| bytes.len() > 9))
        });
        assert!(fetch(&server).is_ok());
        std::fs::remove_file(file(&2)).unwrap();
        assert!(fetch(&server).is_ok());
    });
}

#[test]
fn a_fixed_port_needs_no_portmapper_and_a_wrong_domain_is_named() {
    sandbox::test(|| {
        let mut ypserv = Ypserv::start(&Site::generate(10));
        ypserv.rpcbind.kill();
        let source = |domain| {
            format!("{OF_THE_HOST}domain = \"{domain}\"\nservers = [\"127.0.0.1:{PORT}\"]\n")
        };
        assert_eq!(
            fetch(&server(&source(DOMAIN), false))
                .unwrap()
                .entries
                .iter()
                .count(),
            18
        );
        assert!(
            fetch(&server(&source("other"), false))
                .err()
                .unwrap()
                .message
                .contains("the domain other")
        );
    });
}

#[test]
fn a_slave_with_older_maps_is_refused_and_a_lone_server_is_believed() {
    sandbox::test(|| {
        let ypserv = Ypserv::start_with_lines(&["ana:x:5001:800:::"], &["eng:*:800:"]);
        let build = |time: u32, members: &str| {
            let input = format!("YP_LAST_MODIFIED {time}\\neng eng:*:800:{members}\\n");
            sh(&format!(
                "printf '{input}' | /usr/lib/yp/makedbm -c - /var/yp/{DOMAIN}/group.byname"
            ));
        };
        let lone = server(&ypserv.source(), false);
        let two_servers = ypserv.source().replace("\"]", "\", \"localhost\"]");
        let slave = server(&two_servers, false);
        build(1_700_000_060, "");
        let known = holding(&fetch(&slave).unwrap());

        build(1_700_000_000, "ana");
        let ana = AccountKey::User("ana".into());
        for refused in [
            ask(slave.incremental_sync(&known)),
            ask(slave.full_sync(&known, false)),
            ask(slave.lookup(&ana, &known)),
        ] {
            let message = refused.err().unwrap().to_string();
            assert!(message.contains("built 60 s before"), "{message}");
        }
        for believed in [
            ask(slave.full_sync(&known, true)),
            ask(lone.incremental_sync(&known)),
        ] {
            let fetched = believed.unwrap().unwrap();
            assert_eq!(summary(&fetched)[0], "group.byname: eng 0 ana");
        }
    });
}
