//! Each command and flag of the old manual, with the old program as the reference for exit codes and JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use nsswarm_lab::{Daemon, Finished, Host, Slapd, command, daemon, peers, product, sh, write};
use serde_json::Value;

use crate::directory;
use crate::version::{self, Version, old_source};

/// Run in this order while the daemon serves.
const WITH_A_DAEMON: &[&str] = &[
    "wait --timeout never",
    "wait --timeout 30s --user ana --max-age 1h --interface lo",
    "wait --timeout 100ms --user stranger",
    "refresh",
    "refresh --force",
    "refresh --user ana",
    "refresh --user stranger",
    "status",
    "status --json",
    "check",
    "--config /srv/missing.toml check",
    "check --no-such-flag",
    "init --from /srv/nslcd.conf",
    "init --from /srv/nslcd.conf --force --config /srv/imported.toml",
    "check --config /srv/imported.toml",
    "init --from /srv/yp.conf --domain cluster --dry-run",
    "verify --against warm --rate 0",
    "verify --against files --json",
    "doctor",
    "enable --dry-run",
    "enable --keep-fallback",
    "disable --dry-run",
    "disable",
    "enable",
    "doctor --user ana --timeout 60s --json",
    "export passwd",
    "export group",
    "keygen --out /srv/keys/fleet.key",
    // The file exists and is no key. A second run for a whole pair now succeeds, where 0.1.0 failed.
    "keygen --out=/srv/keys/fleet.key.pub",
];

/// Run in this order once it has stopped.
const WITH_NO_DAEMON: &[&str] = &[
    "status --json --config /etc/nsswarm/config.toml",
    "refresh --config /etc/nsswarm/config.toml",
    "disable --config /etc/nsswarm/config.toml",
    "enable --config /etc/nsswarm/config.toml",
    "enable --force",
];

const RUN: &str = "run --verbose";

/// The fields of `status --json` whose values depend on the time, the version or the wording.
const CHANGING_FIELDS: [&str; 8] = [
    "snapshot_id",
    "snapshot_bytes",
    "last_success",
    "age_seconds",
    "version",
    "config_id",
    "skipped",
    "warnings",
];

/// What a command did, and the passwd and group lines of nsswitch.conf after it.
struct Outcome {
    done: Finished,
    nsswitch: String,
}

impl Outcome {
    fn of(arguments: &str) -> Self {
        let words: Vec<_> = arguments.split(' ').collect();
        Self {
            done: Host::local().nsswarm(&words),
            nsswitch: sh("grep -E '^(passwd|group|initgroups):' /etc/nsswitch.conf"),
        }
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.done.stdout).unwrap()
    }
}

/// Runs all the commands on a fresh host.
fn run_all(version: Version, slapd: &Slapd) -> BTreeMap<&'static str, Outcome> {
    let host = Host::local();
    version.install();
    host.nsswitch("files ldap");
    write(daemon::CONFIG, directory::config(slapd));
    let mut daemon = Daemon::spawn_command(&host, command(product::PROGRAM).args(RUN.split(' ')));
    daemon.until_serving();

    let mut outcomes = BTreeMap::new();
    for &arguments in WITH_A_DAEMON {
        outcomes.insert(arguments, Outcome::of(arguments));
    }
    assert!(daemon.terminate().success());
    for &arguments in WITH_NO_DAEMON {
        outcomes.insert(arguments, Outcome::of(arguments));
    }
    sh("nsswarm disable; rm -r /run/nsswarm /var/lib/nsswarm /srv/keys");
    outcomes
}

/// Adds the path and the type of each value within `value` to `shape`, as in `.servers[].up: boolean`.
fn collect_shape(path: &str, value: &Value, shape: &mut BTreeSet<String>) {
    let kind = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(items) => {
            for item in items {
                collect_shape(&format!("{path}[]"), item, shape);
            }
            "list"
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                collect_shape(&format!("{path}.{name}"), field, shape);
            }
            "object"
        }
    };
    shape.insert(format!("{path}: {kind}"));
}

fn shape(json: &Value) -> BTreeSet<String> {
    let mut shape = BTreeSet::new();
    collect_shape("", json, &mut shape);
    shape
}

fn doctor_checks(json: &Value) -> BTreeSet<String> {
    let findings = json["findings"].as_array().unwrap();
    findings
        .iter()
        .map(|finding| finding["check"].to_string())
        .collect()
}

#[track_caller]
fn assert_none_lost(what: &str, old: &BTreeSet<String>, new: &BTreeSet<String>) {
    let lost: Vec<_> = old.difference(new).collect();
    assert!(lost.is_empty(), "`nsswarm {what}` has lost {lost:?}");
}

fn assert_same_json(arguments: &str, old: &Value, new: &Value) {
    assert_none_lost(arguments, &shape(old), &shape(new));
    if arguments.starts_with("doctor") {
        assert_none_lost(arguments, &doctor_checks(old), &doctor_checks(new));
    }
    if arguments.starts_with("status") {
        for (field, value) in old.as_object().unwrap() {
            if !CHANGING_FIELDS.contains(&field.as_str()) {
                assert_eq!(&new[field], value, "{field} of `nsswarm {arguments}`");
            }
        }
    }
}

#[test]
fn every_command_keeps_its_exit_code_its_effect_and_its_json_fields() {
    version::test(|| {
        let slapd = Slapd::start(&directory::ldif(&directory::site()));
        write("/srv/nslcd.conf", peers::nslcd_config(&slapd.uri()));
        write("/srv/yp.conf", "domain cluster server 127.0.0.1\n");
        nsswarm_lab::pam::stock_stacks(&[]);
        let old_outcomes = run_all(Version::Old, &slapd);
        let new_outcomes = run_all(Version::New, &slapd);

        for (arguments, old) in &old_outcomes {
            let new = &new_outcomes[arguments];
            let both = format!("`nsswarm {arguments}`:\n{:?}\n{:?}", old.done, new.done);
            assert_eq!(new.done.code(), old.done.code(), "{both}");
            assert_eq!(new.nsswitch, old.nsswitch, "{both}");
            if arguments.starts_with("export") {
                assert_eq!(new.done.stdout, old.done.stdout);
            }
            if arguments.contains("--json") {
                assert_same_json(arguments, &old.json(), &new.json());
            }
        }
    });
}

#[test]
fn the_commands_above_cover_the_old_manual() {
    let manual = fs::read_to_string(old_source("docs/commands.md")).unwrap();
    let tested = [WITH_A_DAEMON, WITH_NO_DAEMON, &[RUN]].concat();
    let usages: Vec<_> = manual
        .lines()
        .filter_map(|line| line.strip_prefix("`nsswarm "))
        .collect();
    assert_eq!(usages.len(), 12);
    for usage in usages {
        let mut words = usage.split([' ', '[', ']', '`']);
        let name = words.next().unwrap();
        let runs: Vec<_> = tested.iter().filter(|run| run.starts_with(name)).collect();
        assert!(!runs.is_empty(), "no test runs `nsswarm {name}`");
        for flag in words.filter(|word| word.starts_with("--")) {
            let is_tested = runs.iter().any(|run| run.contains(flag));
            assert!(is_tested, "no test runs `nsswarm {name} {flag}`");
        }
    }
}
