//! A slapd with sudo's schema, a head with a node, and the decisions of sudo.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;

use nsswarm_lab::command::write_with_mode;
use nsswarm_lab::ldif::{self, BASE, Entry};
use nsswarm_lab::*;

const SUDOERS: &str = "/etc/sudoers.d/nsswarm";
const FLEET_KEY: &str = "/srv/keys/fleet.key";
/// For a daemon that serves sudo rules, and reads its source only when it is told to.
const SETTINGS: &str = "\n[sudo]\n[metrics]\nlisten = 'off'\n[refresh]\non_miss = false\n\
                        watch = false\ninterval = '1h'\nfull_interval = '2h'\n";

/// The seeds of the random cases. `NSSWARM_SUDO_SEED` is the first, and `NSSWARM_SUDO_CASES` their
/// number.
pub fn seeds(usual: u32) -> Range<u32> {
    let setting = |name| Some(std::env::var(name).ok()?.parse::<u32>().expect(name));
    let first = setting("NSSWARM_SUDO_SEED").unwrap_or(0);
    first..first + setting("NSSWARM_SUDO_CASES").unwrap_or(usual)
}

pub fn role_dn(name: &str) -> String {
    format!("cn={name},ou=sudoers,{BASE}")
}

pub fn role(name: &str) -> Entry {
    let role = Entry::new(role_dn(name)).with("objectClass", "sudoRole");
    role.with("cn", name)
}

/// A role for all hosts.
pub fn grant(name: &str, user: &str, command: &str) -> Entry {
    let role = role(name).with("sudoUser", user).with("sudoHost", "ALL");
    role.with("sudoCommand", command)
}

pub fn netgroup(name: &str, triples: &[String]) -> Entry {
    let netgroup = Entry::new(format!("cn={name},{BASE}")).with("objectClass", "nisNetgroup");
    netgroup
        .with("cn", name)
        .with_all("nisNetgroupTriple", triples)
}

pub fn start_slapd(site: &Site, more: &[Entry]) -> Slapd {
    start_slapd_on(389, site, more)
}

pub fn start_slapd_on(port: u16, site: &Site, more: &[Entry]) -> Slapd {
    let mut ldif = format!("{}{}", site.ldif(), ldif::unit("sudoers"));
    ldif.extend(more.iter().map(Entry::to_string));
    let options = SlapdOptions {
        global: slapd::sudo_and_subid_schema(),
        port,
        logged: false,
        ..SlapdOptions::default()
    };
    Slapd::start_with(&ldif, options)
}

/// Points sudo at sssd, which the caller starts.
pub fn use_sssd() {
    let lines = ["passwd", "group", "netgroup", "sudoers"].map(|it| (it, "files sss"));
    Host::local().nsswitch_lines(&lines);
}

/// sssd with its `ldap` provider of sudo rules, once it grants `first`.
pub fn start_sssd(slapd: &Slapd, first: &Request) -> Process {
    start_sssd_with(&peers::sssd_config(&slapd.uri()), first)
}

/// The same with a configuration that is made from `peers::sssd_config`.
pub fn start_sssd_with(config: &str, first: &Request) -> Process {
    let config = config.replace("services = nss", "services = nss, sudo");
    use_sssd();
    let sssd = peers::sssd(&(config + "ldap_sudo_random_offset = 0\n"));
    until("sssd has the rules", || first.is_granted());
    sssd
}

/// A head on a host of its own, and the sandbox's host as its node.
pub struct Fleet {
    pub head: Daemon,
    pub node: Daemon,
}

impl Fleet {
    pub fn start(source: &str) -> Self {
        Host::local().nsswarm_exits(&format!("keygen --out {FLEET_KEY}"), 0);
        let publish =
            format!("[publish]\ndirectory = '/srv/head'\nsigning_key_file = '{FLEET_KEY}'\n");
        let head = Daemon::start_on(&Host::node("head"), &format!("{source}{SETTINGS}{publish}"));
        head.nsswarm(&["refresh"]);
        let lines = ["passwd", "group", "netgroup"].map(|it| (it, "files warm"));
        Host::local().nsswitch_lines(&lines);
        let node = Daemon::start(&format!(
            "[source]\nkind = 'bundle'\nurls = ['file:///srv/head/']\n\
             public_key_files = ['{FLEET_KEY}.pub']{SETTINGS}"
        ));
        let fleet = Self { head, node };
        fleet.refresh();
        until("the rules are installed", || sudoers().contains("# Rule"));
        command("visudo").args(["-c", "-s", "-f", SUDOERS]).run();
        fleet
    }

    /// A faulty rule may leave either degraded.
    pub fn refresh(&self) {
        for daemon in [&self.head, &self.node] {
            let done = daemon.nsswarm(&["refresh"]);
            assert!(done.code() < 2, "{done:?}");
        }
    }
}

pub fn sudoers() -> String {
    fs::read_to_string(SUDOERS).unwrap_or_default()
}

/// Makes a program that does nothing, since sudo looks for the file.
pub fn install(path: &str) {
    write_with_mode(path, "#!/bin/sh\n", 0o755);
}

/// What a user asks of sudo.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    pub user: String,
    /// Options such as `-u`, and then the command.
    pub words: Vec<String>,
}

impl Request {
    pub fn new(user: &str, line: &str) -> Self {
        Self {
            user: user.into(),
            words: line.split_whitespace().map(String::from).collect(),
        }
    }

    pub fn is_granted(&self) -> bool {
        let mut sudo = command("sudo");
        sudo.args(["-l", "-U", &self.user]).args(&self.words);
        sudo.finish().succeeded()
    }
}

pub fn may(user: &str, line: &str) -> bool {
    Request::new(user, line).is_granted()
}

/// Rules that bind no request of another case.
#[derive(Default)]
pub struct Case {
    pub entries: Vec<Entry>,
    pub requests: Vec<Request>,
    /// Why nsswarm may refuse what sssd grants. With `None`, they must agree.
    pub dispute: Option<&'static str>,
}

pub fn decisions(cases: &[Case]) -> Vec<Vec<bool>> {
    let decide = |case: &Case| case.requests.iter().map(Request::is_granted).collect();
    cases.iter().map(decide).collect()
}

/// Puts the requests to sudo again, now that it has nsswarm's file.
#[track_caller]
pub fn assert_never_laxer(cases: &[Case], by_sssd: &[Vec<bool>]) {
    let mut tally: BTreeMap<&str, usize> = BTreeMap::new();
    let mut faults = String::new();
    for (case, (theirs, ours)) in cases.iter().zip(by_sssd.iter().zip(decisions(cases))) {
        let mut wrong = String::new();
        for (request, (&theirs, ours)) in case.requests.iter().zip(theirs.iter().zip(ours)) {
            let outcome = match (theirs, ours, case.dispute) {
                (true, true, _) => "both grant",
                (false, false, _) => "both refuse",
                (true, false, Some(dispute)) => dispute,
                _ => {
                    wrong += &format!("{request:?}: sssd {theirs}, nsswarm {ours}\n");
                    continue;
                }
            };
            *tally.entry(outcome).or_default() += 1;
        }
        if !wrong.is_empty() {
            faults.extend(case.entries.iter().map(Entry::to_string));
            faults += &wrong;
        }
    }
    println!("{tally:?}");
    assert!(faults.is_empty(), "{faults}\n{}", sudoers());
    for outcome in ["both grant", "both refuse"] {
        assert!(tally.get(outcome) >= Some(&cases.len()), "{tally:?}");
    }
}

/// From one to `most` different values of a list.
pub fn some<'v, T>(rng: &mut fastrand::Rng, values: &'v [T], most: usize) -> Vec<&'v T> {
    let count = rng.usize(1..=most);
    let mut all = Vec::from_iter(values);
    rng.shuffle(&mut all);
    all.truncate(count);
    all
}
