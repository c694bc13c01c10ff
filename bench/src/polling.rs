//! What one node that polls costs its directory, in the CPU time of the server.
//!
//! The node is the daemon's own source code with no daemon around it, so that each request can be
//! measured by itself.

use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use nix::time::ClockId;
use nix::unistd::Pid;
use nsswarm_core::config::Config;
use nsswarm_core::entries::ServerId;
use nsswarm_core::{Coverage, Fetched, Update};
use nsswarm_lab::sandbox;
use nsswarm_source::{Known, Server};
use serde::Serialize;
use tokio::runtime::{Builder, Runtime};

use crate::live::directories::{Directory, Kind};
use crate::machine::Machine;
use crate::output::{self, Progress};
use crate::stats::median;

/// Lets a server finish its own work, and is longer than a node doubts that 389 has committed a
/// write.
const SETTLING: Duration = Duration::from_secs(6);
const RECENT_USERS: u32 = 20;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Setup {
    PlainSlapd,
    Slapd,
    #[value(name = "389")]
    Dirsrv,
    Samba,
}

#[derive(clap::Args)]
pub struct Options {
    /// Users in the directory, which has a tenth as many groups
    #[arg(long, value_name = "N", default_value_t = 50_000, value_parser = clap::value_parser!(u32).range(2000..=500_000))]
    users: u32,
    /// How often each figure is taken
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=10))]
    rounds: u32,
    /// The directories to measure
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        default_value = "plain-slapd,slapd,389,samba"
    )]
    only: Vec<Setup>,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    format_version: u32,
    machine: Machine,
    users: u32,
    servers: Vec<Costs>,
}

/// The server's CPU time for each kind of request, in milliseconds.
#[derive(Default, Serialize)]
struct Costs {
    server: &'static str,
    quiet_check: Vec<f64>,
    check_with_listing: Vec<f64>,
    check_between_listings: Vec<f64>,
    full_fetch: Vec<f64>,
}

pub fn run(options: &Options) -> Result<()> {
    if !sandbox::is_inside() {
        ensure!(
            nix::unistd::geteuid().is_root() && sandbox::package_version("slapd").is_some(),
            "`polling` runs real servers in private namespaces; run scripts/setup in nsswarm's source tree, and both as root"
        );
    }
    let report = sandbox::main(&[], || -> Result<Report> {
        let progress = Progress::new();
        let mut servers = Vec::new();
        for &setup in &options.only {
            servers.push(measure(setup, options, &progress)?);
        }
        Ok(Report {
            format_version: 1,
            machine: Machine::this(),
            users: options.users,
            servers,
        })
    })?;
    let text = if options.json {
        serde_json::to_string_pretty(&report)?
    } else {
        report.table()
    };
    Ok(output::print(&text)?)
}

fn measure(setup: Setup, options: &Options, progress: &Progress) -> Result<Costs> {
    let users = options.users;
    progress.stage("loading a directory", 1);
    let (server, mut directory) = match setup {
        Setup::PlainSlapd => ("slapd", Directory::start_plain_slapd(users)),
        Setup::Slapd => ("slapd with syncprov", Directory::start(Kind::Slapd, users)),
        Setup::Dirsrv => ("389", Directory::start(Kind::Dirsrv, users)),
        Setup::Samba => ("Samba", Directory::start(Kind::Samba, users)),
    };
    let mut costs = Costs {
        server,
        ..Costs::default()
    };
    progress.stage(&format!("measuring {server}"), options.rounds as usize);
    sleep(SETTLING);
    for _ in 0..options.rounds {
        let mut node = Node::new(&directory)?;
        costs.full_fetch.push(node.sync(true)?.0);

        // A node's first listing waits for nothing.
        directory.delete();
        let (cost, fetched) = node.sync(false)?;
        let is_found = fetched.coverage == Coverage::Complete && fetched.deleted.len() == 1;
        ensure!(is_found, "the listing has missed the deletion");
        costs.check_with_listing.push(cost);

        // The entries of the last edits are read twice, and 389 needs one more listing.
        for _ in 0..2 {
            sleep(SETTLING);
            node.restart()?;
            node.sync(false)?;
        }
        let (cost, fetched) = node.sync(false)?;
        ensure!(fetched.entries.is_empty(), "the directory is not quiet");
        costs.quiet_check.push(cost);

        // After the restart, this uses up the first listing if the settling has not.
        directory.edit();
        node.sync(false)?;
        directory.delete();
        let names = (0..RECENT_USERS).map(|_| format!("u{:06}", fastrand::u32(..users)));
        node.known.recent_users = names.map(Vec::from).collect();
        let (cost, fetched) = node.sync(false)?;
        ensure!(
            fetched.coverage == Coverage::Partial,
            "the node does not pace its listings; raise --users"
        );
        costs.check_between_listings.push(cost);
        progress.step();
    }
    Ok(costs)
}

struct Node {
    config: Config,
    server: Arc<dyn Server>,
    known: Known,
    runtime: Runtime,
    server_clock: ClockId,
}

impl Node {
    /// Its interval is so short that it paces the listings of any directory that can be measured.
    fn new(directory: &Directory) -> Result<Self> {
        let config = directory.source() + "[refresh]\ninterval = '1s'\n";
        let config = Config::parse(&config).map_err(|error| anyhow!("{error}"))?;
        let pid = Pid::from_raw(directory.pid().cast_signed());
        Ok(Self {
            server: nsswarm_source::open(&config.sources[0], &config)?.remove(0),
            config,
            known: Known::default(),
            runtime: Builder::new_current_thread().enable_all().build()?,
            server_clock: ClockId::pid_cpu_clock_id(pid)?,
        })
    }

    /// Keeps the data, and forgets when the last listing was made.
    fn restart(&mut self) -> Result<()> {
        self.server = nsswarm_source::open(&self.config.sources[0], &self.config)?.remove(0);
        Ok(())
    }

    /// Makes one request and keeps its result. Returns that with the server's milliseconds.
    fn sync(&mut self, is_full: bool) -> Result<(f64, Fetched)> {
        let request = if is_full {
            self.server.full_sync(&self.known, false)
        } else {
            self.server.incremental_sync(&self.known)
        };
        let before = Duration::from(self.server_clock.now()?);
        let update = self.runtime.block_on(request);
        // The server still has to close the connection.
        sleep(Duration::from_millis(50));
        let cost = Duration::from(self.server_clock.now()?) - before;

        let fetched = match update.map_err(|failure| anyhow!("{failure}"))? {
            Update::None => Fetched::default(),
            Update::Some(fetched) => fetched,
            Update::Full(fetched) => {
                ensure!(is_full, "a check has turned into a full fetch");
                fetched
            }
        };
        let replaced = fetched.entries.packed().map(|entry| entry.key());
        let gone = replaced.chain(fetched.deleted.iter().map(Vec::as_slice));
        self.known.entries.remove(&gone.collect());
        let server = Some(ServerId::of(&fetched.server));
        let entries = fetched.entries.clone().completed(&fetched.hashes, server);
        self.known.entries.extend(&entries);
        if let Some(sync_cookie) = &fetched.sync_cookie {
            self.known.sync_cookie.clone_from(sync_cookie);
        }
        Ok((cost.as_secs_f64() * 1000.0, fetched))
    }
}

impl Report {
    fn table(&self) -> String {
        let header = [
            "server",
            "quiet check",
            "check with a listing",
            "check between listings",
            "full fetch",
        ];
        let row = |costs: &Costs| {
            let mut row = vec![costs.server.to_owned()];
            for times in [
                &costs.quiet_check,
                &costs.check_with_listing,
                &costs.check_between_listings,
                &costs.full_fetch,
            ] {
                row.push(output::figure(median(times)));
            }
            row
        };
        let table = output::table(&header, 1, self.servers.iter().map(row));
        let (users, machine) = (output::count(self.users.into()), &self.machine);
        format!("The server's CPU time in ms, at {users} users, on {machine}\n\n{table}")
    }
}
