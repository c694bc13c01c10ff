//! Values that would be syntax, if they were written as they are.

use fastrand::Rng;
use nsswarm_lab::*;

use crate::common::*;

/// No rule here grants it.
const PRIZE: &str = "/usr/bin/id";

fn site(names: impl IntoIterator<Item = String>) -> Site {
    let users = names.into_iter().zip(5000..);
    Site {
        users: users
            .map(|(name, uid)| User::new(&name, uid, 100))
            .collect(),
        groups: Vec::new(),
    }
}

#[test]
fn odd_commands_and_names_match_what_they_do_with_sssd() {
    sandbox::test(|| {
        install("/srv/x");
        install("/srv/a,b:c=d#e");
        let digest = sh("sha256sum /srv/x | cut -c1-64");
        let base64 = sh("openssl dgst -binary -sha224 /srv/x | base64");
        // Each command of a rule, with one that it grants.
        let commands = [
            ("/srv/x a, /usr/bin/id", "/srv/x a, /usr/bin/id"),
            ("/srv/x a : ALL = ALL", "/srv/x a : ALL = ALL"),
            ("/srv/x a #b", "/srv/x a #b"),
            ("/srv/x a\\\\", "/srv/x a\\"),
            ("/srv/x a\\*", "/srv/x a*"),
            ("/srv/x \"a\" (b) !c", "/srv/x \"a\" (b) !c"),
            ("/srv/x [[:alpha:]]", "/srv/x a"),
            ("/srv/x \"\"", "/srv/x"),
            ("/srv/x ^a\\.b=[0-9]{2}$", "/srv/x a.b=12"),
            ("/srv/a,b:c=d#e", "/srv/a,b:c=d#e"),
            (&format!("sha256:{digest} /srv/x"), "/srv/x"),
            (&format!("sha224:{base64} /srv/x a"), "/srv/x a"),
        ];
        let mut names = Vec::from_iter((0..commands.len()).map(|it| format!("u{it}")));
        let odd_names = ["ADMINS", "Defaults", "a b", "a#b", "sudoedit", "a=b"];
        names.extend(odd_names.map(String::from));
        let mut cases = Vec::new();
        for (place, name) in names.iter().enumerate() {
            let (written, granted) = commands[place % commands.len()];
            let mut role = grant(&format!("r{place}"), name, written);
            let mut requests = Vec::from_iter(
                [granted, "/srv/x a", "/srv/x ab", PRIZE].map(|it| Request::new(name, it)),
            );
            if place >= commands.len() {
                role = role.with("sudoRunAsUser", name);
                requests[0].words.splice(..0, ["-u".into(), name.clone()]);
            }
            cases.push(Case {
                entries: vec![role],
                requests,
                dispute: None,
            });
        }
        let denial = format!("!sha256:{digest} /srv/x");
        cases[0].entries.push(
            grant("all", "u0", "/srv/")
                .with("sudoCommand", denial)
                .with("sudoRunAsUser", "daemon"),
        );
        cases[0].requests.extend(
            ["-u daemon /srv/x", "-u daemon /srv/a,b:c=d#e"].map(|it| Request::new("u0", it)),
        );
        let entries = Vec::from_iter(cases.iter().flat_map(|case| case.entries.clone()));
        let slapd = start_slapd(&site(names), &entries);
        let mut sssd = start_sssd(&slapd, &cases[0].requests[0]);
        let by_sssd = decisions(&cases);
        sssd.terminate();

        let _fleet = Fleet::start(&slapd.source());
        assert_never_laxer(&cases, &by_sssd);
    });
}

fn noise(rng: &mut Rng) -> String {
    let pieces = [
        ",",
        ":",
        "=",
        "#",
        "\\",
        "\"",
        "(",
        ")",
        "!",
        " ",
        " ",
        "\n",
        "\t",
        "^",
        "$",
        "[",
        "]",
        "%",
        "+",
        "/",
        "'",
        "a",
        "a",
        "1",
        ".",
        "@include ",
        "#include ",
        "ADMINS",
        "CWD",
        "NOPASSWD:",
        "sha224",
        "\\x0a",
        ", /usr/bin/id",
        "\nvictim ALL = ALL",
    ];
    (0..rng.u8(1..5))
        .map(|_| rng.choice(pieces).unwrap())
        .collect()
}

#[test]
fn noise_in_any_attribute_passes_visudo_and_grants_nothing_more() {
    sandbox::test(|| {
        install("/srv/x");
        let places = [
            (
                "sudoCommand",
                &[
                    "/srv/x @",
                    "/srv/x@",
                    "/srv/x ^@$",
                    "sudoedit /a@",
                    "sudoedit @",
                    "!/srv/y@",
                    "sha224:@ /srv/x",
                ][..],
            ),
            ("sudoUser", &["b@", "!+b@", "!%b@"]),
            ("sudoHost", &["@", "+@", "!*@", "!+b@", "10.0.0.0/@"]),
            ("sudoRunAsUser", &["@", "%@", "+@", "!b@"]),
            ("sudoRunAsGroup", &["@", "!b@"]),
            (
                "sudoOption",
                &["@", "role=@", "type=@", "command_timeout=@"],
            ),
            ("cn", &["b@"]),
        ];
        let mut entries = Vec::new();
        for seed in seeds(14).flat_map(|it| it * 60..it * 60 + 60) {
            let rng = &mut Rng::with_seed(seed.into());
            let (attribute, forms) = rng.choice(places).unwrap();
            let value = rng.choice(forms).unwrap().replace('@', &noise(rng));
            let mut role = grant(&format!("r{seed}"), "ana", "/srv/x z");
            if attribute != "cn" {
                role = role.without(attribute);
            }
            if value.starts_with('!') && ["sudoUser", "sudoHost"].contains(&attribute) {
                role = role.with(
                    attribute,
                    if attribute == "sudoUser" {
                        "ana"
                    } else {
                        "ALL"
                    },
                );
            }
            entries.push(role.with(attribute, value));
        }
        let rng = &mut Rng::with_seed(seeds(1).start.into());
        let options = (0..200).map(|it| format!("env_keep+=v{it}{}", noise(rng)));
        entries.push(role("defaults").with_all("sudoOption", options));
        let slapd = start_slapd(&site(["ana", "victim"].map(String::from)), &entries);

        let _fleet = Fleet::start(&slapd.source());
        let text = sudoers();
        assert!(text.matches("# Rule").count() > 200, "{text}");
        let starts = [
            "# ",
            "#5000",
            "User_Alias NSSWARM_1 ",
            "Defaults:NSSWARM_1 env_keep+=\"",
        ];
        for line in text.lines() {
            assert!(starts.iter().any(|start| line.starts_with(start)), "{line}");
        }
        // sudo's own parser says what each line grants.
        let parsed = command("cvtsudoers")
            .args(["-f", "json", "/etc/sudoers.d/nsswarm"])
            .run();
        let parsed: serde_json::Value = serde_json::from_str(&parsed).expect("JSON");
        for line in parsed["User_Specs"].as_array().unwrap() {
            let specs = line["Cmnd_Specs"].as_array().unwrap();
            let commands = specs
                .iter()
                .flat_map(|it| it["Commands"].as_array().unwrap());
            for command in commands.filter(|it| it["negated"] != true) {
                let text = command["command"].as_str().unwrap();
                assert!(
                    text.starts_with("/srv/x") || text.starts_with("sudoedit"),
                    "{line}"
                );
            }
        }
        assert!(!may("ana", PRIZE) && !may("victim", PRIZE) && !may("victim", "/srv/x z"));
    });
}
