//! Lists what scripts rely on in the installed program: exit codes, JSON fields and metrics.

use std::collections::BTreeSet;

use nsswarm_lab::release::replay::{self, Outputs};
use nsswarm_lab::release::{self, V0_2};
use nsswarm_lab::{Daemon, Host, Slapd, getent, pam, peers, sh, until, write};
use serde_json::Value;

use crate::directory;

/// Run in this order on a head that has a history. `OLDEST` stands for the id of its first edition.
const ON_A_HEAD: &[&str] = &[
    "wait --timeout never",
    "wait --timeout 30s --user ana --max-age 1h --interface lo",
    "wait --timeout 100ms --user stranger",
    "refresh",
    "refresh --force",
    "refresh --user ana",
    "refresh --user stranger",
    "reload",
    "status",
    "status --json",
    "explain ana",
    "explain ana --json",
    "explain hpc --group --json",
    "explain toor --json",
    "changes",
    "changes --since 1h --json",
    "changes --user ana --json",
    "history",
    "history --json",
    "block bob",
    "block bob",
    "block stranger",
    "pin OLDEST",
    "pin OLDEST",
    "pin ffffffffffff",
    "status --json",
    "unpin",
    "unpin",
    "unblock bob",
    "unblock bob",
    "check",
    "--config /srv/missing.toml check",
    "check --no-such-flag",
    "check --root /srv/missing",
    "init --from /srv/nslcd.conf",
    "init --from /srv/nslcd.conf --automount --force --config /srv/imported.toml",
    "check --config /srv/imported.toml",
    "init --from /srv/yp.conf --domain cluster --dry-run",
    "verify --against warm --rate 0 --sample 5",
    "verify --against files --json",
    "doctor",
    "enable --dry-run",
    "enable --keep-fallback --no-pam",
    "disable --dry-run",
    "disable",
    "enable",
    "enable",
    "doctor --user ana --timeout 60s --json",
    "export passwd",
    "export group",
    "ssh-keys ana",
    "ssh-keys stranger",
    "keygen --out /srv/new/fleet.key",
    "keygen --out /srv/new/fleet.key",
    "seed --out /srv/new/seed",
    "seed --out /srv/new/other-seed --key /srv/new/fleet.key",
];

/// Run in this order once the daemon has stopped.
const WITH_NO_DAEMON: &[&str] = &[
    "status --json",
    "refresh",
    "reload",
    "ssh-keys ana",
    "disable",
    "enable",
    "enable --force",
];

fn list(name: &str, lines: impl IntoIterator<Item = String>) -> (String, String) {
    let text = lines.into_iter().map(|line| line + "\n").collect();
    (format!("interface/{name}"), text)
}

/// Adds the path and the type of each value within `value` to `fields`, as in
/// `status .servers[].up: boolean`.
fn collect_fields(path: &str, value: &Value, fields: &mut BTreeSet<String>) {
    fields.insert(path.to_owned());
    let kind = match value {
        Value::Null => return,
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(items) => {
            for item in items {
                collect_fields(&format!("{path}[]"), item, fields);
            }
            "list"
        }
        Value::Object(members) => {
            for (name, member) in members {
                collect_fields(&format!("{path}.{name}"), member, fields);
            }
            "object"
        }
    };
    fields.insert(format!("{path}: {kind}"));
}

#[derive(Default)]
struct Runs {
    outcomes: Vec<String>,
    fields: BTreeSet<String>,
    /// What stands for `OLDEST`.
    oldest: String,
}

impl Runs {
    fn run(&mut self, arguments: &str) {
        let filled = arguments.replace("OLDEST", &self.oldest);
        let words: Vec<_> = filled.split(' ').collect();
        let done = Host::local().nsswarm(&words);
        let number = self.outcomes.len() + 1;
        let mut outcome = format!("{number}. {arguments}: exits {}", done.code());
        if done.text().contains("Nothing to change") {
            outcome += ", with nothing to change";
        }
        if matches!(words[0], "enable" | "disable") {
            outcome += &sh(
                "printf ', and leaves '; grep -E '^(passwd|group):' /etc/nsswitch.conf | xargs",
            );
        }
        self.outcomes.push(outcome);

        if words.contains(&"--json") {
            let json: Value = serde_json::from_str(&done.stdout).unwrap();
            collect_fields(words[0], &json, &mut self.fields);
            for finding in json["findings"].as_array().into_iter().flatten() {
                self.fields
                    .insert(format!("doctor checks {}", finding["check"]));
            }
        }
    }
}

fn start_head(more_settings: &str) -> (Slapd, Daemon) {
    let slapd = directory::start_slapd();
    V0_2.install_keys(&Host::local());
    let config = V0_2.read("head/config.toml");
    let config = config.replace("listen = \"off\"", "") + more_settings;
    let head = release::start(&Host::local(), &config);
    head.refresh();
    (slapd, head)
}

/// The exit code and the effect of each command, and the fields of whatever it prints as JSON.
pub fn runs() -> Outputs {
    let host = Host::local();
    let (mut slapd, mut head) = start_head("");
    let history = host.nsswarm_json("history --json");
    let mut runs = Runs {
        oldest: history[0]["id"].as_str().unwrap().to_owned(),
        ..Runs::default()
    };
    directory::replace_fay_by_gus(&slapd);
    directory::break_anas_shell(&slapd);
    head.refresh();
    write("/srv/nslcd.conf", peers::nslcd_config(&slapd.uri()));
    write("/srv/yp.conf", "domain cluster server 127.0.0.1\n");
    pam::stock_stacks(&[]);
    host.nsswitch("files ldap");

    for arguments in ON_A_HEAD {
        runs.run(arguments);
    }
    directory::shrink(&slapd);
    runs.run("refresh");
    runs.run("status --json");
    slapd.kill();
    assert!(head.terminate().success());
    for arguments in WITH_NO_DAEMON {
        runs.run(arguments);
    }
    host.nsswarm_exits("disable", 0);
    release::wipe(head);

    V0_2.publish(&host, "3-pin");
    // The sample was signed on the day that it was recorded.
    let config = V0_2.read("node/config.toml");
    let config = config.replace("[refresh]", "[refresh]\nstale_after = \"100y\"");
    let node = release::start(&host, &config);
    runs.run("status --json");
    runs.run("explain bob --json");
    release::wipe(node);
    vec![
        list("exit-codes", runs.outcomes),
        list("json-fields", runs.fields),
    ]
}

/// Adds each metric's type, and each series, to `lines`.
fn collect_series(page: &str, lines: &mut BTreeSet<String>) {
    for line in page.lines() {
        if line.starts_with("# TYPE ") {
            lines.insert(line.to_owned());
        } else if line.starts_with("nsswarm_build_info{version=") {
            lines.insert("nsswarm_build_info{version}".to_owned());
        } else if line.starts_with("nsswarm_") && !line.contains("_bucket{") {
            let (series, _) = line.rsplit_once(' ').unwrap();
            lines.insert(series.to_owned());
        }
    }
}

/// The metrics of a head after a fetch, misses, an enumeration and a trip of the guard, and those
/// of a bundle node.
pub fn metrics() -> Outputs {
    let mut lines = BTreeSet::new();
    let (slapd, head) = start_head("[serve]\nmapped = false\nnscd = true\n");
    directory::add_hugo(&slapd);
    until("hugo is found", || getent("passwd", "hugo").is_some());
    until("nscd's socket is asked", || {
        assert_eq!(getent("passwd", "stranger"), None);
        head.metric("nsswarm_nscd_requests_total") > Some(0.0)
    });
    replay::lookups(&head.host);
    directory::shrink(&slapd);
    head.host.nsswarm_exits("refresh", 1);
    until("the metrics show the guard", || {
        head.metric("nsswarm_guard_holding") == Some(1.0)
    });
    collect_series(&head.metrics(), &mut lines);
    release::wipe(head);

    let config = V0_2
        .read("node/config.toml")
        .replace("listen = \"off\"", "");
    let node = release::start(&Host::local(), &config);
    node.refresh();
    collect_series(&node.metrics(), &mut lines);
    release::wipe(node);
    vec![list("metrics", lines)]
}
