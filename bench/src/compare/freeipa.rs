//! A site laid out as FreeIPA would have it, with 1,000 HBAC rules, and a second directory beside it.

use anyhow::{Context, Result, ensure};
use nsswarm_lab::ldif::{self, BASE, Entry};
use nsswarm_lab::{Client, Group, Host, Site, Slapd, SlapdOptions, User, compile_c, ipa};

use crate::stats::median;

const RULES: usize = 1000;
const USERS_FOR_A_HOST: usize = 5;
const RACKS: usize = 20;
/// Groups with no gid. Each holds two of the site's groups.
const TEAMS: usize = 200;
const SERVICES: [&str; 4] = ["sshd", "cron", "su-l", "login"];
/// The group with no gid that FreeIPA puts every user in.
pub const EVERYBODY: &str = "ipausers";
/// The head and its node both go by this name.
pub const ACCESS: &str = "[access]\nnode_name = \"n0.example.org\"\n";
const VERDICTS: usize = 500;

pub fn user_entry(user: &User) -> Entry {
    let mut entry = user.entry();
    entry.dn = ipa::user_dn(&user.name);
    entry
}

/// slapd wants one structural class in each entry.
fn structural(entry: Entry) -> Entry {
    entry.with("objectClass", "applicationProcess")
}

fn group_entry(group: &Group) -> Entry {
    let members = group.members.iter().map(|name| ipa::user_dn(name));
    ipa::group(&group.name, Some(group.gid)).with_all("member", members)
}

fn entries(site: &Site) -> Vec<Entry> {
    let containers = [
        "accounts",
        "users,cn=accounts",
        "groups,cn=accounts",
        "computers,cn=accounts",
        "hostgroups,cn=accounts",
        "hbac",
        "hbacservices,cn=hbac",
    ];
    let container = |path| structural(ipa::entry(&format!("cn={path},{BASE}"), &[]));
    let mut entries = Vec::from(containers.map(container));
    entries.extend(site.users.iter().map(user_entry));
    entries.extend(site.groups.iter().map(group_entry));
    let user = |number: usize| ipa::user_dn(&site.users[number % site.users.len()].name);
    let group = |number: usize| ipa::group_dn(&site.groups[number % site.groups.len()].name);
    entries.push(ipa::group(EVERYBODY, None).with_all("member", (0..site.users.len()).map(user)));
    let team = |number: usize| format!("team{}", number % TEAMS);
    for number in 0..TEAMS {
        let members = [2 * number + 1, 2 * number + 2].map(|it| group(2 * RULES + it));
        entries.push(ipa::group(&team(number), None).with_all("member", members));
    }

    let hosts = 0..site.users.len() / USERS_FOR_A_HOST;
    let hosts = Vec::from_iter(hosts.map(|number| format!("n{number}.example.org")));
    entries.extend(
        hosts
            .iter()
            .map(|name| structural(ipa::host(name).without("serverHostName"))),
    );
    let rack = |number: usize| format!("rack{}", number % RACKS);
    for number in 0..RACKS {
        let members = hosts
            .iter()
            .skip(number)
            .step_by(RACKS)
            .map(|name| ipa::host_dn(name));
        entries.push(ipa::host_group(&rack(number)).with_all("member", members));
    }
    entries.extend(SERVICES.map(|name| structural(ipa::service(name))));

    // A tenth of the rules are for all hosts, and a twentieth for each rack.
    for number in 0..RULES {
        let service = SERVICES[number / RACKS % SERVICES.len()];
        let rule = structural(ipa::hbac_rule(&format!("rule{number}")))
            .with("memberService", ipa::service_dn(service))
            .with("memberUser", user(7 * number))
            .with_all("memberUser", [2 * number, 2 * number + 1].map(group))
            .with("memberUser", ipa::group_dn(&team(number)));
        entries.push(match number {
            1 => rule
                .with("hostCategory", "all")
                .with("memberUser", ipa::group_dn(EVERYBODY))
                .replacing("memberService", ipa::service_dn("cron")),
            _ if number % 10 == 1 => rule.with("hostCategory", "all"),
            _ => rule.with("memberHost", ipa::host_group_dn(&rack(number))),
        });
    }
    entries
}

/// FreeIPA's names, as slapd.conf declares them.
fn schema() -> String {
    const ARC: &str = "1.3.6.1.4.1.32473.9";
    let texts =
        "ipaUniqueID fqdn ipaEnabledFlag accessRuleType userCategory hostCategory serviceCategory";
    let texts = texts.split(' ').map(|name| (name, "name"));
    let dns = ["memberUser", "memberHost", "memberService"].map(|name| (name, "distinguishedName"));
    let mut schema = String::new();
    for (number, (name, parent)) in texts.chain(dns).enumerate() {
        schema += &format!("attributetype ( {ARC}.1.{number} NAME '{name}' SUP {parent} )\n");
    }
    let classes =
        "ipaUserGroup ipaHost ipaHostGroup ipaHBACRule ipaHBACService ipaHBACServiceGroup";
    for (number, name) in classes.split(' ').enumerate() {
        schema += &format!("objectclass ( {ARC}.2.{number} NAME '{name}' SUP top AUXILIARY )\n");
    }
    schema
}

/// Starts the site's server, and one with a tenth as many other accounts on `second_port`. Gives them
/// with the head's two `[[source]]` tables.
pub fn start(site: &Site, options: SlapdOptions, second_port: u16) -> (Vec<Slapd>, String) {
    let second_options = SlapdOptions {
        port: second_port,
        ..options.clone()
    };
    let options = SlapdOptions {
        global: schema(),
        bis: true,
        ..options
    };
    let mut text = ldif::skeleton();
    text.extend(entries(site).iter().map(Entry::to_string));
    let first = Slapd::start_with(&text, options);
    let second = Slapd::start_with(&guests(site.users.len() as u32 / 10).ldif(), second_options);
    let named = |slapd: &Slapd, name| {
        let head = format!("[[source]]\nname = \"{name}\"");
        slapd.source().replacen("[source]", &head, 1)
    };
    let (own, other) = (named(&first, "ipa"), named(&second, "guests"));
    (
        vec![first, second],
        format!("{own}[source.access]\nhbac = true\n{other}"),
    )
}

/// A site whose names and ids no other has.
fn guests(users: u32) -> Site {
    const OFFSET: u32 = 2_000_000;
    let mut site = Site::generate(users);
    for user in &mut site.users {
        *user = User::new(
            &format!("guest-{}", user.name),
            user.uid + OFFSET,
            user.gid + OFFSET,
        );
    }
    for group in &mut site.groups {
        group.gid += OFFSET;
        for name in group.members.iter_mut().chain([&mut group.name]) {
            name.insert_str(0, "guest-");
        }
    }
    site
}

/// The median time of PAM's account phase for a login by SSH, with `pam_warm.so` newly loaded.
pub fn verdict_ms(host: &Host, site: &Site) -> Result<f64> {
    nsswarm_lab::product::require_pam_module();
    for service in SERVICES {
        host.write(
            &format!("/etc/pam.d/{service}"),
            "account required pam_warm.so\n",
        );
    }
    let source = include_str!("../../../tests/clients/timed_verdicts.c");
    let mut client = Client::spawn(&mut host.command(compile_c("verdicts", source, &["-ldl"])));
    let mut times = Vec::new();
    for user in fastrand::choose_multiple(&site.users, VERDICTS) {
        let mut ask = |service| client.ask(&format!("{service} {}", user.name));
        let answer = ask("sshd");
        let (result, microseconds) = answer.split_once(' ').context("no verdict")?;
        ensure!(
            matches!(result, "0" | "6"),
            "wrong answer: PAM gives {result} for {}",
            user.name
        );
        times.push(microseconds.parse::<f64>()? / 1e3);
        ensure!(
            ask("cron").starts_with("0 "),
            "wrong answer: cron refuses {}",
            user.name
        );
    }
    host.write("/etc/pam.d/unnamed", "account required pam_warm.so\n");
    let answer = client.ask(&format!("unnamed {}", site.users[0].name));
    ensure!(
        answer.starts_with("6 "),
        "wrong answer: a service that no rule names gives {answer}"
    );
    Ok(median(&times))
}
