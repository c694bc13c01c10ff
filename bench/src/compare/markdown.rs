//! The figures of a comparison as the "Results" part of docs/performance.md.

use clap::ValueEnum;

use super::changes::Variant;
use super::frozen::{Outcome, Reply};
use super::head_and_node::Case;
use super::plan::{Contender, Scenario};
use super::report::{Measure, Report};
use super::targets::{self, Verdict};
use crate::output::{count, figure, table};

pub fn render(report: &Report) -> String {
    use Scenario::*;
    let repeated = [
        Getpwuid,
        Getpwnam,
        Getgrgid,
        Getgrnam,
        Getgrouplist,
        Miss,
        MissByName,
    ];
    let sections = [
        ("Keys asked before", calls(report, &repeated)),
        (
            "New keys and new processes",
            calls(report, &[NewKey, NewProcess, AllUsers, Enumerate]),
        ),
        (
            "Two threads",
            calls(
                report,
                &[GetpwuidThreads, GetgrgidThreads, GetgrouplistThreads],
            ),
        ),
        ("Whole programs", programs(report)),
        ("The server frozen", frozen(report)),
        ("At rest", at_rest(report)),
        ("Loading", loading(report)),
        ("Changes, on a node that reads LDAP", changes(report)),
        ("Changes, on a head and its node", head_and_node(report)),
        ("Targets", verdicts(report)),
    ];
    let sections = sections
        .into_iter()
        .filter_map(|(title, table)| Some(format!("\n### {title}\n\n{}\n", table?)));
    setting(report) + &sections.collect::<String>()
}

fn setting(report: &Report) -> String {
    let setting = &report.setting;
    let [users, groups, keys, group_keys] = [
        setting.users,
        setting.groups,
        setting.keys,
        setting.keys.min(setting.groups),
    ]
    .map(|it| count(it as u64));
    let versions: Vec<_> = setting
        .versions
        .iter()
        .map(|(package, version)| format!("{package} {version}"))
        .collect();
    format!(
        "## Results\n\n- Machine: {}.\n- Peers: {}.\n- Directory: {users} users and {groups} groups.\n\
         - Working set: {keys} users and {group_keys} groups. Rounds: {}.\n",
        setting.machine,
        versions.join(", "),
        setting.rounds
    )
}

fn calls(report: &Report, scenarios: &[Scenario]) -> Option<String> {
    let column = |&scenario: &Scenario| {
        let measure: Box<dyn Fn(Contender) -> Measure> =
            Box::new(move |who| Measure::Call(scenario, who));
        (scenario.heading().unwrap_or_default(), measure)
    };
    by_contender(report, "µs a call", scenarios.iter().map(column).collect())
}

fn programs(report: &Report) -> Option<String> {
    use Scenario::{AllowGroups, GetentGroup, Id, IdCrowded, Ls};
    let mut columns: Vec<Column> = Vec::new();
    for scenario in [Id, IdCrowded, Ls, GetentGroup, AllowGroups] {
        columns.push((
            scenario.heading().unwrap_or_default(),
            Box::new(move |who| Measure::Program(scenario, who)),
        ));
    }
    by_contender(report, "ms a run", columns)
}

fn at_rest(report: &Report) -> Option<String> {
    let columns: Vec<Column> = vec![
        ("resident MiB", Box::new(Measure::Resident)),
        ("of that, anonymous", Box::new(Measure::Anonymous)),
        ("files in /run, MiB", Box::new(Measure::LiveFiles)),
        ("wake-ups in 10 s", Box::new(Measure::Wakeups)),
    ];
    by_contender(report, "daemon", columns)
}

type Column = (&'static str, Box<dyn Fn(Contender) -> Measure>);

/// Leaves out the rows and columns that have no figure.
fn by_contender(report: &Report, corner: &str, mut columns: Vec<Column>) -> Option<String> {
    let all = Contender::value_variants();
    columns.retain(|(_, measure)| all.iter().any(|&who| report.rounds(measure(who)).is_some()));
    let row = |&who: &Contender| {
        let figures: Vec<_> = columns
            .iter()
            .map(|(_, measure)| report.median(measure(who)))
            .collect();
        let cells = figures
            .iter()
            .map(|value| value.map_or("–".to_owned(), figure));
        figures
            .iter()
            .any(Option::is_some)
            .then(|| [who.label().to_owned()].into_iter().chain(cells).collect())
    };
    let header: Vec<_> = [corner]
        .into_iter()
        .chain(columns.iter().map(|(heading, _)| *heading))
        .collect();
    unless_empty(&header, 1, all.iter().filter_map(row).collect())
}

fn frozen(report: &Report) -> Option<String> {
    let reply = |reply: &Reply| {
        let time = match reply.seconds {
            seconds @ 1.0.. => format!("{} s", figure(seconds)),
            seconds => format!("{} ms", figure(seconds * 1e3)),
        };
        match reply.outcome {
            Outcome::Found => format!("found in {time}"),
            Outcome::NotFound => format!("\"no such user\" after {time}"),
            Outcome::Error => format!("an error after {time}"),
            Outcome::StillWaiting => format!("still waiting after {time}"),
        }
    };
    let rows = report.frozen.iter();
    let rows = rows.map(|it| {
        vec![
            it.contender.label().to_owned(),
            reply(&it.known_user),
            reply(&it.unknown_user),
        ]
    });
    unless_empty(
        &[
            "in a new process",
            "a user never asked for before",
            "an unknown id",
        ],
        3,
        rows.collect(),
    )
}

fn loading(report: &Report) -> Option<String> {
    use Measure::*;
    let measures = [
        LdapStart,
        Ldapsearch,
        NisStart,
        Ypcat,
        RestoredStart,
        SmallStart,
        LargeStart,
        SmallPeak,
        LargePeak,
        FilesStart,
        LargeFilesStart,
    ];
    medians(report, &measures)
}

fn changes(report: &Report) -> Option<String> {
    use Measure::*;
    let measures = [
        ChangeCpu(Variant::Usual),
        ChangeCpu(Variant::NscdRoute),
        ChangeCpu(Variant::Large),
        Write(Variant::Usual),
        BurstTime,
    ];
    medians(report, &measures)
}

fn head_and_node(report: &Report) -> Option<String> {
    let write = report.median(Measure::PairWrite)?;
    let mut rows = Vec::new();
    for (case, name) in [
        (Case::SmallGroups, "three small groups"),
        (Case::Everybody, "the group of everybody"),
        (Case::Large, "three small groups, ten times the users"),
        (
            Case::Hbac,
            "three small groups, two sources, 1,000 HBAC rules",
        ),
        (Case::HbacEverybody, "the same, and ipausers"),
    ] {
        rows.push(vec![
            name.to_owned(),
            count(report.median(Measure::PairChanges(case))? as u64),
            figure(report.median(Measure::HeadCpu(case))?),
            figure(report.median(Measure::NodeCpu(case))?),
            figure(report.median(Measure::NodeMemory(case))?),
        ]);
    }
    let header = [
        "a new user joins",
        "changes",
        "head, ms of CPU",
        "node, ms of CPU",
        "node, private MiB",
    ];
    let table = table(&header, 1, rows);
    Some(format!(
        "{table}\n\nA write of 10 MiB took {} ms, and a verdict through PAM under those rules {} ms.",
        figure(write),
        figure(report.median(Measure::Verdict)?)
    ))
}

fn medians(report: &Report, measures: &[Measure]) -> Option<String> {
    let mut rows = Vec::new();
    for &measure in measures {
        if let Some(median) = report.median(measure) {
            rows.push(vec![
                measure.label().to_owned(),
                format!("{} {}", figure(median), measure.unit()),
            ]);
        }
    }
    unless_empty(&["what", "median"], 1, rows)
}

fn verdicts(report: &Report) -> Option<String> {
    let row = |verdict: &Verdict| {
        let show = |value: f64, digits: fn(f64) -> String| match verdict.against {
            Some(_) if verdict.at_most < 0.1 => format!("1/{}", digits(1.0 / value)),
            Some(_) => format!("{}×", digits(value)),
            None => format!("{} {}", digits(value), verdict.unit),
        };
        let measured = verdict.measured;
        let [low, high] =
            [measured.lower_quartile, measured.upper_quartile].map(|value| show(value, figure));
        vec![
            verdict.name.to_owned(),
            verdict.against.unwrap_or_default().to_owned(),
            show(measured.median, figure),
            if low == high {
                String::new()
            } else {
                format!("{low} to {high}")
            },
            show(verdict.at_most, |limit| limit.to_string()),
            if verdict.met { "yes" } else { "**no**" }.to_owned(),
        ]
    };
    let header = [
        "target",
        "against",
        "measured",
        "middle half of the rounds",
        "at most",
        "met",
    ];
    unless_empty(&header, 2, targets::judge(report).iter().map(row).collect())
}

fn unless_empty(header: &[&str], labels: usize, rows: Vec<Vec<String>>) -> Option<String> {
    (!rows.is_empty()).then(|| table(header, labels, rows))
}
