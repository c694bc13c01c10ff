//! What a change costs: new users who are looked up the moment that they are made.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use nsswarm_lab::daemon::SNAPSHOT;
use nsswarm_lab::{Daemon, Site, Slapd, User, groups_of, ldif, nsswitch, sh};

use super::report::{Measure, Report};
use super::stage::{self, config};
use crate::output::Progress;

const GROUPS_OF_A_NEWCOMER: usize = 3;
const ROUNDS: usize = 3;
/// So many users are made in a round, one after another.
const USERS_IN_A_ROUND: u32 = 30;
/// In a burst, so many scripts together make a user in each such time: 2,000 in a minute.
const SCRIPTS: u32 = 8;
const BURST_PACE: Duration = Duration::from_millis(30);
/// Numbers the new users of the whole run.
static NEWCOMERS: AtomicU32 = AtomicU32::new(0);

pub struct Changes<'a> {
    pub site: &'a Site,
    pub slapd: &'a Slapd,
    pub rounds: usize,
    pub progress: &'a Progress,
}

/// Which daemon and which directory a figure is of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Variant {
    Usual,
    NscdRoute,
    Large,
}

impl Changes<'_> {
    /// The daemon's CPU time for a new user, in turns with one writing of the snapshot.
    pub fn cost(&self, variant: Variant, report: &mut Report) -> Result<()> {
        let rounds = self.rounds.min(ROUNDS);
        self.progress.stage("new users, one by one", rounds);
        let mut daemon = self.start(variant);
        let mut failed = 0;
        for _ in 0..rounds {
            let before = cpu_ms(&daemon)?;
            let mut last = None;
            for _ in 0..USERS_IN_A_ROUND {
                let (user, is_found) = self.add_and_look_up()?;
                failed += u32::from(!is_found);
                last = Some(user);
            }
            let user = last.context("a round makes a user")?;
            self.slapd.delete([user.dn()]);
            daemon.nsswarm(&["refresh", "--user", &user.name]);
            ensure!(
                groups_of(&user.name).is_none(),
                "wrong answer: {} is deleted, and still served",
                user.name
            );
            let spent = cpu_ms(&daemon)? - before;
            report.record(
                Measure::ChangeCpu(variant),
                spent / f64::from(USERS_IN_A_ROUND + 1),
            );
            report.record(Measure::SnapshotWrite(variant), snapshot_write_ms()?);
            self.progress.step();
        }
        if variant == Variant::Large {
            daemon.refresh();
            report.record(Measure::LargeFailures, failed.into());
            report.record(
                Measure::LargePeakWithChanges,
                daemon.memory_kib("VmHWM") as f64 / 1024.0,
            );
        }
        daemon.terminate();
        Ok(())
    }

    /// The start of a term: several scripts make accounts at once, a twenty-fifth as many as there
    /// are.
    pub fn burst(&self, report: &mut Report) -> Result<()> {
        let count = (self.site.users.len() as u32 / 25).max(SCRIPTS);
        self.progress.stage("a burst of new users", count as usize);
        let mut daemon = self.start(Variant::Usual);
        let stored_before = mib_stored(&daemon)?;
        let began = Instant::now();
        let script = |first: u32| -> Result<u32> {
            let mut failed = 0;
            for number in (first..count).step_by(SCRIPTS as usize) {
                thread::sleep((BURST_PACE * number).saturating_sub(began.elapsed()));
                let (_, is_found) = self.add_and_look_up()?;
                failed += u32::from(!is_found);
                self.progress.step();
            }
            Ok(failed)
        };
        let failures: Result<Vec<u32>> = thread::scope(|scope| {
            let scripts: Vec<_> = (0..SCRIPTS)
                .map(|first| scope.spawn(move || script(first)))
                .collect();
            scripts
                .into_iter()
                .map(|script| script.join().expect("a script panicked"))
                .collect()
        });
        report.record(Measure::BurstTime, began.elapsed().as_secs_f64() * 1e3);
        report.record(Measure::BurstFailures, failures?.iter().sum::<u32>().into());
        let stored = mib_stored(&daemon)? - stored_before;
        report.record(Measure::BurstDurableBytes, stored / f64::from(count));
        daemon.terminate();
        Ok(())
    }

    /// A daemon with an empty disk, which has finished saving its first fetch.
    fn start(&self, variant: Variant) -> Daemon {
        sh("rm -rf /run/nsswarm /var/lib/nsswarm");
        let serve = if variant == Variant::NscdRoute {
            "nscd = true"
        } else {
            ""
        };
        nsswitch("files warm");
        let daemon = Daemon::start(&config(&self.slapd.source(), serve));
        daemon.refresh();
        if variant == Variant::NscdRoute {
            stage::until_maps_are_live(&daemon.host);
        }
        daemon
    }

    /// Makes a user in three groups, and says whether the very next lookup finds them.
    fn add_and_look_up(&self) -> Result<(User, bool)> {
        let number = NEWCOMERS.fetch_add(1, Ordering::Relaxed);
        let user = User::new(
            &format!("new{number}"),
            5_000_000 + number,
            self.site.groups[0].gid,
        );
        let mut gids = vec![user.gid];
        let mut changes = user.entry().to_string();
        for group in fastrand::choose_multiple(&self.site.groups[1..], GROUPS_OF_A_NEWCOMER) {
            changes += &ldif::change(&group.dn(), "add", "memberUid", &[&user.name]).to_string();
            gids.push(group.gid);
        }
        gids.sort_unstable();
        self.slapd.apply(changes);
        let found = groups_of(&user.name);
        ensure!(
            found.as_ref().is_none_or(|found| *found == gids),
            "wrong answer: {} has the groups {found:?}",
            user.name
        );
        Ok((user, found.is_some()))
    }
}

/// Of all the daemon's threads, in the kernel too. The figures in /proc count in ticks of 10 ms.
fn cpu_ms(daemon: &Daemon) -> Result<f64> {
    const TICK_MS: f64 = 10.0;
    let stat = fs::read_to_string(format!("/proc/{}/stat", daemon.pid()))?;
    let after_name = stat.rsplit(')').next().unwrap_or_default();
    let mut ticks = 0.0;
    for field in after_name.split_whitespace().skip(11).take(2) {
        ticks += field.parse::<f64>()?;
    }
    Ok(ticks * TICK_MS)
}

/// The limit for a change: writing the snapshot's bytes to a new file in /run, and removing the one
/// before.
fn snapshot_write_ms() -> Result<f64> {
    const COPY: &str = "/run/lab/copy";
    const TIMES: u32 = 5;
    let bytes = fs::read(SNAPSHOT)?;
    let began = Instant::now();
    for _ in 0..TIMES {
        fs::write(COPY, &bytes)?;
        fs::remove_file(COPY)?;
    }
    Ok((began.elapsed() / TIMES).as_secs_f64() * 1e3)
}

/// What the thread that owns the store has written so far, with SQLite's journal.
fn mib_stored(daemon: &Daemon) -> Result<f64> {
    for thread in fs::read_dir(format!("/proc/{}/task", daemon.pid()))? {
        let thread = thread?.path();
        if fs::read_to_string(thread.join("comm")).is_ok_and(|name| name == "store\n") {
            let counts = fs::read_to_string(thread.join("io"))?;
            let written = counts.lines().find_map(|line| line.strip_prefix("wchar: "));
            let bytes: f64 = written.context("the kernel counts no writes")?.parse()?;
            return Ok(bytes / f64::from(1 << 20));
        }
    }
    bail!("the daemon has no thread named store")
}
