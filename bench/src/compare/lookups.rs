//! The scenarios that are timed by the call.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::plan::{Contender, Scenario};
use super::questions::{Questions, unknown_users};
use super::report::{Measure, Report};
use super::stage::{PATIENCE, Stage};
use crate::output::Progress;
use crate::probe::glibc::Database;
use crate::probe::question::{Call, Key};
use crate::probe::timing::{Enumerate, Once, Repeat};

/// Short, so that the two sides of a ratio meet the machine in the same mood.
const TURN: Duration = Duration::from_millis(15);
/// A turn at new keys ends after this time, or after as many keys as the working set has.
const NEW_KEY_TURN: Duration = Duration::from_millis(60);
/// Figures that no target depends on are taken in one round of so many.
const SPARSE: usize = 5;
/// One process gives one sample of its first lookup, so that takes more of them.
const PROCESSES_IN_A_ROUND: usize = 4;
/// Where the nscd route is held against nscd, the limit is nearer than the noise of the usual
/// rounds. So those scenarios get this many times as many.
const CLOSE_RACE: usize = 5;

pub struct Lookups<'a> {
    pub stage: &'a Stage,
    pub questions: &'a Questions<'a>,
    /// The same keys, with the answers of [`Contender::OverlayFull`].
    pub edited_questions: Option<&'a Questions<'a>>,
    pub rounds: usize,
    pub progress: &'a Progress,
}

impl Lookups<'_> {
    pub fn measure(
        &self,
        scenario: Scenario,
        contenders: &[Contender],
        report: &mut Report,
    ) -> Result<()> {
        let Some(heading) = scenario.heading() else {
            return Ok(());
        };
        let rounds = match scenario {
            Scenario::NewProcess => self.rounds * PROCESSES_IN_A_ROUND,
            Scenario::Enumerate => self.rounds.div_ceil(SPARSE * 2),
            Scenario::Getgrgid | Scenario::GetgrgidThreads | Scenario::AllUsers => {
                self.rounds * CLOSE_RACE
            }
            _ if super::targets::depend_on(scenario) => self.rounds,
            _ => self.rounds.div_ceil(SPARSE),
        };
        self.progress.stage(heading, rounds);
        let mut order = contenders.to_vec();
        let keys: HashMap<_, _> = order
            .iter()
            .map(|&contender| (contender, self.keys(scenario, contender)))
            .collect();
        if scenario == Scenario::NewProcess {
            contenders
                .iter()
                .try_for_each(|&contender| self.fill_cache(contender, rounds))?;
        }
        for round in 0..rounds {
            // So that nobody always follows the same neighbour.
            fastrand::shuffle(&mut order);
            // One enumeration of NIS takes longer than most scenarios.
            let is_for_all =
                round % SPARSE == 0 || (rounds <= SPARSE && scenario != Scenario::Enumerate);
            for &contender in order
                .iter()
                .filter(|contender| is_for_all || contender.is_in_a_target())
            {
                let ns = match scenario {
                    Scenario::NewKey => self.new_keys(contender, round),
                    Scenario::NewProcess => {
                        self.once(contender, self.questions.known_user(contender, round), 0)
                    }
                    Scenario::Enumerate => self.enumerate(contender),
                    _ => self.repeat(scenario, contender, keys[&contender].clone()),
                };
                report.record(
                    Measure::Call(scenario, contender),
                    ns.context(heading)? / 1e3,
                );
            }
            self.progress.step();
        }
        self.stage.ensure_overlay_is_full()
    }

    fn keys(&self, scenario: Scenario, contender: Contender) -> Vec<Key> {
        let questions = match self.edited_questions {
            Some(edited) if contender == Contender::OverlayFull => edited,
            _ => self.questions,
        };
        match scenario {
            Scenario::Miss | Scenario::MissByName => unknown_users(),
            Scenario::AllUsers => questions.all_users(contender),
            _ => questions.working_set(contender, call(scenario, contender)),
        }
    }

    fn repeat(&self, scenario: Scenario, contender: Contender, keys: Vec<Key>) -> Result<f64> {
        use Scenario::{GetgrgidThreads, GetgrouplistThreads, GetpwuidThreads, Miss, MissByName};
        let threads = if matches!(
            scenario,
            GetpwuidThreads | GetgrgidThreads | GetgrouplistThreads
        ) {
            2
        } else {
            1
        };
        let untimed = if contender.warms_up() || matches!(scenario, Miss | MissByName) {
            keys.len()
        } else {
            1
        };
        let job = Repeat {
            call: call(scenario, contender),
            keys,
            untimed,
            threads,
            limit: TURN,
            percentiles: false,
        };
        Ok(self.stage.ask(contender, job)?.mean_ns)
    }

    /// The mean, so that it includes the page faults of a process that touches a mapping for the
    /// first time.
    fn new_keys(&self, contender: Contender, round: usize) -> Result<f64> {
        // With and without `files`, sssd has one cache.
        let share = round * 2 + usize::from(contender != contender.base());
        let mut keys = self.questions.known_user(contender, 0);
        keys.extend(self.questions.new_users(contender, share, self.rounds * 2));
        self.once(contender, keys, 1)
    }

    /// Before all the rounds. Just before a turn, it would warm the processor's caches for that
    /// contender alone.
    fn fill_cache(&self, contender: Contender, rounds: usize) -> Result<()> {
        if contender.fills_on_demand() {
            let keys = (0..rounds)
                .flat_map(|round| self.questions.known_user(contender, round))
                .collect();
            self.once(contender, keys, rounds - 1)?;
        }
        Ok(())
    }

    fn once(&self, contender: Contender, keys: Vec<Key>, untimed: usize) -> Result<f64> {
        let asked = self.stage.ask(
            contender,
            Once {
                call: Call::UserById,
                keys,
                untimed,
                limit: NEW_KEY_TURN,
            },
        )?;
        Ok(asked
            .hits
            .context("no key was left to time; raise --users")?
            .mean_ns)
    }

    fn enumerate(&self, contender: Contender) -> Result<f64> {
        let listing = self.stage.ask(
            contender,
            Enumerate {
                database: Database::Passwd,
                limit: PATIENCE,
                sample: 0,
            },
        )?;
        let is_right = listing.digest == self.questions.digest_of_users();
        ensure!(
            is_right,
            "{}: wrong answer: the enumeration differs from the directory",
            contender.label()
        );
        Ok(listing.timing.context("the enumeration is empty")?.mean_ns)
    }
}

fn call(scenario: Scenario, contender: Contender) -> Call {
    match scenario {
        _ if contender == Contender::Echo => Call::Echo,
        Scenario::Getpwnam | Scenario::MissByName => Call::UserByName,
        Scenario::Getgrgid | Scenario::GetgrgidThreads => Call::GroupById,
        Scenario::Getgrnam => Call::GroupByName,
        Scenario::Getgrouplist | Scenario::GetgrouplistThreads => Call::GroupsOfUser,
        _ => Call::UserById,
    }
}
