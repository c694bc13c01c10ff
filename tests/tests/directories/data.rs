//! Entries that have broken other resolvers, on each source that can hold them.

use nsswarm_lab::ldif::BASE;
use nsswarm_lab::*;

use crate::common::*;

const ANA: &str = "ana:*:5001:800:Ana:/home/ana:/bin/bash";
const ENG: &str = "eng:*:800:ana";

#[test]
fn shared_uid_gives_the_same_user_on_every_node_and_is_reported() {
    sandbox::test(|| {
        let bob = "bob:*:5001:800:Bob:/home/bob:/bin/bash";
        for lines in [[ANA, bob], [bob, ANA]] {
            on_each_source(&lines, &[ENG], "", |kind, daemon| {
                assert_eq!([found("passwd", "ana"), found("passwd", "bob")], [ANA, bob]);
                let owner = match kind {
                    Kind::Ldap => ANA,
                    // The last line is the one in passwd.byuid.
                    Kind::Nis => lines[1],
                    Kind::Files => lines[0],
                };
                assert_eq!(found("passwd", 5001), owner);
                assert_reported(daemon, &["5001"]);
            });
        }
    });
}

#[test]
fn further_names_of_an_entry_are_aliases() {
    sandbox::test(|| {
        let e77 = User::new("e77", 5001, 800);
        let mut unnamed = User::new("zed", 5002, 800).entry().with("uid", "bob");
        unnamed.dn = format!("cn=zed,ou=people,{BASE}");
        let slapd = Slapd::start(&directory(&[
            e77.entry().without("uid").with_all("uid", ["ana", "e77"]),
            unnamed,
            Group::new("eng", 801, &["e77"]).entry().with("cn", "dev"),
            Group::new("ops", 802, &["ana"]).entry(),
        ]));
        let _daemon = serve(&(slapd.source() + MANUAL));
        assert_eq!(
            [names("passwd"), names("group")],
            [["e77", "zed"], ["eng", "ops"]]
        );
        assert_eq!(found("passwd", 5001), e77.line());
        assert_eq!(
            [
                field(&found("passwd", "ana"), 2),
                field(&found("passwd", "bob"), 2)
            ],
            ["5001", "5002"]
        );
        assert_eq!(field(&found("group", "dev"), 2), "801");
        for name in ["e77", "ana"] {
            assert_eq!(groups_of(name), Some(vec![800, 801, 802]), "{name}");
            assert_eq!(
                found("initgroups", name)
                    .split_whitespace()
                    .skip(1)
                    .collect::<Vec<_>>(),
                ["801", "802"]
            );
        }
    });
}

#[test]
fn of_several_values_the_first_is_served_as_by_sssd_and_nslcd() {
    sandbox::test(|| {
        let tove = User::new("tberg", 6001, 800).entry().with("uid", "berg");
        let mut tove = tove
            .without("gecos")
            .replacing("cn", "Tove")
            .with("cn", "Berg");
        tove.dn = format!("sn=x,ou=people,{BASE}");
        let mut team = Group::new("team", 801, &["tberg"])
            .entry()
            .with("cn", "crew");
        team.dn = format!("gidNumber=801,ou=groups,{BASE}");
        let slapd = Slapd::start(&directory(&[tove.replacing("sn", "x"), team]));
        let _sssd = peers::sssd(&peers::sssd_config(&slapd.uri()));
        let _nslcd = peers::nslcd(&peers::nslcd_config(&slapd.uri()));
        let _daemon = serve(&(slapd.source() + MANUAL + "[accounts]\nexact_members = true\n"));
        for service in ["sss", "ldap", "warm"] {
            nsswitch(service);
            let line = found("passwd", 6001);
            assert_eq!(
                [0, 4].map(|at| field(&line, at)),
                ["tberg", "Tove"],
                "{service}"
            );
            assert_eq!(field(&found("group", 801), 0), "team", "{service}");
            assert!(groups_of("tberg").unwrap().contains(&801), "{service}");
        }
    });
}

#[test]
fn stray_spaces_in_a_member_are_ignored_as_the_server_ignores_them() {
    sandbox::test(|| {
        let users = [
            ("ana", 5001),
            ("bob", 5002),
            ("mary ann", 5003),
            ("pad ", 5004),
        ];
        let mut entries = Vec::from_iter(users.map(|(name, uid)| {
            let mut entry = User::new(name, uid, 800).entry();
            entry.dn = format!("uidNumber={uid},ou=people,{BASE}");
            entry
        }));
        let padded = ["ana ", " bob", "mary  ann", "pad ", "neo "];
        entries.push(Group::new("lab", 801, &padded).entry());
        let slapd = Slapd::start(&directory(&entries));
        let daemon = serve(&(slapd.source() + ON_MISS + "[accounts]\nexact_members = true\n"));
        slapd.apply(User::new("neo", 5005, 800).entry());
        for name in ["ana", "bob", "mary ann", "pad ", "neo"] {
            assert_eq!(groups_of(name), Some(vec![800, 801]), "{name}");
        }
        assert_eq!(
            members("lab"),
            ["ana", "bob", "mary ann", "neo", "pad", "pad "]
        );
        assert_equals_a_full_fetch(&daemon);
    });
}

#[test]
fn a_namesake_gives_way_to_a_private_group_unless_a_member_would_lose_it() {
    sandbox::test(|| {
        let passwd = [
            "omar:*:6002:7002:x:/h:/s",
            "uma:*:6003:7003:x:/h:/s",
            "hpc:*:6004:800:x:/h:/s",
        ];
        let group = ["omar:*:7002:", "uma:*:7003:uma", "hpc:*:7004:omar"];
        let settings = "[accounts]\nprivate_groups = true\n";
        on_each_source(&passwd, &group, settings, |_, daemon| {
            for key in ["omar", "6002"] {
                assert_eq!(found("group", key), "omar:*:6002:");
            }
            assert_eq!(found("group", 6003), "uma:*:6003:");
            assert_eq!(found("group", "hpc"), "hpc:*:7004:omar");
            assert_eq!(groups_of("omar"), Some(vec![6002, 7002, 7004]));
            assert_reported(
                daemon,
                &[
                    "a user's private group has its name",
                    "has no private group",
                ],
            );
        });
    });
}

#[test]
fn unusual_names_are_returned_byte_for_byte() {
    sandbox::test(|| {
        let passwd = [
            "bob@example.test:*:5002:800:Bob:/home/bob:/bin/sh",
            r"EX\ana:*:5003:800:Ana:/home/a b:/bin/sh",
        ];
        let group = [
            r"lab staff:*:801:EX\ana,bob@example.test",
            "gpu_users:*:802:",
            r"физики:*:803:EX\ana",
        ];
        on_each_source(&passwd, &group, "", |kind, daemon| {
            for (database, lines) in [("passwd", &passwd[..]), ("group", &group)] {
                lines.iter().for_each(|line| {
                    assert_eq!(found(database, field(line, 0)), *line, "{kind:?}")
                });
            }
            assert_eq!(groups_of(r"EX\ana"), Some(vec![800, 801, 803]));
            assert_eq!(daemon.status()["skipped"].as_array().unwrap().len(), 0);
        });
    });
}

#[test]
fn latin_1_gecos_is_returned_byte_for_byte() {
    sandbox::test(|| {
        let line = b"rene:*:5001:800:Ren\xe9 M\xfcller:/home/rene:/bin/sh";
        for kind in KINDS {
            nsswitch("files");
            let source = Source::start(kind, &[line], &[ENG]);
            let _daemon = serve(&(source.config() + MANUAL));
            let answer = command("getent")
                .args(["passwd", "rene"])
                .output()
                .unwrap()
                .stdout;
            assert_eq!(answer.trim_ascii_end(), line);
        }
    });
}

const MIXED_CASE: [&str; 2] = [
    "AnaK:*:5001:800:Ana:/home/ana:/bin/sh",
    "Éva:*:5002:800:Eva:/home/eva:/bin/sh",
];

#[test]
fn names_match_exactly_even_on_a_miss() {
    sandbox::test(|| {
        for kind in KINDS {
            nsswitch("files");
            let source = Source::start(kind, &MIXED_CASE, &["Eng:*:801:AnaK", "ops:*:802:anak"]);
            let _daemon = serve(&(source.config() + ON_MISS));
            assert_eq!(
                [getent("passwd", "anak"), getent("group", "eng")],
                [None, None]
            );
            assert_eq!(found("passwd", "AnaK"), MIXED_CASE[0]);
            assert_eq!(groups_of("AnaK"), Some(vec![800, 801]));
        }
    });
}

#[test]
fn case_folding_gives_one_spelling_everywhere() {
    sandbox::test(|| {
        let group = ["Eng:*:801:AnaK,anak", "ops:*:802:ANAK,Éva"];
        on_each_source(
            &MIXED_CASE,
            &group,
            "[accounts]\nfold_case = true\n",
            |_, _| {
                assert_eq!(
                    [names("passwd"), names("group")],
                    [["anak", "éva"], ["eng", "ops"]]
                );
                for key in ["anak", "AnaK", "ANAK", "5001"] {
                    assert_eq!(
                        found("passwd", key),
                        "anak:*:5001:800:Ana:/home/ana:/bin/sh"
                    );
                }
                assert_eq!(field(&found("passwd", "ÉVA"), 0), "éva");
                assert_eq!(found("group", "ENG"), "eng:*:801:anak");
                assert_eq!(members("ops"), ["anak", "éva"]);
                assert_eq!(groups_of("ANAK"), Some(vec![800, 801, 802]));
            },
        );
    });
}

#[test]
fn separators_are_blanked_in_gecos_and_refused_elsewhere() {
    sandbox::test(|| {
        let user = |name, uid| User::new(name, uid, 800).entry();
        let slapd = Slapd::start(&directory(&[
            user("ana", 5001).replacing("gecos", "Ana: A\nroot::0:0"),
            user("co:lon", 5002).replacing("homeDirectory", "/home/colon"),
            user("badhome", 5003).replacing("homeDirectory", "/home/a:b"),
            user("badshell", 5004).replacing("loginShell", "/bin/sh\nx"),
            user("nulhome", 5005).replacing("homeDirectory", "/home/a\0b"),
            Group::new("se:mi", 801, &[]).entry(),
            Group::new("eng", 802, &["ana", "a,root", "b:c", "d\ne"]).entry(),
        ]));
        let daemon = serve(&(slapd.source() + MANUAL));
        assert_eq!(
            Host::local().getent_all("passwd"),
            ["ana:*:5001:800:Ana  A root  0 0:/home/ana:/bin/bash"]
        );
        assert_eq!(Host::local().getent_all("group"), ["eng:*:802:ana"]);
        assert_reported(
            &daemon,
            &["co:lon", "badhome", "badshell", "nulhome", "se:mi"],
        );
    });
}

#[test]
fn missing_attributes_get_cn_and_the_defaults() {
    sandbox::test(|| {
        let bare = User::new("ana", 5001, 800)
            .entry()
            .without("gecos")
            .without("homeDirectory")
            .without("loginShell");
        let slapd = Slapd::start(&directory(&[bare.replacing("cn", "Ana Alvarez")]));
        let site = "[accounts]\ndefault_home = \"/users/%u\"\ndefault_shell = \"/bin/zsh\"\n";
        for (settings, end) in [("", "/home/ana:/bin/bash"), (site, "/users/ana:/bin/zsh")] {
            let _daemon = serve(&(slapd.source() + MANUAL + settings));
            assert_eq!(
                found("passwd", "ana"),
                format!("ana:*:5001:800:Ana Alvarez:{end}")
            );
        }
    });
}

#[test]
fn bad_ids_are_reported_and_large_ones_work() {
    sandbox::test(|| {
        let (mut passwd, mut group, mut bad) = (Vec::new(), Vec::new(), Vec::new());
        for (index, id) in ["", "-2", "4294967295", "4294967296"]
            .into_iter()
            .enumerate()
        {
            passwd.extend([
                format!("uid{index}:*:{id}:800:x:/h:/s"),
                format!("gid{index}:*:500{index}:{id}:x:/h:/s"),
            ]);
            group.push(format!("group{index}:*:{id}:"));
            bad.extend(["uid", "gid", "group"].map(|kind| format!("{kind}{index}")));
        }
        passwd.extend([
            "big:*:2147483648:4294967294:x:/h:/s".into(),
            "top:*:4294967294:2147483648:x:/h:/s".into(),
        ]);
        group.extend(["big:*:2147483648:big".into(), "top:*:4294967294:".into()]);
        let [passwd, group, bad] =
            [&passwd, &group, &bad].map(|all| Vec::from_iter(all.iter().map(String::as_str)));
        on_each_source(&passwd, &group, "", |_, daemon| {
            assert_eq!(
                [names("passwd"), names("group")],
                [["big", "top"], ["big", "top"]]
            );
            assert_eq!(
                [
                    found("passwd", 2147483648_u32),
                    found("passwd", 4294967294_u32)
                ],
                passwd[8..]
            );
            assert_eq!(
                [
                    found("group", 2147483648_u32),
                    found("group", 4294967294_u32)
                ],
                group[4..]
            );
            assert_eq!([getent("passwd", 0), getent("group", 0)], [None, None]);
            assert_reported(daemon, &bad);
        });
    });
}

#[test]
fn root_is_never_served_by_name_or_by_id() {
    sandbox::test(|| {
        let passwd = [
            ANA,
            "toor:*:0:800:x:/h:/s",
            "root:*:5002:800:x:/h:/s",
            "operator:*:5003:0:x:/h:/s",
        ];
        on_each_source(
            &passwd,
            &[ENG, "wheel:*:0:ana", "root:*:801:ana"],
            "",
            |_, daemon| {
                assert_eq!([names("passwd"), names("group")], [["ana"], ["eng"]]);
                for key in ["0", "root", "toor", "wheel", "5002", "801"] {
                    assert_eq!(
                        [getent("passwd", key), getent("group", key)],
                        [None, None],
                        "{key}"
                    );
                }
                assert_eq!(groups_of("ana"), Some(vec![800]));
                assert_reported(daemon, &["toor", "root", "operator", "wheel"]);
            },
        );
    });
}

#[test]
fn root_is_not_served_as_an_alias_or_in_capitals() {
    sandbox::test(|| {
        let entries = [
            User::new("ana", 5001, 800).entry().with("uid", "root"),
            User::new("ROOT", 5002, 800).entry(),
        ];
        let slapd = Slapd::start(&directory(&entries));
        let _daemon = serve(&(slapd.source() + ON_MISS + "[accounts]\nfold_case = true\n"));
        assert_eq!(
            [
                getent("passwd", "root"),
                getent("passwd", "ROOT"),
                getent("passwd", 5002)
            ],
            [None, None, None]
        );
        assert_eq!(names("passwd"), ["ana"]);
    });
}

#[test]
fn group_split_over_several_records_is_held_once_and_a_long_record_is_whole() {
    sandbox::test(|| {
        let crowd: Vec<_> = (0..3000).map(|index| format!("m{index:04}")).collect();
        let long = format!("long:*:900:{}", crowd.join(","));
        let passwd = ["ana:*:5001:700:x:/h:/s", "bob:*:5002:700:x:/h:/s"];
        on_each_source(
            &passwd,
            &[ENG, "eng_1:*:800:ana,bob", &long],
            "",
            |kind, _| {
                for user in ["ana", "bob"] {
                    assert_eq!(
                        found("initgroups", user)
                            .split_whitespace()
                            .collect::<Vec<_>>(),
                        [user, "800"]
                    );
                }
                // The last line is the one in group.bygid.
                assert_eq!(
                    field(&found("group", 800), 0),
                    if kind == Kind::Nis { "eng_1" } else { "eng" }
                );
                assert_eq!(
                    [found("group", "eng"), found("group", "long")],
                    [ENG, &long]
                );
            },
        );
    });
}

#[test]
fn untidy_files_give_the_answers_of_clean_ones() {
    sandbox::test(|| {
        let bob = "bob:*:5002:800:Bob:/home/bob:/bin/sh";
        let source = Source::start(Kind::Files, &[ANA], &[ENG]);
        let passwd =
            format!("\u{feff}{ANA}\r\n\r\n# staff\r\n+@admins::::::\r\n-mallory\r\n   \r\n{bob}");
        write(format!("{ACCOUNTS}/passwd"), passwd);
        write(
            format!("{ACCOUNTS}/group"),
            "\u{feff}# groups\r\n\r\n+:::\r\neng:*:801:ana, bob\r\nops:*:802:bob,",
        );
        let daemon = serve(&(source.config() + MANUAL));
        assert_eq!(Host::local().getent_all("passwd"), [ANA, bob]);
        assert_eq!(
            Host::local().getent_all("group"),
            ["eng:*:801:ana,bob", "ops:*:802:bob"]
        );
        assert_eq!(groups_of("bob"), Some(vec![800, 801, 802]));
        assert_reported(&daemon, &["passwd line 4", "passwd line 5", "group line 3"]);
        assert_eq!(daemon.status()["skipped"].as_array().unwrap().len(), 3);
    });
}

#[test]
fn skipped_entry_is_logged_once_and_counted() {
    sandbox::test(|| {
        let slapd = Slapd::start(&directory(&[
            User::new("ana", 5001, 800).entry(),
            User::new("toor", 0, 800).entry(),
        ]));
        let daemon = serve(&(slapd.source() + MANUAL));
        slapd.apply(User::new("bob", 5002, 800).entry());
        daemon.refresh();
        assert_eq!(names("passwd"), ["ana", "bob"]);
        assert_eq!(
            daemon
                .log()
                .lines()
                .filter(|line| line.contains("toor"))
                .count(),
            1
        );
        assert_eq!(daemon.metric("nsswarm_skipped_entries"), Some(1.0));
    });
}
