//! nsswarm against the alternatives, on real servers in the sandbox.

mod changes;
mod chart;
mod cpu;
mod freeipa;
mod frozen;
mod head_and_node;
mod idle;
mod load;
mod lookups;
mod markdown;
mod memory;
mod newcomer;
mod overlay;
mod package;
mod pair;
mod plan;
mod programs;
mod questions;
mod report;
mod searches;
mod stage;
mod targets;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use nsswarm_lab::{Site, Slapd, SlapdOptions, Ypserv, product, sandbox};

use self::changes::{Changes, Variant};
use self::head_and_node::HeadAndNode;
use self::load::{Loads, SCALE};
use self::lookups::Lookups;
use self::pair::Delivery;
use self::plan::{Contender, Scenario};
use self::programs::{Programs, crowded_site};
use self::questions::Questions;
use self::report::{Measure, Report, Setting};
use self::stage::{Directory, Servers, Stage};
use crate::machine::Machine;
use crate::output::{self, Progress};

const PEER_PACKAGES: [&str; 6] = [
    "libnss-cache",
    "nscd",
    "nslcd",
    "slapd",
    "sssd-common",
    "ypserv",
];

#[derive(clap::Args)]
pub struct Options {
    /// What to measure [default: all]
    #[arg(value_name = "SCENARIO")]
    scenarios: Vec<Scenario>,
    /// Whom to measure, separated by commas [default: all]
    #[arg(long, value_name = "CONTENDER", value_delimiter = ',')]
    only: Vec<Contender>,
    /// Users in the directory, which has a tenth as many groups
    #[arg(long, value_name = "N", default_value_t = 50_000, value_parser = clap::value_parser!(u32).range(100..=500_000))]
    users: u32,
    /// Users, and groups, in the working set; at most half of the users
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    keys: u32,
    /// Turns that each side of a ratio gets
    #[arg(long, value_name = "N", default_value_t = 21, value_parser = clap::value_parser!(u32).range(1..=1000))]
    rounds: u32,
    /// The fewest new users in small groups that `head-and-node` makes at each size; a quarter as
    /// many join the group of everybody
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    changes: u32,
    /// Have `head-and-node` wait for the long poll, at over 2 s a change, and not prompt the node
    #[arg(long)]
    long_poll: bool,
    /// The file that `package` measures [default: the newest .deb in dist/]
    #[arg(long, value_name = "FILE")]
    deb: Option<PathBuf>,
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
    /// Also write results.md, results.json and lookups.svg into this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl Options {
    fn wants(&self, scenario: Scenario) -> bool {
        self.scenarios.is_empty() || self.scenarios.contains(&scenario)
    }

    fn has_chosen(&self, contender: Contender) -> bool {
        if self.only.is_empty() {
            return contender != Contender::OverlayFull || self.users >= overlay::FEWEST_USERS;
        }
        self.only.contains(&contender)
    }

    fn contenders(&self, scenarios: &[Scenario]) -> Vec<Contender> {
        let chosen = Contender::value_variants()
            .iter()
            .filter(|&&it| self.has_chosen(it));
        let takes_part = |&who: &Contender| {
            scenarios
                .iter()
                .any(|&it| self.wants(it) && it.includes(who))
        };
        chosen.copied().filter(takes_part).collect()
    }

    fn working_set(&self) -> usize {
        self.keys.min(self.users / 2) as usize
    }

    fn delivery(&self) -> Delivery {
        if self.long_poll {
            Delivery::LongPoll
        } else {
            Delivery::Prompted
        }
    }

    fn wants_loads(&self) -> bool {
        Scenario::value_variants()
            .iter()
            .any(|&scenario| scenario.is_ours_alone() && self.wants(scenario))
    }

    /// Finds what would spoil the run, before it starts.
    fn check(&self) -> Result<()> {
        let contenders = self.contenders(Scenario::value_variants());
        ensure!(
            !contenders.is_empty() || self.wants_loads() || self.wants(Scenario::Package),
            "nobody in --only takes part in these scenarios"
        );
        let has_new_keys = self.users as usize - self.working_set() > self.rounds as usize * 2;
        ensure!(
            has_new_keys || !self.wants(Scenario::NewKey),
            "too few new keys; raise --users or lower --rounds"
        );
        ensure!(
            nix::unistd::geteuid().is_root(),
            "`compare` runs real servers in private namespaces; run it as root"
        );
        let has_peers = sandbox::package_version("slapd").is_some();
        ensure!(
            has_peers,
            "the servers to compare with are missing; run scripts/setup in nsswarm's source tree"
        );
        if self.wants_loads() || contenders.iter().any(|contender| contender.is_ours()) {
            for (file, name) in [
                (product::built_program(), "PROGRAM"),
                (product::built_module(), "MODULE"),
            ] {
                let cure =
                    format!("run `make bench` in nsswarm's source tree, or set NSSWARM_{name}");
                ensure!(file.exists(), "{} is missing; {cure}", file.display());
            }
        }
        Ok(())
    }
}

pub fn run(options: &Options) -> Result<()> {
    if !sandbox::is_inside() {
        options.check()?;
        if let Some(out) = &options.out {
            fs::create_dir_all(out).with_context(|| format!("cannot create {}", out.display()))?;
        }
    }
    let out = options.out.as_deref();
    // The sandbox may hide the file, so it is measured first.
    let mut deb_mib = None;
    if options.wants(Scenario::Package) {
        deb_mib = Some(package::deb_mib(options.deb.as_deref())?);
    }
    let mut report = sandbox::main(out.as_slice(), || measure(options))?;
    if let Some(mib) = deb_mib {
        report.record(Measure::DebSize, mib);
    }
    let (tables, json) = (markdown::render(&report), format!("{:#}\n", report.json()));
    output::print(if options.json { &json } else { &tables })?;
    if let Some(out) = out {
        save(&out.join("results.md"), &tables)?;
        save(&out.join("results.json"), &json)?;
        chart::draw(&report)?.map_or(Ok(()), |svg| save(&out.join("lookups.svg"), &svg))?;
    }
    Ok(())
}

fn save(file: &Path, text: &str) -> Result<()> {
    fs::write(file, text).with_context(|| format!("cannot write {}", file.display()))
}

fn measure(options: &Options) -> Result<Report> {
    let progress = &Progress::new();
    progress.stage("starting the servers", 1);
    let (site, rounds) = (&Site::generate(options.users), options.rounds as usize);
    let has_nis = options.wants(Scenario::LoadNis)
        || options
            .contenders(Scenario::value_variants())
            .contains(&Contender::Nis);
    let servers = Servers {
        slapd: Slapd::start_with(
            &site.ldif(),
            SlapdOptions {
                logged: false,
                ..SlapdOptions::default()
            },
        ),
        ypserv: has_nis.then(|| Ypserv::start(site)),
    };
    let version = |package| {
        Some((
            package,
            upstream_version(&sandbox::package_version(package)?).to_owned(),
        ))
    };
    let mut report = Report::new(Setting {
        machine: Machine::this(),
        users: site.users.len(),
        groups: site.groups.len(),
        keys: options.working_set(),
        rounds,
        versions: PEER_PACKAGES.into_iter().filter_map(version).collect(),
    });
    side_by_side(options, site, &servers, progress, &mut report)?;
    crowded(options, progress, &mut report)?;

    let loads = Loads {
        site,
        rounds,
        progress,
    };
    if options.wants(Scenario::Load) {
        loads.ldap(&servers.slapd, &mut report)?;
    }
    if let Some(ypserv) = servers
        .ypserv
        .as_ref()
        .filter(|_| options.wants(Scenario::LoadNis))
    {
        loads.nis(ypserv, &mut report)?;
    }
    at_scale(options, &loads, &servers.slapd, &mut report)?;
    if options.wants(Scenario::HeadAndNode) {
        let pairs = HeadAndNode {
            site,
            changes: options.changes,
            delivery: options.delivery(),
            progress,
        };
        pairs.measure(&mut report)?;
    }

    // These come last, since they add to the directory.
    let changes = Changes {
        site,
        slapd: &servers.slapd,
        rounds,
        progress,
    };
    if options.wants(Scenario::Change) {
        changes.cost(Variant::Usual, &mut report)?;
        changes.cost(Variant::NscdRoute, &mut report)?;
    }
    if options.wants(Scenario::Burst) {
        changes.burst(&mut report)?;
    }
    Ok(report)
}

/// The scenarios with ten times the users.
fn at_scale(options: &Options, loads: &Loads, slapd: &Slapd, report: &mut Report) -> Result<()> {
    let needs_server = options.wants(Scenario::Scale) || options.wants(Scenario::ChangeScale);
    if !needs_server && !options.wants(Scenario::LoadFiles) {
        return Ok(());
    }
    loads.progress.stage("making ten times the users", 1);
    let large = &Site::generate(options.users * SCALE);
    if options.wants(Scenario::LoadFiles) {
        loads.files(large, report)?;
    }
    if !needs_server {
        return Ok(());
    }
    let settings = SlapdOptions {
        port: slapd.options.port + 1,
        ..slapd.options.clone()
    };
    let large_slapd = &Slapd::start_with(&large.ldif(), settings);
    if options.wants(Scenario::Scale) {
        loads.scale(slapd, large, large_slapd, report)?;
    }
    if options.wants(Scenario::ChangeScale) {
        let changes = Changes {
            site: large,
            slapd: large_slapd,
            rounds: loads.rounds,
            progress: loads.progress,
        };
        changes.cost(Variant::Large, report)?;
    }
    Ok(())
}

/// `id` on a directory of its own, with contenders of its own.
fn crowded(options: &Options, progress: &Progress, report: &mut Report) -> Result<()> {
    let contenders = options.contenders(&[Scenario::IdCrowded]);
    if contenders.is_empty() {
        return Ok(());
    }
    progress.stage("making large groups", 1);
    let site = &crowded_site(options.users);
    let source = site.write_files(sandbox::folder("crowded"));
    let stage = &Stage::set(&contenders, site, Directory::Files(&source))?;
    let programs = Programs {
        stage,
        site,
        rounds: options.rounds as usize,
        progress,
    };
    programs.measure(Scenario::IdCrowded, &contenders, report)
}

/// The scenarios for which all the contenders run at once.
fn side_by_side(
    options: &Options,
    site: &Site,
    servers: &Servers,
    progress: &Progress,
    report: &mut Report,
) -> Result<()> {
    let mut scenarios = Scenario::value_variants().to_vec();
    scenarios.retain(|&scenario| scenario != Scenario::IdCrowded);
    let stage = &Stage::set(
        &options.contenders(&scenarios),
        site,
        Directory::Ldap(&servers.slapd),
    )?;
    let programs = Programs {
        stage,
        site,
        rounds: options.rounds as usize,
        progress,
    };
    let questions = &Questions::new(site, options.working_set());
    let edited_questions = stage
        .edited_site()
        .map(|site| Questions::new(site, options.working_set()));
    let lookups = Lookups {
        stage,
        questions,
        edited_questions: edited_questions.as_ref(),
        rounds: options.rounds as usize,
        progress,
    };
    for scenario in scenarios {
        let contenders = options.contenders(&[scenario]);
        match scenario {
            _ if contenders.is_empty() => {}
            Scenario::Idle => {
                progress.stage("watching the daemons at rest", 1);
                idle::measure(stage, &contenders, report);
            }
            Scenario::Frozen => {
                progress.stage("asking with the servers frozen", 1);
                report.frozen = frozen::measure(stage, servers, questions, &contenders)?;
            }
            Scenario::Id | Scenario::Ls | Scenario::GetentGroup | Scenario::AllowGroups => {
                programs.measure(scenario, &contenders, report)?
            }
            _ => lookups.measure(scenario, &contenders, report)?,
        }
    }
    Ok(())
}

/// `2.5.13` of Debian's `2.5.13+dfsg-5`.
fn upstream_version(debian: &str) -> &str {
    debian
        .rsplit(':')
        .next()
        .and_then(|version| version.split(['+', '-']).next())
        .unwrap_or(debian)
}
