//! Two random domains with overrides: each answer of a real sssd, against that of nsswarm after
//! `init` and `enable`, and that of a bundle node.
//!
//! `NSSWARM_DOMAINS_SEED` is the first case's seed, and `NSSWARM_DOMAINS_CASES` the number of cases.

use std::collections::{BTreeMap, BTreeSet};

use nsswarm_lab::command::write_private;
use nsswarm_lab::*;

use crate::common::*;
use crate::model::{Account, Domains, Kind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Database {
    Passwd,
    Group,
    GroupList,
    Login,
}

/// The fields of the answer for each database and key. A list is one field for each item, in order.
type Answers = BTreeMap<(Database, String), Vec<String>>;

fn answers(host: &Host, domains: &Domains) -> Answers {
    let mut all = Answers::new();
    let mut users = BTreeSet::new();
    for (kind, database, word) in [
        (Kind::User, Database::Passwd, "passwd"),
        (Kind::Group, Database::Group, "group"),
    ] {
        let mut keys = BTreeSet::new();
        for (place, account) in domains.accounts(kind) {
            for name in account.names() {
                keys.extend([name.clone(), format!("{name}@{}", domains.0[place].name)]);
            }
        }
        if kind == Kind::User {
            users.clone_from(&keys);
            for user in &users {
                let gids = host.command("getent").args(["initgroups", user]).run();
                let gids = BTreeSet::from_iter(gids.split_whitespace().skip(1).map(String::from));
                all.insert((Database::GroupList, user.clone()), Vec::from_iter(gids));
            }
        }
        for (_, account) in domains.accounts(kind) {
            keys.extend([account.id, account.served_as().1].map(|id| id.to_string()));
        }
        for key in keys {
            let line = host.getent(word, &key).unwrap_or_default();
            let fields = line.split([':', ',']).filter(|field| !field.is_empty());
            let mut fields = Vec::from_iter(fields.map(String::from));
            if kind == Kind::Group && !fields.is_empty() {
                fields[3..].sort();
                fields.dedup();
            }
            all.insert((database, key), fields);
        }
    }
    let logins = Vec::from_iter(users.iter().map(|user| ("sshd", &**user)));
    for (user, is_in) in users.iter().zip(verdicts(host, &logins)) {
        let verdict = Vec::from_iter(is_in.then(|| "admitted".to_owned()));
        all.insert((Database::Login, user.clone()), verdict);
    }
    all
}

/// The account that sssd gives for a key, after the place of its domain.
fn account_behind<'a>(domains: &'a Domains, kind: Kind, key: &str) -> Option<(usize, &'a Account)> {
    let (name, domain) = key.split_once('@').unwrap_or((key, ""));
    domains.accounts(kind).find(|(place, account)| {
        let ids = [account.id, account.served_as().1];
        let is_in_domain = domain.is_empty() || domain == domains.0[*place].name;
        let has_key = account.names().any(|own| own == name);
        is_in_domain && (has_key || key.parse().is_ok_and(|id| ids.contains(&id)))
    })
}

/// Why nsswarm must answer otherwise than sssd, if it must.
fn cause(
    domains: &Domains,
    (database, key): &(Database, String),
    theirs: &[String],
    ours: &[String],
) -> Option<&'static str> {
    let kind = match database {
        Database::Group => Kind::Group,
        _ => Kind::User,
    };
    let (place, account) = account_behind(domains, kind, key)?;
    if !domains.is_served(place, account) {
        return ours
            .is_empty()
            .then_some("the first domain has the name or the id");
    }
    if account.new_id.is_some() && *key == account.id.to_string() {
        let heir = domains
            .accounts(kind)
            .find(|(_, it)| it.served_as().1 == account.id);
        let is_heirs =
            heir.is_some_and(|(_, it)| ours.first().is_some_and(|own| own == it.served_as().0));
        return (ours.is_empty() || is_heirs).then_some("an override has replaced the id");
    }
    let is_served = |(own, it): &(usize, &Account)| domains.is_served(*own, it);
    match database {
        // sssd lists users of other domains, and with overrides leaves some of its own out.
        Database::Group if ours.len() >= 3 && ours.get(..3) == theirs.get(..3) => {
            let is_listed_rightly = |(own, user): (usize, &Account)| {
                let is_member = own == place && account.members.contains(&user.name);
                is_member == ours.iter().any(|name| name == user.served_as().0)
            };
            let mut users = domains.accounts(Kind::User).filter(is_served);
            users
                .all(is_listed_rightly)
                .then_some("the members are those of the group's own domain")
        }
        Database::GroupList if ours.iter().all(|gid| theirs.contains(gid)) => {
            let is_lost = |(own, group): (usize, &Account)| {
                let gid = group.served_as().1.to_string();
                own == place && theirs.contains(&gid) && !ours.contains(&gid)
            };
            let mut groups = domains.accounts(Kind::Group).filter(is_served);
            (!groups.any(is_lost)).then_some("the group is not served")
        }
        _ => None,
    }
}

fn start_sssd_with_overrides(domains: &Domains, slapd: &Slapd) -> Process {
    peers::clear_sssd_cache();
    write_private("/etc/sssd/sssd.conf", domains.sssd_config(&slapd.uri()));
    let mut sssd = start_sssd();
    for (index, subcommand) in ["user-import", "group-import"].into_iter().enumerate() {
        let lines = domains.0.each_ref().map(|domain| &*domain.overrides[index]);
        // The import finds an account of the second domain only in the cache.
        for line in lines.concat().lines() {
            let (name, _) = line.split_once(':').unwrap();
            until("sssd finds the account", || {
                getent(["passwd", "group"][index], name).is_some()
            });
        }
        write("/tmp/overrides", lines.concat());
        command("sss_override")
            .args([subcommand, "/tmp/overrides"])
            .run();
    }
    // It heeds a domain's first override only after a restart.
    sssd.terminate();
    start_sssd()
}

/// Counts the answers that agree and the causes of those that differ, and returns the rest.
fn compare(seed: u64, tally: &mut BTreeMap<&str, usize>) -> Vec<String> {
    let (domains, local) = (Domains::random(seed), Host::local());
    let slapd = Slapd::start(&domains.ldif());
    let mut sssd = start_sssd_with_overrides(&domains, &slapd);
    let before = answers(&local, &domains);

    nsswarm("init", 0);
    write(
        "/etc/nsswarm/site.d/own.toml",
        "[users.robot]\nuid = 64031\ngid = 64031\nshell = '/bin/sh'\n\
         [groups.robots]\ngid = 64031\nmembers = ['robot']\n",
    );
    let head = start_head();
    let mut faults = Vec::new();
    let verified = local.nsswarm(&["verify", "--against", "sss"]);
    if !verified.succeeded() {
        faults.push(verified.text());
    }
    let said = enable(&local, "--accept-differences");
    sssd.terminate();
    drop(slapd);
    let after = answers(&local, &domains);
    assert_eq!(verdicts(&local, &[("sshd", "robot")]), [true]);

    for (question, theirs) in &before {
        let ours = &after[question];
        let outcome = match question.0 {
            _ if ours != theirs => cause(&domains, question, theirs, ours),
            Database::Login if ours.is_empty() => Some("refused by both"),
            Database::Login => Some("admitted by both"),
            _ => Some("the same"),
        };
        match outcome {
            Some(outcome) => *tally.entry(outcome).or_default() += 1,
            None => faults.push(format!("{question:?}: sssd {theirs:?}, nsswarm {ours:?}")),
        }
        let (database, key) = question;
        if *database == Database::Passwd
            && key.starts_with('u')
            && !key.contains('@')
            && ours != theirs
        {
            assert_has(&said, "an earlier domain has its id");
        }
    }
    let node = start_node(&format!("node{seed}"), &head);
    assert_eq!(answers(&node.host, &domains), after, "seed {seed}");
    drop(node);
    if !faults.is_empty() {
        let config = read("/etc/sssd/sssd.conf");
        faults.insert(0, format!("seed {seed}:\n{config}{}", read(OVERRIDES)));
    }
    undo(head);
    faults
}

#[test]
fn two_domains_with_overrides_differ_from_sssd_only_on_purpose() {
    sandbox::test(|| {
        let setting = |name| Some(std::env::var(name).ok()?.parse::<u64>().expect(name));
        let first = setting("NSSWARM_DOMAINS_SEED").unwrap_or(1);
        let cases = setting("NSSWARM_DOMAINS_CASES").unwrap_or(2);
        nsswitch("files sss");
        install_pam_sss();
        let mut tally = BTreeMap::new();
        let mut faults = Vec::new();
        for seed in first..first + cases {
            faults.extend(compare(seed, &mut tally));
        }
        println!("{tally:#?}");
        assert!(faults.is_empty(), "{}", faults.join("\n"));
        for outcome in [
            "the same",
            "admitted by both",
            "refused by both",
            "the first domain has the name or the id",
        ] {
            assert!(tally[outcome] >= 3 * cases as usize, "{outcome}");
        }
    });
}
