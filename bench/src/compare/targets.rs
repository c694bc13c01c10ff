//! What nsswarm sets out to achieve, and whether a run bears it out.

use serde::Serialize;

use super::changes::Variant;
use super::head_and_node::Case;
use super::plan::Contender::{
    self, Echo, Floor, Mapped, Nscd, NscdRoute, NscdRouteHuge, OverlayFull, Socket, Sssd,
};
use super::plan::Scenario::{self, *};
use super::report::{Measure, Report};
use crate::stats::Spread;

struct Target {
    name: &'static str,
    ours: Measure,
    /// Without one, the limit is in the measure's own unit.
    theirs: Option<Measure>,
    at_most: f64,
}

const fn call(
    name: &'static str,
    scenario: Scenario,
    ours: Contender,
    theirs: Contender,
    at_most: f64,
) -> Target {
    ratio(
        name,
        Measure::Call(scenario, ours),
        Measure::Call(scenario, theirs),
        at_most,
    )
}

const fn ratio(name: &'static str, ours: Measure, theirs: Measure, at_most: f64) -> Target {
    Target {
        name,
        ours,
        theirs: Some(theirs),
        at_most,
    }
}

const fn absolute(name: &'static str, ours: Measure, at_most: f64) -> Target {
    Target {
        name,
        ours,
        theirs: None,
        at_most,
    }
}

const fn change(name: &'static str, variant: Variant, at_most: f64) -> Target {
    ratio(
        name,
        Measure::ChangeCpu(variant),
        Measure::Write(variant),
        at_most,
    )
}

/// The limit is in writes of 10 MiB.
const fn writes(name: &'static str, ours: Measure, at_most: f64) -> Target {
    ratio(name, ours, Measure::PairWrite, at_most)
}

const fn id(name: &'static str, ours: Contender, at_most: f64) -> Target {
    ratio(
        name,
        Measure::Program(IdCrowded, ours),
        Measure::Program(IdCrowded, Nscd),
        at_most,
    )
}

const TARGETS: &[Target] = &[
    call("module: getpwuid_r", Getpwuid, Mapped, Floor, 1.15),
    call("module: getpwnam_r", Getpwnam, Mapped, Floor, 1.15),
    call("module: getgrouplist", Getgrouplist, Mapped, Floor, 1.15),
    call("module: a repeated miss by id", Miss, Mapped, Floor, 1.15),
    call(
        "overlay full: getpwuid_r",
        Getpwuid,
        OverlayFull,
        Floor,
        1.25,
    ),
    call(
        "overlay full: getpwnam_r",
        Getpwnam,
        OverlayFull,
        Floor,
        1.25,
    ),
    call(
        "overlay full: getgrouplist",
        Getgrouplist,
        OverlayFull,
        Floor,
        1.25,
    ),
    call(
        "overlay full: a repeated miss by id",
        Miss,
        OverlayFull,
        Floor,
        1.25,
    ),
    call(
        "module: getgrgid_r, 55 members",
        Getgrgid,
        Mapped,
        Sssd,
        0.6,
    ),
    call(
        "module: a key never asked before",
        NewKey,
        Mapped,
        Sssd,
        1.0 / 500.0,
    ),
    call(
        "module: the first lookup of a process",
        NewProcess,
        Mapped,
        Sssd,
        1.05,
    ),
    call("socket only: getpwuid_r", Getpwuid, Socket, Echo, 1.4),
    call(
        "nscd route: getgrgid_r",
        Getgrgid,
        NscdRouteHuge,
        Nscd,
        1.05,
    ),
    call(
        "nscd route: getgrgid_r, 2 threads",
        GetgrgidThreads,
        NscdRouteHuge,
        Nscd,
        1.05,
    ),
    call(
        "nscd route: getpwuid_r, every user in turn",
        AllUsers,
        NscdRouteHuge,
        Nscd,
        1.05,
    ),
    call(
        "nscd route: a key never asked before",
        NewKey,
        NscdRouteHuge,
        Nscd,
        1.0 / 500.0,
    ),
    call(
        "nscd route, no mount: getgrgid_r",
        Getgrgid,
        NscdRoute,
        Nscd,
        1.05,
    ),
    call(
        "nscd route, no mount: getgrgid_r, 2 threads",
        GetgrgidThreads,
        NscdRoute,
        Nscd,
        1.05,
    ),
    call(
        "nscd route, no mount: getpwuid_r, every user in turn",
        AllUsers,
        NscdRoute,
        Nscd,
        1.05,
    ),
    call(
        "nscd route, no mount: a key never asked before",
        NewKey,
        NscdRoute,
        Nscd,
        1.0 / 500.0,
    ),
    ratio(
        "start to ready: LDAP, empty disk",
        Measure::LdapStart,
        Measure::Ldapsearch,
        1.2,
    ),
    absolute(
        "start to ready: durable snapshot",
        Measure::RestoredStart,
        50.0,
    ),
    absolute(
        "resident memory, nscd route off",
        Measure::Resident(Mapped),
        48.0,
    ),
    absolute("idle wake-ups", Measure::Wakeups(Mapped), 1.0),
    absolute(
        "idle wake-ups, nscd route on",
        Measure::Wakeups(NscdRoute),
        1.0,
    ),
    ratio(
        "ten times the users: load time",
        Measure::LargeStart,
        Measure::SmallStart,
        12.0,
    ),
    ratio(
        "ten times the users: peak memory",
        Measure::LargePeak,
        Measure::SmallPeak,
        12.0,
    ),
    ratio(
        "ten times the users: load time from files",
        Measure::LargeFilesStart,
        Measure::FilesStart,
        12.0,
    ),
    writes(
        "a new user: CPU of a head",
        Measure::HeadCpu(Case::SmallGroups),
        1.0,
    ),
    writes(
        "a new user: CPU of a node",
        Measure::NodeCpu(Case::SmallGroups),
        0.5,
    ),
    writes(
        "the group of everybody: CPU of a head",
        Measure::HeadCpu(Case::Everybody),
        5.0,
    ),
    writes(
        "the group of everybody: CPU of a node",
        Measure::NodeCpu(Case::Everybody),
        1.0,
    ),
    writes(
        "two sources, 1,000 HBAC rules: CPU of a head",
        Measure::HeadCpu(Case::Hbac),
        1.0,
    ),
    writes(
        "two sources, 1,000 HBAC rules: CPU of a node",
        Measure::NodeCpu(Case::Hbac),
        0.5,
    ),
    writes(
        "the same with ipausers: CPU of a head",
        Measure::HeadCpu(Case::HbacEverybody),
        5.0,
    ),
    writes(
        "the same with ipausers: CPU of a node",
        Measure::NodeCpu(Case::HbacEverybody),
        1.0,
    ),
    absolute(
        "1,000 HBAC rules: a verdict through PAM",
        Measure::Verdict,
        1.0,
    ),
    ratio(
        "ten times the users: CPU of a head",
        Measure::HeadCpu(Case::Large),
        Measure::HeadCpu(Case::SmallGroups),
        1.5,
    ),
    ratio(
        "ten times the users: CPU of a node",
        Measure::NodeCpu(Case::Large),
        Measure::NodeCpu(Case::SmallGroups),
        1.5,
    ),
    absolute(
        "ten times the users: a node's private memory",
        Measure::NodeMemory(Case::Large),
        16.0,
    ),
    change("a new user: CPU of a direct node", Variant::Usual, 4.0),
    change(
        "a new user: CPU of a direct node, nscd route on",
        Variant::NscdRoute,
        10.0,
    ),
    change(
        "ten times the users: CPU of a direct node",
        Variant::Large,
        40.0,
    ),
    absolute(
        "ten times the users: failed first lookups, of 200",
        Measure::LargeFailures,
        0.0,
    ),
    absolute(
        "ten times the users: peak memory with changes",
        Measure::LargePeakWithChanges,
        500.0,
    ),
    absolute("a burst: failed first lookups", Measure::BurstFailures, 0.0),
    absolute(
        "a burst: written to the durable folder for each user",
        Measure::BurstDurableBytes,
        1.0,
    ),
    id("`id` in large groups: nscd route", NscdRouteHuge, 1.15),
    id(
        "`id` in large groups: nscd route, no mount",
        NscdRoute,
        1.15,
    ),
    id(
        "`id` in large groups: `files warm`",
        Contender::FilesMapped,
        3.4,
    ),
    absolute("the size of the .deb", Measure::DebSize, 6.0),
];

#[derive(Serialize)]
pub struct Verdict {
    pub name: &'static str,
    /// The other side, if the figures are ratios.
    pub against: Option<&'static str>,
    pub unit: &'static str,
    pub measured: Spread,
    pub at_most: f64,
    pub met: bool,
}

/// Judges each target that the run has the figures for.
pub fn judge(report: &Report) -> Vec<Verdict> {
    let judge = |target: &Target| {
        let ours = report.rounds(target.ours)?;
        let (measured, unit) = match target.theirs {
            Some(theirs) => (Spread::of_ratios(ours, report.rounds(theirs)?), "ratio"),
            None => (Spread::of(ours), target.ours.unit()),
        };
        let (against, at_most) = (target.theirs.map(Measure::label), target.at_most);
        Some(Verdict {
            name: target.name,
            against,
            unit,
            measured,
            at_most,
            met: measured.median <= at_most,
        })
    };
    TARGETS.iter().filter_map(judge).collect()
}

pub fn depend_on(scenario: Scenario) -> bool {
    TARGETS
        .iter()
        .any(|target| matches!(target.ours, Measure::Call(own, _) if own == scenario))
}
