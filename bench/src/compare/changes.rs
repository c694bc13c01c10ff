//! What a change costs a node that reads LDAP itself: new users who are looked up the moment that
//! they are made.

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use nsswarm_lab::{Daemon, Site, Slapd, User, groups_of, nsswitch, sh};

use super::cpu;
use super::newcomer::Newcomer;
use super::report::{Measure, Report};
use super::stage::{self, config};
use crate::output::Progress;

const ROUNDS: usize = 3;
/// So many users are made in a round, one after another.
const USERS_IN_A_ROUND: u32 = 30;
/// The same with ten times the users, where the target is about 200 first lookups.
const LARGE_ROUNDS: usize = 4;
const USERS_IN_A_LARGE_ROUND: u32 = 50;
/// In a burst, so many scripts together make a user in each such time: 2,000 in a minute.
const SCRIPTS: u32 = 8;
const BURST_PACE: Duration = Duration::from_millis(30);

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
    /// The daemon's CPU time for a new user, in turns with a write.
    pub fn cost(&self, variant: Variant, report: &mut Report) -> Result<()> {
        let (rounds, users) = match variant {
            Variant::Large => (LARGE_ROUNDS, USERS_IN_A_LARGE_ROUND),
            _ => (self.rounds.min(ROUNDS), USERS_IN_A_ROUND),
        };
        self.progress.stage("new users, one by one", rounds);
        let mut daemon = self.start(variant);
        let mut failed = 0;
        for _ in 0..rounds {
            let before = cpu::used_ms(&daemon)?;
            let mut last = None;
            for _ in 0..users {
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
            let spent = cpu::used_ms(&daemon)? - before;
            report.record(Measure::ChangeCpu(variant), spent / f64::from(users + 1));
            report.record(Measure::Write(variant), cpu::write_ms()?);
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
        let newcomer = Newcomer::in_small_groups(self.site);
        self.slapd.apply(newcomer.ldif());
        let gids = newcomer.gids();
        let user = newcomer.user;
        let found = groups_of(&user.name);
        ensure!(
            found.as_ref().is_none_or(|found| *found == gids),
            "wrong answer: {} has the groups {found:?}",
            user.name
        );
        Ok((user, found.is_some()))
    }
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
