//! What the daemons cost a node while nobody asks them anything.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use super::plan::Contender;
use super::report::{Measure, Report};
use super::stage::{NSCD_ROUTE_MAPS, Stage};
use crate::live_files;

const SETTLING: Duration = Duration::from_secs(1);
const WINDOW: Duration = Duration::from_secs(20);

pub fn measure(stage: &Stage, contenders: &[Contender], report: &mut Report) {
    // Memory that a fetch leaves behind counts too.
    contenders
        .iter()
        .filter_map(|&contender| stage.daemon(contender))
        .for_each(|daemon| daemon.refresh());
    thread::sleep(SETTLING);
    let watch = |&contender| {
        let processes = family(stage.pid(contender)?);
        Some((contender, switches(&processes), processes))
    };
    let watched: Vec<_> = contenders.iter().filter_map(watch).collect();
    thread::sleep(WINDOW);
    for (contender, before, processes) in watched {
        let wakeups = wakeups(&before, &switches(&processes)) as f64;
        report.record(
            Measure::Wakeups(contender),
            wakeups * 10.0 / WINDOW.as_secs_f64(),
        );
        let mib = |file, name| {
            processes
                .iter()
                .map(|it| field(&it.join(file), name))
                .sum::<u64>() as f64
                / 1024.0
        };
        report.record(Measure::Resident(contender), mib("status", "VmRSS:"));
        report.record(Measure::Anonymous(contender), mib("status", "RssAnon:"));
        if let Some(daemon) = stage.daemon(contender) {
            let maps = NSCD_ROUTE_MAPS
                .into_iter()
                .flat_map(|file| daemon.host.path(file).metadata());
            let map_bytes: u64 = maps.map(|file| file.len()).sum();
            let bytes = map_bytes + live_files::snapshot_bytes(&daemon.host);
            report.record(
                Measure::LiveFiles(contender),
                bytes as f64 / f64::from(1 << 20),
            );
        }
    }
}

/// The folders in /proc of a process and its children.
fn family(pid: u32) -> Vec<PathBuf> {
    let all = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let children = all.filter(|process| field(&process.join("status"), "PPid:") == u64::from(pid));
    children.chain([format!("/proc/{pid}").into()]).collect()
}

/// How often each thread has gone to sleep.
fn switches(processes: &[PathBuf]) -> HashMap<PathBuf, u64> {
    let threads = processes
        .iter()
        .flat_map(|process| fs::read_dir(process.join("task")))
        .flatten()
        .flatten();
    threads
        .map(|thread| {
            (
                thread.path(),
                field(&thread.path().join("status"), "voluntary_ctxt_switches:"),
            )
        })
        .collect()
}

fn wakeups(before: &HashMap<PathBuf, u64>, after: &HashMap<PathBuf, u64>) -> u64 {
    // A thread that has ended woke at least once to do so.
    let ended = before
        .keys()
        .filter(|thread| !after.contains_key(*thread))
        .count() as u64;
    ended
        + after
            .iter()
            .map(|(thread, now)| now.saturating_sub(*before.get(thread).unwrap_or(&0)))
            .sum::<u64>()
}

fn field(file: &Path, name: &str) -> u64 {
    let text = fs::read_to_string(file).unwrap_or_default();
    text.lines()
        .find_map(|line| {
            line.strip_prefix(name)?
                .split_whitespace()
                .next()?
                .parse()
                .ok()
        })
        .unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_that_came_or_went_count_as_wakeups() {
        let counts = |threads: [(&str, u64); 2]| {
            threads
                .map(|(name, count)| (PathBuf::from(name), count))
                .into()
        };
        assert_eq!(
            wakeups(
                &counts([("stays", 10), ("ends", 7)]),
                &counts([("stays", 12), ("starts", 4)])
            ),
            2 + 1 + 4
        );
    }
}
