//! The route's answers equal those that nsswitch.conf gives without it.

use std::collections::BTreeSet;
use std::fs;

use nsswarm_lab::*;

use crate::common::*;

const LOCAL_USERS: &str = "\
ana:x:1001:1001:the directory has this name:/local/ana:/bin/sh
carl:x:5002:1002:the directory has this uid:/local/carl:/bin/sh
solo:x:1003:1003::/local/solo:/bin/sh
";
const LOCAL_GROUPS: &str = "\
eng:x:800:solo,ana,dora
ops:x:901:ana
wheel:x:801:ana,eve
video:x:44:ana,fay,ana
video2:x:44:fay
";

/// Clashes with the local accounts in each way.
fn directory() -> Site {
    let users = [
        ("ana", 5001),
        ("bob", 5002),
        ("dora", 5003),
        ("eve", 5004),
        ("fay", 5005),
        ("twin", 5005),
    ];
    Site {
        users: users.map(|(name, uid)| User::new(name, uid, 800)).into(),
        groups: vec![
            Group::new("eng", 800, &["ana", "bob", "dora", "eve"]),
            Group::new("hpc", 801, &["ana", "carl"]),
            Group::new("ops", 802, &["ana", "fay", "ghost"]),
            Group::new("gpu", 803, &["ana", "dora", "nobody"]),
            Group::new("empty", 804, &[]),
        ],
    }
}

/// What a service after `warm` knows.
fn later_service() -> Site {
    Site {
        users: vec![
            User::new("dynamic", 61000, 61000),
            User::new("bob", 61001, 61000),
        ],
        groups: vec![
            Group::new("dynamic", 61000, &["bob", "dynamic", "solo"]),
            Group::new("eng", 800, &["dynamic"]),
        ],
    }
}

/// Each kind of question about each word in these files.
fn questions(texts: &[String]) -> Vec<String> {
    let words = texts
        .iter()
        .flat_map(|text| text.split([':', ',', '\n', '\0']))
        .flat_map(|word| [word, word.trim()]);
    let words: BTreeSet<_> = words
        .filter(|word| !word.contains('/'))
        .chain(["stranger", "7777"])
        .collect();
    let verbs = |word: &str| match word.parse::<u32>() {
        Ok(_) => &["pwuid", "grgid"][..],
        Err(_) => &["pwnam", "grnam", "groups", "groups:800", "groups:44"],
    };
    words
        .into_iter()
        .flat_map(|word| verbs(word).iter().map(move |verb| format!("{verb} {word}")))
        .collect()
}

fn questions_about(sites: &[&Site]) -> Vec<String> {
    let local = ["/etc/passwd", "/etc/group"].map(|path| fs::read_to_string(path).unwrap());
    questions(
        &sites
            .iter()
            .flat_map(|site| [site.passwd(), site.group()])
            .chain(local)
            .collect::<Vec<_>>(),
    )
}

#[derive(Clone, Copy, PartialEq)]
enum Decided {
    /// By the daemon, so a client needs no other source.
    Always,
    Sometimes,
}

fn assert_same_answers(questions: &[String], decided: Decided) {
    until_mapped();
    let wanted = client_without_route().ask_all(questions.to_vec());
    let mut clients = vec![
        ("the map", client(&["--fresh"])),
        ("the socket", client(&["--fresh", "--no-map"])),
    ];
    if decided == Decided::Always {
        clients.push(("a container", client_in_container(&static_lookup(), &[])));
    }
    for (way, mut client) in clients {
        for ((question, got), wanted) in questions
            .iter()
            .zip(client.ask_all(questions.to_vec()))
            .zip(&wanted)
        {
            // Where the caller's own gid stands in the list is up to libc's nscd client.
            if question.starts_with("groups:") {
                let set = |list: &str| list.split(' ').map(String::from).collect::<BTreeSet<_>>();
                assert_eq!(set(&got), set(wanted), "{question:?} by {way}");
            } else {
                assert_eq!(&got, wanted, "{question:?} by {way}");
            }
        }
    }
}

fn compare_under(decided: Decided, forms: &[(&str, &str, Option<&str>)]) {
    let (site, later) = (directory(), later_service());
    append("/etc/passwd", LOCAL_USERS);
    append("/etc/group", LOCAL_GROUPS);
    peers::nsscache(&later);
    let _daemon = serve(&site);
    let questions = questions_about(&[&site, &later]);
    for &(passwd, group, initgroups) in forms {
        let mut lines = vec![("passwd", passwd), ("group", group)];
        lines.extend(initgroups.map(|services| ("initgroups", services)));
        println!("under {lines:?}");
        Host::local().nsswitch_lines(&lines);
        assert_same_answers(&questions, decided);
    }
}

#[test]
fn files_and_warm_decide_in_any_order_and_with_any_action() {
    sandbox::test(|| {
        compare_under(
            Decided::Always,
            &[
                ("files warm", "files warm", None),
                ("warm files", "warm files", None),
                ("warm", "warm", None),
                ("files warm", "files", None),
                (
                    "files [SUCCESS=continue] warm",
                    "files [SUCCESS=merge] warm",
                    None,
                ),
                (
                    "files [NOTFOUND=return] warm",
                    "warm [SUCCESS=merge] files",
                    Some("warm files"),
                ),
                (
                    "files warm [NOTFOUND=return] cache",
                    "files warm [!UNAVAIL=return] cache",
                    Some("warm"),
                ),
                (
                    "files warm",
                    "files [SUCCESS=merge] warm files",
                    Some("files [SUCCESS=continue] warm"),
                ),
            ],
        );
    });
}

#[test]
fn what_files_and_warm_cannot_decide_goes_back_to_libc() {
    sandbox::test(|| {
        compare_under(
            Decided::Sometimes,
            &[
                ("files warm cache", "files warm cache", None),
                (
                    "files warm",
                    "files warm cache",
                    Some("files [SUCCESS=continue] warm cache"),
                ),
                (
                    "files warm [SUCCESS=continue] cache",
                    "files [SUCCESS=merge] warm [SUCCESS=merge] cache",
                    None,
                ),
                (
                    "files [SUCCESS=merge] warm",
                    "files [NOTFOUND=return] warm",
                    None,
                ),
                ("files warm", "files warm", Some("files warm")),
                ("files warm # cache", "files cache", None),
            ],
        );
    });
}

#[test]
fn odd_local_lines_are_read_as_glibc_reads_them() {
    sandbox::test(|| {
        append(
            "/etc/passwd",
            "\n# off:x:1100:1100::/:/bin/sh\n \t indented:x:1101:1101::/:/bin/sh\n+plus:x:1102:1102::/:/bin/sh\n\
             -minus:x:1103:1103::/:/bin/sh\n+\nshort:x:1104:1104\nshorter:x:1105\nblank:x::1106::/:/bin/sh\n\
             long:x:1107:1107:a:/b:/c:d:e\ndos:x:1108:1108::/:/bin/sh\r\nspaced:x: 1109:+1109::/:/bin/sh\n\
             trailing:x:1110 :1110::/:/bin/sh\nhex:x:0x10:1111::/:/bin/sh\nzeros:x:001112:-0::/:/bin/sh\n\
             twice:x:1113:1:first:/:\ntwice:x:1114:1:second:/:\nagain:x:1113:1:third:/:\n:x:1115:1:nameless:/:\n\
             cut:x:1116:1:be\0fore:/:\nlarge:x:4294967295:1::/:\nunended:x:1117:1::/:/bin/sh",
        );
        append(
            "/etc/group",
            "#off:x:1200:ana\n  indented:x:1201:ana\n+plus:x:1202:ana\n-minus:x::bob\n+\nbare:x:1203\n\
             spaces:x:1204: ana, bob ,,dora,\ndos:x:1205:eve,ana\r\ncolon:x:1206:ana:bob,eve\nblank:x::ana\n\
             twice:x:1207:ana\ntwice:x:1208:bob\nagain:x:1207:ana,eve\nunended:x:1209:fay",
        );
        let site = directory();
        let _daemon = serve(&site);
        assert_same_answers(&questions_about(&[&site]), Decided::Always);
    });
}

#[test]
fn aliases_folded_names_and_shadowed_users_match() {
    sandbox::test(|| {
        let site = directory();
        let two_names = User::new("gil", 5006, 800)
            .entry()
            .with("uid", "e77")
            .with("objectClass", "shadowAccount")
            .with("shadowMax", "90");
        let slapd = Slapd::start(&format!("{}{two_names}", site.ldif()));
        let _daemon = serve_config(
            &(slapd.source()
                + "[accounts]\nfold_case = true\nshadow = true\n[serve]\nnscd = true\n"),
        );
        assert_eq!(
            getent("passwd", "E77").unwrap(),
            "gil:x:5006:800:User gil:/home/gil:/bin/bash"
        );
        assert_same_answers(
            &questions(&["gil,e77,E77,5006,ANA,Eng,ROOT,root".to_owned()]),
            Decided::Always,
        );
    });
}

#[test]
fn every_key_of_a_large_site_is_in_the_maps() {
    sandbox::test(|| {
        let mut site = Site::generate(3000);
        let everyone: Vec<_> = site.users.iter().map(|user| user.name.as_str()).collect();
        site.groups.push(Group::new("everyone", 900, &everyone));
        let daemon = serve(&site);
        let users = site.users.iter().flat_map(|User { name, uid, .. }| {
            [
                format!("pwnam {name}"),
                format!("pwuid {uid}"),
                format!("groups {name}"),
            ]
        });
        let groups = site
            .groups
            .iter()
            .flat_map(|Group { name, gid, .. }| [format!("grnam {name}"), format!("grgid {gid}")]);
        let questions: Vec<_> = users
            .chain(groups)
            .chain(["pwuid 0", "groups root"].map(String::from))
            .collect();

        let mut contained = client_in_container(&static_lookup(), &[]);
        let before = socket_lookups(&daemon);
        let answers = contained.ask_all(questions.clone());
        assert_eq!(socket_lookups(&daemon), before);
        assert!(answers == client_without_route().ask_all(questions));
    });
}

#[test]
fn a_node_with_no_data_yet_answers_as_the_module_does() {
    sandbox::test(|| {
        nsswitch("files warm");
        let _daemon =
            Daemon::spawn(&(slapd::source(&["ldap://127.0.0.1:1"]) + "[serve]\nnscd = true\n"));
        assert_same_answers(
            &questions(&["root,0,nobody".to_owned()]),
            Decided::Sometimes,
        );
    });
}

#[test]
fn an_id_that_was_handed_back_once_no_longer_makes_libc_pass_the_route_by() {
    sandbox::test(|| {
        let site = directory();
        let daemon = serve(&site);
        peers::nsscache(&later_service());
        nsswitch("files warm cache");
        until_mapped();
        let questions =
            ["pwuid 61000", "pwuid 7777", "grgid 61000", "grgid 7777"].map(String::from);
        let wanted = client_without_route().ask_all(questions.clone());
        assert_eq!(client(&["--fresh"]).ask_all(questions.clone()), wanted);

        let mut contained = client_in_container(&static_lookup(), &[]);
        let before = socket_lookups(&daemon);
        assert_eq!(client(&[]).ask_all(questions.clone()), wanted);
        // With no module, a client that passed the route by would find nobody.
        contained.ask_all(questions);
        assert_eq!(contained.ask("pwnam bob"), site.users[1].line());
        assert_eq!(contained.ask("grnam eng"), site.groups[0].line());
        assert_eq!(socket_lookups(&daemon), before);

        assert_eq!(getent("passwd", "a-mistyped-password"), None);
        assert!(
            !command("grep")
                .args(["-rq", "mistyped", MAPS])
                .finish()
                .succeeded()
        );
    });
}
