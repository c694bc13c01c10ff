//! Random FreeIPA rules: sssd's `ipa` provider against a bundle node with no keytab and no server.

use fastrand::Rng;
use nsswarm_lab::ipa::{self, HOST};
use nsswarm_lab::ldif::Entry;
use nsswarm_lab::*;

use crate::common::*;

const OTHER: &str = "other.example.org";

/// The names of the case's users, groups and commands begin with `prefix`.
fn random_rule(rng: &mut Rng, name: &str, prefix: &str) -> Entry {
    let user = |name: &str| ipa::user_dn(&format!("{prefix}{name}"));
    let group = |name: &str| ipa::group_dn(&format!("{prefix}{name}"));
    let people = [
        user("a"),
        user("b"),
        group("inner"),
        group("outer"),
        group("own"),
        group("team"),
    ];
    let commands = [
        ipa::sudo_command_dn(&format!("{prefix}x")),
        ipa::sudo_command_dn(&format!("{prefix}xa")),
        ipa::sudo_command_dn(&format!("{prefix}y")),
        ipa::sudo_command_group_dn(prefix),
    ];
    let mut rule = ipa::sudo_rule(name);
    // Other cases have other users, or other commands.
    let is_for_all = rng.u8(..5) == 0;
    rule = match rng.u8(..6) {
        _ if is_for_all => rule.with("userCategory", "all"),
        0 => rule.with_all("externalUser", [&format!("{prefix}c"), "daemon"]),
        _ => rule.with_all("memberUser", some(rng, &people, 2)),
    };
    rule = match rng.u8(..4) {
        0 if !is_for_all => rule.with("cmdCategory", "all"),
        _ => rule.with_all("memberAllowCmd", some(rng, &commands, 2)),
    };
    if rng.u8(..3) == 0 {
        rule = rule.with_all("memberDenyCmd", some(rng, &commands, 1));
    }
    rule = match rng.u8(..9) {
        0 | 1 => rule.with("memberHost", ipa::host_dn(HOST)),
        2 | 3 => rule.with("memberHost", ipa::host_group_dn("hall")),
        4 => rule.with_all(
            "memberHost",
            [ipa::host_dn(OTHER), ipa::host_group_dn("away")],
        ),
        5 => rule.with("externalHost", HOST),
        _ => rule.with("hostCategory", "all"),
    };
    rule = match rng.u8(..10) {
        0 => rule.with("ipaSudoRunAsUserCategory", "all"),
        1 => rule
            .with("ipaSudoRunAsUserCategory", "all")
            .with("ipaSudoRunAsGroupCategory", "all"),
        2 => rule.with("ipaSudoRunAs", user("c")),
        3 => rule.with("ipaSudoRunAs", group("outer")),
        4 => rule
            .with("ipaSudoRunAsExtUser", "daemon")
            .with("ipaSudoRunAsGroup", group("own")),
        5 => rule.with("ipaSudoRunAsExtUserGroup", "daemon"),
        _ => rule,
    };
    match rng.u8(..8) {
        0 => rule.replacing("ipaEnabledFlag", "FALSE"),
        1 => rule.with("ipaSudoOpt", "!authenticate"),
        _ => rule,
    }
}

fn random_case(seed: u32) -> Case {
    let rng = &mut Rng::with_seed(seed.into());
    let (prefix, id) = (format!("c{seed}"), 10_000 + seed * 10);
    let name = |name: &str| format!("{prefix}{name}");
    let [x, y] = ["x", "y"].map(|it| format!("/srv/{prefix}/{it}"));
    let commands = ["xa", "y"].map(|it| ipa::sudo_command_dn(&name(it)));
    let mut case = Case {
        entries: vec![
            ipa::user(&name("a"), id),
            ipa::user(&name("b"), id + 1).replacing("gidNumber", id.to_string()),
            ipa::user(&name("c"), id + 2),
            ipa::group(&name("own"), Some(id)),
            ipa::group(&name("inner"), None).with("member", ipa::user_dn(&name("a"))),
            ipa::group(&name("outer"), Some(id + 1)).with_all(
                "member",
                [ipa::group_dn(&name("inner")), ipa::user_dn(&name("c"))],
            ),
            ipa::group(&name("team"), Some(id + 2)).with("member", ipa::user_dn(&name("c"))),
            ipa::user_override("hpc", &name("b"))
                .with("uid", name("renamed"))
                .with("uidNumber", (id + 5).to_string()),
            ipa::group_override("hpc", &name("team")).with("cn", name("crew")),
            ipa::sudo_command(&name("x"), &x),
            ipa::sudo_command(&name("xa"), &format!("{x} a,b")),
            ipa::sudo_command(&name("y"), &y),
            ipa::sudo_command_group(&prefix).with_all("member", commands),
        ],
        dispute: (seed % 4 == 3).then_some("a tie"),
        ..Case::default()
    };
    for place in 1..rng.u8(4..7) {
        let rule = random_rule(rng, &name(&format!("r{place}")), &prefix);
        case.entries.push(match case.dispute {
            None => rule.with("sudoOrder", (place * 3).to_string()),
            Some(_) => rule,
        });
    }
    for user in ["a", "renamed", "c"].map(name) {
        for target in [
            "",
            &format!("-u {prefix}c"),
            &format!("-u daemon -g {prefix}own"),
        ] {
            for command in [&x, &format!("{x} a,b"), &y] {
                case.requests
                    .push(Request::new(&user, &format!("{target} {command}")));
            }
        }
    }
    case.requests.push(Request::new("daemon", &x));
    install(&x);
    install(&y);
    case
}

/// Rules that name what the view has renamed or renumbered, or only the view has named.
fn view_case() -> Case {
    let mut case = Case {
        entries: vec![
            ipa::user("joiner", 5101),
            ipa::user("leaver", 5102).replacing("gidNumber", "6101"),
            ipa::user("stayer", 5103).replacing("gidNumber", "6102"),
            ipa::user("target", 5104),
            ipa::group("dev", Some(6101)),
            ipa::group("moved", Some(6102)),
            ipa::user_override("hpc", "joiner").with("gidNumber", "6101"),
            ipa::user_override("hpc", "leaver").with("gidNumber", "6109"),
            ipa::user_override("hpc", "target").with("uid", "aim"),
            ipa::group_override("hpc", "moved").with("gidNumber", "6202"),
            ipa::sudo_command("vx", "/srv/view/x"),
            ipa::sudo_command("vy", "/srv/view/y"),
        ],
        ..Case::default()
    };
    let rule = |name: &str, attribute, command| {
        let rule = ipa::sudo_rule(name).with("hostCategory", "all");
        rule.with(attribute, ipa::sudo_command_dn(command))
    };
    let groups = ["dev", "moved"].map(ipa::group_dn);
    case.entries.extend([
        rule("v1", "memberAllowCmd", "vx")
            .with("memberUser", ipa::group_dn("dev"))
            .with("memberUser", ipa::user_dn("leaver")),
        rule("v2", "memberAllowCmd", "vy")
            .with_all("memberUser", ["leaver", "stayer"].map(ipa::user_dn))
            .with("sudoOrder", "1"),
        rule("v3", "memberDenyCmd", "vy")
            .with_all("memberUser", groups)
            .with("sudoOrder", "2"),
        rule("v4", "memberAllowCmd", "vx")
            .with("memberUser", ipa::user_dn("stayer"))
            .with("ipaSudoRunAs", ipa::user_dn("target")),
    ]);
    for user in ["joiner", "leaver", "stayer"] {
        for line in ["/srv/view/x", "/srv/view/y", "-u aim /srv/view/x"] {
            case.requests.push(Request::new(user, line));
        }
    }
    install("/srv/view/x");
    install("/srv/view/y");
    case
}

#[test]
fn random_rules_decide_as_with_sssd_or_are_stricter_in_a_tie() {
    sandbox::test(|| {
        let cases = Vec::from_iter(seeds(8).map(random_case).chain([view_case()]));
        let mut entries = vec![
            ipa::user("first", 5000),
            ipa::group("everybody", Some(ipa::GID)),
            ipa::view("hpc"),
            ipa::host(HOST).with("ipaAssignedIDView", ipa::view_dn("hpc")),
            ipa::host(OTHER),
            ipa::host_group("rack").with("member", ipa::host_dn(HOST)),
            ipa::host_group("hall").with("member", ipa::host_group_dn("rack")),
            ipa::host_group("away").with("member", ipa::host_dn(OTHER)),
            ipa::sudo_rule("first")
                .with("memberUser", ipa::user_dn("first"))
                .with("hostCategory", "all")
                .with("cmdCategory", "all"),
        ];
        entries.extend(cases.iter().flat_map(|case| case.entries.clone()));
        let mut server = Ipa::start_enrolled(entries);
        // sssd leaves a host group to sudo, which looks for a netgroup of that name.
        write(
            "/etc/netgroup",
            format!("hall ({HOST},-,)\naway ({OTHER},-,)\n"),
        );
        use_sssd();
        let mut sssd = server.sssd("first");
        until("sssd has the rules", || may("first", "/bin/true"));
        let by_sssd = decisions(&cases);
        sssd.terminate();

        sh("rm /etc/krb5.keytab /etc/netgroup");
        let _fleet = Fleet::start(&(server.source() + "[source.ipa]\n"));
        server.kill();
        assert_never_laxer(&cases, &by_sssd);
    });
}
