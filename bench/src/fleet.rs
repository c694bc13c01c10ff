//! A fleet boots at once: from a head's bundle behind nginx, and straight from slapd.

mod clients;
mod report;

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nsswarm::bundle::keys::TrustedKeys;
use nsswarm::bundle::manifest::Manifest;
use nsswarm_lab::nginx::Nginx;
use nsswarm_lab::{Daemon, Host, Process, Site, Slapd, product, sandbox, until_within};

use self::clients::{Clients, Wanted};
use self::report::{Boot, Poll, Report};
use crate::machine::Machine;
use crate::output::{self, Progress};

const FOLDER: &str = "/srv/www";
const KEY: &str = "/srv/fleet.key";
const PATIENCE: Duration = Duration::from_mins(10);

#[derive(clap::Args)]
pub struct Options {
    /// Users in the directory, which has a tenth as many groups
    #[arg(long, value_name = "N", default_value_t = 50_000, value_parser = clap::value_parser!(u32).range(100..=500_000))]
    users: u32,
    /// Nodes that fetch the bundle; each may hold a copy of it in memory
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=5000))]
    nodes: u32,
    /// Nodes that fetch from the directory themselves
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=500))]
    direct: u32,
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
}

pub fn run(options: &Options) -> Result<()> {
    if !sandbox::is_inside() {
        ensure!(
            nix::unistd::geteuid().is_root(),
            "`fleet` runs real servers in private namespaces; run it as root"
        );
        let has_servers = sandbox::package_version("slapd").is_some();
        ensure!(
            has_servers,
            "slapd and nginx are missing; run scripts/setup in nsswarm's source tree"
        );
        let program = product::built_program();
        let cure = "run `make bench` in the source tree, or set NSSWARM_PROGRAM";
        ensure!(program.exists(), "{} is missing; {cure}", program.display());
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let needed = 3 * u64::from(options.nodes) + 1000;
        ensure!(
            most >= needed,
            "{needed} open files are needed; raise `ulimit -Hn`, or lower --nodes"
        );
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    }
    let report = sandbox::main(&[], || measure(options))?;
    Ok(output::print(&if options.json {
        serde_json::to_string_pretty(&report)?
    } else {
        report.tables()
    })?)
}

fn measure(options: &Options) -> Result<Report> {
    let progress = &Progress::new();
    progress.stage("starting the servers", 1);
    let site = Site::generate(options.users);
    let (slapd, nginx) = (Slapd::start(&site.ldif()), Nginx::start(8080, FOLDER));
    let keygen = Host::local().nsswarm(&["keygen", "--out", KEY]);
    ensure!(
        keygen.succeeded(),
        "nsswarm keygen failed: {}",
        keygen.stderr
    );

    progress.stage("the head fetches and publishes", 1);
    let mut started = None;
    let head_boot = boot(1, &slapd, &slapd, || {
        let publish = format!("[publish]\ndirectory = {FOLDER:?}\nsigning_key_file = {KEY:?}\n");
        let refresh = "[refresh]\ninterval = \"24h\"\nfull_interval = \"24h\"\n";
        started = Some(Daemon::spawn(&(slapd.source() + refresh + &publish)));
        until_within(PATIENCE, "the head has published", || manifest().is_some());
        Ok(0)
    })?;
    let (head, first) = started
        .zip(manifest())
        .context("the head has not published")?;
    let payload = first.payload()?;

    let source = format!(
        "[source]\nkind = \"bundle\"\nurls = [{:?}]\npublic_key_files = [\"{KEY}.pub\"]\n",
        nginx.url()
    );
    let mut nodes = Clients::new(&source, options.nodes)?;
    progress.stage("nodes boot from the bundle", options.nodes as usize);
    let wanted = Wanted::Snapshot {
        id: payload.id.into(),
    };
    let bundle_boot = boot(options.nodes, &slapd, &nginx, || {
        nodes.boot(wanted, progress)
    })?;

    progress.stage("idle polls", 1);
    head.refresh();
    until_within(PATIENCE, "the head has renewed the manifest", || {
        manifest().is_some_and(|now| now != first)
    });
    // A node trusts a validator only once the manifest is this old.
    std::thread::sleep(Duration::from_millis(2100));
    let renewed_poll = poll(&nginx, &nodes, 200)?;
    let unchanged_poll = poll(&nginx, &nodes, 304)?;
    let reconnected_poll = poll(&nginx, &nodes.reconnected(&source)?, 200)?;
    drop(head);

    let mut direct = Clients::new(&slapd.source(), options.direct)?;
    progress.stage("nodes boot from the directory", options.direct as usize);
    let wanted = Wanted::Entries(site.users.len() + site.groups.len());
    let direct_boot = boot(options.direct, &slapd, &slapd, || {
        direct.boot(wanted, progress)
    })?;

    Ok(Report {
        format_version: 1,
        machine: Machine::this(),
        users: site.users.len(),
        groups: site.groups.len(),
        snapshot_bytes: payload.size,
        bundle_bytes: payload.whole.size + fs::metadata(format!("{FOLDER}/manifest"))?.len(),
        head_boot,
        bundle_boot,
        direct_boot,
        renewed_poll,
        unchanged_poll,
        reconnected_poll,
    })
}

fn manifest() -> Option<Manifest> {
    let text = fs::read(format!("{FOLDER}/manifest")).ok()?;
    let keys = TrustedKeys::load(&[format!("{KEY}.pub").into()]).ok()?;
    Manifest::verify(&text, &keys).ok()
}

/// Measures `action`, which boots `nodes` from `server` and returns how many of their attempts
/// failed.
fn boot(
    nodes: u32,
    slapd: &Slapd,
    server: &Process,
    action: impl FnOnce() -> Result<u64>,
) -> Result<Boot> {
    let (searches, entries) = (slapd.searches().len(), slapd.entries_sent());
    let (bytes, cpu, start) = (network_bytes()?, cpu_seconds(server)?, Instant::now());
    let failed_attempts = action()?;
    Ok(Boot {
        nodes,
        seconds: start.elapsed().as_secs_f64(),
        network_bytes_per_node: (network_bytes()? - bytes) / u64::from(nodes),
        server_cpu_seconds: cpu_seconds(server)? - cpu,
        directory_requests: slapd.searches().len() - searches,
        directory_entries: slapd.entries_sent() - entries,
        failed_attempts,
    })
}

/// Has every node check once, and demands `status` of each answer.
fn poll(nginx: &Nginx, nodes: &Clients, status: u16) -> Result<Poll> {
    let (logged, bytes) = (nginx.requests().len(), network_bytes()?);
    nodes.check()?;
    until_within(PATIENCE, "nginx has logged each poll", || {
        nginx.requests().len() >= logged + nodes.count()
    });
    // The last acknowledgements are delayed.
    std::thread::sleep(Duration::from_millis(300));
    let requests = nginx.requests().split_off(logged);
    let as_expected =
        requests.len() == nodes.count() && requests.iter().all(|request| request.status == status);
    ensure!(
        as_expected,
        "each node's poll should have been one request, answered {status}"
    );
    let http_bytes: u64 = requests
        .iter()
        .map(|request| request.bytes_in + request.bytes_out)
        .sum();
    let count = nodes.count() as u64;
    Ok(Poll {
        http_bytes: http_bytes / count,
        network_bytes: (network_bytes()? - bytes) / count,
    })
}

/// All that has crossed the sandbox's loopback interface, in both directions and with TCP/IP
/// headers.
fn network_bytes() -> Result<u64> {
    let table = fs::read_to_string("/proc/net/dev")?;
    let counters = table
        .lines()
        .find_map(|line| line.trim_start().strip_prefix("lo:"));
    counters
        .and_then(|counters| counters.split_whitespace().next()?.parse().ok())
        .context("no loopback interface")
}

fn cpu_seconds(process: &Process) -> Result<f64> {
    const TICKS_PER_SECOND: f64 = 100.0;
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.pid()))?;
    let user_and_system = stat
        .rsplit(')')
        .next()
        .unwrap_or_default()
        .split_whitespace()
        .skip(11)
        .take(2);
    Ok(user_and_system
        .map(str::parse::<f64>)
        .sum::<Result<f64, _>>()?
        / TICKS_PER_SECOND)
}
