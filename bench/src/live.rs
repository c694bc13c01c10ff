//! How soon a change arrives: from each kind of directory to the head, and from there through nginx
//! to a fleet.
//!
//! Every daemon has the default intervals. A time runs from the moment when the tool that made the
//! change has ended.

mod crowd;
pub mod directories;
pub mod head;
mod nodes;
mod report;

use anyhow::{Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nsswarm_lab::nginx::{Nginx, PRINTED_FOLDER, PRINTED_LISTEN, Printed};
use nsswarm_lab::{product, sandbox};

use self::directories::{Directory, Kind};
use self::head::Head;
use self::report::Report;
use crate::machine::Machine;
use crate::output::{self, Progress};

const KEY: &str = "/srv/fleet.key";

#[derive(clap::Args)]
pub struct Options {
    /// Users in the directory, which has a tenth as many groups
    #[arg(long, value_name = "N", default_value_t = 50_000, value_parser = clap::value_parser!(u32).range(200..=500_000))]
    users: u32,
    /// Real node daemons behind nginx
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=100))]
    nodes: u32,
    /// Clients that only wait for the next manifest behind nginx
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..=25_000))]
    clients: u32,
    /// How often each figure is taken
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=10))]
    rounds: u32,
    /// The directories to measure; the fleet's figures come with slapd
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        default_value = "slapd,389,samba,nis"
    )]
    only: Vec<Kind>,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

pub fn run(options: &Options) -> Result<()> {
    if !sandbox::is_inside() {
        check_the_host(options)?;
    }
    let report = sandbox::main(&[], || measure(options))?;
    let text = if options.json {
        serde_json::to_string_pretty(&report)?
    } else {
        report.table()
    };
    Ok(output::print(&text)?)
}

fn check_the_host(options: &Options) -> Result<()> {
    ensure!(
        nix::unistd::geteuid().is_root(),
        "`live` runs real servers in private namespaces; run it as root"
    );
    ensure!(
        sandbox::package_version("slapd").is_some(),
        "the servers are missing; run scripts/setup in nsswarm's source tree"
    );
    for built in [product::built_program(), product::built_module()] {
        ensure!(
            built.exists(),
            "{} is missing; run `make bench` in the source tree, or set NSSWARM_PROGRAM and NSSWARM_MODULE",
            built.display()
        );
    }
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let needed = u64::from(options.clients) + 1000;
    ensure!(
        most >= needed,
        "{needed} open files are needed; raise `ulimit -Hn`, or lower --clients"
    );
    Ok(setrlimit(Resource::RLIMIT_NOFILE, most, most)?)
}

fn measure(options: &Options) -> Result<Report> {
    let progress = &Progress::new();
    nsswarm_lab::sh(&format!("nsswarm keygen --out {KEY}"));
    let mut report = Report {
        format_version: 1,
        machine: Machine::this(),
        to_the_head: Vec::new(),
        to_the_nodes: None,
        to_the_crowd: None,
    };
    // The servers share their ports, so each one ends before the next starts.
    for kind in Kind::ALL {
        if !options.only.contains(&kind) {
            continue;
        }
        progress.stage(&format!("starting {} and its head", kind.name()), 1);
        let mut head = start_head(kind, options)?;
        progress.stage("edits and deletions", options.rounds as usize);
        report
            .to_the_head
            .push(head.measure(options.rounds, progress)?);
        if kind == Kind::Slapd {
            let nginx = Nginx::as_printed(Printed::OnTheHead);
            progress.stage("through nginx to real nodes", options.rounds as usize);
            report.to_the_nodes = Some(nodes::measure(&mut head, &nginx, options, progress)?);
            progress.stage("through nginx to waiting clients", options.rounds as usize);
            report.to_the_crowd = Some(crowd::measure(&mut head, &nginx, options, progress)?);
        }
    }
    Ok(report)
}

fn start_head(kind: Kind, options: &Options) -> Result<Head> {
    let mut publish = format!("[publish]\nsigning_key_file = {KEY:?}\n");
    if kind == Kind::Slapd {
        publish += &format!("directory = {PRINTED_FOLDER:?}\nlisten = {PRINTED_LISTEN:?}\n");
    } else {
        publish += &format!("directory = \"/srv/{}\"\n", kind.name());
    }
    Head::start(Directory::start(kind, options.users), &publish)
}
