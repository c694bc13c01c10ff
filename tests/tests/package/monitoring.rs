//! The alert rules and the dashboard.

use std::fs;

use nsswarm_lab::{
    CommandExt, Daemon, Host, Process, Site, command, nsswitch, sandbox, sh, until, write,
};
use serde_json::Value;

use crate::artefacts::source;

const API: &str = "http://127.0.0.1:9090";

/// A real Prometheus that scrapes each second.
pub struct Prometheus {
    _process: Process,
}

impl Prometheus {
    /// It scrapes the default address. Each rule's `for` is cut to a second; `promtool` checks the
    /// real ones.
    pub fn start(rules: &str) -> Self {
        Self::start_for(rules, &["127.0.0.1:19276"])
    }

    fn start_for(rules: &str, targets: &[&str]) -> Self {
        let home = sandbox::folder("prometheus");
        let hurried = rules.lines().map(|line| match line.split_once(" for: ") {
            Some((indent, _)) => format!("{indent} for: 1s\n"),
            None => format!("{line}\n"),
        });
        write(home.join("alerts.yml"), hurried.collect::<String>());
        write(
            home.join("config.yml"),
            format!(
                "global: {{ scrape_interval: 1s, evaluation_interval: 1s }}\n\
                 rule_files: [alerts.yml]\n\
                 scrape_configs: [{{ job_name: nsswarm, static_configs: [{{ targets: {targets:?} }}] }}]\n"
            ),
        );
        let mut server = command("prometheus");
        server.args([
            "--config.file=config.yml",
            "--storage.tsdb.path=data",
            "--web.listen-address=127.0.0.1:9090",
        ]);
        let mut process = Process::spawn("prometheus", server.current_dir(home));
        process.until_ready(|| {
            command("curl")
                .args(["-sf", &format!("{API}/-/ready")])
                .finish()
                .succeeded()
        });
        Self { _process: process }
    }

    fn query(&self, query: &str) -> Vec<Value> {
        let mut curl = command("curl");
        curl.args([
            "-s",
            "--data-urlencode",
            &format!("query={query}"),
            &format!("{API}/api/v1/query"),
        ]);
        let answer: Value = serde_json::from_str(&curl.run()).unwrap();
        answer["data"]["result"]
            .as_array()
            .unwrap_or_else(|| panic!("{query}: {answer}"))
            .clone()
    }

    pub fn has_data(&self, query: &str) -> bool {
        self.query(query)
            .iter()
            .any(|sample| sample["value"][1] != "NaN")
    }

    /// The instances in the answer to a query.
    fn instances(&self, query: &str) -> Vec<String> {
        let samples = self.query(query);
        let instance = |sample: &Value| sample["metric"]["instance"].as_str().unwrap().to_owned();
        samples.iter().map(instance).collect()
    }

    /// The names of the alerts that fire.
    pub fn firing(&self) -> Vec<String> {
        let alerts = self.query(r#"ALERTS{alertstate="firing"}"#);
        alerts
            .iter()
            .map(|alert| alert["metric"]["alertname"].as_str().unwrap().to_owned())
            .collect()
    }
}

/// The panel that is empty while all is well.
const TABLE: &str = "Nodes that lag or differ";
/// The panel that is empty without bundle nodes.
const BUNDLE_LAG: &str = "Bundle lag";

/// The queries of the panels that have data on any healthy node.
pub fn dashboard_queries(dashboard: &str) -> Vec<String> {
    panel_queries(dashboard, |title| title != TABLE && title != BUNDLE_LAG)
}

/// The queries of the panels whose title is wanted, with the variables as Grafana fills them in for
/// "All".
fn panel_queries(dashboard: &str, is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
    let dashboard: Value = serde_json::from_str(dashboard).unwrap();
    let mut queries = Vec::new();
    for panel in dashboard["panels"].as_array().unwrap() {
        if !is_wanted(panel["title"].as_str().unwrap()) {
            continue;
        }
        for target in panel["targets"].as_array().unwrap() {
            let query = target["expr"].as_str().unwrap();
            let query = query.replace("$job", ".*").replace("$instance", ".*");
            queries.push(query.replace("$__rate_interval", "5m"));
        }
    }
    queries
}

/// The metrics that a text names.
pub fn metric_names(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|letter: char| !letter.is_ascii_lowercase() && letter != '_');
    words.filter(|word| word.starts_with("nsswarm_") && !word.ends_with('_'))
}

#[test]
fn each_alert_rule_passes_its_promtool_cases() {
    sandbox::test(|| {
        let rules = source("packaging/monitoring/alerts.yml");
        let cases = source("packaging/monitoring/alerts-test.yml");
        command("promtool")
            .args(["test", "rules"])
            .arg(&cases)
            .run();

        let [rules, cases, manual] =
            [rules, cases, source("docs/alerts.md")].map(|path| fs::read_to_string(path).unwrap());
        for (_, alert) in rules
            .lines()
            .filter_map(|line| line.split_once("- alert: "))
        {
            assert!(
                cases.contains(alert),
                "{alert} has no case in which it fires"
            );
            assert!(manual.contains(alert), "{alert} is not in docs/alerts.md");
        }
    });
}

#[test]
fn metrics_follow_the_conventions_and_match_the_manual_and_the_rules() {
    sandbox::test(|| {
        let site = nsswarm_lab::Site::generate(10);
        nsswarm_lab::sh("nsswarm keygen --out /srv/fleet.key");
        let settings = "[serve]\nnscd = true\n[publish]\ndirectory = '/srv/bundle'\nsigning_key_file = '/srv/fleet.key'\n";
        let daemon = Daemon::start(&(site.write_files("/srv/accounts") + settings));
        let _node = start_node("node", "/srv/bundle", "127.0.0.1:9901");
        nsswarm_lab::until("the nscd route has begun", || {
            daemon.metric("nsswarm_nscd_requests_total").is_some()
        });
        let pages = [daemon.metrics(), nsswarm_lab::daemon::scrape(9901)];
        for page in &pages {
            command("promtool")
                .args(["check", "metrics"])
                .run_with(page);
        }

        let served: Vec<_> = pages
            .iter()
            .flat_map(|page| page.lines())
            .filter(|line| line.starts_with("# TYPE "))
            .flat_map(metric_names)
            .collect();
        let [manual, rules] = ["docs/metrics.md", "packaging/monitoring/alerts.yml"]
            .map(|path| fs::read_to_string(source(path)).unwrap());
        for name in metric_names(&manual).chain(metric_names(&rules)) {
            assert!(served.contains(&name), "the daemon does not serve {name}");
        }
        for name in served {
            assert!(
                metric_names(&manual).any(|told| told == name),
                "{name} is not in docs/metrics.md"
            );
        }
    });
}

/// A bundle node that reads `folder`, and serves its metrics at `address`.
fn start_node(name: &str, folder: &str, address: &str) -> Daemon {
    let host = Host::node(name);
    host.nsswitch("files warm");
    let config = format!(
        "[source]\nkind = 'bundle'\nurls = ['file://{folder}/']\npublic_key_files = ['/srv/fleet.key.pub']\n\
         [refresh]\ninterval = '500ms'\nstale_after = '15s'\n[metrics]\nlisten = '{address}'\n"
    );
    Daemon::start_on(&host, &config)
}

#[test]
fn the_dashboard_names_a_node_that_lags_and_a_dead_head_is_one_alert() {
    const HEAD: &str = "127.0.0.1:19276";
    const GOOD: &str = "127.0.0.1:19301";
    const STUCK: &str = "127.0.0.1:19302";
    sandbox::test(|| {
        // The limits on age are cut from minutes to seconds, and the sandbox's PAM stacks are not
        // under test.
        let read = |name: &str| {
            fs::read_to_string(source(&format!("packaging/monitoring/{name}"))).unwrap()
        };
        let rules = read("alerts.yml")
            .replace("> 300\n", "> 8\n")
            .replace("> 600\n", "> 8\n");
        let rules = rules.replace(
            "nsswarm_wiring_wrong ==",
            "nsswarm_wiring_wrong{file='nsswitch'} ==",
        );
        let dashboard = read("dashboard.json").replace("> 180", "> 8");
        let [behind, differs, down] = panel_queries(&dashboard, |title| title == TABLE)
            .try_into()
            .unwrap();
        let [bundle_lag] = panel_queries(&dashboard, |title| title == BUNDLE_LAG)
            .try_into()
            .unwrap();

        let mut site = Site::generate(20);
        sh("nsswarm keygen --out /srv/fleet.key; ln -s bundle /srv/mirror");
        nsswitch("files warm");
        let mut head = Daemon::start(&format!(
            "{}[refresh]\ninterval = '500ms'\n[publish]\ndirectory = '/srv/bundle'\nsigning_key_file = '/srv/fleet.key'\n",
            site.write_files("/srv/accounts")
        ));
        let _good = start_node("good", "/srv/bundle", GOOD);
        let _stuck = start_node("stuck", "/srv/mirror", STUCK);
        let prometheus = Prometheus::start_for(&rules, &[HEAD, GOOD, STUCK]);
        until("both nodes report their lag", || {
            prometheus.instances(&bundle_lag).len() == 2
        });

        sh("rm /srv/mirror");
        site.users[0].gecos = "Edited".into();
        site.write_files("/srv/accounts");
        until("the table and an alert name the node", || {
            prometheus.instances(&behind) == [STUCK]
                && prometheus.instances(&differs) == [STUCK]
                && prometheus.instances("ALERTS{alertname='NsswarmNodeLagging'}") == [STUCK]
        });
        sh("ln -s bundle /srv/mirror");
        until("the table is empty and no alert fires", || {
            let has_rows = [&behind, &differs, &down]
                .iter()
                .any(|query| prometheus.has_data(query));
            !has_rows && prometheus.firing().is_empty()
        });

        head.kill();
        let stale_nodes =
            "time() - nsswarm_last_success_timestamp_seconds > nsswarm_stale_after_seconds + 3";
        until("both nodes are past stale_after", || {
            prometheus.instances(stale_nodes).len() == 2
        });
        assert_eq!(prometheus.firing(), ["NsswarmHeadSilent"]);
        assert_eq!(prometheus.instances(&down), [HEAD]);
    });
}
