//! Random groups and rules give the verdicts of real sssd. `NSSWARM_HBAC_SEED` sets the first seed,
//! and `NSSWARM_HBAC_CASES` the number of cases.

use std::env;

use fastrand::Rng;
use nsswarm_lab::command::write_private;
use nsswarm_lab::ldif::Entry;
use nsswarm_lab::*;

use crate::common::{SERVICES, admitted, head, node};

const USERS: [&str; 6] = ["ana", "bob", "cy", "di", "eve", "fay"];
/// Each may hold those after it. Two have a gid, and the first is everybody's primary group.
const GROUPS: [&str; 6] = ["g0", "g1", "g2", "g3", "g4", "g5"];
const HOSTS: [&str; 3] = [ipa::HOST, "gpu1.example.org", "labnode.other.example.org"];
const HOST_GROUPS: [&str; 3] = ["h0", "h1", "h2"];
const SERVICE_GROUPS: [&str; 2] = ["s0", "s1"];
const RULES: usize = 8;

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().expect("a number"))
}

fn tree() -> Vec<Entry> {
    let users = USERS.into_iter().zip(5000..);
    let mut entries = Vec::from_iter(users.map(|(name, uid)| ipa::user(name, uid)));
    for (name, place) in GROUPS.into_iter().zip(0..) {
        entries.push(ipa::group(
            name,
            (place % 5 == 0).then_some(ipa::GID + place),
        ));
    }
    entries.extend(HOSTS.map(ipa::host));
    entries.extend(HOST_GROUPS.map(ipa::host_group));
    entries.extend(["sshd", "CRON", "su-l"].map(ipa::service));
    entries.extend(SERVICE_GROUPS.map(ipa::service_group));
    entries.extend((0..RULES).map(|number| ipa::hbac_rule(&format!("r{number}"))));
    entries
}

/// Changes that give every group new members, and every rule new contents.
fn shuffle(seed: u64) -> String {
    let mut random = Rng::with_seed(seed);
    let mut changes = String::new();
    let mut replace = |dn: String, attribute: &str, values: &[String]| {
        let values = Vec::from_iter(values.iter().map(String::as_str));
        changes += &ldif::change(&dn, "replace", attribute, &values);
    };
    let (users, groups) = (USERS.map(ipa::user_dn), GROUPS.map(ipa::group_dn));
    let (hosts, host_groups) = (HOSTS.map(ipa::host_dn), HOST_GROUPS.map(ipa::host_group_dn));
    let services = Vec::from_iter(SERVICES[..3].iter().map(|name| ipa::service_dn(name)));
    let service_groups = SERVICE_GROUPS.map(ipa::service_group_dn);
    for (singles, groups) in [(&users[..], &groups[..]), (&hosts, &host_groups)] {
        for (place, group) in groups.iter().enumerate() {
            let mut members = random.choose_multiple(singles.iter().cloned(), 1);
            members.extend(
                groups
                    .get(place + 1)
                    .filter(|_| random.u8(..3) > 0)
                    .cloned(),
            );
            replace(group.clone(), "member", &members);
        }
    }
    for group in &service_groups {
        let members = random.choose_multiple(services.iter().cloned(), 2);
        replace(group.clone(), "member", &members);
    }
    for number in 0..RULES {
        let dn = || ipa::hbac_rule_dn(&format!("r{number}"));
        for (category, attribute, all) in [
            ("userCategory", "memberUser", [&users[..], &groups].concat()),
            (
                "hostCategory",
                "memberHost",
                [&hosts[..], &host_groups].concat(),
            ),
            (
                "serviceCategory",
                "memberService",
                [&services[..], &service_groups].concat(),
            ),
        ] {
            let (categories, count) = match random.u8(..12) {
                0 => (vec![], 0),
                1 if number == 0 || category != "userCategory" => (vec!["all".into()], 0),
                2 if category != "userCategory" => (vec!["ALL".into()], 0),
                roll => (vec![], 1 + usize::from(roll % 2)),
            };
            let mut members = random.choose_multiple(all, count);
            members
                .iter_mut()
                .filter(|_| random.u8(..4) == 0)
                .for_each(|dn| dn.make_ascii_uppercase());
            replace(dn(), category, &categories);
            replace(dn(), attribute, &members);
        }
        let (flag, kind) = match random.u8(..8) {
            0 => ("FALSE", "allow"),
            1 => ("TRUE", "deny"),
            _ => ("TRUE", "allow"),
        };
        replace(dn(), "ipaEnabledFlag", &[flag.into()]);
        replace(dn(), "accessRuleType", &[kind.into()]);
    }
    changes
}

/// The groups and the rules, as the server has them.
fn memberships() -> String {
    let mut search = dirsrv::manager("ldapsearch");
    search.args([
        "-LLL",
        "-o",
        "ldif-wrap=no",
        "-b",
        ldif::BASE,
        "(ipaUniqueID=*)",
    ]);
    search.args([
        "member",
        "memberOf",
        "memberUser",
        "memberHost",
        "memberService",
    ]);
    search.args([
        "userCategory",
        "hostCategory",
        "serviceCategory",
        "ipaEnabledFlag",
        "accessRuleType",
    ]);
    search.run()
}

/// What a new sssd says on the host with this name. It binds with the sandbox's one keytab.
fn admitted_by_sssd(server: &Ipa, name: &str) -> Vec<String> {
    let config = ipa::sssd_config().replace(ipa::HOST, name);
    let config = format!("{config}ldap_sasl_authid = {}\n", realm::NODE);
    write_private("/etc/sssd/sssd.conf", config);
    peers::clear_sssd_cache();
    nsswitch("files sss");
    let mut sssd = server.sssd(USERS[0]);
    let logins = admitted(&Host::local(), "pam_sss", &USERS);
    sssd.terminate();
    nsswitch("files warm");
    logins
}

#[test]
fn a_head_and_its_nodes_admit_whom_sssd_admits() {
    sandbox::test(|| {
        let mut server = Ipa::start_enrolled(tree());
        let head = head(&server.source_with_keytab());
        let first = setting("NSSWARM_HBAC_SEED", 1);
        let mut counts = Vec::new();
        for seed in first..first + setting("NSSWARM_HBAC_CASES", 4) {
            server.apply(shuffle(seed));
            let theirs = admitted_by_sssd(&server, ipa::HOST);
            head.refresh();
            assert_eq!(
                admitted(&head.host, "pam_warm", &USERS),
                theirs,
                "seed {seed}:\n{}",
                memberships()
            );
            counts.push(theirs.len());
        }
        let is_mixed = |count: &usize| (1..USERS.len() * SERVICES.len()).contains(count);
        assert!(
            counts.iter().any(is_mixed),
            "no case tells anything: {counts:?}"
        );

        // The hosts must differ, or a node could pass with another's rules.
        let mut seeds = first..;
        let theirs = loop {
            let on = |name| (name, admitted_by_sssd(&server, name));
            let theirs = [HOSTS[1], HOSTS[2]].map(on);
            if theirs[0].1 != theirs[1].1 {
                break theirs;
            }
            server.apply(shuffle(seeds.next().unwrap()));
            head.refresh();
        };
        println!("sssd admits {counts:?} logins, and on other hosts {theirs:?}");
        server.kill();
        for (name, theirs) in theirs {
            assert_eq!(
                admitted(&node(name).host, "pam_warm", &USERS),
                theirs,
                "{name}"
            );
        }
    });
}

/// A real host with no entry has no keytab either, so its sssd would not come this far.
#[test]
fn a_host_with_no_entry_gets_the_rules_for_all_hosts_where_sssd_refuses_everybody() {
    sandbox::test(|| {
        let rule = ipa::hbac_rule("anywhere")
            .with("memberUser", ipa::user_dn("ana"))
            .with("hostCategory", "all")
            .with("memberService", ipa::service_dn("sshd"));
        let server = Ipa::start_enrolled(tree().into_iter().chain([rule]));
        assert_eq!(admitted_by_sssd(&server, "new.example.org"), [""; 0]);
        let _head = head(&server.source());
        assert_eq!(
            admitted(&node("new.example.org").host, "pam_warm", &USERS),
            ["ana/sshd"]
        );
    });
}
