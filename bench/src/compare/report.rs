//! The figures of a comparison, and their JSON form.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::changes::Variant;
use super::frozen::Frozen;
use super::head_and_node::Case;
use super::plan::{Contender, Scenario};
use super::targets;
use crate::machine::Machine;
use crate::stats::median;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    Call(Scenario, Contender),
    /// One run of a whole program.
    Program(Scenario, Contender),
    Resident(Contender),
    Anonymous(Contender),
    /// What the daemon shares with its clients from /run, which is memory too.
    LiveFiles(Contender),
    Wakeups(Contender),
    Ldapsearch,
    LdapStart,
    RestoredStart,
    Ypcat,
    NisStart,
    /// The usual directory again, in turns with the large one.
    SmallStart,
    SmallPeak,
    LargeStart,
    LargePeak,
    FilesStart,
    LargeFilesStart,
    ChangeCpu(Variant),
    /// The CPU time for writing 10 MiB to tmpfs, in turns with `ChangeCpu`.
    Write(Variant),
    LargeFailures,
    LargePeakWithChanges,
    BurstTime,
    BurstFailures,
    BurstDurableBytes,
    HeadCpu(Case),
    NodeCpu(Case),
    /// The peak of the node's private memory.
    NodeMemory(Case),
    /// How many changes `HeadCpu` and `NodeCpu` are the mean of.
    PairChanges(Case),
    /// As `Write`, in turns with those changes.
    PairWrite,
    /// PAM's account phase, under the HBAC rules of `Case::Hbac`.
    Verdict,
    DebSize,
}

impl Measure {
    pub fn unit(self) -> &'static str {
        match self {
            Self::Call(..) => "µs",
            Self::Resident(_)
            | Self::Anonymous(_)
            | Self::LiveFiles(_)
            | Self::SmallPeak
            | Self::LargePeak
            | Self::LargePeakWithChanges
            | Self::NodeMemory(_)
            | Self::DebSize
            | Self::BurstDurableBytes => "MiB",
            Self::PairChanges(_) => "changes",
            Self::LargeFailures | Self::BurstFailures => "lookups",
            Self::Wakeups(_) => "in 10 s",
            _ => "ms",
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Call(_, who)
            | Self::Program(_, who)
            | Self::Resident(who)
            | Self::Anonymous(who)
            | Self::LiveFiles(who)
            | Self::Wakeups(who) => who.label(),
            Self::Ldapsearch => "`ldapsearch`, same attributes",
            Self::LdapStart => "start to ready: LDAP, empty disk",
            Self::RestoredStart => "start to ready: durable snapshot, server frozen",
            Self::Ypcat => "`ypcat` of passwd and group",
            Self::NisStart => "start to ready: NIS, empty disk",
            Self::SmallStart => "load time, usual size",
            Self::SmallPeak => "peak memory, usual size",
            Self::LargeStart => "load time, ten times the users",
            Self::LargePeak => "peak memory, ten times the users",
            Self::FilesStart => "start to ready: files",
            Self::LargeFilesStart => "start to ready: files, ten times the users",
            Self::ChangeCpu(Variant::Usual) => "CPU for a new user",
            Self::ChangeCpu(Variant::NscdRoute) => "CPU for a new user, nscd route on",
            Self::ChangeCpu(Variant::Large) => "CPU for a new user, ten times the users",
            Self::Write(_) | Self::PairWrite => "a write of 10 MiB",
            Self::LargeFailures => "failed first lookups, ten times the users",
            Self::LargePeakWithChanges => "peak memory with changes, ten times the users",
            Self::BurstTime => "a burst: its length",
            Self::BurstFailures => "a burst: failed first lookups",
            Self::BurstDurableBytes => "a burst: written to the durable folder for each user",
            Self::HeadCpu(Case::SmallGroups) => "CPU of a head",
            Self::HeadCpu(Case::Everybody) => "CPU of a head, group of everybody",
            Self::HeadCpu(Case::Large) => "CPU of a head, ten times the users",
            Self::NodeCpu(Case::SmallGroups) => "CPU of a node",
            Self::NodeCpu(Case::Everybody) => "CPU of a node, group of everybody",
            Self::NodeCpu(Case::Large) => "CPU of a node, ten times the users",
            Self::HeadCpu(Case::Hbac) => "CPU of a head, HBAC",
            Self::NodeCpu(Case::Hbac) => "CPU of a node, HBAC",
            Self::HeadCpu(Case::HbacEverybody) => "CPU of a head, HBAC and ipausers",
            Self::NodeCpu(Case::HbacEverybody) => "CPU of a node, HBAC and ipausers",
            Self::Verdict => "a verdict through PAM",
            Self::NodeMemory(_) => "a node's private memory",
            Self::PairChanges(_) => "changes counted",
            Self::DebSize => "the size of the .deb",
        }
    }

    /// Its `measure` and `contender` in JSON.
    fn names(self) -> (Value, Option<Contender>) {
        let (name, contender) = match self {
            Self::Call(scenario, contender) | Self::Program(scenario, contender) => {
                return (json!(scenario), Some(contender));
            }
            Self::Resident(contender) => ("resident-memory", Some(contender)),
            Self::Anonymous(contender) => ("anonymous-memory", Some(contender)),
            Self::LiveFiles(contender) => ("live-files", Some(contender)),
            Self::Wakeups(contender) => ("wakeups", Some(contender)),
            Self::Ldapsearch => ("ldapsearch", None),
            Self::LdapStart => ("start-ldap", None),
            Self::RestoredStart => ("start-restored", None),
            Self::Ypcat => ("ypcat", None),
            Self::NisStart => ("start-nis", None),
            Self::SmallStart => ("scale-base-start", None),
            Self::SmallPeak => ("scale-base-peak-memory", None),
            Self::LargeStart => ("scale-start", None),
            Self::LargePeak => ("scale-peak-memory", None),
            Self::FilesStart => ("start-files", None),
            Self::LargeFilesStart => ("scale-start-files", None),
            Self::ChangeCpu(Variant::Usual) => ("change-cpu", Some(Contender::FilesMapped)),
            Self::ChangeCpu(Variant::NscdRoute) => ("change-cpu", Some(Contender::NscdRoute)),
            Self::ChangeCpu(Variant::Large) => ("scale-change-cpu", None),
            Self::Write(Variant::Usual) => ("write", Some(Contender::FilesMapped)),
            Self::Write(Variant::NscdRoute) => ("write", Some(Contender::NscdRoute)),
            Self::Write(Variant::Large) => ("scale-write", None),
            Self::LargeFailures => ("scale-failed-first-lookups", None),
            Self::LargePeakWithChanges => ("scale-change-peak-memory", None),
            Self::BurstTime => ("burst-time", None),
            Self::BurstFailures => ("burst-failed-first-lookups", None),
            Self::BurstDurableBytes => ("burst-durable-bytes", None),
            Self::HeadCpu(case) => return (json!(case.name_of("head-cpu")), None),
            Self::NodeCpu(case) => return (json!(case.name_of("node-cpu")), None),
            Self::NodeMemory(case) => return (json!(case.name_of("node-memory")), None),
            Self::PairChanges(case) => return (json!(case.name_of("head-and-node-changes")), None),
            Self::PairWrite => ("head-and-node-write", None),
            Self::Verdict => ("hbac-verdict", None),
            Self::DebSize => ("deb-size", None),
        };
        (json!(name), contender)
    }
}

#[derive(Serialize)]
pub struct Setting {
    pub machine: Machine,
    pub users: usize,
    pub groups: usize,
    /// Users in the working set. It has as many groups, if there are that many.
    pub keys: usize,
    pub rounds: usize,
    /// Of the peers, by Debian package.
    pub versions: BTreeMap<&'static str, String>,
}

pub struct Report {
    pub setting: Setting,
    pub frozen: Vec<Frozen>,
    figures: Vec<(Measure, Vec<f64>)>,
}

impl Report {
    pub fn new(setting: Setting) -> Self {
        Self {
            setting,
            frozen: Vec::new(),
            figures: Vec::new(),
        }
    }

    /// Adds one round's figure, in the measure's unit.
    pub fn record(&mut self, measure: Measure, value: f64) {
        match self.figures.iter_mut().find(|(known, _)| *known == measure) {
            Some((_, rounds)) => rounds.push(value),
            None => self.figures.push((measure, vec![value])),
        }
    }

    pub fn rounds(&self, measure: Measure) -> Option<&[f64]> {
        self.figures
            .iter()
            .find(|(known, _)| *known == measure)
            .map(|(_, rounds)| rounds.as_slice())
    }

    pub fn median(&self, measure: Measure) -> Option<f64> {
        self.rounds(measure).map(median)
    }

    pub fn json(&self) -> Value {
        let result = |(measure, rounds): &(Measure, Vec<f64>)| {
            let ((name, contender), unit) = (measure.names(), measure.unit());
            json!({"measure": name, "contender": contender, "unit": unit, "median": median(rounds), "rounds": rounds})
        };
        json!({
            "format_version": 1,
            "setting": self.setting,
            "results": self.figures.iter().map(result).collect::<Vec<_>>(),
            "frozen": self.frozen,
            "targets": targets::judge(self),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report() -> Report {
        let versions = BTreeMap::new();
        let setting = Setting {
            machine: Machine::this(),
            users: 100,
            groups: 10,
            keys: 5,
            rounds: 3,
            versions,
        };
        let mut report = Report::new(setting);
        for (ours, floor) in [(2.4, 2.0), (4.8, 4.0), (9.0, 2.0)] {
            report.record(Measure::Call(Scenario::Getpwuid, Contender::Mapped), ours);
            report.record(Measure::Call(Scenario::Getpwuid, Contender::Floor), floor);
        }
        report.record(Measure::Call(Scenario::Getpwnam, Contender::Mapped), 1.0);
        report.record(Measure::RestoredStart, 50.0);
        report
    }

    #[test]
    fn target_is_judged_only_when_both_sides_were_measured() {
        let verdicts = targets::judge(&report());
        let seen: Vec<_> = verdicts
            .iter()
            .map(|verdict| (verdict.measured.median, verdict.at_most, verdict.met))
            .collect();
        assert_eq!(seen, [(1.2, 1.15, false), (50.0, 50.0, true)]);
    }

    #[test]
    fn json_keeps_every_round() {
        let json = report().json();
        assert_eq!(json["format_version"], 1);
        let floor = json!({"measure": "getpwuid", "contender": "floor", "unit": "µs", "median": 2.0, "rounds": [2.0, 4.0, 2.0]});
        assert_eq!(json["results"][1], floor);
        assert_eq!(json["targets"][0]["met"], false);
    }

    #[test]
    fn markdown_says_which_target_was_missed() {
        let text = super::super::markdown::render(&report());
        let row = text.lines().find(|line| line.contains("1.15×")).unwrap();
        assert!(row.contains("1.20×") && row.contains("**no**"), "{row}");
    }
}
