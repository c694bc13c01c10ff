//! What a change costs a head, and what it costs a node that follows the head.

use anyhow::Result;
use nsswarm_lab::{Group, Site};

use super::load::SCALE;
use super::memory::PeakMemory;
use super::newcomer::Newcomer;
use super::pair::{Delivery, Pair, Sources};
use super::report::{Measure, Report};
use super::{cpu, freeipa};
use crate::live_files::overlay_size;
use crate::output::Progress;
use crate::stats::median;

/// The group of everybody gets one change in so many rounds, since slapd is slow to edit it.
const EVERYBODY_EVERY: u32 = 4;
/// A write is timed once in so many rounds.
const WRITE_EVERY: u32 = 25;
const EVERYBODY_GID: u32 = 600_000;

/// Which directory a figure is of, and which groups its new users join.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Case {
    SmallGroups,
    Everybody,
    /// Small groups, with ten times the users.
    Large,
    /// Small groups, with two sources and 1,000 HBAC rules.
    Hbac,
    /// The same, and FreeIPA's group of everybody too.
    HbacEverybody,
}

impl Case {
    const ALL: [Self; 5] = [
        Self::SmallGroups,
        Self::Everybody,
        Self::Large,
        Self::Hbac,
        Self::HbacEverybody,
    ];

    /// The name in JSON of one of its figures.
    pub fn name_of(self, figure: &str) -> String {
        match self {
            Self::SmallGroups => figure.to_owned(),
            Self::Everybody => format!("everybody-{figure}"),
            Self::Large => format!("scale-{figure}"),
            Self::Hbac => format!("hbac-{figure}"),
            Self::HbacEverybody => format!("hbac-everybody-{figure}"),
        }
    }
}

pub struct HeadAndNode<'a> {
    pub site: &'a Site,
    pub changes: u32,
    pub delivery: Delivery,
    pub progress: &'a Progress,
}

/// One case, while it is measured.
struct Run {
    case: Case,
    site: Site,
    pair: Pair,
}

impl HeadAndNode<'_> {
    /// The cases take turns, so that a slow spell of the machine meets them all.
    pub fn measure(&self, report: &mut Report) -> Result<()> {
        self.progress
            .stage("starting heads and nodes", Case::ALL.len());
        let mut runs = Vec::new();
        for case in Case::ALL {
            runs.push(Run::start(case, self.site)?);
            self.progress.step();
        }
        let mut meters = Vec::new();
        until_quiet(&runs)?;
        for run in &runs {
            meters.push(Meter::start(&run.pair)?);
        }

        let stage = "new users, from a head to a node";
        self.progress.stage(stage, self.changes as usize);
        let mut writes = Vec::new();
        let mut cycle = FoldCycle::default();
        for round in 0.. {
            let large = runs.iter().find(|run| run.case == Case::Large);
            cycle.note(large.and_then(|run| overlay_size(&run.pair.node.daemon.host)));
            if round >= self.changes && !cycle.is_half_done() {
                break;
            }
            for (run, meter) in runs.iter_mut().zip(&mut meters) {
                let is_slow = matches!(run.case, Case::Everybody | Case::HbacEverybody);
                if !is_slow || round % EVERYBODY_EVERY == 0 {
                    run.change(self.delivery)?;
                    meter.changes += 1;
                }
            }
            if round % WRITE_EVERY == 0 {
                writes.push(cpu::write_ms()?);
            }
            if round < self.changes {
                self.progress.step();
            }
        }

        until_quiet(&runs)?;
        report.record(Measure::PairWrite, median(&writes));
        for (run, meter) in runs.iter().zip(meters) {
            meter.record(run, report)?;
        }
        for run in runs.iter().filter(|run| run.case == Case::Hbac) {
            let node = &run.pair.node.daemon.host;
            report.record(Measure::Verdict, freeipa::verdict_ms(node, &run.site)?);
        }
        Ok(())
    }
}

impl Run {
    fn start(case: Case, usual: &Site) -> Result<Self> {
        let site = match case {
            Case::SmallGroups | Case::Hbac | Case::HbacEverybody => usual.clone(),
            Case::Everybody => with_group_of_everybody(usual),
            Case::Large => Site::generate(usual.users.len() as u32 * SCALE),
        };
        let sources = match case {
            Case::Hbac | Case::HbacEverybody => Sources::FreeIpaAndAnother,
            _ => Sources::One,
        };
        let pair = Pair::start(case as u16, &site, sources)?;
        let mut run = Self { case, site, pair };
        // This one is not counted. It shows that the head watches, and that the long poll works.
        run.change(Delivery::LongPoll)?;
        Ok(run)
    }

    fn change(&mut self, delivery: Delivery) -> Result<()> {
        let site = &self.site;
        let newcomer = match self.case {
            Case::SmallGroups | Case::Large | Case::Hbac => Newcomer::in_small_groups(site),
            Case::HbacEverybody => Newcomer {
                joins_ipausers: true,
                ..Newcomer::in_small_groups(site)
            },
            Case::Everybody => Newcomer::in_groups(site, Vec::from_iter(site.groups.last())),
        };
        self.pair.add(&newcomer, delivery)
    }
}

/// At ten times the users a fold is rare and costly. A run that ended between two folds would leave
/// out a share of the second, so one that has had a fold goes on until the next.
#[derive(Default)]
struct FoldCycle {
    overlay_size: Option<u64>,
    has_had_fold: bool,
    has_just_folded: bool,
}

impl FoldCycle {
    fn note(&mut self, overlay_size: Option<u64>) {
        self.has_just_folded = overlay_size < self.overlay_size;
        self.has_had_fold |= self.has_just_folded;
        self.overlay_size = overlay_size;
    }

    fn is_half_done(&self) -> bool {
        self.has_had_fold && !self.has_just_folded
    }
}

/// What a pair has used since a point in time.
struct Meter {
    head_before_ms: f64,
    node_before_ms: f64,
    node_memory: PeakMemory,
    changes: u32,
}

impl Meter {
    fn start(pair: &Pair) -> Result<Self> {
        Ok(Self {
            head_before_ms: cpu::used_ms(&pair.head.daemon)?,
            node_before_ms: cpu::used_ms(&pair.node.daemon)?,
            node_memory: PeakMemory::watch(pair.node.daemon.pid()),
            changes: 0,
        })
    }

    fn record(self, run: &Run, report: &mut Report) -> Result<()> {
        let changes = f64::from(self.changes);
        let head_ms = cpu::used_ms(&run.pair.head.daemon)? - self.head_before_ms;
        let node_ms = cpu::used_ms(&run.pair.node.daemon)? - self.node_before_ms;
        report.record(Measure::HeadCpu(run.case), head_ms / changes);
        report.record(Measure::NodeCpu(run.case), node_ms / changes);
        report.record(Measure::NodeMemory(run.case), self.node_memory.mib()?);
        report.record(Measure::PairChanges(run.case), changes);
        Ok(())
    }
}

fn until_quiet(runs: &[Run]) -> Result<()> {
    let mut daemons = Vec::new();
    for run in runs {
        daemons.extend([&run.pair.head.daemon, &run.pair.node.daemon]);
    }
    cpu::until_quiet(&daemons)
}

/// The new group is the last.
fn with_group_of_everybody(site: &Site) -> Site {
    let names: Vec<_> = site.users.iter().map(|user| user.name.as_str()).collect();
    let everybody = Group::new("everybody", EVERYBODY_GID, &names);
    let mut site = site.clone();
    site.groups.push(everybody);
    site
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_that_has_had_a_fold_may_end_only_at_a_fold() {
        let mut cycle = FoldCycle::default();
        let sizes = [None, Some(5), Some(9), Some(1), Some(5), Some(9), None];
        let must_go_on = sizes.map(|size| {
            cycle.note(size);
            cycle.is_half_done()
        });
        assert_eq!(must_go_on, [false, false, false, false, true, true, false]);
    }
}
