//! Random sudoRole entries: sssd's `ldap` provider against a bundle node whose server is down.

use fastrand::Rng;
use nsswarm_lab::ldif::Entry;
use nsswarm_lab::sandbox::HOSTNAME;
use nsswarm_lab::*;

use crate::common::*;

const PAST: &str = "20200101000000Z";
const FUTURE: &str = "20900101000000Z";

/// What sssd and sudo's own LDAP client disagree on, or a file cannot hold. Each is values that a
/// role gains. In them, `@` stands for the case's prefix and `&` for its gid.
const DISPUTES: [(&str, &[(&str, &str)]); 8] = [
    (
        "a negated user",
        &[("sudoUser", "!@a"), ("sudoUser", "!%@h")],
    ),
    ("a gid", &[("sudoUser", "%#&")]),
    ("a host pattern", &[("sudoHost", "lab*")]),
    ("a denial out of its time", &[("sudoNotAfter", PAST)]),
    (
        "an option that no line can hold",
        &[("sudoOption", "umask=077")],
    ),
    ("a regular expression", &[("sudoCommand", "!^/srv/@/[xy]$")]),
    ("a name in another case", &[("sudoUser", "@A")]),
    ("a tie", &[]),
];

fn random_role(rng: &mut Rng, name: &str, fill: impl Fn(&&str) -> String, uid: u32) -> Entry {
    let by_uid = format!("#{uid}");
    let users = ["@a", "@b", "%@g", "%@h", "+@n", "ALL", "nobody", &by_uid];
    let users = some(rng, &users, 3);
    let mut commands = vec![
        "/srv/@/x",
        "/srv/@/y",
        "/srv/@/",
        "/srv/@/x \"\"",
        "/srv/@/x a*",
        "/srv/@/*",
    ];
    // Other cases have other users, or other commands.
    if !users.contains(&&"ALL") {
        commands.push("ALL");
    }
    let mut role = role(name).with_all("sudoUser", users.into_iter().map(&fill));
    let has_time = rng.u8(..4) == 0;
    for command in some(rng, &commands, 3) {
        let sign = if !has_time && rng.u8(..4) == 0 {
            "!"
        } else {
            ""
        };
        role = role.with("sudoCommand", format!("{sign}{}", fill(command)));
    }
    if has_time {
        let attribute = rng.choice(["sudoNotBefore", "sudoNotAfter"]).unwrap();
        role = role.with(attribute, rng.choice([PAST, FUTURE]).unwrap());
    }
    let hosts = [
        "ALL",
        "ALL",
        "ALL",
        "ALL !other",
        "ALL !labnode",
        "ALL !lab*",
        "ALL !+here",
        HOSTNAME,
        "other",
        "+here",
        "+there",
        "192.0.2.0/24",
        "ALL !192.0.2.0/24",
    ];
    role = role.with_all("sudoHost", rng.choice(hosts).unwrap().split(' '));
    if rng.bool() {
        let targets = [
            "ALL", "root", "@c", "%@h", "!root", "!@c", "daemon", "#1", "+@n",
        ];
        let attribute = rng
            .choice(["sudoRunAsUser", "sudoRunAsUser", "sudoRunAs"])
            .unwrap();
        role = role.with_all(attribute, some(rng, &targets, 3).into_iter().map(&fill));
        if rng.bool() {
            let groups = ["ALL", "@g", "!@g", "daemon"];
            role = role.with_all(
                "sudoRunAsGroup",
                some(rng, &groups, 2).into_iter().map(&fill),
            );
        }
    }
    let options = [
        "!authenticate",
        "noexec",
        "!requiretty",
        "log_output",
        "command_timeout=1h",
    ];
    role.with_all("sudoOption", some(rng, &options, 2))
}

fn random_case(seed: u32, site: &mut Site) -> Case {
    let rng = &mut Rng::with_seed(seed.into());
    let id = 10_000 + seed * 10;
    let fill = |text: &&str| {
        text.replace('@', &format!("c{seed}"))
            .replace('&', &id.to_string())
    };
    let [a, b, c] = ["@a", "@b", "@c"].map(|it| fill(&it));
    site.users.extend([
        User::new(&a, id, 100),
        User::new(&b, id + 1, id),
        User::new(&c, id + 2, 100),
    ]);
    site.groups
        .push(Group::new(&fill(&"@g"), id, &[&a, "nobody"]));
    site.groups
        .push(Group::new(&fill(&"@h"), id + 1, &[&b, &c]));
    let mut case = Case::default();
    case.entries.push(netgroup(
        &fill(&"@n"),
        &[format!("(-,{c},)"), "(-,nobody,)".into()],
    ));
    let dispute = (seed % 2 == 1).then_some(DISPUTES[seed as usize / 2 % DISPUTES.len()]);
    let mut orders = Vec::from_iter(0..12);
    rng.shuffle(&mut orders);
    for (place, order) in orders.iter().take(rng.usize(3..7)).enumerate() {
        let mut role = random_role(rng, &format!("c{seed}r{place}"), fill, id + 2);
        if dispute.is_none_or(|(name, _)| name != "a tie") {
            role = role.with("sudoOrder", order.to_string());
        }
        if let Some((_, values)) = dispute.filter(|_| rng.bool())
            && let Some((attribute, value)) = rng.choice(values)
        {
            let is_for_all = role.to_string().contains("sudoUser: ALL\n");
            role = match *attribute {
                // It would deny every command, to the users of other cases too.
                "sudoCommand" if is_for_all => role,
                "sudoUser" | "sudoCommand" => role.with(attribute, fill(value)),
                _ => role.replacing(attribute, value),
            };
        }
        case.entries.push(role);
    }
    case.dispute = dispute.map(|(name, _)| name);
    for user in [&a, &b, &c] {
        for target in ["", "-u @c", "-u daemon -g @g"] {
            for command in ["/srv/@/x", "/srv/@/x ab", "/srv/@/y"] {
                case.requests
                    .push(Request::new(user, &fill(&&*format!("{target} {command}"))));
            }
        }
    }
    case.requests
        .push(Request::new("nobody", &fill(&"/srv/@/x")));
    install(&fill(&"/srv/@/x"));
    install(&fill(&"/srv/@/y"));
    case
}

#[test]
fn random_roles_decide_as_with_sssd_or_are_stricter_for_a_named_reason() {
    sandbox::test(|| {
        write(
            "/etc/hosts",
            format!("127.0.0.1 localhost\n127.0.0.2 {HOSTNAME}\n"),
        );
        let mut site = Site {
            users: vec![User::new("first", 5000, 100)],
            groups: Vec::new(),
        };
        let cases = Vec::from_iter(seeds(16).map(|seed| random_case(seed, &mut site)));
        let mut entries = vec![
            grant("first", "first", "ALL"),
            role("defaults").with("sudoOption", "env_keep+=LAB"),
            netgroup("here", &[format!("({HOSTNAME},-,)")]),
            netgroup("there", &["(other,-,)".into()]),
        ];
        entries.extend(cases.iter().flat_map(|case| case.entries.clone()));
        let mut slapd = start_slapd(&site, &entries);
        let mut sssd = start_sssd(&slapd, &Request::new("first", "/bin/true"));
        let by_sssd = decisions(&cases);
        sssd.terminate();

        let _fleet = Fleet::start(&slapd.source());
        slapd.kill();
        assert_never_laxer(&cases, &by_sssd);
    });
}
