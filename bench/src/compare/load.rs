//! How long the daemon takes from its start until lookups are answered, against the directory's own
//! tools.

use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nsswarm_lab::daemon::{CONFIG, SNAPSHOT};
use nsswarm_lab::ypserv::DOMAIN;
use nsswarm_lab::{
    Daemon, Host, Site, Slapd, Ypserv, command, nsswitch, peers, product, sandbox, sh, write,
};

use super::questions::user_key;
use super::report::{Measure, Report};
use super::searches::Search;
use super::stage::{PATIENCE, config};
use crate::output::Progress;
use crate::probe;
use crate::probe::question::Call;
use crate::probe::timing::Once;

const MOST_ROUNDS: usize = 7;
const MOST_NIS_ROUNDS: usize = 3;
const MOST_SCALE_ROUNDS: usize = 5;
pub const SCALE: u32 = 10;

pub struct Loads<'a> {
    pub site: &'a Site,
    pub rounds: usize,
    pub progress: &'a Progress,
}

struct Start {
    ms: f64,
    peak_mib: f64,
}

impl Loads<'_> {
    pub fn ldap(&self, slapd: &Slapd, report: &mut Report) -> Result<()> {
        self.progress.stage("noting the searches of a load", 1);
        let searches = Search::all_of_a_load(self.site)?;
        self.each_round("start to ready, LDAP", MOST_ROUNDS, || {
            report.record(Measure::Ldapsearch, ldapsearch(slapd, &searches)?);
            report.record(
                Measure::LdapStart,
                start_empty(&slapd.source(), self.site)?.ms,
            );
            // With the server frozen, what is served can only have come from the disk.
            slapd.freeze();
            let restored = start(self.site);
            slapd.thaw();
            report.record(Measure::RestoredStart, restored?.0);
            Ok(())
        })
    }

    pub fn nis(&self, ypserv: &Ypserv, report: &mut Report) -> Result<()> {
        let _ypbind = peers::ypbind();
        self.each_round("start to ready, NIS", MOST_NIS_ROUNDS, || {
            let ypcat = |map| run_ms(command("ypcat").args(["-t", "-d", DOMAIN, map]));
            report.record(
                Measure::Ypcat,
                ypcat("passwd.byname")? + ypcat("group.byname")?,
            );
            report.record(
                Measure::NisStart,
                start_empty(&ypserv.source(), self.site)?.ms,
            );
            Ok(())
        })
    }

    pub fn scale(
        &self,
        slapd: &Slapd,
        large: &Site,
        large_slapd: &Slapd,
        report: &mut Report,
    ) -> Result<()> {
        self.each_round(
            "start to ready, ten times the users",
            MOST_SCALE_ROUNDS,
            || {
                // The machine's speed drifts within one large load, so a small one stands on each
                // side of it.
                let small = || start_empty(&slapd.source(), self.site);
                let before = small()?;
                let large = start_empty(&large_slapd.source(), large)?;
                let after = small()?;
                report.record(Measure::SmallStart, before.ms.midpoint(after.ms));
                report.record(Measure::SmallPeak, before.peak_mib.midpoint(after.peak_mib));
                report.record(Measure::LargeStart, large.ms);
                report.record(Measure::LargePeak, large.peak_mib);
                Ok(())
            },
        )
    }

    pub fn files(&self, large: &Site, report: &mut Report) -> Result<()> {
        let small_source = self.site.write_files(sandbox::folder("small"));
        let large_source = large.write_files(sandbox::folder("large"));
        self.each_round("start to ready, files", MOST_SCALE_ROUNDS, || {
            let before = start_empty(&small_source, self.site)?;
            report.record(
                Measure::LargeFilesStart,
                start_empty(&large_source, large)?.ms,
            );
            let after = start_empty(&small_source, self.site)?;
            report.record(Measure::FilesStart, before.ms.midpoint(after.ms));
            Ok(())
        })
    }

    fn each_round(
        &self,
        name: &'static str,
        most: usize,
        mut round: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        let rounds = self.rounds.min(most);
        self.progress.stage(name, rounds);
        (0..rounds)
            .try_for_each(|_| round().inspect(|()| self.progress.step()))
            .context(name)
    }
}

/// Makes the daemon's searches, and does nothing with the entries.
fn ldapsearch(slapd: &Slapd, searches: &[Search]) -> Result<f64> {
    let run = |search: &Search| run_ms(&mut search.ldapsearch(slapd));
    searches.iter().map(run).sum()
}

fn run_ms(command: &mut Command) -> Result<f64> {
    let began = Instant::now();
    let status = command
        .stdout(Stdio::null())
        .status()
        .with_context(|| format!("cannot start {command:?}"))?;
    ensure!(status.success(), "{command:?} failed ({status})");
    Ok(began.elapsed().as_secs_f64() * 1e3)
}

/// Leaves a durable snapshot behind.
fn start_empty(source: &str, site: &Site) -> Result<Start> {
    sh("rm -rf /var/lib/nsswarm");
    write(CONFIG, config(source, ""));
    let (ms, mut daemon) = start(site)?;
    daemon.until_serving();
    let peak_mib = daemon.memory_kib("VmHWM") as f64 / 1024.0;
    daemon.terminate();
    Ok(Start { ms, peak_mib })
}

/// Starts the daemon as after a reboot. It is ready when the snapshot appears, which the last
/// user's lookup proves.
fn start(site: &Site) -> Result<(f64, Daemon)> {
    sh("rm -rf /run/nsswarm");
    nsswitch("warm");
    let began = Instant::now();
    let mut daemon = Daemon::spawn_command(&Host::local(), command(product::PROGRAM).arg("run"));
    while !Path::new(SNAPSHOT).exists() {
        ensure!(
            daemon.is_running() && began.elapsed() < Duration::from_mins(5),
            "no snapshot:\n{}",
            daemon.log()
        );
        thread::sleep((began.elapsed() / 200).max(Duration::from_micros(200)));
    }
    let ms = began.elapsed().as_secs_f64() * 1e3;
    let keys = site.users.last().map(user_key).into_iter().collect();
    let job = Once {
        call: Call::UserById,
        keys,
        untimed: 0,
        limit: PATIENCE,
    };
    probe::run(command(probe::this_program()?), job, PATIENCE)?;
    Ok((ms, daemon))
}
