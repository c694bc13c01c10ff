//! Whole programs, as users and slurmctld run them.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::fchown;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use nsswarm_lab::site::FIRST_GID;
use nsswarm_lab::{Group, Site, User, sandbox};

use super::plan::{Contender, Scenario};
use super::report::{Measure, Report};
use super::stage::{PATIENCE, Stage};
use crate::output::Progress;
use crate::probe::glibc::Database;
use crate::probe::program::RunPrograms;
use crate::probe::timing::Enumerate;

/// A turn at `id` asks about so many users, each in a process of its own.
const USERS_IN_A_TURN: usize = 5;
/// `ls -l` lists so many files, each with another owner.
const OWNERS: usize = 500;
/// An enumeration by NIS takes seconds, so the programs that enumerate get only so many rounds.
const ENUMERATING_ROUNDS: usize = 1;

pub struct Programs<'a> {
    pub stage: &'a Stage,
    pub site: &'a Site,
    pub rounds: usize,
    pub progress: &'a Progress,
}

/// A site of a fifth as many users, with a group for each, and a twentieth of them in every group.
pub fn crowded_site(users: u32) -> Site {
    let count = users / 5;
    let mut site = Site::generate(count);
    let mut random = fastrand::Rng::with_seed(2);
    site.groups.clear();
    for index in 0..count {
        let mut group = Group::new(&format!("g{index:06}"), FIRST_GID + index, &[]);
        let members = random.choose_multiple(&site.users, (count as usize / 20).max(1));
        group.members = members.iter().map(|user| user.name.clone()).collect();
        group.members.sort();
        site.groups.push(group);
    }
    site
}

impl Programs<'_> {
    pub fn measure(
        &self,
        scenario: Scenario,
        contenders: &[Contender],
        report: &mut Report,
    ) -> Result<()> {
        let heading = scenario.heading().unwrap_or_default();
        let enumerates = matches!(scenario, Scenario::GetentGroup | Scenario::AllowGroups);
        let rounds = match scenario {
            Scenario::IdCrowded => self.rounds,
            _ if enumerates => ENUMERATING_ROUNDS,
            _ => self.rounds.div_ceil(5),
        };
        self.progress.stage(heading, rounds);
        let turn = |contender| self.turn(scenario, contender).context(heading);
        if !enumerates {
            // This fills the caches of those that have one.
            for &contender in contenders {
                turn(contender)?;
            }
        }
        let mut order = contenders.to_vec();
        for _ in 0..rounds {
            fastrand::shuffle(&mut order);
            for &contender in &order {
                report.record(
                    Measure::Program(scenario, contender),
                    turn(contender)? / 1e6,
                );
            }
            self.progress.step();
        }
        Ok(())
    }

    /// The time of one run, in nanoseconds.
    fn turn(&self, scenario: Scenario, contender: Contender) -> Result<f64> {
        match scenario {
            Scenario::Ls => self.ls(contender),
            Scenario::GetentGroup => self.getent_group(contender),
            Scenario::AllowGroups => self.allow_groups(contender),
            _ => self.id(contender),
        }
    }

    /// So many users, from all over the directory.
    fn spread(&self, count: usize) -> impl Iterator<Item = &User> {
        self.site
            .users
            .iter()
            .step_by((self.site.users.len() / count).max(1))
            .take(count)
    }

    fn id(&self, contender: Contender) -> Result<f64> {
        let commands = self
            .spread(USERS_IN_A_TURN)
            .map(|user| vec!["id".into(), user.name.clone()]);
        let ran = self.stage.ask(contender, RunPrograms(commands.collect()))?;
        for (user, output) in self.spread(USERS_IN_A_TURN).zip(&ran.outputs) {
            let holds_user = |group: &&Group| {
                group.gid == user.gid || group.members.binary_search(&user.name).is_ok()
            };
            let groups = self.site.groups.iter().filter(holds_user);
            let expected: BTreeSet<_> = groups
                .map(|group| format!("{}({})", group.gid, group.name))
                .collect();
            let listed = output
                .trim_end()
                .split_once("groups=")
                .unwrap_or_default()
                .1;
            let listed: BTreeSet<_> = listed.split(',').map(String::from).collect();
            ensure!(
                listed == expected,
                "{}: wrong answer: `id {}` printed {output:.200}",
                contender.label(),
                user.name
            );
        }
        Ok(ran.mean_ns)
    }

    fn ls(&self, contender: Contender) -> Result<f64> {
        let folder = self.folder_of_many_owners()?.display().to_string();
        let ran = self.stage.ask(
            contender,
            RunPrograms(vec![vec!["ls".into(), "-l".into(), folder]]),
        )?;
        // Each file is named for its owner, and the first line is the total.
        let is_right = |line: &&str| {
            let words: Vec<_> = line.split_whitespace().collect();
            words.get(2) == words.last() && words.get(3).is_some_and(|group| group.starts_with('g'))
        };
        let right = ran.outputs[0].lines().filter(is_right).count();
        ensure!(
            right == self.spread(OWNERS).count(),
            "{}: wrong answer: `ls -l` named {right} owners",
            contender.label()
        );
        Ok(ran.mean_ns)
    }

    fn folder_of_many_owners(&self) -> Result<PathBuf> {
        let folder = sandbox::folder("owners");
        for user in self.spread(OWNERS) {
            fchown(
                File::create(folder.join(&user.name))?,
                Some(user.uid),
                Some(user.gid),
            )?;
        }
        Ok(folder)
    }

    fn getent_group(&self, contender: Contender) -> Result<f64> {
        let ran = self.stage.ask(
            contender,
            RunPrograms(vec![vec!["getent".into(), "group".into()]]),
        )?;
        let listed = ran.outputs[0].lines().count();
        ensure!(
            listed == self.site.groups.len(),
            "{}: wrong answer: `getent group` listed {listed}",
            contender.label()
        );
        Ok(ran.mean_ns)
    }

    /// For `AllowGroups`, slurmctld enumerates all groups and then all users.
    fn allow_groups(&self, contender: Contender) -> Result<f64> {
        let mut total_ns = 0.0;
        for (database, count) in [
            (Database::Group, self.site.groups.len()),
            (Database::Passwd, self.site.users.len()),
        ] {
            let listing = self.stage.ask(
                contender,
                Enumerate {
                    database,
                    limit: PATIENCE,
                    sample: 0,
                },
            )?;
            let timing = listing.timing.context("the enumeration is empty")?;
            ensure!(
                timing.calls == count as u64,
                "{}: wrong answer: {} entries were listed",
                contender.label(),
                timing.calls
            );
            total_ns += timing.mean_ns * timing.calls as f64;
        }
        Ok(total_ns)
    }
}
