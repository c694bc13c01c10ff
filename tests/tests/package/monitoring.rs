//! The alert rules and the dashboard.

use std::fs;

use nsswarm_lab::{CommandExt, Process, command, sandbox, write};
use serde_json::Value;

use crate::artefacts::source;

const API: &str = "http://127.0.0.1:9090";

/// A real Prometheus that scrapes the default address each second.
pub struct Prometheus {
    _process: Process,
}

impl Prometheus {
    /// Each rule's `for` is cut to a second; `promtool` checks the real ones.
    pub fn start(rules: &str) -> Self {
        let home = sandbox::folder("prometheus");
        let hurried = rules.lines().map(|line| match line.split_once(" for: ") {
            Some((indent, _)) => format!("{indent} for: 1s\n"),
            None => format!("{line}\n"),
        });
        write(home.join("alerts.yml"), hurried.collect::<String>());
        write(
            home.join("config.yml"),
            "global: { scrape_interval: 1s, evaluation_interval: 1s }\n\
             rule_files: [alerts.yml]\n\
             scrape_configs: [{ job_name: nsswarm, static_configs: [{ targets: ['127.0.0.1:19276'] }] }]\n",
        );
        let mut server = command("prometheus");
        server.args(["--config.file=config.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:9090"]);
        let mut process = Process::spawn("prometheus", server.current_dir(home));
        process.until_ready(|| command("curl").args(["-sf", &format!("{API}/-/ready")]).finish().succeeded());
        Self { _process: process }
    }

    fn query(&self, query: &str) -> Vec<Value> {
        let mut curl = command("curl");
        curl.args(["-s", "--data-urlencode", &format!("query={query}"), &format!("{API}/api/v1/query")]);
        let answer: Value = serde_json::from_str(&curl.run()).unwrap();
        answer["data"]["result"].as_array().unwrap_or_else(|| panic!("{query}: {answer}")).clone()
    }

    pub fn has_data(&self, query: &str) -> bool {
        self.query(query).iter().any(|sample| sample["value"][1] != "NaN")
    }

    /// The names of the alerts that fire.
    pub fn firing(&self) -> Vec<String> {
        let alerts = self.query(r#"ALERTS{alertstate="firing"}"#);
        alerts.iter().map(|alert| alert["metric"]["alertname"].as_str().unwrap().to_owned()).collect()
    }
}

/// Each panel's queries, with the variables as Grafana fills them in for "All".
pub fn dashboard_queries(dashboard: &str) -> Vec<String> {
    let dashboard: Value = serde_json::from_str(dashboard).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let queries = targets.map(|target| target["expr"].as_str().unwrap());
    queries
        .map(|query| query.replace("$job", ".*").replace("$instance", ".*").replace("$__rate_interval", "5m"))
        .collect()
}

/// The metrics that a text names.
pub fn metric_names(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|letter: char| !letter.is_ascii_lowercase() && letter != '_');
    words.filter(|word| word.starts_with("nsswarm_") && !word.ends_with('_'))
}

#[test]
fn each_alert_rule_passes_its_promtool_cases() {
    sandbox::test(|| {
        let (rules, cases) =
            (source("packaging/monitoring/alerts.yml"), source("packaging/monitoring/alerts-test.yml"));
        command("promtool").args(["test", "rules"]).arg(&cases).run();

        let [rules, cases, manual] =
            [rules, cases, source("docs/metrics.md")].map(|path| fs::read_to_string(path).unwrap());
        for (_, alert) in rules.lines().filter_map(|line| line.split_once("- alert: ")) {
            assert!(cases.contains(alert), "{alert} has no case in which it fires");
            assert!(manual.contains(alert), "{alert} is not in docs/metrics.md");
        }
    });
}

#[test]
fn metrics_follow_the_conventions_and_match_the_manual_and_the_rules() {
    sandbox::test(|| {
        let site = nsswarm_lab::Site::generate(10);
        let daemon = nsswarm_lab::Daemon::start(&(site.write_files("/srv/accounts") + "[serve]\nnscd = true\n"));
        nsswarm_lab::until("the nscd route has begun", || daemon.metric("nsswarm_nscd_requests_total").is_some());
        let page = daemon.metrics();
        command("promtool").args(["check", "metrics"]).run_with(&page);

        let served: Vec<_> = page.lines().filter(|line| line.starts_with("# TYPE ")).flat_map(metric_names).collect();
        let [manual, rules] = ["docs/metrics.md", "packaging/monitoring/alerts.yml"]
            .map(|path| fs::read_to_string(source(path)).unwrap());
        for name in metric_names(&manual).chain(metric_names(&rules)) {
            assert!(served.contains(&name), "the daemon does not serve {name}");
        }
        for name in served {
            assert!(metric_names(&manual).any(|told| told == name), "{name} is not in docs/metrics.md");
        }
    });
}
